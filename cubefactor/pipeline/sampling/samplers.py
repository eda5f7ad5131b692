"""From settings to a sampler that has been checked, and whose cost has been stated."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

from cubefactor.errors import InputError
from cubefactor.pipeline.compute.runtime import Runtime, log
from cubefactor.pipeline.settings.nbmf import OCEAN_SAMPLERS, SamplerSettings
from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.auto import Auto
from cubefactor.tasks.samplers.base import Sampler
from cubefactor.tasks.samplers.exact import Exact

_OWN_SAMPLERS = {"auto": Auto, "anneal": Anneal, "exact": Exact}
# Each r is the one that `cubefactor study calibrate` favours over faces and cubes.
_OCEAN_DEFAULTS: dict[str, dict[str, Any]] = {
    "path-integral": {"reversal": 0.6},
    "tabu": {"reversal": 0.5, "reads": 1},
}


class Work(NamedTuple):
    """Searches that a job will make."""

    sampler: Any
    columns: int
    reverse: bool
    times: int = 1


@contextmanager
def open_sampler(settings: SamplerSettings, k: int, columns: int, runtime: Runtime) -> Iterator[Sampler]:
    """The sampler of `settings` for `columns` problems of `k` bits. Pass its work to `approve` before it samples."""
    name = settings.sampler
    options = {
        "reads": settings.reads,
        "sweeps": settings.sweeps,
        "reversal": settings.reversal_distance,
        "hold": settings.reversal_time,
        "nodes": settings.nodes,
    }
    if name in _OWN_SAMPLERS:
        yield tuned(_OWN_SAMPLERS[name](), **options)
    elif name != "dwave":
        from cubefactor.tasks.samplers.ocean import Neal, Ocean

        path = OCEAN_SAMPLERS.get(name, name)
        yield tuned(Neal() if name == "neal" else Ocean(path=path, **_OCEAN_DEFAULTS.get(name, {})), **options)
    else:
        from cubefactor.pipeline.sampling.qpu import open_qpu

        with open_qpu(settings, k, columns, runtime) as qpu:
            yield tuned(qpu, **options)


def tuned(sampler: Any, **options: Any) -> Sampler:
    """`sampler` with those of `options` that it has, and that are not None."""
    own = {field.name for field in fields(sampler)}
    return replace(sampler, **{name: value for name, value in options.items() if name in own and value is not None})


def approve(settings: SamplerSettings, plan: Iterable[Work]) -> None:
    """Refuse work that the sampler cannot do, and state what it will cost on a QPU."""
    plan = [work for work in plan if work.times]
    if settings.sampler == "dwave":
        seconds = sum(work.times * work.sampler.estimate(work.columns, work.reverse) for work in plan)
        estimate = f"up to about {seconds:,.2f} s of QPU access time on {plan[0].sampler.chip.solver}"
        if settings.qpu_budget is None:
            raise InputError(
                f"this job needs {estimate}, which costs money: set --qpu-budget to the seconds it may spend"
            )
        log.info("This job needs %s. It stops at its budget of %g s", estimate, settings.qpu_budget)
    elif settings.sampler not in (*_OWN_SAMPLERS, "neal"):
        plan[0].sampler.check(reverse=any(work.reverse for work in plan))
