"""Scoring every model on the same held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.tables.evaluation import scores
from vicinal.tables.evaluation.scores import SCORE_NAMES, Interval, format_score
from vicinal.tables.evaluation.splits import Splits
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.training import Training
from vicinal.tables.models.catalogue import MODELS, Task, class_shares
from vicinal.tables.models.simple import decisions
from vicinal.tables.models.stakes import Stakes

ZERO = Interval(0, 0, 0)


@dataclass(frozen=True)
class Result:
    """One model's scores on held-out rows.

    Attributes
    ----------
    scores : dict of Interval
        "accuracy", "balanced_accuracy", "auc", "log_loss" and, if costs were given, "cost"; or "rmse", "mae" and "r2".
    recall : dict of Interval
        For each class that has held-out rows.
    predictions : ndarray
        For the held-out rows. Classes are positions in `Evaluation.classes`.
    calibration : list of (float, Interval)
        Probabilities, in tenths, and how often they came true: those of the second of two classes, or of the likeliest.
    """

    scores: dict[str, Interval]
    recall: dict[str, Interval]
    predictions: Array = field(repr=False)
    calibration: list[tuple[float, Interval]] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Comparison:
    rows: Array  # those held out, in the order of the predictions
    models: dict[str, Result]
    measure: str  # the score that picks the best model
    misses: dict[str, Array]  # each model's cost or absolute error, for each of `rows`
    clusters: Array

    def loss(self, name: str) -> Interval:
        """The deciding score, turned so that less is better and 0 is perfect."""
        score = self.models[name].scores[self.measure]
        return Interval(1 - score.value, 1 - score.high, 1 - score.low) if self.measure == "accuracy" else score

    @property
    def best(self) -> str:
        return min(self.models, key=lambda name: self.loss(name).value)

    @property
    def score(self) -> Interval:
        return self.models[self.best].scores[self.measure]

    def unexplained(self, loss: float) -> float:
        """A loss as a share of the baseline's: of its mistakes, its cost, or its squared error."""
        ratio = loss / (self.loss("baseline").value or np.inf)
        return ratio**2 if self.measure == "rmse" else ratio

    def is_clearly_worse_than(self, other: Comparison) -> bool:
        """By more than chance, by a fifth, and by enough to matter beside the baseline."""
        own = self.loss(self.best)
        theirs = other.loss(other.best)
        # The same rows are a sharper test than the totals. But later rows may also be harder under any split.
        _, here, there = np.intersect1d(self.rows, other.rows, return_indices=True)
        rises = self.misses[self.best][here] - other.misses[other.best][there]
        rise = scores.mean(rises, self.clusters[here]) if len(rises) > 1 else ZERO
        errors = 2 if own.value > 1.5 * theirs.value else 3  # to overlook a large rise does more harm
        is_real = own.exceeds(theirs, errors) or rise.exceeds(ZERO, errors)
        matters = other.unexplained(own.value) - other.unexplained(theirs.value) > 0.02
        return is_real and own.value > 1.2 * theirs.value and matters

    def __str__(self) -> str:
        return f"{SCORE_NAMES[self.measure]} {format_score(self.measure, self.score.value)}"


def obstacles(training: Training) -> dict[str, str | None]:
    """The models that suit the target, each with the reason to leave it out, if there is one."""
    sizes = *training.matrix.shape, len(training.classes or [])
    return {name: model.obstacle(*sizes) for name, model in MODELS.items() if model.suits(training.classes)}


def predict_split(training: Training, train: Array, test: Array, stakes: Stakes, device: str) -> dict[str, Array]:
    """Each model's predictions and, for classes, each row's log loss, AUC term and claim, as the rows of an array.

    Everything is learned from `train` alone: the medians, the scales, and the choice of k.
    """
    scaling = Scaling.of(training.features, training.matrix[train])
    X = scaling.apply(training.matrix[train])
    Q = scaling.apply(training.matrix[test])
    task = Task(X, training.y[train], training.groups[train], len(training.classes or []), stakes, device)
    truth = training.y[test]
    outcomes = {}
    for name in (name for name, obstacle in obstacles(training).items() if obstacle is None):
        fitted = MODELS[name].fit(task)
        if task.class_count:
            votes = class_shares(fitted.estimator, Q, task.class_count)
            decided, shares = decisions(votes, fitted.smoothing, stakes.costs)
            parts = [decided, scores.log_losses(truth, shares), scores.auc_terms(truth, shares)]
            parts += scores.claims(truth, shares)
        else:
            parts = [fitted.estimator.predict(Q)]
        outcomes[name] = np.array(parts, np.float64)
    return outcomes


def _result(training: Training, splits: Splits, stakes: Stakes, outcomes: Array) -> Result:
    y = training.y[splits.held_out]
    clusters = splits.clusters[splits.held_out]
    if training.classes is None:
        return Result(scores.number_scores(y, outcomes[0], clusters), {}, outcomes[0])
    decided, losses, aucs, claimed, came_true = outcomes
    predicted = decided.astype(np.int64)
    return Result(
        scores=scores.class_scores(y, predicted, losses, aucs, clusters, stakes.row_weights(y), stakes.costs),
        recall=scores.recalls(y, predicted, clusters, training.classes),
        predictions=predicted,
        calibration=scores.calibration(claimed, came_true, clusters, stakes.row_weights(y)),
    )


def _misses(training: Training, stakes: Stakes, truth: Array, predicted: Array) -> Array:
    if training.classes is None:
        return np.abs(truth - predicted)
    return (truth != predicted).astype(float) if stakes.costs is None else stakes.costs[truth, predicted]


def compare(
    training: Training, splits: Splits, stakes: Stakes, device: str, after_split: Callable[[], object]
) -> Comparison:
    outcomes = []
    for train, test in splits.pairs:
        outcomes.append(predict_split(training, train, test, stakes, device))
        after_split()
    joined = {name: np.hstack([each[name] for each in outcomes]) for name in outcomes[0]}
    models = {name: _result(training, splits, stakes, joined[name]) for name in joined}
    measure = "rmse" if training.classes is None else "accuracy" if stakes.costs is None else "cost"
    truth = training.y[splits.held_out]
    misses = {name: _misses(training, stakes, truth, result.predictions) for name, result in models.items()}
    return Comparison(splits.held_out, models, measure, misses, splits.clusters[splits.held_out])
