"""Metrics that no norm bounds."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vicinal.metrics.base import Invalid, Metric
from vicinal.metrics.norms import Euclidean, Manhattan
from vicinal.metrics.pairs import Change, ChangedPair, Pair, Terms
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.vectors import Vector, absolute, sqrt, where


@record
class Canberra(Metric, Terms):
    effort = 5
    obeys_triangle = is_symmetric = True

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return where(x == y, 0.0, absolute(x - y) / (absolute(x) + absolute(y)))

    def reduced_distance(self, pair: Pair) -> Vector:
        return pair.total(self)


@record
class Hamming(Metric, Terms):
    """The share of columns that differ."""

    obeys_triangle = is_symmetric = True

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return where(x == y, 0.0, 1.0)

    def reduced_distance(self, pair: Pair) -> Vector:
        return pair.total(self) / pair.width


@record
class BrayCurtis(Metric, Terms):
    effort = 2
    is_symmetric = True

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return absolute(x + y)

    def reduced_distance(self, pair: Pair) -> Vector:
        gaps = pair.total(Manhattan())
        return where(gaps > 0, gaps / pair.total(self), 0.0)


@record
class _KnownGaps(Change, Terms):
    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, float]:
        return where(x - y == x - y, x - y, 0.0), 0.0

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return where(x - y == x - y, 1.0, 0.0)


@record
class NanEuclidean(Metric):
    """Euclidean over the columns that both rows have, scaled up to the full width. Infinite if there are none."""

    allows_nan = is_symmetric = True
    effort = 3

    def reduced_distance(self, pair: Pair) -> Vector:
        known = pair.total(_KnownGaps())
        return where(
            known > 0, Euclidean().distance(ChangedPair(pair, _KnownGaps())) * sqrt(pair.width / known), np.inf
        )


class Precomputed(Metric):
    """Each row holds its distances to the stored rows."""

    allows_infinity = True

    def invalid_values(self, rows: Array) -> Invalid | None:
        return rows < 0, "Negative values cannot be precomputed distances"


def _each_row(rows: Any) -> list[Any]:
    """Sparse rows keep two dimensions, as scikit-learn passes them."""
    return list(rows) if isinstance(rows, np.ndarray) else [rows[row : row + 1] for row in range(rows.shape[0])]


@dataclass
class Function(Metric):
    """A Python function of two rows, or a scikit-learn `DistanceMetric`."""

    function: Any
    parameters: dict[str, Any]
    allows_nan = True

    def table(self, queries: Any, points: Any) -> Array:
        if hasattr(self.function, "pairwise"):
            table = np.asarray(self.function.pairwise(queries, points), float)
        else:
            measure, stored = partial(self.function, **self.parameters), _each_row(points)
            table = np.array([[measure(query, point) for point in stored] for query in _each_row(queries)], float)
        if table.size != queries.shape[0] * points.shape[0] or np.isnan(table).any():
            raise ValueError("The metric function must return one number for a pair of rows, and never NaN")
        return table.reshape(queries.shape[0], points.shape[0])
