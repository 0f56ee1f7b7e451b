"""The scan's copy of the data: rows grouped into cells around centres, and encoded for a filter.

A row is encoded by its offset from its cell's centre, so the filter is as fine as the data is dense. Within a cell rows
are ordered by that offset and cut into segments. Each segment is a shell around the centre, and a query whose reach
misses the shell skips it, as in Jagadish et al., "iDistance" (2005). Data without such structure gets a single cell.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import RowPair
from vicinal.runtime.arrays import Array, aligned_empty, for_kernels, frozen, read_only
from vicinal.runtime.jit import changed, kernel, record
from vicinal.runtime.memory import load
from vicinal.runtime.pointers import pointer, scratch
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, map_blocks
from vicinal.runtime.vectors import bits, lowest_bit, minimum, smallest_lane
from vicinal.search.points import Points
from vicinal.search.scan.filters.base import (
    KEY_LANES,
    QUERY_TERMS,
    ROW_TERMS,
    SEGMENT_KEYS,
    SEGMENT_ROWS,
    TILE_QUERIES,
    Codes,
    Filter,
    lane_minima,
    query_stride,
    score,
)

MOST_CELLS = 256
FEWEST_CELLS = 16
CELL_ROWS = 128  # the fewest, on average
PICKS = 16  # rows that stand for a cell
PILOT_STRIDE = 20
SEGMENT_BYTES = 2**18  # a segment's codes stay in the second-level cache
# Rows are ordered by one sort of integers, which hold a cell, the upper bits of a float32, and a row.
CELL_BITS = 10
GAP_BITS = 22
ROW_BITS = 31
assert min(2**CELL_BITS, SEGMENT_ROWS) >= MOST_CELLS, "centres are also scored as one segment"

Embed = Callable[[Any], Array]  # from row numbers to points


@record
class Cells:
    centres: Array  # with one more column, for the spread
    radii: Array  # of each cell
    owners: Array  # the cell of each segment
    starts: Array  # of each segment, and one past the last
    inner: Array  # the radii between which a segment's rows lie
    outer: Array
    rows: Array  # the row number at each position
    words: Array
    terms: Array

    def codes(self) -> Codes:
        return Codes(pointer(self.words, 0), pointer(self.terms, 0))


@record
class QueryCodes:
    words: Array
    terms: Array

    @staticmethod
    def empty(count: int, words: int) -> QueryCodes:
        return QueryCodes(np.empty((count, query_stride(words)), np.int32), np.empty((count, QUERY_TERMS), np.float32))

    def codes(self, query: int) -> Codes:
        return Codes(pointer(self.words, query), pointer(self.terms, query))


@record
class _Places:
    """Where some points belong."""

    homes: Array
    positions: Array
    radii: Array  # from its centre, for every position


@kernel
def _encode(space: Metric, filter: Filter, cells: Cells, points: Array, places: _Places, staging: QueryCodes) -> None:
    width = points.shape[1]
    words = filter.words(width)
    staged = staging.codes(0)
    for number in range(len(points)):
        point = pointer(points, number)
        centre = pointer(cells.centres, places.homes[number])
        position = places.positions[number]
        places.radii[position] = space.distance(RowPair(point, centre, width))
        filter.encode_row(point, centre, width, staged.words, staged.terms)
        block = position & -KEY_LANES
        lane = position - block
        for word in range(words):
            pointer(cells.words, block * words + lane)[word * KEY_LANES] = staged.words[word]
        for term in range(ROW_TERMS):
            pointer(cells.terms, block * ROW_TERMS + lane)[term * KEY_LANES] = staged.terms[term]


@kernel
def _assign(filter: Filter, seeds: Cells, points: Array, staging: QueryCodes, homes: Array, gaps: Array) -> None:
    """For each point, the seed that the filter takes to be nearest, and its key."""
    width = points.shape[1]
    count = len(seeds.rows)
    keys = scratch(np.float32, SEGMENT_KEYS)
    members = scratch(np.int64, TILE_QUERIES)
    for first in range(0, len(points), TILE_QUERIES):
        present = minimum(len(points) - first, TILE_QUERIES)
        for member in range(TILE_QUERIES):
            members[member] = minimum(member, present - 1)
        for member in range(present):
            point = pointer(points, first + member)
            staged = staging.codes(member)
            offset = filter.encode_query(point, pointer(seeds.centres, 0), width, staged.words, staged.terms)
            gaps[first + member] = offset
        score(filter, filter.words(width), seeds.codes(), 0, count, staging.codes(0), members, keys)
        for member in range(present):
            own_keys = keys + member * SEGMENT_ROWS
            best = smallest_lane(lane_minima(own_keys, count))
            home = 0
            for block in range(0, count, KEY_LANES):
                found = bits(load(own_keys + block, KEY_LANES) == best)
                home = block + lowest_bit(found) if found else home
            homes[first + member] = home
            gaps[first + member] += best


def fit_filter(metric: Metric, kind: type[Filter], points: Points) -> tuple[Filter, Array]:
    """A filter that suits a sample of the rows, and a typical one of them."""
    sample = metric.embed(points[_sample_rows(len(points))[:64]])[0]
    centre = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    if kind.longest_first:
        centre[:] = 0
    return kind.fit(metric.space, sample, centre), centre


def _sample_rows(count: int) -> Array:
    size = min(count, PICKS * MOST_CELLS, max(256, count // 16))
    return np.random.default_rng(0).choice(count, size, replace=False)


class CellBuilder:
    """Chooses centres from a sample, and lays out the rows."""

    def __init__(self, metric: Metric, filter: Filter, centre: Array, points: Points, n_jobs: int | None) -> None:
        self._metric = metric
        self._filter = filter
        self._geometry = filter.geometry(metric.space)
        self._centre = centre
        self._points = points
        self._n_jobs = n_jobs
        self._words = filter.words(len(centre))
        self.errors = [0.0]  # of the embedding

    def _embed(self, chosen: slice | Array) -> Array:
        embedded, error = self._metric.embed(self._points[chosen])
        self.errors.append(error)
        return np.ascontiguousarray(embedded)

    def _in_blocks(self, work: Callable[[slice], None], count: int, in_order: bool) -> None:
        in_place = in_order and not self._metric.moves_rows and self._points.picks is None
        map_blocks(work, count, 12 * len(self._centre) + 256, self._n_jobs, IN_PLACE if in_place else IN_CACHE)

    def build(self) -> Cells:
        count = len(self._points)
        if self._filter.longest_first and self._lengths_vary():
            homes = np.zeros(count, np.int64)
            lengths = np.concatenate(map_blocks(self._lengths, count, 8 * len(self._centre), self._n_jobs))
            return self._lay_out(self._embed, self._centre[None], homes, _order(homes, lengths / lengths.max())[::-1])
        centres = self._choose_centres()
        if centres is None:
            return self._single_cell(self._embed, count)
        homes, gaps = self._nearest(centres, self._embed, count)
        is_used = np.bincount(homes, minlength=len(centres)) > 0
        homes = (np.cumsum(is_used) - 1)[homes]
        return self._lay_out(self._embed, centres[is_used], homes, _order(homes, gaps))

    def _lengths(self, chosen: slice | Array) -> Array:
        rows = self._embed(chosen).astype(np.float64, copy=False)
        return np.asarray(np.sqrt(np.vecdot(rows, rows)))

    def _lengths_vary(self) -> bool:
        lengths = self._lengths(_sample_rows(len(self._points))[:256])
        return bool(lengths.max() > 1.1 * lengths.min())

    def pilot(self) -> Cells:
        """One cell that holds a random `1 / PILOT_STRIDE` of the rows."""
        count = len(self._points)
        rows = np.sort(np.random.default_rng(1).choice(count, count // PILOT_STRIDE, replace=False))
        cells = self._single_cell(lambda chosen: self._embed(rows[chosen]), len(rows))
        return changed(cells, rows=read_only(rows.astype(np.int32)[cells.rows]))

    def _choose_centres(self) -> Array | None:
        """One step of k-means on a sample, or None where centres would bring rows little nearer."""
        count = len(self._points)
        most = min(MOST_CELLS, count // CELL_ROWS)
        if most < FEWEST_CELLS or not self._filter.uses_centres:
            return None
        sample = self._embed(_sample_rows(count))
        half = most // 2
        others = sample[half:]
        gaps = self._nearest(sample[:half], others.__getitem__, len(others))[1]
        without_cells = self._nearest(self._centre[None].astype(sample.dtype), others.__getitem__, 64)[1]
        near = np.sort(gaps)[len(gaps) // 4]
        usual = np.sort(without_cells)[32]
        if near >= usual * 0.9**self._filter.key_power:
            return None
        if near > usual * 0.45**self._filter.key_power:  # few cells would be skipped, and each visit costs an encoding
            half = max(2, min(half, count // 4096))
        worst_served = np.sort(np.argsort(gaps)[-max(half, len(gaps) // 4) :])
        seeds = np.concatenate([sample[:half], others[worst_served[:half]]])
        homes, gaps = self._nearest(seeds, sample.__getitem__, len(sample))
        sizes = np.bincount(homes)
        # The farthest quarter is left out, so that outliers do not drag a centre away.
        means = sample[_picks(_order(homes, gaps), sizes[sizes > 0], 0.75)].mean(axis=1, dtype=np.float64)
        return means.astype(sample.dtype)  # so that one compiled encoder serves rows and centres

    def _nearest(self, centres: Array, embed: Embed, count: int) -> tuple[Array, Array]:
        seeds = self._single_cell(centres.__getitem__, len(centres))
        homes = np.empty(count, np.int64)
        gaps = np.empty(count)

        def assign(block: slice) -> None:
            staging = QueryCodes.empty(TILE_QUERIES, self._words)
            _assign(self._filter, seeds, read_only(for_kernels(embed(block))), staging, homes[block], gaps[block])

        self._in_blocks(assign, count, True)
        return homes, gaps

    def _single_cell(self, embed: Embed, count: int) -> Cells:
        return self._lay_out(embed, self._centre[None], np.zeros(count, np.int64), np.arange(count))

    def _lay_out(self, embed: Embed, centres: Array, homes: Array, order: Array) -> Cells:
        sizes = np.bincount(homes)
        cells, positions = self._empty_cells(
            np.column_stack([centres, self._spreads(embed, centres, order, sizes)]), sizes
        )
        cells.rows[positions] = order
        radii = np.full(len(cells.rows), np.nan)
        in_order = len(centres) == 1 and bool((order[1:] > order[:-1]).all())

        def encode(block: slice) -> None:
            chosen = block if in_order else order[block]
            points = read_only(for_kernels(embed(chosen)))
            places = _Places(homes[chosen], positions[block], radii)
            _encode(self._geometry, self._filter, cells, points, places, QueryCodes.empty(1, self._words))

        self._in_blocks(encode, len(homes), in_order)
        if self._geometry.obeys_triangle:
            cells.inner[:] = np.fmin.reduceat(radii, cells.starts[:-1])
            cells.outer[:] = np.fmax.reduceat(radii, cells.starts[:-1])
        np.maximum.at(cells.radii, cells.owners, cells.outer)
        return frozen(cells)

    def _empty_cells(self, centres: Array, sizes: Array) -> tuple[Cells, Array]:
        """Cells that are padded to whole blocks, and the positions in them that rows will take."""
        padded = (sizes + KEY_LANES - 1) & -KEY_LANES
        ends = np.cumsum(padded)
        total = ends[-1]
        padding_before = (ends - padded) - (np.cumsum(sizes) - sizes)
        positions = np.arange(sizes.sum()) + np.repeat(padding_before, sizes)
        step = min(SEGMENT_ROWS, max(KEY_LANES, SEGMENT_BYTES // (4 * self._words) & -KEY_LANES))
        starts = np.concatenate([np.arange(end - size, end, step) for end, size in zip(ends, padded, strict=True)])
        terms = aligned_empty(total * ROW_TERMS, np.float32)
        terms.fill(np.nan)
        words = aligned_empty(total * self._words, np.int32)
        for last_block in ends - KEY_LANES:  # or the padding would hold whatever the memory did
            words[last_block * self._words :][: KEY_LANES * self._words] = 0
        cells = Cells(
            centres=centres,
            radii=np.zeros(len(centres)),
            owners=np.searchsorted(ends, starts, "right"),
            starts=np.append(starts, total),
            inner=np.zeros(len(starts)),
            outer=np.full(len(starts), np.inf),
            rows=np.zeros(total, np.int32),
            words=words,
            terms=terms,
        )
        return cells, positions

    def _spreads(self, embed: Embed, centres: Array, order: Array, sizes: Array) -> Array:
        """For each cell, an offset that most rows stay within on every axis."""
        if not self._filter.uses_spread:
            return np.zeros(len(centres))
        picks = _picks(order, sizes, 1)
        offsets = embed(picks.ravel()).reshape(*picks.shape, -1) - centres[:, None].astype(np.float64)
        return np.sort(np.abs(offsets).max(axis=2))[:, -2]


def _picks(order: Array, sizes: Array, share: float) -> Array:
    """For each cell, some rows spread evenly over the given share of it that lies nearest the centre."""
    starts = np.cumsum(sizes) - sizes
    places = (np.arange(PICKS) * share * sizes[:, None] / PICKS).astype(int)
    return order[starts[:, None] + places]


def _order(homes: Array, gaps: Array) -> Array:
    """Rows by home, and then roughly by gap."""
    coarse_gaps = np.maximum(gaps, 0).astype(np.float32).view(np.int32) >> (31 - GAP_BITS)
    keys = (homes << GAP_BITS | coarse_gaps) << ROW_BITS | np.arange(len(homes))
    return np.sort(keys) & (2**ROW_BITS - 1)
