"""Sparse rows, through an inverted index: a query touches only the entries of its own columns."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from vicinal.metrics.pairs import SparsePair
from vicinal.metrics.sparse import SparseMetric
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel, record, subroutine
from vicinal.runtime.memory import load, store, store_first
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.threads import LONGEST_TASK, Report
from vicinal.runtime.vectors import bits, full, lowest_bit, reinterpret
from vicinal.search.base import Search
from vicinal.search.collectors import Collector
from vicinal.search.piles import LANES, Piles

SPARSE_TOUCH = 4  # a query that touches under a quarter of the rows lists them, to spare a pass over all


@record
class _Lines:
    """The rows, or the columns, of a sparse array."""

    offsets: Array
    indices: Array
    values: Array

    @staticmethod
    def of(array: Any, values: Array) -> "_Lines":
        return _Lines(array.indptr.astype(np.int64), array.indices.astype(np.int64), values)

    def line(self, number: int) -> tuple[Pointer, Pointer, int]:
        start, end = pointer(self.offsets, number)[0], pointer(self.offsets, number)[1]
        return pointer(self.values, start), pointer(self.indices, start), end - start


@inline
def _size(metric: SparseMetric, values: Pointer, count: int) -> float:
    total = 0.0
    for entry in range(count):
        total += metric.shared(values[entry], values[entry])
    return total


@kernel
def _measure_sizes(metric: SparseMetric, rows: _Lines, sizes: Array) -> None:
    for row in range(len(rows.offsets) - 1):
        values, _, count = rows.line(row)
        sizes[row] = _size(metric, values, count)


@record
class _Tally:
    """Rows to consider: for each, its number, its size, and its sum of terms shared with the query."""

    rows: Array
    sizes: Array
    sums: Array


@inline
def _accumulate(
    metric: SparseMetric, columns: _Lines, values: Pointer, places: Pointer, count: int, sums: Pointer
) -> int:
    """Add up each row's shared terms. Returns how many there were."""
    postings = 0
    for entry in range(count):
        stored, rows, length = columns.line(places[entry])
        value, postings = values[entry], postings + length
        for posting in range(length):
            sums[rows[posting]] += metric.shared(stored[posting], value)
    return postings


@inline
def _list_touched(columns: _Lines, places: Pointer, count: int, everyone: _Tally, touched: _Tally) -> int:
    """Move the sums that are not zero to a short tally, padded to whole vectors. Returns its length."""
    sums, listed_sums, listed_rows, listed = (
        pointer(everyone.sums, 0),
        pointer(touched.sums, 0),
        pointer(touched.rows, 0),
        0,
    )
    for entry in range(count):
        _, rows, length = columns.line(places[entry])
        for posting in range(length):
            listed_rows[listed], listed_sums[listed] = rows[posting], sums[rows[posting]]
            listed += sums[rows[posting]] != 0
            sums[rows[posting]] = 0
    for entry in range(listed):
        pointer(touched.sizes, 0)[entry] = pointer(everyone.sizes, 0)[listed_rows[entry]]
    store(listed_sums + listed, full(np.nan, LANES))
    return listed


@subroutine
def _offer(
    metric: SparseMetric,
    rows: _Lines,
    tally: _Tally,
    length: int,
    in_order: bool,
    queries: _Lines,
    query: int,
    size: float,
    collector: Collector,
    piles: Piles,
    state: tuple[int, float, int],
) -> tuple[int, float, int]:
    """Hand the collector the tally's rows that are in reach, and clear its sums. A sum of NaN is passed over."""
    (y, y_columns, y_count), (count, bound, crowded) = queries.line(query), state
    pile, spare, sums, sizes, limit = piles.get(0), piles.get(1), pointer(tally.sums, 0), pointer(tally.sizes, 0), bound
    for start in range(0, length, LANES):
        shared = load(sums + start, LANES)
        near = bits(metric.may_reach(shared, load(sizes + start, LANES), size, limit) & (shared == shared))
        if near:
            while near:
                at, near = start + lowest_bit(near), near & (near - 1)
                x, x_columns, x_count = rows.line(tally.rows[at])
                distance = metric.of_sums(
                    sums[at], sizes[at], size, SparsePair(x, x_columns, x_count, y, y_columns, y_count)
                )
                pile.put(count, distance, tally.rows[at])
                count += distance <= limit
            count, bound, crowded = collector.settle_if_crowded(query, pile, spare, count, bound, crowded)
            # Most rows can tie, by sharing nothing. Past the k-th row so far, they all lose.
            lose_ties = (
                in_order and collector.needed() and bound < np.inf and pile.rows[collector.needed() - 1] < start + LANES
            )
            limit = _just_below(bound) if lose_ties else bound
        store(sums + start, full(0.0, LANES))
    return count, bound, crowded


@kernel
def _search(
    metric: SparseMetric,
    rows: _Lines,
    columns: _Lines,
    smallest: float,
    everyone: _Tally,
    touched: _Tally,
    queries: _Lines,
    places: Array,
    collector: Collector,
    piles: Piles,
) -> None:
    row_count = len(rows.offsets) - 1
    for query in range(len(queries.offsets) - 1):
        (values, _, count), own_places = queries.line(query), pointer(places, queries.offsets[query])
        size, state, rest_matter = (
            _size(metric, values, count),
            (0, collector.first_bound(query), collector.needed()),
            True,
        )
        if (
            SPARSE_TOUCH * _accumulate(metric, columns, values, own_places, count, pointer(everyone.sums, 0))
            < row_count
        ):
            listed = _list_touched(columns, own_places, count, everyone, touched)
            state = _offer(metric, rows, touched, listed, False, queries, query, size, collector, piles, state)
            rest_matter = bits(metric.may_reach(full(0.0, LANES), full(smallest, LANES), size, state[1])) != 0
            for entry in range(listed if rest_matter else 0):
                everyone.sums[touched.rows[entry]] = np.nan
        if rest_matter:
            state = _offer(metric, rows, everyone, row_count, True, queries, query, size, collector, piles, state)
        collector.finish(query, piles.get(0), piles.get(1), state[0])


@kernel
def _tabulate(
    metric: SparseMetric, rows: _Lines, columns: _Lines, sizes: Array, queries: _Lines, places: Array, table: Array
) -> None:
    for query in range(len(table)):
        (y, y_columns, y_count), sums = queries.line(query), pointer(table, query)
        for start in range(0, table.shape[1], LANES):
            store_first(sums + start, full(0.0, LANES), table.shape[1] - start)
        _accumulate(metric, columns, y, pointer(places, queries.offsets[query]), y_count, sums)
        size = _size(metric, y, y_count)
        for row in range(table.shape[1]):
            x, x_columns, x_count = rows.line(row)
            pair = SparsePair(x, x_columns, x_count, y, y_columns, y_count)
            sums[row] = metric.of_sums(sums[row], pointer(sizes, 0)[row], size, pair)


@inline
def _just_below(value: float) -> float:
    return reinterpret(reinterpret(value, np.int64) - 1, np.float64) if value > 0 else -1.0


class InvertedIndex(Search):
    name = "brute"
    metric: SparseMetric

    def __init__(self, metric: SparseMetric, points: Any) -> None:
        self.metric, self._points, (self.size, width) = metric, points, points.shape
        self._rows = _Lines.of(points, metric.values(points))
        # Hashed features can number billions: then only columns in use get a line, and one more stands for the rest.
        self._used = np.unique(self._rows.indices) if width > 4 * points.nnz + 2**16 else None
        lines = width if self._used is None else len(self._used) + 1
        by_column = csr_array((self._rows.values, self._places(self._rows), points.indptr), (self.size, lines)).tocsc()
        self._columns = _Lines.of(by_column, by_column.data)
        self._sizes = np.full(self.size + LANES, np.nan)  # padding is never in reach
        self._numbers = np.arange(self.size, dtype=np.int32)
        _measure_sizes(metric, self._rows, self._sizes)
        self._smallest, lengths = float(self._sizes[: self.size].min()), np.diff(by_column.indptr).astype(float)
        self._cost = 1000 + self.size / 8 + 2 * np.square(lengths).sum() / self.size

    def _places(self, rows: _Lines) -> Array:
        """The line of `_columns` for each entry."""
        if self._used is None:
            return rows.indices
        places = np.searchsorted(self._used, rows.indices)
        return np.where(np.append(self._used, -1)[places] == rows.indices, places, len(self._used))

    def rows(self, chosen: slice | Array) -> Any:
        return self._points[chosen]

    def cost(self, collector: Collector | None = None) -> float:
        return self._cost

    def largest_block(self, collector: Collector, workspace: int) -> int:
        return min(2**14, int(LONGEST_TASK / self._cost))

    def search_block(self, queries: Any, collector: Collector, report: Report) -> None:
        lines, piles = _Lines.of(queries, self.metric.values(queries)), Piles.empty(2, collector.room(LANES))
        everyone, room = (
            _Tally(self._numbers, self._sizes, np.zeros(len(self._sizes))),
            self.size // SPARSE_TOUCH + LANES,
        )
        touched = _Tally(np.empty(room, np.int32), np.zeros(room), np.empty(room))
        _search(
            self.metric,
            self._rows,
            self._columns,
            self._smallest,
            everyone,
            touched,
            lines,
            self._places(lines),
            collector,
            piles,
        )
        report(queries.shape[0])

    def fill_table(self, queries: Any, table: Array, first_row: int) -> None:
        lines = _Lines.of(queries, self.metric.values(queries))
        _tabulate(self.metric, self._rows, self._columns, self._sizes, lines, self._places(lines), table)
