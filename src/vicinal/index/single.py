"""One query at a time from a tree. A job takes several times longer to set up than such a search does to run."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.runtime.arrays import Array
from vicinal.search.collectors import Nearest, Within
from vicinal.search.tree.search import TreeSearch

LARGEST_K = 64
CAPACITY = 4096  # rows within a radius
PLAIN_DTYPES = {np.dtype(name) for name in ("float64", "float32", "int64", "int32")}
PLAINLY_EXACT = 2.0**53
PATIENCE = 3  # queries that are declined first, so that a tree that is used once prepares nothing
WITHIN = 0  # in the place of a k


class _Prepared(NamedTuple):
    point: Array
    collector: Any
    search: Callable[[], Any]


class SingleQueries:
    """Each method returns None for what it does not plainly serve, errors included. A job then deals with that."""

    def __init__(self, search: TreeSearch) -> None:
        self._search = search
        self._width = search.tree.width()
        self._largest_k = min(LARGEST_K, search.size)
        self._keeps_values = type(search.metric).canonical is Metric.canonical
        self._idle: dict[int, _Prepared] = {}  # a thread takes one out while it uses it
        self._declined = 0

    def _prepare(self, k: int) -> _Prepared | None:
        if self._declined < PATIENCE:
            self._declined += 1
            return None
        point = np.empty((1, self._width))
        radii = np.empty(1)
        collector = Within.empty(radii, np.full(1, CAPACITY), True) if k == WITHIN else Nearest.empty(1, k, radii)
        return _Prepared(point, collector, self._search.prepared(point, collector))

    def _run(self, point: Any, k: int, radius: float) -> _Prepared | None:
        is_plain = point.shape == (self._width,) and point.dtype in PLAIN_DTYPES
        if not (is_plain and isinstance(radius, float | int) and radius >= 0):
            return None
        if not math.hypot(*point.tolist()) < PLAINLY_EXACT:
            return None
        prepared = self._idle.pop(k, None) or self._prepare(k)
        if prepared is not None:
            prepared.point[0] = point if self._keeps_values else self._search.metric.canonical(point[None])
            prepared.collector.radii[0] = radius
            prepared.search()
        return prepared

    def nearest(self, point: Array, k: Any, radius: float = np.inf) -> tuple[Array, Array] | None:
        """Tables of one row, which are padded if fewer than k rows are within the radius."""
        prepared = self._run(point, k, radius) if type(k) is int and 0 < k <= self._largest_k else None
        if prepared is None:
            return None
        found = prepared.collector.distances.copy(), prepared.collector.rows.copy()
        self._idle[k] = prepared
        return found

    def within(self, point: Array, radius: Any) -> list[int] | None:
        """The rows, in rising order."""
        prepared = self._run(point, WITHIN, radius)
        if prepared is None:
            return None
        found = prepared.collector.found
        count = found.counts.item()
        rows = found.rows[:count].tolist() if count <= CAPACITY else None
        self._idle[WITHIN] = prepared
        return rows
