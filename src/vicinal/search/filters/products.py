"""The filter for Euclidean distance."""

import math

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, store
from vicinal.runtime.packed import LARGEST_SIGNED_BYTE, add_byte_products
from vicinal.runtime.pointers import Pointer, read_ahead
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    convert,
    full,
    largest_lane,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sqrt,
    sum_lanes,
)
from vicinal.search.filters.base import (
    AXES,
    CLIP,
    ROUND_TO_INTEGER,
    SMALLEST_STEP,
    TILE_ROWS,
    Filter,
    centred,
    query_term,
    zoom_for,
)

UNDERFLOW = 2.0**-90


@inline
def _upper_half(value: float) -> int:
    """The bits of a float32 above `value` whose low 16 bits are zero."""
    return (reinterpret(np.float32(value), np.int32) + 0x10001) & -0x10000


@subroutine
def quantise(
    point: Pointer, centre: Pointer, width: int, zoom: float, levels: int, zero: int, words: Pointer
) -> tuple[float, float, float, float]:
    """Round to `step` times a byte. Returns the step, the squared length, the rounding's length and the bytes' sum."""
    peak = squares = errors = sums = full(0.0, AXES)
    for axis in range(0, width, AXES):
        value = centred(point, centre, axis, width, zoom, CLIP)
        peak, squares = maximum(absolute(value), peak), multiply_add(value, value, squares)
    step = float(reinterpret(np.int32(_upper_half(maximum(largest_lane(peak) / levels, SMALLEST_STEP))), np.float32))
    per_step, shift = 1.0 / np.float64(step), ROUND_TO_INTEGER + zero
    for axis in range(0, width, AXES):
        read_ahead(point + axis)
        scaled = centred(point, centre, axis, width, zoom, CLIP) * per_step
        shifted = scaled + shift
        store(words + (axis >> 2), convert(reinterpret(shifted, np.int64), np.int8))
        code = shifted - shift
        errors, sums = multiply_add(scaled - code, scaled - code, errors), sums + code
    return np.float64(step), sum_lanes(squares), sqrt(sum_lanes(errors)) * step, sum_lanes(sums)


@record
class ByteProducts(Filter):
    """Bounds squared Euclidean distance by a dot product of bytes. The proof is in docs/exactness.md."""

    zoom: float
    levels: int
    key_power = 2

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> "ByteProducts":
        return ByteProducts(zoom_for(sample, centre), min(127, math.isqrt((2**31 - 1) // len(centre))))

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        step, square, error, _ = quantise(point, centre, width, self.zoom, self.levels, 128, words)
        terms[0] = sqrt(square) * (1 - 2.0**-20)
        halves = reinterpret(np.float32(step), np.int32) | _upper_half(error) >> 16
        terms[1] = reinterpret(np.int32(halves), np.float32)

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        levels = minimum(self.levels, LARGEST_SIGNED_BYTE)
        step, square, error, code_sum = quantise(point, centre, width, self.zoom, levels, 0, words)
        length = sqrt(square) + error
        terms[0] = reinterpret(np.int32(-128 * np.int64(code_sum)), np.float32)  # cancels the rows' zero of 128
        terms[1], terms[2], terms[3] = -2 * step, -2 * (1 + 2.0**-18) * length, -2 * (error + 2.0**-18 * length)
        return square * (1 - ROUNDING) - UNDERFLOW

    def cutoff(self, reach: float) -> float:
        return (reach * self.zoom) * (reach * self.zoom)

    def start(self, query_terms: Pointer, queries: Pointer) -> Vector:
        return reinterpret(query_term(query_terms, queries), np.int32)

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        return add_byte_products(total, row_words, query_words)

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        length, halves = load(row_terms, TILE_ROWS), reinterpret(load(row_terms + TILE_ROWS, TILE_ROWS), np.int32)
        step, error = reinterpret(halves & -0x10000, np.float32), reinterpret(halves << 16, np.float32)
        keys = multiply_add(convert(total, np.float32) * step, query_term(query_terms + 1, queries), length * length)
        keys = multiply_add(error, query_term(query_terms + 2, queries), keys)
        return multiply_add(length, query_term(query_terms + 3, queries), keys)
