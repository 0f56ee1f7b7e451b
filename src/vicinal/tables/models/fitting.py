"""Fitting a `TableModel`."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from vicinal.estimators.options import check_choice, check_count
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Extent
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.training import Training, prepare
from vicinal.tables.models.catalogue import DEFAULT_MODEL, MODELS, Task, class_shares
from vicinal.tables.models.model import TableModel
from vicinal.tables.models.simple import decide
from vicinal.tables.models.stakes import Costs, Priors, read_stakes

NEVER_FAR = 2.0  # standard deviations, or one changed category
CHECKED_ROWS = 20_000
HARDLY_EVER = 0.05  # predictions of a class, for each row that has it


def _far_from_neighbours(estimator: Any, X: Array) -> float:
    """Twice the distance to the next row that all but one in a hundred training rows stay within."""
    gaps = estimator.kneighbors(X[:: len(X) // 2000 + 1], 2)[0][:, 1]
    return max(2 * float(np.quantile(gaps[gaps > 0], 0.99)) if gaps.any() else 0, NEVER_FAR)


def _far_from_centre(X: Array) -> float:
    return max(2 * float(np.quantile(np.linalg.norm(X, axis=1), 0.99)), NEVER_FAR)


def _extents(training: Training) -> dict[str, Extent]:
    extents = {}
    for column, values in training.feature_values():
        known = values[~np.isnan(values)]
        if column.kind in ("number", "date") and len(known):
            extents[column.name] = Extent.of(known)
    return extents


def _neglected_classes(estimator: Any, task: Task, classes: list[str]) -> list[str]:
    """A note on the classes that the model hardly ever predicts for its own training rows."""
    count = len(task.y)
    rows = np.sort(np.random.default_rng(0).permutation(count)[:CHECKED_ROWS])
    can_leave_out = hasattr(estimator, "kneighbors") and estimator.n_neighbors < count <= CHECKED_ROWS
    shares = class_shares(estimator, None if can_leave_out else task.X[rows], len(classes))
    predicted = np.bincount(decide(shares, task.stakes.costs), minlength=len(classes))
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
    model: str = DEFAULT_MODEL,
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
    model : {"knn", "gaussian", "gaussian-shared", "gaussian-diagonal", "linear", "baseline"}, default="knn"
        Any that `evaluate` lists.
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
    check_choice("model", model, tuple(MODELS))
    if k is not None:
        check_count("k", k)
    if model != "knn" and (k or metric or weights or device != "cpu"):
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
    rows = Task(X, training.y, training.groups, len(classes or []), stakes, device, settings)
    fitted = MODELS[model].fit(rows)
    table_model = TableModel(
        target=training.target,
        classes=classes,
        description=fitted.description,
        columns=training.columns,
        notes=training.notes + (_neglected_classes(fitted.estimator, rows, classes) if classes else []),
        estimator=fitted.estimator,
        features=training.features,
        scaling=scaling,
        decimal=training.conventions.decimal,
        missing=training.conventions.missing,
        extents=_extents(training),
        far=_far_from_neighbours(fitted.estimator, X) if model == "knn" else _far_from_centre(X),
        costs=stakes.costs,
    )
    if model == "knn":
        table_model.targets = np.array(training.y)
        table_model.row_weights = stakes.row_weights(training.y)
        table_model.row_names = training.rows if training.ids is None else training.ids
    return table_model
