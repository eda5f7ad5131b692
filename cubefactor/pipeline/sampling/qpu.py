"""The `dwave` sampler: a QPU behind a budget, with retries, that never pays twice for one answer."""

import hashlib
import math
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from uuid import uuid4

import numpy as np

from cubefactor.errors import CubefactorError, StoppedError
from cubefactor.pipeline.compute.runtime import Runtime
from cubefactor.pipeline.compute.sweeps import add
from cubefactor.pipeline.sampling.ledger import Ledger
from cubefactor.pipeline.settings.nbmf import SamplerSettings
from cubefactor.tasks.samplers.base import Annealer, Samples, Seed
from cubefactor.tasks.samplers.qpu import Chip, Fault, disconnect
from cubefactor.tasks.samplers.qubos import Qubos

BACKOFF_SECONDS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_CALLS_IN_A_TASK = 16
_CALLS_IN_FLIGHT = 4  # for each task; a call spends most of its time on the network and in the solver's queue


@dataclass(frozen=True, kw_only=True)
class Qpu(Annealer):
    chip: Chip
    ledger: Ledger
    reads: int = 100
    reversal: float = 0.45  # the paper's, for a 2000Q

    def batch(self, k: int) -> int:
        return _CALLS_IN_A_TASK * len(self.chip.copies)

    def estimate(self, columns: int, reverse: bool) -> float:
        """The access seconds of one search over `columns`. Raises InputError if it is past the solver's limits."""
        return math.ceil(columns / len(self.chip.copies)) * self.chip.price(self, reverse)

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        width, price = len(self.chip.copies), self.chip.price(self, start is not None)

        def call(first: int) -> Samples:
            columns = slice(first, first + width)
            return self._buy(qubos[columns], None if start is None else start[:, columns], seed, price)

        with ThreadPoolExecutor(_CALLS_IN_FLIGHT) as pool:
            codes, tallies = zip(*pool.map(call, range(0, len(qubos), width)), strict=True)
        return Samples(np.hstack(codes), reduce(add, tallies))

    def _buy(self, qubos: Qubos, start: np.ndarray | None, seed: Seed, price: float) -> Samples:
        key = self._key(qubos, start, seed)
        if answer := self.ledger.answer(key):
            return answer
        pauses = iter(BACKOFF_SECONDS)
        while True:
            entry, problem = self.ledger.enter(key, price)
            outcome = self.chip.call(self, qubos, start, problem, partial(self.ledger.accept, entry))
            if not isinstance(outcome, Fault):
                self.ledger.settle(entry, outcome)
                return outcome
            if outcome.void:  # otherwise it may have run, and stays charged
                self.ledger.refund(entry)
            if outcome.timed_out:
                raise StoppedError(
                    f"{self.chip.solver} gave no answer within {self.chip.timeout:g} s. "
                    "Repeat the command to collect it, at no further cost"
                )
            pause = next(pauses, None)
            if pause is None and outcome.forgotten:
                self.ledger.accept(entry, None)  # it stays charged, and a repeat of the command sends it anew
            if pause is None or not outcome.transient:
                raise CubefactorError(f"{self.chip.solver} did not run the problem: {outcome.reason}")
            time.sleep(pause)

    def _key(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> str:
        chip, schedule = self.chip, self.schedule(start is not None)
        digest = hashlib.sha256(
            repr((chip.solver, chip.graph, chip.chain_strength, self.reads, schedule, seed)).encode()
        )
        for array in qubos.gram, qubos.targets, qubos.index, *(() if start is None else (start,)):
            digest.update(array.tobytes())
        return digest.hexdigest()


@contextmanager
def open_qpu(settings: SamplerSettings, k: int, columns: int, runtime: Runtime) -> Iterator[Qpu]:
    options = {"chain_strength": settings.chain_strength, "timeout": settings.qpu_timeout}
    try:
        chip = Chip.find(k, columns, solver=settings.qpu_solver, **options)
        with _open_ledger(settings, runtime.workspace) as ledger:
            yield Qpu(chip=chip, ledger=ledger)
            runtime.notes["qpu"] = {
                "solver": chip.solver,
                "columns_a_call": len(chip.copies),
                "seconds": ledger.spent(),
            }
    finally:
        disconnect()


@contextmanager
def _open_ledger(settings: SamplerSettings, workspace: str | None) -> Iterator[Ledger]:
    """With no place named and no job, the ledger is temporary, unless the work stops after calls were paid for."""
    lasting = settings.qpu_ledger or (workspace and f"{workspace}/qpu.sqlite")
    ledger = Ledger.open(
        lasting or f"{tempfile.gettempdir()}/cubefactor-{uuid4().hex}.sqlite", settings.qpu_budget or 0
    )
    try:
        yield ledger
    except BaseException as error:
        if not lasting and ledger.spent():
            lasting, advice = str(ledger.path), f"To reuse the paid calls, set --qpu-ledger to {ledger.path}"
            if isinstance(error, CubefactorError):
                error.args = (f"{error}. {advice}",)
            else:
                error.add_note(advice)
        raise
    finally:
        if not lasting:
            ledger.path.unlink()
