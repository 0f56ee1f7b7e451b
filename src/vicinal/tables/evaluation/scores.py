"""Scores of held-out predictions, with 95% intervals that count a group of related rows for what it is worth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from vicinal.estimators.scoring import GroupedMean, magnitudes
from vicinal.runtime.arrays import Array


@dataclass(frozen=True)
class Interval:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


def proportion(hits: Array, groups: Array) -> Interval:
    """Jeffreys' interval, for as many independent rows as would vary this much."""
    grouped = GroupedMean(groups)
    share, error = grouped.with_error(hits)
    count = min(share * (1 - share) / error**2, len(hits)) if error > 1e-10 else grouped.group_count
    low, high = betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975]).tolist()
    return Interval(share, min(low, share), max(high, share))


def mean(values: Array, groups: Array) -> Interval:
    grouped = GroupedMean(groups)
    value, error = grouped.with_error(values)
    half = float(stdtrit(max(grouped.group_count - 1, 1), 0.975)) * error
    return Interval(value, value - half, value + half)


def recalls(y: Array, predicted: Array, groups: Array, classes: list[str]) -> dict[str, Interval]:
    members = {name: y == position for position, name in enumerate(classes)}
    return {name: proportion(y[rows] == predicted[rows], groups[rows]) for name, rows in members.items() if rows.any()}


def number_scores(y: Array, predicted: Array, groups: Array) -> dict[str, Interval]:
    unit = float(magnitudes(y))
    squares = ((y - predicted) / unit) ** 2
    spread = ((y - y.mean()) / unit) ** 2
    squared, absolute = mean(squares, groups), mean(np.abs(y - predicted), groups)
    scores = {
        "rmse": Interval(unit * squared.value**0.5, unit * max(squared.low, 0) ** 0.5, unit * squared.high**0.5),
        "mae": Interval(absolute.value, max(absolute.low, 0), absolute.high),
    }
    if variance := spread.mean():
        unexplained = squared.value / variance
        # Each row's effect on a ratio of two means, by the delta method.
        r2 = mean(1 - unexplained - (squares - unexplained * spread) / variance, groups)
        scores["r2"] = Interval(r2.value, r2.low, min(r2.high, 1))
    return scores
