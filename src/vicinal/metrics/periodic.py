"""Norms in a box whose opposite sides are joined. The gap on each axis is taken the shorter way round."""

from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import Change, ChangedPair, Pair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import Vector, absolute, minimum


@record
class _ShorterWay(Change):
    sizes: Pointer

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, float]:
        low, high = pair.extent(x, y, axis)
        round_the_back = (pair.pick(self.sizes, axis) - high) + low  # so, nothing cancels
        return minimum(round_the_back, absolute(x - y)), 0.0


@record
class Periodic(Metric):
    norm: Metric
    sizes: Array  # infinite on an open axis
    is_symmetric = True

    def wrapped(self, pair: Pair) -> Pair:
        return ChangedPair(pair, _ShorterWay(pointer(self.sizes, 0)))

    def reduced_distance(self, pair: Pair) -> Vector:
        return self.norm.reduced_distance(self.wrapped(pair))

    def distance_given(self, reduced: Vector, pair: Pair) -> Vector:
        return self.norm.distance_given(reduced, self.wrapped(pair))

    def from_reduced(self, reduced: Vector) -> Vector:
        return self.norm.from_reduced(reduced)

    def to_reduced(self, distance: Vector) -> Vector:
        return self.norm.to_reduced(distance)

    def reach(self, distance: float) -> float:
        return self.norm.reach(distance)

    @property
    def space(self) -> Metric:
        return self if self.norm.space is self.norm else Periodic(self.norm.space, self.sizes)

    @property
    def obeys_triangle(self) -> Any:
        return self.norm.obeys_triangle

    @property
    def fits_boxes(self) -> Any:
        return self.norm.fits_boxes

    @property
    def effort(self) -> float:
        return 1.5 * self.norm.effort

    def canonical(self, rows: Array) -> Array:
        """Rows outside the box are moved into it by whole periods."""
        sizes = self.sizes[: rows.shape[1]]
        if not rows.size or (rows.min() >= 0 and rows.max() <= sizes.min()):
            return rows
        is_outside = (sizes < np.inf) & ((rows < 0) | (rows > sizes))
        return np.where(is_outside, np.mod(rows, sizes), rows) if is_outside.any() else rows
