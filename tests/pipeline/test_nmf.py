import warnings

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.decomposition import NMF
from threadpoolctl import threadpool_info

import cubefactor
from tests.references import distance, mixture, random_start, relative_error, svd_bound

METHODS = ["hals", "pnmf", "papnmf"]
each_method = pytest.mark.parametrize("method", METHODS)


@given(st.integers(1, 200), st.integers(1, 70), st.integers(1, 12), st.sampled_from(METHODS), st.booleans())
def test_any_shape_gives_nonnegative_factors_and_their_true_error(samples, features, k, method, sum_to_one):
    k = min(k, samples, features)
    data = mixture(samples, features, 3, noise=0.05)
    result = cubefactor.nmf(data, k, method=method, sum_to_one=sum_to_one, max_iter=8)
    assert result.basis.min() >= 0
    assert result.coefficients.min() >= 0
    assert float(result.error[-1]) == pytest.approx(relative_error(data, result), rel=1e-4, abs=1e-6)
    residual = data - result.coefficients.values.T @ result.basis.values
    np.testing.assert_allclose(result.rmse, np.sqrt((residual**2).mean(axis=1)), rtol=1e-3, atol=1e-6)
    if sum_to_one:
        np.testing.assert_allclose(result.coefficients.sum("component"), 1, atol=1e-5)


@pytest.mark.parametrize("samples", [3000, 40_000], ids=["whole", "sample first"])
def test_hals_comes_close_to_the_svd_bound(samples):
    data = mixture(samples, 61, 7)
    assert cubefactor.nmf(data, 7).error[-1] < 1.005 * svd_bound(data, 7)


@pytest.mark.parametrize(
    ("path", "k"),
    [("unmixing/samson/samson_1.mat", 3), ("unmixing/jasper/jasperRidge2_R198.mat", 4), ("faces/cbcl/pgm", 20)],
)
def test_hals_leaves_no_more_residual_than_scikit_learn(data, path, k):
    opened = (cubefactor.open_images if "faces" in path else cubefactor.open_cube)(data / path)
    values = opened.values.reshape(len(opened), -1) if "faces" in path else opened.values.reshape(-1, opened.shape[2])
    with warnings.catch_warnings(action="ignore"):
        peer = NMF(k, random_state=0).fit(values / values.max())
    assert cubefactor.nmf(opened, k).error[-1] <= peer.reconstruction_err_ / np.linalg.norm(values / values.max())


def test_data_without_noise_is_fitted_to_float32_accuracy():
    errors = cubefactor.nmf(mixture(2000, 40, 4, noise=0), 4).error.values
    assert errors[-1] < 1e-5
    assert (np.diff(errors) < 1e-7).all()


def test_a_rare_bright_material_that_the_sample_misses_is_still_fitted():
    data = mixture(200_000, 30, 3, noise=0.002)
    data[[7, 90_000, 150_000]] = 30 * np.random.default_rng(5).random(30, np.float32) ** 4
    assert cubefactor.nmf(data, 4).error[-1] < 1.05 * svd_bound(data, 4)


@each_method
@pytest.mark.parametrize("sum_to_one", [False, True])
def test_the_error_never_rises(method, sum_to_one):
    data = mixture(900, 50, 6, noise=0.05)
    errors = cubefactor.nmf(data, 6, method=method, sum_to_one=sum_to_one, max_iter=120, tol=0).error.values
    assert len(errors) == 120
    assert (np.diff(errors) <= 1e-5 * errors[1:]).all()


@each_method
def test_coefficients_that_sum_to_one_are_the_best_such_for_the_basis(method):
    data = mixture(300, 20, 3, noise=0.05)
    result = cubefactor.nmf(data, 3, method=method, sum_to_one=True, max_iter=1500, tol=0)
    basis, constraint = result.basis.values.astype(float), {"type": "eq", "fun": lambda s: s.sum() - 1}
    for sample, rmse in zip(data[:20], result.rmse.values, strict=False):
        best = minimize(
            lambda s, x=sample: np.sum((s @ basis - x) ** 2),
            np.ones(3) / 3,
            bounds=[(0, 1)] * 3,
            constraints=constraint,
        )
        assert rmse <= 1.002 * np.sqrt(best.fun / 20)


@each_method
def test_the_result_says_why_it_stopped(method):
    data = mixture(500, 30, 4)
    assert cubefactor.nmf(data, 4, method=method, max_iter=3, tol=0).stop_reason == "max_iter"
    settled = cubefactor.nmf(data, 4, method=method, tol=0.01)
    changes = -np.diff(settled.error) / settled.error.values[:-1]
    assert settled.stop_reason == "tol"
    assert changes[-1] <= 0.01 < changes[:-1].min(initial=1)


@each_method
@pytest.mark.parametrize("sum_to_one", [False, True])
def test_dead_components_are_revived(method, sum_to_one):
    data = mixture(600, 30, 4)
    basis, coefficients = random_start(data, 4)
    basis[1:3], coefficients[1:3] = 0, 0
    result = cubefactor.nmf(data, 4, method=method, init=(basis, coefficients), sum_to_one=sum_to_one, tol=0)
    assert result.error[-1] < 0.7 * svd_bound(data, 3)


@each_method
@pytest.mark.parametrize("factor", [1e-12, 3e-5, 1e4, 7e11])
@pytest.mark.parametrize("samples", [1500, 20_000])
def test_units_do_not_matter(method, factor, samples):
    data = mixture(samples, 45, 5)
    plain, scaled = (cubefactor.nmf(x, 5, method=method, max_iter=40) for x in (data, data * np.float32(factor)))
    assert float(scaled.error[-1]) == pytest.approx(float(plain.error[-1]), rel=1e-4)
    assert distance(scaled.basis / factor, plain.basis) < 1e-3
    assert distance(scaled.coefficients, plain.coefficients) < 1e-3


@each_method
def test_slightly_negative_values_are_used_as_they_are(method):
    data = mixture(800, 30, 3) - np.float32(0.12)
    result = cubefactor.nmf(data, 3, method=method)
    assert result.negative_values == (data < 0).sum() > 0
    assert float(result.error[-1]) == pytest.approx(relative_error(data, result), rel=1e-4)
    assert min(result.basis.min(), result.coefficients.min()) >= 0


def test_a_call_prints_nothing_and_leaves_no_trace(capfd):
    data = mixture(3000, 20, 3)
    cubefactor.nmf(data, 3)
    before = data.copy(), dict(dask.config.config), threadpool_info(), np.random.get_state()[1].copy()  # noqa: NPY002
    with warnings.catch_warnings(action="error"):
        cubefactor.nmf(data, 3, block_size="50kB")
    np.testing.assert_equal(before, (data, dask.config.config, threadpool_info(), np.random.get_state()[1]))  # noqa: NPY002
    assert capfd.readouterr() == ("", "")
