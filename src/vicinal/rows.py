"""Checking the arrays that users pass in."""

from typing import Any

import numpy as np

from vicinal.runtime.jit import kernel
from vicinal.runtime.memory import load_first
from vicinal.runtime.pointers import Array, pointer
from vicinal.runtime.threads import map_blocks
from vicinal.runtime.vectors import absolute, bits

LARGEST_VALUE = 1e150  # with MOST_COLUMNS, no sum of squares overflows
MOST_COLUMNS = 2**24
MOST_ROWS = 2**31 - 2**20  # row numbers are int32 inside kernels, with room for padding
RowNumbers = range | Array  # what a block's rows are called in errors


def as_table(values: Any, name: str) -> Array:
    """A two-dimensional array of real numbers, not copied if it is one already."""
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: fill them in or drop their rows")
    try:
        table = np.asarray(values)
        if table.dtype.kind == "O":
            table = table.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from error
    if table.dtype.kind not in "fiub":
        found = "complex values" if table.dtype.kind == "c" else f"dtype {table.dtype}"
        raise ValueError(f"{name} must hold real numbers, but has {found}")
    if table.ndim != 2:
        hint = ": use reshape(1, -1) for one row or reshape(-1, 1) for one column" if table.ndim == 1 else ""
        raise ValueError(f"{name} must have two dimensions, rows and columns, but has shape {table.shape}{hint}")
    if not 0 < table.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} must have between 1 and {MOST_COLUMNS:,} columns, but has {table.shape[1]:,}")
    return table


@kernel
def _all_in_range(block: Array) -> bool:
    values, good = pointer(block, 0), 0xFFFF
    for start in range(0, block.size, 16):
        good &= bits(absolute(load_first(values + start, 16, block.size - start)) <= LARGEST_VALUE)
    return good == 0xFFFF


def _refuse(bad: Array, block: Array, name: str, numbers: RowNumbers, advice: str) -> None:
    row, column = np.argwhere(bad)[0]
    value = block[row, column]
    shown = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else str(value)
    raise ValueError(f"{name} has {shown} in row {numbers[row]}, column {column}: {advice}")


def as_float64(block: Array, name: str, numbers: RowNumbers) -> Array:
    """A float64 copy of some rows, every value of which is exact and in range."""
    exact = block.astype(np.float64, order="C")
    if not _all_in_range(exact):
        advice = f"values must be finite and at most {LARGEST_VALUE:g} in size"
        _refuse(~(np.abs(exact) <= LARGEST_VALUE), block, name, numbers, advice)
    if block.itemsize > 8 or (block.itemsize == 8 and block.dtype.kind != "f" and np.abs(exact).max() >= 2**53):
        with np.errstate(invalid="ignore"):
            rounded = exact.astype(block.dtype) != block
        if rounded.any():
            advice = "float64 cannot hold it exactly. Subtract an offset, or accept the rounding with astype(float)"
            _refuse(rounded, block, name, numbers, advice)
    return exact


def check_values(block: Array, name: str, numbers: RowNumbers) -> None:
    if block.dtype.kind != "f" or block.itemsize > 8 or not _in_range(block):
        as_float64(block, name, numbers)


def _in_range(block: Array) -> bool:
    return -LARGEST_VALUE <= float(block.min()) <= float(block.max()) <= LARGEST_VALUE


def stored_dtype(dtype: np.dtype) -> type:
    """The narrowest of the kernels' dtypes that holds every value of this one."""
    return next((narrow for narrow in (np.uint8, np.float32) if np.can_cast(dtype, narrow)), np.float64)


def read_only(array: Array) -> Array:
    """A view that cannot be written. Kernels then compile once for arrays that users own and arrays that they map."""
    view = array.view()
    view.flags.writeable = False
    return view


def checked_rows(table: Array, name: str, n_jobs: int | None) -> Array:
    """The table's rows, checked, in a dtype and layout that kernels read. They are copied only to convert them."""
    dtype = stored_dtype(table.dtype)
    if table.dtype.kind == "f" or table.itemsize >= 8:
        map_blocks(
            lambda block: check_values(table[block], name, range(len(table))[block]),
            len(table),
            4 * table.shape[1],
            n_jobs,
        )
    return read_only(np.require(table, dtype, "CA"))


def own_copy(rows: Array, n_jobs: int | None) -> Array:
    copy = np.empty_like(rows)
    map_blocks(lambda block: np.copyto(copy[block], rows[block]), len(rows), rows[:1].nbytes, n_jobs)
    return read_only(copy)
