import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote_to_bytes

import dask.array as da
import matplotlib
import numpy as np
import pytest

from cubefactor.report.index import render_index
from cubefactor.report.page import render, thumbnail
from tests.report.examples import Page, cube_result, overview_of, pixels, run_of, samples_result

pytestmark = pytest.mark.filterwarnings("error")
AWKWARD = ["<script>alert(1)</script>", '"><img src=x> & $\\frac{$', "方解石 {{ 7 * 7 }} %d"]


def html_of(result, **changes):
    return render(result, run_of(result, **changes), overview_of(result))


def test_a_cube_shows_all_that_it_is_judged_by():
    result = cube_result(names=["grass", "", "tar"], wavelength=np.linspace(400, 2500, 20))
    result = result.assign(candidate_misfit=("candidate_k", [3.0, 2, 1, 1], {"long_name": "misfit angle"}))
    result = result.assign_coords(candidate_k=[1, 2, 3, 4]).assign_attrs(k_runners_up=[4, 2])
    page = Page(html_of(result))
    maps = ["Quicklook", "Dominant material", "Residual (RMSE)", "Brightness", *["Abundance map"] * 3]
    assert [image["alt"] for image in page.all("img")] == maps
    words = "0: grass", "Component 1", "0.087 rad from tar", "Wavelength (nm)", "Misfit angle", "4, 2", "Convergence"
    assert [word for word in (*words, "250 ms", "192 (100.0%)", "0123abcd", "seed") if word not in page.text] == []


def test_an_abundance_map_has_the_colours_of_its_values():
    result = cube_result()
    result["abundances"] /= result.abundances.sum("component")
    result.abundances[:, 2, 5] = np.nan
    for image, values in zip(Page(html_of(result)).images("Abundance map"), result.abundances.values, strict=True):
        expected = matplotlib.colormaps["viridis"](values, bytes=True)
        np.testing.assert_array_equal(image[..., 3], expected[..., 3])
        assert np.abs(image.astype(int) - expected)[np.isfinite(values)].max() < 20


def test_a_reconstruction_is_the_model_of_its_image():
    result = samples_result()
    result["brightness"] = result.rmse + 0.5
    overview = overview_of(result)
    models = np.einsum("ki,i,kyx->iyx", result.coefficients, result.brightness, result.basis)
    overview["originals"] = models[overview["shown"]]
    page = Page(render(result, run_of(result), overview))
    for index, model in enumerate(page.images("Model")):
        np.testing.assert_allclose(model, page.images(f"Image {index}")[0], atol=3)
    assert f"{float((result.coefficients == 0).mean()):.1%} of the coefficients are zero" in page.text


def test_the_samplers_figures_come_from_the_result_and_the_notes():
    result = samples_result().assign(share_better=("iteration", [0.5, 0.1]), code_change=("iteration", [np.nan, 0.1]))
    text = Page(html_of(result, job="nbmf", notes={"sampler_time": [1.5, 0.5], "qpu": {"solver": "mock"}})).text
    assert [word for word in ("Better", "Bits", "Time in the sampler", "qpu solver") if word not in text] == []


def test_names_stay_text_and_nothing_is_fetched():
    result = cube_result(names=AWKWARD)
    result.endmembers.attrs["units"] = "<b>W</b>"
    given = {"path": "/a/<i>\udcff.tif", "fingerprint": "0", "shape": [1]}
    html = html_of(result, input=given, settings={"library": AWKWARD[1]})
    page = Page(html.encode().decode())
    assert all(name in page.text for name in (*AWKWARD, "<b>W</b>", "<i>?.tif"))
    assert not page.all("script")
    addresses = [own[key] for _, own in page.elements for key in ("src", "href") if key in own]
    assert all(address.startswith("data:") for address in addresses)


@pytest.mark.parametrize("make", [cube_result, samples_result])
def test_the_maps_of_a_result_are_never_read(make):
    result = make()
    overview, run, expected = overview_of(result), run_of(result), html_of(result)
    for name in {"abundances", "coefficients", "rmse"} & set(result):
        unreadable = da.zeros(result[name].shape).map_blocks(lambda _: 1 / 0, meta=np.empty(0))
        result[name] = result[name].dims, unreadable
    assert render(result, run, overview) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: cube_result(10, 400, 400, 2151, names=["x" * 500] * 10, iterations=100_000),
        lambda: cube_result(24, 400, 400, 2151, names=["x" * 500] * 24),
        lambda: cube_result(256, 200, 200, 978, names=["x" * 500] * 256),
        lambda: cube_result(1024, 50, 50, 1024, names=["x" * 30] * 1024),
        lambda: samples_result(256, 300, (112, 92)),
        lambda: samples_result(3, 12, (800, 800)),
        lambda: samples_result(256, 300, (10_000,)),
    ],
)
def test_the_largest_pages_stay_under_5_mb(make):
    assert len(html_of(make()).encode()) < 5_000_000


@pytest.mark.parametrize(
    "result",
    [
        cube_result(1, 1, 1, 1, iterations=1),
        cube_result(2, 1, 50_000),
        cube_result(2, 3000, 4),
        cube_result(11, wavelength=[np.nan] * 20),
        cube_result() * 0,
        cube_result() * 1e-20,
        cube_result() * 1e17,
        cube_result().assign(abundances=lambda own: own.abundances * np.nan, rmse=lambda own: own.rmse * np.nan),
        samples_result(1, 1, (1,)),
        samples_result(1, 1, (1, 1)),
        samples_result() * 0,
    ],
)
def test_degenerate_results_have_a_page_and_a_thumbnail(result):
    page = Page(html_of(result))
    assert not any("nan" in path["d"] or "inf" in path["d"] for path in page.all("path"))
    assert all(max(image.shape) <= 2400 for image in page.images("Abundance map"))
    assert max(pixels(thumbnail(overview_of(result))).shape) <= 96


def test_a_flight_line_is_laid_across_the_page():
    result = cube_result(2, 300, 20)
    result.rmse[0] = np.nan
    (image,) = Page(html_of(result)).images("Residual (RMSE)")
    assert image.shape == (20, 300, 4)
    assert list(np.flatnonzero(~image[..., 3].any(axis=0))) == [0]


def test_threads_render_what_one_does():
    results = [cube_result(k) for k in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(html_of, results)) == list(map(html_of, results))


def test_a_page_needs_no_matplotlib():
    code = "import sys, cubefactor.report.page, cubefactor.report.index; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent)


def test_the_index_links_to_each_report_and_puts_failures_first():
    done = {"scene": "javascript:a #1?é%", "input": "a.tif", "status": "done", "seconds": 1.5, "error": 0.0123}
    done |= {"message": "", "has_report": True, "thumbnail": thumbnail(overview_of(cube_result()))}
    failed = done | {"scene": "b", "status": "failed", "error": None, "message": AWKWARD[0]}
    page = Page(render_index([done, failed | {"has_report": False, "thumbnail": None}]))
    (link,) = page.all("a")
    assert unquote_to_bytes(link["href"]).decode() == "javascript:a #1?é%/report.html"
    assert not set(link["href"]) & set(":#? ")
    assert page.text.index(AWKWARD[0]) < page.text.index("error 1.23%")
    assert [image.shape for image in page.images("")] == [(12, 16, 4)]
