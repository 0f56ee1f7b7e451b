"""What an algorithm is, and the jobs that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import LONGEST_TASK, Report, ignore, run, split, thread_count
from vicinal.search.collectors import Collector
from vicinal.search.inbox import Inboxes, close_all, inbox_bytes, inboxes_for, open_all
from vicinal.search.points import Points
from vicinal.search.selector import Selector

WORKSPACE_BYTES = 2**27  # for all threads together
FIRST_QUERY = np.zeros(1, np.int64)


class Block(NamedTuple):
    """Some queries of a job, which one thread answers."""

    queries: Any  # as kernels read them
    numbers: Array  # by which the collector and the selector know them
    collector: Collector
    selector: Selector
    report: Report
    share: int = 0  # it searches only this one of `shares` parts of the rows
    shares: int = 1

    def some(self, chosen: slice | Array) -> Block:
        """Queries that have been reported as done already."""
        return self._replace(queries=self.queries[chosen], numbers=self.numbers[chosen], report=self.check_in)

    def check_in(self, _count: int) -> None:
        self.report(0)

    def inboxes(self) -> Inboxes:
        return inboxes_for(self.collector, self.selector, self.numbers)


class Source(Protocol):
    """All the rows that a job is to search."""

    size: int
    issued: int  # row numbers

    @property
    def width(self) -> int: ...

    def search(self, job: Job) -> None: ...


@dataclass(slots=True)
class Job:
    source: Source
    read: Callable[[slice | Array], Any]  # gives some of the queries, checked, as kernels read them
    count: int
    selector: Selector
    n_jobs: int | None
    workspace: int
    is_graph: bool  # the queries are the stored rows, in order
    report: Report = ignore
    collector: Any = None

    def fill(self, collector: Collector) -> None:
        self.collector = collector
        self.source.search(self)

    def block(self, span: slice, report: Report) -> Block:
        numbers = FIRST_QUERY if span.stop == 1 else np.arange(span.start, span.stop)
        return Block(self.read(span), numbers, self.collector, self.selector, report)

    def some(self, chosen: slice | Array) -> Job:
        """A job of some of the queries, which it counts from 0."""
        if isinstance(chosen, slice) and chosen.stop - chosen.start == self.count:
            return replace(self)

        def read(part: slice | Array) -> Any:
            if not isinstance(chosen, slice):
                return self.read(chosen[part])
            first = chosen.start
            return self.read(slice(first + part.start, first + part.stop) if isinstance(part, slice) else first + part)

        count = chosen.stop - chosen.start if isinstance(chosen, slice) else len(chosen)
        selector = self.selector.for_queries(chosen)
        return replace(self, read=read, count=count, selector=selector, is_graph=False)


def as_queries(rows: Any) -> Any:
    """A copy of stored rows, as kernels read queries."""
    return rows.astype(np.float64, order="C") if isinstance(rows, np.ndarray) else rows


class Search:
    """Rows arranged for searching. Subclasses answer one block of queries; this class shares the blocks out."""

    name = "brute"
    metric: Metric
    size: int
    largest_block = 1024
    fewest_for_a_thread = 1  # with fewer queries for each thread, the threads share out the rows instead
    single_threaded = False  # True if blocks of queries gain nothing from running side by side

    def rows(self, chosen: slice | Array) -> Any:
        """Some of the stored rows."""
        raise NotImplementedError

    def some_points(self, chosen: Array) -> Points:
        return Points(self.rows(chosen))

    def masked_work(self, job: Job) -> float:
        """A guess at the nanoseconds of a job whose selector has a mask."""
        return job.count * self.cost(job.collector)

    def cost(self, collector: Collector) -> float:
        """A guess at one query's nanoseconds."""
        raise NotImplementedError

    def longest_step(self, collector: Collector) -> float:
        """The most nanoseconds that one query can add to a kernel's call, on any data."""
        return 1

    def query_bytes(self, collector: Collector) -> int:
        """The workspace that one query of a block takes."""
        return inbox_bytes(collector)

    def search_block(self, block: Block) -> float:
        """Fill the collector. Returns the work that it counted, in about nanoseconds."""
        raise NotImplementedError

    def block_size(self, collector: Collector, workspace: int) -> int:
        in_memory = workspace // self.query_bytes(collector)
        in_time = int(LONGEST_TASK / self.longest_step(collector))
        return min(self.largest_block, in_memory, in_time)

    def threads(self, job: Job) -> int:
        return 1 if self.single_threaded else thread_count(job.n_jobs, job.count * self.cost(job.collector))

    def search(self, job: Job) -> None:
        if job.count < 32 * self.fewest_for_a_thread and self.fewest_for_a_thread > 1:
            # So few queries take about as long as a full set, since memory then sets the pace.
            threads = thread_count(job.n_jobs, max(job.count, self.fewest_for_a_thread / 2) * self.cost(job.collector))
            fits = 0 < job.count <= self.block_size(job.collector, job.workspace // threads)
            if fits and job.count <= self.fewest_for_a_thread * (threads - 1):
                return self._share_rows(job, threads)
        if job.count == 1:
            self.search_block(job.block(slice(0, 1), job.report))
            return
        threads = self.threads(job)
        spans = split(job.count, self.block_size(job.collector, job.workspace // threads), threads)
        run(lambda span, report: self.search_block(job.block(span, report)), spans, threads, job.report)

    def _share_rows(self, job: Job, threads: int) -> None:
        everyone = slice(0, job.count)
        whole = job.block(everyone, ignore)
        collectors = [job.collector, *(job.collector.blank(everyone, range(self.size)) for _ in range(1, threads))]

        def search_share(share: int, report: Report) -> None:
            self.search_block(whole._replace(collector=collectors[share], report=report, share=share, shares=threads))

        run(search_share, range(threads), threads, ignore)
        for other in collectors[1:]:
            job.collector.merge(everyone, other, range(self.size))
        job.report(job.count)


class NoRows(Search):
    """Gives each query the answer that it has among no rows."""

    size = 0

    def cost(self, collector: Collector) -> float:
        return collector.capacity()

    def search_block(self, block: Block) -> float:
        inboxes = block.inboxes()
        open_all(inboxes, np.empty(len(block.numbers)))
        close_all(inboxes, len(block.numbers))
        block.report(len(block.numbers))
        return 0
