"""DBSCAN's three steps, in bounded memory: find the core rows, link them, and attach the borders.

Ester, Kriegel, Sander and Xu, "A Density-Based Algorithm for Discovering Clusters" (1996). They grow one cluster after
another from the lowest core row that is left. So clusters are numbered by their first core rows, and a border row
belongs to the lowest that reaches it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vicinal.index.index import Index
from vicinal.index.parameters import complete_parameters
from vicinal.index.plan import Deferred
from vicinal.index.validation import is_sparse
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.hashing import first_copies
from vicinal.runtime.jit import changed
from vicinal.runtime.threads import IN_CACHE, map_blocks, split
from vicinal.search.base import Job
from vicinal.search.collectors import NO_WEIGHTS
from vicinal.search.linking import OUTSIDE, Census, Forest, Links, flood, join_listed
from vicinal.search.points import Points
from vicinal.search.radius import radius_blocks
from vicinal.search.selector import EVERY_ROW, Selector
from vicinal.search.tree.clusters import StepsInTree
from vicinal.search.tree.search import TreeSearch
from vicinal.search.wrappers.deduplicated import has_many_copies

FEW_ROWS = 500  # which are not worth arranging, or compiling an algorithm for
MOST_LISTED = 64  # neighbours of each row
LIST_BYTES = 4 * MOST_LISTED
FIRST_ROUND = 256  # queries
MANY_QUERIES = 500  # of one set
GROWTH = 3  # from one round to the next


def dbscan(X: Any, radius: float, least: int, weights: Array | None, options: dict[str, Any]) -> tuple[Array, Array]:
    """Each row's label, and whether it is a core row. `options` are for the `Index` of the rows."""
    weights = None if weights is None else _summable(weights, least)
    metric = options["metric"]
    if not isinstance(X, np.ndarray) or metric == "precomputed" or not has_many_copies(Points(X)):
        return _clusters(Index(X, copy=False, **options), radius, least, weights)
    options = options | {"metric_params": complete_parameters(metric, options["metric_params"], X)}
    Index(X, metric, metric_params=options["metric_params"], copy=False)  # so that an error names the right row
    firsts = first_copies(np.ascontiguousarray(X))
    is_first = firsts == np.arange(len(X))
    places = (np.cumsum(is_first) - 1)[firsts]
    summed = np.bincount(places, weights).astype(np.float64)
    labels, is_core = _clusters(Index(X[is_first], copy=False, **options), radius, least, summed)
    return labels[places], is_core[places]


def linked_sets(X: Array, radius: float, options: dict[str, Any]) -> Array:
    """Number the sets of rows that steps within a radius connect."""
    return dbscan(X, radius, 1, None, options)[0]


def _summable(weights: Array, least: int) -> Array:
    """Weights whose sums are exact in any order. They are rounded up, so that ten tenths make one."""
    if weights.min() >= 0:  # then more than enough is as good as enough
        weights = np.minimum(weights, least)
        largest_sum = 2.0**10 * least
    else:
        largest_sum = max(2.0**10 * least, np.abs(weights).sum())
    step = 2.0 ** (math.frexp(largest_sum)[1] - 52)
    return np.asarray(np.ceil(weights / step) * step)


def _clusters(index: Index, radius: float, least: int, weights: Array | None) -> tuple[Array, Array]:
    steps = _steps_for(index, radius)
    can_fall = weights is not None and weights.min() < 0
    totals = steps.weigh(NO_WEIGHTS if weights is None else weights, np.inf if can_fall else float(least))
    is_core = totals >= least
    if index.metric == "precomputed":
        return _flooded(index.data, radius, is_core), is_core
    labels = _numbered(steps.link(is_core))
    may_border = ~is_core
    if weights is None:
        may_border &= totals > 1  # a row is as near to itself as to any other
    if is_core.any() and may_border.any():
        labels = steps.attach(labels, may_border)
    return labels, is_core


def _steps_for(index: Index, radius: float) -> StepsInTree | _StepsByQuery:
    search = index._contents.only_search
    if isinstance(search, Deferred) and len(index) > FEW_ROWS:
        search = search.arranged(index.n_jobs)
    if isinstance(search, TreeSearch) and search.name == "kd_tree":
        return StepsInTree(search, index.data, radius, index.n_jobs)
    return _StepsByQuery(replace(index._job(None), selector=EVERY_ROW), radius)  # a row is among its own neighbours


class _StepsByQuery:
    """For any algorithm. The first step lists a few neighbours of each row, and rows with no more need no other."""

    _census: Census

    def __init__(self, job: Job, radius: float) -> None:
        self._job = job
        self._radius = radius

    def weigh(self, weights: Array, enough: float) -> Array:
        """The weight of each row's neighbours, or at least `enough` of it."""
        self._census = Census.empty(np.full(self._job.count, self._radius), weights, enough, MOST_LISTED)
        replace(self._job).fill(self._census)
        return self._census.totals

    def link(self, is_core: Array) -> Array:
        """For each core row, a number that those of its cluster share.

        A link need be found from only one end, and only between sets. So the largest set's rows are never queries, as
        in Sutton, Ben-Nun and Barak, "Optimizing Parallel Graph Connectivity Computation via Subgraph Sampling" (2018).
        """
        forest = Forest.of(is_core)
        listed = self._census.listed
        map_blocks(
            lambda rows: join_listed(forest, listed, rows.start, rows.stop), len(listed), LIST_BYTES, self._job.n_jobs
        )
        is_pending = is_core & self._census.lacks_rows()
        size = FIRST_ROUND
        while True:
            roots = forest.roots().astype(np.int64)
            largest = np.bincount(roots[is_pending], minlength=1).argmax()
            others = np.flatnonzero(is_pending & (roots != largest))
            if not len(others):
                return roots
            chosen = others[:: -(-len(others) // size)]
            for queries, selector in _outside_own_sets(chosen, roots, is_pending):
                links = Links(self._radius, forest, queries, np.arange(len(roots)))
                replace(self._job.some(queries), selector=selector).fill(links)
                is_pending[queries] = False
            size *= GROWTH

    def attach(self, labels: Array, may_border: Array) -> Array:
        """The core rows' labels, and for each border row the least of those within the radius."""
        lacks_rows = self._census.lacks_rows()
        queries = np.flatnonzero(may_border & lacks_rows)
        among_cores = replace(self._job.some(queries), selector=EVERY_ROW.only(labels != OUTSIDE))
        # Without their sign, `OUTSIDE` comes after all labels. `NO_ROW` picks the last.
        core_labels = np.append(labels, OUTSIDE).astype(np.uint32)
        borders = np.flatnonzero(may_border & ~lacks_rows)
        for block in split(len(borders), IN_CACHE // LIST_BYTES, 1):
            labels[borders[block]] = core_labels[self._census.listed[borders[block]]].min(axis=1).view(np.int32)
        for block, (offsets, _, rows) in radius_blocks(among_cores, np.full(len(queries), self._radius), False):
            is_reached = np.diff(offsets) > 0
            labels[queries[block][is_reached]] = np.minimum.reduceat(labels[rows], offsets[:-1][is_reached])
        return labels


def _outside_own_sets(chosen: Array, roots: Array, is_pending: Array) -> Iterator[tuple[Array, Selector]]:
    """A query passes over its own set's rows one by one. For many of one set, a mask lets the index do better."""
    has_many = np.bincount(roots[chosen]) >= MANY_QUERIES
    for root in np.flatnonzero(has_many):
        yield chosen[roots[chosen] == root], EVERY_ROW.only(is_pending & (roots != root))
    rest = chosen[~has_many[roots[chosen]]]
    yield rest, changed(EVERY_ROW.only(is_pending), groups=roots).hiding(roots[rest], roots[rest] + 1)


def _flooded(graph: Any, radius: float, is_core: Array) -> Array:
    """Given distances need not be symmetric, as those to the k nearest are not."""
    count = len(is_core)
    if is_sparse(graph):
        offsets, columns, distances = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data
    else:
        offsets, columns, distances = np.arange(count + 1) * count, np.empty(0, np.int32), graph.ravel()
    distances = distances if distances.dtype == np.float32 else distances.astype(np.float64, copy=False)
    labels = np.full(count, OUTSIDE)
    flood(offsets, columns, read_only(distances), radius, is_core, labels, np.empty(count + 1, np.int64))
    return labels


def _numbered(sets: Array) -> Array:
    """Number the sets by their first rows."""
    members = np.flatnonzero(sets != OUTSIDE)
    firsts = np.full(sets.max() + 2, len(sets))  # the last is for what is outside
    np.minimum.at(firsts, sets[members], members)
    held = np.flatnonzero(firsts < len(sets))
    labels = np.full(len(firsts), OUTSIDE)
    labels[held[np.argsort(firsts[held])]] = np.arange(len(held))
    return labels.take(sets)
