"""What a tree's search does with the leaves and nodes that it cannot rule out."""

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.pairs import BLOCK, PARTIAL_SUMS, BlockPair, Pair, RowPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import (
    Vector,
    bits,
    convert,
    count_bits,
    lane_numbers,
    lowest_bit,
    minimum,
    reinterpret,
    where,
)
from vicinal.search.collectors import Collector, Within
from vicinal.search.nodes import Leaves, Shape
from vicinal.search.piles import LARGEST_INT32, Pile, keep_within

SMALLEST_CUTOFF = 2.0**-900  # above any proxy that underflow has blurred
LARGEST_CUTOFF = 2.0**1023
MANY_NODES = 6  # of a group's 16; with fewer in reach, hardly any lies wholly within it


@record
class Visit:
    """One query's way through a tree."""

    shape: Shape
    leaves: Leaves
    collector: Collector
    slot: int  # in the collector
    point: Pointer


@inline
def rank(proxy: float) -> int:
    """The upper half of a proxy's bits, rounded up: as high as any of `tag` for a bound that is no larger."""
    return reinterpret(proxy, np.int64) >> 32 | (BLOCK - 1)


@inline
def tag(bounds: Vector) -> Vector:
    """Bounds as integers that end in their lane's number, so that one minimum finds the nearest node."""
    return convert(reinterpret(bounds, np.int64) >> 32, np.int32) & -BLOCK | lane_numbers(BLOCK)


@inline
def without(tagged: Vector, lane: int) -> Vector:
    return where(lane_numbers(BLOCK) == lane, LARGEST_INT32, tagged)


class Judge:
    """Turns the points of a leaf that pass the cutoff into measured rows."""

    metric: Metric
    space: Metric
    slack: float

    def cutoff(self, bound: float) -> float:
        reach = (self.metric.reach(bound) + self.slack) * (1 + ROUNDING)
        return minimum(self.space.to_proxy(reach) + SMALLEST_CUTOFF, LARGEST_CUTOFF)

    def take_whole(self, visit: Visit, group: int, level: int, tagged: Vector, cutoff: float) -> Vector:
        """Deal with those of a group's nodes that need not be opened. Returns the rest."""
        return tagged

    def measure(
        self,
        query: int,
        pair: Pair,
        proxies: Vector,
        rows: Vector,
        near: Vector,
        collector: Collector,
        pile: Pile,
        bound: float,
    ) -> int:
        raise NotImplementedError


class _InLeaves(Judge):
    """The leaves hold the rows themselves, so a whole block is measured at once."""

    def measure(
        self,
        query: int,
        pair: Pair,
        proxies: Vector,
        rows: Vector,
        near: Vector,
        collector: Collector,
        pile: Pile,
        bound: float,
    ) -> int:
        block = BlockPair(pair.x, pair.y, pair.width)
        distances = self.metric.from_proxy(self.metric.proxy(block) if pair.width > PARTIAL_SUMS else proxies, block)
        return pile.put_where(0, distances, rows, near & (distances <= collector.bound_given(distances, bound)))


@record
class InLeaves(_InLeaves):
    metric: Metric
    space: Metric
    slack: float


@record
class Counting(_InLeaves):
    """For a radius. Where rows are only counted, a node that lies wholly within it adds its size."""

    metric: Metric
    space: Metric
    slack: float

    def take_whole(self, visit: Visit, group: int, level: int, tagged: Vector, cutoff: float) -> Vector:
        within: Within = visit.collector  # type: ignore[assignment]
        in_reach = tagged <= rank(cutoff)
        if within.rooms[visit.slot] or count_bits(bits(in_reach)) < MANY_NODES:
            return tagged
        farthest = visit.shape.farthest(self.space, group, visit.point, visit.leaves.blocks.shape[1])
        whole = in_reach & (farthest * (1 + ROUNDING) + SMALLEST_CUTOFF <= within.radii[visit.slot])
        if within.own_rows[visit.slot] >= 0:  # it can be in any node that holds the query
            whole = whole & (tagged > rank(SMALLEST_CUTOFF))
        lanes = bits(whole)
        while lanes:
            within.counts[visit.slot] += visit.leaves.size(group * BLOCK + lowest_bit(lanes), level)
            lanes &= lanes - 1
        return where(whole, LARGEST_INT32, tagged)


@record
class OnRows(Judge):
    """The leaves hold an embedding, which only filters."""

    metric: Metric
    space: Metric
    slack: float
    points: Array
    queries: Array

    def measure(
        self,
        query: int,
        pair: Pair,
        proxies: Vector,
        rows: Vector,
        near: Vector,
        collector: Collector,
        pile: Pile,
        bound: float,
    ) -> int:
        count, original = pile.put_where(0, proxies, rows, near), pointer(self.queries, query)
        for entry in range(count):
            pile.keys[entry] = self.metric.distance(
                RowPair(pointer(self.points, pile.rows[entry]), original, self.points.shape[1])
            )
        return keep_within(pile, pile, count, bound)
