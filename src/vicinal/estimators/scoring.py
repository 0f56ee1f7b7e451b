"""Scores of left-out predictions, with standard errors that respect groups."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from vicinal.runtime.pointers import Array

JACKKNIFE_PARTS = 10
Score = Callable[[Array, Any], tuple[float, float]]  # from predictions and class shares to a score and its error


class _Known(BaseEstimator):
    """Stands in for a fitted estimator before a scorer, whose "rows" are row numbers."""

    def __init__(self, predictions: Array, shares: Any, classes: Any) -> None:
        self.predictions, self.shares, self.classes_ = predictions, shares, classes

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
    if scoring == "neg_mean_absolute_error":
        return lambda predicted: -np.abs(predicted.reshape(table.shape) - table).mean(axis=1)
    if scoring == "neg_mean_squared_error":
        return lambda predicted: -((predicted.reshape(table.shape) - table) ** 2).mean(axis=1)
    variances = np.average((table - np.average(table, 0, weights)) ** 2, 0, weights)
    scales = np.where(np.ptp(table, axis=0) > 0, variances, np.inf)
    return lambda predicted: 1 - ((predicted.reshape(table.shape) - table) ** 2 / scales).mean(axis=1)


def make_score(scoring: Any, y: Array, classes: Any, sample_weight: Array | None, groups: Array) -> Score:
    """`classes` is None for a numeric target."""
    weights, group_count = np.ones(len(y)) if sample_weight is None else sample_weight, int(groups.max()) + 1
    if scoring == "balanced_accuracy" and y.ndim == 1:
        labels = np.unique(y, return_inverse=True)[1]
        scoring, weights = "accuracy", weights / np.bincount(labels, weights)[labels]
    row_scores, total = _row_scores(scoring, y, weights), weights.sum()

    def mean_of_rows(predictions: Array, _shares: Any) -> tuple[float, float]:
        assert row_scores is not None
        values = row_scores(predictions)
        mean = (weights * values).sum() / total
        deviations = weights * (values - mean) / total
        squares = ((np.bincount(groups, deviations) if group_count < len(y) else deviations) ** 2).sum()
        return mean, np.sqrt(squares * group_count / (group_count - 1))

    def by_scorer(predictions: Array, shares: Any) -> tuple[float, float]:
        def score(rows: Array) -> float:
            options = {} if sample_weight is None else {"sample_weight": sample_weight[rows]}
            return float(get_scorer(scoring)(known, rows, y[rows], **options))

        known = (_KnownTargets if classes is None else _KnownClasses)(predictions, shares, classes)
        whole, parts = score(np.arange(len(y))), min(JACKKNIFE_PARTS, group_count)
        try:
            without_each = [score(np.flatnonzero(groups % parts != part)) for part in range(parts)]
        except ValueError:  # a rare class lies wholly in one part, and the scorer needs every class
            return whole, np.nan
        return whole, np.sqrt((parts - 1) * np.var(without_each))

    return by_scorer if row_scores is None else mean_of_rows
