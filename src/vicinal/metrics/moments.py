"""Variances and covariances of tables that need not fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from vicinal.runtime.arrays import Array


@dataclass
class Moments:
    count: int
    origin: Array  # one of the rows: offsets from it are exactly zero in a constant column
    mean: Array  # relative to the origin
    scatter: Array  # sums of products of deviations: a matrix, or only its diagonal

    @staticmethod
    def of(rows: Array, full: bool) -> "Moments":
        origin = rows[0].astype(np.float64)
        deviations = rows - origin
        deviations -= (mean := deviations.mean(axis=0))
        scatter = deviations.T @ deviations if full else np.einsum("ij,ij->j", deviations, deviations)
        return Moments(len(rows), origin, mean, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.origin - self.origin + other.mean - self.mean
        between = (np.outer(shift, shift) if self.scatter.ndim == 2 else shift**2) * (self.count * other.count / count)
        return Moments(
            count, self.origin, self.mean + shift * (other.count / count), self.scatter + other.scatter + between
        )


def covariance(blocks: Iterable[Moments]) -> Array:
    """The unbiased estimate from all the blocks."""
    total = reduce(Moments.__add__, blocks)
    variances = np.diag(total.scatter) if total.scatter.ndim == 2 else total.scatter
    if not np.isfinite(variances).all() or ((variances < 1e-280) & (total.mean != 0)).any():
        raise ValueError("X has a column whose variance is too large or too small for float64: rescale it")
    return total.scatter / max(1, total.count - 1)
