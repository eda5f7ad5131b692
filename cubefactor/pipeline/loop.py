"""The one loop behind every method, with its stopping rule, progress and checkpoints."""

import time
from typing import Any, NamedTuple, Protocol

from cubefactor.errors import StoppedError
from cubefactor.pipeline.checkpoints import Checkpoints, Progress
from cubefactor.pipeline.compute.runtime import log
from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.data.matrix import Matrix


class Round(NamedTuple):
    model: Any  # all that the next round needs besides the states: a NamedTuple of arrays and Python numbers
    states: States | None
    figures: dict[str, float]  # `error`, and whatever else the result records for each iteration


class Method(Protocol):
    """Holds nothing that changes from round to round, so that a checkpoint of the last Round is enough to go on."""

    @property
    def model_type(self) -> type: ...

    def start(self) -> tuple[Any, States | None]: ...

    def advance(self, model: Any, states: States | None) -> Round: ...


class Fit(NamedTuple):
    model: Any
    states: States | None
    history: dict[str, list[float]]  # each figure, by iteration
    stop_reason: str  # "tol" or "max_iter"


def has_settled(errors: list[float], tol: float) -> bool:
    """Whether the last iteration changed the error by no more than the share `tol`."""
    return tol > 0 and len(errors) > 1 and abs(errors[-2] - errors[-1]) <= tol * errors[-2]


def iterate(method: Method, matrix: Matrix, *, max_iter: int, tol: float) -> Fit:
    """Run `method` from its start, or from the job's checkpoint. An interruption leaves a checkpoint."""
    runtime = matrix.runtime
    quiet = runtime.quiet or max_iter == 1
    checkpoints = Checkpoints(matrix)
    with runtime.stage("start"):
        progress = checkpoints.resume(method.model_type) or Progress(*method.start(), {"error": []}, 0)
    began, first = time.perf_counter(), progress.iteration
    with runtime.stage("iterate"):
        try:
            while progress.iteration < max_iter and not has_settled(progress.history["error"], tol):
                progress = progress.after(*method.advance(progress.model, progress.states))
                pace = (time.perf_counter() - began) / (progress.iteration - first)
                if not quiet:
                    _announce(progress, max_iter, pace)
                progress = checkpoints.keep_if_due(progress)
        except KeyboardInterrupt, StoppedError:
            checkpoints.keep_on_exit(progress)
            raise
    settled = has_settled(progress.history["error"], tol)
    reason = f"the error changed by less than {tol:g}" if settled else "that is the limit"
    if not quiet:
        log.info("Stopped after %d iteration(s): %s", progress.iteration, reason)
    return Fit(progress.model, progress.states, progress.history, "tol" if settled else "max_iter")


def _announce(progress: Progress, max_iter: int, pace: float) -> None:
    figures = {
        "iteration": progress.iteration,
        "max_iter": max_iter,
        "error": progress.history["error"][-1],
        "seconds_left": pace * (max_iter - progress.iteration),
    }
    message = "Iteration %(iteration)d of at most %(max_iter)d: error %(error).6f, at most %(seconds_left).0f s left"
    log.info(message, figures, extra={"progress": figures})
