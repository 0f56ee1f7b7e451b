"""A fitted model: what was learned, together with the training rows that vote."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from vicinal.estimators.scoring import magnitudes
from vicinal.index import Index
from vicinal.learned import kernels
from vicinal.learned.cases import Cases, Electorate
from vicinal.learned.fitting import Learned, learn
from vicinal.learned.segments import Segments
from vicinal.learned.voting import NEIGHBOURS, Neighbours, Shares, mixed
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import split

BLOCK_VALUES = 2**20
LEAST_LOG_ODDS = -20.0  # of any class against the likeliest


class Poll(NamedTuple):
    """A block of queries, with a line for each."""

    neighbours: Neighbours
    shares: Array  # they add up to 1, less the background's share
    votes: Array
    scores: Array  # unnormalised log probabilities, or the standardised prediction


class Ballots(NamedTuple):
    """The rows that have a say in some queries. Those of one query are adjacent, and the nearest come first."""

    counts: Array  # for each query
    rows: Array
    distances: Array
    shares: Array


@dataclass(eq=False)
class Units:
    """Turns a number into standard deviations from its mean. Sizes are divided out first, so nothing overflows."""

    size: float = 1.0
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, y: Array, weights: Array) -> Units:
        size = float(magnitudes(y))
        first = y[0] / size  # taken out, so that a constant has no rounding error to be mistaken for a spread
        mean = float(first + np.average(y / size - first, weights=weights))
        return cls(size, mean, float(np.sqrt(np.average((y / size - mean) ** 2, weights=weights))))

    def standardised(self, y: Array) -> Array:
        return (y / self.size - self.mean) / (self.spread or 1)

    def restored(self, standardised: Array) -> Array:
        return (standardised * self.spread + self.mean) * self.size


@dataclass(eq=False)
class Model:
    learned: Learned
    cases: Cases
    units: Units
    case_of_row: Array  # −1 for a row without weight
    row_weights: Array  # on the scale of the cases' weights
    n_jobs: int | None

    @classmethod
    def fit(
        cls, X: Array, y: Array, weights: Array | None, groups: Array | None, classes: int, n_jobs: int | None
    ) -> Self:
        require_memory(64 * len(y) * classes, "class shares", len(y) * classes, "Merge the rare classes")
        weights = np.ones(len(y)) if weights is None else weights / magnitudes(weights)
        used = slice(None) if weights.all() else weights > 0
        segments = Segments.of(X[used])
        own_groups = None if groups is None else groups[used]
        cases, numbers = Cases.of(segments.positions(X[used]), y[used], weights[used], own_groups, classes)
        case_of_row = np.full(len(y), -1)
        case_of_row[used] = numbers
        units = Units() if classes else Units.of(cases.y, cases.weights)
        cases = replace(cases, y=cases.y if classes else units.standardised(cases.y))
        worth = cases.worth() / cases.weights.sum()
        cases = replace(cases, weights=cases.weights * worth)
        return cls(learn(segments, cases, n_jobs), cases, units, case_of_row, weights * worth, n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def electorate(self) -> Electorate:
        return Electorate(self.cases)

    @cached_property
    def _levels(self) -> Array:
        rises = np.hstack([self.learned.oblique_rises, self.learned.trend_rises])
        return kernels.padded(self.learned.segments.levels(rises), kernels.LANES, np.float64)

    @property
    def width(self) -> int:
        """Of the learned space."""
        return len(self.learned.variables) + self.learned.oblique_rises.shape[1]

    def blocks(self, count: int) -> list[slice]:
        return split(count, BLOCK_VALUES // (NEIGHBOURS + self.width + 2 * self.cases.classes), 1)

    def embed(self, positions: Array) -> tuple[Array, Array]:
        """Points in the learned space, and trends."""
        learned = self.learned
        columns = len(learned.variables)
        oblique = self.width - columns
        points = np.empty((len(positions), self.width), np.float32)
        trends = np.empty((len(positions), len(learned.trend_starts)))
        for block in self.blocks(len(positions)):
            sums = learned.segments.sums(positions[block], self._levels)
            points[block, :columns] = learned.segments.coordinates(positions[block], learned.steps)
            points[block, columns:] = sums[:, :oblique]
            trends[block] = sums[:, oblique : oblique + trends.shape[1]] + learned.trend_starts
        return points, trends

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        return self.embed(self.cases.positions)

    @cached_property
    def _index(self) -> Index:
        return Index(self._cells[0], "manhattan", n_jobs=self.n_jobs, copy=False)

    @cached_property
    def values(self) -> Array:
        return self.learned.blend.values(self.electorate.means, self._cells[1][self.electorate.cells])

    def _poll(self, neighbours: Neighbours, trends: Array) -> Poll:
        blend = self.learned.blend
        shares, log_totals, _ = Shares.of(neighbours.distances, neighbours.masses)
        offsets, their_trends = blend.split(mixed(shares, neighbours.voters, self.values))
        trust, votes, scores = blend.tally(log_totals, offsets, their_trends, trends.T)
        if blend.has_classes:
            scores = np.maximum(scores, scores.max(axis=0) + LEAST_LOG_ODDS)
        shares *= trust[:, None]
        return Poll(neighbours, shares, votes.T, scores.T)

    def polls_at(self, positions: Array) -> Iterator[Poll]:
        for block in self.blocks(len(positions)):
            points, trends = self.embed(positions[block])
            yield self._poll(self.electorate.nearest(self._index, points), trends)

    def polls(self, X: Array) -> Iterator[Poll]:
        return self.polls_at(self.learned.segments.positions(X))

    def left_out_polls(self, chosen: Array) -> Iterator[Poll]:
        """For some cases, each without its own group."""
        points, trends = self._cells
        for block in self.blocks(len(chosen)):
            neighbours = self.electorate.left_out(self._index, points, chosen[block])
            yield self._poll(neighbours, trends[self.cases.cells[chosen[block]]])

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """The training rows, cell by cell, and where each cell's start."""
        rows = np.flatnonzero(self.case_of_row >= 0)
        cells = self.cases.cells[self.case_of_row[rows]]
        return rows[np.argsort(cells, kind="stable")], np.r_[0, np.cumsum(np.bincount(cells))]

    def ballots(self, poll: Poll, most: int | None = None) -> Ballots:
        """The rows behind a poll of new queries: all that have a share, or the `most` nearest whatever their share."""
        members, starts = self._members
        distances, cells, masses = poll.neighbours
        sizes = np.diff(starts)[cells] * (poll.shares > 0 if most is None else masses > 0)
        if most is not None:
            sizes = np.diff(np.minimum(sizes.cumsum(axis=1), most), prepend=0)
        total = int(sizes.sum())
        require_memory(64 * total, "neighbours", total, "Explain fewer rows at a time")
        flat = sizes.ravel()
        places = np.arange(len(flat)).repeat(flat)
        rows = members[np.arange(total) + (starts[cells].ravel() - (np.cumsum(flat) - flat))[places]]
        shares = poll.shares.ravel()[places] * self.row_weights[rows] / masses.ravel()[places]
        return Ballots(sizes.sum(axis=1), rows, distances.ravel()[places], shares)
