"""Filters for Manhattan and Chebyshev distance. Rows and queries are rounded to bytes on one grid for each cell."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.elementary import ROUND_TO_INTEGER
from vicinal.runtime.jit import record, subroutine
from vicinal.runtime.memory import store
from vicinal.runtime.packed import SUMS_IN_HALVES, UNSIGNED_ZERO, add_byte_products, byte_maximum, byte_minimum
from vicinal.runtime.pointers import Pointer, read_ahead
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    convert,
    full,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sum_lanes,
)
from vicinal.search.scan.filters.base import (
    AXES,
    CLIP,
    SMALLEST_STEP,
    Filter,
    centred,
    query_term,
    row_term,
    zoom_for,
)


@subroutine
def _round(point: Pointer, centre: Pointer, width: int, zoom: float, words: Pointer) -> tuple[float, float, float]:
    """Round to the cell's grid. Returns the step, the sum of the bytes, and the sum of the rounding errors."""
    step = np.float64(np.float32(minimum(maximum(centre[width] * zoom / 127, SMALLEST_STEP), CLIP)))
    per_step = 1 / step
    shift = ROUND_TO_INTEGER + 128
    errors = sums = full(0.0, AXES)
    for axis in range(0, width, AXES):
        read_ahead(point + axis)
        scaled = centred(point, centre, axis, width, zoom, 127 * step) * per_step
        shifted = scaled + shift
        store(words + (axis >> 2), convert(reinterpret(shifted, np.int64), np.int8))
        code = shifted - shift
        errors = errors + absolute(scaled - code)
        sums = sums + code
    return step, sum_lanes(sums) + (128 - UNSIGNED_ZERO) * ((width + 3) & -4), sum_lanes(errors)


class _OnGrid(Filter):
    zoom: float
    uses_spread = True

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> Filter:
        return cls(zoom_for(sample, centre))  # type: ignore[call-arg]

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        step, total, error = _round(point, centre, width, self.zoom, words)
        terms[0] = step
        terms[1] = total - error - width * 2.0**-12  # the last covers float32's rounding of the key

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        self.encode_row(point, centre, width, words, terms)
        return 0.0

    def cutoff(self, reach: float) -> float:
        return reach * self.zoom * (1 + 2.0**-20)


@record
class ByteSums(_OnGrid):
    """Σ|a − b| = Σa + Σb − 2·Σ min(a, b), less what rounding can have added."""

    zoom: float

    def sums_in_runs(self) -> bool:
        return SUMS_IN_HALVES

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        return add_byte_products(total, byte_minimum(row_words, query_words), 0x01010101)

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        steps = multiply_add(convert(total, np.float32), -2, row_term(row_terms, 1))
        return (steps + query_term(query_terms + 1, queries)) * row_term(row_terms, 0)


@record
class BytePeaks(_OnGrid):
    """The largest gap between bytes, less the half step that each may be off."""

    zoom: float

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        # No byte of the minimum exceeds the maximum's, so subtracting whole words borrows nothing.
        return byte_maximum(total, byte_maximum(row_words, query_words) - byte_minimum(row_words, query_words))

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        halves = byte_maximum(total, total >> 16)
        return (convert(byte_maximum(halves, halves >> 8) & 255, np.float32) - 1.001) * row_term(row_terms, 0)
