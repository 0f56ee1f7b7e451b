"""Which rows of a table must stay on one side of every split."""

import numpy as np
import polars as pl

from vicinal.estimators.groups import group_numbers
from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import Conventions, category_keys
from vicinal.tables.reading.columns import Column
from vicinal.tables.reading.names import name_key, names_an_id


def copy_numbers(matrix: Array, groups: Array | None = None) -> Array:
    """One number for all rows with equal features, and for any `groups` that such rows join."""
    comparable = np.nan_to_num(matrix, nan=np.finfo(float).max)
    return group_numbers(np.ascontiguousarray(comparable), groups, True)


def renumbered(groups: Array) -> Array:
    """From 0, in the order in which they turn up."""
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def _numbered(written: pl.Series, conventions: Conventions) -> Array:
    """A row without a group is one by itself."""
    ranks = category_keys(written, conventions).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    labels = np.where(ranks > 0, ranks, -np.arange(len(ranks)))
    return np.unique(labels, return_inverse=True)[1]


def _repeated_id(frame: pl.DataFrame, columns: list[Column], conventions: Conventions) -> str | None:
    """A column that is named as an ID, and gives one to several rows: these are likely to share their target."""
    for column in sorted(columns, key=lambda each: name_key(each.name)):
        if column.kind == "ID" and names_an_id(column.name):
            keys = category_keys(frame[column.name], conventions).drop_nulls()
            if keys.n_unique() < len(keys):
                return column.name
    return None


def _coarse_combinations(values: list[pl.Series]) -> int | None:
    """How many different rows a few coarse columns allow, if that is fewer than the table has."""
    combinations = 1
    for series in values:
        combinations *= series.n_unique()
        if combinations > len(series) or series.n_unique() > len(series) / 5:
            return None
    return combinations


def find_groups(
    frame: pl.DataFrame,
    given: str | None,
    columns: list[Column],
    conventions: Conventions,
    matrix: Array,
    values: list[pl.Series],
) -> tuple[Array, list[str]]:
    """Each row's group, from 0, and notes on how they were made."""
    name = given or _repeated_id(frame, columns, conventions)
    groups = _numbered(frame[name], conventions) if name else np.arange(frame.height)
    notes = []
    if name:
        advice = "" if given else " If unrelated, --ignore it."
        notes.append(
            f"Rows with the same {name!r} stay on one side of every split: {groups.max() + 1:,} groups.{advice}"
        )
    combinations = _coarse_combinations(values)
    if combinations:  # equal rows are then different cases, and holding them all out would test extrapolation
        notes.append(f"The columns allow only {combinations:,} different rows, so equal rows count as separate cases.")
        return groups, notes
    joined = copy_numbers(matrix, groups)
    merged = int(groups.max() - joined.max())
    is_chained = np.bincount(joined).max() > max(int(np.bincount(groups).max()), len(groups) / 5)
    if merged and name and (given or is_chained):
        notes.append("Some rows have the same features as a row of another group. They count as separate cases.")
        return groups, notes
    if merged:
        notes.append(f"Rows that repeat another row's features stay on its side of every split: {merged:,}.")
    return joined, notes
