"""Turning columns into one matrix, in which each has about the same say in a distance."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.tables.reading.cells import Conventions, as_text
from vicinal.tables.reading.columns import Column


def _width(column: Column) -> int:
    return len(column.categories) if column.kind == "category" else 1


def spans(columns: list[Column]) -> list[slice]:
    """Where each column's features lie in the matrix."""
    edges = accumulate(map(_width, columns), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def read_columns(columns: list[Column], frame: pl.DataFrame, conventions: Conventions) -> list[pl.Series]:
    return [column.read(frame[column.name], conventions) for column in columns]


def encode(columns: list[Column], values: list[pl.Series]) -> Array:
    """Quantities as they are, NaN if missing, and a column of zeros and ones for each category."""
    count = len(values[0])
    width = sum(map(_width, columns))
    require_memory(3 * 8 * count * width, "feature values", count * width, "Use fewer rows, or --ignore some columns")
    matrix = np.zeros((count, width), order="F")
    for column, series, span in zip(columns, values, spans(columns), strict=True):
        if column.kind == "category":
            codes = series.replace_strict(column.categories, range(_width(column)), default=-1).to_numpy()
            known = np.flatnonzero(codes >= 0)
            matrix[known, span.start + codes[known]] = 1
        else:
            matrix[:, span.start] = series.to_numpy()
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
    def of(cls, columns: list[Column], matrix: Array, scale: bool = True) -> Scaling:
        fill = np.zeros(matrix.shape[1])
        centre = np.zeros(matrix.shape[1])
        spread = np.ones(matrix.shape[1])
        quantities = [span.start for each, span in zip(columns, spans(columns), strict=True) if each.kind != "category"]
        for position in quantities:
            known = np.sort(matrix[~np.isnan(matrix[:, position]), position])  # the rows' order then changes no bit
            fill[position] = np.median(known) if len(known) else 0
            if scale and len(known):
                deviations = known - fill[position]
                size = np.abs(deviations).max()  # divided out, so that no square overflows
                centre[position] = fill[position]
                spread[position] = size * (deviations / size).std() if size else 1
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
