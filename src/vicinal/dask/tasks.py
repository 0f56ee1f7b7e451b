"""What a worker does with one shard and one block of queries, and how the shards' answers are merged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from vicinal.dask.shards import Shard
from vicinal.estimators.ballots import Ballots, merged, stacked
from vicinal.index import Neighborhoods
from vicinal.index.validation import rows_numbered_from
from vicinal.runtime.arrays import Array
from vicinal.search.base import Job
from vicinal.search.collectors import NO_RADII, NO_ROW, Count, Nearest
from vicinal.search.merging import Lists
from vicinal.search.radius import search_radius

Tables = tuple[Array, Array]  # of distances and of rows, padded where a shard has too few


@dataclass
class Request:
    queries: Array
    first: int  # its number among all queries
    are_stored: bool  # then that is also its row, which it may not see
    radius: float | Array

    @property
    def radii(self) -> Array:
        return np.full(len(self.queries), self.radius)


@contextmanager
def _job(shard: Shard, request: Request, where: Array | None) -> Iterator[Job]:
    with rows_numbered_from(request.first):
        job = shard.index._job(request.queries, where)
        if request.are_stored:
            job.selector = job.selector.without_own(np.arange(job.count) + (request.first - shard.first_row), None)
        yield job
    shard.release_pages()


def nearest(shard: Shard, request: Request, where: Array | None, k: int, has_radii: bool = False) -> Tables:
    found = Nearest.empty(len(request.queries), k, request.radii if has_radii else NO_RADII)
    with _job(shard, request, where) as job:
        job.fill(found)
    return found.distances, np.where(found.rows == NO_ROW, NO_ROW, found.rows + shard.first_row)


def merge_nearest(parts: list[Tables]) -> Tables:
    first, *others = (Nearest(distances.copy(), rows.copy(), rows.shape[1], NO_RADII) for distances, rows in parts)
    for other in others:
        first.merge(slice(None), other, range(0))
    return first.distances, first.rows


def without_padding(tables: Tables) -> Lists:
    distances, rows = tables
    is_found = rows != NO_ROW
    counts = is_found.sum(axis=1)
    return Lists(np.cumsum(counts) - counts, counts, distances[is_found], rows[is_found])


def count(shard: Shard, request: Request, where: Array | None) -> Array:
    counted = Count.empty(request.radii)
    with _job(shard, request, where) as job:
        job.fill(counted)
    return counted.totals


def within(shard: Shard, request: Request, where: Array | None) -> Lists:
    with _job(shard, request, where) as job:
        offsets, distances, rows = search_radius(job, request.radii, False)
    return Lists(offsets[:-1], np.diff(offsets), distances, rows + shard.first_row)


def as_neighborhoods(blocks: list[Lists], row_count: int) -> Neighborhoods:
    offsets = np.cumsum(np.concatenate([[0], *(block.counts for block in blocks)]))
    distances = np.concatenate([np.empty(0), *(block.distances for block in blocks)])
    rows = np.concatenate([np.empty(0, np.int64), *(block.rows for block in blocks)])
    return Neighborhoods(offsets, distances, rows, row_count)


def ballots(shard: Shard, request: Request, _where: None, k: int) -> list[Ballots]:
    """For each output. Targets travel only with the voters found."""
    are_own_rows = request.are_stored and request.first == shard.first_row  # blocks of stored rows are whole chunks
    k = min(k, len(shard.index) - are_own_rows)
    with rows_numbered_from(request.first):
        polls = shard.voters.nearest(None if are_own_rows else request.queries, k) if k else ()
        found = stacked(poll.ballots for poll in polls)
    shard.release_pages()
    return found


def merge_ballots(parts: list[list[Ballots]], k: int) -> list[Ballots]:
    return [merged(output, k) for output in zip(*filter(None, parts), strict=True)]
