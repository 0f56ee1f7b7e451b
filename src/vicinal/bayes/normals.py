"""A set of normal distributions, one for each class, in the form that measures rows quickly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.utils import assert_all_finite

from vicinal.bayes.decision import as_numbers
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import ignore, run, single_threaded_blas, split, thread_count

BLOCK_VALUES = 2**15  # a block, its gaps and their whitened copy stay in a core's cache


@dataclass(frozen=True, eq=False)
class Normals:
    means: Array
    whiteners: Array  # for each class W, such that (x − mean)·W is standard normal; or only W's diagonal
    log_peaks: Array  # each log density at its mean

    def precision(self, place: int) -> Array:
        whitener = self.whiteners[place]
        return np.diag(whitener**2) if whitener.ndim == 1 else whitener @ whitener.T

    def squared_distances(self, X: Array, n_jobs: int | None) -> Array:
        def measure(rows: Array, squares: Array) -> None:
            gaps = np.empty(rows.shape)
            for mean, whitener, own in zip(self.means, self.whiteners, squares, strict=True):
                np.subtract(rows, mean, out=gaps)
                white = np.multiply(gaps, whitener, out=gaps) if whitener.ndim == 1 else gaps @ whitener
                np.vecdot(white, white, out=own)

        return self._by_blocks(measure, X, n_jobs)

    def log_densities(self, X: Array, n_jobs: int | None) -> Array:
        return self.log_peaks - self.squared_distances(X, n_jobs) / 2

    def linear_scores(self, X: Array, n_jobs: int | None) -> Array:
        """For classes of one covariance: the log densities, less the quadratic term that they share."""
        centre = self.means[0]  # a nearby origin keeps the digits of columns such as Unix times
        white_means = (self.means - centre) @ self.whiteners[0]
        slopes = white_means @ self.whiteners[0].T
        products = self._by_blocks(lambda rows, out: np.copyto(out, slopes @ (rows - centre).T), X, n_jobs)
        return products - np.vecdot(white_means, white_means) / 2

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


def log_peak(log_determinant: float, dimensions: int) -> float:
    return -(log_determinant + dimensions * np.log(2 * np.pi)) / 2


def checked_parameters(means: ArrayLike, covariances: ArrayLike) -> tuple[Array, Array]:
    """The means as rows, and a symmetric matrix for each class."""
    centres, matrices = as_numbers("means", means), as_numbers("covariances", covariances)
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
    for place, matrix in enumerate(matrices):
        sizes = np.sqrt(np.abs(np.diag(matrix)))
        if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(sizes, sizes)).any():
            raise ValueError(f"The covariance of class {place} is not symmetric")
        # Rounding lets Cholesky's method through some singular matrices, so ask the correlations' eigenvalues.
        if not sizes.all() or np.linalg.eigvalsh(matrix / sizes / sizes[:, None])[0] <= 1e-15 * width:
            raise ValueError(f"The covariance of class {place} is not positive definite")
    return centres, (matrices + matrices.mT) / 2


def given_normals(means: Array, covariances: Array) -> Normals:
    """From parameters that have been checked."""
    factors, width = np.linalg.cholesky(covariances), means.shape[1]
    whiteners = [solve_triangular(factor, np.eye(width), lower=True).T for factor in factors]
    peaks = [log_peak(2 * np.log(np.diag(factor)).sum(), width) for factor in factors]
    return Normals(means, np.array(whiteners), np.array(peaks))
