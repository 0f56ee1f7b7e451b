"""Data with many equal rows. Every copy ties, so no bound rules any out: search the distinct rows, then expand."""

import math
from collections.abc import Callable

import numpy as np

from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.hashing import first_copies
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.threads import Report, ignore, split
from vicinal.runtime.vectors import minimum
from vicinal.search.base import Search
from vicinal.search.collectors import NOT_STORED, Collector, Nearest, Within
from vicinal.search.piles import Piles
from vicinal.search.radius import find_within

MANY_COPIES = 8
CHUNK = 256  # copies piled up between settlings
BLOCK_NEIGHBOURS = 2**22


def has_many_copies(points: Array) -> bool:
    """Whether a row has many copies on average, judged by the pairs of equal rows in a sample."""
    count = len(points)
    if count < 2048:
        return False
    sample = points[np.random.default_rng(0).choice(count, 3 * math.isqrt(count), replace=False)]
    sizes = np.bincount(first_copies(sample))
    return bool(sizes @ (sizes - 1) * count > MANY_COPIES * len(sample) ** 2)


@kernel
def _expand(
    offsets: Array, distances: Array, groups: Array, starts: Array, members: Array, collector: Collector, piles: Piles
) -> None:
    """Hand the collector the copies of each distinct row that was found, nearest first."""
    pile, spare, needed = piles.get(0), piles.get(1), collector.needed()
    for query in range(len(offsets) - 1):
        count, bound = 0, collector.first_bound(query)
        for entry in range(offsets[query], offsets[query + 1]):
            distance, start, end = distances[entry], starts[groups[entry]], starts[groups[entry] + 1]
            if distance > bound:
                break
            end = minimum(end, start + needed) if needed else end  # later copies lose the tie
            for chunk in range(start, end, CHUNK):
                for member in range(chunk, minimum(chunk + CHUNK, end)):
                    pile.put(count, distance, pointer(members, 0)[member])
                    count += 1
                count, bound = collector.settle(query, pile, spare, count, bound)
        collector.finish(query, pile, spare, count)


class Distinct(Search):
    def __init__(self, points: Array, firsts: Array, build: Callable[[Array], Search]) -> None:
        is_first = firsts == np.arange(len(points))
        # Groups are numbered in the order of their first rows, so that ties between groups break as ties between rows.
        self._groups = (np.cumsum(is_first, dtype=np.int32) - 1)[firsts]
        self._members = np.sort(self._groups.astype(np.int64) << 32 | np.arange(len(points))).astype(np.int32)
        self._starts = np.append(0, np.cumsum(np.bincount(self._groups)))
        self._inner = build(read_only(points[is_first]))
        self.name, self.metric, self.size = self._inner.name, self._inner.metric, len(points)
        self.single_threaded = self._inner.single_threaded

    def rows(self, chosen: slice | Array) -> Array:
        return self._inner.rows(self._groups[chosen])

    def cost(self, collector: Collector) -> float:
        return self._inner.cost(collector)

    def largest_block(self, collector: Collector, workspace: int) -> int:
        return min(self._inner.largest_block(collector, workspace // 2), workspace // (32 * collector.capacity() + 512))

    def search_block(self, queries: Array, collector: Collector, report: Report) -> None:
        piles = Piles.empty(2, collector.capacity() + CHUNK)
        if isinstance(collector, Within):
            # Even if every distinct row is in reach, a block's intermediate result stays small.
            for block in split(len(queries), BLOCK_NEIGHBOURS // self._inner.size, 1):
                found = self._groups_within(queries[block], collector.radii[block])
                _expand(*found, self._starts, self._members, collector.part(block), piles)
                report(block.stop - block.start)
        else:
            nearest = Nearest.empty(len(queries), k := min(collector.needed(), self._inner.size), NOT_STORED)
            self._inner.search_block(queries, nearest, report)
            found = np.arange(len(queries) + 1) * k, nearest.distances.ravel(), nearest.rows.ravel()
            _expand(*found, self._starts, self._members, collector, piles)

    def _groups_within(self, queries: Array, radii: Array) -> tuple[Array, Array, Array]:
        def fill(within: Within, chosen: Array | None, report: Report) -> None:
            picked = queries if chosen is None else queries[chosen]
            self._inner.search(picked.__getitem__, len(picked), within, 1, report)

        return find_within(fill, radii, np.full(len(radii), -1), queries.shape[1], 1, ignore)
