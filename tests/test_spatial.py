"""SciPy's interface, against a table of all distances."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from oracle import check_spatial_case, euclidean

import vicinal
from vicinal.runtime import resources
from vicinal.spatial import KDTree, cKDTree


@pytest.mark.parametrize("seed", range(40))
def test_every_method_against_the_table(seed):
    check_spatial_case(seed)


def test_scipys_own_tests(run_their_tests):
    run_their_tests("scipy.spatial.tests.test_kdtree")


@pytest.mark.parametrize("x", [[0.5, 0.5], [[0.5, 0.5]], np.zeros((2, 3, 2)), np.zeros((0, 2))])
@pytest.mark.parametrize("k", [1, 3, [1], [3, 1], 12])
def test_shapes_and_types_are_scipys(random, x, k):
    points = random.random((10, 2))
    for ours, theirs in (KDTree, scipy.spatial.KDTree), (cKDTree, scipy.spatial.cKDTree):
        tree = ours(points)
        for bound in [np.inf, 0.3, 0] * 3:  # single queries take another path after the first few
            expected = theirs(points).query(x, k, distance_upper_bound=bound)
            for found, wanted in zip(tree.query(x, k, distance_upper_bound=bound), expected, strict=True):
                assert type(found) is type(wanted) and np.shape(found) == np.shape(wanted)
                assert_allclose(found, wanted)
            for length in False, True:
                found = tree.query_ball_point(x, 0.4, return_length=length)
                wanted = theirs(points).query_ball_point(x, 0.4, return_length=length, return_sorted=True)
                assert type(found) is type(wanted)
                assert_array_equal(found, wanted, strict=True)


def test_the_upper_bound_is_strict_and_a_ball_is_not():
    tree = KDTree([[0, 0], [3, 4]])
    assert tree.query([0, 0], 2, distance_upper_bound=5)[1].tolist() == [0, 2]
    assert tree.query_ball_point([0, 0], 5) == [0, 1]


def test_a_reported_distance_is_within_a_ball_of_that_radius():
    tree = KDTree([[1, 1, 1]])
    assert tree.query_ball_point([0, 0, 0], tree.query([0, 0, 0])[0]) == [0]


def test_changing_the_points_changes_no_answer(random):
    points = random.random((500, 3))
    tree = KDTree(points)
    expected = KDTree(points.copy())
    points += 1
    for restored in tree, pickle.loads(pickle.dumps(tree)):
        assert restored.query_pairs(0.1, p=1) == expected.query_pairs(0.1, p=1)
        assert restored.count_neighbors(expected, 0.1) == expected.count_neighbors(expected, 0.1)
        assert_array_equal(restored.maxes, expected.maxes)


def test_saved_trees_open(random, tmp_path):
    tree = KDTree(random.random((50, 2)), leafsize=3, boxsize=[1, 0])
    vicinal.save(tree, tmp_path / "tree")
    loaded = vicinal.load(tmp_path / "tree")
    assert type(loaded) is KDTree and loaded.leafsize == 3
    assert loaded.query_pairs(0.2) == tree.query_pairs(0.2)


def test_the_other_tree_may_be_scipys_or_have_another_box():
    tree = KDTree([[0.05], [0.5]], boxsize=1)
    for other in scipy.spatial.KDTree([[0.95]]), KDTree([[0.95]]):
        assert tree.query_ball_tree(other, 0.2) == [[0], []]
        assert list(tree.sparse_distance_matrix(other, 0.2, output_type="dict")) == [(0, 0)]


def test_single_queries_from_many_threads(random):
    points = random.random((5000, 2))
    tree = KDTree(points)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: (tree.query(x, 2)[1][1], tree.query_ball_point(x, 0.02)), points))
    assert [second for second, _ in found] == tree.query(points, 2)[1][:, 1].tolist()
    assert [ball for _, ball in found] == tree.query_ball_point(points, 0.02).tolist()
    assert tree.query_ball_point(points[0], 2) == list(range(5000))


def test_too_many_pairs_are_refused(random, monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match="Lower the radius"):
        KDTree(random.random((300_000, 2))).query_pairs(2, output_type="ndarray")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tree: KDTree([1, 2]), "shape"),
        (lambda tree: KDTree([[1, 2]], boxsize=2), "2.0 in row 0, column 1"),
        (lambda tree: KDTree([[1, 2]], boxsize=[3, 3, 3]), "each of the 2 axes"),
        (lambda tree: KDTree([[1, 2]], boxsize=-3), "boxsize"),
        (lambda tree: tree.query([0, 0, 0]), "length 2"),
        (lambda tree: tree.query([0, np.nan]), "finite"),
        (lambda tree: tree.query([0, 2**53 + 1]), "exactly"),
        (lambda tree: tree.query([0, 0], 0), "k must be"),
        (lambda tree: tree.query([0, 0], p=0.5), "p must be"),
        (lambda tree: tree.query([0, 0], workers=0), "workers"),
        (lambda tree: tree.query([0, 0], distance_upper_bound=np.nan), "distance_upper_bound"),
        (lambda tree: tree.query_ball_point([0, 0], -1), "zero or positive"),
        (lambda tree: tree.query_pairs([1, 2]), "one number"),
        (lambda tree: tree.query_pairs(1, output_type="list"), "'set', 'ndarray'"),
        (lambda tree: tree.count_neighbors(tree, 1, weights=[1]), "2 finite numbers"),
        (lambda tree: tree.count_neighbors(KDTree([[0, 0]]), 1, weights=[1, 1]), "tuple"),
        (lambda tree: tree.query_ball_tree(KDTree([[0]]), 1), "number of axes"),
    ],
)
def test_bad_input_is_named(call, message):
    tree = KDTree([[0, 0], [3, 4]])
    for _ in range(6):
        with pytest.raises(ValueError, match=message):
            call(tree)
        tree.query([0, 0])


@pytest.mark.parametrize("kind", [vicinal.KDTree, vicinal.BallTree])
def test_two_point_correlation(random, kind):
    X = random.integers(40, size=(3000, 2)).astype(float)
    radii = random.permutation(np.append(np.arange(60), [3, 2.5, 1e-300, np.inf]))
    table = euclidean(X[:200], X)
    assert_array_equal(kind(X).two_point_correlation(X[:200], radii), [(table <= r).sum() for r in radii], strict=True)
