"""Choosing an algorithm. Work is counted, never timed, so the same data always gets the same choice."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.sparse import SparseMetric
from vicinal.metrics.unfiltered import Function, Precomputed
from vicinal.runtime.arrays import Array, own_copy
from vicinal.runtime.hashing import first_copies
from vicinal.runtime.threads import ignore
from vicinal.search.base import Search
from vicinal.search.collectors import NOT_STORED, Nearest
from vicinal.search.distinct import Distinct, has_many_copies
from vicinal.search.exhaustive import Calling, Exhaustive, Given
from vicinal.search.filters import filter_for
from vicinal.search.gpu import DeviceScan, find_device
from vicinal.search.scan import Scan
from vicinal.search.tree import Tree, block_cost

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
ALWAYS_A_TREE = 4  # columns
TOO_FEW_TO_FILTER, TOO_FEW_TO_PROBE = 64, 1000  # rows
PROBES, PROBE_K = 32, 10


def algorithms_for(metric: Metric) -> list[str]:
    return ["brute"] + ["kd_tree"] * metric.space.fits_boxes + ["ball_tree"] * metric.space.obeys_triangle


@dataclass(frozen=True)
class Options:
    algorithm: str
    leaf_size: int | None
    n_jobs: int | None
    device: str
    frugal: bool = False  # most of the rows must not be copied


def build_search(options: Options, metric: Metric, points: Any, borrowed: bool) -> Search:
    """Arrange the points for searching. If they are `borrowed`, the result keeps no reference to them."""
    algorithm, n_jobs = options.algorithm, options.n_jobs

    @cache
    def owned() -> Any:
        return own_copy(points, n_jobs) if borrowed else points

    def tree(name: str) -> Tree:
        return Tree(name, metric, points if metric.space is metric else owned(), options.leaf_size, n_jobs)

    def brute() -> Scan | Exhaustive:
        kind = filter_for(metric.space)
        return Scan(metric, kind, owned(), n_jobs) if kind else Exhaustive(metric, points, n_jobs)

    if isinstance(metric, Function):
        return Calling(metric, owned())
    if isinstance(metric, Precomputed):
        return Given(metric, owned())
    if isinstance(metric, SparseMetric):
        from vicinal.search.sparse import InvertedIndex  # scipy.sparse is slow to import

        return InvertedIndex(metric, points)
    if has_many_copies(points):
        firsts = first_copies(points)
        if not options.frugal or np.count_nonzero(np.bincount(firsts)) <= len(points) // 8:
            return Distinct(points, firsts, lambda distinct: build_search(options, metric, distinct, False))
    if options.device != "cpu":
        return DeviceScan(metric, owned(), find_device(options.device), n_jobs)
    if algorithm != "auto":
        return brute() if algorithm == "brute" else tree(algorithm)
    (count, width), trees = points.shape, algorithms_for(metric)[1:]
    if not trees or isinstance(metric, Boolean):
        return brute()
    if "kd_tree" in trees and (width <= ALWAYS_A_TREE or count * width**2 <= 25_000):
        return tree("kd_tree")
    if count <= TOO_FEW_TO_FILTER and metric.is_one_sum:
        return Exhaustive(metric, points, n_jobs)
    if count <= TOO_FEW_TO_PROBE or not _tree_may_win(metric, points):
        return brute()
    candidate = tree(trees[0])
    tree_work = _probe(candidate, points)
    if tree_work <= (1.5 if count < 20_000 else 3) * _scan_overhead(width):  # not worth a trial of the scan
        return candidate
    rival = brute()
    return candidate if tree_work <= _scan_overhead(width) + _probe(rival, points) else rival


def _scan_overhead(width: int) -> float:
    """About the nanoseconds that the scan spends on a query outside its count, beyond what a tree does."""
    return 800 + 20 * width


def _probe(search: Scan | Exhaustive | Tree, points: Array) -> float:
    """The mean work for a query like the data."""
    queries = search.as_queries(points[np.random.default_rng(0).integers(len(points), size=PROBES)])
    nearest = Nearest.empty(PROBES, min(PROBE_K + 1, len(points)), NOT_STORED)
    return search.search_block(queries, nearest, ignore) / PROBES


def _tree_may_win(metric: Metric, points: Array) -> bool:
    """A hopeful guess from the data's intrinsic dimension, which spares building a tree that is bound to lose."""
    count, width = points.shape
    if width > 256:
        return False
    size = min(max(count // 32, 256), 4096)  # a sample with few rows in each clump would take clumps for points
    sample = metric.embed(points[np.random.default_rng(0).integers(count, size=size)])[0]
    sample = sample - sample[0].astype(np.float64)
    sample /= np.abs(sample).max() or 1
    lengths = np.einsum("ij,ij->i", sample, sample)
    squares = np.sort(lengths[:16, None] + lengths - 2 * np.einsum("ij,kj->ik", sample[:16], sample), axis=1)
    growth = np.sort((squares[:, 16] + 1e-15) / (np.abs(squares[:, 2]) + 1e-15))[8]  # of the square, for 8× the rows
    dimension = min(width, 2 * math.log(8) / math.log(max(growth, 1.01)))
    return min(count / 16, 4 + 1.5**dimension) * block_cost(width) < _scan_overhead(width) + count * (width + 32) / 400
