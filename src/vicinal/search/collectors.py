"""Collectors decide what a search keeps. docs/architecture.md shows how to write one."""

from typing import Any, Self

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import changed, inline, record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import Vector, bits, lowest_bit, minimum
from vicinal.search.candidates import LANES, Candidates, bring_first, comes_after, is_rising, keep_within, partial_sort
from vicinal.search.merging import Lists, Numbers, merge_into, renumbered, table_as_lists

NEIGHBOUR_BYTES = 16
ALL = 2**40  # more rows than any search holds
NO_ROW = -1
NO_RADII = NO_WEIGHTS = np.empty(0)
BATCH = 128  # a capacity for which rows arrive in lists that are long enough to work on with vectors


class Nodes:
    """Up to 16 sets of rows, one in each lane, that a collector may take without their being measured."""

    def lanes(self) -> int:
        """One bit for each lane on offer."""
        raise NotImplementedError

    def nearest(self) -> Vector:
        """No row of a node is nearer to the query than this."""
        raise NotImplementedError

    def farthest(self) -> Vector:
        raise NotImplementedError

    def size(self, lane: int) -> int:
        raise NotImplementedError

    def rows(self, lane: int) -> Pointer:
        raise NotImplementedError

    def note(self, lane: int) -> Pointer:
        """A float, 0 at first, in which a collector that `keeps_notes` can leave a fact for later queries."""
        raise NotImplementedError

    def weight(self, lane: int, weights: Array) -> float:
        """The sum of its rows' weights, which becomes its note. Without weights, its size."""
        if len(weights) == 0:
            return np.float64(self.size(lane))
        note = self.note(lane)
        if note[0] == 0:
            rows = self.rows(lane)
            for entry in range(self.size(lane)):
                note[0] += pointer(weights, rows[entry])[0]
        return note[0]


class Collector:
    """A record that holds the result of each query, and has a bound beyond which it wants no rows."""

    keeps_notes: Any = False
    takes_late_rows: Any = False
    can_renumber: Any = False

    # In kernels:

    def start(self, query: int) -> float:
        """Forget whatever a query has collected. Returns its first bound."""
        raise NotImplementedError

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        """Deal with measured rows. Returns how many it leaves at the head of the list for next time, and the bound."""
        raise NotImplementedError

    def finish(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> float:
        """Deal with the last rows. Returns the last bound."""
        return self.take(query, found, spare, count, bound)[1]

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        """Returns one bit for each node that it has dealt with as a whole."""
        return 0

    def take_late(self, query: int, distance: float, row: int, bound: float) -> float:
        """If it `takes_late_rows`: one more row within the bound, after `finish`. Returns the bound."""
        raise NotImplementedError

    # Anywhere:

    def wanted(self) -> int:
        """The bound is the distance of the nearest row of this rank, if that is within the first bound."""
        return ALL

    def capacity(self) -> int:
        """The most rows that `take` leaves."""
        return 0

    def most_ties(self) -> int:
        """Of rows at one distance, it keeps no more than so many: those with the lowest numbers."""
        return ALL

    # In Python:

    def blank(self, queries: slice, numbers: Numbers) -> Self:
        """An empty collector like this one, for some of its queries and some of the rows."""
        raise NotImplementedError

    def renumber(self, queries: slice, numbers: Numbers) -> None:
        """If it `can_renumber`, a part of the rows may fill it with no blank. This then gives them their numbers."""
        raise NotImplementedError

    def sequel(self, queries: slice, numbers: Numbers) -> Self:
        """A blank for a collector that is filled already, which may spare it rows that would lose in the merge."""
        return self.blank(queries, numbers)

    def merge(self, queries: slice, other: Self, numbers: Numbers) -> None:
        """Add what a blank one has collected from other rows."""
        raise NotImplementedError


@inline
def _write(found: Candidates, count: int, distances: Pointer, rows: Pointer) -> None:
    for entry in range(count):
        distances[entry] = found.keys[entry]
        rows[entry] = found.rows[entry]


@inline
def _insert(distances: Pointer, rows: Pointer, at: int, distance: float, row: int, by_row: bool) -> None:
    """Into a sorted list whose entry `at` is free, and belongs after the new one."""
    while at and (rows[at - 1] > row if by_row else _follows(distances[at - 1], rows[at - 1], distance, row)):
        distances[at] = distances[at - 1]
        rows[at] = rows[at - 1]
        at -= 1
    distances[at] = distance
    rows[at] = row


@inline
def _follows(held_distance: float, held_row: int, distance: float, row: int) -> bool:
    return (held_row == NO_ROW) | comes_after(held_distance, held_row, distance, row)


@inline
def _count_nodes(nodes: Nodes, radius: float, total: Pointer) -> int:
    whole = lanes = nodes.lanes() & bits(nodes.farthest() <= radius)
    while lanes:
        total[0] += nodes.size(lowest_bit(lanes))
        lanes &= lanes - 1
    return whole


@record
class Nearest(Collector):
    """Keeps the k nearest, within `radii` if there are any. If there are fewer, the rest is padded with `NO_ROW`.

    The tables may have more than k columns. Rows that tie with the k-th then follow it, as far as they fit.
    """

    distances: Array
    rows: Array
    k: int
    radii: Array
    takes_late_rows = can_renumber = True

    @staticmethod
    def empty(queries: int, k: int, radii: Array = NO_RADII, ties: int = 0) -> Nearest:
        return Nearest(np.empty((queries, k + ties)), np.empty((queries, k + ties), np.int64), k, radii)

    def wanted(self) -> int:
        return self.k

    def capacity(self) -> int:
        return self.rows.shape[1]

    def most_ties(self) -> int:
        return self.capacity()

    def start(self, query: int) -> float:
        return pointer(self.radii, query)[0] if len(self.radii) else np.inf

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        k = self.k
        if count < k:
            return count, bound
        if k == 1:
            bring_first(found, count)
        else:
            partial_sort(found, spare, count, k - 1, k)
        bound = found.keys[k - 1]
        room = self.capacity() - k
        ties = keep_within(found.after(k), found.after(k), count - k, bound) if room and count > k else 0
        if ties > room:
            partial_sort(found.after(k), spare, ties, room, room)
        return k + minimum(ties, room), bound

    def finish(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> float:
        capacity = self.capacity()
        if count > capacity or not is_rising(found, count):
            partial_sort(found, spare, count, 0, capacity)
        distances = pointer(self.distances, query)
        rows = pointer(self.rows, query)
        _write(found, minimum(count, capacity), distances, rows)
        for entry in range(count, capacity):
            distances[entry] = np.inf
            rows[entry] = NO_ROW
        return minimum(distances[self.k - 1], bound)

    def take_late(self, query: int, distance: float, row: int, bound: float) -> float:
        distances = pointer(self.distances, query)
        rows = pointer(self.rows, query)
        last = self.capacity() - 1
        if _follows(distances[last], rows[last], distance, row):
            _insert(distances, rows, last, distance, row, False)
        return minimum(distances[self.k - 1], bound)

    def blank(self, queries: slice, numbers: Numbers) -> Nearest:
        return Nearest.empty(queries.stop - queries.start, self.k, self.radii[queries], self.capacity() - self.k)

    def renumber(self, queries: slice, numbers: Numbers) -> None:
        rows = self.rows[queries]
        np.copyto(rows, renumbered(rows, numbers), where=rows != NO_ROW)

    def sequel(self, queries: slice, numbers: Numbers) -> Nearest:
        bounds = np.minimum(self.distances[queries, self.k - 1], self.radii[queries] if len(self.radii) else np.inf)
        return changed(self.blank(queries, numbers), radii=bounds)

    def merge(self, queries: slice, other: Nearest, numbers: Numbers) -> None:
        held = table_as_lists(self.distances[queries], self.rows[queries])
        capacities = np.full(len(other.rows), self.capacity())
        merge_into(held, capacities, table_as_lists(other.distances, other.rows, numbers), False)


@record
class Within(Collector):
    """Counts the rows within a radius, and keeps them for each query whose capacity they fit."""

    radii: Array
    capacities: Array
    found: Lists  # in the order of their distances, or else `by_row`
    by_row: bool
    most: int  # of the capacities
    takes_late_rows = True

    @staticmethod
    def empty(radii: Array, capacities: Array, by_row: bool) -> Within:
        ends = np.cumsum(capacities)
        total = ends[-1] if len(ends) else 0
        found = Lists(ends - capacities, np.zeros(len(radii), np.int64), np.empty(total), np.empty(total, np.int64))
        return Within(radii, capacities, found, by_row, int(capacities.max(initial=0)))

    def capacity(self) -> int:
        return self.most

    def start(self, query: int) -> float:
        pointer(self.found.counts, query)[0] = 0
        return pointer(self.radii, query)[0]

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        if count <= pointer(self.capacities, query)[0]:
            return count, bound
        pointer(self.found.counts, query)[0] += count
        return 0, bound

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        """Nodes that would not fit need only be counted."""
        smallest = nodes.size(lowest_bit(nodes.lanes())) - 2 * LANES  # those of a group differ by less
        if smallest <= pointer(self.capacities, query)[0]:
            return 0
        return _count_nodes(nodes, pointer(self.radii, query)[0], pointer(self.found.counts, query))

    def finish(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> float:
        total = pointer(self.found.counts, query)
        total[0] += count
        if total[0] > pointer(self.capacities, query)[0]:
            return bound
        distances = pointer(self.found.distances, pointer(self.found.starts, query)[0])
        rows = pointer(self.found.rows, pointer(self.found.starts, query)[0])
        if not self.by_row:
            partial_sort(found, spare, count, 0, count)
            _write(found, count, distances, rows)
            return bound
        for entry in range(count):  # the distances wait in the result, while their positions are sorted by row
            distances[entry] = found.keys[entry]
            found.put(entry, found.rows[entry], entry)
        partial_sort(found, spare, count, 0, count)
        for entry in range(count):
            rows[entry] = found.keys[entry]
            found.keys[entry] = distances[found.rows[entry]]
        for entry in range(count):
            distances[entry] = found.keys[entry]
        return bound

    def take_late(self, query: int, distance: float, row: int, bound: float) -> float:
        total = pointer(self.found.counts, query)
        if total[0] < pointer(self.capacities, query)[0]:
            start = pointer(self.found.starts, query)[0]
            distances = pointer(self.found.distances, start)
            _insert(distances, pointer(self.found.rows, start), total[0], distance, row, self.by_row)
        total[0] += 1
        return bound

    def kept(self, queries: slice) -> Array:
        """How many rows each query holds."""
        counts = self.found.counts[queries]
        return np.where(counts <= self.capacities[queries], counts, 0)

    def blank(self, queries: slice, numbers: Numbers) -> Within:
        return Within.empty(self.radii[queries], self.capacities[queries], self.by_row)

    def merge(self, queries: slice, other: Within, numbers: Numbers) -> None:
        held = changed(self.found, starts=self.found.starts[queries], counts=self.kept(queries))
        new = changed(other.found, counts=other.kept(slice(None)), rows=renumbered(other.found.rows, numbers))
        merge_into(held, other.capacities, new, self.by_row)
        self.found.counts[queries] += other.found.counts


class Summing(Collector):
    """Adds something up over the rows within a radius."""

    radii: Array
    totals: Array

    def start(self, query: int) -> float:
        self.totals[query] = 0
        return pointer(self.radii, query)[0]

    def blank(self, queries: slice, numbers: Numbers) -> Any:
        return changed(self, radii=self.radii[queries], totals=np.zeros_like(self.totals[queries]))

    def merge(self, queries: slice, other: Self, numbers: Numbers) -> None:
        self.totals[queries] += other.totals


@record
class Count(Summing):
    radii: Array
    totals: Array
    takes_late_rows = True

    @staticmethod
    def empty(radii: Array) -> Count:
        return Count(radii, np.empty(len(radii), np.int64))

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        pointer(self.totals, query)[0] += count
        return 0, bound

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        return _count_nodes(nodes, pointer(self.radii, query)[0], pointer(self.totals, query))

    def take_late(self, query: int, distance: float, row: int, bound: float) -> float:
        pointer(self.totals, query)[0] += 1
        return bound
