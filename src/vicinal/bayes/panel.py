"""The models that `estimate_bayes_error` tries, and fitting them to one split of the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

from vicinal.bayes.covariance import class_moments, fitted_normals
from vicinal.bayes.decision import log_normalised
from vicinal.bayes.mixtures import mixture_scores
from vicinal.bayes.network import network_scores
from vicinal.bayes.views import normal_scores, telling_columns, telling_directions
from vicinal.index import Index
from vicinal.runtime.pointers import Array

LEAST_LOG_POSTERIOR = -30.0
MOST_NEIGHBOURS = 128
ALL, RANKS, COLUMNS, DIRECTIONS = "all columns", "normal scores", "chosen columns", "chosen directions"
EVERY_VIEW = ALL, RANKS, COLUMNS, DIRECTIONS


def _gaussian_scores(X: Array, labels: Array, Q: Array, _: np.random.Generator, kind: str) -> Array:
    moments = class_moments(X, labels, None, kind != "diagonal", 1)
    normals = fitted_normals(moments, kind, "auto")[0]
    return (normals.linear_scores if kind == "shared" else normals.log_densities)(Q, 1) + np.log(moments.weights)


def _neighbour_scores(X: Array, labels: Array, Q: Array, _: np.random.Generator, n_jobs: int | None) -> Array:
    """Votes that fade with rank, at the pace that best predicts some training rows from the others."""
    index, classes, most = Index(X, n_jobs=n_jobs), labels.max() + 1, min(MOST_NEIGHBOURS, len(X) - 1)
    shares = np.bincount(labels) / len(labels)

    def posteriors(rows: Array, pace: float) -> Array:
        rows = rows[:, : int(4 * pace)]
        places = np.arange(len(rows))[:, None] * classes + labels[rows]
        weights = np.tile(np.exp(-np.arange(rows.shape[1]) / pace), len(rows))
        votes = np.bincount(places.ravel(), weights, len(rows) * classes).reshape(-1, classes) + 0.1 * shares
        return votes / votes.sum(axis=1, keepdims=True)

    tried = min(len(X), 1000)
    others, truth = index.query(X[:tried], most + 1)[1][:, 1:], np.eye(classes)[labels[:tried]]
    pace = min((1, 2, 4, 8, 16, 32), key=lambda pace: np.sum((posteriors(others, pace) - truth) ** 2))
    return np.log(np.vstack([posteriors(rows, pace) for _, _, rows in index.query_blocks(Q, min(most, 4 * pace))]))


def _forest_scores(X: Array, labels: Array, Q: Array, random: np.random.Generator) -> Array:
    model = ExtraTreesClassifier(40, max_features=0.4, min_samples_split=4, random_state=random.integers(2**31))
    return np.log(model.fit(X, labels).predict_proba(Q) + 0.1 / model.n_estimators)


def _boosted_scores(X: Array, labels: Array, Q: Array, random: np.random.Generator) -> Array:
    classes = labels.max() + 1
    growth = max(1, len(X) / 2000) ** 0.3
    rounds = int(growth * (50 if classes == 2 else max(8, 100 // classes)))  # each grows a tree for every class
    model = HistGradientBoostingClassifier(
        learning_rate=min(0.4, 7 * growth / rounds),
        max_iter=rounds,
        max_leaf_nodes=int(10 * growth),
        min_samples_leaf=min(15, len(X) // 10 + 1),
        l2_regularization=1,
        max_bins=min(255, int(64 * growth)),
        early_stopping=False,
        random_state=random.integers(2**31),
    )
    return np.log(np.maximum(model.fit(X, labels).predict_proba(Q), 1e-300))


class Model(NamedTuple):
    scores: Callable[..., Array]  # from training rows, their labels, queries and a generator
    views: tuple[str, ...] = (ALL, COLUMNS, DIRECTIONS)
    widest: float = np.inf
    most_rows: int = 10**9  # to learn from, for the models that are slow
    restarts: int = 1  # a model that depends on its random start is better as the mean of several


def models(n_jobs: int | None) -> dict[str, Model]:
    mixture = partial(Model, most_rows=40_000, restarts=3)
    shared, separate = (partial(mixture_scores, shared=shared) for shared in (True, False))
    network = partial(Model, most_rows=20_000, restarts=2)
    return {
        "Gaussian, shared covariance": Model(partial(_gaussian_scores, kind="shared"), EVERY_VIEW),
        "Gaussian, full covariance": Model(partial(_gaussian_scores, kind="full"), EVERY_VIEW),
        "Gaussian, diagonal covariance": Model(partial(_gaussian_scores, kind="diagonal")),
        **{f"mixtures of {n}, shared covariance": mixture(partial(shared, components=n)) for n in (2, 4, 10, 24)},
        **{f"mixtures of {n}, full covariance": mixture(partial(separate, components=n), widest=16) for n in (2, 4, 8)},
        "nearest neighbours": Model(partial(_neighbour_scores, n_jobs=n_jobs), EVERY_VIEW),
        "neural network": network(partial(network_scores, sparsity=0.5), (COLUMNS, DIRECTIONS)),
        "sparse neural network": network(partial(network_scores, sparsity=6.0), (ALL, RANKS)),
        "boosted trees": Model(_boosted_scores, (COLUMNS,), most_rows=80_000),
        "extra trees": Model(_forest_scores, (COLUMNS,), most_rows=20_000),
    }


class Split:
    """Training rows and held-out queries. Whatever is chosen or fitted here sees only the training rows' labels."""

    def __init__(self, rows: Array, labels: Array, queries: Array, classes: int, seed: int) -> None:
        self._seed, self._classes = seed, classes
        self._seen, self._labels = np.unique(labels, return_inverse=True)
        centre, scale = rows.mean(axis=0), rows.std(axis=0)
        varying = (np.ptp(rows, axis=0) > 0) & (scale > 0)
        rows, queries = ((part - centre)[:, varying] / scale[varying] for part in (rows, queries))
        self._views = {ALL: (rows, np.clip(queries, -1e6, 1e6))}
        self._answers: dict[tuple[Model, int], Array] = {}

    def _view(self, name: str) -> tuple[Array, Array]:
        if name not in self._views:
            rows, queries = everything = self._views[ALL]
            if name == RANKS:
                self._views[name] = normal_scores(rows, queries)
            elif name == COLUMNS:
                kept = telling_columns(rows, self._labels)
                self._views[name] = everything if len(kept) == rows.shape[1] else (rows[:, kept], queries[:, kept])
            else:
                projection = telling_directions(rows, self._labels, np.random.default_rng(self._seed))
                self._views[name] = rows @ projection, queries @ projection
        return self._views[name]

    def _answer(self, model: Model, rows: Array, queries: Array, quick: bool) -> Array:
        # Rows come in random order. The first of each class joins them, so that the limit drops no class.
        used = np.union1d(np.arange(min(len(rows), model.most_rows)), np.unique(self._labels, return_index=True)[1])
        random = np.random.default_rng(self._seed)
        restarts = 1 if quick else model.restarts
        runs = [log_normalised(model.scores(rows[used], self._labels[used], queries, random)) for _ in range(restarts)]
        return np.maximum(runs, LEAST_LOG_POSTERIOR).mean(axis=0)

    def log_posteriors(self, model: Model, view: str, quick: bool) -> Array:
        rows, queries = self._views[ALL]
        scores = np.full((len(queries), self._classes), -np.inf)
        scores[:, self._seen] = np.log(np.bincount(self._labels))  # all that is known if the model does not apply
        if len(self._seen) > 1 and rows.size:
            rows, queries = self._view(view)
            if rows.shape[1] <= model.widest:
                if (key := (model, id(rows))) not in self._answers:  # two views may be one
                    self._answers[key] = self._answer(model, rows, queries, quick)
                scores[:, self._seen] = self._answers[key]
        return np.maximum(log_normalised(scores), LEAST_LOG_POSTERIOR)
