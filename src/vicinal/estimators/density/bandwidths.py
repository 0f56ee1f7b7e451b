"""Choosing a bandwidth: by a rule of thumb, or by leave-one-out likelihood."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from vicinal.estimators.density.kernels import Kernel
from vicinal.index import Index, answers
from vicinal.index.clusters import linked_sets
from vicinal.index.kernel_sums import KernelSums
from vicinal.index.pairwise import pairwise_distances
from vicinal.runtime.arrays import Array

RULES = "scott", "silverman", "auto"
MOST_LEFT_OUT = 10_000  # rows. Each is scored against all others
STEP = math.log(1.5)  # between the first bandwidths that are tried
PATIENCE = 2  # steps past the best
RTOL = 1e-5  # of each density
PRECISION = 0.01  # of the bandwidth, relatively


def choose_bandwidth(rule: str, kernel: Kernel, index: Index, weights: Array | None) -> float:
    rows = np.asarray(index.data, np.float64)
    weights = np.ones(len(rows)) if weights is None else weights / weights.max()
    rows = rows[weights > 0]
    weights = weights[weights > 0]
    centre = kernel.centre(rows, weights)[None]
    from_centre, from_first = pairwise_distances(
        np.vstack([centre, rows[0]]), rows, index.metric, index.metric_params, n_jobs=index.n_jobs
    )
    if not from_first.any():
        raise ValueError(f"bandwidth={rule!r} needs rows that differ, but all n_samples = {len(rows)} are at one point")
    if rule == "auto":
        return _most_likely(kernel, *_distinct(index, rows, weights), 4 * from_first.max())
    count = weights.sum() ** 2 / np.square(weights).sum()  # of equal weights that would be as informative
    if rule == "silverman":
        count *= (kernel.dimensions + 2) / 4
    return kernel.narrowed(_root_mean_square(from_centre, weights), count ** (-1 / (kernel.dimensions + 4)))


def _root_mean_square(values: Array, weights: Array) -> float:
    largest = values.max()
    return float(largest * np.sqrt(np.average(np.square(values / largest), weights=weights)))


def _distinct(like: Index, rows: Array, weights: Array) -> tuple[Index, Array]:
    """Rows at distance 0 become one. If a row's copies stayed in, the narrowest kernel would always be likeliest."""
    options = {"metric": like.metric, "metric_params": like.metric_params, "n_jobs": like.n_jobs}
    sets = linked_sets(rows, 0.0, options)
    return Index(rows[np.unique(sets, return_index=True)[1]], **options), np.bincount(sets, weights)


def _left_out(gaps: Array, weights: Array) -> tuple[Array, Array]:
    """Rows to score, and weights with which they stand for all. Isolated rows matter most, so are picked most often."""
    if len(gaps) <= MOST_LEFT_OUT:
        return np.arange(len(gaps)), weights
    order = np.argsort(gaps, kind="stable")
    importance = 1 + np.square(gaps / _root_mean_square(gaps, weights))
    ends = np.cumsum((weights * importance)[order])
    places = np.searchsorted(ends, (np.arange(MOST_LEFT_OUT) + 0.5) * ends[-1] / MOST_LEFT_OUT)
    chosen, times = np.unique(order[places], return_counts=True)
    return chosen, times / importance[chosen]


def _most_likely(kernel: Kernel, index: Index, weights: Array, widest: float) -> float:
    job = index._job(None)
    gaps = answers.nearest(job, 1)[0][:, 0]
    chosen, shares = _left_out(gaps, weights)
    sums = KernelSums(job.some(chosen), weights if np.ptp(weights) else None)

    # A bounded kernel must reach every row. The others spread at least as far as the nearest rows lie, at their best.
    least = gaps.max() if kernel.shape.is_bounded else np.average(gaps, weights=weights) / kernel.spread() / 2

    def loss(log_ratio: float) -> float:
        return -float(np.average(kernel.log_sums(sums, least * math.exp(log_ratio), rtol=RTOL), weights=shares))

    losses = [np.inf]
    while len(losses) - 1 - np.argmin(losses) < PATIENCE and least * math.exp(STEP * (len(losses) - 1)) < 2 * widest:
        losses.append(loss(STEP * len(losses)))
    best = STEP * int(np.argmin(losses))
    refined = minimize_scalar(loss, bounds=(best - STEP, best + STEP), options={"xatol": PRECISION})
    return float(least * math.exp(refined.x if refined.fun <= min(losses) else best))
