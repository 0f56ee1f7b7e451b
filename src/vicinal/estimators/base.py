"""What the neighbours estimators share: fitting an `Index`, and scikit-learn's ways of asking it."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from vicinal.estimators.neighbors import Neighbors, PartialIndex
from vicinal.estimators.trees import Tree, build_index, metric_options
from vicinal.index import Index
from vicinal.inputs import PackedBits, unwrapped
from vicinal.measure import check_parameters, complete_parameters
from vicinal.metrics.names import needs_estimate
from vicinal.runtime.arrays import Array
from vicinal.search.results import sort_by_row

SHARED_PARAMETERS = """algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes only the speed.
    leaf_size : int, default=30
        Changes only the speed.
    metric : str or callable, default="minkowski"
        One of the names in docs/metrics.md, or a function of two rows.
    p : float, default=2
        The Minkowski metric's power.
    metric_params : dict, optional
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.
    device : str, default="cpu"
        As for `Index`."""


def documented(**parts: str) -> Any:
    """Fill `{shared}` and other named parts into a class's docstring."""

    def fill(estimator: type) -> type:
        for name, text in {"shared": SHARED_PARAMETERS, **parts}.items():
            estimator.__doc__ = (estimator.__doc__ or "").replace(f"{{{name}}}", text)
        return estimator

    return fill


def keep_arguments(arguments: dict[str, Any]) -> None:
    """Given a constructor's `locals()`, store its arguments under their names, as scikit-learn expects."""
    vars(arguments["self"]).update({name: value for name, value in arguments.items() if name != "self"})


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def validated(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    return validate_data(estimator, unwrapped(X, "X"), unwrapped(y, "y"), **options)


def as_graph(offsets: Array, distances: Array, rows: Array, columns: int, mode: str) -> Any:
    check_choice("mode", mode, ("connectivity", "distance"))
    kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    small = np.int32 if max(len(rows), columns) < 2**31 else np.int64
    values = distances if mode == "distance" else np.ones(len(rows))
    return kind((values, rows.astype(small), offsets.astype(small)), (len(offsets) - 1, columns))


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    n_neighbors: Any = None  # each estimator sets one of these, or both
    radius: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _checked(self, X: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
        """Values are left for the index to check, as it reads them anyway."""
        if reset and _is_plain(X, 2) and _is_plain(y, 1) and len(X) == len(y) and np.isfinite(y).all():
            return validate_data(self, X, y, skip_check_array=True)
        options = {"accept_sparse": "csr", "ensure_all_finite": False, **options}
        X = X._index.data if isinstance(X, NeighborsBase | Tree) else X
        if self.metric == "precomputed" and getattr(X, "format", None) in ("bsr", "dia", "dok"):
            raise TypeError(
                f"Sparse matrix in {X.format!r} format is not supported due to its handling of explicit zeros"
            )
        if isinstance(X, PackedBits):
            checked = validated(self, np.broadcast_to(False, X.shape), y, reset=reset, **options)  # for its shape
            return X if isinstance(y, str) else (X, checked[1])
        return validated(self, X, y, reset=reset, **options)

    def _fit_index(self, X: Any, kept: Array | None = None) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        if self.radius is not None and not (isinstance(self.radius, Real) and float(self.radius) >= 0):
            raise ValueError(f"radius must be zero or positive, not {self.radius!r}")
        check_parameters(self.metric_params)
        if "p" in (self.metric_params or {}) and self.p is not None:
            warnings.warn(
                "Parameter p is found in metric_params. The corresponding parameter from __init__ is ignored.",
                SyntaxWarning,
                3,
            )
        metric, parameters = metric_options(self.metric, self.p, self.metric_params or {})
        if metric == "precomputed":
            check_non_negative(X, "precomputed distances")
        options = {"leaf_size": self.leaf_size, "n_jobs": self.n_jobs, "device": self.device}
        self._in_use = kept
        if kept is not None and needs_estimate(metric, parameters):
            parameters = complete_parameters(metric, parameters, X[kept])
        self._index = build_index(X, metric, self.algorithm, metric_params=parameters, **options)
        self.effective_metric_, self.effective_metric_params_ = metric, self._index.metric_params
        self.n_samples_fit_ = X.shape[0]

    @property
    def _usable(self) -> Any:
        index = self._index
        if self._in_use is None:
            return index
        build = partial(Index, metric=index.metric, metric_params=index.metric_params, n_jobs=index.n_jobs)
        return PartialIndex(index.data, np.flatnonzero(self._in_use), index.metric == "precomputed", build)

    def _queries(self, X: Any) -> Any:
        if not hasattr(self, "_index"):
            check_is_fitted(self, "_index")
        self._index.n_jobs = self.n_jobs  # which `set_params` may change without a new fit
        plain = _is_plain(X, 2) and X.shape[1] == self.n_features_in_ and not hasattr(self, "feature_names_in_")
        return X if X is None or plain else self._checked(X, reset=False)


def _is_plain(values: Any, ndim: int) -> bool:
    """scikit-learn's checks take longer than a small search, and have nothing to find in such an array."""
    return type(values) is np.ndarray and values.dtype.kind in "fiub" and values.ndim == ndim and values.size > 0


class KNeighborsMixin(NeighborsBase):
    def _checked_k(self, X: Any, n_neighbors: int | None) -> int:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if int(k) > len(self._usable) - (X is None):
            relation, count = ("<", self.n_samples_fit_) if X is None else ("<=", X.shape[0])
            raise ValueError(
                f"Expected n_neighbors {relation} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {len(self._usable)}, n_samples = {count}"
            )
        return int(k)

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            By default each training row, which is left out of its own answer.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
        """
        X = self._queries(X)
        distances, rows = self._usable.query(X, self._checked_k(X, n_neighbors))
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of ones, or of distances if `mode` is "distance"."""
        distances, rows = self.kneighbors(X, n_neighbors)
        return self._graph(distances, rows, mode)

    def _graph(self, distances: Array, rows: Array, mode: str) -> Any:
        offsets = np.arange(len(rows) + 1) * rows.shape[1]
        return as_graph(offsets, distances.ravel(), rows.ravel(), self.n_samples_fit_, mode)

    def _graph_with_self(self, n_neighbors: int, mode: str) -> Any:
        """The training rows' graph, in which each row is its own first neighbour, however many copies it has."""
        count, others = self.n_samples_fit_, self._checked_k(np.empty((self.n_samples_fit_, 0)), n_neighbors) - 1
        distances, rows = np.zeros((count, others + 1)), np.arange(count).repeat(others + 1).reshape(count, -1)
        if others:
            distances[:, 1:], rows[:, 1:] = self._usable.query(None, others)
        return self._graph(distances, rows, mode)


class RadiusNeighborsMixin(NeighborsBase):
    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius, inclusive.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            By default each training row, which is left out of its own answer.
        radius : float, optional
            By default the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Order each query's neighbours by distance and then by row, and not by row alone.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance`.
        rows : object ndarray of shape (n_queries,)
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        found = Neighbors.within(self._within(X, radius, sort_results))
        rows = found.per_query(found.rows)
        return (found.per_query(found.distances), rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or of distances if `mode` is "distance"."""
        found = self._within(X, radius, sort_results)
        return as_graph(found.offsets, found.distances, found.rows, self.n_samples_fit_, mode)

    def _within(self, X: Any, radius: float | None, nearest_first: bool) -> Any:
        X = self._queries(X)
        found = self._usable.query_radius(X, self.radius if radius is None else radius)
        if not nearest_first:
            sort_by_row(found.offsets, found.distances, found.rows, self.n_jobs)
        return found
