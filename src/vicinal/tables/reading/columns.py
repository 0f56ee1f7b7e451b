"""Deciding what each column is, and how it becomes numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading import cells
from vicinal.tables.reading.cells import Conventions

QUANTITIES = "number", "date", "time"
MOSTLY = 0.9  # a column is of a kind if this share of its values is
MOST_CATEGORIES = 50  # each costs a dimension, and rare ones say little
MOST_ID_CATEGORIES = 20  # a few values of "store_id" are categories; many of "patient_id" name individuals
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|row|rownames|no\.?|#|unnamed: \d+)$)|[a-z]I[dD]$")
LEADING_ZERO = r"^ *0[0-9]"  # marks a code, such as a postcode
TEXT_NAME = re.compile(r"(?i)(^|[\W_])(comment|note|remark|description)s?$")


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
    may_be_days : bool
        Whether its numbers could all be a spreadsheet's serial numbers for dates.
    """

    name: str
    kind: str
    note: str = ""
    categories: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    missing_code: float | None = None
    date_order: str | None = None
    may_be_days: bool = False

    @property
    def used(self) -> bool:
        return self.kind in (*QUANTITIES, "category")

    def read(self, written: pl.Series, conventions: Conventions) -> pl.Series:
        """Quantities as floats, with null for missing ones; categories as keys."""
        if self.kind == "category":
            return self._with_zeros(cells.category_keys(written, conventions).fill_null(""))
        if self.kind == "date":
            days = self._days(written, conventions)
            return days.fill_null(cells.read_serial_dates(written)) if days.has_nulls() else days
        if self.kind == "time":
            return cells.read_times(written, conventions)
        numbers = cells.read_numbers(written, conventions)
        if self.may_be_days and numbers.has_nulls():
            numbers = numbers.fill_null(self._days(written, conventions) + cells.SERIAL_OF_1970)
        return numbers if self.missing_code is None else numbers.replace(self.missing_code, None)

    def _days(self, written: pl.Series, conventions: Conventions) -> pl.Series:
        expected = conventions.dates or conventions.date_orders.get(self.name) or self.date_order
        days, order = cells.read_dates(written, replace(conventions, dates=expected))
        conventions.date_orders[self.name] = order or expected
        return days

    def _with_zeros(self, keys: pl.Series) -> pl.Series:
        """Give codes back the leading zeros that a spreadsheet or a frame has dropped."""
        known = {*self.categories, *self.rare}
        codes = {key.lstrip("0") or "0": key for key in sorted(known) if key.isdecimal()}
        lost = {bare: code for bare, code in codes.items() if bare not in known}
        return keys.replace(lost) if lost else keys


def unreadable_rows(written: pl.Series, values: pl.Series, kind: str, conventions: Conventions) -> Array:
    """The positions of cells that hold something, but no quantity of the column's kind."""
    rows = values.is_null().arg_true()
    if rows.is_empty() or (kind == "number" and written.dtype.is_numeric()):
        return np.empty(0, np.int64)
    text = cells.quantity_text(written[rows], conventions)
    is_code = text.str.contains(r"^-?\d+([.,]0*)?$") & (kind == "number")
    return rows.filter(text.is_not_null() & ~is_code).to_numpy()


def _stray_note(written: pl.Series, strays: Array, kind: str) -> str:
    first = int(strays[0])
    return f"{len(strays):,} not a {kind}, such as {str(written[first])[:30]!r} in row {first + 1}"


def _possible_kinds(written: pl.Series, conventions: Conventions) -> tuple[str, ...]:
    """The quantities that a sample of the column does not rule out, in the order in which to try them."""
    sample = written.drop_nulls().gather_every(written.count() // 2000 + 1).cast(pl.String)
    if not sample.str.contains("[0-9]").all() or sample.str.contains(LEADING_ZERO).any():
        sample = cells.quantity_text(sample, conventions)
        mostly_words = sample.str.contains(r"\d").sum() < sample.count() / 2
        are_codes = sample.str.contains(LEADING_ZERO).any() and sample.str.contains(r"^\d{3,}$").all()
        if mostly_words or are_codes:
            return ()
    # As numbers, 20231231 and 20240101 would be far apart. Within one month, the two readings agree.
    are_days = sample.str.contains(cells.COMPACT_DATE).all() and sample.drop_nulls().str.slice(0, 6).n_unique() > 1
    return ("date", "number") if are_days and not ID_NAME.search(written.name) else QUANTITIES


def _quantity(written: pl.Series, conventions: Conventions) -> tuple[Column, pl.Series] | None:
    """The column as numbers, dates or times, if nearly all of it is."""
    for kind in _possible_kinds(written, conventions):
        column = Column(written.name, kind)
        if kind == "date":
            values, column.date_order = cells.read_dates(written, conventions)
        else:
            values = column.read(written, conventions)
        count, strays = values.count(), len(unreadable_rows(written, values, kind, conventions))
        if count and (strays <= (1 - MOSTLY) * (count + strays) or (strays == 1 and count > 3)):
            return column, values
    return None


def _possible_code(values: pl.Series) -> float | None:
    """A whole number far below zero, repeated or all nines, in a column whose other values hardly go below zero."""
    distinct = values.drop_nulls().unique().sort()
    if len(distinct) < 3 or (lowest := distinct[0]) > -9 or lowest % 1 or distinct[1] < lowest / 10:
        return None
    is_repeated = len(distinct) >= 10 and (values == lowest).sum() > 1
    return float(lowest) if is_repeated or _is_nines(lowest) else None


def _is_nines(code: float) -> bool:
    return bool(re.fullmatch(r"-99+", f"{code:.0f}"))


def _missing_codes(numbers: dict[str, pl.Series]) -> dict[str, float]:
    """In one or two columns, a low value that is not all nines could be real: a stake that was lost, say."""
    codes = {name: code for name, values in numbers.items() if (code := _possible_code(values)) is not None}
    votes = Counter(codes.values())
    return {name: code for name, code in codes.items() if _is_nines(code) or votes[code] >= 3}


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
    notes = [f"{distinct:,} {'category' if distinct == 1 else 'categories'}, one-hot"]
    if rare:
        notes.append(f"the {len(rare):,} rarest count as one")
    if present < len(keys):
        notes.append(f"{len(keys) - present:,} missing, as a category of their own")
    return Column(name, "category", "; ".join(notes), common, rare)


def _as_words(written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    """A column that is no quantity. If most of it is numbers, the note says what stood in the way."""
    column = _as_category(written, conventions, keep)
    if _possible_kinds(written, conventions) and not ID_NAME.search(column.name):
        numbers = cells.read_numbers(written, conventions)
        if 0 < len(strays := unreadable_rows(written, numbers, "number", conventions)) <= numbers.count():
            column.note = f"{column.note}; {_stray_note(written, strays, 'number')}".removeprefix("; ")
    return column


def _as_quantity(column: Column, values: pl.Series, written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    strays = unreadable_rows(written, values, column.kind, conventions)
    if column.missing_code is not None:
        values = values.replace(column.missing_code, None)
    numbers = values.drop_nulls().to_numpy()
    if not keep:
        if numbers.min() == numbers.max():  # with gaps it is a tick: 1 or nothing
            return _as_category(written, conventions, keep) if values.has_nulls() else replace(column, kind="constant")
        if column.kind == "number" and not (numbers % 1).any():
            if _counts_rows(numbers):
                return replace(column, kind="row number")
            if ID_NAME.search(column.name):
                return _as_category(written, conventions, keep)
    notes = {"number": [], "date": ["as days"], "time": ["as hours"]}[column.kind]
    if column.missing_code is not None:
        notes.append(f"{column.missing_code:g} read as missing")
    if len(strays):
        notes.append(_stray_note(written, strays, column.kind))
    if values.has_nulls():
        notes.append(f"{values.null_count():,} missing, filled with the median")
    may_be_days = column.kind == "number" and not len(strays) and values.is_between(*cells.SERIALS).all()
    return replace(column, note="; ".join(notes), may_be_days=may_be_days)


def describe_columns(frame: pl.DataFrame, conventions: Conventions, keep: list[str]) -> list[Column]:
    """Those in `keep` are used even if they look like an ID, free text or a constant."""
    supported = [each for each in frame if not (each.dtype.is_nested() or each.dtype in (pl.Binary, pl.Object))]
    quantities = {written.name: found for written in supported if (found := _quantity(written, conventions))}
    if conventions.missing is None:
        numbers = {name: values for name, (column, values) in quantities.items() if column.kind == "number"}
        for name, code in _missing_codes(numbers).items():
            quantities[name][0].missing_code = code
    columns = {name: Column(name, "unsupported") for name in frame.columns}
    for written in supported:
        if (name := written.name) in quantities:
            columns[name] = _as_quantity(*quantities[name], written, conventions, name in keep)
        else:
            columns[name] = _as_words(written, conventions, name in keep)
    return list(columns.values())
