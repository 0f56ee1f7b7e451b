"""Metrics on sparse rows. Each is a function of the two rows' sizes and of a sum over the columns that they share."""

from typing import Any

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.boolean import Jaccard
from vicinal.metrics.norms import TINY_SQUARE, Euclidean, Manhattan, SquaredEuclidean
from vicinal.metrics.pairs import Pair
from vicinal.metrics.products import InnerProduct
from vicinal.metrics.spherical import Cosine, cosine_distance
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.vectors import Vector, absolute, where


class SparseMetric(Metric):
    def values(self, rows: Any) -> Array:
        """The float64 values to work with, for the entries of a CSR array."""
        return rows.data.astype(np.float64)

    def shared(self, x: float, y: float) -> float:
        """One shared column's term. A row's size is the sum of these with itself."""
        return x * y

    def may_reach(self, shared: Vector, x_size: Vector, y_size: float, limit: float, rounding: float) -> Vector:
        """False only if the distance is above the limit. If nothing is shared, a smaller `x_size` is no farther.

        `rounding` is more than the relative error of the sums.
        """
        raise NotImplementedError

    def of_sums(self, shared: float, x_size: float, y_size: float, pair: Pair) -> float:
        raise NotImplementedError


@record
class _Cosine(SparseMetric):
    def values(self, rows: Any) -> Array:
        """Each row is scaled by a power of two, so that squares neither overflow nor vanish."""
        values, lengths = rows.data.astype(np.float64), np.diff(rows.indptr)
        peaks = np.maximum.reduceat(np.abs(values), rows.indptr[:-1][lengths > 0])
        return np.ldexp(values, np.repeat(-np.frexp(peaks)[1], lengths[lengths > 0]))

    def may_reach(self, shared: Vector, x_size: Vector, y_size: float, limit: float, rounding: float) -> Vector:
        if limit >= 1:
            return x_size > -1
        least = 1 - limit - rounding
        return (shared > 0) & (shared * shared >= x_size * (y_size * least * absolute(least)))

    def of_sums(self, shared: float, x_size: float, y_size: float, pair: Pair) -> float:
        return cosine_distance(shared, x_size, y_size)


@record
class _Jaccard(SparseMetric):
    def values(self, rows: Any) -> Array:
        return np.ones(rows.nnz)

    def may_reach(self, shared: Vector, x_size: Vector, y_size: float, limit: float, rounding: float) -> Vector:
        return Jaccard(0.0).of_counts(shared, x_size, y_size) <= limit

    def of_sums(self, shared: float, x_size: float, y_size: float, pair: Pair) -> float:
        return Jaccard(0.0).of_counts(shared, x_size, y_size)


@record
class _SharedProducts(SparseMetric):
    can_be_negative = True

    def may_reach(self, shared: Vector, x_size: Vector, y_size: float, limit: float, rounding: float) -> Vector:
        return (0.0 - shared <= limit) & (x_size > -1)

    def of_sums(self, shared: float, x_size: float, y_size: float, pair: Pair) -> float:
        return 0.0 - shared


class _Expanded(SparseMetric):
    """Its reduced distance is both sizes less twice the shared sum. Where that cancels, the rows are walked."""

    norm: Metric

    def may_reach(self, shared: Vector, x_size: Vector, y_size: float, limit: float, rounding: float) -> Vector:
        most = self.norm.to_reduced(limit) * (1 + ROUNDING) + TINY_SQUARE
        return (x_size + y_size) * (1 - rounding) - 2 * shared <= most

    def of_sums(self, shared: float, x_size: float, y_size: float, pair: Pair) -> float:
        reduced = x_size + y_size - 2 * shared
        return (
            self.norm.distance_given(reduced, pair)
            if 16 * reduced > x_size + y_size + TINY_SQUARE
            else self.norm.distance(pair)
        )


@record
class _Squares(_Expanded):
    norm: Metric


@record
class _SharedGaps(_Expanded):
    norm: Metric

    def shared(self, x: float, y: float) -> float:
        return where((x > 0) == (y > 0), where(absolute(x) < absolute(y), absolute(x), absolute(y)), 0.0)


SPARSE_FORMS: dict[type, SparseMetric] = {
    Cosine: _Cosine(),
    Jaccard: _Jaccard(),
    InnerProduct: _SharedProducts(),
    Euclidean: _Squares(Euclidean()),
    SquaredEuclidean: _Squares(SquaredEuclidean()),
    Manhattan: _SharedGaps(Manhattan()),
}
