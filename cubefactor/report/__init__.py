"""A result as figures: `page.render` writes report.html, and the `plot_` functions give its plots in a notebook."""

from importlib import import_module
from typing import Any

__all__ = [
    "plot_abundances",
    "plot_basis",
    "plot_convergence",
    "plot_dominant",
    "plot_endmembers",
    "plot_evidence",
    "plot_matches",
    "plot_reconstructions",
    "plot_residual",
    "plot_sampler",
    "plot_sparsity",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.plots"), name)  # on first use, since a job needs no Matplotlib


def __dir__() -> list[str]:
    return __all__
