"""Fitting a normal distribution to each class, with shrinkage that does not depend on the columns' units.

The pooled covariance shrinks towards its diagonal, and each class's covariance towards the pooled one.
"""

from typing import NamedTuple

import numpy as np

from vicinal.bayes.class_moments import ClassMoments, TrainingSet, class_moments, pooled_covariance
from vicinal.bayes.low_rank import LowRankNormals, fit_low_rank
from vicinal.bayes.normals import Normals, log_peak, require_matrices
from vicinal.bayes.shrinkage import LEAST_VARIANCE, shrinkage_amounts
from vicinal.runtime.arrays import Array

SMALL_MATRICES = 2**18  # values, up to which whole matrices are quickest whatever their rank
WORKSPACE = 8  # matrices, for one eigendecomposition and the products around it


class Fit(NamedTuple):
    normals: Normals | LowRankNormals
    covariances: Array | None  # one for each class, or one for all; None if the normals hold only their factors
    amounts: Array  # of shrinkage: likewise one for each class, or one for all
    class_weights: Array


def fit_normals(training: TrainingSet, kind: str, shrinkage: float | str, n_jobs: int | None) -> Fit:
    """Constant columns are ignored."""
    width = training.X.shape[1]
    counts = np.bincount(training.labels) if kind == "full" else np.array([len(training.X)])
    matrix_rows = len(counts) * width
    is_low_rank = 2 * np.minimum(counts, width).sum() <= matrix_rows and matrix_rows * width > SMALL_MATRICES
    if kind != "diagonal" and is_low_rank:
        moments = class_moments(training, False, n_jobs)
        normals, amounts = fit_low_rank(training, moments, kind == "shared", shrinkage)
        return Fit(normals, None, amounts, moments.weights)
    if kind != "diagonal":
        require_matrices(2 * len(counts) + WORKSPACE, width, 'Use fewer columns, or covariance="diagonal"')
    are_small = (training.labels.max() + 1) * width**2 <= SMALL_MATRICES  # then pooling them saves a pass
    moments = class_moments(training, kind == "full" or (kind == "shared" and are_small), n_jobs)
    covariances = pooled_covariance(training, moments, n_jobs)[None] if kind == "shared" else moments.covariances
    return _fit_matrices(moments, covariances, kind, shrinkage)


def _floored(covariance: Array) -> tuple[Array, Array, float]:
    """The covariance with no variance below the least, its whitener, and the log of its determinant."""
    if covariance.ndim == 1:
        variances = np.maximum(covariance, LEAST_VARIANCE)
        return variances, variances**-0.5, np.log(variances).sum()
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, LEAST_VARIANCE)
    return (vectors * values) @ vectors.T, vectors / np.sqrt(values), np.log(values).sum()


def _shrunk_to_diagonal(pooled: Array, moments: ClassMoments, shrinkage: float | str) -> tuple[Array, Array]:
    size = moments.sizes.sum(keepdims=True)
    freedom = moments.freedoms.sum(keepdims=True)
    amounts = shrinkage_amounts(shrinkage, map(np.linalg.eigvalsh, [pooled]), len(pooled), size, freedom, True)
    return (1 - amounts[0]) * pooled + amounts[0] * np.diag(np.diag(pooled)), amounts


def _fit_matrices(moments: ClassMoments, covariances: Array, kind: str, shrinkage: float | str) -> Fit:
    """Shrinks the covariances in place and one at a time, as together they can fill much of the memory."""
    full = kind != "diagonal"
    within, between = moments.spreads()
    # A column that varies only between the classes is the best evidence there is, so it needs a unit too.
    scales = np.where(within > 0, within, between)
    varying = np.flatnonzero(scales)
    scales = scales[varying]
    cells = np.ix_(varying, varying) if full else (varying,)
    units = np.outer(scales, scales) if full else scales**2
    pooled = covariances[0] if kind == "shared" else np.tensordot(moments.shares, covariances, 1)
    target = pooled[cells] / units
    if full:
        target, amounts = _shrunk_to_diagonal(target, moments, shrinkage)
    if kind != "shared":
        to_target = _floored(target)[1]

        def ratios(covariance: Array) -> Array:
            standard = covariance[cells] / units
            return np.linalg.eigvalsh(to_target.T @ standard @ to_target) if full else standard * to_target**2

        all_ratios = map(ratios, covariances)
        amounts = shrinkage_amounts(shrinkage, all_ratios, len(varying), moments.sizes, moments.freedoms, full)
    whiteners = np.zeros(covariances.shape)
    log_peaks = np.empty(len(covariances))
    for place, amount in enumerate(amounts):
        shrunk = target if kind == "shared" else (1 - amount) * (covariances[place][cells] / units) + amount * target
        floored, whitener, log_determinant = _floored(shrunk)
        covariances[place][cells] = floored * units
        whiteners[place][cells] = (whitener.T / scales).T
        log_peaks[place] = log_peak(log_determinant + 2 * np.log(scales).sum(), len(varying))
    normals = Normals(moments.means, whiteners, np.resize(log_peaks, len(moments.means)))
    return Fit(normals, covariances, amounts, moments.weights)
