"""Loads the large libraries, which takes longer than the whole work on a small scene."""

import gc
import os
import sys
import warnings
from importlib import import_module

_UNUSED_BY_US = "scipy.sparse", "scipy.fftpack"  # dask.array loads these only if it finds them


def load_libraries(*, on_cluster: bool = False) -> None:
    """This sets up a whole process, so it leaves one alone in which a program has loaded them already."""
    if sys.modules.keys() & {"dask", "scipy"}:
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks are the parallelism, and idle BLAS threads spin
    warnings.filterwarnings("ignore", module="rasterio")  # threads that restore filters can undo a reader's own
    gc.disable()  # nearly all that an import makes lives until the exit
    sys.modules.update(dict.fromkeys(_UNUSED_BY_US))  # type: ignore[arg-type]
    import dask.utils

    dask.utils.derived_from = lambda *_, **__: lambda function: function  # it only copies NumPy's docstrings, slowly
    import dask.array

    for name in _UNUSED_BY_US:
        del sys.modules[name]
    import_module("xarray")
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    if not on_cluster and not dask.config.get("scheduler", None):
        dask.config.set(scheduler=dask.threaded.get)  # or Dask would load `distributed`, to look for a client
