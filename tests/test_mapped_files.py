"""`load(path, mmap=True)`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import instruction_sets
from scipy import sparse

import vicinal
from vicinal import Index, PackedBits, load, save
from vicinal.persistence import arrangements


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.vicinal"


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.float32, {}),
        (np.float32, {"metric": "cosine"}),
        (np.float32, {"metric": "ip"}),
        (np.float64, {"algorithm": "kd_tree"}),
        (np.float64, {"algorithm": "ball_tree"}),
        (np.float16, {}),
        (lambda X: PackedBits(np.packbits(np.tile(X > 0, 16), axis=1)), {"metric": "hamming"}),
    ],
)
def test_opening_neither_copies_nor_builds(random, path, form, options):
    X = form(random.normal(size=(30_000, 32)))
    index = Index(X, **options)
    save(index, path)
    load(path, mmap=True).query(X[:1], 5)  # compiling allocates too
    tracemalloc.start()
    mapped = load(path, mmap=True)
    found = mapped.query(X[:1], 5)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000
    assert_array_equal(found, index.query(X[:1], 5))
    assert_array_equal(mapped.query(X[:300], 40), index.query(X[:300], 40))


def test_anything_else_is_read_as_usual(random, path):
    X = random.random((50, 3))
    for index in Index(sparse.csr_array(X)), Index(X, "mahalanobis"), Index(X, memory_limit="9MB"), Index(X[:0]):
        save(index, path)
        assert_array_equal(load(path, mmap=True).count(X, 0.5), index.count(X, 0.5))
    save(vicinal.KNeighborsRegressor(1).fit(X, X[:, 0]), path)
    assert_array_equal(load(path, mmap=True).predict(X), X[:, 0])


def test_another_layout_is_passed_over(random, path, monkeypatch):
    index = Index(random.random((50_000, 3)))
    save(index, path)
    monkeypatch.setattr(arrangements, "LAYOUT", 2)
    assert_array_equal(load(path, mmap=True).query(None, 2), index.query(None, 2))


@pytest.mark.slow
def test_another_processor_reads_the_codes(random, path, run_python):
    settings, can_run = instruction_sets().get("avx2", ({}, False))
    if not can_run:
        pytest.skip("this processor cannot run avx2")
    X = random.choice([-1.0, 1.0], (2000, 200)) * (1 + random.random((2000, 1)) / 100)
    X[:500] = np.abs(X[:500])
    save(Index(X), path)
    script = f"import vicinal; index = vicinal.load({str(path)!r}, mmap=True); print(index.query(None, 3)[1].sum())"
    assert int(run_python(script, **settings, VICINAL_CHECK_BOUNDS="1")) == Index(X).query(None, 3)[1].sum()


def test_saving_over_the_file_is_safe_and_writing_to_it_is_noticed(random, path):
    X = random.random((50_000, 3))
    save(Index(X), path)
    mapped = load(path, mmap=True)
    mapped.add([[5, 5, 5]])
    save(mapped, path)
    again = load(path, mmap=True)
    assert mapped.query([[4, 4, 4]])[1] == again.query([[4, 4, 4]])[1] == 50_000
    with path.open("r+b") as file:
        file.truncate(100)
    with pytest.raises(OSError, match=r"index\.vicinal has been written to"):
        again.query(X[:5])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_a_file_holds_no_trace_of_a_removed_row(random, tmp_path, algorithm):
    X = random.normal(size=(20_000, 8))
    for name in "ab":
        X[:2000] = random.normal(size=(2000, 8))
        index = Index(X, algorithm=algorithm)
        index.query(None, 1)
        index.remove(np.arange(2000))
        save(index, tmp_path / name)
    first, second = (vicinal.persistence.files._mapped_tensors(tmp_path / name) for name in "ab")
    assert {name: held.tobytes() for name, held in first.items()} == {
        name: held.tobytes() for name, held in second.items()
    }


def test_damage_never_leads_a_kernel_out_of_bounds(run_python, tmp_path):
    script = f"""
import json, numpy as np, vicinal
from vicinal.persistence import arrangements
arrangements.FEWEST_BYTES = 1
random, path, refused = np.random.default_rng(0), {str(tmp_path / "index")!r}, 0
X = random.normal(size=(2500, 5)) + 50 * random.integers(4, size=(2500, 1))
for algorithm in "brute", "kd_tree", "ball_tree":
    vicinal.save(vicinal.Index(X, algorithm=algorithm), path)
    good = np.fromfile(path, np.uint8)
    start = 8 + int(good[:8].view("<u8")[0])
    spans = [entry["data_offsets"] for entry in json.loads(good[8:start].tobytes()).values() if "dtype" in entry]
    for _ in range(150):
        bad = good.copy()
        first, last = start + np.array(spans[random.integers(len(spans))])
        places = random.integers(first, last, random.choice([1, 20, 5000]))
        bad[places] = random.choice([0, 255, 127, 49, random.integers(256)], len(places))
        bad.tofile(path)
        try:
            vicinal.load(path, mmap=True).query(X[::50], random.choice([1, 5, 60]))
        except (ValueError, RuntimeError):
            refused += 1
print(0 < refused < 450)"""
    assert run_python(script, VICINAL_CHECK_BOUNDS="1", PYTHONWARNINGS="ignore").strip() == "True"
