"""Noticing that new rows are unlike those that a model was fitted to."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import Conventions
from vicinal.tables.reading.columns import Column, as_written, is_time, unreadable_rows

PLAIN_FACTOR = 2  # kilograms to pounds counts
EXAMPLES = 3
FEW_BLANKS = 0.05
MOST_WARNINGS = 30


class TableWarning(UserWarning):
    """New rows differ from the training rows in a way that may spoil their predictions."""


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, TableWarning, stacklevel=3)


def _log_sizes(numbers: Array) -> Array:
    return np.log(np.abs(numbers[numbers != 0]))


@dataclass
class Extent:
    """A numeric column's range, and the mean and standard deviation of its values' log sizes."""

    low: float
    high: float
    log_size: float
    log_spread: float

    @classmethod
    def of(cls, numbers: Array) -> Extent:
        logs = _log_sizes(numbers) if numbers.any() else np.zeros(1)
        return cls(float(numbers.min()), float(numbers.max()), float(logs.mean()), float(logs.std()))


@dataclass
class _Tally:
    """What has been seen of one column, in memory that does not grow."""

    counts: Counter[str] = field(default_factory=Counter)
    log_sum: float = 0
    examples: list[str] = field(default_factory=list)

    def add_strange(self, written: pl.Series) -> None:
        self.counts["strange"] += len(written)
        some = written.cast(pl.String).unique(maintain_order=True).head(EXAMPLES).str.slice(0, 30)
        self.examples = list(dict.fromkeys([*self.examples, *some]))[:EXAMPLES]

    def add_numbers(self, numbers: Array, extent: Extent) -> None:
        logs = _log_sizes(numbers)
        excess = np.maximum(extent.low - numbers, numbers - extent.high)
        self.counts["known"] += len(numbers)
        self.counts["sized"] += len(logs)
        self.counts["beyond"] += int((excess > 0).sum())
        self.counts["outside"] += int((excess > (extent.high - extent.low) / 4).sum())
        self.log_sum += logs.sum()


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


class Watch:
    """Follows the batches of one table, and then says what was amiss."""

    def __init__(self, columns: list[Column], extents: dict[str, Extent], far: float) -> None:
        self.columns = columns
        self.extents = extents
        self.far = far
        self.tallies = {column.name: _Tally() for column in columns}
        self.count = 0
        self.far_count = 0
        self.far_rows: list[int] = []

    def see_values(self, frame: pl.DataFrame, values: list[pl.Series], conventions: Conventions) -> None:
        for column, series in zip(self.columns, values, strict=True):
            tally = self.tallies[column.name]
            written = frame[column.name]
            tally.counts["rows"] += len(series)
            if column.kind == "category":
                tally.counts["blank"] += int((series == "").sum())
                tally.add_strange(written.filter(~series.is_in([*column.categories, *column.rare, ""])))
                continue
            strays = unreadable_rows(written, series, column.kind, conventions)
            tally.counts["blank"] += series.null_count() - len(strays)
            if len(strays):
                tally.add_strange(written[strays])
            if column.name in self.extents:
                tally.add_numbers(series.drop_nulls().to_numpy(), self.extents[column.name])

    def see_distances(self, distances: Array, is_far_anyway: Array | bool = False) -> None:
        far = np.flatnonzero((distances > self.far) | is_far_anyway)
        self.far_rows = [*self.far_rows, *(self.count + 1 + far[:EXAMPLES]).tolist()][:EXAMPLES]
        self.count += len(distances)
        self.far_count += len(far)

    def _about_cells(self, column: Column) -> Iterator[str]:
        tally = self.tallies[column.name]
        is_category = column.kind == "category"
        strange = f"{_rows(tally.counts['strange'])}, such as {', '.join(map(repr, tally.examples))}"
        if tally.examples and is_category:
            yield f"Column {column.name!r} has categories not seen in training in {strange}."
        elif tally.examples:
            yield f"Column {column.name!r} holds no {column.kind} in {strange}. The training median stands in."
        blanks = tally.counts["blank"]
        # Where training had blanks in a column of categories, the model has learned what they mean.
        had_few = column.missing_share < FEW_BLANKS and not (is_category and column.missing_share)
        has_many = blanks > EXAMPLES + 2 * column.missing_share * tally.counts["rows"]
        remedy = "" if is_category else " The training median stands in."
        if blanks == tally.counts["rows"] > EXAMPLES:
            yield f"Column {column.name!r} is empty.{remedy}"
        elif blanks and (had_few or has_many):
            usual = f"{column.missing_share:.1%}" if column.missing_share else "none"
            yield f"Column {column.name!r} is blank in {_rows(blanks)}, against {usual} in training.{remedy}"

    def _about_range(self, column: Column) -> Iterator[str]:
        extent = self.extents[column.name]
        tally = self.tallies[column.name]
        span = f"{as_written(column, extent.low)} to {as_written(column, extent.high)}"
        if column.kind == "date" or is_time(column, extent.low, extent.high):
            beyond = tally.counts["beyond"]
            if beyond:
                yield (
                    f"Column {column.name!r} lies beyond the training range, {span}, in {_rows(beyond)}. "
                    "Such predictions may be worse; 'vicinal evaluate --time' measures how much."
                )
            return
        sized = max(tally.counts["sized"], 1)
        shift = tally.log_sum / sized - extent.log_size if tally.counts["sized"] else 0
        if abs(shift) > max(np.log(PLAIN_FACTOR), 4 * extent.log_spread / np.sqrt(sized), extent.log_spread / 2):
            factor = f"{np.exp(abs(shift)):,.1f} times {'larger' if shift > 0 else 'smaller'}"
            yield f"Column {column.name!r} is about {factor} than in training. Has its unit changed?"
        elif tally.counts["outside"] > tally.counts["known"] / 2:
            yield f"Column {column.name!r} lies mostly outside its training range, {span}. Has its unit changed?"

    def warnings(self) -> Iterator[str]:
        messages: list[str] = []
        for column in self.columns:
            messages += self._about_cells(column)
            if column.name in self.extents:
                messages += self._about_range(column)
        yield from messages[:MOST_WARNINGS]
        if len(messages) > MOST_WARNINGS:
            yield f"And {len(messages) - MOST_WARNINGS:,} more warnings about columns."
        if self.far_count:
            examples = ", ".join(map(str, self.far_rows)) + (", ..." if self.far_count > EXAMPLES else "")
            yield f"Far from all training data, and so not to be trusted: {_rows(self.far_count)} (row {examples})."
