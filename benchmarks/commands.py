"""The commands, timed as a user meets them: each in a new process, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import psutil
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import vicinal
from benchmarks.harness import MISSING, OURS, Figures, Table, duration

VICINAL = [sys.executable, "-m", "vicinal"]
PEER = "pandas and scikit-learn"
PEER_SCRIPT = """
import sys, joblib, pandas
model, table = joblib.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
shares = model.predict_proba(table)
table["prediction"] = model.classes_[shares.argmax(axis=1)]
table[[f"probability_{name}" for name in model.classes_]] = shares
table.to_csv(sys.argv[3], index=False)
"""


def _table(rows, columns, seed=0):
    """Three overlapping classes. One of the columns is a category, and one has gaps."""
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    X = (
        random.normal(size=(rows, columns - 1))
        + np.random.default_rng(0).normal(0, 2 / columns**0.5, (3, columns - 1))[y]
    )
    X[random.random(rows) < 0.02, 0] = np.nan
    numbers = {f"x{number}": pl.Series(values.round(4), nan_to_null=True) for number, values in enumerate(X.T)}
    region = pl.Series(["north", "east", "south", "west"]).gather((y + random.integers(3, size=rows)) % 4)
    return pl.DataFrame({**numbers, "region": region, "label": pl.Series(["a", "b", "c"]).gather(y)})


def _run(*command):
    """The seconds that a command takes, and the most memory that it holds."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(os.fspath, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def _accuracy(figures, data):
    for name, target, least in ("penguins", "species", 0.98), ("titanic", "survived", 0.78):
        if data is None or not (path := data / "csv" / f"{name}.csv").exists():
            MISSING.add(f"the data set {name}")
            continue
        accuracy = vicinal.evaluate(path, target).models["knn"].scores["accuracy"].value
        figures.add(f"{name.title()}, held-out accuracy of k-NN with no options", f"≥ {least}", f"{accuracy:.3f}")


def _evaluate(figures, folder):
    for rows, target in (5_000, None), (5_000, "≤ 10 s"), (100_000, "≤ 90 s"):  # the first warms the kernels
        _table(rows, 30).write_csv(path := folder / "evaluate.csv")
        seconds, _ = _run(*VICINAL, "evaluate", path, "--target", "label")
        if target:
            figures.add(f"`evaluate`, {rows:,} × 30", target, duration(seconds))


def _wide(figures, folder):
    random = np.random.default_rng(0)
    y = np.arange(100) % 2
    X = random.normal(size=(100, 20_000)) + 0.8 * np.outer(y, np.arange(20_000) < 200)
    pl.DataFrame(X.round(3)).with_columns(label=y).write_csv(path := folder / "wide.csv")
    seconds, _ = min(_run(*VICINAL, "evaluate", path, "--target", "label") for _ in range(2))  # one warms the kernels
    figures.add("`evaluate`, 100 × 20,000", "≤ 60 s", duration(seconds))


def _many_classes(figures, folder):
    random = np.random.default_rng(0)
    table = {f"c{column}": [f"v{value}" for value in random.integers(50, size=5000)] for column in range(15)}
    table["label"] = [f"k{row % 300}" for row in range(5000)]
    pl.DataFrame(table).write_csv(path := folder / "classes.csv")
    _, peak = _run(*VICINAL, "evaluate", path, "--target", "label")
    figures.add("`evaluate`, peak memory on 300 classes and 750 features", "≤ 2 GB", f"{peak / 1e6:.0f} MB")


def _peer_model(training, estimator):
    frame = pd.read_csv(training)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer((numbers, list(frame.columns[:-2])), (OneHotEncoder(), ["region"]))
    options = {"weights": estimator.weights, "metric": estimator.metric, "n_jobs": -1}
    model = make_pipeline(columns, KNeighborsClassifier(estimator.n_neighbors, **options))
    return model.fit(frame.drop(columns="label"), frame["label"])


def _predict(figures, table, folder):
    training, queries, model, ours, theirs = (
        folder / name for name in ("training.csv", "queries.csv", "model", "ours.csv", "theirs.csv")
    )
    _table(5_000, 10).write_csv(training)
    _run(*VICINAL, "fit", training, "--target", "label", "--model", "knn", "--output", model)
    estimator = vicinal.load(model).estimator
    joblib.dump(_peer_model(training, estimator), folder / "peer")
    predict, runs = partial(_run, *VICINAL, "predict", model, queries, "--output", ours), {}
    for rows in 1_000, 3_000_000, 1_000_000:  # the first warms the kernels
        _table(rows, 10, seed=1).drop("label").write_csv(queries)
        runs[rows] = predict()
    peer_seconds, peer_peak = _run(sys.executable, "-c", PEER_SCRIPT, folder / "peer", queries, theirs)
    # Not all: the peer scales after filling gaps, and breaks ties in its own way.
    assert (pl.read_csv(ours)["prediction"] == pl.read_csv(theirs)["prediction"]).mean() > 0.97
    label = f"1,000,000 × 10 from CSV to CSV; 5,000 training rows, k={estimator.n_neighbors}, {estimator.metric}"
    table.add(label, {OURS: runs[1_000_000][0], PEER: peer_seconds})
    _run(*VICINAL, "fit", training, "--target", "label", "--output", model)
    seconds, _ = predict()
    figures.add(
        "`predict`, the same by learned neighbours",
        "≤ 1.5× k-NN's",
        f"{duration(seconds)}, {seconds / runs[1_000_000][0]:.2f}× k-NN's",
    )
    peaks = f"{runs[1_000_000][1] / 1e6:.0f} MB and {runs[3_000_000][1] / 1e6:.0f} MB"
    figures.add(
        "`predict`, peak memory on 1,000,000 and 3,000,000 rows",
        "does not grow",
        f"{peaks} ({PEER}: {peer_peak / 1e6:.0f} MB on 1,000,000)",
    )


def _help(figures):
    figures.add("`--help`", "≤ 0.3 s", duration(min(_run(*VICINAL, "--help")[0] for _ in range(5))))


def commands(options):
    figures, table = Figures("Commands"), Table("`predict`, against a script", "≥ 3×")
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "accuracy": partial(_accuracy, figures, options.data),
            "evaluate": partial(_evaluate, figures, Path(folder)),
            "wide": partial(_wide, figures, Path(folder)),
            "classes": partial(_many_classes, figures, Path(folder)),
            "predict": partial(_predict, figures, table, Path(folder)),
            "help": partial(_help, figures),
        }
        for name, measure in parts.items():
            if any(word in name for word in options.match.split("|")):
                measure()
    return [figures, table]
