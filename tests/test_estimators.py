import itertools
import runpy
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.optimize import nnls
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import cubefactor
from cubefactor.estimators import NBMF, NMF

both = pytest.mark.parametrize("kind", [NMF, NBMF])


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    return rng.integers(0, 2, (300, 4)) @ rng.random((4, 20)) + 0.02 * rng.random((300, 20))


@parametrize_with_checks([NMF(), NBMF()])
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check is skipped
    check(estimator)


@pytest.mark.parametrize(("kind", "function"), [(NMF, cubefactor.nmf), (NBMF, cubefactor.nbmf)])
def test_fit_is_the_functions(X, kind, function):
    model, result = kind(4, max_iter=5, tol=0, random_state=3).fit(X), function(X, 4, max_iter=5, tol=0, seed=3)
    np.testing.assert_array_equal(model.components_, result.basis)
    assert model.n_iter_ == 5
    residual = X - result.coefficients.values.T @ result.basis.values
    assert model.reconstruction_err_ == pytest.approx(np.linalg.norm(residual), rel=1e-3)


def test_nmf_transform_is_nonnegative_least_squares(X):
    model = NMF(4).fit(X[:200])
    expected = [nnls(model.components_.T, row)[0] for row in X[200:]]
    np.testing.assert_allclose(model.transform(X[200:]), expected, atol=1e-8)


def test_nmf_transform_can_sum_to_one(X):
    np.testing.assert_allclose(NMF(4, sum_to_one=True).fit_transform(X).sum(axis=1), 1)


def test_nbmf_transform_finds_the_best_code(X):
    model = NBMF(4).fit(X[:200])
    codes = np.array(list(itertools.product([0, 1], repeat=4)))
    distances = np.linalg.norm(X[200:, None] - codes @ model.components_, axis=2)
    np.testing.assert_array_equal(model.transform(X[200:]), codes[distances.argmin(axis=1)])


@both
def test_inverse_transform_restores_the_data(X, kind):
    model = kind(4)
    coefficients = model.fit_transform(X)
    assert np.linalg.norm(model.inverse_transform(coefficients) - X) < 0.02 * np.linalg.norm(X)
    with pytest.raises(ValueError, match="4 components"):
        model.inverse_transform(X)


@both
@pytest.mark.parametrize(
    "wrap", [lambda x: x, xr.DataArray, lambda x: x[x[:, 0] >= 0]], ids=["dask", "xarray", "unsized"]
)
def test_dask_arrays_are_never_gathered(X, kind, wrap, monkeypatch):
    expected = kind(4).fit_transform(X)
    for name in "__array__", "compute":
        monkeypatch.setattr(da.Array, name, lambda *_, **__: pytest.fail("gathered"))
    model = kind(4)
    coefficients = model.fit_transform(wrap(da.from_array(X, chunks=(70, 8))))
    restored = model.inverse_transform(coefficients)
    monkeypatch.undo()
    np.testing.assert_allclose(coefficients.compute(), expected, atol=1e-9)
    np.testing.assert_allclose(restored.compute(), expected @ model.components_, atol=1e-9)


@both
@pytest.mark.parametrize("where", [(5, 3), (5, slice(None)), (slice(None), 3)])
def test_nan_is_refused_in_dask_arrays_too(X, kind, where):
    spoilt = X.copy()
    spoilt[where] = np.nan
    lazy = da.from_array(spoilt, chunks=100)
    with pytest.raises(ValueError, match="NaN"):
        kind(2).fit(lazy)
    with pytest.raises(ValueError, match="NaN"):
        kind(2).fit(X).transform(lazy).compute()


@both
def test_rows_and_columns_of_zeros_are_data(X, kind):
    padded = np.pad(X, 2)
    model = kind(4).fit(padded)
    assert not model.transform(padded)[:2].any()
    np.testing.assert_allclose(model.components_[:, :2], 0, atol=1e-6)


def test_grid_search_picks_the_true_rank(X):
    search = GridSearchCV(make_pipeline(NMF(), LinearRegression()), {"nmf__n_components": [1, 4]}, cv=2).fit(X, X[:, 0])
    assert search.best_params_ == {"nmf__n_components": 4}
    assert list(search.best_estimator_[0].get_feature_names_out()) == ["nmf0", "nmf1", "nmf2", "nmf3"]


def test_without_scikit_learn_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"cubefactor\[sklearn\]"):
        runpy.run_path(sys.modules[NMF.__module__].__file__)
