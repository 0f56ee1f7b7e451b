"""What compiling costs a user: at install, in a new process with an empty cache, and in the kernels' speed."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Figures, duration
from vicinal.precompile.jobs import common_jobs
from vicinal.runtime import cache
from vicinal.runtime.jit import KERNELS

ROOT = Path(__file__).parent.parent
ROUNDS = 5
DIGITS = "from sklearn.datasets import load_digits; X, y = load_digits(return_X_y=True)"
SCRIPTS = {
    "classifier": ("neighbors", "KNeighborsClassifier", "().fit(X[:1500], y[:1500]).predict(X[1500:])"),
    "regressor, Manhattan": ("neighbors", "KNeighborsRegressor", "(p=1).fit(X[:1500], y[:1500]).predict(X[1500:])"),
    "cosine, float32": ("neighbors", "NearestNeighbors", "(metric='cosine').fit(X.astype('f4')).kneighbors()"),
    "radius": ("neighbors", "NearestNeighbors", "(radius=20).fit(X).radius_neighbors()"),
    "kd-tree, count": ("neighbors", "KDTree", "(X[:, 19:22]).query_radius(X[:, 19:22], 2, count_only=True)"),
    "outliers": ("neighbors", "LocalOutlierFactor", "().fit_predict(X)"),
    "DBSCAN": ("cluster", "DBSCAN", "(20).fit(X)"),
}
FIRST_ANSWER = """
import numpy, vicinal
X = numpy.random.default_rng(0).random((5000, {width}))
X = X > 0.5 if {metric!r} == "jaccard" else X
vicinal.Index(X, {metric!r}, algorithm={algorithm!r}).query(X[:1000], 5)
"""
# Any metric but the first would bring in a tree or a filter of its own.
RARE = [("mahalanobis", 16), ("chebyshev", 3), ("chebyshev", 32), ("canberra", 32), ("jaccard", 256)]
FOR_THIS_PROCESSOR = """
from numba.core.codegen import JITCPUCodegen
from vicinal.runtime.compiler import _Codegen
_Codegen._get_host_cpu_name = JITCPUCodegen._get_host_cpu_name
_Codegen._get_host_cpu_features = JITCPUCodegen._get_host_cpu_features
"""
SEARCHES = """
import json, time, numpy, vicinal
seconds = {}
for metric, algorithm, rows, width, dtype, queries in [
    ("euclidean", "brute", 50_000, 128, "float32", 1000),
    ("cosine", "brute", 20_000, 384, "float32", 1000),
    ("manhattan", "brute", 50_000, 32, "float64", 1000),
    ("euclidean", "kd_tree", 200_000, 3, "float64", 50_000),
    ("euclidean", "kd_tree", 100_000, 8, "float64", 5000),
]:
    X = numpy.random.default_rng(0).normal(size=(rows + queries, width)).astype(dtype)
    index = vicinal.Index(X[queries:], metric, algorithm=algorithm, n_jobs=1)
    times = seconds[f"{metric}, {index.algorithm}, {rows:,} × {width}"] = []
    for _ in range(8):
        start = time.process_time()
        index.query(X[:queries], 10)
        times.append(time.process_time() - start)
print(json.dumps({name: min(times) for name, times in seconds.items()}))
"""


def _seconds(*arguments, **settings):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=os.environ | settings, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def install(options):
    def pip(tiers):
        with tempfile.TemporaryDirectory() as folder:
            return _seconds("-m", "pip", "install", "-q", "--no-deps", "--target", folder, ROOT, VICINAL_TIERS=tiers)

    figures = Figures("Installing from source")
    figures.add("What compiling adds, with its build tools", "≤ 90 s", duration(pip("") - pip("none")))
    return [figures]


def _as_installed(site):
    """A copy of the package as pip leaves it, with bytecode and only the common kernels, taken from the cache."""
    shutil.copytree(cache.PACKAGE, site / "vicinal")
    shipped = site / "vicinal" / cache.shipped_folder().relative_to(cache.PACKAGE)
    shipped.mkdir(parents=True, exist_ok=True)
    for job in common_jobs():
        job()
    names = {kernel._cache._file_name(signature) for kernel in KERNELS for signature in kernel.signatures}
    for path in cache.user_folder().glob("*"):
        if path.name in names:
            shutil.copy(path, shipped)
    compileall.compile_dir(site, quiet=1)


def startup(options):
    figures = Figures("A new process with an empty cache")
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site")
        empty = Path(folder, "cache")

        def run(*arguments):
            shutil.rmtree(empty, ignore_errors=True)
            return again(*arguments)

        def again(*arguments):
            return _seconds(*arguments, PYTHONPATH=str(site), NUMBA_CACHE_DIR=str(empty))

        _as_installed(site)
        for label, (module, name, call) in SCRIPTS.items():
            scripts = [
                f"{DIGITS}\nfrom {source} import {name}\n{name}{call}" for source in ("vicinal", f"sklearn.{module}")
            ]
            ours, theirs = np.min([[run("-c", script) for script in scripts] for _ in range(ROUNDS)], axis=0)
            measured = f"{duration(ours)}, {ours / theirs:.2f}× scikit-learn's"
            figures.add(f"A script on the digits: {label}", "≤ 1.2×", measured)
        script = FIRST_ANSWER.format(metric="euclidean", width=32, algorithm="auto")
        figures.add("`Index`, to its first answer", "≤ 1 s", duration(min(run("-c", script) for _ in range(ROUNDS))))
        demo = "-m", "vicinal", "demo", "--report", Path(folder, "report.html")
        first, second = np.min([[run(*demo), again(*demo)] for _ in range(2)], axis=0)
        figures.add("`vicinal demo`, first and second run", "≤ 1.2× apart", f"{duration(first)}, {duration(second)}")
        for metric, width in RARE:
            script = FIRST_ANSWER.format(metric=metric, width=width, algorithm="auto")
            figures.add(f"First answer under {metric}, 5,000 × {width}", "half of 0.2.0's", duration(run("-c", script)))
        script = FIRST_ANSWER.format(metric="chebyshev", width=3, algorithm="kd_tree")
        figures.add("First answer from a kd-tree under chebyshev", "half of 0.2.0's", duration(run("-c", script)))
    return [figures]


def tiers(options):
    figures = Figures("Time of a tier's kernels, over that of kernels for this very processor")
    with tempfile.TemporaryDirectory() as folder:

        def run(script, **settings):
            return json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings))

        rounds = [(run(SEARCHES), run(FOR_THIS_PROCESSOR + SEARCHES, NUMBA_CACHE_DIR=folder)) for _ in range(3)]
    for label in rounds[0][0]:
        shipped, native = np.min([[each[label] for each in pair] for pair in rounds], axis=0)
        figures.add(label, "≤ 1.05×", f"{shipped / native:.2f}×")
    return [figures]
