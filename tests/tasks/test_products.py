import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import nnls

from cubefactor.tasks.draws import uniform
from cubefactor.tasks.fused import Operator, update_block
from cubefactor.tasks.products import project, squared_residuals, weigh
from cubefactor.tasks.updates import Multiply, Sweep
from tests.references import mixture

shapes = st.tuples(st.integers(0, 300), st.integers(1, 140), st.integers(1, 23))


def arrays(samples, features, k):
    random = np.random.default_rng([samples, features, k])
    return [random.random(shape, np.float32) + 0.1 for shape in ((samples, features), (k, features), (k, samples))]


@given(shapes)
@example((1100, 30_011, 5))
def test_products_equal_numpy_at_any_shape(shape):
    data, basis, coefficients = arrays(*shape)
    x, w, s = (array.astype(float) for array in (data, basis, coefficients))
    np.testing.assert_allclose(project(data, basis), w @ x.T, rtol=1e-5)
    np.testing.assert_allclose(weigh(data, coefficients), s @ x, rtol=1e-5)
    squares = ((x - s.T @ w) ** 2).sum(axis=1)
    np.testing.assert_allclose(squared_residuals(data, basis, coefficients), squares, rtol=1e-4, atol=1e-6)


@given(shapes)
def test_fused_pass_equals_its_three_products_at_any_shape(shape):
    data, basis, old = arrays(*shape)
    untouched = old.copy()
    new, sums = update_block(data, old, Operator.of(basis, 1.0, Multiply(False, 1e-8)))
    x, w = data.astype(float), basis.astype(float)
    expected = old * (w @ x.T) / (w @ w.T @ old + 1e-8)
    np.testing.assert_allclose(new, expected, rtol=1e-5)
    np.testing.assert_allclose(sums.cross, expected @ x, rtol=1e-5)
    np.testing.assert_allclose(sums.gram, expected @ expected.T, rtol=1e-5)
    np.testing.assert_array_equal(old, untouched)


def test_sweeps_reach_the_nonnegative_least_squares_solution():
    data = mixture(150, 37, 7, noise=0.05)
    operator, coefficients = Operator.of(data[:7], 1.0, Sweep(False, 3, 2)), None
    for _ in range(30):
        coefficients, _ = update_block(data, coefficients, operator)
    best = [nnls(data[:7].T.astype(float), sample)[1] ** 2 for sample in data]
    np.testing.assert_allclose(squared_residuals(data, data[:7], coefficients), best, rtol=1e-4, atol=1e-7)


def test_draws_are_uniform_and_depend_on_index_and_seed_alone():
    index = np.arange(100_000)
    draws = uniform(index, 3)
    np.testing.assert_array_equal(uniform(index[500::7], 3), draws[500::7])
    assert np.abs(np.sort(draws) - index / len(index)).max() < 0.01
    assert abs(np.corrcoef(draws, uniform(index, 4))[0, 1]) < 0.02
