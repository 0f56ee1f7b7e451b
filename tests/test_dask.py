import gc
import os
import signal
import time
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import vicinal
import vicinal.dask

UNEVEN = (300, 0, 2, 150, 1, 47, *[50] * 10)


@pytest.fixture
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def X(random):
    return random.integers(0, 4, (1000, 4)).astype(float)  # full of ties


def chunked(X):
    return da.from_array(X, (UNEVEN, *[2] * (X.ndim - 1)))


@pytest.mark.parametrize("k", [1, 7, 999])
def test_the_in_memory_answer_from_uneven_chunks(X, k):
    index, whole = vicinal.dask.Index(chunked(X)), vicinal.Index(X)
    for Q, plain in (X[:30], X[:30]), (chunked(X + 1), X + 1), (None, None), (X[:0], X[:0]):
        found = index.query(Q, k)
        assert all(isinstance(part, da.Array) for part in found)
        assert_array_equal(dask.compute(*found), whole.query(plain, k))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimated_parameters_are_global(X, metric):
    X = X + np.arange(1000)[:, None] / 100
    index = vicinal.dask.Index(chunked(X), metric)
    assert_allclose(index.metric_params["V"], np.cov(X.T) if metric == "mahalanobis" else X.var(axis=0, ddof=1))
    assert_array_equal(
        dask.compute(*index.query(X, 3)), vicinal.Index(X, metric, metric_params=index.metric_params).query(X, 3)
    )


def test_errors_give_global_rows(X):
    bad = X.copy()
    bad[777, 2] = np.nan
    with pytest.raises(ValueError, match="X has NaN in row 777, column 2"):
        vicinal.dask.Index(chunked(bad))
    index = vicinal.dask.Index(chunked(X))
    with pytest.raises(ValueError, match="Q has NaN in row 777"):
        index.query(chunked(bad), 1)[0].compute()
    with pytest.raises(ValueError, match="only 1000 rows"):
        index.query(X, 1001)
    with pytest.raises(ValueError, match="4 columns"):
        index.query(X[:, :2], 1)


def test_estimators_on_frames_and_arrays(random, X):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=random.choice(["x", "y", "z"], 1000))
    lazy, features = dd.from_pandas(frame, npartitions=4), list("abcd")
    model = vicinal.dask.KNeighborsClassifier(4).fit(lazy[features], lazy["label"])
    plain = vicinal.KNeighborsClassifier(4).fit(X, frame["label"])
    assert_array_equal(model.predict(lazy[features]).compute(), plain.predict(X))
    assert_array_equal(model.predict_proba(None).compute(), plain.predict_proba(None))
    assert model.score(X, frame["label"]) == plain.score(X, frame["label"])
    with pytest.raises(ValueError, match="fitted with"):
        model.predict(lazy[features[::-1]])
    for y in random.normal(size=1000), random.normal(size=(1000, 2)):
        model = vicinal.dask.KNeighborsRegressor(weights="distance").fit(chunked(X), da.from_array(y, 170))
        plain = vicinal.KNeighborsRegressor(weights="distance").fit(X, y)
        assert_allclose(model.predict(X + 0.25).compute(), plain.predict(X + 0.25), atol=1e-14)
        assert model.score(X, y) == pytest.approx(plain.score(X, y))


def test_on_a_cluster_shards_stay_where_they_were_built(client, X):
    index = vicinal.dask.Index(chunked(X))
    homes = dict(client.who_has(client.futures_of(index._shards)))
    for _ in range(3):
        assert_array_equal(dask.compute(*index.query(chunked(X), 5)), vicinal.Index(X).query(X, 5))
    assert dict(client.who_has(client.futures_of(index._shards))) == homes
    bad = X.copy()
    bad[777, 2] = np.nan
    with pytest.raises(ValueError, match="X has NaN in row 777"):
        vicinal.dask.Index(chunked(bad))


def test_a_worker_killed_in_the_middle_of_a_query(client, X, tmp_path):
    def held_up(block):
        (tmp_path / "started").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.05)
        return block

    index = vicinal.dask.Index(chunked(X))
    victim = next(iter(client.who_has(client.futures_of(index._shards)).values()))[0]
    pid = client.run(os.getpid)[victim]
    queries = da.concatenate([chunked(X), da.from_array(X).map_blocks(held_up, meta=X[:0])])
    pending = client.compute(list(index.query(queries, 5)))
    while not (tmp_path / "started").exists():
        time.sleep(0.05)
    os.kill(pid, signal.SIGKILL)
    (tmp_path / "go").touch()
    assert_array_equal([future.result(120) for future in pending], vicinal.Index(X).query(np.vstack([X, X]), 5))


def test_scores_match_in_any_shape_of_y(random, X):
    labels, targets = random.integers(3, size=1000), random.normal(size=1000)
    for name, fitted, scored in [
        ("KNeighborsClassifier", labels, labels[:, None]),
        ("KNeighborsRegressor", targets, targets[:, None]),
        ("KNeighborsRegressor", targets[:, None], targets),
        ("KNeighborsRegressor", np.c_[targets, np.ones(1000), targets], np.c_[targets, np.ones((1000, 2))]),
    ]:
        model = getattr(vicinal.dask, name)().fit(chunked(X), fitted)
        assert model.score(X, scored) == pytest.approx(getattr(vicinal, name)().fit(X, fitted).score(X, scored))
    with pytest.raises(ValueError, match=r"predictions have shape \(1000, 3\)"):
        model.score(X, targets)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        *((int, dtype) for dtype in ("Int64", "int64[pyarrow]", "category")),
        *((str, dtype) for dtype in ("string", "category")),
        (bool, "boolean"),
    ],
)
def test_labels_of_pandas_dtypes(random, X, source, dtype):
    y = random.integers(3, size=1000).astype(source)
    model = vicinal.dask.KNeighborsClassifier().fit(X, dd.from_pandas(pd.Series(y).astype(dtype), npartitions=3))
    assert_array_equal(model.predict(X).compute(), vicinal.KNeighborsClassifier().fit(X, y).predict(X))


def test_a_lazy_answer_outlives_its_index_and_then_frees_it(client, X):
    def shards_held():
        gc.collect()
        client.submit(int, pure=False).result()  # the scheduler has heard of every release before this
        return sum("vicinal-shard" in str(key) for key in client.who_has())

    rows = vicinal.dask.Index(da.from_array(X, (500, 4))).query(X, 3)[1] + 1
    assert shards_held() == 2
    assert_array_equal(rows.compute(), vicinal.Index(X).query(X, 3)[1] + 1)
    del rows
    assert any(shards_held() == 0 for _ in range(50))


@pytest.mark.slow
def test_a_worker_short_of_memory_builds_no_shard_twice(client, random):
    def set_memory(dask_worker, share):
        dask_worker.monitor.get_process_memory = lambda: share * dask_worker.memory_manager.memory_limit

    def spill_and_read_back(dask_worker):
        """Whether each shard's rows are in a file, and whether its index is the very one that it had."""
        keys = [key for key in dask_worker.data if "vicinal-shard" in str(key)]
        marks = {key: vars(dask_worker.data[key].index).setdefault("mark", key) for key in keys}
        gc.collect()
        while dask_worker.data.fast:
            dask_worker.data.evict()
        shards = {key: dask_worker.data[key] for key in keys}
        return [
            (shard.mapping is not None, vars(shard.index).get("mark") == marks[key]) for key, shard in shards.items()
        ]

    def files(dask_worker):
        gc.collect()
        return len(list(Path(dask_worker.local_directory).glob("vicinal-*")))

    def everywhere(function):
        return sorted(item for found in client.run(function).values() for item in found)

    X = random.normal(size=(2000, 24))
    expected = vicinal.Index(X).query(X[:20], 3)
    client.run(set_memory, share=0.65)
    indexes = [vicinal.dask.Index(da.from_array(X, (1000, -1)), algorithm=name) for name in ("brute", "kd_tree")]
    assert everywhere(spill_and_read_back) == [(False, True)] * 2 + [(True, True)] * 2
    for index in indexes:
        assert_array_equal(dask.compute(*index.query(X[:20], 3)), expected)
    assert [len(shard.index) for shard in client.gather(indexes[0]._shards)] == [1000, 1000]  # they can still travel

    # Paused workers give their shards up, or they could never resume.
    client.run(set_memory, share=0.85)
    deadline = time.monotonic() + 60
    while everywhere(spill_and_read_back) != [(False, False)] * 4:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    client.run(set_memory, share=0.1)
    assert_array_equal(dask.compute(*indexes[0].query(X[:20], 3)), expected)
    assert sum(client.run(files).values()) == 0


def test_ties_share_the_places_across_chunks(random):
    X, y = random.integers(4, size=(900, 2)).astype(float), np.sort(random.integers(3, size=900))
    chunks = da.from_array(X, ((1, 500, 9, 390), 2))
    for name, method in ("KNeighborsClassifier", "predict_proba"), ("KNeighborsRegressor", "predict"):
        spread, whole = getattr(vicinal.dask, name)(70).fit(chunks, y), getattr(vicinal, name)(70).fit(X, y)
        for Q in X[:30] + 0.5, None:
            assert_allclose(getattr(spread, method)(Q).compute(), getattr(whole, method)(Q), atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_masks_and_radii(random, metric):
    X, mask = random.integers(9, size=(300, 3)).astype(float), random.random(300) < 0.3
    spread, whole = vicinal.dask.Index(da.from_array(X, ((2, 200, 98), 3)), metric), vicinal.Index(X, metric)
    for Q in X[:40] + 0.5, None:
        assert_array_equal(dask.compute(*spread.query(Q, 7, where=mask)), whole.query(Q, 7, where=mask))
        radii = whole.query(Q, 30)[0][:, -1]
        assert_array_equal(spread.count(Q, radii, where=mask).compute(), whole.count(Q, radii, where=mask))
        for k in None, 4:
            found, expected = spread.query_radius(Q, radii, k, where=mask), whole.query_radius(Q, radii, k, where=mask)
            assert_equal(vars(found.compute()), vars(expected))
    with pytest.raises(ValueError, match="k is 4, but only 3 rows"):
        spread.query(X, 4, where=[1, 5, 250])
