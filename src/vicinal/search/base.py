"""What an algorithm is."""

from collections.abc import Callable

from vicinal.metrics.base import Metric
from vicinal.runtime.pointers import Array
from vicinal.runtime.threads import Report, run, split, thread_count
from vicinal.search.collectors import Collector

WORKSPACE_BYTES = 2**27  # for all threads together
Queries = Callable[[slice], Array]  # gives a slice of the queries, checked, as kernels read them


class Search:
    """Rows arranged for searching. Subclasses answer one block of queries; this class shares the blocks out."""

    name: str
    metric: Metric
    size: int

    def rows(self, chosen: slice | Array) -> Array:
        """Some of the stored rows."""
        raise NotImplementedError

    def cost(self, collector: Collector) -> float:
        """Rough nanoseconds for one query."""
        raise NotImplementedError

    def largest_block(self, collector: Collector, workspace: int) -> int:
        raise NotImplementedError

    def search_block(self, queries: Array, collector: Collector, report: Report) -> None:
        raise NotImplementedError

    def search(self, queries: Queries, count: int, collector: Collector, n_jobs: int | None, report: Report) -> None:
        threads = thread_count(n_jobs, count * self.cost(collector))
        blocks = split(count, self.largest_block(collector, WORKSPACE_BYTES // threads), threads)
        run(lambda block, report: self.search_block(queries(block), collector.part(block), report), blocks, threads, report)
