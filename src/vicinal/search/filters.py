"""Filters give cheap lower bounds on distances, a tile of rows × queries at a time.

A filter encodes a point, relative to a cell's centre, as some words and a few float32 terms. For a row and a query it
computes a float32 key. With the offset that `encode_query` returned, `key + offset <= cutoff(r)` holds whenever the
two points are at most r apart. A row whose first term is NaN is padding, and its key is NaN.
"""

import math

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, load_first, spread, store, store_tile
from vicinal.runtime.packed import LARGEST_SIGNED_BYTE, add_byte_products
from vicinal.runtime.pointers import Array, Pointer
from vicinal.runtime.target import REGISTER_BYTES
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

# A tile's sums should nearly fill the registers.
TILE_ROWS, TILE_QUERIES = {64: (64, 6), 32: (16, 4), 16: (16, 2)}[REGISTER_BYTES]
ROW_TERMS, QUERY_TERMS = 2, 4
SEGMENT_ROWS = 512  # the most rows scored in one go: their keys stay in the first-level cache
SEGMENT_KEYS = TILE_QUERIES * SEGMENT_ROWS
KEY_LANES = 64  # segments come in multiples of this many rows
AXES = 16  # axes encoded at a time

CLIP = 2.0**40
SMALLEST_STEP = 2.0**-56
UNDERFLOW = 2.0**-90
ROUND_TO_INTEGER = 1.5 * 2.0**52  # adding this leaves the nearest integer in a float64's low bits


class Filter:
    def words(self, width: int) -> int:
        """How many int32 words encode a point."""
        return (width + 3) >> 2

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        raise NotImplementedError

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        raise NotImplementedError

    def cutoff(self, reach: float) -> float:
        raise NotImplementedError

    def start(self, query_terms: Pointer, queries: Pointer) -> Vector:
        raise NotImplementedError

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        raise NotImplementedError

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        raise NotImplementedError


@record
class Codes:
    """Encoded points. Queries lie one after another; rows lie in blocks of `TILE_ROWS`, one lane each."""

    words: Pointer
    terms: Pointer


@inline
def query_stride(words: int) -> int:
    """Words set aside for a query: encoders write whole vectors."""
    return (words + AXES - 1) & -AXES


@subroutine
def score(
    sieve: Filter, words: int, rows: Codes, start: int, end: int, encoded: Codes, queries: Pointer, keys: Pointer
) -> None:
    """Write the keys of rows `start` to `end` for `TILE_QUERIES` queries, `SEGMENT_ROWS` apart."""
    stride = query_stride(words)
    for block in range(start, end, TILE_ROWS):
        total, row_words = sieve.start(encoded.terms, queries), rows.words + block * words
        for word in range(words):
            query_words = spread(encoded.words + word, queries, stride, TILE_ROWS, TILE_QUERIES)
            total = sieve.add(total, load(row_words + word * TILE_ROWS, TILE_ROWS), query_words)
        tile = sieve.keys(total, rows.terms + block * ROW_TERMS, encoded.terms, queries)
        store_tile(keys + (block - start), SEGMENT_ROWS, tile)


@inline
def lane_minima(keys: Pointer, size: int) -> Vector:
    lowest = full(np.float32(np.inf), KEY_LANES)
    for block in range(0, size, KEY_LANES):
        lowest = minimum(load(keys + block, KEY_LANES), lowest)
    return lowest


@inline
def query_term(terms: Pointer, queries: Pointer) -> Vector:
    return spread(terms, queries, QUERY_TERMS, TILE_ROWS, TILE_QUERIES)


@inline
def centred(point: Pointer, centre: Pointer, axis: int, width: int, zoom: float, limit: float) -> Vector:
    """Some axes of (point − centre) · zoom, clipped. Clipping moves no two points further apart."""
    gap = load_first(point + axis, AXES, width - axis) - load_first(centre + axis, AXES, width - axis)
    return maximum(minimum(gap * zoom, limit), -limit)


def zoom_for(sample: Array, centre: Array) -> float:
    """A power of two that brings typical offsets from the centre near 1, well inside float32's range."""
    sizes = np.sort(np.abs(sample - centre).max(axis=1))
    sizes = sizes[sizes > 0]
    return 2.0 ** -max(math.frexp(sizes[len(sizes) // 2])[1], -1000) if len(sizes) else 1.0


@inline
def _upper_half(value: float) -> int:
    """The bits of a float32 above `value` whose low 16 bits are zero."""
    return (reinterpret(np.float32(value), np.int32) + 0x10001) & -0x10000


@subroutine
def _quantise(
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

    @staticmethod
    def fit(sample: Array, centre: Array) -> "ByteProducts":
        return ByteProducts(zoom_for(sample, centre), min(127, math.isqrt((2**31 - 1) // len(centre))))

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        step, square, error, _ = _quantise(point, centre, width, self.zoom, self.levels, 128, words)
        terms[0] = sqrt(square) * (1 - 2.0**-20)
        halves = reinterpret(np.float32(step), np.int32) | _upper_half(error) >> 16
        terms[1] = reinterpret(np.int32(halves), np.float32)

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        levels = minimum(self.levels, LARGEST_SIGNED_BYTE)
        step, square, error, code_sum = _quantise(point, centre, width, self.zoom, levels, 0, words)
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
