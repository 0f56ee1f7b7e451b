"""Counting weighed votes, and averaging weighed targets."""

import numpy as np

from vicinal.estimators.neighbors import Neighbors
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel, record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import absolute, maximum, minimum, reinterpret
from vicinal.search.merging import Lists

DRAWN = 1e-12  # tallies that differ by less, relatively, differ by the order of their sums alone
NO_VOTE = -1


@record
class _Vote:
    """One query's."""

    labels: Pointer
    weights: Pointer
    distances: Pointer
    count: int
    tallies: Pointer  # of each class, as a share
    recent: Pointer  # zeros, for the votes at one distance
    classes: int

    def candidates(self) -> int:
        """Classes are gone through by class or by voter, whichever are fewer."""
        return minimum(self.classes, self.count)

    def label(self, candidate: int) -> int:
        return candidate if self.classes <= self.count else self.labels[candidate]


@inline
def _least_drawn(best: float) -> float:
    return best - DRAWN * absolute(best)


@inline
def _narrow_by_nearness(vote: _Vote, least: float) -> None:
    """Of the classes that reach `least`, strike out those whose members are not the nearest, distance by distance."""
    start = 0
    rivals = True
    while start < vote.count and rivals:
        stop = start
        while stop < vote.count and vote.distances[stop] == vote.distances[start]:
            vote.recent[vote.labels[stop]] += vote.weights[stop]
            stop += 1
        best = 0.0
        for voter in range(start, stop):
            if vote.tallies[vote.labels[voter]] >= least:
                best = maximum(vote.recent[vote.labels[voter]], best)
        survivor = NO_VOTE
        rivals = False
        for candidate in range(vote.candidates()):
            label = vote.label(candidate)
            if vote.recent[label] < _least_drawn(best):
                vote.tallies[label] = -np.inf
            elif vote.tallies[label] >= least:
                rivals |= survivor != NO_VOTE and survivor != label
                survivor = label
        for voter in range(start, stop):
            vote.recent[vote.labels[voter]] = 0
        start = stop


@inline
def _winner(vote: _Vote, nearest_wins: bool, shares: Pointer, with_shares: bool) -> int:
    """In a draw, the winner's share is raised by one unit in the last place, so that argmax agrees."""
    best = -np.inf
    for candidate in range(vote.candidates()):
        best = maximum(vote.tallies[vote.label(candidate)], best)
    least = _least_drawn(best)
    winner = NO_VOTE
    is_drawn = False
    for candidate in range(vote.candidates()):
        label = vote.label(candidate)
        if with_shares:
            shares[label] = best if vote.tallies[label] >= least else vote.tallies[label]
        if vote.tallies[label] >= least:
            is_drawn |= winner != NO_VOTE and winner != label
            winner = label if winner == NO_VOTE else minimum(label, winner)
    if not (is_drawn and nearest_wins):
        return winner
    _narrow_by_nearness(vote, least)
    winner = vote.classes
    for candidate in range(vote.candidates()):
        if vote.tallies[vote.label(candidate)] >= least:
            winner = minimum(vote.label(candidate), winner)
    if with_shares:
        shares[winner] = reinterpret(reinterpret(best, np.int64) + 1, np.float64)
    return winner


@kernel
def _count_votes(
    voters: Lists, weights: Array, nearest_wins: bool, zeros: Array, shares: Array, winners: Array
) -> None:
    """The voters' `rows` are their labels."""
    for query in range(len(winners)):
        start = voters.starts[query]
        own = pointer(voters.rows, start), pointer(weights, start), pointer(voters.distances, start)
        vote = _Vote(own[0], own[1], own[2], voters.counts[query], pointer(zeros, 0), pointer(zeros, 1), zeros.shape[1])
        total = 0.0
        for voter in range(vote.count):
            if not 0 <= vote.labels[voter] < vote.classes:
                raise ValueError("A label is out of range: the model is corrupt")
            vote.recent[vote.labels[voter]] += vote.weights[voter]
            total += vote.weights[voter]
        for candidate in range(vote.candidates()):
            vote.tallies[vote.label(candidate)] = vote.recent[vote.label(candidate)] / total
        for candidate in range(vote.candidates()):
            vote.recent[vote.label(candidate)] = 0
        winners[query] = _winner(vote, nearest_wins, pointer(shares, query), shares.shape[1] > 0) if total else NO_VOTE


def vote(
    found: Neighbors, weights: Array, labels: Array, classes: int, nearest_wins: bool, with_shares: bool = True
) -> tuple[Array, Array]:
    """Each class's share, and the winner or `NO_VOTE`. Without shares, their table has no columns.

    A draw that nearness does not settle goes to the first class.
    """
    shares = np.zeros((len(found.starts), classes * with_shares))
    winners = np.empty(len(found.starts), np.int64)
    voters = Lists(found.starts, found.lengths, found.distances, labels)
    _count_votes(voters, weights, bool(nearest_wins), np.zeros((2, classes)), shares, winners)
    return shares, winners


def vote_of_all(class_weights: Array, nearest_wins: bool) -> tuple[Array, Array]:
    """One vote among all the training rows, given the weight of each class."""
    classes = len(class_weights)
    everyone = Neighbors.of_table(np.zeros((1, classes)))
    return vote(everyone, class_weights.astype(np.float64), np.arange(classes), classes, nearest_wins)


@kernel
def _average(starts: Array, lengths: Array, targets: Array, weights: Array, means: Array) -> None:
    for query in range(len(starts)):
        values = pointer(targets, starts[query])
        votes = pointer(weights, starts[query])
        weighted = total = 0.0
        for voter in range(lengths[query]):
            weighted += votes[voter] * values[voter]
            total += votes[voter]
        means[query] = weighted / total


def average(found: Neighbors, weights: Array, targets: Array) -> Array:
    """Weighted means, or NaN if nobody votes."""
    means = np.empty(len(found.starts))
    _average(found.starts, found.lengths, targets, weights, means)
    return means
