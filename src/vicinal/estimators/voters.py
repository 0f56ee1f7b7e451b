"""Finding each query's voters: its k nearest training rows, and all that tie with the last of them.

A few ties come with the search. A query that has more is searched again, for all rows at its k-th distance, and those
are pooled by class. Equal rows are pooled beforehand, so a million copies of a row cost no more than one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vicinal.estimators.ballots import Ballots
from vicinal.estimators.groups import equal_rows
from vicinal.estimators.neighbors import Neighbors
from vicinal.index import Index
from vicinal.index.answers import BLOCK_NEIGHBOURS, nearest_blocks
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split
from vicinal.search.base import Job
from vicinal.search.merging import as_array
from vicinal.search.radius import radius_blocks
from vicinal.search.selector import EVERY_ROW
from vicinal.search.wrappers.deduplicated import MANY_COPIES

FEWEST_TIES = 7  # that the first search has space for
GRAPH_NEIGHBOURS = 2**23  # in a block: the stored rows are searched for more quickly all together
BLOCK_POOLS = 2**22
SIZE, WEIGHT, TOTAL = range(3)  # of some rows: their number, their weight, and their weighted targets


class Poll(NamedTuple):
    """What a block of queries found."""

    queries: slice | Array
    distances: Array  # of the k nearest rows
    rows: Array
    ballots: list[Ballots]  # for all outputs together, or for each


def _add_up(sums: Array, owners: Array, count: int) -> Array:
    return np.array([np.bincount(owners, line, count) for line in sums])


class _Pools:
    """Sums over the rows of each cell and class, where a cell is a set of equal rows."""

    def __init__(self, cells: Array, cell_count: int, labels: Array, sums: Array) -> None:
        self.classes = int(labels.max()) + 1
        keys, self._pool_of_row = np.unique(cells * self.classes + labels, return_inverse=True)
        self._row_sums = sums
        self._starts = np.searchsorted(keys // self.classes, np.arange(cell_count + 1))
        self._sums = _add_up(sums, self._pool_of_row, len(keys))
        self.labels = keys % self.classes

    def in_cells(self, cells: Array) -> tuple[Array, Array]:
        """The pools of some cells, and how many each has."""
        counts = self._starts[cells + 1] - self._starts[cells]
        return np.repeat(self._starts[cells] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum()), counts

    def sums(self, pools: Array, own_groups: Array | None, outside: _Outside | None) -> Array:
        sums = self._sums[:, pools]
        if outside is not None:
            keys = pools * outside.group_count + own_groups
            places = np.minimum(np.searchsorted(outside.keys, keys), len(outside.keys) - 1)
            has_own = outside.keys[places] == keys
            sums[:, has_own] = outside.sums[:, places[has_own]]
        return sums

    def outside(self, groups: Array, group_count: int) -> _Outside:
        keys, part_of_row = np.unique(self._pool_of_row * group_count + groups, return_inverse=True)
        pools = keys // group_count
        parts = _add_up(self._row_sums, part_of_row, len(keys))
        # Subtracting a part that outweighs all others would leave only rounding, so those others are added up instead.
        outweighs = 2 * np.abs(parts) > _add_up(np.abs(parts), pools, len(self.labels))[:, pools]
        others = _add_up(np.where(outweighs, 0, parts), pools, len(self.labels))
        return _Outside(keys, group_count, np.where(outweighs, others[:, pools], self._sums[:, pools] - parts))


class _Outside(NamedTuple):
    """For each pool and each group that has rows in it, the sums over the pool's other rows."""

    keys: Array
    group_count: int
    sums: Array


@dataclass(eq=False)
class Voters:
    """The training rows of a model that votes or averages."""

    index: Index
    targets: Sequence[Array]  # for each output: classes as integers, or else numbers
    row_weights: Array | None = None
    in_use: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("index", "targets", "row_weights", "in_use")}

    def within(self, Q: Any, radius: float) -> Iterator[list[Ballots]]:
        job = self.index._job(Q, self.in_use)
        for _, (offsets, distances, rows) in radius_blocks(job, self.index._radii(radius, job), False):
            found = Neighbors.of_offsets(offsets, distances)
            yield [self.ballots(found, rows, found)]

    def nearest(self, Q: Any, k: int, groups: Array | None = None, first: int | None = None) -> Iterator[Poll]:
        """Without Q, for each training row, or for the `first` few, among the others or those of other groups."""
        job = self.index._job(Q, self.in_use, groups=groups)
        search = _TiedSearch(self, np.arange(job.count) if Q is None and groups is None else groups)
        for queries, part in _by_group_size(job if first is None else job.some(slice(0, first)), groups):
            most = GRAPH_NEIGHBOURS if part.is_graph else BLOCK_NEIGHBOURS
            for block, found in nearest_blocks(part, k, max(FEWEST_TIES, k // 2), most):
                yield from search.polls(part.some(block), queries[block], found.distances, found.rows, k)

    def ballots(self, voters: Neighbors, rows: Array, places: Neighbors) -> Ballots:
        row_weights = None if self.row_weights is None else self.row_weights[rows]
        return Ballots(voters, [targets[rows] for targets in self.targets], row_weights, places)

    @cached_property
    def cells(self) -> tuple[Index, Array]:
        """An index of the distinct rows, if they are far fewer, and each row's number in it."""
        index = self.index
        rows = np.arange(len(index))
        if index.metric == "precomputed":
            return index, rows
        data = index.data
        firsts = equal_rows(data)
        if np.bincount(firsts)[firsts].mean() <= MANY_COPIES:
            return index, rows
        is_first = firsts == rows
        options = {"metric_params": index.metric_params, "n_jobs": index.n_jobs, "device": index.device}
        return Index(data[rows[is_first]], index.metric, **options), (np.cumsum(is_first) - 1)[firsts]

    @cached_property
    def pools(self) -> list[_Pools]:
        """For each output."""
        distinct, cells = self.cells
        used = self.used
        weights = (np.ones(len(cells)) if self.row_weights is None else self.row_weights)[used]
        pools = []
        for targets in self.targets:
            are_classes = targets.dtype.kind == "i"
            labels = targets[used] if are_classes else np.zeros(len(weights), np.int64)
            sums = np.array([np.ones(len(weights)), weights, weights * targets[used]])
            pools.append(_Pools(cells[used], len(distinct), labels, sums))
        return pools

    @property
    def used(self) -> slice | Array:
        return slice(None) if self.in_use is None else self.in_use


def _by_group_size(job: Job, groups: Array | None) -> Iterator[tuple[range | Array, Job]]:
    """A query passes over its own group's rows one by one. For a large group, a mask lets the index do better."""
    is_large = np.zeros(0, bool) if groups is None else np.bincount(groups) > max(64, 2 * math.isqrt(len(groups)))
    if groups is None or not is_large.any():
        yield range(job.count), job
        return
    others = np.flatnonzero(~is_large[groups[: job.count]])
    yield others, job.some(others)
    for group in np.flatnonzero(is_large):
        members = np.flatnonzero(groups[: job.count] == group)
        part = job.some(members)
        yield members, replace(part, selector=part.selector.only(groups != group))


class _TiedSearch:
    def __init__(self, voters: Voters, groups: Array | None) -> None:
        self._voters = voters
        self._groups = groups  # of the training rows, if they are the queries

    @cached_property
    def _outside(self) -> list[_Outside | None]:
        groups = self._groups
        if groups is None:
            return [None] * len(self._voters.targets)
        return [pools.outside(groups[self._voters.used], int(groups.max()) + 1) for pools in self._voters.pools]

    def polls(self, job: Job, queries: range | Array, distances: Array, rows: Array, k: int) -> Iterator[Poll]:
        """From tables of the k nearest, followed by as many ties as fit."""
        last = distances[:, k - 1]
        overflows = (distances[:, -1] == last) & (last < np.inf)  # rows that are infinitely far have no say anyway
        largest = BLOCK_POOLS // max(pools.classes for pools in self._voters.pools) if overflows.any() else job.count
        for span in split(job.count, largest, 1):
            some = queries[span]
            nearest = distances[span, :k], rows[span, :k]
            if overflows[span].any():
                ballots = self._pooled(job.some(span), some, distances[span], rows[span], k, overflows[span])
            else:
                ballots = [self._plain(distances[span], rows[span], k)]
            yield Poll(slice(some.start, some.stop) if isinstance(some, range) else some, *nearest, ballots)

    def _plain(self, distances: Array, rows: Array, k: int) -> Ballots:
        places = Neighbors.of_table(distances[:, :k])
        if not (distances[:, k] == distances[:, k - 1]).any():
            return self._voters.ballots(places, rows[:, :k].ravel(), places)
        votes = _up_to_ties(distances, k)
        return self._voters.ballots(Neighbors.of_lengths(votes.sum(axis=1), distances[votes]), rows[votes], places)

    def _pooled(
        self, job: Job, queries: range | Array, distances: Array, rows: Array, k: int, overflows: Array
    ) -> list[Ballots]:
        last = distances[:, k - 1]
        votes = _up_to_ties(distances, k) & ~(overflows[:, None] & (distances == last[:, None]))
        places = Neighbors.of_table(distances[:, :k])
        singles = self._voters.ballots(Neighbors.of_lengths(votes.sum(axis=1), distances[votes]), rows[votes], places)
        single_owners = singles.voters.owners()
        ones = np.ones(len(single_owners), np.int64)
        tied = np.flatnonzero(overflows)
        own_groups = None if self._groups is None else self._groups[as_array(queries)[tied]]
        ballots = []
        for output, targets in enumerate(singles.targets):
            owners, labels, sums = self._at_distance(job.some(tied), last[tied], own_groups, output)
            owners = np.concatenate([single_owners, tied[owners]])
            order = np.argsort(owners, kind="stable")
            pooled_targets = labels if targets.dtype.kind == "i" else sums[TOTAL] / sums[WEIGHT]
            row_weights = ones if singles.row_weights is None else singles.row_weights
            voter_distances = np.concatenate([singles.voters.distances, last[owners[len(ones) :]]])
            ballots.append(
                Ballots(
                    voters=Neighbors.of_lengths(np.bincount(owners, minlength=job.count), voter_distances[order]),
                    targets=[np.concatenate([targets, pooled_targets])[order]],
                    row_weights=np.concatenate([row_weights, sums[WEIGHT]])[order],
                    places=places,
                    sizes=np.concatenate([ones, sums[SIZE].astype(np.int64)])[order],
                )
            )
        return ballots

    def _at_distance(self, job: Job, radii: Array, own_groups: Array | None, output: int) -> tuple[Array, Array, Array]:
        """The rows at exactly each query's radius, by class: the query, the class and the sums of each pool."""
        pools = self._voters.pools[output]
        job = replace(job, source=self._voters.cells[0]._current(job.count), selector=EVERY_ROW, is_graph=False)
        keys = []
        totals = []
        for block, (offsets, distances, cells) in radius_blocks(job, radii, False):
            owners = np.arange(block.start, block.stop).repeat(np.diff(offsets))
            is_tied = distances == radii[owners]
            chosen, counts = pools.in_cells(cells[is_tied])
            owners = owners[is_tied].repeat(counts)
            sums = pools.sums(chosen, None if own_groups is None else own_groups[owners], self._outside[output])
            distinct, places = np.unique(owners * pools.classes + pools.labels[chosen], return_inverse=True)
            keys.append(distinct)
            totals.append(_add_up(sums, places, len(distinct)))
        sums = np.hstack(totals)
        has_rows = sums[SIZE] > 0
        owners, labels = np.divmod(np.concatenate(keys)[has_rows], pools.classes)
        return owners, labels, sums[:, has_rows]


def _up_to_ties(distances: Array, k: int) -> Array:
    """Which entries of the table are among the k nearest, or tie with the last of them."""
    last = distances[:, k - 1 : k]
    votes = (distances == last) & (last < np.inf)
    votes[:, :k] = True
    return votes
