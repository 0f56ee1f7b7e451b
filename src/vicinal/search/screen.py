"""A filter that needs nothing built: float32 products of the rows, where they lie, with 16 queries at a time.

A row x passes for a query q if x·q ≥ a·|x|² + b·|x| + c, where a, b and c follow from the query's bound.
The proof is in docs/exactness.md.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.norms import Euclidean
from vicinal.metrics.products import InnerProduct
from vicinal.metrics.spherical import Cosine
from vicinal.runtime.arrays import Array, aligned_empty, for_kernels, read_only
from vicinal.runtime.jit import kernel, record, subroutine
from vicinal.runtime.memory import load, load_first, spread, store, store_tile
from vicinal.runtime.pointers import Pointer, pointer, read_ahead, scratch
from vicinal.runtime.target import REGISTER_BYTES
from vicinal.runtime.vectors import (
    bits,
    convert,
    full,
    lowest_bit,
    minimum,
    multiply_add,
    sqrt,
    sum_lanes,
    where,
    widen,
)
from vicinal.search.candidates import Candidates
from vicinal.search.inbox import Inboxes
from vicinal.search.points import Formula, Points

LANES = 16  # queries
TILE_ROWS = {64: 8, 32: 6, 16: 4}[REGISTER_BYTES]
TILE_VALUES = TILE_ROWS * LANES
TWO_TILES = 2 * TILE_VALUES
RUN = 512  # axes that are summed on their own, which keeps the rounding of wide rows small
SMALLEST_SQUARE = 2.0**-100  # a point with a length outside this range always passes
LARGEST_SQUARE = 2.0**100
HOPELESS = 8  # if one in so many pairs passes, measuring all of them in tiles is quicker
FIRST_ROWS = 8 * HOPELESS  # for each one wanted: so many more are counted as seen, since the first bounds are loose
DISTANCE, ANGLE, PRODUCT = range(3)
OF_SQUARE, OF_LENGTH, CONSTANT = range(3)


def screen_kind(metric: Metric) -> int | None:
    if isinstance(metric.space, Euclidean) and not metric.moves_rows:
        return DISTANCE
    return {Cosine: ANGLE, InnerProduct: PRODUCT}.get(type(metric))


@subroutine
def _stage(point: Pointer, centre: Pointer, width: int, target: Pointer) -> np.float32:
    """Write point − centre in float32. Returns its squared length, or NaN if that is out of range."""
    squares = full(np.float32(0), LANES)
    for axis in range(0, width, LANES):
        read_ahead(point + axis)
        values = convert(widen(load_first(point + axis, LANES, width - axis)) - load(centre + axis, LANES), np.float32)
        store(target + axis, values)
        squares = multiply_add(values, values, squares)
    square = sum_lanes(squares)
    return square if SMALLEST_SQUARE <= square <= LARGEST_SQUARE else np.float32(np.nan)


@record
class Screen:
    kind: int
    formula: Formula
    inboxes: Inboxes
    queries: Array
    bounds: Array
    centre: Array  # padded to whole vectors, as the staged rows are
    staged: Array
    turned: Array  # the queries, in groups of `LANES`, axis by axis
    squares: Array  # of the queries
    terms: Array  # a, b and c, for each group

    @staticmethod
    def of(kind: int, formula: Formula, inboxes: Inboxes, queries: Array, bounds: Array, rows: Array) -> Screen:
        """`rows` are a few of those to be searched."""
        count, width = queries.shape
        groups = -(-count // LANES)
        centre = np.zeros(width + -width % LANES)
        if kind == DISTANCE:
            centre[:width] = np.sort(rows, axis=0)[len(rows) // 2]
        staged = aligned_empty(TILE_ROWS * len(centre), np.float32).reshape(TILE_ROWS, -1)
        turned = aligned_empty(groups * width * LANES, np.float32).reshape(groups, -1)
        turned[-1] = 0
        terms = np.full((groups, 3, LANES), np.nan, np.float32)
        screen = Screen(
            kind, formula, inboxes, read_only(queries), bounds, centre, staged, turned, np.empty(count), terms
        )
        _turn(screen)
        return screen

    def set_bound(self, query: int, bound: float) -> None:
        self.bounds[query] = bound
        square = self.squares[query]
        width = self.queries.shape[1]
        margin = (minimum(width, RUN) + width / LANES + 16) * 2.0**-23
        reach = self.formula.reach(bound) * (1 + ROUNDING)
        of_square = of_length = constant = 0.0
        if self.kind == DISTANCE:
            of_square = (1 - margin) / 2
            constant = (square * (1 - margin) - reach * reach * (1 + margin)) / 2
        elif self.kind == ANGLE:
            of_length = sqrt(square) * (1 - 2 * margin - bound)
        else:
            of_length = -margin * sqrt(square)
            constant = -bound - abs(bound) * margin
        terms = pointer(self.terms, query // LANES) + query % LANES
        terms[OF_SQUARE * LANES] = of_square
        terms[OF_LENGTH * LANES] = of_length
        terms[CONSTANT * LANES] = where(square == square, constant, np.nan)

    def multiply(self, group: int, members: Pointer, products: Pointer) -> None:
        staged = pointer(self.staged, 0)
        stride = self.staged.shape[1]
        turned = pointer(self.turned, group)
        width = self.queries.shape[1]
        for first in range(0, width, RUN):
            total = spread(staged + first, members, stride, LANES, TILE_ROWS) * load(turned + first * LANES, LANES)
            for axis in range(first + 1, minimum(first + RUN, width)):
                rows = spread(staged + axis, members, stride, LANES, TILE_ROWS)
                total = multiply_add(rows, load(turned + axis * LANES, LANES), total)
            if first == 0:
                store_tile(products, LANES, total)
            else:
                store_tile(products + TILE_VALUES, LANES, total)
                store(products, load(products, TILE_VALUES) + load(products + TILE_VALUES, TILE_VALUES))

    def passing(self, group: int, products: Pointer, square: np.float32, length: np.float32) -> int:
        """One bit for each query of a group. NaN rules nothing out."""
        terms = pointer(self.terms, group)
        least = multiply_add(load(terms + OF_LENGTH * LANES, LANES), length, load(terms + CONSTANT * LANES, LANES))
        least = multiply_add(load(terms + OF_SQUARE * LANES, LANES), square, least)
        present = (1 << minimum(len(self.queries) - group * LANES, LANES)) - 1
        return present & ~bits(load(products, LANES) < least)

    def offer(self, query: int, row: int, found: Candidates) -> None:
        found.put(0, 0.0, row)
        if self.inboxes.admit(query, found, 1):
            self.formula.measure(pointer(self.queries, query), found, 1)
            if found.keys[0] <= self.bounds[query]:
                bound = self.inboxes.take(query, found, 1, False)
                if bound != self.bounds[query]:
                    self.set_bound(query, bound)

    def search(self, points: Points, span: slice, wanted: int) -> int:
        """Returns the row at which it has stopped: before the end, if too many pairs have passed."""
        patience = FIRST_ROWS * wanted
        return _screen(self, read_only(for_kernels(points.array)), points.picked(), span.start, span.stop, patience)


@kernel
def _turn(screen: Screen) -> None:
    count, width = screen.queries.shape
    staged = pointer(screen.staged, 0)
    for query in range(count):
        screen.squares[query] = _stage(pointer(screen.queries, query), pointer(screen.centre, 0), width, staged)
        lane = pointer(screen.turned, query // LANES) + query % LANES
        for axis in range(width):
            lane[axis * LANES] = staged[axis]
        screen.set_bound(query, screen.bounds[query])


@kernel
def _screen(screen: Screen, points: Array, picks: Array, start: int, stop: int, patience: int) -> int:
    count, width = screen.queries.shape
    found = Candidates(scratch(np.float64, 1), scratch(np.int32, 1))
    members = scratch(np.int64, TILE_ROWS)
    squares = scratch(np.float32, TILE_ROWS)
    lengths = scratch(np.float32, TILE_ROWS)
    products = scratch(np.float32, TWO_TILES)
    passed = 0
    for first in range(start, stop, TILE_ROWS):
        if HOPELESS * passed > count * (first - start + patience):
            return first
        for member in range(TILE_ROWS):
            row = minimum(first + member, stop - 1)
            point = pointer(points, pointer(picks, row)[0] if len(picks) else row)
            members[member] = member
            squares[member] = _stage(point, pointer(screen.centre, 0), width, pointer(screen.staged, member))
            lengths[member] = sqrt(squares[member])
        for group in range(len(screen.turned)):
            screen.multiply(group, members, products)
            for member in range(minimum(stop - first, TILE_ROWS)):
                lanes = screen.passing(group, products + member * LANES, squares[member], lengths[member])
                while lanes:
                    screen.offer(group * LANES + lowest_bit(lanes), first + member, found)
                    lanes &= lanes - 1
                    passed += 1
    return stop
