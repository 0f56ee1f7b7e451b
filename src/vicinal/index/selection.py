"""From `where` and `exclude`, as users give them, to a selector."""

from typing import Any

import numpy as np

from vicinal.index.validation import is_sparse, unwrapped
from vicinal.runtime.arrays import Array
from vicinal.search.selector import EVERY_ROW, Selector


def row_numbers(values: Any, issued: int, name: str) -> Array:
    """Numbers that an index has given out, as a flat array. A mask stands for the rows where it is true."""
    values = np.asarray(sorted(values) if isinstance(values, set | frozenset) else unwrapped(values, name))
    if values.dtype == bool:
        return np.flatnonzero(row_mask(values, issued, name))
    if values.ndim > 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must hold row numbers or booleans in one dimension, not {values.ndim}-d {values.dtype}"
        )
    numbers = values.astype(np.int64).ravel()
    if len(numbers) and not 0 <= numbers.min() <= numbers.max() < issued:
        bad = numbers[(numbers < 0) | (numbers >= issued)][0]
        raise ValueError(f"{name} names row {bad}, but row numbers run from 0 to {issued - 1}")
    return numbers


def row_mask(values: Any, issued: int, name: str) -> Array:
    """A boolean for each row number."""
    given = np.asarray(unwrapped(values, name))
    if given.dtype == bool:
        if given.shape != (issued,):
            raise ValueError(
                f"{name} must have a boolean for each of the {issued} row numbers, removed rows included, "
                f"but has shape {given.shape}"
            )
        return given.copy()
    mask = np.zeros(issued, bool)
    numbers = row_numbers(values, issued, name)
    if len(numbers) == issued > 2 and numbers.max() <= 1:
        raise ValueError(
            f"{name} holds only zeros and ones, which could be rows or a mask. Use astype(bool) for a mask"
        )
    mask[numbers] = True
    return mask


def _excluded(exclude: Any, queries: int, issued: int) -> tuple[Array, Array]:
    """Offsets for the queries, and their rows in rising order."""
    if is_sparse(exclude):
        if exclude.ndim != 2 or exclude.shape[0] != queries or exclude.shape[1] > issued:
            raise ValueError(f"exclude must have shape ({queries}, {issued}), queries by rows, not {exclude.shape}")
        matrix = exclude.tocsr(copy=True)
        if matrix.dtype == bool:
            matrix.eliminate_zeros()
        matrix.check_format()
        matrix.sort_indices()
        return matrix.indptr, matrix.indices
    if not hasattr(exclude, "__len__") or len(exclude) != queries:
        raise ValueError(f"exclude must be a sparse matrix, or hold row numbers for each of the {queries} queries")
    lists = [np.sort(row_numbers(rows, issued, "exclude")) for rows in unwrapped(exclude, "exclude")]
    return np.cumsum([0, *map(len, lists)]), np.concatenate([np.empty(0, np.int64), *lists])


def selector_for(where: Any, exclude: Any, queries: int, issued: int) -> Selector:
    selector = EVERY_ROW
    if where is not None:
        selector = selector.only(row_mask(where, issued, "where"))
    if exclude is not None:
        selector = selector.excluding(*_excluded(exclude, queries, issued))
    return selector
