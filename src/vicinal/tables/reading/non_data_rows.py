"""Rows below the header that are no data: units, the header again, totals and footnotes."""

from collections.abc import Iterator

import polars as pl

from vicinal.tables.reading.cells import Conventions, quantity_text
from vicinal.tables.reading.layout import SAMPLE_ROWS

NUMERAL = r"^[-+]?[.,]?\d[-+\d.,e]*$"
TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt)( \(.*\))?:?\s*$"
AVERAGE = r"(?i)^\s*(average|mean|median):?\s*$"
FOOT_ROWS = 8


def _starts_with_units(frame: pl.DataFrame) -> bool:
    """Whether the first row has no number, and words above several columns that otherwise hold only numbers."""
    if pl.Series(frame.row(0), dtype=pl.String).str.strip_chars().str.contains(NUMERAL).any():
        return False
    head = [quantity_text(column, Conventions()) for column in frame.head(SAMPLE_ROWS)]
    numeric = [text for text in head if text[1:].count() > 2 and text[1:].str.contains(NUMERAL).all()]
    words = {text[0] for text in numeric} - {None}
    is_bracketed = any(word[0] in "([" for word in words)
    only_dashes = bool(numeric) and set(frame.row(0)) - {None} == {"-"}
    return len(words) > 1 or is_bracketed or only_dashes


def _is_summary(frame: pl.DataFrame, labels: pl.Series, row: int) -> bool:
    label = labels[row : row + 1]
    if (labels == label[0]).sum() > 1:
        return False
    if label.str.contains(TOTAL)[0]:
        return True
    # "Average" may be a rating, unless it stands among names, or its row lacks what every row above has.
    among_names = labels.n_unique() > max(len(labels) / 2, 10)
    has_gap = any(column[row] is None and not column[:row].has_nulls() for column in frame)
    return label.str.contains(AVERAGE)[0] and (among_names or has_gap)


def _foot_height(frame: pl.DataFrame) -> int:
    """The number of last rows that hold totals or averages, or footnotes below them."""
    start = frame.height
    for row in reversed(range(max(frame.height - FOOT_ROWS, 2), frame.height)):
        labels, *others = (column for column in frame if column[row] is not None)
        is_footnote = not others and frame.width > 1
        if _is_summary(frame, labels, row):
            start = row
        elif not (is_footnote or labels.str.contains(AVERAGE)[row]):
            break
    return frame.height - start


def _without_headers(frames: Iterator[pl.DataFrame], notes: list[str]) -> Iterator[pl.DataFrame]:
    """Files that were joined end to end repeat their header."""
    count = 0
    for frame in frames:
        if frame.width > 1 and (frame[:, -1].str.strip_chars() == frame.columns[-1]).any():
            # Unnamed columns were numbered, so an empty cell matches any name.
            matches = [(column.str.strip_chars(" \ufeff") == column.name).fill_null(True) for column in frame]
            is_header = pl.select(pl.all_horizontal(matches)).to_series()
            frame, count = frame.filter(~is_header), count + int(is_header.sum())
        if frame.height:
            yield frame
    if count:
        notes.append(f"Skipped rows that repeat the header: {count:,}.")


def only_data(frames: Iterator[pl.DataFrame], notes: list[str]) -> Iterator[pl.DataFrame]:
    """Says in `notes` what it skipped."""
    frames = _without_headers(frames, notes)
    if (last := next(frames, None)) is None:
        return
    if _starts_with_units(last):
        notes.append("Skipped the row below the header, which holds units.")
        last = last[1:]
    for frame in frames:
        yield last
        last = frame
    if foot := _foot_height(last):
        rows = "row, which holds" if foot == 1 else f"{foot} rows, which hold"
        notes.append(f"Skipped the last {rows} totals.")
    yield last[: last.height - foot]
