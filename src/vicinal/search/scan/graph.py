"""Scoring each pair once, where the queries are the stored rows.

The segments are dealt out to waves. The rows of a wave search their own wave and the earlier ones. A key bounds the
distance both ways, so it also shows which of the earlier rows may want the query. Those pairs are measured, and handed
to the collector late. A wave is like a random sample, so on average a row has to be handed no more rows than it keeps.
"""

import numpy as np

from vicinal.runtime.arrays import Array, aligned_empty, read_only
from vicinal.runtime.jit import changed, kernel, record
from vicinal.runtime.memory import load
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import Lock
from vicinal.runtime.vectors import bits, full, lowest_bit, minimum
from vicinal.search.base import Block
from vicinal.search.candidates import CandidateLists, Candidates
from vicinal.search.collectors import Collector
from vicinal.search.points import Formula
from vicinal.search.scan.cells import Cells
from vicinal.search.scan.filters.base import KEY_LANES, ROW_TERMS, SEGMENT_ROWS, Filter
from vicinal.search.scan.rerank import padded_reach
from vicinal.search.selector import Selector

FEWEST_WAVES = 4
MOST_WAVES = 16  # each scores its own pairs twice
MOST_POSTED = 2**15  # pairs that wait to be measured, and one segment's more


@record
class Outbox:
    """What the rows of earlier waves still want, which is NaN for the others, and the pairs that may serve them."""

    cutoffs: Array  # at each position
    segment_reaches: Array
    cell_reaches: Array
    pairs: Array  # of a query and a row
    count: Array

    def segment_reach(self, segment: int) -> float:
        return pointer(self.segment_reaches, segment)[0] if len(self.pairs) else np.nan

    def cell_reach(self, cell: int) -> float:
        return pointer(self.cell_reaches, cell)[0] if len(self.pairs) else np.nan

    def is_full(self) -> bool:
        return self.count[0] >= MOST_POSTED

    def post(self, query: int, keys: Pointer, rows: Pointer, start: int, size: int, offset: float) -> None:
        cutoffs = pointer(self.cutoffs, start)
        limit = np.float32(-offset)  # rounding both sides to float32 keeps their order
        lowest = full(np.float32(np.inf), KEY_LANES)
        for block in range(0, size, KEY_LANES):
            lowest = minimum(load(keys + block, KEY_LANES) - load(cutoffs + block, KEY_LANES), lowest)
        if not bits(lowest <= limit):
            return
        for block in range(0, size, KEY_LANES):
            lanes = bits(load(keys + block, KEY_LANES) - load(cutoffs + block, KEY_LANES) <= limit)
            while lanes:
                pair = pointer(self.pairs, self.count[0])
                pair[0] = query
                pair[1] = rows[block + lowest_bit(lanes)]
                self.count[0] += 1
                lanes &= lanes - 1


NO_OUTBOX = Outbox(np.empty(0, np.float32), np.empty(0), np.empty(0), np.empty((0, 2), np.int32), np.zeros(1, np.int64))


@kernel
def _find_limits(filter: Filter, formula: Formula, slack: float, bounds: Array, reaches: Array, cutoffs: Array) -> None:
    for position in range(len(bounds)):
        reaches[position] = padded_reach(formula, bounds[position], slack)
        cutoffs[position] = filter.cutoff(reaches[position])


@kernel
def _measure(formula: Formula, queries: Array, pairs: Array, ends: Array, lists: CandidateLists) -> None:
    """Sort the pairs' rows by query, and measure them. `ends` starts as zeros."""
    found = lists.get(0)
    for pair in range(len(pairs)):
        pointer(ends, pairs[pair, 0])[0] += 1
    start = 0
    for query in range(len(ends)):
        start += ends[query]
        ends[query] = start - ends[query]
    for pair in range(len(pairs)):
        end = pointer(ends, pairs[pair, 0])
        found.rows[end[0]] = pairs[pair, 1]
        end[0] += 1
    start = 0
    for query in range(len(ends)):
        formula.measure(pointer(queries, query), found.after(start), ends[query] - start)
        start = ends[query]


@kernel
def _hand_over(
    collector: Collector, selector: Selector, numbers: Array, ends: Array, lists: CandidateLists, bounds: Array
) -> None:
    """Each row that a query has found takes that query."""
    found = lists.get(0)
    sender = Candidates(scratch(np.float64, 1), scratch(np.int32, 1))
    start = 0
    for query in range(len(ends)):
        for entry in range(start, ends[query]):
            row = int(found.rows[entry])
            bound = pointer(bounds, row)
            sender.put(0, found.keys[entry], numbers[query])
            if found.keys[entry] <= bound[0] and selector.admit(row, sender, 1):
                bound[0] = collector.take_late(row, found.keys[entry], numbers[query], bound[0])
        start = ends[query]


class Graph:
    """What all threads know of the rows that have been searched."""

    def __init__(self, cells: Cells, filter: Filter, formula: Formula, slack: float, size: int) -> None:
        self.slack = slack
        self.bounds = np.full(size, -np.inf)
        self._cells = cells
        self._filter = filter
        self._formula = formula
        self._is_padding = np.isnan(cells.terms.reshape(-1, ROW_TERMS, KEY_LANES)[:, 0]).ravel()
        self._limits = NO_OUTBOX
        self._lock = Lock()

    def begin_wave(self, wave: int, waves: int) -> Array:
        """Returns its rows."""
        cells = self._cells
        reaches = np.empty(len(cells.rows))
        cutoffs = np.empty(len(cells.rows))
        bounds = np.where(self._is_padding, -np.inf, self.bounds[cells.rows])
        _find_limits(self._filter, self._formula, self.slack, bounds, reaches, cutoffs)
        rounded_up = aligned_empty(len(cutoffs), np.float32)
        with np.errstate(over="ignore"):
            np.nextafter(cutoffs.astype(np.float32), np.inf, out=rounded_up)
        segment_reaches = np.fmax.reduceat(reaches, cells.starts[:-1])
        cell_reaches = np.full(len(cells.radii), np.nan)
        np.fmax.at(cell_reaches, cells.owners, segment_reaches)
        self._limits = changed(
            NO_OUTBOX, cutoffs=rounded_up, segment_reaches=segment_reaches, cell_reaches=cell_reaches
        )
        is_in_wave = np.repeat(np.arange(len(cells.owners)) % waves == wave, np.diff(cells.starts))
        return cells.rows[is_in_wave & ~self._is_padding].astype(np.int64)

    def outbox(self, queries: int) -> Outbox:
        pairs = np.empty((MOST_POSTED + queries * SEGMENT_ROWS, 2), np.int32)
        return changed(self._limits, pairs=pairs, count=np.zeros(1, np.int64))

    def deliver(self, outbox: Outbox, block: Block) -> None:
        pairs = outbox.pairs[: outbox.count[0]]
        ends = np.zeros(len(block.numbers), np.int64)
        lists = CandidateLists.empty(1, len(pairs) + 1)
        _measure(self._formula, read_only(block.queries), pairs, ends, lists)
        with self._lock:
            _hand_over(block.collector, block.selector, block.numbers, ends, lists, self.bounds)
        outbox.count[0] = 0
