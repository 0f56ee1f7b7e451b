"""`KNNImputer`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted

from vicinal.estimators.ballots import Ballots, Weights, check_weights, weighed
from vicinal.estimators.neighbors import Neighbors
from vicinal.estimators.options import check_choice, check_count, documented, keep_arguments, validated
from vicinal.estimators.supervised import WEIGHTS_PARAMETER
from vicinal.estimators.voters import Voters
from vicinal.estimators.votes import average
from vicinal.index import Index
from vicinal.index.parameters import MetricLike
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split
from vicinal.search.collectors import NO_ROW, Nearest

LEAST_DONOR_SHARE = 1 / 8  # with fewer donors, a search for each column is cheaper than a longer list
MOST_TIES = 100  # that a list has space for, beyond its length
BLOCK_VALUES = 2**21  # of the queries and their neighbours


@dataclass(frozen=True)
class _MarkedMetric:
    """A function that is told how gaps are marked, and may return NaN for rows that it cannot compare."""

    function: Callable[..., float]
    marker: float

    def __call__(self, x: Array, y: Array) -> float:
        marked = (np.where(np.isnan(row), self.marker, row) for row in (x, y))
        distance = self.function(*marked, missing_values=self.marker)
        return np.inf if np.isnan(distance) else distance


def _or_uniform(function: Callable[[Array], Any], distances: Array) -> Any:
    weights = function(distances)
    return np.ones_like(distances) if weights is None else weights


@documented(weights=WEIGHTS_PARAMETER)
class KNNImputer(TransformerMixin, BaseEstimator):
    """Fills each gap with the mean of its column over the k nearest training rows that have a value there.

    Rows that tie with the k-th share the remaining places equally. A row that has no column in common with any of
    those donors gets the column's mean.

    Parameters
    ----------
    missing_values : float, default=np.nan
        What marks a gap.
    n_neighbors : int, default=5
    {weights}
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function gets two rows and the keyword `missing_values`.
    copy : bool, default=True
        If False, `transform` fills a writable array of floats in place.
    add_indicator : bool, default=False
        Append a column of zeros and ones for each column that had gaps in training.
    keep_empty_features : bool, default=False
        Keep the columns that had no value in training, as zeros.
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None

    Examples
    --------
    >>> import numpy as np
    >>> from vicinal import KNNImputer
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, np.nan], [2, 10], [3, 20], [9, 90]])[0]
    array([ 1., 15.])
    """

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: MetricLike = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = math.isnan(self._marker)
        return tags

    @property
    def _marker(self) -> float:
        """None and pandas' NA become NaN in an array of floats."""
        return float(self.missing_values) if isinstance(self.missing_values, Real) else np.nan

    def _checked(self, X: Any, **options: Any) -> tuple[Array, Array]:
        """The rows, and where their gaps are."""
        if isinstance(self.missing_values, str):
            raise ValueError(f"missing_values must be a number or NaN, not {self.missing_values!r}")
        check_count("n_neighbors", self.n_neighbors)
        check_weights(self.weights)
        is_nan = math.isnan(self._marker)
        rows = validated(self, X, dtype=FLOAT_DTYPES, ensure_all_finite="allow-nan" if is_nan else True, **options)
        return rows, np.isnan(rows) if is_nan else rows == self._marker

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the donors. `y` is ignored."""
        if not callable(self.metric):
            check_choice("metric", self.metric, ("nan_euclidean",))
        rows, is_missing = self._checked(X)
        metric = _MarkedMetric(self.metric, self._marker) if callable(self.metric) else self.metric
        self._index = Index(np.where(is_missing, np.nan, rows), metric, n_jobs=self.n_jobs, copy=False)
        self._count_donors()
        return self

    def _count_donors(self) -> None:
        self._donors = np.count_nonzero(~np.isnan(self._index.data), axis=0)
        self.indicator_ = None
        if self.add_indicator:
            one_row = np.where(self._donors < len(self._index), self._marker, float(self._marker == 0))
            self.indicator_ = MissingIndicator(missing_values=self._marker, error_on_new=False).fit([one_row])

    def transform(self, X: ArrayLike) -> Array:
        """The rows with their gaps filled."""
        check_is_fitted(self)
        rows, is_missing = self._checked(X, reset=False, copy=self.copy, force_writeable=True)
        self._index.n_jobs = self.n_jobs  # which `set_params` may change without a new fit
        has_donors = self._donors > 0
        rule = partial(_or_uniform, self.weights) if callable(self.weights) else self.weights
        _Filling(self._index, self._donors, self.n_neighbors, rule).fill(rows, is_missing)
        if self.keep_empty_features:
            rows[:, ~has_donors] = 0
        elif not has_donors.all():
            rows = rows[:, has_donors]
        return rows if self.indicator_ is None else np.hstack([rows, is_missing[:, self.indicator_.features_]])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The names of the columns that `transform` gives."""
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        kept = names if self.keep_empty_features else names[self._donors > 0]
        return kept if self.indicator_ is None else np.append(kept, self.indicator_.get_feature_names_out(names))


class _Filling:
    """One search for a few more rows than k serves all the gaps of a row. Only those it leaves open get their own."""

    def __init__(self, index: Index, donors: Array, k: int, rule: Weights) -> None:
        self._index = index
        self._stored = index.data
        self._donors = donors
        self._k = k
        self._rule = rule

    def fill(self, rows: Array, is_missing: Array) -> None:
        is_open = is_missing & (self._donors > 0)
        receivers = np.flatnonzero(is_open.any(axis=1))
        if not len(receivers):
            return
        is_blank: Any = is_missing[:, self._donors > 0].all(axis=1) & (not callable(self._index.metric))
        length = self._list_length(is_open.sum(axis=0))

        def queries(chosen: Array) -> Array:
            return np.where(is_missing[chosen], np.nan, rows[chosen])

        receivers = receivers[~is_blank[receivers]]
        for block in split(len(receivers), BLOCK_VALUES // (length + MOST_TIES + rows.shape[1]), 1):
            some = receivers[block]
            distances, nearest = self._listed(queries(some), length)
            for column in np.flatnonzero(is_open[some].any(axis=0)).tolist():
                lacking = np.flatnonzero(is_open[some, column])
                is_settled, means = self._among_listed(column, distances[lacking], nearest[lacking])
                rows[some[lacking[is_settled]], column] = means
                is_open[some[lacking[is_settled]], column] = False
        for column in np.flatnonzero(is_open.any(axis=0)).tolist():
            rows[is_blank, column] = self._mean(column)
            left = np.flatnonzero(is_open[:, column] & ~is_blank)
            for block in split(len(left), BLOCK_VALUES // rows.shape[1], 1):
                rows[left[block], column] = np.concatenate([*self._among_donors(column, queries(left[block]))])

    def _list_length(self, gaps: Array) -> int:
        """So many rows nearly always hold k donors."""
        share = max(np.average(self._donors, weights=gaps) / len(self._index), LEAST_DONOR_SHARE)
        return min(math.ceil((self._k + 2 * math.sqrt(self._k) + 2) / share), len(self._index))

    def _listed(self, queries: Array, length: int) -> tuple[Array, Array]:
        """The nearest rows, and those that tie with the last. Padding follows them, unless there are too many."""
        found = Nearest.empty(len(queries), length, ties=MOST_TIES)
        self._index._job(queries).fill(found)
        width = np.count_nonzero((found.rows != NO_ROW).any(axis=0)) + 1
        return found.distances[:, :width], found.rows[:, :width]

    def _places(self, column: int) -> int:
        return min(self._k, int(self._donors[column]))

    def _mean(self, column: int) -> float:
        return float(np.nanmean(self._stored[:, column], dtype=np.float64))

    def _means(self, column: int, ballots: list[Ballots]) -> Array:
        means = average(*next(weighed(ballots, self._rule)))
        is_silent = np.isnan(means)
        if is_silent.any():
            means[is_silent] = self._mean(column)
        return means

    def _among_listed(self, column: int, distances: Array, nearest: Array) -> tuple[Array, Array]:
        """Which queries' lists hold all their donors, and the means of those."""
        k = self._places(column)
        values = self._stored[nearest, column].astype(np.float64)
        is_donor = ~np.isnan(values) & (nearest != NO_ROW)
        has_place = is_donor & (is_donor.cumsum(axis=1) <= k)
        last = np.where(has_place, distances, -np.inf).max(axis=1)
        lists_all_ties = (last < distances[:, -1]) | (last == np.inf)
        is_settled = (has_place.sum(axis=1) == k) & lists_all_ties
        if not is_settled.any():
            return is_settled, np.empty(0)
        places = Neighbors.of_table(distances[has_place & is_settled[:, None]].reshape(-1, k))
        votes = is_donor & (distances <= last[:, None]) & is_settled[:, None]
        voters = Neighbors.of_lengths(votes.sum(axis=1)[is_settled], distances[votes])
        return is_settled, self._means(column, [Ballots(voters, [values[votes]], None, places)])

    def _among_donors(self, column: int, queries: Array) -> Iterator[Array]:
        values = self._stored[:, column].astype(np.float64)
        for poll in Voters(self._index, [values], in_use=~np.isnan(values)).nearest(queries, self._places(column)):
            yield self._means(column, poll.ballots)
