"""The `Index`: the one way in to searching."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.arranging import arrange, limit_in_bytes
from vicinal.inputs import as_table, is_sparse
from vicinal.measure import MetricLike, Parameters, complete_parameters, storage_for
from vicinal.metrics.base import Metric
from vicinal.metrics.norms import Euclidean
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import Report, check_n_jobs, ignore, split, with_progress
from vicinal.search.choice import ALGORITHMS, Options, algorithms_for
from vicinal.search.collectors import NEIGHBOUR_BYTES, NOT_STORED, Collector, Nearest
from vicinal.search.gpu import find_device
from vicinal.search.radius import count_within, find_within

BLOCK_NEIGHBOURS = 2**20  # in one block of `query_blocks`


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """What `Index.query_radius` found, in flat arrays.

    Attributes
    ----------
    offsets : ndarray of shape (n_queries + 1,)
        The neighbours of query i lie at ``offsets[i]:offsets[i + 1]``.
    distances, rows : ndarray of shape (offsets[-1],)
        Within each query, ordered by distance and then by row.

    Notes
    -----
    ``found[i]`` is the pair ``(distances, rows)`` of query i.
    """

    offsets: Array
    distances: Array
    rows: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> tuple[Array, Array]:
        query = range(len(self))[query]
        span = slice(self.offsets[query], self.offsets[query + 1])
        return self.distances[span], self.rows[span]


def _is_count(value: Any) -> bool:
    return (type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))) and int(value) > 0


def checked_k(k: Any, rows: int, own_row_left_out: bool) -> int:
    if not _is_count(k):
        raise ValueError(f"k must be a positive integer, not {k!r}")
    if k > rows - own_row_left_out:
        own = ", and each is left out of its own answer" if own_row_left_out else ""
        raise ValueError(f"k is {k}, but the index has only {rows} rows{own}")
    return int(k)


def _check_device(device: str, algorithm: str, metric: MetricLike, definition: Metric) -> None:
    find_device(device)
    if algorithm not in ("auto", "brute"):
        raise ValueError(f"Only the scan runs on device={device!r}: use algorithm='brute', or device='cpu'")
    if not isinstance(definition.space, Euclidean):
        raise ValueError(
            f"device={device!r} serves dense rows under metrics that reduce to Euclidean, such as cosine and "
            f"mahalanobis, so not these rows under {metric!r}. Use device='cpu'"
        )


class Index:
    """Exact nearest-neighbour search.

    Results are ordered by distance and then by row number. No option but the metric changes any bit of them.

    Parameters
    ----------
    X : array-like, sparse array or PackedBits of shape (n_rows, n_columns)
        The rows to search.
    metric : str or callable, default="euclidean"
        One of the names in docs/metrics.md, or a function of two rows.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        "auto" probes the data, and picks what would be fastest for as many queries as rows, at k=10.
    leaf_size : int, optional
        About how many rows a tree's leaves hold. A speed hint: leaves are whole blocks of 16 rows.
    metric_params : dict, optional
        The metric's parameters, such as ``{"p": 3}``.
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.
    device : {"cpu", "cuda", "cuda:N", "torch:cpu"}, default="cpu"
        Where the scan's filter runs. All but "cpu" need PyTorch, and a metric that reduces to Euclidean.
    copy : bool, default=True
        If False, the index may refer to `X`, which must then not change. A read-only memory map is never copied.
    memory_limit : int or str, optional
        The most memory for the index and its workspace, in bytes or as text such as "2GB". If they would need more,
        the rows are indexed shard by shard for each batch of queries.

    Attributes
    ----------
    algorithm : str
        The algorithm in use.
    metric_params : dict
        The metric's parameters, with those estimated from `X`.
    shape : tuple of int
        The shape of `X`.

    Examples
    --------
    >>> import vicinal
    >>> index = vicinal.Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 3]], k=2)
    (array([[1.        , 4.24264069]]), array([[1, 0]]))
    >>> index.count([[0, 0]], 5)
    array([2])
    """

    def __init__(
        self,
        X: ArrayLike,
        metric: MetricLike = "euclidean",
        *,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        copy: bool = True,
        memory_limit: int | str | None = None,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, not {algorithm!r}")
        if leaf_size is not None and not _is_count(leaf_size):
            raise ValueError(f"leaf_size must be None or a positive integer, not {leaf_size!r}")
        check_n_jobs(n_jobs)
        table = as_table(X, "X")
        if table.shape[0] == 0:
            raise ValueError("X must have one or more rows, but has 0")
        if metric == "precomputed" and table.shape[0] != table.shape[1]:
            raise ValueError(f"Precomputed X must be square, but has shape {table.shape}")
        self.metric, self.leaf_size, self.n_jobs, self.device = metric, leaf_size, n_jobs, device
        self.metric_params = complete_parameters(metric, metric_params, table)
        self.shape: tuple[int, int] = table.shape
        self._storage = storage_for(metric, self.metric_params, table, "X", range(len(self)))
        if algorithm not in ("auto", *(usable := algorithms_for(self._storage.metric))):
            what = (
                "sparse X" if is_sparse(table) else f"the metric {metric!r}" + " with p < 1" * (metric == "minkowski")
            )
            raise ValueError(f"{algorithm!r} cannot serve {what}. Use algorithm={' or '.join(map(repr, usable))}")
        if device != "cpu":
            _check_device(device, algorithm, metric, self._storage.metric)
        self.memory_limit = limit_in_bytes(memory_limit)
        self._search = arrange(
            table, self._storage, Options(algorithm, leaf_size, n_jobs, device), copy, self.memory_limit
        )
        self.algorithm = self._search.name

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Index({self.shape[0]} × {self.shape[1]}, metric={self.metric!r}, algorithm={self.algorithm!r})"

    @property
    def data(self) -> Any:
        """The stored rows, in their original order. Writing to them never changes the index."""
        return self._storage.as_given(self._search.rows(slice(None)))

    def __getstate__(self) -> dict[str, Any]:
        """Only the rows and the options: the arrangement depends on the processor, and is quick to make again."""
        names = "metric", "algorithm", "leaf_size", "metric_params", "n_jobs", "device", "memory_limit"
        return {"X": self.data, **{name: getattr(self, name) for name in names}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state, copy=False)

    def query(self, Q: ArrayLike | None = None, k: int = 1, *, progress: bool = False) -> tuple[Array, Array]:
        """Find the k nearest rows.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), optional
            The queries. By default each stored row, which is left out of its own answer by row number.
        k : int, default=1
        progress : bool, default=False
            Show a progress bar on standard error.

        Returns
        -------
        distances : float64 ndarray of shape (n_queries, k)
        rows : int64 ndarray of shape (n_queries, k)
        """
        table, count, first_row = self._read(Q)
        k = self._check_k(k, table)
        require_memory(count * k * NEIGHBOUR_BYTES, "neighbours", count * k, "Lower k, or use query_blocks")
        nearest = Nearest.empty(count, k, first_row)
        with_progress(lambda report: self._fill(table, nearest, None, report), count, progress)
        return nearest.distances, nearest.rows

    def query_blocks(self, Q: ArrayLike | None = None, k: int = 1) -> Iterator[tuple[slice, Array, Array]]:
        """Like `query`, in memory that does not grow with the number of queries.

        Yields
        ------
        block : slice
            The queries that this part answers.
        distances, rows : ndarray of shape (block length, k)
        """
        table, count, first_row = self._read(Q)
        k = self._check_k(k, table)
        for block in split(count, BLOCK_NEIGHBOURS // k, 1):
            nearest = Nearest.empty(block.stop - block.start, k, first_row + block.start)
            self._fill(table, nearest, range(count)[block] if len(nearest.rows) < count else None, ignore)
            yield block, nearest.distances, nearest.rows

    def count(self, Q: ArrayLike | None, r: ArrayLike, *, progress: bool = False) -> Array:
        """Count the rows within distance r, inclusive, without storing them.

        Parameters are as for `query_radius`.

        Returns
        -------
        int64 ndarray of shape (n_queries,)
        """
        table, count, _ = self._read(Q)
        arguments = partial(self._fill, table), _as_radii(r, count), _own_rows(table, count)
        return with_progress(partial(count_within, *arguments, None), count, progress)

    def query_radius(self, Q: ArrayLike | None, r: ArrayLike, *, progress: bool = False) -> Neighborhoods:
        """Find the rows within distance r, inclusive.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), or None
            The queries. None stands for each stored row, which is left out of its own answer by row number.
        r : float or array-like of shape (n_queries,)
        progress : bool, default=False
            Show a progress bar on standard error. It counts each query twice, as some need a second pass.

        Returns
        -------
        Neighborhoods

        Raises
        ------
        MemoryError
            If the result would not fit in the available memory. It is counted first.
        """
        table, count, _ = self._read(Q)
        arguments = partial(self._fill, table), _as_radii(r, count), _own_rows(table, count)
        search = partial(find_within, *arguments, self.shape[1], self.n_jobs)
        return Neighborhoods(*with_progress(search, 2 * count, progress))

    def _read(self, Q: Any) -> tuple[Any, int, int]:
        """The queries as a table, their number, and the stored row that the first one is."""
        if Q is None:
            return None, self.shape[0], 0
        table = as_table(Q, "Q")
        if table.shape[1] != self.shape[1]:
            raise ValueError(f"Q has {table.shape[1]} columns, but the index has {self.shape[1]}")
        return table, table.shape[0], NOT_STORED

    def _check_k(self, k: Any, table: Any) -> int:
        k = checked_k(k, self.shape[0], table is None)
        if self.metric == "precomputed" and is_sparse(graph := self.data if table is None else table):
            _check_graph(graph, k, table is None)
        return k

    def _fill(self, table: Any, collector: Collector, chosen: range | Array | None, report: Report) -> None:
        """Answer the chosen queries, or all of them."""
        search = self._search
        if table is None and chosen is None:
            return search.search_stored(collector, self.n_jobs, report)
        numbers = range(table.shape[0]) if chosen is None else chosen

        def queries(block: slice) -> Array:
            some = numbers[block]
            picked = slice(some.start, some.stop) if isinstance(some, range) else some
            return (
                search.as_queries(search.rows(picked))
                if table is None
                else self._storage.queries(table[picked], "Q", some)
            )

        search.search(queries, len(numbers), collector, self.n_jobs, report)


def _check_graph(graph: Any, k: int, is_stored: bool) -> None:
    entries = graph.tocoo(copy=True)
    entries.sum_duplicates()
    others = entries.row[entries.row != entries.col] if is_stored else entries.row
    counts = np.bincount(others, minlength=graph.shape[0])
    if counts.min(initial=k) < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but row {counts.argmin()} of the graph has only {counts.min()}"
        )


def _own_rows(table: Any, count: int) -> Array:
    return np.arange(count) if table is None else np.full(count, -1)


def _as_radii(r: ArrayLike, count: int) -> Array:
    radii = np.asarray(r)
    if radii.dtype.kind not in "fiu" or radii.shape not in ((), (count,)):
        raise ValueError(f"r must be a number, or one number for each of the {count} queries, not {r!r:.60}")
    if not (radii >= 0).all():
        bad = np.flatnonzero(~(radii >= 0))[0]
        where = f" for query {bad}" if radii.ndim else ""
        raise ValueError(f"r must be zero or positive, but is {radii.flat[bad]}{where}".replace("nan", "NaN"))
    return np.full(count, radii, np.float64)
