"""Euclidean search against the oracle, and the inputs that other libraries get wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import (
    DATA,
    check_euclidean_case,
    check_graph_case,
    check_nearest,
    check_radius,
    check_screen_case,
    euclidean,
    instruction_sets,
)

import vicinal
from vicinal import Index
from vicinal.runtime.target import TIER
from vicinal.search.scan.graph import Graph
from vicinal.search.scan.search import Scan

ALGORITHMS = ["brute", "kd_tree", "ball_tree"]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


@pytest.mark.parametrize("first_seed", range(0, 900, 300))
def test_any_algorithm_dtype_leaf_size_thread_count_and_collector(first_seed):
    for seed in range(first_seed, first_seed + 300):
        check_euclidean_case(seed)


@pytest.mark.parametrize("kind", DATA)
def test_the_scan_on_enough_rows_for_many_cells(random, kind):
    table = DATA[kind](random, (20_020, 12))
    X, Q = table[:20_000], table[20_000:]
    index, expected = Index(X, algorithm="brute"), euclidean(Q, X)
    assert index.algorithm == "brute"
    for k in 1, 10, 300:
        check_nearest(index, Q, k, expected)
    check_radius(index, Q, np.sort(expected, axis=1)[:, 20], expected)


def test_the_screen():
    for seed in range(400):
        check_screen_case(seed, ["euclidean", "euclidean", "cosine", "ip"], dtypes=[np.float64])


def test_a_screen_that_gives_up_half_way(random):
    X = np.concatenate([3 + random.random((9000, 8)), np.eye(8)[random.integers(8, size=9000)]])
    check_nearest(Index(X, n_jobs=1), np.zeros((12, 8)), 3, euclidean(np.zeros((12, 8)), X))


def test_a_graph_whose_pairs_are_scored_once():
    for seed in range(28):
        check_graph_case(seed, ["euclidean", "euclidean", "cosine", "ip"])


def test_a_large_graph_takes_that_way_by_itself(random, monkeypatch):
    waves = []
    begin_wave = Graph.begin_wave
    monkeypatch.setattr(Graph, "begin_wave", lambda *given: waves.append(given) or begin_wave(*given))
    X = random.normal(size=(30_000, 100))
    index = Index(X, n_jobs=2)
    distances, rows = index.query(None, 1)
    assert len(waves) >= 4
    expected = index.query(X[::20], 2)
    assert_array_equal((distances[::20, 0], rows[::20, 0]), (expected[0][:, 1], expected[1][:, 1]))


@pytest.mark.parametrize("share", [0, 0.7])
def test_a_guess_that_falls_short_costs_no_answer(random, monkeypatch, share):
    X, guesses = random.normal(size=(2000, 30)), Scan._guesses
    monkeypatch.setattr(Scan, "_guesses", lambda *given: guesses(*given) * random.choice([share, 1], len(given[2])))
    check_nearest(Index(X, algorithm="brute", n_jobs=1), None, 40, euclidean(X, X))


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e140])
def test_counting_whole_nodes_up_to_a_radius_that_rows_lie_on(random, algorithm, scale):
    X = random.integers(60, size=(1800, 2)) * scale
    index, table = Index(X, algorithm=algorithm, leaf_size=16), euclidean(X, X)
    for r in table[0, 1], table.max(axis=1), np.nextafter(table.max(axis=1), 0):
        expected = (table <= np.reshape(r, (-1, 1))).sum(axis=1)
        assert_array_equal((index.count(X, r), index.count(None, r)), (expected, expected - 1))


@pytest.mark.parametrize("name", instruction_sets())
def test_each_instruction_tier_with_bounds_checks(run_python, name):
    """Tiers differ in their filters. Only this machine's and the portable one try trees too."""
    settings, can_run = instruction_sets()[name]
    is_thorough = name in ("portable", TIER.name)
    script = f"""
import numpy as np, oracle
from vicinal.runtime.target import TIER
for seed in range(60):
    oracle.check_nearest_case(seed, ("brute", "kd_tree", "ball_tree")[seed % 3 * {is_thorough}], {name == "portable"})
for metric in {[] if name == TIER.name else ["cityblock", "jaccard"]}:
    oracle.check_wide_scan(metric)
oracle.check_wide_scan("euclidean")
print(TIER.name)"""
    if not can_run:
        script = "import compiling; print(compiling.compile_the_filters())"
    assert run_python(script, **settings, VICINAL_CHECK_BOUNDS="1").strip() == name
    if not can_run:
        pytest.skip(f"this processor cannot run {name}: its filters were only compiled")


def test_bounds_checks_catch_a_stray_load(run_python):
    script = """
import numpy as np, pytest
from vicinal.search.merging import Lists, merge_into
lists = Lists(np.array([0]), np.array([9]), np.zeros(4), np.arange(4))
with pytest.raises(IndexError, match="out of bounds") as caught:
    merge_into(lists, np.array([9]), lists, False)
print(caught.typename)"""
    assert run_python(script, VICINAL_CHECK_BOUNDS="1") == "IndexError\n"


@pytest.mark.slow
def test_the_comparison_fails_if_the_filters_margin_shrinks(run_python, tmp_path):
    shutil.copytree(Path(vicinal.__file__).parent, tmp_path / "vicinal")
    source = tmp_path / "vicinal" / "search" / "scan" / "filters" / "products.py"
    source.write_text(
        source.read_text("utf-8").replace("sqrt(sum_lanes(errors))", "0.9 * sqrt(sum_lanes(errors))"), "utf-8"
    )
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, oracle, pytest
with pytest.raises(AssertionError, match="not equal") as caught:
    for seed in range(300):
        oracle.check_euclidean_case(seed, ["brute"], dtypes=[np.float64])
print(caught.typename)"""
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)) == "AssertionError\n"


@each_algorithm
def test_a_column_of_unix_times(random, algorithm):
    table = np.column_stack([random.normal(size=(5200, 15)), 1.7e9 + 1e3 * random.random(5200)])
    X, Q = table[:5000], table[5000:]
    check_nearest(Index(X, algorithm=algorithm), Q, 1, euclidean(Q, X))


@each_algorithm
def test_lidar_in_map_coordinates(real_data, algorithm):
    file = np.load(real_data("lidar_lonestar.npz"))
    X = file["X"][:60_000] * file["scale"] + file["offset"]
    Q = X[::1000] + 0.01
    check_nearest(Index(X, algorithm=algorithm), Q, 3, euclidean(Q, X))


def test_published_sift_neighbours(real_data):
    file = np.load(real_data("sift10k.npz"))
    X, Q = file["X"], file["X_test"]
    published = np.linalg.norm(X[file["gt"]].astype(float) - Q[:, None], axis=2)
    assert_array_equal(Index(X).query(Q, 10)[0], np.sort(published, axis=1))


def test_the_same_answer_in_any_batch(random):
    X, Q = (100 + random.random((count, 128), np.float32) for count in (20_000, 1100))
    index = Index(X, n_jobs=2)
    distances, rows = index.query(Q, 5)
    check_nearest(index, Q[:20], 5, euclidean(Q[:20], X))
    for query in range(0, 1100, 50):
        assert_array_equal(index.query(Q[query : query + 1], 5), (distances[[query]], rows[[query]]))


@pytest.mark.parametrize("is_arranged", [False, True])
def test_threads_that_split_the_rows_for_one_query(random, monkeypatch, is_arranged):
    monkeypatch.setattr("vicinal.runtime.threads.WORTH_A_THREAD", 1)
    X = random.integers(0, 3, (9000, 20)).astype(np.float32)
    Q, table = X[:2] + 1, euclidean(X[:2] + 1, X)
    for k in 1, 2, 10, 8999:
        index = Index(X, algorithm="brute", n_jobs=3)
        assert not is_arranged or index.algorithm == "brute"
        check_nearest(index, Q, k, table)
        check_radius(index, Q, np.sort(table)[:, k], table)


@each_algorithm
def test_a_stored_row_is_at_distance_zero(random, algorithm):
    X = random.normal(size=(500, 20)) + 1000
    found = Index(X, algorithm=algorithm).query_radius(X, 0)
    assert_array_equal(found.rows, np.arange(500))
    assert not found.distances.any()


@each_algorithm
@pytest.mark.parametrize("count", [6, 3000])
def test_equal_rows_leave_only_themselves_out(algorithm, count):
    index = Index(np.ones((count, 2)), algorithm=algorithm)
    assert index.query(None, 3)[1][:5].tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2], [0, 1, 2]]
    assert (index.count(None, 0) == count - 1).all()


@each_algorithm
def test_radius_search_where_counts_differ_widely(random, algorithm):
    X = random.normal(size=(1500, 3)) * random.choice([0.01, 1], (1500, 1), p=[0.03, 0.97])
    X = np.concatenate([X, X[:600]])
    index, table = Index(X, algorithm=algorithm), euclidean(X, X)
    for r in 0.2, random.choice([0.1, 2], len(X), p=[0.99, 0.01]), np.inf:
        check_radius(index, None, r, table)


@each_algorithm
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e140])
def test_squares_that_would_vanish_or_overflow(algorithm, scale):
    distances, rows = Index(np.array([[6, 8], [3, 4]]) * scale, algorithm=algorithm).query([[0, 0]], 2)
    assert rows.tolist() == [[1, 0]]
    assert_allclose(distances, [[5 * scale, 10 * scale]], rtol=1e-15)


def test_rows_wide_enough_to_overflow_a_sum_of_bytes(random):
    X = random.choice([-1.0, 1.0], (40, 1)) + random.normal(size=(40, 140_000)) / 1000
    index = Index(X, algorithm="brute")
    assert index.algorithm == "brute"
    check_nearest(index, X[:3] + 0.001, 4, euclidean(X[:3] + 0.001, X))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", ">f8", "g", "O"])
def test_any_real_dtype_and_layout(random, dtype):
    X = random.integers(0, 100, (300, 12)).astype(dtype)
    for view in X, np.asfortranarray(X), X[::-2, ::3]:
        check_nearest(Index(view), view[:9], 4, euclidean(view[:9], view))


@each_algorithm
def test_blocks_add_up_to_the_whole(random, algorithm):
    X = random.normal(size=(3000, 4))
    index = Index(X, algorithm=algorithm)
    for Q in None, X:
        blocks, distances, rows = zip(*index.query_blocks(Q, 800), strict=True)
        assert len(blocks) > 1
        assert_array_equal((np.vstack(distances), np.vstack(rows)), index.query(Q, 800))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda random: random.random((20_000, 3)), "kd_tree"),
        (lambda random: random.normal(size=(20_000, 15)), "brute"),
        (lambda random: random.normal(size=(20_000, 100)), "brute"),
        (lambda random: random.normal(size=(600, 16)), "brute"),
        (lambda random: random.random((20_000, 2)) @ random.normal(size=(2, 16)), "kd_tree"),
    ],
)
def test_auto_looks_at_the_data(random, make, expected):
    assert Index(make(random)).algorithm == expected


@pytest.mark.parametrize("copies", [1, 4])
def test_queries_that_tie_with_every_row(random, copies):
    X = random.permutation(np.repeat(random.normal(size=(1500, 20)), copies, axis=0))
    Q = np.zeros((40, 20))
    index = Index(X, "cosine", algorithm="brute")
    assert index.algorithm == "brute"
    for k in 1, 7:
        for visible in np.ones(len(X), bool), random.random(len(X)) < 0.9:
            distances, rows = index.query(Q, k, where=None if visible.all() else visible)
            assert (distances == 1).all()
            assert (rows == np.flatnonzero(visible)[:k]).all()
