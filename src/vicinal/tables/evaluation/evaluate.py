"""How well a table's target can be predicted."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from vicinal.bayes.estimate import BayesErrorEstimate
from vicinal.runtime.arrays import Array
from vicinal.tables.evaluation import least_error
from vicinal.tables.evaluation.comparison import Comparison, compare, obstacles
from vicinal.tables.evaluation.findings import Evaluation, Forecast, Leak
from vicinal.tables.evaluation.leaks import Suspicion, suspect_leak
from vicinal.tables.evaluation.splits import Splits, find_time, forward_splits, random_splits
from vicinal.tables.evaluation.suspects import find_suspects
from vicinal.tables.features.encoding import Scaling, spans
from vicinal.tables.features.training import Training, prepare
from vicinal.tables.models.catalogue import MODELS, Task, tune_neighbours
from vicinal.tables.models.stakes import Costs, Priors, read_stakes
from vicinal.tables.reading.columns import Column, as_written

# A table is simply easy if, without the suspected columns, it leaves less than this share of the baseline's loss.
EASY = {"accuracy": 0.1, "cost": 0.1, "rmse": 0.02}
Compare = Callable[[Training, Splits], Comparison]


def _compare_forward(
    training: Training, time: tuple[Column, Array], at_random: Comparison, run: Compare, seed: int
) -> tuple[Comparison, Forecast | None]:
    """The comparison to report: on later rows if that was asked for, or if they are predicted clearly worse."""
    column, times = time
    splits = forward_splits(training, times, seed)
    if splits is None and training.time:
        raise ValueError(f"{training.source}: {column.name!r} leaves too few earlier or later rows to score a forecast")
    if splits is None:
        return at_random, None
    forward = run(training, splits)
    if not (training.time or forward.is_clearly_worse_than(at_random)):
        training.notes.append(f"Folds are random. By {column.name!r}, later rows are not clearly harder: {forward}.")
        return at_random, None
    start = as_written(column, times[forward.rows].min())
    advice = "" if training.time else " If new rows will not be later ones, give --no-time."
    training.notes.append(
        f"Rows from {column.name!r} {start} on are predicted from earlier ones. Random folds give {at_random}.{advice}"
    )
    return forward, Forecast(column.name, start, at_random.score)


def _confirm_leak(
    training: Training, suspicion: Suspicion, reported: Comparison, times: Array | None, run: Compare, seed: int
) -> Leak | None:
    """None if the other columns do about as well."""
    rest = training.without(suspicion.columns)
    if suspicion.individuals is not None:
        rest = replace(rest, groups=suspicion.individuals)
    order = rest.shuffling()  # as if the columns had been ignored from the start
    rest = rest.shuffled(order)
    splits = random_splits(rest, seed) if times is None else forward_splits(rest, times[order], seed)
    if not rest.features or splits is None:
        return None
    without = run(rest, splits)
    without = replace(without, rows=order[without.rows])
    left_open = without.unexplained(without.loss(without.best).value)
    is_needed = left_open > max(EASY[without.measure], 5 * suspicion.unexplained)
    if not (is_needed or (suspicion.kind == "ID" and without.is_clearly_worse_than(reported))):
        return None
    finding, advice = suspicion.in_words(training.target)
    summary = f"{finding}, the best model has {without}."
    training.notes.append(f"{summary} {advice}")
    return Leak(suspicion.kind, suspicion.columns, without.score, summary)


def _bayes_error(
    training: Training, task: Task, comparisons: list[Comparison], cautions: list[str], seed: int
) -> BayesErrorEstimate | None:
    rows = least_error.rows_to_estimate_from(training, task.stakes.priors, seed)
    obstacle = least_error.estimate_obstacle(training, rows)
    if obstacle:
        training.notes.append(f"The Bayes error is not estimated: {obstacle}.")
        return None
    found = least_error.at_most_reached(least_error.estimate(training, task.X, rows, seed), comparisons)
    return replace(found, cautions=(*found.cautions, *cautions))


def _cautions(forecast: Forecast | None, leak: Leak | None) -> list[str]:
    """About the Bayes error."""
    cautions = []
    if forecast:
        cautions.append(f"The estimate holds for random folds, not for later values of {forecast.column!r}.")
    if leak:
        cautions.append(f"The estimate relies on {', '.join(map(repr, leak.columns))}.")
    return cautions


def _confusion(training: Training, comparison: Comparison) -> Array:
    counts = np.zeros((len(training.classes or []),) * 2, np.int64)
    np.add.at(counts, (training.y[comparison.rows], comparison.models[comparison.best].predictions), 1)
    return counts


def _importances(training: Training, of_features: Array) -> dict[str, float]:
    """Of the table's columns, the greatest first."""
    parts = zip(training.features, spans(training.features), strict=True)
    shares = {column.name: float(of_features[span].sum()) for column, span in parts}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def evaluate(
    table: Any,
    target: str,
    *,
    task: str = "auto",
    groups: str | None = None,
    time: str | bool = True,
    priors: Priors = None,
    costs: Costs = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    random_state: int = 0,
    device: str = "cpu",
    progress: bool = False,
) -> Evaluation:
    """Compare models on held-out rows of a table, estimate the Bayes error, and look for leaks and wrong labels.

    Parameters
    ----------
    table : path, DataFrame or Table
    target : str
        The column to predict.
    task : {"auto", "classes", "number"}, default="auto"
        By default text and a few whole numbers are classes.
    groups : str, optional
        A column whose equal values mark related rows, such as those of one patient. They are never split.
    time : str or bool, default=True
        A column by which later rows are predicted from earlier ones. True does so by a column of dates or years if
        that is clearly harder than random folds. False never does.
    priors : dict or "equal", optional
        Each class's share of the rows to come. By default, its share of the table.
    costs : dict, optional
        The cost of each ``(true class, predicted class)``. Mistakes that are not named cost 1.
    ignore, keep : list of str
        Columns to leave out, and columns to use even if they look like an ID or free text.
    random_state : int, default=0
        Decides the splits.
    device : str, default="cpu"
        As for `Index`. It serves k-NN, which off the CPU tries only the Euclidean metric.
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
    >>> vicinal.evaluate(table, target="grower").models["learned"].scores["accuracy"].value > 0.9
    True
    """
    named_time = None if isinstance(time, bool) else time
    training = prepare(table, target, task=task, groups=groups, ignore=ignore, keep=keep, time=named_time)
    training = training.shuffled(training.shuffling())  # so that the order of the rows decides nothing
    classes = training.classes
    stakes = read_stakes(training, priors, costs)
    splits = random_splits(training, random_state)
    training.notes += [f"{MODELS[name].title} is left out: {why}." for name, why in obstacles(training).items() if why]
    with tqdm(desc="Evaluating", unit=" steps", leave=False, disable=not progress) as bar:
        run = partial(compare, stakes=stakes, device=device, after_split=bar.update)
        at_random = run(training, splits)
        reported = at_random
        forecast = None
        timeline = training.time or find_time(training)
        if time and timeline:
            reported, forecast = _compare_forward(training, timeline, at_random, run, random_state)
        leak = None
        suspicion = suspect_leak(training, timeline)
        if suspicion:
            times = timeline[1] if timeline and forecast else None
            leak = _confirm_leak(training, suspicion, reported, times, run, random_state)
        X = Scaling.of(training.features, training.matrix).apply(training.matrix)
        everything = Task(X, training.y, training.groups, len(classes or []), stakes, device)
        choice = tune_neighbours(everything)
        learned = MODELS["learned"].fit(everything).estimator
        suspects = find_suspects(training, learned._model)
        importances = _importances(training, learned.feature_importances_)
        bar.update()
        bayes_error = None
        if classes:
            cautions = _cautions(forecast, leak)
            bayes_error = _bayes_error(training, everything, [at_random, reported], cautions, random_state)
    return Evaluation(
        source=training.source,
        target=training.target,
        rows=len(training.y),
        held_out=len(reported.rows),
        classes=dict(zip(classes, np.bincount(training.y).tolist(), strict=True)) if classes else None,
        columns=training.columns,
        notes=training.notes,
        choice=choice,
        models=reported.models,
        measure=reported.measure,
        best=reported.best,
        forecast=forecast,
        leak=leak,
        confusion=_confusion(training, reported) if classes else None,
        bayes_error=bayes_error,
        suspects=suspects,
        importances=importances,
        features=training.as_written(X),
        learned_space=training.as_written(learned.transform(X)),
        targets=training.as_written(training.y),
        truth=training.y[reported.rows],
    )
