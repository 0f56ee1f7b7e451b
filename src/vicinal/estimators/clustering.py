"""`DBSCAN`."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin

from vicinal.estimators.options import (
    check_count,
    checked_sample_weight,
    keep_arguments,
    require_true_distance,
    validated,
)
from vicinal.estimators.trees import estimator_metric, usable_algorithm
from vicinal.index.clusters import dbscan
from vicinal.index.parameters import MetricLike, Parameters
from vicinal.index.validation import PackedBits
from vicinal.runtime.arrays import Array


class DBSCAN(ClusterMixin, BaseEstimator):
    """Clusters rows that lie densely, with scikit-learn's labels, in memory that does not grow with `eps`.

    Parameters
    ----------
    eps : float, default=0.5
        Rows within this distance, inclusive, are neighbours.
    min_samples : int, default=5
        A core row has so many neighbours, or neighbours of so much weight, itself included.
    metric : str or callable, default="euclidean"
        One of the names in docs/metrics.md, or a symmetric function of two rows.
    metric_params : dict, optional
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes only the speed.
    leaf_size : int, default=30
        Changes only the speed.
    p : float, optional
        The Minkowski metric's power. By default 2.
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, or −1 for noise.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
    components_ : ndarray of shape (n_core_samples, n_features)
        A copy of the core rows.

    Examples
    --------
    >>> from vicinal import DBSCAN
    >>> DBSCAN(eps=3, min_samples=2).fit_predict([[1, 2], [2, 2], [8, 7], [8, 8], [25, 80]])
    array([ 0,  0,  1,  1, -1])
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: MetricLike = "euclidean",
        metric_params: Parameters | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows. A weight of 2 counts as two rows would, and may be negative. `y` is ignored."""
        if not isinstance(self.eps, Real) or not 0 < float(self.eps) < np.inf:
            raise ValueError(f"eps must be a positive number, not {self.eps!r}")
        check_count("min_samples", self.min_samples)
        metric, parameters = estimator_metric(self)
        require_true_distance(metric, self)
        rows = self._checked(X)
        weights = checked_sample_weight(sample_weight, rows.shape[0], may_be_negative=True)
        options = {
            "metric": metric,
            "metric_params": parameters,
            "algorithm": usable_algorithm(rows, metric, self.algorithm),
            "leaf_size": self.leaf_size,
            "n_jobs": self.n_jobs,
        }
        self.labels_, is_core = dbscan(rows, float(self.eps), int(self.min_samples), weights, options)
        self.core_sample_indices_ = np.flatnonzero(is_core)
        self.components_ = _some(rows, self.core_sample_indices_)
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """Each row's cluster, or −1 for noise."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def _checked(self, X: Any) -> Any:
        """Values are left for the index to check, as it reads them anyway."""
        if isinstance(X, PackedBits):
            validated(self, np.broadcast_to(False, X.shape))  # for its shape
            return X
        rows = validated(self, X, accept_sparse="csr", ensure_all_finite=False)
        if self.metric == "precomputed" and sparse.issparse(rows):
            return _with_diagonal(rows)
        return rows


def _with_diagonal(graph: Any) -> Any:
    """A row is its own neighbour, whether or not a graph says so. Making CSR adds up entries, and keeps zeros."""
    entries = graph.tocoo()
    diagonal = np.arange(min(graph.shape), dtype=entries.row.dtype)
    values = np.append(entries.data, np.zeros(len(diagonal), entries.dtype))
    return type(graph)((values, (np.append(entries.row, diagonal), np.append(entries.col, diagonal))), graph.shape)


def _some(rows: Any, chosen: Array) -> Any:
    if not len(chosen):
        return np.empty((0, rows.shape[1]))
    return rows.take(chosen, 0) if isinstance(rows, np.ndarray) else rows[chosen]
