"""Clusters, against growing them from a table of distances, and against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import sklearn.cluster
from density_cases import check_cluster_case, check_clusters
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

import vicinal
from vicinal import DBSCAN


def test_awkward_data():
    for seed in range(25):
        check_cluster_case(seed, ["brute", "kd_tree"])


@pytest.mark.parametrize(
    ("metric", "form"),
    [
        ("haversine", np.asarray),
        ("cosine", sparse.csr_array),
        ("precomputed", lambda X: vicinal.pairwise_distances(X) * (1 + X[:, :1])),  # not symmetric
    ],
)
def test_other_metrics(random, metric, form):
    X = form(random.uniform(0, 1.5, (1200, 2)))
    table = vicinal.pairwise_distances(X, None, metric)
    for _ in range(6):
        check_clusters(random, X, table, metric=metric)


@pytest.mark.parametrize(("width", "eps"), [(2, 0.12), (2, 0.6), (12, 2.6)])
def test_labels_are_scikit_learns(width, eps):
    X = make_blobs(6000, width, centers=9, random_state=0)[0]
    ours, theirs = (kind(eps, min_samples=8).fit(X) for kind in (DBSCAN, sklearn.cluster.DBSCAN))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.components_, theirs.components_)


def test_a_deep_tree_gives_what_the_scan_does(random):
    X = random.random((30_000, 3))
    in_tree, in_scan = (DBSCAN(0.04, min_samples=9, algorithm=name).fit_predict(X) for name in ("kd_tree", "brute"))
    assert_array_equal(in_tree, in_scan)
    assert in_tree.max() > 50


def test_a_scan_that_scores_each_pair_once(random):
    X = random.normal(size=(9000, 60))
    model = DBSCAN(7.9, min_samples=4, n_jobs=1).fit(X)
    assert_array_equal(model.labels_, sklearn.cluster.DBSCAN(7.9, min_samples=4).fit_predict(X))
    assert 100 < len(model.components_) < 8000


def test_large_clusters_that_one_pair_of_rows_joins(random):
    X = random.random((9000, 3)) + np.arange(9000)[:, None] % 3 * [10, 0, 0]
    X[[-3, -2]] = [1.5, 0.5, 0.5], [9.5, 0.5, 0.5]
    labels = DBSCAN(8, algorithm="brute").fit_predict(X)
    assert_array_equal(labels, np.arange(9000) % 3 == 2)


def test_a_graph_of_the_nearest_links_one_way(random):
    graph = vicinal.kneighbors_graph(random.normal(size=(800, 2)), 3, mode="distance")
    ours, theirs = (
        kind(0.2, min_samples=4, metric="precomputed").fit(graph) for kind in (DBSCAN, sklearn.cluster.DBSCAN)
    )
    assert_array_equal(ours.labels_, theirs.labels_)


def test_weights_that_add_up_but_for_rounding():
    for weights in np.full(10, 0.1), [0.7, 0.3], np.full(3, 1 / 3):
        assert not DBSCAN(min_samples=1).fit_predict(np.zeros((len(weights), 1)), sample_weight=weights).any()


def test_memory_does_not_grow_with_the_radius(random):
    X = random.random((100_000, 2))
    DBSCAN(0.01).fit(X)  # which compiles
    tracemalloc.start()
    labels = DBSCAN(0.5).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any() and peak < 200 * len(X)


def test_it_is_saved(random, tmp_path):
    models = [
        DBSCAN(0.3, metric="cosine").fit(X)
        for X in (random.normal(size=(200, 2)), sparse.csr_array(np.eye(3).repeat(5, 0)))
    ]
    vicinal.save(models, tmp_path / "models")
    for model, again in zip(models, vicinal.load(tmp_path / "models"), strict=True):
        assert_array_equal(again.labels_, model.labels_)
        assert (again.components_ != model.components_).sum() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"eps": 0}, "eps"), ({"min_samples": 0}, "min_samples"), ({"metric": "inner_product"}, "true distance")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**options).fit(np.ones((4, 2)))


def test_an_error_names_the_row_among_copies():
    X = np.zeros((5000, 2))
    X[4321, 1] = np.nan
    with pytest.raises(ValueError, match="4321"):
        DBSCAN().fit(X)
