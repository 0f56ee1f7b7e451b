"""Estimating each class's mean and covariance, with shrinkage that does not depend on the columns' units.

The pooled covariance shrinks towards its diagonal, and each class's covariance towards the pooled one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln
from sklearn.utils import assert_all_finite

from vicinal.bayes.normals import Normals, log_peak
from vicinal.metrics.moments import Moments
from vicinal.runtime.arrays import Array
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
    """Overwrites the rows. Measured from one of them, they are small enough to need no second pass about the mean."""
    origin, factors = rows[0].copy(), np.ones(len(rows)) if weights is None else weights
    rows -= origin
    total = factors.sum()
    mean = factors @ rows / total
    if not full:
        return Moments(total, origin, mean, factors @ np.square(rows, out=rows) - total * mean**2)
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    return Moments(total, origin, mean, rows.T @ rows - total * np.outer(mean, mean))


def class_moments(X: Array, labels: Array, weights: Array | None, full: bool, n_jobs: int | None) -> ClassMoments:
    def of_class(label: int, _: object) -> tuple[Moments, float]:
        members = np.flatnonzero(labels == label)
        if weights is not None:  # heaviest first, as a row of little weight may be a poor origin
            members = members[np.argsort(-weights[members], kind="stable")]
        blocks = (members[block] for block in split(len(members), max(1024, BLOCK_VALUES // X.shape[1]), 1))
        parts = (
            _moments(np.asarray(X[at], np.float64), None if weights is None else weights[at], full) for at in blocks
        )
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
            assert_all_finite(X, input_name="X")
            raise ValueError(f"The variance of column {unfit.argmax()} is too large or small for float64: rescale it")
    return ClassMoments(
        np.array([total.count for total in totals], np.float64),
        np.array(sizes, np.float64),
        np.array([total.origin + total.mean for total in totals]),
        np.array([total.scatter / total.count for total in totals]),
    )


def _evidence(ratios: Array, size: float, freedom: float, full: bool) -> Array:
    """The log likelihood of a scatter under an inverse-Wishart prior about the target, worth each of PRIOR_ROWS.

    `ratios` are the eigenvalues of the covariance in units of the target, from `size` rows.
    """
    varying = ratios[ratios > LEAST_VARIANCE]
    if not full or len(varying) < min(len(ratios), int(freedom)):
        ratios = varying  # zeros that a lack of rows does not explain come from copied or constant columns
    rows = PRIOR_ROWS[:, None]
    prior_freedom = rows + (len(ratios) + 1 if full else 2)
    halves = (prior_freedom - (np.arange(len(ratios)) if full else 0)) / 2
    scatters = size * np.maximum(ratios, 0)
    terms = gammaln(halves + freedom / 2) - gammaln(halves) - prior_freedom / 2 * np.log1p(scatters / rows)
    return (terms - freedom / 2 * np.log(rows + scatters)).sum(axis=1)


def _floored(covariance: Array) -> tuple[Array, Array, float]:
    """The covariance with no variance below the least, its whitener, and the log of its determinant."""
    if covariance.ndim == 1:
        variances = np.maximum(covariance, LEAST_VARIANCE)
        return variances, variances**-0.5, np.log(variances).sum()
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, LEAST_VARIANCE)
    return (vectors * values) @ vectors.T, vectors / np.sqrt(values), np.log(values).sum()


def _towards(
    target: Array, whitener: Array, covariances: Array, sizes: Array, freedoms: Array, shrinkage: float | str
) -> tuple[Array, Array]:
    """The covariances moved towards the target, and by how much. "auto" takes the likeliest prior for them all."""
    if isinstance(shrinkage, str):
        full = target.ndim == 2
        ratios = np.linalg.eigvalsh(whitener.T @ covariances @ whitener) if full else covariances * whitener**2
        evidence = [_evidence(ratios[place], sizes[place], freedoms[place], full) for place in range(len(sizes))]
        prior_rows = PRIOR_ROWS[np.sum(evidence, axis=0).argmax()]
        amounts = prior_rows / (prior_rows + freedoms)
    else:
        amounts = np.full(len(sizes), float(shrinkage))
    return np.array([(1 - t) * own + t * target for t, own in zip(amounts, covariances, strict=True)]), amounts


def _shrunk(covariances: Array, shares: Array, sizes: Array, kind: str, shrinkage: float | str) -> tuple[Array, Array]:
    """The covariances and the amounts by which they shrank. If they are to be shared, only one of each."""
    pooled, freedoms = np.tensordot(shares, covariances, 1)[None], np.maximum(sizes - 1, 0)
    if kind != "diagonal":
        diagonal = np.diag(np.diag(pooled[0]))
        size, freedom = sizes.sum(keepdims=True), freedoms.sum(keepdims=True)
        pooled, amounts = _towards(diagonal, np.eye(len(diagonal)), pooled, size, freedom, shrinkage)
        if kind == "shared":
            return pooled, amounts
    return _towards(pooled[0], _floored(pooled[0])[1], covariances, sizes, freedoms, shrinkage)


def fitted_normals(moments: ClassMoments, kind: str, shrinkage: float | str) -> tuple[Normals, Array, Array]:
    """The distributions, their covariances and the shrinkage of each. Constant columns are ignored."""
    full, shares = kind != "diagonal", moments.weights / moments.weights.sum()
    within = np.sqrt(shares @ (np.diagonal(moments.covariances, 0, 1, 2) if full else moments.covariances))
    # A column that varies only between the classes is the best evidence there is, so it needs a unit too.
    scales = np.where(within > 0, within, np.ptp(moments.means, axis=0))
    varying = np.flatnonzero(scales)
    scales = scales[varying]
    cells = np.ix_(varying, varying) if full else (varying,)
    units = np.outer(scales, scales) if full else scales**2
    standard = np.array([covariance[cells] / units for covariance in moments.covariances])
    matrices, amounts = _shrunk(standard, shares, moments.sizes, kind, shrinkage)
    shape = len(matrices), *moments.covariances.shape[1:]
    covariances, whiteners, peaks = np.zeros(shape), np.zeros(shape), np.empty(len(matrices))
    for place, (matrix, whitener, log_determinant) in enumerate(map(_floored, matrices)):
        covariances[place][cells], whiteners[place][cells] = matrix * units, (whitener.T / scales).T
        peaks[place] = log_peak(log_determinant + 2 * np.log(scales).sum(), len(varying))
    each = np.arange(len(shares)) % len(matrices)  # a shared matrix serves every class
    return Normals(moments.means, whiteners[each], peaks[each]), covariances[each], amounts[each]
