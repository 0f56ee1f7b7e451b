"""Metrics that grow with the chord between points on a unit sphere. The chord only filters."""

import math

import numpy as np

from vicinal.metrics.base import Invalid, Metric
from vicinal.metrics.norms import Euclidean
from vicinal.metrics.pairs import Change, ChangedPair, Pair, Peak, Products, Sums
from vicinal.runtime.arrays import Array, for_kernels, read_only
from vicinal.runtime.jit import inline, kernel, record, subroutine
from vicinal.runtime.memory import load_first, store_first
from vicinal.runtime.pointers import Pointer, pointer, read_ahead
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    arcsin,
    bits,
    cos,
    full,
    fused_multiply_add,
    log,
    maximum,
    minimum,
    multiply_add,
    sin,
    sqrt,
    sum_lanes,
    untile,
    where,
    widen,
)

SMALL, LARGE = 2.0**-400, 2.0**400  # between these, a product of two sums of squares is safe
SMALLEST_SUM = 1e-150
TURN, TURN_REST = 2 * math.pi, 2.4492935982947064e-16  # 2π is their sum
NO_SUBNORMALS = 2.0**100  # a factor that keeps the digits of a mean of tiny values
LANES = 16
FLOAT32_SLIP = 1 + 1e-6


class _OnSphere(Metric):
    rounding: float  # bounds the absolute error of a sum over the axes of unit vectors

    @property
    def space(self) -> Metric:
        return Euclidean()


def rounding_for(width: int) -> float:
    return (width + 64) * 2.0**-51


@subroutine
def _scale(row: Pointer, factor: float, target: Pointer, width: int) -> float:
    """Write the row times a factor. Returns its sum of squares."""
    squares = full(0.0, LANES)
    for axis in range(0, width, LANES):
        read_ahead(row + axis)
        values = widen(load_first(row + axis, LANES, width - axis)) * factor
        store_first(target + axis, values, width - axis)
        squares = multiply_add(values, values, squares)
    return sum_lanes(squares)


@kernel
def _to_unit_length(rows: Array, units: Array) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        unit = pointer(units, row)
        squares = _scale(pointer(rows, row), 1.0, unit, width)
        if not SMALL <= squares <= LARGE * LARGE:
            squares = _scale(unit, 2.0**650 if squares < SMALL else 2.0**-600, unit, width)
        _scale(unit, 1 / sqrt(_or_one(squares)), unit, width)


def _normalise(rows: Array) -> Array:
    """Zero rows stay at the origin, nearer to all rows than the √2 that their distance stands for."""
    units = np.empty(rows.shape)
    _to_unit_length(read_only(for_kernels(np.ascontiguousarray(rows))), units)
    return units


@record
class _Products(Products):
    pass


@record
class LargestSize(Peak):
    stored: bool

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return absolute(x if self.stored else y)


@record
class _Shift(Change):
    x_by: Vector
    y_by: Vector
    factor: float

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, Vector]:
        return (x - self.x_by) * self.factor, (y - self.y_by) * self.factor


@record
class _Divide(Change):
    x_by: Vector
    y_by: Vector

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, Vector]:
        return x / self.x_by, y / self.y_by


@inline
def _or_one(value: Vector) -> Vector:
    return where(value > 0, value, 1.0)


@inline
def cosine_distance(xy: Vector, xx: Vector, yy: Vector) -> Vector:
    """One root of the product makes a row's distance from its copy exactly 0. A zero row is at 1 from all rows."""
    return minimum(maximum(1 - xy / sqrt(_or_one(xx * yy)), 0.0), 2.0)


@subroutine
def _rescaled_cosine(pair: Pair) -> Vector:
    scaled = ChangedPair(pair, _Divide(_or_one(pair.total(LargestSize(True))), _or_one(pair.total(LargestSize(False)))))
    xy, xx, yy = untile(scaled.total(_Products()))
    return cosine_distance(xy, xx, yy)


@inline
def cosine_from_sums(xy: Vector, xx: Vector, yy: Vector, pair: Pair) -> Vector:
    distance, extreme = cosine_distance(xy, xx, yy), (minimum(xx, yy) < SMALL) | (maximum(xx, yy) > LARGE)
    return where(extreme, _rescaled_cosine(pair), distance) if bits(extreme) else distance


@inline
def _cosine(pair: Pair) -> Vector:
    xy, xx, yy = untile(pair.total(_Products()))
    return cosine_from_sums(xy, xx, yy, pair)


class _Angular(_OnSphere):
    is_symmetric = True

    def reach(self, distance: float) -> float:
        return sqrt(2 * (distance + self.rounding))


@record
class Cosine(_Angular):
    rounding: float
    effort = 1.5

    def reduced_distance(self, pair: Pair) -> Vector:
        return _cosine(pair)

    def embed(self, rows: Array) -> tuple[Array, float]:
        return _normalise(rows), self.rounding


@record
class Correlation(_Angular):
    """Rows lose their first value before their mean, so that an offset costs no accuracy and a constant row is zero."""

    rounding: float
    effort = 4

    def centred(self, pair: Pair) -> Pair:
        shifted = ChangedPair(pair, _Shift(pair.stored(0), pair.y[0], NO_SUBNORMALS))
        x_sum, y_sum = untile(shifted.total(Sums()))
        return ChangedPair(shifted, _Shift(x_sum / pair.width, y_sum / pair.width, 1.0))

    def reduced_distance(self, pair: Pair) -> Vector:
        return _cosine(self.centred(pair))

    def embed(self, rows: Array) -> tuple[Array, float]:
        shifted = rows - rows[:, :1].astype(np.float64)
        shifted *= NO_SUBNORMALS
        shifted -= shifted.mean(axis=1, keepdims=True)
        return _normalise(shifted), self.rounding * math.sqrt(rows.shape[1])


class _Distributions(_OnSphere):
    """Rows are normalised to sum 1. A zero row shares no support with any row."""

    effort = 40

    def embed(self, rows: Array) -> tuple[Array, float]:
        return _normalise(np.sqrt(rows, dtype=np.float64)), self.rounding

    def invalid_values(self, rows: Array) -> Invalid | None:
        if rows.min() < 0:
            return rows < 0, "this metric compares distributions, so values cannot be negative. Cosine takes any values"
        sums = rows.sum(axis=1, dtype=np.float64, keepdims=True)
        return (rows > 0) & (sums < SMALLEST_SUM), f"a row must sum to 0 or to at least {SMALLEST_SUM:g}"


@inline
def _geometric_mean(x: Vector, y: Vector) -> Vector:
    return where(x == y, x, sqrt(x) * sqrt(y))


@record
class _Overlaps(Products):
    def product(self, a: Vector, b: Vector) -> Vector:
        return _geometric_mean(a, b)


@record
class Bhattacharyya(_Distributions):
    rounding: float

    def reduced_distance(self, pair: Pair) -> Vector:
        overlap, x_sum, y_sum = untile(pair.total(_Overlaps()))
        whole = _or_one(_geometric_mean(x_sum, y_sum))
        return maximum(where(overlap / whole > SMALL, 0 - log(overlap / whole), log(whole) - log(overlap)), 0.0)

    def reach(self, distance: float) -> float:
        return sqrt(2 * (1 - math.exp(-distance) + self.rounding))


@record
class _ShareGaps(Change):
    """p − q and p + q up to sign. A fused product keeps every digit of the gap between nearly equal distributions."""

    x_sum: Vector
    y_sum: Vector

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, Vector]:
        larger, smaller = maximum(self.x_sum, self.y_sum), minimum(self.x_sum, self.y_sum)
        x_leads = self.x_sum >= self.y_sum
        gap = fused_multiply_add(where(x_leads, y, x), 0 - larger / smaller, where(x_leads, x, y)) / larger
        return gap, x / self.x_sum + y / self.y_sum


@record
class _RootGaps(Change):
    """√p − √q. The gaps should sum to zero: `excess`, left by the rounding of the row sums, is taken out."""

    shares: _ShareGaps
    excess: Vector

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, float]:
        gap, both = self.shares.apply(x, y, pair, axis)
        roots = sqrt(x) / sqrt(self.shares.x_sum) + sqrt(y) / sqrt(self.shares.y_sum)
        return (gap - both * 0.5 * self.excess) / _or_one(roots), 0.0


@record
class Hellinger(_Distributions):
    rounding: float

    def reduced_distance(self, pair: Pair) -> Vector:
        overlap, x_sum, y_sum = untile(pair.total(_Overlaps()))
        shares = _ShareGaps(_or_one(x_sum), _or_one(y_sum))
        excess = untile(ChangedPair(pair, shares).total(Sums()))[0]
        chord = Euclidean().distance(ChangedPair(pair, _RootGaps(shares, excess)))
        return where(overlap > 0, minimum(chord * sqrt(0.5), 1.0), 1.0)

    def reach(self, distance: float) -> float:
        return distance * sqrt(2.0)


@inline
def _length(a: Vector, b: Vector) -> Vector:
    scale = maximum(maximum(absolute(a), absolute(b)), SMALL * SMALL)
    return scale * sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))


@inline
def _shorter_way(a: Vector, b: Vector) -> Vector:
    """a − b, less whole turns, with no digit lost across the date line."""
    gap = a - b
    lost = (a - (gap + (a - gap))) + ((a - gap) - b)
    turns = (gap / TURN + 1.5 * 2.0**52) - 1.5 * 2.0**52
    return (gap - turns * TURN) + lost - turns * TURN_REST


@record
class Haversine(_OnSphere):
    """The angle between (latitude, longitude) points, all in radians."""

    effort = 15

    def reduced_distance(self, pair: Pair) -> Vector:
        x, y = pair.stored(0), pair.y[0]
        east, across = _shorter_way(pair.stored(1), pair.y[1]) * 0.5, sqrt(absolute(cos(x) * cos(y)))
        half_chord = _length(sin((x - y) * 0.5), across * sin(east))
        angle = 2 * arcsin(minimum(half_chord, 1.0))
        if bits(half_chord > 0.99):  # the arcsine is ill-conditioned here: go by way of the antipode
            return where(
                half_chord > 0.99, math.pi - 2 * arcsin(_length(sin((x + y) * 0.5), across * cos(east))), angle
            )
        return angle

    def reach(self, distance: float) -> float:
        return distance if distance < 0.05 else 2 * sin(minimum(distance, math.pi) / 2)

    def embed(self, rows: Array) -> tuple[Array, float]:
        latitude, longitude = rows.astype(np.float64).T
        radius = np.cos(latitude)
        error = 1e-15 if radius.min() >= 0 else 1e-5  # float32 puts the poles a little past ±π/2
        return np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]), error

    def invalid_values(self, rows: Array) -> Invalid | None:
        outside = np.abs(rows) > np.array([math.pi / 2, TURN]) * FLOAT32_SLIP
        return outside, "haversine takes (latitude, longitude) in radians. Convert degrees with numpy.radians"
