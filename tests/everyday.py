"""What users do with default options, written apart from the jobs that the package is built with."""

import contextlib
import io
import pickle
import tempfile
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor

import vicinal
from vicinal.cli import app
from vicinal.precompile.jobs import common_jobs
from vicinal.precompile.tiers import variants_in_use
from vicinal.runtime.jit import KERNELS

METHODS = "predict", "predict_proba", "transform", "score_samples", "kneighbors_graph", "radius_neighbors", "explain"
RANDOM = np.random.default_rng(1)


def searches(X):
    Q = X[:40]
    for metric in "euclidean", "manhattan", "cosine", "inner_product":
        index = vicinal.Index(X, metric)
        radius = index.query(k=3)[0].min()
        for _ in range(5):  # single queries get a path of their own
            index.query(Q[:1], 3)
        index.query(Q, 100, where=np.arange(len(X)) % 10 > 0)
        index.query(Q, exclude=[[0]] * len(Q))
        index.query_radius(Q, radius, k=3)
        index.pairs(radius)
        index.remove(index.add(Q)[:5])
        index.count(Q, radius)
        pickle.loads(pickle.dumps(index)).query_radius(Q, radius)
        vicinal.pairwise_distances(Q, X, metric)


def few_queries(X):
    for metric in "euclidean", "manhattan", "cosine", "inner_product":
        for count in 1, 10:
            vicinal.Index(X, metric).query(X[:count], 5)


def trees(X):
    for tree in vicinal.KDTree(X), vicinal.BallTree(X):
        tree.query(X[:40], 3)
        tree.query_radius(X[:40], 1.0)
        tree.query_radius(X[:40], 1.0, count_only=True)
    tree = vicinal.spatial.KDTree(X[:, :3])
    tree.query(X[:40, :3], 2)
    tree.query_ball_point(X[:40, :3], 1.0)
    tree.query_ball_tree(tree, 0.5)
    tree.sparse_distance_matrix(tree, 0.5)
    tree.count_neighbors(tree, [0.5, 1])


def estimators(X):
    X = pd.DataFrame(X[:300] / (2 * X.shape[1]) ** 0.5)  # so that the default radii reach some rows
    y = np.arange(len(X)) % 3
    for kind in (getattr(vicinal, name) for name in vicinal.__all__):
        if isinstance(kind, type) and issubclass(kind, BaseEstimator):
            model = kind().fit(X, y + X[0] if is_regressor(kind()) else y)
            for method in METHODS:
                if hasattr(model, method):
                    getattr(model, method)(X[:40])


def unlabelled(X):
    for rows in X, X.round():  # which makes copies of narrow rows
        vicinal.KernelDensity().fit(rows).score_samples(rows)
        vicinal.DBSCAN(X.shape[1] ** 0.5).fit(rows)
        vicinal.KNNImputer().fit_transform(np.where(rows > 1, np.nan, rows))


def texts():
    X = sparse.random_array((200, 300), density=0.05, format="csr", dtype="float32", rng=RANDOM)
    for metric in "euclidean", "manhattan", "cosine":
        vicinal.KNeighborsClassifier(metric=metric).fit(X, np.arange(200) % 2).predict(X)


def commands():
    table = pd.DataFrame(RANDOM.normal(size=(120, 3)), columns=list("abc"))
    table["label"] = np.where(table["a"] > table["b"], "yes", "no")
    table.loc[::20, "b"] = np.nan
    lines = "evaluate t.csv --target label", "fit t.csv --target c -o m", "predict m t.csv", "search t.csv -k 3"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table.to_csv("t.csv", index=False)
        for line in lines:
            with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
                assert not app(line.split(), standalone_mode=False)


def check():
    warnings.simplefilter("ignore")
    for name in vicinal.__all__:
        getattr(vicinal, name)
    assert not variants_in_use(), "A process that compiles for another tier imports these, and cannot run its kernels"
    for job in common_jobs():
        job()
    shipped = set(variants_in_use())
    for shape in (150, 3), (1500, 40):
        for dtype in "float64", "float32":
            X = RANDOM.normal(size=shape).astype(dtype)
            searches(X)
            trees(X)
            estimators(X)
            unlabelled(X)
    vicinal.KNeighborsClassifier().fit(RANDOM.integers(256, size=(1500, 300), dtype="uint8"), [0, 1] * 750).predict(
        None
    )
    for dtype in "float64", "float32":
        few_queries(RANDOM.normal(size=(20_000, 100)).astype(dtype))
    texts()
    commands()
    missing = [f"{each.name}{each.signature}" for each in set(variants_in_use()) - shipped]
    assert not missing, "Add jobs to precompile/jobs.py for:\n" + "\n".join(missing)
    return sorted(f"{each.__module__}.{each.__name__}" for each in KERNELS if not each.signatures)
