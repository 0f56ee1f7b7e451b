"""k-NN estimators over Dask. Targets stay with their rows' shard, and travel only with the neighbours found."""

from functools import partial
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from vicinal.dask import tasks
from vicinal.dask.index import Blocks, Index, as_chunks, filled_chunks, lazily
from vicinal.estimators.ballots import Ballots, Weights, check_weights, weighed
from vicinal.estimators.options import check_choice, check_count, keep_arguments
from vicinal.estimators.scoring import magnitudes
from vicinal.estimators.trees import metric_options
from vicinal.estimators.votes import average, vote, vote_of_all
from vicinal.index.parameters import MetricLike, Parameters, check_parameters
from vicinal.index.validation import checked_k
from vicinal.runtime.arrays import Array


class _Base(BaseEstimator):
    def _fit(self, X: Any, table: Any, targets: Any) -> Self:
        check_count("n_neighbors", self.n_neighbors)
        check_weights(self.weights)
        check_parameters(self.metric_params)
        metric, parameters = metric_options(self.metric, self.p, self.metric_params or {})
        options = {"algorithm": self.algorithm, "n_jobs": self.n_jobs, "device": self.device}
        self.index_ = Index(table, metric, metric_params=parameters, **options, _targets=targets)
        self.n_features_in_, self._columns = table.shape[1], list(getattr(X, "columns", []))
        return self

    def _search(self, X: Any) -> Blocks:
        check_is_fitted(self)
        if self._columns and (columns := list(getattr(X, "columns", self._columns))) != self._columns:
            raise ValueError(f"X has the columns {columns}, but the estimator was fitted with {self._columns}")
        k = checked_k(self.n_neighbors, len(self.index_), X is None)
        return self.index_._gather(X, partial(tasks.ballots, k=k), partial(tasks.merge_ballots, k=k))


def _predicted_and_true(predicted: Any, y: Any) -> tuple[Any, Any]:
    """Both with a column for each output, so that a column never broadcasts against a vector."""
    truth = as_chunks(y, predicted)
    tables = [values[:, None] if values.ndim == 1 else values for values in (predicted, truth)]
    if tables[0].shape != tables[1].shape:
        raise ValueError(f"y has shape {truth.shape}, but the predictions have shape {predicted.shape}")
    return tables[0], tables[1]


def _class_counts(labels: Array) -> tuple[Array, Array]:
    check_classification_targets(labels)
    return np.unique(labels, return_counts=True)


def _classify(found: list[Ballots], weights: Weights, nearest_wins: bool, sizes: Array, classes: Array | None) -> Array:
    """Predicted classes, or the shares if `classes` is None."""
    shares, winners = vote(*next(weighed(found, weights)), len(sizes), nearest_wins, classes is None)
    silent = winners < 0  # all neighbours are infinitely far
    overall, winners[silent] = vote_of_all(sizes, nearest_wins)
    shares[silent] = overall[:, : shares.shape[1]]
    return shares if classes is None else classes[winners]


class KNeighborsClassifier(ClassifierMixin, _Base):
    """`vicinal.KNeighborsClassifier` over Dask arrays and frames, for one target. Predictions are lazy Dask arrays.

    Parameters
    ----------
    n_neighbors, weights, algorithm, p, metric, metric_params, ties, device
        As for `vicinal.KNeighborsClassifier`.
    n_jobs : int, default=1
        As for `vicinal.dask.Index`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: Parameters | None = None,
        n_jobs: int = 1,
        ties: str = "nearest",
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Build each chunk's index. `y` may be chunked differently from `X`, or be a NumPy array."""
        check_choice("ties", self.ties, ("nearest", "first"))
        table = as_chunks(X)
        labels = as_chunks(y, table)
        if labels.ndim != 1 or not len(labels):
            raise ValueError(f"y must have one dimension and at least one row, but has shape {labels.shape}")
        counted = (dask.delayed(_class_counts)(chunk) for _, chunk in filled_chunks(labels))
        names, counts = zip(*dask.compute(*counted), strict=True)
        self.classes_, numbers = np.unique(np.concatenate(names), return_inverse=True)
        self._class_sizes = np.bincount(numbers, np.concatenate(counts))
        return self._fit(X, table, labels.map_blocks(partial(np.searchsorted, self.classes_), dtype=np.int64))

    def predict(self, X: Any) -> Any:
        """The class of each query."""
        blocks = self._search(X)
        return lazily(self._decision(self.classes_), blocks, (), self.classes_.dtype)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, in the order of `classes_`."""
        blocks = self._search(X)
        return lazily(self._decision(None), blocks, self.classes_.shape, np.float64)

    def _decision(self, classes: Array | None) -> Any:
        return partial(
            _classify,
            weights=self.weights,
            nearest_wins=self.ties == "nearest",
            sizes=self._class_sizes,
            classes=classes,
        )

    def score(self, X: Any, y: Any) -> float:
        """The share of right predictions."""
        predicted, truth = _predicted_and_true(self.predict(X), y)
        return float((predicted == truth).mean().compute())


def _regress(found: list[Ballots], weights: Weights, fallback: Array, dtype: Any) -> Array:
    means = np.column_stack([average(*votes) for votes in weighed(found, weights)])
    return np.where(np.isnan(means), fallback, means).reshape(-1, *fallback.shape).astype(dtype)


class KNeighborsRegressor(RegressorMixin, _Base):
    """`vicinal.KNeighborsRegressor` over Dask arrays and frames. Predictions are lazy Dask arrays.

    Parameters are as for `vicinal.dask.KNeighborsClassifier`, without `ties`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        p: float = 2,
        metric: MetricLike = "minkowski",
        metric_params: Parameters | None = None,
        n_jobs: int = 1,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Build each chunk's index. `y` may be chunked differently from `X`, or be a NumPy array."""
        table = as_chunks(X)
        targets = as_chunks(y, table)
        self._mean = np.asarray(targets.astype(np.float64).mean(axis=0).compute())
        if not np.isfinite(self._mean).all():
            raise ValueError("y has NaN or infinity")
        self._dtype = np.float32 if targets.dtype == np.float32 else np.float64
        return self._fit(X, table, targets.astype(np.float64))

    def predict(self, X: Any) -> Any:
        """The weighted mean of each query's neighbours."""
        blocks = self._search(X)
        regress = partial(_regress, weights=self.weights, fallback=self._mean, dtype=self._dtype)
        return lazily(regress, blocks, self._mean.shape, self._dtype)

    def score(self, X: Any, y: Any) -> float:
        """R², averaged over the outputs. A constant output scores 1 if it is predicted exactly, and otherwise 0."""
        predicted, truth = _predicted_and_true(self.predict(X), y)
        truth = truth.astype(np.float64)
        units = magnitudes(abs(truth).max(axis=0, keepdims=True).compute())
        errors, variances = dask.compute((((predicted - truth) / units) ** 2).mean(axis=0), (truth / units).var(axis=0))
        if not np.isfinite(variances).all():
            raise ValueError("y has NaN or infinity")
        unexplained = np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
        return float(1 - unexplained.mean())
