"""Checking what users pass in."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.metrics.base import LARGEST_VALUE, Invalid, Metric
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import kernel
from vicinal.runtime.memory import load, load_first
from vicinal.runtime.pointers import pointer, read_ahead
from vicinal.runtime.vectors import absolute, bits

MOST_COLUMNS = 2**23  # of dense rows: sums of bytes fit int32, and counts of bits fit float32
LANES = 16
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
INEXACT = "float64 cannot hold it exactly. Subtract an offset, or accept the rounding with astype(float)"
RowNumbers = range | Array  # what a block's rows are called in errors


class PackedBits:
    """Boolean rows that are packed already, as by ``numpy.packbits(rows, axis=1)``.

    Parameters
    ----------
    array : unsigned integer array of shape (n_rows, n_words)
    n_bits : int, optional
        The number of columns, if the last byte is not full.

    Examples
    --------
    >>> import numpy as np, vicinal
    >>> rows = vicinal.PackedBits(np.array([[0b11110000], [0b11000000]], np.uint8))
    >>> vicinal.Index(rows, "jaccard").query(None, 1)[0]
    array([[0.5],
           [0.5]])
    """

    def __init__(self, array: ArrayLike, n_bits: int | None = None) -> None:
        words = np.asarray(array)
        if words.dtype.kind != "u" or words.ndim != 2:
            raise ValueError(f"PackedBits takes a 2-d array of unsigned integers, not {words.ndim}-d {words.dtype}")
        self.array = np.ascontiguousarray(words).view(np.uint8)
        most = 8 * self.array.shape[1]
        self.shape = len(words), most if n_bits is None else n_bits
        if not most - 8 < self.shape[1] <= most:
            raise ValueError(
                f"n_bits must be between {most - 7} and {most} for rows of {most // 8} bytes, not {n_bits}"
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> PackedBits:
        return PackedBits(self.array[rows], self.shape[1])


def is_sparse(values: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def unwrapped(values: Any, name: str) -> Any:
    """A PyTorch tensor, on any device, as a NumPy array. A mask is refused, as converting would drop it."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: fill them in or drop their rows")
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _column_values(values: Any, column: int) -> list[Any]:
    """As the table holds them, before they are given one dtype."""
    if hasattr(values, "iloc"):
        return list(values.iloc[:, column])
    if hasattr(values, "column_names"):  # Arrow
        return list(values.column(column).to_pylist())
    return list(values[:, column]) if hasattr(values, "shape") else [row[column] for row in values]


def refuse_rounded_integers(values: Any, converted: Any, name: str) -> None:
    """A table of mixed types is converted to floats as a whole, which may round its large integers."""
    is_mixed = not isinstance(values, np.ndarray) or values.dtype.kind == "O"
    if not (is_mixed and isinstance(converted, np.ndarray) and converted.dtype == np.float64 and converted.ndim == 2):
        return
    if not converted.size or not max(np.fmax.reduce(converted, None), -np.fmin.reduce(converted, None)) >= 2**53:
        return
    for column in np.flatnonzero((np.abs(converted) >= 2**53).any(axis=0)):
        for row, value in enumerate(_column_values(values, int(column))):
            if isinstance(value, Integral) and int(value) != float(converted[row, column]):
                raise UnfitValueError(name, value, row, column, INEXACT)


def _as_array(values: Any, name: str) -> Array:
    values = unwrapped(values, name)
    try:
        table = np.asarray(values)
        if table.dtype.kind == "O":
            has_own_missing_value = hasattr(values, "iloc")
            table = np.where(values.isna(), np.nan, table) if has_own_missing_value else table
            table = table.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from error
    refuse_rounded_integers(values, table, name)
    return table


def column_names(values: Any) -> list[str] | None:
    """Those of a frame."""
    names = getattr(values, "column_names", None) or getattr(values, "columns", None)
    return None if names is None else [str(name) for name in names]


def in_order_of(names: list[str], values: Any, name: str) -> Any:
    """A frame with its columns in the given order. Columns of other names count by position."""
    given = None if type(values) is np.ndarray else column_names(values)
    if given is None or given == names or len(given) != len(names):
        return values
    if sorted(given) == sorted(set(names)):
        order = [given.index(column) for column in names]
        return values.iloc[:, order] if hasattr(values, "iloc") else values.select(names)
    if any(own != expected and own in names for own, expected in zip(given, names, strict=True)):
        raise ValueError(f"{name} has the columns {given}, which do not match {names}")
    return values


def as_table(values: Any, name: str) -> Any:
    """A two-dimensional array, sparse CSR array or `PackedBits` of real numbers, not copied if it is one already."""
    table = values
    sparse = type(values) is not np.ndarray and is_sparse(values)
    if not isinstance(values, PackedBits):
        if not sparse and (type(values) is not np.ndarray or values.dtype.kind == "O"):
            table = _as_array(values, name)
        if table.dtype.kind not in "fiub":
            found = "complex values" if table.dtype.kind == "c" else f"dtype {table.dtype}"
            raise ValueError(f"{name} must hold real numbers, but has {found}")
        if table.ndim != 2:
            hint = ": use reshape(1, -1) for one row or reshape(-1, 1) for one column" if table.ndim == 1 else ""
            raise ValueError(f"{name} must have two dimensions, rows and columns, but has shape {table.shape}{hint}")
    if table.shape[1] == 0 or (table.shape[1] > MOST_COLUMNS and not sparse):
        raise ValueError(f"{name} must have between 1 and {MOST_COLUMNS:,} columns, but has {table.shape[1]:,}")
    return table.tocsr() if sparse else table


@kernel
def all_in_range(block: Array) -> bool:
    values = pointer(block, 0)
    largest = LARGEST_VALUE if block.itemsize == 8 else LARGEST_FLOAT32
    whole = block.size & -LANES
    good = absolute(load_first(values + whole, LANES, block.size - whole)) <= largest
    for start in range(0, whole, LANES):
        read_ahead(values + start)
        good = good & (absolute(load(values + start, LANES)) <= largest)
    return bits(good) == 2**LANES - 1


def _invalid_values(values: Array, exact: Array, metric: Metric) -> Iterator[Invalid]:
    if not all_in_range(read_only(exact)):
        sizes = np.abs(exact)
        allowed = (np.isnan(exact) & metric.allows_nan) | ((sizes > LARGEST_VALUE) & metric.allows_infinity)
        yield ~(sizes <= LARGEST_VALUE) & ~allowed, f"values must be finite and at most {LARGEST_VALUE:g} in size"
    if values.itemsize > 8 or (values.itemsize == 8 and values.dtype.kind != "f" and np.abs(exact).max() >= 2**53):
        with np.errstate(invalid="ignore"):
            rounded = (exact.astype(values.dtype) != values) & ~np.isnan(exact)
        yield rounded, INEXACT
    if invalid := metric.invalid_values(exact):
        yield invalid


def exact_values(block: Any, metric: Metric, name: str, numbers: RowNumbers) -> Array:
    """A float64 copy, every value of which is exact and fit for the metric."""
    if isinstance(block, PackedBits):
        raise ValueError(f"{name} is PackedBits, which only the metrics on sets take, such as hamming and jaccard")
    values = block if isinstance(block, np.ndarray) else np.asarray(block.toarray())
    exact = values.astype(np.float64, order="C")
    for is_invalid, advice in _invalid_values(values, exact, metric) if len(exact) else ():
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise UnfitValueError(name, values[row, column], numbers[row], column, advice)
    return exact


class UnfitValueError(ValueError):
    """Takes the table's name, the value, its row and column, and advice."""

    def __str__(self) -> str:
        name, value, row, column, advice = self.args
        shown = str(value).replace("nan", "NaN").replace("inf", "infinity")
        return f"{name} has {shown} in row {row}, column {column}: {advice}"


@contextmanager
def rows_numbered_from(first: int) -> Iterator[None]:
    """Makes an error about a part of a table give the row's number in the whole."""
    try:
        yield
    except UnfitValueError as error:
        name, value, row, *rest = error.args
        raise UnfitValueError(name, value, first + row, *rest) from None


def is_count(value: Any) -> bool:
    return (type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))) and int(value) > 0


def checked_k(k: Any, rows: int | None, own_row_left_out: bool) -> int:
    if not is_count(k):
        raise ValueError(f"k must be a positive integer, not {k!r}")
    if rows is not None and k > rows - own_row_left_out:
        own = ", and each is left out of its own answer" if own_row_left_out else ""
        raise ValueError(f"k is {k}, but the index has only {rows} rows{own}")
    return int(k)


def as_radii(r: ArrayLike, count: int, can_be_negative: bool = False) -> Array:
    if type(r) is float and r >= 0:
        return np.full(count, r)
    radii = np.asarray(r)
    if radii.dtype.kind not in "fiu" or radii.shape not in ((), (count,)):
        raise ValueError(f"r must be a number, or one number for each of the {count} queries, not {r!r:.60}")
    is_valid = radii >= (-np.inf if can_be_negative else 0)
    if not is_valid.all():
        bad = np.flatnonzero(~is_valid)[0]
        where = f" for query {bad}" if radii.ndim else ""
        wanted = "a number" if can_be_negative else "zero or positive"
        raise ValueError(f"r must be {wanted}, but is {radii.flat[bad]}{where}".replace("nan", "NaN"))
    return np.full(count, radii, np.float64)
