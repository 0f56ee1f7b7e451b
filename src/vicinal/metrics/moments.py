"""Variances and covariances of tables that need not fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vicinal.metrics.linear import is_singular
from vicinal.runtime.arrays import Array


@dataclass
class Moments:
    count: float  # of the rows, or their total weight
    origin: Array  # one of the rows: offsets from it are exactly zero in a constant column
    mean: Array  # relative to the origin
    scatter: Array  # sums of products of deviations: a matrix, or only its diagonal

    @staticmethod
    def of(rows: Array, full: bool) -> Moments:
        origin = rows[0].astype(np.float64)
        deviations = rows - origin
        mean = _column_sums(deviations.copy()) / len(rows)
        deviations -= mean
        scatter = deviations.T @ deviations if full else _column_sums(np.square(deviations, out=deviations))
        return Moments(len(rows), origin, mean, scatter)

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        shift = other.origin - self.origin + other.mean - self.mean
        products = np.outer(shift, shift) if self.scatter.ndim == 2 else shift * shift
        scatter = self.scatter + other.scatter + products * (self.count * other.count / count)
        return Moments(count, self.origin, self.mean + shift * (other.count / count), scatter)


def _column_sums(rows: Array) -> Array:
    """Adds the last half of the rows to the first, in place, until one is left.

    NumPy's own sums take an order, and fuse products, as suits the processor and the layout. These bits do not vary.
    """
    while len(rows) > 1:
        half = len(rows) // 2
        rows[:half] += rows[-half:]
        rows = rows[:-half]
    return rows[0].copy()


def estimated_parameters(blocks: Iterable[Moments]) -> dict[str, Any]:
    """A metric's V: the unbiased estimate from all the blocks."""
    total = reduce(Moments.__add__, blocks)
    variances = np.diag(total.scatter) if total.scatter.ndim == 2 else total.scatter
    if not np.isfinite(variances).all() or ((variances < 1e-280) & (total.mean != 0)).any():
        raise ValueError("X has a column whose variance is too large or too small for float64: rescale it")
    covariance = total.scatter / max(1, total.count - 1)
    if covariance.ndim == 2 and is_singular(covariance):
        return {"V": covariance, "standardize": True}
    return {"V": covariance}
