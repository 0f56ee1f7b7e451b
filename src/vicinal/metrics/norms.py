"""Metrics that add up one term for each axis."""

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import Pair, Terms
from vicinal.runtime.jit import record
from vicinal.runtime.vectors import Vector, bits, sqrt, where

TINY_SQUARE = 2.0**-900  # below this, squares may have lost bits to underflow
MAGNIFY = 2.0**600


@record
class _MagnifiedSquares(Terms):
    factor: float

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        gap = (x - y) * self.factor
        return gap * gap


@record
class Euclidean(Metric, Terms):
    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return (x - y) * (x - y)

    def proxy(self, pair: Pair) -> Vector:
        return pair.total(self)

    def from_proxy(self, proxy: Vector, pair: Pair) -> Vector:
        if bits(proxy < TINY_SQUARE):
            return where(proxy < TINY_SQUARE, sqrt(pair.total(_MagnifiedSquares(MAGNIFY))) * (1 / MAGNIFY), sqrt(proxy))
        return sqrt(proxy)

    def to_proxy(self, distance: Vector) -> Vector:
        return distance * distance
