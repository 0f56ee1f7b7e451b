"""Normal distributions for classes with far fewer rows than columns, in memory and time that grow with the rows.

A covariance of n rows has at most n axes of its own. Shrinkage gives every other direction one and the same variance,
so the whole matrix is never needed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vicinal.bayes.class_moments import ClassMoments, TrainingSet
from vicinal.bayes.normals import ClassNormals, log_peak, require_matrices
from vicinal.bayes.shrinkage import LEAST_VARIANCE, shrinkage_amounts
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory

WORKSPACE = 6  # copies of the rows, for their decomposition


@dataclass(frozen=True, eq=False)
class SpikedCovariance:
    """A covariance with its own variances along some orthonormal axes, and one variance in all other directions."""

    axes: Array  # one in each row
    variances: Array
    rest: float

    @staticmethod
    def of(residuals: Array, count: float) -> SpikedCovariance:
        """The mean of the rows' outer products, if they count as `count` rows. Variances are in rising order."""
        if len(residuals) >= residuals.shape[1]:
            scatters, vectors = np.linalg.eigh(residuals.T @ residuals)
            return SpikedCovariance(np.ascontiguousarray(vectors.T), np.maximum(scatters, 0) / count, 0.0)
        vectors, lengths, _ = np.linalg.svd(residuals.T, full_matrices=False)
        return SpikedCovariance(np.ascontiguousarray(vectors.T[::-1]), lengths[::-1] ** 2 / count, 0.0)

    @staticmethod
    def identity(width: int) -> SpikedCovariance:
        return SpikedCovariance(np.empty((0, width)), np.empty(0), 1.0)

    def shrunk(self, amount: float) -> SpikedCovariance:
        """Towards the identity."""
        variances = np.maximum((1 - amount) * self.variances + amount, LEAST_VARIANCE)
        # With an axis in every direction nothing is left, and 1 spares the cancellation that a small rest causes.
        rest = 1.0 if len(self.axes) == self.axes.shape[1] else max(float(amount), LEAST_VARIANCE)
        return SpikedCovariance(self.axes, variances, rest)

    def log_determinant(self) -> float:
        rank, width = self.axes.shape
        return np.log(self.variances).sum() + (width - rank) * np.log(self.rest)

    def times(self, rows: Array, power: float) -> Array:
        """The rows times a power of the matrix."""
        excess = self.variances**power - self.rest**power
        return rows * self.rest**power + (rows @ self.axes.T * excess) @ self.axes

    def squared_lengths(self, rows: Array) -> Array:
        """The rows' squared Mahalanobis distances from 0."""
        squares = (rows @ self.axes.T) ** 2
        outside = np.maximum(np.vecdot(rows, rows) - squares.sum(axis=1), 0)
        return squares @ (1 / self.variances) + outside / self.rest


@dataclass(frozen=True, eq=False)
class LowRankNormals(ClassNormals):
    means: Array
    log_peaks: Array
    scales: Array  # each column's unit, or 0 if it is constant
    pooled: SpikedCovariance  # of the other columns, in those units
    own: list[SpikedCovariance]  # each class's, of rows that the pooled one has whitened; empty if they share that

    @property
    def is_shared(self) -> bool:
        return not self.own

    def _whitened(self, gaps: Array) -> Array:
        varying = self.scales > 0
        return self.pooled.times(gaps[:, varying] / self.scales[varying], -0.5)

    def _own(self, place: int) -> SpikedCovariance:
        return self.own[place] if self.own else SpikedCovariance.identity(self.pooled.axes.shape[1])

    def squared_distances(self, X: Array, n_jobs: int | None) -> Array:
        centre = self.means[0]
        white_means = self._whitened(self.means - centre)

        def measure(rows: Array, squares: Array) -> None:
            white = self._whitened(rows - centre)
            gaps = np.empty(white.shape)
            for place, mean in enumerate(white_means):
                squares[place] = self._own(place).squared_lengths(np.subtract(white, mean, out=gaps))

        return self._by_blocks(measure, X, n_jobs)

    def _times(self, place: int, rows: Array, power: int) -> Array:
        """The rows times a class's covariance, or its inverse."""
        varying = self.scales > 0
        factors = self.scales[varying] ** power
        inner = self.pooled.times(rows[:, varying] * factors, power / 2)
        products = np.zeros(rows.shape)
        products[:, varying] = self.pooled.times(self._own(place).times(inner, power), power / 2) * factors
        return products

    def times_precision(self, place: int, rows: Array) -> Array:
        return self._times(place, rows, -1)

    @cached_property
    def covariances(self) -> Array:
        """The whole matrices: one for each class, or one for all."""
        count = max(len(self.own), 1)
        width = len(self.scales)
        require_matrices(count + WORKSPACE, width, "The model holds only their factors, and predicts without them")
        matrices = np.empty((count, width, width))
        for place in range(count):
            matrix = self._times(place, np.eye(width), 1)
            matrices[place] = (matrix + matrix.T) / 2
        return matrices


def fit_low_rank(
    training: TrainingSet, moments: ClassMoments, is_shared: bool, shrinkage: float | str
) -> tuple[LowRankNormals, Array]:
    """The distributions, and the amounts by which their covariances shrank."""
    values = training.X.size
    require_memory(8 * WORKSPACE * values, "values' factors", values, 'Use fewer rows, or covariance="diagonal"')
    within, between = moments.spreads()
    # A column that varies only between the classes shrinks towards 1 like any other, so its unit sets its variance.
    scales = np.where(within > 0, within, between * LEAST_VARIANCE**0.5)
    varying = scales > 0
    width = int(varying.sum())
    residuals = training.residuals(moments.means, slice(None))[:, varying]
    residuals /= scales[varying]
    if shrinkage == 0 and not is_shared:  # the classes owe the pooled covariance nothing
        pooled = SpikedCovariance.identity(width)
    else:
        pooled = SpikedCovariance.of(residuals, moments.weights.sum())
        size = moments.sizes.sum(keepdims=True)
        freedom = moments.freedoms.sum(keepdims=True)
        amounts = shrinkage_amounts(shrinkage, [pooled.variances], width, size, freedom, True)
        pooled = pooled.shrunk(amounts[0])
    own = []
    log_determinants = np.full(len(moments.means), pooled.log_determinant() + 2 * np.log(scales[varying]).sum())
    if not is_shared:
        white = pooled.times(residuals, -0.5)
        for members, weight in zip(training.members(), moments.weights, strict=True):
            own.append(SpikedCovariance.of(white[members], weight))
        all_ratios = [covariance.variances for covariance in own]
        amounts = shrinkage_amounts(shrinkage, all_ratios, width, moments.sizes, moments.freedoms, True)
        own = [covariance.shrunk(amount) for covariance, amount in zip(own, amounts, strict=True)]
        log_determinants += [covariance.log_determinant() for covariance in own]
    return LowRankNormals(moments.means, log_peak(log_determinants, width), scales, pooled, own), amounts
