"""A classifier whose classes are mixtures of normal distributions, all fitted in one run of EM.

The mixtures are fitted hundreds of times to few rows, where scikit-learn's checks and loops over components dominate.
Its `GaussianMixture` makes the whole Bayes-error estimate over twice as slow, and its `KMeans` up to a quarter slower,
for the same accuracy: see benchmarks/bayes_models.py.
"""

import numpy as np

from vicinal.bayes.decision import log_normalised
from vicinal.runtime.arrays import Array

ROWS_PER_COMPONENT = 12
MOST_ROUNDS = 40
RIDGE = 1e-6  # the columns have variance 1


def _clusters(rows: Array, count: int, random: np.random.Generator) -> Array:
    """Memberships of shape (count, rows), by k-means from greedily spread seeds."""
    norms = np.vecdot(rows, rows)
    nearest = np.full(len(rows), 4 * norms.max() + 1)
    seeds = []
    for _ in range(count):
        chances = np.maximum(nearest, 1e-12)
        tried = random.choice(len(rows), 4, p=chances / chances.sum())
        squares = np.minimum(nearest, norms[tried, None] - 2 * rows[tried] @ rows.T + norms)
        best = squares.sum(axis=1).argmin()
        nearest = squares[best]
        seeds.append(tried[best])
    centres = rows[seeds]
    for _ in range(6):
        members = np.eye(count)[:, (rows @ centres.T - np.vecdot(centres, centres) / 2).argmax(axis=1)]
        centres = members @ rows / np.maximum(members.sum(axis=1), 1)[:, None]
    return members


def _with_products(rows: Array) -> Array:
    return np.hstack([rows, (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)])


def mixture_scores(
    X: Array, labels: Array, Q: Array, random: np.random.Generator, components: int, shared: bool
) -> Array:
    """Log joint densities for the queries. The components share one covariance, or each has its own.

    A component's log density is linear in the rows' features: their values, and for its own covariance their products.
    """
    width = X.shape[1]
    scatter = X.T @ X
    classes = [X[labels == label] for label in range(labels.max() + 1)]
    members = [_clusters(rows, min(components, len(rows) // ROWS_PER_COMPONENT + 1), random) for rows in classes]
    ends = np.cumsum([len(own) for own in members])
    spans = [slice(end - len(own), end) for end, own in zip(ends, members, strict=True)]
    features = classes if shared else list(map(_with_products, classes))
    previous = -np.inf
    for _ in range(MOST_ROUNDS):
        sizes = np.concatenate([own.sum(axis=1) for own in members]) + 1e-6
        moments = np.vstack([own @ rows for own, rows in zip(members, features, strict=True)]) / sizes[:, None]
        means = moments[:, :width]
        covariances = (scatter - (means.T * sizes) @ means) / len(X) + RIDGE * np.eye(width)
        if not shared:  # a few rows' worth of the pooled covariance keeps a small component from collapsing
            separate = moments[:, width:].reshape(-1, width, width) - means[:, :, None] * means[:, None]
            trust = (sizes / (sizes + width + 2))[:, None, None]
            covariances = trust * separate + (1 - trust) * covariances
        precisions = np.linalg.inv(covariances)
        slopes = (precisions @ means[:, :, None])[:, :, 0]
        offsets = np.log(sizes) - (np.vecdot(slopes, means) + np.linalg.slogdet(covariances)[1]) / 2
        slopes = slopes if shared else np.hstack([slopes, -precisions.reshape(len(means), -1) / 2])
        likelihood = -np.vdot(precisions, scatter) / 2 if shared else 0
        for label, (span, rows) in enumerate(zip(spans, features, strict=True)):
            scores = slopes[span] @ rows.T + offsets[span, None]
            log_members = log_normalised(scores.T).T
            members[label] = np.exp(log_members)
            likelihood += (scores[0] - log_members[0]).sum()  # what normalising took off each row
        if abs(likelihood - previous) < 2e-4 * len(X):
            break
        previous = likelihood
    scores = slopes @ (Q if shared else _with_products(Q)).T + offsets[:, None]
    return np.transpose([np.logaddexp.reduce(scores[span]) for span in spans])
