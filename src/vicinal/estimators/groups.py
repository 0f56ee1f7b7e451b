"""Groups of rows that must stay on one side of a split."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from vicinal.index.validation import PackedBits
from vicinal.runtime.arrays import Array
from vicinal.runtime.hashing import first_copies


def equal_rows(X: Any) -> Array:
    """For each row, the first row that equals it."""
    if not sparse.issparse(X):
        return first_copies(X.array if isinstance(X, PackedBits) else np.asarray(X, np.float64) + 0.0)  # −0 becomes 0
    rows, firsts = sparse.csr_array(X, copy=True), dict[bytes, int]()
    rows.sum_duplicates()
    rows.eliminate_zeros()
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:], strict=True)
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
    links = sparse.coo_array((np.ones(count), (numbers, numbers[equal_rows(X)])), (numbers.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][numbers], np.int64)


def canonical_order(X: Array, y: Array, groups: Array | None) -> Array:
    """An order of the rows that depends only on what they hold."""
    rows = np.ascontiguousarray(np.column_stack([X, y] if groups is None else [X, y, groups]), np.float64)
    return np.argsort(rows.view(f"V{rows[0].nbytes}").ravel(), kind="stable")


def deal_folds(groups: Array, labels: Array, folds: int, random: np.random.Generator) -> Array:
    """Each row's fold. Whole groups are dealt in turn, class by class and largest first, so that folds are alike."""
    _, firsts, places, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(sizes)), -sizes, labels[firsts]))
    return (np.argsort(order) % folds)[places]
