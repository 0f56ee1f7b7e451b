"""The operands of a distance: one stored row and a query, or a block of rows and a query.

A metric is written once, against `pair.total(terms)`, and gives a number for a row or a vector for a block. Both kinds
of pair put axis j into partial sum j mod 8 and add the partial sums in order, so they agree in every bit.
"""

import numpy as np

from vicinal.runtime.jit import record
from vicinal.runtime.memory import load, load_first
from vicinal.runtime.pointers import Pointer
from vicinal.runtime.vectors import Vector, convert, full, lane_numbers, maximum, minimum, sum_in_order, where

PARTIAL_SUMS = 8
BLOCK = 16  # rows in a block, which is stored axis by axis


class Terms:
    """A sum with one term for each axis."""

    def term(self, x: Vector, y: Vector, pair: "Pair", axis: int) -> Vector:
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
        return convert(load(self.x + axis * BLOCK, BLOCK), np.float64)

    def pick(self, values: Pointer, axis: int) -> Vector:
        """Inside a term: its share of per-axis values, which are padded to a multiple of `PARTIAL_SUMS`."""
        return values[axis]

    def total(self, terms: Terms) -> Vector:
        """Axis after axis. Beyond `PARTIAL_SUMS` axes this is not the fixed order, and is good only for bounds."""
        total = full(0.0, BLOCK)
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


@record
class BlockPair(Pair):
    x: Pointer
    y: Pointer
    width: int

    def total(self, terms: Terms) -> Vector:
        total = full(0.0, BLOCK)
        for first in range(minimum(self.width, PARTIAL_SUMS)):
            partial = self.term(terms, first)
            for step in range(1, (self.width - first + PARTIAL_SUMS - 1) >> 3):
                partial = terms.add(partial, self.term(terms, first + step * PARTIAL_SUMS))
            total = terms.add(total, partial)
        return total


@record
class BoxPair(Pair):
    """A block of boxes (lower corners, then upper ones), each standing for its point nearest to the query."""

    x: Pointer
    y: Pointer
    width: int

    def stored(self, axis: int) -> Vector:
        low = convert(load(self.x + axis * BLOCK, BLOCK), np.float64)
        high = convert(load(self.x + (self.width + axis) * BLOCK, BLOCK), np.float64)
        return maximum(minimum(high, self.y[axis]), low)


@record
class RowPair(Pair):
    x: Pointer
    y: Pointer
    width: int

    def stored(self, axis: int) -> float:
        return np.float64(self.x[axis])

    def pick(self, values: Pointer, axis: int) -> Vector:
        return load(values + axis, PARTIAL_SUMS)

    def total(self, terms: Terms) -> float:
        total, whole, left = full(0.0, PARTIAL_SUMS), self.width & -PARTIAL_SUMS, self.width & (PARTIAL_SUMS - 1)
        for axis in range(0, whole, PARTIAL_SUMS):
            x, y = load(self.x + axis, PARTIAL_SUMS), load(self.y + axis, PARTIAL_SUMS)
            total = terms.add(total, terms.term(convert(x, np.float64), convert(y, np.float64), self, axis))
        if left:
            x, y = load_first(self.x + whole, PARTIAL_SUMS, left), load_first(self.y + whole, PARTIAL_SUMS, left)
            term = terms.term(convert(x, np.float64), convert(y, np.float64), self, whole)
            total = terms.add(total, where(lane_numbers(PARTIAL_SUMS) < left, term, 0.0))
        return terms.add_lanes(total)
