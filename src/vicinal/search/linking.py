"""Collectors for clustering by density, in bounded memory: one weighs neighbours, and one links them into sets."""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.atomics import atomic_load, atomic_store, compare_and_swap
from vicinal.runtime.jit import changed, kernel, record
from vicinal.runtime.pointers import pointer, scratch
from vicinal.runtime.vectors import bits, lowest_bit, maximum, minimum
from vicinal.search.candidates import Candidates
from vicinal.search.collectors import NO_ROW, Collector, Nodes, Summing
from vicinal.search.merging import Numbers, picked

OUTSIDE = -1  # of every set


@record
class Census(Summing):
    """The weight of the rows within a radius, or without `weights` their number, and a list of the first few.

    It stops once it has `enough` weight, and more rows than the list holds.
    """

    radii: Array
    totals: Array
    weights: Array
    enough: float
    listed: Array  # padded with `NO_ROW`
    lengths: Array  # one more than the list holds, if it lacks any rows
    takes_late_rows = True

    @staticmethod
    def empty(radii: Array, weights: Array, enough: float, most_listed: int) -> Census:
        count = len(radii)
        listed = np.empty((count, most_listed), np.int32)
        return Census(radii, np.empty(count), weights, enough, listed, np.empty(count, np.int64))

    @property
    def keeps_notes(self) -> bool:
        return len(self.weights) > 0

    def lacks_rows(self) -> Array:
        return self.lengths > self.listed.shape[1]

    def start(self, query: int) -> float:
        for entry in range(self.listed.shape[1]):
            pointer(self.listed, query)[entry] = NO_ROW
        pointer(self.lengths, query)[0] = 0
        pointer(self.totals, query)[0] = 0
        return pointer(self.radii, query)[0]

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        total = pointer(self.totals, query)
        length = pointer(self.lengths, query)
        most = self.listed.shape[1]
        for entry in range(minimum(count, most - length[0])):
            pointer(self.listed, query)[length[0] + entry] = found.rows[entry]
        length[0] = minimum(length[0] + count, most + 1)
        if len(self.weights):
            for entry in range(count):
                total[0] += pointer(self.weights, found.rows[entry])[0]
        else:
            total[0] += count
        return 0, -np.inf if total[0] >= self.enough and length[0] > most else bound

    def take_late(self, query: int, distance: float, row: int, bound: float) -> float:
        late = Candidates(scratch(np.float64, 1), scratch(np.int32, 1))
        late.put(0, distance, row)
        return self.take(query, late, late, 1, bound)[1]

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        whole = lanes = nodes.lanes() & bits(nodes.farthest() <= pointer(self.radii, query)[0])
        while lanes:
            pointer(self.totals, query)[0] += nodes.weight(lowest_bit(lanes), self.weights)
            pointer(self.lengths, query)[0] = self.listed.shape[1] + 1
            lanes &= lanes - 1
        return whole

    def blank(self, queries: slice, numbers: Numbers) -> Census:
        return Census.empty(self.radii[queries], picked(self.weights, numbers), self.enough, 0)

    def merge(self, queries: slice, other: Census, numbers: Numbers) -> None:
        self.totals[queries] += other.totals
        self.lengths[queries][other.lacks_rows()] = self.listed.shape[1] + 1


@record
class Forest:
    """Disjoint sets that threads join without locks. A set's root is its lowest member.

    Anderson and Woll, "Wait-free Parallel Algorithms for the Union-Find Problem" (1991), with path halving.
    """

    parents: Array  # `OUTSIDE` for what belongs to no set

    @staticmethod
    def of(is_member: Array) -> Forest:
        return Forest(np.where(is_member, np.arange(len(is_member), dtype=np.int32), np.int32(OUTSIDE)))

    def parent(self, member: int) -> int:
        return atomic_load(pointer(self.parents, member))

    def root(self, member: int) -> int:
        parent = self.parent(member)
        while True:
            grandparent = self.parent(parent)
            if grandparent == parent:
                return parent
            atomic_store(pointer(self.parents, member), grandparent)
            member = grandparent
            parent = self.parent(member)

    def join(self, root: int, other: int) -> int:
        """Both were roots a moment ago. Returns the root of their union."""
        while root != other:
            low = minimum(root, other)
            high = maximum(root, other)
            if compare_and_swap(pointer(self.parents, high), high, low):
                return low
            root = self.root(low)
            other = self.root(high)
        return root

    def roots(self) -> Array:
        """Of every member, while no thread joins any."""
        _flatten(self.parents)
        return self.parents.copy()


@kernel
def _flatten(parents: Array) -> None:
    for member in range(len(parents)):
        if parents[member] != OUTSIDE:
            parents[member] = parents[parents[member]]


@kernel
def join_listed(forest: Forest, listed: Array, start: int, stop: int) -> None:
    """Join some members with those on their lists."""
    for row in range(start, stop):
        if forest.parent(row) == OUTSIDE:
            continue
        root = forest.root(row)
        for entry in range(listed.shape[1]):
            other = pointer(listed, row)[entry]
            if other == NO_ROW:
                break
            if forest.parent(other) != OUTSIDE:
                root = forest.join(root, forest.root(other))


@record
class Links(Collector):
    """Joins each query's set with those of the rows within a radius. All of them must be members."""

    radius: float
    forest: Forest
    own: Array  # for each query, its number in the forest
    members: Array  # and for each row

    def start(self, query: int) -> float:
        return self.radius

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        root = self.forest.root(pointer(self.own, query)[0])
        for entry in range(count):
            root = self.forest.join(root, self.forest.root(pointer(self.members, found.rows[entry])[0]))
        return 0, bound

    def blank(self, queries: slice, numbers: Numbers) -> Links:
        return changed(self, own=self.own[queries], members=picked(self.members, numbers))

    def merge(self, queries: slice, other: Links, numbers: Numbers) -> None:
        """They share the forest."""


@kernel
def flood(
    offsets: Array, columns: Array, distances: Array, radius: float, is_core: Array, labels: Array, stack: Array
) -> None:
    """Label what each core row reaches first, along distances that may hold one way only. No `columns` means all."""
    label = 0
    for seed in range(len(labels)):
        if labels[seed] != OUTSIDE or not is_core[seed]:
            continue
        labels[seed] = label
        stack[0] = seed
        pending = 1
        while pending:
            pending -= 1
            row = stack[pending]
            for entry in range(offsets[row], offsets[row + 1]):
                other = np.int64(columns[entry]) if len(columns) else entry - offsets[row]
                if distances[entry] <= radius and labels[other] == OUTSIDE:
                    labels[other] = label
                    stack[pending] = other
                    pending += is_core[other]
        label += 1
