"""From a job to each kind of answer."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from vicinal.index.contents import Contents
from vicinal.metrics.unfiltered import Precomputed
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import split
from vicinal.search.base import Job
from vicinal.search.collectors import NEIGHBOUR_BYTES, NO_RADII, NO_ROW, NO_WEIGHTS, Count, Nearest
from vicinal.search.histogram import Bins, Histogram
from vicinal.search.merging import as_array, held_counts
from vicinal.search.radius import CHANGED, Found, search_radius

BLOCK_NEIGHBOURS = 2**20
HISTOGRAM_BINS = 2**21  # of all queries in a block


def progress_bar(job: Job, total: int, shown: bool) -> AbstractContextManager[Any]:
    if not shown:
        return nullcontext()
    bar = tqdm(total=total, unit=" queries")
    job.report = bar.update
    return closing(bar)


def require_all(job: Job, found: Nearest, first_query: int) -> None:
    last_rows = found.rows[:, found.k - 1]
    if (last_rows[0] if job.count == 1 else last_rows.min(initial=0)) != NO_ROW:
        return
    query = int(last_rows.argmin())
    count = np.count_nonzero(found.rows[query] != NO_ROW)
    query += first_query
    if isinstance(job.source, Contents) and isinstance(job.source.plan.metric, Precomputed):
        raise ValueError(f"{found.k} neighbors per samples are required, but row {query} of the graph has only {count}")
    if job.selector.goes_row_by_row():
        raise ValueError(f"k is {found.k}, but only {count} rows are left for query {query}")
    raise RuntimeError(CHANGED)


def _filled(job: Job, k: int, radii: Array, advice: str) -> Nearest:
    require_memory(job.count * k * NEIGHBOUR_BYTES, "neighbours", job.count * k, advice)
    found = Nearest.empty(job.count, k, radii)
    job.fill(found)
    return found


def nearest(job: Job, k: int) -> tuple[Array, Array]:
    found = _filled(job, k, NO_RADII, "Lower k, or use query_blocks")
    require_all(job, found, 0)
    return found.distances, found.rows


def padded_nearest(job: Job, k: int, radius: float) -> tuple[Array, Array]:
    found = _filled(job, k, np.full(job.count, radius) if radius < np.inf else NO_RADII, "Lower k")
    return found.distances, found.rows


def nearest_blocks(job: Job, k: int, ties: int = 0, most: int = BLOCK_NEIGHBOURS) -> Iterator[tuple[slice, Nearest]]:
    for block in split(job.count, most // (k + ties), 1):
        part = job.some(block)
        found = Nearest.empty(part.count, k, ties=ties)
        part.fill(found)
        require_all(part, found, block.start)
        yield block, found


def nearest_within(job: Job, k: int, radii: Array) -> Found:
    k = max(1, min(k, job.source.size))
    counts = [np.zeros(1, np.int64)]
    distances = [np.empty(0)]
    rows = [np.empty(0, np.int64)]
    total = 0
    for block in split(job.count, BLOCK_NEIGHBOURS // k, 1):
        found = Nearest.empty(block.stop - block.start, k, radii[block])
        job.some(block).fill(found)
        is_found = found.rows != NO_ROW
        counts.append(held_counts(found.rows))
        distances.append(found.distances[is_found])
        rows.append(found.rows[is_found])
        total += len(rows[-1])
        require_memory(total * NEIGHBOUR_BYTES, "neighbours", total, "Lower k or the radius, or send fewer queries")
    return np.cumsum(np.concatenate(counts)), np.concatenate(distances), np.concatenate(rows)


def later_rows(job: Job, radii: Array) -> tuple[Array, Found]:
    """For a job of the stored rows: those that its mask keeps, and their neighbours of a higher number."""
    assert isinstance(job.source, Contents)
    numbers = as_array(job.source.numbers)
    job.selector = job.selector.hiding(np.zeros_like(numbers), numbers + 1)
    if len(job.selector.visible):
        visible = np.flatnonzero(job.selector.visible[numbers])
        job = job.some(visible)
        numbers = numbers[visible]
    return numbers, search_radius(job, radii[: job.count], True)


def pairs(job: Job, radii: Array) -> tuple[Array, Array]:
    numbers, (offsets, distances, rows) = later_rows(job, radii)
    require_memory(len(rows) * NEIGHBOUR_BYTES, "pairs", len(rows), "Lower the radius")
    return distances, np.column_stack([numbers.repeat(np.diff(offsets)), rows])


def histogram(job: Job, edges: Array, query_weights: Array | None = None, row_weights: Array | None = None) -> Array:
    """The pairs of a query and a row in each bin, which ends at its edge: their number, or the sum of their weights."""
    is_weighted = query_weights is not None or row_weights is not None
    totals = np.zeros(len(edges), float if is_weighted else np.int64)
    if len(edges) == 1 and row_weights is None:
        counted = Count.empty(np.full(job.count, edges[0]))
        job.fill(counted)
        return totals + (counted.totals if query_weights is None else counted.totals * query_weights).sum()
    bins = Bins.of(edges)
    for block in split(job.count, HISTOGRAM_BINS // len(edges), 1) if len(edges) else ():
        part = job.some(block)
        found = Histogram.empty(part.count, bins, NO_WEIGHTS if row_weights is None else row_weights)
        part.fill(found)
        weights = np.ones(part.count) if query_weights is None else query_weights[block]
        totals += np.einsum("q,qb->b", weights, found.totals).astype(totals.dtype)
    return totals


def pairs_within(job: Job, radii: Array, query_weights: Array | None = None, row_weights: Array | None = None) -> Array:
    """Like `histogram`, for all that lie within each radius. The radii may come in any order."""
    edges, places = np.unique(radii, return_inverse=True)
    return np.cumsum(histogram(job, edges, query_weights, row_weights))[places]
