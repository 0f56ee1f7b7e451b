"""Metrics other than Euclidean."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances

import vicinal
from benchmarks.data import Workload
from benchmarks.harness import MISSING, OURS, Table, available, check_distances, race
from benchmarks.peers import ours, scikit_learn


def _faiss(metric, p=0):
    def build(X):
        import faiss

        index = faiss.IndexFlat(X.shape[1], getattr(faiss, metric))
        index.metric_arg = p
        index.add(X)
        return index.search

    return build


def _faiss_on_unit_rows(centred):
    def unit(rows):
        rows = rows - rows.mean(axis=1, keepdims=True) if centred else rows
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def build(X):
        search = _faiss("METRIC_INNER_PRODUCT")(unit(X))
        return lambda Q, k: search(unit(Q), k)

    return build


ANGULAR = [Workload("Gaussian", 100_000, 128), Workload("sentences"), Workload("Fashion-MNIST")]
GAPS = [
    Workload("Gaussian", 50_000, 64, queries=500),
    Workload("heavy tails", 50_000, 128, queries=300),
    Workload("SIFT"),
    Workload("Fashion-MNIST", queries=100),
]
POWERS = [
    Workload("Gaussian", 20_000, 32, queries=100),
    Workload("Gaussian", 10_000, 256, queries=30),
    Workload("SIFT", queries=100),
]
DENSE = [  # metric, parameters, target, workloads, the peer besides scikit-learn
    ("cosine", {}, "≥ 3× faiss", ANGULAR, _faiss_on_unit_rows(False)),
    ("correlation", {}, "≥ 3× faiss", ANGULAR[::2], _faiss_on_unit_rows(True)),
    ("manhattan", {}, "≥ 4×", GAPS, _faiss("METRIC_L1")),
    ("chebyshev", {}, "≥ 4×", GAPS, _faiss("METRIC_Linf")),
    ("minkowski", {"p": 3}, "≥ 4×", POWERS, _faiss("METRIC_Lp", 3)),
    ("minkowski", {"p": 1.5}, "≥ 4×", POWERS, _faiss("METRIC_Lp", 1.5)),
    (
        "mahalanobis",
        {},
        "≥ 50×",
        [Workload("clustered", 20_000, 30, dtype="float64", queries=300), Workload("SIFT", queries=24)],
        None,
    ),
    ("haversine", {}, "≥ 10×", [Workload("globe", 200_000, 2, k, "float64", 20_000) for k in (1, 10)], None),
    ("canberra", {}, "none", GAPS[:1], _faiss("METRIC_Canberra")),
]


def dense_metrics(options):
    tables = []
    for metric, parameters, target, workloads, peer in DENSE:
        tables.append(Table(metric + "".join(f", {name}={value}" for name, value in parameters.items()), target))
        for workload, label, X, Q in options.each(workloads, tables[-1].title):
            given = {"VI": np.linalg.inv(np.cov(X.T))} if metric == "mahalanobis" else parameters
            builders = {OURS: ours(metric=metric, metric_params=given)} | ({"faiss": peer} if peer else {})
            if "faiss" not in target:
                builders["scikit-learn"] = scikit_learn(
                    metric=metric, **({"metric_params": given} if "VI" in given else given)
                )
            searches = available(builders, X)
            found = searches[OURS](Q, workload.k)[0]
            if metric == "haversine":
                np.testing.assert_allclose(found[:99], searches["scikit-learn"](Q[:99], workload.k)[0], rtol=1e-9)
            else:
                check_distances(found, X, Q, metric.replace("manhattan", "cityblock"), **given)
            tables[-1].add(label, race({name: partial(search, Q, workload.k) for name, search in searches.items()}))
    return tables


def _faiss_binary(X, metric):
    import faiss

    index = faiss.IndexBinaryFlat(8 * X.shape[1])
    index.add(X)
    return index.search if metric == "hamming" else None


def _usearch(X, metric):
    from usearch.index import MetricKind, search

    kind = MetricKind.Hamming if metric == "hamming" else MetricKind.Tanimoto
    return lambda Q, k: search(X, Q, k, kind, exact=True, threads=os.cpu_count())


def _fpsim2(X, metric):
    """Its search kernel on the same bits, which spares it parsing molecules. Rows are: number, words, count of ones."""
    from FPSim2.FPSim2lib import GenericSearch

    def as_rows(packed):
        ones = np.bitwise_count(packed).sum(axis=1, dtype=np.uint64)
        return np.column_stack([np.arange(len(packed), dtype=np.uint64), packed.view(np.uint64), ones])

    def search(Q, k):
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = np.array_split(as_rows(Q), os.cpu_count())
            return list(
                pool.map(lambda part: [GenericSearch(row, rows, 0.0, k, 0, 0, len(rows)) for row in part], parts)
            )

    rows = as_rows(X)
    return search if metric == "jaccard" else None


def _ours_on_bits(X, metric):
    index = vicinal.Index(vicinal.PackedBits(X), metric)
    return lambda Q, k: index.query(vicinal.PackedBits(Q), k)


def set_metrics(options):
    table, builders = (
        Table("Packed bits", "≥ 2×"),
        {OURS: _ours_on_bits, "faiss": _faiss_binary, "usearch": _usearch, "FPSim2": _fpsim2},
    )
    for source, metric in ("BRIEF", "hamming"), ("Morgan", "jaccard"):
        for workload, label, X, Q in options.each([Workload(source, dtype="uint8", queries=1000)]):
            searches = available(builders, X, metric)
            check_distances(
                searches[OURS](Q, workload.k)[0], *(np.unpackbits(rows, axis=1) > 0 for rows in (X, Q)), metric
            )
            table.add(
                f"{metric}: {label}", race({name: partial(search, Q, workload.k) for name, search in searches.items()})
            )
    return [table]


def _documents(count, words, length, exponent):
    """Word counts whose frequencies fall as a power of rank."""
    random, weights = np.random.default_rng(0), np.arange(10, words + 10) ** -exponent
    columns = random.choice(words, count * length, p=weights / weights.sum())
    return sparse.csr_array((np.ones(len(columns)), (np.repeat(np.arange(count), length), columns)), (count, words))


def _sparse_dot_topn(X):
    from sparse_dot_topn import sp_matmul_topn

    columns = X.T.tocsr()
    return lambda Q, k: sp_matmul_topn(Q, columns, k, sort=True, n_threads=os.cpu_count())


def sparse_metrics(options):
    table = Table("Sparse cosine, TF-IDF rows", "≥ 2×")
    sources = {"Zipf words": _documents(50_000, 50_000, 40, 1.0), "rare words": _documents(300_000, 200_000, 10, 0.5)}
    try:
        sources["SMS"] = sparse.load_npz(options.data / "sms_counts.npz")
    except TypeError, FileNotFoundError:
        MISSING.add("the data set SMS")
    for source, counts in sources.items():
        X = sparse.csr_matrix(TfidfTransformer().fit_transform(counts))
        searches, Q = available({OURS: ours(metric="cosine"), "sparse-dot-topn": _sparse_dot_topn}, X), X[:5000]
        np.testing.assert_allclose(
            searches[OURS](Q[:9], 10)[0], np.sort(pairwise_distances(Q[:9], X, "cosine"))[:, :10], atol=1e-12
        )
        label = f"{source}, {X.shape[0]:,} × {X.shape[1]:,}, {X.nnz:,} entries, 5,000 queries, k=10"
        table.add(label, race({name: partial(search, Q, 10) for name, search in searches.items()}))
    return [table]


def pairwise(options):
    table = Table("`pairwise_distances` against `cdist`", "≥ 3×")
    cases = [(metric, width) for metric in ("euclidean", "cityblock", "cosine") for width in (3, 100)]
    for metric, width in [
        *cases,
        *((metric, 30) for metric in ("chebyshev", "correlation", "seuclidean", "mahalanobis", "canberra", "jaccard")),
    ]:
        X = np.random.default_rng(0).normal(size=(700 if metric == "mahalanobis" else 2000, width))
        X = X > 0 if metric == "jaccard" else X
        given = {"seuclidean": {"V": X.var(axis=0)}, "mahalanobis": {"VI": np.eye(width)}}.get(metric, {})
        calls = {
            OURS: partial(vicinal.pairwise_distances, X, X, metric, given),
            "scipy": partial(cdist, X, X, metric, **given),
        }
        np.testing.assert_allclose(*(call() for call in calls.values()), rtol=1e-12, atol=1e-14)
        table.add(f"{metric}, {len(X):,} × {len(X):,} rows of {width}", race(calls))
    return [table]
