"""Kernel densities, DBSCAN and imputation. Every time includes the fit."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.impute
import sklearn.neighbors
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import gaussian_kde

import vicinal
from benchmarks.data import Workload
from benchmarks.harness import OURS, Figures, Table, available, race

DENSITIES = [
    Workload("clustered", 50_000, 2, dtype="float64"),
    Workload("Gaussian", 30_000, 3, dtype="float64"),
    Workload("Gaussian", 20_000, 8, dtype="float64"),
    Workload("clustered", 20_000, 32, dtype="float64"),
    Workload("Gaussian", 10_000, 128, dtype="float64", queries=1000),
    *(Workload(source, dtype="float64", queries=1000) for source in ("bunny", "diamonds", "letter", "SIFT")),
]


def _gaussian(kind, X, Q, bandwidth):
    return kind(bandwidth=bandwidth).fit(X).score_samples(Q)


def _scipy_density(X, Q, bandwidth):
    """Its kernel has the shape of the rows' covariance, which does not change its work."""
    return lambda: gaussian_kde(X.T, bandwidth / X.std(axis=0).mean())(Q.T)


def _mlpack_density(X, Q, bandwidth):
    import mlpack

    return partial(mlpack.kde, reference=X, query=Q, bandwidth=bandwidth, abs_error=0.0, rel_error=0.0)


def kernel_density(options):
    tables = Table("Gaussian density, against scikit-learn", "≥ 20×"), Table("Against SciPy and mlpack", "≥ 4×")
    for _, label, X, Q in options.each(DENSITIES):
        bandwidth = vicinal.KernelDensity(bandwidth="scott").fit(X).bandwidth_
        expected = logsumexp(-cdist(Q[:8], X, "sqeuclidean") / 2 / bandwidth**2, axis=1, b=1 / len(X))
        expected -= X.shape[1] * np.log(2 * np.pi * bandwidth**2) / 2
        calls = {
            OURS: partial(_gaussian, vicinal.KernelDensity, X, Q, bandwidth),
            "scikit-learn": partial(_gaussian, sklearn.neighbors.KernelDensity, X, Q, bandwidth),
            **available({"SciPy": _scipy_density, "mlpack": _mlpack_density}, X, Q, bandwidth),
        }
        np.testing.assert_allclose(calls[OURS]()[:8], expected, atol=1e-10)
        seconds = race(calls)
        label = label.removesuffix(", k=10")
        tables[0].add(label, {OURS: seconds[OURS], "scikit-learn": seconds.pop("scikit-learn")})
        tables[1].add(label, seconds)
    return tables


@dataclass(frozen=True)
class Clustering:
    """The radius is the median distance to a row's k-th neighbour."""

    rows: Workload
    min_samples: int = 10

    @property
    def source(self):
        return self.rows.source

    def load(self, folder):
        return self.rows.load(folder)

    def describe(self, X, _):
        return f"{self.source}, {len(X):,} × {X.shape[1]}, {self.rows.k} neighbours, `min_samples={self.min_samples}`"


def _clustering(source, rows=0, width=0, neighbours=20, min_samples=10):
    return Clustering(Workload(source, rows, width, neighbours, "float64", 200), min_samples)


CLUSTERINGS = [
    _clustering("clustered", 200_000, 2),
    _clustering("clustered", 50_000, 2, 500),
    _clustering("uniform", 100_000, 3, 10),
    _clustering("clustered", 50_000, 5, 50),
    _clustering("clustered", 30_000, 10, 50),
    _clustering("clustered", 30_000, 32, 50),
    _clustering("clustered", 20_000, 128, 50),
    *map(_clustering, ("LiDAR, scan order", "bunny", "diamonds", "letter", "covtype, standardised", "SIFT")),
]
ALL_PAIRS = 60_000  # rows. intelex compares all pairs, so beyond these scikit-learn is by far the faster
WIDEST_GRID = 10  # columns. The `dbscan` package takes up to 20, but slows down steeply
DENSE = """
import time, numpy, vicinal
X = numpy.random.default_rng(0).random((1_000_000, 2))
model = vicinal.DBSCAN((0.01 / numpy.pi) ** 0.5).fit(X[:50_000])
start = time.perf_counter()
assert not model.fit_predict(X).any()
print(f"{time.perf_counter() - start:.2f} s")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def _intelex_clusters(X, eps, min_samples):
    from sklearnex.cluster import DBSCAN

    return partial(DBSCAN(eps, min_samples=min_samples).fit, X) if len(X) <= ALL_PAIRS else None


def _grid_clusters(X, eps, min_samples):
    from dbscan import DBSCAN

    return partial(DBSCAN, X, eps, min_samples) if X.shape[1] <= WIDEST_GRID else None


def dbscan(options):
    tables = Table("DBSCAN, against scikit-learn and intelex", "≥ 8×"), Table("Against the `dbscan` package", "≥ 1.5×")
    for workload, label, X, Q in options.each(CLUSTERINGS):
        eps = float(np.median(vicinal.Index(X).query(Q, workload.rows.k)[0][:, -1])) * (1 + 1e-6)  # clear of ties
        models = {
            OURS: vicinal.DBSCAN(eps, min_samples=workload.min_samples),
            "scikit-learn": sklearn.cluster.DBSCAN(eps, min_samples=workload.min_samples, n_jobs=-1),
        }
        others = available({"intelex": _intelex_clusters, "dbscan": _grid_clusters}, X, eps, workload.min_samples)
        seconds = race({name: partial(model.fit, X) for name, model in models.items()} | others)
        np.testing.assert_array_equal(*(model.labels_ for model in models.values()))
        tables[0].add(label, {name: value for name, value in seconds.items() if name != "dbscan"})
        tables[1].add(label, {name: value for name, value in seconds.items() if name in (OURS, "dbscan")})
    dense = Figures("DBSCAN on 1,000,000 × 2, with 10,000 neighbours each")
    if options.match in "dense":
        for _ in range(2):  # the first may compile
            seconds, kilobytes = subprocess.check_output([sys.executable, "-c", DENSE], text=True).splitlines()
        dense.add("the whole process's peak memory", "< 500 MB", f"{int(kilobytes) * 1024 / 1e6:.0f} MB")
        dense.add("time", "none", seconds)
    return [*tables, dense]


IMPUTATIONS = [
    (Workload("Gaussian", 50_000, 30, dtype="float64"), 0.1),
    (Workload("Gaussian", 10_000, 30, dtype="float64"), 0.5),
    (Workload("mixed scales", 10_000, 5, dtype="float64"), 0.1),
    (Workload("letter", dtype="float64", queries=10_000), 0.1),
    (Workload("covtype", dtype="float64", queries=7000), 0.1),
    (Workload("SIFT", dtype="float64", queries=5000), 0.1),
]


def imputer(options):
    table = Table("Imputing, against scikit-learn", "≥ 20× on the first")
    for workload, share in IMPUTATIONS:
        for _, _, X, _ in options.each([workload]):
            X[np.random.default_rng(0).random(X.shape) < share] = np.nan
            models = {OURS: vicinal.KNNImputer(), "scikit-learn": sklearn.impute.KNNImputer()}
            with sklearn.config_context(working_memory=128):  # its default takes several GB, and is no faster
                seconds = race({name: partial(model.fit_transform, X) for name, model in models.items()})
            if workload.source == "Gaussian":  # which has no ties
                np.testing.assert_allclose(*(model.transform(X[:100]) for model in models.values()), atol=1e-9)
            table.add(f"{workload.source}, {len(X):,} × {X.shape[1]}, {share:.0%} missing", seconds)
    return [table]
