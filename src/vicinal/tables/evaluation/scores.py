"""Scores of held-out predictions, with 95% intervals that count a group of related rows for what it is worth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from vicinal.runtime.pointers import Array


@dataclass(frozen=True)
class Interval:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


def _variance_of_mean(values: Array, groups: Array) -> tuple[float, int]:
    """And the number of groups."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    return float((sums**2).sum() / len(values) ** 2 * len(sums) / max(len(sums) - 1, 1)), len(sums)


def proportion(hits: Array, groups: Array) -> Interval:
    """Jeffreys' interval, for as many independent rows as would vary this much."""
    share, (variance, group_count) = float(hits.mean()), _variance_of_mean(hits.astype(float), groups)
    count = min(share * (1 - share) / variance, len(hits)) if variance > 1e-20 else group_count
    low, high = betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975]).tolist()
    return Interval(share, min(low, share), max(high, share))


def mean(values: Array, groups: Array) -> Interval:
    value, (variance, group_count) = float(values.mean()), _variance_of_mean(values, groups)
    half = float(stdtrit(max(group_count - 1, 1), 0.975)) * variance**0.5
    return Interval(value, value - half, value + half)


def recalls(y: Array, predicted: Array, groups: Array, classes: list[str]) -> dict[str, Interval]:
    members = {name: y == position for position, name in enumerate(classes)}
    return {name: proportion(y[rows] == predicted[rows], groups[rows]) for name, rows in members.items() if rows.any()}


def number_scores(y: Array, predicted: Array, groups: Array) -> dict[str, Interval]:
    squares, spread = (y - predicted) ** 2, (y - y.mean()) ** 2
    squared, absolute = mean(squares, groups), mean(np.abs(y - predicted), groups)
    scores = {
        "rmse": Interval(squared.value**0.5, max(squared.low, 0) ** 0.5, squared.high**0.5),
        "mae": Interval(absolute.value, max(absolute.low, 0), absolute.high),
    }
    if variance := spread.mean():
        unexplained = squared.value / variance
        # Each row's effect on a ratio of two means, by the delta method.
        r2 = mean(1 - unexplained - (squares - unexplained * spread) / variance, groups)
        scores["r2"] = Interval(r2.value, r2.low, min(r2.high, 1))
    return scores
