"""Radius search, whose result has a size that is not known beforehand.

A first pass counts every query's neighbours, and keeps them where they fit a guessed room. Then the result is allocated
once, if it fits in memory, and only the queries that outgrew their room are searched again.
"""

from collections.abc import Callable

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import Report, ignore, map_blocks
from vicinal.search.collectors import NEIGHBOUR_BYTES, Within

# Searches the queries with the given numbers, or else all of them.
Fill = Callable[[Within, Array | None, Report], None]

PROBES = 64
LARGEST_ROOM = 256  # with more neighbours than this, counting first costs less than moving them
NARROW = 16  # columns. Wider rows always cost more to measure again than to move
ROOM_BYTES = 2**27


def count_within(fill: Fill, radii: Array, own_rows: Array, chosen: Array | None, report: Report) -> Array:
    counted = Within.empty(radii, own_rows, np.zeros(len(radii), np.int64))
    fill(counted, chosen, report)
    return counted.counts


def _guess_room(fill: Fill, radii: Array, own_rows: Array, width: int) -> int:
    if len(radii) <= 4 * PROBES:
        return LARGEST_ROOM
    probes = np.arange(PROBES) * len(radii) // PROBES
    counts = np.sort(count_within(fill, radii[probes], own_rows[probes], probes, ignore))
    usual, high = int(counts[PROBES // 2]), int(counts[-4]) + 4
    room = min(high + high // 4, ROOM_BYTES // (NEIGHBOUR_BYTES * len(radii)))
    if width <= NARROW:
        room = min(room, LARGEST_ROOM)
    return room if room >= usual else 0


@kernel
def _move(first: Within, offsets: Array, distances: Array, rows: Array) -> None:
    for query in range(len(first.counts)):
        source, target = first.starts[query], offsets[query]
        for entry in range(first.counts[query] if first.counts[query] <= first.rooms[query] else 0):
            pointer(distances, target)[entry] = pointer(first.distances, source)[entry]
            pointer(rows, target)[entry] = pointer(first.rows, source)[entry]


def find_within(
    fill: Fill, radii: Array, own_rows: Array, width: int, n_jobs: int | None, report: Report
) -> tuple[Array, Array, Array]:
    """Offsets, distances and rows. Each query is reported twice."""
    count, room = len(radii), _guess_room(fill, radii, own_rows, width)
    first, offsets = Within.empty(radii, own_rows, np.full(count, room)), np.zeros(count + 1, np.int64)
    fill(first, None, report)
    total = int(np.cumsum(first.counts, out=offsets[1:])[-1]) if count else 0
    require_memory(total * NEIGHBOUR_BYTES, "neighbours", total, "Lower the radius, send fewer queries, or use count")
    distances, rows = np.empty(total), np.empty(total, np.int64)
    map_blocks(
        lambda block: _move(first.part(block), offsets[block], distances, rows), count, NEIGHBOUR_BYTES * room, n_jobs
    )
    again = np.flatnonzero(first.counts > room)
    report(count - len(again))
    if len(again):
        counts = np.zeros(len(again), np.int64)
        second = Within(radii[again], own_rows[again], offsets[again], first.counts[again], counts, distances, rows)
        fill(second, again if len(again) < count else None, report)
    return offsets, distances, rows
