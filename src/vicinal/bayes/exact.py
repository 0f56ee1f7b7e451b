"""The Bayes error of known normal distributions, and bounds on it."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from scipy.stats import qmc

from vicinal.bayes.decision import checked_priors, log_normalised
from vicinal.bayes.normals import checked_parameters, for_each_class, given_normals
from vicinal.estimators.options import check_count
from vicinal.runtime.arrays import Array

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
MOST_LEAN = np.pi / 6  # from the vertical; below π/4, so that terms in s² keep falling
MOST_STEPS = 10_000
SCRAMBLES = 16


@dataclass(frozen=True, eq=False)
class GaussianBayesError:
    """What `gaussian_bayes_error` found.

    Attributes
    ----------
    error : float
        The least error rate that any classifier can have.
    class_errors : ndarray of shape (n_classes,)
        The share of each class that the Bayes rule gets wrong. Weighted by the priors, they sum to `error`.
    standard_error : float
        Of `error`. It is 0 for two classes, where nothing is sampled.
    bhattacharyya_bound, chernoff_bound : float
        Upper bounds on `error`. With more than two classes, sums over all pairs, which can exceed 1.
    """

    error: float
    class_errors: Array
    standard_error: float
    bhattacharyya_bound: float
    chernoff_bound: float


@dataclass
class _LogRatio:
    """Q = ln(π₂p₂ / π₁p₁) for rows of class 1, as Σ(a·z² + b·z) + c with z standard normal."""

    ratios: Array  # of class 1's variances to class 2's, along the axes that they share
    squared_gaps: Array  # between the means along those axes, in class 2's variances
    log_odds: float

    @staticmethod
    def of(means: Array, covariances: Array, priors: Any = (1, 1)) -> _LogRatio:
        first, second = for_each_class(np.linalg.cholesky(covariances), 2)
        axes, spreads, _ = np.linalg.svd(solve_triangular(second, first, lower=True))
        gaps = solve_triangular(second, means[0] - means[1], lower=True) @ axes
        return _LogRatio(spreads**2, gaps**2, np.log(priors[1]) - np.log(priors[0]))

    def cumulant(self, s: Any, reach: float = 0) -> Any:
        """ln E[exp(sQ)] for real or complex s of about the size `reach`."""
        ratios, gaps, s = self.ratios, self.squared_gaps, np.asarray(s)[..., None]
        blends = 1 + s * (ratios - 1)
        # Far out, a mean's term is nearly linear in s. Its slope joins the others first, as they can cancel.
        far = reach * np.abs(ratios - 1) > 4 * np.maximum(ratios, 1)
        slopes = np.divide(gaps, ratios - 1, out=np.zeros_like(gaps), where=far)
        terms = np.where(far, -slopes * ratios, gaps * (s - 1)) * s / blends - np.log(blends)
        return s[..., 0] * (self.log_odds + (np.log(ratios) + slopes).sum() / 2) + terms.sum(axis=-1) / 2

    def least(self, extra: Any = lambda s: 0) -> Any:
        return minimize_scalar(lambda s: self.cumulant(s) + extra(s), bounds=(0, 1), options={"xatol": 1e-10})

    def mistakes(self) -> Array:
        """P(Q > 0) and E[exp(Q); Q < 0]: each class's share of the error, divided by π₁.

        Both are integrals of exp(cumulant) from the real axis up to infinity. Going straight up, that oscillates
        and in few dimensions barely decays. All singularities are real, so the path may lean downhill instead.
        """
        s = complex(self.least(lambda s: -np.log(s * (1 - s))).x)
        start, totals, lean = self.cumulant(s).real, np.zeros(2), 0.0
        if start < -750:
            return totals
        for _ in range(MOST_STEPS):
            room = min(abs(s), abs(1 - s))
            before, here, after = self.cumulant(s + 1j * room * np.array([-0.01, 0, 0.01]), abs(s))
            if here.real < start - 36 or room > 1e40:  # only equal distributions get that far
                return totals * np.exp(start) / np.pi
            slope, bend = (after - before) / (0.02j * room), (after - 2 * here + before) / (0.01 * room) ** 2
            if s.imag and abs(slope) * room > 1e-3:
                lean = np.clip(np.angle(1j * slope.conjugate()), -MOST_LEAN, MOST_LEAN)
            step = 1j * np.exp(1j * lean) / max(2.5 / room, abs(slope) / 3, abs(bend) ** 0.5)
            points = s + step * (NODES + 1) / 2
            heights = np.exp(self.cumulant(points, abs(s)) - start) * NODE_WEIGHTS * step / 2
            totals += (heights / [points, 1 - points]).sum(axis=1).imag
            s += step
        raise ArithmeticError("The integral for the Bayes error did not converge")


def _chosen(covariances: Array, classes: Any) -> Array:
    """One matrix for all classes stays one."""
    return covariances if len(covariances) == 1 else covariances[classes]


def _bounds(means: Array, covariances: Array, priors: Array) -> tuple[float, float]:
    """Bhattacharyya's and Chernoff's, summed over all pairs of classes."""
    bhattacharyya = chernoff = 0.0
    for pair in map(list, combinations(range(len(priors)), 2)):
        first, second = priors[pair]
        ratio = _LogRatio.of(means[pair], _chosen(covariances, pair), priors[pair])
        halfway = ratio.cumulant(0.5)
        bhattacharyya += first * np.exp(halfway)
        chernoff += min(first * np.exp(min(ratio.least().fun, halfway)), first, second)
    return float(bhattacharyya), float(chernoff)


def _sampled_mistakes(means: Array, covariances: Array, priors: Array, points: int, random_state: Any) -> Array:
    """For each scramble, each class's share of the error. Posteriors, not counts, keep the integrand smooth."""
    normals = given_normals(means, covariances)
    factors = for_each_class(np.linalg.cholesky(covariances), len(means))
    random = np.random.default_rng(random_state)
    mistakes = np.zeros((SCRAMBLES, len(means)))
    for own in mistakes:
        sobol = qmc.Sobol(means.shape[1], rng=random)
        standard = ndtri(sobol.random_base2((points - 1).bit_length()) + 0.5**sobol.bits / 2)  # never exactly 0
        for mean, factor, prior in zip(means, factors, priors, strict=True):
            scores = normals.scores(mean + standard @ factor.T, None) + np.log(priors)
            posteriors = np.exp(log_normalised(scores))
            posteriors[np.arange(len(scores)), scores.argmax(axis=1)] = 0
            own += prior * posteriors.mean(axis=0)
    return mistakes


def gaussian_bayes_error(
    means: ArrayLike,
    covariances: ArrayLike,
    priors: ArrayLike | None = None,
    *,
    n_points: int = 2**13,
    random_state: Any = 0,
) -> GaussianBayesError:
    """The least error rate that any classifier can have on normally distributed classes.

    For two classes it is within 1e-9. For more it is averaged over scrambled Sobol points.

    Parameters
    ----------
    means : array-like of shape (n_classes, n_features)
        In one dimension, the means and variances may be plain numbers.
    covariances : array-like of shape (n_classes, n_features, n_features) or (n_features, n_features)
        Positive definite: one for each class, or one for all.
    priors : array-like of shape (n_classes,), optional
        By default equal.
    n_points : int, default=8192
        Sobol points for each class in each of 16 scrambles, rounded up to a power of two.
    random_state : int, numpy.random.Generator or None, default=0

    Returns
    -------
    GaussianBayesError

    Examples
    --------
    >>> from vicinal import gaussian_bayes_error
    >>> round(gaussian_bayes_error([0, 2], [1, 1]).error, 6)
    0.158655
    """
    check_count("n_points", n_points)
    centres, matrices = checked_parameters(means, covariances)
    all_priors = checked_priors(priors, np.ones(len(centres)))
    possible = all_priors > 0  # the other classes are never chosen, and add nothing to the error
    centres = centres[possible]
    matrices = _chosen(matrices, possible)
    shares = all_priors[possible]
    mistakes, standard_error = np.zeros(1), 0.0
    if len(shares) == 2:
        mistakes = np.clip(shares[0] * _LogRatio.of(centres, matrices, shares).mistakes(), 0, shares)
    elif len(shares) > 2:
        samples = _sampled_mistakes(centres, matrices, shares, int(n_points), random_state)
        mistakes, standard_error = samples.mean(axis=0), samples.sum(axis=1).std(ddof=1) / SCRAMBLES**0.5
    class_errors = np.ones(len(possible))
    class_errors[possible] = mistakes / shares
    bounds = _bounds(centres, matrices, shares)
    return GaussianBayesError(float(mistakes.sum()), class_errors, float(standard_error), *bounds)


def bhattacharyya_distance(
    mean_a: ArrayLike, covariance_a: ArrayLike, mean_b: ArrayLike, covariance_b: ArrayLike
) -> float:
    """−ln ∫√(p·q) for two normal distributions. In one dimension, the arguments may be plain numbers.

    Examples
    --------
    >>> from vicinal import bhattacharyya_distance
    >>> bhattacharyya_distance(0, 1, 2, 1)
    0.5
    """
    means, covariances = checked_parameters([mean_a, mean_b], [covariance_a, covariance_b])  # type: ignore[arg-type]
    if np.ndim(covariance_a) == 1 and means.shape[1] > 1:  # two rows of two variances would pass for one matrix
        raise ValueError("The covariances must be matrices. For independent columns, pass numpy.diag(variances)")
    return max(0.0, -float(_LogRatio.of(means, covariances).cumulant(0.5)))
