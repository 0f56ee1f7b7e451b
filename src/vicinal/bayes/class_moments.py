"""Each class's size, mean and spread."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import assert_all_finite

from vicinal.metrics.moments import Moments
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import ignore, run, split, thread_count

BLOCK_VALUES = 2**16
LEAST_BLOCK = 1024  # rows
MOST_PARTS = 8  # sums of the pooled scatter. Their number must not depend on the threads, as its last bits would


@dataclass
class TrainingSet:
    """Labelled rows, in which every class from 0 up has one of positive weight."""

    X: Array
    labels: Array
    weights: Array | None

    def members(self) -> list[Array]:
        """Each class's rows."""
        counts = np.bincount(self.labels)
        small_labels = self.labels.astype(np.min_scalar_type(len(counts)))  # sorted in linear time
        return np.split(np.argsort(small_labels, kind="stable"), counts.cumsum()[:-1])

    def residuals(self, means: Array, rows: Array | slice) -> Array:
        """The rows less their classes' means, weighted so that their products sum to the scatter."""
        residuals = self.X[rows] - means[self.labels[rows]]
        if self.weights is not None:
            residuals *= np.sqrt(self.weights[rows])[:, None]
        return residuals

    def blocks(self, count: int) -> list[slice]:
        return split(count, max(LEAST_BLOCK, BLOCK_VALUES // self.X.shape[1]), 1)


@dataclass
class ClassMoments:
    weights: Array
    sizes: Array  # how many rows' worth of evidence each class has
    means: Array
    covariances: Array  # maximum-likelihood estimates, or only their diagonals

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    @property
    def freedoms(self) -> Array:
        return np.maximum(self.sizes - 1, 0)

    def spreads(self) -> tuple[Array, Array]:
        """Each column's pooled standard deviation within the classes, and the range of their means."""
        variances = self.covariances if self.covariances.ndim == 2 else np.diagonal(self.covariances, 0, 1, 2)
        return np.sqrt(self.shares @ variances), np.ptp(self.means, axis=0)


def _moments(training: TrainingSet, members: Array, full: bool) -> Moments:
    """Measured from one of them, the rows are small enough to need no second pass about the mean."""
    rows = np.asarray(training.X[members], np.float64)
    factors = np.ones(len(rows)) if training.weights is None else training.weights[members]
    origin = rows[0].copy()
    rows -= origin
    total = factors.sum()
    mean = factors @ rows / total
    if not full:
        return Moments(total, origin, mean, factors @ np.square(rows, out=rows) - total * mean**2)
    if training.weights is not None:
        rows *= np.sqrt(factors)[:, None]
    return Moments(total, origin, mean, rows.T @ rows - total * np.outer(mean, mean))


def _check_variances(X: Array, total: Moments) -> None:
    variances = np.diag(total.scatter) if total.scatter.ndim == 2 else total.scatter
    unfit = ~np.isfinite(variances) | ((variances < 1e-280) & (total.mean != 0))
    if unfit.any():
        assert_all_finite(X, input_name="X")
        raise ValueError(f"The variance of column {unfit.argmax()} is too large or small for float64: rescale it")


def class_moments(training: TrainingSet, full: bool, n_jobs: int | None) -> ClassMoments:
    all_members = training.members()
    count = len(all_members)
    width = training.X.shape[1]
    covariances = np.empty((count, width, width) if full else (count, width))
    moments = ClassMoments(np.empty(count), np.empty(count), np.empty((count, width)), covariances)

    def fill(label: int, _: object) -> None:
        members = all_members[label]
        if training.weights is not None:  # heaviest first, as a row of little weight may be a poor origin
            members = members[np.argsort(-training.weights[members], kind="stable")]
        parts = (_moments(training, members[block], full) for block in training.blocks(len(members)))
        with np.errstate(over="ignore", invalid="ignore"):
            total = sum(parts, next(parts))
        _check_variances(training.X, total)
        moments.weights[label] = total.count
        moments.sizes[label] = total.count
        if training.weights is not None:
            # Weights count as repeats, but small ones, such as shares of 1, must not pass for a lack of rows.
            moments.sizes[label] = max(total.count, 1 / np.sum((training.weights[members] / total.count) ** 2))
        moments.means[label] = total.origin + total.mean
        np.divide(total.scatter, total.count, out=covariances[label])

    run(fill, range(count), thread_count(n_jobs, training.X.size), ignore)
    return moments


def pooled_covariance(training: TrainingSet, moments: ClassMoments, n_jobs: int | None) -> Array:
    """The mean of the classes' covariances. If only their diagonals are known, it comes straight from the rows."""
    if moments.covariances.ndim == 3:
        return np.tensordot(moments.shares, moments.covariances, 1)
    count, width = training.X.shape
    blocks = training.blocks(count)
    parts = min(MOST_PARTS, len(blocks), max(1, count // (MOST_PARTS * width)))

    def scatter_of(part: int, _: object) -> Array:
        scatter = np.zeros((width, width))
        for block in blocks[part::parts]:
            residuals = training.residuals(moments.means, block)
            scatter += residuals.T @ residuals
        return scatter

    return sum(run(scatter_of, range(parts), thread_count(n_jobs, training.X.size), ignore)) / moments.weights.sum()
