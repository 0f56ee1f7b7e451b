"""A `Column`: what one column of a table is, and how its cells become numbers or categories."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading import cells, dates
from vicinal.tables.reading.cells import FLAGS, Conventions
from vicinal.tables.reading.names import names_a_time, names_an_origin

QUANTITIES = "number", "date", "time"


@dataclass
class Column:
    """How one column is read.

    Attributes
    ----------
    name : str
    kind : str
        "number", "date", "time" or "category" if it is used, and otherwise why not: "ID", "row number", "free text",
        "constant", "empty", "unsupported" or "ignored".
    note : str
        What was done to it, in words.
    categories : list of str
        Those that have a dimension of their own. The empty text stands for a missing value.
    rare : list of str
        The others that were seen.
    missing_code : float or None
        A number that stands for a missing value.
    missing_share : float
        The share of its rows that had no value.
    date_order : str or None
        "dmy" or "mdy", if the dates were written so.
    earliest_year : int or None
        The first of the hundred years around its dates, which is where two-digit years in new rows are placed.
    may_be_days : bool
        Whether its numbers could all be a spreadsheet's serial numbers for dates.
    is_flag : bool
        Whether it holds only true and false, in any spelling.
    """

    name: str
    kind: str
    note: str = ""
    categories: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    missing_code: float | None = None
    missing_share: float = 0.0
    date_order: str | None = None
    earliest_year: int | None = None
    may_be_days: bool = False
    is_flag: bool = False

    @property
    def used(self) -> bool:
        return self.kind in (*QUANTITIES, "category")

    def read(self, written: pl.Series, conventions: Conventions) -> pl.Series:
        """Quantities as floats, with null for missing ones; categories as keys."""
        if self.kind == "category":
            return self.respelled(cells.category_keys(written, conventions).fill_null(""))
        if self.kind == "date":
            days = self._days(written, conventions)
            return days.fill_null(dates.read_serial_dates(written)) if days.has_nulls() else days
        if self.kind == "time":
            return dates.read_times(written, conventions)
        numbers = cells.read_numbers(written, conventions)
        has_text = numbers.null_count() > written.null_count()
        if has_text and self.may_be_days:
            numbers = numbers.fill_null(self._days(written, conventions) + dates.SERIAL_OF_1970)
        if has_text and self.is_flag:
            words = cells.quantity_text(written, conventions)
            numbers = numbers.fill_null(words.replace_strict(FLAGS, default=None, return_dtype=pl.Float64))
        return numbers if self.missing_code is None else numbers.replace(self.missing_code, None)

    def _days(self, written: pl.Series, conventions: Conventions) -> pl.Series:
        expected = conventions.dates or conventions.date_orders.get(self.name) or self.date_order
        earliest = conventions.earliest_year or self.earliest_year
        days, order = dates.read_dates(written, replace(conventions, dates=expected, earliest_year=earliest))
        conventions.date_orders[self.name] = order or expected
        return days

    def respelled(self, keys: pl.Series) -> pl.Series:
        """Undo what spreadsheets and frames do to categories: codes lose their leading zeros, and TRUE becomes 1."""
        known = {*self.categories, *self.rare}
        spellings = {key.lstrip("0") or "0": key for key in sorted(known) if key.isdecimal()}
        if self.is_flag:
            spellings = {other: key for key in known & set(FLAGS) for other in FLAGS if FLAGS[other] == FLAGS[key]}
        changed = {other: key for other, key in spellings.items() if other not in known}
        return keys.replace(changed) if changed else keys


def is_time(column: Column, lowest: float, highest: float) -> bool:
    """Whether a column with this range says when each row was recorded."""
    is_dated = column.kind == "date" or (column.kind == "number" and names_a_time(column.name, lowest, highest))
    return is_dated and not names_an_origin(column.name)


def as_written(column: Column, value: float) -> str:
    return str(dates.as_dates(np.array(value))) if column.kind == "date" else f"{value:.10g}"


def unreadable_rows(written: pl.Series, values: pl.Series, kind: str, conventions: Conventions) -> Array:
    """The positions of cells that hold something, but no quantity of the column's kind."""
    if values.null_count() == written.null_count() or (kind == "number" and written.dtype.is_numeric()):
        return np.empty(0, np.int64)
    rows = values.is_null().arg_true()
    text = cells.quantity_text(written[rows], conventions)
    is_code = text.str.contains(r"^-?\d+([.,]0*)?$") & (kind == "number")
    return rows.filter(text.is_not_null() & ~is_code).to_numpy()
