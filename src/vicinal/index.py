"""The `Index`: the one way in to searching."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.metrics.norms import Euclidean
from vicinal.rows import MOST_ROWS, as_float64, as_table, checked_rows
from vicinal.runtime.pointers import Array
from vicinal.runtime.threads import Report, check_n_jobs, ignore, progress_bar, split
from vicinal.search.base import Queries
from vicinal.search.collectors import NOT_STORED, Nearest
from vicinal.search.scan import Scan

BLOCK_NEIGHBOURS = 2**20  # in one block of `query_blocks`


class Index:
    def __init__(self, X: ArrayLike, metric: str = "euclidean", *, algorithm: str = "auto", n_jobs: int | None = None, copy: bool = True) -> None:
        check_n_jobs(n_jobs)
        table = as_table(X, "X")
        if not 0 < len(table) <= MOST_ROWS:
            raise ValueError(f"X must have between 1 and {MOST_ROWS:,} rows, but has {len(table):,}")
        self.n_jobs, self.shape = n_jobs, table.shape
        self._search = Scan(Euclidean(), checked_rows(table, "X", copy, n_jobs), n_jobs)

    def query(self, Q, k, progress=False):
        Q = as_table(Q, "Q")
        found = Nearest.empty(len(Q), k, NOT_STORED)
        self._search.search(lambda block: as_float64(Q[block], "Q", block.start), len(Q), found, self.n_jobs, ignore)
        return found.distances, found.rows
