"""Groups of rows that must stay on one side of a split, and neighbours from outside a row's group."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vicinal.estimators.neighbors import PartialIndex
from vicinal.index import Index
from vicinal.inputs import PackedBits
from vicinal.runtime.arrays import Array
from vicinal.runtime.hashing import first_copies
from vicinal.search.results import first_k


def _equal_rows(X: Any) -> Array:
    """For each row, the first row that equals it."""
    if not sparse.issparse(X):
        return first_copies(X.array if isinstance(X, PackedBits) else np.asarray(X, np.float64) + 0.0)  # −0 becomes 0
    rows, firsts = sparse.csr_array(X, copy=True), dict[bytes, int]()
    rows.sum_duplicates()
    rows.eliminate_zeros()
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
    return np.array(
        [
            firsts.setdefault(rows.indices[span].tobytes() + rows.data[span].tobytes(), row)
            for row, span in enumerate(spans)
        ]
    )


def group_numbers(X: Any, groups: ArrayLike | None, join_equal_rows: bool) -> Array:
    """Number the groups from 0. Given groups that hold equal rows merge, if those are to be joined."""
    count = X.shape[0]
    if groups is not None and np.shape(groups) != (count,):
        raise ValueError(f"groups must have one label for each of the {count} rows, but has shape {np.shape(groups)}")
    try:
        numbers = np.arange(count) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    except TypeError as error:
        raise ValueError("groups must be all numbers or all text, with none of them missing") from error
    if not join_equal_rows:
        return numbers
    links = sparse.coo_array((np.ones(count), (numbers, numbers[_equal_rows(X)])), (numbers.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][numbers], np.int64)


def deal_folds(groups: Array, labels: Array, folds: int, random: np.random.Generator) -> Array:
    """Each row's fold. Whole groups are dealt in turn, class by class and largest first, so that folds are alike."""
    _, firsts, places, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(sizes)), -sizes, labels[firsts]))
    return (np.argsort(order) % folds)[places]


def nearest_outside_group(index: Index, groups: Array, k: int) -> tuple[Array, Array]:
    """For each stored row, the k nearest rows of other groups."""
    count, sizes = len(groups), np.bincount(groups)
    if sizes.max() == 1:
        return index.query(None, k)
    data, distances, rows = index.data, np.empty((count, k)), np.empty((count, k), np.int64)
    # A small group is simply asked past. For a large one it is cheaper to index the other rows.
    large = sizes > max(64, 2 * math.isqrt(count))
    bands = np.where(large, -1, np.ceil(np.log2(np.maximum(sizes, 1)))).astype(int)[groups]
    for band in np.unique(bands[bands >= 0]):
        members = np.flatnonzero(bands == band)
        for block, some_distances, some_rows in index.query_blocks(data[members], min(k + 2**band, count)):
            outside = groups[some_rows] != groups[members[block], None]
            distances[members[block]], rows[members[block]] = first_k(some_distances, some_rows, outside, k)
    build = partial(
        Index, metric=index.metric, metric_params=index.metric_params, n_jobs=index.n_jobs, device=index.device
    )
    for group in np.flatnonzero(large):
        others = PartialIndex(data, np.flatnonzero(groups != group), index.metric == "precomputed", build)
        members = np.flatnonzero(groups == group)
        distances[members], rows[members] = others.query(data[members], k)
    return distances, rows
