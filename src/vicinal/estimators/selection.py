"""Choosing k, the weights and the metric by leave-one-out scores, from one search for each metric."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from vicinal.estimators.ballots import Weighed, Weights, check_weights, uses_distances, weighed
from vicinal.estimators.classifiers import KNeighborsClassifier
from vicinal.estimators.groups import group_numbers
from vicinal.estimators.options import check_count, documented, keep_arguments
from vicinal.estimators.regressors import KNeighborsRegressor
from vicinal.estimators.scoring import R2Mixin, Score, make_score
from vicinal.estimators.supervised import Explanation
from vicinal.estimators.voters import Poll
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

    def _predict(self, model: Any, blocks: list[list[Weighed]], order: slice | Array) -> tuple[Array, Any]:
        """Predictions and class shares, from each block's votes for each output. `order` puts them in row order."""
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
        model.weights = next(
            filter(uses_distances, all_weights), None
        )  # so that it refuses a metric that they cannot use
        model.fit(X, y, sample_weight)
        scoring = self._default_scoring if self.scoring is None else self.scoring
        targets, classes = model._targets_of(np.arange(len(y))), getattr(model, "classes_", None)
        score = make_score(scoring, targets, classes, sample_weight, groups)
        is_grouped = groups.max() + 1 < len(groups)
        polls = list(model._voters.nearest(None, int(most), groups if is_grouped else None))
        for weights in all_weights:
            model.weights = weights
            for k, result in enumerate(self._score_each_k(model, polls, score), 1):
                yield weights, k, result

    def _score_each_k(self, model: Any, polls: list[Poll], score: Score) -> list[tuple[float, float]]:
        count = model.n_samples_fit_
        most = polls[0].rows.shape[1]
        in_order = all(isinstance(poll.queries, slice) for poll in polls)
        order = slice(None) if in_order else np.argsort(np.concatenate([poll.queries for poll in polls]))

        def score_k(k: int, _: Any) -> tuple[float, float]:
            blocks = [list(weighed(poll.ballots, model.weights, k)) for poll in polls]
            return score(*self._predict(model, blocks, order))

        is_own_code = callable(model.weights) or callable(self.scoring)
        threads = 1 if is_own_code else thread_count(self.n_jobs, 10 * count * most)
        return [score_k(1, None), *run(score_k, range(2, most + 1), threads, ignore)]  # the first prepares for all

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

    def _predict(self, model: Any, blocks: list[list[Weighed]], order: slice | Array) -> tuple[Array, Any]:
        with_shares = self.scoring not in (None, "accuracy", "balanced_accuracy")
        shares = []
        winners = []
        for output, parts in enumerate(zip(*blocks, strict=True)):
            own_shares, own_winners = zip(*(model._decide(votes, output, with_shares) for votes in parts), strict=True)
            shares.append(np.concatenate(own_shares)[order])
            winners.append(np.concatenate(own_winners)[order])
        return model._named(winners), shares if model.outputs_2d_ else shares[0]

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

    def _predict(self, model: Any, blocks: list[list[Weighed]], order: slice | Array) -> tuple[Array, Any]:
        means = [[model._decide(votes, output) for output, votes in enumerate(block)] for block in blocks]
        return np.concatenate(means, axis=1).T[order].reshape(-1, *model._target_shape), None
