"""Mapped files and memory limits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vicinal import Index


@pytest.fixture
def mapped(tmp_path):
    def write(X):
        np.save(tmp_path / "rows.npy", X)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return write


def peak_bytes(call):
    call()  # compiling allocates too
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {}),
        ("f4", {"memory_limit": "1MB"}),
        ("i2", {}),
        ("f8", {"memory_limit": 3e6, "algorithm": "kd_tree"}),
        ("f8", {"memory_limit": "2 MiB", "metric": "mahalanobis"}),
        ("f8", {"metric": "canberra"}),
        ("?", {"memory_limit": "1MB", "metric": "jaccard"}),
    ],
)
def test_the_in_memory_answer_bit_for_bit(random, mapped, dtype, options):
    X = random.integers(0, 3, (70_000, 9)).astype(dtype)
    index, whole, Q = Index(mapped(X), **options), Index(X, options.get("metric", "euclidean")), X[::2000]
    for k in 1, 20_000:
        assert_array_equal(index.query(Q, k), whole.query(Q, k))
    radii = whole.query(Q, 700)[0][np.arange(len(Q)), random.integers(700, size=len(Q))]
    found, expected = index.query_radius(Q, radii), whole.query_radius(Q, radii)
    for part in "offsets", "distances", "rows":
        assert_array_equal(getattr(found, part), getattr(expected, part))


def test_stored_rows_as_queries(random, mapped):
    X = random.integers(0, 9, (9000, 5)).astype(float)
    index, whole = Index(mapped(X), memory_limit="1MB"), Index(X)
    assert_array_equal(index.query(None, 3), whole.query(None, 3))
    assert_array_equal(index.query_radius(None, 1).rows, whole.query_radius(None, 1).rows)


def test_a_mapped_file_is_not_copied_and_a_limit_holds(random, mapped):
    X = mapped(random.standard_normal((600_000, 64), np.float32))
    assert peak_bytes(lambda: Index(X).query(X[:50], 10)) < 0.35 * X.nbytes
    assert peak_bytes(lambda: Index(X, memory_limit="10MB").query(X[:50], 10)) < 10e6
    with pytest.raises(ValueError, match="copy=False"):
        Index(np.array(X), memory_limit="10MB")


def test_offsets_past_two_billion_values(tmp_path):
    shape = 2**21 + 5, 1024
    X = np.lib.format.open_memmap(tmp_path / "holes.npy", "w+", np.uint8, shape)  # takes no disk: it is all holes
    X[-1], X[-3] = 9, 7
    X.flush()
    X = np.load(tmp_path / "holes.npy", mmap_mode="r")
    distances, rows = Index(X, memory_limit="1GB").query(np.full((1, 1024), 10), 3)
    assert (rows.tolist(), distances.tolist()) == ([[shape[0] - 1, shape[0] - 3, 0]], [[32, 96, 320]])


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="need a memory map"):
        Index(np.broadcast_to(0.0, (2**31, 1)))


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_a_nan_deep_in_a_file(mapped, limit):
    X = np.zeros((200_000, 8), np.float32)
    X[187_654, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 187654, column 3"):
        Index(mapped(X), memory_limit=limit)


@pytest.mark.parametrize("limit", ["lots", -1, "1 byte", 1000, np.inf])
def test_bad_limits(limit):
    with pytest.raises(ValueError, match="memory_limit must be"):
        Index([[1]], memory_limit=limit)
