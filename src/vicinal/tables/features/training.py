"""A table made ready to learn from: its features, its target, and the groups that must not be split."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import rankdata

from vicinal.estimators.options import check_choice
from vicinal.runtime.arrays import Array
from vicinal.tables.features.encoding import encode, read_columns, row_names, spans
from vicinal.tables.features.groups import find_groups, renumbered
from vicinal.tables.features.targets import read_target
from vicinal.tables.reading.cells import Conventions, durations_in_seconds, read_numbers
from vicinal.tables.reading.columns import QUANTITIES, Column
from vicinal.tables.reading.inference import describe_columns
from vicinal.tables.reading.names import name_key, names_an_id
from vicinal.tables.reading.table import as_table, find_columns

SHUFFLE_SEED = 7919  # not one that later steps use: the same permutation again could undo this one
MOST_STEPS = 150  # a measurement that takes each whole number just once seldom has more


@dataclass
class Training:
    """The rows that have a target. `classes` is None for a numeric one; otherwise `y` holds positions in it."""

    source: str
    target: str
    columns: list[Column]  # all but the target, in the table's order
    features: list[Column]  # those in use, by name, so that the table's order changes no result
    conventions: Conventions
    matrix: Array
    y: Array
    classes: list[str] | None
    groups: Array
    rows: Array  # their numbers in the table, from 1
    ids: Array | None
    time: tuple[Column, Array] | None  # the column that the user says orders the rows, and its values
    notes: list[str]

    def feature_values(self) -> Iterator[tuple[Column, Array]]:
        """One number a row for each feature: a quantity, or a category's position. Gaps and rare ones are NaN."""
        for column, span in zip(self.features, spans(self.features), strict=True):
            block = self.matrix[:, span]
            if column.kind == "category":
                yield column, np.where(block.any(axis=1), block.argmax(axis=1), np.nan)
            else:
                yield column, block[:, 0]

    def shuffling(self) -> Array:
        """A random order of the rows, which depends neither on their order in the table nor on units."""
        features = (values for _, values in self.feature_values())
        ranks = np.zeros(len(self.y), np.int64)
        for values in chain(features, [self.y], [self.time[1]] if self.time else [], [self.groups]):
            ranks = np.unique(ranks * len(ranks) + np.unique(values, return_inverse=True)[1], return_inverse=True)[1]
            if ranks.max() + 1 == len(ranks):
                break
        return np.random.default_rng(SHUFFLE_SEED).permutation(np.argsort(ranks, kind="stable"))

    def shuffled(self, order: Array) -> Training:
        """The rows in another order, with the groups numbered as they turn up."""
        return replace(
            self,
            matrix=np.asfortranarray(self.matrix[order]),
            y=self.y[order],
            groups=renumbered(self.groups[order]),
            rows=self.rows[order],
            ids=None if self.ids is None else self.ids[order],
            time=self.time and (self.time[0], self.time[1][order]),
        )

    def as_written(self, values: Array) -> Array:
        """One value for each row, back in the table's order."""
        return values[np.argsort(self.rows)]

    def without(self, names: Collection[str]) -> Training:
        is_kept = [column.name not in names for column in self.features]
        widths = [span.stop - span.start for span in spans(self.features)]
        features = [column for column in self.features if column.name not in names]
        return replace(self, features=features, matrix=self.matrix[:, np.repeat(is_kept, widths)])


def _is_measurement(counter: Array, y: Array) -> bool:
    """Whether what looks like a row number is a predictor, such as an age, of a numeric target.

    The target follows a row number too if the file was sorted by it, or by something related.
    """
    is_distinct = len(np.unique(counter)) == len(counter)
    if np.isnan(counter).any() or (is_distinct and (counter.min() <= 1 or len(counter) > MOST_STEPS)):
        return False
    ranks = rankdata(y)
    along_counter = np.diff(ranks[np.argsort(counter, kind="stable")])
    within_parts = np.diff(ranks)[np.abs(np.diff(counter)) == 1]
    is_sorted = any(len(steps) and (steps.min() >= 0 or steps.max() <= 0) for steps in (along_counter, within_parts))
    return bool(np.mean(along_counter**2) < ranks.var() and not is_sorted)


def _reconsidered(column: Column, frame: pl.DataFrame, conventions: Conventions, numbers: Array | None) -> Column:
    """A row number that is not named as one may be a measurement."""
    if column.kind != "row number" or names_an_id(column.name):
        return column
    if numbers is not None and _is_measurement(read_numbers(frame[column.name], conventions).to_numpy(), numbers):
        return describe_columns(frame[[column.name]], conventions, [column.name])[0]
    return replace(column, note="if it is a measurement, give --keep")


def _features(columns: list[Column]) -> list[Column]:
    if not any(each.used for each in columns):
        reasons = ", ".join(f"{each.name!r}: {each.kind}" for each in columns[:8]) or "the target is the only one"
        raise ValueError(f"no column is left to predict from ({reasons}). Use one anyway with --keep")
    return sorted((each for each in columns if each.used), key=lambda each: name_key(each.name))


def _read_time(written: pl.Series, conventions: Conventions) -> tuple[Column, Array]:
    (column,) = describe_columns(written.to_frame(), conventions, [written.name])
    if column.kind not in QUANTITIES:
        raise ValueError(f"--time needs dates or numbers, but {written.name!r} holds neither")
    return column, column.read(written, conventions).to_numpy()


def prepare(
    source: Any,
    target: str,
    *,
    task: str = "auto",
    groups: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    time: str | None = None,
) -> Training:
    check_choice("task", task, ("auto", "classes", "number"))
    table = as_table(source)
    frame = durations_in_seconds(table.read())
    (target,) = find_columns([target], frame.columns, table)
    groups = None if groups is None else find_columns([groups], frame.columns, table)[0]
    time = None if time is None else find_columns([time], frame.columns, table)[0]
    ignore = find_columns(ignore, frame.columns, table)
    keep = find_columns(keep, frame.columns, table)
    if target in (groups, time, *ignore):
        raise ValueError(f"The target {target!r} cannot also be ignored, or give the groups or the time")
    notes = list(table.notes)
    by_name = {name: Column(name, "ignored") for name in ignore}
    if groups:
        by_name[groups] = Column(groups, "ignored", "gives the groups")
    with table.naming_errors():
        conventions = table.conventions.learn(frame)
        by_name |= {each.name: each for each in describe_columns(frame.drop(by_name), conventions, [*keep, target])}
        labelled, y, classes = read_target(by_name[target], frame[target], conventions, task, notes)
        known = frame.filter(labelled)
        columns = [by_name[name] for name in frame.columns if name != target]
        columns = [_reconsidered(each, known, conventions, None if classes else y) for each in columns]
        features = _features(columns)
        # Rows without a target may still show how a column writes its values.
        values = [series.filter(labelled) for series in read_columns(features, frame, conventions)]
        matrix = encode(features, values)
        group_numbers, group_notes = find_groups(known, groups, columns, conventions, matrix, values)
        times = None if time is None else _read_time(known[time], conventions)
    ids = row_names(known, columns)
    return Training(
        source=table.path.name if table.path else table.name,
        target=target,
        columns=columns,
        features=features,
        conventions=conventions,
        matrix=matrix,
        y=y,
        classes=classes,
        groups=group_numbers,
        rows=labelled.arg_true().to_numpy().astype(np.int64) + 1,
        ids=None if ids is None else ids.to_numpy(),
        time=times,
        notes=notes + group_notes,
    )
