"""Rows whose target is probably wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc

from vicinal.estimators.ballots import Weighed, weighed
from vicinal.estimators.scoring import magnitudes
from vicinal.estimators.voters import Poll, Voters
from vicinal.estimators.votes import average, vote
from vicinal.index import Index
from vicinal.runtime.arrays import Array
from vicinal.tables.features.training import Training

NEIGHBOURS = 15
CONSENSUS = 0.8
CHANCE = 0.001
DEVIATIONS = 6


@dataclass(frozen=True)
class Suspect:
    """A row that its neighbours contradict.

    Attributes
    ----------
    row : int
        Its number among the table's rows, from 1.
    id : str or None
    given, suggested : str or float
        Its target, and its neighbours' class or median.
    evidence : str
    """

    row: int
    id: str | None
    given: str | float
    suggested: str | float
    evidence: str


def _wrong_classes(y: Array, polls: Iterable[Poll], k: int, classes: list[str]) -> list[tuple[int, str, str, str]]:
    """A row's neighbours must agree on another class, and that must be most unusual for its own class.

    Rows of a small or overlapping class are usually outvoted, so being outvoted is no evidence against them.
    """
    sizes = np.bincount(y)
    alike = np.empty(len(y))
    rival = np.empty(len(y), np.int64)
    votes = np.empty(len(y))
    for poll in polls:
        found, weights, labels = next(weighed(poll.ballots, "uniform"))
        owners = found.owners()
        weights = weights * k / np.bincount(owners, weights)[owners]
        rival[poll.queries] = winners = vote(found, weights, labels, len(sizes), True, False)[1]
        alike[poll.queries] = np.bincount(owners, weights * (labels == y[poll.queries][owners])).round(9)
        votes[poll.queries] = np.bincount(owners, weights * (labels == winners[owners])).round(9)
    usual = np.bincount(y, alike) / sizes / k
    chance = betainc(np.maximum(k - alike, 1e-9), alike + 1, 1 - usual[y])  # of so few, by the binomial distribution
    rows = np.flatnonzero((rival != y) & (votes >= CONSENSUS * k) & (chance < CHANCE))
    return [
        (row, classes[y[row]], classes[rival[row]], f"{votes[row]:.3g} of {k} neighbours")
        for row in rows[np.argsort(chance[rows], kind="stable")]
    ]


def _medians(votes: Weighed) -> Array:
    found, weights, targets = votes
    owners = found.owners()
    shares = weights / np.bincount(owners, weights)[owners]
    order = np.lexsort((targets, owners))
    halves = np.arange(len(found.starts)) + 0.5
    return targets[order][np.searchsorted(np.cumsum(shares[order]), halves - 1e-6)]


def _wrong_numbers(y: Array, polls: Iterable[Poll], unit: float) -> list[tuple[int, float, float, str]]:
    """A row must be far off both by the table's usual miss and by its own neighbours' spread.

    The polls are of the targets, of their offsets from the median in some unit, and of the squares of those.
    """
    median = np.empty(len(y))
    variances = np.empty(len(y))
    for poll in polls:
        targets, offsets, squares = weighed(poll.ballots, "uniform")
        median[poll.queries] = _medians(targets)
        variances[poll.queries] = np.maximum(average(*squares) - average(*offsets) ** 2, 0)
    misses = np.abs(y - median)
    spread = np.maximum(unit * np.sqrt(variances), np.quantile(misses, 0.9) / 1.645)  # as if normal
    spread = np.maximum(spread, unit * (y / unit).std() / 20)
    rows = np.flatnonzero(misses > DEVIATIONS * spread)
    return [
        (row, float(y[row]), float(median[row]), f"{misses[row] / spread[row]:.0f} standard deviations off")
        for row in rows[np.argsort(-misses[rows] / spread[rows], kind="stable")]
    ]


def find_suspects(training: Training, X: Array, device: str) -> list[Suspect]:
    """The most suspect first."""
    y, ids = training.y, training.ids
    k = min(NEIGHBOURS, len(y) - int(np.bincount(training.groups).max()))
    index = Index(X, device=device)
    found: list[Any]
    if training.classes is None:
        unit = float(magnitudes(y))  # so that no square overflows
        offsets = (y - np.median(y)) / unit
        found = _wrong_numbers(y, Voters(index, [y, offsets, offsets**2]).nearest(None, k, training.groups), unit)
    else:
        found = _wrong_classes(y, Voters(index, [y]).nearest(None, k, training.groups), k, training.classes)
    # A row that is largely filled in with medians has neighbours that say little about it.
    is_known = np.isnan(training.matrix).sum(axis=1) <= len(training.features) / 4
    return [
        Suspect(int(training.rows[row]), None if ids is None else ids[row], given, suggested, evidence)
        for row, given, suggested, evidence in found
        if is_known[row]
    ]
