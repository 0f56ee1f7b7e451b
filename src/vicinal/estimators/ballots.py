"""Who has a say in a prediction, and how much.

A query has k places, each with a distance and so a weight. The rows at one distance share the weight of the places at
that distance equally, however many they are. So the order of the training rows decides nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.options import check_choice
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.vectors import minimum
from vicinal.search.merging import Lists, merged_lists

Weights = str | Callable[[Array], Any] | None
SAME_FOR_EVERY_K = None, "uniform", "distance"  # a neighbour's weight does not depend on those farther away
Weighed = tuple[Neighbors, Array, Array]  # and for each of them a weight and a target


def check_weights(weights: Weights) -> None:
    if not callable(weights):
        check_choice("weights", weights, ("uniform", "distance", "gaussian", "triangular", None))


def uses_distances(rule: Weights) -> bool:
    """Whether it is a built-in rule that goes by the size of distances."""
    return isinstance(rule, str) and rule != "uniform"


def _by_distance(found: Neighbors, rule: str | None) -> Array:
    distances = found.distances
    finite = distances < np.inf
    if rule in (None, "uniform") or not len(distances):
        return finite.astype(np.float64)
    if distances.min() < 0:  # `set_params` may change the rule without a new fit
        raise ValueError(f"weights={rule!r} needs a true distance, which is never negative. Use uniform weights")
    starts = found.starts[found.lengths > 0]
    lengths = found.lengths[found.lengths > 0]
    with np.errstate(invalid="ignore"):
        if rule == "distance":  # relative to the nearest, so that nothing overflows and exact matches take all
            return np.where(distances == 0, 1, np.where(finite, distances[starts].repeat(lengths) / distances, 0))
        # The kernel ends a little past the farthest neighbour, which therefore keeps a say.
        farthest = np.maximum.reduceat(np.where(finite, distances, 0), starts)
        spans = distances / np.where(farthest > 0, farthest * (lengths + 1) / lengths, 1).repeat(lengths)
    return np.exp(-2 * spans**2) if rule == "gaussian" else np.maximum(1 - spans, 0)


def weigh(found: Neighbors, rule: Weights) -> Array:
    """The weight of each place. One at infinite distance has none."""
    check_weights(rule)  # which `set_params` may change without a new fit
    if not callable(rule):
        return _by_distance(found, rule)
    given = rule(found.per_query(found.distances))
    values = np.array(given if found.k else np.concatenate(given), np.float64).ravel()
    if values.shape != found.distances.shape:
        raise ValueError("The weights function must return one weight for each distance")
    values[found.distances == np.inf] = 0
    if not (values > -np.inf).all():
        raise ValueError("The weights function returned NaN or minus infinity")
    infinite = values == np.inf
    if infinite.any():  # as 1/d gives for an exact match: those take the whole vote
        owners = found.owners()
        values = np.where(np.isin(owners, owners[infinite]), infinite, values)
    return values


@kernel
def _share_places(voters: Lists, sizes: Array, places: Lists, lengths: Array, weights: Array) -> None:
    """Give each voter a row's share of the places at its distance. Here the places' `distances` hold their weights.

    Rather than divide the last places among their rows, it multiplies the others, so that plain votes stay whole
    numbers.
    """
    for query in range(len(lengths)):
        start = voters.starts[query]
        stop = start + voters.counts[query]
        place_weights = pointer(places.distances, places.starts[query])
        place = 0
        while start < stop and place < places.counts[query]:
            end = start
            rows = 0
            while end < stop and voters.distances[end] == voters.distances[start]:
                rows += sizes[end] if len(sizes) else 1
                end += 1
            taken = minimum(rows, places.counts[query] - place)
            excess = 0.0  # over the first place's weight, so that equal weights suffer no rounding
            for other in range(place + 1, place + taken):
                excess += place_weights[other] - place_weights[place]
            for voter in range(start, end):
                weights[voter] = (place_weights[place] + excess / taken) * (taken if taken < rows else 1)
            for voter in range(voters.starts[query], start if taken < rows else 0):
                weights[voter] *= rows
            place += taken
            start = end
        lengths[query] = start - voters.starts[query]


_NONE = np.empty(0, np.int64)


@dataclass
class Ballots:
    """The voters of some queries. One may stand for several rows at one distance, with their class or mean target."""

    voters: Neighbors
    targets: list[Array]  # for each output, and in it for each voter
    row_weights: Array | None  # of each voter's rows together. By default 1
    places: Neighbors  # within a radius, the voters themselves
    sizes: Array | None = None  # how many rows each voter stands for. By default 1
    _place_weights: dict[Any, Array] = field(default_factory=dict)

    def weighed(self, rule: Weights, k: int | None = None) -> Iterator[Weighed]:
        """For each output. Only the ratios of a query's weights matter. With k, only so many places count."""
        voters, weights = self._weights(rule, k)
        return ((voters, weights, targets) for targets in self.targets)

    def _weighed_places(self, rule: Weights, k: int | None) -> tuple[Neighbors, Array]:
        places = self.places
        if k is None:
            return places, weigh(places, rule)
        if rule not in SAME_FOR_EVERY_K:
            nearest = Neighbors.of_table(places.per_query(places.distances)[:, :k])
            return nearest, weigh(nearest, rule)
        if rule not in self._place_weights:
            self._place_weights[rule] = weigh(places, rule)
        return replace(places, lengths=np.full(len(places.starts), k)), self._place_weights[rule]

    def _weights(self, rule: Weights, k: int | None) -> tuple[Neighbors, Array]:
        places, weights = self._weighed_places(rule, k)
        voters = self.voters
        is_laid_out_alike = voters is self.places and len(weights) == len(voters.distances)
        if is_laid_out_alike and not callable(rule) and (k is None or not self.has_ties):
            voters = places
        else:
            voter_lists = Lists(voters.starts, voters.lengths, voters.distances, _NONE)
            place_lists = Lists(places.starts, places.lengths, weights, _NONE)
            voters = replace(voters, lengths=np.empty_like(voters.lengths))
            weights = np.zeros(len(voters.distances))
            _share_places(
                voter_lists, _NONE if self.sizes is None else self.sizes, place_lists, voters.lengths, weights
            )
        return voters, weights if self.row_weights is None else weights * self.row_weights

    @cached_property
    def has_ties(self) -> bool:
        distances = self.voters.distances
        return bool((distances[1:] == distances[:-1]).any())


def weighed(block: Sequence[Ballots], rule: Weights, k: int | None = None) -> Iterator[Weighed]:
    """For each output, from ballots that each serve some of them."""
    return (output for ballots in block for output in ballots.weighed(rule, k))


def _in_full(ballots: Ballots) -> list[Ballots]:
    """One for each output, with nothing left to defaults."""
    ones = np.ones(len(ballots.voters.distances), np.int64)
    row_weights = ones.astype(np.float64) if ballots.row_weights is None else ballots.row_weights
    sizes = ones if ballots.sizes is None else ballots.sizes
    return [Ballots(ballots.voters, [targets], row_weights, ballots.places, sizes) for targets in ballots.targets]


def _joined(parts: Sequence[Any], voters: Neighbors, order: slice | Array, places: Array) -> Ballots:
    targets = np.concatenate([part.targets[0] for part in parts])[order]
    row_weights = np.concatenate([part.row_weights for part in parts])[order]
    sizes = np.concatenate([part.sizes for part in parts])[order]
    return Ballots(voters, [targets], row_weights, Neighbors.of_table(places), sizes)


def stacked(blocks: Iterable[Sequence[Ballots]]) -> list[Ballots]:
    """For each output, the ballots of several blocks of queries as one."""
    outputs = zip(*([full for ballots in block for full in _in_full(ballots)] for block in blocks), strict=True)
    results = []
    for parts in outputs:
        lengths = np.concatenate([part.voters.lengths for part in parts])
        voters = Neighbors.of_lengths(lengths, np.concatenate([part.voters.distances for part in parts]))
        places = np.vstack([part.places.per_query(part.places.distances) for part in parts])
        results.append(_joined(parts, voters, slice(None), places))
    return results


def merged(parts: Sequence[Ballots], k: int) -> Ballots:
    """The ballots among all training rows, from those that `stacked` gave for each part of them."""
    places = np.sort(np.hstack([part.places.per_query(part.places.distances) for part in parts]), axis=1)[:, :k]
    lists = []
    first = 0
    for part in parts:
        positions = np.arange(first, first + len(part.voters.distances))
        lists.append(Lists(part.voters.starts, part.voters.lengths, part.voters.distances, positions))
        first += len(positions)
    everyone = merged_lists(lists)
    owners = np.arange(len(places)).repeat(everyone.counts)
    has_a_place = everyone.distances <= places[owners, -1]
    lengths = np.bincount(owners[has_a_place], minlength=len(places))
    voters = Neighbors.of_lengths(lengths, everyone.distances[has_a_place])
    return _joined(parts, voters, everyone.rows[has_a_place], places)
