"""An index that lives: adding, removing and filtering."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from histories import KINDS, check_history
from numpy.testing import assert_array_equal
from oracle import check_nearest, euclidean
from scipy import sparse

import vicinal
from vicinal import Index
from vicinal.index.formats import RowFormat
from vicinal.persistence import arrangements


@pytest.mark.parametrize("kind", KINDS)
def test_any_history_gives_the_answers_of_a_new_index(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(arrangements, "FEWEST_BYTES", 1)

    def reopen(index):
        vicinal.save(index, tmp_path / "index")
        return vicinal.load(tmp_path / "index", mmap=seed > 3)

    for seed in range(12):
        check_history(kind, seed, *[reopen] * (seed % 2))


def test_estimated_parameters_stay_as_first_set(random):
    X, index = random.normal(size=(60, 3)), Index(np.empty((0, 3)), "seuclidean")
    with pytest.raises(ValueError, match="add more than one"):
        index.add(X[:1])
    index.add(X[:20])
    index.add(100 * X[20:])
    index.remove(range(20))
    fixed = Index(100 * X[20:], "seuclidean", metric_params=Index(X[:20], "seuclidean").metric_params)
    assert_array_equal(index.query(X, 3)[0], fixed.query(X, 3)[0])


def test_added_rows_are_copied_and_keep_their_digits():
    index, row = Index(np.zeros((2, 1), np.uint8)), np.array([[0.1]])
    index.add(row)
    row[:] = 7
    assert index.query([[0.1]], 1) == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.add([[1], [np.nan]]), "NaN in row 1"),
        (lambda index: index.add([[1, 2]]), "X has 2 columns, but the index has 1"),
        (lambda index: index.remove([0, 3]), "Row 3 has been removed already"),
        (lambda index: index.remove([0, 20]), "row 20, but row numbers run from 0 to 19"),
        (lambda index: index.remove(-1), "row -1"),
        (lambda index: index.remove([0.5]), "row numbers or booleans"),
        (lambda index: index.query([[0]], 3, where=[1, 2, 3]), "k is 3, but only 2 rows are left for query 0"),
        (lambda index: index.query([[0], [0]], 19, exclude=[[], [5]]), "only 18 rows are left for query 1"),
        (lambda index: index.query([[0]], 1, where=np.ones(19, bool)), "each of the 20 row numbers"),
        (lambda index: index.query([[0]], 1, where=np.arange(20) % 2), "zeros and ones"),
        (lambda index: index.query([[0]], 1, exclude=[1, 2]), "each of the 1 queries"),
        (lambda index: index.query([[0]], 1, exclude=sparse.eye(2)), r"shape \(1, 20\)"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(change, message):
    index = Index(np.arange(20.0)[:, None])
    index.remove(3)
    with pytest.raises(ValueError, match=message):
        change(index)
    assert_array_equal(index.rows, np.delete(np.arange(20), 3))
    assert index.add([[0]]) == 20


def test_an_interrupted_merge_leaves_the_index_as_it_was(monkeypatch):
    index = Index(np.arange(20.0)[:, None])

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RowFormat, "joined", interrupted)
        index.remove(range(15))
    assert index.query([[0]], 20)[1].tolist() == [list(range(20))]


def test_a_query_on_another_thread_sees_whole_changes(random):
    """Rows come and go in tens, so any count that is no multiple of ten has seen half a change."""
    index = Index(random.random((1000, 3)))

    def change():
        for _ in range(150):
            index.add(random.random((10, 3)))
            index.remove(index.rows[:10])

    with ThreadPoolExecutor(1) as pool:
        changing, counts = pool.submit(change), set()
        while not changing.done():
            counts.update(index.count([[0, 0, 0]], 9))
        changing.result()
    assert counts <= {1000, 1010}


def test_removed_rows_give_back_their_memory(random):
    tracemalloc.start()
    index = Index(random.random((50_000, 40)))
    index.remove(np.arange(100, 50_000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1e6 and len(index) == 100


def test_a_sparse_matrix_excludes_its_entries_even_at_distance_zero(random):
    X = random.normal(size=(200, 4))
    index = Index(X)
    found = index.query_radius(X[:9], 1.0)
    matrix = found.to_sparse()
    assert (matrix.shape, matrix.nnz) == ((9, 200), len(found.rows))
    lists = [rows for _, rows in found]
    assert_array_equal(index.query(X[:9], 5, exclude=matrix), index.query(X[:9], 5, exclude=lists))
    check_nearest(index, X[:9], 5, euclidean(X[:9], X), exclude=lists)


def test_radius_blocks_add_up_to_the_whole(random, monkeypatch):
    monkeypatch.setattr("vicinal.search.radius.BLOCK_NEIGHBOURS", 5000)
    index = Index(random.normal(size=(900, 2)))
    blocks, parts = zip(*index.query_radius_blocks(None, 1), strict=True)
    assert len(blocks) > 10 and [block.stop - block.start for block in blocks] == list(map(len, parts))
    assert_array_equal(np.concatenate([part.rows for part in parts]), index.query_radius(None, 1).rows)


def test_a_mapped_index_takes_changes(random, tmp_path):
    X = random.normal(size=(70_000, 6))
    np.save(tmp_path / "rows.npy", X[:-50])
    index = Index(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    index.add(X[-50:])
    index.remove(np.arange(0, 70_000, 2))
    table = np.where(np.arange(70_000) % 2, euclidean(X[-9:], X), np.inf)
    check_nearest(index, X[-9:], 4, table)
    assert_array_equal(index.data, X[1::2])


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_narrow_rows_stay_narrow(random, tmp_path, dtype, algorithm):
    X = (100 * random.random((3000, 32))).astype(dtype)
    index = Index(X, algorithm=algorithm)
    vicinal.save(index, tmp_path / "index")
    assert index.data.dtype == vicinal.load(tmp_path / "index").data.dtype == dtype
    assert (tmp_path / "index").stat().st_size < 1.1 * X.nbytes


def test_estimators_that_need_a_true_distance_refuse_the_inner_product(random):
    X, y = random.normal(size=(40, 3)), np.arange(40) % 2
    assert_array_equal(vicinal.NearestNeighbors(metric="ip").fit(X).kneighbors(X)[1], np.argsort(-X @ X.T)[:, :5])
    for model in (
        vicinal.KNeighborsClassifier(metric="ip", weights="distance"),
        vicinal.KNeighborsClassifierCV(metrics=["dot"], weights=["uniform", "gaussian"]),
        vicinal.RadiusNeighborsRegressor(metric="inner_product"),
        vicinal.LocalOutlierFactor(metric="ip"),
    ):
        with pytest.raises(ValueError, match="needs a true distance"):
            model.fit(X, y)
