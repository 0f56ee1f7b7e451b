"""Deciding what each column is."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading import cells, dates
from vicinal.tables.reading.cells import FLAG_PAIRS, FLAGS, Conventions
from vicinal.tables.reading.columns import QUANTITIES, Column, unreadable_rows
from vicinal.tables.reading.names import names_a_measure, names_an_id, names_free_text

MOSTLY = 0.9  # a column is of a kind if this share of its values is
MOST_CATEGORIES = 50  # each costs a dimension, and rare ones say little
MOST_ID_CATEGORIES = 20  # a few values of "store_id" are categories; many of "patient_id" name individuals
LEADING_ZERO = r"^[ ']*0[0-9]"  # marks a code, such as a postcode


@dataclass
class _Quantity:
    column: Column
    values: Array  # NaN where there is none
    strays: Array  # the rows that hold something else


def _stray_note(written: pl.Series, strays: Array, kind: str) -> str:
    first = int(strays[0])
    return f"{len(strays):,} not a {kind}, such as {str(written[first])[:30]!r} in row {first + 1}"


def _possible_kinds(written: pl.Series, conventions: Conventions) -> tuple[str, ...]:
    """The quantities that a sample of the column does not rule out, in the order in which to try them."""
    sample = cells.quantity_text(written.drop_nulls().gather_every(written.count() // 2000 + 1), conventions)
    mostly_words = sample.str.contains(r"\d").sum() < sample.count() / 2
    are_codes = sample.str.contains(LEADING_ZERO).any() and sample.str.contains(r"^\d{3,}$").all()
    after_months = set(sample.str.extract(dates.SHORT_MONTH, 2).drop_nulls())
    lack_a_year = max(after_months, default="") in ("28", "29", "30", "31") and min(after_months) > "00"  # Jan-31
    if mostly_words or are_codes or lack_a_year:
        return ()
    # As numbers, 20231231 and 20240101 would be far apart. Within one month, the two readings agree.
    are_days = sample.str.contains(dates.COMPACT_DATE).all() and sample.drop_nulls().str.slice(0, 6).n_unique() > 1
    return ("date", "number") if are_days and not names_an_id(written.name) else QUANTITIES


def _plain_quantity(written: pl.Series, conventions: Conventions) -> _Quantity | None:
    """The short way for a column of plain numbers, of which a table may have many thousands."""
    numbers = cells.plain_numbers(written, conventions)
    if numbers is None or not numbers.count():
        return None
    values = numbers.to_numpy()
    may_be_dates = np.nanmin(values) > 19_000_000
    if may_be_dates or (not written.dtype.is_numeric() and written.cast(pl.String).str.contains(LEADING_ZERO).any()):
        return None
    return _Quantity(Column(written.name, "number"), values, np.empty(0, np.int64))


def _quantity(written: pl.Series, conventions: Conventions) -> _Quantity | None:
    """The column as numbers, dates or times, if nearly all of it is."""
    for kind in _possible_kinds(written, conventions):
        column = Column(written.name, kind)
        if kind == "date":
            values, column.date_order = dates.read_dates(written, conventions)
        else:
            values = column.read(written, conventions)
        count = values.count()
        strays = unreadable_rows(written, values, kind, conventions)
        if count and (len(strays) <= (1 - MOSTLY) * (count + len(strays)) or (len(strays) == 1 and count > 3)):
            return _Quantity(column, values.to_numpy(), strays)
    return None


def _possible_code(values: Array) -> float | None:
    """A whole number far below zero, repeated or all nines, in a column whose other values hardly go below zero."""
    lowest = np.nanmin(values)
    if lowest > -9 or lowest % 1:
        return None
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3 or distinct[1] < lowest / 10:
        return None
    is_repeated = len(distinct) >= 10 and (values == lowest).sum() > 1
    return float(lowest) if is_repeated or _is_nines(lowest) else None


def _is_nines(code: float) -> bool:
    return bool(re.fullmatch(r"-99+", f"{code:.0f}"))


def _find_missing_codes(quantities: list[_Quantity]) -> None:
    """In one or two columns, a low value that is not all nines could be real: a stake that was lost, say."""
    numbers = [each for each in quantities if each.column.kind == "number"]
    codes = [_possible_code(each.values) for each in numbers]
    votes = Counter(codes)
    for quantity, code in zip(numbers, codes, strict=True):
        if code is not None and (_is_nines(code) or votes[code] >= 3):
            quantity.column.missing_code = code
            quantity.values = np.where(quantity.values == code, np.nan, quantity.values)


def counts_rows(numbers: Array) -> bool:
    """Whether whole numbers count the rows: in any order, with gaps, or starting again for each part."""
    count = len(numbers)
    if count < 5 or (numbers % 1).any():
        return False
    distinct = len(np.unique(numbers))
    steps = np.diff(numbers)
    span = np.ptp(numbers) + 1
    by_ones = max((steps == 1).mean(), (steps == -1).mean()) >= 0.8
    in_order = by_ones and distinct >= min(max(count / 10, 32), count / 3)
    shuffled = count >= 20 and distinct >= MOSTLY * count and span <= 1.5 * count
    filtered = count >= 20 and (steps > 0).all() and span <= 10 * count
    return bool(in_order or shuffled or filtered)


def _flag_spellings(keys: pl.Series) -> list[str]:
    """One spelling of false and of true, if the column has nothing but whole pairs of them."""
    seen = set(keys.drop_nulls().unique().head(len(FLAGS) + 1))
    pairs = [pair for pair in FLAG_PAIRS if seen.intersection(pair)]
    spells_both = {FLAGS.get(key) for key in seen} == {0, 1}
    has_odd_letter = any(pair[0] in "nf" and not seen.issuperset(pair) for pair in pairs)  # f, n and t are no flags
    return list(pairs[0]) if spells_both and not has_odd_letter else []


def _as_category(written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    name = written.name
    keys = cells.category_keys(written, conventions)
    flags = _flag_spellings(keys)
    if flags:
        keys = Column(name, "category", categories=flags, is_flag=True).respelled(keys)
    present = keys.count()
    distinct = keys.drop_nulls().n_unique()
    if not present:
        return Column(name, "empty")
    if not keep:
        if keys.n_unique() == 1:
            return Column(name, "constant")
        wordy = float(np.mean(keys.drop_nulls().head(2000).str.count_matches(" ").to_numpy())) >= 2
        varied = distinct > present / 2 and (distinct > 10 or distinct == len(keys) > 4)
        if names_an_id(name) and (varied or distinct > MOST_ID_CATEGORIES):
            return Column(name, "ID")
        if varied or (wordy and (names_free_text(name) or distinct > max(present / 5, MOST_CATEGORIES))):
            return Column(name, "free text" if wordy else "ID")
    counts = keys.fill_null("").alias("key").value_counts().sort(["count", "key"], descending=[True, False])
    common = counts["key"][:MOST_CATEGORIES].sort().to_list()
    rare = counts["key"][MOST_CATEGORIES:].to_list()
    notes = [f"{distinct:,} {'category' if distinct == 1 else 'categories'}, one-hot"]
    if rare:
        notes.append(f"the {len(rare):,} rarest count as one")
    if keys.has_nulls():
        notes.append(f"{keys.null_count():,} missing, as a category of their own")
    missing_share = keys.null_count() / len(keys)
    return Column(name, "category", "; ".join(notes), common, rare, missing_share=missing_share, is_flag=bool(flags))


def _as_words(written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    """A column that is no quantity. If most of it is numbers, the note says what stood in the way."""
    column = _as_category(written, conventions, keep)
    if _possible_kinds(written, conventions) and not (names_an_id(column.name) or column.is_flag):
        numbers = cells.read_numbers(written, conventions)
        strays = unreadable_rows(written, numbers, "number", conventions)
        if 0 < len(strays) <= numbers.count():
            column.note = f"{column.note}; {_stray_note(written, strays, 'number')}".removeprefix("; ")
    return column


def _century_around(days: Array) -> int | None:
    first, last = dates.years_of(np.array([days.min(), days.max()])).tolist()
    return (first + last + 1) // 2 - 50 if last - first < 100 else None


def _as_quantity(quantity: _Quantity, written: pl.Series, conventions: Conventions, keep: bool) -> Column:
    column = quantity.column
    numbers = quantity.values[~np.isnan(quantity.values)]
    gaps = len(written) - len(numbers)
    is_number = column.kind == "number"
    if not keep:
        if numbers.min() == numbers.max():  # with gaps it is a tick: 1 or nothing
            return _as_category(written, conventions, keep) if gaps else replace(column, kind="constant")
        if is_number and counts_rows(numbers) and not names_a_measure(column.name):
            return replace(column, kind="row number")
        if is_number and names_an_id(column.name) and not (numbers % 1).any():
            return _as_category(written, conventions, keep)
    notes = {"number": [], "date": ["as days"], "time": ["as hours"]}[column.kind]
    if column.missing_code is not None:
        notes.append(f"{column.missing_code:g} read as missing")
    if len(quantity.strays):
        notes.append(_stray_note(written, quantity.strays, column.kind))
    if gaps:
        notes.append(f"{gaps:,} missing, filled with the median")
    column.note = "; ".join(notes)
    column.missing_share = gaps / len(written)
    if column.kind == "date":
        column.earliest_year = conventions.earliest_year or _century_around(numbers)
    if is_number:
        are_serials = dates.SERIALS[0] <= numbers.min() and numbers.max() <= dates.SERIALS[1]
        column.may_be_days = bool(are_serials and not len(quantity.strays))
        column.is_flag = bool(((numbers == 0) | (numbers == 1)).all())
    return column


def describe_columns(frame: pl.DataFrame, conventions: Conventions, keep: list[str]) -> list[Column]:
    """Those in `keep` are used even if they look like an ID, free text or a constant."""
    supported = [each for each in frame if not (each.dtype.is_nested() or each.dtype in (pl.Binary, pl.Object))]
    quantities = [_plain_quantity(written, conventions) or _quantity(written, conventions) for written in supported]
    if conventions.missing is None:
        _find_missing_codes([each for each in quantities if each])
    columns = {name: Column(name, "unsupported") for name in frame.columns}
    for written, quantity in zip(supported, quantities, strict=True):
        if quantity:
            columns[written.name] = _as_quantity(quantity, written, conventions, written.name in keep)
        else:
            columns[written.name] = _as_words(written, conventions, written.name in keep)
    return list(columns.values())
