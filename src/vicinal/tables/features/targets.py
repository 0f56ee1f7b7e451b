"""Reading the target: a number or classes."""

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.tables.reading.cells import Conventions, as_text, category_keys, read_numbers
from vicinal.tables.reading.columns import Column, unreadable_rows
from vicinal.tables.reading.inference import LEADING_ZERO

MOST_CLASSES = 1000
MOST_NUMBERED_CLASSES = 20  # a target with more whole numbers than this is a quantity
LARGEST_EXACT = 2**53  # from here on, a float holds only some of the whole numbers


def _classes(written: pl.Series, keys: pl.Series) -> tuple[Array, list[str]]:
    """Each row's class, and the commonest spelling of each class."""
    if keys.dtype == pl.Float64 and not written.cast(pl.String).str.contains(LEADING_ZERO).any():
        order = keys.unique().sort()
        names = [repr(number + 0.0).removesuffix(".0") for number in order]
    else:
        spellings = pl.DataFrame({"key": keys, "name": as_text(written)}).group_by("key", "name").len()
        commonest = spellings.sort(["key", "len", "name"], descending=[False, True, False])
        commonest = commonest.unique("key", keep="first", maintain_order=True)
        order = commonest["key"]
        names = commonest["name"].to_list()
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
        return column.respelled(category_keys(written, conventions)), True
    numbers = column.read(written, conventions) if column.kind == "number" else read_numbers(written, conventions)
    distinct = numbers.drop_nulls().unique()
    are_rounded = (distinct.abs() >= LARGEST_EXACT).any()
    count = category_keys(written, conventions).drop_nulls().n_unique() if are_rounded else len(distinct)
    few = count <= min(MOST_NUMBERED_CLASSES, max(numbers.count() / 5, 2)) and (distinct % 1 == 0).all()
    are_classes = task == "classes" or (task == "auto" and few)
    strays = unreadable_rows(written, numbers, "number", conventions)
    if are_classes and (len(strays) or are_rounded):  # such as 1, 2 and "3+"
        return category_keys(written, conventions), True
    if len(strays):
        raise ValueError(
            f"the target {column.name!r} holds {str(written[int(strays[0])])[:30]!r} in row {strays[0] + 1}, "
            "which is not a number. Correct it, or give --task classes"
        )
    return numbers, are_classes


def read_target(
    column: Column, written: pl.Series, conventions: Conventions, task: str, notes: list[str]
) -> tuple[pl.Series, Array, list[str] | None]:
    """Which rows have a target, those targets, and the names of the classes."""
    targets, are_classes = _target_values(column, written, conventions, task)
    labelled = targets.is_not_null()
    known = targets.drop_nulls()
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
