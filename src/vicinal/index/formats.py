"""How a metric's rows are stored, and its queries read."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from vicinal.index.parameters import MetricLike, Parameters
from vicinal.index.validation import (
    PackedBits,
    RowNumbers,
    UnfitValueError,
    all_in_range,
    exact_values,
    is_sparse,
)
from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.names import canonical_name, define, needs_estimate
from vicinal.metrics.sparse import SPARSE_FORMS
from vicinal.metrics.unfiltered import Function, Precomputed
from vicinal.runtime.arrays import Array, own_copy, read_only
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, ignore, map_blocks, run, thread_count

NARROW_DTYPES = np.uint8, np.int8, np.float16, np.float32
TYPICAL_ROWS = 15  # whose median stands for the rest


@cache
def stored_dtype(dtype: np.dtype) -> type:
    """The narrowest of the kernels' dtypes that holds every value of this one."""
    return next((narrow for narrow in NARROW_DTYPES if np.can_cast(dtype, narrow)), np.float64)


def is_stored_form(table: Any) -> bool:
    """Whether kernels can read a table as it is."""
    if not isinstance(table, np.ndarray):
        return False
    return bool(table.dtype == stored_dtype(table.dtype) and table.flags.c_contiguous and table.flags.aligned)


class RowFormat:
    """This kind holds plain numbers."""

    is_dense = True
    follows_first_rows = True  # an index that starts empty decides anew, when it sees some

    def __init__(self, metric: Metric, width: int) -> None:
        self.metric = metric
        self.width = self.stored_width = width

    @property
    def can_be_sharded(self) -> bool:
        return self.is_dense and not isinstance(self.metric, Function)

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Any:
        return self.metric.canonical(exact_values(block, self.metric, name, numbers))

    def check(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> None:
        in_place = self.metric.takes_any_value and is_stored_form(table) and table.dtype != np.float16
        if in_place and table.dtype.kind != "f":
            return

        def check_block(block: slice) -> None:
            if not (in_place and all_in_range(read_only(table[block]))):
                self.queries(table[block], name, numbers[block])

        is_quick = in_place and not self.metric.allows_nan
        map_blocks(check_block, table.shape[0], 8 * self.width, n_jobs, IN_PLACE if is_quick else IN_CACHE)

    def check_stored(self, rows: Array, n_jobs: int | None) -> None:
        self.check(rows, "X", range(len(rows)), n_jobs)

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Any:
        """The rows, checked. They are copied only to convert them."""
        self.check(table, name, numbers, n_jobs)
        return self.converted(table.toarray() if is_sparse(table) else table, n_jobs)

    def owned(self, table: Any, n_jobs: int | None) -> Any:
        """A checked copy."""
        rows = self.stored(table, "X", range(table.shape[0]), n_jobs)
        return own_copy(rows, n_jobs) if isinstance(table, np.ndarray) and np.may_share_memory(rows, table) else rows

    def converted(self, table: Any, n_jobs: int | None) -> Any:
        """Rows that have been checked, as they are stored."""
        rows = table if is_stored_form(table) else np.array(table, stored_dtype(table.dtype), order="C")
        return read_only(self.metric.canonical(rows))

    def mapped(self, table: Any) -> Array:
        """Rows that were saved as they are stored, without a look at them."""
        return read_only(table) if is_stored_form(table) else self.converted(table, None)

    def joined(self, parts: Sequence[Any], n_jobs: int | None = 1) -> Any:
        """Stored rows, one part after another."""
        if len(parts) == 1:
            return read_only(parts[0])
        dtypes = {part.dtype for part in parts}
        starts = [0, *accumulate(map(len, parts))]
        dtype = parts[0].dtype if len(dtypes) == 1 else stored_dtype(np.result_type(*dtypes))
        rows = np.empty((starts[-1], self.stored_width), dtype)

        def copy(place: int, _report: Any) -> None:
            rows[starts[place] : starts[place + 1]] = parts[place]

        run(copy, range(len(parts)), thread_count(n_jobs, rows.nbytes / 10), ignore)
        return read_only(rows)

    def no_rows(self) -> Any:
        return np.empty((0, self.width))

    def as_given(self, rows: Any) -> Any:
        """Stored rows in a form that users pass in."""
        return rows


class BitRows(RowFormat):
    """Sets, packed into int32 words. Any value but zero is a member, or only 1 if `binary`."""

    follows_first_rows = False

    def __init__(self, metric: Metric, width: int, binary: bool) -> None:
        super().__init__(metric, width)
        self.stored_width = -(-width // 32)
        self._binary = binary

    def _packed(self, block: Any, name: str, numbers: RowNumbers) -> Array:
        if isinstance(block, PackedBits):
            return block.array
        if isinstance(block, np.ndarray) and block.dtype == bool:
            return np.packbits(block, axis=1)
        values = super().queries(block, name, numbers)
        for row, column in np.argwhere((values != 0) & (values != 1) & self._binary)[:1]:
            advice = "the index holds bits. To compare other values, build it on numbers"
            raise UnfitValueError(name, values[row, column], numbers[row], column, advice)
        return np.packbits(values != 0, axis=1)

    def _words(self, block: Any, name: str, numbers: RowNumbers) -> Array:
        packed = self._packed(block, name, numbers)
        words = np.zeros((len(packed), 4 * self.stored_width), np.uint8)
        words[:, : packed.shape[1]] = packed
        last_bits = (self.width - 1) % 8 + 1
        words[:, packed.shape[1] - 1] &= 0xFF00 >> last_bits & 0xFF
        return words.view(np.int32)

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Array:
        return self._words(block, name, numbers).astype(np.float64)

    def check_stored(self, rows: Array, n_jobs: int | None) -> None:
        """Any words are a set."""

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Array:
        def pack(block: slice) -> Array:
            return self._words(table[block], name, numbers[block])

        return read_only(np.concatenate([self.no_rows(), *map_blocks(pack, table.shape[0], self.width, n_jobs)]))

    def converted(self, table: Any, n_jobs: int | None) -> Array:
        return self.stored(table, "X", range(len(table)), n_jobs)

    def mapped(self, table: Any) -> Array:
        is_in_words = isinstance(table, PackedBits) and self.width % 32 == 0 and table.array.ctypes.data % 4 == 0
        return read_only(table.array.view(np.int32)) if is_in_words else self.converted(table, None)

    def no_rows(self) -> Array:
        return np.empty((0, self.stored_width), np.int32)

    def as_given(self, rows: Array) -> PackedBits:
        return PackedBits(np.ascontiguousarray(rows).view(np.uint8)[:, : -(-self.width // 8)], self.width)


class SparseRows(RowFormat):
    """CSR arrays with sorted, distinct columns. In a graph of distances a stored zero is a neighbour, so it stays."""

    is_dense = False
    follows_first_rows = False

    def __init__(self, metric: Metric, width: int, entries: float) -> None:
        super().__init__(metric, width)
        self.stored_width = max(1, round(entries))  # of a row, on average
        self._is_graph = isinstance(metric, Precomputed)

    def queries(self, block: Any, name: str, numbers: RowNumbers) -> Any:
        if not is_sparse(block):
            block = super().queries(block, name, numbers)
            if self._is_graph:
                return block
        rows = csr_array(block, copy=True)
        rows.check_format()  # kernels trust the column numbers
        rows.sum_duplicates()
        try:
            rows.data = exact_values(rows.data[None], self.metric, name, range(1))[0] if rows.nnz else np.empty(0)
        except UnfitValueError as error:
            _, value, _, entry, advice = error.args
            row = numbers[np.searchsorted(rows.indptr, entry, "right") - 1]
            raise UnfitValueError(name, value, row, rows.indices[entry], advice) from None
        if not self._is_graph:
            rows.eliminate_zeros()
        return rows

    def stored(self, table: Any, name: str, numbers: range, n_jobs: int | None) -> Any:
        if self._is_graph and not is_sparse(table):
            return super().stored(table, name, numbers, n_jobs)
        return self.queries(table, name, numbers)

    def owned(self, table: Any, n_jobs: int | None) -> Any:
        return self.queries(table, "X", range(table.shape[0]))

    def joined(self, parts: Sequence[Any], n_jobs: int | None = 1) -> Any:
        return parts[0] if len(parts) == 1 else vstack(parts, "csr")

    def no_rows(self) -> Any:
        return csr_array((0, self.width))


def row_format_for(metric: MetricLike, parameters: Parameters, table: Any, name: str) -> RowFormat:
    """The metric's definition, together with the way that it stores this table."""
    count, width = table.shape
    sparse = is_sparse(table)
    entries = table.nnz / max(count, 1) if sparse else width
    if callable(metric) or hasattr(metric, "pairwise"):
        function = Function(metric, parameters)
        return SparseRows(function, width, entries) if sparse else RowFormat(function, width)

    def centre() -> Array:
        typical = exact_values(table[:TYPICAL_ROWS], Metric(), name, range(count))
        return np.median(typical, axis=0) if count else np.zeros(width)

    known = canonical_name(metric)
    binary = known == "hamming" and (isinstance(table, PackedBits) or table.dtype == bool)
    lacks_estimate = sparse and needs_estimate(known, parameters)
    definition = Metric() if lacks_estimate else define("matching" if binary else known, parameters, width, centre)
    if isinstance(definition, Precomputed):
        return SparseRows(definition, width, entries)
    if not sparse:
        return BitRows(definition, width, binary) if isinstance(definition, Boolean) else RowFormat(definition, width)
    if type(definition) not in SPARSE_FORMS:
        raise ValueError(
            f"The metric {metric!r} does not take sparse {name}. Use cosine, euclidean, sqeuclidean, manhattan, "
            f"inner_product or jaccard, or pass {name}.toarray()"
        )
    return SparseRows(SPARSE_FORMS[type(definition)], width, entries)
