"""Choosing k, the weights and the metric for a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vicinal.estimators.classifiers import KNeighborsClassifier
from vicinal.estimators.regressors import KNeighborsRegressor
from vicinal.estimators.selection import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicinal.runtime.arrays import Array

MOST_NEIGHBOURS = 50
METRIC_ROWS = 10_000  # a larger table picks its metric on a sample, as each metric costs a search of all pairs


@dataclass(frozen=True)
class Choice:
    """A k-NN model's settings, and the fitted search that scored them."""

    k: int
    weights: str
    metric: str
    search: Any = field(default=None, repr=False)
    position: int = 0  # among the search's results

    def __str__(self) -> str:
        return f"k={self.k}, {self.metric}, {self.weights} weights"

    def estimator(self, for_classes: bool, device: str) -> Any:
        kind = KNeighborsClassifier if for_classes else KNeighborsRegressor
        return kind(self.k, weights=self.weights, metric=self.metric, device=device)


def _search(
    kind: type, rows: Array, X: Array, y: Array, groups: Array, row_weights: Array | None, k: int | None, **options: Any
) -> Choice:
    search = kind(k or MOST_NEIGHBOURS, **options)
    search.fit(X[rows], y[rows], groups[rows], None if row_weights is None else row_weights[rows])
    results = search.cv_results_
    ks = results["param_n_neighbors"]
    scores = results["mean_test_score"]
    if k and k > ks.max():
        raise ValueError(f"k is {k}, but only {ks.max()} rows remain when one is left out with its repeats and group")
    eligible = np.flatnonzero(ks == k) if k else np.arange(len(ks))
    # Of equal scores the largest k wins, since its probabilities are the finest.
    position = int(eligible[np.lexsort((-ks[eligible], -scores[eligible].round(12)))[0]])
    best = results["params"][position]
    return Choice(int(best["n_neighbors"]), best["weights"], best["metric"], search, position)


def choose(
    X: Array,
    y: Array,
    groups: Array,
    for_classes: bool,
    *,
    device: str,
    k: int | None = None,
    metric: str | None = None,
    weights: str | None = None,
    row_weights: Array | None = None,
    scoring: Callable[..., float] | None = None,
) -> Choice:
    """Choose whichever of `k`, `metric` and `weights` are not given, for rows in random order."""
    if k and metric and weights:
        return Choice(k, weights, metric)
    kind = KNeighborsClassifierCV if for_classes else KNeighborsRegressorCV
    metrics = [metric] if metric else ["euclidean", "manhattan"] if device == "cpu" else ["euclidean"]
    options = {"weights": [weights] if weights else ["uniform", "distance"], "scoring": scoring, "device": device}
    everyone = np.arange(len(y))
    if len(metrics) > 1 and len(y) > 2 * METRIC_ROWS:
        sample = everyone[:METRIC_ROWS]
        metrics = [_search(kind, sample, X, y, groups, row_weights, k, metrics=metrics, **options).metric]
    return _search(kind, everyone, X, y, groups, row_weights, k, metrics=metrics, **options)
