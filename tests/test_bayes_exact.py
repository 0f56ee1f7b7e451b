"""`gaussian_bayes_error` against reference values, closed forms and quadrature."""

from itertools import pairwise, product

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.stats import chi2, ncx2, norm

from vicinal import bhattacharyya_distance, gaussian_bayes_error

A = np.full(20, 2 / 20**0.5)
# Means, variances, the error and the two bounds.
REFERENCE = {
    "I-I": ([np.zeros(8), 2.56 * np.eye(8)[0]], [1, 1], 0.1002725680, 0.220392, 0.220392),
    "I-4I": (np.zeros((2, 8)), [1, 4], 0.0900132715, 0.204800, 0.196037),
    "I-Lambda": (
        [np.zeros(8), [3.86, 3.10, 0.84, 0.84, 1.64, 1.08, 0.26, 0.01]],
        [1, [8.41, 12.06, 0.12, 0.22, 1.49, 1.77, 0.35, 2.73]],
        0.0180063007,
        0.047427,
        0.045685,
    ),
    "twonorm": ([A, -A], [1, 1], 0.0227501319, 0.067668, 0.067668),
    "ringnorm": ([0 * A, A / 2], [4, 1], 0.0149654091, 0.051069, 0.045557),
    "Duda-Hart-Stork": ([[3, 6], [3, -2]], [[0.5, 2], 2], 0.0020731623, 0.008191, 0.008190),
}


def errors_on_a_line(gap, variance, log_odds):
    """For N(0, 1) against N(gap, variance), from the points where the weighted densities cross."""
    log_ratio = np.polynomial.Polynomial(
        [log_odds - (gap**2 / variance + np.log(variance)) / 2, gap / variance, (1 - 1 / variance) / 2]
    )
    c, b, a = log_ratio.coef
    far = -(b + np.copysign(np.sqrt(max(b * b - 4 * a * c, 0)), b)) / 2
    crossings = [] if b * b <= 4 * a * c else [far / a, c / far] if a else [-c / b]
    errors = np.zeros(2)
    for low, high in pairwise([-1e40, *sorted(crossings), 1e40]):
        loser = int(log_ratio((low + high) / 2 + (not crossings) * 1e9) < 0)
        errors[loser] += np.diff(norm.cdf([low, high], gap * loser, variance ** (loser / 2)))[0]
    return errors


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_table_in_any_coordinates(name, random):
    means, variances, error, *bounds = REFERENCE[name]
    width = len(means[0])
    covariances = np.array([np.eye(width) * own for own in variances])
    for mixing in np.eye(width), random.normal(size=(width, width)) * 10 ** random.uniform(-6, 6, width):
        found = gaussian_bayes_error(means @ mixing, mixing.T @ covariances @ mixing)
        assert found.error == pytest.approx(error, abs=1e-10)
        assert [found.bhattacharyya_bound, found.chernoff_bound] == pytest.approx(bounds, abs=1e-6)
        assert found.standard_error == 0


def test_one_dimension():
    for gap, variance, prior in product([0, 1e-5, 0.3, 2, 12], [1e-8, 0.3, 1, 1 + 1e-6, 4, 1e6], [1e-4, 0.4, 0.5]):
        if (gap, variance) != (0, 1):
            found = gaussian_bayes_error([0, gap], [1, variance], [prior, 1 - prior])
            expected = errors_on_a_line(gap, variance, np.log(1 / prior - 1))
            assert found.error == pytest.approx(expected @ [prior, 1 - prior], abs=1e-11)
            assert found.class_errors == pytest.approx(expected, abs=1e-9)


def test_densities_that_just_touch():
    assert gaussian_bayes_error([0, 0], [1, 4], [1 / 3, 2 / 3]).error == pytest.approx(1 / 3, abs=1e-11)


@pytest.mark.parametrize("variances", [(0.2, 5), (1 + 1e-7, 30), (0.999, 1e-3), (2, 1)])
def test_two_dimensions(variances):
    def error_along_the_second_axis(x):
        weights = np.array([0.3 * norm.pdf(x), 0.7 * norm.pdf(x, 1, variances[0] ** 0.5)])
        return weights @ errors_on_a_line(0.5, variances[1], np.log(weights[1] / weights[0]))

    expected = quad(error_along_the_second_axis, -8, 9, epsabs=1e-10, epsrel=0, limit=200)[0]
    found = gaussian_bayes_error([[0, 0], [1, 0.5]], [np.eye(2), np.diag(variances)], [0.3, 0.7])
    assert found.error == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("width", "variance", "gap"), [(2, 9, 0), (3, 2, 1), (50, 1.5, 2), (300, 1.1, 0), (40, 50, 0)])
def test_spheres_follow_the_chi_squared_law(width, variance, gap):
    centre = gap / (variance - 1)
    squared_radius = (width * np.log(variance) + gap * centre) * variance / (variance - 1)
    first, second = (
        ncx2(width, shift) if gap else chi2(width) for shift in (centre**2, (centre + gap) ** 2 / variance)
    )
    found = gaussian_bayes_error(np.outer([0, gap], np.eye(width)[0]), [np.eye(width), variance * np.eye(width)])
    np.testing.assert_allclose(
        found.class_errors, [first.sf(squared_radius), second.cdf(squared_radius / variance)], 1e-8
    )


@pytest.mark.parametrize("priors", [[0.5, 0.5], [0.9, 0.1], [1, 0]])
def test_equal_classes_leave_only_the_priors(priors, random):
    mixing = random.normal(size=(5, 5))
    found = gaussian_bayes_error(np.ones((2, 5)), mixing @ mixing.T, priors)
    assert [found.error, found.chernoff_bound] == pytest.approx([min(priors)] * 2, abs=1e-9)


def test_distant_classes():
    assert gaussian_bayes_error([0, 40], 1).error == pytest.approx(norm.sf(20), rel=1e-9, abs=0)
    assert gaussian_bayes_error([0, 1e9], [1, 2]).error == 0


def test_bounds_with_unequal_priors():
    def overlap(s):
        return quad(lambda x: (0.8 * norm.pdf(x)) ** (1 - s) * (0.2 * norm.pdf(x, 3, 2)) ** s, -25, 25)[0]

    found = gaussian_bayes_error([0, 3], [1, 4], [0.8, 0.2])
    assert found.bhattacharyya_bound == pytest.approx(overlap(0.5))
    assert found.chernoff_bound == pytest.approx(minimize_scalar(overlap, bounds=(0, 1)).fun)
    assert bhattacharyya_distance(0, 1, 3, 4) == pytest.approx(-np.log(overlap(0.5) / 0.4))
    assert found.error < found.chernoff_bound < found.bhattacharyya_bound


def test_many_classes(random):
    priors, means = np.array([0.5, 0.3, 0.2]), np.array([0, 2, 5])
    cuts = (means[1:] + means[:-1]) / 2 + np.log(priors[:-1] / priors[1:]) / np.diff(means)
    expected = norm.cdf(np.r_[-np.inf, cuts] - means) + norm.sf(np.r_[cuts, np.inf] - means)
    mixing = random.normal(size=(4, 4))
    found = gaussian_bayes_error(np.outer(means, mixing[0]), mixing.T @ mixing, priors)
    assert abs(found.error - priors @ expected) < 4 * found.standard_error < 1e-3
    assert found.class_errors == pytest.approx(expected, abs=2e-3)
    assert found.error < found.chernoff_bound <= found.bhattacharyya_bound


def test_a_class_of_prior_zero_is_always_missed():
    found = gaussian_bayes_error([0, 9, 2], 1, [0.5, 0, 0.5])
    assert found.class_errors == pytest.approx([norm.sf(1), 1, norm.sf(1)], abs=1e-12)


def test_bad_input():
    with pytest.raises(ValueError, match="must sum to 1"):
        gaussian_bayes_error([0, 1], 1, [1, 1])
    with pytest.raises(ValueError, match="class 1 is not positive definite"):
        gaussian_bayes_error([0, 1], [1, 0])
    with pytest.raises(ValueError, match="must be matrices"):
        bhattacharyya_distance([0, 0], [2, 1], [1, 1], [1, 2])
