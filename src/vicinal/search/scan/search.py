"""The scan: a block of queries visits the cells, each its own first, and the filter scores the segments in reach."""

import math
from functools import cached_property

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, RoughPair, RowPair
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import inline, kernel, record
from vicinal.runtime.memory import store_first
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK
from vicinal.runtime.vectors import full, minimum, where
from vicinal.search import costs
from vicinal.search.base import Block, Search
from vicinal.search.collectors import ALL, Collector, Nearest
from vicinal.search.costs import CELL_VISIT, CENTRE_WORD, FILTER_KEY, FILTER_WORD, SEGMENT_VISIT
from vicinal.search.direct import DirectSearch
from vicinal.search.points import Points, formula_for
from vicinal.search.scan.cells import PILOT_STRIDE, CellBuilder, Cells, QueryCodes, fit_filter
from vicinal.search.scan.filters import filter_for
from vicinal.search.scan.filters.base import SEGMENT_KEYS, SEGMENT_ROWS, TILE_QUERIES, Filter, score
from vicinal.search.scan.rerank import BOUND, GIVEN_UP, Shortlists, shortlist_bytes, shortlist_size

FEWEST_FOR_A_PILOT = 16  # neighbours
BUDGET = LONGEST_TASK / 4
HOMES, IN_CELL, IN_SEGMENT = range(3)


@record
class _ScanBatch:
    """A block of embedded queries, and what the scan works out about them."""

    points: Array
    turned: Array  # some of them, axis by axis
    encoded: QueryCodes
    gaps: Array  # from each cell's centre to each query
    offsets: Array
    queries: Array  # their home cells; those that visit the current cell; those that visit the current segment
    share: int
    shares: int
    row_cost: float  # of measuring one


@record
class _Pass:
    cells: Cells
    batch: _ScanBatch
    lists: Shortlists
    keys: Pointer

    def words(self) -> int:
        return self.lists.filter.words(self.batch.points.shape[1])

    def enter_cell(self, cell: int, at_home: bool) -> int:
        """List and encode the queries that visit a cell in this round. Returns how many do."""
        batch = self.batch
        filter = self.lists.filter
        count, width = batch.points.shape
        gaps = pointer(batch.gaps, cell)
        homes = pointer(batch.queries, HOMES)
        visitors = pointer(batch.queries, IN_CELL)
        present = 0
        for query in range(count):
            visitors[present] = query
            is_near = filter.reaches(gaps[query], self.lists.reach(query), 0.0, pointer(self.cells.radii, cell)[0])
            present += ((homes[query] == cell) == at_home) & is_near
        centre = pointer(self.cells.centres, cell)
        for visitor in range(present):
            query = visitors[visitor]
            codes = batch.encoded.codes(query)
            offset = filter.encode_query(pointer(batch.points, query), centre, width, codes.words, codes.terms)
            pointer(batch.offsets, query)[0] = offset
        return present

    def enter_segment(self, segment: int, in_cell: int) -> int:
        """List the cell's visitors that reach a segment, padded to a whole tile. Returns how many do."""
        gaps = pointer(self.batch.gaps, self.cells.owners[segment])
        visitors = pointer(self.batch.queries, IN_SEGMENT)
        inner = self.cells.inner[segment]
        outer = self.cells.outer[segment]
        present = 0
        for visitor in range(in_cell):
            query = visitors[present] = pointer(self.batch.queries, IN_CELL)[visitor]
            present += self.lists.filter.reaches(gaps[query], self.lists.reach(query), inner, outer)
        for padding in range(TILE_QUERIES):
            visitors[present + padding] = visitors[0]
        return present

    def score_segment(self, segment: int, present: int) -> int:
        """Returns how many rows that led to measuring."""
        start = self.cells.starts[segment]
        end = self.cells.starts[segment + 1]
        rows = pointer(self.cells.rows, start)
        visitors = pointer(self.batch.queries, IN_SEGMENT)
        encoded = self.batch.encoded.codes(0)
        measured = 0
        for first in range(0, present, TILE_QUERIES):
            score(self.lists.filter, self.words(), self.cells.codes(), start, end, encoded, visitors + first, self.keys)
            for member in range(minimum(present - first, TILE_QUERIES)):
                query = visitors[first + member]
                offset = pointer(self.batch.offsets, query)[0]
                measured += self.lists.take_segment(query, self.keys + member * SEGMENT_ROWS, rows, end - start, offset)
        return measured


@inline
def _find_homes(space: Metric, centres: Array, batch: _ScanBatch) -> None:
    """Measure from every centre to every query, a block of queries at a time."""
    count, width = batch.points.shape
    turned = pointer(batch.turned, 0)
    if len(centres) == 1:  # not worth turning the queries over
        for query in range(count):
            pair = RowPair(pointer(batch.points, query), pointer(centres, 0), width)
            pointer(batch.gaps, 0)[query] = space.distance(pair)
            pointer(batch.queries, HOMES)[query] = 0
        return
    for first in range(0, count, BLOCK):
        for lane in range(minimum(count - first, BLOCK)):
            for axis in range(width):
                turned[axis * BLOCK + lane] = pointer(batch.points, first + lane)[axis]
        nearest = full(np.inf, BLOCK)
        homes = full(0, BLOCK)
        for cell in range(len(centres)):
            gaps = space.distance(RoughPair(turned, pointer(centres, cell), width))
            store_first(pointer(batch.gaps, cell) + first, gaps, count - first)
            homes = where(gaps < nearest, cell, homes)
            nearest = minimum(gaps, nearest)
        store_first(pointer(batch.queries, HOMES) + first, homes, count - first)


@kernel
def _scan(space: Metric, cells: Cells, batch: _ScanBatch, lists: Shortlists, step: int) -> tuple[int, float]:
    """Go on until the budget is spent. Returns the next step, or 0 after the last, and the filter's nanoseconds.

    There are two rounds, first for each query's home cell and then for the others. A round has a step for each segment,
    and then one for each query's shortlist.
    """
    this = _Pass(cells, batch, lists, scratch(np.float32, SEGMENT_KEYS))
    segments = len(cells.owners)
    round_steps = segments + len(batch.points)
    work = 0.0
    if step == 0:
        _find_homes(space, cells.centres, batch)
        lists.open()
        work += batch.gaps.size * (1 + CENTRE_WORD * this.words())
    measured = in_cell = 0
    cell = -1
    while step < 2 * round_steps:
        at_home = step < round_steps
        place = step if at_home else step - round_steps
        if place >= segments:
            measured += lists.tighten(place - segments, 0) if at_home else lists.close(place - segments)
            cell = -1
        elif batch.shares == 1 or place % batch.shares == batch.share:
            if cells.owners[place] != cell:
                cell = cells.owners[place]
                in_cell = this.enter_cell(cell, at_home)
                work += in_cell * (CELL_VISIT + this.words())
            if in_cell:
                present = this.enter_segment(place, in_cell)
                measured += this.score_segment(place, present)
                rows = cells.starts[place + 1] - cells.starts[place]
                work += present * (SEGMENT_VISIT + rows * (FILTER_WORD * this.words() + FILTER_KEY))
        step += 1
        if work + measured * batch.row_cost > BUDGET:
            break
    return (step if step < 2 * round_steps else 0), work


def _pilot_rank(wanted: int) -> int:
    """The pilot holds this many of a query's `wanted` nearest rows about once in 1,000 times, or less."""
    expected = wanted / PILOT_STRIDE
    return int(expected + 3.2 * math.sqrt(expected) + 2.6)


class Scan(Search):
    fewest_for_a_thread = TILE_QUERIES

    def __init__(
        self, metric: Metric, points: Points, filter: Filter, cells: Cells, centre: Array, error: float
    ) -> None:
        """`error` is the most that rounding has moved an embedded row."""
        self.metric = metric
        self.points = points
        self.filter = filter
        self.cells = cells
        self.centre = centre
        self.error = error
        self.size = len(points)
        self._formula = formula_for(metric, points)
        self._geometry = filter.geometry(metric.space)
        self._words = filter.words(len(centre))
        self._row_cost = costs.row_pair(metric, points.width) + costs.MEMORY_BYTE * points.array.itemsize * points.width

    @staticmethod
    def build(metric: Metric, points: Points, n_jobs: int | None) -> "Scan":
        kind = filter_for(metric.space)
        assert kind is not None
        filter, centre = fit_filter(metric, kind, points)
        builder = CellBuilder(metric, filter, centre, points, n_jobs)
        cells = builder.build()
        return Scan(metric, points, filter, cells, centre, max(builder.errors))

    def rows(self, chosen: slice | Array) -> Array:
        return self.points[chosen]

    def some_points(self, chosen: Array) -> Points:
        return self.points.some(chosen)

    def cost(self, collector: Collector) -> float:
        survivors = collector.capacity() + 10
        return self.size * costs.scan_row(self._words) + survivors * costs.scan_survivor(self.points.width)

    def longest_step(self, collector: Collector) -> float:
        """A segment may leave nothing but survivors, and so fill a query's shortlist."""
        segment = self.cells.starts[1]
        return (segment + min(shortlist_size(collector, self.points), SEGMENT_ROWS)) * self._row_cost / 2

    def query_bytes(self, collector: Collector) -> int:
        return shortlist_bytes(collector, self.points) + 8 * len(self.cells.centres) + 32 * self.points.width

    def search_block(self, block: Block) -> float:
        points, error = self.metric.embed(block.queries)
        guesses = self._guesses(block, points) if self._is_worth_guessing(block) else None
        lists, work = self._pass(self.cells, block, points, self.error + error, guesses)
        given_up = lists.counts[:, GIVEN_UP].nonzero()[0]
        if guesses is not None:
            short = np.flatnonzero((lists.limits[:, BOUND] > guesses) & (lists.counts[:, GIVEN_UP] == 0))
            if len(short):
                again = self._pass(self.cells, block.some(short), points[short], self.error + error, None)[0]
                given_up = np.append(given_up, short[again.counts[:, GIVEN_UP] > 0])
        if len(given_up):
            work += self._direct.search_some(block.some(given_up))
        block.report(len(points))
        return work

    def _pass(
        self, cells: Cells, block: Block, points: Array, slack: float, guesses: Array | None
    ) -> tuple[Shortlists, float]:
        # A share of the segments is no share of the rows, so nothing else can take it over.
        patience = self.size // 16 + 4 * block.collector.capacity() * (block.collector.wanted() < ALL) + 256
        lists = Shortlists.empty(
            self.filter, self._formula, self.points, block, slack, ALL if block.shares > 1 else patience
        )
        if guesses is not None:
            lists.limits[:, BOUND] = guesses
        count, width = points.shape
        batch = _ScanBatch(
            points=read_only(points),
            turned=np.zeros(width * BLOCK if len(cells.centres) > 1 else 0),
            encoded=QueryCodes.empty(count, self._words),
            gaps=np.empty((len(cells.centres), count)),
            offsets=np.empty(count),
            queries=np.empty((3, count + TILE_QUERIES), np.int64),
            share=block.share,
            shares=block.shares,
            row_cost=self._row_cost,
        )
        step, work = _scan(self._geometry, cells, batch, lists, 0)
        while step:
            block.report(0)
            step, more = _scan(self._geometry, cells, batch, lists, step)
            work += more
        return lists, work

    @cached_property
    def _direct(self) -> DirectSearch:
        return DirectSearch(self.metric, self.points)

    @cached_property
    def _pilot(self) -> Cells:
        return CellBuilder(self.metric, self.filter, self.centre, self.points, 1).pilot()

    def _is_worth_guessing(self, block: Block) -> bool:
        """A home cell gives a good first bound too, the more so the more cells there are."""
        wanted = block.collector.wanted()
        is_large = FEWEST_FOR_A_PILOT + len(self.cells.centres) // 2 <= wanted < ALL
        return is_large and block.shares == 1 and 2 * PILOT_STRIDE * _pilot_rank(wanted) <= self.size

    def _guesses(self, block: Block, points: Array) -> Array:
        """Distances that all but surely reach enough rows. Far fewer rows then pass the filter early on."""
        nearest = Nearest.empty(len(points), _pilot_rank(block.collector.wanted()))
        selector = block.selector.for_queries(block.numbers)
        trial = Block(block.queries, np.arange(len(points)), nearest, selector, block.check_in)
        self._pass(self._pilot, trial, points, self.error, None)
        return nearest.distances[:, -1]
