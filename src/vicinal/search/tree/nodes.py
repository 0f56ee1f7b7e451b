"""A tree's layout, and the two shapes that its nodes can have.

Rows are halved `depth` times. Nodes are numbered as in a heap: the root is 1, and n has the children 2n and 2n + 1. A
node's rows follow from its number, in whole blocks. A search goes four levels at a step: the 16 nodes from 16g on form
group g, whose shapes are stored as one block, so that one vector bounds them all. Group 0 holds the topmost of them.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.metrics.pairs import BLOCK, BoxPair, FarCornerPair, RoughPair, RowPair
from vicinal.runtime.arrays import Array, aligned_empty
from vicinal.runtime.jit import inline, record
from vicinal.runtime.memory import load, load_first, store
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import Vector, bits, full, largest_lane, lowest_bit, maximum, minimum, widen
from vicinal.search.candidates import Candidates

STEP = 4  # levels from a group to its children: 2**STEP == BLOCK
FEWEST_SAMPLES = 16  # from which a node's widest axis is judged
MOST_SAMPLES = 1024
AXES = 8  # axes handled at a time


@record
class Leaves:
    blocks: Array  # the points in tree order: (block, axis, lane)
    rows: Array  # the row number at each position, or -1 for padding
    count: int
    depth: int

    def first_block(self, node: int, level: int) -> int:
        place_in_level = node - (1 << level)
        return place_in_level * (len(self.rows) // BLOCK) >> level

    def size(self, node: int, level: int) -> int:
        stop = minimum(self.first_block(node + 1, level) * BLOCK, self.count)
        return stop - self.first_block(node, level) * BLOCK


class Shape:
    """How nodes are split and enclosed. `rows` and `members.rows` list a node's rows of `points`."""

    def block(self, group: int) -> Pointer:
        raise NotImplementedError

    def enclose(self, space: Metric, node: int, points: Array, rows: Pointer, count: int, spare: Pointer) -> None:
        raise NotImplementedError

    def set_keys(self, space: Metric, node: int, points: Array, members: Candidates, count: int) -> None:
        """Give the rows keys. The lower half by key becomes the first child."""
        raise NotImplementedError

    def set_split(self, node: int, key: float) -> None:
        pass

    def nearest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        """For each node of a group, a lower bound on the reduced distance. Infinite where there is no node."""
        raise NotImplementedError

    def farthest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        """For each node of a group, the most that its rows can be from the query, but for rounding."""
        raise NotImplementedError

    def routed_levels(self, depth: int) -> int:
        """How many levels `child` can guide a query down."""
        return 0

    def child(self, node: int, query: Pointer) -> int:
        return node


def group_count(depth: int) -> int:
    return max(1, 2 ** (depth + 1) // BLOCK)


@inline
def _axes_of(points: Array, row: int, axis: int) -> Vector:
    return widen(load_first(pointer(points, row) + axis, AXES, points.shape[1] - axis))


@inline
def _set_lane(block: Pointer, node: int, values: Pointer, count: int) -> None:
    for axis in range(count):
        block[axis * BLOCK + (node & (BLOCK - 1))] = widen(values[axis])


@record
class Boxes(Shape):
    """A kd-tree: nodes split on their axis of greatest variance, and are enclosed in their bounding boxes.

    Friedman, Bentley and Finkel, "An Algorithm for Finding Best Matches in Logarithmic Expected Time" (1977).
    """

    corners: Array
    axes: Array
    splits: Array

    @staticmethod
    def empty(depth: int, width: int, dtype: np.dtype) -> Boxes:
        corners = aligned_empty(group_count(depth) * 2 * width * BLOCK, dtype).reshape(-1, 2 * width, BLOCK)
        corners.fill(np.inf)  # also between the levels that have groups, since a file may get all of it
        return Boxes(corners, np.zeros(2**depth, np.int32), np.zeros(2**depth, dtype))

    def block(self, group: int) -> Pointer:
        return pointer(self.corners, group)

    def enclose(self, space: Metric, node: int, points: Array, rows: Pointer, count: int, spare: Pointer) -> None:
        width = points.shape[1]
        block = self.block(node >> STEP)
        for axis in range(0, width, AXES):
            low = full(np.inf, AXES)
            high = full(-np.inf, AXES)
            for entry in range(count):
                values = _axes_of(points, rows[entry], axis)
                low = minimum(values, low)
                high = maximum(values, high)
            store(spare, low)
            store(spare + AXES, high)
            _set_lane(block + axis * BLOCK, node, spare, minimum(width - axis, AXES))
            _set_lane(block + (width + axis) * BLOCK, node, spare + AXES, minimum(width - axis, AXES))

    def set_keys(self, space: Metric, node: int, points: Array, members: Candidates, count: int) -> None:
        samples = minimum(FEWEST_SAMPLES + (count >> 5), MOST_SAMPLES)
        stride = (count << 16) // samples  # in 65,536ths of a row
        widest = 0
        greatest = -1.0
        for axis in range(0, points.shape[1], AXES):
            origin = _axes_of(points, members.rows[count - 1], axis)
            sums = squares = full(0.0, AXES)
            for sample in range(samples):
                offsets = _axes_of(points, members.rows[sample * stride >> 16], axis) - origin
                sums = sums + offsets
                squares = squares + offsets * offsets
            variances = squares - sums * (sums * (1 / samples))
            largest = largest_lane(variances)
            if largest > greatest:
                widest = axis + lowest_bit(bits(variances == largest))
                greatest = largest
        self.axes[node] = widest = minimum(widest, points.shape[1] - 1)
        for entry in range(count):
            members.keys[entry] = widen(pointer(points, members.rows[entry])[widest])

    def set_split(self, node: int, key: float) -> None:
        self.splits[node] = key

    def nearest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        return space.reduced_distance(BoxPair(self.block(group), query, width))

    def farthest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        return space.distance(FarCornerPair(self.block(group), query, width))

    def routed_levels(self, depth: int) -> int:
        return depth

    def child(self, node: int, query: Pointer) -> int:
        return 2 * node + (query[pointer(self.axes, 0)[node]] >= pointer(self.splits, 0)[node])


@inline
def _farthest_row(
    space: Metric, points: Array, rows: Pointer, count: int, stride: int, origin: Pointer
) -> tuple[int, float]:
    """Among every `stride`-th row, the one farthest from a point, and its distance."""
    farthest = rows[0]
    radius = 0.0
    for entry in range(0, count, stride):
        distance = space.distance(RowPair(pointer(points, rows[entry]), origin, points.shape[1]))
        if distance > radius:
            farthest = rows[entry]
            radius = distance
    return farthest, radius


@record
class Balls(Shape):
    """A ball tree. It relies on the triangle inequality alone: rows go with the nearer of two that lie far apart.

    Uhlmann, "Satisfying General Proximity/Similarity Queries with Metric Trees" (1991).
    """

    centres: Array
    radii: Array

    @staticmethod
    def empty(depth: int, width: int, dtype: np.dtype) -> Balls:
        centres = aligned_empty(group_count(depth) * width * BLOCK, dtype).reshape(-1, width, BLOCK)
        centres.fill(0)
        return Balls(centres, np.full((len(centres), BLOCK), -np.inf))

    def block(self, group: int) -> Pointer:
        return pointer(self.centres, group)

    def enclose(self, space: Metric, node: int, points: Array, rows: Pointer, count: int, spare: Pointer) -> None:
        """The centre is the mean or, where that is no better, as for sets, one of the rows."""
        width = points.shape[1]
        block = self.block(node >> STEP)
        stride = 1 + count // 256
        for axis in range(0, width, AXES):
            sums = full(0.0, AXES)
            for entry in range(0, count, stride):
                sums = sums + _axes_of(points, rows[entry], axis)
            store(spare + axis, sums / ((count + stride - 1) // stride))
        _set_lane(block, node, spare, width)
        for axis in range(width):
            spare[axis] = block[axis * BLOCK + (node & (BLOCK - 1))]  # as rounded for storage
        radius = _farthest_row(space, points, rows, count, 1, spare)[1]
        member = pointer(points, rows[count >> 1])
        if _farthest_row(space, points, rows, count, 1 + count // 8, member)[1] < radius:
            member_radius = _farthest_row(space, points, rows, count, 1, member)[1]
            if member_radius < radius:
                radius = member_radius
                _set_lane(block, node, member, width)
        pointer(self.radii, 0)[node] = radius * (1 + ROUNDING)

    def set_keys(self, space: Metric, node: int, points: Array, members: Candidates, count: int) -> None:
        width = points.shape[1]
        stride = 1 + count // 64
        start = pointer(points, members.rows[0])
        left = pointer(points, _farthest_row(space, points, members.rows, count, stride, start)[0])
        right = pointer(points, _farthest_row(space, points, members.rows, count, stride, left)[0])
        for entry in range(count):
            point = pointer(points, members.rows[entry])
            to_left = space.reduced_distance(RowPair(point, left, width))
            to_right = space.reduced_distance(RowPair(point, right, width))
            members.keys[entry] = to_left - to_right

    def nearest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        gaps = space.distance(RoughPair(self.block(group), query, width))
        clearances = gaps * (1 - ROUNDING) - load(pointer(self.radii, group), BLOCK)
        # Balls that hold the query get bounds too small to rule anything out, which rank the nearest centre first.
        return maximum(space.to_reduced(maximum(clearances, 0.0)), minimum(gaps, 2.0**50) * 2.0**-960)

    def farthest(self, space: Metric, group: int, query: Pointer, width: int) -> Vector:
        gaps = space.distance(RoughPair(self.block(group), query, width))
        return gaps + load(pointer(self.radii, group), BLOCK)


@record
class Tree:
    space: Metric
    shape: Shape
    leaves: Leaves

    def width(self) -> int:
        return self.leaves.blocks.shape[1]
