"""Metrics on sets. Rows are bits, packed into int32 words, and each metric is a formula of three counts."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import Pair, Products
from vicinal.runtime.jit import inline, record
from vicinal.runtime.vectors import Vector, convert, count_bits, maximum, untile


@record
class _Ones(Products):
    def product(self, a: Vector, b: Vector) -> Vector:
        return convert(count_bits(convert(a, np.int32) & convert(b, np.int32)), np.float64)


class Boolean(Metric):
    size: float  # bits in a row
    effort = 4
    is_symmetric = True

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        """The reduced distance, given how many bits are set in both rows and in each."""
        raise NotImplementedError

    def reduced_distance(self, pair: Pair) -> Vector:
        both, x, y = untile(pair.total(_Ones()))
        return self.of_counts(both, x, y)


@inline
def _ratio(part: Vector, whole: Vector) -> Vector:
    """0 of 0 is 0."""
    return part / maximum(whole, 1.0)


@record
class Matching(Boolean):
    size: float
    obeys_triangle = True

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return (x - both) + (y - both)

    def from_reduced(self, reduced: Vector) -> Vector:
        return reduced / self.size

    def to_reduced(self, distance: Vector) -> Vector:
        return distance * self.size


@record
class Jaccard(Boolean):
    size: float
    obeys_triangle = True

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return _ratio(x + y - 2 * both, x + y - both)


@record
class Dice(Boolean):
    size: float

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return _ratio(x + y - 2 * both, x + y)


@record
class RogersTanimoto(Boolean):
    size: float
    obeys_triangle = True

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return 2 * (x + y - 2 * both) / (x + y - 2 * both + self.size)


@record
class RussellRao(Boolean):
    size: float

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return (self.size - both) / self.size


@record
class SokalSneath(Boolean):
    size: float
    obeys_triangle = True

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        return _ratio(2 * (x + y - 2 * both), 2 * (x + y - 2 * both) + both)


@record
class Yule(Boolean):
    size: float

    def of_counts(self, both: Vector, x: Vector, y: Vector) -> Vector:
        crossed = (x - both) * (y - both)
        return _ratio(2 * crossed, both * (self.size - (x + y - both)) + crossed)
