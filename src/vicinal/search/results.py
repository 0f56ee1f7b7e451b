"""Working on finished results. One merge serves threads, shards and Dask alike."""

from collections.abc import Iterable

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.pointers import pointer
from vicinal.runtime.threads import map_blocks
from vicinal.runtime.vectors import minimum
from vicinal.search.piles import Piles, arrange


@record
class Lists:
    """Sorted neighbours in flat arrays: query i has `counts[i]` of them from `starts[i]` on."""

    starts: Array
    counts: Array
    distances: Array
    rows: Array

    @staticmethod
    def of_table(distances: Array, rows: Array, filled: int) -> "Lists":
        count, k = rows.shape
        return Lists(np.arange(count) * k, np.full(count, filled), distances.ravel(), rows.ravel())


@kernel
def merge_into(held: Lists, rooms: Array, found: Lists, first_row: int) -> None:
    """Add neighbours whose rows are numbered from `first_row`. The farthest drop out where there is no room."""
    for query in range(len(rooms)):
        distances, rows = pointer(held.distances, held.starts[query]), pointer(held.rows, held.starts[query])
        new_distances, new_rows = (
            pointer(found.distances, found.starts[query]),
            pointer(found.rows, found.starts[query]),
        )
        old, new, room = held.counts[query] - 1, found.counts[query] - 1, rooms[query]
        held.counts[query] = minimum(old + new + 2, room)
        while new >= 0:  # from the far end, so that nothing is overwritten before it has moved
            distance, row, place = new_distances[new], new_rows[new] + first_row, old + new + 1
            if old >= 0 and (distances[old] > distance or (distances[old] == distance and rows[old] > row)):
                distance, row, old = distances[old], rows[old], old - 1
            else:
                new -= 1
            if place < room:
                distances[place], rows[place] = distance, row


def merge_nearest(parts: Iterable[tuple[Array, Array, int]], distances: Array, rows: Array) -> None:
    """Fill two tables with the nearest from parts, each given as (distances, rows, its first row's number)."""
    held, rooms = Lists.of_table(distances, rows, 0), np.full(len(rows), rows.shape[1])
    for part_distances, part_rows, first_row in parts:
        merge_into(held, rooms, Lists.of_table(part_distances, part_rows, part_rows.shape[1]), first_row)


def first_k(distances: Array, rows: Array, wanted: Array, k: int) -> tuple[Array, Array]:
    """The first k wanted neighbours of each query."""
    chosen = wanted & (np.cumsum(wanted, axis=1) <= k)
    return distances[chosen].reshape(-1, k, *distances.shape[2:]), rows[chosen].reshape(-1, k)


def without_own_rows(distances: Array, rows: Array, first_row: int) -> tuple[Array, Array]:
    """Drop a neighbour from each query: itself, given that query i is row `first_row + i`, or else the last."""
    return first_k(distances, rows, rows != first_row + np.arange(len(rows))[:, None], rows.shape[1] - 1)


@kernel
def _sort_by_row(offsets: Array, distances: Array, rows: Array, piles: Piles) -> None:
    pile, spare = piles.get(0), piles.get(1)
    for query in range(len(offsets) - 1):
        start, count = offsets[query], offsets[query + 1] - offsets[query]
        own_distances, own_rows = pointer(distances, start), pointer(rows, start)
        for entry in range(count):
            pile.put(entry, own_rows[entry], entry)
        arrange(pile, spare, count, 0, count)
        for entry in range(count):
            spare.keys[entry] = own_distances[pile.rows[entry]]
        for entry in range(count):
            own_distances[entry], own_rows[entry] = spare.keys[entry], pile.keys[entry]


def sort_by_row(offsets: Array, distances: Array, rows: Array, n_jobs: int | None) -> None:
    """Reorder each query's neighbours by row number, in place."""

    def sort_block(block: slice) -> None:
        some = offsets[block.start : block.stop + 1]
        _sort_by_row(some, distances, rows, Piles.empty(2, int(np.diff(some).max()) + 1))

    map_blocks(sort_block, len(offsets) - 1, 50 * len(rows) // len(offsets), n_jobs)
