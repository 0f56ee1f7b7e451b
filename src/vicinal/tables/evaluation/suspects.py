"""Rows whose target is probably wrong."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from vicinal.estimators.groups import nearest_outside_group
from vicinal.estimators.scoring import magnitudes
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


def _wrong_classes(y: Array, theirs: Array, classes: list[str]) -> list[tuple[int, str, str, str]]:
    """A row's neighbours must agree on another class, and that must be most unusual for its own class.

    Rows of a small or overlapping class are usually outvoted, so being outvoted is no evidence against them.
    """
    k = theirs.shape[1]
    alike = (theirs == y[:, None]).sum(axis=1)
    usual = np.bincount(y, alike) / np.bincount(y) / k
    chance = bdtr(alike, k, usual[y])
    rival = np.sort(theirs, axis=1)[:, k // 2]  # a class with more than half of the votes covers the middle
    votes = (theirs == rival[:, None]).sum(axis=1)
    rows = np.flatnonzero((rival != y) & (votes >= CONSENSUS * k) & (chance < CHANCE))
    return [
        (row, classes[y[row]], classes[rival[row]], f"{votes[row]} of {k} neighbours")
        for row in rows[np.argsort(chance[rows], kind="stable")]
    ]


def _wrong_numbers(y: Array, theirs: Array) -> list[tuple[int, float, float, str]]:
    """A row must be far off both by the table's usual miss and by its own neighbours' spread."""
    unit = magnitudes(y)  # so that no square overflows
    median = np.median(theirs, axis=1)
    misses = np.abs(y - median)
    spread = np.maximum(unit * (theirs / unit).std(axis=1), np.quantile(misses, 0.9) / 1.645)  # as if normal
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
    theirs = y[nearest_outside_group(Index(X, device=device), training.groups, k)[1]]
    found = _wrong_numbers(y, theirs) if training.classes is None else _wrong_classes(y, theirs, training.classes)
    # A row that is largely filled in with medians has neighbours that say little about it.
    is_known = np.isnan(training.matrix).sum(axis=1) <= len(training.features) / 4
    return [
        Suspect(int(training.rows[row]), None if ids is None else ids[row], given, suggested, evidence)
        for row, given, suggested, evidence in found
        if is_known[row]
    ]
