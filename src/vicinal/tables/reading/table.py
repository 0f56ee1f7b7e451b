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
from vicinal.tables.reading.formats import TextFile, Workbook, as_polars, in_blocks
from vicinal.tables.reading.layout import name_key
from vicinal.tables.reading.non_data_rows import only_data

WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
PARQUET = ".parquet", ".pq"


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def find_column(name: str, names: Sequence[str], table: str) -> str:
    """The column that `name` means, whatever its letter case and spacing."""
    by_key = {name_key(each): each for each in names}
    if (key := name_key(str(name))) in by_key:
        return by_key[key]
    close = difflib.get_close_matches(key, by_key, 1, 0.75)
    some = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
    advice = f"Did you mean {by_key[close[0]]!r}?" if close else f"Its columns are {some}"
    raise ValueError(f"{table} has no column {name!r}. {advice}")


def find_columns(wanted: str | Iterable[str], names: Sequence[str], table: str) -> list[str]:
    return [find_column(name, names, table) for name in listed(wanted)]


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
    sheet : str, optional
        Needed if several sheets of a workbook hold a table.
    decimal : {".", ","}, optional
        Needed if no number shows which it is.
    dates : {"dmy", "mdy"}, optional
        Needed if no date shows whether the day or the month comes first.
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
        sheet: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: Sequence[str] | None = None,
    ) -> None:
        separator = "\t" if separator in ("tab", "\\t") else separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"The separator must be one ASCII character, or 'tab', not {separator!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {decimal!r}")
        if dates not in (None, "dmy", "mdy"):
            raise ValueError(f"The order of dates must be 'dmy' or 'mdy', not {dates!r}")
        try:
            self.encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"Unknown encoding {encoding!r}") from None
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.name = "The table" if self.path is None else str(self.path)
        self.frame = as_polars(source) if self.path is None else None
        self.separator, self.header_row, self.sheet = separator, header_row, sheet
        self.conventions = Conventions(decimal, dates, None if missing is None else list(map(str, listed(missing))))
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

    def _batches(self) -> Iterator[pl.DataFrame]:
        if self.path is None:
            yield from in_blocks(pl.DataFrame(self.frame).lazy())
            return
        if self.path.exists() and not self.path.is_file():
            raise ValueError("it is a folder or a pipe, not a file")
        self.path.open("rb").close()  # so that every format gives the system's own error
        if self.path.suffix.lower() in PARQUET:
            yield from in_blocks(pl.scan_parquet(self.path.resolve(), glob=False))
            return
        file: Workbook | TextFile
        if self.path.suffix.lower() in WORKBOOKS:
            file = Workbook(self.path, self.sheet, self.header_row)
        else:
            file = TextFile(self.path, self.encoding, self.separator, self.header_row)
            self.conventions.semicolons = file.separator == ";"
            if file.encoding == "cp1252" and not self.encoding:
                self.notes.append("Read as Windows-1252. If letters look wrong, give --encoding.")
        if above := file.layout.above:
            self.notes.append(f"Skipped what stands above the header: {' / '.join(above)[:80]!r}.")
        yield from only_data(iter(file), self.notes)

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows, a few megabytes at a time. Cells of text files and workbooks are text."""
        self.notes, empty = [], True
        with self.naming_errors():
            for frame in self._batches():
                empty = False
                yield frame
            if empty:
                raise ValueError("the table has no rows")

    def select(self, batch: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        """These columns of one of its batches, under these spellings of their names."""
        found = {name_key(name): name for name in batch.columns}
        return pl.DataFrame(
            {name: batch[found.get(name_key(name)) or find_column(name, batch.columns, self.name)] for name in names}
        )

    def read(self) -> pl.DataFrame:
        """All rows at once."""
        return pl.concat(self.batches(), rechunk=True)


def as_table(source: Any) -> Table:
    return source if isinstance(source, Table) else Table(source)
