"""An index that is added to, filtered and reopened."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.spatial

import vicinal
from benchmarks.data import GENERATORS, Workload
from benchmarks.harness import OURS, Figures, Options, Table, available, race

SCANS = "bunny", "LiDAR, scan order"


def _draw(source, count, width):
    return GENERATORS[source](np.random.default_rng(width), count, width).astype(np.float32)


def _arranged(X, *arguments, **options):
    index = vicinal.Index(X, *arguments, **options)
    assert index.algorithm
    return index


def _faiss(X, kind="IndexFlatL2"):
    import faiss

    index = getattr(faiss, kind)(X.shape[1])
    index.add(X)
    return index


def _in_turn(add, search, rows):
    for row in rows[:, None]:
        add(row)
        search(row + 1, 10)


def adding(_options):
    table = Table("Add a row and query, 20 times", "≥ 4× faiss")
    X = _draw("Gaussian", 200_000, 384)
    index = _arranged(X)
    calls = {name: (peer.add, peer.search) for name, peer in available({"faiss": _faiss}, X).items()}
    calls[OURS] = index.add, index.query
    table.add("200,000 × 384", race({name: partial(_in_turn, *pair, X[:20]) for name, pair in calls.items()}))
    return table


def _grown(X, algorithm):
    index = vicinal.Index(X[:0], algorithm=algorithm)
    for start in range(0, len(X), 100):
        index.add(X[start : start + 100])
    assert index.algorithm
    return index


def growing(_options):
    figures = Figures("Against a new index")
    for algorithm, width, target in ("brute", 64, "≤ 5×"), ("kd_tree", 3, "≤ 10×"):
        X = _draw("Gaussian", 1_000_000, width)
        seconds = race({OURS: partial(_grown, X, algorithm), "new": partial(_arranged, X, algorithm=algorithm)})
        label = f"{algorithm}, 1,000,000 × {width}: "
        figures.add(label + "adding 100 at a time ÷ one build", target, f"{seconds[OURS] / seconds['new']:.1f}×")
        index = _arranged(X, algorithm=algorithm)
        Q = X[: 200 if algorithm == "brute" else 20_000] * 1.1
        for rows in np.random.default_rng(0).permutation(len(X))[:200_000].reshape(20, -1):
            index.remove(rows)
            index.add(-X[rows])
            index.query(Q[:10], 10)
        new = _arranged(index.data, algorithm=algorithm)
        seconds = race({OURS: partial(index.query, Q, 10), "new": partial(new.query, Q, 10)})
        figures.add(label + "queries after replacing a fifth", "≤ 1.3×", f"{seconds[OURS] / seconds['new']:.2f}×")
    return figures


def _faiss_filtered(X):
    import faiss

    index = _faiss(X)

    def search(Q, k, where):
        bitmap = np.packbits(where, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        return index.search(Q, k, params=faiss.SearchParameters(sel=selector))

    return search


def filtering(_options):
    table = Table("Filtered queries, 200,000 × 128", "≥ 4× faiss, and at most 1.2× the time with no filter")
    X = _draw("Gaussian", 200_000, 128)
    searches = available({OURS: lambda X: _arranged(X).query, "faiss": _faiss_filtered}, X)
    for Q in X[:1] * 1.1, X[:200] * 1.1:
        plain = race({OURS: partial(searches[OURS], Q, 10)})[OURS]
        for share in 0.5, 0.05, 0.001:
            mask = np.random.default_rng(0).random(len(X)) < share
            seconds = race({name: partial(search, Q, 10, where=mask) for name, search in searches.items()})
            table.add(
                f"{len(Q)} at a time, {share:.1%} kept ({seconds[OURS] / plain:.2f} of no filter's time)", seconds
            )
    return table


def products(options):
    table = Table("Inner product", "≥ 4× faiss; 3× with AVX2")
    workloads = [Workload("Gaussian", 100_000, 384), Workload("factors", 200_000, 64), Workload("SIFT")]
    for workload, label, X, Q in Options(options.data, "").each(workloads):
        builders = {OURS: lambda X: _arranged(X, "ip").query, "faiss": lambda X: _faiss(X, "IndexFlatIP").search}
        searches = available(builders, X)
        np.testing.assert_allclose(searches[OURS](Q[:5], 1)[0][:, 0], -(Q[:5].astype(float) @ X.T).max(axis=1))
        table.add(label, race({name: partial(search, Q, workload.k) for name, search in searches.items()}))
    return table


def overlap(options):
    table = Table("The k nearest within a radius, on scans that barely overlap", "≥ 2× SciPy")
    for _, label, X, _ in Options(options.data, "").each([Workload(name, dtype="float64") for name in SCANS]):
        Q = X + np.ptp(X, axis=0) * [0.9, 0, 0]
        r = np.ptp(X[:, 0]) / 100
        calls = {
            OURS: partial(_arranged(X).query_radius, Q, r, 8),
            "scipy": partial(scipy.spatial.KDTree(X).query, Q, 8, distance_upper_bound=r, workers=-1),
        }
        assert len(calls[OURS]().rows) == np.isfinite(calls["scipy"]()[0]).sum()
        table.add(label.rsplit(", ", 2)[0], race(calls))
    return table


def _faiss_mapped(X, folder):
    import faiss

    faiss.write_index(_faiss(X), str(folder / "faiss"))
    return lambda Q: faiss.read_index(str(folder / "faiss"), faiss.IO_FLAG_MMAP_IFC).search(Q, 10)


def _ours_mapped(X, folder):
    vicinal.save(vicinal.Index(X, copy=False), folder / "ours")
    return lambda Q: vicinal.load(folder / "ours", mmap=True).query(Q, 10)


def reopening(_options):
    table = Table("Open a mapped file and answer one query", "≥ 1.5× faiss")
    X = _draw("Gaussian", 1_000_000, 128)
    with tempfile.TemporaryDirectory() as folder:
        searches = available({OURS: _ours_mapped, "faiss": _faiss_mapped}, X, Path(folder))
        table.add("1,000,000 × 128", race({name: partial(search, X[:1] * 1.1) for name, search in searches.items()}))
    return table


def changes(options):
    parts = adding, growing, filtering, products, overlap, reopening
    return [part(options) for part in parts if options.wants(part.__name__)]
