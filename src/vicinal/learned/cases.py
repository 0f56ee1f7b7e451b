"""The training rows, in an order that depends only on what they hold, with equal ones pooled.

A *cell* is a set of rows with equal features, and acts as one neighbour. A *case* is a set of rows that are also equal
in target and group, and acts as one query.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse

from vicinal.index import Index
from vicinal.learned.voting import NEIGHBOURS, Neighbours
from vicinal.runtime.arrays import Array


def _repeats_are_chance(positions: Array) -> bool:
    """Whether the columns are so coarse that, even if they were independent, a row could expect to have a twin."""
    twins = float(len(positions))
    for column in positions.T:
        twins *= np.sum((np.unique(column, return_counts=True)[1] / len(column)) ** 2)
        if twins < 1:
            return False
    return True


def _likeness(columns: Iterable[Array], groups: Array, sizes: Array) -> float:
    """The mean correlation, from 0 to 1, of two rows of one group."""
    shared = 0.0
    total = 0.0
    for column in columns:
        deviations = column - column.mean(dtype=np.float64)
        shared += np.sum(np.bincount(groups, deviations) ** 2) - np.sum(deviations**2)
        total += np.sum((sizes[groups] - 1) * deviations**2)
    return max(shared / total, 0) if total else 0.0


@dataclass(eq=False)
class Cases:
    positions: Array  # of each cell. All else is of each case
    cells: Array
    groups: Array
    y: Array
    weights: Array
    classes: int  # 0 for a numeric target

    @classmethod
    def of(cls, positions: Array, y: Array, weights: Array, groups: Array | None, classes: int) -> tuple[Cases, Array]:
        """The cases, and each row's. Without groups, equal rows are taken for copies unless chance explains them."""
        as_bytes = positions.view(f"V{positions[0].nbytes}").ravel()
        _, firsts, cells = np.unique(as_bytes, return_index=True, return_inverse=True)
        if groups is None and len(firsts) < len(y) and _repeats_are_chance(positions):
            groups = np.argsort(np.lexsort((weights, y, cells)))
        elif groups is None:
            groups = cells
        order = np.lexsort((groups, y, cells))
        is_first = np.ones(len(y), bool)
        is_first[1:] = np.any([key[order[1:]] != key[order[:-1]] for key in (cells, y, groups)], axis=0)
        numbers = np.empty(len(y), np.int64)
        numbers[order] = np.cumsum(is_first) - 1
        by_weight = np.argsort(weights, kind="stable")  # so that the rows' order does not show in the rounding
        totals = np.bincount(numbers[by_weight], weights[by_weight])
        chosen = order[is_first]
        return cls(positions[firsts], cells[chosen], groups[chosen], y[chosen], totals, classes), numbers

    def some(self, chosen: Array) -> Cases:
        kept, cells = np.unique(self.cells[chosen], return_inverse=True)
        parts = self.groups[chosen], self.y[chosen], self.weights[chosen]
        return Cases(self.positions[kept], cells, *parts, self.classes)

    def worth(self) -> float:
        """How many independent rows these are worth. Copies within a group count as one.

        Beyond that, a group's rows repeat each other as far as both their targets and their columns are alike: this is
        Scott and Holt's design effect for a regression.
        """
        cells, groups, parts = self.parts()
        groups = np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(groups)
        if len(sizes) in (1, len(groups)):
            return len(groups)
        y = self.y[np.unique(parts, return_index=True)[1]]
        targets = (y == label for label in range(self.classes)) if self.classes else [y]
        columns = (column[cells] for column in self.positions.T)
        likeness = _likeness(targets, groups, sizes) * _likeness(columns, groups, sizes)
        return len(groups) / (1 + (sizes[groups].mean() - 1) * likeness)

    def parts(self) -> tuple[Array, Array, Array]:
        """A part is what one group has of one cell. Each part's cell and group, and each case's part."""
        group_count = self.groups.max() + 1
        keys, numbers = np.unique(self.cells * group_count + self.groups, return_inverse=True)
        return keys // group_count, keys % group_count, numbers


def _sums(cases: Cases, owners: Array) -> Array:
    """For each owner its weight, then its weight of each class, or else its weighted targets and their squares."""
    count = owners.max() + 1
    if cases.classes:
        sums = np.bincount(owners * cases.classes + cases.y, cases.weights, count * cases.classes).reshape(count, -1)
        return np.c_[np.bincount(owners, cases.weights), sums]
    return np.column_stack([np.bincount(owners, cases.weights * cases.y**power) for power in range(3)])


class Electorate:
    """The voters: first the cells and then, for each cell that groups share, what remains of it without each one."""

    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        self._group_count = int(cases.groups.max()) + 1
        cell_count = len(cases.positions)
        cells, groups, parts = cases.parts()
        whole = _sums(cases, cases.cells)
        rests = whole[cells] - _sums(cases, parts)
        is_shared = rests[:, 0] > 1e-9 * whole[cells, 0]  # what is less than that is mostly rounding
        self._shared_keys = (cells * self._group_count + groups)[is_shared]
        self._is_shared = np.bincount(cells[is_shared], minlength=cell_count) > 0
        owned = groups[~is_shared], cells[~is_shared]
        self._owned = sparse.csr_array((np.ones(len(owned[0]), bool), owned), (self._group_count, cell_count))
        sums = np.vstack([whole, rests[is_shared]])
        self.cells = np.r_[np.arange(cell_count), cells[is_shared]]
        self.masses = sums[:, 0].copy()
        moments = sums[:, 1:] / sums[:, :1]
        self.means = moments.clip(0, 1) if cases.classes else moments[:, :1]
        self.variances = np.zeros(len(sums)) if cases.classes else np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)

    def nearest(self, index: Index, points: Array) -> Neighbours:
        """For new points, in an index of the cells."""
        found = _no_neighbours(len(points))
        self._search(found, slice(None), index, points, len(index))
        return found

    def left_out(self, index: Index, points: Array, chosen: Array) -> Neighbours:
        """For some cases, among the rows of other groups. `points` are those of the cells."""
        groups = self._cases.groups[chosen]
        queries = points[self._cases.cells[chosen]]
        sizes = np.diff(self._owned.indptr)[groups]
        found = _no_neighbours(len(chosen))
        # A list of the cells to leave out for each query would grow with the square of a large group's size.
        is_large = sizes > 2 * isqrt(len(index))
        rest = np.flatnonzero(~is_large)
        available = len(index) - sizes[rest].max(initial=0)
        self._search(found, rest, index, queries, available, exclude=self._owned[groups[rest]])
        for group in np.unique(groups[is_large]):
            others = ~self._owned[[group]].toarray()[0]
            self._search(found, np.flatnonzero(groups == group), index, queries, others.sum(), where=others)
        self._take_out(groups, found)
        return found

    def _search(
        self, found: Neighbours, members: slice | Array, index: Index, points: Array, available: int, **selection: Any
    ) -> None:
        k = int(min(NEIGHBOURS, available))
        queries = points[members]
        if k and len(queries):
            distances, voters = index.query(queries, k, **selection)
            found.distances[members, :k] = distances
            found.voters[members, :k] = voters
            found.masses[members, :k] = self.masses[voters]

    def _take_out(self, groups: Array, found: Neighbours) -> None:
        """Replace each cell that has rows of the query's group by what remains without them."""
        queries, ranks = np.nonzero(self._is_shared[found.voters] & (found.masses > 0))
        keys = found.voters[queries, ranks] * self._group_count + groups[queries]
        places = np.minimum(np.searchsorted(self._shared_keys, keys), len(self._shared_keys) - 1)
        has_group = self._shared_keys[places] == keys
        rests = len(self._is_shared) + places[has_group]
        found.voters[queries[has_group], ranks[has_group]] = rests
        found.masses[queries[has_group], ranks[has_group]] = self.masses[rests]


def _no_neighbours(count: int) -> Neighbours:
    shape = count, NEIGHBOURS
    return Neighbours(np.zeros(shape), np.zeros(shape, np.int64), np.zeros(shape))
