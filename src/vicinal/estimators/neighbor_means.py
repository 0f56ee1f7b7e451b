"""Means over a query's k nearest rows, in which the rows that tie at the k-th distance share the places left.

Unlike a vote's targets, the values may depend on the distance, and may come to be known only after the search.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vicinal.estimators.voters import FEWEST_TIES, Voters
from vicinal.index import Index
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import split
from vicinal.search.base import Job
from vicinal.search.collectors import NEIGHBOUR_BYTES, Nearest
from vicinal.search.radius import radius_blocks
from vicinal.search.selector import EVERY_ROW

BLOCK_VALUES = 2**15  # stay in a core's cache
Value = Callable[[Array, Array], Array]  # of some neighbours, from their distances and rows. Equal rows have the same


class Population:
    """The rows that may be neighbours: all of an index's, or those of a mask."""

    def __init__(self, index: Index, where: Array | None = None) -> None:
        self.index = index
        self._where = where
        self._voters = Voters(index, [])

    def job(self, Q: object) -> Job:
        return self.index._job(Q, self._where)

    def nearest(self, job: Job, k: int) -> Neighborhood:
        """Neighbours that are lacking, as in a sparse graph, are infinitely far."""
        entries = job.count * (k + FEWEST_TIES)
        require_memory(entries * NEIGHBOUR_BYTES, "neighbours", entries, "Lower n_neighbors")
        found = Nearest.empty(job.count, k, ties=FEWEST_TIES)
        job.fill(found)
        return Neighborhood(self, job, found)

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """For each set of equal rows, one of them, and how many of them may be neighbours."""
        cells = self._voters.cells[1]
        return np.unique(cells, return_index=True)[1], np.bincount(cells, self._where)

    def means_at(self, job: Job, radii: Array, value: Value) -> Array:
        """Over the rows at exactly each query's radius."""
        rows, sizes = self._cells
        job = replace(job, source=self._voters.cells[0]._current(job.count), selector=EVERY_ROW)
        means = np.empty(job.count)
        for block, (offsets, distances, cells) in radius_blocks(job, radii, False):
            owners = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
            is_tied = (distances == radii[block][owners]) & (sizes[cells] > 0)
            owners = owners[is_tied]
            cells = cells[is_tied]
            totals = np.bincount(owners, sizes[cells] * value(distances[is_tied], rows[cells]))
            means[block] = totals / np.bincount(owners, sizes[cells])
        return means


@dataclass
class Neighborhood:
    population: Population
    job: Job
    found: Nearest  # the k nearest, and a few that tie with the last

    @property
    def distances(self) -> Array:
        return self.found.distances[:, : self.found.k]

    @property
    def rows(self) -> Array:
        return self.found.rows[:, : self.found.k]

    @cached_property
    def _tied(self) -> Array:
        """The queries with more ties than places. At 0 those are equal rows, and at infinity they have no say."""
        last, after = self.found.distances[:, self.found.k - 1 : self.found.k + 1].T.copy()
        return np.flatnonzero((after == last) & (last > 0) & (last < np.inf))

    def mean(self, value: Value) -> Array:
        k = self.found.k
        means = np.empty(self.job.count)
        for block in split(len(means), BLOCK_VALUES // k, 1):
            means[block] = value(self.distances[block], self.rows[block]).sum(axis=1)
        if len(self._tied):
            distances = self.distances[self._tied]
            is_shared = distances == distances[:, -1:]
            values = value(distances, self.rows[self._tied])
            means[self._tied] = np.where(is_shared, self._means_of_ties(self._tied, value)[:, None], values).sum(axis=1)
        return means / k

    def _means_of_ties(self, queries: Array, value: Value) -> Array:
        distances = self.found.distances[queries]
        last = distances[:, self.found.k - 1]
        is_tied = distances == last[:, None]
        counts = is_tied.sum(axis=1)
        values = value(distances[is_tied], self.found.rows[queries][is_tied])
        means = np.add.reduceat(values, np.cumsum(counts) - counts) / counts
        overflows = is_tied[:, -1]
        if overflows.any():
            means[overflows] = self.population.means_at(self.job.some(queries[overflows]), last[overflows], value)
        return means
