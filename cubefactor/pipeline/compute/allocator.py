"""Has glibc reuse the memory of freed arrays. Faulting in fresh pages for every round's takes a third of the round."""

import ctypes
import os
import platform
from functools import cache

import numpy as np

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


@cache
def reuse_freed_memory() -> None:
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        np.empty(2**25 - 2**16, np.uint8)  # glibc raises its own thresholds to the largest array that it has freed
    elif platform.libc_ver()[0] == "glibc":
        # Dask's workers set that variable, which stops it from adapting. Blocks are larger, and still go back at once.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**22)
        mallopt(_TRIM_THRESHOLD, 2**25)
