"""Learned neighbours against scikit-learn's default models on real tables, and their speed."""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge

import vicinal
from benchmarks.harness import MISSING, Figures, duration, markdown
from benchmarks.real_tables import DEVELOPMENT, HELD_BACK
from vicinal.tables.evaluation.scores import log_losses
from vicinal.tables.evaluation.splits import FOLDS, _folds
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.training import prepare
from vicinal.tables.models.catalogue import MODELS, Fitted, Task, class_shares
from vicinal.tables.models.simple import decisions
from vicinal.tables.models.stakes import Stakes

OURS = "learned"
PEERS = {
    "boosting": (HistGradientBoostingClassifier(random_state=0), HistGradientBoostingRegressor(random_state=0)),
    "forest": (RandomForestClassifier(random_state=0), RandomForestRegressor(random_state=0)),
    "linear": (LogisticRegression(max_iter=1000), Ridge()),
}
RIVALS = ["knn", *PEERS]
TITLES = ["learned", "tuned k-NN", *PEERS]
# The rivals take a quarter of an hour, so their scores are kept.
KEPT = Path(tempfile.gettempdir(), f"vicinal-rivals-{sklearn.__version__}")


def _fold_scores(name, training, is_test):
    """Accuracy and log loss, or R² and the coverage of 90% intervals."""
    scaling = Scaling.of(training.features, training.matrix[~is_test])
    X, Q = scaling.apply(training.matrix[~is_test]), scaling.apply(training.matrix[is_test])
    y, truth = training.y[~is_test], training.y[is_test]
    classes = len(training.classes or [])
    if name in PEERS:
        peer = clone(PEERS[name][not classes])
        if name == "boosting" and classes and 1 in np.bincount(y):  # its early stopping fails on a class of one row
            peer.set_params(early_stopping=False)
        fitted = Fitted(peer.fit(X, y), name)
    else:
        order = np.random.default_rng(0).permutation(len(y))
        fitted = MODELS[name].fit(Task(X, y, training.groups[~is_test], classes, Stakes(), "cpu", order=order))
    if classes:
        predicted, shares = decisions(class_shares(fitted.estimator, Q, classes), fitted.smoothing, None)
        return np.mean(predicted == truth), log_losses(truth, shares).mean()
    r2 = 1 - np.mean((fitted.estimator.predict(Q) - truth) ** 2) / training.y.var()
    if name != OURS:
        return r2, np.nan
    low, high = fitted.estimator.predict_interval(Q).T
    return r2, np.mean((low <= truth) & (truth <= high))


def _scores(name, training):
    folds = _folds(training, FOLDS, 0)
    return np.mean([_fold_scores(name, training, folds == fold) for fold in range(FOLDS)], axis=0)


def _kept_scores(name, table_name, training):
    path = KEPT / f"{table_name}-{name}.npy"
    if not path.exists():
        KEPT.mkdir(exist_ok=True)
        np.save(path, _scores(name, training))
    return np.load(path)


def _results(tables, options):
    """For each table that is there and asked for: its name, its training rows, and each contender's two scores."""
    for table in tables:
        if not any(part in table.name for part in options.match.split("|")):
            continue
        try:
            training = prepare(table.read(options.data), table.target, task=table.task, ignore=table.ignore)
        except FileNotFoundError, ImportError:
            MISSING.add(f"the table {table.name}")
            continue
        scores = [_scores(OURS, training), *(_kept_scores(name, table.name, training) for name in RIVALS)]
        print(table.name, *np.round(scores, 3), file=sys.stderr)
        yield table.name, training, np.array(scores)


def _comparison(title, tables, options):
    results = list(_results(tables, options))
    figures = Figures(f"Learned neighbours: {title}")
    parts = []
    for has_classes, measures in (True, ["accuracy", "log loss"]), (False, ["R²"]):
        some = [result for result in results if bool(result[1].classes) == has_classes]
        if not some:
            continue
        scores = np.array([own for _, _, own in some])
        means = scores.mean(axis=0)
        for place, measure in enumerate(measures):
            rows = [
                [name, f"{len(training.y):,} × {len(training.features)}", *(f"{score:.3f}" for score in own[:, place])]
                for name, training, own in some
            ]
            rows.append(["**mean**", "", *(f"**{score:.3f}**" for score in means[:, place])])
            parts.append(
                f"### {measure[0].upper()}{measure[1:]}: {title}\n\n{markdown(['table', 'size', *TITLES], rows)}"
            )
        ours, _, boosting, *_ = means
        worst = np.min(scores[:, 0, 0] - scores[:, 1, 0])
        if has_classes:
            figures.add(f"accuracy less boosting's, {len(some)} tables", "≥ 0", f"{ours[0] - boosting[0]:+.3f}")
            figures.add("log loss against boosting's", "≤ −15%", f"{ours[1] / boosting[1] - 1:+.0%}")
            figures.add("accuracy less tuned k-NN's, worst table", "≥ −0.01", f"{worst:+.3f}")
        else:
            figures.add(f"R² less boosting's, {len(some)} tables", "≥ +0.03", f"{ours[0] - boosting[0]:+.3f}")
            figures.add("R² less tuned k-NN's, worst table", "≥ −0.03", f"{worst:+.3f}")
            coverages = scores[:, 0, 1]
            figures.add(
                "coverage of 90% intervals", "88-92%", f"{ours[1]:.1%} ({coverages.min():.1%} to {coverages.max():.1%})"
            )
    return [figures, *parts]


def learned(options):
    return _comparison("tables used in design", DEVELOPMENT, options)


def learned_held_back(options):
    return _comparison("tables held back", HELD_BACK, options)


def learned_speed(options):
    figures = Figures("Time to fit learned neighbours")
    random = np.random.default_rng(0)
    for count, target in (5_000, "≤ 1.5 s"), (100_000, "≤ 20 s, 1 GB"):
        X = random.normal(size=(count, 30))
        y = X[:, :10].sum(axis=1) / 3 + X[:, 10] * X[:, 11] + random.normal(size=count)
        tasks = {
            "3 classes": (vicinal.LearnedNeighborsClassifier(), np.digitize(y, [-1, 1])),
            "a number": (vicinal.LearnedNeighborsRegressor(), y),
        }
        for task, (model, targets) in tasks.items():
            label = f"{count:,} × 30, {task}"
            if not any(part in label for part in options.match.split("|")):
                continue
            tracemalloc.start()
            model.fit(X, targets)  # which also loads the kernels
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            start = time.perf_counter()
            model.fit(X, targets)
            figures.add(label, target, f"{duration(time.perf_counter() - start)}, {peak / 1e6:.0f} MB")
    return [figures]
