"""Collectors decide what a search keeps.

For each query an algorithm starts from `first_bound`, piles up measured rows that are within the bound, lets the
collector `settle` the pile, which may empty it or tighten the bound, and at last hands it to `finish`. After `settle` a
pile holds at most `capacity` entries.
"""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import Vector, minimum, smallest_lane
from vicinal.search.piles import Pile, arrange, bring_first, is_rising

NEIGHBOUR_BYTES = 16
NOT_STORED = -(2**62)  # a `first_row` that no query number brings up to a real row


class Collector:
    def capacity(self) -> int:
        raise NotImplementedError

    def needed(self) -> int:
        """How many rows must be measured before the bound can tighten, or 0 if it never does."""
        return 0

    def part(self, block: slice) -> "Collector":
        """A collector that fills this one for a slice of the queries."""
        raise NotImplementedError

    def first_bound(self, query: int) -> float:
        raise NotImplementedError

    def bound_given(self, distances: Vector, bound: float) -> float:
        """The bound, tightened by a block of measured rows if that is cheap."""
        return bound

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        raise NotImplementedError

    def settle_if_crowded(
        self, query: int, pile: Pile, spare: Pile, count: int, bound: float, crowded: int
    ) -> tuple[int, float, int]:
        """Settle once the pile has grown by enough to be worth it. `crowded` starts at `needed()`."""
        if count >= crowded:
            count, bound = self.settle(query, pile, spare, count, bound)
            crowded = count + 1 + (self.needed() >> 1)
        return count, bound, crowded

    def room(self, step: int) -> int:
        """How large a pile gets under `settle_if_crowded`, with up to `step` entries between calls."""
        return 2 * self.capacity() + step + 1

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        raise NotImplementedError


@inline
def _write(pile: Pile, count: int, skipped_row: int, distances: Pointer, rows: Pointer, room: int) -> int:
    written = 0
    for entry in range(count):
        if written < room and pile.rows[entry] != skipped_row:
            distances[written], rows[written] = pile.keys[entry], pile.rows[entry]
            written += 1
    return written


@record
class Nearest(Collector):
    """Keeps the k nearest. Where stored rows are the queries, query i is row `first_row + i`, and is left out."""

    distances: Array
    rows: Array
    first_row: int

    @staticmethod
    def empty(queries: int, k: int, first_row: int) -> "Nearest":
        return Nearest(np.empty((queries, k)), np.empty((queries, k), np.int64), first_row)

    def needed(self) -> int:
        return self.rows.shape[1] + (self.first_row >= 0)

    def capacity(self) -> int:
        return self.needed()

    def part(self, block: slice) -> "Nearest":
        return Nearest(self.distances[block], self.rows[block], self.first_row + block.start)

    def first_bound(self, query: int) -> float:
        return np.inf

    def bound_given(self, distances: Vector, bound: float) -> float:
        return minimum(smallest_lane(distances), bound) if self.needed() == 1 else bound

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        needed = self.needed()
        if count < needed:
            return count, bound
        if needed == 1:
            bring_first(pile, count)
        else:
            arrange(pile, spare, count, needed - 1, needed)
        return needed, pile.keys[needed - 1]

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        if count > self.needed() or not is_rising(pile, count):
            arrange(pile, spare, count, 0, self.needed())
        distances, rows = pointer(self.distances, query), pointer(self.rows, query)
        _write(pile, count, self.first_row + query, distances, rows, self.rows.shape[1])


@record
class Within(Collector):
    """Counts the rows within a radius, and keeps them for each query whose room they fit."""

    radii: Array
    own_rows: Array  # the row to leave out of each answer, or -1
    starts: Array  # of each query's room in `distances` and `rows`
    rooms: Array
    counts: Array  # zeros at first
    distances: Array
    rows: Array

    @staticmethod
    def empty(radii: Array, own_rows: Array, rooms: Array) -> "Within":
        total, counts = rooms.sum(), np.zeros(len(rooms), np.int64)
        return Within(
            radii, own_rows, np.cumsum(rooms) - rooms, rooms, counts, np.empty(total), np.empty(total, np.int64)
        )

    def capacity(self) -> int:
        return int(self.rooms.max(initial=0)) + 1

    def part(self, block: slice) -> "Within":
        per_query = self.radii[block], self.own_rows[block], self.starts[block], self.rooms[block], self.counts[block]
        return Within(*per_query, self.distances, self.rows)

    def first_bound(self, query: int) -> float:
        return pointer(self.radii, query)[0]

    def tally(self, query: int, pile: Pile, count: int) -> None:
        own_row, others = pointer(self.own_rows, query)[0], count
        for entry in range(count if own_row >= 0 else 0):
            others -= pile.rows[entry] == own_row
        pointer(self.counts, query)[0] += others

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        if count <= pointer(self.rooms, query)[0] + 1:
            return count, bound
        self.tally(query, pile, count)
        return 0, bound

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        self.tally(query, pile, count)
        start, room = self.starts[query], self.rooms[query]
        if self.counts[query] <= room:
            arrange(pile, spare, count, 0, count)
            _write(pile, count, self.own_rows[query], pointer(self.distances, start), pointer(self.rows, start), room)
