"""Rows whose target is probably wrong, judged by what a learned model predicts for each without it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, softmax

from vicinal.learned.intervals import Disagreement
from vicinal.learned.model import Model
from vicinal.runtime.arrays import Array
from vicinal.tables.features.training import Training

VOTES = 15  # that a probability is taken to be worth
CONSENSUS = 0.8
CHANCE = 0.001
DEVIATIONS = 6
LEAST_SPREAD = 0.05  # of the target's standard deviation


@dataclass(frozen=True)
class Suspect:
    """A row that its neighbours contradict.

    Attributes
    ----------
    row : int
        Its number among the table's rows, from 1.
    id : str or None
    given, suggested : str or float
        Its target, and what the learned model predicts from the other rows.
    evidence : str
    """

    row: int
    id: str | None
    given: str | float
    suggested: str | float
    evidence: str


def _wrong_classes(model: Model, y: Array, classes: list[str]) -> list[tuple[int, str, str, str]]:
    """Another class must be very likely, and that must be most unusual for the row's own class.

    Rows of a small or overlapping class are usually outvoted, so being outvoted is no evidence against them.
    """
    labels = model.cases.y
    parts = []
    done = 0
    for poll in model.left_out_polls(np.arange(len(labels))):
        shares = softmax(poll.scores, axis=1)
        own = shares[np.arange(len(shares)), labels[done : done + len(shares)]]
        parts.append((own, shares.max(axis=1), shares.argmax(axis=1)))
        done += len(shares)
    own, top, rivals = (np.concatenate(part)[model.case_of_row] for part in zip(*parts, strict=True))
    usual = np.bincount(y, own) / np.bincount(y)
    alike = VOTES * own
    chance = betainc(np.maximum(VOTES - alike, 1e-9), alike + 1, 1 - usual[y])  # of so few, by the binomial law
    rows = np.flatnonzero((rivals != y) & (top >= CONSENSUS) & (chance < CHANCE))
    return [
        (row, classes[y[row]], classes[rivals[row]], f"{min(top[row], 0.999):.1%} likely")
        for row in rows[np.argsort(chance[rows], kind="stable")]
    ]


def _wrong_numbers(model: Model, y: Array) -> list[tuple[int, float, float, str]]:
    """A row must be far off both by the table's usual miss and by its own neighbours' spread."""
    disagreement = Disagreement(model)
    polls = model.left_out_polls(np.arange(len(model.cases.y)))
    found = np.vstack([np.c_[poll.scores, disagreement.of(poll).max(axis=1)] for poll in polls])
    predicted, spreads = found[model.case_of_row].T
    misses = np.abs(model.units.standardised(y) - predicted)
    usual = np.quantile(misses, 0.9) / 1.645  # as if normal
    deviations = misses / np.maximum(spreads, max(usual, LEAST_SPREAD))
    suggestions = model.units.restored(predicted)
    rows = np.flatnonzero(deviations > DEVIATIONS)
    return [
        (row, float(y[row]), float(suggestions[row]), f"{deviations[row]:.0f} standard deviations off")
        for row in rows[np.argsort(-deviations[rows], kind="stable")]
    ]


def find_suspects(training: Training, model: Model) -> list[Suspect]:
    """The most suspect first. The model must have been fitted to all rows."""
    y = training.y
    ids = training.ids
    found: list[Any] = _wrong_classes(model, y, training.classes) if training.classes else _wrong_numbers(model, y)
    # A row that is largely filled in with medians has neighbours that say little about it.
    is_known = np.isnan(training.matrix).sum(axis=1) <= len(training.features) / 4
    return [
        Suspect(int(training.rows[row]), None if ids is None else ids[row], given, suggested, evidence)
        for row, given, suggested, evidence in found
        if is_known[row]
    ]
