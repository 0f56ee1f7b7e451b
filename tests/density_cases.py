"""Kernel sums, clusters and imputed values, worked out directly from tables of distances."""

import numpy as np
from metric_cases import CASES, draw_case
from numpy.testing import assert_allclose, assert_array_equal
from oracle import draw_data, euclidean
from scipy.special import logsumexp

import vicinal

LOG_KERNELS = {
    "gaussian": lambda d, h: -((d / h) ** 2) / 2,
    "exponential": lambda d, h: -d / h,
    "tophat": lambda d, h: np.log(1.0 * (d < h)),
    "epanechnikov": lambda d, h: np.log(np.maximum(h - d, 0) / h * ((h + d) / h)),
    "linear": lambda d, h: np.log(np.maximum(h - d, 0) / h),
    "cosine": lambda d, h: np.log(np.sin(np.maximum(h - d, 0) / h * np.pi / 2)),
}


def log_mean_kernel(table, kernel, bandwidth, weights=None):
    """For kernels of height 1."""
    weights = np.ones(table.shape[1]) if weights is None else weights
    with np.errstate(all="ignore"):
        terms = np.where(table < np.inf, LOG_KERNELS[kernel](table, bandwidth), -np.inf) + np.log(weights)
        return logsumexp(np.nan_to_num(terms, nan=-np.inf, neginf=-np.inf), axis=1) - np.log(weights.sum())


def check_density_case(seed, algorithms=("brute", "kd_tree", "ball_tree"), dtypes=(np.float64,)):
    random = np.random.default_rng(seed)
    X, Q = draw_data(random, dtypes)
    table = euclidean(Q, X)
    kernel = str(random.choice([*LOG_KERNELS, "gaussian"]))
    typical = np.quantile(table, random.choice([0.001, 0.05, 0.7]), method="lower")
    bandwidth = max(typical, 1e-290) * random.choice([0.01, 0.3, 1, 1, 4])
    spans = [None, None, 1, 200][random.integers(4)]
    weights = spans and 10.0 ** -random.uniform(0, spans, len(X)) * (random.random(len(X)) < 0.9)
    if weights is not None:
        weights[0] = 3

    def fitted(rows=X, weights=weights, **options):
        options = {"algorithm": str(random.choice(algorithms)), "n_jobs": int(random.choice([1, 3])), **options}
        model = vicinal.KernelDensity(kernel=kernel, bandwidth=bandwidth, **options).fit(rows, sample_weight=weights)
        assert model.tree_._index.algorithm  # which arranges the rows
        return model

    peak = fitted(X[:1], None).score_samples(X[:1])[0]
    expected = log_mean_kernel(table, kernel, bandwidth, weights) + peak
    found = fitted().score_samples(Q)
    assert_allclose(found, expected, rtol=1e-14, atol=1e-10)
    assert_array_equal(fitted().score_samples(Q), found)

    rtol, share = random.choice([0, 1e-8, 1e-3, 0.3, 5]), random.choice([0, 1e-6, 0.1])
    log_atol = min(expected.max(), 600) + np.log(share) if share else -np.inf
    rough = fitted(rtol=rtol, atol=np.exp(log_atol)).score_samples(Q)
    is_finite = expected > -1e4  # beyond which the logarithm's own rounding counts
    assert_array_equal(rough > -np.inf, expected > -np.inf)
    allowed = rtol + 2e-10 + np.exp(np.minimum(log_atol - expected[is_finite], 700))
    assert (np.abs(np.expm1(rough[is_finite] - expected[is_finite])) <= allowed).all()


def grown_clusters(table, eps, min_samples, weights=None):
    """The labels and the core rows, by growing one cluster after another."""
    is_near = table <= eps
    is_core = (is_near.sum(axis=1) if weights is None else is_near @ weights) >= min_samples
    labels = np.full(len(table), -1)
    for seed in np.flatnonzero(is_core):
        label = labels.max() + 1
        frontier = [seed] if labels[seed] < 0 else []
        while len(frontier):
            labels[frontier] = label
            frontier = np.flatnonzero(is_near[frontier][is_core[frontier]].any(axis=0) & (labels < 0))
    return labels, np.flatnonzero(is_core)


def check_clusters(random, X, table, **options):
    """With a radius that some distances equal."""
    rank = min(int(random.choice([1, 3, 10, 60, 600])), len(table) - 1)
    eps = np.quantile(np.partition(table[:100], rank)[:, rank], random.choice([0.2, 0.7]), method="lower")
    eps = float(np.clip(eps, 1e-320, 1e300))
    min_samples = max(1, int(rank * random.choice([0, 0.3, 1, 1])))
    weights = [None, None, random.integers(0, 9, len(table)) / 4, random.integers(-1, 4, len(table))][
        random.integers(4)
    ]
    weights = weights if weights is None or weights.any() else None
    model = vicinal.DBSCAN(eps, min_samples=min_samples, n_jobs=int(random.choice([1, 4])), **options)
    model.fit(X, sample_weight=weights)
    labels, cores = grown_clusters(table, eps, min_samples, weights)
    assert_array_equal(model.core_sample_indices_, cores)
    assert_array_equal(model.labels_, labels)


def check_cluster_case(seed, algorithms=("brute", "kd_tree", "kd_tree", "ball_tree"), dtypes=(np.float64,)):
    random = np.random.default_rng(seed)
    X = draw_data(random, dtypes)[0][:2500]
    options = {"algorithm": str(random.choice(algorithms)), "leaf_size": int(random.choice([1, 30, 100]))}
    check_clusters(random, X, vicinal.pairwise_distances(X), **options)


def check_metric_clusters(case, seed):
    random = np.random.default_rng(seed)
    metric, parameters, X, _ = draw_case(random, case, [np.float64])
    if metric != "inner_product":
        X = X[:2500]
        options = {"metric": metric, "metric_params": parameters, "algorithm": str(random.choice(CASES[case]))}
        check_clusters(random, X, vicinal.pairwise_distances(X, None, metric, parameters), **options)


def imputed(X, Q, k, weights):
    """Rows that tie with the k-th donor share the places left."""
    table = vicinal.pairwise_distances(Q, X, "nan_euclidean")
    filled = Q.astype(float)
    for row, column in np.argwhere(np.isnan(Q) & ~np.isnan(X).all(axis=0)):
        is_donor = ~np.isnan(X[:, column])
        distances, values = table[row, is_donor], X[is_donor, column].astype(float)
        places = min(k, len(values))
        last = np.sort(distances)[places - 1]
        shares = (distances < last) + (distances == last) * (places - (distances < last).sum()) / (
            distances == last
        ).sum()
        shares *= distances < np.inf
        if weights == "distance" and shares.any():
            shares *= distances.min() / np.maximum(distances, 5e-324) if distances.min() else distances == 0
        filled[row, column] = np.average(values, weights=shares) if shares.any() else values.mean()
    return filled[:, ~np.isnan(X).all(axis=0)]


def check_imputer_case(seed):
    random = np.random.default_rng(seed)
    X, Q = draw_data(random, [np.float64])
    shares = random.choice([0, 0.1, 0.1, 0.5, 0.97, 1], X.shape[1]) if seed % 2 else random.choice([0.1, 0.6])
    X, Q = (np.where(random.random(rows.shape) < shares, np.nan, rows) for rows in (X, Q))
    k, weights = int(random.choice([1, 5, 40])), str(random.choice(["uniform", "distance"]))
    model = vicinal.KNNImputer(n_neighbors=k, weights=weights, n_jobs=int(random.choice([1, 3]))).fit(X)
    assert seed % 3 == 0 or model._index.algorithm == "brute"  # which arranges the rows
    sizes = np.nan_to_num(np.abs(X[:, ~np.isnan(X).all(axis=0)])).max(axis=0)
    found, expected = model.transform(Q), imputed(X, Q, k, weights)
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-12 * sizes + 1e-300).all()
