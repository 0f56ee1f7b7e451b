"""`KDTree` and `BallTree`, and scikit-learn's ways of naming a metric and an algorithm."""

import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal.estimators.neighbors import Neighbors
from vicinal.index import Index, answers
from vicinal.index.kernel_sums import KernelSums
from vicinal.index.parameters import check_parameters
from vicinal.index.plan import algorithms_for
from vicinal.index.validation import as_radii, is_sparse
from vicinal.metrics.names import METRICS, canonical_name, entry_for
from vicinal.metrics.sparse import SPARSE_FORMS
from vicinal.runtime.arrays import Array
lazy from vicinal.estimators.density.kernels import Kernel, log_tolerance
lazy from vicinal.estimators.options import checked_sample_weight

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


def estimator_metric(estimator: Any) -> tuple[Any, dict[str, Any]]:
    """The same, from an estimator's `metric`, `p` and `metric_params`."""
    check_parameters(estimator.metric_params)
    if "p" in (estimator.metric_params or {}) and estimator.p is not None:
        message = "Parameter p is found in metric_params. The corresponding parameter from __init__ is ignored."
        warnings.warn(message, SyntaxWarning, 4)
    return metric_options(estimator.metric, estimator.p, estimator.metric_params or {})


def usable_algorithm(X: Any, metric: Any, algorithm: str) -> str:
    """Every algorithm gives the same answer, so one that scikit-learn would accept is no reason to fail."""
    if algorithm in ("kd_tree", "ball_tree") and is_sparse(X):
        warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=5)
        return "brute"
    entry = entry_for(metric)
    is_scanned = algorithm == "ball_tree" and (entry.scanned_in_balls if entry else callable(metric))
    return "brute" if is_scanned or hasattr(metric, "pairwise") else algorithm


def build_index(X: Any, metric: Any, algorithm: str, **options: Any) -> Index:
    return Index(X, metric, algorithm=usable_algorithm(X, metric, algorithm), **options)


def _metrics_for(algorithm: str) -> list[str]:
    names = []
    for name, entry in METRICS.items():
        if algorithm in algorithms_for(entry.example()) or (algorithm == "ball_tree" and entry.scanned_in_balls):
            names += [name, *entry.aliases]
    return names


def _takes_sparse_rows(name: str) -> bool:
    return name == "precomputed" or type(METRICS[canonical_name(name)].example()) in SPARSE_FORMS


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
        self.sample_weight = None if sample_weight is None else np.array(sample_weight)

    @classmethod
    def _around(cls, index: Index, sample_weight: Array | None) -> Self:
        tree = object.__new__(cls)
        tree._index = index
        tree.sample_weight = sample_weight
        return tree

    @property
    def sum_weight(self) -> float:
        """The weight of all rows together, or their number."""
        return float(len(self._index) if self.sample_weight is None else np.sum(self.sample_weight))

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

    def kernel_density(
        self,
        X: ArrayLike,
        h: float,
        kernel: str = "gaussian",
        atol: float = 0,
        rtol: float = 1e-8,
        breadth_first: bool = True,
        return_log: bool = False,
    ) -> Array:
        """Sum a kernel of bandwidth `h` around each row, times the row's weight. Each kernel integrates to 1.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        h : float
        kernel, atol, rtol, breadth_first
            As for `KernelDensity`, which also lists the metrics that have a density.
        return_log : bool, default=False

        Returns
        -------
        ndarray of shape (n_queries,)
        """
        smoother = Kernel.among(kernel, self._index)
        log_atol = log_tolerance(atol, rtol)
        sums = KernelSums(self._index._job(X), checked_sample_weight(self.sample_weight, len(self._index)))
        log_sums = smoother.log_sums(sums, h, log_atol, rtol)
        return log_sums if return_log else np.exp(log_sums)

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
        For `kernel_density`.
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


# As in scikit-learn, the names that each algorithm takes.
VALID_METRICS = {"ball_tree": BallTree.valid_metrics, "kd_tree": KDTree.valid_metrics, "brute": _metrics_for("brute")}
VALID_METRICS_SPARSE = {"ball_tree": [], "kd_tree": [], "brute": [*filter(_takes_sparse_rows, VALID_METRICS["brute"])]}
