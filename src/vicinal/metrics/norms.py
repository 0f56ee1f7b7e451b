"""The Minkowski family."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import Pair, Peak, Terms
from vicinal.runtime.jit import record
from vicinal.runtime.vectors import Vector, absolute, bits, minimum, power, sqrt, where

TINY_SQUARE = 2.0**-900  # below this, squares may have lost bits to underflow
MAGNIFY = 2.0**600


@record
class _MagnifiedSquares(Terms):
    factor: float

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        gap = (x - y) * self.factor
        return gap * gap


class Norm(Metric, Terms):
    obeys_triangle = fits_boxes = is_one_sum = is_symmetric = True

    def reduced_distance(self, pair: Pair) -> Vector:
        return pair.total(self)


@record
class Euclidean(Norm):
    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return (x - y) * (x - y)

    def distance_given(self, reduced: Vector, pair: Pair) -> Vector:
        if bits(reduced < TINY_SQUARE):
            return where(
                reduced < TINY_SQUARE, sqrt(pair.total(_MagnifiedSquares(MAGNIFY))) * (1 / MAGNIFY), sqrt(reduced)
            )
        return sqrt(reduced)

    def from_reduced(self, reduced: Vector) -> Vector:
        return sqrt(reduced)

    def to_reduced(self, distance: Vector) -> Vector:
        return distance * distance


@record
class SquaredEuclidean(Metric):
    is_one_sum = is_symmetric = True

    def reduced_distance(self, pair: Pair) -> Vector:
        return pair.total(Euclidean())

    def reach(self, distance: float) -> float:
        return sqrt(distance + TINY_SQUARE)

    @property
    def space(self) -> Metric:
        return Euclidean()


class _Gaps(Norm):
    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return absolute(x - y)


@record
class Manhattan(_Gaps):
    pass


@record
class Chebyshev(Peak, _Gaps):
    pass


@record
class _Powers(Terms):
    scale: Vector
    p: float

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        gap, halves = absolute(x - y) / self.scale, np.int64(minimum(2 * self.p, 64.0))
        if halves != 2 * self.p:
            return power(gap, self.p)
        result = sqrt(gap) if halves & 1 else gap  # `power` is scalar: multiply where that will do
        for _ in range((halves - 1) >> 1):
            result = result * gap
        return result


@record
class Minkowski(Metric):
    """Any p > 0. For p ≥ 1 the nearest of the three plain norms filters, stretched by Hölder's inequality."""

    p: float
    stretch: float
    is_symmetric = True

    @staticmethod
    def of(p: float, width: int) -> Metric:
        plain = {1: Manhattan(), 2: Euclidean(), np.inf: Chebyshev()}
        space_p = 1 if p < 2 else 2 if p <= 4 else p
        return plain.get(p, Minkowski(p, float(width ** max(0, 1 / space_p - 1 / p))))

    def reduced_distance(self, pair: Pair) -> Vector:
        largest = pair.total(Chebyshev())
        scale = where(largest > 0, largest, 1.0)  # powers of gaps up to 1 cannot overflow
        return largest * power(pair.total(_Powers(scale, self.p)), 1 / self.p)

    def reach(self, distance: float) -> float:
        return distance * self.stretch

    @property
    def effort(self) -> float:
        return 8 if (2 * self.p).is_integer() and self.p <= 32 else 150

    @property
    def space(self) -> Metric:
        return self if self.p < 1 else Manhattan() if self.p < 2 else Euclidean() if self.p <= 4 else Chebyshev()
