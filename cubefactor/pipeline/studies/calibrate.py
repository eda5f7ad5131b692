"""Golden and O'Malley's Fig. 2: how often a reverse anneal ends better than, the same as or worse than its start."""

import math
from typing import Any, NamedTuple

import pandas as pd

from cubefactor.pipeline.compute.runtime import library_runtime, log
from cubefactor.pipeline.compute.sweeps import add
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.sampling.samplers import Work, approve, open_sampler, tuned
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.pipeline.settings.studies import CalibrateSettings
from cubefactor.pipeline.studies.stages import STAGES, Stage, draw_samples, real_bases, stages
from cubefactor.tasks.samplers.base import Sampler, Tally

_SAMPLES = 4096


class Tables(NamedTuple):
    schedule: pd.DataFrame  # the one recommended
    shares: pd.DataFrame  # of the reads, by reversal time and distance


def study(data: Data, settings: CalibrateSettings) -> Tables:
    """Recommends the schedule with the most gain for its cost: its access time on a QPU, or else its length.

    The gain is the share of the squared error that goes when each QUBO keeps its best read, as in `nbmf`. The share of
    better reads alone would favour a timid schedule, whose reads all find the same small step.
    """
    source = Source.of(data)
    run = NbmfSettings.pick(dict(settings) | {"init": "random", "sampler": "anneal"})
    columns = math.ceil(settings.qubos / STAGES)
    with library_runtime(settings.memory_limit) as runtime, open_sampler(settings, run.k, columns, runtime) as sampler:
        grid: list[Any] = [
            tuned(sampler, reversal=distance, hold=time)
            for time in sorted(set(settings.times))
            for distance in sorted(set(settings.distances))
        ]
        approve(settings, [Work(sampler, columns, False, STAGES), *(Work(own, columns, True, STAGES) for own in grid)])
        samples = draw_samples(source, _SAMPLES, run, runtime)
        problems = stages(samples[: settings.qubos], real_bases(samples, run, runtime), sampler, run.seed)
        log.info("Annealing %d QUBOs on %d schedules", sum(len(stage.qubos) for stage in problems), len(grid))
        outcomes = runtime.engine.map(_try, grid, problems, settings.seed)
    shares = pd.DataFrame(
        {
            "sampler": settings.sampler,
            "reversal_time": own.hold,
            "reversal_distance": own.reversal,
            "share_better": tally.better_reads / tally.reads,
            "share_same": (tally.reads - tally.better_reads - tally.worse_reads) / tally.reads,
            "share_worse": tally.worse_reads / tally.reads,
            "gain": fall / (sum(stage.squared_error for stage in problems) or 1),
            "microseconds_a_read": 1e6 * tally.qpu_seconds / tally.reads or own.schedule(reverse=True).duration,
        }
        for own, (tally, fall) in zip(grid, outcomes, strict=True)
    )
    best = shares.loc[[(shares.gain / shares.microseconds_a_read).idxmax()]]
    flags = f"--reversal-distance {best.reversal_distance.item():g} --reversal-time {best.reversal_time.item():g}"
    command = f"cubefactor nbmf --sampler {settings.sampler} {flags}"
    return Tables(best.drop(columns="microseconds_a_read").assign(command=command), shares)


def _try(sampler: Sampler, problems: list[Stage], seed: int) -> tuple[Tally, float]:
    total, fall = Tally(), 0.0
    for iteration, qubos, start, _ in problems:
        codes, tally = sampler.sample(qubos, start, (seed, iteration))
        total = add(total, tally)
        fall += float((qubos.energies(start) - qubos.energies(codes)).clip(0).sum())
    return total, fall
