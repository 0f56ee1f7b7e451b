"""Finding the separator and the header among a file's first rows."""

import csv
import io
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

SAMPLE_ROWS = 200
SEPARATORS = "\t;|,"  # the comma loses a tie, as it also turns up inside numbers
# Opened once with the wrong separator, a file gains cells of bare separators; copied from a page, a code fence.
BLANK = r"[\s,;]*(?:```\w*)?"
_is_blank = re.compile(BLANK).fullmatch
Row = list[str]


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(names: Iterable[str]) -> list[str]:
    """Number the later of any names that would match each other."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, copy = name, 1
        while name_key(candidate) in taken:
            copy += 1
            candidate = f"{name}_{copy}"
        # Polars would take ^name$ for a pattern. With a space it does not, and the name still matches.
        is_pattern = candidate.startswith("^") and candidate.endswith("$")
        taken[name_key(candidate)] = f"{candidate} " if is_pattern else candidate
    return list(taken.values())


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


@dataclass(frozen=True)
class Layout:
    names: list[str]
    first_row: int  # of the data, counted from 0
    above: list[str]  # the text of the rows above the header


def _values(row: Row) -> list[str]:
    """A row's numbers, unless they count upwards as years and column numbers in a header do."""
    numbers = [cell for cell in map(str.strip, row) if re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell)]
    counting = len(numbers) > 1 and all(map(str.isdecimal, numbers)) and numbers == sorted(set(numbers), key=int)
    return [] if counting else numbers


def _header_position(rows: list[Row]) -> int:
    """The first row that reaches as far as the rows of data usually do, and is at least half as full."""
    used = {number: cells for number, row in enumerate(rows) if (cells := filled(row)) and row[0][:2] != "# "}
    used = used or {number: cells for number, row in enumerate(rows) if (cells := filled(row))}
    count = statistics.median_high(map(len, used.values()))
    last = statistics.median_high(cells[-1] for cells in used.values())
    width = statistics.median_high(len(rows[number]) for number in used)
    for number, row in enumerate(rows):
        if not (cells := filled(row)) or (number not in used and len(cells) != count):
            continue
        if 2 * len(cells) >= count and cells[-1] >= last and (len(row) > 1 or width == 1):
            # A header that leaves the last column unnamed falls short, and then this is the first row of data.
            is_one_short = len(used.get(number - 1, [])) >= max(count - 1, 2) and not _values(rows[number - 1])
            return number - 1 if is_one_short and _values(row) else number
    return min(used)


def find_layout(rows: list[Row], header_row: int | None) -> Layout:
    """`header_row` counts from 1, and is 0 if there is no header."""
    if not any(map(filled, rows)):
        raise ValueError("the table is empty")
    if header_row == 0:
        width = 1 + max(cells[-1] for cells in map(filled, rows) if cells)
        return Layout([f"column {number + 1}" for number in range(width)], 0, [])
    position = _header_position(rows) if header_row is None else header_row - 1
    if not 0 <= position < len(rows) or not filled(header := rows[position]):
        raise ValueError(f"there are no column names in row {header_row}")
    if header_row is None and 2 * len(_values(header)) >= len(filled(header)):
        raise ValueError(
            f"row {position + 1} should name the columns, but holds numbers. "
            "Give the header's row with --header-row, or 0 if there is none"
        )
    named = filled(header)
    width = 1 + max(cell for row in rows[position:] for cell in filled(row[: len(header)]))
    names = [" ".join(header[cell].split()) if cell in named else f"column {cell + 1}" for cell in range(width)]
    above = [" ".join(row).strip() for row in rows[:position] if filled(row)]
    return Layout(distinct_names(names), position + 1, above)
