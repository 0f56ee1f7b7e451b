"""Dates, times of day and durations, as they are written."""

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import Conventions, null_where, quantity_text, refuse_ambiguous

CLOCKS = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z"]
DAYS = {
    "named": ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d-%B-%y"],
    "dmy": [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")],
    "mdy": [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")],
}
DATE_SHAPE = r"^(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9} \d{1,2},? \d{4})([ t]\d{1,2}:\d\d.*)?$"
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:\.0)?$"
SHORT_MONTH = r"^([a-z]{3,9})-(\d\d)$"  # Jan-24, as a spreadsheet shows a month
# Each becomes a form that `DAYS` has. A month stands for its first day.
SHORTHANDS = {
    COMPACT_DATE: "${1}-${2}-${3}",
    SHORT_MONTH: "1-${1}-${2}",
    r"^([a-z]{3,9})[- ](\d{4})$": "1-${1}-${2}",
    r"^(\d{4})[-/](\d\d)$": "${1}-${2}-01",
    r"^(\d\d?)/(\d{4})$": "${2}-${1}-01",
}
TIME = (
    r"^(?:(?<days>\d+) days?,? )?(?<hours>\d+):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:\.\d+)?))? ?(?<half>[ap]m)?$"
)
LATEST_MIDDLE = 2040  # of a column of two-digit years; a later one lies a century back
SERIAL_OF_1970 = 25_569
SERIALS = 10_000, 90_000  # what a spreadsheet shows for the years 1927 to 2146 if their format is lost
MICROSECONDS_A_DAY = 86_400e6


def as_dates(days: Array) -> Array:
    return np.floor(days).astype(np.int64).astype("datetime64[D]")


def years_of(days: Array) -> Array:
    return as_dates(days).astype("datetime64[Y]").astype(np.int64) + 1970


def _days_by(text: pl.Series, order: str) -> pl.Series:
    """Days since 1970, by whichever patterns of this order fit."""
    days = pl.Series(text.name, [None] * len(text), pl.Float64)
    clocks = ["", *CLOCKS] if text.str.contains(":").any() else [""]
    for pattern in (day + clock for day in DAYS[order] for clock in clocks):
        if days.count() == text.count():
            break
        moments = text.filter(days.is_null()).str.to_datetime(pattern, time_unit="us", strict=False)
        moments = null_where(moments.dt.epoch("us"), moments.dt.year() < 1000)  # %Y takes "24" too
        days = days.scatter(days.is_null().arg_true(), moments / MICROSECONDS_A_DAY)
    return days


def _earliest_year(years: Array, text: pl.Series) -> int:
    """Two-digit years lie on a circle. They stay together if it is cut at the widest gap."""
    digits = np.unique(years % 100)
    gaps = np.diff(digits, prepend=digits[-1] - 100)
    span = 100 - gaps.max()
    if span > 50 and np.sort(gaps)[-2] > gaps.max() / 2:
        raise ValueError(
            f"the two-digit years in column {text.name!r}, as in {text[0]!r}, leave the century open. "
            "Give the earliest that they may stand for, as in --earliest-year 1920"
        )
    earliest = 2000 + int(digits[gaps.argmax()])
    return earliest if earliest + span / 2 <= LATEST_MIDDLE else earliest - 100


def _in_their_century(days: pl.Series, text: pl.Series, earliest: int | None) -> pl.Series:
    is_short = days.is_not_null() & ~text.str.contains(r"^[^:]*\d{4}")
    rows = is_short.arg_true()
    if rows.is_empty():
        return days
    short = days[rows].to_numpy()
    years = years_of(short)
    earliest = earliest or _earliest_year(years, text[rows])
    meant = earliest + (years - earliest) % 100
    months = as_dates(short).astype("datetime64[M]")
    moved = months + (12 * (meant - years)).astype("timedelta64[M]")
    shift = moved.astype("datetime64[D]") - months.astype("datetime64[D]")
    return days.scatter(rows, short + shift.astype(np.int64))


def read_dates(column: pl.Series, conventions: Conventions) -> tuple[pl.Series, str | None]:
    """Days since 1970 in UTC, and the order of day and month if that mattered."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / MICROSECONDS_A_DAY, None
    written = quantity_text(column, conventions)
    text = written
    for shorthand, full in SHORTHANDS.items():
        text = text.str.replace(shorthand, full)
    text = null_where(text, ~text.str.contains(DATE_SHAPE))
    text = text.str.replace(r"(\d)t(\d)", "${1} ${2}").str.replace(r" ?(z|utc)$", "+00:00")
    days = _days_by(text, "named")
    order = None
    if days.count() < text.count():
        rest = null_where(text, days.is_not_null())
        readings = {each: _days_by(rest, each) for each in ("dmy", "mdy")}
        order = max(readings, key=lambda each: (readings[each].count(), each == conventions.dates))
        days = days.fill_null(readings[order])
        if readings["dmy"].count() == readings["mdy"].count() and not conventions.dates:
            refuse_ambiguous(text, readings["dmy"] != readings["mdy"], "Give the order with --dates dmy or --dates mdy")
            order = None
    return _in_their_century(days, written, conventions.earliest_year), order


def read_serial_dates(column: pl.Series) -> pl.Series:
    """Days since 1970, from a spreadsheet's serial numbers."""
    serials = column.cast(pl.String).cast(pl.Float64, strict=False)
    return null_where(serials - SERIAL_OF_1970, ~serials.is_between(*SERIALS))


def read_times(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Hours since midnight, or of a duration."""
    text = quantity_text(column, conventions).str.replace(r"^(\d\d?)\.(\d\d)\.(\d\d)$", "${1}:${2}:${3}")
    *numerals, half = text.str.extract_groups(TIME).struct.unnest()
    days, hours, minutes, seconds = (each.cast(pl.Float64, strict=False) for each in numerals)
    if seconds.count():  # a stopwatch goes from 59:30 to 1:00:10
        refuse_ambiguous(text, seconds.is_null() & (hours > 24), "Write every value as hours:minutes:seconds")
    hours = hours.zip_with(half.is_null(), hours % 12 + 12 * (half == "pm").cast(pl.Float64))
    return (hours + 24 * days.fill_null(0) + minutes / 60 + seconds.fill_null(0) / 3600).alias(column.name)
