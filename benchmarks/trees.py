"""Trees, radius search, and the choice of algorithm."""

import os
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import vicinal
from benchmarks.data import Workload
from benchmarks.harness import OURS, Figures, Table, available, check_distances, race
from benchmarks.peers import BALL_TREES, KD_TREES
from benchmarks.scan import traced

tree = partial(Workload, dtype="float64", queries=100_000)
WORKLOADS = [
    tree("uniform", 1_000, 2, queries=10_000),
    tree("uniform", 100_000, 1, k=1),
    tree("uniform", 1_000_000, 3, k=1),
    tree("uniform", 1_000_000, 3),
    tree("uniform", 1_000_000, 3, k=100, queries=20_000),
    tree("uniform", 10_000_000, 3, dtype="float32", queries=200_000),
    tree("uniform", 200_000, 8, queries=10_000),
    tree("uniform", 100_000, 12, dtype="float32", queries=2_000),
    tree("clustered", 200_000, 5, queries=20_000),
    tree("surface", 500_000, 3, dtype="float32"),
    tree("surface", 200_000, 6, k=1),
    tree("surface", 100_000, 3, queries=2_000, far=True),
    tree("uniform", 100_000, 2, k=1, queries=20_000, far=True),
    tree("globe", 200_000, 2, k=1),
    tree("globe", 200_000, 2, k=3),
    tree("LiDAR, scan order", k=1, queries=260_000),
    tree("LiDAR, scan order", queries=260_000),
    tree("LiDAR, shuffled", queries=260_000),
    tree("bunny", dtype="float32"),
    tree("bunny", k=100),
    tree("diamonds", queries=10_000),
    tree("letter", queries=2_000),
]
RADIUS_WORKLOADS = [  # the radius is the median distance to the k-th neighbour
    tree("uniform", 1_000_000, 3, queries=50_000),
    tree("uniform", 100_000, 2, k=1000, queries=5_000),
    tree("clustered", 100_000, 6, k=30, queries=10_000),
    tree("LiDAR, scan order", k=30, queries=50_000),
    tree("bunny", k=100, queries=10_000),
    Workload("Gaussian", 50_000, 64, k=30),
]
AUTO_WORKLOADS = [
    *(tree("Gaussian", 30_000, width, queries=1) for width in (5, 7, 9, 15)),
    tree("uniform", 300_000, 8, queries=1),
    tree("uniform", 2_000, 6, queries=1),
    *(tree("plane", 50_000, width, queries=1) for width in (16, 128)),
    tree("clustered", 50_000, 10, queries=1),
    *(tree(source, queries=1) for source in ("diamonds", "letter", "covtype", "SIFT")),
]


def kd_tree(options):
    batch = Table("kd-tree: batch queries", "geometric mean ≥ 5×, none below 2×")
    build = Table("kd-tree: build", "≥ 1×")
    for workload, label, X, Q in options.each(WORKLOADS):
        builders = {name: builder for name, builder in KD_TREES.items() if len(X) <= 1e6 or name != "scikit-learn"}
        searches = available(builders, X)
        check_distances(searches[OURS](Q, workload.k)[0], X, Q)
        batch.add(label, race({name: partial(search, Q, workload.k) for name, search in searches.items()}))
        if workload.k == 10 and not workload.far:
            build.add(label.rsplit(", ", 2)[0], race({name: partial(builders[name], X) for name in searches}))
    return [batch, build]


def ball_tree(options):
    tables = {
        "scikit-learn": Table("Ball tree against scikit-learn's", "≥ 4×"),
        "pynear": Table("Ball tree against pynear", "> 1×"),
    }
    workloads = [
        Workload("uniform", 200_000, 3, queries=20_000),
        Workload("clustered", 100_000, 10),
        Workload("surface", 100_000, 32, queries=10_000),
    ]
    for workload, label, X, Q in options.each([*workloads, *map(Workload, ("bunny", "letter", "covtype"))]):
        searches = available(BALL_TREES, X)
        check_distances(searches[OURS](Q, workload.k)[0], X, Q)
        seconds = race({name: partial(search, Q, workload.k) for name, search in searches.items()})
        for peer in tables.keys() & seconds.keys():
            tables[peer].add(label, {OURS: seconds[OURS], peer: seconds[peer]})
    return list(tables.values())


def _napf_radius(X, Q, r):
    from napf import KDT

    return partial(KDT(X).radius_search, Q, r * r, True, os.cpu_count())


def _faiss_radius(X, Q, r):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return partial(index.range_search, Q, r * r)


def radius(options):
    finding, counting = Table("Radius search", "≥ 3×"), Table("Counting within a radius", "≥ 3×")
    for workload, label, X, Q in options.each(RADIUS_WORKLOADS):
        index, low = vicinal.Index(X), X.shape[1] <= 16
        r = float(np.median(index.query(Q[::50], workload.k)[0][:, -1])) * (1 + 1e-7)
        peers = available({"napf": _napf_radius} if low else {"faiss": _faiss_radius}, X, Q, r)
        peers["scikit-learn"] = partial(NearestNeighbors(n_jobs=-1).fit(X).radius_neighbors, Q, r, sort_results=True)
        ball_point = partial(KDTree(X).query_ball_point, r=r, workers=-1)
        np.testing.assert_array_equal(index.count(Q[:50], r), ball_point(Q[:50], return_length=True))
        label = label.replace("k=", "about ") + " found"
        finding.add(
            label,
            race(
                {OURS: partial(index.query_radius, Q, r), **peers} | ({"scipy": partial(ball_point, Q)} if low else {})
            ),
        )
        counting.add(
            label,
            race(
                {OURS: partial(index.count, Q, r)}
                | ({"scipy": partial(ball_point, Q, return_length=True)} if low else peers)
            ),
        )
    return [finding, counting]


def _build_and_query(X, algorithm):
    vicinal.Index(X, algorithm=algorithm).query(X, 10)


def auto(options):
    table = Table('"auto" against the best forced algorithm, build included', "≥ 0.77× (within 1.3 times)")
    for _, label, X, _ in options.each(AUTO_WORKLOADS):
        forced = {name: partial(_build_and_query, X, name) for name in ("brute", "kd_tree", "ball_tree")}
        seconds = race({OURS: partial(_build_and_query, X, "auto"), **forced})
        table.add(f"{label.rsplit(', ', 2)[0]}: chose {vicinal.Index(X).algorithm}", seconds)
    return [table]


def tree_details(options):
    random, figures = np.random.default_rng(0), Figures("Trees: single queries, repeated rows and memory")
    X, Q = random.random((100_000, 3)), random.random((1, 3))
    for k in 1, 10:
        seconds = race({OURS: partial(vicinal.Index(X).query, Q, k), "scipy": partial(KDTree(X).query, Q, k)})
        figures.add(
            f"one query, k={k}",
            "≥ 1.5× scipy",
            f"{seconds['scipy'] / seconds[OURS]:.1f}× ({seconds[OURS] * 1e6:.1f} µs)",
        )
    for algorithm, distinct in ("kd_tree", 4), ("kd_tree", 10_000), ("brute", 4):
        copies = X[random.integers(distinct, size=40_000)]
        seconds = race(
            {
                OURS: partial(_build_and_query, copies, algorithm),
                "distinct": partial(_build_and_query, X[:40_000], algorithm),
            }
        )
        label = f"40,000 rows with {distinct:,} values ÷ distinct rows, {algorithm}, build included"
        figures.add(label, "≤ 2", f"{seconds[OURS] / seconds['distinct']:.2f}")
    for dtype in "float32", "float64":
        X = random.random((1_000_000, 3), dtype)
        figures.add(
            f"index ÷ input, 1,000,000 × 3 {dtype}", "≤ 2", f"{traced(partial(vicinal.Index, X))[1] / X.nbytes:.2f}"
        )
    return [figures]
