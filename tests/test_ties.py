"""Rows that tie with the k-th share the remaining places, so that the order of the rows decides nothing."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import vicinal
from vicinal import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor, KNeighborsRegressorCV


def portions(table, k):
    """Each row's part of a place, for each query."""
    last = np.sort(table, axis=1)[:, k - 1 : k]
    nearer, tied = table < last, table == last
    return nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)


def coarse(random):
    count, width = random.choice([30, 300, 2500]), random.choice([1, 2, 6])
    X = random.integers(random.integers(2, 6), size=(count + 20, width)).astype(float)
    return X[:count], X[count:] + random.choice([0, 0.5])


@pytest.mark.parametrize("seed", range(40))
def test_votes_and_averages_against_the_definition(seed):
    random = np.random.default_rng(seed)
    X, Q = coarse(random)
    k, y = int(random.choice([1, 2, 5, 12])), random.integers(3, size=(len(X), 2))
    weights = random.choice([0, 0.3, 1, 1, 2], len(X)) if seed % 2 else np.ones(len(X))
    is_left_out = seed % 3 == 0
    table = cdist(X if is_left_out else Q, X)
    table[:, weights == 0] = np.inf
    if is_left_out:
        np.fill_diagonal(table, np.inf)
    votes = portions(table, k) * weights
    votes /= votes.sum(axis=1, keepdims=True)
    form = sparse.csr_array if seed % 5 == 0 else np.asarray
    queries = None if is_left_out else form(Q)
    classifier = KNeighborsClassifier(k).fit(form(X), y, weights)
    for shares, winners, labels in zip(
        classifier.predict_proba(queries), classifier.predict(queries).T, y.T, strict=True
    ):
        assert_allclose(shares, votes @ np.eye(3)[labels], atol=1e-12)
        assert_array_equal(shares.argmax(axis=1), winners)
    targets = y + random.normal(size=y.shape)
    regressor = KNeighborsRegressor(k).fit(form(X), targets, weights)
    assert_allclose(regressor.predict(queries), votes @ targets, atol=1e-12)
    why = regressor.explain(queries)
    assert_allclose(why.shares, np.take_along_axis(votes, why.rows, axis=1), atol=1e-12)
    assert_allclose(why.shares.sum(axis=1), 1)
    assert regressor.kneighbors(queries)[1].shape[1] == k


@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian", lambda table: table * 0 + [4, 3, 2, 1]])
def test_the_order_of_the_rows_changes_no_prediction(random, weights):
    for _ in range(10):
        X, Q = coarse(random)
        y, order = random.integers(3, size=len(X)), random.permutation(len(X))
        one, other = (KNeighborsClassifier(4, weights=weights).fit(X[rows], y[rows]) for rows in (np.argsort(y), order))
        assert_allclose(one.predict_proba(Q), other.predict_proba(Q), atol=1e-12)
        assert_array_equal(one.predict(Q), other.predict(Q))


@pytest.mark.parametrize("group_count", [None, 3, 100])
def test_choosing_k_among_ties(random, group_count):
    X, y = random.integers(4, size=(600, 2)).astype(float), random.normal(size=600)
    groups = np.arange(600) if group_count is None else random.integers(group_count, size=600)
    table = np.where(groups[:, None] == groups, np.inf, cdist(X, X))
    model = KNeighborsRegressorCV(60, scoring="neg_mean_absolute_error").fit(X, y, groups)
    expected = [-np.abs(portions(table, k) @ y / k - y).mean() for k in range(1, 61)]
    assert_allclose(model.cv_results_["mean_test_score"], expected)
    labels, order = y > 0, random.permutation(600)
    scores = [
        KNeighborsClassifierCV().fit(X[rows], labels[rows], groups[rows]).cv_results_ for rows in (order, y.argsort())
    ]
    assert_allclose(scores[0]["mean_test_score"], scores[1]["mean_test_score"])


def test_a_huge_target_leaves_no_rounding_in_its_own_prediction():
    y = np.r_[1e30, np.ones(99)]
    assert KNeighborsRegressor().fit(np.zeros((100, 1)), y).predict(None)[0] == pytest.approx(1)


def test_many_rows_with_a_dozen_values_stay_small(random):
    X = random.integers(12, size=(300_000, 1)).astype(float)
    y = random.random(len(X)) < X[:, 0] / 12
    model, Q = KNeighborsClassifier().fit(X, y), X[:50_000] + random.uniform(-0.4, 0.4, (50_000, 1))
    model.predict(Q[:5])
    tracemalloc.start()
    shares = model.predict_proba(Q)[:, 1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    cells = X[:, 0].astype(int)
    assert_allclose(shares, (np.bincount(cells, y) / np.bincount(cells))[cells[:50_000]])
    assert peak < 100e6


def test_the_bayes_estimate_is_the_same_in_any_order(random):
    X = random.integers(3, size=(400, 2))
    y = random.random(400) < 0.2 + 0.3 * X[:, 0]
    order = np.argsort(y)
    assert str(vicinal.estimate_bayes_error(X, y)) == str(vicinal.estimate_bayes_error(X[order], y[order]))


def test_a_table_model_gives_the_share_of_a_sorted_table():
    table = {"kind": ["p"] * 100 + ["q"] * 100, "y": ["yes"] * 24 + ["no"] * 76 + ["yes"] * 60 + ["no"] * 40}
    predicted = vicinal.fit_table(table, "y", k=5).predict({"kind": ["p", "q"]})
    assert_allclose(predicted["probability_yes"], [0.24, 0.6], atol=0.02)
