"""The `Index`: the one way in to searching."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.index import answers
from vicinal.index.contents import Contents
from vicinal.index.formats import RowFormat, row_format_for
from vicinal.index.mapping import MappedFile
from vicinal.index.parameters import MetricLike, Parameters, complete_parameters
from vicinal.index.plan import ALGORITHMS, Deferred, Plan, algorithms_for, limit_in_bytes
from vicinal.index.results import Neighborhoods
from vicinal.index.selection import row_numbers, selector_for
from vicinal.index.validation import as_radii, as_table, checked_k, column_names, in_order_of, is_count, is_sparse
from vicinal.metrics.names import needs_estimate
from vicinal.metrics.norms import Euclidean
from vicinal.runtime.arrays import Array, own_copy, read_only
from vicinal.runtime.threads import Lock, check_n_jobs
from vicinal.search.base import WORKSPACE_BYTES, Job, Search, as_queries
from vicinal.search.collectors import Count
from vicinal.search.merging import as_array, compact
from vicinal.search.points import Points
from vicinal.search.radius import radius_blocks, search_radius
from vicinal.search.scan.gpu import find_device
from vicinal.search.selector import EVERY_ROW
from vicinal.search.wrappers.sharded import Shard


class Index:
    """Exact nearest-neighbour search, among rows that may be added, removed and filtered.

    Results are ordered by distance and then by row number. No option but the metric changes any bit of them.

    Parameters
    ----------
    X : array-like, sparse array or PackedBits of shape (n_rows, n_columns)
        The rows to search, numbered from 0. There may be none.
    metric : str or callable, default="euclidean"
        One of the names in docs/metrics.md, or a function of two rows.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        A tree that is named is built at once. Otherwise the first queries are answered directly, and the rows are
        arranged once that pays. "auto" then picks what would be fastest for as many queries as rows, at k=10.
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
        The most memory for indexing `X` and for the workspace, in bytes or as text such as "2GB". If they would need
        more, the rows are indexed shard by shard for each batch of queries.

    Attributes
    ----------
    metric_params : dict
        The metric's parameters, with those estimated from the first rows.

    Examples
    --------
    >>> import vicinal
    >>> index = vicinal.Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 3]], k=2)
    (array([[1.        , 4.24264069]]), array([[1, 0]]))
    >>> index.add([[1, 1]])
    array([3])
    >>> index.count([[0, 0]], 5)
    array([3])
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
        table = as_table(X, "X")
        self._configure(metric, algorithm, leaf_size, n_jobs, device, memory_limit, column_names(X))
        file = MappedFile.behind(table)
        self.metric_params = complete_parameters(metric, metric_params, table)
        self._contents = self._first_contents(table, copy and file is None, file)

    def _configure(
        self, metric: Any, algorithm: str, leaf_size: Any, n_jobs: Any, device: str, memory_limit: Any, columns: Any
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, not {algorithm!r}")
        if leaf_size is not None and not is_count(leaf_size):
            raise ValueError(f"leaf_size must be None or a positive integer, not {leaf_size!r}")
        check_n_jobs(n_jobs)
        self.metric = metric
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.device = device
        self.memory_limit = limit_in_bytes(memory_limit)
        self._algorithm = algorithm
        self._columns = columns
        self._lock = Lock()  # held while the contents change

    def _plan_for(self, table: Any, parameters: Parameters) -> Plan:
        if self.metric == "precomputed" and table.shape[0] != table.shape[1]:
            raise ValueError(f"Precomputed X must be square, but has shape {table.shape}")
        must_wait = needs_estimate(self.metric, parameters) and not (table.shape[0] or is_sparse(table))
        # Until there are rows to estimate a metric from, the space that it works in stands for it.
        row_format = row_format_for(
            "euclidean" if must_wait else self.metric, {} if must_wait else parameters, table, "X"
        )
        self._check_support(row_format)
        return Plan(row_format, self._algorithm, self.leaf_size, self.device)

    def _check_support(self, row_format: RowFormat) -> None:
        usable = algorithms_for(row_format.metric)
        if self._algorithm not in ("auto", *usable):
            what = f"the metric {self.metric!r}" + " with p < 1" * (self.metric == "minkowski")
            what = what if row_format.is_dense or self.metric == "precomputed" else "sparse X"
            raise ValueError(f"{self._algorithm!r} cannot serve {what}. Use algorithm={' or '.join(map(repr, usable))}")
        if self.device == "cpu":
            return
        find_device(self.device)
        if self._algorithm not in ("auto", "brute"):
            raise ValueError(f"Only the scan runs on device={self.device!r}: use algorithm='brute', or device='cpu'")
        if not isinstance(row_format.metric.space, Euclidean):
            raise ValueError(
                f"device={self.device!r} serves dense rows under metrics that reduce to Euclidean, such as cosine and "
                f"mahalanobis, so not these rows under {self.metric!r}. Use device='cpu'"
            )

    def _first_contents(self, table: Any, copy: bool, file: MappedFile | None) -> Contents:
        plan = self._plan_for(table, self.metric_params)
        count = table.shape[0]
        limit = self.memory_limit
        can_be_sharded = isinstance(table, np.ndarray) and plan.format.can_be_sharded
        if limit is not None and not can_be_sharded:
            raise ValueError("memory_limit needs a dense array and a built-in metric other than precomputed")
        if not count:
            return Contents(plan, (), 0, 0)
        if not can_be_sharded or (limit is None and file is None):
            plan.check_size(count)
            rows = plan.format.stored(table, "X", range(count), self.n_jobs)
            is_shared = isinstance(table, np.ndarray) and np.may_share_memory(rows, table)
            search = replace(plan, unchecked=is_shared and not copy).first_search(rows, is_shared and copy, self.n_jobs)
            return Contents(plan, (Shard(search, range(count)),), count, count, file=file)
        if copy and limit is not None:
            if table.nbytes > limit // 2:
                raise ValueError(
                    f"A copy of X takes {table.nbytes:,} bytes, over half of memory_limit. "
                    "Pass copy=False, or a read-only memory map"
                )
            table = own_copy(table, self.n_jobs)
            limit -= table.nbytes
        plan.format.check(table, "X", range(count), self.n_jobs)
        shards = plan.shards_within(read_only(table), limit, self.n_jobs)
        return Contents(plan, shards, count, count, fixed=len(shards), table=read_only(table), file=file)

    def __len__(self) -> int:
        return self._contents.size

    def __repr__(self) -> str:
        return f"Index({self.shape[0]} × {self.shape[1]}, metric={self.metric!r}, algorithm={self._algorithm!r})"

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, less those removed, and of columns."""
        return self._contents.size, self._contents.plan.format.width

    @property
    def rows(self) -> Array:
        """The numbers of the rows that have not been removed, in rising order."""
        return np.array(as_array(self._current(0).numbers))

    @property
    def data(self) -> Any:
        """The stored rows, in the order of `rows`. Writing to them never changes the index."""
        contents = self._current(0)
        return contents.plan.format.as_given(contents.rows(slice(None)))

    @property
    def algorithm(self) -> str:
        """The algorithm in use. Asking arranges the rows, if that has not been done yet."""
        contents = self._current(0)
        searches = self._arranged(contents)
        return searches[0].name if searches else contents.plan.algorithm_for(0)

    def _arranged(self, contents: Contents) -> list[Search]:
        searches = [shard.search for shard in contents.shards]
        return [search.arranged(self.n_jobs) if isinstance(search, Deferred) else search for search in searches]

    def __getstate__(self) -> dict[str, Any]:
        """Only the rows and the options: their arrangement is quick to make again."""
        contents = self._current(0)
        names = "metric", "leaf_size", "metric_params", "n_jobs", "device", "memory_limit"
        return {
            **{name: getattr(self, name) for name in names},
            "algorithm": self._algorithm,
            "columns": self._columns,
            "issued": contents.issued,
            "rows": None if contents.size == contents.issued else as_array(contents.numbers),
            "X": contents.plan.format.as_given(contents.rows(slice(None))),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {name: value for name, value in state.items() if name not in ("columns", "issued", "rows")}
        Index.__init__(self, **options, copy=False)
        self._columns = state.get("columns")
        self._renumber(state.get("rows"), state.get("issued"))

    @classmethod
    def _mapped(cls, state: dict[str, Any], arranged: Callable[[Plan, Points], Search | None]) -> Index:
        """For a state whose dense rows lie in a mapped file. None of them is read."""
        index = object.__new__(cls)
        options = (state[name] for name in ("metric", "algorithm", "leaf_size", "n_jobs", "device", "memory_limit"))
        index._configure(*options, state["columns"])  # type: ignore[call-arg]
        table = as_table(state["X"], "X")
        count = table.shape[0]
        index.metric_params = complete_parameters(index.metric, state["metric_params"], table)
        plan = index._plan_for(table, index.metric_params)
        plan.check_size(count)
        points = Points(plan.format.mapped(table))
        search = arranged(plan, points) or replace(plan, frugal=True, unchecked=True).deferred(points)
        file = MappedFile.behind(points.array)
        index._contents = Contents(plan, (Shard(search, range(count)),), count, count, fixed=1, file=file)
        index._renumber(state["rows"], state["issued"])
        return index

    def _renumber(self, numbers: Array | None, issued: Any) -> None:
        """Give restored rows the numbers that they had."""
        if numbers is None:
            return
        contents = self._contents
        numbers = row_numbers(numbers, int(issued), "The list of rows")
        if len(numbers) != contents.size or (np.diff(numbers) <= 0).any():
            raise ValueError("The list of rows does not fit the rows")
        spans = [slice(shard.numbers[0], shard.numbers[-1] + 1) for shard in contents.shards]
        shards = [
            Shard(shard.search, compact(numbers[span])) for shard, span in zip(contents.shards, spans, strict=True)
        ]
        self._contents = replace(contents, shards=tuple(shards), issued=int(issued))

    def add(self, X: ArrayLike) -> Array:
        """Add a copy of some rows.

        Parameters
        ----------
        X : array-like, sparse array or PackedBits of shape (n_new, n_columns)

        Returns
        -------
        int64 ndarray of shape (n_new,)
            Their row numbers. A number never changes, and is never used again.
        """
        table = self._as_rows(X, "X")
        count = table.shape[0]
        with self._lock:
            contents = self._changeable()
            parameters = self.metric_params
            if count and not contents.issued and contents.plan.format.follows_first_rows:
                if count < 2 and needs_estimate(self.metric, parameters):
                    raise ValueError(f"{self.metric} is estimated from the first rows, so add more than one, or give V")
                parameters = complete_parameters(self.metric, parameters, table)
                contents = replace(contents, plan=self._plan_for(table, parameters))
            if count:
                contents.plan.check_size(contents.size + count if not contents.fixed else count)
                contents = contents.added(contents.plan.format.owned(table, self.n_jobs))
                self._contents, self.metric_params = contents, parameters
        return np.arange(contents.issued - count, contents.issued)

    def remove(self, rows: ArrayLike) -> None:
        """Remove some rows. The others keep their numbers.

        Parameters
        ----------
        rows : int or array-like
            Row numbers, or a boolean for each. If any has been removed already, nothing is.
        """
        with self._lock:
            contents = self._changeable()
            numbers = np.unique(row_numbers(rows, contents.issued, "rows"))
            if len(numbers):
                self._contents = contents.removed(numbers, self.n_jobs)

    def _changeable(self) -> Contents:
        if self.metric == "precomputed":
            raise ValueError("Rows of precomputed distances cannot be added or removed. To hide some, use where=")
        return self._contents

    def query(
        self, Q: ArrayLike | None = None, k: int = 1, *, where: Any = None, exclude: Any = None, progress: bool = False
    ) -> tuple[Array, Array]:
        """Find the k nearest rows.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), optional
            The queries. By default each stored row, which is left out of its own answer by row number.
        k : int, default=1
        where : array-like, optional
            The rows to search among: a boolean for each row number, or an array of row numbers.
        exclude : sparse matrix or list of arrays, optional
            For each query, rows to leave out: the stored entries of a queries × rows matrix, or arrays of row numbers.
        progress : bool, default=False
            Show a progress bar on standard error.

        Returns
        -------
        distances : float64 ndarray of shape (n_queries, k)
        rows : int64 ndarray of shape (n_queries, k)

        Raises
        ------
        ValueError
            If fewer than k rows are left for a query.
        """
        if type(Q) is np.ndarray and Q.shape[:1] == (1,) and where is None and exclude is None and not progress:
            single = self._contents.single()
            if single and (found := single.nearest(Q[0], k)):
                return found
        job = self._job(Q, where, exclude)
        k = checked_k(k, job.source.size, Q is None)
        with answers.progress_bar(job, job.count, progress):
            return answers.nearest(job, k)

    def query_blocks(
        self, Q: ArrayLike | None = None, k: int = 1, *, where: Any = None, exclude: Any = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Like `query`, in memory that does not grow with the number of queries.

        Yields
        ------
        block : slice
            The queries that this part answers.
        distances, rows : ndarray of shape (block length, k)
        """
        job = self._job(Q, where, exclude)
        for block, found in answers.nearest_blocks(job, checked_k(k, job.source.size, Q is None)):
            yield block, found.distances, found.rows

    def count(
        self, Q: ArrayLike | None, r: ArrayLike, *, where: Any = None, exclude: Any = None, progress: bool = False
    ) -> Array:
        """Count the rows within distance r, inclusive, without storing them.

        Parameters are as for `query_radius`.

        Returns
        -------
        int64 ndarray of shape (n_queries,)
        """
        job = self._job(Q, where, exclude)
        counted = Count.empty(self._radii(r, job))
        # Whole nodes can be counted only if no row is hidden. Under a true metric, each row then counts itself.
        counts_itself = Q is None and where is None and exclude is None and self._contents.plan.metric.obeys_triangle
        if counts_itself:
            job.selector = EVERY_ROW
        with answers.progress_bar(job, job.count, progress):
            job.fill(counted)
        return counted.totals - 1 if counts_itself else counted.totals

    def query_radius(
        self,
        Q: ArrayLike | None,
        r: ArrayLike,
        k: int | None = None,
        *,
        where: Any = None,
        exclude: Any = None,
        progress: bool = False,
    ) -> Neighborhoods:
        """Find the rows within distance r, inclusive.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), or None
            The queries. None stands for each stored row, which is left out of its own answer by row number.
        r : float or array-like of shape (n_queries,)
        k : int, optional
            Keep at most this many for each query: the nearest.
        where, exclude
            As for `query`.
        progress : bool, default=False
            Show a progress bar on standard error. Without k it counts each query twice, as some need a second pass.

        Returns
        -------
        Neighborhoods

        Raises
        ------
        MemoryError
            If the result would not fit in the available memory. It is counted first.
        """
        job = self._job(Q, where, exclude)
        radii = self._radii(r, job)
        with answers.progress_bar(job, job.count * (2 if k is None else 1), progress):
            if k is None:
                return Neighborhoods(*search_radius(job, radii, False), job.source.issued)
            return Neighborhoods(*answers.nearest_within(job, checked_k(k, None, False), radii), job.source.issued)

    def query_radius_blocks(
        self, Q: ArrayLike | None, r: ArrayLike, *, where: Any = None, exclude: Any = None
    ) -> Iterator[tuple[slice, Neighborhoods]]:
        """Like `query_radius`, in parts of about two million neighbours, or of one query that has more.

        Yields
        ------
        block : slice
            The queries that this part answers.
        found : Neighborhoods
        """
        job = self._job(Q, where, exclude)
        for block, found in radius_blocks(job, self._radii(r, job), False):
            yield block, Neighborhoods(*found, job.source.issued)

    def pairs(self, r: float, *, where: Any = None) -> tuple[Array, Array]:
        """Find every pair of stored rows within distance r, inclusive, once.

        Parameters
        ----------
        r : float
        where : array-like, optional
            As for `query`. Both rows of a pair must be among these.

        Returns
        -------
        distances : float64 ndarray of shape (n_pairs,)
        pairs : int64 ndarray of shape (n_pairs, 2)
            Rows (i, j) with i < j, ordered by i and then by j.
        """
        if np.ndim(r):
            raise ValueError(f"r must be one number, not {r!r:.60}")
        job = self._job(None, where, None)
        return answers.pairs(job, self._radii(r, job))

    def _radii(self, r: ArrayLike, job: Job) -> Array:
        return as_radii(r, job.count, self._contents.plan.metric.can_be_negative)

    def _as_rows(self, values: Any, name: str) -> Any:
        table = as_table(values if self._columns is None else in_order_of(self._columns, values, name), name)
        width = self._contents.plan.format.width
        if table.shape[1] != width:
            raise ValueError(f"{name} has {table.shape[1]} columns, but the index has {width}")
        return table

    def _current(self, queries: int | None) -> Contents:
        """The contents, put in order for some queries, or for as many as there are rows."""
        contents = self._contents
        if contents.file is not None:
            contents.file.check()
        if contents.only_search is not None:
            return contents
        with self._lock:
            contents = self._contents if self._contents.is_tidy else self._contents.tidied(self.n_jobs)
            if queries != 0 and contents.is_worth_merging(contents.size if queries is None else queries):
                contents = contents.merged(contents.fixed, self.n_jobs)
            self._contents = contents
        return contents

    def _job(self, Q: Any, where: Any = None, exclude: Any = None, groups: Array | None = None) -> Job:
        """Checked queries and their selector, for any collector. Stored rows see no row of their own group."""
        table = None if Q is None else self._as_rows(Q, "Q")
        contents = self._current(None if table is None else table.shape[0])
        count = contents.size if table is None else table.shape[0]
        selector = (
            EVERY_ROW if where is None and exclude is None else selector_for(where, exclude, count, contents.issued)
        )
        if table is None:
            selector = selector.without_own(as_array(contents.numbers), groups)

        def read(chosen: slice | Array) -> Any:
            if table is None:
                return as_queries(contents.rows(chosen))
            numbers = range(count)[chosen] if isinstance(chosen, slice) else chosen
            return contents.plan.format.queries(table[chosen], "Q", numbers)

        workspace = WORKSPACE_BYTES if self.memory_limit is None else min(WORKSPACE_BYTES, self.memory_limit // 8)
        return Job(contents, read, count, selector, self.n_jobs, workspace, table is None)
