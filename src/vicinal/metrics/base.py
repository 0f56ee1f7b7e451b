"""What a metric is.

A metric is a record. `distance` is its definition, and every reported distance has those bits. The rest only helps to
rule rows out: `embed` maps rows into a `space`, where a row at distance r lies within `reach(r)` of the query.
"""

from typing import Any

from vicinal.metrics.pairs import Pair
from vicinal.runtime.arrays import Array
from vicinal.runtime.vectors import Vector

# More than the relative error of any distance. Bounds are loosened by it before they rule anything out.
ROUNDING = 2.0**-30
LARGEST_VALUE = 1e150  # in a row or its embedding: no sum of squares overflows
Invalid = tuple[Array, str]  # which values are unfit, if any, and why


class Metric:
    obeys_triangle: Any = False  # as a space, it suits a ball tree
    fits_boxes: Any = False  # as a space, it suits a kd-tree: it grows with the gap on each axis
    is_one_sum = False  # its reduced distance is one `pair.total` of plain terms, so several queries can share a pass
    is_symmetric = False  # to the last bit
    can_be_negative = False
    allows_nan = False
    allows_infinity = False
    effort: Any = 1  # the work of a distance, as a multiple of a Euclidean one

    def distance(self, pair: Pair) -> Vector:
        """In kernels: the distance from a stored row, or from each row of a block, to a query."""
        return self.distance_given(self.reduced_distance(pair), pair)

    # A reduced distance grows with distance and is cheaper, as a square is.

    def reduced_distance(self, pair: Pair) -> Vector:
        raise NotImplementedError

    def distance_given(self, reduced: Vector, pair: Pair) -> Vector:
        return self.from_reduced(reduced)

    def from_reduced(self, reduced: Vector) -> Vector:
        """Right but for underflow, which only `distance_given` can undo."""
        return reduced

    def to_reduced(self, distance: Vector) -> Vector:
        return distance

    def reach(self, distance: float) -> float:
        """In kernels: how far apart in `space` two rows at this distance can be."""
        return distance

    @property
    def space(self) -> Metric:
        return self

    @property
    def moves_rows(self) -> bool:
        return type(self).embed is not Metric.embed

    def embed(self, rows: Array) -> tuple[Array, float]:
        """The rows as points of `space`, and the most that rounding has moved any. New points are float64."""
        return rows, 0.0

    def canonical(self, rows: Array) -> Array:
        """Valid rows as the formula wants them. Most take them as they are."""
        return rows

    @property
    def takes_any_value(self) -> bool:
        return type(self).invalid_values is Metric.invalid_values

    def invalid_values(self, rows: Array) -> Invalid | None:
        """Which values the metric cannot take, beyond those that none can."""
        return None
