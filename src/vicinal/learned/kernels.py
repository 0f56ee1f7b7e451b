"""The loops of a learned model, each followed by the one that carries a gradient back through it.

Rows of positions, points and values, and lists of neighbours, are padded to whole vectors.
"""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.elementary import exp
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import (
    Vector,
    absolute,
    full,
    largest_lane,
    log,
    maximum,
    minimum,
    smallest_lane,
    sum_lanes,
    where,
    widen,
)

POINT_LANES = 16  # of float32
LANES = 8
GRID = 2.0**20  # positions are rounded to its inverse, so that the rounding of a change of units does not show
FAR = 1e30
NO_WEIGHT = 1e-30  # keeps the logarithm finite where no neighbour has a say


def padded(table: Array, lanes: int, dtype: type) -> Array:
    """A copy with columns of zeros added."""
    count, width = table.shape
    wide = np.zeros((count, -(-width // lanes) * lanes), dtype)
    wide[:, :width] = table
    return wide


@kernel
def locate(X: Array, knots: Array, counts: Array, positions: Array) -> None:
    """Each value's segment, plus the fraction of it that lies below. The knots are those of halved values."""
    for row in range(len(X)):
        for column in range(X.shape[1]):
            own = pointer(knots, column)
            value = X[row, column] / 2
            segment = 0
            for knot in range(1, counts[column]):
                segment += value >= own[knot]
            fraction = minimum(maximum((value - own[segment]) / (own[segment + 1] - own[segment]), 0.0), 1.0)
            positions[row, column] = segment + int(fraction * GRID + 0.5) / GRID


@inline
def _covered(positions: Vector, segment: int) -> Vector:
    return minimum(maximum(positions - np.float32(segment), np.float32(0)), np.float32(1))


@kernel
def place(positions: Array, steps: Array, points: Array) -> None:
    """A coordinate is the length of the steps up to a position."""
    for row in range(len(positions)):
        for start in range(0, positions.shape[1], POINT_LANES):
            own = load(pointer(positions, row) + start, POINT_LANES)
            total = full(np.float32(0), POINT_LANES)
            for segment in range(len(steps)):
                total = total + _covered(own, segment) * load(pointer(steps, segment) + start, POINT_LANES)
            store(pointer(points, row) + start, total)


@kernel
def place_back(positions: Array, by_points: Array, by_steps: Array) -> None:
    for row in range(len(positions)):
        for start in range(0, positions.shape[1], POINT_LANES):
            own = load(pointer(positions, row) + start, POINT_LANES)
            gradient = load(pointer(by_points, row) + start, POINT_LANES)
            for segment in range(len(by_steps)):
                total = pointer(by_steps, segment) + start
                store(total, load(total, POINT_LANES) + _covered(own, segment) * gradient)


@kernel
def measure(points: Array, queries: Array, neighbours: Array, distances: Array) -> None:
    """Manhattan distances."""
    for query in range(len(queries)):
        own = pointer(points, queries[query])
        listed = pointer(neighbours, query)
        found = pointer(distances, query)
        for rank in range(neighbours.shape[1]):
            other = pointer(points, listed[rank])
            total = full(np.float32(0), POINT_LANES)
            for start in range(0, points.shape[1], POINT_LANES):
                total = total + absolute(load(own + start, POINT_LANES) - load(other + start, POINT_LANES))
            found[rank] = np.float64(sum_lanes(total))


@kernel
def measure_back(points: Array, queries: Array, neighbours: Array, by_distances: Array, by_points: Array) -> None:
    zero = full(np.float32(0), POINT_LANES)
    for query in range(len(queries)):
        listed = pointer(neighbours, query)
        gradients = pointer(by_distances, query)
        for start in range(0, points.shape[1], POINT_LANES):
            own = load(pointer(points, queries[query]) + start, POINT_LANES)
            total = zero
            for rank in range(neighbours.shape[1]):
                other = load(pointer(points, listed[rank]) + start, POINT_LANES)
                gradient = full(np.float32(gradients[rank]), POINT_LANES)
                signed = where(own > other, gradient, where(own < other, zero - gradient, zero))
                total = total + signed
                theirs = pointer(by_points, listed[rank]) + start
                store(theirs, load(theirs, POINT_LANES) - signed)
            ours = pointer(by_points, queries[query]) + start
            store(ours, load(ours, POINT_LANES) + total)


@inline
def _real(distances: Pointer, masses: Pointer, start: int) -> Vector:
    """A place without mass is empty."""
    return where(load(masses + start, LANES) > 0.0, load(distances + start, LANES), FAR)


@kernel
def share(distances: Array, masses: Array, shares: Array, log_totals: Array, floors: Array) -> None:
    """A neighbour's weight is its mass times exp(−distance) − exp(−the farthest one's distance).

    `log_totals` gets the logarithm of a query's total weight, and `floors` the second term as a share of that total.
    """
    width = distances.shape[1]
    for query in range(len(distances)):
        found = pointer(distances, query)
        mass = pointer(masses, query)
        weights = pointer(shares, query)
        least = full(FAR, LANES)
        most = full(0.0, LANES)
        for start in range(0, width, LANES):
            least = minimum(least, _real(found, mass, start))
            most = maximum(most, _real(found, mass, start))
        nearest = full(smallest_lane(least), LANES)
        floor = exp(nearest - largest_lane(most))
        sums = full(0.0, LANES)
        for start in range(0, width, LANES):
            weight = load(mass + start, LANES) * maximum(exp(nearest - _real(found, mass, start)) - floor, 0.0)
            store(weights + start, weight)
            sums = sums + weight
        total = sum_lanes(sums) + NO_WEIGHT
        for start in range(0, width, LANES):
            store(weights + start, load(weights + start, LANES) * (1 / total))
        is_heard = total > NO_WEIGHT
        log_totals[query] = log(total) - (smallest_lane(least) if is_heard else 0.0)
        floors[query] = largest_lane(floor) / total if is_heard else 0.0


@kernel
def share_back(
    distances: Array, masses: Array, shares: Array, floors: Array, by_log_totals: Array, gradients: Array
) -> None:
    """Turns `gradients` by the shares into those by the distances."""
    width = distances.shape[1]
    for query in range(len(distances)):
        found = pointer(distances, query)
        own = pointer(shares, query)
        gradient = pointer(gradients, query)
        sums = full(0.0, LANES)
        most = full(0.0, LANES)
        for start in range(0, width, LANES):
            sums = sums + load(own + start, LANES) * load(gradient + start, LANES)
            most = maximum(most, load(found + start, LANES))
        common = by_log_totals[query] - sum_lanes(sums)
        farthest = largest_lane(most)
        by_floor = full(0.0, LANES)
        ties = full(0.0, LANES)
        for start in range(0, width, LANES):
            by_weight = load(gradient + start, LANES) + common
            floor = load(pointer(masses, query) + start, LANES) * floors[query]
            by_floor = by_floor + by_weight * floor
            ties = where(load(found + start, LANES) == farthest, ties + 1.0, ties)
            store(gradient + start, by_weight * (load(own + start, LANES) + floor) * -1.0)
        for_each = sum_lanes(by_floor) / sum_lanes(ties)
        for start in range(0, width, LANES):
            plain = load(gradient + start, LANES)
            store(gradient + start, where(load(found + start, LANES) == farthest, plain + for_each, plain))


@kernel
def mix(shares: Array, neighbours: Array, values: Array, means: Array) -> None:
    """For each query, the sum of its neighbours' values, each times its share."""
    for query in range(len(shares)):
        listed = pointer(neighbours, query)
        own = pointer(shares, query)
        for start in range(0, values.shape[1], LANES):
            even = full(0.0, LANES)
            odd = full(0.0, LANES)
            for rank in range(0, shares.shape[1], 2):
                even = even + widen(load(pointer(values, listed[rank]) + start, LANES)) * own[rank]
                odd = odd + widen(load(pointer(values, listed[rank + 1]) + start, LANES)) * own[rank + 1]
            store(pointer(means, query) + start, even + odd)


@kernel
def mix_back(
    shares: Array, neighbours: Array, values: Array, by_means: Array, by_shares: Array, by_values: Array
) -> None:
    for query in range(len(shares)):
        listed = pointer(neighbours, query)
        own = pointer(shares, query)
        by_own = pointer(by_shares, query)
        gradients = pointer(by_means, query)
        for rank in range(shares.shape[1]):
            theirs = pointer(values, listed[rank])
            by_theirs = pointer(by_values, listed[rank])
            total = full(0.0, LANES)
            for start in range(0, values.shape[1], LANES):
                gradient = load(gradients + start, LANES)
                total = total + gradient * load(theirs + start, LANES)
                store(by_theirs + start, load(by_theirs + start, LANES) + gradient * own[rank])
            by_own[rank] = sum_lanes(total)
