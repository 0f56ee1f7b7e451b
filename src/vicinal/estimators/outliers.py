"""The local outlier factor."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from vicinal.estimators.base import KNeighborsMixin
from vicinal.estimators.duplicates import point_mass_k_distances
from vicinal.estimators.neighbor_means import Neighborhood, Population
from vicinal.estimators.options import documented, keep_arguments
from vicinal.index.answers import BLOCK_NEIGHBOURS, require_all
from vicinal.index.parameters import MetricLike, Parameters
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split
from vicinal.search.base import Job

USUAL_THRESHOLD = -1.5  # from Breunig et al., as in scikit-learn
LARGEST_FACTOR = float(np.finfo(np.float32).max)


def _needs_novelty(wanted: bool, method: str) -> Any:
    def check(estimator: Any) -> bool:
        if bool(estimator.novelty) != wanted:
            raise AttributeError(f"{method} is not available when novelty={not wanted}. Use novelty={wanted}")
        return True

    return available_if(check)


@documented()
class LocalOutlierFactor(OutlierMixin, KNeighborsMixin):
    """Finds rows whose surroundings are much sparser than those of their neighbours. Scores are the same in any unit.

    A row with k or more copies would be infinitely dense. Amid other rows, it takes their density. If only a few
    lie about it, it is as many times denser than they are as it has more rows, so that they are outliers. Rows that
    tie at the k-th distance share the places left, so the order of the rows changes no score.

    Parameters
    ----------
    n_neighbors : int, default=20
    contamination : "auto" or float in (0, 0.5], default="auto"
        The share of training rows to call outliers. With "auto", those whose factor exceeds 1.5.
    novelty : bool, default=False
        If True, `predict`, `decision_function` and `score_samples` judge new rows; otherwise use `fit_predict`.
    {shared}

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        About −1 for an inlier, and lower for an outlier.
    offset_ : float
        Scores below it mark outliers.
    n_neighbors_ : int

    Examples
    --------
    >>> from vicinal import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[-1.1], [0.2], [101.1], [0.3]])
    array([ 1,  1, -1,  1])
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: Parameters | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Score the training rows. `y` is ignored."""
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise ValueError(f'contamination must be "auto" or a number in (0, 0.5], not {share!r}')
        self._fit_index(self._checked(X, reset=True))
        count = self.n_samples_fit_
        if self.n_neighbors > count:
            message = f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples ({count})"
            warnings.warn(f"{message}. n_neighbors will be set to (n_samples - 1) for estimation.", stacklevel=2)
        self.n_neighbors_ = max(1, min(self.n_neighbors, count - 1))
        self._population = Population(self._index)
        found = self._nearest(self._population.job(None), self._checked_k(None, self.n_neighbors_))
        self._k_distances = found.distances[:, -1].copy()
        crowded = np.flatnonzero(self._k_distances == 0)
        if len(crowded):
            nearest = found.rows[crowded, 0]
            self._k_distances[crowded] = point_mass_k_distances(self._index, crowded, nearest, self.n_neighbors_)
        self._reaches = self._mean_reach(found)
        self.negative_outlier_factor_ = _as_precise_as(X, self._scores(self._reaches, found))
        self.offset_ = USUAL_THRESHOLD if share == "auto" else np.percentile(self.negative_outlier_factor_, 100 * share)
        return self

    def _nearest(self, job: Job, k: int, first_query: int = 0) -> Neighborhood:
        found = self._population.nearest(job, k)
        require_all(job, found.found, first_query)
        return found

    def _mean_reach(self, found: Neighborhood) -> Array:
        return found.mean(lambda distances, rows: np.maximum(distances, self._k_distances[rows]))

    def _scores(self, reaches: Array, found: Neighborhood) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            factors = reaches * found.mean(lambda _, rows: 1 / self._reaches[rows])
        # A row that is infinitely far from its neighbours gives NaN or infinity, and is an outlier outright.
        return -np.fmin(factors, LARGEST_FACTOR)

    @_needs_novelty(False, "fit_predict")
    def fit_predict(self, X: ArrayLike, y: Any = None) -> Array:
        """−1 for the outliers among the training rows, and 1 for the rest."""
        return np.where(self.fit(X).negative_outlier_factor_ < self.offset_, -1, 1)

    @_needs_novelty(True, "score_samples")
    def score_samples(self, X: ArrayLike) -> Array:
        """The negative outlier factor of new rows."""
        queries = self._queries(X)
        job = self._population.job(queries)
        scores = np.empty(job.count)
        for block in split(job.count, BLOCK_NEIGHBOURS // self.n_neighbors_, 1):
            found = self._nearest(job.some(block), self.n_neighbors_, block.start)
            scores[block] = self._scores(self._mean_reach(found), found)
        return _as_precise_as(X, scores)

    @_needs_novelty(True, "decision_function")
    def decision_function(self, X: ArrayLike) -> Array:
        """`score_samples` less `offset_`: negative for an outlier."""
        return np.asarray(self.score_samples(X) - self.offset_)

    @_needs_novelty(True, "predict")
    def predict(self, X: ArrayLike | None = None) -> Array:
        """−1 for the outliers among new rows, and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _as_precise_as(X: Any, scores: Array) -> Array:
    return scores.astype(np.float32) if getattr(X, "dtype", None) == np.float32 else scores
