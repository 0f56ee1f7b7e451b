"""What classifiers and regressors share, whichever way they pick their neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.estimators.ballots import Ballots, check_weights, uses_distances
from vicinal.estimators.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin
from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.options import checked_sample_weight
from vicinal.estimators.voters import Voters
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.search.collectors import NEIGHBOUR_BYTES

WEIGHTS_PARAMETER = """weights : {"uniform", "distance", "gaussian", "triangular"} or callable, default="uniform"
        How a neighbour's distance d weighs its vote: 1, 1/d, exp(−2u²) or 1 − u. For m neighbours, the farthest at
        distance f, u is d / (f·(m + 1)/m). A function gets the distances and returns weights of the same shape."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each query's neighbours, nearest first: tables for the k nearest, arrays of arrays for a radius.

    If rows tie with the k-th, the tables are as wide as the most that any query has. The rest of a line has no share.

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


class Supervised(NeighborsBase):
    _row_weights: Array | None

    def _read_training_data(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> tuple[Any, Array, Array | None]:
        check_weights(self.weights)
        X, y = self._checked(X, y, reset=True, multi_output=True)
        return X, y.toarray() if hasattr(y, "toarray") else y, checked_sample_weight(sample_weight, X.shape[0])

    def _fit_rows(self, X: Any, sample_weight: Array | None) -> slice | Array:
        """Returns the rows that are kept. If most have the weight 0, as under bagging, only the others are."""
        in_use = None if sample_weight is None or sample_weight.all() else sample_weight > 0
        if in_use is None or 2 * np.count_nonzero(in_use) >= len(in_use) or self.metric == "precomputed":
            self._fit_index(X, in_use)
            return slice(None)
        numbers = np.flatnonzero(in_use)
        self._fit_index(X[numbers])
        self._numbers = numbers
        self.n_samples_fit_ = len(in_use)
        return numbers

    def _enrol(self, targets: Sequence[Array]) -> None:
        self._voters = Voters(self._index, targets, self._row_weights, self._in_use)

    def _ballots(self, X: Any) -> Iterator[list[Ballots]]:
        """Those of checked queries, a block at a time."""
        raise NotImplementedError

    def _explained(self, X: Any) -> tuple[Neighbors, Array, Neighbors]:
        """Every row that has a say in each checked query: their distances, their numbers, and the places."""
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
        found, rows, places = self._explained(self._queries(X))
        weights = next(self._voters.ballots(found, rows, places).weighed(self.weights))[1]
        queries = found.owners()
        totals = np.bincount(queries, weights)[queries]
        shares = weights / np.where(totals != 0, totals, 1)
        columns = self._training_rows(rows), self._targets_of(rows), found.distances, shares
        return Explanation(*map(found.per_query, columns))


class ByCount(Supervised, KNeighborsMixin):
    def _needs_distances(self) -> bool:
        return uses_distances(self.weights)

    def _ballots(self, X: Any) -> Iterator[list[Ballots]]:
        return (poll.ballots for poll in self._voters.nearest(X, self._checked_k(X, None)))

    def _explained(self, X: Any) -> tuple[Neighbors, Array, Neighbors]:
        k = self._checked_k(X, None)
        distances, rows = self._index.query(X, k, where=self._in_use)
        places = Neighbors.of_table(distances)
        last = distances[:, -1]
        widest = int(self._index.count(X, np.where(last < np.inf, last, 0), where=self._in_use).max())
        if widest > k:
            entries = widest * len(last)
            require_memory(4 * NEIGHBOUR_BYTES * entries, "tied neighbours", entries, "Explain fewer rows at a time")
            distances, rows = self._index.query(X, widest, where=self._in_use)
        return Neighbors.of_table(distances), rows.ravel(), places

    def _require_a_vote(self) -> None:
        """Neighbours that are infinitely far say nothing, but a function that silences near ones is a mistake."""
        if callable(self.weights):
            raise ValueError("All neighbors of some sample are getting zero weights. Change the weights function")


class ByRadius(Supervised, RadiusNeighborsMixin):
    def _ballots(self, X: Any) -> Iterator[list[Ballots]]:
        return self._voters.within(X, self.radius)

    def _explained(self, X: Any) -> tuple[Neighbors, Array, Neighbors]:
        within = self._index.query_radius(X, self.radius, where=self._in_use)
        found = Neighbors.of_offsets(within.offsets, within.distances)
        return found, within.rows, found
