"""Estimating each class's mean and covariance, with shrinkage that does not depend on the columns' units.

The pooled covariance shrinks towards its diagonal, and each class's covariance towards the pooled one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from vicinal.bayes.normals import Normals, log_peak
from vicinal.metrics.moments import Moments
from vicinal.runtime.pointers import Array
from vicinal.runtime.threads import ignore, run, split, thread_count

LEAST_VARIANCE = 1e-10  # in any direction, with the columns' pooled variances as the unit
PRIOR_ROWS = np.logspace(-6, 7, 131)  # the strengths of shrinkage to choose from
BLOCK_VALUES = 2**16


@dataclass
class ClassMoments:
    weights: Array
    sizes: Array  # how many rows' worth of evidence each class has
    means: Array
    covariances: Array  # maximum-likelihood estimates, or only their diagonals


def _moments(rows: Array, weights: Array | None, full: bool) -> Moments:
    with np.errstate(over="ignore", invalid="ignore"):
        if weights is None:
            return Moments.of(rows, full)
        origin = rows[0].astype(np.float64)
        deviations = rows - origin
        deviations -= (mean := weights @ deviations / weights.sum())
        deviations *= np.sqrt(weights)[:, None]
        scatter = deviations.T @ deviations if full else np.einsum("ij,ij->j", deviations, deviations)
        return Moments(weights.sum(), origin, mean, scatter)


def class_moments(X: Array, labels: Array, weights: Array | None, full: bool, n_jobs: int | None) -> ClassMoments:
    def of_class(label: int, _: object) -> tuple[Moments, float]:
        members = np.flatnonzero(labels == label)
        blocks = (members[block] for block in split(len(members), max(1024, BLOCK_VALUES // X.shape[1]), 1))
        parts = (_moments(X[rows], None if weights is None else weights[rows], full) for rows in blocks)
        with np.errstate(over="ignore", invalid="ignore"):
            total = sum(parts, next(parts))
        if weights is None:
            return total, total.count
        # Weights count as repeats, but small ones, such as shares of 1, must not pass for a lack of rows.
        return total, max(total.count, 1 / np.sum((weights[members] / total.count) ** 2))

    totals, sizes = zip(*run(of_class, range(labels.max() + 1), thread_count(n_jobs, X.size), ignore), strict=True)
    for total in totals:
        variances = np.diag(total.scatter) if full else total.scatter
        if (unfit := ~np.isfinite(variances) | ((variances < 1e-280) & (total.mean != 0))).any():
            raise ValueError(f"The variance of column {unfit.argmax()} is too large or small for float64: rescale it")
    return ClassMoments(
        np.array([total.count for total in totals], np.float64),
        np.array(sizes, np.float64),
        np.array([total.origin + total.mean for total in totals]),
        np.array([total.scatter / total.count for total in totals]),
    )


def _likeliest_shrinkage(ratios: Array, size: float, freedom: float, full: bool) -> float:
    """Empirical Bayes: the weight of the inverse-Wishart prior, centred on the target, that best explains a scatter.

    `ratios` are the eigenvalues of the covariance in units of the target, from `size` rows.
    """
    varying = ratios[ratios > LEAST_VARIANCE]
    if freedom < 1e-9 or not len(varying):
        return 1.0
    if not full or len(varying) < min(len(ratios), int(freedom)):
        ratios = varying  # zeros that a lack of rows does not explain come from copied or constant columns
    rows = PRIOR_ROWS[:, None]
    prior_freedom = rows + (len(ratios) + 1 if full else 2)
    halves = (prior_freedom - (np.arange(len(ratios)) if full else 0)) / 2
    scatters = size * np.maximum(ratios, 0)
    evidence = (
        gammaln(halves + freedom / 2)
        - gammaln(halves)
        - prior_freedom / 2 * np.log1p(scatters / rows)
        - freedom / 2 * np.log(rows + scatters)
    )
    best = PRIOR_ROWS[evidence.sum(axis=1).argmax()]
    return float(best / (best + freedom))


def _floored(covariance: Array) -> tuple[Array, Array, float]:
    """The covariance with no variance below the least, its whitener, and the log of its determinant."""
    if covariance.ndim == 1:
        variances = np.maximum(covariance, LEAST_VARIANCE)
        return variances, variances**-0.5, np.log(variances).sum()
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, LEAST_VARIANCE)
    return (vectors * values) @ vectors.T, vectors / np.sqrt(values), np.log(values).sum()


def _shrunk(covariances: Array, shares: Array, sizes: Array, kind: str, shrinkage: float | str) -> tuple[list, list]:
    """The covariances and the amounts by which they shrank. If they are to be shared, only one of each."""
    full, pooled = kind != "diagonal", np.tensordot(shares, covariances, 1)

    def towards(target: Array, whitener: Array, own: Array, size: float, freedom: float) -> tuple[Array, float]:
        amount = shrinkage
        if isinstance(amount, str):
            ratios = np.linalg.eigvalsh(whitener.T @ own @ whitener) if full else own * whitener**2
            amount = _likeliest_shrinkage(ratios, size, freedom, full)
        return (1 - amount) * own + amount * target, amount

    if full:
        diagonal = np.diag(np.diag(pooled))
        pooled, amount = towards(diagonal, np.eye(len(pooled)), pooled, sizes.sum(), (sizes - 1).sum())
        if kind == "shared":
            return [pooled], [amount]
    whitener = _floored(pooled)[1]
    results = [towards(pooled, whitener, own, size, size - 1) for own, size in zip(covariances, sizes, strict=True)]
    return [matrix for matrix, _ in results], [amount for _, amount in results]


def fitted_normals(moments: ClassMoments, kind: str, shrinkage: float | str) -> tuple[Normals, Array, Array]:
    """The distributions, their covariances and the shrinkage of each. Constant columns are ignored."""
    full, shares, (count, width) = kind != "diagonal", moments.weights / moments.weights.sum(), moments.means.shape
    within = np.sqrt(shares @ (np.diagonal(moments.covariances, 0, 1, 2) if full else moments.covariances))
    # A column that varies only between the classes is the best evidence there is, so it needs a unit too.
    scales = np.where(within > 0, within, np.ptp(moments.means, axis=0))
    varying = np.flatnonzero(scales)
    scales = scales[varying]
    cells = np.ix_(varying, varying) if full else (varying,)
    units = np.outer(scales, scales) if full else scales**2
    standard = np.array([covariance[cells] / units for covariance in moments.covariances])
    matrices, amounts = _shrunk(standard, shares, moments.sizes, kind, shrinkage)
    covariances, whiteners = np.zeros((2, len(matrices), *(width,) * (1 + full)))
    peaks = np.empty(len(matrices))
    for place, (matrix, whitener, log_determinant) in enumerate(map(_floored, matrices)):
        covariances[place][cells], whiteners[place][cells] = matrix * units, (whitener.T / scales).T
        peaks[place] = log_peak(log_determinant + 2 * np.log(scales).sum(), len(varying))
    each = np.arange(count) % len(matrices)
    return Normals(moments.means, whiteners[each], peaks[each]), covariances[each], np.array(amounts, float)[each]
