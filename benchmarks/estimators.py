"""The scikit-learn interface."""

from functools import partial

import numpy as np
import sklearn.neighbors
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV

import vicinal
from benchmarks.data import Workload
from benchmarks.harness import MISSING, OURS, Table, race

WORKLOADS = [
    Workload("Gaussian", 5_000, 20, 5, "float64"),
    Workload("uniform", 100_000, 3, 5, "float64", 20_000),
    Workload("Gaussian", 50_000, 100, 5),
    *(Workload(source, k=5, dtype="float64") for source in ("letter", "covtype, standardised", "diamonds", "SIFT")),
]


def _labels(X):
    return np.argsort(np.argsort(X[:, 0] + np.random.default_rng(0).normal(0, X[:, 0].std(), len(X)))) * 5 // len(X)


def _fit_and(method, library, name, X, y, Q):
    return getattr(getattr(library, name)(n_jobs=-1).fit(X, y), method)(Q)


def estimators(options):
    libraries = {OURS: vicinal, "scikit-learn": sklearn.neighbors}
    tables = {
        "scikit-learn": Table("Fit plus predict, against scikit-learn", "≥ 5×"),
        "intelex": Table("Fit plus predict, against intelex", "≥ 2×"),
    }
    one_row, graphs = Table("One-row `predict`", "≥ 5×"), Table("Graphs and outlier factor", "≥ 4×")
    try:
        import sklearnex.neighbors

        with_intelex = libraries | {"intelex": sklearnex.neighbors}
    except ImportError:
        MISSING.add("intelex")
        with_intelex = libraries
    jobs = [
        ("KNeighborsClassifier", "predict"),
        ("KNeighborsClassifier", "predict_proba"),
        ("KNeighborsRegressor", "predict"),
    ]
    for number, (_, label, X, Q) in enumerate(options.each(WORKLOADS)):
        (name, method), y = jobs[number % 3], _labels(X)
        seconds = race(
            {peer: partial(_fit_and, method, library, name, X, y, Q) for peer, library in with_intelex.items()}
        )
        for peer in tables.keys() & seconds.keys():
            tables[peer].add(f"{name[10:].lower()} `{method}`: {label}", {OURS: seconds[OURS], peer: seconds[peer]})
        models = {peer: library.KNeighborsClassifier().fit(X, y) for peer, library in libraries.items()}
        np.testing.assert_allclose(*(model.kneighbors(Q[:50])[0] for model in models.values()), rtol=1e-4, atol=1e-6)
        rows = label.rsplit(", ", 2)[0]
        one_row.add(rows, race({peer: partial(model.predict, Q[:1]) for peer, model in models.items()}))
        if number in (0, 1, 4):
            graphs.add(
                f"`kneighbors_graph`, k=10: {rows}",
                race(
                    {peer: partial(library.kneighbors_graph, X, 10, n_jobs=-1) for peer, library in libraries.items()}
                ),
            )
            graphs.add(
                f"`LocalOutlierFactor`: {rows}",
                race(
                    {peer: partial(library.LocalOutlierFactor(n_jobs=-1).fit, X) for peer, library in libraries.items()}
                ),
            )
    tiny, (X, y) = Table("Tiny data", "≥ 1×"), load_iris(return_X_y=True)
    tiny.add(
        "iris, fit plus predict",
        race(
            {
                peer: lambda library=library: library.KNeighborsClassifier().fit(X, y).predict(X)
                for peer, library in libraries.items()
            }
        ),
    )
    return [*tables.values(), one_row, tiny, graphs]


def choosing_k(options):
    table = Table("Choosing k from 1 to 50, against a five-fold `GridSearchCV`", "≥ 100×")
    for _, label, X, _ in options.each([WORKLOADS[0], Workload("uniform", 20_000, 3), WORKLOADS[4]]):
        y, grid = (
            _labels(X),
            GridSearchCV(sklearn.neighbors.KNeighborsClassifier(n_jobs=-1), {"n_neighbors": range(1, 51)}),
        )
        table.add(
            label.rsplit(", ", 2)[0],
            race(
                {OURS: partial(vicinal.KNeighborsClassifierCV(50).fit, X, y), "scikit-learn": partial(grid.fit, X, y)}
            ),
        )
    return [table]
