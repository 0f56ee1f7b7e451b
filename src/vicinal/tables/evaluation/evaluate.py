"""How well a table's target can be predicted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from tqdm import tqdm

from vicinal.bayes.estimate import LEAST_GROUPS, BayesErrorEstimate, estimate_bayes_error
from vicinal.bayes.gaussian import GaussianBayesClassifier
from vicinal.estimators.groups import deal_folds
from vicinal.runtime.arrays import Array
from vicinal.tables.evaluation.scores import Interval, number_scores, proportion, recalls
from vicinal.tables.evaluation.suspects import Suspect, find_suspects
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.groups import copy_numbers
from vicinal.tables.features.training import Training, prepare
from vicinal.tables.models.fitting import COVARIANCES
from vicinal.tables.models.tuning import Choice, choose
from vicinal.tables.reading.columns import Column

FOLDS = 5
ALL_FOLDS_ROWS = 20_000  # beyond this, one fold alone measures accuracy to about a point
LEAST_ROWS = 10


@dataclass(frozen=True)
class Result:
    """One model's scores on held-out rows.

    Attributes
    ----------
    scores : dict of Interval
        "accuracy", or "rmse", "mae" and "r2".
    recall : dict of Interval
        For each class that has held-out rows.
    predictions : ndarray
        For the held-out rows. Classes are positions in `Evaluation.classes`.
    """

    scores: dict[str, Interval]
    recall: dict[str, Interval]
    predictions: Array = field(repr=False)


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes
    ----------
    source, target : str
    rows, held_out : int
        How many rows have a target, and how many of them were predicted by models that had not seen them.
    classes : dict or None
        The number of rows of each class. None for a numeric target.
    columns : list of Column
        What was done to each.
    notes : list of str
    choice : Choice
        The `k`, `metric` and `weights` that `fit_table` would choose.
    models : dict of Result
        "baseline" and "knn", and then the Gaussian models or "linear".
    best : str
        The model with the best held-out score.
    confusion : ndarray or None
        Of the best model: a row for each true class, and a column for each predicted one.
    bayes_error : BayesErrorEstimate or None
        None for a numeric target, or fewer than ten groups.
    suspects : list of Suspect
        Rows that are probably mislabelled.
    features, targets, truth : ndarray
        The scaled rows, their targets, and the targets of the held-out rows.
    """

    source: str
    target: str
    rows: int
    held_out: int
    classes: dict[str, int] | None
    columns: list[Column] = field(repr=False)
    notes: list[str]
    choice: Choice = field(repr=False)
    models: dict[str, Result] = field(repr=False)
    best: str
    confusion: Array | None = field(repr=False)
    bayes_error: BayesErrorEstimate | None = field(repr=False)
    suspects: list[Suspect] = field(repr=False)
    features: Array = field(repr=False)
    targets: Array = field(repr=False)
    truth: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""

        def plain(intervals: dict[str, Interval]) -> dict[str, Any]:
            return {name: asdict(interval) for name, interval in intervals.items()}

        return {
            **{name: getattr(self, name) for name in ("target", "rows", "held_out", "classes", "notes", "best")},
            "columns": [
                {"name": each.name, "kind": each.kind, "used": each.used, "note": each.note} for each in self.columns
            ],
            "choice": {name: getattr(self.choice, name) for name in ("k", "metric", "weights")},
            "models": {
                name: plain(result.scores) | ({"recall": plain(result.recall)} if self.classes else {})
                for name, result in self.models.items()
            },
            "confusion": None if self.confusion is None else self.confusion.tolist(),
            "bayes_error": self.bayes_error and asdict(self.bayes_error),
            "suspects": list(map(asdict, self.suspects)),
        }


def _folds(training: Training, seed: int) -> Array:
    groups = training.groups
    count = int(groups.max()) + 1
    if len(groups) < LEAST_ROWS or count < 3:
        raise ValueError(
            f"{training.source}: an evaluation needs at least {LEAST_ROWS} rows in 3 unrelated groups, "
            f"but there are {len(groups)} in {count}"
        )
    strata = training.y if training.classes else np.zeros(len(groups))
    return deal_folds(groups, strata, FOLDS, np.random.default_rng(seed))


def _bayes_error(training: Training, X: Array, seed: int) -> BayesErrorEstimate | None:
    if training.classes is None or training.groups.max() + 1 < LEAST_GROUPS:
        return None
    if (
        copy_numbers(training.matrix, training.groups).max() < training.groups.max()
    ):  # the estimate joins equal rows; a little noise parts them and changes no error
        X = X + np.random.default_rng(seed).normal(0, 1e-6, X.shape)
    return estimate_bayes_error(X, np.array(training.classes)[training.y], training.groups, seed)


def _predict_fold(training: Training, test: Array, device: str) -> dict[str, Array]:
    """Everything is learned from the other rows: the medians, the scales, and the choice of k."""
    train, for_classes = ~test, training.classes is not None
    scaling = Scaling.of(training.features, training.matrix[train])
    X, Q, y = scaling.apply(training.matrix[train]), scaling.apply(training.matrix[test]), training.y[train]
    choice = choose(X, y, training.groups[train], for_classes, device=device)
    baseline = DummyClassifier() if for_classes else DummyRegressor()
    models = {"baseline": baseline, "knn": choice.estimator(for_classes, device)}
    if not for_classes:
        models["linear"] = Ridge(1e-3)  # just enough to cope with columns that copy each other
    else:
        for name, covariance in COVARIANCES.items():
            models[name] = GaussianBayesClassifier(covariance=covariance) if np.ptp(y) else baseline
    return {name: model.fit(X, y).predict(Q) for name, model in models.items()}


def _results(training: Training, rows: Array, folds: list[dict[str, Array]]) -> dict[str, Result]:
    y, groups, results = training.y[rows], training.groups[rows], {}
    for name in folds[0]:
        predicted = np.concatenate([fold[name] for fold in folds])
        if training.classes:
            scores = {"accuracy": proportion(y == predicted, groups)}
            results[name] = Result(scores, recalls(y, predicted, groups, training.classes), predicted)
        else:
            results[name] = Result(number_scores(y, predicted, groups), {}, predicted)
    return results


def _time_series_notes(training: Training) -> list[str]:
    for column, days in training.feature_values():
        name = column.name
        steps = np.sign(np.diff(days[~np.isnan(days)] if column.kind == "date" else []))
        changes = np.count_nonzero(steps)
        if changes >= LEAST_ROWS and abs(steps.sum()) >= 0.8 * changes:
            return [
                f"Rows are in order of {name!r}, but folds are random, so forecasts may score worse than this. "
                "--groups with a column of days or months holds out whole periods."
            ]
    return []


def evaluate(
    table: Any,
    target: str,
    *,
    task: str = "auto",
    groups: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    random_state: int = 0,
    device: str = "cpu",
    progress: bool = False,
) -> Evaluation:
    """Compare models on held-out rows of a table, estimate the Bayes error, and look for mislabelled rows.

    Parameters
    ----------
    table : path, DataFrame or Table
    target : str
        The column to predict.
    task : {"auto", "classes", "number"}, default="auto"
        By default text and a few whole numbers are classes.
    groups : str, optional
        A column whose equal values mark related rows, such as those of one patient. They are never split.
    ignore, keep : list of str
        Columns to leave out, and columns to use even if they look like an ID or free text.
    random_state : int, default=0
        Decides the splits.
    device : str, default="cpu"
        As for `Index`. Other devices try only the Euclidean metric.
    progress : bool, default=False
        Show a progress bar on standard error.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> import vicinal
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine()
    >>> table = dict(zip(wine.feature_names, wine.data.T), grower=wine.target)
    >>> vicinal.evaluate(table, target="grower").models["knn"].scores["accuracy"].value > 0.9
    True
    """
    training = prepare(table, target, task=task, groups=groups, ignore=ignore, keep=keep)
    y, classes, folds = training.y, training.classes, _folds(training, random_state)
    tests = [folds == fold for fold in np.unique(folds)]
    if len(y) > ALL_FOLDS_ROWS and training.groups.max() > ALL_FOLDS_ROWS / 10:
        tests = tests[:1]
    with tqdm(total=len(tests) + 3, desc="Evaluating", unit="step", leave=False, disable=not progress) as bar:

        def step(result: Any) -> Any:
            bar.update()
            return result

        rows = np.concatenate([np.flatnonzero(test) for test in tests])
        models = _results(training, rows, [step(_predict_fold(training, test, device)) for test in tests])
        X = Scaling.of(training.features, training.matrix).apply(training.matrix)
        choice = step(choose(X, y, training.groups, classes is not None, device=device))
        suspects = step(find_suspects(training, X, device))
        bayes_error = step(_bayes_error(training, X, random_state))
    confusion = None
    if classes:
        best = max(models, key=lambda name: models[name].scores["accuracy"].value)
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(confusion, (y[rows], models[best].predictions), 1)
    else:
        best = min(models, key=lambda name: models[name].scores["rmse"].value)
    return Evaluation(
        source=training.source,
        target=training.target,
        rows=len(y),
        held_out=len(rows),
        classes=dict(zip(classes, np.bincount(y).tolist(), strict=True)) if classes else None,
        columns=training.columns,
        notes=training.notes + ([] if groups else _time_series_notes(training)),
        choice=choice,
        models=models,
        best=best,
        confusion=confusion,
        bayes_error=bayes_error,
        suspects=suspects,
        features=X,
        targets=y,
        truth=y[rows],
    )
