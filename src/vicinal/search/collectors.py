"""Collectors decide what a search keeps.

For each query an algorithm starts from `first_bound`, piles up measured rows that are within the bound, lets the
collector `settle` the pile, which may empty it or tighten the bound, and at last hands it to `finish`. After `settle` a
pile holds at most `capacity` entries.

Where stored rows are the queries, query i is row `first_row + i` and is left out of its own answer.
"""

import numpy as np

from vicinal.runtime.jit import inline, record
from vicinal.runtime.pointers import Array, Pointer, pointer
from vicinal.runtime.vectors import minimum
from vicinal.search.piles import Pile, arrange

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

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        return count, bound

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        pass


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

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        needed = self.needed()
        if count < needed:
            return count, bound
        arrange(pile, spare, count, needed - 1, needed)
        return needed, pile.keys[needed - 1]

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        arrange(pile, spare, count, 0, self.needed())
        distances, rows = pointer(self.distances, query), pointer(self.rows, query)
        _write(pile, count, self.first_row + query, distances, rows, self.rows.shape[1])


@record
class Count(Collector):
    radii: Array
    counts: Array  # zeros at first
    first_row: int

    def capacity(self) -> int:
        return 0

    def part(self, block: slice) -> "Count":
        return Count(self.radii[block], self.counts[block], self.first_row + block.start)

    def first_bound(self, query: int) -> float:
        return self.radii[query]

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        others = count
        if self.first_row >= 0:
            for entry in range(count):
                others -= pile.rows[entry] == self.first_row + query
        pointer(self.counts, 0)[query] += others
        return 0, bound


@record
class Within(Collector):
    """Keeps the rows within a radius. Their counts must be known, so that the result is allocated once."""

    radii: Array
    offsets: Array
    distances: Array
    rows: Array
    first_row: int

    @staticmethod
    def empty(radii: Array, counts: Array, first_row: int) -> "Within":
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        return Within(radii, offsets, np.empty(offsets[-1]), np.empty(offsets[-1], np.int64), first_row)

    def capacity(self) -> int:
        return int((self.offsets[1:] - self.offsets[:-1]).max(initial=0)) + 1

    def part(self, block: slice) -> "Within":
        offsets = self.offsets[block.start : block.stop + 1]
        return Within(self.radii[block], offsets, self.distances, self.rows, self.first_row + block.start)

    def first_bound(self, query: int) -> float:
        return self.radii[query]

    def settle(self, query: int, pile: Pile, spare: Pile, count: int, bound: float) -> tuple[int, float]:
        # Stays in bounds even if another thread changed the queries after they were counted.
        return minimum(count, self.offsets[query + 1] - self.offsets[query] + 1), bound

    def finish(self, query: int, pile: Pile, spare: Pile, count: int) -> None:
        arrange(pile, spare, count, 0, count)
        start, end = self.offsets[query], self.offsets[query + 1]
        _write(pile, count, self.first_row + query, pointer(self.distances, start), pointer(self.rows, start), end - start)


def merge_nearest(parts: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """The k nearest, given the (distances, rows) that the same queries found in disjoint parts of the data."""
    distances, rows = (np.concatenate(side, axis=1) for side in zip(*parts, strict=True))
    order = np.arange(len(rows))[:, None], np.lexsort((rows, distances))[:, :k]
    return distances[order], rows[order]
