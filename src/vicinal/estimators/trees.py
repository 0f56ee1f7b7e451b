"""`KDTree` and `BallTree`, and scikit-learn's ways of naming a metric and an algorithm."""

import warnings
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from vicinal.estimators.neighbors import Neighbors
from vicinal.index import Index, answers
from vicinal.index.plan import algorithms_for
from vicinal.index.validation import as_radii, is_sparse
from vicinal.metrics.names import METRICS, entry_for
from vicinal.runtime.arrays import Array

SCIPY_OPTIONS = {"leafsize", "compact_nodes", "copy_data", "balanced_tree"}
PLAIN_NORMS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def metric_options(metric: Any, p: float | None, parameters: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A metric and its parameters, as `Index` takes them."""
    parameters = dict(parameters)
    if metric == "pyfunc" and "func" in parameters:
        return parameters.pop("func"), parameters
    if metric in ("minkowski", "p"):
        p, w = parameters.pop("p", 2 if p is None else p), parameters.pop("w", None)
        if w is None and isinstance(p, Real) and float(p) in PLAIN_NORMS:
            return PLAIN_NORMS[float(p)], parameters
        return "minkowski", {**parameters, "p": p, "w": w}
    if isinstance(metric, str):
        parameters.pop("p", None)
    return metric, parameters


def build_index(X: Any, metric: Any, algorithm: str, **options: Any) -> Index:
    """Every algorithm gives the same answer, so one that scikit-learn would accept is no reason to fail."""
    if algorithm in ("kd_tree", "ball_tree") and is_sparse(X):
        warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=4)
        algorithm = "brute"
    entry = entry_for(metric)
    if (algorithm == "ball_tree" and (entry.scanned_in_balls if entry else callable(metric))) or hasattr(
        metric, "pairwise"
    ):
        algorithm = "brute"
    return Index(X, metric, algorithm=algorithm, **options)


def _metrics_for(algorithm: str) -> list[str]:
    names = []
    for name, entry in METRICS.items():
        if algorithm in algorithms_for(entry.example()) or (algorithm == "ball_tree" and entry.scanned_in_balls):
            names += [name, *entry.aliases]
    return names


class Tree:
    _algorithm: ClassVar[str]
    valid_metrics: ClassVar[list[str]]

    def __init__(
        self,
        X: ArrayLike,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        if scipy_options := sorted(SCIPY_OPTIONS & kwargs.keys()):
            raise TypeError(
                f"{scipy_options[0]} is an option of SciPy's KDTree, and this one is scikit-learn's, whose answers "
                "have other shapes. For SciPy's, use vicinal.spatial.KDTree"
            )
        metric, parameters = metric_options(metric, 2, kwargs)
        self._index = build_index(X, metric, self._algorithm, leaf_size=leaf_size, metric_params=parameters)
        self.sample_weight = sample_weight

    @property
    def data(self) -> Any:
        """The stored rows."""
        return self._index.data

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the k nearest rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        k : int, default=1
        return_distance : bool, default=True
        dualtree, breadth_first, sort_results : bool
            Have no effect.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            Only if `return_distance`.
        rows : ndarray of shape (n_queries, k)
        """
        distances, rows = self._index.query(X, k)
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Find the rows within a radius, inclusive, nearest first.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        r : float or array-like of shape (n_queries,)
        return_distance, count_only, sort_results : bool, default=False

        Returns
        -------
        rows : object ndarray of shape (n_queries,)
            An array for each query, or with `count_only` its length.
        distances : object ndarray of shape (n_queries,)
            Only if `return_distance`.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        radii = np.squeeze(r) if np.size(r) == 1 else r
        if count_only:
            return self._index.count(X, radii)
        within = self._index.query_radius(X, radii)
        found = Neighbors.of_offsets(within.offsets, within.distances)
        rows = found.per_query(within.rows)
        return (rows, found.per_query(within.distances)) if return_distance else rows

    def two_point_correlation(self, X: ArrayLike, r: ArrayLike, dualtree: bool = False) -> Array:
        """For each radius, the number of (query, row) pairs within it."""
        radii = np.atleast_1d(r)
        return answers.pairs_within(self._index._job(X), as_radii(radii, len(radii)))


class KDTree(Tree):
    """A kd-tree with scikit-learn's interface. For SciPy's, whose answers have other shapes, see `vicinal.spatial`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    leaf_size : int, default=40
        Changes only the speed.
    metric : str, default="minkowski"
        One that docs/metrics.md lists for a kd-tree.
    sample_weight : array-like, optional
        Stored, but not used by any query. In scikit-learn too, only `kernel_density` uses it.
    **kwargs
        The metric's parameters.

    Examples
    --------
    >>> from vicinal import KDTree
    >>> KDTree([[0, 0], [3, 4], [6, 8]]).query([[0, 0]], k=2)
    (array([[0., 5.]]), array([[0, 1]]))
    """

    _algorithm = "kd_tree"
    valid_metrics = _metrics_for("kd_tree")


class BallTree(Tree):
    """A ball tree with scikit-learn's interface. Parameters are as for `KDTree`, and it takes more metrics."""

    _algorithm = "ball_tree"
    valid_metrics: ClassVar[list[str]] = [*_metrics_for("ball_tree"), "pyfunc"]
