"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Everything in fast-math but the promise that there is no NaN or infinity: those mark missing data.
FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` to run without the GIL, and keep the machine code on disk for each kind of CPU."""
    options: dict[str, Any] = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the install nor the home folder is writable
        return numba.njit(function, **options)
