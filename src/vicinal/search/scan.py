"""Brute force: every row is ruled out by a shell or by a filter, or else measured."""

import math
from functools import cached_property

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.pairs import BLOCK, RoughPair, RowPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import Shortcuts, inline, kernel, record
from vicinal.runtime.memory import store_first
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK, Report, run, thread_count
from vicinal.runtime.vectors import full, maximum, minimum, where
from vicinal.search.base import Queries, Search
from vicinal.search.cells import PILOT_STRIDE, CellBuilder, Cells, QueryCodes
from vicinal.search.collectors import NOT_STORED, Collector, Nearest
from vicinal.search.filters.base import SEGMENT_KEYS, SEGMENT_ROWS, TILE_QUERIES, Filter, score
from vicinal.search.results import merge_nearest
from vicinal.search.shortlists import BOUND, FOUND, Shortlists

LARGEST_BLOCK = 1024
FEWEST_FOR_A_PILOT = 16  # neighbours


@record
class _Batch:
    """A block of embedded queries, and room for what the scan works out about them."""

    embedded: Array
    block: Array  # some of them, axis by axis
    encoded: QueryCodes
    gaps: Array  # from each cell's centre to each query
    offsets: Array
    homes: Array
    in_cell: Array  # the queries that visit the current cell
    in_segment: Array


@inline
def _touches(gap: float, reach: float, inner: float, outer: float) -> bool:
    """Whether a ball, `gap` from a centre, meets the shell between two radii around it."""
    return (gap <= (outer + reach) * (1 + ROUNDING)) & (inner <= (gap + reach) * (1 + ROUNDING))


@inline
def _find_homes(space: Metric, cells: Cells, batch: _Batch) -> None:
    """Measure from every centre to every query, a block of queries at a time."""
    (count, width), block = batch.embedded.shape, pointer(batch.block, 0)
    if len(cells.centres) == 1:  # not worth turning the queries over
        for query in range(count):
            pair = RowPair(pointer(batch.embedded, query), pointer(cells.centres, 0), width)
            pointer(batch.gaps, 0)[query], batch.homes[query] = space.distance(pair), 0
        return
    for first in range(0, count, BLOCK):
        for lane in range(minimum(count - first, BLOCK)):
            for axis in range(width):
                block[axis * BLOCK + lane] = pointer(batch.embedded, first + lane)[axis]
        nearest, homes = full(np.inf, BLOCK), full(0, BLOCK)
        for cell in range(len(cells.centres)):
            gaps = space.distance(RoughPair(block, pointer(cells.centres, cell), width))
            store_first(pointer(batch.gaps, cell) + first, gaps, count - first)
            nearest, homes = minimum(gaps, nearest), where(gaps < nearest, cell, homes)
        store_first(pointer(batch.homes, first), homes, count - first)


@inline
def _enter_cell(cells: Cells, batch: _Batch, lists: Shortlists, cell: int, at_home: bool) -> int:
    """List and encode the queries that visit a cell in this round. Returns how many do."""
    count, width = batch.embedded.shape
    gaps, visitors, present, radius = pointer(batch.gaps, cell), pointer(batch.in_cell, 0), 0, 0.0
    for segment in range(cells.first_segments[cell], cells.first_segments[cell + 1]):
        radius = maximum(radius, cells.outer[segment])
    for query in range(count):
        visitors[present] = query
        is_home = batch.homes[query] == cell
        present += (is_home == at_home) & _touches(gaps[query], lists.reach(query), 0.0, radius)
    for visitor in range(present):
        query, centre = visitors[visitor], pointer(cells.centres, cell)
        codes = batch.encoded.codes(query)
        batch.offsets[query] = lists.sieve.encode_query(
            pointer(batch.embedded, query), centre, width, codes.words, codes.terms
        )
    return present


@inline
def _enter_segment(cells: Cells, batch: _Batch, lists: Shortlists, cell: int, segment: int, in_cell: int) -> int:
    """List the cell's visitors that reach a segment, padded to a whole tile. Returns how many do."""
    gaps, visitors, present = pointer(batch.gaps, cell), pointer(batch.in_segment, 0), 0
    inner, outer = cells.inner[segment], cells.outer[segment]
    for visitor in range(in_cell):
        query = visitors[present] = batch.in_cell[visitor]
        present += _touches(gaps[query], lists.reach(query), inner, outer)
    for padding in range(TILE_QUERIES):
        visitors[present + padding] = visitors[0]
    return present


@inline
def _score_segment(cells: Cells, batch: _Batch, lists: Shortlists, segment: int, present: int, keys: Pointer) -> None:
    start, end, visitors = cells.starts[segment], cells.starts[segment + 1], pointer(batch.in_segment, 0)
    words, rows = lists.sieve.words(batch.embedded.shape[1]), pointer(cells.rows, start)
    for first in range(0, present, TILE_QUERIES):
        score(lists.sieve, words, cells.codes(), start, end, batch.encoded.codes(0), visitors + first, keys)
        for member in range(minimum(present - first, TILE_QUERIES)):
            query = visitors[first + member]
            lists.take_segment(query, keys + member * SEGMENT_ROWS, rows, end - start, batch.offsets[query])


@kernel
def _scan(space: Metric, cells: Cells, batch: _Batch, lists: Shortlists, share: int, shares: int) -> float:
    """Answer a batch from every `shares`-th segment. Returns the work done, weighted to be about nanoseconds."""
    count, words = len(batch.embedded), lists.sieve.words(batch.embedded.shape[1])
    keys, work = scratch(np.float32, SEGMENT_KEYS), count * len(cells.centres) * (1 + words / 8)
    _find_homes(space, cells, batch)
    lists.begin()
    for turn in range(2):  # each query visits its home cell first, for a tight bound
        for cell in range(len(cells.centres)):
            in_cell = _enter_cell(cells, batch, lists, cell, turn == 0)
            work += in_cell * (30 + words)
            for segment in range(cells.first_segments[cell], cells.first_segments[cell + 1]):
                if in_cell and segment % shares == share:
                    present = _enter_segment(cells, batch, lists, cell, segment, in_cell)
                    _score_segment(cells, batch, lists, segment, present, keys)
                    work += present * (8 + (cells.starts[segment + 1] - cells.starts[segment]) * (words + 6) / 125)
        for query in range(count):
            if turn:
                lists.finish(query)
            else:
                lists.tighten(query, 0)
    return work


def _pilot_rank(needed: int) -> int:
    """The pilot holds this many of a query's `needed` nearest rows about once in 1,000 times, or less."""
    expected = needed / PILOT_STRIDE
    return int(expected + 3.2 * math.sqrt(expected) + 2.6)


class Scan(Search):
    name = "brute"

    def __init__(self, metric: Metric, kind: type[Filter], points: Array, n_jobs: int | None) -> None:
        self.metric, self._points, self.size = metric, points, len(points)
        builder = CellBuilder(metric, kind, points, n_jobs)
        self._space, self._sieve, self._cells = metric.space, builder.sieve, builder.build()
        self._error, self._builder = max(builder.errors), builder
        self._words = self._sieve.words(self._cells.centres.shape[1] - 1)
        self._kernel = Shortcuts(_scan)

    def rows(self, chosen: slice | Array) -> Array:
        return self._points[chosen]

    def cost(self, collector: Collector) -> float:
        count, width = self._points.shape
        return count * (self._words + 8) / 100 + (collector.capacity() + 10) * (100 + width / 4)

    def largest_block(self, collector: Collector, workspace: int) -> int:
        query_bytes = 12 * sum(Shortlists.sizes(collector, self._points))
        query_bytes += 8 * len(self._cells.centres) + 32 * self._points.shape[1]
        in_time = max(8 * TILE_QUERIES, int(LONGEST_TASK / self.cost(collector)))
        return min(LARGEST_BLOCK, in_time, workspace // query_bytes)

    def search_block(
        self, queries: Array, collector: Collector, report: Report, share: int = 0, shares: int = 1
    ) -> float:
        embedded, error = self.metric.embed(queries)
        lists = self._shortlists(queries, collector, error)
        guessing = shares == 1 and self._is_worth_guessing(collector.needed())
        if guessing:
            lists.limits[:, BOUND] = self._guesses(queries, embedded, collector.needed())
        work = self._pass(self._cells, embedded, lists, share, shares)
        if guessing:
            for query in np.flatnonzero(lists.counts[:, FOUND] < collector.needed()):  # the guess fell short
                one = slice(query, query + 1)
                self._pass(self._cells, embedded[one], self._shortlists(queries[one], collector.part(one), error))
        report(len(queries))
        return work

    def _shortlists(self, queries: Array, collector: Collector, error: float) -> Shortlists:
        return Shortlists.empty(self.metric, self._sieve, collector, self._points, queries, self._error + error)

    def _pass(self, cells: Cells, embedded: Array, lists: Shortlists, share: int = 0, shares: int = 1) -> float:
        count, width = embedded.shape
        numbers = np.empty((3, count + TILE_QUERIES), np.int64)
        encoded, gaps = QueryCodes.empty(count, self._words), np.empty((len(cells.centres), count))
        batch = _Batch(embedded, np.zeros(width * BLOCK), encoded, gaps, np.empty(count), *numbers)
        key = type(lists.collector)
        return float(self._kernel.call(key, count == 1, self._space, cells, batch, lists, share, shares))

    @cached_property
    def _pilot(self) -> Cells:
        return self._builder.pilot()

    def _is_worth_guessing(self, needed: int) -> bool:
        """A home cell gives a good first bound too, the more so the more cells there are."""
        return (
            needed >= FEWEST_FOR_A_PILOT + len(self._cells.centres) // 2
            and 2 * PILOT_STRIDE * _pilot_rank(needed) <= self.size
        )

    def _guesses(self, queries: Array, embedded: Array, needed: int) -> Array:
        """Distances that all but surely reach enough rows. Far fewer rows then pass the filter early on."""
        nearest = Nearest.empty(len(queries), _pilot_rank(needed), NOT_STORED)
        self._pass(self._pilot, embedded, self._shortlists(queries, nearest, 0.0))
        return nearest.distances[:, -1]

    def search(self, queries: Queries, count: int, collector: Collector, n_jobs: int | None, report: Report) -> None:
        """With too few queries to fill a tile on each thread, the threads split the rows instead."""
        threads = thread_count(n_jobs, TILE_QUERIES * self.cost(collector) / 2)
        if threads == 1 or count > TILE_QUERIES * (threads - 1) or not isinstance(collector, Nearest):
            return super().search(queries, count, collector, n_jobs, report)
        block, k = queries(slice(0, count)), collector.rows.shape[1]

        def search_share(share: int, report: Report) -> tuple[Array, Array, int]:
            # A share may hold fewer than k rows. What it leaves unfilled sorts last.
            part = Nearest(np.full((count, k), np.inf), np.full((count, k), len(self._points)), collector.first_row)
            self.search_block(block, part, lambda _: None, share, threads)
            return part.distances, part.rows, 0

        merge_nearest(run(search_share, range(threads), threads, report), collector.distances, collector.rows)
        report(count)
