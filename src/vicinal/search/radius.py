"""Radius search, whose result has a size that is not known beforehand.

A first pass counts every query's neighbours, and keeps them where they fit a guessed capacity. Then the result is
allocated once, if it fits in memory, and only the queries that outgrew their capacity are searched again.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import changed, kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import ignore, map_blocks, split
from vicinal.search.base import Job
from vicinal.search.collectors import NEIGHBOUR_BYTES, Count, Within
from vicinal.search.merging import Lists

Found = tuple[Array, Array, Array]  # offsets, distances and rows

PROBES = 64
LARGEST_CAPACITY = 256  # with more neighbours than this, counting first costs less than moving them
NARROW = 16  # columns. Wider rows always cost more to measure again than to move
BLOCK_QUERIES = 2**16
BLOCK_NEIGHBOURS = 2**21
CHANGED = "The rows have changed since they were indexed. With copy=False they must stay as they are"


@kernel
def _move(first: Within, start: int, offsets: Array, distances: Array, rows: Array) -> None:
    """Copy the neighbours of the queries from `start` on, where the first pass kept them."""
    for number in range(len(offsets)):
        query = start + number
        count = first.found.counts[query] if first.found.counts[query] <= first.capacities[query] else 0
        source = first.found.starts[query]
        for entry in range(count):
            pointer(distances, offsets[number])[entry] = pointer(first.found.distances, source)[entry]
            pointer(rows, offsets[number])[entry] = pointer(first.found.rows, source)[entry]


class _FirstPass:
    def __init__(self, job: Job, radii: Array, by_row: bool) -> None:
        self._job = job
        self._radii = radii
        self._capacity = self._guess_capacity()
        self._first = Within.empty(radii, np.full(job.count, self._capacity), by_row)
        self.counts = self._first.found.counts
        job.fill(self._first)

    def _guess_capacity(self) -> int:
        count = self._job.count
        affordable = self._job.workspace // (NEIGHBOUR_BYTES * max(count, 1))
        if count <= 4 * PROBES:
            return min(LARGEST_CAPACITY, affordable)
        probes = np.arange(PROBES) * count // PROBES
        counted = Count.empty(self._radii[probes])
        replace(self._job.some(probes), report=ignore).fill(counted)
        counts = np.sort(counted.totals)
        usual = int(counts[PROBES // 2])
        high = int(counts[-4]) + 4
        capacity = min(high + high // 4, affordable)
        if self._job.source.width <= NARROW:
            capacity = min(capacity, LARGEST_CAPACITY)
        return capacity if capacity >= usual else 0

    def found(self, span: slice) -> Found:
        counts = self.counts[span]
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        total = int(offsets[-1])
        advice = "Lower the radius, or use query_radius_blocks or count"
        require_memory(total * NEIGHBOUR_BYTES, "neighbours", total, advice)
        distances = np.empty(total)
        rows = np.empty(total, np.int64)

        def move(block: slice) -> None:
            _move(self._first, span.start + block.start, offsets[block], distances, rows)

        map_blocks(move, len(counts), NEIGHBOUR_BYTES * self._capacity, self._job.n_jobs)
        again = np.flatnonzero(counts > self._capacity)
        self._job.report(len(counts) - len(again))
        if len(again):
            self._second_pass(span, again, Lists(offsets[again], np.zeros(len(again), np.int64), distances, rows))
        return offsets, distances, rows

    def _second_pass(self, span: slice, again: Array, found: Lists) -> None:
        chosen = span if len(again) == span.stop - span.start else span.start + again
        counts = self.counts[chosen]
        second = changed(self._first, radii=self._radii[chosen], capacities=counts, found=found, most=int(counts.max()))
        self._job.some(chosen).fill(second)
        if (found.counts != counts).any():
            raise RuntimeError(CHANGED)


def search_radius(job: Job, radii: Array, by_row: bool) -> Found:
    """Each query is reported twice."""
    return _FirstPass(job, radii, by_row).found(slice(0, job.count))


def radius_blocks(job: Job, radii: Array, by_row: bool) -> Iterator[tuple[slice, Found]]:
    """The queries of each block, and their neighbours: about `BLOCK_NEIGHBOURS` at most, unless one query has more."""
    for batch in split(job.count, BLOCK_QUERIES, 1):
        first_pass = _FirstPass(job.some(batch), radii[batch], by_row)
        filled = np.cumsum(first_pass.counts) // BLOCK_NEIGHBOURS
        ends = [*(np.flatnonzero(np.diff(filled)) + 1).tolist(), len(filled)]
        for start, stop in zip([0, *ends], ends, strict=False):
            yield slice(batch.start + start, batch.start + stop), first_pass.found(slice(start, stop))
