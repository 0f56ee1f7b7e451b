"""What classifiers and regressors share, whichever way they pick their neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from vicinal.estimators.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin
from vicinal.estimators.neighbors import Neighbors, radius_blocks
from vicinal.estimators.votes import check_weights, weigh
from vicinal.runtime.arrays import Array

WEIGHTS_PARAMETER = """weights : {"uniform", "distance", "gaussian", "triangular"} or callable, default="uniform"
        How a neighbour's distance d weighs its vote: 1, 1/d, exp(−2u²) or 1 − u. For m neighbours, the farthest at
        distance f, u is d / (f·(m + 1)/m). A function gets the distances and returns weights of the same shape."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each query's neighbours, nearest first: tables for the k nearest, arrays of arrays for a radius.

    Attributes
    ----------
    rows : ndarray
        Their positions in the training data.
    labels : ndarray
        Their classes or targets.
    distances : ndarray
    shares : ndarray
        Their parts of the vote, which sum to 1 for each query that has one.
    """

    rows: Array
    labels: Array
    distances: Array
    shares: Array


def checked_sample_weight(sample_weight: ArrayLike | None, count: int) -> Array | None:
    if sample_weight is None:
        return None
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, dtype=np.float64, ensure_2d=False, copy=True, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), not {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and must contain at least one non-zero weight")
    return np.asarray(weights)


class Supervised(NeighborsBase):
    _row_weights: Array | None

    def _read_training_data(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> tuple[Any, Array, Array | None]:
        check_weights(self.weights)
        X, y = self._checked(X, y, reset=True, multi_output=True)
        return X, y.toarray() if hasattr(y, "toarray") else y, checked_sample_weight(sample_weight, X.shape[0])

    def _fit_rows(self, X: Any, sample_weight: Array | None) -> None:
        self._fit_index(X, None if sample_weight is None or sample_weight.all() else sample_weight > 0)

    def _blocks(self, X: Any) -> Iterator[Neighbors]:
        """The neighbours of checked queries, a block at a time."""
        raise NotImplementedError

    def _all(self, X: Any) -> Neighbors:
        raise NotImplementedError

    def _targets_of(self, rows: Array) -> Array:
        raise NotImplementedError

    def explain(self, X: ArrayLike | None) -> Explanation:
        """The neighbours behind each prediction.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), or None
            None stands for each training row, which is left out of its own answer.

        Returns
        -------
        Explanation
        """
        found = self._all(X)
        weights, queries = weigh(found, self.weights, self._row_weights), found.owners()
        totals = np.bincount(queries, weights)[queries]
        shares = weights / np.where(totals != 0, totals, 1)
        return Explanation(*map(found.per_query, (found.rows, self._targets_of(found.rows), found.distances, shares)))


class ByCount(Supervised, KNeighborsMixin):
    def _blocks(self, X: Any) -> Iterator[Neighbors]:
        for _, distances, rows in self._usable.query_blocks(X, self._checked_k(X, None)):
            yield Neighbors.nearest(distances, rows)

    def _all(self, X: Any) -> Neighbors:
        return Neighbors.nearest(*self.kneighbors(X))

    def _require_a_vote(self) -> None:
        """Neighbours that are infinitely far say nothing, but a function that silences near ones is a mistake."""
        if callable(self.weights):
            raise ValueError("All neighbors of some sample are getting zero weights. Change the weights function")


class ByRadius(Supervised, RadiusNeighborsMixin):
    def _blocks(self, X: Any) -> Iterator[Neighbors]:
        return radius_blocks(self._usable, X, self.radius)

    def _all(self, X: Any) -> Neighbors:
        return Neighbors.within(self._within(X, None, True))
