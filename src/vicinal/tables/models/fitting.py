"""Fitting a `TableModel`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from vicinal.bayes.decision import checked_priors
from vicinal.bayes.gaussian import GaussianBayesClassifier
from vicinal.estimators.base import check_choice, check_count
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Extent
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.training import Training, prepare
from vicinal.tables.models.model import TableModel
from vicinal.tables.models.tuning import choose
from vicinal.tables.reading.names import name_key

COVARIANCES = {"gaussian": "full", "gaussian-shared": "shared", "gaussian-diagonal": "diagonal"}
NEVER_FAR = 2.0  # standard deviations, or one changed category


def _class_position(name: Any, classes: list[str]) -> int:
    """Whatever its letter case; and 1 or 1.0 also name the class "01"."""
    spellings = pl.Series([*classes, str(name)])
    for *keys, key in list(map(name_key, spellings)), spellings.cast(pl.Float64, strict=False):
        if key is not None and key in keys:
            return keys.index(key)
    raise ValueError(f"There is no class {name!r}, only {', '.join(map(repr, classes[:20]))}")


def _prior_list(priors: Mapping[Any, float] | str, classes: list[str]) -> Array:
    if isinstance(priors, str):
        check_choice("priors", priors, ("equal",))
        return np.full(len(classes), 1 / len(classes))
    given = {_class_position(name, classes): float(prior) for name, prior in priors.items()}
    if absent := [name for position, name in enumerate(classes) if position not in given]:
        raise ValueError(f"Each class needs a prior, but {absent[0]!r} has none")
    if 0 in given.values():
        raise ValueError("A prior must be above 0. To rule a class out, remove its rows")
    return checked_priors([given[position] for position in range(len(classes))], np.ones(len(classes)))


def _cost_matrix(costs: Mapping[tuple[Any, Any], float], classes: list[str]) -> Array:
    matrix = 1 - np.eye(len(classes))
    for (true, predicted), cost in costs.items():
        if not 0 <= cost < np.inf:
            raise ValueError(f"A cost must be zero or positive, and finite, not {cost!r}")
        matrix[_class_position(true, classes), _class_position(predicted, classes)] = cost
    return matrix


def _cost_score(costs: Array, estimator: Any, X: Array, y: Array, sample_weight: Array | None = None) -> float:
    decisions = (estimator.predict_proba(X) @ costs[estimator.classes_]).argmin(axis=1)
    return -float(np.average(costs[y, decisions], weights=sample_weight))


def _far_from_neighbours(estimator: Any, X: Array) -> float:
    """Twice the distance to the next row that all but one in a hundred training rows stay within."""
    gaps = estimator.kneighbors(X[:: len(X) // 2000 + 1], 2)[0][:, 1]
    return max(2 * float(np.quantile(gaps[gaps > 0], 0.99)) if gaps.any() else 0, NEVER_FAR)


def _extents(training: Training) -> dict[str, Extent]:
    quantities = (each for each in training.feature_values() if each[0].kind in ("number", "date"))
    known = {column.name: values[~np.isnan(values)] for column, values in quantities}
    return {name: Extent.of(values) for name, values in known.items() if len(values)}


def _neighbours_model(
    build: Callable[..., TableModel],
    training: Training,
    X: Array,
    priors: Array | None,
    costs: Array | None,
    **options: Any,
) -> TableModel:
    y, for_classes = training.y, training.classes is not None
    row_weights = None if priors is None else (priors * len(y) / np.bincount(y))[y]
    scoring = None if costs is None else partial(_cost_score, costs)
    choice = choose(X, y, training.groups, for_classes, row_weights=row_weights, scoring=scoring, **options)
    if choice.k > len(y):
        raise ValueError(f"k is {choice.k}, but the table has only {len(y)} rows with a target")
    estimator = choice.estimator(for_classes, options["device"]).fit(X, y, row_weights)
    return build(
        description=f"k-NN ({choice})",
        estimator=estimator,
        far=_far_from_neighbours(estimator, X),
        targets=np.array(y),
        row_weights=row_weights,
        row_names=training.rows if training.ids is None else training.ids,
    )


def fit_table(
    table: Any,
    target: str,
    *,
    model: str = "knn",
    k: int | None = None,
    metric: str | None = None,
    weights: str | None = None,
    priors: Mapping[Any, float] | str | None = None,
    costs: Mapping[tuple[Any, Any], float] | None = None,
    task: str = "auto",
    groups: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    device: str = "cpu",
) -> TableModel:
    """Fit a model to every row of a table that has a target.

    Parameters
    ----------
    table, target, task, groups, ignore, keep, device
        As for `evaluate`.
    model : {"knn", "gaussian", "gaussian-shared", "gaussian-diagonal"}, default="knn"
    k, metric, weights : optional
        Of a k-NN model. Those not given are chosen by leave-one-out scores.
    priors : dict or "equal", optional
        Each class's share of the rows to come. By default, its share of the table.
    costs : dict, optional
        The cost of each ``(true class, predicted class)``. Mistakes that are not named cost 1.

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
    check_choice("model", model, ("knn", *COVARIANCES))
    if k is not None:
        check_count("k", k)
    if model != "knn" and (k or metric or weights or device != "cpu"):
        raise ValueError(f"k, metric, weights and device belong to the model 'knn', not to {model!r}")
    training = prepare(table, target, task=task, groups=groups, ignore=ignore, keep=keep)
    classes = training.classes
    if classes is None and (model != "knn" or priors or costs):
        raise ValueError(f"Gaussian models, priors and costs need classes, but {training.target!r} is numeric")
    prior_list = _prior_list(priors, classes) if priors and classes else None
    cost_matrix = _cost_matrix(costs, classes) if costs and classes else None
    scaling = Scaling.of(training.features, training.matrix)
    X = scaling.apply(training.matrix)
    build = partial(
        TableModel,
        target=training.target,
        classes=classes,
        columns=training.columns,
        notes=training.notes,
        features=training.features,
        scaling=scaling,
        decimal=training.conventions.decimal,
        missing=training.conventions.missing,
        extents=_extents(training),
        costs=cost_matrix,
    )
    if model == "knn":
        options = {"k": k, "metric": metric, "weights": weights, "device": device}
        return _neighbours_model(build, training, X, prior_list, cost_matrix, **options)
    estimator = GaussianBayesClassifier(covariance=COVARIANCES[model], priors=prior_list, costs=cost_matrix)
    return build(
        description=f"Gaussian, {COVARIANCES[model]} covariance",
        estimator=estimator.fit(X, training.y),
        far=max(2 * float(np.quantile(np.linalg.norm(X, axis=1), 0.99)), NEVER_FAR),
    )
