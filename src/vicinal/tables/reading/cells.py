"""What the text in a cell means: nothing, a number, a date, a time of day or a category."""

from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl

MISSING = ["na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "\\n", "?", "missing"]
SPREADSHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
# These may well be categories, but they are no numbers.
NO_QUANTITY = ["none", "nil", "unknown", "n.d.", "-", "--", "–", "—", ".", "..", "inf", "-inf", "infinity", "-infinity"]
UNIT = r"^[-+−]?[\d.,]+( [\pL°][\pL/°23]{0,5}|[kmc]?[gm]|°[cf]?)$"
CURRENCY = "[$€£¥₹]"
NUMBER_PATTERNS = {
    mark: rf"^[-+]?(\d*|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})([{mark}]\d*)?(e[-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
DAYS = {
    "named": ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d-%B-%y"],
    "dmy": [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")],
    "mdy": [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")],
}
DATE_SHAPE = r"^(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9} \d{1,2},? \d{4})([ t]\d{1,2}:\d\d.*)?$"
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:\.0)?$"
SERIAL_OF_1970 = 25_569
SERIALS = 10_000, 90_000  # what a spreadsheet shows for the years 1927 to 2146 if their format is lost
MICROSECONDS_A_DAY = 86_400e6


@dataclass
class Conventions:
    """How one table writes its values. None stands for not known."""

    decimal: str | None = None
    dates: str | None = None
    missing: list[str] | None = None
    semicolons: bool = False  # such files often come from where 1.234 is a whole number
    date_orders: dict[str, str | None] = field(default_factory=dict)  # what each column's earlier rows showed

    def learn(self, frame: pl.DataFrame) -> "Conventions":
        """Fill in the decimal mark, if the values that can be read in only one way agree on it."""
        if self.decimal:
            return self
        texts = [column.head(1000) for column in frame if column.dtype == pl.String]
        marked = (column for column in texts if column.str.contains("[.,]").any())
        marks = {_evident_mark(_bare_numbers(as_text(column))) for column in islice(marked, 50)} - {None}
        return replace(self, decimal=marks.pop()) if len(marks) == 1 else self


def _null_where(column: pl.Series, condition: pl.Series) -> pl.Series:
    return column.set(condition.fill_null(False), None)


def durations_in_seconds(frame: pl.DataFrame) -> pl.DataFrame:
    """Unlike the other types, a duration cannot be cast to text."""
    return frame.with_columns(each.dt.total_microseconds() / 1e6 for each in frame if each.dtype == pl.Duration)


def as_text(column: pl.Series) -> pl.Series:
    """Trimmed text with one spelling for each character, and null for empty cells."""
    text = column.cast(pl.String).str.normalize("NFKC").str.replace_all(r"[\s\x00]+", " ").str.strip_chars()
    return text.replace("", None)


def category_keys(column: pl.Series, conventions: Conventions) -> pl.Series:
    """What the spellings of one category have in common, or null for a missing value."""
    column = column.cast(pl.String)
    spellings = column.unique()
    keys = as_text(spellings).str.to_lowercase().str.replace(r"^(-?\d+)[.,]0{1,2}$", "${1}")
    given = conventions.missing
    missing = MISSING + SPREADSHEET_ERRORS if given is None else [each.strip().lower() for each in given]
    keys = _null_where(keys, keys.is_in(missing))
    keys = keys.str.replace(r"(\pL)\.$", "${1}")
    return column.replace_strict(spellings, keys, return_dtype=pl.String)


def quantity_text(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Lower-case text, with null for all that can stand for a missing number or date."""
    text = as_text(column).str.to_lowercase()
    given = [each.strip().lower() for each in conventions.missing or []]
    return _null_where(text, text.is_in(MISSING + SPREADSHEET_ERRORS + NO_QUANTITY + given))


def _bare_numbers(text: pl.Series) -> pl.Series:
    """Without currency and per cent signs or a unit that all share, and with a plain minus for an accountant's."""
    units = text.str.extract(UNIT).drop_nulls()
    if units.n_unique() == 1 and 2 * len(units) > text.count():
        text = text.str.strip_suffix(units[0]).str.strip_chars()
    bare = text.str.to_lowercase().str.replace_all(rf" ?({CURRENCY}|%$) ?", "").str.replace("−", "-", literal=True)
    return bare.str.replace(r"^\((\d[^()]*)\)$|^(\d[\d.,]*)-$", "-${1}${2}")


def _numbers_by(bare: pl.Series, mark: str) -> pl.Series:
    plain = bare.str.replace_all(rf"[^-+\de{mark}]", "").str.replace(",", ".", literal=True)
    return _null_where(plain.cast(pl.Float64, strict=False), ~bare.str.contains(NUMBER_PATTERNS[mark]))


def _evident_mark(bare: pl.Series) -> str | None:
    """The decimal mark under which more of a column of numbers can be read."""
    point, comma = (bare.str.contains(NUMBER_PATTERNS[mark]).sum() for mark in ".,")
    if point == comma or 2 * max(point, comma) < bare.count():
        return None
    return "." if point > comma else ","


def _refuse_ambiguous(text: pl.Series, one: pl.Series, other: pl.Series, advice: str) -> None:
    if (differ := (one != other).fill_null(False)).any():
        raise ValueError(f"{text.filter(differ)[0]!r} in column {text.name!r} can be read in two ways. {advice}")


def _refuse_mixed_units(text: pl.Series, numbers: pl.Series) -> None:
    """Two currencies, or percentages beside what look like fractions of 1."""
    currencies, has_percent = text.str.extract(f"({CURRENCY})"), text.str.ends_with("%")
    clash = text.filter(currencies.is_not_null() & currencies.is_first_distinct()).to_list()
    plain = numbers.filter(~has_percent).abs()
    if has_percent.any() and (plain <= 1).all() and (fractions := plain % 1 > 0).any():
        clash = [text.filter(has_percent)[0], text.filter(~has_percent).filter(fractions)[0]]
    if len(clash) > 1:
        raise ValueError(f"column {text.name!r} mixes units, as in {clash[0]!r} and {clash[1]!r}. Write it in one")


def _plain_numbers(text: pl.Series, conventions: Conventions) -> pl.Series | None:
    """A cast is many times quicker than reading by patterns, and is enough if it leaves only missing values."""
    point_is_decimal = conventions.decimal == "." or not (conventions.decimal or conventions.semicolons)
    if not point_is_decimal and text.str.contains(".", literal=True).any():
        return None
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() < text.count() and quantity_text(text.filter(numbers.is_null()).unique(), conventions).count():
        return None
    return numbers


def read_numbers(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Float64, with null for what is missing or no number."""
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
    elif (plain := _plain_numbers(column.cast(pl.String), conventions)) is not None:
        numbers = plain
    else:
        text = quantity_text(column, conventions)
        numbers = _written_numbers(text, conventions)
        if 2 * numbers.count() > text.count():
            _refuse_mixed_units(text.filter(numbers.is_not_null()), numbers.drop_nulls())
    codes = pl.Series(conventions.missing or [], dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return _null_where(numbers, ~numbers.is_finite() | numbers.is_in(codes.to_list()))


def _written_numbers(text: pl.Series, conventions: Conventions) -> pl.Series:
    bare = _bare_numbers(text)
    if mark := _evident_mark(bare) or conventions.decimal:
        # A stray value with the other mark, such as 2.5 among 1,5 and 3,5, has only one reading too.
        return _numbers_by(bare, mark).fill_null(_numbers_by(bare, "," if mark == "." else "."))
    by_point, by_comma = _numbers_by(bare, "."), _numbers_by(bare, ",")
    if (conventions.semicolons or bare.str.contains(",").any()) and 2 * by_point.count() > bare.count():
        _refuse_ambiguous(text, by_point, by_comma, "Give the decimal mark with --decimal . or --decimal ,")
    return by_point.fill_null(by_comma)


def _days_by(text: pl.Series, order: str) -> pl.Series:
    """Days since 1970, by whichever patterns of this order fit."""
    days = pl.Series(text.name, [None] * len(text), pl.Float64)
    has_clock = text.str.contains(":").any()
    clocks = ["", *(f" {clock}" for clock in CLOCKS), " %H:%M:%S%.f%#z", " %H:%M%#z"] if has_clock else [""]
    for pattern in (day + clock for day in DAYS[order] for clock in clocks):
        if days.count() == text.count():
            break
        moments = text.filter(days.is_null()).str.to_datetime(pattern, time_unit="us", strict=False)
        moments = _null_where(moments.dt.epoch("us"), moments.dt.year() < 1000)  # %Y takes "24" too
        days = days.scatter(days.is_null().arg_true(), moments / MICROSECONDS_A_DAY)
    return days


def read_dates(column: pl.Series, conventions: Conventions) -> tuple[pl.Series, str | None]:
    """Days since 1970 in UTC, and the order of day and month if that mattered."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / MICROSECONDS_A_DAY, None
    text = quantity_text(column, conventions).str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    text = text.str.replace(COMPACT_DATE, "${1}-${2}-${3}")
    text = _null_where(text, ~text.str.contains(DATE_SHAPE))
    text = text.str.replace(r"(\d)t(\d)", "${1} ${2}").str.replace(r" ?(z|utc)$", "+00:00")
    named = _days_by(text, "named")
    if named.count() == text.count():
        return named, None
    rest = _null_where(text, named.is_not_null())
    readings = {order: _days_by(rest, order) for order in ("dmy", "mdy")}
    order = max(readings, key=lambda order: (readings[order].count(), order == conventions.dates))
    if readings["dmy"].count() == readings["mdy"].count() and not conventions.dates:
        _refuse_ambiguous(text, readings["dmy"], readings["mdy"], "Give the order with --dates dmy or --dates mdy")
        return named.fill_null(readings[order]), None
    return named.fill_null(readings[order]), order


def read_serial_dates(column: pl.Series) -> pl.Series:
    """Days since 1970, from a spreadsheet's serial numbers."""
    serials = column.cast(pl.String).cast(pl.Float64, strict=False)
    return _null_where(serials - SERIAL_OF_1970, ~serials.is_between(*SERIALS))


def read_times(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Hours since midnight."""
    text = quantity_text(column, conventions).str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", "${1}:${2}:${3}")
    times = pl.select(pl.coalesce(text.str.to_time(clock, strict=False) for clock in CLOCKS)).to_series()
    return times.cast(pl.Int64) / 3600e9
