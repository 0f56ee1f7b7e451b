"""Which rows are held out, and which the models learn from: at random, or forward in time."""

from dataclasses import dataclass

import numpy as np

from vicinal.estimators.groups import deal_folds
from vicinal.runtime.arrays import Array
from vicinal.tables.features.training import Training
from vicinal.tables.reading.columns import Column, is_time
from vicinal.tables.reading.inference import counts_rows
from vicinal.tables.reading.names import names_a_step_in_time

FOLDS = 5
ALL_FOLDS_ROWS = 20_000  # beyond this, one fold alone measures accuracy to about a point
LEAST_ROWS = 10
FORECAST_STARTS = 0.6, 0.8  # as shares of the rows, in order of time
PERIODS = 20  # the errors of a forecast rise and fall together, so a period counts as one group


@dataclass(frozen=True)
class Splits:
    pairs: list[tuple[Array, Array]]  # the rows to learn from, and those to predict
    clusters: Array  # for each row of the table: rows that share one do not err independently

    @property
    def held_out(self) -> Array:
        return np.concatenate([test for _, test in self.pairs])


def _is_large(training: Training) -> bool:
    return len(training.y) > ALL_FOLDS_ROWS and training.groups.max() > ALL_FOLDS_ROWS / 10


def _folds(training: Training, count: int, seed: int) -> Array:
    strata = training.y if training.classes else np.zeros(len(training.y))
    return deal_folds(training.groups, strata, count, np.random.default_rng(seed))


def random_splits(training: Training, seed: int) -> Splits:
    group_count = int(training.groups.max()) + 1
    if len(training.y) < LEAST_ROWS or group_count < 3:
        raise ValueError(
            f"{training.source}: an evaluation needs at least {LEAST_ROWS} rows in 3 unrelated groups, "
            f"but there are {len(training.y)} in {group_count}"
        )
    folds = _folds(training, FOLDS, seed)
    pairs = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    return Splits(pairs[:1] if _is_large(training) else pairs, training.groups)


def find_time(training: Training) -> tuple[Column, Array] | None:
    """The feature that says most finely when each row was recorded, and its values."""
    candidates = []
    for column, values in training.feature_values():
        known = training.as_written(values)
        known = known[~np.isnan(known)]
        if column.kind == "category" or 2 * len(known) <= len(values):
            continue
        is_step = names_a_step_in_time(column.name) and counts_rows(known) and len(np.unique(known)) == len(known)
        if is_step or is_time(column, known.min(), known.max()):
            candidates.append((column, values))
    return max(candidates, key=lambda each: len(np.unique(each[1])), default=None)


def forward_splits(training: Training, times: Array, seed: int) -> Splits | None:
    """Each of the last periods is predicted from all before it. None if that leaves too few rows on either side."""
    ordered = np.sort(times[~np.isnan(times)])
    distinct = np.unique(ordered)
    if len(distinct) < 2:
        return None
    starts = np.unique(np.maximum(np.quantile(ordered, FORECAST_STARTS, method="higher"), distinct[1]))
    groups = training.groups
    folds = _folds(training, 2, seed)
    pairs: list[tuple[Array, Array]] = []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        is_earlier = times < start
        is_test = (times >= start) & (times < stop)
        # Of the groups that lie on both sides, half are learned from and half are predicted.
        is_shared = np.isin(groups, np.intersect1d(groups[is_earlier], groups[is_test]))
        is_shown = folds == len(pairs) % 2
        train = np.flatnonzero(is_earlier & (is_shown | ~is_shared))
        test = np.flatnonzero(is_test & ~(is_shown & is_shared))
        if len(np.unique(groups[train])) > 1 and len(test):
            pairs.append((train, test))
    if sum(len(test) for _, test in pairs) < LEAST_ROWS / 2:
        return None
    pairs = pairs[-1:] if _is_large(training) else pairs
    later = distinct[distinct >= times[pairs[0][1]].min()]
    periods = np.searchsorted(later, times) * PERIODS // len(later)
    return Splits(pairs, periods if len(later) >= PERIODS else groups)
