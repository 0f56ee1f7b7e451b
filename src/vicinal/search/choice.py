"""Choosing an algorithm. Work is counted, never timed, so the same data always gets the same choice."""

import math

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.rows import own_copy
from vicinal.runtime.pointers import Array
from vicinal.runtime.threads import ignore
from vicinal.search.base import Search
from vicinal.search.collectors import NOT_STORED, Nearest
from vicinal.search.distinct import Distinct, has_many_copies
from vicinal.search.scan import Scan
from vicinal.search.tree import Tree, block_cost

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
PROBES, PROBE_K = 48, 10


def build_search(
    algorithm: str, metric: Metric, points: Array, borrowed: bool, leaf_size: int | None, n_jobs: int | None
) -> Search:
    """Arrange the points for searching. If they are `borrowed`, the result keeps no reference to them."""
    if has_many_copies(points):
        return Distinct(points, lambda distinct: build_search(algorithm, metric, distinct, False, leaf_size, n_jobs))

    def tree(name: str) -> Tree:
        return Tree(name, metric, points if metric.space is metric else owned(), leaf_size, n_jobs)

    def owned() -> Array:
        return own_copy(points, n_jobs) if borrowed else points

    if algorithm == "brute":
        return Scan(metric, owned(), n_jobs)
    if algorithm != "auto":
        return tree(algorithm)
    count, width = points.shape
    if width <= 4 or count * (width + 10) <= 20_000:
        return tree("kd_tree")
    if not _tree_may_win(metric, points):
        return Scan(metric, owned(), n_jobs)
    kd_tree = tree("kd_tree")
    tree_work = _probe(kd_tree, points)
    if tree_work <= 1.5 * _scan_overhead(width):
        return kd_tree
    scan = Scan(metric, owned(), n_jobs)
    return kd_tree if tree_work <= _scan_overhead(width) + _probe(scan, points) else scan


def _scan_overhead(width: int) -> float:
    """About the nanoseconds that the scan spends on a query outside its count, beyond what a tree does."""
    return 800 + 20 * width


def _probe(search: Scan | Tree, points: Array) -> float:
    """The mean work for a query like the data."""
    queries = search.as_queries(points[np.random.default_rng(0).integers(len(points), size=PROBES)])
    nearest = Nearest.empty(PROBES, min(PROBE_K + 1, len(points)), NOT_STORED)
    return search.search_block(queries, nearest, ignore) / PROBES


def _tree_may_win(metric: Metric, points: Array) -> bool:
    """A hopeful guess from the data's intrinsic dimension, which spares building a tree that is bound to lose."""
    count, width = points.shape
    if width > 256:
        return False
    sample = metric.embed(points[np.random.default_rng(0).integers(count, size=256)])[0]
    sample = sample - sample[0]
    sample /= np.abs(sample).max() or 1
    lengths = np.einsum("ij,ij->i", sample, sample)
    squares = np.sort(lengths[:16, None] + lengths - 2 * np.einsum("ij,kj->ik", sample[:16], sample), axis=1)
    growth = np.sort((squares[:, 16] + 1e-15) / (np.abs(squares[:, 2]) + 1e-15))[8]  # of the square, for 8× the rows
    dimension = min(width, 2 * math.log(8) / math.log(max(growth, 1.01)))
    return min(count / 16, 4 + 1.5**dimension) * block_cost(width) < _scan_overhead(width) + count * (width + 32) / 400
