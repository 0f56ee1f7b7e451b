"""Which rows each query may see. One record serves every way of saying so, so that kernels compile only once."""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import changed, inline, record, subroutine
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import Vector
from vicinal.search.candidates import Candidates
from vicinal.search.merging import Numbers, picked

_NONE = np.empty(0, np.int64)
_NO_SPANS = np.empty((0, 2), np.int64)


@record
class Selector:
    """An empty field hides nothing. A span is a pair (start, stop)."""

    visible: Array  # for each row, whether any query may see it
    groups: Array  # for each row, its group
    hidden: Array  # for each query, a span of rows that it may not see; or of groups, if there are any
    listed: Array  # for each query, its span of `excluded`
    excluded: Array  # more rows that it may not see, in rising order

    # In kernels:

    def hides_any(self) -> bool:
        return len(self.visible) + len(self.hidden) + len(self.listed) > 0

    def goes_row_by_row(self) -> bool:
        """Whether `admit` can hide more than `outside_span` does."""
        return len(self.visible) + len(self.groups) + len(self.listed) > 0

    def outside_span(self, query: int, rows: Vector, chosen: Vector) -> Vector:
        """The chosen lanes, less the query's span of hidden rows."""
        if len(self.hidden) == 0 or len(self.groups):
            return chosen
        span = pointer(self.hidden, query)
        return chosen & ((rows < span[0]) | (rows >= span[1]))

    def admit(self, query: int, found: Candidates, count: int) -> int:
        """Drop the candidates that a query may not see, and count the rest."""
        return _admit(self, query, found, count) if self.hides_any() else count

    # In Python:

    def only(self, visible: Array) -> Selector:
        return changed(self, visible=self.visible & visible if len(self.visible) else visible)

    def hiding(self, starts: Array, stops: Array) -> Selector:
        return changed(self, hidden=np.column_stack([starts, stops]).astype(np.int64, copy=False))

    def without_own(self, rows: Array, groups: Array | None) -> Selector:
        """For queries that are the given stored rows: each may not see itself, or its own group."""
        if groups is None:
            return self.hiding(rows, rows + 1)
        own = groups[rows]
        return changed(self, groups=groups.astype(np.int64)).hiding(own, own + 1)

    def unmasked(self) -> Selector:
        return changed(self, visible=EVERY_ROW.visible) if len(self.hidden) + len(self.listed) else EVERY_ROW

    def excluding(self, offsets: Array, rows: Array) -> Selector:
        listed = np.column_stack([offsets[:-1], offsets[1:]]).astype(np.int64)
        return changed(self, listed=listed, excluded=rows.astype(np.int64))

    def for_queries(self, chosen: slice | Array) -> Selector:
        hidden = self.hidden[chosen] if len(self.hidden) else self.hidden
        listed = self.listed[chosen] if len(self.listed) else self.listed
        return changed(self, hidden=hidden, listed=listed) if len(self.hidden) + len(self.listed) else self

    def for_rows(self, numbers: Numbers) -> Selector:
        """For a search that holds only some of the rows, and counts them from 0."""
        if not self.hides_any():
            return self
        visible = picked(self.visible, numbers)
        groups = picked(self.groups, numbers)
        hidden = self.hidden if len(groups) or not len(self.hidden) else _rows_before(numbers, self.hidden)
        if not len(self.listed):
            return changed(self, visible=visible, groups=groups, hidden=hidden)
        # Rows that the search lacks are dropped from the lists.
        positions = _rows_before(numbers, self.excluded)
        is_held = _rows_before(numbers, self.excluded + 1) > positions
        listed = np.append(0, np.cumsum(is_held))[self.listed]
        return Selector(visible, groups, hidden, listed, positions[is_held])

    def share(self) -> float:
        """About how many of the rows a query sees."""
        sample = self.visible[:: len(self.visible) // 4096 | 1]
        return max(int(np.count_nonzero(sample)), 1) / max(len(sample), 1)


EVERY_ROW = Selector(np.empty(0, bool), _NONE, _NO_SPANS, _NO_SPANS, _NONE)


def _rows_before(numbers: Numbers, rows: Array) -> Array:
    if isinstance(numbers, range):
        return np.minimum(np.maximum(rows - numbers.start, 0), len(numbers))
    return np.searchsorted(numbers, rows)


@inline
def _is_among(row: int, rows: Pointer, start: int, stop: int) -> bool:
    while start < stop:
        middle = (start + stop) >> 1
        if rows[middle] == row:
            return True
        if rows[middle] < row:
            start = middle + 1
        else:
            stop = middle
    return False


@subroutine
def _admit(selector: Selector, query: int, found: Candidates, count: int) -> int:
    kept = 0
    for entry in range(count):
        row = found.rows[entry]
        is_seen = len(selector.visible) == 0 or pointer(selector.visible, row)[0] != 0
        if len(selector.hidden):
            key = pointer(selector.groups, row)[0] if len(selector.groups) else np.int64(row)
            span = pointer(selector.hidden, query)
            is_seen &= (key < span[0]) | (key >= span[1])
        if len(selector.listed) and is_seen:
            span = pointer(selector.listed, query)
            is_seen = not _is_among(row, pointer(selector.excluded, 0), span[0], span[1])
        found.put(kept, found.keys[entry], row)
        kept += is_seen
    return kept
