"""Time to target: how long an exact solver takes to match an energy that an annealer reached on one QUBO."""

import math
import time

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.qubos import Qubos

_SLACK = 1e-6  # of the largest squared length of a row, which is HiGHS's own tolerance
_TANGENTS = 24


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

    HiGHS takes no quadratic terms with integers, and SciPy gives it no start. The energy is a constant plus the sum of
    the squares of t = Rq − d, where R'R = G. Tangents bound each square from below, far more tightly than a variable
    for each product of bits. Where a code passes only thanks to their gaps, its own tangents are added.
    """
    began, k, unit = time.perf_counter(), qubo.rank, qubo.gram.max()
    root = np.linalg.cholesky(qubo.gram / unit + _SLACK * np.eye(k)).T  # as q² = q, the ridge changes no energy
    centre = np.linalg.solve(root.T, qubo.targets[:, 0] / unit + _SLACK / 2)
    room = max(target / unit + centre @ centre + _SLACK, 0)
    # The variables are q, t and the squares.
    squares, picks = np.repeat([0, 0, 1], k), [sparse.eye_array(k, 3 * k, k=shift) for shift in (0, k, 2 * k)]
    bounds = Bounds(np.repeat([0, -np.inf, 0], k), np.repeat([1, np.inf, np.inf], k))
    constraints = [LinearConstraint(root @ picks[0] - picks[1], centre, centre), LinearConstraint(squares, ub=room)]
    points = [np.full(k, point) for point in math.sqrt(room) * np.linspace(-1, 1, _TANGENTS) ** 3]
    while (left := limit - (time.perf_counter() - began)) > 0:
        constraints += [LinearConstraint(sparse.diags_array(2 * t) @ picks[1] - picks[2], ub=t**2) for t in points]
        options = {"time_limit": left, "mip_rel_gap": 1e30}  # so that the first code to meet the constraints ends it
        found = milp(squares, integrality=np.arange(3 * k) < k, bounds=bounds, constraints=constraints, options=options)
        if found.x is None:
            break
        code = found.x[:k].round()
        if qubo.energies(code[:, None])[0] <= target + 100 * _SLACK * unit:
            return time.perf_counter() - began
        points = [root @ code - centre]
    return math.nan
