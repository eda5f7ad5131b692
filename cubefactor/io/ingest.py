"""Copy any input to chunked Zarr."""

from cubefactor.io.catalog import Catalog
from cubefactor.io.source import Source


def restored(source: Source, catalog: Catalog) -> Source:
    return source
