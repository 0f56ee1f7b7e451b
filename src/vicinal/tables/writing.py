"""Writing a stream of frames, so that text stays text wherever it is opened."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import polars as pl

from vicinal.runtime.files import replacing
from vicinal.tables.reading.forks import require_working_polars
from vicinal.tables.reading.formats import FORMULA
from vicinal.tables.reading.origins import refuse_to_replace_origin
from vicinal.tables.reading.table import PARQUET, WORKBOOKS

SIGNED_NUMBER = r"^\s*[-+][$€£]?[\d.,\s]*([eE][-+]?\d+)?%?\s*$"
# Characters that move a terminal's cursor, change its state, or reverse the text that follows.
CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def printable(text: str) -> str:
    """One line that a terminal shows as it is."""
    return re.sub(f"{CONTROL}|[\t\n]", lambda match: repr(match[0])[1:-1], text)


def _as_plain_text(text: pl.Series, for_terminal: bool) -> pl.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    if for_terminal:
        return text.str.replace_all(CONTROL, "\ufffd")
    risky = (text.str.contains(f"^{FORMULA}") & ~text.str.contains(SIGNED_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(text.name) if risky.any() else text


def _as_cells(column: pl.Series, for_terminal: bool) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        column = pl.Series(column.name, [None if each is None else str(each) for each in column.to_list()], pl.String)
    return _as_plain_text(column.cast(pl.String), for_terminal)


def write_text(frames: Iterable[pl.DataFrame], file: BinaryIO, separator: str = ",") -> None:
    for_terminal = file.isatty()
    for number, frame in enumerate(frames):
        if number == 0:
            names = _as_plain_text(pl.Series(frame.columns), for_terminal)
            file.write(names.to_frame().transpose().write_csv(include_header=False, separator=separator).encode())
        cells = pl.DataFrame([_as_cells(column, for_terminal) for column in frame])
        file.write(cells.write_csv(include_header=False, separator=separator).encode())
    file.flush()


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, but it can stream several into one."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        parts = []
        for number, frame in enumerate(frames):
            parts.append(Path(folder, str(number)))
            frame.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(path)


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write batches of rows to one file, which appears only once it is complete.

    Parameters
    ----------
    frames : polars.DataFrame, or an iterable of them
        Such as those of `TableModel.predict_batches` or `search_batches`.
    path : str or path
        Parquet if it ends in .parquet, tab-separated if in .tsv, and otherwise CSV. In text files, a cell that a
        spreadsheet would run as a formula gets a leading apostrophe. It may not be a file that the rows were read
        or predicted from.
    """
    require_working_polars()
    batches = [frames] if isinstance(frames, pl.DataFrame) else frames
    frames = (refuse_to_replace_origin(batch, Path(path)) for batch in batches)
    suffix = Path(path).suffix.lower()
    if suffix in (*WORKBOOKS, ".npy"):
        raise ValueError(f"Cannot write {path}: results are written as .csv, .tsv or .parquet")
    with replacing(path) as draft:
        if suffix in PARQUET:
            return _write_parquet(frames, draft)
        with draft.open("wb") as file:
            write_text(frames, file, "\t" if suffix == ".tsv" else ",")
