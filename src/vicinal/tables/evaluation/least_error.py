"""The Bayes error of a table, made to agree with what its models reached."""

from dataclasses import replace

import numpy as np

from vicinal.bayes.estimate import LEAST_GROUPS, BayesErrorEstimate, estimate_bayes_error
from vicinal.runtime.arrays import Array
from vicinal.tables.evaluation.comparison import Comparison
from vicinal.tables.features.groups import copy_numbers
from vicinal.tables.features.training import Training
from vicinal.tables.models.catalogue import covariance_obstacle

MOST_POSTERIORS = 1_500_000  # rows × classes, for each of the estimate's dozens of models
MANY_CLASSES = 50


def rows_to_estimate_from(training: Training, priors: Array | None, seed: int) -> Array:
    """All rows or, with priors, as many as can have those shares."""
    if priors is None:
        return np.arange(len(training.y))
    random = np.random.default_rng(seed)
    counts = np.ceil(priors * np.min(np.bincount(training.y) / priors)).astype(int)
    chosen = [random.permutation(np.flatnonzero(training.y == label))[:count] for label, count in enumerate(counts)]
    return np.sort(np.concatenate(chosen))


def estimate_obstacle(training: Training, rows: Array) -> str | None:
    class_count = len(training.classes or [])
    if len(np.unique(training.groups[rows])) < LEAST_GROUPS:
        return "there are too few unrelated rows"
    if class_count > MANY_CLASSES and class_count * len(rows) > MOST_POSTERIORS:
        return f"{class_count:,} classes in {len(rows):,} rows are too many"
    return covariance_obstacle(len(training.y), training.matrix.shape[1], class_count)


def estimate(training: Training, X: Array, rows: Array, seed: int) -> BayesErrorEstimate:
    X = X[rows]
    groups = training.groups[rows]
    if copy_numbers(X, groups).max() + 1 < len(np.unique(groups)):
        # The estimate would join the groups that have equal rows. A little noise parts them, and changes no error.
        X = X + np.random.default_rng(seed).normal(0, 1e-6, X.shape)
    # Cautions name classes. Long names are cut, and numbered so that they stay distinct.
    names = [name if len(name) <= 60 else f"{name[:60]}... {at + 1}" for at, name in enumerate(training.classes or [])]
    return estimate_bayes_error(X, np.array(names, object)[training.y[rows]], groups, seed)


def at_most_reached(found: BayesErrorEstimate, comparisons: list[Comparison]) -> BayesErrorEstimate:
    """An error that some model has reached is possible, so the least possible one is not above it."""
    accuracies = [result.scores["accuracy"] for each in comparisons for result in each.models.values()]
    best = max(accuracies, key=lambda accuracy: accuracy.value)
    least = min(found.estimate, found.held_out_error, 1 - best.value)
    if least == found.estimate:
        return found
    low = found.low * least / found.estimate
    return replace(found, estimate=least, low=low, high=max(least, min(found.high, 1 - best.low)))
