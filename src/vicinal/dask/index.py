"""An index of one in-memory index for each chunk."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import futures_of

from vicinal.dask import tasks
from vicinal.dask.placement import SHARD_TASK, current_client, keep_shards_in_place
from vicinal.dask.shards import build_shard
from vicinal.dask.tasks import Request
from vicinal.index.parameters import MetricLike, Parameters, check_parameters, moments_of
from vicinal.index.selection import row_mask
from vicinal.index.validation import as_radii, as_table, checked_k, column_names, in_order_of, unwrapped
from vicinal.metrics.moments import estimated_parameters
from vicinal.metrics.names import entry_for, needs_estimate
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split
from vicinal.search.merging import merged_lists

FAN_IN = 8  # parts merged by one task
BLOCK_QUERIES = 8192
Blocks = list[tuple[int, Any]]  # for each block of queries, its length and its delayed answer


def _plain_dtype(series: Any) -> Any:
    """The NumPy dtype for a column's values. Left to itself, Dask warns, and makes even numbers into objects."""
    dtype = series.dtype
    if dtype == "category" and series.cat.known:
        dtype = dtype.categories.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind != "U" else object


def as_chunks(values: Any, like: Any = None) -> Any:
    """A Dask array whose chunks are whole rows of known number, cut as `like` is."""
    if hasattr(values, "to_dask_array"):
        if values.ndim == 1:
            values = values.astype(_plain_dtype(values))
        values = values.to_dask_array(lengths=True)
    values = unwrapped(values, "X" if like is None else "y")
    array = values if isinstance(values, da.Array) else da.from_array(np.asarray(values), -1)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if like is not None and array.shape[:1] != like.shape[:1]:
        raise ValueError(f"y has shape {array.shape}, but X has {len(like)} rows")
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1) | ({} if like is None else {0: like.chunks[0]}))


def filled_chunks(array: Any) -> list[tuple[range, Any]]:
    """The rows and the delayed values of each chunk that is not empty."""
    ends = list(accumulate(array.chunks[0]))
    spans = map(range, [0, *ends], ends, strict=False)
    return [(span, chunk) for span, chunk in zip(spans, array.to_delayed().ravel(), strict=True) if span]


def _estimate(table: Any, metric: MetricLike) -> Parameters:
    tables = [(span, dask.delayed(as_table)(chunk, "X")) for span, chunk in filled_chunks(table)]
    moments = dask.compute(*(dask.delayed(moments_of)(metric, rows, "X", span) for span, rows in tables))
    return estimated_parameters(part for parts in moments for part in parts)


def _built_shards(table: Any, targets: Any, options: dict[str, Any]) -> list[Any]:
    """A shard for each chunk: futures on a cluster, and otherwise delayed values that are already computed."""
    chunks = filled_chunks(table)
    own_targets = [None] * len(chunks) if targets is None else [chunk for _, chunk in filled_chunks(targets)]
    shared = dask.delayed(options, traverse=False)
    build, name = dask.delayed(build_shard), f"{SHARD_TASK}-{uuid4().hex}"
    plans = [
        build(chunk, own, span.start, shared, dask_key_name=f"{name}-{span.start}")
        for (span, chunk), own in zip(chunks, own_targets, strict=True)
    ]
    keep_shards_in_place()
    shards = dask.persist(*plans)
    dask.compute(*(dask.delayed(attrgetter("first_row"))(shard) for shard in shards))  # bad rows raise here
    # A task that is given the future itself keeps it alive, so that a lazy answer can outlive its index.
    return [next(iter(futures_of(shard)), shard) for shard in shards]


class Index:
    """Exact nearest neighbours among the rows of a Dask array or frame.

    Each chunk's index is built at once, and kept where it was built. With the same `metric_params`, answers have the
    very bits of `vicinal.Index`.

    Parameters
    ----------
    X : Dask array or frame of shape (n_rows, n_columns)
        Chunks may be uneven or empty.
    metric, algorithm, leaf_size, device
        As for `vicinal.Index`, but for "precomputed".
    metric_params : dict, optional
        What is estimated comes from all chunks together.
    n_jobs : int, default=1
        Threads for each task. Dask runs one task on each of a worker's threads, so 1 keeps to the worker's share.

    Examples
    --------
    >>> import dask.array as da, vicinal.dask
    >>> distances, rows = vicinal.dask.Index(da.arange(10, chunks=3)[:, None]).query([[5.2]], 2)
    >>> rows.compute()
    array([[5, 6]])
    """

    def __init__(
        self,
        X: Any,
        metric: MetricLike = "euclidean",
        *,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        metric_params: Parameters | None = None,
        n_jobs: int = 1,
        device: str = "cpu",
        _targets: Any = None,
    ) -> None:
        self._table = table = as_chunks(X)
        if table.ndim != 2 or 0 in table.shape:
            raise ValueError(
                f"X must have two dimensions, with at least one row and column, but has shape {table.shape}"
            )
        if metric == "precomputed":
            raise ValueError("Precomputed distances cannot be split by rows: use vicinal.Index")
        check_parameters(metric_params)
        self.shape, self.metric, self.metric_params = table.shape, metric, dict(metric_params or {})
        if needs_estimate(metric, self.metric_params):
            self.metric_params |= _estimate(table, metric)
        options = {
            "metric": metric,
            "metric_params": self.metric_params,
            "algorithm": algorithm,
            "leaf_size": leaf_size,
            "n_jobs": n_jobs,
            "device": device,
        }
        self._columns = column_names(X)
        self._spans = [span for span, _ in filled_chunks(table)]
        self._shards = _built_shards(table, _targets, options)

    def __len__(self) -> int:
        return int(self.shape[0])

    def _query_blocks(self, Q: Any) -> list[tuple[range, Any]]:
        if Q is not None and self._columns is not None:
            Q = in_order_of(self._columns, Q, "Q")
        if Q is None or dask.is_dask_collection(Q):
            table = self._table if Q is None else as_chunks(Q)
        else:
            table = as_table(Q, "Q")
        if table.shape[1:] != self.shape[1:]:
            raise ValueError(f"Q has shape {table.shape}, but the index has {self.shape[1]} columns")
        if isinstance(table, da.Array):
            return filled_chunks(table)
        client = current_client()
        threads = sum(client.nthreads().values()) if client else CPU_COUNT
        blocks = split(table.shape[0], BLOCK_QUERIES, max(1, -(-threads // len(self._shards))))
        return [(range(block.start, block.stop), dask.delayed(table[block].copy(), traverse=False)) for block in blocks]

    def _gather(
        self, Q: Any, search: Callable[..., Any], merge: Callable[..., Any], where: Array | None = None, r: Any = 0
    ) -> Blocks:
        """Search each shard with each block of queries, and merge the answers in a tree."""
        masks = [None if where is None else dask.delayed(where[span.start : span.stop]) for span in self._spans]
        blocks = self._query_blocks(Q)
        entry = entry_for(self.metric)
        count = blocks[-1][0].stop if blocks else 0
        radii = as_radii(r, count if np.ndim(r) else 1, entry is not None and entry.example().can_be_negative)
        answers = []
        for span, queries in blocks:
            own_radii = radii[span.start : span.stop] if np.ndim(r) else radii[0]
            request = dask.delayed(Request)(queries, span.start, Q is None, own_radii)
            parts = [
                dask.delayed(search)(shard, request, mask) for shard, mask in zip(self._shards, masks, strict=True)
            ]
            while len(parts) > 1:
                parts = [dask.delayed(merge)(parts[at : at + FAN_IN]) for at in range(0, len(parts), FAN_IN)]
            answers.append((len(span), parts[0]))
        return answers

    def _mask(self, where: Any) -> Array | None:
        return None if where is None else row_mask(np.asarray(where), len(self), "where")

    def query(self, Q: Any = None, k: int = 1, *, where: Any = None) -> tuple[Any, Any]:
        """Find the k nearest rows.

        Parameters
        ----------
        Q : NumPy array, or Dask array or frame, of shape (n_queries, n_columns), optional
            By default each stored row, which is left out of its own answer.
        k : int, default=1
        where : array-like, optional
            The rows to search among: a boolean for each row, or an array of row numbers.

        Returns
        -------
        distances, rows : lazy Dask arrays of shape (n_queries, k)
            Compute them together, with ``dask.compute(distances, rows)``, to search only once.
        """
        k = checked_k(k, len(self), Q is None)
        mask = self._mask(where)
        if mask is not None and (left := np.count_nonzero(mask) - (Q is None)) < k:
            raise ValueError(f"k is {k}, but only {max(left, 0)} rows are left for a query")
        blocks = self._gather(Q, partial(tasks.nearest, k=k), tasks.merge_nearest, mask)
        return lazily(itemgetter(0), blocks, (k,), np.float64), lazily(itemgetter(1), blocks, (k,), np.int64)

    def count(self, Q: Any, r: Any, *, where: Any = None) -> Any:
        """Count the rows within distance r, inclusive. Parameters are as for `query_radius`.

        Returns
        -------
        lazy Dask array of shape (n_queries,)
        """
        return lazily(np.asarray, self._gather(Q, tasks.count, sum, self._mask(where), r), (), np.int64)

    def query_radius(self, Q: Any, r: Any, k: int | None = None, *, where: Any = None) -> Any:
        """Find the rows within distance r, inclusive.

        Parameters
        ----------
        Q, where
            As for `query`.
        r : float or array-like of shape (n_queries,)
        k : int, optional
            Keep at most this many for each query: the nearest.

        Returns
        -------
        dask.delayed.Delayed
            Its `compute()` gives a `vicinal.Neighborhoods`.
        """
        if k is None:
            blocks = self._gather(Q, tasks.within, merged_lists, self._mask(where), r)
            parts = [found for _, found in blocks]
        else:
            search = partial(tasks.nearest, k=min(checked_k(k, None, False), len(self)), has_radii=True)
            blocks = self._gather(Q, search, tasks.merge_nearest, self._mask(where), r)
            parts = [dask.delayed(tasks.without_padding)(found) for _, found in blocks]
        return dask.delayed(tasks.as_neighborhoods)(parts, len(self))


def lazily(function: Callable[[Any], Array], blocks: Blocks, shape: tuple[int, ...], dtype: Any) -> Any:
    """A Dask array made by applying a function to each block's neighbours."""
    parts = [da.from_delayed(dask.delayed(function)(found), (count, *shape), dtype) for count, found in blocks]
    return da.concatenate(parts) if parts else da.empty((0, *shape), dtype=dtype)
