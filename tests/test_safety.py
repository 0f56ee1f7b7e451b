"""Bad input, ownership of data, threads, processes and the kernel cache."""

import multiprocessing
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import vicinal
from vicinal import Index
from vicinal.runtime import threads
from vicinal.search.collectors import Count

each_algorithm = pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
GOOD = np.arange(12.0).reshape(4, 3)
FIRST_ANSWER = "import numpy, vicinal; print(vicinal.Index(numpy.eye(3, dtype='{}')).query([[0, 1, 0]], 1)[1].item())"


def spoiled(value, dtype=float):
    table = np.zeros((70_000, 3), dtype)
    table[69_000, 1] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (spoiled(np.nan), "NaN in row 69000, column 1"),
        (spoiled(-np.inf, np.float32), "-infinity in row 69000"),
        (spoiled(1e200), r"1e\+200 in row 69000.*at most 1e\+150"),
        (spoiled(2**53 + 1, np.int64), "row 69000.*cannot hold it exactly"),
        ([[0, 2**70 + 1, 0]], "row 0, column 1.*cannot hold it exactly"),
        (GOOD * 1j, "complex"),
        (GOOD[0], "two dimensions.*reshape"),
        (GOOD[:, :0], "columns"),
        ([[1, 2, 3], [4]], "equal length"),
        ([["a", "b", "c"]], "real numbers"),
        ([[1, None, 3]], "NaN in row 0"),
        (np.ma.masked_equal(GOOD, 4), "masked"),
    ],
)
def test_bad_tables_name_the_cause(table, message):
    with pytest.raises(ValueError, match=f"X .*{message}"):
        Index(table)
    with pytest.raises(ValueError, match=f"Q .*{message}"):
        Index(GOOD).query(table, 1)
    with pytest.raises(ValueError, match=f"Q .*{message}"):
        Index(GOOD).query_radius(table, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(GOOD[:0]).query(GOOD, 1), "k is 1, but the index has only 0 rows"),
        (lambda: Index(GOOD, algorithm="kdtree"), "algorithm must be one of"),
        (lambda: Index(GOOD, leaf_size=0), "leaf_size"),
        (lambda: Index(GOOD, n_jobs=0), "n_jobs"),
        (lambda: Index(GOOD).query(GOOD[:, :2], 1), "Q has 2 columns, but the index has 3"),
        (lambda: Index(GOOD).query(GOOD, 5), "k is 5, but the index has only 4 rows"),
        (lambda: Index(GOOD).query(None, 4), "left out of its own answer"),
        *[(lambda k=k: Index(GOOD).query(GOOD, k), "k must be a positive integer") for k in (0, -1, 1.5, True, None)],
        (lambda: Index(GOOD).count(GOOD, -1), "zero or positive, but is -1"),
        (lambda: Index(GOOD).query_radius(GOOD, [1, 1, np.nan, 1]), "NaN for query 2"),
        (lambda: Index(GOOD).query_radius(GOOD, [1, 2]), "each of the 4 queries"),
    ],
)
def test_bad_options_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_results_too_large_are_refused(monkeypatch):
    monkeypatch.setattr("vicinal.runtime.resources.available_bytes", lambda: 10**8)
    index = Index(np.arange(5000.0)[:, None])
    with pytest.raises(MemoryError, match=r"24,995,000 neighbours need 0\.4 GB"):
        index.query_radius(None, np.inf)
    with pytest.raises(MemoryError, match="query_blocks"):
        index.query(None, 4999)


@each_algorithm
def test_no_queries(algorithm):
    index = Index(GOOD, algorithm=algorithm)
    assert index.query(GOOD[:0], 2)[1].shape == (0, 2)
    assert len(index.query_radius(GOOD[:0], 1)) == len(index.count(GOOD[:0], 1)) == 0


def test_neighborhoods_are_a_sequence():
    found = Index([[0], [1], [5]]).query_radius([[0.75], [3], [5]], 1)
    assert [rows.tolist() for _, rows in found] == [[1, 0], [], [2]]
    assert found[-3][0].tolist() == [0.25, 0.75]


@each_algorithm
def test_the_index_owns_its_data(random, algorithm):
    X, Q = random.normal(size=(2, 300, 6))
    index = Index(X, algorithm=algorithm)
    before = index.query(Q, 3)
    X[:] = 0
    assert_array_equal(index.query(Q, 3), before)


def test_copy_false_shares_the_data(random):
    X = random.normal(size=(300, 6))
    assert np.shares_memory(Index(X, algorithm="brute", copy=False).data, X)
    assert X.flags.writeable


@each_algorithm
def test_pickling(random, algorithm):
    X = random.normal(size=(300, 6))
    index = Index(X, algorithm=algorithm)
    restored = pickle.loads(pickle.dumps(index))
    assert restored.algorithm == algorithm
    assert_array_equal(restored.data, X)
    assert_array_equal(restored.query(None, 3), index.query(None, 3))


@each_algorithm
def test_concurrent_callers(random, algorithm):
    X, batches = random.normal(size=(5000, 8)), random.normal(size=(16, 400, 8))
    index = Index(X, algorithm=algorithm, n_jobs=2)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda Q: index.query(Q, 5), batches)), [index.query(Q, 5) for Q in batches])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads(random):
    index, context = Index(random.normal(size=(5000, 20)), n_jobs=2), multiprocessing.get_context("fork")
    expected = index.query(None, 5)
    child = context.Process(target=lambda: assert_array_equal(index.query(None, 5), expected), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_thread_that_outlives_the_main_one(run_python):
    script = """
import threading, numpy, vicinal
index = vicinal.Index(numpy.arange(50_000.0)[:, None], n_jobs=2)
index.query(None, 1)
threading.Thread(target=lambda: (threading.main_thread().join(), print(index.query(None, 1)[0].max()))).start()"""
    assert run_python(script) == "1.0\n"


def test_thread_counts(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert [threads.thread_count(n_jobs, 1e12) for n_jobs in (None, 5, -1, -2, -20)] == [3, 5, 8, 7, 1]
    assert threads.thread_count(8, 1000) == 1


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_ctrl_c_stops_a_job_of_many_minutes(start_python, algorithm):
    process = start_python(f"""
import signal, numpy, vicinal
signal.signal(signal.SIGINT, signal.default_int_handler)
X = numpy.random.default_rng(0).random((200_000, 32))
index = vicinal.Index(X, algorithm="{algorithm}", n_jobs=2)
index.query(X[:20], 1)
try:
    print("ready", flush=True)
    index.query(numpy.broadcast_to(X[0] + 0.5, (10_000_000, 32)), 1)
except KeyboardInterrupt:
    print(index.query(X[7:8], 1)[1].item())""")
    try:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "7\n"
    finally:
        process.kill()


def test_progress(capsys):
    Index(GOOD).query(GOOD, 1, progress=True)
    assert "4/4" in capsys.readouterr().err


def test_searching_imports_neither_scikit_learn_nor_the_command_line(run_python):
    script = (
        FIRST_ANSWER.format("f8") + "; import sys; print({'sklearn', 'typer', 'polars', 'torch'} & set(sys.modules))"
    )
    assert run_python(script) == "1\nset()\n"


@pytest.mark.parametrize("name", ["KNeighborsRegressor", "GaussianBayesClassifier", "KNeighborsBayesClassifier"])
def test_estimators_do_not_drop_a_mask(random, name):
    X, y, model = random.normal(size=(40, 2)), np.arange(40) % 2, getattr(vicinal, name)()
    masked = np.ma.masked_greater(X, 1)
    for call in partial(model.fit, masked, y), partial(model.fit(X, y).predict, masked):
        with pytest.raises(ValueError, match="X has masked values"):
            call()
    with pytest.raises(ValueError, match="y has masked values"):
        model.fit(X, np.ma.masked_equal(y, 1))


@pytest.mark.parametrize("keep", [lambda X: X[::-1], lambda X: X[:100]])
def test_a_mapped_file_that_is_written_again(random, tmp_path, keep):
    X, path = random.normal(size=(30_000, 12)), tmp_path / "rows.npy"
    np.save(path, X)
    os.utime(path, (0, 0))  # file times are coarser than this test
    model = vicinal.NearestNeighbors().fit(np.load(path, mmap_mode="r"))
    np.save(path, keep(X))
    for call in model.kneighbors, model.radius_neighbors, lambda _: pickle.dumps(model):
        with pytest.raises(OSError, match=r"rows\.npy has been written to"):
            call(X[:1])


def test_a_mapped_file_may_be_replaced_by_another(random, tmp_path):
    X = random.normal(size=(300, 12))
    np.save(tmp_path / "rows.npy", X)
    index = Index(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    np.save(tmp_path / "new.npy", X[::-1])
    (tmp_path / "new.npy").replace(tmp_path / "rows.npy")
    assert index.query(X[7:8], 1) == (0, 7)


@pytest.mark.parametrize("is_arranged", [False, True])
def test_rows_changed_under_copy_false_give_no_garbage(random, is_arranged):
    X = random.normal(size=(3000, 20))
    index, Q = Index(X, copy=False), X[:2].copy()
    assert not is_arranged or index.algorithm == "brute"
    X[:] = np.nan
    with pytest.raises(RuntimeError, match="rows have changed"):
        index.query(Q, 3)


BIG = 2**60 + 1


@pytest.mark.parametrize(
    "table",
    [
        [[0.5, 1], [0.5, BIG]],
        [(0.5, 1), (0.5, np.int64(BIG))],
        pd.DataFrame({"v": [0.5, 0.5], "t": [1, BIG]}),
        pd.DataFrame({"v": [0.5, 0.5], "t": pd.array([None, BIG], "Int64")}),
        pl.DataFrame({"v": [0.5, 0.5], "t": [None, BIG]}),
    ],
)
def test_large_integers_beside_floats_are_not_rounded(table):
    for call in partial(Index, metric="nan_euclidean"), vicinal.NearestNeighbors(metric="nan_euclidean").fit:
        with pytest.raises(ValueError, match=r"row 1, column 1.*cannot hold it exactly"):
            call(table)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_a_frames_columns_are_matched_by_name(frame_of):
    frame = frame_of({"a": [1.0, 9.0], "b": [9.0, 1.0]})
    index = pickle.loads(pickle.dumps(Index(frame)))
    assert index.query(frame[["b", "a"]][:1], 1) == (0, 0)
    assert vicinal.pairwise_distances(frame[["b", "a"]], frame).trace() == 0
    assert index.query(frame_of({"x": [1], "y": [9]}), 1) == (0, 0)
    with pytest.raises(ValueError, match="do not match"):
        index.query(frame_of({"b": [1], "c": [9]}), 1)


def test_pandas_missing_values():
    frame = pd.DataFrame({"a": [2, None, 4], "b": [1, 5, None]}, dtype="Float64")
    assert Index(frame, "nan_euclidean").query([[3, np.nan]], 3)[1].tolist() == [[0, 2, 1]]


def test_a_kernels_call_is_short_whatever_the_filter_leaves(random, monkeypatch):
    """Python sees Ctrl-C between calls. Here every row survives, and the budget must count their measuring."""
    monkeypatch.setattr("vicinal.search.scan.search.Scan.longest_step", lambda *_: 1)
    X = random.normal(size=(3000, 300))
    index = Index(X, "minkowski", metric_params={"p": 2.7}, n_jobs=1)
    job, reports = index._job(X[:200]), []
    assert index.algorithm == "brute"
    job.report = reports.append
    job.fill(Count.empty(np.full(200, np.inf)))
    assert len(reports) > 5 and sum(reports) == 200


def test_disabling_the_compiler_is_refused_in_words(start_python):
    output = start_python(FIRST_ANSWER.format("f8"), NUMBA_DISABLE_JIT="1").communicate()[0]
    assert output.strip().endswith("unset NUMBA_DISABLE_JIT")
