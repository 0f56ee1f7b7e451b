"""The scikit-learn interface of learned neighbours."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_array, check_is_fitted

from vicinal.bayes.decision import DECISION_PARAMETERS, BayesRule, rival_classes
from vicinal.estimators.groups import group_numbers
from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.options import documented, validated
from vicinal.estimators.supervised import Explanation, checked_sample_weight
from vicinal.learned.importances import importances
from vicinal.learned.intervals import Margins
from vicinal.learned.model import Model, Poll
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import check_n_jobs

JOBS_PARAMETER = """n_jobs : int, optional
        The most threads for searching. By default, every core that this process may use. It changes no result."""
IMPORTANCES = """feature_importances_ : ndarray of shape (n_features,)
        How much predictions change when one column takes another row's value, as shares that sum to 1."""


@dataclass(frozen=True, eq=False)
class LearnedExplanation(Explanation):
    """The training rows behind each prediction, nearest first, as arrays of arrays.

    A query's *vote* is the sum of its rows' targets times their shares, plus `background` times the share that is left.
    A class as a target is a 1 among zeros. A predicted number is ``vote + adjustment``, and probabilities are in
    proportion to ``vote ** sharpness * exp(adjustment)``.

    Attributes
    ----------
    rows, labels, shares : ndarray
        As for `Explanation`. The farther away the rows are, the less their shares add up to.
    distances : ndarray
        Manhattan distances in the learned space.
    adjustments : ndarray of shape (n_queries,) or (n_queries, n_classes)
        For how the query differs from its neighbours, and for `priors`.
    background : float or ndarray of shape (n_classes,)
        The mean target, or the classes' smoothed shares.
    sharpness : float
    """

    adjustments: Array
    background: float | Array
    sharpness: float


class CachedModel(Model):
    """A model, and what is worked out from it on first use."""

    @cached_property
    def importances(self) -> Array:
        return importances(self)

    @cached_property
    def margins(self) -> Margins:
        return Margins(self)


class _LearnedNeighbors(TransformerMixin, BaseEstimator):
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _learn(self, X: Array, y: Array, weights: Array | None, groups: ArrayLike | None, classes: int) -> None:
        check_n_jobs(self.n_jobs)
        numbers = None if groups is None else group_numbers(X, groups, False)
        if numbers is not None and not numbers.any():
            raise ValueError("Each group is predicted from the others, so groups must name at least two")
        self._model = CachedModel.fit(X, y, weights, numbers, classes, self.n_jobs)
        self._targets = y.copy()

    def _queries(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "_model")
        return np.asarray(validated(self, X, reset=False, dtype=np.float64))

    def _scores_of(self, X: Array) -> Array:
        return np.vstack([poll.scores for poll in self._model.polls(X)])

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self, "_model")
        return self._model.importances.copy()

    def transform(self, X: ArrayLike) -> Array:
        """The rows in the learned space, where neighbours are nearest by Manhattan distance.

        Returns
        -------
        float32 ndarray
            A rising function of each column and then, if there were rows enough to learn them, four oblique ones.
        """
        rows = self._queries(X)
        return self._model.embed(self._model.learned.segments.positions(rows))[0]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The names of the columns of `transform`."""
        check_is_fitted(self, "_model")
        names = _check_feature_names_in(self, input_features)
        return np.array([*names, *(f"oblique{number}" for number in range(self._model.width - len(names)))], object)

    def _labels(self, rows: Array) -> Array:
        raise NotImplementedError

    def _adjustments(self, poll: Poll) -> Array:
        raise NotImplementedError

    def _background(self) -> Any:
        raise NotImplementedError

    def explain(self, X: ArrayLike) -> LearnedExplanation:
        """The training rows behind each prediction, their shares and the adjustment, which together reproduce it."""
        queries = self._queries(X)
        ballots = []
        adjustments = []
        for poll in self._model.polls(queries):
            ballots.append(self._model.ballots(poll))
            adjustments.append(self._adjustments(poll))
        counts, rows, distances, shares = map(np.concatenate, zip(*ballots, strict=True))
        per_query = Neighbors.of_lengths(counts, distances).per_query
        return LearnedExplanation(
            rows=per_query(rows),
            labels=per_query(self._labels(rows)),
            distances=per_query(distances),
            shares=per_query(shares),
            adjustments=np.concatenate(adjustments),
            background=self._background(),
            sharpness=self._model.learned.blend.sharpness,
        )


@documented(decision=DECISION_PARAMETERS, jobs=JOBS_PARAMETER, importances=IMPORTANCES)
class LearnedNeighborsClassifier(BayesRule, _LearnedNeighbors):
    """A vote of neighbours, whose distance and kernel are learned by leave-one-out likelihood.

    Columns need no scaling, and there is nothing to tune. Give categories one-hot. No probability is 0.

    Parameters
    ----------
    {decision}
    {jobs}

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
    {importances}

    Examples
    --------
    >>> import vicinal
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> vicinal.LearnedNeighborsClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    def __init__(
        self, *, priors: ArrayLike | None = None, costs: ArrayLike | None = None, n_jobs: int | None = None
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.n_jobs = n_jobs

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from rows and their classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Each row is predicted from those of other groups, so that what is learned holds for a new one. By default
            equal rows are one group, unless the columns are so coarse that chance explains them.
        """
        rows, given = validated(self, X, y, dtype=np.float64)
        classes, labels = rival_classes(given)
        weights = checked_sample_weight(sample_weight, len(labels))
        self._set_classes(classes, np.bincount(labels) * 1.0)  # which checks the priors before the work is done
        self._learn(rows, labels, weights, groups, len(classes))
        if self.priors is None:
            self.priors_ = self._background()
        return self

    def _scores(self, X: Array) -> Array:
        return self._scores_of(X) - np.log(self._background())

    def _labels(self, rows: Array) -> Array:
        return self.classes_[self._targets[rows]]

    def _background(self) -> Array:
        return self._model.learned.blend.background.copy()

    def _log_posteriors(self, poll: Poll) -> Array:
        return self._with_priors(poll.scores - np.log(self._background()))

    def _adjustments(self, poll: Poll) -> Array:
        adjustments = self._log_posteriors(poll) - self._model.learned.blend.sharpness * np.log(poll.votes)
        return adjustments - adjustments[:, self.priors_ > 0].mean(axis=1, keepdims=True)


@documented(jobs=JOBS_PARAMETER, importances=IMPORTANCES)
class LearnedNeighborsRegressor(RegressorMixin, _LearnedNeighbors):
    """An adjusted mean of neighbours, whose distance and kernel are learned by leave-one-out likelihood.

    Columns need no scaling, and there is nothing to tune. Give categories one-hot.

    Parameters
    ----------
    {jobs}

    Attributes
    ----------
    {importances}

    Examples
    --------
    >>> import vicinal
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(600, noise=1, random_state=0)
    >>> model = vicinal.LearnedNeighborsRegressor().fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.9
    True
    >>> model.predict_interval(X[500:]).shape
    (100, 2)
    """

    def __init__(self, *, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from rows and their targets. Parameters are as for `LearnedNeighborsClassifier.fit`."""
        rows, given = validated(self, X, y, dtype=np.float64, y_numeric=True)
        targets = check_array(given, dtype=np.float64, ensure_2d=False, input_name="y")
        self._learn(rows, targets, checked_sample_weight(sample_weight, len(targets)), groups, 0)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The expected target of each row."""
        scores = self._scores_of(self._queries(X))
        return self._model.units.restored(scores[:, 0])

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> Array:
        """Conformal intervals around the predictions, which are wider where neighbours disagree.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        coverage : float, default=0.9
            The share of new rows, drawn like the training rows, whose interval is to hold the truth.

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The low and the high ends. They are infinite if there were fewer than coverage / (1 − coverage) rows.
        """
        check_coverage("coverage", coverage)
        queries = self._queries(X)
        return np.vstack([self._interval(poll, coverage) for poll in self._model.polls(queries)])

    def _interval(self, poll: Poll, coverage: float) -> Array:
        units = self._model.units
        margins = self._model.margins.of(poll, coverage) if units.spread else np.zeros(len(poll.scores))
        return units.restored(poll.scores + np.outer(margins, [-1, 1]))

    def _labels(self, rows: Array) -> Array:
        return self._targets[rows]

    def _background(self) -> float:
        return self._model.units.mean * self._model.units.size

    def _adjustments(self, poll: Poll) -> Array:
        units = self._model.units
        return (poll.scores - poll.votes)[:, 0] * units.spread * units.size


def check_coverage(name: str, coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"{name} must be a share between 0 and 1, such as 0.9, not {coverage!r}")
