"""What an algorithm is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import Report, run, split, thread_count
from vicinal.search.collectors import Collector

WORKSPACE_BYTES = 2**27  # for all threads together
Queries = Callable[[slice], Array]  # gives a slice of the queries, checked, as kernels read them


class Search:
    """Rows arranged for searching. Subclasses answer one block of queries; this class shares the blocks out."""

    name: str
    metric: Metric
    size: int
    single_threaded = False  # True if blocks of queries gain nothing from running side by side
    workspace = WORKSPACE_BYTES

    def rows(self, chosen: slice | Array) -> Array:
        """Some of the stored rows."""
        raise NotImplementedError

    def as_queries(self, rows: Any) -> Any:
        """A copy of stored rows, as kernels read queries."""
        return rows.astype(np.float64, order="C") if isinstance(rows, np.ndarray) else rows

    def cost(self, collector: Collector) -> float:
        """A guess at one query's nanoseconds."""
        raise NotImplementedError

    def largest_block(self, collector: Collector, workspace: int) -> int:
        raise NotImplementedError

    def search_block(self, queries: Array, collector: Collector, report: Report) -> float | None:
        """Fill the collector. Those that "auto" probes return the work counted, weighted to be about nanoseconds."""
        raise NotImplementedError

    def search(self, queries: Queries, count: int, collector: Collector, n_jobs: int | None, report: Report) -> None:
        if count == 1:
            self.search_block(queries(slice(0, 1)), collector, report)
            return

        def search_block(block: slice, report: Report) -> None:
            self.search_block(queries(block), collector.part(block), report)

        threads = 1 if self.single_threaded else thread_count(n_jobs, count * self.cost(collector))
        run(
            search_block,
            split(count, self.largest_block(collector, self.workspace // threads), threads),
            threads,
            report,
        )

    def search_stored(self, collector: Collector, n_jobs: int | None, report: Report) -> None:
        """Search with every stored row as a query."""
        self.search(lambda block: self.as_queries(self.rows(block)), self.size, collector, n_jobs, report)
