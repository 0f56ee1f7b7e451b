"""Reading each kind of file as a stream of frames. Cells of text files and workbooks stay text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl
lazy from charset_normalizer import from_path
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from vicinal.tables.reading.layout import (
    BLANK,
    Bounds,
    Layout,
    Row,
    filled,
    find_layout,
    find_separator,
    split_rows,
)
from vicinal.tables.reading.names import distinct_names
from vicinal.tables.reading.non_data_rows import Cells

BLOCK_BYTES = 2**22
BLOCK_CELLS = 2**20
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # other code pages cannot be told from 1252 by a few letters
MOST_DETECTED_BYTES = 10**8  # detection holds the whole file in memory
FORMULA = r"'*\s*[-+=@]"  # how a cell begins that is written with a further apostrophe, and read without it


def _cell_names(width: int) -> list[str]:
    return [str(position) for position in range(width)]


def _frame_of(rows: list[Row], least_width: int) -> pl.DataFrame:
    width = max(least_width, *map(len, rows))
    padded = [[cell or None for cell in row] + [None] * (width - len(row)) for row in rows]
    return pl.DataFrame(padded, dict.fromkeys(_cell_names(width), pl.String), orient="row")


def _under_header(frames: Iterator[pl.DataFrame], layout: Layout, last_row: int | None) -> Iterator[Cells]:
    """Name the columns, skip empty rows, and refuse cells that have no column."""
    width = len(layout.names)
    before = layout.first_row
    is_blank = pl.all().fill_null("").str.contains(f"^{BLANK}$")
    for frame in frames:
        if last_row is not None:
            frame = frame.head(max(last_row - before, 0))
        numbers = before + 1 + np.arange(frame.height)
        if frame.width > width:
            is_stray = frame[:, width:].select(~pl.all_horizontal(is_blank)).to_series().to_numpy()
            if is_stray.any():
                raise ValueError(
                    f"row {numbers[is_stray][0]} of the file has more cells than the header has names. "
                    "Quote the cell that holds a separator, or give --separator, --header-row or --last-row"
                )
        before += frame.height
        frame = frame[:, :width]
        frame.columns = layout.names
        if frame[:, :1].select(is_blank).to_series().any():  # seldom, and far quicker to check than every column
            is_used = frame.select(~pl.all_horizontal(is_blank)).to_series().to_numpy()
            frame = frame.filter(is_used)
            numbers = numbers[is_used]
        if frame.height:
            yield Cells(frame, numbers)
        if before == last_row:
            return


def _encoding_of(path: Path) -> str:
    if path.stat().st_size > MOST_DETECTED_BYTES:
        return "utf_8_sig"
    matches = from_path(path, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise UnicodeError("it is compressed or binary, or is text in neither UTF-8, UTF-16 nor Windows-1252")
    # By our order, not the library's score, which can take a lone é in UTF-8 for two Windows letters.
    return min((match.encoding for match in matches), key=ENCODINGS.index).replace("utf_8", "utf_8_sig")


class TextFile:
    def __init__(self, path: Path, encoding: str | None, separator: str | None, bounds: Bounds) -> None:
        self.path = path
        self.encoding = encoding or _encoding_of(path)
        self.last_row = bounds.last
        csv.field_size_limit(max(csv.field_size_limit(), 2**26))
        with self._open() as file:
            head = "".join(islice(file, 5 * bounds.sample_size)).removeprefix("\ufeff")
        if "\0" in head.partition("\n")[0]:
            raise UnicodeError("it is not text, or is UTF-16 without a byte order mark")
        hint = head[4] if head.startswith("sep=") and head[5:6] == "\n" else None  # Excel's way to name it
        self.separator = separator or hint or find_separator(head)
        rows = list(islice(split_rows(io.StringIO(head), self.separator), bounds.sample_size))
        layout = find_layout([[], *rows[1:]] if hint else rows, bounds)
        names = distinct_names(re.sub(f"^'({FORMULA})", r"\1", name) for name in layout.names)
        self.layout = replace(layout, names=names)
        self.width = max([len(names), *map(len, rows[layout.first_row :])])

    def _open(self) -> TextIO:
        return self.path.open(encoding=self.encoding)

    def _is_regular(self, text: str) -> bool:
        """Whether quotes only ever enclose whole cells, which Polars requires."""
        separator = f"\\x{{{ord(self.separator):x}}}"
        cell = f'(?:"(?:[^"]|"")*"|[^"\\n{separator}]*)'
        return '"' not in text or pl.Series([text]).str.contains(f"\\A(?:{cell}[{separator}\\n])*{cell}\\z")[0]

    def _parse(self, text: str, rest: Iterator[str]) -> pl.DataFrame:
        if self._is_regular(text):
            header = self.separator.join(_cell_names(self.width))
            try:
                return pl.read_csv(f"{header}\n{text}".encode(), separator=self.separator, infer_schema=False)
            except pl.exceptions.ComputeError, pl.exceptions.SchemaError:
                pass  # some row is longer than the first ones
        return _frame_of(list(self._uneven_rows(text, rest)), self.width)

    def _uneven_rows(self, text: str, rest: Iterator[str]) -> Iterator[Row]:
        """The standard library is slower, but takes typed quotes and long rows, and reads on to the end of a cell."""
        block = io.StringIO(text)
        lines: list[str] = []

        def recorded() -> Iterator[str]:
            for line in chain(block, rest):
                lines.append(line)
                yield line

        for row in split_rows(recorded(), self.separator):
            if len(lines) > 1:  # a stray quote would swallow the rows that follow it
                try:
                    list(split_rows(lines, self.separator, strict=True))
                except csv.Error:
                    raise ValueError(f"a quote is never closed, in the row {lines[0].strip()[:50]!r}") from None
            lines.clear()
            yield row
            if block.tell() == len(text):
                return

    def _cells(self) -> Iterator[pl.DataFrame]:
        with self._open() as file:
            list(islice(split_rows(file, self.separator), self.layout.first_row))
            for text in iter(lambda: file.read(BLOCK_BYTES) + file.readline(), ""):
                frame = self._parse(text, file)
                if "'" in text and re.search(f"'{FORMULA}", text):
                    frame = frame.select(pl.all().str.replace(f"^'({FORMULA})", "${1}"))
                yield frame

    def __iter__(self) -> Iterator[Cells]:
        return _under_header(self._cells(), self.layout, self.last_row)


def _cell_text(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


class Workbook:
    def __init__(self, path: Path, sheet: str | None, bounds: Bounds) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
                if sheet is not None and sheet not in book.sheet_names:
                    raise ValueError(f"there is no sheet {sheet!r}, only {', '.join(map(repr, book.sheet_names))}")
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=False)
                    for name in ([sheet] if sheet else visible)
                }
        except CalamineError as error:
            raise ValueError(f"it is not a readable workbook: {error}") from error
        tables = [name for name, cells in sheets.items() if cells.height > 1 and cells.width > 1] or list(sheets)[:1]
        if len(tables) != 1:
            raise ValueError(f"it has the sheets {', '.join(map(repr, tables or visible))}. Choose one with --sheet")
        rows = [list(map(_cell_text, row)) for row in sheets[tables[0]].to_python(skip_empty_area=False)]
        margin = min((cells[0] for cells in map(filled, rows) if cells), default=0)
        self.rows = [row[margin:] for row in rows]
        self.layout = find_layout(self.rows[: bounds.sample_size], bounds)
        self.last_row = bounds.last

    def __iter__(self) -> Iterator[Cells]:
        width = len(self.layout.names)
        step = max(BLOCK_CELLS // width, 1)
        starts = range(self.layout.first_row, len(self.rows), step)
        frames = (_frame_of(self.rows[start : start + step], width) for start in starts)
        return _under_header(frames, self.layout, self.last_row)


def in_blocks(frame: pl.LazyFrame, bounds: Bounds) -> Iterator[pl.DataFrame]:
    frame = frame.slice(0, bounds.last).slice((bounds.first or 1) - 1)
    names = frame.collect_schema().names()
    frame = frame.rename(dict(zip(names, distinct_names(map(str.strip, names)), strict=True)))
    step = max(BLOCK_CELLS // max(len(names), 1), 1)
    for start in range(0, frame.select(pl.len()).collect().item(), step):
        yield frame.slice(start, step).collect()


def as_polars(frame: Any) -> pl.DataFrame:
    """Polars' own conversion from pandas needs PyArrow, and refuses columns of mixed types."""
    if isinstance(frame, pl.LazyFrame):
        return frame.collect()
    if isinstance(frame, pl.Series) or (getattr(frame, "ndim", 2) == 1 and frame.dtype.names is None):
        raise ValueError(f"A {type(frame).__name__} could be one row or one column. Give a frame, or a dict of columns")
    if not hasattr(frame, "iloc"):
        return pl.DataFrame(frame, strict=False)

    def convert(name: str, column: Any) -> pl.Series:
        column = column.dt.total_seconds() if column.dtype.kind == "m" else column
        if column.dtype.kind in "iu" and column.hasnans:  # as floats, long IDs would lose their last digits
            return pl.Series(name, column.to_numpy(object, na_value=None).tolist())
        if column.dtype.kind in "fiu" and column.to_numpy().dtype.kind in "fiu":
            return pl.Series(name, column.to_numpy(), nan_to_null=True)
        return pl.Series(name, column.astype("string").to_numpy(object, na_value=None).tolist(), pl.String)

    names = distinct_names(map(str, frame.columns))
    return pl.DataFrame([convert(name, frame.iloc[:, position]) for position, name in enumerate(names)])
