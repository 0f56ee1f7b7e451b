"""Stored rows, and measuring them one by one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import FetchingPair
from vicinal.runtime.arrays import Array, for_kernels, read_only
from vicinal.runtime.interfaces import implement, interface
from vicinal.runtime.jit import record
from vicinal.runtime.pointers import CACHE_LINE, Floats, Pointer, pointer, prefetch
from vicinal.runtime.vectors import minimum
from vicinal.search.candidates import Candidates

AHEAD = 3  # rows that are on their way from memory
FIRST_LINES = 16  # of each of them, fetched before measuring starts


@dataclass(frozen=True)
class Points:
    """The rows of an array, or some of them without a copy."""

    array: Any
    picks: Array | None = None

    def __len__(self) -> int:
        return int(self.array.shape[0]) if self.picks is None else len(self.picks)

    @property
    def width(self) -> int:
        return int(self.array.shape[1])

    def __getitem__(self, chosen: slice | Array) -> Any:
        if self.picks is not None:
            chosen = self.picks[chosen]
        if isinstance(chosen, slice) or not isinstance(self.array, np.ndarray):
            return self.array[chosen]
        return self.array.take(chosen, 0)  # several times quicker than indexing

    def picked(self) -> Array:
        """The picks as kernels read them: none stand for all rows."""
        return np.empty(0, np.int64) if self.picks is None else self.picks.astype(np.int64, copy=False)

    def some(self, chosen: Array) -> Points:
        return Points(self.array, chosen if self.picks is None else self.picks[chosen])


@interface
class Formula:
    """A metric and the stored rows. It is compiled once for each metric and dtype, whatever algorithm calls it."""

    frame: int

    def measure(self, query: Floats, found: Candidates, count: int) -> None:
        """Make each candidate's key its distance from the query."""
        raise NotImplementedError

    def reach(self, distance: float) -> float:
        raise NotImplementedError


@record
class _Formula:
    metric: Metric
    points: Array
    picks: Array

    def point(self, row: int) -> Pointer:
        return pointer(self.points, pointer(self.picks, row)[0] if len(self.picks) else row)

    def measure(self, query: Floats, found: Candidates, count: int) -> None:
        width = self.points.shape[1]
        line = CACHE_LINE // self.points.itemsize
        for entry in range(minimum(AHEAD, count)):
            for axis in range(0, minimum(width, FIRST_LINES * line), line):
                prefetch(self.point(found.rows[entry]) + axis)
        for entry in range(count):
            upcoming = self.point(found.rows[minimum(entry + AHEAD, count - 1)])
            found.keys[entry] = self.metric.distance(
                FetchingPair(self.point(found.rows[entry]), query, width, upcoming)
            )

    def reach(self, distance: float) -> float:
        return self.metric.reach(distance)


def formula_for(metric: Metric, points: Points) -> Formula:
    return implement(Formula, _Formula(metric, read_only(for_kernels(points.array)), points.picked()))
