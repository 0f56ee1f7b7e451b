"""Every kind of call on awkward shapes, types and sizes, from the rows to the answer, ranked by ratio."""

import pickle
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.impute
import sklearn.neighbors
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

import vicinal
from benchmarks import peers
from benchmarks.data import GENERATORS
from benchmarks.harness import OURS, Table, available, race

LIBRARIES = {OURS: vicinal, "scikit-learn": sklearn.neighbors}


def _draw(source, count, queries, width, dtype="float32"):
    table = GENERATORS[source](np.random.default_rng(count + width), count + queries, width).astype(dtype)
    return table[:count], table[count:]


def _size(X, Q):
    return f"{X.shape[0]:,} × {X.shape[1]:,}, {Q.shape[0]:,} {'query' if Q.shape[0] == 1 else 'queries'}"


def _each_library(call, *arguments, **options):
    return {name: partial(call, library, *arguments, **options) for name, library in LIBRARIES.items()}


def _build_and_query(build, X, Q, k):
    return build(X)(Q, k)


def shapes():
    for source, count, queries, width, k in [
        ("Gaussian", 10, 500_000, 64, 1),
        ("Gaussian", 50, 500_000, 32, 1),
        ("Gaussian", 256, 100_000, 128, 1),
        ("Gaussian", 600, 50_000, 12, 3),
        ("Gaussian", 3000, 300, 40, 3000),
        ("Gaussian", 200_000, 1, 100, 10),
        ("Gaussian", 1000, 300, 8000, 5),
        ("clustered", 100_000, 10, 200, 10),
        ("clustered", 20_000, 500, 300, 500),
        ("one-hot", 20_000, 500, 500, 10),
        ("lognormal", 50_000, 1000, 50, 10),
        ("walk", 100_000, 2000, 40, 10),
        ("plane", 100_000, 2000, 24, 10),
        ("uniform", 20, 1_000_000, 2, 1),
        ("uniform", 1_000_000, 1, 3, 1),
        ("uniform", 1_000_000, 1_000_000, 1, 2),
        ("uniform", 100_000, 200, 3, 5000),
        ("Gaussian", 200_000, 100, 6, 5),
        ("heavy tails", 30_000, 30_000, 10, 20),
    ]:
        X, Q = _draw(source, count, queries, width)
        rivals = {"faiss": peers.faiss_flat, "intelex": peers.intelex} if width > 6 or count < 100 else {}
        rivals |= {"pykdtree": peers.pykdtree, "scipy": peers.scipy_tree} if width <= 40 else {}
        builders = {OURS: peers.ours()} | {name: rivals[name] for name in available(rivals, X[:100])}
        calls = {name: partial(_build_and_query, build, X, Q, k) for name, build in builders.items()}
        yield f"`Index`: {source}, {_size(X, Q)}, k={k}", calls


def _kneighbors(library, X, Q, **options):
    return library.NearestNeighbors(n_jobs=-1, **options).fit(X).kneighbors(Q)


def inputs():
    X, Q = _draw("bytes", 30_000, 1000, 24, "float64")
    forms = {dtype: partial(np.asarray, dtype=dtype) for dtype in ("float16", "int16", "int64", "uint8")}
    forms |= {"bool": lambda rows: rows > 127, "columns": np.asfortranarray, "a frame": pd.DataFrame}
    for name, form in (forms | {"lists": np.ndarray.tolist}).items():
        yield f"`kneighbors` on {name}: {_size(X, Q)}", _each_library(_kneighbors, form(X), form(Q))
    for count, width, density, queries in (20_000, 5000, 0.005, 500), (5000, 200, 0.4, 500), (100_000, 10**5, 2e-4, 1):
        X = sparse.random(count, width, density, "csr", rng=0)
        for metric in "euclidean", "manhattan", "cosine":
            label = f"`kneighbors`, {metric}: sparse at {density:.2%}, {_size(X, X[:queries])}"
            yield label, _each_library(_kneighbors, X, X[:queries], metric=metric)


def metrics():
    X, Q = _draw("uniform", 10_000, 200, 30, "float64")
    for options in [
        *({"metric": name} for name in ("braycurtis", "canberra", "chebyshev", "correlation", "nan_euclidean")),
        {"metric": "seuclidean", "metric_params": {"V": X.var(axis=0)}},
        {"p": 2.7},
        {"p": 0.7, "algorithm": "brute"},
        {"algorithm": "kd_tree"},
        {"algorithm": "ball_tree"},
    ]:
        named = ", ".join(f"{name}={value}" for name, value in options.items() if name != "metric_params")
        yield f"`kneighbors`, {named}: {_size(X, Q)}", _each_library(_kneighbors, X, Q, **options)
    for name, levels in ("hamming", 3), ("dice", 2), ("yule", 2):
        rows = (X * levels).astype(int if levels > 2 else bool)
        yield f"`kneighbors`, metric={name}: {_size(X, Q)}", _each_library(_kneighbors, rows, rows[:200], metric=name)
    X, Q = _draw("Gaussian", 5000, 500, 500, "float64")
    X[np.abs(X) > 2] = np.nan
    yield f"`kneighbors`, nan_euclidean: {_size(X, Q)}", _each_library(_kneighbors, X, Q, metric="nan_euclidean")
    X, Q = _draw("Gaussian", 50_000, 1, 384)
    yield f"`kneighbors`, cosine: {_size(X, Q)}", _each_library(_kneighbors, X, Q, metric="cosine")
    table = cdist(*[_draw("Gaussian", 3000, 0, 4)[0]] * 2)
    yield "`kneighbors`, precomputed: 3,000 rows", _each_library(_kneighbors, table, table[:1000], metric="precomputed")
    X, Q = _draw("Gaussian", 300, 50, 3)
    function = {"metric": lambda a, b: np.abs(a - b).sum(), "algorithm": "brute"}
    yield f"`kneighbors`, a function: {_size(X, Q)}", _each_library(_kneighbors, X, Q, **function)


def tables():
    for metric in "euclidean", "cosine":
        for dtype in "float32", "float64":
            for count, queries, width in (2000, 2000, 100), (2000, 2000, 500), (50_000, 1, 384):
                X, Q = _draw("Gaussian", count, queries, width, dtype)
                calls = {OURS: vicinal.pairwise_distances, "scikit-learn": pairwise_distances}
                label = f"`pairwise_distances`, {metric}: {dtype}, {_size(X, Q)}"
                yield label, {name: partial(call, Q, X, metric) for name, call in calls.items()}
        X = sparse.random(5000, 5000, 0.005, "csr", rng=0)
        label = f"`pairwise_distances`, {metric}: sparse, {_size(X, X[:500])}"
        yield label, {name: partial(call, X[:500], X, metric) for name, call in calls.items()}


def radii():
    X, Q = _draw("Gaussian", 30_000, 3000, 3, "float64")
    for radius in 0.15, 1:
        label = f"r={radius}: {_size(X, Q)}"
        calls = _each_library(lambda library, r: library.KDTree(X).query_radius(Q, r), radius)
        yield f"`KDTree.query_radius`, {label}", calls
        calls = _each_library(lambda library, r: library.radius_neighbors_graph(Q, r, n_jobs=-1), radius)
        yield f"`radius_neighbors_graph`, r={radius}: {len(Q):,} × 3", calls
    for radius in 3, 99:
        calls = _each_library(lambda library, r: library.KDTree(X).query_radius(Q, r, count_only=True), radius)
        calls["scipy"] = partial(lambda r: KDTree(X).query_ball_point(Q, r, workers=-1, return_length=True), radius)
        yield f"Counting, r={radius}: {_size(X, Q)}", calls
    steps = np.linspace(0.05, 1, 20)
    calls = _each_library(lambda library: library.KDTree(X).two_point_correlation(Q, steps))
    calls["scipy"] = lambda: KDTree(X).count_neighbors(KDTree(Q), steps)
    yield f"`two_point_correlation`, 20 radii: {_size(X, Q)}", calls
    X, Q = _draw("Gaussian", 20_000, 500, 100)
    for radius in 11.5, 14:
        calls = _each_library(lambda library, r: library.NearestNeighbors().fit(X).radius_neighbors(Q, r), radius)
        yield f"`radius_neighbors`, r={radius}: {_size(X, Q)}", calls


def _fit_and(library, method, name, X, y, Q, **options):
    return getattr(getattr(library, name)(n_jobs=-1, **options).fit(X, y), method)(Q)


def estimators():
    (X, Q), random = _draw("Gaussian", 30_000, 10_000, 3, "float64"), np.random.default_rng(0)
    few, many, outputs = (random.integers(*draw) for draw in ((0, 4, len(X)), (0, 3000, len(X)), (0, 2, (len(X), 30))))
    for note, method, name, y, options in [
        ("3,000 classes", "predict", "KNeighborsClassifier", many, {}),
        ("3,000 classes", "predict_proba", "KNeighborsClassifier", many, {}),
        ("text labels", "predict", "KNeighborsClassifier", few.astype(str).astype(object), {}),
        ("30 outputs", "predict", "KNeighborsClassifier", outputs, {}),
        ("30 outputs", "predict", "KNeighborsRegressor", outputs, {}),
        ("k=200, by distance", "predict", "KNeighborsRegressor", few, {"n_neighbors": 200, "weights": "distance"}),
        ("r=0.3", "predict", "RadiusNeighborsClassifier", few, {"radius": 0.3, "outlier_label": 0}),
        ("r=0.3", "predict", "RadiusNeighborsRegressor", few, {"radius": 0.3}),
        ("k=5", "transform", "KNeighborsTransformer", None, {}),
        ("r=0.2", "transform", "RadiusNeighborsTransformer", None, {"radius": 0.2}),
        ("novelty", "score_samples", "LocalOutlierFactor", None, {"novelty": True}),
    ]:
        yield f"`{name}.{method}`, {note}: {_size(X, Q)}", _each_library(_fit_and, method, name, X, y, Q, **options)


def densities():
    theirs = {"DBSCAN": sklearn.cluster, "KernelDensity": sklearn.neighbors, "KNNImputer": sklearn.impute}

    def each(name, use, **options):
        libraries = {OURS: vicinal, "scikit-learn": theirs[name]}
        return {key: partial(use, getattr(library, name)(**options)) for key, library in libraries.items()}

    for source, count, width, eps in ("Gaussian", 300, 2, 0.3), ("one-hot", 3000, 200, 1.5), ("walk", 20_000, 12, 5):
        X = _draw(source, count, 0, width, "float64")[0]
        size = f"{source}, {count:,} × {width}"
        yield f"`DBSCAN`: {size}", each("DBSCAN", lambda model, X=X: model.fit(X), eps=eps, n_jobs=-1)
        for kernel in "gaussian", "tophat":
            calls = each("KernelDensity", lambda model, X=X: model.fit(X).score_samples(X[:100]), kernel=kernel)
            yield f"`KernelDensity`, {kernel}: {size}, 100 queries", calls
        holed = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)[:2000]
        calls = each("KNNImputer", lambda model, X=holed: model.fit_transform(X))
        yield f"`KNNImputer`, 30% missing: {source}, {len(holed):,} × {width}", calls


def points():
    trees = {OURS: vicinal.spatial.KDTree, "scipy": KDTree}
    for count, width in (200, 2), (50_000, 3), (5000, 10):
        X, Q = _draw("uniform", count, 500, width, "float64")
        r = (10 / count) ** (1 / width)
        for label, use in {
            "query, periodic": lambda tree, X=X, Q=Q: tree(X, boxsize=1).query(Q, 4, workers=-1),
            "query_ball_point, p=1": lambda tree, X=X, Q=Q, r=r: tree(X).query_ball_point(Q, r, 1, workers=-1),
            "query_pairs": lambda tree, X=X, r=r: tree(X).query_pairs(r / 2),
        }.items():
            yield f"`spatial.KDTree`, {label}: {count:,} × {width}", {key: partial(use, trees[key]) for key in trees}


def _through_a_file(model, Q):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        if type(model).__module__.startswith("vicinal"):
            vicinal.save(model, path)
            return vicinal.load(path).predict(Q)
        path.write_bytes(pickle.dumps(model))
        return pickle.loads(path.read_bytes()).predict(Q)


def files():
    for width in 3, 100:
        X, Q = _draw("Gaussian", 100_000, 1000, width)
        models = {name: library.KNeighborsClassifier().fit(X, X[:, 0] > 0) for name, library in LIBRARIES.items()}
        calls = {name: partial(_through_a_file, model, Q) for name, model in models.items()}
        yield f"Save, load and predict: {_size(X, Q)}", calls


def wide(options):
    warnings.simplefilter("ignore")
    table = Table("Odd cases, with the build", "none below 0.5×; nine in ten above 1.5×")
    for cases in shapes, inputs, metrics, tables, radii, estimators, densities, points, files:
        for label, calls in cases():
            if options.wants(label):
                table.add(label, race(calls))
    table.rows = [row for _, row in sorted(zip(table.ratios, table.rows, strict=True))]
    return [table]
