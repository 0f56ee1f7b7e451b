"""The common jobs. An installed package carries every kernel that they use.

A kernel is compiled for the types of its arguments, so small inputs do as well as any. But a job must lead to each
algorithm by name or by shape, as costs differ between processors. The jobs run while the package is built, where only
Numba, SciPy and scikit-learn are at hand. The commands use no kernels of their own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import vicinal
from vicinal.index.plan import algorithms_for
from vicinal.metrics.names import METRICS, canonical_name
from vicinal.runtime.arrays import Array

Job = Callable[[], Any]

COMMON_METRICS = "euclidean", "manhattan", "cosine"
COMMON_DTYPES = "float64", "float32"
ROWS = 8192  # enough for the scan to look for cells
FEW_ROWS = 200
WIDTH = 8


def _rows(count: int, width: int = WIDTH, dtype: str = "float64") -> Array:
    """Values that every metric takes: none is negative, and all are latitudes."""
    return np.random.default_rng(0).uniform(0, 1.5, (count, width)).astype(dtype)


def _ask(index: vicinal.Index, Q: Array) -> None:
    radius = index.query(Q, 3)[0].max()
    index.query_radius(Q, radius)
    index.count(Q, radius)


def _search(metric: str, dtype: str, algorithm: str, width: int) -> None:
    X = _rows(ROWS, width, dtype)
    for rows in X, np.tile(X[:100], (80, 1)):  # copies are searched once
        index = vicinal.Index(rows, metric, algorithm=algorithm)
        _ = index.algorithm  # which arranges the rows
        _ask(index, X[:10])
        index.query(index.data[:10])


def _direct(metric: str, dtype: str, width: int) -> None:
    """What an index does before it is arranged, and as it changes."""
    X = _rows(FEW_ROWS, width, dtype)
    index = vicinal.Index(X, metric, algorithm="brute")
    _ask(index, X[:1])
    index.add(X[:10])
    index.remove([0])
    _ask(index, X[:1])
    vicinal.pairwise_distances(X, metric=metric)


def search_jobs(metric: str, dtypes: Sequence[str]) -> list[Job]:
    """Nearest, radius and count, by the scan and by the kind of tree that "auto" would choose."""
    name = canonical_name(metric)
    if name == "precomputed":
        return [_precomputed]
    width = 2 if name == "haversine" else WIDTH
    algorithms = algorithms_for(METRICS[name].example())[:2]
    jobs: list[Job] = [partial(_search, name, dtype, algorithm, width) for dtype in dtypes for algorithm in algorithms]
    return jobs + [partial(_direct, name, dtype, width) for dtype in dtypes]


def _precomputed() -> None:
    distances = _rows(FEW_ROWS, FEW_ROWS)
    _ask(vicinal.Index(distances, "precomputed"), distances)


def _symmetric_table() -> None:
    vicinal.pairwise_distances(_rows(FEW_ROWS, FEW_ROWS))


def _spatial() -> None:
    tree = vicinal.spatial.KDTree(_rows(FEW_ROWS, 3))
    tree.query_pairs(0.2)
    tree.count_neighbors(tree, [0.1, 0.2])


def _votes() -> None:
    X = _rows(FEW_ROWS).round()  # so that rows tie
    y = np.arange(FEW_ROWS) % 2
    vicinal.KNeighborsClassifier().fit(X, y).predict(X)
    vicinal.KNeighborsRegressor().fit(X, y).predict(X)


def common_jobs() -> list[Job]:
    jobs = [job for metric in (*COMMON_METRICS, "inner_product") for job in search_jobs(metric, COMMON_DTYPES)]
    jobs += search_jobs("seuclidean", ["float64"])  # for the Bayes error
    return [*jobs, _precomputed, _symmetric_table, _spatial, _votes]
