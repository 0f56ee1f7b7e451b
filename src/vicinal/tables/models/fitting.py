"""Fitting a `TableModel`."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from vicinal.estimators.options import check_choice, check_count
from vicinal.learned.estimators import LearnedNeighborsClassifier
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Extent
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.training import Training, prepare
from vicinal.tables.models.catalogue import DEFAULT_MODEL, MODELS, Fitted, Task, class_shares
from vicinal.tables.models.model import TableModel
from vicinal.tables.models.simple import decisions
from vicinal.tables.models.stakes import Costs, Priors, read_stakes

NEVER_FAR = 2.0  # standard deviations, or one changed category
MEASURED_ROWS = 2_000
CHECKED_ROWS = 20_000
HARDLY_EVER = 0.05  # predictions of a class, for each row that has it


def _far(distances: Array) -> float:
    """Twice the distance that all but one in a hundred training rows stay within."""
    return max(2 * float(np.quantile(distances[distances > 0], 0.99)) if distances.any() else 0, NEVER_FAR)


def _far_in_learned_space(estimator: Any, rows: Array) -> float:
    return _far(np.concatenate([poll.neighbours.distances[:, 1] for poll in estimator._model.polls(rows)]))


def _extents(training: Training) -> dict[str, Extent]:
    extents = {}
    for column, values in training.feature_values():
        known = np.sort(values[~np.isnan(values)])
        if column.kind in ("number", "date") and len(known):
            extents[column.name] = Extent.of(known)
    return extents


def _neglected_classes(fitted: Fitted, task: Task, rows: Array, classes: list[str]) -> list[str]:
    """A note on the classes that the model hardly ever predicts for its own training rows."""
    estimator = fitted.estimator
    if isinstance(estimator, LearnedNeighborsClassifier):
        polls = estimator._model.left_out_polls(estimator._model.case_of_row[rows])
        votes = np.vstack([np.exp(estimator._log_posteriors(poll)) for poll in polls])
    else:
        can_leave_out = hasattr(estimator, "kneighbors") and estimator.n_neighbors < len(task.y) == len(rows)
        votes = class_shares(estimator, None if can_leave_out else task.X[rows], len(classes))
    predicted = np.bincount(decisions(votes, fitted.smoothing, task.stakes.costs)[0], minlength=len(classes))
    neglected = np.flatnonzero(predicted < HARDLY_EVER * np.bincount(task.y[rows], minlength=len(classes)))
    if not len(neglected):
        return []
    names = ", ".join(repr(classes[position][:40]) for position in neglected[:5]) + ", ..." * (len(neglected) > 5)
    example = f"{classes[neglected[0]][:40]}:{classes[predicted.argmax()][:40]}=10"
    return [
        f"The model {'hardly ever' if predicted[neglected].any() else 'never'} predicts {names}. To find such rows, "
        f"give --prior equal, or a cost such as --cost {shlex.quote(example)}, or rank rows by their probabilities."
    ]


def fit_table(
    table: Any,
    target: str,
    *,
    model: str | None = None,
    k: int | None = None,
    metric: str | None = None,
    weights: str | None = None,
    priors: Priors = None,
    costs: Costs = None,
    task: str = "auto",
    groups: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    device: str = "cpu",
) -> TableModel:
    """Fit a model to every row of a table that has a target.

    Parameters
    ----------
    table, target, priors, costs, task, groups, ignore, keep, device
        As for `evaluate`.
    model : {"learned", "knn", "gaussian", "gaussian-shared", "gaussian-diagonal", "linear", "baseline"}, optional
        Any that `evaluate` lists. By default "learned", or "knn" if `k`, `metric`, `weights` or `device` is given.
    k, metric, weights : optional
        Of a k-NN model. Those not given are chosen by leave-one-out scores.

    Returns
    -------
    TableModel

    Examples
    --------
    >>> import vicinal
    >>> table = {"height": [1.2, 1.3, 1.1, 1.8, 1.7, 1.9], "age": ["child"] * 3 + ["adult"] * 3}
    >>> vicinal.fit_table(table, "age").predict({"Height": [1.75]})["prediction"].to_list()
    ['adult']
    """
    has_settings = k is not None or bool(metric or weights) or device != "cpu"
    if model is None:
        model = "knn" if has_settings else DEFAULT_MODEL
    check_choice("model", model, tuple(MODELS))
    if k is not None:
        check_count("k", k)
    if model != "knn" and has_settings:
        raise ValueError(f"k, metric, weights and device belong to the model 'knn', not to {model!r}")
    training = prepare(table, target, task=task, groups=groups, ignore=ignore, keep=keep)
    classes = training.classes
    if not MODELS[model].suits(classes):
        holds = "holds classes" if classes else "is numeric"
        raise ValueError(f"The model {model!r} needs {'a number' if classes else 'classes'}, but {target!r} {holds}")
    stakes = read_stakes(training, priors, costs)
    scaling = Scaling.of(training.features, training.matrix)
    X = scaling.apply(training.matrix)
    settings = {"k": k, "metric": metric, "weights": weights}
    order = training.shuffling()
    rows = Task(X, training.y, training.groups, len(classes or []), stakes, device, settings, order)
    fitted = MODELS[model].fit(rows)
    sample = X[order[:MEASURED_ROWS]]
    distances = fitted.estimator.kneighbors(sample, 2)[0][:, 1] if model == "knn" else np.linalg.norm(X, axis=1)
    table_model = TableModel(
        target=training.target,
        classes=classes,
        description=fitted.description,
        columns=training.columns,
        notes=training.notes + (_neglected_classes(fitted, rows, order[:CHECKED_ROWS], classes) if classes else []),
        estimator=fitted.estimator,
        features=training.features,
        scaling=scaling,
        decimal=training.conventions.decimal,
        missing=training.conventions.missing,
        extents=_extents(training),
        far=_far(distances),
        smoothing=fitted.smoothing,
        costs=stakes.costs,
    )
    if model in ("knn", "learned"):
        table_model.targets = np.array(training.y)
        table_model.row_names = training.rows if training.ids is None else training.ids
    if model == "knn":
        table_model.row_weights = stakes.row_weights(training.y)
    if model == "learned":
        table_model.far_in_learned_space = _far_in_learned_space(fitted.estimator, sample)
    return table_model
