import numpy as np
from scipy.optimize import nnls

from cubefactor.tasks.binary_step import Search, best_basis, revive, sums_of
from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.qubos import Qubos
from tests.tasks.samplers.problems import least_misfits, misfits, mixtures


def test_the_basis_is_the_nonnegative_least_squares_solution():
    rng = np.random.default_rng(0)
    data, codes = rng.standard_normal((60, 12)).astype(np.float32), rng.integers(2, size=(5, 60))
    expected = np.transpose([nnls(codes.T, feature)[0] for feature in data.T])
    np.testing.assert_allclose(best_basis(sums_of(data, codes)), expected, atol=1e-6)


def test_unused_and_duplicate_components_are_revived_to_good_effect():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(6, 200))
    data = (codes.T @ rng.random((6, 20)) ** 4).astype(np.float32)
    codes[4], codes[5] = 0, codes[0]
    basis = best_basis(sums_of(data, codes))
    revived, dead = revive(basis, data, (0,))
    assert dead.tolist() == [False, False, False, False, True, True]
    np.testing.assert_array_equal(revived[:4], basis[:4])
    assert (revived[4] != revived[5]).any()
    assert (
        least_misfits(revived, data).sum() < least_misfits(revived[:5], data).sum() < least_misfits(basis, data).sum()
    )


def test_only_a_search_that_keeps_the_best_never_makes_a_column_worse():
    basis, data = mixtures(20, samples=100)
    qubos, hasty = Qubos.of(basis, data), Anneal(reads=1, sweeps=1, reversal=1)
    optimal = Exact().search(qubos, None)[0]
    kept, changes = Search(hasty, (0,), local=True, keep_best=True).run(qubos, optimal)
    np.testing.assert_array_equal(kept, optimal)
    assert (changes.better, changes.flipped) == (0, 0)
    assert changes.worse > 50
    taken, changes = Search(hasty, (0,), local=False, keep_best=False).run(qubos, optimal)
    assert changes.worse == (misfits(basis, data, taken) > misfits(basis, data, optimal)).sum() > 50
    assert changes.flipped == (taken != optimal).sum()
