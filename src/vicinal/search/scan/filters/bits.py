"""The filter for sets."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.memory import load_first, store
from vicinal.runtime.packed import UNSIGNED_ZERO, add_byte_products, add_shared_bits, sum_halves
from vicinal.runtime.pointers import Pointer
from vicinal.runtime.target import HAS_LANE_POPCOUNT
from vicinal.runtime.vectors import (
    Vector,
    convert,
    count_bits,
    full,
    sum_lanes,
)
from vicinal.search.scan.filters.base import (
    AXES,
    Filter,
    query_term,
    row_term,
)


@record
class BitCounts(Filter):
    """Counts shared bits exactly, and applies the metric's formula in float32."""

    metric: Boolean
    uses_centres = False

    @classmethod
    def fit(cls, space: Metric, sample: Array, centre: Array) -> Filter:
        assert isinstance(space, Boolean)
        return BitCounts(space)

    def words(self, width: int) -> int:
        return width

    def encode_row(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> None:
        ones = full(np.int32(0), AXES)
        for axis in range(0, width, AXES):
            chunk = convert(load_first(point + axis, AXES, width - axis), np.int32)
            store(words + axis, chunk)
            ones = ones + count_bits(chunk)
        terms[0] = 0
        terms[1] = sum_lanes(ones)

    def encode_query(self, point: Pointer, centre: Pointer, width: int, words: Pointer, terms: Pointer) -> float:
        self.encode_row(point, centre, width, words, terms)
        return 0.0

    def cutoff(self, reach: float) -> float:
        return self.metric.to_reduced(reach) * (1 + 2.0**-20)

    def sums_in_runs(self) -> bool:
        return not HAS_LANE_POPCOUNT

    def add(self, total: Vector, row_words: Vector, query_words: Vector) -> Vector:
        if HAS_LANE_POPCOUNT:
            return total + count_bits(row_words & query_words)
        return add_shared_bits(total, row_words, query_words)

    def end_run(self, sums: Vector) -> Vector:
        return sum_halves(add_byte_products(sums & 0, sums, 0x01010101)) + 4 * UNSIGNED_ZERO

    def keys(self, total: Vector, row_terms: Pointer, query_terms: Pointer, queries: Pointer) -> Vector:
        row_ones = row_term(row_terms, 1)
        query_ones = query_term(query_terms + 1, queries)
        return self.metric.of_counts(convert(total, np.float32), row_ones, query_ones) + row_term(row_terms, 0)
