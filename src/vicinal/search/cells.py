"""The scan's copy of the data: rows grouped into cells around centres, and encoded for a filter.

A row is encoded by its offset from its cell's centre, so the filter is as fine as the data is dense. Within a cell rows
are ordered by that offset and cut into segments. Each segment is a shell around the centre, and a query whose reach
misses the shell skips it. Data without such structure gets a single cell.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import RowPair
from vicinal.runtime.arrays import Array, aligned_empty, read_only
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.memory import load
from vicinal.runtime.pointers import pointer, scratch
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, map_blocks
from vicinal.runtime.vectors import bits, lowest_bit, minimum, smallest_lane
from vicinal.search.filters.base import (
    KEY_LANES,
    QUERY_TERMS,
    ROW_TERMS,
    SEGMENT_KEYS,
    SEGMENT_ROWS,
    TILE_QUERIES,
    TILE_ROWS,
    Codes,
    Filter,
    lane_minima,
    query_stride,
    score,
)

MOST_CELLS = 256
PILOT_STRIDE = 20
SEGMENT_BYTES = 2**18  # a segment's codes stay in the second-level cache
Embed = Callable[[Any], Array]  # from row numbers to points


@record
class Cells:
    centres: Array  # with one more column, for the spread
    first_segments: Array  # of each cell, and one past the last
    starts: Array  # of each segment, and one past the last
    inner: Array  # the radii between which a segment's rows lie
    outer: Array
    rows: Array  # the row number at each position, or -1 for padding
    words: Array
    terms: Array

    def codes(self) -> Codes:
        return Codes(pointer(self.words, 0), pointer(self.terms, 0))


@record
class QueryCodes:
    words: Array
    terms: Array

    @staticmethod
    def empty(count: int, words: int) -> "QueryCodes":
        return QueryCodes(np.empty((count, query_stride(words)), np.int32), np.empty((count, QUERY_TERMS), np.float32))

    def codes(self, query: int) -> Codes:
        return Codes(pointer(self.words, query), pointer(self.terms, query))


@kernel
def _encode(
    space: Metric,
    sieve: Filter,
    points: Array,
    positions: Array,
    homes: Array,
    centres: Array,
    words: Array,
    terms: Array,
    staging: QueryCodes,
    radii: Array,
) -> None:
    width, staged = points.shape[1], staging.codes(0)
    count = sieve.words(width)
    for i in range(len(points)):
        point, centre = pointer(points, i), pointer(centres, homes[i])
        radii[positions[i]] = space.distance(RowPair(point, centre, width))
        sieve.encode_row(point, centre, width, staged.words, staged.terms)
        lane, block = positions[i] & (TILE_ROWS - 1), positions[i] & -TILE_ROWS
        for word in range(count):
            pointer(words, block * count + lane)[word * TILE_ROWS] = staged.words[word]
        for term in range(ROW_TERMS):
            pointer(terms, block * ROW_TERMS + lane)[term * TILE_ROWS] = staged.terms[term]


@kernel
def _assign(sieve: Filter, seeds: Cells, points: Array, staging: QueryCodes, homes: Array, gaps: Array) -> None:
    """For each point, the seed that the filter takes to be nearest, and its key."""
    width, count = points.shape[1], len(seeds.rows)
    keys, members = scratch(np.float32, SEGMENT_KEYS), scratch(np.int64, TILE_QUERIES)
    for first in range(0, len(points), TILE_QUERIES):
        present = minimum(len(points) - first, TILE_QUERIES)
        for member in range(TILE_QUERIES):
            members[member] = minimum(member, present - 1)
        for member in range(present):
            point, staged = pointer(points, first + member), staging.codes(member)
            gaps[first + member] = sieve.encode_query(
                point, pointer(seeds.centres, 0), width, staged.words, staged.terms
            )
        score(sieve, sieve.words(width), seeds.codes(), 0, count, staging.codes(0), members, keys)
        for member in range(present):
            own, home = keys + member * SEGMENT_ROWS, 0
            best = smallest_lane(lane_minima(own, count))
            for block in range(0, count, KEY_LANES):
                found = bits(load(own + block, KEY_LANES) == best)
                home = block + lowest_bit(found) if found else home
            homes[first + member] = home
            gaps[first + member] += best


class CellBuilder:
    """Chooses centres and a filter from a sample, then lays out the rows."""

    def __init__(self, metric: Metric, kind: type[Filter], points: Array, n_jobs: int | None) -> None:
        self._metric, self._space, self._points, self._n_jobs = metric, metric.space, points, n_jobs
        self._count, self.errors = len(points), [0.0]  # of the embedding
        size = min(self._count, 16 * MOST_CELLS, max(256, self._count // 16))
        self._sample_rows = np.random.default_rng(0).choice(self._count, size, replace=False)
        head = self._embed(self._sample_rows[:64])
        self._centre, self._dtype = np.sort(head, axis=0)[len(head) // 2].astype(np.float64), head.dtype
        self._width = len(self._centre)
        self.sieve = kind.fit(self._space, head, self._centre)
        self._words = self.sieve.words(self._width)

    def _embed(self, chosen: slice | Array) -> Array:
        rows = self._points[chosen] if isinstance(chosen, slice) else self._points.take(chosen, 0)
        embedded, error = self._metric.embed(rows)
        self.errors.append(error)
        return read_only(np.ascontiguousarray(embedded))

    def _in_blocks(self, work: Callable[[slice], None], count: int, in_order: bool) -> None:
        in_place = in_order and not self._metric.moves_rows
        map_blocks(work, count, 12 * self._width + 256, self._n_jobs, IN_PLACE if in_place else IN_CACHE)

    def build(self) -> Cells:
        centres = self._choose_centres()
        if centres is None:
            return self._single_cell(self._embed, self._count)
        homes, gaps = self._nearest(centres, self._embed, self._count)
        used = np.bincount(homes) > 0
        homes = (np.cumsum(used) - 1)[homes]
        return self._lay_out(self._embed, centres[: len(used)][used], homes, _order(homes, gaps))

    def pilot(self) -> Cells:
        """One cell that holds a random `1 / PILOT_STRIDE` of the rows."""
        rows = np.sort(np.random.default_rng(1).choice(self._count, self._count // PILOT_STRIDE, replace=False))
        cells = self._single_cell(lambda chosen: self._embed(rows[chosen]), len(rows))
        cells.rows[: len(rows)] = rows
        return cells

    def _choose_centres(self) -> Array | None:
        """One step of k-means on the sample, or None where centres would bring rows little nearer."""
        most = min(MOST_CELLS, self._count // 128)
        if most < 16 or not self.sieve.uses_centres:
            return None
        sample = self._embed(self._sample_rows)
        half, others = most // 2, sample[most // 2 :]
        gaps = self._nearest(sample[:half], others.__getitem__, len(others))[1]
        plain = self._nearest(self._centre[None], others.__getitem__, min(64, len(others)))[1]
        near, usual = np.sort(gaps)[len(gaps) // 4], np.sort(plain)[len(plain) // 2]
        shrunk = usual * np.array([0.9, 0.45]) ** self.sieve.key_power
        if near >= shrunk[0]:
            return None
        if near > shrunk[1]:  # few cells would be skipped, and each visit costs an encoding
            half = max(2, min(half, self._count // 4096))
        worst_served = np.sort(np.argsort(gaps)[-max(half, len(gaps) // 4) :])
        seeds = np.concatenate([sample[:half], others[worst_served[:half]]])
        homes, gaps = self._nearest(seeds, sample.__getitem__, len(sample))
        sizes = np.bincount(homes)
        # The farthest quarter is left out, so that outliers do not drag a centre away.
        return sample[_picks(_order(homes, gaps), sizes[sizes > 0], 0.75)].mean(axis=1, dtype=np.float64)

    def _nearest(self, centres: Array, embed: Embed, count: int) -> tuple[Array, Array]:
        centres = read_only(centres.astype(self._dtype))  # so that one compiled encoder serves rows and centres
        seeds, homes, gaps = (
            self._single_cell(centres.__getitem__, len(centres)),
            np.empty(count, np.int64),
            np.empty(count),
        )

        def assign(block: slice) -> None:
            _assign(
                self.sieve, seeds, embed(block), QueryCodes.empty(TILE_QUERIES, self._words), homes[block], gaps[block]
            )

        self._in_blocks(assign, count, True)
        return homes, gaps

    def _single_cell(self, embed: Embed, count: int) -> Cells:
        return self._lay_out(embed, self._centre[None], np.zeros(count, np.int64), np.arange(count))

    def _lay_out(self, embed: Embed, centres: Array, homes: Array, order: Array) -> Cells:
        sizes = np.bincount(homes)
        padded = (sizes + KEY_LANES - 1) & -KEY_LANES
        ends = np.cumsum(padded)
        total, step = ends[-1], min(SEGMENT_ROWS, max(KEY_LANES, SEGMENT_BYTES // (4 * self._words) & -KEY_LANES))
        positions = np.arange(len(homes)) + np.repeat(ends - padded - (np.cumsum(sizes) - sizes), sizes)
        rows, radii = np.full(total, -1, np.int32), np.full(total, np.nan)
        rows[positions] = order
        words, terms = aligned_empty(total * self._words, np.int32), aligned_empty(total * ROW_TERMS, np.float32)
        terms.fill(np.nan)
        centres = np.column_stack([centres, self._spreads(embed, centres, order, sizes)])

        in_order = len(centres) == 1 and bool((order[1:] > order[:-1]).all())

        def encode(block: slice) -> None:
            chosen, staging = block if in_order else order[block], QueryCodes.empty(1, self._words)
            _encode(
                self._space,
                self.sieve,
                embed(chosen),
                positions[block],
                homes[chosen],
                centres,
                words,
                terms,
                staging,
                radii,
            )

        self._in_blocks(encode, len(homes), in_order)
        starts = np.concatenate(
            [*(np.arange(end - size, end, step) for end, size in zip(ends, padded, strict=True)), [total]]
        )
        inner, outer = np.fmin.reduceat(radii, starts[:-1]), np.fmax.reduceat(radii, starts[:-1])
        if not self._space.obeys_triangle:
            inner[:], outer[:] = 0, np.inf
        return Cells(centres, np.searchsorted(starts, np.append(0, ends)), starts, inner, outer, rows, words, terms)

    def _spreads(self, embed: Embed, centres: Array, order: Array, sizes: Array) -> Array:
        """For each cell, an offset that most rows stay within on every axis."""
        if not self.sieve.uses_spread:
            return np.zeros(len(centres))
        picks = _picks(order, sizes, 1)
        offsets = embed(picks.ravel()).reshape(*picks.shape, -1) - centres[:, None]
        return np.sort(np.abs(offsets).max(axis=2))[:, -2]


def _picks(order: Array, sizes: Array, share: float) -> Array:
    """For each cell, 16 rows spread evenly over the given share of it that lies nearest the centre."""
    return order[(np.cumsum(sizes) - sizes)[:, None] + (np.arange(16) * share * sizes[:, None] / 16).astype(int)]


def _order(homes: Array, gaps: Array) -> Array:
    """Positions by home, then roughly by gap: one sort of integers that hold all three."""
    coarse = np.maximum(gaps, 0).astype(np.float32).view(np.int32) >> 9
    return np.sort(homes << 53 | coarse.astype(np.int64) << 31 | np.arange(len(homes))) & (2**31 - 1)
