"""Kernel densities, against sums in NumPy, integrals over grids, and SciPy."""

import math

import numpy as np
import pytest
import sklearn.neighbors
from density_cases import LOG_KERNELS, check_density_case, log_mean_kernel
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import simpson
from scipy.spatial.distance import cdist

import vicinal
from vicinal import KernelDensity
from vicinal.index.volumes import Ball

METRICS = [
    ("euclidean", {}),
    ("manhattan", {}),
    ("sqeuclidean", {}),
    ("seuclidean", {"V": np.array([0.3, 2])}),
    ("mahalanobis", {"V": np.array([[1, 0.6], [0.6, 0.8]])}),
    ("mahalanobis", {"VI": np.array([[1, 0.6], [0.6, 2]])}),
    ("minkowski", {"p": 3, "w": np.array([0.5, 4])}),
    ("haversine", {}),
]


def test_sums_and_tolerances_on_awkward_data():
    for seed in range(40):
        check_density_case(seed, ["brute", "kd_tree"])


def test_far_tails():
    x = np.array([50, 1e3, 1e5, 1e100])
    found = KernelDensity().fit([[0], [0], [-1]]).score_samples(x[:, None])
    assert_allclose(found, np.logaddexp(np.log(2) + stats.norm.logpdf(x), stats.norm.logpdf(x + 1)) - np.log(3), 1e-15)


def test_a_heavy_row_far_beyond_light_ones():
    X, weights = np.array([[0.0], [1], [30]]), np.array([1e-250, 1e-240, 1])
    found = KernelDensity().fit(X, sample_weight=weights).score_samples([[-5], [0]])
    assert_allclose(found, log_mean_kernel(cdist([[-5], [0]], X), "gaussian", 1, weights) + stats.norm.logpdf(0), 1e-14)


@pytest.mark.parametrize(("metric", "parameters"), METRICS)
def test_it_integrates_to_one_and_samples_follow_it(metric, parameters):
    is_globe = metric == "haversine"
    edges = [np.linspace(-half, half, 321) for half in ((np.pi / 2, np.pi) if is_globe else (4, 4))]
    grid = np.stack(np.meshgrid(*((line[1:] + line[:-1]) / 2 for line in edges), indexing="ij"), -1).reshape(-1, 2)
    areas = np.diff(edges[0])[0] * np.diff(edges[1])[0] * (np.cos(grid[:, 0]) if is_globe else 1)
    for kernel in LOG_KERNELS:
        bandwidth = {"gaussian": 0.4, "exponential": 0.2}.get(kernel, 1.5) * (2.5 if is_globe else 1)
        model = KernelDensity(
            kernel=kernel, bandwidth=bandwidth, metric=metric, metric_params=parameters, algorithm="brute"
        )
        model.fit([[0.11, -0.23], [1.02, 0.57], [0, 3]], sample_weight=[1, 3, 0])
        masses = np.exp(model.score_samples(grid)) * areas
        assert masses.sum() == pytest.approx(1, abs=0.01 if kernel == "tophat" else 5e-4), kernel
        counts = np.histogram2d(*model.sample(20_000, 0).T, [line[::32] for line in edges])[0]
        expected = 20_000 * masses.reshape(10, 32, 10, 32).sum(axis=(1, 3))
        assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 0.02 * expected + 4).all(), kernel


@pytest.mark.parametrize("width", [1, 2, 7, 60])
def test_normalisation_in_any_dimension(width):
    for kernel in LOG_KERNELS:
        far = {"gaussian": 16, "exponential": 140}.get(kernel, 1 - 1e-12)
        radii = np.linspace(0, far, 20_001)
        model = KernelDensity(kernel=kernel).fit(np.zeros((1, width)))
        surfaces = 2 * np.pi ** (width / 2) / math.gamma(width / 2) * radii ** (width - 1)
        densities = np.exp(model.score_samples(np.outer(radii, np.eye(width)[0])))
        assert simpson(densities * surfaces, x=radii) == pytest.approx(1, abs=1e-8), kernel


def test_the_ball_of_a_standardised_singular_covariance(random):
    X = random.normal(size=(50, 2)) @ [[1, 0, 100], [0, 1, 100]]
    parameters = {"V": np.cov(X.T), "standardize": True}
    steps = np.vstack([np.eye(3), *(np.eye(3)[:, None] + np.eye(3))])
    squares = vicinal.pairwise_distances(steps, np.zeros((1, 3)), "mahalanobis", parameters)[:, 0] ** 2
    form = (squares[3:].reshape(3, 3) - squares[:3] - squares[:3, None]) / 2
    area = np.pi / np.sqrt(np.linalg.eigvalsh(form)[1:].prod())
    assert Ball.of("mahalanobis", parameters, 3).log_unit_volume == pytest.approx(np.log(area))


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
def test_samples_are_scikit_learns(random, kernel):
    X, weights = random.normal(size=(30, 3)), random.random(30)
    ours, theirs = (
        kind(kernel=kernel).fit(X, None, weights) for kind in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    assert_allclose(ours.sample(50, 1), theirs.sample(50, 1), atol=1e-6)
    assert ours.sample(0).shape == (0, 3)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_of_thumb(random, rule):
    X, weights = random.normal(size=(200, 3)), random.random(200)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    usual = sklearn.neighbors.KernelDensity(bandwidth=rule).fit(X).bandwidth_
    assert KernelDensity(bandwidth=rule).fit(1e6 * X + 1e9).bandwidth_ == pytest.approx(1e6 * usual)
    assert KernelDensity(bandwidth=rule, kernel="tophat").fit(X).bandwidth_ == pytest.approx(usual * 5**0.5)
    factor = stats.gaussian_kde(X[:, 0], rule, weights).factor
    spread = np.cov(X[:, 0], aweights=weights, ddof=0) ** 0.5
    assert KernelDensity(bandwidth=rule).fit(X[:, :1], None, weights).bandwidth_ == pytest.approx(factor * spread)


def likeliest(X, kernel, counts):
    table = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    tried = np.geomspace(0.03, 5, 150)
    scores = [counts @ (log_mean_kernel(table, kernel, h, counts) - X.shape[1] * np.log(h)) for h in tried]
    return tried[np.argmax(scores)]


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov"])
def test_auto_is_likeliest_and_survives_copies(random, kernel):
    X, counts = random.normal(size=(150, 2)), random.integers(1, 5, 150)
    model = KernelDensity(bandwidth="auto", kernel=kernel)
    assert model.fit(X).bandwidth_ == pytest.approx(likeliest(X, kernel, np.ones(150)), rel=0.03)
    chosen = model.fit(X.repeat(counts, axis=0)).bandwidth_
    assert chosen == pytest.approx(likeliest(X, kernel, counts), rel=0.03)
    assert model.fit(X * 1e-100, sample_weight=counts).bandwidth_ == pytest.approx(chosen * 1e-100, 1e-6, 0)


def test_auto_from_some_rows_is_near_that_from_all(random, monkeypatch):
    X = random.standard_t(3, (3000, 2))
    from_all = KernelDensity(bandwidth="auto").fit(X).bandwidth_
    monkeypatch.setattr("vicinal.estimators.density.bandwidths.MOST_LEFT_OUT", 1000)
    assert from_all == pytest.approx(KernelDensity(bandwidth="auto").fit(X).bandwidth_, rel=0.03)


def test_a_trees_density_is_the_sum(random):
    X, weights = random.normal(size=(900, 2)), random.random(900)
    tree = vicinal.KDTree(X, sample_weight=weights)
    expected = stats.multivariate_normal(np.zeros(2), 0.09).pdf(X[:9, None] - X) @ weights
    assert_allclose(tree.kernel_density(X[:9], 0.3), expected, 1e-8)
    assert_allclose(tree.kernel_density(X[:9], 0.3, rtol=0, return_log=True), np.log(expected), atol=1e-10)
    assert tree.sum_weight == weights.sum()


def test_it_is_saved(random, tmp_path):
    X = random.normal(size=(80, 2))
    model = KernelDensity(bandwidth="scott", kernel="cosine").fit(X, sample_weight=random.random(80))
    vicinal.save(model, tmp_path / "model")
    assert_array_equal(vicinal.load(tmp_path / "model").score_samples(X), model.score_samples(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "positive number"),
        ({"bandwidth": np.nan}, "positive number"),
        ({"bandwidth": "wide"}, "bandwidth must be one of"),
        ({"bandwidth": "auto"}, "at one point"),
        ({"kernel": "box"}, "kernel must be one of"),
        ({"rtol": -1}, "rtol"),
        ({"metric": "cosine"}, "no density"),
        ({"metric": "seuclidean"}, "sees no direction"),
        ({"metric_params": {"boxsize": 3}}, "periodic"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**options).fit(np.ones((4, 2)))
