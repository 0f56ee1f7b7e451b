"""Inputs that defeat a filter or a tree, very few queries, and the graph of the rows themselves."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.neighbors
from scipy import sparse

import vicinal
from benchmarks import peers
from benchmarks.data import Workload
from benchmarks.harness import OURS, Figures, Table, available, race

LIBRARIES = {OURS: vicinal, "scikit-learn": sklearn.neighbors}


def _nearest(X, Q, library, **options):
    return library.NearestNeighbors(n_neighbors=10, n_jobs=-1, **options).fit(X).kneighbors(Q)


def _within(X, Q, r, library):
    return library.NearestNeighbors(n_jobs=-1).fit(X).radius_neighbors(Q, r)


def _cases(folder):
    random = np.random.default_rng(0)
    X = random.normal(size=(50_000, 128))
    yield "zero queries under cosine", partial(_nearest, X, 0 * X[:300], metric="cosine")
    yield "rows on a sphere around the queries", partial(_nearest, X / np.hypot.reduce(X, 1)[:, None], 0 * X[:300])
    far = X[:300] + np.eye(128)[0] * 1e4
    yield "queries far out along one axis", partial(_nearest, X, far)
    X = X[:, :64] * random.lognormal(0, 1, (len(X), 1))
    lifted = np.column_stack([X, np.sqrt(np.vecdot(X, X).max() - np.vecdot(X, X))])
    yield "inner products by an extra column", partial(_nearest, lifted, np.pad(X[:500], [(0, 0), (0, 1)]))
    X = random.normal(size=(50_000, 32)) * np.geomspace(1e6, 1, 32)
    X[:, 0] = random.integers(2, size=len(X)) * 1e9
    yield "columns of very unlike sizes", partial(_nearest, X, X[:500] + 1)
    X = sparse.random_array((100_000, 5000), density=0.002, format="csr", rng=random)
    X = sparse.hstack([X, sparse.csr_array(np.full((100_000, 1), 2e5))], format="csr")
    yield "a constant column in sparse rows", partial(_nearest, X, X[:200])
    X = 1 + random.random((500_000, 2))
    X[:2500] = 0
    yield "a radius beside a pile of copies", partial(_within, X, X[-20_000:], 0.0024)
    X[:30_000] = 0
    np.save(folder / "rows.npy", X[:100_000])
    mapped = np.load(folder / "rows.npy", "r")
    yield "copies in a mapped file", partial(_nearest, mapped, mapped[::10])
    for width in 4000, 30_000:
        X = random.standard_normal((20_000_000 // width, width), np.float32)
        yield f"{width:,} columns", partial(_nearest, X, X[:300] + 1)
    X = random.normal(size=(5000, 500))
    yield "p=3 on 500 columns", partial(_nearest, X, X[:50] + 1, p=3)
    X = np.eye(300)[random.integers(300, size=(30_000, 2))].sum(axis=1)
    yield "one-hot rows, which tie", partial(_nearest, X, X[:500] / 2)


def cliffs(options):
    table = Table("Hard inputs, with the build", "≥ 1× scikit-learn")
    with tempfile.TemporaryDirectory() as folder:
        for label, call in _cases(Path(folder)):
            if options.wants(label):
                table.add(label, race({name: partial(call, library) for name, library in LIBRARIES.items()}))
    return [table]


def _faiss_knn(X):
    import faiss

    return lambda Q, k: faiss.knn(Q, X, k)


def _at_once(build):
    return lambda X: build(X[:50]) and (lambda Q, k: build(X)(Q, k))


def few_queries(options):
    table = Table("Build and a few queries, with `copy=False`", "≥ 1× `faiss.knn` and intelex")
    builders = {OURS: _at_once(peers.ours(copy=False)), "faiss": _faiss_knn, "intelex": _at_once(peers.intelex)}
    shapes = (20_000, 32), (200_000, 128), (30_000, 768)
    workloads = [Workload("Gaussian", *shape, queries=count) for shape in shapes for count in (1, 10, 100)]
    for workload, label, X, Q in options.each(workloads):
        table.add(label, race({name: partial(call, Q, workload.k) for name, call in available(builders, X).items()}))
    return [table]


def graph(options):
    figures = Figures("The rows sent as queries ÷ `Q=None`")
    workloads = [Workload("Gaussian", 60_000, 64), Workload("Gaussian", 30_000, 384), Workload("clustered", 50_000, 96)]
    for _, label, X, _ in options.each([*workloads, Workload("SIFT")]):
        index = vicinal.Index(X)
        seconds = race({OURS: partial(index.query, None, 15), "queries": partial(index.query, X, 16)})
        figures.add(f"{label.rsplit(', ', 2)[0]}, k=15", "≥ 1.6×", f"{seconds['queries'] / seconds[OURS]:.2f}×")
    return [figures]
