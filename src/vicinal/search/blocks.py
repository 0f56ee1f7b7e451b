"""Tables of the distance from every query to every row."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, TILE, BlockPair, Dot, Pair, RowPair, TilePair
from vicinal.metrics.spherical import Correlation, Cosine, LargestSize, cosine_from_sums
from vicinal.runtime.arrays import Array, aligned_empty, for_kernels, read_only
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.memory import load, store_first, store_tile
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import map_blocks
from vicinal.runtime.vectors import Vector, maximum, minimum, widen
from vicinal.search import costs

CHUNK_VALUES = 2**12  # stored values that stay in the first-level cache while all queries pass
TILE_VALUES = TILE * BLOCK


class _Method:
    """A way to work out a metric's distances. All give the bits of `Metric.distance`."""

    def prepare(self, x: Pointer, queries: Array, first: int, sums: Pointer) -> None:
        """Whatever is best done at once for a block and the `TILE` queries from `first` on."""

    def distances(self, pair: Pair, sums: Pointer, row: int, query: int) -> Vector:
        raise NotImplementedError


@record
class _OneByOne(_Method):
    metric: Metric

    def distances(self, pair: Pair, sums: Pointer, row: int, query: int) -> Vector:
        return self.metric.distance(pair)


class _InTiles(_Method):
    """Several queries share each load from the block."""

    def sums(self, pair: Pair) -> Vector:
        raise NotImplementedError

    def prepare(self, x: Pointer, queries: Array, first: int, sums: Pointer) -> None:
        picks = scratch(np.int64, TILE)
        for member in range(TILE):
            picks[member] = minimum(first + member, len(queries) - 1)
        store_tile(sums, BLOCK, self.sums(TilePair(x, pointer(queries, 0), queries.shape[1], picks)))


@record
class _ReducedDistances(_InTiles):
    metric: Metric

    def sums(self, pair: Pair) -> Vector:
        return self.metric.reduced_distance(pair)

    def distances(self, pair: Pair, sums: Pointer, row: int, query: int) -> Vector:
        return self.metric.distance_given(load(sums, BLOCK), pair)


@record
class _Cosines(_InTiles):
    """Each row's sum of squares is worked out once."""

    row_squares: Array
    query_squares: Array

    def sums(self, pair: Pair) -> Vector:
        return pair.total(Dot())

    def distances(self, pair: Pair, sums: Pointer, row: int, query: int) -> Vector:
        squares = load(pointer(self.row_squares, row), BLOCK)
        return cosine_from_sums(load(sums, BLOCK), squares, pointer(self.query_squares, query)[0], pair)


@kernel
def _fill(method: _Method, blocks: Array, first_block: int, queries: Array, table: Array) -> None:
    width = queries.shape[1]
    sums = scratch(np.float64, TILE_VALUES)
    step = maximum(CHUNK_VALUES // (BLOCK * width), 1)
    for chunk in range(first_block, len(blocks), step):
        for first in range(0, len(queries), TILE):
            for block in range(chunk, minimum(chunk + step, len(blocks))):
                x = pointer(blocks, block)
                row = block * BLOCK
                method.prepare(x, queries, first, sums)
                for query in range(first, minimum(first + TILE, len(queries))):
                    pair = BlockPair(x, pointer(queries, query), width)
                    distances = method.distances(pair, sums + (query - first) * BLOCK, row, query)
                    store_first(pointer(table, query) + row, distances, table.shape[1] - row)


@kernel
def _turn(rows: Array, blocks: Array) -> None:
    """Copy rows into blocks. The last row pads the last block."""
    for position in range(len(blocks) * BLOCK):
        row = pointer(rows, minimum(position, len(rows) - 1))
        lane = pointer(blocks, position // BLOCK) + (position & (BLOCK - 1))
        for axis in range(rows.shape[1]):
            lane[axis * BLOCK] = widen(row[axis])


@kernel
def _sum_squares(rows: Array, squares: Array) -> None:
    for row in range(len(rows)):
        pair = RowPair(pointer(rows, row), pointer(rows, row), rows.shape[1])
        squares[row] = pair.total(Dot())
        if squares[row] == 0 and pair.total(LargestSize(True)) == 0:
            squares[row] = 1  # which gives a zero row the same distances, by the quick way


@kernel
def _centre(metric: Correlation, rows: Array) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        values = pointer(rows, row)
        centred = metric.centred(RowPair(values, values, width))
        for axis in range(width):
            values[axis] = centred.stored(axis)


class Blocks:
    """Rows in float64, in blocks of `BLOCK` that are each stored axis by axis."""

    single_threaded = False

    def __init__(self, metric: Metric, points: Array, n_jobs: int | None) -> None:
        self._metric = metric
        self._size, self._width = points.shape
        count = -(-self._size // BLOCK)
        self._blocks = aligned_empty(count * self._width * BLOCK, np.float64).reshape(count, self._width, BLOCK)
        self._squares = np.ones(count * BLOCK) if isinstance(metric, Cosine | Correlation) else None

        def turn(some: slice) -> None:
            span = slice(some.start * BLOCK, some.stop * BLOCK)
            rows = read_only(for_kernels(self._prepared(points[span])))
            _turn(rows, self._blocks[some])
            if self._squares is not None:
                _sum_squares(rows, self._squares[span])

        map_blocks(turn, count, 4 * self._width * BLOCK, n_jobs)

    def _prepared(self, rows: Array) -> Array:
        """Correlation is the cosine distance of centred rows."""
        if isinstance(self._metric, Correlation):
            rows = rows.astype(np.float64)
            _centre(self._metric, rows)
        return rows

    def cost(self) -> float:
        """A guess at one query's nanoseconds."""
        return self._size * costs.block_pair(self._metric, self._width)

    def fill_table(self, queries: Array, table: Array, first_row: int = 0) -> None:
        """Columns before `first_row` may be left as they are."""
        queries = read_only(self._prepared(queries))
        method: _Method
        if self._squares is not None:
            method = _Cosines(self._squares, np.empty(len(queries)))
            _sum_squares(queries, method.query_squares)
        else:
            method = _ReducedDistances(self._metric) if self._metric.is_one_sum else _OneByOne(self._metric)
        _fill(method, self._blocks, first_row // BLOCK, queries, table)


@kernel
def mirror(table: Array, start: int, stop: int) -> None:
    """Fill some rows of a square table, left of the diagonal, from the columns above it."""
    for left in range(0, stop, BLOCK):
        for row in range(maximum(start, left), stop):
            for column in range(left, minimum(left + BLOCK, row)):
                pointer(table, row)[column] = pointer(table, column)[row]
