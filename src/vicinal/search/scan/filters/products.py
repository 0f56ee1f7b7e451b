"""The filters for Euclidean distance and for the inner product. Their proofs are in docs/exactness.md."""

import math
from typing import Any

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.norms import Euclidean
from vicinal.runtime.arrays import Array
from vicinal.runtime.elementary import ROUND_TO_INTEGER
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load_first, store
from vicinal.runtime.packed import LARGEST_SIGNED_BYTE, SUMS_IN_HALVES, UNSIGNED_ZERO, add_byte_products
from vicinal.runtime.pointers import Pointer, read_ahead
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    convert,
    full,
    lane_numbers,
    largest_lane,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sqrt,
    sum_lanes,
    where,
)
from vicinal.search.scan.filters.base import (
    AXES,
    CLIP,
    RUN_WORDS,
    SMALLEST_STEP,
    Filter,
    centred,
    query_term,
    row_term,
    run_starts,
    zoom_for,
)

UNDERFLOW = 2.0**-90
NOT_ZERO = 2.0**-120  # so that an infinite length gives an infinite key
LOWEST_CUTOFF = -1e300  # above an infinite offset
ROW_ZERO = 128
# The half of a lane sums 32 products in a run. By Cauchy-Schwarz they fit if the two vectors of bytes are short enough.
LARGEST_HALF = 2**15 - 1
RUN_AXES = 4 * RUN_WORDS
RUN_ROUNDING = 2.83  # the most that rounding adds to the length of 32 values
SHORT_RUN = 256.0
ANY_RUN = 720.0  # 32 bytes are never longer


@inline
def _upper_half(value: float) -> int:
    """The bits of a float32 above `value` whose low 16 bits are zero."""
    return (reinterpret(np.float32(value), np.int32) + 0x10001) & -0x10000


@inline
def _longest_run(point: Pointer, centre: Pointer, width: int, zoom: float) -> float:
    """The greatest length of the values that go into one half of a lane in one run."""
    is_low = (lane_numbers(AXES) & 2) == 0
    longest = 0.0
    for first in range(0, width, RUN_AXES):
        squares = full(0.0, AXES)
        for axis in range(first, minimum(first + RUN_AXES, width), AXES):
            value = centred(point, centre, axis, width, zoom, CLIP)
            squares = multiply_add(value, value, squares)
        longest = maximum(sum_lanes(where(is_low, squares, 0.0)), longest)
        longest = maximum(sum_lanes(where(is_low, 0.0, squares)), longest)
    return sqrt(longest)


@inline
def _write_run_starts(words: Pointer, count: int) -> None:
    """For each run of a query's words, the two halves that cancel the rows' zero."""
    zeros = full(np.int32(0), RUN_WORDS)
    for run in range(run_starts(count) // RUN_WORDS):
        codes = load_first(words + run * RUN_WORDS, RUN_WORDS, count - run * RUN_WORDS)
        halves = add_byte_products(zeros, ROW_ZERO * 0x01010101, codes)
        low = sum_lanes(halves & 0xFFFF)
        high = sum_lanes(halves >> 16)
        words[run_starts(count) + run] = (-high << 16) | (-low & 0xFFFF)


@record
class ByteLimits:
    largest: int
    longest_run: float
    zero: int


@subroutine
def quantise(
    point: Pointer, centre: Pointer, width: int, zoom: float, limits: ByteLimits, words: Pointer
) -> tuple[float, float, float, float]:
    """Round to `step` times a byte. Returns the step, the squared length, the rounding's length and the bytes' sum."""
    peak = squares = errors = sums = full(0.0, AXES)
    for axis in range(0, width, AXES):
        value = centred(point, centre, axis, width, zoom, CLIP)
        peak = maximum(absolute(value), peak)
        squares = multiply_add(value, value, squares)
    finest = maximum(largest_lane(peak) / limits.largest, SMALLEST_STEP)
    if SUMS_IN_HALVES:
        finest = maximum(_longest_run(point, centre, width, zoom) / (limits.longest_run - RUN_ROUNDING), finest)
    step = float(reinterpret(np.int32(_upper_half(finest)), np.float32))
    per_step = 1.0 / np.float64(step)
    shift = ROUND_TO_INTEGER + limits.zero
    for axis in range(0, width, AXES):
        read_ahead(point + axis)
        scaled = centred(point, centre, axis, width, zoom, CLIP) * per_step
        shifted = scaled + shift
        store(words + (axis >> 2), convert(reinterpret(shifted, np.int64), np.int8))
        code = shifted - shift
        errors = multiply_add(scaled - code, scaled - code, errors)
        sums = sums + code
    return np.float64(step), sum_lanes(squares), sqrt(sum_lanes(errors)) * step, sum_lanes(sums)


class _Products(Filter):
    """Bounds −2·x·q from below, by a dot product of bytes."""

    zoom: float
    levels: int
    longest_run: float  # of the rows, which another processor may have encoded

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> Any:
        levels = min(127, math.isqrt((2**31 - 1) // len(centre)))
        return cls(zoom_for(sample, centre), levels, SHORT_RUN if SUMS_IN_HALVES else ANY_RUN)  # type: ignore[call-arg]

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        limits = ByteLimits(self.levels, self.longest_run, ROW_ZERO)
        step, square, error, _ = quantise(point, centre, width, self.zoom, limits, words)
        terms[0] = self.length(square) * (1 - 2.0**-20)
        halves = reinterpret(np.float32(step), np.int32) | _upper_half(error) >> 16
        terms[1] = reinterpret(np.int32(halves), np.float32)

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        limits = ByteLimits(minimum(self.levels, LARGEST_SIGNED_BYTE), LARGEST_HALF / self.longest_run, 0)
        step, square, error, code_sum = quantise(point, centre, width, self.zoom, limits, words)
        length = sqrt(square) + error
        if SUMS_IN_HALVES:
            _write_run_starts(words, self.words(width))
        terms[0] = reinterpret(np.int32((UNSIGNED_ZERO - ROW_ZERO) * np.int64(code_sum)), np.float32)
        terms[1] = -2 * step
        terms[2] = -2 * (1 + 2.0**-18) * length
        terms[3] = -2 * (error + 2.0**-18 * length) - NOT_ZERO
        return self.offset(square) - UNDERFLOW

    def length(self, square: float) -> float:
        return sqrt(square)

    def offset(self, square: float) -> float:
        raise NotImplementedError

    def own_part(self, length: Vector) -> Vector:
        """What a row adds to every key."""
        raise NotImplementedError

    def start(self, query_terms: Pointer, queries: Pointer) -> Vector:
        """It cancels the rows' zero, unless each run's start does."""
        return reinterpret(query_term(query_terms, queries), np.int32) & (0 if SUMS_IN_HALVES else -1)

    def sums_in_runs(self) -> bool:
        return SUMS_IN_HALVES

    def start_run(self, given: Vector) -> Vector:
        return given

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        return add_byte_products(total, row_words, query_words)

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        length = row_term(row_terms, 0)
        halves = reinterpret(row_term(row_terms, 1), np.int32)
        step = reinterpret(halves & -0x10000, np.float32)
        error = reinterpret(halves << 16, np.float32)
        products = convert(total, np.float32) * step
        keys = multiply_add(products, query_term(query_terms + 1, queries), self.own_part(length))
        keys = multiply_add(error, query_term(query_terms + 2, queries), keys)
        return multiply_add(length, query_term(query_terms + 3, queries), keys)


@record
class ByteProducts(_Products):
    """For squared Euclidean distance, which is |x|² − 2·x·q + |q|²."""

    zoom: float
    levels: int
    longest_run: float
    key_power = 2

    def offset(self, square: float) -> float:
        return square * (1 - ROUNDING)

    def own_part(self, length: Vector) -> Vector:
        return length * length

    def cutoff(self, reach: float) -> float:
        return (reach * self.zoom) * (reach * self.zoom)


@record
class InnerProducts(_Products):
    """Clipping would change a product, so a point that may have been clipped always passes."""

    zoom: float
    levels: int
    longest_run: float
    uses_centres = False
    longest_first = True

    def geometry(self, space: Metric) -> Metric:
        return Euclidean()

    def length(self, square: float) -> float:
        return where(square < CLIP * CLIP, sqrt(square), np.inf)

    def offset(self, square: float) -> float:
        return where(square < CLIP * CLIP, 0.0, -np.inf)

    def own_part(self, length: Vector) -> Vector:
        return where(length > -1, 0.0, length)  # only padding's NaN

    def cutoff(self, reach: float) -> float:
        cutoff = 2 * reach * self.zoom * self.zoom
        return where(cutoff < LOWEST_CUTOFF, LOWEST_CUTOFF, cutoff)

    def reaches(self, gap: float, reach: float, inner: float, outer: float) -> bool:
        """By Cauchy-Schwarz, since `gap` is the query's length and `outer` that of the longest row."""
        return -outer * gap * (1 + 4 * ROUNDING) <= reach
