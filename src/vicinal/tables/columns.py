"""Deciding what each column is, and how it becomes numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from vicinal.runtime.pointers import Array
from vicinal.storage import savable
from vicinal.tables import cells
from vicinal.tables.cells import Conventions

QUANTITIES = "number", "date", "time"
MOSTLY = 0.9  # a column is of a kind if this share of its values is
MOST_CATEGORIES = 50  # each costs a dimension, and rare ones say little
MOST_ID_CATEGORIES = 20  # a few values of "store_id" are categories; many of "patient_id" name individuals
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|row|rownames|no\.?|#|unnamed: \d+)$)|[a-z]I[dD]$")
LEADING_ZERO = r"^ *0[0-9]"  # marks a code, such as a postcode
TEXT_NAME = re.compile(r"(?i)(^|[\W_])(comment|note|remark|description)s?$")


@savable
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
    date_order : str or None
        "dmy" or "mdy", if the dates were written so.
    """

    name: str
    kind: str
    note: str = ""
    categories: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    missing_code: float | None = None
    date_order: str | None = None

    @property
    def used(self) -> bool:
        return self.kind in (*QUANTITIES, "category")

    def read(self, written: pl.Series, conventions: Conventions) -> pl.Series:
        """Quantities as floats, with null for missing ones; categories as keys."""
        if self.kind == "category":
            return cells.category_keys(written, conventions).fill_null("")
        if self.kind == "date":
            expected = conventions.dates or conventions.date_orders.get(self.name) or self.date_order
            days, order = cells.read_dates(written, replace(conventions, dates=expected))
            conventions.date_orders[self.name] = order or expected
            return days.fill_null(cells.read_serial_dates(written)) if days.null_count() else days
        if self.kind == "time":
            return cells.read_times(written, conventions)
        numbers = cells.read_numbers(written, conventions)
        return numbers if self.missing_code is None else numbers.replace(self.missing_code, None)


def unreadable_rows(written: pl.Series, values: pl.Series, kind: str, conventions: Conventions) -> Array:
    """The positions of cells that hold something, but no quantity of the column's kind."""
    rows = values.is_null().arg_true()
    if written.dtype != pl.String or rows.is_empty():
        return np.empty(0, np.int64)
    text = cells.quantity_text(written[rows], conventions)
    is_code = text.str.contains(r"^-?\d+([.,]0*)?$") & (kind == "number")
    return rows.filter(text.is_not_null() & ~is_code).to_numpy()


def _quantity(written: pl.Series, conventions: Conventions) -> tuple[Column, pl.Series] | None:
    """The column as numbers, dates or times, if nearly all of it is."""
    name = written.name
    sample = written.drop_nulls().gather_every(written.count() // 2000 + 1).cast(pl.String)
    if not sample.str.contains("[0-9]").all() or sample.str.contains(LEADING_ZERO).any():
        sample = cells.quantity_text(sample, conventions)
        if sample.str.contains(r"\d").sum() < sample.count() / 2:
            return None
        if sample.str.contains(LEADING_ZERO).any() and sample.str.contains(r"^\d{3,}$").all():
            return None
    for kind in QUANTITIES:
        order = None
        if kind == "date":
            values, order = cells.read_dates(written, conventions)
        else:
            values = Column(name, kind).read(written, conventions)
        strays = len(unreadable_rows(written, values, kind, conventions))
        if values.count() and strays <= max((1 - MOSTLY) * (values.count() + strays), values.count() > 3):
            return Column(name, kind, date_order=order), values
    return None


def _possible_code(values: pl.Series) -> float | None:
    """A repeated whole number far below zero, in a column whose other values hardly go below zero."""
    distinct = values.drop_nulls().unique().sort()
    if len(distinct) < 10 or (lowest := distinct[0]) > -9 or lowest % 1 or distinct[1] < lowest / 10:
        return None
    return float(lowest) if (values == lowest).sum() > 1 or _is_nines(lowest) else None


def _is_nines(code: float) -> bool:
    return bool(re.fullmatch(r"-99+", f"{code:.0f}"))


def _counts_rows(numbers: Array) -> bool:
    """Whether whole numbers count the rows: in any order, with gaps, or starting again for each part."""
    count, distinct, steps = len(numbers), len(np.unique(numbers)), np.diff(numbers)
    span = np.ptp(numbers) + 1
    in_order = count >= 5 and (np.abs(steps) == 1).mean() >= 0.8 and distinct >= min(max(count / 10, 32), count / 3)
    in_order = in_order and max((steps == 1).mean(), (steps == -1).mean()) >= 0.8
    shuffled = count >= 20 and distinct >= MOSTLY * count and span <= 1.5 * count
    filtered = count >= 20 and (steps > 0).all() and span <= 10 * count
    return bool(in_order or shuffled or filtered)


def _as_category(written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    name, keys = written.name, cells.category_keys(written, conventions)
    present, distinct = keys.count(), keys.drop_nulls().n_unique()
    if not present:
        return Column(name, "empty")
    if not keep:
        if keys.n_unique() == 1:
            return Column(name, "constant")
        wordy = float(np.mean(keys.drop_nulls().head(2000).str.count_matches(" ").to_numpy())) >= 2
        varied = distinct > present / 2 and (distinct > 10 or distinct == len(keys) > 4)
        if ID_NAME.search(name) and (varied or distinct > MOST_ID_CATEGORIES):
            return Column(name, "ID")
        if varied or (wordy and (TEXT_NAME.search(name) or distinct > max(present / 5, MOST_CATEGORIES))):
            return Column(name, "free text" if wordy else "ID")
    counts = keys.fill_null("").alias("key").value_counts().sort(["count", "key"], descending=[True, False])
    common, rare = counts["key"][:MOST_CATEGORIES].sort().to_list(), counts["key"][MOST_CATEGORIES:].to_list()
    note = f"{distinct:,} {'category' if distinct == 1 else 'categories'}, one-hot"
    note += f"; the {len(rare):,} rarest count as one" * bool(rare)
    note += f"; {len(keys) - present:,} missing, as a category of their own" * (present < len(keys))
    return Column(name, "category", note, common, rare)


def _as_quantity(column: Column, written: pl.Series, values: pl.Series, conventions: Conventions, keep: bool) -> Column:
    strays = unreadable_rows(written, values, column.kind, conventions)
    if column.missing_code is not None:
        values = values.replace(column.missing_code, None)
    numbers = values.drop_nulls().to_numpy()
    if not keep:
        if numbers.min() == numbers.max():
            return replace(column, kind="constant")
        if column.kind == "number" and not (numbers % 1).any():
            if _counts_rows(numbers):
                return replace(column, kind="row number")
            if ID_NAME.search(column.name):
                return _as_category(written, conventions, keep)
    notes = [{"number": "", "date": "as days", "time": "as hours"}[column.kind]]
    if column.missing_code is not None:
        notes.append(f"{column.missing_code:g} read as missing")
    if len(strays):
        first = int(strays[0])
        notes.append(f"{len(strays):,} not a {column.kind}, such as {written[first][:30]!r} in row {first + 1}")
    if values.null_count():
        notes.append(f"{values.null_count():,} missing, filled with the median")
    return replace(column, note="; ".join(filter(None, notes)))


def describe_columns(frame: pl.DataFrame, conventions: Conventions, keep: list[str]) -> list[Column]:
    """Those in `keep` are used even if they look like an ID, free text or a constant."""
    supported = [
        written for written in frame if not (written.dtype.is_nested() or written.dtype in (pl.Binary, pl.Object))
    ]
    supported = [
        cells.read_numbers(written, conventions) if written.dtype == pl.Duration else written for written in supported
    ]
    quantities = {written.name: found for written in supported if (found := _quantity(written, conventions))}
    if conventions.missing is None:
        codes = {
            name: _possible_code(values) for name, (column, values) in quantities.items() if column.kind == "number"
        }
        votes = Counter(codes.values())
        for name, code in codes.items():
            # In one or two columns, a lone low value could be real: a stake that was lost, say.
            if code is not None and (_is_nines(code) or votes[code] >= 3):
                quantities[name][0].missing_code = code
    columns = {name: Column(name, "unsupported") for name in frame.columns}
    for written in supported:
        if (name := written.name) in quantities:
            columns[name] = _as_quantity(quantities[name][0], written, quantities[name][1], conventions, name in keep)
        else:
            columns[name] = _as_category(written, conventions, name in keep)
    return list(columns.values())
