"""The scan: a filter on bytes rules most rows out, and the rest are measured."""

import math
from functools import cached_property, partial

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.threads import Report, ignore, run, split
from vicinal.search import costs
from vicinal.search.base import Block, Job, Search, as_queries
from vicinal.search.collectors import ALL, Collector, Nearest
from vicinal.search.direct import DirectSearch
from vicinal.search.points import Points, formula_for
from vicinal.search.scan.cells import PILOT_STRIDE, CellBuilder, Cells, QueryCodes, fit_filter
from vicinal.search.scan.filters import filter_for
from vicinal.search.scan.filters.base import SEGMENT_ROWS, TILE_QUERIES, Filter
from vicinal.search.scan.graph import FEWEST_WAVES, MOST_WAVES, NO_OUTBOX, Graph
from vicinal.search.scan.rerank import BOUND, GIVEN_UP, MEASURED, SCORED, Shortlists, shortlist_bytes, shortlist_size
from vicinal.search.scan.traversal import ScanBatch, traverse
from vicinal.search.screen import screen_kind

MANY_PROBES = 16  # times as many queries make a trial worth its cost
MOST_MEASURED = 0.2  # of the rows. Measuring them one by one then costs as much as measuring all in tiles
FEWEST_FOR_A_PILOT = 16  # neighbours
PROBES = 24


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
    def build(metric: Metric, points: Points, n_jobs: int | None) -> Scan:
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

    def masked_work(self, job: Job) -> float:
        """For a few queries, reading the codes sets the pace."""
        return max(super().masked_work(job), costs.MEMORY_BYTE * self.cells.words.nbytes)

    def longest_step(self, collector: Collector) -> float:
        """A segment may leave nothing but survivors, and so fill a query's shortlist."""
        segment = self.cells.starts[1]
        return (segment + min(shortlist_size(collector, self.points), SEGMENT_ROWS)) * self._row_cost / 2

    def query_bytes(self, collector: Collector) -> int:
        return shortlist_bytes(collector, self.points) + 8 * len(self.cells.centres) + 32 * self.points.width

    def search(self, job: Job) -> None:
        if self._wants_most_rows(job):
            return self._direct.search(job)
        waves = self._waves_for(job)
        if waves < FEWEST_WAVES:
            return super().search(job)
        graph = Graph(self.cells, self.filter, self._formula, 2 * self.error, self.size)
        threads = self.threads(job)
        largest = self.block_size(job.collector, job.workspace // threads)
        for wave in range(waves):
            rows = graph.begin_wave(wave, waves)
            blocks = [rows[span] for span in split(len(rows), largest, threads)]
            run(partial(self._search_in_wave, job, graph, wave, waves), blocks, threads, job.report)

    def _wants_most_rows(self, job: Job) -> bool:
        """A trial with a few queries spares all the others a filter that rules too little out."""
        if job.collector.wanted() < ALL or job.count < MANY_PROBES * PROBES:
            return False
        numbers = np.arange(PROBES) * job.count // PROBES
        block = Block(job.read(numbers), numbers, job.collector, job.selector, ignore)
        points, error = self.metric.embed(block.queries)
        counts = self._pass(self.cells, block, points, self.error + error, None)[0].counts
        return bool(np.where(counts[:, GIVEN_UP], 0.5, counts[:, MEASURED] / self.size).mean() > MOST_MEASURED)

    def _waves_for(self, job: Job) -> int:
        """Scoring each pair once spares nearly half of the filter's work, but about doubles the rows to measure."""
        if not (job.is_graph and self.metric.is_symmetric and job.collector.takes_late_rows):
            return 0
        waves = min(MOST_WAVES, self.size // (self.threads(job) * SEGMENT_ROWS))
        if waves < FEWEST_WAVES:
            return 0
        block = self._stored_block(job, np.arange(PROBES) * self.size // PROBES, ignore)
        lists, work = self._pass(self.cells, block, self.metric.embed(block.queries)[0], 2 * self.error, None)
        counts = lists.counts.sum(axis=0)
        late_work = counts[MEASURED] * (self._row_cost + costs.LATE_ROW)
        is_pruned = 2 * counts[SCORED] < PROBES * self.size  # the rows' reach would undo much of that
        return 0 if counts[GIVEN_UP] or is_pruned or 3 * late_work > work else waves

    def _stored_block(self, job: Job, rows: Array, report: Report) -> Block:
        return Block(as_queries(self.points[rows]), rows, job.collector, job.selector, report)

    def _search_in_wave(self, job: Job, graph: Graph, wave: int, waves: int, rows: Array, report: Report) -> None:
        block = self._stored_block(job, rows, report)._replace(share=wave, shares=waves)
        lists = self._pass(self.cells, block, self.metric.embed(block.queries)[0], graph.slack, None, graph)[0]
        graph.bounds[rows] = lists.limits[:, BOUND]
        report(len(rows))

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

    def _hopeless(self, block: Block) -> float:
        """If more than this share of the rows pass the filter, a direct search is quicker."""
        if block.shares > 1:  # a share of the segments is no share of the rows, so nothing else can take it over
            return np.inf
        can_screen = screen_kind(self.metric) is not None and block.collector.wanted() < ALL
        return 1 / 12 if can_screen else 1 / 3

    def _pass(
        self, cells: Cells, block: Block, points: Array, slack: float, guesses: Array | None, graph: Graph | None = None
    ) -> tuple[Shortlists, float]:
        lists = Shortlists.empty(self.filter, self._formula, self.points, block, slack, self._hopeless(block))
        if guesses is not None:
            lists.limits[:, BOUND] = guesses
        count, width = points.shape
        batch = ScanBatch(
            points=read_only(points),
            turned=np.zeros(width * BLOCK if len(cells.centres) > 1 else 0),
            encoded=QueryCodes.empty(count, self._words),
            gaps=np.empty((len(cells.centres), count)),
            offsets=np.empty(count),
            queries=np.empty((3, count + TILE_QUERIES), np.int64),
            shares=block.shares,
            first_share=0 if graph else block.share,
            last_share=block.share,
            row_cost=self._row_cost,
            outbox=graph.outbox(count) if graph else NO_OUTBOX,
        )
        step = 0
        work = 0.0
        while True:
            step, more = traverse(self._geometry, cells, batch, lists, step)
            work += more
            if graph and (not step or batch.outbox.is_full()):
                graph.deliver(batch.outbox, block)
            if not step:
                return lists, work
            block.report(0)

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
