"""Rows that passed the scan's filter wait on a shortlist, as (lower bound, row), before they are measured.

Measuring is slow, and most rows that look good early are beaten later. So only when a shortlist fills up are its most
promising rows measured; the bound that they give clears out most of the rest.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.pairs import FetchingPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import CACHE_LINE, Pointer, pointer, prefetch, scratch
from vicinal.runtime.vectors import (
    Vector,
    bits,
    convert,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    smallest_lane,
    where,
)
from vicinal.search.collectors import Collector
from vicinal.search.filters.base import KEY_LANES, SEGMENT_ROWS, Filter, lane_minima
from vicinal.search.piles import LANES, Pile, Piles, arrange, keep_within

SMALLEST_BATCH = 32
AHEAD = 3
FEW_NEEDED = 11  # so few that 16 minima give a good first bound
EVERY_16TH_BIT = 0x0001_0001_0001_0001
LOW_15_BITS = 0x7FFF * EVERY_16TH_BIT
SUBNORMAL = 2.0**-1000  # covers distances so small that their rounding is no longer relative
BOUND, REACH, CUTOFF = range(3)
LISTED, FOUND = range(2)


@record
class Shortlists:
    """The shortlists of a block of queries, and all that it takes to measure them and hand them to a collector."""

    metric: Metric
    sieve: Filter
    collector: Collector
    points: Array
    queries: Array
    slack: float  # the most that rounding in the embedding has moved a row and a query apart
    limits: Array  # for each query: the collector's bound, and the same as a reach and as the filter's cutoff
    counts: Array  # for each query: the sizes of its piles in `listed` and `found`
    listed: Piles
    found: Piles
    shared: Piles  # one pile to gather and thin out candidates, and a spare

    @staticmethod
    def sizes(collector: Collector, points: Array) -> tuple[int, int]:
        """Capacities of `listed` and `found`. Wider rows cost more to measure, so they wait longer."""
        needed, (rows, width) = collector.needed(), points.shape
        share = 8 + min(width, 1536) // 16
        listed = 64 + share * min(needed, 24 + needed // 4)  # a large k starts from a good bound
        return min(rows, listed), collector.capacity() + max(needed, SMALLEST_BATCH)

    @staticmethod
    def empty(
        metric: Metric, sieve: Filter, collector: Collector, points: Array, queries: Array, slack: float
    ) -> "Shortlists":
        count, (listed, found) = len(queries), Shortlists.sizes(collector, points)
        limits, counts = np.full((count, 3), np.inf), np.zeros((count, 2), np.int64)
        shared = Piles.empty(2, max(listed + SEGMENT_ROWS, found))
        piles = Piles.empty(count, listed), Piles.empty(count, found), shared
        return Shortlists(metric, sieve, collector, points, queries, slack, limits, counts, *piles)

    def begin(self) -> None:
        for query in range(len(self.queries)):
            self.set_bound(query, minimum(self.collector.first_bound(query), pointer(self.limits, query)[BOUND]))

    def set_bound(self, query: int, bound: float) -> None:
        limits = pointer(self.limits, query)
        limits[BOUND], limits[REACH] = bound, (self.metric.reach(bound) + self.slack) * (1 + ROUNDING) + SUBNORMAL
        limits[CUTOFF] = self.sieve.cutoff(limits[REACH])

    def reach(self, query: int) -> float:
        return pointer(self.limits, query)[REACH]

    def take_segment(self, query: int, keys: Pointer, rows: Pointer, size: int, offset: float) -> None:
        """Shortlist the rows of a segment whose keys pass."""
        limits, minima = pointer(self.limits, query), lane_minima(keys, size)
        if not bits(minima <= limits[CUTOFF] - offset):  # rounding the cutoff to float32 keeps order
            return
        fresh, needed = self.shared.get(0), self.collector.needed()
        if limits[BOUND] == np.inf and 0 < needed <= KEY_LANES // 2:  # get a first bound from a few rows, not all
            self.tighten(query, _gather(keys, rows, size, offset, _promising(minima, needed), fresh))
        self.enlist(query, _gather(keys, rows, size, offset, np.float32(limits[CUTOFF] - offset), fresh))

    def enlist(self, query: int, fresh: int) -> None:
        """Shortlist the first `fresh` rows of the shared pile."""
        counts = pointer(self.counts, query)
        if counts[LISTED] + fresh > self.listed.keys.shape[1]:
            self.tighten(query, fresh)
        else:
            self.listed.get(query).after(counts[LISTED]).copy(self.shared.get(0), fresh)
            counts[LISTED] += fresh

    def tighten(self, query: int, fresh: int) -> None:
        _thin_out(self, query, fresh, self.listed.keys.shape[1] >> 1)

    def finish(self, query: int) -> None:
        _thin_out(self, query, 0, 0)
        self.collector.finish(query, self.found.get(query), self.shared.get(1), pointer(self.counts, query)[FOUND])

    def measure(self, query: int, pile: Pile, count: int) -> None:
        """Turn lower bounds into distances, fetching rows a little ahead."""
        width, line = self.points.shape[1], CACHE_LINE // self.points.itemsize
        for entry in range(minimum(AHEAD, count)):
            for axis in range(0, minimum(width, 16 * line), line):
                prefetch(pointer(self.points, pile.rows[entry]) + axis)
        for entry in range(count):
            row, upcoming = pile.rows[entry], pile.rows[minimum(entry + AHEAD, count - 1)]
            pile.keys[entry] = self.metric.distance(
                FetchingPair(
                    pointer(self.points, row), pointer(self.queries, query), width, pointer(self.points, upcoming)
                )
            )


@inline
def _of_rank(minima: Vector, values: Pointer, count: int, rank: int) -> np.float32:
    """The rank-th lowest of a vector's lanes, which are also the `count` values."""
    reached = reinterpret(minima, np.int32) & 0
    for lane in range(count):
        reached = where(minima >= values[lane], reached + 1, reached)
    return smallest_lane(where(reached >= rank, minima, np.inf))


@inline
def _promising(minima: Vector, needed: int) -> np.float32:
    """A key that at least `needed` rows reach, and few more: the needed-th of the lanes' minima."""
    values = scratch(np.float32, KEY_LANES)
    store(values, minima)
    if needed > FEW_NEEDED:
        return _of_rank(minima, values, KEY_LANES, needed)
    folded = load(values, LANES)
    for lane in range(LANES, KEY_LANES, LANES):
        folded = minimum(load(values + lane, LANES), folded)
    store(values, folded)
    return _of_rank(folded, values, LANES, needed)


@subroutine
def _gather(keys: Pointer, rows: Pointer, size: int, offset: float, limit: np.float32, pile: Pile) -> int:
    """Move those of a segment's rows whose key is at most `limit` to a pile, and count them."""
    count = passing = 0
    for block in range(size // KEY_LANES):  # bit 16·v + b tells whether any row passes in vector v of block b
        word = bits(load(keys + block * KEY_LANES, KEY_LANES) <= limit)
        passing |= (((word & LOW_15_BITS) + LOW_15_BITS | word) >> 15 & EVERY_16TH_BIT) << block
    while passing:
        at = (lowest_bit(passing) & 15) * KEY_LANES + (lowest_bit(passing) & -16)
        passing &= passing - 1
        chosen = load(keys + at, LANES)
        count = pile.put_where(count, convert(chosen, np.float64) + offset, load(rows + at, LANES), chosen <= limit)
        store(keys + at, where(chosen <= limit, np.nan, chosen))
    return count


@subroutine
def _thin_out(lists: Shortlists, query: int, fresh: int, leave: int) -> None:
    """Add `fresh` rows of the shared pile, then measure the best, batch by batch, until at most `leave` remain."""
    limits, counts = pointer(lists.limits, query), pointer(lists.counts, query)
    pile, spare = lists.shared.get(0), lists.shared.get(1)
    listed, found = lists.listed.get(query), lists.found.get(query)
    pile.after(fresh).copy(listed, counts[LISTED])
    count, needed = fresh + counts[LISTED], lists.collector.needed()
    batch = needed if needed else SMALLEST_BATCH
    while count:
        batch = minimum(batch, count)
        if needed and batch < count:
            arrange(pile, spare, count, batch, batch)
        lists.measure(query, pile, batch)
        within = counts[FOUND] + keep_within(found.after(counts[FOUND]), pile, batch, limits[BOUND])
        counts[FOUND], bound = lists.collector.settle(query, found, spare, within, limits[BOUND])
        lists.set_bound(query, bound)
        count = keep_within(pile, pile.after(batch), count - batch, limits[CUTOFF])
        batch = maximum(needed, SMALLEST_BATCH)
        if count <= leave:
            break
    listed.copy(pile, count)
    counts[LISTED] = count
