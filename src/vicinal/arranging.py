"""How an index holds its rows: whole, or in shards where they are mapped from a file or memory is limited."""

import mmap
import re
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from vicinal.inputs import MOST_ROWS, Bits, Dense, is_stored_form, stored_dtype
from vicinal.metrics.unfiltered import Function
from vicinal.runtime.arrays import own_copy, read_only
from vicinal.runtime.threads import split
from vicinal.search.base import WORKSPACE_BYTES, Search
from vicinal.search.choice import ALWAYS_A_TREE, Options, algorithms_for, build_search
from vicinal.search.filters import filter_for
from vicinal.search.shards import Shards

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
SMALLEST_LIMIT = 10**6
BUILD_BYTES = 80  # for each row, while a shard is being built
KEPT_SHARDS, KEPT_ROWS = 16, (2**15, 2**24)
STREAMED_BYTES = 2**27  # larger shards are no faster


def limit_in_bytes(limit: Any) -> int | None:
    if limit is None:
        return None
    parts = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]i?)?b?", limit.strip().lower()) if isinstance(limit, str) else None
    size = float(parts[1]) * UNITS[parts[2] or ""] if parts else limit
    if not isinstance(size, Real) or not SMALLEST_LIMIT <= float(size) < np.inf:
        raise ValueError(f'memory_limit must be at least 1 MB, in bytes or as text such as "2GB", not {limit!r}')
    return int(float(size))


def _is_mapped(table: Any) -> bool:
    """Whether an array is a view of a read-only memory map."""
    while isinstance(table, np.ndarray):
        table = table.base
    return isinstance(table, mmap.mmap) and memoryview(table).readonly


def arrange(table: Any, storage: Dense, options: Options, copy: bool, limit: int | None) -> Search:
    """Check the table's rows, and make them searchable."""
    shardable = (
        isinstance(table, np.ndarray) and type(storage) in (Dense, Bits) and not isinstance(storage.metric, Function)
    )
    if shardable and (limit is not None or _is_mapped(table)):
        return _in_shards(table, storage, options, copy and not _is_mapped(table), limit)
    if limit is not None:
        raise ValueError("memory_limit needs a dense array and a built-in metric other than precomputed")
    if table.shape[0] > MOST_ROWS:
        raise ValueError(f"X has {table.shape[0]:,} rows. More than {MOST_ROWS:,} need a memory map or a memory_limit")
    points = storage.stored(table, "X", range(table.shape[0]), options.n_jobs)
    borrowed = copy and isinstance(table, np.ndarray) and not _is_mapped(table) and np.may_share_memory(points, table)
    return build_search(options, storage.metric, points, borrowed)


def _in_shards(table: Any, storage: Dense, options: Options, copy: bool, limit: int | None) -> Search:
    (count, width), metric = table.shape, storage.metric
    if copy and limit is not None:
        if table.nbytes > limit // 2:
            raise ValueError(
                f"A copy of X takes {table.nbytes:,} bytes, over half of memory_limit. "
                "Pass copy=False, or a read-only memory map"
            )
        table, limit = own_copy(table, options.n_jobs), limit - table.nbytes
    storage.check(table, "X", range(count), options.n_jobs)
    if options.algorithm == "auto":  # a tree holds a copy of the rows, which only a narrow table can afford
        narrow = width <= ALWAYS_A_TREE and "kd_tree" in algorithms_for(metric) and options.device == "cpu"
        options = replace(options, algorithm="kd_tree" if narrow else "brute")

    copied = np.dtype(stored_dtype(table.dtype)).itemsize * width
    if isinstance(storage, Bits):
        row_bytes, would_copy = width // 4 + 20, False
    elif options.algorithm != "brute":
        row_bytes, would_copy = 24 * width + 20, False
    else:
        would_copy = not is_stored_form(table) or filter_for(metric.space) is None
        row_bytes = width + 16 + 2 * copied * would_copy
    if not would_copy and (limit is None or count * (row_bytes + BUILD_BYTES / KEPT_SHARDS) <= limit // 2):
        keep, rows = (
            True,
            int(np.clip(-(-count // KEPT_SHARDS), *KEPT_ROWS)) if options.algorithm == "brute" else MOST_ROWS,
        )
    else:
        keep, rows = False, min(STREAMED_BYTES, limit // 3 if limit else STREAMED_BYTES) // (row_bytes + BUILD_BYTES)

    def read(chosen: Any) -> Any:
        return storage.converted(read_only(table[chosen]), options.n_jobs)

    def build(points: Any) -> Search:
        return build_search(replace(options, frugal=True), metric, points, False)

    return Shards(
        read, split(count, rows, 1), build, keep, min(WORKSPACE_BYTES, limit // 4 if limit else WORKSPACE_BYTES)
    )
