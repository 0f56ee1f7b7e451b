"""Regressors that average."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors

from vicinal.estimators.ballots import Weighed, Weights, weighed
from vicinal.estimators.base import passes_for
from vicinal.estimators.options import documented, keep_arguments
from vicinal.estimators.scoring import R2Mixin
from vicinal.estimators.supervised import WEIGHTS_PARAMETER, ByCount, ByRadius, Supervised
from vicinal.estimators.votes import average
from vicinal.index.parameters import MetricLike, Parameters
from vicinal.runtime.arrays import Array


class _Regressor(R2Mixin, Supervised):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse array of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Scales each row's weight in an average. A row of weight 0 is never a neighbour.
        """
        X, y, weights = self._read_training_data(X, y, sample_weight)
        targets = np.array(np.atleast_2d(y.T), np.float64, order="C")  # one line for each output
        if not np.isfinite(targets).all():
            raise ValueError("Input y contains NaN, infinity or a missing value")
        self._target_shape = y.shape[1:]
        self._target_dtype = "float32" if y.dtype == np.float32 else "float64"
        kept = self._fit_rows(X, weights)
        self._targets = np.ascontiguousarray(targets[:, kept])
        self._row_weights = None if weights is None else weights[kept]
        self._enrol(list(self._targets))
        return self

    def _targets_of(self, rows: Array) -> Array:
        return self._targets.T[rows].reshape(-1, *self._target_shape)

    def _fill_in(self, output: int) -> float:
        """The prediction where nobody votes."""
        raise NotImplementedError

    def _decide(self, votes: Weighed, output: int) -> Array:
        means = average(*votes)
        silent = np.isnan(means)
        if silent.any():
            means[silent] = self._fill_in(output)
        return means

    def predict(self, X: ArrayLike | None) -> Array:
        """The weighted mean of each query's neighbours. None stands for each training row, left out of its own mean."""
        blocks = []
        for ballots in self._ballots(self._queries(X)):
            blocks.append([self._decide(votes, output) for output, votes in enumerate(weighed(ballots, self.weights))])
        means: Array = np.concatenate(blocks, axis=1).T.reshape(-1, *self._target_shape)
        return means.astype(self._target_dtype, order="C", copy=False)


@passes_for(neighbors.KNeighborsRegressor)
@documented(weights=WEIGHTS_PARAMETER)
class KNeighborsRegressor(_Regressor, ByCount):
    """Predicts the mean target of the k nearest training rows, or of all rows if those are infinitely far.

    Rows that tie with the k-th share the remaining places equally.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {shared}

    Examples
    --------
    >>> from vicinal import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1.5]])
    array([0.5])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def _fill_in(self, output: int) -> float:
        self._require_a_vote()
        return float(np.average(self._targets[output], weights=self._row_weights))


@passes_for(neighbors.RadiusNeighborsRegressor)
@documented(weights=WEIGHTS_PARAMETER)
class RadiusNeighborsRegressor(_Regressor, ByRadius):
    """Predicts the mean target of the training rows within a radius, or NaN, with a warning, if there are none.

    Parameters
    ----------
    radius : float, default=1.0
    {weights}
    {shared}
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def _fill_in(self, output: int) -> float:
        warnings.warn("One or more samples have no neighbors within specified radius; predicting NaN.", stacklevel=2)
        return np.nan
