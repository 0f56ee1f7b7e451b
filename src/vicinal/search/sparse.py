"""Sparse rows, through an inverted index: a query touches only the entries of its own columns."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from vicinal.metrics.pairs import SparsePair
from vicinal.metrics.sparse import SparseMetric
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel, record, subroutine
from vicinal.runtime.memory import load, store, store_first
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK
from vicinal.runtime.vectors import bits, full, lowest_bit, reinterpret
from vicinal.search import costs
from vicinal.search.base import Block, Search
from vicinal.search.candidates import LANES, Candidates
from vicinal.search.collectors import ALL, Collector
from vicinal.search.costs import SPARSE_ENTRY, SPARSE_ROW
from vicinal.search.inbox import Inboxes

FEW_TOUCHED = 4  # a query that touches under a quarter of the rows lists them, to spare a pass over all
BUDGET = LONGEST_TASK / 4


@record
class _Line:
    values: Pointer
    indices: Pointer
    count: int


@record
class _Lines:
    """The rows, or the columns, of a sparse array."""

    offsets: Array
    indices: Array
    values: Array

    @staticmethod
    def of(array: Any, values: Array) -> _Lines:
        return _Lines(array.indptr.astype(np.int64), array.indices.astype(np.int64), values)

    def count(self) -> int:
        return len(self.offsets) - 1

    def line(self, number: int) -> _Line:
        span = pointer(self.offsets, number)
        return _Line(pointer(self.values, span[0]), pointer(self.indices, span[0]), span[1] - span[0])


@record
class _Postings:
    """What is built."""

    metric: SparseMetric
    rows: _Lines
    columns: _Lines
    sizes: Array  # of the rows, padded with NaN
    smallest: float
    longest: int  # row, in entries

    def distance(self, row: int, shared: float, query: _Line, query_size: float) -> float:
        stored = self.rows.line(row)
        pair = SparsePair(stored.values, stored.indices, stored.count, query.values, query.indices, query.count)
        return self.metric.of_sums(shared, pointer(self.sizes, row)[0], query_size, pair)

    def accumulate(self, query: _Line, places: Pointer, sums: Pointer) -> int:
        """Add up the terms that each row shares with a query. Returns how many there were."""
        terms = 0
        for entry in range(query.count):
            column = self.columns.line(places[entry])
            value = query.values[entry]
            terms += column.count
            for posting in range(column.count):
                sums[column.indices[posting]] += self.metric.shared(column.values[posting], value)
        return terms


@inline
def _size(metric: SparseMetric, line: _Line) -> float:
    total = 0.0
    for entry in range(line.count):
        total += metric.shared(line.values[entry], line.values[entry])
    return total


@kernel
def _measure_sizes(metric: SparseMetric, rows: _Lines, sizes: Array) -> None:
    for row in range(rows.count()):
        sizes[row] = _size(metric, rows.line(row))


@record
class _Tally:
    """Rows to consider: for each, its number, its size, and its sum of terms shared with the query."""

    rows: Array
    sizes: Array
    sums: Array


@record
class _Query:
    inboxes: Inboxes
    number: int
    line: _Line
    size: float
    rounding: float  # kept small, since one large column makes large sums of rows that lie close


@inline
def _list_touched(columns: _Lines, places: Pointer, count: int, everyone: _Tally, touched: _Tally) -> int:
    """Move the sums that are not zero to a short tally, padded to whole vectors. Returns its length."""
    sums = pointer(everyone.sums, 0)
    listed_sums = pointer(touched.sums, 0)
    listed_rows = pointer(touched.rows, 0)
    listed = 0
    for entry in range(count):
        column = columns.line(places[entry])
        for posting in range(column.count):
            row = column.indices[posting]
            listed_rows[listed] = row
            listed_sums[listed] = sums[row]
            listed += sums[row] != 0
            sums[row] = 0
    for entry in range(listed):
        pointer(touched.sizes, 0)[entry] = pointer(everyone.sizes, 0)[listed_rows[entry]]
    store(listed_sums + listed, full(np.nan, LANES))
    return listed


@inline
def _just_below(value: float) -> float:
    if value == 0:
        return -5e-324
    return reinterpret(reinterpret(value, np.int64) + (-1 if value > 0 else 1), np.float64)


@subroutine
def _offer(postings: _Postings, tally: _Tally, length: int, query: _Query, bound: float, most_ties: int) -> Any:
    """Hand on the tally's rows that are in reach, and clear its sums. Returns the bound, and the rows measured.

    A sum of NaN is passed over. Most rows can tie, by sharing nothing: after `most_ties` of them, the rest lose.
    """
    near = Candidates(scratch(np.float64, LANES), scratch(np.int32, LANES))
    sums = pointer(tally.sums, 0)
    limit = bound
    ties = measured = 0
    for start in range(0, length, LANES):
        shared = load(sums + start, LANES)
        sizes = load(pointer(tally.sizes, start), LANES)
        lanes = bits(postings.metric.may_reach(shared, sizes, query.size, limit, query.rounding) & (shared == shared))
        count = 0
        while lanes:
            at = start + lowest_bit(lanes)
            lanes &= lanes - 1
            row = pointer(tally.rows, at)[0]
            near.put(count, postings.distance(row, sums[at], query.line, query.size), row)
            count += near.keys[count] <= limit
            measured += 1
        if count:
            count = query.inboxes.admit(query.number, near, count)
            before = bound
            bound = query.inboxes.take(query.number, near, count, False)
            ties = ties if bound == before else 0
            for entry in range(count):
                ties += near.keys[entry] == bound
            limit = _just_below(bound) if ties >= most_ties else bound
        store(sums + start, full(0.0, LANES))
    return bound, measured


@record
class _SparseBatch:
    queries: _Lines
    places: Array  # the line of the columns for each of the queries' entries
    everyone: _Tally
    touched: _Tally
    most_ties: int


@kernel
def _search(postings: _Postings, batch: _SparseBatch, inboxes: Inboxes, done: int) -> int:
    """Go on with the queries until the budget is spent. Returns how many are done."""
    row_count = postings.rows.count()
    row_length = len(postings.rows.values) / row_count
    work = 0.0
    while done < batch.queries.count() and work < BUDGET:
        line = batch.queries.line(done)
        places = pointer(batch.places, batch.queries.offsets[done])
        rounding = (postings.longest + line.count + 16) * 2.0**-51
        query = _Query(inboxes, done, line, _size(postings.metric, line), rounding)
        bound = inboxes.open(done, np.inf)
        terms = postings.accumulate(line, places, pointer(batch.everyone.sums, 0))
        rest_matter = True
        measured = 0
        if FEW_TOUCHED * terms < row_count:
            listed = _list_touched(postings.columns, places, line.count, batch.everyone, batch.touched)
            bound, measured = _offer(postings, batch.touched, listed, query, bound, ALL)  # these are in no order
            smallest = full(postings.smallest, LANES)
            rest_matter = bits(postings.metric.may_reach(full(0.0, LANES), smallest, query.size, bound, rounding)) != 0
            for entry in range(listed if rest_matter else 0):
                batch.everyone.sums[batch.touched.rows[entry]] = np.nan
        if rest_matter:
            measured += _offer(postings, batch.everyone, row_count, query, bound, batch.most_ties)[1]
        inboxes.close(done)
        work += SPARSE_ENTRY * (terms + measured * (row_length + line.count)) + SPARSE_ROW * row_count * rest_matter
        done += 1
    return done


@kernel
def _tabulate(postings: _Postings, queries: _Lines, places: Array, table: Array) -> None:
    for number in range(len(table)):
        query = queries.line(number)
        sums = pointer(table, number)
        for start in range(0, table.shape[1], LANES):
            store_first(sums + start, full(0.0, LANES), table.shape[1] - start)
        postings.accumulate(query, pointer(places, queries.offsets[number]), sums)
        size = _size(postings.metric, query)
        for row in range(table.shape[1]):
            sums[row] = postings.distance(row, sums[row], query, size)


class InvertedIndex(Search):
    metric: SparseMetric

    def __init__(self, metric: SparseMetric, points: Any) -> None:
        self.metric = metric
        self._points = points
        self.size, width = points.shape
        rows = _Lines.of(points, metric.values(points))
        # Hashed features can number billions: then only columns in use get a line, and one more stands for the rest.
        self._used = np.unique(rows.indices) if width > 4 * points.nnz + 2**16 else None
        lines = width if self._used is None else len(self._used) + 1
        by_column = csr_array((rows.values, self._places(rows), points.indptr), (self.size, lines)).tocsc()
        sizes = np.full(self.size + LANES, np.nan)  # padding is never in reach
        _measure_sizes(metric, rows, sizes)
        columns = _Lines.of(by_column, by_column.data)
        longest = int(np.diff(rows.offsets).max())
        self._postings = _Postings(metric, rows, columns, sizes, float(sizes[:-LANES].min()), longest)
        self._numbers = np.arange(self.size, dtype=np.int32)
        terms = np.square(np.diff(by_column.indptr), dtype=np.float64).sum() / self.size
        self._cost = costs.SPARSE_QUERY + SPARSE_ROW * self.size + SPARSE_ENTRY * terms

    def _places(self, rows: _Lines) -> Array:
        """The line of the columns for each entry."""
        if self._used is None:
            return rows.indices
        places = np.searchsorted(self._used, rows.indices)
        return np.where(np.append(self._used, -1)[places] == rows.indices, places, len(self._used))

    def rows(self, chosen: slice | Array) -> Any:
        return self._points[chosen]

    def cost(self, collector: Collector | None = None) -> float:
        return self._cost

    def search_block(self, block: Block) -> float:
        queries = _Lines.of(block.queries, self.metric.values(block.queries))
        sizes = self._postings.sizes
        everyone = _Tally(self._numbers, sizes, np.zeros(len(sizes)))
        most_touched = self.size // FEW_TOUCHED + LANES
        touched = _Tally(np.empty(most_touched, np.int32), np.zeros(most_touched), np.empty(most_touched))
        batch = _SparseBatch(queries, self._places(queries), everyone, touched, block.collector.most_ties())
        inboxes = block.inboxes()
        done = 0
        while done < queries.count():
            before = done
            done = _search(self._postings, batch, inboxes, done)
            block.report(done - before)
        return done * self._cost

    def fill_table(self, queries: Any, table: Array, first_row: int) -> None:
        lines = _Lines.of(queries, self.metric.values(queries))
        _tabulate(self._postings, lines, self._places(lines), table)
