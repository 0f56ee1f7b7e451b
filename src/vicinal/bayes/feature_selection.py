"""Features that keep what tells the classes apart: some of a table's columns, or some directions."""

import numpy as np
from scipy.special import chdtrc, ndtri
from scipy.stats import rankdata

from vicinal.bayes.low_rank import SpikedCovariance
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split

BINS = 4
FINE_BINS = 12
FAMILY_ERROR_RATE = 0.05  # the chance that any column of pure noise is kept
MOST_PAIRED_COLUMNS = 64
MOST_TESTED_ROWS = 20_000
PERMUTATIONS = 4
MEANS_MARGIN = 1.8  # times the contrast that permuted labels give, for a direction to be kept
SPREADS_MARGIN = 1.35
QUANTILE_ROWS = 500
BLOCK_CELLS = 2**20  # of the contingency tables that are held at once


def whitener(X: Array) -> Array:
    """For centred, standardised rows: the map to uncorrelated columns of variance 1, within the rows' span."""
    covariance = SpikedCovariance.of(X, len(X))
    kept = covariance.variances > 1e-10 * covariance.variances[-1]
    return covariance.axes[kept].T / np.sqrt(covariance.variances[kept])


def normal_scores(X: Array, Q: Array) -> tuple[Array, Array]:
    """Both tables, with each column bent so that it is standard normal in X. That tames skew and outliers."""
    scores = np.empty((X.shape[1], len(X) + len(Q)))
    step = 1 + len(X) // QUANTILE_ROWS
    for own, column, queries in zip(scores, X.T, Q.T, strict=True):
        values, counts = np.unique(column[::step], return_counts=True)
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        own[:] = np.interp(np.r_[column, queries], values, ndtri(quantiles))
    return scores.T[: len(X)].copy(), scores.T[len(X) :].copy()


def _contingency_tables(bins: Array, size: int, labels: Array) -> Array:
    """For each row of `bins`, a table of how often each of `size` bins meets each class."""
    classes = labels.max() + 1
    places = (np.arange(len(bins))[:, None] * size + bins) * classes + labels
    counts = np.bincount(places.ravel(), minlength=len(bins) * size * classes)
    return counts.reshape(len(bins), size, classes)


def _p_values(tables: Array) -> Array:
    """Pearson's test that the last two axes are independent, summed over the strata along the one before."""
    by_bin = tables.sum(axis=-1, keepdims=True)
    by_class = tables.sum(axis=-2, keepdims=True)
    expected = by_bin * by_class / np.maximum(by_bin.sum(axis=-2, keepdims=True), 1)
    chi_squared = ((tables - expected) ** 2 / np.maximum(expected, 0.5)).sum(axis=(-1, -2, -3))
    free_bins = np.maximum((by_bin > 0).sum(axis=(-1, -2)) - 1, 0)
    free_classes = np.maximum((by_class > 0).sum(axis=(-1, -2)) - 1, 0)
    freedom = np.maximum((free_bins * free_classes).sum(axis=-1), 1)
    return chdtrc(freedom, chi_squared)


def informative_columns(X: Array, labels: Array) -> Array:
    """The columns that say something about the class, alone or once another column is known."""
    X = X[:MOST_TESTED_ROWS]
    labels = labels[:MOST_TESTED_ROWS]
    quantiles = (rankdata(X.T, axis=1) - 0.5) / len(X)
    coarse = (quantiles * BINS).astype(np.int64)
    fine = (quantiles * FINE_BINS).astype(np.int64)
    alone = np.empty(X.shape[1])
    for block in split(len(alone), BLOCK_CELLS // (FINE_BINS * int(labels.max() + 1)), 1):
        alone[block] = np.minimum(
            _p_values(_contingency_tables(coarse[block], BINS, labels)[:, None]),
            _p_values(_contingency_tables(fine[block], FINE_BINS, labels)[:, None]),
        )
    kept = alone < FAMILY_ERROR_RATE / X.shape[1]
    paired = np.argsort(alone, kind="stable")[:MOST_PAIRED_COLUMNS]
    for known in paired:
        tables = _contingency_tables(coarse[known] * BINS + coarse[paired], BINS**2, labels)
        stratified = tables.reshape(len(paired), BINS, BINS, -1)
        kept[paired] |= _p_values(stratified) < FAMILY_ERROR_RATE / len(paired) ** 2
    return np.flatnonzero(kept) if kept.any() else paired[:1]


def _contrasts(white: Array, labels: Array) -> tuple[Array, Array]:
    """Two matrices that are large along the directions in which the classes' means, and their spreads, differ."""
    count, width = white.shape
    means = []
    squares = np.zeros((width, width))  # of the classes' covariances, each weighted by its rows
    stacked_rows = []
    stacked_products = []
    for label in np.unique(labels):
        rows = white[labels == label]
        mean = rows.mean(axis=0)
        rows -= mean
        means.append(mean * np.sqrt(len(rows)))
        if len(rows) >= width:
            scatter = rows.T @ rows
            squares += scatter @ scatter / len(rows)
        else:  # the same product, grouped so that a small class makes no matrix of its own
            stacked_rows.append(rows)
            stacked_products.append(rows @ rows.T @ rows / len(rows))
    if stacked_rows:
        squares += np.vstack(stacked_rows).T @ np.vstack(stacked_products)
    between = np.transpose(means) @ means
    pooled = np.eye(width) - between / count  # white rows have the identity as their total covariance
    return between, squares - count * pooled @ pooled


def discriminant_directions(X: Array, labels: Array, random: np.random.Generator) -> Array:
    """A projection onto the directions in which the classes differ by more than permuted labels do."""
    to_white = whitener(X)
    white = X @ to_white
    contrasts = _contrasts(white, labels)
    permuted = [_contrasts(white, random.permutation(labels)) for _ in range(PERMUTATIONS)]
    rest = np.eye(white.shape[1])
    found = []
    for order, margin in enumerate([MEANS_MARGIN, SPREADS_MARGIN]):
        if not rest.size:
            break
        by_chance = np.mean([np.linalg.eigvalsh(rest.T @ pair[order] @ rest)[-1] for pair in permuted])
        values, vectors = np.linalg.eigh(rest.T @ contrasts[order] @ rest)
        significant = values > margin * by_chance
        found.append(rest @ vectors[:, significant])
        rest = rest @ vectors[:, ~significant]
    directions = np.hstack(found)
    return to_white @ (directions if directions.size else rest[:, -1:])
