"""Rows below the header that are no data.

A row that is not of its columns' types is none: units, a further header, a footnote. Nor is a row that sums those
above. Where the evidence is weak, the row is left out of what a model learns from, but still gets a prediction.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import MISSING, SPREADSHEET_ERRORS, Conventions, read_numbers
from vicinal.tables.reading.layout import NUMERAL, SAMPLE_ROWS, Bounds
from vicinal.tables.reading.totals import find_totals

DATA, DOUBTFUL, NO_DATA = range(3)
WRITTEN_GAP = f"(?i)^({'|'.join(map(pl.escape_regex, MISSING + SPREADSHEET_ERRORS))})$"  # found only in rows of data
PHRASE_OR_HASH = r"\pL\pL\s+\pL\pL|(?i)\d[a-f]+\d.*[a-f]"
TOTAL = r"(?i)\b(sub-?)?totals?\b|\bsum\b|summe\b|gesamt"
SUMMARY = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt|average|mean|median)( \(.*\))?:?\s*$"
LABEL_COLUMNS = 10  # a total's label stands on the left
SUMMED_COLUMNS = 8
FOOT_ROWS = 30


@dataclass
class Cells:
    """Some rows of a file as text, and their numbers in it, from 1."""

    frame: pl.DataFrame
    numbers: Array

    def __add__(self, other: Cells) -> Cells:
        return Cells(pl.concat([self.frame, other.frame]), np.concatenate([self.numbers, other.numbers]))


def _matches(column: pl.Series, pattern: str) -> Array:
    return column.str.contains(pattern).fill_null(False).to_numpy()


def _are_quantities(column: pl.Series) -> Array:
    return _matches(column, NUMERAL) & ~_matches(column, PHRASE_OR_HASH)


def _holds_quantities(column: pl.Series) -> bool:
    sample = column.drop_nulls().gather_every(column.count() // SAMPLE_ROWS + 1)
    words = sample.str.strip_chars().str.to_lowercase().is_in(["", *MISSING]).not_()
    return bool(_are_quantities(sample).sum() > max(words.sum() / 2, 1))


def _repeats_header(frame: pl.DataFrame) -> Array:
    """As in files that were joined end to end. Unnamed columns were numbered, so an empty cell matches any name."""
    if frame.width == 1 or not (frame[:, -1].str.strip_chars() == frame.columns[-1]).any():
        return np.zeros(frame.height, bool)
    matches = [(column.str.strip_chars(" \ufeff") == column.name).fill_null(True) for column in frame]
    return np.all(matches, axis=0)


def _misfits(frame: pl.DataFrame) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each row that has no quantity where its column has them, and no text that its column repeats.

    It comes with its words in columns of quantities, and its words in the others.
    """
    rows = np.arange(frame.height)
    is_numeric = []
    for column in frame:
        is_numeric.append(_holds_quantities(column))
        cells = column[rows]
        if is_numeric[-1]:
            fits = _are_quantities(cells)
        else:
            fits = (column.is_duplicated()[rows] & cells.is_not_null()).to_numpy()
        rows = rows[~fits & ~_matches(cells, WRITTEN_GAP)]
        if not len(rows):
            return
    for row, texts in zip(rows, frame[rows].iter_rows(), strict=True):
        words: dict[bool, list[str]] = {True: [], False: []}
        for text, numeric in zip(texts, is_numeric, strict=True):
            if text and text.strip(" -–—"):
                words[numeric].append(text.strip())
        yield int(row), words[True], words[False]


def _lone_summaries(frame: pl.DataFrame) -> Array:
    """Whether each row is one of the last, and is labelled as a total or an average when no other row is."""
    found = np.zeros(frame.height, bool)
    start = max(frame.height - FOOT_ROWS, 3)
    for column in frame[:, :LABEL_COLUMNS]:
        for row in start + np.flatnonzero(_matches(column[start:], SUMMARY)):
            found[row] |= (column == column[int(row)]).sum() == 1
    return found


def _totals(frame: pl.DataFrame, conventions: Conventions) -> tuple[Array, Array]:
    """Whether each row is likely to be a total, and whether that is certain."""
    conventions = conventions.learn(frame)
    numbers = []
    for column in islice(filter(_holds_quantities, frame[:, : 5 * SUMMED_COLUMNS]), SUMMED_COLUMNS):
        with suppress(ValueError):  # what is ambiguous is asked about later, if the column is used
            numbers.append(read_numbers(column, conventions).to_numpy())
    labelled = np.any([_matches(column, TOTAL) for column in frame[:, :LABEL_COLUMNS]], axis=0)
    return find_totals(np.reshape(numbers, (-1, frame.height)).T, labelled)


def _leading(flags: Array) -> Array:
    return np.logical_and.accumulate(flags)


def _judge(frame: pl.DataFrame, conventions: Conventions, has_top: bool, has_foot: bool, is_whole: bool) -> Array:
    """DATA, DOUBTFUL or NO_DATA for each row."""
    verdicts = np.where(_repeats_header(frame), NO_DATA, DATA)
    are_units = np.zeros(frame.height, bool)
    is_marginal = _lone_summaries(frame)  # no data if at the top or the foot
    for row, clashes, others in _misfits(frame) if frame.width > 1 else []:
        count = len(clashes) + len(others)
        is_marginal[row] |= count == 1 or 2 * count < frame.width
        if clashes:
            verdicts[row] = max(verdicts[row], DOUBTFUL)
        # One word in every column, such as "pending", may stand for values to come.
        are_units[row] = not others and (len(set(clashes)) != 1 or clashes[0][0] in "([#")
    is_total = np.zeros(frame.height, bool)
    if is_whole:
        is_likely, is_total = _totals(frame, conventions)
        verdicts[is_likely] = np.maximum(verdicts[is_likely], DOUBTFUL)
    is_marginal |= verdicts > DATA
    top = _leading(is_marginal) & has_top
    foot = _leading(is_marginal[::-1])[::-1] & has_foot
    below_a_total = np.logical_or.accumulate(is_total & foot)
    verdicts[(top | foot) & (verdicts == DATA)] = DOUBTFUL
    verdicts[is_total | below_a_total | (top & are_units)] = NO_DATA
    return verdicts


class RowFilter:
    """Passes on the data among a file's rows, and then says what it skipped.

    A table that is read `whole` loses its doubtful rows. A stream keeps them, and has its sums checked only if it is
    one block long.
    """

    def __init__(self, conventions: Conventions, bounds: Bounds, whole: bool) -> None:
        self.conventions = conventions
        self.bounds = bounds
        self.whole = whole
        self.skipped: list[int] = []
        self.doubted: list[int] = []
        self.example = ""

    def __call__(self, blocks: Iterator[Cells]) -> Iterator[pl.DataFrame]:
        held = next(blocks, None)
        is_first = True
        if held is None:
            return
        for block in blocks:
            is_small = min(held.frame.height, block.frame.height) < SAMPLE_ROWS  # too few to tell the columns' types
            if self.whole or is_small:
                held += block
                continue
            yield self._data(held, is_first, is_last=False)
            held = block
            is_first = False
        yield self._data(held, is_first, is_last=True)

    def _data(self, cells: Cells, is_first: bool, is_last: bool) -> pl.DataFrame:
        has_top = is_first and self.bounds.first is None
        has_foot = is_last and self.bounds.last is None
        verdicts = _judge(cells.frame, self.conventions, has_top, has_foot, is_first and is_last)
        verdicts[np.isin(cells.numbers, [self.bounds.first or 0, self.bounds.last or 0])] = DATA
        is_kept = verdicts <= (DATA if self.whole else DOUBTFUL)
        self.doubted += cells.numbers[is_kept & (verdicts == DOUBTFUL)].tolist()
        if is_kept.all():
            return cells.frame
        self.skipped += cells.numbers[~is_kept].tolist()
        self.example = self.example or " ".join(filter(None, cells.frame.row(int(is_kept.argmin()))))[:60]
        return cells.frame.filter(is_kept)

    def notes(self) -> Iterator[str]:
        advice = "--first-row and --last-row say where the data is."
        if self.skipped:
            yield f"Skipped as units, headers, totals or notes: {_rows(self.skipped)} ({self.example!r}). {advice}"
        if self.doubted:
            yield f"Kept, though perhaps no data: {_rows(self.doubted)}. {advice}"


def _rows(numbers: list[int]) -> str:
    rest = f" and {len(numbers) - 8:,} more" if len(numbers) > 8 else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {', '.join(map(str, numbers[:8]))}{rest} of the file"
