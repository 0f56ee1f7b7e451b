"""Scores of held-out predictions, with 95% intervals that count a group of related rows for what it is worth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit
from scipy.stats import rankdata

from vicinal.estimators.scoring import GroupedMean, magnitudes
from vicinal.runtime.arrays import Array

SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "cost": "cost",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
LEAST_PROBABILITY = 1e-6  # so that one row cannot make the log loss infinite
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Interval:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float

    def within(self, low: float, high: float = np.inf) -> Interval:
        return Interval(min(max(self.value, low), high), max(self.low, low), min(self.high, high))

    def exceeds(self, other: Interval, standard_errors: float) -> bool:
        """If the two were measured independently."""
        error = np.hypot(self.value - self.low, other.high - other.value) / 2
        return bool(self.value - other.value > standard_errors * error)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_score(measure: str, value: float) -> str:
    if measure in ("accuracy", "balanced_accuracy", "recall"):
        return f"{value:.1%}"
    return f"{value:.3f}" if measure in ("r2", "auc", "log_loss") else format_number(value)


def format_interval(measure: str, score: Interval) -> str:
    low, high = (format_score(measure, end).removesuffix("%") for end in (score.low, score.high))
    return f"{format_score(measure, score.value)} ({low} to {high})"


def proportion(hits: Array, groups: Array, weights: Array | None = None) -> Interval:
    """Jeffreys' interval, for as many independent rows as would vary this much."""
    grouped = GroupedMean(groups, weights)
    share, error = grouped.with_error(hits)
    count = min(share * (1 - share) / error**2, len(hits)) if error > 1e-10 else grouped.group_count
    low, high = betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975]).tolist()
    return Interval(share, min(low, share), max(high, share))


def mean(values: Array, groups: Array, weights: Array | None = None) -> Interval:
    grouped = GroupedMean(groups, weights)
    value, error = grouped.with_error(values)
    half = float(stdtrit(max(grouped.group_count - 1, 1), 0.975)) * error
    return Interval(value, value - half, value + half)


def recalls(y: Array, predicted: Array, groups: Array, classes: list[str]) -> dict[str, Interval]:
    members = {classes[position]: np.flatnonzero(y == position) for position in np.unique(y)}
    return {name: proportion(y[rows] == predicted[rows], groups[rows]) for name, rows in members.items()}


def log_losses(y: Array, shares: Array) -> Array:
    return -np.log(np.maximum(shares[np.arange(len(y)), y], LEAST_PROBABILITY))


def claims(y: Array, shares: Array) -> tuple[Array, Array]:
    """A probability for each row, and whether it came true: that of the second of two classes, or of the likeliest."""
    claimed = np.ones(len(y), np.int64) if shares.shape[1] == 2 else shares.argmax(axis=1)
    return shares[np.arange(len(y)), claimed], claimed == y


def calibration(claimed: Array, came_true: Array, groups: Array, weights: Array | None) -> list[tuple[float, Interval]]:
    """For each tenth of the scale that has rows, their mean probability and how often it came true."""
    weights = np.ones(len(claimed)) if weights is None else weights
    bins = np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    points = []
    for number in np.unique(bins):
        rows = bins == number
        mean_claim = float(np.average(claimed[rows], weights=weights[rows]))
        points.append((mean_claim, proportion(came_true[rows], groups[rows], weights[rows])))
    return points


def auc_terms(y: Array, shares: Array) -> Array:
    """A term for each row, whose mean is the AUC and whose spread is DeLong's. NaN if there is only one class.

    With several classes, the AUC is the mean of each against the rest.
    """
    present = np.unique(y)
    if len(present) < 2:
        return np.full(len(y), np.nan)
    terms = np.zeros(len(y))
    for label in present:
        is_own = y == label
        scores = shares[:, label].round(12)  # a vote marks the winner of a tie in its last bit
        ranks = rankdata(scores)
        above_others = (ranks[is_own] - rankdata(scores[is_own])) / (~is_own).sum()
        below_own = 1 - (ranks[~is_own] - rankdata(scores[~is_own])) / is_own.sum()
        auc = above_others.mean()
        terms[is_own] += auc + (above_others - auc) / is_own.mean()
        terms[~is_own] += auc + (below_own - auc) / (~is_own).mean()
    return terms / len(present)


def class_scores(
    y: Array, predicted: Array, losses: Array, aucs: Array, groups: Array, weights: Array | None, costs: Array | None
) -> dict[str, Interval]:
    hits = y == predicted
    sizes = np.bincount(y)
    own_recalls = np.bincount(y, hits)[y] / sizes[y]
    balance = len(y) / (np.count_nonzero(sizes) * sizes[y])
    balanced_terms = np.mean(balance * hits) + balance * (hits - own_recalls)  # each class's size counts as given
    scores = {
        "accuracy": proportion(hits, groups, weights),
        "balanced_accuracy": mean(balanced_terms, groups).within(0, 1),
    }
    is_ranked = ~np.isnan(aucs)
    if is_ranked.any():
        scores["auc"] = mean(aucs[is_ranked], groups[is_ranked]).within(0, 1)
    scores["log_loss"] = mean(losses, groups, weights).within(0)
    if costs is not None:
        scores["cost"] = mean(costs[y, predicted], groups, weights).within(0)
    return scores


def number_scores(y: Array, predicted: Array, groups: Array) -> dict[str, Interval]:
    unit = float(magnitudes(y))  # so that no square overflows or vanishes
    truth = y / unit
    misses = np.abs(truth - predicted / unit)
    squared = mean(misses**2, groups).within(0)
    absolute = mean(misses, groups).within(0)
    scores = {
        "rmse": Interval(unit * squared.value**0.5, unit * squared.low**0.5, unit * squared.high**0.5),
        "mae": Interval(unit * absolute.value, unit * absolute.low, unit * absolute.high),
    }
    spread = (truth - truth.mean()) ** 2
    variance = spread.mean()
    if variance:
        unexplained = squared.value / variance
        # Each row's effect on a ratio of two means, by the delta method.
        effects = (misses**2 - unexplained * spread) / variance
        scores["r2"] = mean(1 - unexplained - effects, groups).within(-np.inf, 1)
    return scores
