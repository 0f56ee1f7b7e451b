"""The filter for Euclidean distance among rows with missing values.

It works in float32, where NaN marks a gap by itself. Bytes would be too coarse: a row that lacks the column of the
widest spread has its neighbours decided by the narrow ones. The proof of its margin is in docs/exactness.md.
"""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.memory import load_first, store
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import (
    Vector,
    add_known_square,
    bits,
    convert,
    count_bits,
    full,
    lane_numbers,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sum_lanes,
    where,
    widen,
)
from vicinal.search.scan.filters.base import AXES, CLIP, Filter, TileWords, query_term, row_term, zoom_for

WORD_BITS = 32
UNDERFLOW = 2.0**-90


@record
class KnownSquares(Filter):
    """The mean squared gap over the axes that both points have. Words hold the values, and then a bit for each."""

    zoom: float
    centre: Array  # the scan's own may have gaps
    shrink: float  # covers rounding that is relative to the gaps
    key_power = 2
    uses_centres = False

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> Filter:
        known = np.ma.masked_invalid(sample.astype(np.float64))
        centre = np.ma.median(known, axis=0).filled(0)
        shrink = max(0, 1 - 2.0**-10 - (len(centre) + 16) * 2.0**-23)
        return KnownSquares(zoom_for(np.where(np.isnan(sample), centre, sample), centre), centre, float(shrink))

    def words(self, width: int) -> int:
        return width + (width + WORD_BITS - 1) // WORD_BITS

    def values(self, point: Pointer, axis: int, width: int) -> Vector:
        """Some axes, as `centred` gives them, but with their NaN. Those past the last are NaN too."""
        given = widen(load_first(point + axis, AXES, width - axis))
        offsets = (given - load_first(pointer(self.centre, axis), AXES, width - axis)) * self.zoom
        return where(lane_numbers(AXES) < width - axis, maximum(-CLIP, minimum(CLIP, offsets)), np.nan)

    def encode(self, point: Pointer, width: int, words: Pointer) -> float:
        """Returns the squared length."""
        squares = full(0.0, AXES)
        for axis in range(0, width, AXES):
            values = self.values(point, axis, width)
            store(words + axis, convert(values, np.float32))
            squares = squares + maximum(values * values, 0.0)
        for axis in range(0, width, WORD_BITS):
            lower = self.values(point, axis, width)
            upper = self.values(point, axis + AXES, width)
            words[width + axis // WORD_BITS] = bits(lower == lower) | bits(upper == upper) << AXES
        return sum_lanes(squares)

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        self.encode(point, width, words)
        terms[0] = 0
        terms[1] = 0

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        terms[0] = -(2.0**-35) * self.encode(point, width, words) - UNDERFLOW
        return 0.0

    def cutoff(self, reach: float) -> float:
        return (reach * self.zoom) * (reach * self.zoom) / len(self.centre)

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        return add_known_square(total, reinterpret(row_words, np.float32), reinterpret(query_words, np.float32))

    def score_tile(self, tile: TileWords, words: int, row_terms: Pointer, query_terms: Pointer) -> Vector:
        width = len(self.centre)
        zeros = self.start(query_terms, tile.queries)
        squares = tile.add(self, reinterpret(zeros, np.float32), 0, width)
        known = zeros
        for word in range(width, words):
            known = known + count_bits(tile.row_words(word) & tile.query_words(word))
        least = multiply_add(squares, self.shrink, query_term(query_terms, tile.queries))
        return where(known > 0, least / convert(known, np.float32), np.inf) + row_term(row_terms, 0)
