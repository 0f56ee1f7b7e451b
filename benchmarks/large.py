"""Mapped files, growth with the number of rows, and Dask."""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import vicinal
from benchmarks.harness import OURS, Figures, Table, available, duration, race

BLOCK = 500_000


def _faiss_block_by_block(X, Q):
    import faiss

    def search():
        heap = faiss.ResultHeap(len(Q), 10)
        for start in range(0, len(X), BLOCK):
            squares, rows = faiss.knn(Q, X[start : start + BLOCK], 10)
            heap.add_result(squares, rows + start)
        heap.finalize()
        return heap.I

    return search


def _peak(call):
    tracemalloc.start()
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def mapped(options):
    random, figures = np.random.default_rng(0), Figures("Mapped files: memory")
    table = Table("A mapped file under a 1 GB `memory_limit`, build included", "≥ 2× faiss, block by block")
    with tempfile.TemporaryDirectory() as folder:
        file = np.lib.format.open_memmap(Path(folder, "rows.npy"), "w+", np.float32, (10_000_000, 128))
        for start in range(0, len(file), BLOCK):
            random.standard_normal(dtype=np.float32, out=file[start : start + BLOCK])
        file.flush()
        X, Q = np.load(file.filename, mmap_mode="r"), random.standard_normal((1000, 128), np.float32)
        calls = {OURS: lambda: vicinal.Index(X, memory_limit="1GB").query(Q, 10)[1]}
        calls |= available({"faiss": _faiss_block_by_block}, X, Q)
        vicinal.Index(X[:50_000], memory_limit="1MB").query(Q, 10)  # compiles
        rows, peak = _peak(calls[OURS])
        figures.add("peak allocation under a 1 GB limit, 10,000,000 × 128", "≤ 1 GB", f"{peak / 1e6:.0f} MB")
        narrow = X[:2_000_000].reshape(-1, 64)
        peak = _peak(lambda: vicinal.Index(narrow).query(Q[:, :64], 10))[1]
        figures.add("peak allocation ÷ file with no limit, 4,000,000 × 64", "≤ 0.35", f"{peak / narrow.nbytes:.2f}")
        seconds = {}
        for name, call in calls.items():
            start = time.perf_counter()
            assert (call() == rows).mean() > 0.999  # float32 swaps a few near-ties
            seconds[name] = time.perf_counter() - start
        table.add("Gaussian, 10,000,000 × 128 float32 in the page cache, 1,000 queries, k=10", seconds)
    return [table, figures]


def growth(options):
    random, figures = np.random.default_rng(0), Figures("Ten times the rows")
    for algorithm, width, count, queries, target in (
        ("brute", 64, 200_000, 1000, "≤ 11×"),
        ("kd_tree", 3, 500_000, 200_000, "≤ 2×"),
    ):
        X, Q = random.random((10 * count, width), np.float32), random.random((queries, width), np.float32)
        indexes = {OURS: vicinal.Index(X, algorithm=algorithm), "fewer": vicinal.Index(X[:count], algorithm=algorithm)}
        seconds = race({name: partial(index.query, Q, 10) for name, index in indexes.items()})
        figures.add(
            f"{algorithm} query time, {count:,} to {10 * count:,} × {width}",
            target,
            f"{seconds[OURS] / seconds['fewer']:.1f}×",
        )
    return [figures]


def cluster(options):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    import vicinal.dask

    X, Q = (
        da.random.default_rng(0).random((1_000_000, 128), np.float32, chunks=(250_000, -1)),
        np.random.default_rng(1).random((8000, 128), np.float32),
    )
    whole, figures = vicinal.Index(X.compute(), n_jobs=2), Figures("Dask")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local,
        Client(local),
    ):
        index = vicinal.dask.Index(X)
        calls = {OURS: lambda: dask.compute(*index.query(Q, 10)), "threads": partial(whole.query, Q, 10)}
        np.testing.assert_array_equal(*(call() for call in calls.values()))
        seconds = race(calls)
    measured = (
        f"{seconds['threads'] / seconds[OURS]:.0%} ({duration(seconds[OURS])} against {duration(seconds['threads'])})"
    )
    figures.add(
        "throughput of two single-thread workers ÷ two threads, 1,000,000 × 128, 8,000 queries", "≥ 80%", measured
    )
    return [figures]
