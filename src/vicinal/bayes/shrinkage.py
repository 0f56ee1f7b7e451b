"""How far to shrink covariances towards a target: as given, or by the likeliest inverse-Wishart prior."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from vicinal.runtime.arrays import Array

LEAST_VARIANCE = 1e-10  # in any direction, with the columns' pooled variances as the unit
PRIOR_ROWS = np.logspace(-6, 7, 131)  # the strengths of shrinkage to choose from


def _prior_freedoms(dimensions: int, full: bool) -> Array:
    return PRIOR_ROWS + (dimensions + 1 if full else 2)


@lru_cache(256)  # classes of one size have the same, and it is most of the work
def _log_gamma_ratios(dimensions: int, freedom: float, full: bool) -> Array:
    halves = _prior_freedoms(dimensions, full) / 2
    if not full:
        return dimensions * (gammaln(halves + freedom / 2) - gammaln(halves))
    halves = halves[:, None] - np.arange(dimensions) / 2
    return (gammaln(halves + freedom / 2) - gammaln(halves)).sum(axis=1)


def _log_evidence(ratios: Array, dimensions: int, size: float, freedom: float, full: bool) -> Array:
    """The log likelihood of a scatter of `size` rows under a prior about the target, worth each of PRIOR_ROWS."""
    varying = ratios[ratios > LEAST_VARIANCE]
    if not full or len(varying) < min(dimensions, int(freedom)):
        dimensions = len(varying)  # zeros that a lack of rows does not explain come from copied or constant columns
    log_growth = np.log1p(size * varying / PRIOR_ROWS[:, None]).sum(axis=1)
    log_determinants = (_prior_freedoms(dimensions, full) + freedom) * log_growth
    log_determinants += freedom * dimensions * np.log(PRIOR_ROWS)
    return _log_gamma_ratios(dimensions, freedom, full) - log_determinants / 2


def shrinkage_amounts(
    shrinkage: float | str, all_ratios: Iterable[Array], dimensions: int, sizes: Array, freedoms: Array, full: bool
) -> Array:
    """For each covariance, from 0 to 1. "auto" takes one prior for them all, and only it reads `all_ratios`.

    A covariance's ratios are its eigenvalues in units of the target. Zeros may be left out.
    """
    if not isinstance(shrinkage, str):
        return np.full(len(sizes), float(shrinkage))
    evidence = np.zeros(len(PRIOR_ROWS))
    for ratios, size, freedom in zip(all_ratios, sizes, freedoms, strict=True):
        evidence += _log_evidence(ratios, dimensions, size, freedom, full)
    prior_rows = PRIOR_ROWS[evidence.argmax()]
    return prior_rows / (prior_rows + freedoms)
