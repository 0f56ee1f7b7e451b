"""Rows that passed the scan's filter wait on a shortlist, as (lower bound, row), before they are measured.

Measuring is slow, and most rows that look good early are beaten later. So only when a shortlist fills up are its most
promising rows measured; the bound that they give clears out most of the rest. This is the multi-step search of Seidl
and Kriegel, "Optimal Multi-Step k-Nearest Neighbor Search" (1998), in bounded memory.
"""

import math

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    bits,
    convert,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    smallest_lane,
    where,
)
from vicinal.search.base import Block
from vicinal.search.candidates import LANES, CandidateLists, Candidates, keep_within, partial_sort
from vicinal.search.collectors import ALL, Collector
from vicinal.search.inbox import Inboxes, inbox_bytes
from vicinal.search.points import Formula, Points
from vicinal.search.scan.filters.base import KEY_LANES, SEGMENT_ROWS, Filter, lane_minima

SMALLEST_BATCH = 32
FEW_WANTED = 11  # so few that 16 minima give a good first bound
SUBNORMAL = 2.0**-1000  # covers distances so small that their rounding is no longer relative
# `_gather` sums up a segment in one word, with a bit for each vector of each block.
MOST_BLOCKS = 16
EVERY_16TH_BIT = 0x0001_0001_0001_0001
LOW_15_BITS = 0x7FFF * EVERY_16TH_BIT
assert SEGMENT_ROWS <= MOST_BLOCKS * KEY_LANES
BOUND, REACH, CUTOFF = range(3)
LISTED, SCORED, MEASURED, GIVEN_UP = range(4)


def shortlist_size(collector: Collector, points: Points) -> int:
    """Wider rows cost more to measure, so they wait longer. A large k starts from a good bound."""
    wanted = collector.wanted() if collector.wanted() < ALL else 0
    for_each = 8 + min(points.width, 1536) // 16
    return min(len(points), 64 + for_each * min(wanted, 24 + wanted // 4))


def shortlist_bytes(collector: Collector, points: Points) -> int:
    return 12 * shortlist_size(collector, points) + inbox_bytes(collector)


@inline
def padded_reach(formula: Formula, bound: float, slack: float) -> float:
    """NaN if no more rows are wanted."""
    reach = formula.reach(bound) + slack
    return where(bound > -np.inf, reach + absolute(reach) * ROUNDING + SUBNORMAL, np.nan)


@record
class Shortlists:
    """The shortlists of a block of queries, and all that it takes to measure them and hand them on."""

    filter: Filter
    formula: Formula
    inboxes: Inboxes
    queries: Array
    slack: float  # the most that rounding in the embedding has moved a row and a query apart
    wanted: int  # by the collector
    to_try: int  # rows, among which that many are likely to be visible
    patience: int  # rows measured, after which a query is given up
    hopeless: float  # if it has measured more than this share of the rows scored
    limits: Array  # for each query: its bound, and the same as a reach and as the filter's cutoff
    counts: Array
    listed: CandidateLists
    shared: CandidateLists  # one list to gather and thin out candidates, and a spare

    @staticmethod
    def empty(
        filter: Filter, formula: Formula, points: Points, block: Block, slack: float, hopeless: float = np.inf
    ) -> Shortlists:
        count = len(block.queries)
        size = shortlist_size(block.collector, points)
        wanted = block.collector.wanted()
        to_try = math.ceil(wanted / block.selector.share()) + 1 if block.selector.hides_any() else wanted
        state = np.full((count, 3), np.inf), np.zeros((count, 4), np.int64)
        lists = CandidateLists.empty(count, size), CandidateLists.empty(2, size + SEGMENT_ROWS)
        patience = int(min(hopeless, 1) * len(points) / 4) + 4 * block.collector.capacity() * (wanted < ALL) + 256
        settings = slack, wanted, to_try, patience, hopeless
        return Shortlists(filter, formula, block.inboxes(), read_only(block.queries), *settings, *state, *lists)

    def open(self) -> None:
        """A bound that is there already is a guess."""
        for query in range(len(self.queries)):
            self.set_bound(query, self.inboxes.open(query, pointer(self.limits, query)[BOUND]))

    def set_bound(self, query: int, bound: float) -> None:
        limits = pointer(self.limits, query)
        limits[BOUND] = bound
        limits[REACH] = padded_reach(self.formula, bound, self.slack)
        limits[CUTOFF] = self.filter.cutoff(limits[REACH])

    def reach(self, query: int) -> float:
        """NaN if the query wants no more rows."""
        return pointer(self.limits, query)[REACH]

    def take_segment(self, query: int, keys: Pointer, rows: Pointer, size: int, offset: float) -> int:
        """Shortlist the rows of a segment whose keys pass. Returns how many rows that led to measuring."""
        limits = pointer(self.limits, query)
        pointer(self.counts, query)[SCORED] += size
        minima = lane_minima(keys, size)
        if not bits(minima <= limits[CUTOFF] - offset):  # rounding the cutoff to float32 keeps order
            return 0
        fresh = self.shared.get(0)
        measured = 0
        if limits[BOUND] == np.inf and self.to_try <= KEY_LANES // 2:  # get a first bound from a few rows, not all
            count = _gather(keys, rows, size, offset, _promising(minima, self.to_try), fresh)
            measured = self.tighten(query, self.inboxes.admit(query, fresh, count))
        count = _gather(keys, rows, size, offset, np.float32(limits[CUTOFF] - offset), fresh)
        return measured + self.enlist(query, count)

    def enlist(self, query: int, count: int) -> int:
        """Shortlist the first rows of the shared list."""
        counts = pointer(self.counts, query)
        fresh = self.shared.get(0)
        if self.to_try > self.wanted:
            count = self.inboxes.admit(query, fresh, count)
        if counts[LISTED] + count > self.listed.capacity():
            return self.tighten(query, count)
        self.listed.get(query).after(counts[LISTED]).copy(fresh, count)
        counts[LISTED] += count
        return 0

    def measure(self, query: int, waiting: Candidates, count: int) -> int:
        """Hand rows on, for as long as the query wants any. Returns how many that was."""
        done = 0
        while done < count and pointer(self.limits, query)[BOUND] > -np.inf:
            step = minimum(count - done, SMALLEST_BATCH) if self.wanted == ALL else count
            self.formula.measure(pointer(self.queries, query), waiting.after(done), step)
            self.set_bound(query, self.inboxes.take(query, waiting.after(done), step, True))
            done += step
        return done

    def tighten(self, query: int, fresh: int) -> int:
        return _thin_out(self, query, fresh, self.listed.capacity() >> 1)

    def close(self, query: int) -> int:
        """Leaves the last bound in `limits`."""
        measured = _thin_out(self, query, 0, 0)
        pointer(self.limits, query)[BOUND] = self.inboxes.close(query)
        return measured


@inline
def _of_rank(minima: Vector, values: Pointer, count: int, rank: int) -> np.float32:
    """The rank-th lowest of a vector's lanes, which are also the `count` values."""
    reached = reinterpret(minima, np.int32) & 0
    for lane in range(count):
        reached = where(minima >= values[lane], reached + 1, reached)
    return smallest_lane(where(reached >= rank, minima, np.inf))


@inline
def _promising(minima: Vector, rank: int) -> np.float32:
    """A key that at least `rank` rows reach, and few more: that of this rank among the lanes' minima."""
    values = scratch(np.float32, KEY_LANES)
    store(values, minima)
    if rank > FEW_WANTED:
        return _of_rank(minima, values, KEY_LANES, rank)
    folded = load(values, LANES)
    for lane in range(LANES, KEY_LANES, LANES):
        folded = minimum(load(values + lane, LANES), folded)
    store(values, folded)
    return _of_rank(folded, values, LANES, rank)


@subroutine
def _gather(keys: Pointer, rows: Pointer, size: int, offset: float, limit: np.float32, found: Candidates) -> int:
    """Move those of a segment's rows whose key is at most `limit` to a list, and count them."""
    passing = 0  # bit 16·v + b tells whether any row passes in vector v of block b
    for block in range(size // KEY_LANES):
        lanes = bits(load(keys + block * KEY_LANES, KEY_LANES) <= limit)
        carried = (lanes & LOW_15_BITS) + LOW_15_BITS | lanes  # the top one of each 16 bits is set if any of them is
        passing |= (carried >> 15 & EVERY_16TH_BIT) << block
    count = 0
    while passing:
        bit = lowest_bit(passing)
        passing &= passing - 1
        at = (bit & (MOST_BLOCKS - 1)) * KEY_LANES + (bit & -LANES)
        some = load(keys + at, LANES)
        count = found.put_where(count, convert(some, np.float64) + offset, load(rows + at, LANES), some <= limit, True)
        store(keys + at, where(some <= limit, np.nan, some))
    return count


@subroutine
def _thin_out(lists: Shortlists, query: int, fresh: int, leave: int) -> int:
    """Add `fresh` rows of the shared list, then measure the best, batch by batch, until at most `leave` remain."""
    limits = pointer(lists.limits, query)
    counts = pointer(lists.counts, query)
    waiting = lists.shared.get(0)
    listed = lists.listed.get(query)
    waiting.after(fresh).copy(listed, counts[LISTED])
    count = fresh + counts[LISTED]
    batch = lists.wanted
    measured = 0
    while count:
        batch = minimum(batch, count)
        if batch < count:
            partial_sort(waiting, lists.shared.get(1), count, batch, batch)
        measured += lists.measure(query, waiting, batch)
        count = keep_within(waiting, waiting.after(batch), count - batch, limits[CUTOFF])
        batch = maximum(lists.wanted, SMALLEST_BATCH)
        if count <= leave:
            break
    listed.copy(waiting, count)
    counts[LISTED] = count
    counts[MEASURED] += measured
    if leave and counts[MEASURED] > lists.patience and counts[MEASURED] > lists.hopeless * counts[SCORED]:
        lists.set_bound(query, -np.inf)
        counts[LISTED] = 0
        counts[GIVEN_UP] = True
    return measured
