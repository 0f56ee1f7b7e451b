"""The local outlier factor beside equal rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import vicinal
from vicinal import LocalOutlierFactor

pytestmark = pytest.mark.filterwarnings("error")
each_unit = pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
RANDOM = np.random.default_rng(0)
ZEROS = np.zeros(200)
USUAL_AND_SPIKES = {
    "three": (ZEROS, [50, 70, 1000]),
    "ten near each other": (ZEROS, RANDOM.normal(55, 5, 10)),
    "almost k": (ZEROS, RANDOM.normal(55, 1, 18)),
    "few copies": (ZEROS[:25], [50]),
    "two masses": (np.r_[ZEROS, ZEROS + 1000], [50, 70, 500, 5000]),
    "a far cluster": (np.r_[ZEROS, np.linspace(700, 1300, 100)], [50, 70]),
    "more than k": (np.zeros((1000, 20)), RANDOM.normal(size=(40, 20))),
    "a coarse column": (np.repeat([0, 0.1, 0.2, 0.3, 0.4], [300, 200, 90, 30, 8]), [1, 5]),
}


def table(values):
    return np.reshape(values, (len(values), -1)).astype(float)


@each_unit
@pytest.mark.parametrize(("usual", "spikes"), USUAL_AND_SPIKES.values(), ids=USUAL_AND_SPIKES)
def test_spikes_beside_copies_are_the_outliers(usual, spikes, unit):
    usual = table(usual) * unit
    spikes = table(spikes) * unit
    X = np.vstack([usual, spikes])
    expected = np.repeat([1, -1], [len(usual), len(spikes)])
    assert_array_equal(LocalOutlierFactor().fit_predict(X), expected)
    assert_array_equal(LocalOutlierFactor(novelty=True).fit(X).predict(np.vstack([usual, 1.01 * spikes])), expected)


@each_unit
def test_new_spikes_are_outliers_to_clean_rows(unit):
    for usual in ZEROS, np.r_[ZEROS, np.linspace(990, 1010, 100)]:
        model = LocalOutlierFactor(novelty=True).fit(table(usual) * unit)
        assert model.predict(table([0, 50, 70]) * unit).tolist() == [1, -1, -1]


@pytest.mark.parametrize("copies", [30, 3000])
@pytest.mark.parametrize("width", [1, 2, 20])
def test_copies_amid_a_cloud_make_no_outliers(random, width, copies):
    cloud = random.normal(size=(300, width))
    for rows in cloud, np.abs(cloud[:, :1]):  # at its centre, and at its edge
        alone = LocalOutlierFactor().fit(rows).negative_outlier_factor_
        beside = LocalOutlierFactor().fit(np.vstack([rows, np.zeros((copies, rows.shape[1]))]))
        assert (beside.negative_outlier_factor_[:300][alone > -1.2] > -1.5).all()
        assert_allclose(beside.negative_outlier_factor_[300:], -1)


def test_every_form_of_the_rows_gives_the_same_scores(random):
    X = np.vstack([np.zeros((30, 2)), np.full((12, 2), 9), random.normal(size=(60, 2)), [[9, 9.5]]])
    expected = LocalOutlierFactor(5).fit(X).negative_outlier_factor_
    graph = vicinal.KNeighborsTransformer(n_neighbors=len(X) - 1).fit_transform(X)
    for rows, metric in (sparse.csr_array(X), "euclidean"), (cdist(X, X), "precomputed"), (graph, "precomputed"):
        assert_allclose(LocalOutlierFactor(5, metric=metric).fit(rows).negative_outlier_factor_, expected)


def test_a_graph_of_just_k_neighbours_shows_the_spikes():
    graph = vicinal.KNeighborsTransformer(n_neighbors=20).fit_transform(table(np.r_[ZEROS, 50, 70, 1000]))
    assert np.flatnonzero(LocalOutlierFactor(metric="precomputed").fit_predict(graph) < 0).tolist() == [200, 201, 202]


def shared_places(distances, k):
    """Each row's part of a query's k places."""
    last = np.sort(distances)[:, k - 1 : k]
    nearer = distances < last
    tied = distances == last
    return (nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)) / k, last[:, 0]


@pytest.mark.parametrize(("values", "width", "k"), [(30, 2, 4), (3, 6, 5), (2, 4, 40)])
def test_tied_rows_share_the_places(random, values, width, k):
    X = random.integers(values, size=(300, width)).astype(float)
    Q = random.integers(-1, values + 1, size=(50, width)) / 2
    distances = cdist(X, X)
    shares, k_distances = shared_places(distances + np.diag(np.full(300, np.inf)), k)
    reaches = (shares * np.maximum(distances, k_distances)).sum(axis=1)
    new_shares = shared_places(cdist(Q, X), k)[0]
    new_reaches = (new_shares * np.maximum(cdist(Q, X), k_distances)).sum(axis=1)
    model = LocalOutlierFactor(k, novelty=True).fit(X)
    assert_allclose(model.negative_outlier_factor_, -reaches * (shares @ (1 / reaches)))
    assert_allclose(model.score_samples(Q), -new_reaches * (new_shares @ (1 / reaches)))


@pytest.mark.parametrize("k", [3, 20])
def test_the_order_of_the_rows_changes_no_score(random, k):
    X = random.poisson(0.3, (1500, 5)) * [1.0, 1, 1, 2, 3]
    X = np.vstack([X, random.integers(20, 27, (200, 5)), np.full((40, 5), 23)])
    order = random.permutation(len(X))
    one, other = (LocalOutlierFactor(k, novelty=True).fit(rows) for rows in (X, X[order]))
    assert_allclose(other.negative_outlier_factor_, one.negative_outlier_factor_[order], rtol=1e-12)
    assert_allclose(other.score_samples(X + 0.5), one.score_samples(X + 0.5), rtol=1e-12)
