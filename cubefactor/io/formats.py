"""Tell a file's format by its first bytes, and import only that format's reader."""

from cubefactor.errors import InputError
from cubefactor.io import enmap, envi, files
from cubefactor.io.catalog import Catalog
from cubefactor.io.description import Description
from cubefactor.io.envi_header import Header
from cubefactor.io.pictures import SUFFIXES, Collection, collect

_HDF5 = b"\x89HDF\r\n\x1a\n"
_RASTERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\x89PNG", b"\0\0\0\x0cjP  ", b"EHFA_HEADER", b"<VRTDataset")
_CUBES = (".hdr", ".he5", ".nc")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_zarr(url: str) -> bool:
    return any(files.is_file(files.child(url, name)) for name in (".zgroup", "zarr.json", ".zarray"))


def inspect(url: str) -> Description | Catalog | Collection:
    """A raster that needs no more explanation, a container of named arrays, or a collection of pictures."""
    with files.reading(url):
        is_folder = files.is_folder(url)
        if is_folder and is_zarr(url):
            from cubefactor.io.zarr_arrays import read_zarr

            return read_zarr(url)
        if is_folder and is_zarr(files.child(url, "result.zarr")):
            raise InputError(f"{files.shown(url)} is the result of a job, not an input. Its run.json describes it.")
        if is_folder or files.name_of(url).lower().endswith(_ARCHIVES):
            collection = collect(url)
            products = enmap.images_among(collection.names)
            if len(products) == 1:
                return _raster(collection.url_of(products[0]))
            # Or the quick looks beside a cube would pass for a set of images.
            cubes = [name for name in collection.names if name.lower().endswith(_CUBES) and not files.is_hidden(name)]
            if cubes := products or sorted(cubes):
                raise InputError(f"{files.shown(url)} holds cubes. Name one of them: {', '.join(cubes[:40])}.")
            return collection
        return container(url) or _raster(enmap.image_beside(url) or url)


def container(url: str) -> Catalog | None:
    start = files.head(url, 520)
    if not start:
        raise InputError(f"{files.shown(url)} is empty.")
    if _HDF5 in (start[:8], start[512:]):
        from cubefactor.io.hdf5 import read_hdf5

        return read_hdf5(url, matlab=start.startswith(b"MATLAB") or files.suffix_of(url) == ".mat")
    if start.startswith(b"MATLAB"):
        from cubefactor.io.matlab import read_mat

        return read_mat(url)
    if start.startswith(b"\x93NUMPY") or files.suffix_of(url) in (".npy", ".npz"):
        from cubefactor.io.npy import read_npy, read_npz

        return read_npz(url) if start.startswith(b"PK") else read_npy(url)
    if start.startswith((b"CDF\x01", b"CDF\x02")):
        from cubefactor.io.netcdf3 import read_netcdf3

        return read_netcdf3(url)
    return None


def _raster(url: str) -> Description:
    header = None
    if files.suffix_of(url) == ".hdr":
        header = Header.read(url)
        url = envi.data_beside(header)
    if files.head(url, 16).startswith(_RASTERS) or files.suffix_of(url) in SUFFIXES:
        header = None
    else:
        header = header or envi.header_beside(url)
    if header:
        return enmap.with_metadata(envi.read_envi(header, url), url)
    if files.suffix_of(url) in (".csv", ".tsv"):  # GDAL would try it as a list of points
        raise InputError(f"{files.shown(url)} is a table, which can only be a library. Save a matrix as .npy.")
    from cubefactor.io.geotiff import read_raster

    return enmap.with_metadata(read_raster(url), url)
