"""Factorize and unmix hyperspectral cubes of any size, and image sets, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cubefactor.errors import BatchError, CubefactorError, InputError, OutputBusyError, StoppedError

if TYPE_CHECKING:
    from cubefactor.io.cubes import open_cube as open_cube
    from cubefactor.io.images import open_images as open_images
    from cubefactor.pipeline.nmf import nmf as nmf

__version__ = "0.1.0"

# Loaded on first use, so that importing the package, and `cubefactor --help`, stay quick.
_HOMES = {
    "open_cube": "io.cubes",
    "open_images": "io.images",
    "open_library": "io.libraries",
    "open_result": "io.stores",
    "nmf": "pipeline.nmf",
    "unmix": "pipeline.unmix",
    "nbmf": "pipeline.nbmf",
    "solve_binary": "pipeline.nbmf",
    "simulate": "pipeline.simulate",
    "score": "pipeline.scoring",
}
__all__ = ["BatchError", "CubefactorError", "InputError", "OutputBusyError", "StoppedError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
