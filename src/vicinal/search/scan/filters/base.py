"""Filters give cheap lower bounds on distances, a tile of rows × queries at a time.

A filter encodes a point, relative to a cell's centre, as some words and a few float32 terms. For a row and a query it
computes a float32 key. With the offset that `encode_query` returned, `key + offset <= cutoff(r)` holds whenever the
two points are at most r apart. A row whose first term is NaN is padding, and its key is NaN.
"""

import math

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load, load_first, spread, store_tile
from vicinal.runtime.packed import sum_halves
from vicinal.runtime.pointers import Pointer
from vicinal.runtime.target import REGISTER_BYTES
from vicinal.runtime.vectors import (
    Vector,
    full,
    maximum,
    minimum,
    reinterpret,
    widen,
)

# A tile's sums should nearly fill the registers.
TILE_ROWS, TILE_QUERIES = {64: (64, 6), 32: (16, 4), 16: (16, 2)}[REGISTER_BYTES]
ROW_TERMS = 2
QUERY_TERMS = 4
SEGMENT_ROWS = 512  # the most rows scored in one go: their keys stay in the first-level cache
SEGMENT_KEYS = TILE_QUERIES * SEGMENT_ROWS
KEY_LANES = 64  # rows in a block of codes, on every processor. Segments are whole blocks
AXES = 16  # axes encoded at a time
RUN_WORDS = 16  # that a filter may sum in narrow numbers before it widens them

CLIP = 2.0**40
SMALLEST_STEP = 2.0**-56


class Filter:
    longest_first = False  # True if rows lie in one cell around the origin, in the order of their lengths
    key_power = 1  # keys grow as this power of distance
    uses_centres = True  # False if it encodes points as they are, so that cells would not help
    uses_spread = False  # True if it reads `centre[width]`: how far a cell's rows usually stray along an axis

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> Filter:
        raise NotImplementedError

    def geometry(self, space: Metric) -> Metric:
        """By which cells and shells are measured."""
        return space

    def words(self, width: int) -> int:
        """How many int32 words encode a point."""
        return (width + 3) >> 2

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        raise NotImplementedError

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        raise NotImplementedError

    def cutoff(self, reach: float) -> float:
        raise NotImplementedError

    def reaches(self, gap: float, reach: float, inner: float, outer: float) -> bool:
        """Whether a ball around a query, `gap` from a centre, meets the shell between two radii around that."""
        return (gap <= (outer + reach) * (1 + ROUNDING)) & (inner <= (gap + reach) * (1 + ROUNDING))

    def start(self, query_terms: Pointer, queries: Pointer) -> Vector:
        """A tile of zeros, unless a filter knows better."""
        return reinterpret(query_term(query_terms, queries), np.int32) & 0

    def sums_in_runs(self) -> bool:
        return False

    def start_run(self, given: Vector) -> Vector:
        """`given` is what `encode_query` wrote for this run, from `run_starts` on, if it wrote anything."""
        return given & 0

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        raise NotImplementedError

    def end_run(self, sums: Vector) -> Vector:
        """What a run adds to the total."""
        return sum_halves(sums)

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        raise NotImplementedError

    def score_tile(self, tile: TileWords, words: int, row_terms: Pointer, query_terms: Pointer) -> Vector:
        total = self.start(query_terms, tile.queries)
        if self.sums_in_runs():
            for run in range(run_starts(words) // RUN_WORDS):
                sums = self.start_run(tile.query_words(run_starts(words) + run))
                sums = tile.add(self, sums, run * RUN_WORDS, minimum((run + 1) * RUN_WORDS, words))
                total = total + self.end_run(sums)
        else:
            total = tile.add(self, total, 0, words)
        return self.keys(total, row_terms, query_terms, tile.queries)


@record
class Codes:
    """Encoded points. Queries lie one after another; rows lie in blocks of `KEY_LANES`, one lane each."""

    words: Pointer
    terms: Pointer


@inline
def run_starts(words: int) -> int:
    """Where a query's words end: encoders write whole vectors."""
    return (words + AXES - 1) & -AXES


@inline
def query_stride(words: int) -> int:
    return run_starts(words) + run_starts(words) // RUN_WORDS


@record
class TileWords:
    rows: Pointer
    encoded: Pointer
    queries: Pointer
    stride: int

    def row_words(self, word: int) -> Vector:
        return load(self.rows + word * KEY_LANES, TILE_ROWS)

    def query_words(self, word: int) -> Vector:
        return spread(self.encoded + word, self.queries, self.stride, TILE_ROWS, TILE_QUERIES)

    def add(self, filter: Filter, sums: Vector, start: int, stop: int) -> Vector:
        for word in range(start, stop):
            sums = filter.add(sums, self.row_words(word), self.query_words(word))
        return sums


@subroutine
def score(
    filter: Filter, words: int, rows: Codes, start: int, end: int, encoded: Codes, queries: Pointer, keys: Pointer
) -> None:
    """Write the keys of rows `start` to `end` for `TILE_QUERIES` queries, `SEGMENT_ROWS` apart."""
    for first in range(start, end, TILE_ROWS):
        block = first & -KEY_LANES
        row_terms = rows.terms + (block * ROW_TERMS + first - block)
        tile = TileWords(rows.words + (block * words + first - block), encoded.words, queries, query_stride(words))
        store_tile(keys + (first - start), SEGMENT_ROWS, filter.score_tile(tile, words, row_terms, encoded.terms))


@inline
def row_term(terms: Pointer, number: int) -> Vector:
    return load(terms + number * KEY_LANES, TILE_ROWS)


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
    values = widen(load_first(point + axis, AXES, width - axis))
    gap = values - load_first(centre + axis, AXES, width - axis)
    return maximum(minimum(gap * zoom, limit), -limit)


def zoom_for(sample: Array, centre: Array) -> float:
    """A power of two that brings typical offsets from the centre near 1, well inside float32's range."""
    sizes = np.sort(np.abs(sample - centre).max(axis=1))
    sizes = sizes[sizes > 0]
    return 2.0 ** -max(math.frexp(sizes[len(sizes) // 2])[1], -1000) if len(sizes) else 1.0
