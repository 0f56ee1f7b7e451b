"""`estimate_bayes_error` on problems whose answer is known, and on data that invites leaks."""

import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm, special_ortho_group

from vicinal import estimate_bayes_error
from vicinal.bayes import model_selection
from vicinal.bayes.feature_selection import discriminant_directions, informative_columns


def shifted(random, count, width=2):
    """Two classes with a Bayes error of Φ(−1)."""
    y = random.integers(2, size=count)
    return random.normal(size=(count, width)) + 2 * np.outer(y, np.eye(width)[0]), y


def test_gaussian_classes_in_any_coordinates(random):
    X, y = shifted(random, 2000, 6)
    X = X @ special_ortho_group.rvs(6, random_state=random) * [1e-200, 1e200, 1, 1, 1e-3, 50]
    found = estimate_bayes_error(np.c_[X, X[:, 2], np.ones(2000)], np.array(["no", "yes"])[y])
    assert found.low < norm.sf(1) < found.high < found.low + 0.045
    assert found.estimate == pytest.approx(norm.sf(1), abs=0.015)
    assert found.trusted
    assert str(found).startswith(f"Bayes error: about {found.estimate:.1%}")


@pytest.mark.slow
def test_checkerboard_among_noise(random):
    X = random.uniform(0, 4, (2000, 8))
    y = (X[:, :2].astype(int).sum(axis=1) + (random.random(2000) < 0.1)) % 2
    found = estimate_bayes_error(X, y)
    assert found.estimate == pytest.approx(0.1, abs=0.03)
    assert found.high > 0.1
    assert found.cover_hart[0] > 0.3
    assert "still falling" in str(found)


@pytest.mark.slow
def test_finding_nothing_is_cautioned_but_a_weak_link_is_not(random):
    X = random.normal(size=(1000, 10))
    parity = estimate_bayes_error(X, X[:, :7].prod(axis=1) > 0)
    assert parity.estimate > 0.4
    assert "no model found a clear link" in str(parity)
    rare = random.random(1000) < 0.1  # so rare that the Bayes rule hardly ever picks it
    weak = estimate_bayes_error(X + 0.8 * np.outer(rare, np.eye(10)[0]), rare)
    assert weak.estimate == pytest.approx(0.1, abs=0.02)
    assert weak.trusted


@pytest.mark.parametrize("filler", [1e20, -np.finfo(float).max])
def test_a_far_value_does_not_hide_its_column(filler, random):
    X, y = shifted(random, 1000)
    X[:3, 0] = filler
    found = estimate_bayes_error(X, y)
    assert found.low < norm.sf(1) < found.high < 0.21


def test_selected_models_go_on_to_learn_from_all_rows(random, monkeypatch):
    monkeypatch.setattr(model_selection, "SELECTION_ROWS", 500)
    found = estimate_bayes_error(*shifted(random, 20_000))
    assert found.low < norm.sf(1) < found.high < found.low + 0.015


def test_nearest_neighbour_bounds(random):
    X, y = shifted(random, 90)
    y[:20] = 2
    error = np.mean(y[cdist(X, X, "seuclidean").argsort()[:, 1]] != y)
    found = estimate_bayes_error(X, y)
    assert found.cover_hart == pytest.approx([2 / 3 * (1 - np.sqrt(1 - 1.5 * error)), error])
    assert "only 90 independent rows" in str(found)
    assert not found.trusted


@pytest.mark.parametrize("jitter", [0, 1e-6])
def test_copies_and_groups_do_not_leak(jitter, random):
    groups = np.arange(120).repeat(4)
    X = random.normal(size=(120, 3))[groups] + jitter * random.normal(size=(480, 3))
    found = estimate_bayes_error(X, random.integers(2, size=120)[groups], groups if jitter else None)
    assert min(found.held_out_error, found.nearest_neighbor_error) > 0.35
    assert found.high - found.held_out_error > 0.08  # as wide as for 120 rows, not 480


def test_few_distinct_rows_with_mixed_labels(random):
    X = random.integers(2, size=(3000, 3))
    y = (X.sum(axis=1) + (random.random(3000) < 0.1)) % 2
    found = estimate_bayes_error(X, y)
    assert found.low < 0.1 < found.high < 0.13


def test_separate_classes_and_a_lone_row(random):
    X, y = shifted(random, 400)
    X[:, 0] += 50 * y
    y[0] = 2
    found = estimate_bayes_error(X, y)
    assert 0 <= found.low <= found.estimate <= found.high < 0.02
    assert "class 2 has only 1 independent" in str(found)


def test_the_seed_alone_decides(random):
    X, y = shifted(random, 60)
    before = X.copy()
    one, two, other = (estimate_bayes_error(X, y, None, seed, n_jobs=jobs) for seed, jobs in [(1, 1), (1, 2), (2, 1)])
    assert astuple(one) == astuple(two) != astuple(other)
    np.testing.assert_array_equal(X, before)


def test_feature_selection_finds_what_no_single_column_shows(random):
    X = random.normal(size=(2000, 10))
    y = (X[:, 2] * X[:, 7] > 0).astype(int)
    np.testing.assert_array_equal(informative_columns(X, y), [2, 7])
    directions = discriminant_directions(X, y, random)
    assert directions.shape == (10, 2)
    assert np.abs(np.delete(directions, [2, 7], axis=0)).max() < 0.15


def test_directions_of_many_small_classes(random):
    y = np.arange(1600) % 200
    X = random.normal(size=(1600, 150))
    X[:, 3] += 3 * random.normal(size=200)[y]
    tracemalloc.start()
    directions = discriminant_directions((X - X.mean(axis=0)) / X.std(axis=0), y, random)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(directions).argmax(axis=0).tolist() == [3]
    assert peak < 20e6  # a matrix for each class takes 36 MB


def test_far_more_columns_than_rows(random):
    X, y = shifted(random, 50, 2000)
    X[:, 0] += 6 * y
    assert estimate_bayes_error(X, y).estimate < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(20), [1] * 20), "only one class"),
        ((np.eye(4), [0, 1] * 2), "at least 10 distinct rows or groups"),
        ((np.eye(20), [0, 1] * 10, [0, 1] * 10), "there are only 2"),
        ((np.eye(20), [0, 1] * 10, [0, 1]), "one label for each of the 20 rows"),
        ((np.eye(20), [0, 1] * 10, ["a", None] * 10), "none of them missing"),
        ((np.full((20, 2), np.nan), [0, 1] * 10), "NaN"),
        ((np.eye(20), np.linspace(0, 1, 20)), "continuous"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_bayes_error(*arguments)
