"""A table made ready to learn from: its features, its target, and the groups that must not be split."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vicinal.estimators.base import check_choice
from vicinal.estimators.groups import group_numbers
from vicinal.runtime.arrays import Array
from vicinal.tables.features.encoding import encode, read_columns, row_names, total_width
from vicinal.tables.reading.cells import Conventions, as_text, category_keys, durations_in_seconds, read_numbers
from vicinal.tables.reading.columns import ID_NAME, LEADING_ZERO, Column, describe_columns, unreadable_rows
from vicinal.tables.reading.layout import name_key
from vicinal.tables.reading.table import as_table, find_column, find_columns

MOST_CLASSES = 1000
MOST_NUMBERED_CLASSES = 20  # a target with more whole numbers than this is a quantity


@dataclass
class Training:
    """The rows that have a target. `classes` is None for a numeric one; otherwise `y` holds positions in it."""

    source: str
    target: str
    columns: list[Column]  # all but the target and the groups, in the table's order
    features: list[Column]  # those in use, by name, so that the table's order changes no result
    conventions: Conventions
    matrix: Array
    y: Array
    classes: list[str] | None
    groups: Array
    repeats_by_chance: bool
    rows: Array  # their numbers in the table, from 1
    ids: Array | None
    notes: list[str]

    def known_values(self, kind: str) -> Iterator[tuple[str, Array]]:
        """The name and the values, gaps aside, of each feature that is this kind of quantity."""
        for position, column in enumerate(self.features):
            if column.kind == kind:
                values = self.matrix[:, total_width(self.features[:position])]
                yield column.name, values[~np.isnan(values)]


def _classes(written: pl.Series, keys: pl.Series) -> tuple[Array, list[str]]:
    """Each row's class, and the commonest spelling of each class."""
    if keys.dtype == pl.Float64 and not written.cast(pl.String).str.contains(LEADING_ZERO).any():
        order = keys.unique().sort()
        names = [f"{number:.15g}" for number in order]
    else:
        spellings = pl.DataFrame({"key": keys, "name": as_text(written)}).group_by("key", "name").len()
        commonest = spellings.sort(["key", "len", "name"], descending=[False, True, False])
        commonest = commonest.unique("key", keep="first", maintain_order=True)
        order, names = commonest["key"], commonest["name"].to_list()
    if len(names) > min(MOST_CLASSES, max(len(keys) / 2, MOST_NUMBERED_CLASSES)):
        raise ValueError(
            f"the target {written.name!r} has {len(names):,} different values in {len(keys):,} rows: "
            "too many to be classes"
        )
    return order.search_sorted(keys).to_numpy().astype(np.int64), names


def _target_values(column: Column, written: pl.Series, conventions: Conventions, task: str) -> tuple[pl.Series, bool]:
    """Numbers or category keys, with null where there is none, and whether they are classes."""
    if column.kind in ("empty", "unsupported"):
        raise ValueError(f"the target {column.name!r} is {column.kind}")
    if column.kind != "number" and task != "number":
        return category_keys(written, conventions), True
    numbers = column.read(written, conventions) if column.kind == "number" else read_numbers(written, conventions)
    distinct = numbers.drop_nulls().unique()
    few = len(distinct) <= min(MOST_NUMBERED_CLASSES, max(numbers.count() / 5, 2)) and (distinct % 1 == 0).all()
    are_classes = task == "classes" or (task == "auto" and few)
    if len(strays := unreadable_rows(written, numbers, "number", conventions)):
        if are_classes:  # such as 1, 2 and "3+"
            return category_keys(written, conventions), True
        raise ValueError(
            f"the target {column.name!r} holds {str(written[int(strays[0])])[:30]!r} in row {strays[0] + 1}, "
            "which is not a number. Correct it, or give --task classes"
        )
    return numbers, are_classes


def _given_groups(written: pl.Series, conventions: Conventions) -> Array:
    """A row without a group is one by itself."""
    numbers = category_keys(written, conventions).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(numbers > 0, numbers, -np.arange(len(numbers)))


def _repeated_id(frame: pl.DataFrame, columns: list[Column], conventions: Conventions) -> str | None:
    """A column that is named as an ID, and gives one to several rows: these are likely to share their target."""
    for column in sorted(columns, key=lambda each: name_key(each.name)):
        if column.kind == "ID" and ID_NAME.search(column.name):
            keys = category_keys(frame[column.name], conventions).drop_nulls()
            if keys.n_unique() < len(keys):
                return column.name
    return None


def _groups(
    frame: pl.DataFrame,
    name: str | None,
    conventions: Conventions,
    matrix: Array,
    values: list[pl.Series],
    notes: list[str],
) -> tuple[Array, bool]:
    """Each row's group, and whether equal rows count as separate cases."""
    given = _given_groups(frame[name], conventions) if name else None
    distinct = [series.n_unique() for series in values]
    combinations = math.prod(distinct)
    # With a few coarse columns, equal rows are different cases, and holding them all out would test extrapolation.
    by_chance = combinations <= len(matrix) and max(distinct) <= len(matrix) / 5
    comparable = np.nan_to_num(matrix, nan=np.finfo(float).max)
    groups = group_numbers(np.ascontiguousarray(comparable), given, not by_chance)
    repeats = len(groups) - groups.max() - 1
    if by_chance:
        notes.append(f"The columns allow only {combinations:,} different rows, so equal rows count as separate cases.")
    elif given is None and repeats:
        notes.append(f"Rows that repeat another row's features stay on its side of every split: {repeats:,}.")
    return groups, by_chance


def _read_target(
    column: Column, written: pl.Series, conventions: Conventions, task: str, notes: list[str]
) -> tuple[pl.Series, Array, list[str] | None]:
    """Which rows have a target, those targets, and the names of the classes."""
    targets, are_classes = _target_values(column, written, conventions, task)
    labelled, known = targets.is_not_null(), targets.drop_nulls()
    if targets.has_nulls():
        code = "" if column.missing_code is None else f", or {column.missing_code:g},"
        notes.append(f"Rows with no value{code} for {column.name!r} are left out: {targets.null_count():,}.")
    if known.n_unique() < 2:
        raise ValueError(f"the target {column.name!r} has only one {'class' if are_classes else 'value'}")
    if not are_classes:
        return labelled, known.to_numpy(), None
    y, classes = _classes(written.filter(labelled), known)
    if known.dtype == pl.Float64 and len(classes) > 2 and task == "auto":
        notes.append(
            f"The {len(classes)} whole numbers in {column.name!r} are taken as classes. If not, give --task number."
        )
    return labelled, y, classes


def _features(columns: list[Column]) -> list[Column]:
    if not any(each.used for each in columns):
        reasons = ", ".join(f"{each.name!r}: {each.kind}" for each in columns[:8]) or "the target is the only one"
        raise ValueError(f"no column is left to predict from ({reasons}). Use one anyway with --keep")
    return sorted((each for each in columns if each.used), key=lambda each: name_key(each.name))


def prepare(
    source: Any, target: str, *, task: str, groups: str | None, ignore: Sequence[str], keep: Sequence[str]
) -> Training:
    check_choice("task", task, ("auto", "classes", "number"))
    table = as_table(source)
    frame = durations_in_seconds(table.read())
    target = find_column(target, frame.columns, table.name)
    groups = None if groups is None else find_column(groups, frame.columns, table.name)
    ignore, keep = (find_columns(names, frame.columns, table.name) for names in (ignore, keep))
    if target in (groups, *ignore):
        raise ValueError(f"The target {target!r} cannot also be ignored or give the groups")
    notes = list(table.notes)
    by_name = {name: Column(name, "ignored") for name in ignore}
    if groups:
        by_name[groups] = Column(groups, "ignored", "gives the groups")
    with table.naming_errors():
        conventions = table.conventions.learn(frame)
        by_name |= {each.name: each for each in describe_columns(frame.drop(by_name), conventions, [*keep, target])}
        labelled, y, classes = _read_target(by_name[target], frame[target], conventions, task, notes)
        columns = [by_name[name] for name in frame.columns if name != target]
        features = _features(columns)
        values = [series.filter(labelled) for series in read_columns(features, frame, conventions)]
        frame, matrix = frame.filter(labelled), encode(features, values)
        if groups is None and (groups := _repeated_id(frame, columns, conventions)):
            notes.append(f"Rows with the same {groups!r} stay on one side of every split. If unrelated, --ignore it.")
        numbers, by_chance = _groups(frame, groups, conventions, matrix, values, notes)
    ids = row_names(frame, columns)
    return Training(
        source=table.path.name if table.path else table.name,
        target=target,
        columns=columns,
        features=features,
        conventions=conventions,
        matrix=matrix,
        y=y,
        classes=classes,
        groups=numbers,
        repeats_by_chance=by_chance,
        rows=labelled.arg_true().to_numpy().astype(np.int64) + 1,
        ids=None if ids is None else ids.to_numpy(),
        notes=notes,
    )
