"""Densities from neighbours, against distances from scipy and volumes from geometry."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from vicinal import GaussianBayesClassifier, KNeighborsBayesClassifier, KNeighborsDensity, load, save

V = np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 9]])
SPHERE = 4 / 3 * np.pi


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([KNeighborsDensity(), KNeighborsBayesClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("metric", "parameters", "unit_volume"),
    [
        ("euclidean", {}, SPHERE),
        ("cityblock", {}, 4 / 3),
        ("chebyshev", {}, 8),
        ("minkowski", {"p": 0.5}, 4 / 45),
        ("minkowski", {"p": 2, "w": [1, 4, 9]}, SPHERE / 6),
        ("seuclidean", {"V": [1, 4, 9]}, SPHERE * 6),
        ("mahalanobis", {"VI": np.linalg.inv(V)}, SPHERE * np.linalg.det(V) ** 0.5),
    ],
)
def test_density_is_the_formula(metric, parameters, unit_volume, random):
    X, Q = random.normal(size=(200, 3)), random.normal(size=(20, 3))
    radii = np.sort(cdist(Q, X, metric, **parameters))[:, 6]
    model = KNeighborsDensity(7, metric=metric, metric_params=parameters).fit(X)
    np.testing.assert_allclose(np.exp(model.score_samples(Q)), 6 / (200 * unit_volume * radii**3))


def test_squared_distances_give_the_same_density(random):
    X = random.normal(size=(50, 3))
    scores = [KNeighborsDensity(metric=metric).fit(X).score_samples(X + 1) for metric in ("sqeuclidean", "euclidean")]
    np.testing.assert_allclose(*scores)


def test_uniform_density_is_unbiased(random):
    model = KNeighborsDensity(3).fit(random.uniform(0, 2, (40_000, 2)))
    assert np.exp(model.score_samples(random.uniform(0.1, 1.9, (10_000, 2)))).mean() == pytest.approx(0.25, rel=0.03)


def test_hundreds_of_dimensions(random):
    X, Q = random.normal(size=(50, 800)), random.normal(size=(5, 800))
    log_volumes = 400 * math.log(math.pi) - math.log(math.factorial(400)) + 800 * np.log(np.sort(cdist(Q, X))[:, 4])
    np.testing.assert_allclose(KNeighborsDensity().fit(X).score_samples(Q), np.log(4 / 50) - log_volumes)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimated_metrics_follow_the_units_and_skip_constant_columns(metric, random):
    X, units = random.normal(size=(100, 3)) @ V, np.array([1e-9, 1e12, 3])
    plain, scaled, padded = (
        KNeighborsDensity(metric=metric).fit(rows).score_samples(None)
        for rows in (X, X * units, np.c_[X, np.ones(100)])
    )
    np.testing.assert_allclose(scaled, plain - np.log(units).sum())
    np.testing.assert_allclose(padded, plain)


def test_copies_grow_the_ball_to_the_next_row():
    model = KNeighborsDensity(3).fit([[0]] * 5 + [[2]] * 3 + [[3], [7]])
    np.testing.assert_allclose(np.exp(model.score_samples([[0], [2], [3]])), [5 / 40, 3 / 20, 2 / 20])


def test_none_leaves_each_row_out(random):
    X = random.integers(4, size=(30, 2))
    afresh = [KNeighborsDensity(2).fit(np.delete(X, row, axis=0)).score_samples(X[[row]])[0] for row in range(30)]
    np.testing.assert_allclose(KNeighborsDensity(2).fit(X).score_samples(None), afresh)


def test_classifier_is_the_bayes_rule_on_the_densities(random):
    y, costs = random.integers(3, size=200), random.random((3, 3))
    X, Q = random.normal(size=(200, 2)) + y[:, None], random.normal(size=(50, 2))
    joint = np.transpose([np.sort(cdist(Q, X[y == label]))[:, 3] ** -2 for label in range(3)])
    joint *= [0.6, 0.3, 0.1] / np.bincount(y)
    model = KNeighborsBayesClassifier(4, [0.6, 0.3, 0.1], costs).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(Q), joint / joint.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(model.predict(Q), (joint @ costs).argmin(axis=1))


def test_two_classes_vote_among_2k_minus_1_neighbours(random):
    y = random.integers(2, size=200)
    X, Q = random.normal(size=(200, 2)) + y[:, None], random.normal(size=(100, 2))
    votes = y[cdist(Q, X).argsort()[:, :7]].mean(axis=1)
    np.testing.assert_array_equal(KNeighborsBayesClassifier(4).fit(X, y).predict(Q), votes > 0.5)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_metric_for_each_class_fits_their_shapes(metric, random):
    y = np.arange(1200) % 2
    X = random.normal(size=(1200, 8)) * np.where(y[:, None] == np.arange(8) % 2, 1, 0.4)
    own, common = (
        KNeighborsBayesClassifier(metric=metric, per_class_metric=each).fit(X[:200], y[:200]).score(X[200:], y[200:])
        for each in (True, False)
    )
    assert own > max(common, 0.92)


@pytest.mark.parametrize("options", [{}, {"metric": "mahalanobis", "per_class_metric": True}])
def test_tiny_and_pointlike_classes(options, random):
    X = np.vstack([random.normal(size=(30, 2)), [[9, 9]], [[-9, 9]] * 8])
    y = np.repeat([0, 1, 2], [30, 1, 8])
    model = KNeighborsBayesClassifier(**options).fit(X, y)
    assert np.isfinite(model.log_densities(X)).all()
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsDensity(1), "at least 2"),
        (KNeighborsDensity(9), "n_neighbors is 9, but X has only n_samples = 6"),
        (KNeighborsDensity(metric="cosine"), "'cosine' has no ball volume"),
        (KNeighborsDensity(metric=math.dist), "has no ball volume"),
        (KNeighborsBayesClassifier(1), "at least 2"),
        (KNeighborsBayesClassifier(per_class_metric=True), "needs the metric 'seuclidean' or 'mahalanobis'"),
        (KNeighborsBayesClassifier(priors=[0.5, 0.6]), "must sum to 1"),
    ],
)
def test_bad_options(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(6), np.arange(6) % 2)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (GaussianBayesClassifier(costs=[[0, 1], [5, 0]]), "risk"),
        (KNeighborsBayesClassifier(metric="mahalanobis", per_class_metric=True), "predict_proba"),
        (KNeighborsDensity(), "score_samples"),
    ],
)
def test_saved_models_give_the_same_answers(model, method, random, tmp_path):
    X = random.normal(size=(40, 3))
    save(model.fit(X, ["a", "b"] * 20), tmp_path / "model")
    np.testing.assert_array_equal(getattr(load(tmp_path / "model"), method)(X), getattr(model, method)(X))


def test_rows_at_one_point_are_refused():
    with pytest.raises(ValueError, match="at one point"):
        KNeighborsDensity().fit(np.ones((9, 2)))
