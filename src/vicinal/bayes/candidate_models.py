"""The models that `estimate_bayes_error` tries, and fitting them to one split of the rows."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

from vicinal.bayes.class_moments import TrainingSet
from vicinal.bayes.covariance import fit_normals
from vicinal.bayes.decision import log_normalised
from vicinal.bayes.feature_selection import discriminant_directions, informative_columns, normal_scores
from vicinal.bayes.mixtures import mixture_scores
from vicinal.bayes.network import network_scores
from vicinal.estimators.ballots import weighed
from vicinal.estimators.voters import Poll, Voters
from vicinal.estimators.votes import vote
from vicinal.index import Index
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split

LEAST_LOG_POSTERIOR = -30.0
MOST_NEIGHBOURS = 128
TREES = 40
FOREST_VALUES = 2**24  # rows × classes × trees
WIDE = 200  # a table is wide if it has more columns than this, and than rows
ALL = "all columns"
RANKS = "normal scores"
COLUMNS = "chosen columns"
DIRECTIONS = "chosen directions"
EVERY_FEATURE_SET = ALL, RANKS, COLUMNS, DIRECTIONS


def _gaussian_scores(X: Array, labels: Array, Q: Array, _: np.random.Generator, kind: str) -> Array:
    fit = fit_normals(TrainingSet(X, labels, None), kind, "auto", 1)
    return fit.normals.scores(Q, 1) + np.log(fit.class_weights)


def _neighbour_scores(X: Array, labels: Array, Q: Array, _: np.random.Generator, n_jobs: int | None) -> Array:
    """Votes that fade with rank, at the pace that best predicts some training rows from the others."""
    voters = Voters(Index(X, n_jobs=n_jobs), [labels])
    most = min(MOST_NEIGHBOURS, len(X) - 1)
    shares = np.bincount(labels) / len(labels)

    def posteriors(polls: Iterable[Poll], pace: int) -> Array:
        by_rank = np.exp(-np.arange(min(most, 4 * pace)) / pace)
        blocks = (
            weighed(poll.ballots, lambda table: np.broadcast_to(by_rank, table.shape), len(by_rank)) for poll in polls
        )
        votes = (
            np.vstack([vote(*next(block), len(shares), False)[0] for block in blocks]) * by_rank.sum() + 0.1 * shares
        )
        return votes / votes.sum(axis=1, keepdims=True)

    tried = min(len(X), 1000)
    left_out = list(voters.nearest(None, most, first=tried))
    truth = labels[:tried, None] == np.arange(len(shares))
    pace = min((1, 2, 4, 8, 16, 32), key=lambda pace: np.sum((posteriors(left_out, pace) - truth) ** 2))
    return np.log(posteriors(voters.nearest(Q, min(most, 4 * pace)), pace))


def _forest_scores(X: Array, labels: Array, Q: Array, random: np.random.Generator) -> Array:
    # Every node holds a share for each class, so with many classes only a few trees are grown at a time.
    posteriors = np.zeros((len(Q), labels.max() + 1))
    for batch in split(TREES, FOREST_VALUES // (len(X) * posteriors.shape[1]), 1):
        trees = batch.stop - batch.start
        model = ExtraTreesClassifier(trees, max_features=0.4, min_samples_split=4, random_state=random.integers(2**31))
        posteriors += model.fit(X, labels).predict_proba(Q) * (trees / TREES)
    return np.log(posteriors + 0.1 / TREES)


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
    feature_sets: tuple[str, ...] = (ALL, COLUMNS, DIRECTIONS)
    widest: float = np.inf
    needs_rows: bool = False  # if so, it is not tried on a wide table, where it would be slow and learn nothing
    most_rows: int = 10**9  # to learn from, for the models that are slow
    restarts: int = 1  # a model that depends on its random start is better as the mean of several


def candidate_models(n_jobs: int | None) -> dict[str, Model]:
    mixture = partial(Model, widest=500, needs_rows=True, most_rows=40_000, restarts=3)
    shared = partial(mixture_scores, shared=True)
    separate = partial(mixture_scores, shared=False)
    network = partial(Model, needs_rows=True, most_rows=20_000, restarts=2)
    return {
        "Gaussian, shared covariance": Model(partial(_gaussian_scores, kind="shared"), EVERY_FEATURE_SET),
        "Gaussian, full covariance": Model(partial(_gaussian_scores, kind="full"), EVERY_FEATURE_SET),
        "Gaussian, diagonal covariance": Model(partial(_gaussian_scores, kind="diagonal")),
        **{f"mixtures of {n}, shared covariance": mixture(partial(shared, components=n)) for n in (2, 4, 10, 24)},
        **{f"mixtures of {n}, full covariance": mixture(partial(separate, components=n), widest=16) for n in (2, 4, 8)},
        "nearest neighbours": Model(partial(_neighbour_scores, n_jobs=n_jobs), EVERY_FEATURE_SET),
        "neural network": network(partial(network_scores, sparsity=0.5), (COLUMNS, DIRECTIONS)),
        "sparse neural network": network(partial(network_scores, sparsity=6.0), (ALL, RANKS)),
        "boosted trees": Model(_boosted_scores, (COLUMNS,), most_rows=80_000),
        "extra trees": Model(_forest_scores, (COLUMNS,), most_rows=20_000),
    }


class Features(NamedTuple):
    rows: Array
    queries: Array


class Split:
    """Training rows and held-out queries. Whatever is chosen or fitted here sees only the training rows' labels."""

    def __init__(self, rows: Array, labels: Array, queries: Array, classes: int, seed: int) -> None:
        self._seed = seed
        self._classes = classes
        self._seen, self._labels = np.unique(labels, return_inverse=True)
        centre = rows.mean(axis=0)
        scale = rows.std(axis=0)
        varying = (np.ptp(rows, axis=0) > 0) & (scale > 0)
        rows = (rows - centre)[:, varying] / scale[varying]
        queries = (queries - centre)[:, varying] / scale[varying]
        self._standardised = Features(rows, np.clip(queries, -1e6, 1e6))
        self._features = {ALL: self._standardised}
        self._scores: dict[tuple[Model, int], Array] = {}

    def _extract(self, feature_set: str) -> Features:
        rows, queries = self._standardised
        if feature_set == RANKS:
            return Features(*normal_scores(rows, queries))
        if feature_set == COLUMNS:
            kept = informative_columns(rows, self._labels)
            return self._standardised if len(kept) == rows.shape[1] else Features(rows[:, kept], queries[:, kept])
        projection = discriminant_directions(rows, self._labels, np.random.default_rng(self._seed))
        return Features(rows @ projection, queries @ projection)

    def _fit_and_score(self, model: Model, features: Features, quick: bool) -> Array:
        # Rows come in random order. The first of each class joins them, so that the limit drops no class.
        leading = np.arange(min(len(features.rows), model.most_rows))
        used = np.union1d(leading, np.unique(self._labels, return_index=True)[1])
        random = np.random.default_rng(self._seed)
        runs = []
        for _ in range(1 if quick else model.restarts):
            scores = model.scores(features.rows[used], self._labels[used], features.queries, random)
            runs.append(log_normalised(scores))
        return np.maximum(runs, LEAST_LOG_POSTERIOR).mean(axis=0)

    def _scores_of_seen(self, model: Model, feature_set: str, quick: bool) -> Array:
        """For the classes that have training rows. Where the model does not apply, only their sizes are known."""
        log_sizes = np.log(np.bincount(self._labels))
        if len(self._seen) == 1 or not self._standardised.rows.size:
            return log_sizes
        if feature_set not in self._features:
            self._features[feature_set] = self._extract(feature_set)
        features = self._features[feature_set]
        count, width = features.rows.shape
        if width > model.widest or (model.needs_rows and width > max(count, WIDE)):
            return log_sizes
        key = model, id(features)  # two feature sets may be one
        if key not in self._scores:
            self._scores[key] = self._fit_and_score(model, features, quick)
        return self._scores[key]

    def log_posteriors(self, model: Model, feature_set: str, quick: bool) -> Array:
        scores = np.full((len(self._standardised.queries), self._classes), -np.inf)
        scores[:, self._seen] = self._scores_of_seen(model, feature_set, quick)
        return np.maximum(log_normalised(scores), LEAST_LOG_POSTERIOR)
