"""Densities from the distance to the k-th neighbour, and the Bayes classifier that rests on them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from vicinal.bayes.decision import DECISION_PARAMETERS, BayesClassifier, rival_classes
from vicinal.bayes.gaussian import GaussianBayesClassifier
from vicinal.estimators.options import check_count, documented, keep_arguments, validated
from vicinal.estimators.trees import metric_options
from vicinal.index import Index
from vicinal.index.pairwise import pairwise_distances
from vicinal.index.parameters import Parameters, check_parameters, complete_parameters
from vicinal.index.volumes import Ball, check_has_volume
from vicinal.runtime.arrays import Array

METRIC_PARAMETERS = """metric : str, default="minkowski"
        "minkowski", "euclidean", "sqeuclidean", "manhattan", "chebyshev", "seuclidean" or "mahalanobis".
    p : float, default=2
        The Minkowski metric's power.
    metric_params : dict, optional
    algorithm, n_jobs, device
        As for `Index`."""
COVARIANCE_OF = {"seuclidean": "diagonal", "mahalanobis": "full"}


def _kth_distances(index: Index, Q: Array | None, k: int) -> Array:
    return np.concatenate([distances[:, -1].copy() for _, distances, _ in index.query_blocks(Q, k)])


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows from one distribution."""

    index: Index
    ball: Ball
    lone_radius: float  # of the ball on top of the rows, if they all coincide

    @staticmethod
    def of(rows: Array, all_rows: Array, metric: str, parameters: Parameters, owner: Any) -> Sample:
        options = {name: getattr(owner, name) for name in ("algorithm", "n_jobs", "device")}
        index, lone_radius = Index(rows, metric, metric_params=parameters, **options), 0.0
        if index.count(rows[:1], 0)[0] == len(rows):
            distances = pairwise_distances(rows[:1], all_rows, metric, metric_params=index.metric_params)
            if not distances.any():
                raise ValueError(f"All n_samples = {len(all_rows)} rows are at one point, which has no density")
            lone_radius = float(distances[distances > 0].min()) / 1000
        return Sample(index, Ball.of(metric, index.metric_params, rows.shape[1]), lone_radius)

    def log_density(self, Q: Array | None, k: int) -> Array:
        left_out = Q is None
        radii = _kth_distances(self.index, Q, k)
        inside = np.full(len(radii), max(k - 1, 1))
        if not radii.all():
            flat = radii == 0
            copies, radii[flat] = self._past_copies((self.index.data if Q is None else Q)[flat])
            inside[flat] = copies - left_out
        return np.log(inside / (len(self.index) - left_out)) - self.ball.log_volumes(radii)

    def _past_copies(self, Q: Array) -> tuple[Array, Array]:
        """How many rows coincide with each query, and the distance to the next one."""
        distinct, places = np.unique(Q, axis=0, return_inverse=True)
        copies, radii = self.index.count(distinct, 0), np.full(len(distinct), self.lone_radius)
        for count in np.unique(copies[copies < len(self.index)]):
            radii[copies == count] = _kth_distances(self.index, distinct[copies == count], int(count) + 1)
        return copies[places], radii[places]


def _checked_metric(estimator: Any) -> tuple[str, Parameters]:
    check_count("n_neighbors", estimator.n_neighbors, 2)
    check_parameters(estimator.metric_params)
    check_has_volume(estimator.metric)
    return metric_options(estimator.metric, estimator.p, estimator.metric_params or {})


@documented(metric=METRIC_PARAMETERS)
class KNeighborsDensity(DensityMixin, BaseEstimator):
    """The density (k − 1) / (N·V), where V is the volume of the ball that reaches the k-th of N rows.

    Where m ≥ k rows coincide with the query, that ball has no volume. It then grows to reach the next row, and the
    density is m / (N·V).

    Parameters
    ----------
    n_neighbors : int, default=5
        At least 2.
    {metric}

    Examples
    --------
    >>> import numpy as np
    >>> from vicinal import KNeighborsDensity
    >>> np.exp(KNeighborsDensity(2).fit([[0], [1], [2], [3]]).score_samples([[1.5]]))
    array([0.25])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: Parameters | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the rows. `y` is ignored."""
        metric, parameters = _checked_metric(self)
        rows = validated(self, X)
        if self.n_neighbors > len(rows):
            raise ValueError(f"n_neighbors is {self.n_neighbors}, but X has only n_samples = {len(rows)}")
        self._sample = Sample.of(rows, rows, metric, parameters, self)
        self.effective_metric_, self.effective_metric_params_ = metric, self._sample.index.metric_params
        return self

    def score_samples(self, X: ArrayLike | None) -> Array:
        """The log density at each query. None stands for each training row, which is left out of its own estimate."""
        check_is_fitted(self, "_sample")
        return self._sample.log_density(None if X is None else validated(self, X, reset=False), self.n_neighbors)

    def score(self, X: ArrayLike | None, y: Any = None) -> float:
        """The sum of the log densities. They do not integrate to 1, so this is no guide to choosing k."""
        return float(self.score_samples(X).sum())


@documented(decision=DECISION_PARAMETERS, metric=METRIC_PARAMETERS)
class KNeighborsBayesClassifier(BayesClassifier):
    """The Bayes rule on a `KNeighborsDensity` for each class, so that any priors and costs apply.

    Parameters
    ----------
    n_neighbors : int, default=5
        At least 2. A smaller class uses all its rows, and a class of one row has the density 1 / V. If a class's rows
        all coincide, the ball on top of them reaches a thousandth of the way to the nearest other row.
    {decision}
    per_class_metric : bool, default=False
        With "seuclidean" or "mahalanobis", measure each class by its own variances or covariance, shrunk as in
        `GaussianBayesClassifier`. Otherwise all classes share one estimate, from all rows.
    {metric}

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
    costs_ : ndarray of shape (n_classes, n_classes), or None

    Examples
    --------
    >>> from vicinal import KNeighborsBayesClassifier
    >>> X, y = [[0], [1], [2], [4], [5], [6]], list("aaabbb")
    >>> KNeighborsBayesClassifier(2, priors=[0.9, 0.1]).fit(X, y).predict_proba([[3]])
    array([[0.9, 0.1]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        priors: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        *,
        per_class_metric: bool = False,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: Parameters | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index each class's rows."""
        metric, parameters = _checked_metric(self)
        if self.per_class_metric and (metric not in COVARIANCE_OF or parameters):
            raise ValueError("per_class_metric needs the metric 'seuclidean' or 'mahalanobis', and no metric_params")
        rows, targets = validated(self, X, y)
        classes, labels = rival_classes(targets)
        if self.per_class_metric:
            gaussian = GaussianBayesClassifier(COVARIANCE_OF[metric], n_jobs=self.n_jobs).fit(rows, labels)
            each = [{"V": covariance} for covariance in gaussian.covariances_]
        else:
            each = [complete_parameters(metric, parameters, rows)] * len(classes)
        self._samples = [Sample.of(rows[labels == label], rows, metric, own, self) for label, own in enumerate(each)]
        self._set_classes(classes, np.bincount(labels))
        return self

    def _log_densities(self, X: Array) -> Array:
        return np.transpose([own.log_density(X, min(self.n_neighbors, len(own.index))) for own in self._samples])
