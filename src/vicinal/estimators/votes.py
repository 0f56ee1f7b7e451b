"""Weighing neighbours, and counting their votes or averaging their targets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal.estimators.base import check_choice
from vicinal.estimators.neighbors import Neighbors
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import Array, pointer
from vicinal.runtime.vectors import reinterpret

Weights = str | Callable[[Array], Any] | None
SAME_FOR_EVERY_K = None, "uniform", "distance"  # a neighbour's weight does not depend on those farther away


def check_weights(weights: Weights) -> None:
    if not callable(weights):
        check_choice("weights", weights, ("uniform", "distance", "gaussian", "triangular", None))


def _by_distance(found: Neighbors, weights: str | None) -> Array:
    distances, finite = found.distances, found.distances < np.inf
    if weights in (None, "uniform") or not len(distances):
        return finite.astype(np.float64)
    starts, lengths = found.starts[found.lengths > 0], found.lengths[found.lengths > 0]
    with np.errstate(invalid="ignore"):
        if weights == "distance":  # relative to the nearest, so that nothing overflows and exact matches take all
            return np.where(distances == 0, 1, np.where(finite, distances[starts].repeat(lengths) / distances, 0))
        # The kernel ends a little past the farthest neighbour, which therefore keeps a say.
        farthest = np.maximum.reduceat(np.where(finite, distances, 0), starts)
        spans = distances / np.where(farthest > 0, farthest * (lengths + 1) / lengths, 1).repeat(lengths)
    return np.exp(-2 * spans**2) if weights == "gaussian" else np.maximum(1 - spans, 0)


def weigh(found: Neighbors, weights: Weights, row_weights: Array | None) -> Array:
    """Each neighbour's weight. One at infinite distance has none."""
    if callable(weights):
        given = weights(found.per_query(found.distances))
        values = np.array(given if found.k else np.concatenate(given), np.float64).ravel()
        if values.shape != found.distances.shape:
            raise ValueError("The weights function must return one weight for each distance")
        values[found.distances == np.inf] = 0
        if not (values > -np.inf).all():
            raise ValueError("The weights function returned NaN or minus infinity")
        if (infinite := values == np.inf).any():  # as 1/d gives for an exact match: those take the whole vote
            values = np.where(np.isin(found.owners(), found.owners()[infinite]), infinite, values)
    else:
        values = _by_distance(found, weights)
    return values if row_weights is None else values * row_weights[found.rows]


@kernel
def _vote(
    starts: Array, lengths: Array, labels: Array, weights: Array, nearest_wins: bool, shares: Array, winners: Array
) -> None:
    for query in range(len(starts)):
        own, voters, votes = pointer(shares, query), pointer(labels, starts[query]), pointer(weights, starts[query])
        total = 0.0
        for voter in range(lengths[query]):
            if not 0 <= voters[voter] < shares.shape[1]:
                raise ValueError("A label is out of range: the model is corrupt")
            own[voters[voter]] += votes[voter]
            total += votes[voter]
        winner, best, tied = -1, -np.inf, False
        for label in range(shares.shape[1] if total else 0):
            own[label] /= total
            tied = own[label] == best or (tied and own[label] < best)
            if own[label] > best:
                winner, best = label, own[label]
        if tied and nearest_wins:
            voter = 0
            while own[voters[voter]] != best or votes[voter] == 0:
                voter += 1
            winner = voters[voter]
            own[winner] = reinterpret(reinterpret(best, np.int64) + 1, np.float64)  # so that argmax agrees
        winners[query] = winner


def vote(found: Neighbors, labels: Array, weights: Array, classes: int, nearest_wins: bool) -> tuple[Array, Array]:
    """Each class's share, and the winner or -1 if nobody votes. `labels` and `weights` have one entry a neighbour."""
    shares, winners = np.zeros((len(found.starts), classes)), np.empty(len(found.starts), np.int64)
    _vote(found.starts, found.lengths, labels, weights, nearest_wins, shares, winners)
    return shares, winners


def vote_of_all(labels: Array, weights: Array, classes: int, nearest_wins: bool) -> tuple[Array, Array]:
    """One vote among all these voters, with the first counting as the nearest."""
    everyone = Neighbors(np.zeros(1, np.int64), np.array([len(labels)]), np.empty(0), np.empty(0))
    return vote(everyone, labels, weights.astype(np.float64), classes, nearest_wins)


@kernel
def _average(starts: Array, lengths: Array, targets: Array, weights: Array, means: Array) -> None:
    for query in range(len(starts)):
        values, votes = pointer(targets, starts[query]), pointer(weights, starts[query])
        weighted = total = 0.0
        for voter in range(lengths[query]):
            weighted += votes[voter] * values[voter]
            total += votes[voter]
        means[query] = weighted / total


def average(found: Neighbors, targets: Array, weights: Array) -> Array:
    """Weighted means, or NaN if nobody votes. `targets` and `weights` have one entry a neighbour."""
    means = np.empty(len(found.starts))
    _average(found.starts, found.lengths, targets, weights, means)
    return means
