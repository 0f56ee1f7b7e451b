"""A set of normal distributions, one for each class, in the form that measures rows quickly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.utils import assert_all_finite

from vicinal.bayes.decision import as_numbers
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import ignore, run, single_threaded_blas, split, thread_count

BLOCK_VALUES = 2**15  # a block, its gaps and their whitened copy stay in a core's cache


class ClassNormals:
    means: Array
    log_peaks: Array  # each log density at its mean

    @property
    def is_shared(self) -> bool:
        """Whether one covariance is held for all classes."""
        raise NotImplementedError

    def squared_distances(self, X: Array, n_jobs: int | None) -> Array:
        raise NotImplementedError

    def times_precision(self, place: int, rows: Array) -> Array:
        """The rows times the inverse of a class's covariance."""
        raise NotImplementedError

    def log_densities(self, X: Array, n_jobs: int | None) -> Array:
        return self.log_peaks - self.squared_distances(X, n_jobs) / 2

    def scores(self, X: Array, n_jobs: int | None) -> Array:
        """The log densities, less the quadratic term if all classes share it."""
        if not self.is_shared:
            return self.log_densities(X, n_jobs)
        centre = self.means[0]  # a nearby origin keeps the digits of columns such as Unix times
        offsets = self.means - centre
        with single_threaded_blas():
            slopes = self.times_precision(0, offsets)
        products = self._by_blocks(lambda rows, out: np.copyto(out, slopes @ (rows - centre).T), X, n_jobs)
        return products - np.vecdot(slopes, offsets) / 2

    def _by_blocks(self, work: Callable[[Array, Array], None], X: Array, n_jobs: int | None) -> Array:
        by_class = np.empty((len(self.means), len(X)))

        def fill(block: slice, _: object) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                work(X[block], by_class[:, block])

        # The blocks do not depend on the threads, as the last bits of a matrix product depend on its shape.
        blocks = split(len(X), max(256, BLOCK_VALUES // X.shape[1]), 1)
        with single_threaded_blas():
            run(fill, blocks, thread_count(n_jobs, X.size * len(self.means)), ignore)
        if not np.isfinite(by_class).all():
            assert_all_finite(X, input_name="X")
            row = np.isfinite(by_class).all(axis=0).argmin()
            raise ValueError(f"Row {row} of X is too far from the classes for float64 to hold its log density")
        return by_class.T


@dataclass(frozen=True, eq=False)
class Normals(ClassNormals):
    means: Array
    whiteners: Array  # for each class, or for all, W such that (x − mean)·W is standard normal; or only W's diagonal
    log_peaks: Array

    @property
    def is_shared(self) -> bool:
        return len(self.whiteners) == 1

    def times_precision(self, place: int, rows: Array) -> Array:
        whitener = self.whiteners[0 if self.is_shared else place]
        return rows * whitener**2 if whitener.ndim == 1 else rows @ whitener @ whitener.T

    def squared_distances(self, X: Array, n_jobs: int | None) -> Array:
        def measure(rows: Array, squares: Array) -> None:
            gaps = np.empty(rows.shape)
            for mean, whitener, own in zip(self.means, self.whiteners, squares, strict=True):
                np.subtract(rows, mean, out=gaps)
                white = np.multiply(gaps, whitener, out=gaps) if whitener.ndim == 1 else gaps @ whitener
                np.vecdot(white, white, out=own)

        return self._shared_distances(X, n_jobs) if self.is_shared else self._by_blocks(measure, X, n_jobs)

    def _shared_distances(self, X: Array, n_jobs: int | None) -> Array:
        centre = self.means[0]
        with single_threaded_blas():
            white_means = (self.means - centre) @ self.whiteners[0]

        def measure(rows: Array, squares: Array) -> None:
            white = (rows - centre) @ self.whiteners[0]
            gaps = np.empty(rows.shape)
            for mean, own in zip(white_means, squares, strict=True):
                np.subtract(white, mean, out=gaps)
                np.vecdot(gaps, gaps, out=own)

        return self._by_blocks(measure, X, n_jobs)


def log_peak(log_determinant: Any, dimensions: int) -> Any:
    return -(log_determinant + dimensions * np.log(2 * np.pi)) / 2


def require_matrices(count: int, width: int, advice: str) -> None:
    require_memory(8 * count * width**2, f"matrices of {width:,} × {width:,}", count, advice)


def checked_parameters(means: ArrayLike, covariances: Any) -> tuple[Array, Array]:
    """The means as rows, and a symmetric matrix for each class, or only one if they all have the same."""
    is_broadcast = isinstance(covariances, np.ndarray) and covariances.ndim == 3 and covariances.strides[0] == 0
    centres = as_numbers("means", means)
    matrices = as_numbers("covariances", covariances[:1] if is_broadcast else covariances)
    if is_broadcast:  # such as a shared model's `covariances_`, which a copy would multiply
        matrices = np.broadcast_to(matrices, covariances.shape)
    if centres.ndim == 1:  # one dimension, in plain numbers
        centres = centres[:, None]
        matrices = matrices[..., None, None] if matrices.ndim < 2 else matrices
    if centres.ndim != 2 or len(centres) < 2 or not centres.size:
        raise ValueError(f"means must have a row for each of at least two classes, but has shape {np.shape(means)}")
    count, width = centres.shape
    if matrices.shape not in ((width, width), (count, width, width)):
        raise ValueError(
            f"covariances must have shape {(count, width, width)}, or {(width, width)} if the classes share one, "
            f"but has shape {np.shape(covariances)}"
        )
    matrices = np.broadcast_to(matrices, (count, width, width))
    if matrices.strides[0] == 0 or all(np.array_equal(matrix, matrices[0]) for matrix in matrices):
        matrices = matrices[:1]
    require_matrices(2 * len(matrices), width, "Use fewer columns, or one covariance for all classes")
    symmetric = np.empty(matrices.shape)
    for place, matrix in enumerate(matrices):
        sizes = np.sqrt(np.abs(np.diag(matrix)))
        if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(sizes, sizes)).any():
            raise ValueError(f"The covariance of class {place} is not symmetric")
        # Rounding lets Cholesky's method through some singular matrices, so ask the correlations' eigenvalues.
        if not sizes.all() or np.linalg.eigvalsh(matrix / sizes / sizes[:, None])[0] <= 1e-15 * width:
            raise ValueError(f"The covariance of class {place} is not positive definite")
        symmetric[place] = (matrix + matrix.T) / 2
    return centres, symmetric


def for_each_class(values: Array, count: int) -> Array:
    """Values of which one may stand for all classes. That one is repeated in a read-only view, which takes no room."""
    return values if len(values) == count else np.broadcast_to(values, (count, *values.shape[1:]))


def given_normals(means: Array, covariances: Array) -> Normals:
    """From parameters that have been checked."""
    width = means.shape[1]
    whiteners = np.empty(covariances.shape)
    log_peaks = np.empty(len(covariances))
    for place, covariance in enumerate(covariances):
        factor = np.linalg.cholesky(covariance)
        whiteners[place] = solve_triangular(factor, np.eye(width), lower=True).T
        log_peaks[place] = log_peak(2 * np.log(np.diag(factor)).sum(), width)
    return Normals(means, whiteners, np.resize(log_peaks, len(means)))
