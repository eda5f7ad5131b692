"""What figures show, and that the page's SVG and Matplotlib both draw it."""

import re

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubefactor import report
from cubefactor.errors import InputError
from cubefactor.report.charts import Axis, Chart, Series
from cubefactor.report.component_figures import Spectra
from cubefactor.report.map_figures import Abundances, quicklook
from cubefactor.report.svg import SIDE, lay_out
from tests.report.examples import cube_result, pixels, samples_result

pytestmark = pytest.mark.filterwarnings("error")


def spectrum(wavelength, bad=()):
    result = cube_result(1, bands=len(wavelength), wavelength=wavelength)
    result.endmembers[0] = np.array(wavelength) / 1000
    result.endmembers[0, list(bad)] = np.nan
    return Spectra(result).together()


def corners(path):
    """The strokes of a path, each as its points (x, y) from the lower left, in 0..1."""
    strokes = [np.array(re.findall(r"-?\d+", stroke), int).reshape(-1, 2) for stroke in path.split("M")[1:]]
    return [np.delete(np.cumsum(moves, axis=0), 1, axis=0) / SIDE * (1, -1) + (0, 1) for moves in strokes]


def test_bad_bands_leave_gaps():
    chart = spectrum(range(400, 500, 10), bad=[0, 4, 5])
    np.testing.assert_allclose(chart.series[0].y, [0.41, 0.42, 0.43, np.nan, 0.46, 0.47, 0.48, 0.49], rtol=1e-6)
    assert chart.shaded == [(400, 410), (430, 460)]
    assert [len(stroke) for stroke in corners(lay_out(chart, 100).paths[0][1])] == [3, 4]


def test_bands_cut_from_the_file_leave_a_gap_and_sparse_bands_do_not():
    assert spectrum([*range(1300, 1350, 10), *range(1450, 1500, 10)]).shaded == [(1340, 1450)]
    assert spectrum([443, 490, 560, 665, 705, 740, 783, 842, 865, 945, 1610, 2190]).shaded == []


def test_overlapping_spectrometers_give_one_line_in_order():
    chart = spectrum([*range(800, 1000, 10), *range(955, 1200, 10)], bad=[17, 18, 19, 20])
    assert (np.diff(chart.series[0].x) > 0).all()
    np.testing.assert_allclose(chart.series[0].y, chart.series[0].x / 1000, rtol=1e-6)


@given(st.floats(-1e6, 1e6), st.floats(1e-2, 1e6))
def test_a_point_lies_where_the_ticks_say(low, span):
    values = low + span * np.array([0, 0.3, 1])
    layout = lay_out(Chart("", Axis(""), Axis(""), [Series(values, values[::-1])]), 100)
    (drawn,) = corners(layout.paths[0][1])
    for ticks, places, expected in (layout.x_ticks, drawn[:, 0], values), (layout.y_ticks, drawn[:, 1], values[::-1]):
        (first, one), (last, other) = ticks[0], ticks[-1]
        read = float(one) + (100 * places - first) / (last - first) * (float(other) - float(one))
        np.testing.assert_allclose(read, expected, atol=span / 300, rtol=0)


def test_a_thinned_line_keeps_a_narrow_peak_and_its_gap():
    y = np.zeros(100_000)
    y[31_415], y[70_000] = 1, np.nan
    strokes = corners(lay_out(Chart("", Axis(""), Axis(""), [Series(np.arange(len(y)), y)]), 200).paths[0][1])
    assert len(strokes) == 2
    assert sum(map(len, strokes)) <= 210
    assert strokes[0][strokes[0][:, 1].argmax(), 0] == pytest.approx(0.31415, abs=1e-3)


def test_dominance_is_by_abundance_or_else_by_signal():
    result = cube_result(2, 1, 2, 1)
    result.endmembers[:] = [[1], [10]]
    fractions = np.array([[[0.6, np.nan]], [[0.4, np.nan]]])
    assert Abundances(result, fractions).dominant().values.tolist() == [[0, -1]]
    assert Abundances(result, 2 * fractions).dominant().values.tolist() == [[1, -1]]


def test_the_least_widespread_of_many_components_share_a_colour():
    winners = np.repeat(np.arange(12), np.arange(1, 13))
    dominant = Abundances(cube_result(12), np.eye(12)[:, winners][:, None]).dominant()
    expected = [f"Component {number}" if number > 1 else "Others" for number in winners]
    assert [dominant.legend[place].label for place in dominant.values[0]] == expected


def test_a_hot_pixel_does_not_darken_the_quicklook():
    bands = np.tile(np.linspace(0, 1, 400).reshape(20, 20), (3, 1, 1))
    bands[:, 0, 0], bands[1, 5, 5] = 1e6, np.nan
    picture = quicklook(bands)
    assert 120 < np.median(picture[..., :3]) < 170
    assert np.argwhere(picture[..., 3] == 0).tolist() == [[5, 5]]


def test_notebook_plots_hold_the_results_values():
    result = cube_result(wavelength=np.linspace(2400, 500, 20)).chunk()
    lines = report.plot_endmembers(result).axes[0].lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], result.endmembers[:, ::-1])
    maps = [axes.images[0].get_array() for axes in report.plot_abundances(result).axes]
    np.testing.assert_array_equal(maps, result.abundances)
    np.testing.assert_array_equal(report.plot_convergence(result).axes[0].lines[0].get_ydata(), result.error)
    codes = samples_result()
    heights = [bar.get_height() for bar in report.plot_sparsity(codes).axes[1].patches]
    np.testing.assert_allclose(heights, 100 * codes.coefficients.mean("image"), rtol=1e-6)


def test_large_maps_are_thinned():
    (image,) = report.plot_residual(cube_result(1, 1000, 1000).chunk(500)).axes[0].images
    assert image.get_array().shape == (500, 500)


@pytest.mark.parametrize("name", report.__all__)
def test_every_plot_draws_and_leaves_matplotlib_as_it_was(name):
    result = cube_result(2, names=["$\\frac{$", "_a <b>"]).assign(
        candidate_power=("candidate_k", [1e4, 10, 1]), basis_step=("iteration", [0.1] * 4)
    )
    arguments = [result.assign_coords(candidate_k=[1, 2, 3])]
    if name in ("plot_basis", "plot_sparsity", "plot_reconstructions"):
        arguments = [samples_result(samples=2), *[np.ones((2, 6, 5))] * (name == "plot_reconstructions")]
    before = dict(dict.items(matplotlib.rcParams))
    assert pixels(getattr(report, name)(*arguments)._repr_png_()).std() > 0
    assert dict(dict.items(matplotlib.rcParams)) == before


@pytest.mark.parametrize("name", ["plot_endmembers", "plot_abundances", "plot_evidence", "plot_sampler"])
def test_a_plot_that_does_not_suit_the_result_says_why(name):
    with pytest.raises(InputError, match="result"):
        getattr(report, name)(samples_result())
