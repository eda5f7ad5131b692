import csv

import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from cubefactor.errors import InputError
from cubefactor.io.libraries import open_library
from cubefactor.io.spectra import component_labels
from cubefactor.io.stores import write_envi_library, write_spectra_csv, write_zarr

COLUMNS = "wavelength,soil,leaf\n400.5,0.3,0.05\n500,0.25,\n600,0.35,0.5\n"
ROWS = "name,400.5,500,600\nsoil,0.3,0.25,0.35\nleaf,0.05,NaN,0.5\n"
SAVED_AS = {
    "plain": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Field spectra, June 2021\n\n" + text,
    "padded title": lambda text: "Field spectra,,,\n,,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "empty columns": lambda text: "".join(f",{line},\n" for line in text.splitlines()),
    "footnote": lambda text: text + "\nMeasured at noon\n",
}


def read(tmp_path, text):
    (tmp_path / "library.csv").write_text(text, encoding="utf-8", newline="")
    return open_library(tmp_path / "library.csv")


def assert_soil_and_leaf(library, names=("soil", "leaf")):
    assert (library.dims, library.dtype) == (("spectrum", "band"), float)
    assert_allclose(library, [[0.3, 0.25, 0.35], [0.05, np.nan, 0.5]])
    assert_allclose(library.wavelength, [400.5, 500, 600])
    assert library.spectrum.values.tolist() == list(names)


@pytest.mark.parametrize("text", [COLUMNS, ROWS], ids=["columns", "rows"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, text, form):
    assert_soil_and_leaf(read(tmp_path, SAVED_AS[form](text)))


@pytest.mark.parametrize(
    "text",
    [
        "band,Wavelength (um),FWHM,soil (%),leaf (%)\n1,0.4005,0.01,30,5\n2,0.5,0.01,25,\n3,0.6,0.01,35,50",
        "wl,soil,leaf\nnm,%,%\n400.5,30,5\n500,25,-\n600,35,50",
        ",soil,leaf\n400.5,0.3,0.05\n500,0.25,-1.23e34\n600,0.35,0.5",
        ",wavelength,soil,leaf\n0,400.5,0.3,0.05\n1,500,0.25,\n2,600,0.35,0.5",
        "Wavelength,400.5,500,600\nsoil,0.3,0.25,0.35\nleaf,0.05,,0.5",
        "id,name,lat,400.5 nm,500 nm,600 nm\n1,soil,48.1,0.3,0.25,0.35\n2,leaf,48.2,0.05,,0.5",
        "Mineral,400.5,500,600,note\nsoil,0.3,0.25,0.35,dry\nleaf,0.05,,0.5,dry",
        "soil,leaf,wavelength,note\n0.3,0.05,400.5,fine\n0.25,,500,\n0.35,0.5,600,fine",
        "wavelength,soil,leaf\n-,-,-\n400.5,0.3,0.05\n500,0.25,\n600,0.35,0.5",
        "wavelength soil leaf\n400.5  0.3 0.05\n500    0.25 nan\n600    0.35 0.5",
    ],
)
def test_other_ways_to_label_a_table(tmp_path, text):
    assert_soil_and_leaf(read(tmp_path, text))


def test_names_that_are_numbers(tmp_path):
    assert_soil_and_leaf(read(tmp_path, COLUMNS.replace("soil", "17").replace("leaf", "18")), ["17", "18"])
    assert_soil_and_leaf(read(tmp_path, ROWS.replace("soil", "17").replace("leaf", "18")), ["17", "18"])


@pytest.mark.parametrize("text", ["soil,leaf\n0.3,0.1\n0.2,0.4\n0.5,0.3", "soil,0.3,0.2,0.5\nleaf,0.1,0.4,0.3"])
def test_a_table_without_wavelengths(tmp_path, text):
    library = read(tmp_path, text)
    assert_array_equal(library, [[0.3, 0.2, 0.5], [0.1, 0.4, 0.3]])
    assert "wavelength" not in library.coords


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wavelength;a\n400;1,234\n500;2,345", "'1,234' on line 2 is ambiguous"),
        ("0.3,0.1,0.2\n0.1,0.4,0.3\n0.2,0.2,0.2", "ambiguous whether its spectra are in rows or in columns"),
        (COLUMNS.replace("0.25", "dark"), "line 3 has 'dark'"),
        (COLUMNS + "700,0.4", "line 5 has 2 cells"),
        ("wavelength,fwhm\n400,5\n500,5", "no spectra"),
        (COLUMNS.replace("400.5", ""), "line 2 has values but no wavelength"),
        (ROWS.replace("400.5", "about 400"), "'about 400' where a wavelength is needed"),
        ("", "empty"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("wavelengths", [{"wavelength": ("band", [np.nan, 900.0, 500.0, 700.0])}, {}])
@pytest.mark.parametrize(
    "names", [["=SUM(A1)", "grès; rouge", "1-2"], ["400", "500", "600"], ["b1", "b2", "b3"], ["one"]]
)
def test_our_own_outputs_read_back(tmp_path, wavelengths, names):
    values = np.random.default_rng(0).random((len(names), 4), np.float32)
    values[:, [0, 3]] = np.nan
    spectra = xr.DataArray(values, {"name": ("component", names), **wavelengths}, ("component", "band"))
    write_spectra_csv(spectra, tmp_path / "a.csv", names)
    write_envi_library(spectra, tmp_path / "a.sli", names)
    write_zarr(spectra.to_dataset(name="endmembers"), tmp_path / "result.zarr")
    for name in ("a.csv", "a.sli", "a.hdr", "result.zarr", ""):
        library = open_library(tmp_path / name)
        assert_array_equal(library.astype("f4"), values)
        assert library.spectrum.values.tolist() == names
        assert_array_equal(library.coords.get("wavelength", 0), spectra.coords.get("wavelength", 0))


def test_real_envi_libraries(data):
    usgs = open_library(data / "libraries/usgs_envi/s07_AV95_envi.hdr")
    raw = np.fromfile(data / "libraries/usgs_envi/s07_AV95_envi.sli", "<f4").reshape(-1, 224)
    assert usgs.shape == (3139 - 2 - 680, 224)
    assert_array_equal(usgs[:2], np.where(raw < -1e30, np.nan, raw)[[2, 4]])
    assert_allclose(usgs.wavelength, raw[0] * 1000, atol=0.01)
    assert usgs.min() >= 0
    berlin = open_library(path := data / "libraries/berlin/library_berlin.sli")
    assert_array_equal(berlin, np.fromfile(path, "<f8").reshape(75, 177))
    assert berlin.spectrum[0] == "red clay tile 1"


@pytest.mark.parametrize(
    ("name", "first"), [("basic_endmember_library", 1), ("convex_hull__n_dims_4_unmix_library", 7)]
)
def test_real_tables(data, name, first):
    library = open_library(path := data / f"libraries/emit_csv/{name}.csv")
    table = np.array([row[first:] for row in csv.reader(path.read_text("utf-8").splitlines())], float)
    assert_array_equal(library, table[1:])
    assert_allclose(library.wavelength, table[0])


def test_real_text_spectra(data):
    field = open_library(path := data / "unmixing/dlr_hysu/DLR_HySU_SVC_ASCII.txt")
    table = np.loadtxt(path, skiprows=8)
    assert_array_equal(field, table[:, 1:].T)
    assert_allclose(field.wavelength, table[:, 0] * 1000)
    assert "Bitumen" in field.spectrum.values[0]
    folder = open_library(data / "libraries/ecostress_text")
    for together, path in zip(folder, sorted((data / "libraries/ecostress_text").iterdir()), strict=True):
        table, alone = np.loadtxt(path, skiprows=21, encoding="latin-1"), open_library(path)
        assert_allclose(alone[0], table[:, 1] / 100)
        assert_allclose(together[np.isin(folder.wavelength, alone.wavelength)], table[:, 1] / 100)
        assert np.isnan(together[folder.wavelength > table[:, 0].max() * 1000 + 1e-6]).all()


def test_real_matlab_libraries(data):
    usgs = open_library(path := data / "libraries/usgs_1995/USGS_1995_Library.mat")
    assert_array_equal(usgs, scipy.io.loadmat(path)["datalib"].T[3:])
    assert (usgs.spectrum[0], usgs.wavelength[0].round()) == ("Acmite NMNH133746", 383)
    jasper = open_library(path := data / "unmixing/jasper/Jasper_GT.mat")
    assert_array_equal(jasper, scipy.io.loadmat(path)["M"].T)
    assert jasper.spectrum.values.tolist() == ["1-tree", "2-water", "3-dirt", "4-road"]


@pytest.mark.parametrize("name", ["Microcline", "Soil, all wavelengths"])
def test_a_name_that_speaks_of_wavelengths_is_still_a_spectrum(tmp_path, name):
    assert_soil_and_leaf(read(tmp_path, COLUMNS.replace("soil", f'"{name}"')), (name, "leaf"))


def test_components_get_labels_that_differ():
    assert component_labels(["tar", "", "grass", "tar"]) == [
        "tar (component 0)",
        "component 1",
        "grass",
        "tar (component 3)",
    ]
