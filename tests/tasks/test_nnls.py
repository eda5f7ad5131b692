from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from cubefactor.tasks.nnls import solve_each_nonnegative, solve_nonnegative


def problem(k, features, samples, seed=0):
    rng = np.random.default_rng(seed)
    basis = rng.random((k, features))
    return basis, rng.normal(0.5, 1, (samples, k)) @ basis / k + rng.normal(0, 0.05, (samples, features))


def solve(basis, data, **options):
    return solve_nonnegative(basis @ basis.T, basis @ data.T, **options)


def residuals(basis, data, coefficients):
    return np.linalg.norm(data - coefficients.T @ basis, axis=1)


def best_on_simplex(basis, sample):
    """The least residual over every face of the simplex."""
    best = np.inf
    for size in range(1, len(basis) + 1):
        for first, *others in combinations(basis, size):
            edges = np.reshape(others, (-1, len(first))) - first
            weights = np.linalg.lstsq(edges.T, sample - first)[0]
            if (weights >= 0).all() and weights.sum() <= 1:
                best = min(best, np.linalg.norm(sample - first - weights @ edges))
    return best


@pytest.mark.parametrize(("k", "samples"), [(1, 9), (3, 5), (3, 200), (8, 50), (8, 600), (35, 50), (256, 4)])
def test_equals_scipy(k, samples):
    basis, data = problem(k, k + 40, samples)
    expected = np.transpose([nnls(basis.T, sample)[0] for sample in data])
    np.testing.assert_allclose(solve(basis, data), expected, atol=1e-9)


@pytest.mark.parametrize(("k", "features", "samples"), [(1, 4, 5), (4, 9, 10), (4, 9, 80), (4, 3, 40), (6, 3, 20)])
def test_sum_to_one_equals_a_search_of_every_face(k, features, samples):
    basis, data = problem(k, features, samples)
    found = solve(basis, data, sum_to_one=True)
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum(axis=0), 1, atol=1e-10)
    np.testing.assert_allclose(residuals(basis, data, found), [best_on_simplex(basis, x) for x in data], atol=1e-8)


@pytest.mark.parametrize("sum_to_one", [False, True])
@pytest.mark.parametrize(("k", "samples"), [(7, 49), (13, 301), (30, 200), (64, 100)])
def test_many_like_components_equal_scipy(k, samples, sum_to_one):
    basis, data = problem(k, k + 20, samples)
    basis, data = basis.cumsum(axis=1) / k, data.cumsum(axis=1) / k
    data[0], data[1], data[2] = 0, -basis[0], basis[3]
    heavy = 1e5 * sum_to_one
    expected = np.transpose([nnls(np.c_[basis, [heavy] * k].T, np.r_[x, heavy], maxiter=9999)[0] for x in data])
    for start in None, np.zeros_like(expected), np.ones_like(expected):
        np.testing.assert_allclose(solve(basis, data, sum_to_one=sum_to_one, start=start), expected, atol=1e-6)


@given(st.integers(2, 14), st.integers(1, 20), st.sampled_from([0, 1e-12, 1e-8, 1e-6, 1e-3]), st.integers(0, 99))
def test_dependent_components_reach_the_least_residual(k, features, gap, seed):
    basis, data = problem(k, features, 30, seed)
    basis[1] = basis[0] + gap * basis[1]
    basis[-1] *= seed % 2
    found = solve(basis, data)
    assert found.min() >= 0
    np.testing.assert_allclose(residuals(basis, data, found), [nnls(basis.T, x)[1] for x in data], atol=1e-6)


@pytest.mark.parametrize("sum_to_one", [False, True])
@pytest.mark.parametrize("k", [5, 20])
def test_start_and_units_do_not_change_the_answer(k, sum_to_one):
    basis, data = problem(k, 40, 100)
    expected = solve(basis, data, sum_to_one=sum_to_one)
    start = np.random.default_rng(1).normal(size=expected.shape)
    untouched = start.copy()
    for unit in (1e-9, 1, 1e9):
        found = solve(basis * unit, data * unit, sum_to_one=sum_to_one, start=start)
        np.testing.assert_allclose(found, expected, atol=1e-9)
    np.testing.assert_array_equal(start, untouched)


@pytest.mark.parametrize("sum_to_one", [False, True])
def test_exact_mixtures_on_the_boundary_are_recovered(sum_to_one):
    basis, _ = problem(5, 30, 1)
    truth = np.tile(np.hstack([np.eye(5), (np.eye(5) + np.roll(np.eye(5), 1, 0)) / 2]), 10)
    np.testing.assert_allclose(solve(basis, truth.T @ basis, sum_to_one=sum_to_one), truth, atol=1e-10)


@pytest.mark.parametrize("sum_to_one", [False, True])
def test_a_gram_matrix_for_each_sample(sum_to_one):
    bases, samples = zip(*(problem(4, 9, 1, seed) for seed in range(6)), strict=True)
    bases, samples = np.array(bases), np.array(samples)
    found = solve_each_nonnegative(bases @ bases.mT, (bases @ samples.mT)[..., 0].T, sum_to_one=sum_to_one)
    expected = np.hstack([solve(*pair, sum_to_one=sum_to_one) for pair in zip(bases, samples, strict=True)])
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("k", [3, 14])
def test_a_missing_sample_spoils_only_itself(k):
    basis, data = problem(k, 30, 20)
    data[4, 2] = np.nan
    assert np.isnan(solve(basis, data)).any(axis=0).tolist() == [sample == 4 for sample in range(20)]
