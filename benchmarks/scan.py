"""Euclidean search by brute force."""

import tracemalloc
from functools import partial

import numpy as np

import vicinal
from benchmarks.data import Workload
from benchmarks.harness import OURS, Figures, Table, available, check_distances, race
from benchmarks.peers import SCANS

WORKLOADS = [
    Workload("Gaussian", 5_000, 16),
    Workload("Gaussian", 5_000, 128, k=1),
    Workload("Gaussian", 100_000, 16),
    Workload("Gaussian", 100_000, 32, k=100, dtype="float64"),
    Workload("Gaussian", 100_000, 128),
    Workload("Gaussian", 50_000, 768),
    Workload("Gaussian", 50_000, 1536, k=100),
    Workload("Gaussian", 1_000_000, 64, k=1),
    Workload("Gaussian", 500_000, 64, k=1000),
    Workload("Gaussian", 50_000, 64, far=True),
    Workload("bytes", 100_000, 64, dtype="uint8"),
    Workload("clustered", 100_000, 96),
    Workload("far clumps", 5_000, 64),
    Workload("far clumps", 100_000, 64, dtype="float64"),
    Workload("heavy tails", 80_000, 128),
    Workload("mixed scales", 50_000, 32, dtype="float64"),
    Workload("outliers", 80_000, 64),
    Workload("Fashion-MNIST", dtype="uint8"),
    Workload("Fashion-MNIST", k=100),
    Workload("SIFT"),
    Workload("covtype"),
    Workload("covtype, standardised"),
    Workload("sentences"),
    Workload("Gaussian", 5_000, 64, k=100),
    Workload("Gaussian", 50_000, 128, k=1000),
    Workload("SIFT", k=1000),
]


def _race_batches(workload, X, Q):
    searches = available(SCANS, X)
    check_distances(searches[OURS](Q, workload.k)[0], X, Q)
    return searches, race({name: partial(search, Q, workload.k) for name, search in searches.items()})


def _one_by_one(search, Q, k):
    for row in range(10):
        search(Q[row : row + 1], k)


def scan(options):
    batch = Table("Batch queries, k ≤ rows/500", "geometric mean ≥ 7×, none below 3×; with AVX2, 4× and 2×")
    large_k = Table("Batch queries, larger k", "none")
    with_build = Table("Build plus 2,000 queries", "≥ 2×")
    single = Table("One query at a time", "≥ 4× faiss")
    for workload, label, X, Q in options.each(WORKLOADS):
        searches, seconds = _race_batches(workload, X, Q)
        if workload.k > len(X) / 500:
            large_k.add(label, seconds)
            continue
        batch.add(label, seconds)
        builds = race({name: partial(SCANS[name], X) for name in searches} | {OURS: partial(_arranged, X)})
        with_build.add(label, {name: seconds[name] + builds[name] for name in seconds})
        if len(X) >= 50_000:
            seconds = race(
                {
                    name: partial(_one_by_one, searches[name], Q, workload.k)
                    for name in {OURS, "faiss"} & searches.keys()
                }
            )
            single.add(label.replace(" 2,000", ""), {name: value / 10 for name, value in seconds.items()})
    return [batch, large_k, with_build, single]


def traced(call):
    """The result of a call, the bytes that it still holds, and the most that it held."""
    call()  # compiling allocates too
    tracemalloc.start()
    result = call()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return result, held, peak


def _arranged(X):
    index = vicinal.Index(X)
    assert index.algorithm
    return index


def footprint(options):
    figures = Figures("Memory")
    for width in 16, 128:
        X = np.random.default_rng(0).standard_normal((200_000, width), np.float32)
        index, held, _ = traced(partial(_arranged, X))
        figures.add(f"index ÷ input, 200,000 × {width} float32", "≤ 1.5", f"{held / X.nbytes:.2f}")
    _, held, peak = traced(partial(index.query, X[:20_000], 1000))
    figures.add("workspace, 20,000 queries, k=1,000", "≤ 256 MB", f"{(peak - held) / 1e6:.0f} MB")
    return [figures]
