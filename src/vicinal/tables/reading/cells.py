"""What the text in a cell means: nothing, a number, a flag or a category."""

from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import polars as pl

MISSING = ["na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "\\n", "?", "missing"]
SPREADSHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
# These may well be categories, but they are no numbers.
NO_QUANTITY = ["none", "nil", "unknown", "n.d.", "-", "--", "–", "—", ".", "..", "inf", "-inf", "infinity", "-infinity"]
FLAG_PAIRS = [("false", "true"), ("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t")]
FLAGS = {spelling: truth for pair in FLAG_PAIRS for truth, spelling in enumerate(pair)}
UNIT = r"^[-+−]?[\d.,]+( [\pL°][\pL/°23]{0,5}|[kmc]?[gm]|°[cf]?)$"
CURRENCY = "[$€£¥₹]"
NUMBER_PATTERNS = {
    mark: rf"^[-+]?(\d*|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})([{mark}]\d*)?(e[-+]?\d+)?$"
    for mark, group in (".,", ",.")
}


@dataclass
class Conventions:
    """How one table writes its values. None stands for not known."""

    decimal: str | None = None
    dates: str | None = None
    missing: list[str] | None = None
    earliest_year: int | None = None  # of the hundred that two digits can stand for
    semicolons: bool = False  # such files often come from where 1.234 is a whole number
    date_orders: dict[str, str | None] = field(default_factory=dict)  # what each column's earlier rows showed

    def learn(self, frame: pl.DataFrame) -> Conventions:
        """Fill in the decimal mark, if the values that can be read in only one way agree on it."""
        if self.decimal:
            return self
        texts = (column for column in frame[:1000, :500] if column.dtype == pl.String)
        marked = (column for column in texts if column.str.contains("[.,]").any())
        marks = {_evident_mark(_bare_numbers(quantity_text(column, self))) for column in islice(marked, 50)} - {None}
        return replace(self, decimal=marks.pop()) if len(marks) == 1 else self


def null_where(column: pl.Series, condition: pl.Series) -> pl.Series:
    return column.set(condition.fill_null(False), None)


def durations_in_seconds(frame: pl.DataFrame) -> pl.DataFrame:
    """Unlike the other types, a duration cannot be cast to text."""
    return frame.with_columns(each.dt.total_microseconds() / 1e6 for each in frame if each.dtype == pl.Duration)


def as_text(column: pl.Series) -> pl.Series:
    """Trimmed text with one spelling for each character, and null for empty cells."""
    text = pl.first().cast(pl.String).str.normalize("NFKC").str.replace_all(r"[\s\x00]+", " ").str.strip_chars()
    text = text.str.replace(r"^'([-+]?[\d.,]+)$", "${1}")  # a spreadsheet's mark on a number that it keeps as text
    return column.to_frame().select(text.replace("", None)).to_series()


def category_keys(column: pl.Series, conventions: Conventions) -> pl.Series:
    """What the spellings of one category have in common, or null for a missing value."""
    column = column.cast(pl.String)
    spellings = column.unique()
    keys = as_text(spellings).str.to_lowercase().str.replace(r"^(-?\d+)[.,]0{1,2}$", "${1}")
    given = conventions.missing
    missing = MISSING + SPREADSHEET_ERRORS if given is None else [each.strip().lower() for each in given]
    keys = null_where(keys, keys.is_in(missing))
    keys = keys.str.replace(r"(\pL)\.$", "${1}")
    return column.replace_strict(spellings, keys, return_dtype=pl.String)


def quantity_text(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Lower-case text, with null for all that can stand for a missing number or date."""
    text = as_text(column).str.to_lowercase()
    return null_where(text, text.is_in(_no_quantities(conventions)))


def _no_quantities(conventions: Conventions) -> list[str]:
    given = [each.strip().lower() for each in conventions.missing or []]
    return MISSING + SPREADSHEET_ERRORS + NO_QUANTITY + given


def _bare_numbers(text: pl.Series) -> pl.Series:
    """Without currency and per cent signs or a unit that all share, and with a plain minus for an accountant's."""
    units = text.str.extract(UNIT).drop_nulls()
    if units.n_unique() == 1 and 2 * len(units) > text.count():
        text = text.str.strip_suffix(units[0]).str.strip_chars()
    bare = text.str.replace_all(rf" ?({CURRENCY}|%$) ?", "").str.replace("−", "-", literal=True)
    return bare.str.replace(r"^\((\d[^()]*)\)$|^(\d[\d.,]*)-$", "-${1}${2}")


def _numbers_by(bare: pl.Series, mark: str) -> pl.Series:
    plain = bare.str.replace_all(rf"[^-+\de{mark}]", "").str.replace(",", ".", literal=True)
    return null_where(plain.cast(pl.Float64, strict=False), ~bare.str.contains(NUMBER_PATTERNS[mark]))


def _evident_mark(bare: pl.Series) -> str | None:
    """The decimal mark under which more of a column of numbers can be read."""
    with_digits = bare.filter(bare.str.contains(r"\d"))
    point, comma = (with_digits.str.contains(NUMBER_PATTERNS[mark]).sum() for mark in ".,")
    if point == comma or 2 * max(point, comma) < bare.count():
        return None
    return "." if point > comma else ","


def refuse_ambiguous(text: pl.Series, is_ambiguous: pl.Series, advice: str) -> None:
    ambiguous = text.filter(is_ambiguous)
    if len(ambiguous):
        raise ValueError(f"{ambiguous[0]!r} in column {text.name!r} can be read in two ways. {advice}")


def _refuse_mixed_units(text: pl.Series, numbers: pl.Series) -> None:
    """Two currencies, or percentages beside what look like fractions of 1."""
    currencies = text.str.extract(f"({CURRENCY})")
    has_percent = text.str.ends_with("%")
    clash = text.filter(currencies.is_not_null() & currencies.is_first_distinct()).to_list()
    plain = numbers.filter(~has_percent).abs()
    is_fraction = plain % 1 > 0
    if has_percent.any() and (plain <= 1).all() and is_fraction.any():
        clash = [text.filter(has_percent)[0], text.filter(~has_percent).filter(is_fraction)[0]]
    if len(clash) > 1:
        raise ValueError(f"column {text.name!r} mixes units, as in {clash[0]!r} and {clash[1]!r}. Write it in one")


def plain_numbers(column: pl.Series, conventions: Conventions) -> pl.Series | None:
    """The numbers, if a cast leaves only missing values. That is many times quicker than reading by patterns."""
    if column.dtype.is_numeric():
        return _without_codes(column.cast(pl.Float64), conventions)
    text = column.cast(pl.String)
    point_is_decimal = conventions.decimal == "." or not (conventions.decimal or conventions.semicolons)
    if not point_is_decimal and text.str.contains(".", literal=True).any():
        return None
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        rest = text.filter(numbers.is_null()).unique().drop_nulls()
        missing = {"", *_no_quantities(conventions)}
        if any(cell.strip().lower() not in missing for cell in rest.head(1000)) or len(rest) > 1000:
            return None
    return _without_codes(numbers, conventions)


def _without_codes(numbers: pl.Series, conventions: Conventions) -> pl.Series:
    """With null for infinities, and for the numbers that the user says are missing."""
    values = numbers.to_numpy()
    is_missing = ~np.isfinite(values)
    if conventions.missing:
        is_missing |= np.isin(values, pl.Series(conventions.missing).cast(pl.Float64, strict=False).to_numpy())
    return pl.Series(numbers.name, np.where(is_missing, np.nan, values), nan_to_null=True)


def read_numbers(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Float64, with null for what is missing or no number."""
    numbers = plain_numbers(column, conventions)
    if numbers is not None:
        return numbers
    text = quantity_text(column, conventions)
    numbers = _written_numbers(text, conventions)
    if 2 * numbers.count() > text.count():
        _refuse_mixed_units(text.filter(numbers.is_not_null()), numbers.drop_nulls())
    return _without_codes(numbers, conventions)


def _written_numbers(text: pl.Series, conventions: Conventions) -> pl.Series:
    bare = _bare_numbers(text)
    mark = _evident_mark(bare) or conventions.decimal
    by_point = _numbers_by(bare, ".")
    by_comma = _numbers_by(bare, ",")
    if not mark and (conventions.semicolons or bare.str.contains(",").any()) and 2 * by_point.count() > bare.count():
        refuse_ambiguous(text, by_point != by_comma, "Give the decimal mark with --decimal . or --decimal ,")
    # A stray value with the other mark, such as 2.5 among 1,5 and 3,5, has only one reading too.
    return by_comma.fill_null(by_point) if mark == "," else by_point.fill_null(by_comma)
