"""How rows are arranged for searching: by which algorithm, when, and in which shards.

No arrangement changes an answer. So unless a tree is asked for, rows are searched directly at first, and arranged once
that has cost as much as arranging them would. No job then takes more than about twice as long as it had to.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from vicinal.index.formats import BitRows, RowFormat, is_stored_form, stored_dtype
from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.norms import Euclidean, Manhattan
from vicinal.metrics.products import InnerProduct
from vicinal.metrics.sparse import SparseMetric
from vicinal.metrics.unfiltered import Function, NanEuclidean, Precomputed
from vicinal.runtime.arrays import Array, own_copy, read_only
from vicinal.runtime.hashing import first_copies
from vicinal.runtime.threads import Lock, ignore, split
from vicinal.search import costs
from vicinal.search.base import Block, Job, Search, as_queries
from vicinal.search.collectors import Collector, Nearest
from vicinal.search.direct import CallableSearch, DirectSearch, PrecomputedSearch, direct_work
from vicinal.search.points import Points
from vicinal.search.scan.filters import filter_for
from vicinal.search.scan.gpu import DeviceScan, find_device
from vicinal.search.scan.search import Scan
from vicinal.search.selector import EVERY_ROW
from vicinal.search.tree.search import TreeSearch
from vicinal.search.wrappers.deduplicated import Copies, Deduplicated, has_many_copies
from vicinal.search.wrappers.sharded import Shard
lazy from vicinal.search.sparse import InvertedIndex

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
ALWAYS_A_TREE = 4  # columns
TINY = 25_000  # rows × columns²: so few that a tree's quick calls decide
TOO_FEW_TO_FILTER = 64  # rows
TOO_FEW_TO_PROBE = 1000
WIDEST_TREE = 256  # columns
PROBES = 32
PROBE_K = 10
SHIPPED_SPACES = Euclidean, Manhattan, InnerProduct, NanEuclidean  # a package carries the kernels that search in them
WORTH_COMPILING = 1e8  # nanoseconds. Compiling takes far longer, but only once, and every process loses this again
_LOST_IN_SPACE: dict[type, float] = defaultdict(float)  # by all of this process's direct searches

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
SMALLEST_LIMIT = 10**6
BUILD_BYTES = 80  # for each row, while a shard is being built
KEPT_SHARDS = 16
KEPT_ROWS = 2**15, 2**24  # the fewest and the most in one of them
STREAMED_BYTES = 2**27  # larger shards are no faster
MOST_ROWS = 2**31 - 2**20  # in one search: row numbers are int32 inside kernels, with room for padding


def algorithms_for(metric: Metric) -> list[str]:
    return ["brute"] + ["kd_tree"] * metric.space.fits_boxes + ["ball_tree"] * metric.space.obeys_triangle


def limit_in_bytes(limit: Any) -> int | None:
    if limit is None:
        return None
    parts = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]i?)?b?", limit.strip().lower()) if isinstance(limit, str) else None
    size = float(parts[1]) * UNITS[parts[2] or ""] if parts else limit
    if not isinstance(size, Real) or not SMALLEST_LIMIT <= float(size) < np.inf:
        raise ValueError(f'memory_limit must be at least 1 MB, in bytes or as text such as "2GB", not {limit!r}')
    return int(float(size))


@dataclass(frozen=True)
class Plan:
    format: RowFormat
    algorithm: str
    leaf_size: int | None
    device: str
    frugal: bool = False  # most of the rows must not be copied
    unchecked: bool = False  # the rows are the user's, or a file's, and may hold anything by the time they are arranged

    @property
    def metric(self) -> Metric:
        return self.format.metric

    @property
    def is_eager(self) -> bool:
        return self.algorithm in ("kd_tree", "ball_tree") or self.device != "cpu"

    def check_size(self, count: int) -> None:
        if count > MOST_ROWS:
            raise ValueError(f"X has {count:,} rows. More than {MOST_ROWS:,} need a memory map or a memory_limit")

    def first_search(self, rows: Any, borrowed: bool, n_jobs: int | None) -> Search:
        """For the rows that an index starts with. If they are `borrowed`, the result keeps no reference to them."""
        is_copied_anyway = self.is_eager and self.device == "cpu" and self.metric.space is self.metric
        points = Points(own_copy(rows, n_jobs) if borrowed and not is_copied_anyway else rows)
        return replace(self, unchecked=False).build(points, n_jobs) if self.is_eager else self.deferred(points)

    def deferred(self, points: Points) -> Search:
        if isinstance(self.metric, Function):
            return CallableSearch(self.metric, points)
        if isinstance(self.metric, Precomputed):
            return PrecomputedSearch(self.metric, points)
        if isinstance(self.metric, SparseMetric):
            return InvertedIndex(self.metric, points.array if points.picks is None else points[:])
        return Deferred(self, points)

    def build(self, points: Points, n_jobs: int | None) -> Search:
        if self.unchecked and points.picks is None:
            self.format.check_stored(points.array, n_jobs)
        if not has_many_copies(points):
            return self._build_distinct(points, n_jobs)
        copies = Copies.of(first_copies(points[:]))
        distinct = points.some(copies.firsts())
        if not self.frugal:  # then the copies' memory is freed
            distinct = Points(read_only(distinct[:]))
        return Deduplicated(copies, self._build_distinct(distinct, n_jobs))

    def _build_distinct(self, points: Points, n_jobs: int | None) -> Search:
        if self.device != "cpu":
            return DeviceScan(self.metric, points, find_device(self.device), n_jobs)
        algorithm = self.algorithm_for(len(points))
        if algorithm == "auto" and not _tree_may_win(self.metric, points):
            algorithm = "brute"
        if algorithm == "brute":
            return self._brute(points, n_jobs)
        name = algorithms_for(self.metric)[1] if algorithm == "auto" else algorithm
        tree = TreeSearch.build(name, self.metric, points, self.leaf_size, n_jobs)
        if algorithm != "auto":
            return tree
        tree_work = _probe(tree, points)
        overhead = costs.scan_overhead(points.width)
        if tree_work <= (1.5 if len(points) < 20_000 else 3) * overhead:  # not worth a trial of the scan
            return tree
        rival = self._brute(points, n_jobs)
        return tree if tree_work <= overhead + _probe(rival, points) else rival

    def _brute(self, points: Points, n_jobs: int | None) -> Search:
        is_small = len(points) <= TOO_FEW_TO_FILTER and self.metric.is_one_sum and self.algorithm == "auto"
        if is_small or filter_for(self.metric.space) is None:
            return DirectSearch(self.metric, points)
        return Scan.build(self.metric, points, n_jobs)

    def algorithm_for(self, count: int) -> str:
        """What the shape of the rows decides. "auto" is left if it takes a look at their values."""
        width = self.format.width
        trees = algorithms_for(self.metric)[1:]
        if self.algorithm != "auto":
            return self.algorithm
        if not trees or isinstance(self.metric, Boolean) or self.device != "cpu":
            return "brute"
        if "kd_tree" in trees and (width <= ALWAYS_A_TREE or count * width**2 <= TINY):
            return "kd_tree"
        # A tree holds a copy of the rows, which only a narrow table can afford if it is mapped.
        return "brute" if count <= TOO_FEW_TO_PROBE or width > WIDEST_TREE or self.frugal else "auto"

    def is_worth_compiling(self) -> bool:
        """A small job under a rare metric is over long before a tree or a scan would have been compiled for it."""
        space = type(self.metric.space)
        return space in SHIPPED_SPACES or self.algorithm != "auto" or _LOST_IN_SPACE[space] > WORTH_COMPILING

    def build_cost(self, count: int) -> float:
        width = self.format.stored_width
        algorithm = self.algorithm_for(count)
        return costs.scan_build(count, width) if algorithm in ("brute", "auto") else costs.tree_build(count, width)

    def query_cost(self, count: int) -> float:
        """Once the rows are arranged, if they have no structure."""
        width = self.format.stored_width
        algorithm = self.algorithm_for(count)
        in_tree = costs.tree_blocks(count, width) * costs.tree_block(width) * self.metric.space.effort
        if algorithm not in ("brute", "auto"):
            return in_tree
        if filter_for(self.metric.space) is None:
            return count * costs.block_pair(self.metric, width) / (2 if algorithm == "auto" else 1)
        in_scan = costs.scan_query(count, width)
        return min(in_scan, in_tree) if algorithm == "auto" else in_scan

    def is_better_apart(self, search: Search, job: Job) -> bool:
        """Whether to search only the rows that a job's mask keeps, and not all rows through the mask."""
        if isinstance(self.metric, Precomputed) or isinstance(search, Streamed):
            return False
        kept = math.ceil(job.selector.share() * search.size)
        width = self.format.stored_width
        fetched = kept * costs.fetching(width * 4) + search.size * costs.MASK_ROW
        apart = fetched + self.build_cost(kept) + job.count * self.query_cost(kept)
        if self.format.is_dense:
            apart = min(apart, fetched + direct_work(self.metric, kept, width, job))
        return apart < search.masked_work(job) and not (self.frugal and 8 * kept > search.size)

    def shards_within(self, table: Array, limit: int | None, n_jobs: int | None) -> tuple[Shard, ...]:
        """For checked rows that must not be copied. Shards are kept if they fit, or else made for each job."""
        count, width = table.shape
        plan = replace(self, frugal=True, unchecked=False)
        plan = replace(plan, algorithm=plan.algorithm_for(count))
        would_copy = False
        if isinstance(self.format, BitRows):
            row_bytes = width // 4 + 20
        elif plan.algorithm != "brute":
            row_bytes = 24 * width + 20
        else:
            would_copy = not is_stored_form(table)
            row_bytes = width + 16 + 2 * np.dtype(stored_dtype(table.dtype)).itemsize * width * would_copy
        if not would_copy and (limit is None or count * (row_bytes + BUILD_BYTES / KEPT_SHARDS) <= limit // 2):
            rows = int(np.clip(-(-count // KEPT_SHARDS), *KEPT_ROWS)) if plan.algorithm == "brute" else MOST_ROWS
            spans = split(count, rows, 1)
            searches = [plan.first_search(self.format.converted(table[span], n_jobs), False, n_jobs) for span in spans]
        else:
            shard_bytes = min(STREAMED_BYTES, limit // 3) if limit else STREAMED_BYTES
            spans = split(count, shard_bytes // (row_bytes + BUILD_BYTES), 1)
            searches = [Streamed(plan, table[span]) for span in spans]
        return tuple(Shard(search, range(count)[span]) for search, span in zip(searches, spans, strict=True))


class Deferred(Search):
    """Searches its rows directly, until arranging them would have paid."""

    def __init__(self, plan: Plan, points: Points) -> None:
        self.metric = plan.metric
        self.size = len(points)
        self.current: Search = DirectSearch(plan.metric, points)
        self._plan: Plan | None = plan  # until it is carried out
        self._lost = 0.0  # nanoseconds, by not having arranged them
        self._lock = Lock()

    def arranged(self, n_jobs: int | None) -> Search:
        with self._lock:
            if self._plan is not None and isinstance(self.current, DirectSearch):
                self.current = self._plan.build(self.current.points, n_jobs)
            self._plan = None
        return self.current

    def rows(self, chosen: slice | Array) -> Any:
        return self.current.rows(chosen)

    def some_points(self, chosen: Array) -> Points:
        return self.current.some_points(chosen)

    def cost(self, collector: Collector) -> float:
        return self.current.cost(collector)

    def masked_work(self, job: Job) -> float:
        plan = self._plan
        if plan is None:
            return self.current.masked_work(job)
        return min(self._direct_work(plan, job), plan.build_cost(self.size) + job.count * plan.query_cost(self.size))

    def _direct_work(self, plan: Plan, job: Job) -> float:
        return direct_work(self.metric, self.size, plan.format.stored_width, job)

    def search(self, job: Job) -> None:
        plan = self._plan
        if plan is not None:
            lost = max(0, self._direct_work(plan, job) - job.count * plan.query_cost(self.size))
            self._lost += lost
            _LOST_IN_SPACE[type(self.metric.space)] += lost
            if self._lost > plan.build_cost(self.size) and plan.is_worth_compiling():
                self.arranged(job.n_jobs)
        self.current.search(job)


class Streamed(Search):
    """Rows that are read, and arranged if that pays, anew for each batch of queries."""

    def __init__(self, plan: Plan, table: Array) -> None:
        self.name = plan.algorithm
        self.metric = plan.metric
        self.size = len(table)
        self._plan = plan
        self._table = table

    def rows(self, chosen: slice | Array) -> Array:
        return self._plan.format.converted(self._table[chosen], None)

    def search(self, job: Job) -> None:
        rows = self._plan.format.converted(self._table, job.n_jobs)
        self._plan.first_search(rows, False, job.n_jobs).search(job)


def _probe(search: Search, points: Points) -> float:
    """The mean work for a query like the data."""
    queries = as_queries(points[np.random.default_rng(0).integers(len(points), size=PROBES)])
    nearest = Nearest.empty(PROBES, min(PROBE_K + 1, len(points)))
    return search.search_block(Block(queries, np.arange(PROBES), nearest, EVERY_ROW, ignore)) / PROBES


def _tree_may_win(metric: Metric, points: Points) -> bool:
    """A hopeful guess from the data's intrinsic dimension, which spares building a tree that is bound to lose."""
    count = len(points)
    width = points.width
    size = min(max(count // 32, 256), 4096)  # a sample with few rows in each clump would take clumps for points
    sample = metric.embed(points[np.random.default_rng(0).integers(count, size=size)])[0]
    sample = sample - sample[0].astype(np.float64)
    sample /= np.abs(sample).max() or 1
    lengths = np.einsum("ij,ij->i", sample, sample)
    squares = np.sort(lengths[:16, None] + lengths - 2 * np.einsum("ij,kj->ik", sample[:16], sample), axis=1)
    growth = np.sort((squares[:, 16] + 1e-15) / (np.abs(squares[:, 2]) + 1e-15))[8]  # of the square, for 8× the rows
    dimension = min(width, 2 * math.log(8) / math.log(max(growth, 1.01)))
    in_tree = costs.tree_blocks(count, dimension) * costs.tree_block(width)
    for_each_row = 1.5 * costs.scan_row(width / 4) if filter_for(metric.space) else costs.block_pair(metric, width)
    return in_tree < costs.scan_overhead(width) + count * for_each_row
