"""Scores of left-out predictions, with standard errors that respect groups."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, r2_score
from sklearn.utils import check_array

from vicinal.runtime.arrays import Array

JACKKNIFE_PARTS = 10
SQUARING = "neg_mean_squared_error", "neg_root_mean_squared_error", "explained_variance"
SQUARABLE = 1e140  # and its inverse: between them, float64 holds sums of squared errors
Score = Callable[[Array, Any], tuple[float, float]]  # from predictions and class shares to a score and its error


def magnitudes(values: Array) -> Array:
    """A power of two near each column's largest value. Dividing by it rounds nothing, and keeps squares in range."""
    exponents = np.frexp(np.abs(values).max(axis=0))[1]
    return np.ldexp(0.5, exponents)


class GroupedMean:
    """The mean of one value a row, and its cluster-robust standard error: a group's rows may rise and fall together."""

    def __init__(self, groups: Array, weights: Array | None = None) -> None:
        distinct, self._groups = np.unique(groups, return_inverse=True)
        self.group_count = len(distinct)
        self._weights = np.ones(len(groups)) if weights is None else weights
        self._total = self._weights.sum()

    def with_error(self, values: Array) -> tuple[float, float]:
        mean = (self._weights * values).sum() / self._total
        deviations = self._weights * (values - mean) / self._total
        if self.group_count < len(values):
            deviations = np.bincount(self._groups, deviations)
        unit = magnitudes(deviations)
        squares = np.sum((deviations / unit) ** 2)
        variance = squares * self.group_count / max(self.group_count - 1, 1)
        return float(mean), float(unit * np.sqrt(variance))


class R2Mixin(RegressorMixin):
    """scikit-learn's mixin, with a `score` that holds for targets of any size."""

    def score(self, X: ArrayLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions for `X`, averaged over the outputs."""
        truth = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        predicted = self.predict(X)
        # With the wrong number of outputs, leave the error to scikit-learn.
        units = magnitudes(truth) if predicted.size == truth.size else 1
        return float(r2_score(truth / units, predicted / units, sample_weight=sample_weight))


class _Known(BaseEstimator):
    """Stands in for a fitted estimator before a scorer, whose "rows" are row numbers."""

    def __init__(self, predictions: Array, shares: Any, classes: Any) -> None:
        self.predictions = predictions
        self.shares = shares
        self.classes_ = classes

    def predict(self, rows: Array) -> Array:
        return self.predictions[rows]


class _KnownClasses(ClassifierMixin, _Known):
    def predict_proba(self, rows: Array) -> Any:
        return [table[rows] for table in self.shares] if isinstance(self.shares, list) else self.shares[rows]


class _KnownTargets(RegressorMixin, _Known):
    pass


def _row_scores(scoring: Any, y: Array, weights: Array) -> Callable[[Array], Array] | None:
    """For scores that are weighted means over rows: the function that gives each row's part."""
    table = y.reshape(len(y), -1)
    if scoring == "accuracy":
        return lambda predicted: (predicted.reshape(table.shape) == table).all(axis=1)
    if scoring not in ("neg_mean_absolute_error", "neg_mean_squared_error", "r2"):
        return None
    if table.dtype.kind in "OSU":
        raise ValueError(f"The scoring {scoring!r} needs numbers, but y holds text")
    table = table.astype(np.float64)  # differences of classes in a small integer dtype would wrap round

    def errors(predicted: Array) -> Array:
        return predicted.reshape(table.shape) - table

    if scoring == "neg_mean_absolute_error":
        return lambda predicted: -np.abs(errors(predicted)).mean(axis=1)
    if scoring == "neg_mean_squared_error":
        return lambda predicted: -(errors(predicted) ** 2).mean(axis=1)
    units = magnitudes(table)
    scaled = table / units
    variances = np.average((scaled - np.average(scaled, 0, weights)) ** 2, 0, weights)
    variances[np.ptp(scaled, axis=0) == 0] = np.inf
    return lambda predicted: 1 - ((errors(predicted) / units) ** 2 / variances).mean(axis=1)


def _check_squarable(scoring: str, y: Array) -> None:
    largest = np.abs(y).max()
    if largest and not 1 / SQUARABLE < largest < SQUARABLE:
        raise ValueError(
            f"The scoring {scoring!r} squares the errors, which float64 cannot do for targets near {largest:.0e}. "
            "Rescale y, or use 'r2' or 'neg_mean_absolute_error'"
        )


def make_score(scoring: Any, y: Array, classes: Any, sample_weight: Array | None, groups: Array) -> Score:
    """`classes` is None for a numeric target."""
    if classes is None and scoring in SQUARING:
        _check_squarable(scoring, y)
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    if scoring == "balanced_accuracy" and y.ndim == 1:
        labels = np.unique(y, return_inverse=True)[1]
        weights = weights / np.bincount(labels, weights)[labels]
        scoring = "accuracy"
    mean = GroupedMean(groups, weights)
    row_scores = _row_scores(scoring, y, weights)
    if row_scores is not None:
        return lambda predictions, _shares: mean.with_error(row_scores(predictions))
    parts = min(JACKKNIFE_PARTS, mean.group_count)

    def by_scorer(predictions: Array, shares: Any) -> tuple[float, float]:
        known = (_KnownTargets if classes is None else _KnownClasses)(predictions, shares, classes)

        def score(rows: Array) -> float:
            options = {} if sample_weight is None else {"sample_weight": sample_weight[rows]}
            return float(get_scorer(scoring)(known, rows, y[rows], **options))

        whole = score(np.arange(len(y)))
        try:
            without_each = np.array([score(np.flatnonzero(groups % parts != part)) for part in range(parts)])
        except ValueError:  # a rare class lies wholly in one part, and the scorer needs every class
            return whole, np.nan
        unit = magnitudes(without_each)
        return whole, float(unit * np.sqrt((parts - 1) * np.var(without_each / unit)))

    return by_scorer
