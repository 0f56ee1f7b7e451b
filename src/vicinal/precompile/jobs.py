"""The common jobs. An installed package carries every kernel that they use.

To add one, write a function that does the job, and list it in `common_jobs`. A kernel is compiled for the types of its
arguments, so small inputs do as well as any. But a job must lead to each algorithm by name or by shape, as costs differ
between processors. The jobs run while the package is built, where only Numba, SciPy and scikit-learn are at hand.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

import vicinal
from vicinal.index.plan import algorithms_for
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.names import METRICS, canonical_name
from vicinal.metrics.sparse import SPARSE_FORMS
from vicinal.runtime.arrays import Array
from vicinal.search.scan.filters import filter_for

Job = Callable[[], Any]

COMMON_METRICS = "euclidean", "manhattan", "cosine"
COMMON_DTYPES = "float64", "float32"
DTYPES = *COMMON_DTYPES, "float16", "uint8", "int8", "bool"  # any other is stored as one of these
POWERS = 0.5, 1.5, 3, 5  # Minkowski distances are searched in four spaces
ROWS = 8192  # enough for the scan to look for cells
FEW_ROWS = 200
WIDTH = 8
BITS = 64
WIDE = 256  # enough for a few queries to be screened, and for a graph to score each pair once


def _rows(count: int, width: int = WIDTH, dtype: str = "float64") -> Array:
    """Distinct rows that every metric takes: no value is negative, and fractions are latitudes."""
    random = np.random.default_rng(0)
    if dtype == "bool":
        return random.random((count, width)) < 0.5
    return random.uniform(0, 1.5 if "float" in dtype else 100, (count, width)).astype(dtype)


def _rows_for(metric: str, count: int, dtype: str, width: int = WIDTH) -> Array:
    if dtype == "bool" or isinstance(METRICS[metric].example(), Boolean):
        return _rows(count, max(width, BITS), "bool")
    return _rows(count, 2 if metric == "haversine" else width, dtype)


def _ask(index: vicinal.Index, Q: Any) -> None:
    radius = index.query(Q, 3)[0].max()
    index.query_radius(Q, radius)
    index.query_radius(Q, radius, k=3)
    index.count(Q, radius)


def _arranged(X: Array, metric: str, algorithm: str, **parameters: Any) -> vicinal.Index:
    index = vicinal.Index(X, metric, algorithm=algorithm, metric_params=parameters, n_jobs=1)
    _ = index.algorithm  # which arranges the rows
    return index


def _search(metric: str, dtype: str, algorithm: str, **parameters: Any) -> None:
    X = _rows_for(metric, ROWS, dtype)
    for rows in X, np.tile(X[:100], (80, 1)):  # copies are searched once
        index = _arranged(rows, metric, algorithm, **parameters)
        _ask(index, X[:10])
        _ = index.data


def _direct(metric: str, dtype: str, **parameters: Any) -> None:
    """What an index does before it is arranged, and as it changes."""
    X = _rows_for(metric, FEW_ROWS, dtype)
    index = vicinal.Index(X, metric, algorithm="brute", metric_params=parameters)
    _ask(index, X[:1])
    index.add(X[:10])
    index.remove([0])
    _ask(index, X[:1])
    vicinal.pairwise_distances(X, metric=metric, metric_params=parameters)
    X = _rows_for(metric, ROWS, dtype, WIDE)
    vicinal.Index(X, metric, algorithm="brute", metric_params=parameters, n_jobs=1).query(X[:4])


def _graph(metric: str, dtype: str, **parameters: Any) -> None:
    index = _arranged(_rows_for(metric, ROWS, dtype, WIDE), metric, "brute", **parameters)
    radius = index.query(k=1)[0].min()
    index.query_radius(None, radius)
    index.count(None, radius)


def _sparse(metric: str) -> None:
    X = csr_array(_rows(FEW_ROWS))
    _ask(vicinal.Index(X, metric), X)
    vicinal.pairwise_distances(X, metric=metric)


def _precomputed() -> None:
    distances = _rows(FEW_ROWS, FEW_ROWS)
    _ask(vicinal.Index(distances, "precomputed"), distances)


def _jobs_for(metric: str, dtypes: Sequence[str], **parameters: Any) -> list[Job]:
    entry = METRICS[metric]
    example = entry.define(2, lambda: np.zeros(2), **parameters) if parameters else entry.example()
    algorithms = algorithms_for(example)[: 1 if isinstance(example, Boolean) else 2]
    jobs: list[Job] = []
    for dtype in dtypes:
        jobs += [partial(_search, metric, dtype, algorithm, **parameters) for algorithm in algorithms]
        jobs.append(partial(_direct, metric, dtype, **parameters))
    if filter_for(example.space) and example.is_symmetric:
        jobs.append(partial(_graph, metric, dtypes[0], **parameters))
    if type(example) in SPARSE_FORMS:
        jobs.append(partial(_sparse, metric))
    return jobs


def search_jobs(metric: str, dtypes: Sequence[str]) -> list[Job]:
    """Nearest, radius and count, by the scan and by the kind of tree that "auto" would choose."""
    name = canonical_name(metric)
    for dtype in dtypes:
        if dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
        if name == "haversine" and "float" not in dtype:
            raise ValueError(f"haversine takes radians, which {dtype} cannot hold")
    if name == "precomputed":
        return [_precomputed]
    if name == "minkowski":
        return [job for p in POWERS for job in _jobs_for(name, dtypes, p=p)]
    return _jobs_for(name, dtypes)


def _ball_tree(dtype: str) -> None:
    X = _rows(FEW_ROWS, dtype=dtype)
    _ask(vicinal.Index(X, algorithm="ball_tree"), X)


def _symmetric_table() -> None:
    vicinal.pairwise_distances(_rows(FEW_ROWS, FEW_ROWS))


def _spatial(dtype: str) -> None:
    tree = vicinal.spatial.KDTree(_rows(FEW_ROWS, 3, dtype))
    tree.query_pairs(0.2)
    tree.sparse_distance_matrix(tree, 0.2)
    tree.count_neighbors(tree, [0.1, 0.2])


def _votes() -> None:
    X = _rows(FEW_ROWS).round()  # so that rows tie
    y = np.arange(FEW_ROWS) % 2
    vicinal.KNeighborsClassifier().fit(X, y).predict(X)
    vicinal.KNeighborsRegressor().fit(X, y).predict(X)


def _densities(dtype: str) -> None:
    X = _rows(FEW_ROWS, 3, dtype)
    for algorithm in "brute", "kd_tree":
        vicinal.KernelDensity(algorithm=algorithm).fit(X).score_samples(X)


def _clusters(dtype: str) -> None:
    X = _rows(10 * FEW_ROWS, 3, dtype)
    X[:FEW_ROWS] /= 100  # a clump whose rows have too many neighbours to list, and a second one
    X[FEW_ROWS : 2 * FEW_ROWS] = X[:FEW_ROWS] + 1
    for algorithm in "brute", "kd_tree":
        vicinal.DBSCAN(0.1, algorithm=algorithm).fit(X)
    vicinal.DBSCAN(0.2, metric="precomputed").fit(vicinal.pairwise_distances(X[:FEW_ROWS]))


def _imputation(dtype: str) -> None:
    for count in FEW_ROWS, ROWS:
        X = _rows(count, 4 * WIDTH, dtype)
        X[::2, 0] = np.nan
        vicinal.KNNImputer().fit(X).transform(X[:2])
        vicinal.KNNImputer().fit_transform(X)


def _learned() -> None:
    X = _rows(FEW_ROWS)
    vicinal.LearnedNeighborsRegressor().fit(X, X[:, 0]).predict_interval(X)


def common_jobs() -> list[Job]:
    """The longest come first, so that processes that share them finish together."""
    jobs = [job for metric in (*COMMON_METRICS, "inner_product") for job in search_jobs(metric, COMMON_DTYPES)]
    for job in _ball_tree, _spatial, _densities, _clusters, _imputation:
        jobs += [partial(job, dtype) for dtype in COMMON_DTYPES]
    jobs += search_jobs("seuclidean", ["float64"])  # for the Bayes error
    jobs += [partial(_search, "euclidean", "uint8", "brute"), partial(_direct, "euclidean", "uint8")]  # for images
    return [*jobs, _precomputed, _symmetric_table, _votes, _learned]
