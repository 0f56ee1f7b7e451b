"""Searching by looking at every distance: for metrics that nothing filters, and for tables too small to need it."""

from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.unfiltered import Function
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.memory import load_first
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.threads import LONGEST_TASK, Report
from vicinal.runtime.vectors import bits, full, lane_numbers, minimum, where
from vicinal.search.base import Search
from vicinal.search.collectors import Collector
from vicinal.search.pairwise import Blocks
from vicinal.search.piles import LANES, Piles

TABLE_BYTES = 2**20  # a block's distances stay in the second-level cache, where that allows enough queries


@inline
def _offer(collector: Collector, piles: Piles, query: int, distances: Pointer, rows: Pointer, size: int) -> None:
    pile, spare = piles.get(0), piles.get(1)
    count, bound, crowded = 0, collector.first_bound(query), collector.needed()
    if collector.needed() == 1:  # the lowest of all is the final bound
        lowest = full(np.inf, LANES)
        for start in range(0, size, LANES):
            some = load_first(distances + start, LANES, size - start)
            lowest = where(lane_numbers(LANES) < size - start, minimum(some, lowest), lowest)
        bound = collector.bound_given(lowest, bound)
    for start in range(0, size, LANES):
        some = load_first(distances + start, LANES, size - start)
        near = (some <= bound) & (lane_numbers(LANES) < size - start)
        if bits(near):
            count = pile.put_where(count, some, load_first(rows + start, LANES, size - start), near)
            count, bound, crowded = collector.settle_if_crowded(query, pile, spare, count, bound, crowded)
    collector.finish(query, pile, spare, count)


@kernel
def _collect(
    collector: Collector, piles: Piles, offsets: Array, distances: Array, rows: Array, shared_rows: bool
) -> None:
    for query in range(len(offsets) - 1):
        start, size = offsets[query], offsets[query + 1] - offsets[query]
        _offer(collector, piles, query, pointer(distances, start), pointer(rows, 0 if shared_rows else start), size)


def _collect_table(collector: Collector, table: Any) -> None:
    """Fill a collector from distances that are known: a dense table, or the entries of a CSR array."""
    piles = Piles.empty(2, collector.room(LANES))
    if isinstance(table, np.ndarray):
        offsets, rows = np.arange(len(table) + 1) * table.shape[1], np.arange(table.shape[1], dtype=np.int32)
        _collect(collector, piles, offsets, table.ravel(), rows, True)
    else:
        offsets, rows = table.indptr.astype(np.int64), table.indices.astype(np.int32)
        _collect(collector, piles, offsets, table.data.astype(np.float64), rows, False)


class _FromTables(Search):
    name = "brute"
    pair_cost: float = 1

    def __init__(self, metric: Metric, points: Any) -> None:
        self.metric, self._points, (self.size, self._width) = metric, points, points.shape

    def table(self, queries: Any) -> Any:
        raise NotImplementedError

    def rows(self, chosen: slice | Array) -> Any:
        return self._points[chosen]

    def cost(self, collector: Collector | None = None) -> float:
        return self.size * self.pair_cost

    def largest_block(self, collector: Collector, workspace: int) -> int:
        in_cache = max(64, TABLE_BYTES // (8 * (self.size + self._width)))
        return min(in_cache, workspace // (32 * self.size), int(LONGEST_TASK / self.cost()))

    def search_block(self, queries: Any, collector: Collector, report: Report) -> float:
        _collect_table(collector, self.table(queries))
        report(queries.shape[0])
        return queries.shape[0] * self.cost()


class Exhaustive(_FromTables):
    def __init__(self, metric: Metric, points: Array, n_jobs: int | None) -> None:
        super().__init__(metric, Blocks(metric, points, n_jobs))
        self.pair_cost = self._points.cost() / self.size

    def table(self, queries: Array) -> Array:
        self._points.fill_table(queries, table := np.empty((len(queries), self.size)))
        return table


class Calling(_FromTables):
    """Distances come from a Python function."""

    metric: Function
    pair_cost, single_threaded = 2000, True

    def table(self, queries: Any) -> Array:
        return self.metric.table(queries, self.as_queries(self._points))

    def fill_table(self, queries: Any, table: Array, first_row: int) -> None:
        table[:] = self.table(queries)


class Given(_FromTables):
    """The queries are the distances."""

    def table(self, queries: Any) -> Any:
        return queries
