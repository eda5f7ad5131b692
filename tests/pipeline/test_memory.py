"""Data and coefficients that do not fit the budget."""

import tracemalloc
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import cubefactor
from cubefactor.pipeline.data.memory import PROCESS_BYTES
from tests.references import mixture

SHAPE = (400, 250, 100)  # 40 MB
READS = Counter()


class Disk:
    """An array that is not in memory, and counts what is read from it."""

    shape, dtype, ndim = SHAPE, np.dtype(np.float32), 3
    _row = mixture(SHAPE[1], SHAPE[2], 6)

    def __getitem__(self, key):
        rows = np.arange(SHAPE[0])[key[0]]
        values = self._row[key[1:]][None] * (1 + rows[:, None, None] % 7).astype(np.float32)
        READS["values"] += values.size
        return values


def fit(chunks, room, **options):
    READS.clear()
    cube = da.from_array(Disk(), chunks, name=False, meta=np.empty((0, 0, 0), np.float32))
    limit = room and PROCESS_BYTES + room
    with dask.config.set(num_workers=2):
        return cubefactor.nmf(
            cube, 20, memory_limit=limit, **{"max_iter": 3, "tol": 0, "block_size": "500kB"} | options
        )


@pytest.mark.parametrize("method", ["hals", "pnmf", "papnmf"])
def test_streamed_data_and_coefficients_on_disk_give_identical_bits(method):
    resident = fit((5, -1, -1), None, method=method)
    assert READS["values"] == np.prod(SHAPE)
    fit((5, -1, -1), 12_000_000, method=method, max_iter=1)  # loads what spilling needs
    tracemalloc.start()
    streamed = fit((5, -1, -1), 12_000_000, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert READS["values"] > 3 * np.prod(SHAPE)
    assert peak < 12_000_000
    assert streamed.abundances.chunks
    xr.testing.assert_identical(streamed.compute(), resident)


def test_what_fits_is_kept_and_only_the_rest_is_read_again():
    fit((5, -1, -1), 70_000_000, method="pnmf", max_iter=10)
    assert 2 < READS["values"] / np.prod(SHAPE) < 8


@pytest.mark.parametrize("room", [None, 12_000_000])
def test_a_cube_with_one_band_a_chunk_is_read_once(room):
    result = fit((-1, -1, 1), room, method="pnmf")
    assert READS["values"] == np.prod(SHAPE)
    xr.testing.assert_identical(result.compute(), fit((5, -1, -1), None, method="pnmf"))
