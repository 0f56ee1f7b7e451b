"""Cutting each column into segments that hold about equally many rows. All that is learned is linear within each."""

from dataclasses import dataclass

import numpy as np

from vicinal.learned import kernels
from vicinal.learned.voting import mixed
from vicinal.runtime.arrays import Array, read_only

MOST_SEGMENTS = 8  # of a column, besides its tails
SEGMENT_BUDGET = 384  # of all columns together, unless there are more columns than that
LONG_TAIL = 4.1  # times the rest of its segment. Not a round ratio, which whole numbers would meet up to rounding


def _knots(values: Array, segments: int) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1:
        return np.r_[distinct, np.inf]  # which puts every value at position 0
    if len(distinct) <= segments + 1:
        return distinct
    running = np.cumsum(np.minimum(counts, len(values) // segments))  # a common value fills only one segment
    inner = np.searchsorted(running * segments, np.arange(1, segments) * running[-1])
    knots = distinct[np.unique([0, *inner, len(distinct) - 1])]
    # Outliers get a segment of their own, or they would squeeze together the values that share one with them.
    tail = 1 + len(distinct) // 100
    low = distinct[tail]
    high = distinct[-1 - tail]
    lows = [low] if (low - knots[0]) / LONG_TAIL > knots[1] - low > 0 else []
    highs = [high] if (knots[-1] - high) / LONG_TAIL > high - knots[-2] > 0 else []
    return np.unique([*knots, *lows, *highs])


@dataclass(eq=False)
class Segments:
    """For each column, the values at which its segments meet, and how many segments it has."""

    knots: Array  # halved, so that no difference overflows
    counts: Array

    @classmethod
    def of(cls, X: Array) -> Segments:
        has_two_values = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
        most = int(np.clip(SEGMENT_BUDGET // max(np.sum(~has_two_values), 1), 1, MOST_SEGMENTS))
        each = [_knots(column / 2, most) for column in X.T]
        counts = np.array([len(own) - 1 for own in each])
        knots = np.full((len(each), counts.max() + 1), np.inf)
        knots[np.arange(knots.shape[1]) <= counts[:, None]] = np.concatenate(each)
        return cls(knots, counts)

    @property
    def columns(self) -> Array:
        """The column of each segment."""
        return np.arange(len(self.counts)).repeat(self.counts)

    @property
    def firsts(self) -> Array:
        """The first segment of each column."""
        return np.cumsum(self.counts) - self.counts

    @property
    def ranks(self) -> Array:
        """The place of each segment in its column."""
        return np.arange(self.counts.sum()) - self.firsts[self.columns]

    @property
    def widths(self) -> Array:
        """Each segment's share of its column's range."""
        columns = self.columns
        ranks = self.ranks
        spans = self.knots[columns, self.counts[columns]] - self.knots[columns, 0]
        widths = self.knots[columns, ranks + 1] - self.knots[columns, ranks]
        shares = np.divide(widths, spans, out=np.ones(len(spans)), where=spans < np.inf)
        return shares.astype(np.float32)  # which hides the rounding of a change of units

    def positions(self, X: Array) -> Array:
        """From 0 at a column's least value to its number of segments at the greatest. They go no further."""
        positions = np.empty(X.shape, np.float32)
        rows = read_only(np.ascontiguousarray(X, np.float64))
        kernels.locate(rows, read_only(self.knots), read_only(self.counts), positions)
        return positions

    def by_rank(self, steps: Array) -> Array:
        """One value for each segment, as a table of ranks by columns."""
        table = np.zeros((self.counts.max(), len(self.counts)))
        table[self.ranks, self.columns] = steps
        return kernels.padded(table, kernels.POINT_LANES, np.float32)

    def coordinates(self, positions: Array, steps: Array) -> Array:
        """For each row and column, the length of the segments' steps up to its position."""
        wide = kernels.padded(positions, kernels.POINT_LANES, np.float32)
        points = np.empty_like(wide)
        kernels.place(wide, self.by_rank(steps), points)
        return points[:, : len(self.counts)]

    def levels(self, rises: Array) -> Array:
        """From what some curves rise by in each segment, their values at each knot. All start at 0."""
        levels = np.zeros((*self.knots.shape, rises.shape[1]))
        levels[self.columns, self.ranks + 1] = rises
        return levels.cumsum(axis=1).reshape(self.knots.size, -1)

    def sums(self, positions: Array, levels: Array) -> Array:
        """For each row and curve, the sum of its values over the columns. `levels` must be padded."""
        below = np.minimum(positions.astype(np.int64), self.counts - 1)
        fractions = positions - below
        below += np.arange(len(self.counts)) * self.knots.shape[1]
        return mixed(np.hstack([1 - fractions, fractions]), np.hstack([below, below + 1]), levels)


def are_flags(positions: Array) -> Array:
    """Which columns have at most two values."""
    return ((positions == 0) | (positions == positions.max(axis=0))).all(axis=0)


def variables(positions: Array) -> Array:
    """Each column's variable, from 0. Adjacent flags that are never set together are one variable: a category."""
    numbers = np.empty(positions.shape[1], np.int64)
    number = -1
    taken = None  # the rows that have a flag of the current category
    for column, is_flag in enumerate(are_flags(positions)):
        is_set = positions[:, column] > 0 if is_flag else None
        if is_set is not None and taken is not None and not (taken & is_set).any():
            taken |= is_set
        else:
            number += 1
            taken = is_set
        numbers[column] = number
    return numbers
