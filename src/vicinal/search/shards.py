"""Searching rows a shard at a time. Shards are either kept, or built anew for each batch of queries and dropped."""

from collections.abc import Callable, Iterator
from itertools import starmap
from typing import Any

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import Report, ignore, split
from vicinal.search.base import Queries, Search
from vicinal.search.collectors import NEIGHBOUR_BYTES, NOT_STORED, Collector, Nearest, Within
from vicinal.search.results import Lists, merge_into, merge_nearest, without_own_rows


class Shards(Search):
    def __init__(
        self,
        read: Callable[[Any], Array],
        spans: list[slice],
        build: Callable[[Array], Search],
        keep: bool,
        workspace: int,
    ) -> None:
        """`read` gives some of the rows, as they are stored; `build` arranges them for searching."""
        self._read, self._spans, self._build, self.workspace = read, spans, build, workspace
        self._kept = [self._shard(span) for span in spans] if keep else []
        sample = self._kept[0] if keep else build(read(slice(0, 1)))
        self.name, self.metric, self.size = sample.name, sample.metric, spans[-1].stop

    def _shard(self, span: slice) -> Search:
        shard = self._build(self._read(span))
        shard.workspace = self.workspace // 2
        return shard

    def rows(self, chosen: slice | Array) -> Array:
        return self._read(chosen)

    def _each(self, count: int, report: Report) -> Iterator[tuple[int, Search]]:
        """Each shard's first row and search. The queries are reported as done in step with the rows."""
        for number, span in enumerate(self._spans):
            yield span.start, self._kept[number] if self._kept else self._shard(span)
            report(count * span.stop // self.size - count * span.start // self.size)

    def search(self, queries: Queries, count: int, collector: Collector, n_jobs: int | None, report: Report) -> None:
        search_batch: Any = self._within if isinstance(collector, Within) else self._nearest
        room = int(collector.rooms.sum()) // max(1, count) if isinstance(collector, Within) else collector.capacity()
        for batch in split(count, self.workspace // (8 * NEIGHBOUR_BYTES * (room + 2)), 1):

            def some(block: slice, first: int = batch.start) -> Array:
                return queries(slice(first + block.start, first + block.stop))

            search_batch(some, batch.stop - batch.start, collector.part(batch), n_jobs, report)

    def _nearest(self, queries: Queries, count: int, collector: Nearest, n_jobs: int | None, report: Report) -> None:
        def search_shard(first_row: int, shard: Search) -> tuple[Array, Array, int]:
            part = Nearest.empty(count, min(collector.needed(), shard.size), NOT_STORED)
            shard.search(queries, count, part, n_jobs, ignore)
            return part.distances, part.rows, first_row

        merged = Nearest.empty(count, collector.needed(), NOT_STORED)
        merge_nearest(starmap(search_shard, self._each(count, report)), merged.distances, merged.rows)
        found = merged.distances, merged.rows
        collector.distances[:], collector.rows[:] = (
            without_own_rows(*found, collector.first_row) if collector.first_row >= 0 else found
        )

    def _within(self, queries: Queries, count: int, collector: Within, n_jobs: int | None, report: Report) -> None:
        held = Lists(collector.starts, np.zeros(count, np.int64), collector.distances, collector.rows)
        for first_row, shard in self._each(count, report):
            part = Within.empty(collector.radii, collector.own_rows - first_row, collector.rooms)
            shard.search(queries, count, part, n_jobs, ignore)
            del shard  # before the next is built
            collector.counts[:] += part.counts
            written = np.where(part.counts <= part.rooms, part.counts, 0)
            merge_into(held, collector.rooms, Lists(part.starts, written, part.distances, part.rows), first_row)
