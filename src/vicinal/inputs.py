"""Checking what users pass in, and converting it to what kernels read."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.metrics.base import LARGEST_VALUE, Metric
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import kernel
from vicinal.runtime.memory import load_first
from vicinal.runtime.pointers import pointer, read_ahead
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, map_blocks
from vicinal.runtime.vectors import absolute, bits, convert

MOST_COLUMNS = 2**23  # of dense rows: sums of bytes fit int32, and counts of bits fit float32
MOST_ROWS = 2**31 - 2**20  # row numbers are int32 inside kernels, with room for padding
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

    def __getitem__(self, rows: slice | Array) -> "PackedBits":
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


def _as_array(values: Any, name: str) -> Array:
    values = unwrapped(values, name)
    try:
        table = np.asarray(values)
        numbers = table.astype(np.float64) if table.dtype.kind == "O" else table
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from error
    if numbers is not table and numbers.ndim == 2:
        for row, column in np.argwhere(np.abs(numbers) >= 2**53):
            if isinstance(table[row, column], int) and table[row, column] != float(numbers[row, column]):
                raise UnfitValueError(name, table[row, column], row, column, INEXACT)
    return numbers


def as_table(values: Any, name: str) -> Any:
    """A two-dimensional array, sparse CSR array or `PackedBits` of real numbers, not copied if it is one already."""
    table, sparse = values, type(values) is not np.ndarray and is_sparse(values)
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
def _all_in_range(block: Array) -> bool:
    values, good = pointer(block, 0), 0xFFFF
    for start in range(0, block.size, 16):
        read_ahead(values + start)
        good &= bits(absolute(convert(load_first(values + start, 16, block.size - start), np.float64)) <= LARGEST_VALUE)
    return good == 0xFFFF


class _Unfit(Exception):
    """Carries a value's position in its block to where the block's row numbers are known."""


def _refuse(bad: Array, advice: str) -> None:
    if bad.any():
        raise _Unfit(*np.argwhere(bad)[0], advice)


def _exact(block: Array, metric: Metric) -> Array:
    """A float64 copy, every value of which is exact and fit for the metric."""
    exact = block.astype(np.float64, order="C")
    if not _all_in_range(read_only(exact)):
        allowed = (np.isnan(exact) & metric.allows_nan) | ((np.abs(exact) > LARGEST_VALUE) & metric.allows_infinity)
        _refuse(
            ~(np.abs(exact) <= LARGEST_VALUE) & ~allowed, f"values must be finite and at most {LARGEST_VALUE:g} in size"
        )
    if block.itemsize > 8 or (block.itemsize == 8 and block.dtype.kind != "f" and np.abs(exact).max() >= 2**53):
        with np.errstate(invalid="ignore"):
            rounded = (exact.astype(block.dtype) != block) & ~np.isnan(exact)
        _refuse(rounded, INEXACT)
    if fault := metric.fault(exact):
        _refuse(*fault)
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


def _dense(block: Any, name: str) -> Array:
    if type(block) is np.ndarray:
        return block
    if isinstance(block, PackedBits):
        raise ValueError(f"{name} is PackedBits, which only the metrics on sets take, such as hamming and jaccard")
    return np.asarray(block.toarray())


def stored_dtype(dtype: np.dtype) -> type:
    """The narrowest of the kernels' dtypes that holds every value of this one."""
    return next((narrow for narrow in (np.uint8, np.float32) if np.can_cast(dtype, narrow)), np.float64)


def is_stored_form(table: Any) -> bool:
    """Whether kernels can read a table as it is."""
    return (
        isinstance(table, np.ndarray)
        and table.dtype == stored_dtype(table.dtype)
        and table.flags.c_contiguous
        and table.flags.aligned
    )


class Dense:
    """How a metric's rows are stored and its queries read. This kind holds plain numbers."""

    def __init__(self, metric: Metric, width: int) -> None:
        self.metric, self.width = metric, width

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Any:
        values = _dense(block, name)
        try:
            return _exact(values, self.metric)
        except _Unfit as unfit:
            row, column, advice = unfit.args
            raise UnfitValueError(name, values[row, column], numbers[row], column, advice) from None

    def check(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> None:
        in_place = self.metric.takes_any_value and not self.metric.allows_nan and is_stored_form(table)

        def check_block(block: slice) -> None:
            if not (in_place and _all_in_range(read_only(table[block]))):
                self.queries(table[block], name, numbers[block])

        map_blocks(check_block, table.shape[0], 8 * self.width, n_jobs, IN_PLACE if in_place else IN_CACHE)

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Any:
        """The rows, checked. They are copied only to convert them."""
        self.check(table, name, numbers, n_jobs)
        return self.converted(table, n_jobs)

    def converted(self, table: Any, n_jobs: int | None) -> Any:
        """Rows that have been checked, as they are stored."""
        return read_only(np.require(table, stored_dtype(table.dtype), ["C", "A"]))

    def as_given(self, rows: Any) -> Any:
        """Stored rows in a form that users pass in."""
        return rows


class Bits(Dense):
    """Sets, packed into int32 words. Any value but zero is a member, or only 1 if `binary`."""

    def __init__(self, metric: Metric, width: int, binary: bool) -> None:
        super().__init__(metric, width)
        self._binary = binary

    def _words(self, block: Any, name: str, numbers: RowNumbers) -> Array:
        if isinstance(block, PackedBits):
            packed = block.array
        else:
            values = _dense(block, name)
            if values.dtype != bool:
                values = super().queries(values, name, numbers)
                for row, column in np.argwhere((values != 0) & (values != 1) & self._binary)[:1]:
                    advice = "the index holds bits. To compare other values, build it on numbers"
                    raise UnfitValueError(name, values[row, column], numbers[row], column, advice)
            packed = np.packbits(values.astype(bool, copy=False), axis=1)
        words = np.zeros((len(packed), -(-self.width // 32) * 4), np.uint8)
        words[:, : packed.shape[1]] = packed
        words[:, packed.shape[1] - 1] &= 0xFF00 >> ((self.width - 1) % 8 + 1) & 0xFF
        return words.view(np.int32)

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Array:
        return self._words(block, name, numbers).astype(np.float64)

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Array:
        parts = map_blocks(
            lambda block: self._words(table[block], name, numbers[block]), len(table), self.width, n_jobs
        )
        return read_only(np.concatenate(parts))

    def converted(self, table: Any, n_jobs: int | None) -> Array:
        return self.stored(table, "X", range(len(table)), n_jobs)

    def as_given(self, rows: Array) -> PackedBits:
        return PackedBits(np.ascontiguousarray(rows).view(np.uint8)[:, : -(-self.width // 8)], self.width)


class Sparse(Dense):
    """CSR arrays with sorted, distinct columns. In a graph of distances a stored zero is a neighbour, so it stays."""

    def __init__(self, metric: Metric, width: int, is_graph: bool) -> None:
        super().__init__(metric, width)
        self._is_graph = is_graph

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Any:
        from scipy.sparse import csr_array

        if not is_sparse(block):
            block = super().queries(block, name, numbers)
            if self._is_graph:
                return block
        rows = csr_array(block, copy=True)
        rows.check_format()  # kernels trust the column numbers
        rows.sum_duplicates()
        try:
            rows.data = _exact(rows.data[None], self.metric)[0] if rows.nnz else np.empty(0)
        except _Unfit as unfit:
            _, entry, advice = unfit.args
            row = numbers[np.searchsorted(rows.indptr, entry, "right") - 1]
            raise UnfitValueError(name, rows.data[entry], row, rows.indices[entry], advice) from None
        if not self._is_graph:
            rows.eliminate_zeros()
        return rows

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Any:
        return self.queries(table, name, numbers) if is_sparse(table) else super().stored(table, name, numbers, n_jobs)
