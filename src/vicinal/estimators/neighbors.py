"""Neighbours in one flat form, whether they are the k nearest or those within a radius."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal.index import Index, Neighborhoods
from vicinal.inputs import rows_numbered_from
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split
from vicinal.search.results import without_own_rows


@dataclass
class Neighbors:
    """Query i has `lengths[i]` neighbours from `starts[i]` on, nearest first."""

    starts: Array
    lengths: Array
    distances: Array
    rows: Array
    k: int | None = None  # set if they form a table with k columns

    @staticmethod
    def nearest(distances: Array, rows: Array) -> "Neighbors":
        count, k = rows.shape
        return Neighbors(np.arange(0, count * k, k), np.full(count, k), distances.ravel(), rows.ravel(), k)

    @staticmethod
    def within(found: Neighborhoods) -> "Neighbors":
        return Neighbors(found.offsets[:-1], np.diff(found.offsets), found.distances, found.rows)

    def owners(self) -> Array:
        """The query that each neighbour belongs to."""
        return np.arange(len(self.starts)).repeat(self.lengths)

    def per_query(self, values: Array) -> Array:
        """One value for each neighbour, as scikit-learn shapes them: a table, or an array of arrays."""
        if self.k is not None:
            return values.reshape(-1, self.k, *values.shape[1:])
        parts = map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist())
        return np.fromiter(map(values.__getitem__, parts), object, len(self.starts))


class PartialIndex:
    """An index of some of a table's rows, which answers with row numbers of the whole table."""

    def __init__(self, table: Any, kept: Array, precomputed: bool, build: Callable[[Any], Index]) -> None:
        self.data, self._kept, self._precomputed = table, kept, precomputed
        self._index = build(self._queries(table[kept]))
        self.algorithm, self.metric_params = self._index.algorithm, self._index.metric_params

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def n_jobs(self) -> int | None:
        return self._index.n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        self._index.n_jobs = n_jobs

    def _queries(self, Q: Any) -> Any:
        Q = self.data if Q is None else Q
        return Q[:, self._kept] if self._precomputed else Q

    def query_blocks(self, Q: Any, k: int) -> Iterator[tuple[slice, Array, Array]]:
        for block, distances, places in self._index.query_blocks(self._queries(Q), k + (Q is None)):
            rows = self._kept[places]
            if Q is None:
                distances, rows = without_own_rows(distances, rows, block.start)
            yield block, distances, rows

    def query(self, Q: Any, k: int) -> tuple[Array, Array]:
        _, distances, rows = zip(*self.query_blocks(Q, k), strict=True)
        return np.concatenate(distances), np.concatenate(rows)

    def query_radius(self, Q: Any, r: Any) -> Neighborhoods:
        found = self._index.query_radius(self._queries(Q), r)
        found = Neighborhoods(found.offsets, found.distances, self._kept[found.rows])
        return _without_own_row(found, 0) if Q is None else found


def _without_own_row(found: Neighborhoods, first_row: int) -> Neighborhoods:
    """For queries that are the stored rows from `first_row` on."""
    others = found.rows != np.repeat(first_row + np.arange(len(found)), np.diff(found.offsets))
    return Neighborhoods(np.append(0, np.cumsum(others))[found.offsets], found.distances[others], found.rows[others])


def radius_blocks(index: Index | PartialIndex, Q: Any, radius: float) -> Iterator[Neighbors]:
    """Neighbours within a radius, for so few queries at a time that even a huge radius needs bounded memory."""
    queries = index.data if Q is None else Q
    for block in split(queries.shape[0], max(256, 2**27 // len(index)), 1):
        with rows_numbered_from(block.start):
            found = index.query_radius(queries[block], radius)
        yield Neighbors.within(_without_own_row(found, block.start) if Q is None else found)
