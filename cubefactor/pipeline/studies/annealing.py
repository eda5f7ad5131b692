"""Golden and O'Malley's Figs. 3 to 6: forward against reverse annealing at equal cost, and time to target."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cubefactor.pipeline import nbmf
from cubefactor.pipeline.compute.runtime import library_runtime, log
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.loop import iterate
from cubefactor.pipeline.methods.binary import Nbmf
from cubefactor.pipeline.sampling.samplers import Work, approve, open_sampler, tuned
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.pipeline.settings.studies import AnnealingSettings
from cubefactor.pipeline.studies.stages import STAGES, Stage, draw_samples, real_bases, stages
from cubefactor.tasks.samplers.base import Sampler
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.targets import branching_seconds, highs_seconds

MODES = ("forward", "reverse")
_COMPARED_ITERATION = 7  # as in Fig. 5
_TARGET_COLUMNS = ["iteration", "sample", "sampler_seconds", "exact_seconds", "highs_seconds"]


class Tables(NamedTuple):
    budgets: pd.DataFrame  # both modes after seven iterations, by budget, as means over the starts
    iterations: pd.DataFrame  # every run's figures; `seconds` is its cost so far
    targets: pd.DataFrame  # each QUBO that reverse annealing improved; NaN where a solver ran out of time


class Budget(NamedTuple):
    """Samplers whose searches cost the same."""

    forward: Any
    reverse: Any
    iterations: int


def study(data: Data, settings: AnnealingSettings) -> Tables:
    """Every run has the paper's random start. Cost is access time on a QPU, and otherwise CPU time."""
    source = Source.of(data)
    run = NbmfSettings.pick(dict(settings) | {"init": "random"})
    with library_runtime(settings.memory_limit) as runtime:
        samples = draw_samples(source, settings.samples, run, runtime)
        with open_sampler(settings, run.k, len(samples), runtime) as sampler:
            matrix = nbmf.load([Source.of(samples)], run, sampler, runtime)
            bases = real_bases(samples, run, runtime)
            typical = Qubos.of(bases[_COMPARED_ITERATION // 2], samples[: sampler.batch(run.k)])
            budgets = _budgets(sampler, typical, settings)
            approve(settings, _plan(budgets, len(samples), settings))
            runs = [
                _run(matrix, run, budget, mode, settings.seed + n)
                for budget in budgets
                for mode in MODES
                for n in range(settings.repeats)
            ]
            problems = stages(samples[: settings.qubos], bases, budgets[-1].forward, run.seed)
            targets = pd.DataFrame(_targets(problems, sampler, settings), columns=_TARGET_COLUMNS)
    iterations = pd.concat(runs, ignore_index=True)
    return Tables(_compare(iterations, settings.max_iter), iterations, targets)


def _budgets(sampler: Sampler, qubos: Qubos, settings: AnnealingSettings) -> list[Budget]:
    ratio = _cost_ratio(sampler, qubos, settings)
    return [
        Budget(
            tuned(sampler, reads=max(round(reads * ratio), 1)),
            tuned(sampler, reads=reads),
            settings.max_iter if reads == settings.reads else min(settings.max_iter, _COMPARED_ITERATION),
        )
        for reads in (settings.reads >> halvings for halvings in reversed(range(settings.reads.bit_length())))
    ]


def _cost_ratio(sampler: Any, qubos: Qubos, settings: AnnealingSettings) -> float:
    """How many forward reads cost as much as one reverse read: Eq. 10, for this sampler."""
    if settings.sampler == "dwave":
        more = tuned(sampler, reads=sampler.reads + 1)
        forward, reverse = (
            sampler.chip.price(more, mode) - sampler.chip.price(sampler, mode) for mode in (False, True)
        )
        return reverse / forward
    approve(settings, [Work(sampler, len(qubos), reverse=True)])
    start = sampler.sample(qubos, None, (settings.seed,)).codes  # which also loads the kernels
    forward, reverse = (min(_cost(sampler, qubos, own, 0)[1] for _ in range(3)) for own in (None, start))
    return reverse / forward


def _cost(sampler: Sampler, qubos: Qubos, start: np.ndarray | None, seed: int) -> tuple[np.ndarray, float]:
    began = time.thread_time()
    codes, tally = sampler.sample(qubos, start, (seed,))
    return codes, tally.qpu_seconds or time.thread_time() - began


def _plan(budgets: list[Budget], columns: int, settings: AnnealingSettings) -> Iterator[Work]:
    for budget in budgets:
        for mode in MODES * settings.repeats:
            yield from nbmf.plan(budget.forward, budget.reverse, mode, columns, budget.iterations)
    for sampler, reverse in (budgets[-1].forward, False), (budgets[-1].reverse, True):
        yield Work(sampler, math.ceil(settings.qubos / STAGES), reverse, STAGES)


def _run(matrix: Matrix, settings: NbmfSettings, budget: Budget, mode: str, seed: int) -> pd.DataFrame:
    log.info("Annealing in %s mode from start %d, at the cost of %d reverse read(s)", mode, seed, budget.reverse.reads)
    method = Nbmf(matrix, settings.model_copy(update={"mode": mode, "seed": seed}), budget.forward, budget.reverse)
    figures = pd.DataFrame(iterate(method, matrix, max_iter=budget.iterations, tol=0).history)
    labels = {"reverse_reads": budget.reverse.reads, "forward_reads": budget.forward.reads, "mode": mode, "seed": seed}
    labelled = pd.DataFrame(labels | {"iteration": figures.index + 1}).join(figures.drop(columns="share_proved"))
    return labelled.assign(seconds=figures.get("qpu_time", figures.sampler_time).cumsum())


def _compare(iterations: pd.DataFrame, max_iter: int) -> pd.DataFrame:
    reached = iterations[iterations.iteration == min(max_iter, _COMPARED_ITERATION)]
    means = reached.pivot_table(["seconds", "error"], ["reverse_reads", "forward_reads", "iteration"], "mode")
    means.columns = [f"{mode}_{figure}" for figure, mode in means.columns]
    return means.assign(gain=1 - means.reverse_error / means.forward_error).reset_index()


def _targets(problems: list[Stage], sampler: Sampler, settings: AnnealingSettings) -> Iterator[tuple[float, ...]]:
    log.info("Timing the exact solvers, for up to %g s on each QUBO", settings.time_limit)
    for iteration, qubos, start, _ in problems:
        codes, seconds = _cost(sampler, qubos, start, settings.seed)
        reached = qubos.energies(codes)
        for column in np.flatnonzero(reached < qubos.energies(start)):
            one = slice(column, column + 1)
            ours = branching_seconds(qubos[one], start[:, one], reached[column], settings.time_limit)
            highs = highs_seconds(qubos[one], reached[column], settings.time_limit)
            yield iteration, qubos.index[column], seconds / len(qubos), ours, highs
