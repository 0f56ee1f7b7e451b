"""Noticing that new rows are unlike those that a model was fitted to."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import Conventions
from vicinal.tables.reading.columns import Column, unreadable_rows

PLAIN_FACTOR = 2  # kilograms to pounds counts
EXAMPLES = 3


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
    def of(cls, numbers: Array) -> "Extent":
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


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


class Watch:
    """Follows the batches of one table, and then says what was amiss."""

    def __init__(self, columns: list[Column], extents: dict[str, Extent], far: float) -> None:
        self.columns, self.extents, self.far = columns, extents, far
        self.tallies = {column.name: _Tally() for column in columns}
        self.count, self.far_count, self.far_rows = 0, 0, list[int]()

    def see_values(self, frame: pl.DataFrame, values: list[pl.Series], conventions: Conventions) -> None:
        for column, series in zip(self.columns, values, strict=True):
            tally, written = self.tallies[column.name], frame[column.name]
            if column.kind == "category":
                tally.counts["known"] += int((series != "").sum())
                tally.add_strange(written.filter(~series.is_in([*column.categories, *column.rare, ""])))
                continue
            tally.counts["known"] += series.count()
            tally.add_strange(written[unreadable_rows(written, series, column.kind, conventions)])
            if extent := self.extents.get(column.name):
                numbers = series.drop_nulls().to_numpy()
                logs, margin = _log_sizes(numbers), (extent.high - extent.low) / 4
                outside = (numbers < extent.low - margin) | (numbers > extent.high + margin)
                tally.counts.update(sized=len(logs), outside=int(outside.sum()))
                tally.log_sum += logs.sum()

    def see_distances(self, distances: Array) -> None:
        far = np.flatnonzero(distances > self.far)
        self.far_rows = [*self.far_rows, *(self.count + 1 + far[:EXAMPLES]).tolist()][:EXAMPLES]
        self.count, self.far_count = self.count + len(distances), self.far_count + len(far)

    def _about_scale(self, name: str) -> Iterator[str]:
        extent, tally = self.extents[name], self.tallies[name]
        sized = max(tally.counts["sized"], 1)
        shift = tally.log_sum / sized - extent.log_size if tally.counts["sized"] else 0
        if abs(shift) > max(np.log(PLAIN_FACTOR), 4 * extent.log_spread / np.sqrt(sized), extent.log_spread / 2):
            factor = f"{np.exp(abs(shift)):,.1f} times {'larger' if shift > 0 else 'smaller'}"
            yield f"Column {name!r} is about {factor} than in training. Has its unit changed?"
        elif tally.counts["outside"] > tally.counts["known"] / 2:
            span = f"{extent.low:g} to {extent.high:g}"
            yield f"Column {name!r} lies mostly outside its training range, {span}. Has its unit changed?"

    def warnings(self) -> Iterator[str]:
        for column in self.columns:
            tally = self.tallies[column.name]
            strange = f"{_rows(tally.counts['strange'])}, such as {', '.join(map(repr, tally.examples))}"
            if tally.examples and column.kind == "category":
                yield f"Column {column.name!r} has categories not seen in training in {strange}."
            elif tally.examples:
                yield f"Column {column.name!r} holds no {column.kind} in {strange}. The training median stands in."
            elif not tally.counts["known"] and self.count > EXAMPLES:
                yield f"Column {column.name!r} is empty."
            if column.name in self.extents:
                yield from self._about_scale(column.name)
        if self.far_count:
            examples = ", ".join(map(str, self.far_rows)) + (", ..." if self.far_count > EXAMPLES else "")
            yield f"Far from all training data, and so not to be trusted: {_rows(self.far_count)} (row {examples})."
