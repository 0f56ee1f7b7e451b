"""One chunk's index, built to fit the memory of its worker."""

import mmap
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import distributed
import numpy as np

from vicinal.estimators.voters import Voters
from vicinal.index import Index
from vicinal.index.formats import stored_dtype
from vicinal.index.validation import rows_numbered_from
from vicinal.runtime.arrays import Array

ROWS_IN_MEMORY = 0.5  # of a worker's limit. The rest is for the filters of mapped shards, and for searching
BYTES_A_ROW = 8  # that an index adds, beside a byte for each value


@dataclass(eq=False)
class Shard:
    index: Index
    first_row: int
    targets: Array | None
    row_bytes: int
    mapping: mmap.mmap | None = None  # of the file that holds the rows, if memory does not
    is_pinned: bool = False  # see placement.py

    def __sizeof__(self) -> int:
        """Tells the scheduler that queries are cheaper to move, and the worker how full it is."""
        count, width = self.index.shape
        size = count * (width + BYTES_A_ROW)
        return size + self.row_bytes if self.mapping is None else size

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.index, self.first_row, self.targets, self.row_bytes)

    @cached_property
    def voters(self) -> Voters:
        assert self.targets is not None
        return Voters(self.index, list(np.atleast_2d(self.targets.T)))

    def release_pages(self) -> None:
        """They stay in the system's cache. While mapped, Dask would count them as used, and pause the worker."""
        if self.mapping is not None:
            self.mapping.madvise(mmap.MADV_DONTNEED)


def _crowded_worker() -> Any:
    """The worker that runs this task, if it has no room for more rows."""
    try:
        worker = distributed.get_worker()
    except ValueError:
        return None
    limit = worker.memory_manager.memory_limit
    return worker if limit and worker.monitor.get_process_memory() > ROWS_IN_MEMORY * limit else None


def _arranged(rows: Array, options: dict[str, Any]) -> Index:
    index = Index(rows, **options)
    _ = index.algorithm  # reading it has the index arranged now, and not by a query
    return index


def build_shard(rows: Array, targets: Array | None, first_row: int, options: dict[str, Any]) -> Shard:
    with rows_numbered_from(first_row):
        index = _arranged(rows, options)
    is_scan = index.algorithm == "brute"
    worker = _crowded_worker()
    # Only a scan reads a file in place, and only these dtypes: a tree is a copy of its rows.
    can_map = is_scan and rows.dtype == stored_dtype(rows.dtype) and hasattr(mmap, "MADV_DONTNEED")
    if worker is None or not can_map:
        return Shard(index, first_row, targets, rows.nbytes)
    del index
    path = Path(worker.local_directory, f"vicinal-{uuid4().hex}.npy")
    np.save(path, np.ascontiguousarray(rows))
    mapped = np.load(path, mmap_mode="r")
    weakref.finalize(mapped.base, path.unlink, missing_ok=True)
    options = options | {"algorithm": "brute"}
    shard = Shard(_arranged(mapped, options), first_row, targets, rows.nbytes, mapped.base)
    shard.release_pages()
    return shard
