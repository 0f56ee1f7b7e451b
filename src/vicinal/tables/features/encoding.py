"""Turning columns into one matrix, in which each has about the same say in a distance."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.tables.reading.cells import Conventions, as_text
from vicinal.tables.reading.columns import Column


def _width(column: Column) -> int:
    return len(column.categories) if column.kind == "category" else 1


def total_width(columns: list[Column]) -> int:
    return sum(map(_width, columns))


def read_columns(columns: list[Column], frame: pl.DataFrame, conventions: Conventions) -> list[pl.Series]:
    return [column.read(frame[column.name], conventions) for column in columns]


def encode(columns: list[Column], values: list[pl.Series]) -> Array:
    """Quantities as they are, NaN if missing, and a column of zeros and ones for each category."""
    count, width, start = len(values[0]), total_width(columns), 0
    require_memory(3 * 8 * count * width, "feature values", count * width, "Use fewer rows, or --ignore some columns")
    matrix = np.zeros((count, width), order="F")
    for column, series in zip(columns, values, strict=True):
        if column.kind == "category":
            codes = series.replace_strict(column.categories, range(_width(column)), default=-1).to_numpy()
            known = np.flatnonzero(codes >= 0)
            matrix[known, start + codes[known]] = 1
        else:
            matrix[:, start] = series.to_numpy()
        start += _width(column)
    return matrix


@dataclass
class Scaling:
    """Fills in medians, and gives quantities a standard deviation of 1.

    Two different categories are then √2 apart, as two random values of a quantity are on average.
    """

    fill: Array
    centre: Array
    spread: Array

    @classmethod
    def of(cls, columns: list[Column], matrix: Array, scale: bool = True) -> "Scaling":
        fill, centre, spread = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1]), np.ones(matrix.shape[1])
        is_quantity = np.repeat([column.kind != "category" for column in columns], list(map(_width, columns)))
        for position in np.flatnonzero(is_quantity):
            if len(known := matrix[~np.isnan(matrix[:, position]), position]):
                fill[position] = np.median(known)
                if scale:
                    size = np.abs(known - fill[position]).max()  # divided out, so that no square overflows
                    centre[position] = fill[position]
                    spread[position] = size * ((known - fill[position]) / size).std() if size else 1
        return cls(fill, centre, spread)

    def apply(self, matrix: Array) -> Array:
        scaled = np.array(matrix, order="C")
        np.copyto(scaled, self.fill, where=np.isnan(scaled))
        scaled -= self.centre
        scaled /= self.spread
        return scaled


def row_names(frame: pl.DataFrame, columns: list[Column]) -> pl.Series | None:
    """The first left-out column that tells all rows apart, if there is one."""
    for column in columns:
        if column.kind in ("ID", "row number"):
            names = as_text(frame[column.name])
            if names.n_unique() == names.count() == len(names):
                return names
    return None
