"""Smaller views of a table that keep what tells the classes apart: some of its columns, or some directions."""

import numpy as np
from scipy.special import chdtrc, ndtri
from scipy.stats import rankdata

from vicinal.runtime.pointers import Array

BINS = 4
FALSE_ALARMS = 0.05  # the chance that any column of pure noise is kept
MOST_PAIRED_COLUMNS = 64
MOST_TESTED_ROWS = 20_000
SHUFFLES = 4


def whitener(X: Array) -> Array:
    """For centred, standardised rows: the map to uncorrelated columns of variance 1, within the rows' span."""
    values, vectors = np.linalg.eigh(X.T @ X / len(X))
    kept = values > 1e-10 * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept])


def normal_scores(X: Array, Q: Array) -> tuple[Array, Array]:
    """Both tables, with each column bent so that it is standard normal in X. That tames skew and outliers."""
    scores = np.empty((X.shape[1], len(X) + len(Q)))
    for own, column, queries in zip(scores, X.T, Q.T, strict=True):
        values, counts = np.unique(column[:: 1 + len(X) // 500], return_counts=True)
        own[:] = np.interp(np.r_[column, queries], values, ndtri((counts.cumsum() - counts / 2) / counts.sum()))
    return scores.T[: len(X)].copy(), scores.T[len(X) :].copy()


def _counts(cells: Array, size: int, labels: Array) -> Array:
    """For each row of `cells`, a table of how often each cell meets each class."""
    classes = labels.max() + 1
    places = (np.arange(len(cells))[:, None] * size + cells) * classes + labels
    return np.bincount(places.ravel(), minlength=len(cells) * size * classes).reshape(len(cells), size, classes)


def _chance_of_independence(tables: Array) -> Array:
    """Pearson's test of the last two axes, summed over the strata along the one before."""
    by_cell, by_class = tables.sum(axis=-1, keepdims=True), tables.sum(axis=-2, keepdims=True)
    expected = by_cell * by_class / np.maximum(by_cell.sum(axis=-2, keepdims=True), 1)
    surprise = ((tables - expected) ** 2 / np.maximum(expected, 0.5)).sum(axis=(-1, -2, -3))
    cells, classes = (np.maximum((margin > 0).sum(axis=(-1, -2)) - 1, 0) for margin in (by_cell, by_class))
    return chdtrc(np.maximum((cells * classes).sum(axis=-1), 1), surprise)


def telling_columns(X: Array, labels: Array) -> Array:
    """The columns that say something about the class, alone or once another column is known."""
    X, labels, width = X[:MOST_TESTED_ROWS], labels[:MOST_TESTED_ROWS], X.shape[1]
    quantiles = (rankdata(X.T, axis=1) - 0.5) / len(X)
    coarse, fine = (quantiles * BINS).astype(np.int64), (quantiles * 3 * BINS).astype(np.int64)
    alone = np.minimum(
        _chance_of_independence(_counts(coarse, BINS, labels)[:, None]),
        _chance_of_independence(_counts(fine, 3 * BINS, labels)[:, None]),
    )
    kept = alone < FALSE_ALARMS / width
    paired = np.argsort(alone, kind="stable")[:MOST_PAIRED_COLUMNS]
    for known in paired:
        tables = _counts(coarse[known] * BINS + coarse[paired], BINS**2, labels).reshape(len(paired), BINS, BINS, -1)
        kept[paired] |= _chance_of_independence(tables) < FALSE_ALARMS / len(paired) ** 2
    return np.flatnonzero(kept) if kept.any() else paired[:1]


def _contrasts(white: Array, labels: Array) -> tuple[Array, Array]:
    """Two matrices that are large along the directions in which the classes' means, and their spreads, differ."""
    classes = [white[labels == label] for label in np.unique(labels)]
    sizes, means = np.array([len(rows) for rows in classes]), np.array([rows.mean(axis=0) for rows in classes])
    spreads = np.array([rows.T @ rows / len(rows) for rows in classes]) - means[:, :, None] * means[:, None]
    spreads -= np.tensordot(sizes / len(white), spreads, 1)
    return (means.T * sizes) @ means, np.tensordot(sizes, spreads @ spreads, 1)


def telling_directions(X: Array, labels: Array, random: np.random.Generator) -> Array:
    """A projection onto the directions in which the classes differ by more than shuffled labels do."""
    to_white = whitener(X)
    white = X @ to_white
    shuffled = [_contrasts(white, random.permutation(labels)) for _ in range(SHUFFLES)]
    rest, found = np.eye(white.shape[1]), []
    for order, (contrast, margin) in enumerate(zip(_contrasts(white, labels), (1.8, 1.35), strict=True)):
        if rest.size:
            chance = np.mean([np.linalg.eigvalsh(rest.T @ pair[order] @ rest)[-1] for pair in shuffled])
            values, vectors = np.linalg.eigh(rest.T @ contrast @ rest)
            telling = values > margin * chance
            found.append(rest @ vectors[:, telling])
            rest = rest @ vectors[:, ~telling]
    directions = np.hstack(found)
    return to_white @ (directions if directions.size else rest[:, -1:])
