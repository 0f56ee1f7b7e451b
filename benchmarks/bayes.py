"""Estimating the Bayes error, and the speed of the Gaussian models."""

import sys
import time
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale

import vicinal
from benchmarks.bayes_problems import BEYOND_REACH, DESIGN, FRESH, STANDARD, TIMED
from benchmarks.harness import MISSING, OURS, Figures, Table, duration, markdown, race

ROWS = 2_000
FIRST_SEED = 2_000  # the estimator was tuned on lower ones
# The problems, seeds for each, and targets for the RMSE, the coverage, the width and the upper end.
SETS = {
    "Standard problems": (STANDARD, 12, ["≤ 0.5", "≥ 90%", "≤ 3", "none"]),
    "Other problems used in design": (DESIGN, 2, ["none"] * 4),
    "Fresh problems": (FRESH, 8, ["≤ 1", "≥ 85%", "≤ 5", "≥ 95%"]),
    "Problems that defeat every method": (BEYOND_REACH, 2, ["none"] * 4),
}
MEASURES = ["RMSE", "coverage", "width", "upper end holds"]


def _intervals(problem, seed, with_dataeval):
    """Each method's estimate, low end and high end, and whether ours was trusted. A pair of bounds gives its middle."""
    X, y = problem.sample(ROWS, seed)
    found = vicinal.estimate_bayes_error(X, y)
    bounds = {"Cover-Hart": found.cover_hart}
    if with_dataeval:
        from dataeval.core import ber_knn, ber_mst

        for name, result in {"dataeval k-NN": ber_knn(scale(X), y, 1), "dataeval MST": ber_mst(scale(X), y)}.items():
            bounds[name] = result["lower_bound"], result["upper_bound"]
    others = {name: (np.mean(pair), *pair) for name, pair in bounds.items()}
    return {OURS: (found.estimate, found.low, found.high), **others}, found.trusted


def _measures(intervals, truth):
    estimate, low, high = np.transpose(intervals)
    rmse = np.sqrt(np.mean((estimate - truth) ** 2))
    return rmse, np.mean((low <= truth) & (truth <= high)), np.mean(high - low), np.mean(truth <= high)


def _cells(rmse, coverage, width, upper):
    return [f"{100 * rmse:.2f}", f"{coverage:.0%}", f"{100 * width:.1f}", f"{upper:.0%}"]


def _accuracy(title, problems, seeds, targets, with_dataeval):
    rows, all_measures = [], []
    for name, problem in problems.items():
        runs = (delayed(_intervals)(problem, FIRST_SEED + seed, with_dataeval) for seed in range(seeds))
        intervals, trusted = zip(*Parallel(-1)(runs), strict=True)
        truth, methods = problem.bayes_error(), list(intervals[0])
        ours, *peers = measures = [_measures([run[method] for run in intervals], truth) for method in methods]
        all_measures.append(measures)
        cautioned = f"{1 - np.mean(trusted):.0%}"
        rows.append([name, f"{100 * truth:.1f}", *_cells(*ours), cautioned, *(_cells(*peer)[0] for peer in peers)])
        print(*rows[-1], sep="  ", file=sys.stderr)
    means = [[method, *_cells(*mean)] for method, mean in zip(methods, np.mean(all_measures, axis=0), strict=True)]
    print(*means[0], f"(targets: {targets})", sep="  ", file=sys.stderr)
    header = ["problem", "Bayes error", *MEASURES, "cautioned", *(f"{peer} RMSE" for peer in methods[1:])]
    return "\n\n".join(
        [
            f"### Bayes error: {title.lower()}",
            f"From {ROWS:,} rows, {seeds} samples a problem. Errors and widths are in percentage points. "
            "The other methods get standardised columns, and the middle of their bounds is their estimate.",
            markdown(["mean over problems", *MEASURES], means),
            markdown(header, rows),
        ]
    )


def _is_wanted(options, label):
    return any(part in f"Workload: {label}" for part in options.match.split("|"))


def bayes_error(options):
    times = Figures("Time to estimate the Bayes error")
    for (count, target), problems in TIMED.items():
        for name, problem in problems.items():
            if _is_wanted(options, f"time, {count}, {name}"):
                X, y = problem.sample(count, FIRST_SEED)
                vicinal.estimate_bayes_error(X[:ROWS], y[:ROWS])  # imports, and loads the kernels
                start = time.perf_counter()
                vicinal.estimate_bayes_error(X, y)
                times.add(f"{count:,} × {X.shape[1]}, {name}", f"≤ {target} s", duration(time.perf_counter() - start))
    try:
        import dataeval.core  # noqa: F401
    except ImportError:
        MISSING.add("dataeval")
    tables = []
    for title, (problems, seeds, targets) in SETS.items():
        wanted = {name: own for name, own in problems.items() if _is_wanted(options, f"{title}, {name}")}
        tables += [_accuracy(title, wanted, seeds, targets, "dataeval" not in MISSING)] if wanted else []
    return [*tables, times]


def _fit_and_predict(model, X, y):
    return model.fit(X, y).predict_proba(X)


def gaussian_models(options):
    table = Table("Gaussian fit plus `predict_proba`, 200,000 × 50", "≥ 2×")
    peers = {
        "shared": {f"LDA, {solver}": LinearDiscriminantAnalysis(solver) for solver in ("svd", "lsqr", "eigen")},
        "full": {f"QDA, {solver}": QuadraticDiscriminantAnalysis(solver=solver) for solver in ("svd", "eigen")},
        "diagonal": {"GaussianNB": GaussianNB()},
    }
    for classes in 2, 10:
        random = np.random.default_rng(0)
        y = random.integers(classes, size=200_000)
        X = random.normal(size=(len(y), 50)) * random.uniform(0.8, 1.2, (classes, 50))[y]
        X += random.normal(0, 0.2, (classes, 50))[y]
        for kind, models in peers.items():
            if _is_wanted(options, label := f"{kind} covariance, {classes} classes"):
                models = {OURS: vicinal.GaussianBayesClassifier(kind), **models}
                table.add(label, race({name: partial(_fit_and_predict, own, X, y) for name, own in models.items()}))
                ours, theirs, *_ = (model.predict_proba(X[:1000]) for model in models.values())
                assert np.abs(ours - theirs).mean() < 0.01  # shrinkage moves the posteriors a little
    return [table]
