"""A D-Wave QPU, with one clique embedding repeated across the chip so that each call carries many columns.

Credentials come from Ocean's own configuration in each process. They pass through no object of ours.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any, Self

import numpy as np
from dwave.cloud import exceptions as cloud
from dwave.cloud.config.exceptions import ConfigFileError
from dwave.embedding import EmbeddedStructure
from dwave.embedding.chain_strength import uniform_torque_compensation
from dwave.system import DWaveSampler
from minorminer.busclique import find_clique_embedding
from requests import RequestException

from cubefactor.errors import CubefactorError, InputError
from cubefactor.tasks.samplers.base import Annealer, Samples, best_of
from cubefactor.tasks.samplers.ocean import spin_model
from cubefactor.tasks.samplers.qubos import Qubos

_MOST_COPIES = 256  # each takes a search of the chip
_FAULTS = RequestException, cloud.PollingTimeout, cloud.CanceledFutureError, cloud.UseAfterCloseError
_connections: dict[tuple[str, float], DWaveSampler] = {}
_connecting = Lock()


@dataclass(frozen=True)
class Fault:
    """Why a call gave no answer. Ocean's own exceptions hold the request, and with it the token."""

    reason: str
    void: bool  # the problem certainly did not run, so it costs nothing and cannot be collected
    transient: bool
    timed_out: bool
    forgotten: bool  # the solver accepted the problem, and now does not know it

    @classmethod
    def of(cls, error: Exception, accepted: bool) -> Self:
        status = getattr(error, "error_code", None) or 0
        never_ran = isinstance(error, cloud.SolverOfflineError | cloud.SolverFailureError | cloud.CanceledFutureError)
        return cls(
            f"{type(error).__name__}: {error}",
            void=never_ran or (400 <= status < 500 and not accepted),
            transient=not isinstance(error, cloud.SolverFailureError) and status not in (400, 401, 403),
            timed_out=isinstance(error, cloud.PollingTimeout),
            forgotten=accepted and status == 404,
        )


@dataclass(frozen=True)
class Chip:
    solver: str
    graph: str | None  # embeddings belong to one working graph
    copies: tuple[tuple[tuple[int, ...], ...], ...]  # for each column of a call, each bit's chain of qubits
    chain_strength: float  # as a multiple of Ocean's uniform torque compensation
    timeout: float

    @classmethod
    def find(cls, k: int, columns: int, *, solver: str | None, chain_strength: float, timeout: float) -> Self:
        """Connect, and place as many cliques of `k` bits as fit, up to one for each of `columns`."""
        qpu = _connect(solver, timeout)
        free, copies = qpu.to_networkx_graph(), list[tuple[tuple[int, ...], ...]]()
        while len(copies) < min(columns, _MOST_COPIES) and k <= len(free):
            chains = find_clique_embedding(k, free, seed=0, use_cache=False)
            if not chains:
                break
            copies.append(tuple(tuple(chains[bit]) for bit in range(k)))
            free.remove_nodes_from(qubit for chain in chains.values() for qubit in chain)
        if not copies:
            raise InputError(f"k = {k} is too large for the chip of {qpu.solver.name}: no clique of that size fits")
        return cls(qpu.solver.name, qpu.solver.graph_id, tuple(copies), chain_strength, timeout)

    def price(self, annealer: Annealer, reverse: bool) -> float:
        """The estimated access seconds of a full call. Raises InputError if the solver would refuse the call."""
        qpu, parameters = _connect(self.solver, self.timeout), _parameters(annealer, {0: 1} if reverse else None)
        if missing := sorted(parameters.keys() - qpu.parameters.keys()):
            raise InputError(f"{self.solver} does not accept {', '.join(missing)}")
        try:
            qpu.validate_anneal_schedule(parameters["anneal_schedule"])
        except ValueError as error:
            raise InputError(f"{self.solver} cannot follow {parameters['anneal_schedule']}: {error}") from None
        if annealer.reads > (most := qpu.properties["num_reads_range"][1]):
            raise InputError(f"{self.solver} takes at most {most:,} reads, not {annealer.reads:,}")
        qubits = sum(len(chain) for chains in self.copies for chain in chains)
        seconds = float(qpu.solver.estimate_qpu_access_time(qubits, **parameters)) / 1e6
        if seconds > (longest := qpu.properties["problem_run_duration_range"][1] / 1e6):
            raise InputError(
                f"{annealer.reads:,} reads would take {seconds:.2f} s, and {self.solver} allows {longest:g} s a call: "
                "lower --reads or --reversal-time"
            )
        return seconds

    def call(
        self,
        annealer: Annealer,
        qubos: Qubos,
        start: np.ndarray | None,
        problem: str | None,
        on_accepted: Callable[[str], None],
    ) -> Samples | Fault:
        """Anneal up to one column for each copy, or collect the answer to `problem` if it was sent before."""
        qpu = _connect(self.solver, self.timeout)
        if qpu.solver.graph_id != self.graph:
            raise CubefactorError(f"the working graph of {self.solver} has changed: repeat the command")
        chains = [chain for copy in self.copies[: len(qubos)] for chain in copy]
        try:
            if problem:
                future = qpu.client.retrieve_answer(problem)
            else:
                future = self._submit(qpu, chains, annealer, qubos, start)
                if problem := future.wait_id():
                    on_accepted(problem)
            spins = np.repeat(np.asarray(future.samples, np.int8), future.num_occurrences, axis=0)
        except _FAULTS as error:
            return Fault.of(error, accepted=bool(problem))
        votes = np.array([spins[:, chain].mean(axis=1) for chain in chains])
        codes, tally = best_of(qubos, (votes > 0).view(np.uint8).reshape(len(qubos), qubos.rank, -1).T, start)
        broken = np.count_nonzero(np.abs(votes) < 1) / qubos.rank
        return Samples(codes, tally._replace(qpu_seconds=future.timing["qpu_access_time"] / 1e6, broken_chains=broken))

    def _submit(
        self, qpu: DWaveSampler, chains: list[Any], annealer: Annealer, qubos: Qubos, start: np.ndarray | None
    ) -> Any:
        model = spin_model(qubos)
        strength = self.chain_strength * float(uniform_torque_compensation(model) or 1)
        embedded = EmbeddedStructure(qpu.edgelist, dict(enumerate(chains))).embed_bqm(model, chain_strength=strength)
        state = None
        if start is not None:
            state = {qubit: bit for chain, bit in zip(chains, start.T.ravel().tolist(), strict=True) for qubit in chain}
        return qpu.solver.sample_bqm(embedded, label="cubefactor", **_parameters(annealer, state))


def _parameters(annealer: Annealer, state: dict[int, int] | None) -> dict[str, Any]:
    common = {"num_reads": annealer.reads, "anneal_schedule": list(annealer.schedule(state is not None).points)}
    return common if state is None else common | {"initial_state": state, "reinitialize_state": True}


def _connect(solver: str | None, timeout: float) -> DWaveSampler:
    """This process's client. Each starts sixteen threads, so all tasks share it."""
    with _connecting:
        if solver and (solver, timeout) in _connections:
            return _connections[solver, timeout]
        for logger in _cloud_loggers():
            logger.addFilter(_is_discreet)
        try:
            qpu = DWaveSampler(polling_timeout=timeout, **({"solver": {"name": solver}} if solver else {}))
        except (ValueError, OSError, ConfigFileError) as error:
            failure = _explain(error)
        else:
            kept = _connections.setdefault((qpu.solver.name, timeout), qpu)
            if kept is not qpu:
                qpu.close()
            return kept
        raise failure  # outside the handler, so that it carries no trace of the request


def _explain(error: Exception) -> CubefactorError:
    if "token not defined" in str(error):
        return InputError("no D-Wave API token: set DWAVE_API_TOKEN or run `dwave config create`, on every worker too")
    if getattr(error, "error_code", None) in (401, 403) or isinstance(error, cloud.SolverAuthenticationError):
        return InputError("D-Wave refused the API token")
    if isinstance(error, cloud.SolverNotFoundError):
        return InputError("D-Wave offers this account no such QPU online: see `dwave solvers --list`")
    if isinstance(error, RequestException):
        return CubefactorError(f"cannot reach D-Wave ({type(error).__name__})")
    return InputError(f"D-Wave's configuration cannot be used ({type(error).__name__}): see `dwave config inspect`")


def disconnect() -> None:
    with _connecting:
        while _connections:
            _connections.popitem()[1].close()
        for logger in _cloud_loggers():
            logger.removeFilter(_is_discreet)


def _cloud_loggers() -> list[logging.Logger]:
    return [logging.getLogger(name) for name in [*logging.root.manager.loggerDict] if name.startswith("dwave.cloud")]


def _is_discreet(record: logging.LogRecord) -> bool:
    """Ocean's debug and trace records hold its configuration and headers, token and all."""
    return record.levelno >= logging.INFO
