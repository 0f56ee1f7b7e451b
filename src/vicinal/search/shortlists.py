"""Rows that passed the scan's filter wait on a shortlist, as (lower bound, row), before they are measured.

Measuring is slow, and most rows that look good early are beaten later. So only when a shortlist fills up are its most
promising rows measured; the bound that they give clears out most of the rest.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.pairs import RowPair
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import CACHE_LINE, Array, Pointer, pointer, prefetch, scratch
from vicinal.runtime.vectors import Vector, bits, convert, count_bits, lowest_bit, maximum, minimum, where
from vicinal.search.collectors import Collector
from vicinal.search.filters.base import KEY_LANES, SEGMENT_ROWS, Filter, lane_minima
from vicinal.search.piles import LANES, Pile, Piles, arrange, keep_within

SMALLEST_BATCH = 32
SUBNORMAL = 2.0**-1000  # covers distances so small that their rounding is no longer relative
BOUND, REACH, CUTOFF = range(3)
LISTED, FOUND = range(2)


@record
class Shortlists:
    limits: Array  # for each query: the collector's bound, and the same as a reach and as the filter's cutoff
    counts: Array  # for each query: the sizes of its piles in `listed` and `found`
    listed: Piles
    found: Piles
    shared: Piles  # one pile to gather and thin out candidates, and a spare
    slack: float  # the most that rounding in the embedding has moved a row and a query apart

    @staticmethod
    def sizes(collector: Collector, width: int, rows: int) -> tuple[int, int]:
        """Capacities of `listed` and `found`. Wider rows cost more to measure, so they wait longer."""
        needed = collector.needed()
        return min(rows, 64 + needed * (8 + min(width, 1536) // 16)), collector.capacity() + max(needed, SMALLEST_BATCH)

    @staticmethod
    def empty(queries: int, listed: int, found: int, slack: float) -> "Shortlists":
        piles = (
            Piles.empty(queries, listed),
            Piles.empty(queries, found),
            Piles.empty(2, max(listed + SEGMENT_ROWS, found)),
        )
        return Shortlists(np.empty((queries, 3)), np.zeros((queries, 2), np.int64), *piles, slack)


@inline
def set_bound(metric: Metric, sieve: Filter, lists: Shortlists, query: int, bound: float) -> None:
    limits = pointer(lists.limits, query)
    limits[BOUND], limits[REACH] = bound, (metric.reach(bound) + lists.slack) * (1 + ROUNDING) + SUBNORMAL
    limits[CUTOFF] = sieve.cutoff(limits[REACH])


@inline
def promising(minima: Vector, needed: int) -> np.float32:
    """A key that at least `needed` rows reach, and few more: the needed-th of the lanes' minima."""
    values, key = scratch(np.float32, KEY_LANES), np.float32(np.inf)
    store(values, minima)
    for lane in range(KEY_LANES):
        enough = count_bits(bits(minima <= values[lane])) >= needed
        key = minimum(values[lane] if enough else key, key)
    return key


@subroutine
def gather(keys: Pointer, rows: Pointer, size: int, offset: float, limit: np.float32, pile: Pile) -> int:
    """Move those of a segment's rows whose key is at most `limit` to a pile, and count them."""
    count = passing = 0
    for vector in range(size // LANES):
        passing |= (bits(load(keys + vector * LANES, LANES) <= limit) != 0) << vector
    while passing:
        at = lowest_bit(passing) * LANES
        passing &= passing - 1
        chosen = load(keys + at, LANES)
        count = pile.put_where(count, convert(chosen, np.float64) + offset, load(rows + at, LANES), chosen <= limit)
        store(keys + at, where(chosen <= limit, np.nan, chosen))
    return count


@inline
def take_segment(
    metric: Metric,
    sieve: Filter,
    collector: Collector,
    lists: Shortlists,
    points: Array,
    queries: Array,
    query: int,
    keys: Pointer,
    rows: Pointer,
    size: int,
    offset: float,
) -> None:
    """Add the rows of a segment that pass the filter to a query's shortlist."""
    limits, minima = pointer(lists.limits, query), lane_minima(keys, size)
    if not bits(minima <= limits[CUTOFF] - offset):  # rounding the cutoff to float32 keeps order
        return
    fresh, room, needed = lists.shared.get(0), lists.listed.keys.shape[1], collector.needed()
    if limits[BOUND] == np.inf and 0 < needed <= KEY_LANES // 2:  # get a first bound from a few rows, not all
        passed = gather(keys, rows, size, offset, promising(minima, needed), fresh)
        thin_out(metric, sieve, collector, lists, points, queries, query, passed, room >> 1)
    passed = gather(keys, rows, size, offset, np.float32(limits[CUTOFF] - offset), fresh)
    enlist(metric, sieve, collector, lists, points, queries, query, passed)


@inline
def enlist(
    metric: Metric,
    sieve: Filter,
    collector: Collector,
    lists: Shortlists,
    points: Array,
    queries: Array,
    query: int,
    fresh: int,
) -> None:
    """Add `fresh` gathered rows to a query's shortlist."""
    counts, room = pointer(lists.counts, query), lists.listed.keys.shape[1]
    if counts[LISTED] + fresh > room:
        thin_out(metric, sieve, collector, lists, points, queries, query, fresh, room >> 1)
    else:
        lists.listed.get(query).after(counts[LISTED]).copy(lists.shared.get(0), fresh)
        counts[LISTED] += fresh


@subroutine
def thin_out(
    metric: Metric,
    sieve: Filter,
    collector: Collector,
    lists: Shortlists,
    points: Array,
    queries: Array,
    query: int,
    fresh: int,
    leave: int,
) -> None:
    """Add `fresh` gathered rows to a shortlist, then measure the best, batch by batch, until at most `leave` remain."""
    limits, counts, width = pointer(lists.limits, query), pointer(lists.counts, query), points.shape[1]
    pile, spare, listed, found = (
        lists.shared.get(0),
        lists.shared.get(1),
        lists.listed.get(query),
        lists.found.get(query),
    )
    pile.after(fresh).copy(listed, counts[LISTED])
    count, needed, line = fresh + counts[LISTED], collector.needed(), CACHE_LINE // points.itemsize
    batch = needed if needed else SMALLEST_BATCH
    while count:
        batch = minimum(batch, count)
        if needed and batch < count:
            arrange(pile, spare, count, batch, batch)
        for entry in range(-2, batch):
            if entry + 2 < batch:
                upcoming = pointer(points, pile.rows[entry + 2])
                for axis in range(0, minimum(width, 16 * line), line):
                    prefetch(upcoming + axis)
            if entry >= 0:
                pile.keys[entry] = metric.distance(
                    RowPair(pointer(points, pile.rows[entry]), pointer(queries, query), width)
                )
        within = counts[FOUND] + keep_within(found.after(counts[FOUND]), pile, batch, limits[BOUND])
        counts[FOUND], bound = collector.settle(query, found, spare, within, limits[BOUND])
        set_bound(metric, sieve, lists, query, bound)
        count, batch = (
            keep_within(pile, pile.after(batch), count - batch, limits[CUTOFF]),
            maximum(needed, SMALLEST_BATCH),
        )
        if count <= leave:
            break
    listed.copy(pile, count)
    counts[LISTED] = count
