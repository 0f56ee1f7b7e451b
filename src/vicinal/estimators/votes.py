"""Weighing neighbours, and counting their votes or averaging their targets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal.estimators.base import check_choice
from vicinal.estimators.neighbors import Neighbors
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import minimum, reinterpret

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
    check_weights(weights)  # which `set_params` may change without a new fit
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


@inline
def _winner(
    tallies: Pointer, classes: int, voters: Pointer, votes: Pointer, count: int, total: float, nearest_wins: bool
) -> tuple[int, bool]:
    """The winning class, and whether it won a tie by being nearest."""
    winner, best, tied = -1, -np.inf, False
    for entry in range(minimum(classes, count)):  # by class or by voter, whichever are fewer
        label = entry if classes <= count else voters[entry]
        share = tallies[label] / total
        if share > best:
            winner, best, tied = label, share, False
        elif share == best and label != winner:
            winner, tied = minimum(label, winner), True
    if not (tied and nearest_wins):
        return winner, False
    voter = 0
    while tallies[voters[voter]] / total != best or votes[voter] == 0:
        voter += 1
    return voters[voter], True


@kernel
def _vote(
    starts: Array,
    lengths: Array,
    labels: Array,
    weights: Array,
    nearest_wins: bool,
    tallies: Array,
    shares: Array,
    winners: Array,
) -> None:
    classes, own = len(tallies), pointer(tallies, 0)
    for query in range(len(starts)):
        voters, votes = pointer(labels, starts[query]), pointer(weights, starts[query])
        count, total = lengths[query], 0.0
        for voter in range(count):
            if not 0 <= voters[voter] < classes:
                raise ValueError("A label is out of range: the model is corrupt")
            own[voters[voter]] += votes[voter]
            total += votes[voter]
        winner, by_nearness = _winner(own, classes, voters, votes, count, total, nearest_wins) if total else (-1, False)
        winners[query], result = winner, pointer(shares, query)
        for label in range(shares.shape[1] if total else 0):
            result[label] = own[label] / total
        if by_nearness and shares.shape[1]:  # so that argmax agrees
            result[winner] = reinterpret(reinterpret(result[winner], np.int64) + 1, np.float64)
        for entry in range(minimum(classes, count)):
            own[entry if classes <= count else voters[entry]] = 0


def vote(
    found: Neighbors, labels: Array, weights: Array, classes: int, nearest_wins: bool, with_shares: bool = True
) -> tuple[Array, Array]:
    """Each class's share, and the winner or -1 if nobody votes. `labels` and `weights` have one entry a neighbour.

    Without shares, their table has no columns.
    """
    shares, winners = np.zeros((len(found.starts), classes * with_shares)), np.empty(len(found.starts), np.int64)
    _vote(found.starts, found.lengths, labels, weights, nearest_wins, np.zeros(classes), shares, winners)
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
