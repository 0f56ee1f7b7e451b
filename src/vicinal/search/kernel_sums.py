"""Summing a smoothing kernel over the rows around each query.

Terms are scaled to at most 1, rounded to fixed point and added as integers. So their order changes no bit of a sum.
"""

import math

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.elementary import exp
from vicinal.runtime.jit import changed, inline, record
from vicinal.runtime.memory import load_first, store
from vicinal.runtime.pointers import pointer, scratch
from vicinal.runtime.vectors import (
    Vector,
    bits,
    full,
    log,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    sqrt,
    sum_lanes,
    where,
)
from vicinal.search.candidates import LANES, Candidates
from vicinal.search.collectors import BATCH, Collector, Nodes
from vicinal.search.merging import Numbers, picked

KERNEL_NAMES = "gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine"
GAUSSIAN, EXPONENTIAL, TOPHAT, EPANECHNIKOV, LINEAR, COSINE = range(6)  # from the tophat on, they end at the bandwidth
NEAREST, SHIFT, ALLOWANCE = range(3)
HIGH, LOW = range(2)
HALF_PI = math.pi / 2
SINE_SERIES = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(9, -1, -1))  # Taylor's


@inline
def _sine(x: Vector) -> Vector:
    """For 0 ≤ x ≤ π/2."""
    square = x * x
    series = full(0.0, LANES)
    for coefficient in SINE_SERIES:
        series = multiply_add(series, square, coefficient)
    return x * series


@record
class Profile:
    """A kernel as a function of distance: a factor that ends at the bandwidth, or else a decay."""

    kind: int
    bandwidth: float

    def height(self, distances: Vector, nearest: float, shift: float) -> Vector:
        """The kernel times exp(shift), without the decay up to the `nearest` distance, which might underflow."""
        per_unit = 1 / self.bandwidth
        distances = maximum(distances, nearest)
        decay = full(0.0, LANES)
        factor = full(1.0, LANES)
        if self.kind == GAUSSIAN:
            decay = ((distances - nearest) * per_unit) * ((distances + nearest) * (0.5 * per_unit))
        elif self.kind == EXPONENTIAL:
            decay = (distances - nearest) * per_unit
        else:
            factor = self.factor(maximum((self.bandwidth - distances) * per_unit, 0.0))
        return factor * exp(shift - decay)

    def factor(self, to_edge: Vector) -> Vector:
        if self.kind == TOPHAT:
            return where(to_edge > 0, full(1.0, LANES), 0.0)
        if self.kind == EPANECHNIKOV:
            return to_edge * (2.0 - to_edge)
        return to_edge if self.kind == LINEAR else _sine(to_edge * HALF_PI)

    def reach(self, nearest: float, decay: float) -> float:
        """The distance at which the kernel has decayed so much more than at the nearest one, or has ended."""
        if self.kind == EXPONENTIAL:
            return nearest + decay * self.bandwidth
        if self.kind == GAUSSIAN:
            start = nearest / self.bandwidth
            return maximum(sqrt(start * start + 2 * decay) * self.bandwidth, nearest)
        return self.bandwidth


@record
class FixedPoint:
    """Two int64 limbs. Adding a limb's rounder to a float leaves the limb in its low bits."""

    step: float  # of the high limb. That of the low one is its square
    high_rounder: float
    low_rounder: float

    @staticmethod
    def for_terms(count: int) -> FixedPoint:
        step = 2.0 ** -min(50, 61 - count.bit_length())
        return FixedPoint(step, 1.5 * 2.0**52 * step, 1.5 * 2.0**52 * step * step)

    def limbs(self, terms: Vector) -> tuple[Vector, Vector]:
        high = terms + self.high_rounder
        low = (terms - (high - self.high_rounder)) + self.low_rounder
        high_limb = reinterpret(high, np.int64) - reinterpret(self.high_rounder, np.int64)
        return high_limb, reinterpret(low, np.int64) - reinterpret(self.low_rounder, np.int64)

    def values(self, totals: Array) -> Array:
        return np.asarray((totals[:, HIGH] + totals[:, LOW] * self.step) * self.step)


@record
class KernelSum(Collector):
    """Sums weight × height. A row's height may be off by the query's allowance, and so be left out if it is no more.

    With `rtol`, the allowance grows with the sum so far, and a height may be off by twice that share of itself too.
    """

    profile: Profile
    fixed: FixedPoint
    scales: Array  # for each query: the distance of its nearest row, its shift, and its allowance
    totals: Array
    weights: Array
    total_weight: float
    rtol: float
    is_approximate: bool  # if not, every arrangement of the rows gives the same terms

    @property
    def keeps_notes(self) -> bool:
        return len(self.weights) > 0

    def capacity(self) -> int:
        return BATCH

    def allowance(self, query: int) -> float:
        so_far = pointer(self.totals, query)[HIGH] * self.fixed.step
        return pointer(self.scales, query)[ALLOWANCE] + self.rtol * so_far / self.total_weight

    def bound(self, query: int) -> float:
        scale = pointer(self.scales, query)
        return self.profile.reach(scale[NEAREST], maximum(scale[SHIFT] - log(self.allowance(query)), 0.0))

    def heights(self, query: int, distances: Vector) -> Vector:
        scale = pointer(self.scales, query)
        return self.profile.height(distances, scale[NEAREST], scale[SHIFT])

    def start(self, query: int) -> float:
        pointer(self.totals, query)[HIGH] = 0
        pointer(self.totals, query)[LOW] = 0
        return self.bound(query)

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        is_weighted = len(self.weights) > 0
        for entry in range(count if is_weighted else 0):
            spare.keys[entry] = pointer(self.weights, found.rows[entry])[0]
        highs = lows = full(0, LANES)
        for start in range(0, count, LANES):
            distances, _, present = found.read(start, count)
            terms = where(present, self.heights(query, distances), 0.0)
            if is_weighted:
                terms = terms * load_first(spare.keys + start, LANES, count - start)
            high, low = self.fixed.limbs(terms)
            highs = highs + high
            lows = lows + low
        pointer(self.totals, query)[HIGH] += sum_lanes(highs)
        pointer(self.totals, query)[LOW] += sum_lanes(lows)
        return 0, minimum(self.bound(query), bound) if self.rtol else bound

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        """All rows of a node get the height midway between its extremes."""
        if len(self.weights) and not self.is_approximate:
            return 0
        highest = self.heights(query, nodes.nearest())
        lowest = self.heights(query, nodes.farthest())
        if self.is_approximate:
            is_flat = (highest - lowest) * 0.5 <= lowest * (2 * self.rtol) + self.allowance(query)
        elif self.profile.kind == TOPHAT:
            is_flat = highest == lowest
        else:
            is_flat = (nodes.nearest() == nodes.farthest()) & (nodes.farthest() <= self.bound(query))
        middles = scratch(np.float64, LANES)
        store(middles, (highest + lowest) * 0.5)
        taken = lanes = nodes.lanes() & bits(is_flat)
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            size = nodes.size(lane)
            high, low = self.fixed.limbs(minimum(middles[lane] * (nodes.weight(lane, self.weights) / size), 2.0))
            pointer(self.totals, query)[HIGH] += high * size
            pointer(self.totals, query)[LOW] += low * size
        return taken

    def blank(self, queries: slice, numbers: Numbers) -> KernelSum:
        totals = np.zeros_like(self.totals[queries])
        return changed(self, scales=self.scales[queries], totals=totals, weights=picked(self.weights, numbers))

    def merge(self, queries: slice, other: KernelSum, numbers: Numbers) -> None:
        self.totals[queries] += other.totals
