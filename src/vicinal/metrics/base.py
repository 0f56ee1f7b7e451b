"""What a metric is.

A metric is a record. `distance` is its definition, and every reported distance has those bits. The rest only helps to
rule rows out: `embed` maps rows into a `space`, where a row at distance r lies within `reach(r)` of the query.
"""

from vicinal.metrics.pairs import Pair
from vicinal.runtime.arrays import Array
from vicinal.runtime.vectors import Vector

# More than the relative error of any distance. Bounds are loosened by it before they rule anything out.
ROUNDING = 2.0**-30
LARGEST_VALUE = 1e150  # in a row or its embedding: no sum of squares overflows
Fault = tuple[Array, str]  # which values are unfit, if any, and why


class Metric:
    obeys_triangle = False  # as a space, it suits a ball tree
    fits_boxes = False  # as a space, it suits a kd-tree: it grows with the gap on each axis
    is_one_sum = False  # its proxy is one `pair.total` of plain terms, so several queries can share a pass
    is_symmetric = False  # to the last bit
    allows_nan = False
    allows_infinity = False

    def distance(self, pair: Pair) -> Vector:
        """In kernels: the distance from a stored row, or from each row of a block, to a query."""
        return self.from_proxy(self.proxy(pair), pair)

    # A proxy grows with distance and is cheaper, as a square is.

    def proxy(self, pair: Pair) -> Vector:
        raise NotImplementedError

    def from_proxy(self, proxy: Vector, pair: Pair) -> Vector:
        return proxy

    def to_proxy(self, distance: Vector) -> Vector:
        return distance

    def reach(self, distance: float) -> float:
        """In kernels: how far apart in `space` two rows at this distance can be."""
        return distance

    @property
    def space(self) -> "Metric":
        return self

    @property
    def moves_rows(self) -> bool:
        return type(self).embed is not Metric.embed

    def embed(self, rows: Array) -> tuple[Array, float]:
        """The rows as points of `space`, and the most that rounding has moved any. New points are float64."""
        return rows, 0.0

    @property
    def takes_any_value(self) -> bool:
        return type(self).fault is Metric.fault

    def fault(self, rows: Array) -> Fault | None:
        """Which values the metric cannot take, beyond those that none can."""
        return None
