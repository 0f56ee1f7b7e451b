"""k-NN estimators over Dask. Targets stay with their rows' shard, and travel only with the neighbours found."""

from functools import partial
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from vicinal.dask.index import Found, Index, as_chunks, filled_chunks, lazily
from vicinal.estimators.base import check_choice, check_count, keep_arguments
from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.scoring import magnitudes
from vicinal.estimators.trees import metric_options
from vicinal.estimators.votes import Weights, average, check_weights, vote, vote_of_all, weigh
from vicinal.measure import MetricLike, Parameters, check_parameters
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

    def _search(self, X: Any) -> list[tuple[int, Any]]:
        check_is_fitted(self)
        if self._columns and (columns := list(getattr(X, "columns", self._columns))) != self._columns:
            raise ValueError(f"X has the columns {columns}, but the estimator was fitted with {self._columns}")
        return self.index_._search(X, self.n_neighbors)


def _weighed(found: Found, weights: Weights) -> tuple[Neighbors, Array]:
    neighbors = Neighbors.nearest(*found[:2])
    return neighbors, weigh(neighbors, weights, None)


def _predicted_and_true(predicted: Any, y: Any) -> tuple[Any, Any]:
    """Both with a column for each output, so that a column never broadcasts against a vector."""
    truth = as_chunks(y, predicted)
    tables = [values[:, None] if values.ndim == 1 else values for values in (predicted, truth)]
    if tables[0].shape != tables[1].shape:
        raise ValueError(f"y has shape {truth.shape}, but the predictions have shape {predicted.shape}")
    return tables[0], tables[1]


def _class_counts(labels: Array) -> tuple[Array, Array, Array]:
    check_classification_targets(labels)
    return np.unique(labels, return_index=True, return_counts=True)


def _classify(
    found: Found, weights: Weights, nearest_wins: bool, fallback: tuple[Array, Array], classes: Array | None
) -> Array:
    """Predicted classes, or the shares if `classes` is None."""
    neighbors, votes = _weighed(found, weights)
    shares, winners = vote(neighbors, found[2].flatten(), votes, fallback[0].shape[1], nearest_wins, classes is None)
    silent = winners < 0
    shares[silent], winners[silent] = fallback[0][:, : shares.shape[1]], fallback[1]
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
        spans, chunks = zip(*filled_chunks(labels), strict=True)
        names, firsts, counts = zip(*dask.compute(*map(dask.delayed(_class_counts), chunks)), strict=True)
        self.classes_, numbers = np.unique(np.concatenate(names), return_inverse=True)
        # If all neighbours are infinitely far, the whole training set votes, in row order.
        order = np.argsort(np.concatenate([rows + span.start for rows, span in zip(firsts, spans, strict=True)]))
        self._fallback = vote_of_all(
            numbers[order], np.concatenate(counts)[order], len(self.classes_), self.ties == "nearest"
        )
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
            fallback=self._fallback,
            classes=classes,
        )

    def score(self, X: Any, y: Any) -> float:
        """The share of right predictions."""
        predicted, truth = _predicted_and_true(self.predict(X), y)
        return float((predicted == truth).mean().compute())


def _regress(found: Found, weights: Weights, fallback: Array, dtype: Any) -> Array:
    neighbors, votes = _weighed(found, weights)
    targets = found[2].reshape(len(votes), -1)
    means = np.column_stack([average(neighbors, column.astype(np.float64), votes) for column in targets.T])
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
        return self._fit(X, table, targets)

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
