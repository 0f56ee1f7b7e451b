"""Measuring every pair: for `pairwise_distances`, and for metrics that nothing filters."""

from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, BlockPair
from vicinal.metrics.unfiltered import Function
from vicinal.runtime.arrays import aligned_empty
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.memory import load_first, store_first
from vicinal.runtime.pointers import Array, Pointer, pointer
from vicinal.runtime.threads import LONGEST_TASK, Report
from vicinal.runtime.vectors import bits, lane_numbers, maximum, minimum
from vicinal.search.base import Search
from vicinal.search.collectors import Collector
from vicinal.search.piles import LANES, Piles

CHUNK_VALUES = 2**12  # stored values that stay in the first-level cache while all queries pass


@kernel
def _measure_all(metric: Metric, blocks: Array, queries: Array, table: Array) -> None:
    width, count = queries.shape[1], table.shape[1]
    step = maximum(CHUNK_VALUES // (BLOCK * width), 1)
    for first in range(0, len(blocks), step):
        for query in range(len(queries)):
            for block in range(first, minimum(first + step, len(blocks))):
                distances = metric.distance(BlockPair(pointer(blocks, block), pointer(queries, query), width))
                store_first(pointer(table, query) + block * BLOCK, distances, count - block * BLOCK)


@inline
def _offer(collector: Collector, piles: Piles, query: int, distances: Pointer, rows: Pointer, size: int) -> None:
    pile, spare = piles.get(0), piles.get(1)
    count, bound, crowded = 0, collector.first_bound(query), collector.needed()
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


def collect(collector: Collector, table: Any) -> None:
    """Fill a collector from distances that are known: a dense table, or the entries of a CSR array."""
    piles = Piles.empty(2, collector.room(LANES))
    if isinstance(table, np.ndarray):
        offsets, rows = np.arange(len(table) + 1) * table.shape[1], np.arange(table.shape[1], dtype=np.int32)
        _collect(collector, piles, offsets, table.ravel(), rows, True)
    else:
        offsets, rows = table.indptr.astype(np.int64), table.indices.astype(np.int32)
        _collect(collector, piles, offsets, table.data.astype(np.float64), rows, False)


class _Tabulating(Search):
    name = "brute"
    pair_cost: float

    def fill_table(self, queries: Any, table: Array) -> None:
        raise NotImplementedError

    def cost(self, collector: Collector | None = None) -> float:
        return self.size * self.pair_cost

    def largest_block(self, collector: Collector, workspace: int) -> int:
        return min(workspace // (32 * self.size), int(LONGEST_TASK / self.cost()))

    def search_block(self, queries: Any, collector: Collector, report: Report) -> float:
        table = np.empty((queries.shape[0], self.size))
        self.fill_table(queries, table)
        collect(collector, table)
        report(len(table))
        return len(table) * self.cost()


class Exhaustive(_Tabulating):
    def __init__(self, metric: Metric, points: Array) -> None:
        (self.size, width), whole = points.shape, len(points) // BLOCK
        self.metric, self.pair_cost = metric, 1 + width / 8
        blocks = aligned_empty(-(-self.size // BLOCK) * width * BLOCK, points.dtype).reshape(-1, width, BLOCK)
        lanes = blocks.transpose(0, 2, 1)
        lanes[:whole], lanes[whole:] = points[: whole * BLOCK].reshape(whole, BLOCK, width), points[-1]
        lanes[whole:, : self.size % BLOCK] = points[whole * BLOCK :]
        self._blocks = blocks

    def rows(self, chosen: slice | Array) -> Array:
        rows = np.arange(*chosen.indices(self.size)) if isinstance(chosen, slice) else chosen
        return self._blocks[rows // BLOCK, :, rows % BLOCK]

    def fill_table(self, queries: Array, table: Array) -> None:
        _measure_all(self.metric, self._blocks, queries, table)


class Lookup(_Tabulating):
    """Distances that come from a Python function, or that the queries already are."""

    def __init__(self, metric: Metric, points: Any) -> None:
        self.metric, self._points, self.size = metric, points, points.shape[0]
        self.pair_cost, self.single_threaded = (2000, True) if isinstance(metric, Function) else (1, False)

    def rows(self, chosen: slice | Array) -> Any:
        return self._points[chosen]

    def fill_table(self, queries: Any, table: Array) -> None:
        given = isinstance(self.metric, Function) and self.metric
        table[:] = given.table(queries, self.as_queries(self._points)) if given else queries

    def search_block(self, queries: Any, collector: Collector, report: Report) -> float:
        if isinstance(self.metric, Function):
            return super().search_block(queries, collector, report)
        collect(collector, queries)
        report(queries.shape[0])
        return 0.0
