"""Factorize and unmix hyperspectral cubes of any size, and image sets, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cubefactor.errors import BatchError, CubefactorError, InputError, OutputBusyError, StoppedError

if TYPE_CHECKING:
    from cubefactor.io.cubes import open_cube as open_cube
    from cubefactor.io.images import open_images as open_images
    from cubefactor.io.libraries import open_library as open_library
    from cubefactor.io.stores import open_result as open_result
    from cubefactor.pipeline.nbmf import nbmf as nbmf
    from cubefactor.pipeline.nbmf import solve_binary as solve_binary
    from cubefactor.pipeline.nmf import nmf as nmf
    from cubefactor.pipeline.scoring import score as score
    from cubefactor.pipeline.simulate import simulate as simulate
    from cubefactor.pipeline.unmix import unmix as unmix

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
