"""Choosing k, the weights and the metric by leave-one-out scores, from one search for each metric."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from vicinal.estimators.base import check_count, documented, keep_arguments
from vicinal.estimators.classifiers import KNeighborsClassifier
from vicinal.estimators.groups import group_numbers, nearest_outside_group
from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.regressors import KNeighborsRegressor
from vicinal.estimators.scoring import R2Mixin, Score, make_score
from vicinal.estimators.supervised import Explanation
from vicinal.estimators.votes import SAME_FOR_EVERY_K, Weights, check_weights, weigh
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import ignore, run, thread_count

PARAMETERS = """max_neighbors : int, default=50
        Every k up to this is tried, or up to the rows that remain when one is left out.
    weights : list, default=("uniform",)
        Each is a `weights` option of the plain estimator.
    metrics : list, default=("euclidean",)
        Each is a metric, or a pair (metric, metric_params). Estimated parameters come from all rows.
    scoring : str or scorer, optional
        A scikit-learn scorer, applied to all left-out predictions together. By default that of `score`.
    one_standard_error : bool, default=False
        Choose the largest k that scores within one standard error of the best.
    group_duplicates : bool, default=False
        Treat equal rows as one group, so that no row is predicted from its own copy.
    algorithm, n_jobs, device
        As for the plain estimator."""
ATTRIBUTES = """n_neighbors_, weights_, metric_, metric_params_
        The choice.
    best_estimator_ : estimator
        The plain estimator with that choice, fitted to all rows.
    best_score_ : float
        Its leave-one-out score. As the best of many, it is slightly hopeful.
    best_index_ : int
    cv_results_ : dict of ndarrays
        For each candidate: "params", "param_n_neighbors", "param_weights", "param_metric", "mean_test_score",
        "standard_error" and "rank_test_score"."""


def _as_list(name: str, options: Any) -> list[Any]:
    listed = [options] if isinstance(options, str | None) or callable(options) else list(options)
    if not listed:
        raise ValueError(f"{name} must not be empty")
    return listed


class _Selector(MultiOutputMixin, BaseEstimator):
    _default_scoring: str

    def _estimator(self, **options: Any) -> Any:
        raise NotImplementedError

    def _predictor(self, model: Any, rows: Array) -> Any:
        """A function from some of these neighbours, and their weights, to predictions and class shares."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._estimator(metric=self.metrics if isinstance(self.metrics, str) else self.metrics[0]))

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Score every candidate, and fit the best to all rows.

        Parameters
        ----------
        X, y, sample_weight
            As for the plain estimator. The weights also weigh the rows in the score.
        groups : array-like of shape (n_samples,), optional
            A row's whole group is left out when it is predicted.
        """
        check_count("max_neighbors", self.max_neighbors)
        for weights in (all_weights := _as_list("weights", self.weights)):
            check_weights(weights)
        candidates, scores = [], []
        for entry in _as_list("metrics", self.metrics):
            metric, parameters = entry if isinstance(entry, tuple | list) else (entry, None)
            model = self._estimator(metric=metric, metric_params=parameters)
            for weights, k, score in self._sweep(model, X, y, groups, sample_weight, all_weights):
                candidates.append({"n_neighbors": k, "weights": weights, "metric": metric, "metric_params": parameters})
                scores.append(score)
        self._choose(candidates, *np.array(scores).T)
        self._adopt(self._estimator(**candidates[self.best_index_]).fit(X, y, sample_weight))
        return self

    def _adopt(self, best: Any) -> None:
        self.best_estimator_ = best
        self.n_neighbors_ = best.n_neighbors
        self.weights_ = best.weights
        self.metric_ = best.metric
        self.metric_params_ = best.effective_metric_params_
        for name in "classes_", "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)  # from an earlier fit
            if hasattr(best, name):
                setattr(self, name, getattr(best, name))

    def _sweep(
        self, model: Any, X: Any, y: Any, groups: Any, sample_weight: Any, all_weights: list[Weights]
    ) -> Iterator[tuple[Weights, int, tuple[float, float]]]:
        X, y, sample_weight = model._read_training_data(X, y, sample_weight)
        groups = group_numbers(X, groups, self.group_duplicates)
        if sample_weight is not None:
            kept = np.flatnonzero(sample_weight)
            X = X[kept][:, kept] if model.metric == "precomputed" else X[kept]
            y, sample_weight, groups = y[kept], sample_weight[kept], np.unique(groups[kept], return_inverse=True)[1]
        most = min(self.max_neighbors, len(y) - np.bincount(groups).max())
        if most < 1:
            raise ValueError(
                f"Leaving rows out needs at least two groups of them, but all n_samples = {len(y)} form one"
            )
        model.fit(X, y, sample_weight)
        scoring = self._default_scoring if self.scoring is None else self.scoring
        targets, classes = model._targets_of(np.arange(len(y))), getattr(model, "classes_", None)
        score = make_score(scoring, targets, classes, sample_weight, groups)
        found = Neighbors.nearest(*nearest_outside_group(model._index, groups, int(most)))
        for weights in all_weights:
            model.weights = weights
            for k, result in enumerate(self._score_each_k(model, found, score), 1):
                yield weights, k, result

    def _score_each_k(self, model: Any, found: Neighbors, score: Score) -> list[tuple[float, float]]:
        distances, rows = found.per_query(found.distances), found.per_query(found.rows)

        def score_afresh(k: int, _: Any) -> tuple[float, float]:
            nearest = Neighbors.nearest(distances[:, :k], rows[:, :k])
            predict = self._predictor(model, nearest.rows)
            return score(*predict(nearest, weigh(nearest, model.weights, model._row_weights)))

        def score_prefix(predict: Any, weights: Array, k: int, _: Any) -> tuple[float, float]:
            return score(*predict(replace(found, lengths=np.full(len(rows), k)), weights))

        work: Any = score_afresh
        if model.weights in SAME_FOR_EVERY_K:
            weights = weigh(found, model.weights, model._row_weights)
            work = partial(score_prefix, self._predictor(model, found.rows), weights)
        threads = 1 if callable(model.weights) or callable(self.scoring) else thread_count(self.n_jobs, 10 * rows.size)
        return run(work, range(1, rows.shape[1] + 1), threads, ignore)

    def _choose(self, candidates: list[dict[str, Any]], means: Array, errors: Array) -> None:
        columns = {
            f"param_{name}": np.array([candidate[name] for candidate in candidates], dtype)
            for name, dtype in (("n_neighbors", int), ("weights", object), ("metric", object))
        }
        if np.isnan(means).all():
            raise ValueError("The scorer gave NaN for every candidate")
        ordered = np.nan_to_num(means, nan=-np.inf)
        self.cv_results_ = {
            "params": candidates,
            **columns,
            "mean_test_score": means,
            "standard_error": errors,
            "rank_test_score": rankdata(-ordered, "min"),
        }
        best = int(ordered.argmax())
        if self.one_standard_error:
            close = np.flatnonzero(ordered >= means[best] - np.nan_to_num(errors[best]))
            best = int(close[np.lexsort((-means[close], -columns["param_n_neighbors"][close]))[0]])
        self.best_index_, self.best_score_ = best, float(means[best])

    def _best(self) -> Any:
        if not hasattr(self, "best_estimator_"):
            check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: ArrayLike | None) -> Array:
        """The best estimator's predictions."""
        return np.asarray(self._best().predict(X))

    def explain(self, X: ArrayLike | None) -> Explanation:
        """The neighbours behind each of the best estimator's predictions."""
        return self._best().explain(X)

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The best estimator's neighbours."""
        return self._best().kneighbors(X, n_neighbors, return_distance)


@documented(parameters=PARAMETERS, attributes=ATTRIBUTES)
class KNeighborsClassifierCV(ClassifierMixin, _Selector):
    """A `KNeighborsClassifier` that chooses k, the weights and the metric by leave-one-out scores.

    Parameters
    ----------
    {parameters}
    class_weight, ties
        As for `KNeighborsClassifier`. "balanced" weights come from all rows.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from vicinal import KNeighborsClassifierCV
    >>> round(KNeighborsClassifierCV().fit(*load_iris(return_X_y=True)).best_score_, 2)
    0.98
    """

    _default_scoring = "accuracy"

    def __init__(
        self,
        max_neighbors: int = 50,
        *,
        weights: Sequence[Weights] = ("uniform",),
        metrics: Sequence[Any] = ("euclidean",),
        scoring: Any = None,
        one_standard_error: bool = False,
        group_duplicates: bool = False,
        class_weight: Any = None,
        ties: str = "nearest",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Class weights change the votes but not the score, so the choice of k may undo them.
        tags.classifier_tags.multi_label = tags.classifier_tags.poor_score = True
        return tags

    def _estimator(self, **options: Any) -> KNeighborsClassifier:
        shared = {name: getattr(self, name) for name in ("class_weight", "ties", "algorithm", "n_jobs", "device")}
        return KNeighborsClassifier(p=None, **options, **shared)

    def _predictor(self, model: Any, rows: Array) -> Any:
        voters = [labels[rows] for labels in model._labels]
        with_shares = self.scoring not in (None, "accuracy", "balanced_accuracy")

        def predict(found: Neighbors, weights: Array) -> tuple[Array, Any]:
            shares, winners = zip(
                *(model._decide(found, weights, labels, output, with_shares) for output, labels in enumerate(voters)),
                strict=True,
            )
            return model._named(winners), list(shares) if model.outputs_2d_ else shares[0]

        return predict

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """The best estimator's class probabilities."""
        return self._best().predict_proba(X)


@documented(parameters=PARAMETERS, attributes=ATTRIBUTES)
class KNeighborsRegressorCV(R2Mixin, _Selector):
    """A `KNeighborsRegressor` that chooses k, the weights and the metric by leave-one-out scores.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    _default_scoring = "r2"

    def __init__(
        self,
        max_neighbors: int = 50,
        *,
        weights: Sequence[Weights] = ("uniform",),
        metrics: Sequence[Any] = ("euclidean",),
        scoring: Any = None,
        one_standard_error: bool = False,
        group_duplicates: bool = False,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def _estimator(self, **options: Any) -> KNeighborsRegressor:
        return KNeighborsRegressor(p=None, **options, algorithm=self.algorithm, n_jobs=self.n_jobs, device=self.device)

    def _predictor(self, model: Any, rows: Array) -> Any:
        voters = [targets[rows] for targets in model._targets]

        def predict(found: Neighbors, weights: Array) -> tuple[Array, None]:
            means = [model._decide(found, weights, targets, output) for output, targets in enumerate(voters)]
            return np.transpose(means).reshape(-1, *model._target_shape), None

        return predict
