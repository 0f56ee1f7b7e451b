"""A block of queries visits the cells, each its own first, and the filter scores the segments in reach."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, RoughPair, RowPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel, record
from vicinal.runtime.memory import store_first
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK
from vicinal.runtime.vectors import full, minimum, where
from vicinal.search.costs import CELL_VISIT, CENTRE_WORD, FILTER_KEY, FILTER_WORD, SEGMENT_VISIT
from vicinal.search.scan.cells import Cells, QueryCodes
from vicinal.search.scan.filters.base import SEGMENT_KEYS, SEGMENT_ROWS, TILE_QUERIES, score
from vicinal.search.scan.graph import Outbox
from vicinal.search.scan.rerank import Shortlists

BUDGET = LONGEST_TASK / 4
HOMES, IN_CELL, IN_SEGMENT = range(3)


@record
class ScanBatch:
    """A block of embedded queries, and what the scan works out about them."""

    points: Array
    turned: Array  # some of them, axis by axis
    encoded: QueryCodes
    gaps: Array  # from each cell's centre to each query
    offsets: Array
    queries: Array  # their home cells; those that visit the current cell; those that visit the current segment
    shares: int  # among which the segments are dealt out
    first_share: int  # to search
    last_share: int
    row_cost: float  # of measuring one
    outbox: Outbox


@record
class _Pass:
    cells: Cells
    batch: ScanBatch
    lists: Shortlists
    keys: Pointer

    def words(self) -> int:
        return self.lists.filter.words(self.batch.points.shape[1])

    def reach(self, query: int, rows_reach: float) -> float:
        """The greater of a query's and that of the rows that wait for it. NaN is no reach at all."""
        own = self.lists.reach(query)
        return where((rows_reach > own) | (own != own), rows_reach, own)

    def enter_cell(self, cell: int, at_home: bool) -> int:
        """List and encode the queries that visit a cell in this round. Returns how many do."""
        batch = self.batch
        filter = self.lists.filter
        count, width = batch.points.shape
        gaps = pointer(batch.gaps, cell)
        homes = pointer(batch.queries, HOMES)
        visitors = pointer(batch.queries, IN_CELL)
        radius = pointer(self.cells.radii, cell)[0]
        rows_reach = batch.outbox.cell_reach(cell)
        present = 0
        for query in range(count):
            visitors[present] = query
            is_near = filter.reaches(gaps[query], self.reach(query, rows_reach), 0.0, radius)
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
        rows_reach = self.batch.outbox.segment_reach(segment)
        present = 0
        for visitor in range(in_cell):
            query = visitors[present] = pointer(self.batch.queries, IN_CELL)[visitor]
            present += self.lists.filter.reaches(gaps[query], self.reach(query, rows_reach), inner, outer)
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
        outbox = self.batch.outbox
        is_waiting = outbox.segment_reach(segment) >= -np.inf
        measured = 0
        for first in range(0, present, TILE_QUERIES):
            score(self.lists.filter, self.words(), self.cells.codes(), start, end, encoded, visitors + first, self.keys)
            for member in range(minimum(present - first, TILE_QUERIES)):
                query = visitors[first + member]
                offset = pointer(self.batch.offsets, query)[0]
                keys = self.keys + member * SEGMENT_ROWS
                if is_waiting:
                    outbox.post(query, keys, rows, start, end - start, offset)
                measured += self.lists.take_segment(query, keys, rows, end - start, offset)
        return measured


@inline
def _find_homes(space: Metric, centres: Array, batch: ScanBatch) -> None:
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
def traverse(space: Metric, cells: Cells, batch: ScanBatch, lists: Shortlists, step: int) -> tuple[int, float]:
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
        elif batch.shares == 1 or batch.first_share <= place % batch.shares <= batch.last_share:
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
        if work + measured * batch.row_cost > BUDGET or batch.outbox.is_full():
            break
    return (step if step < 2 * round_steps else 0), work
