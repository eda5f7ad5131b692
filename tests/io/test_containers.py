import itertools
import json

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from cubefactor.errors import InputError
from cubefactor.io.cubes import open_cube
from cubefactor.io.inputs import open_input
from tests.io.samples import NORTH_UP, UTM, corrupt, counts, truncate

WRITERS = {
    "netcdf4.nc": lambda dataset, path: dataset.to_netcdf(path, engine="h5netcdf"),
    "classic.nc": lambda dataset, path: dataset.to_netcdf(path, engine="scipy"),
    "v2.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=2),
    "v3.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=3, consolidated=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_labelled_cubes_in_any_order(tmp_path, name):
    cube = counts((5, 5, 5)) * 0.5 + 1
    cube[0, 0] = np.nan
    coordinates = {"wavelength": ("wavelength", np.linspace(0.4, 0.8, 5), {"units": "um"})}
    coordinates |= {"x": 500015.0 + 30 * np.arange(5), "y": 5299985.0 - 30 * np.arange(5)}
    coordinates |= {"crs": ((), 0, {"crs_wkt": UTM.to_wkt()})}
    array = xr.DataArray(cube, coordinates, ("y", "x", "wavelength"), attrs={"grid_mapping": "crs"})
    for index, order in enumerate(itertools.permutations(array.dims)):
        dataset = array.transpose(*order).expand_dims(["time"] * (index % 2)).to_dataset(name="scene")
        packing = {
            "dtype": "i2" if index < 3 else "f4",
            "scale_factor": 0.5,
            "add_offset": 1.0,
            "_FillValue": -99 * (index % 3),
        }
        dataset["scene"].encoding = packing
        WRITERS[name](dataset, path := tmp_path / f"{index}{name}")
        opened = open_cube(path)
        assert_array_equal(opened, cube)
        assert_allclose(opened.wavelength, [400, 500, 600, 700, 800])
        assert (opened.rio.crs, opened.rio.transform()) == (UTM, NORTH_UP)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u2", ">f8", "f2", "?"])
def test_npy_and_npz(tmp_path, order, dtype):
    np.save(tmp_path / "a.npy", cube := np.asarray(counts(dtype=dtype), order=order))
    np.savez_compressed(tmp_path / "a.npz", cube=cube, wavelengths=400 + np.arange(9))
    assert_array_equal(open_cube(tmp_path / "a.npy", block_bytes=1500), cube)
    assert_array_equal(open_cube(tmp_path / "a.npy", window=(2, 3, 9, 4), block_bytes=500), cube[2:11, 3:7])
    assert_array_equal(open_cube(tmp_path / "a.npy", axes="band,x,y"), cube.T)
    assert_array_equal(open_cube(tmp_path / "a.npz"), cube)
    assert open_cube(tmp_path / "a.npz").wavelength[-1] == 408


def save_mat_73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(values).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize(
    "save", [scipy.io.savemat, lambda path, items: scipy.io.savemat(path, items, do_compression=True), save_mat_73]
)
def test_matlab_cubes_and_benchmark_matrices(tmp_path, save):
    cube, sides = counts((20, 17, 9), "f8"), {"nRow": np.uint8(20), "nCol": np.uint8(17)}
    matrix = cube.reshape(-1, 9, order="F")
    forms = [
        {"scene": cube, "labels": cube[..., 0]},
        {"Y": matrix.T, "A": matrix.T[:3], **sides},
        {"X": matrix, **sides},
    ]
    for index, variables in enumerate(forms):
        save(path := tmp_path / f"{index}.mat", variables)
        assert_array_equal(open_input(path, block_bytes=3000), cube)
        assert_array_equal(open_cube(path, window=(2, 3, 9, 4)), cube[2:11, 3:7])


@pytest.mark.parametrize(
    ("name", "variable", "shape"),
    [
        ("unmixing/samson/samson_1.mat", "V", (95, 95, 156)),
        ("unmixing/jasper/jasperRidge2_R198.mat", "Y", (100, 100, 198)),
        ("scenes/salinas_a/SalinasA_corrected.mat", "salinasA_corrected", None),
    ],
)
def test_real_matlab_scenes(data, name, variable, shape):
    values = scipy.io.loadmat(data / name)[variable]
    assert_array_equal(open_cube(data / name), (values.T.reshape(shape, order="F") if shape else values).astype("f4"))


def test_indian_pines(data):
    path = data / "scenes/indian_pines/Indian_pines_corrected.npy"
    assert_array_equal(open_cube(path), np.load(path))


@pytest.mark.parametrize("shuffle", [False, True])
def test_gzip_chunks_with_some_never_written(tmp_path, shuffle):
    cube = counts((70, 50, 30), ">f4")
    cube[64:] = -1
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = {"chunks": (32, 32, 20), "compression": "gzip", "shuffle": shuffle, "fillvalue": -1}
        file.create_dataset("cube", cube.shape, cube.dtype, **layout)[:64] = cube[:64]
    assert_array_equal(open_cube(tmp_path / "a.h5", axes="y,x,band", block_bytes=10**5), cube)
    assert_array_equal(open_cube(tmp_path / "a.h5", axes="y,x,band", window=(30, 5, 38, 40)), cube[30:68, 5:45])
    corrupt(tmp_path / "a.h5")
    with pytest.raises(InputError, match=r"a\.h5"):
        open_cube(tmp_path / "a.h5", axes="y,x,band").load()


def test_ambiguity_lists_the_choices(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["day/first"], file["second"] = counts(), counts() + 1
    with pytest.raises(InputError, match=r"--variable: day/first \(13 x 11 x 9\), second"):
        open_cube(path)
    with pytest.raises(InputError, match=r"'third'.*day/first"):
        open_cube(path, variable="third")
    with pytest.raises(InputError, match="--axes band,y,x for 13 bands"):
        open_cube(path, variable="first")
    with pytest.raises(InputError, match="--axes must list"):
        open_cube(path, variable="first", axes="y,x")
    with h5py.File(path, "a") as file:
        file["wavelength"] = 400 + np.arange(11)
    assert_array_equal(open_cube(path, variable="second"), counts().transpose(0, 2, 1) + 1)


def test_an_array_that_looks_band_first_is_not_guessed_at(tmp_path):
    np.save(tmp_path / "a.npy", counts((9, 20, 20)))
    with pytest.raises(InputError, match="--axes"):
        open_cube(tmp_path / "a.npy")


def test_one_band_a_chunk_is_read_along_the_bands(tmp_path):
    cube = counts((40, 50, 9))
    zarr.create_array(tmp_path / "a.zarr", data=cube.transpose(2, 0, 1), chunks=(1, 40, 50))
    opened = open_cube(tmp_path / "a.zarr", axes="band,y,x", block_bytes=16000)
    assert opened.data.chunksize == (40, 50, 2)
    assert_array_equal(opened, cube)


def test_sharded_zarr(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=counts(), chunks=(2, 11, 9), shards=(8, 11, 9))
    assert_array_equal(open_cube(tmp_path / "a.zarr", block_bytes=1000), counts())


def test_a_corrupt_zarr_chunk_is_named(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=counts(), chunks=(8, 11, 9))
    truncate(tmp_path / "a.zarr/c/1/0/0")
    with pytest.raises(InputError, match=r"a\.zarr"):
        open_cube(tmp_path / "a.zarr").load()


@pytest.mark.parametrize("damage", [truncate, corrupt])
def test_a_damaged_mat_is_named(tmp_path, damage):
    scipy.io.savemat(tmp_path / "a.mat", {"cube": counts((30, 30, 9))}, do_compression=True)
    damage(tmp_path / "a.mat")
    with pytest.raises(InputError, match=r"a\.mat"):
        open_cube(tmp_path / "a.mat").load()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", counts().astype(object))
    zarr.create_array(tmp_path / "a.zarr", data=counts(), zarr_format=2)
    metadata = tmp_path / "a.zarr/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]}))
    for name in ("a.npy", "a.zarr"):
        with pytest.raises(InputError, match="pickled"):
            open_input(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((10**7, 10**7, 100), (1, 1, 100)), ((2, 2, 10**7), (1, 1, 1)), ((10**5,) * 2 + (9,),) * 2]
)
def test_absurd_shapes_are_refused(tmp_path, shape, chunks):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=chunks, dtype="u1")
    with pytest.raises(InputError, match="limit"):
        open_cube(tmp_path / "a.zarr", axes="y,x,band")
