"""The `Table`: a file or a frame, with whatever has to be said about how to read it."""

import codecs
import csv
import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from vicinal.tables.reading.cells import Conventions
from vicinal.tables.reading.forks import require_working_polars
from vicinal.tables.reading.formats import TextFile, Workbook, as_polars, in_blocks
from vicinal.tables.reading.layout import Bounds
from vicinal.tables.reading.names import name_key
from vicinal.tables.reading.non_data_rows import RowFilter
from vicinal.tables.reading.origins import made_from

WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
PARQUET = ".parquet", ".pq"


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def find_columns(wanted: str | Iterable[str], names: Sequence[str], table: Table) -> list[str]:
    """The columns that are meant, whatever their letter case and spacing."""
    by_key = {name_key(each): each for each in names}
    for name in listed(wanted):
        if name_key(str(name)) not in by_key:
            close = difflib.get_close_matches(name_key(str(name)), by_key, 1, 0.75)
            some = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
            advice = f"Did you mean {by_key[close[0]]!r}?" if close else f"Its columns are {some}."
            if not close and any(note.startswith("Skipped") for note in table.notes):
                advice = " ".join([advice, *table.notes, "--header-row says where the names are."])
            raise ValueError(f"{table.name} has no column {name!r}. {advice}")
    return [by_key[name_key(str(name))] for name in listed(wanted)]


class Table:
    """A table to evaluate, fit, predict or search. Needed only to pass options: a path or a frame works as it is.

    Parameters
    ----------
    source : path, DataFrame or dict of columns
        A CSV, TSV, Parquet or xlsx file, or a pandas or Polars frame.
    separator, encoding : str, optional
        Of a text file. By default they are found from its content.
    header_row : int, optional
        The row that names the columns, from 1, or 0 if none does. By default the first full row.
    first_row, last_row : int, optional
        Where the data begins and ends, counted like `header_row`. By default units, totals and notes are skipped.
    sheet : str, optional
        Needed if several sheets of a workbook hold a table.
    decimal : {".", ","}, optional
        Needed if no number shows which it is.
    dates : {"dmy", "mdy"}, optional
        Needed if no date shows whether the day or the month comes first.
    earliest_year : int, optional
        The first of the hundred years that two digits may stand for. Needed if the dates leave that open.
    missing : list of str, optional
        What stands for a missing value, in place of the usual spellings and of codes such as -999.

    Attributes
    ----------
    name : str
    notes : list of str
        What was skipped or assumed in the last reading.
    """

    def __init__(
        self,
        source: Any,
        *,
        separator: str | None = None,
        encoding: str | None = None,
        header_row: int | None = None,
        first_row: int | None = None,
        last_row: int | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        earliest_year: int | None = None,
        missing: Sequence[str] | None = None,
    ) -> None:
        require_working_polars()
        separator = "\t" if separator in ("tab", "\\t") else separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"The separator must be one ASCII character, or 'tab', not {separator!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {decimal!r}")
        if dates not in (None, "dmy", "mdy"):
            raise ValueError(f"The order of dates must be 'dmy' or 'mdy', not {dates!r}")
        if earliest_year is not None and not 1000 <= earliest_year <= 9900:
            raise ValueError(f"The earliest year must have four digits, not {earliest_year!r}")
        rows = [row for row in (first_row, last_row) if row is not None]
        if rows and not 1 <= rows[0] <= rows[-1]:
            raise ValueError("The first and the last row count from 1, and the last cannot be above the first")
        try:
            self.encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"Unknown encoding {encoding!r}") from None
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.name = "The table" if self.path is None else str(self.path)
        self.frame = as_polars(source) if self.path is None else None
        self.separator = separator
        self.sheet = sheet
        self.bounds = Bounds(header_row, first_row, last_row)
        missing = None if missing is None else list(map(str, listed(missing)))
        self.conventions = Conventions(decimal, dates, missing, earliest_year)
        self.notes: list[str] = []

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Say which table a problem is in."""
        try:
            yield
        except UnicodeError as error:
            raise ValueError(f"{self.name}: {error}. Name its encoding with --encoding") from error
        except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
            raise ValueError(f"{self.name}: {str(error).splitlines()[0]}") from error

    def _open(self, path: Path) -> Workbook | TextFile:
        if path.suffix.lower() in WORKBOOKS:
            return Workbook(path, self.sheet, self.bounds)
        file = TextFile(path, self.encoding, self.separator, self.bounds)
        self.conventions.semicolons = file.separator == ";"
        if file.encoding == "cp1252" and not self.encoding:
            self.notes.append("Read as Windows-1252. If letters look wrong, give --encoding.")
        return file

    def _frames(self, whole: bool) -> Iterator[pl.DataFrame]:
        if self.path is None:
            yield from in_blocks(pl.DataFrame(self.frame).lazy(), self.bounds)
            return
        if self.path.exists() and not self.path.is_file():
            raise ValueError("it is a folder or a pipe, not a file")
        self.path.open("rb").close()  # so that every format gives the system's own error
        if self.path.suffix.lower() in PARQUET:
            yield from in_blocks(pl.scan_parquet(self.path.resolve(), glob=False), self.bounds)
            return
        file = self._open(self.path)
        self.notes += file.layout.notes
        only_data = RowFilter(self.conventions, self.bounds, whole)
        yield from only_data(iter(file))
        self.notes += only_data.notes()

    def _batches(self, whole: bool) -> Iterator[pl.DataFrame]:
        require_working_polars()
        self.notes = []
        count = 0
        with self.naming_errors():
            for frame in self._frames(whole):
                count += frame.height
                if frame.height:
                    yield made_from(frame, self.path)
            if not count:
                raise ValueError("the table has no rows")

    def batches(self) -> Iterator[pl.DataFrame]:
        """Every row that could be data, a few megabytes at a time. Cells of text files and workbooks are text."""
        return self._batches(whole=False)

    def select(self, batch: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        """These columns of one of its batches, under these spellings of their names."""
        found = find_columns(names, batch.columns, self)
        return pl.DataFrame([batch[own].alias(name) for own, name in zip(found, names, strict=True)])

    def read(self) -> pl.DataFrame:
        """All rows at once, without those that are probably no data."""
        return made_from(pl.concat(self._batches(whole=True), rechunk=True), self.path)


def path_of(source: Any) -> Any:
    return source.path if isinstance(source, Table) else source


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)
