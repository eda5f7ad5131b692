"""Time to target: how long an exact solver takes to match an energy that an annealer reached on one QUBO."""

import math
import time

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.qubos import Qubos

_SLACK = 1e-6  # of the largest squared length of a row, which is HiGHS's own tolerance


def branching_seconds(qubo: Qubos, start: np.ndarray, target: float, limit: float) -> float:
    """The time of the smallest search from `start`, in doublings, that reaches `target`. NaN if it is over `limit`."""
    Exact(nodes=1).search(qubo, start)  # loads the kernels
    nodes, seconds = qubo.rank, 0.0
    while seconds <= limit:
        began = time.perf_counter()
        codes, proved = Exact(nodes=nodes).search(qubo, start)
        seconds, nodes = time.perf_counter() - began, 2 * nodes
        if proved[0] or qubo.energies(codes)[0] <= target:
            return seconds
    return math.nan


def highs_seconds(qubo: Qubos, target: float, limit: float) -> float:
    """The time in which HiGHS finds any code at or below `target`. NaN if it is over `limit`.

    HiGHS takes no quadratic terms with integers, and SciPy gives it no start. As G is nonnegative, each product of
    bits is a variable y ≥ 0 with y ≥ qᵢ + qⱼ − 1.
    """
    k, unit = qubo.rank, qubo.gram.max()
    pairs = np.transpose(np.triu_indices(k, 1))
    costs = np.concatenate([qubo.gram.diagonal() - 2 * qubo.targets[:, 0], 2 * qubo.gram[*pairs.T]]) / unit
    bits = sparse.eye_array(k, format="csr")
    products = sparse.hstack([bits[pairs[:, 0]] + bits[pairs[:, 1]], -sparse.eye_array(len(pairs))])
    constraints = [LinearConstraint(products, ub=1), LinearConstraint(costs, ub=target / unit + _SLACK)]
    options = {"time_limit": limit, "mip_rel_gap": 1e30}  # so that the first code to meet the constraints ends it
    began = time.perf_counter()
    found = milp(
        costs, integrality=np.arange(len(costs)) < k, bounds=Bounds(0, 1), constraints=constraints, options=options
    )
    return math.nan if found.x is None else time.perf_counter() - began
