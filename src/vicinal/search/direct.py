"""Searching by looking at every row: for a few queries or a few rows, and where no filter helps."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.unfiltered import Function
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.memory import load_first
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK, split
from vicinal.runtime.vectors import bits, count_bits, full, lane_numbers, maximum, minimum, smallest_lane, where
from vicinal.search import costs
from vicinal.search.base import WORKSPACE_BYTES, Block, Job, Search, as_queries
from vicinal.search.blocks import Blocks
from vicinal.search.candidates import LANES, Candidates
from vicinal.search.collectors import ALL, Collector
from vicinal.search.inbox import STEP, Inboxes, close_all, inbox_bytes, open_all
from vicinal.search.points import Formula, Points, formula_for
from vicinal.search.screen import HOPELESS, Screen, screen_kind

TABLE_ROWS = 1024  # the most in one table of distances
TABLE_BYTES = 2**20  # a table stays in the second-level cache, and so do its rows
TYPICAL_ROWS = 5  # whose median the screen takes for its origin
USUAL_NEIGHBOURS = 10  # within a radius
VERY_WIDE = 4096  # columns, from which many queries would crowd the cache
LARGEST_BATCH = 256  # rows that are handed on together
SWEEP_BYTES = 2**14  # rows that stay in the first-level cache while all queries pass


@inline
def _lowest(distances: Pointer, count: int) -> float:
    lowest = full(np.inf, LANES)
    for start in range(0, count, LANES):
        some = load_first(distances + start, LANES, count - start)
        lowest = where(lane_numbers(LANES) < count - start, minimum(some, lowest), lowest)
    return smallest_lane(lowest)


@kernel
def _collect(
    inboxes: Inboxes,
    bounds: Array,
    spans: Array,
    distances: Array,
    rows: Array,
    only_lowest: bool,
    most_ties: int,
    batch: int,
) -> None:
    """A query's span gives the start of its distances, the start of their rows, and their number.

    Of rows at one distance, only the first `most_ties` matter.
    """
    near = Candidates(scratch(np.float64, LARGEST_BATCH), scratch(np.int32, LARGEST_BATCH))
    for query in range(len(bounds)):
        span = pointer(spans, query)
        known = Candidates(pointer(distances, span[0]), pointer(rows, span[1]))
        count = span[2]
        bound = minimum(_lowest(known.keys, count), bounds[query]) if only_lowest else bounds[query]
        waiting = ties = 0
        for start in range(0, count, LANES):
            keys, numbers, present = known.read(start, count)
            chosen = ((keys <= bound) if ties < most_ties else (keys < bound)) & present
            if bits(chosen):
                waiting = near.put_where(waiting, keys, numbers, chosen, True)
                ties += count_bits(bits((keys == bound) & chosen))
            if waiting >= batch or (waiting and start + LANES >= count):
                tighter = inboxes.take(query, near, inboxes.admit(query, near, waiting), False)
                ties = ties if tighter == bound else 0
                bound = tighter
                waiting = 0
        bounds[query] = bound


@kernel
def _sweep(formula: Formula, inboxes: Inboxes, queries: Array, start: int, stop: int, row_bytes: int) -> None:
    some = Candidates(scratch(np.float64, STEP), scratch(np.int32, STEP))
    step = STEP if len(queries) == 1 else minimum(maximum(SWEEP_BYTES // row_bytes, 4), STEP)
    for first in range(start, stop, step):
        for query in range(len(queries)):
            count = minimum(stop - first, step)
            for entry in range(count):
                some.rows[entry] = first + entry
            count = inboxes.admit(query, some, count)
            formula.measure(pointer(queries, query), some, count)
            inboxes.take(query, some, count, False)


def _spans(rows: range, largest: int) -> list[slice]:
    return [slice(rows.start + span.start, rows.start + span.stop) for span in split(len(rows), largest, 1)]


def _usually_wanted(collector: Collector) -> int:
    return collector.wanted() if collector.wanted() < ALL else USUAL_NEIGHBOURS


def _screened_work(metric: Metric, rows: int, width: int, queries: int, collector: Collector) -> float:
    if screen_kind(metric) is None:
        return np.inf
    return costs.screened(metric, rows, width, queries, _usually_wanted(collector))


def direct_work(metric: Metric, rows: int, width: int, job: Job) -> float:
    """The nanoseconds of a whole job with nothing built."""
    shape = metric, rows, width, job.count
    return costs.DIRECT_CALL + min(costs.unscreened(*shape), _screened_work(*shape, job.collector))


class _FromTables(Search):
    """Collects from tables of distances: dense ones, or the entries of CSR arrays."""

    def __init__(self, metric: Metric, points: Points) -> None:
        self.metric = metric
        self.points = points
        self.size = len(points)

    def rows(self, chosen: slice | Array) -> Any:
        return self.points[chosen]

    def some_points(self, chosen: Array) -> Points:
        return self.points.some(chosen)

    def search_block(self, block: Block) -> float:
        count = len(block.numbers)
        inboxes = block.inboxes()
        bounds = np.empty(count)
        open_all(inboxes, bounds)
        self._fill(block, inboxes, bounds)
        close_all(inboxes, count)
        block.report(count)
        return count * self.cost(block.collector)

    def _fill(self, block: Block, inboxes: Inboxes, bounds: Array) -> None:
        raise NotImplementedError

    def _collect(self, block: Block, inboxes: Inboxes, bounds: Array, tables: Iterable[tuple[int, Any]]) -> None:
        """Each table comes after the number of its first row."""
        hides_any = block.selector.hides_any()
        only_lowest = block.collector.wanted() == 1 and not hides_any
        batch = LANES if block.collector.wanted() < ALL else LARGEST_BATCH - LANES  # a bound tightens between batches
        spans = np.zeros((len(bounds), 3), np.int64)
        for first_row, table in tables:
            if isinstance(table, np.ndarray):
                spans[:, 0] = np.arange(0, table.size, table.shape[1])
                spans[:, 2] = table.shape[1]
                entries = table.ravel(), np.arange(first_row, first_row + table.shape[1], dtype=np.int32)
                most_ties = ALL if hides_any else block.collector.most_ties()
            else:
                spans[:, 0] = spans[:, 1] = table.indptr[:-1]
                spans[:, 2] = np.diff(table.indptr)
                entries = table.data.astype(np.float64), table.indices.astype(np.int32)
                most_ties = ALL  # since its rows may come in any order
            _collect(inboxes, bounds, spans, *entries, only_lowest, most_ties, batch)
            block.report(0)


class DirectSearch(_FromTables):
    """Measures the rows where they lie: those that pass the screen, or else all, one by one or in tiles."""

    fewest_for_a_thread = 16

    def __init__(self, metric: Metric, points: Points) -> None:
        super().__init__(metric, points)
        width = points.width
        self._row_cost = costs.row_pair(metric, width)
        self._tiled_cost = costs.block_pair(metric, width)
        self._table_rows = min(self.size, TABLE_ROWS, max(LANES, TABLE_BYTES // (8 * width) & -LANES))
        self.largest_block = max(128 if width < VERY_WIDE else 32, TABLE_BYTES // (8 * (self._table_rows + width)))

    def cost(self, collector: Collector) -> float:
        return self.size * self._tiled_cost + costs.KEPT_NEIGHBOUR * collector.capacity()

    def longest_step(self, collector: Collector) -> float:
        return self._table_rows * self._row_cost

    def query_bytes(self, collector: Collector) -> int:
        return inbox_bytes(collector) + 8 * (self._table_rows + 2 * self.points.width)

    def search_some(self, block: Block) -> float:
        """For a block that was cut to suit another search."""
        spans = split(len(block.numbers), self.block_size(block.collector, WORKSPACE_BYTES // 8), 1)
        return sum(self.search_block(block.some(span)) for span in spans)

    @cached_property
    def _formula(self) -> Formula:
        return formula_for(self.metric, self.points)

    @cached_property
    def _only_blocks(self) -> Blocks:
        return Blocks(self.metric, self.points[:], 1)

    def _fill(self, block: Block, inboxes: Inboxes, bounds: Array) -> None:
        count = len(bounds)
        width = self.points.width
        rows = range(self.size * block.share // block.shares, self.size * (block.share + 1) // block.shares)
        shape = self.metric, len(rows), width, count
        if _screened_work(*shape, block.collector) < costs.unscreened(*shape):
            rows = self._screen(block, inboxes, bounds, rows)
        if costs.turning(width) < count * (self._row_cost - self._tiled_cost) and len(rows) * count > TABLE_ROWS:
            return self._collect(block, inboxes, bounds, self._tables(block, rows))
        for span in _spans(rows, self._rows_at_once(count)):
            _sweep(
                self._formula,
                inboxes,
                read_only(block.queries),
                span.start,
                span.stop,
                self.points.array.itemsize * width,
            )
            block.report(0)

    def _rows_at_once(self, queries: int) -> int:
        return int(LONGEST_TASK / 4 / queries / self._row_cost)

    def _screen(self, block: Block, inboxes: Inboxes, bounds: Array, rows: range) -> range:
        """Returns the rows that are left, if it does not rule enough out."""
        kind = screen_kind(self.metric)
        assert kind is not None
        typical = self.points[np.arange(TYPICAL_ROWS) * self.size // TYPICAL_ROWS]
        screen = Screen.of(kind, self._formula, inboxes, block.queries, bounds, typical)
        for span in _spans(rows, HOPELESS * self._rows_at_once(len(bounds))):
            stop = screen.search(self.points, span, _usually_wanted(block.collector))
            block.report(0)
            if stop < span.stop:
                return range(stop, rows.stop)
        return range(0)

    def _tables(self, block: Block, rows: range) -> Iterator[tuple[int, Array]]:
        for span in _spans(rows, self._table_rows):
            is_all = span.stop - span.start == self.size
            blocks = self._only_blocks if is_all else Blocks(self.metric, self.points[span], 1)
            table = np.empty((len(block.queries), span.stop - span.start))
            blocks.fill_table(block.queries, table)
            yield span.start, table


class CallableSearch(_FromTables):
    """Distances come from a Python function."""

    metric: Function
    single_threaded = True

    def cost(self, collector: Collector | None = None) -> float:
        return self.size * costs.PYTHON_CALL

    def query_bytes(self, collector: Collector) -> int:
        return inbox_bytes(collector) + 32 * self.size

    def _fill(self, block: Block, inboxes: Inboxes, bounds: Array) -> None:
        self._collect(block, inboxes, bounds, [(0, self.metric.table(block.queries, as_queries(self.points[:])))])

    def fill_table(self, queries: Any, table: Array, first_row: int) -> None:
        table[:] = self.metric.table(queries, as_queries(self.points[:]))


class PrecomputedSearch(_FromTables):
    """The queries are the distances."""

    def cost(self, collector: Collector) -> float:
        return self.size

    def query_bytes(self, collector: Collector) -> int:
        return inbox_bytes(collector) + 32 * self.size

    def block_size(self, collector: Collector, workspace: int) -> int:
        return min(super().block_size(collector, workspace), max(64, TABLE_BYTES // (8 * self.size)))

    def _fill(self, block: Block, inboxes: Inboxes, bounds: Array) -> None:
        self._collect(block, inboxes, bounds, [(0, block.queries)])
