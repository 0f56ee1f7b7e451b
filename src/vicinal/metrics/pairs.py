"""The operands of a distance: one stored row and a query, or a block of rows and a query.

A metric is written once, against `pair.total(terms)`, and gives a number for a row or a vector for a block. Both kinds
of pair put axis j into partial sum j mod 8 and add the partial sums in order, so they agree in every bit.
"""

import numpy as np

from vicinal.runtime.arrays import Array, for_kernels, read_only
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.memory import load, load_first, spread
from vicinal.runtime.pointers import Pointer, pointer, prefetch
from vicinal.runtime.target import HAS_AVX512
from vicinal.runtime.vectors import (
    Vector,
    full,
    lane_numbers,
    largest_lane,
    maximum,
    minimum,
    reinterpret,
    sum_in_order,
    tile,
    where,
    widen,
)

PARTIAL_SUMS = 8
BLOCK = 16  # rows in a block, which is stored axis by axis
TILE = 4 if HAS_AVX512 else 2  # queries whose sums with a block fit in the registers


class Terms:
    """A sum with one term for each axis. A term that is a tile makes several sums in one pass."""

    def zero(self, zeros: Vector) -> Vector:
        return zeros

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        raise NotImplementedError

    def add(self, total: Vector, term: Vector) -> Vector:
        return total + term

    def add_lanes(self, total: Vector) -> float:
        return sum_in_order(total)


class Pair:
    x: Pointer
    y: Pointer
    width: int

    def stored(self, axis: int) -> Vector:
        """The stored side's value on one axis."""
        return widen(load(self.x + axis * BLOCK, BLOCK))

    def pick(self, values: Pointer, axis: int) -> Vector:
        """Inside a term: its share of per-axis values, which are padded to a multiple of `PARTIAL_SUMS`."""
        return values[axis]

    def extent(self, x: Vector, y: Vector, axis: int) -> tuple[Vector, Vector]:
        """Inside a term: the lower of its values, and the higher. A box takes its side that is not x."""
        return minimum(x, y), maximum(x, y)

    def total(self, terms: Terms) -> Vector:
        """Axis after axis. Beyond `PARTIAL_SUMS` axes this is not the fixed order, and is good only for bounds."""
        total = terms.zero(full(0.0, BLOCK))
        for axis in range(self.width):
            total = terms.add(total, self.term(terms, axis))
        return total

    def term(self, terms: Terms, axis: int) -> Vector:
        return terms.term(self.stored(axis), full(self.y[axis], BLOCK), self, axis)


@record
class RoughPair(Pair):
    """A block, summed the quick way."""

    x: Pointer
    y: Pointer
    width: int


class _InFixedOrder(Pair):
    def zeros(self) -> Vector:
        return full(0.0, BLOCK)

    def total(self, terms: Terms) -> Vector:
        total = terms.zero(self.zeros())
        for first in range(minimum(self.width, PARTIAL_SUMS)):
            partial = self.term(terms, first)
            for step in range(1, (self.width - first + PARTIAL_SUMS - 1) >> 3):
                partial = terms.add(partial, self.term(terms, first + step * PARTIAL_SUMS))
            total = terms.add(total, partial)
        return total


@record
class BlockPair(_InFixedOrder):
    x: Pointer
    y: Pointer
    width: int


@record
class TilePair(_InFixedOrder):
    """A block, and `TILE` queries picked from the rows of `y`. It gives a tile, so its terms must not be tiles."""

    x: Pointer
    y: Pointer
    width: int
    picks: Pointer

    def queries(self, axis: int) -> Vector:
        return spread(self.y + axis, self.picks, self.width, BLOCK, TILE)

    def zeros(self) -> Vector:
        return reinterpret(reinterpret(self.queries(0), np.int64) & 0, np.float64)

    def term(self, terms: Terms, axis: int) -> Vector:
        return terms.term(self.stored(axis), self.queries(axis), self, axis)


class _Boxes(Pair):
    """A block of boxes: lower corners, then upper ones."""

    def sides(self, axis: int) -> tuple[Vector, Vector]:
        low = load(self.x + axis * BLOCK, BLOCK)
        high = load(self.x + (self.width + axis) * BLOCK, BLOCK)
        return widen(low), widen(high)

    def nearest(self, axis: int) -> Vector:
        low, high = self.sides(axis)
        return maximum(minimum(high, self.y[axis]), low)

    def farthest(self, axis: int) -> Vector:
        low, high = self.sides(axis)
        return where(high - self.y[axis] > self.y[axis] - low, high, low)


@record
class BoxPair(_Boxes):
    """Each box stands for its point nearest to the query."""

    x: Pointer
    y: Pointer
    width: int

    def stored(self, axis: int) -> Vector:
        return self.nearest(axis)

    def extent(self, x: Vector, y: Vector, axis: int) -> tuple[Vector, Vector]:
        opposite = self.farthest(axis)
        return minimum(opposite, y), maximum(opposite, y)


@record
class FarCornerPair(_Boxes):
    """Each box stands for its corner farthest from the query."""

    x: Pointer
    y: Pointer
    width: int

    def stored(self, axis: int) -> Vector:
        return self.farthest(axis)

    def extent(self, x: Vector, y: Vector, axis: int) -> tuple[Vector, Vector]:
        opposite = self.nearest(axis)
        return minimum(opposite, y), maximum(opposite, y)


@record
class TwoBoxesPair(Pair):
    """A block of boxes or of points, and one lane of a block of boxes. Each stands for its point nearest the other."""

    x: Pointer
    y: Pointer
    width: int
    upper: int  # axes from the lower corners of x to the upper ones: 0 for points

    def sides(self, axis: int) -> tuple[Vector, Vector, float, float]:
        low = self.stored(axis)
        high = self.stored(self.upper + axis)
        return low, high, widen(self.y[axis * BLOCK]), widen(self.y[(self.width + axis) * BLOCK])

    def extent(self, x: Vector, y: Vector, axis: int) -> tuple[Vector, Vector]:
        low, high, own_low, own_high = self.sides(axis)
        return minimum(low, own_low), maximum(high, own_high)

    def term(self, terms: Terms, axis: int) -> Vector:
        low, high, own_low, own_high = self.sides(axis)
        nearest = maximum(minimum(high, own_low), low)
        return terms.term(nearest, maximum(minimum(nearest, own_high), own_low), self, axis)


class _Row(Pair):
    def look_ahead(self, axis: int) -> None:
        pass

    def stored(self, axis: int) -> float:
        return widen(self.x[axis])

    def pick(self, values: Pointer, axis: int) -> Vector:
        return load(values + axis, PARTIAL_SUMS)

    def total(self, terms: Terms) -> float:
        total = terms.zero(full(0.0, PARTIAL_SUMS))
        whole, left = self.width & -PARTIAL_SUMS, self.width & (PARTIAL_SUMS - 1)
        for axis in range(0, whole, PARTIAL_SUMS):
            self.look_ahead(axis)
            x, y = load(self.x + axis, PARTIAL_SUMS), load(self.y + axis, PARTIAL_SUMS)
            total = terms.add(total, terms.term(widen(x), widen(y), self, axis))
        if left:
            self.look_ahead(self.width - 1)
            x, y = load_first(self.x + whole, PARTIAL_SUMS, left), load_first(self.y + whole, PARTIAL_SUMS, left)
            term = terms.term(widen(x), widen(y), self, whole)
            total = terms.add(total, where(lane_numbers(PARTIAL_SUMS) < left, term, 0.0))
        return terms.add_lanes(total)


@record
class RowPair(_Row):
    x: Pointer
    y: Pointer
    width: int


@record
class FetchingPair(_Row):
    """Fetches an upcoming row from memory while this one is measured."""

    x: Pointer
    y: Pointer
    width: int
    upcoming: Pointer

    def look_ahead(self, axis: int) -> None:
        prefetch(self.upcoming + axis)


@record
class SparsePair(Pair):
    """Two sparse rows with sorted columns. Axes that neither has are skipped, so their terms must be zero."""

    x: Pointer
    x_columns: Pointer
    x_count: int
    y: Pointer
    y_columns: Pointer
    y_count: int

    def total(self, terms: Terms) -> float:
        total, i, j = 0.0, 0, 0
        while i < self.x_count or j < self.y_count:
            in_x = j == self.y_count or (i < self.x_count and self.x_columns[i] <= self.y_columns[j])
            in_y = i == self.x_count or (j < self.y_count and self.y_columns[j] <= self.x_columns[i])
            total = terms.add(total, terms.term(self.x[i] if in_x else 0.0, self.y[j] if in_y else 0.0, self, 0))
            i, j = i + in_x, j + in_y
        return total


class Change:
    """A change to a pair's values, made on the way into each term."""

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, Vector]:
        raise NotImplementedError


@record
class _ChangedTerms(Terms):
    terms: Terms
    change: Change

    def zero(self, zeros: Vector) -> Vector:
        return self.terms.zero(zeros)

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        a, b = self.change.apply(x, y, pair, axis)
        return self.terms.term(a, b, pair, axis)

    def add(self, total: Vector, term: Vector) -> Vector:
        return self.terms.add(total, term)

    def add_lanes(self, total: Vector) -> float:
        return self.terms.add_lanes(total)


@record
class ChangedPair(Pair):
    pair: Pair
    change: Change

    def stored(self, axis: int) -> Vector:
        """For changes that treat each side alone."""
        return self.change.apply(self.pair.stored(axis), 0.0, self.pair, axis)[0]

    def total(self, terms: Terms) -> Vector:
        return self.pair.total(_ChangedTerms(terms, self.change))


class Peak(Terms):
    """The largest term in place of the sum."""

    def add(self, total: Vector, term: Vector) -> Vector:
        return maximum(term, total)

    def add_lanes(self, total: Vector) -> float:
        return largest_lane(total)


@record
class Sums(Terms):
    """The sum of the stored row's values, and that of the query's."""

    def zero(self, zeros: Vector) -> Vector:
        return tile((zeros, zeros))

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return tile((x, y))


@record
class Dot(Terms):
    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return x * y


class Products(Terms):
    """The sums of x·y, x·x and y·y."""

    def product(self, a: Vector, b: Vector) -> Vector:
        return a * b

    def zero(self, zeros: Vector) -> Vector:
        return tile((zeros, zeros, zeros))

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return tile((self.product(x, y), self.product(x, x), self.product(y, y)))


@kernel
def _read_lanes(blocks: Array, positions: Array, rows: Array) -> None:
    for entry in range(len(positions)):
        lane = pointer(blocks, positions[entry] // BLOCK) + positions[entry] % BLOCK
        for axis in range(rows.shape[1]):
            pointer(rows, entry)[axis] = lane[axis * BLOCK]


def rows_in_blocks(blocks: Array, positions: Array) -> Array:
    """A copy of the rows at some positions of an array of blocks."""
    rows = np.empty((len(positions), blocks.shape[1]), blocks.dtype)
    _read_lanes(read_only(for_kernels(blocks)), positions.astype(np.int64), for_kernels(rows))
    return rows


def padded(values: Array) -> Array:
    """Per-axis values as `Pair.pick` reads them."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % PARTIAL_SUMS)]).copy(order="C")
