"""Finding the separator and the header among a file's first rows."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from vicinal.tables.reading.cells import MISSING, NO_QUANTITY
from vicinal.tables.reading.names import distinct_names

SAMPLE_ROWS = 200
SAMPLE_COLUMNS = 200
SEPARATORS = "\t;|,"  # the comma loses a tie, as it also turns up inside numbers
# Opened once with the wrong separator, a file gains cells of bare separators; copied from a page, a code fence.
BLANK = r"[\s,;]*(?:```\w*)?"
NUMERAL = r"^[^\w#]*\d"  # how numbers, dates and times begin
COMMENT = "# "
_is_blank = re.compile(BLANK).fullmatch
Row = list[str]


@dataclass(frozen=True)
class Bounds:
    """The rows of a file that the user has named, counted from 1. A header in row 0 is none."""

    header: int | None = None
    first: int | None = None
    last: int | None = None

    @property
    def sample_size(self) -> int:
        """How many rows it takes to find the layout."""
        size = SAMPLE_ROWS + (self.first or self.header or 0)
        return min(size, self.last or size)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    first_row: int  # of the data, counted from 0
    notes: list[str]


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def filled(row: Row) -> list[int]:
    """The positions of the cells that hold something."""
    return [position for position, cell in enumerate(row) if not _is_blank(cell)]


def find_separator(head: str) -> str:
    """The one that splits the most rows into the same number of cells."""

    def agreement(separator: str) -> int:
        rows = islice(split_rows(io.StringIO(head), separator), SAMPLE_ROWS)
        widths = [len(row) for row in rows if not all(map(_is_blank, row))]
        most = max(Counter(width for width in widths if width > 1).values(), default=0)
        return most if sum(width > 1 for width in widths) > len(widths) / 4 else 0

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _values(row: Row) -> list[str]:
    """A row's numbers, unless they count upwards as years and column numbers in a header do."""
    numbers = [cell for cell in map(str.strip, row) if re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell)]
    counting = len(numbers) > 1 and all(map(str.isdecimal, numbers)) and numbers == sorted(set(numbers), key=int)
    return [] if counting else numbers


def _first_full_row(rows: list[Row]) -> int:
    """The first row that reaches as far as the rows of data usually do, and is at least half as full."""
    used = {number: filled(row) for number, row in enumerate(rows) if filled(row)}
    usual = [number for number in used if not rows[number][0].startswith(COMMENT)] or list(used)
    count = statistics.median_high(len(used[number]) for number in usual)
    last = statistics.median_high(used[number][-1] for number in usual)
    width = statistics.median_high(len(rows[number]) for number in usual)
    for number, cells in used.items():
        row = rows[number]
        if number not in usual and len(row) != width:
            continue
        if 2 * len(cells) >= count and cells[-1] >= last and (len(row) > 1 or width == 1):
            # A header that leaves one column unnamed falls short, and then this is the first row of data.
            above = rows[number - 1] if number - 1 in usual else []
            is_one_short = len(filled(above)) >= max(count - 1, 2) and not _values(above)
            return number - 1 if is_one_short and _values(row) else number
    return min(usual)


def _header_position(rows: list[Row]) -> int:
    """Of the rows of words that stand above the numbers, the first of the fullest. The others are notes or units."""
    rows = [row[:SAMPLE_COLUMNS] for row in rows]
    first = _first_full_row(rows)
    cells = [(column, row[column]) for row in rows[first + 1 :] for column in filled(row)]
    sizes = Counter(column for column, _ in cells)
    numerals = Counter(column for column, cell in cells if re.match(NUMERAL, cell))
    numeric = {column for column, count in numerals.items() if 2 * count > sizes[column]}
    contenders = [first]
    for number, row in enumerate(rows[first + 1 :], first + 1):
        above_numbers = {row[column].strip().lower() for column in filled(row) if column in numeric}
        if any(re.match(NUMERAL, cell) for cell in above_numbers):
            break
        if numeric and len(above_numbers.difference(MISSING, NO_QUANTITY)) == len(numeric):
            contenders.append(number)
    # The first column does not count, as a header often leaves it unnamed.
    return max(contenders, key=lambda number: (len(filled(rows[number][1:])), not rows[number][0].startswith(COMMENT)))


def _has_row_names(header: Row, body: list[Row]) -> bool:
    """R names no first column if that holds the rows' names: distinct words, or numbers that count upwards."""
    body = [row for row in body if row]
    if not body or any(len(row) != len(header) + 1 for row in body) or all(_is_blank(row[-1]) for row in body):
        return False
    names = [row[0] for row in body]
    numbers = [int(name) for name in names if name.isdecimal()]
    return len(set(names)) == len(names) and numbers == sorted(numbers)


def find_layout(rows: list[Row], bounds: Bounds) -> Layout:
    if not any(map(filled, rows)):
        raise ValueError("the table is empty")
    if bounds.header == 0:
        first_row = (bounds.first or 1) - 1
        width = 1 + max((cells[-1] for cells in map(filled, rows[first_row:]) if cells), default=0)
        return Layout([f"column {number + 1}" for number in range(width)], first_row, [])
    position = _header_position(rows) if bounds.header is None else bounds.header - 1
    if not 0 <= position < len(rows) or not filled(rows[position]):
        raise ValueError(f"there are no column names in row {bounds.header}")
    header = [rows[position][0].removeprefix(COMMENT), *rows[position][1:]] if position else rows[0]
    if bounds.header is None and 2 * len(_values(header)) >= len(filled(header)):
        raise ValueError(
            f"row {position + 1} should name the columns, but holds numbers. "
            "Give the header's row with --header-row, or 0 if there is none"
        )
    first_row = position + 1 if bounds.first is None else bounds.first - 1
    if first_row <= position:
        raise ValueError(f"the first row of data, {bounds.first}, must be below the header, in row {position + 1}")
    notes = []
    above = [" ".join(row).strip() for row in rows[:position] if filled(row)]
    if above:
        notes.append(f"Skipped what stands above the header: {' / '.join(above)[:80]!r}.")
    if _has_row_names(header, rows[first_row:]):
        header = ["row names", *header]
        notes.append(
            "The header is one cell short, so the first column is taken for the rows' names, as R writes them."
        )
    used = [filled(row[: len(header)]) for row in [header, *rows[first_row:]]]
    width = 1 + max(cells[-1] for cells in used if cells)
    names = [
        f"column {number + 1}" if _is_blank(cell) else " ".join(cell.split())
        for number, cell in enumerate(header[:width])
    ]
    return Layout(distinct_names(names), first_row, notes)
