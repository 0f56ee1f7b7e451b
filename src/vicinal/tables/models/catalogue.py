"""The models that `evaluate` compares and `fit_table` fits. Both take them from `MODELS`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from vicinal.bayes.gaussian import GaussianBayesClassifier
from vicinal.estimators.scoring import magnitudes
from vicinal.learned.estimators import LearnedNeighborsClassifier, LearnedNeighborsRegressor
from vicinal.runtime.arrays import Array
from vicinal.tables.features.groups import renumbered
from vicinal.tables.models.simple import Constant, Linear, decide
from vicinal.tables.models.smoothing import likeliest_smoothing
from vicinal.tables.models.stakes import Stakes
from vicinal.tables.models.tuning import Choice, choose

MOST_COVARIANCE_BYTES = 2**28  # fitting holds several copies
WIDE = 500  # features. With fewer rows than that, their covariance is slow to estimate and mostly guesswork


@dataclass(frozen=True)
class Task:
    """Scaled rows to fit a model to."""

    X: Array
    y: Array
    groups: Array
    class_count: int  # 0 for a numeric target. Some classes may be absent from `y`
    stakes: Stakes
    device: str
    settings: dict[str, Any] = field(default_factory=dict)  # those of k-NN that are not to be tuned
    order: Array | None = None  # a random one that depends only on what the rows hold, unless they are in it already

    def shuffled(self) -> Task:
        order = self.order
        if order is None:
            return self
        return replace(self, X=self.X[order], y=self.y[order], groups=renumbered(self.groups[order]), order=None)


@dataclass(frozen=True)
class Fitted:
    estimator: Any
    description: str
    smoothing: float = 0.0  # of a k-NN model's votes


@dataclass(frozen=True)
class Model:
    title: str
    fit: Callable[[Task], Fitted]
    for_classes: bool = True
    for_numbers: bool = True
    # From the numbers of rows, features and classes: why `evaluate` should leave the model out, if it should.
    obstacle: Callable[[int, int, int], str | None] = lambda *_: None

    def suits(self, classes: list[str] | None) -> bool:
        return self.for_classes if classes else self.for_numbers


def class_shares(estimator: Any, X: Array | None, class_count: int) -> Array:
    """A column for every class, whether or not the estimator has seen it."""
    seen = estimator.predict_proba(X)
    if seen.shape[1] == class_count:
        return seen
    shares = np.zeros((len(seen), class_count))
    shares[:, estimator.classes_] = seen
    return shares


def _baseline(task: Task) -> Fitted:
    if task.class_count:
        counts = np.bincount(task.y, task.stakes.row_weights(task.y), task.class_count)
        return Fitted(Constant(counts / counts.sum(), task.X.shape[1]), "The classes' shares")
    mean = np.array([np.sum(np.sort(task.y) / len(task.y))])  # in this order, nothing overflows
    return Fitted(Constant(mean, task.X.shape[1]), "The mean")


def _cost_score(costs: Array, estimator: Any, X: Array, y: Array, sample_weight: Array | None = None) -> float:
    decisions = decide(estimator.predict_proba(X), costs[estimator.classes_])
    return -float(np.average(costs[y, decisions], weights=sample_weight))


def tune_neighbours(task: Task) -> Choice:
    task = task.shuffled()
    return choose(
        task.X,
        task.y,
        task.groups,
        task.class_count > 0,
        device=task.device,
        row_weights=task.stakes.row_weights(task.y),
        scoring=None if task.stakes.costs is None else partial(_cost_score, task.stakes.costs),
        **task.settings,
    )


def _neighbours(task: Task) -> Fitted:
    shuffled = task.shuffled()
    choice = tune_neighbours(shuffled)
    if choice.k > len(task.y):
        raise ValueError(f"k is {choice.k}, but the table has only {len(task.y)} rows with a target")
    estimator = choice.estimator(task.class_count > 0, task.device)
    estimator.fit(task.X, task.y, task.stakes.row_weights(task.y))
    if not task.class_count:
        return Fitted(estimator, f"k-NN ({choice})")
    weights = task.stakes.row_weights(shuffled.y)
    smoothing = likeliest_smoothing(estimator, shuffled.X, shuffled.y, shuffled.groups, weights, task.class_count)
    return Fitted(estimator, f"k-NN ({choice})", smoothing)


def _stakes_among(seen: Array, stakes: Stakes) -> dict[str, Array | None]:
    priors = stakes.priors
    costs = stakes.costs
    return {
        "priors": None if priors is None else priors[seen] / priors[seen].sum(),
        "costs": None if costs is None else costs[np.ix_(seen, seen)],
    }


def _learned(task: Task) -> Fitted:
    seen = np.unique(task.y)
    if len(seen) == 1:
        return _baseline(task)
    estimator: Any = LearnedNeighborsRegressor()
    if task.class_count:
        estimator = LearnedNeighborsClassifier().set_params(**_stakes_among(seen, task.stakes))
    groups = task.groups
    if task.order is not None:
        groups = renumbered(groups[task.order])[np.argsort(task.order)]
    return Fitted(estimator.fit(task.X, task.y, groups=groups if np.ptp(groups) else None), "Learned neighbours")


def _gaussian(covariance: str, task: Task) -> Fitted:
    seen = np.unique(task.y)
    if len(seen) == 1:
        return _baseline(task)
    task = task.shuffled()
    estimator = GaussianBayesClassifier(covariance=covariance).set_params(**_stakes_among(seen, task.stakes))
    return Fitted(estimator.fit(task.X, task.y), f"Gaussian, {covariance} covariance")


def _linear(task: Task) -> Fitted:
    task = task.shuffled()
    unit = magnitudes(task.y)
    ridge = Ridge(1e-3).fit(task.X, task.y / unit)  # just enough to cope with columns that copy each other
    return Fitted(Linear(ridge.coef_ * unit, float(ridge.intercept_ * unit)), "Linear regression")


def covariance_obstacle(rows: int, features: int, matrices: int) -> str | None:
    size = 8 * matrices * features**2
    if size > MOST_COVARIANCE_BYTES:
        return f"the covariances of {features:,} features would take {size / 1e9:,.1f} GB"
    if features > max(rows, WIDE):
        return f"{rows:,} rows are too few for the covariances of {features:,} features"
    return None


MODELS = {
    "baseline": Model("Baseline", _baseline),
    "learned": Model("Learned neighbours", _learned),
    "knn": Model("k-NN", _neighbours),
    "gaussian": Model(
        "Gaussian, full covariance", partial(_gaussian, "full"), for_numbers=False, obstacle=covariance_obstacle
    ),
    "gaussian-shared": Model(
        "Gaussian, shared covariance",
        partial(_gaussian, "shared"),
        for_numbers=False,
        obstacle=lambda rows, features, _: covariance_obstacle(rows, features, 1),
    ),
    "gaussian-diagonal": Model("Gaussian, diagonal covariance", partial(_gaussian, "diagonal"), for_numbers=False),
    "linear": Model("Linear regression", _linear, for_classes=False),
}
DEFAULT_MODEL = "learned"
