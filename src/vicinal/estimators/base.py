"""What the neighbours estimators share: fitting an `Index`, and scikit-learn's ways of asking it."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.neighbors import _base as original
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.options import check_choice, check_count, require_true_distance, validated
from vicinal.estimators.trees import Tree, build_index, estimator_metric
from vicinal.index.parameters import complete_parameters
from vicinal.index.validation import PackedBits
from vicinal.metrics.names import needs_estimate
from vicinal.runtime.arrays import Array
from vicinal.search.radius import Found, search_radius


def passes_for(kind: Any) -> Callable[[Any], Any]:
    """Other libraries, such as imbalanced-learn, ask whether an estimator is an instance of scikit-learn's class."""
    return kind.register


def as_graph(offsets: Array, distances: Array, rows: Array, columns: int, mode: str) -> Any:
    check_choice("mode", mode, ("connectivity", "distance"))
    kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    small = np.int32 if max(len(rows), columns) < 2**31 else np.int64
    values = distances if mode == "distance" else np.ones(len(rows))
    return kind((values, rows.astype(small), offsets.astype(small)), (len(offsets) - 1, columns))


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    n_neighbors: Any = None  # each estimator sets one of these, or both
    radius: Any = None
    _in_use: Array | None  # which rows of the index may be neighbours, unless all may
    _numbers: Array | None  # of those rows among the training rows, unless it holds them all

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

    def _fit_index(self, X: Any, in_use: Array | None = None) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        if self.radius is not None and not (isinstance(self.radius, Real) and float(self.radius) >= 0):
            raise ValueError(f"radius must be zero or positive, not {self.radius!r}")
        metric, parameters = estimator_metric(self)
        if self._needs_distances():
            require_true_distance(metric, self)
        if metric == "precomputed":
            check_non_negative(X, "precomputed distances")
        options = {"leaf_size": self.leaf_size, "n_jobs": self.n_jobs, "device": self.device}
        if in_use is not None and needs_estimate(metric, parameters):
            parameters = complete_parameters(metric, parameters, X[in_use])
        self._index = build_index(X, metric, self.algorithm, metric_params=parameters, **options)
        self._in_use = in_use
        self._numbers = None
        self.effective_metric_ = metric
        self.effective_metric_params_ = self._index.metric_params
        self.n_samples_fit_ = X.shape[0]

    def _needs_distances(self) -> bool:
        """Whether it does more with distances than to rank rows by them."""
        return True

    @property
    def _fit_X(self) -> Any:
        """scikit-learn's graph functions read it."""
        return self._index.data

    def _queries(self, X: Any) -> Any:
        if not hasattr(self, "_index"):
            check_is_fitted(self, "_index")
        self._index.n_jobs = self.n_jobs  # which `set_params` may change without a new fit
        if X is None and self._numbers is not None:
            raise ValueError("Most training rows had the weight 0 and were not kept, so X cannot be None")
        plain = _is_plain(X, 2) and X.shape[1] == self.n_features_in_ and not hasattr(self, "feature_names_in_")
        return X if X is None or plain else self._checked(X, reset=False)

    def _training_rows(self, rows: Array) -> Array:
        return rows if self._numbers is None else self._numbers[rows]


def _is_plain(values: Any, ndim: int) -> bool:
    """scikit-learn's checks take longer than a small search, and have nothing to find in such an array."""
    return type(values) is np.ndarray and values.dtype.kind in "fiub" and values.ndim == ndim and values.size > 0


class KNeighborsMixin(NeighborsBase, original.KNeighborsMixin):
    def _checked_k(self, X: Any, n_neighbors: int | None) -> int:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        usable = len(self._index) if self._in_use is None else np.count_nonzero(self._in_use)
        if int(k) > usable - (X is None):
            relation, count = ("<", self.n_samples_fit_) if X is None else ("<=", X.shape[0])
            raise ValueError(
                f"Expected n_neighbors {relation} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {usable}, n_samples = {count}"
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
        distances, rows = self._index.query(X, self._checked_k(X, n_neighbors), where=self._in_use)
        rows = self._training_rows(rows)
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
        require_true_distance(self.effective_metric_, self)
        count = self.n_samples_fit_
        k = self._checked_k(np.empty((count, 0)), n_neighbors)
        distances = np.zeros((count, k))
        rows = np.arange(count).repeat(k).reshape(count, k)
        if k > 1:
            distances[:, 1:], rows[:, 1:] = self.kneighbors(None, k - 1)
        return self._graph(distances, rows, mode)


class RadiusNeighborsMixin(NeighborsBase, original.RadiusNeighborsMixin):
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
        offsets, distances, rows = self._within(X, radius, sort_results)
        found = Neighbors.of_offsets(offsets, distances)
        return (found.per_query(distances), found.per_query(rows)) if return_distance else found.per_query(rows)

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or of distances if `mode` is "distance"."""
        return as_graph(*self._within(X, radius, sort_results), self.n_samples_fit_, mode)

    def _within(self, X: Any, radius: float | None, nearest_first: bool) -> Found:
        queries = self._queries(X)
        job = self._index._job(queries, self._in_use)
        radii = self._index._radii(self.radius if radius is None else radius, job)
        offsets, distances, rows = search_radius(job, radii, not nearest_first)
        return offsets, distances, self._training_rows(rows)
