"""`nmf` and `nbmf` as scikit-learn transformers, for NumPy and Dask arrays of shape (sample, feature)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, Self

import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.pipeline.nbmf import nbmf, solve_binary
from cubefactor.pipeline.nmf import nmf
from cubefactor.tasks.nnls import solve_nonnegative

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import check_array, check_random_state, gen_batches
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "cubefactor.estimators needs scikit-learn 1.6 or newer: install the `sklearn` extra, as cubefactor[sklearn]"
    ) from error

__all__ = ["NBMF", "NMF"]

type Array = np.ndarray | da.Array
_FLOATS = [np.float64, np.float32]
_VALUES_IN_A_BATCH = 2**19  # a batch is copied to float64


class _Factorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """X ≈ transform(X) @ components_. `fit_transform` is `fit`, then `transform`, so the two always agree."""

    n_components: int | None
    random_state: Any

    @abstractmethod
    def _factorize(self, X: Array, k: int) -> xr.Dataset: ...

    @abstractmethod
    def _encode(self, X: Array) -> Array: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self._validated(X, reset=True)
        result = self._factorize(X, min(X.shape) if self.n_components is None else self.n_components)
        if result.attrs["samples_valid"] < len(X) or result.attrs["features_empty"]:
            raise InputError("X holds NaN, infinity or fill values: cubefactor.nmf and cubefactor.nbmf leave those out")
        self.components_ = result["basis"].values.astype(_float_type(X))
        self.n_components_, self.n_iter_ = len(self.components_), result.sizes["iteration"]
        self.reconstruction_err_ = float(np.sqrt(X.shape[1] * (result["rmse"].astype(float) ** 2).sum()))
        return self

    def transform(self, X: Any) -> Array:
        """The coefficients (sample, component) that fit X best. A Dask array gives a Dask array."""
        check_is_fitted(self)
        return self._encode(self._validated(X, reset=False))

    def inverse_transform(self, X: Any) -> Array:
        """The data (sample, feature) that the coefficients X stand for."""
        check_is_fitted(self)
        lazy = _as_dask(X)
        X = check_array(X) if lazy is None else lazy
        if X.shape[1] != self.n_components_:
            raise InputError(f"X has {X.shape[1]} columns, but there are {self.n_components_} components")
        return X @ self.components_

    def _validated(self, X: Any, *, reset: bool) -> Array:
        lazy = _as_dask(X)
        if lazy is None:
            return validate_data(self, X, reset=reset, dtype=_FLOATS)
        return validate_data(self, lazy, reset=reset, skip_check_array=True)  # its values are checked as they are read

    def _seed(self) -> int:
        state = self.random_state
        return int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class NMF(_Factorizer):
    """Nonnegative matrix factorization on the current Dask scheduler.

    The parameters are those of `cubefactor.nmf`, with `n_components` for k (by default, as many as X allows) and
    `random_state` for the seed. `transform` is exact nonnegative least squares.

    After `fit`: `components_` (component, feature), `n_components_`, `n_iter_`, and `reconstruction_err_`, the
    Frobenius norm of the fit's residual.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: Literal["hals", "pnmf", "papnmf"] = "hals",
        init: Literal["auto", "random"] = "auto",
        sum_to_one: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.method, self.init, self.sum_to_one = n_components, method, init, sum_to_one
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state

    def _factorize(self, X: Array, k: int) -> xr.Dataset:
        return nmf(
            X,
            k,
            method=self.method,
            init=self.init,
            sum_to_one=self.sum_to_one,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=self._seed(),
        )

    def _encode(self, X: Array) -> Array:
        basis = self.components_.astype(np.float64)
        if isinstance(X, np.ndarray):
            return _least_squares(X, basis, self.sum_to_one)
        chunks, meta = (X.chunks[0], (len(basis),)), np.empty((0, 0), _float_type(X))
        return X.rechunk({1: -1}).map_blocks(_checked_least_squares, basis, self.sum_to_one, chunks=chunks, meta=meta)


class NBMF(_Factorizer):
    """Factorization into a nonnegative basis and coefficients of 0 or 1, on the current Dask scheduler.

    The parameters are those of `cubefactor.nbmf`, named as in `NMF`, whose attributes it has too. `sampler_options`
    holds further settings of the sampler, such as `sweeps` or `qpu_budget`. `transform` runs the sampler at once, on a
    Dask array too, so that a QPU is paid once however often the answer is used.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sampler: str = "auto",
        mode: Literal["reverse", "forward"] = "reverse",
        reads: int | None = None,
        sampler_options: Mapping[str, Any] | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.sampler, self.mode, self.reads = n_components, sampler, mode, reads
        self.sampler_options, self.max_iter, self.tol, self.random_state = sampler_options, max_iter, tol, random_state

    def _factorize(self, X: Array, k: int) -> xr.Dataset:
        self.seed_ = self._seed()  # kept, so that `transform` gives the same answer every time
        return nbmf(X, k, mode=self.mode, max_iter=self.max_iter, tol=self.tol, **self._sampling())

    def _encode(self, X: Array) -> Array:
        bits = solve_binary(self.components_, X, **self._sampling()).T
        return (bits if isinstance(X, np.ndarray) else da.from_array(bits, (X.chunks[0], -1))).astype(_float_type(X))

    def _sampling(self) -> dict[str, Any]:
        return {"sampler": self.sampler, "reads": self.reads, "seed": self.seed_, **(self.sampler_options or {})}


def _as_dask(X: Any) -> da.Array | None:
    """The Dask array that X is or holds, with its shape known. scikit-learn's checks would gather it."""
    if hasattr(X, "to_dask_array"):
        X = X.to_dask_array()
    X = X.data if isinstance(X, xr.DataArray) else X
    if not isinstance(X, da.Array):
        return None
    if X.ndim != 2:
        raise InputError(f"X must be (sample, feature), but its shape is {X.shape}")
    return X.copy().compute_chunk_sizes() if np.isnan(X.size) else X


def _float_type(X: Array) -> type[np.floating]:
    return np.float32 if X.dtype == np.float32 else np.float64


def _least_squares(X: np.ndarray, basis: np.ndarray, sum_to_one: bool) -> np.ndarray:
    gram, coefficients = basis @ basis.T, np.empty((len(X), len(basis)), _float_type(X))
    for rows in gen_batches(len(X), _VALUES_IN_A_BATCH // X.shape[1] + 1):
        coefficients[rows] = solve_nonnegative(gram, basis @ X[rows].T, sum_to_one=sum_to_one).T
    return coefficients


def _checked_least_squares(block: np.ndarray, basis: np.ndarray, sum_to_one: bool) -> np.ndarray:
    return _least_squares(check_array(block, ensure_min_samples=0, input_name="X"), basis, sum_to_one)
