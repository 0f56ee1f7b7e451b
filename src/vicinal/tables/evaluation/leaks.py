"""Columns that give the target away: one that determines it, a sum that does, or a number that names individuals."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from vicinal.estimators.scoring import magnitudes
from vicinal.runtime.arrays import Array
from vicinal.tables.features.training import Training
from vicinal.tables.reading.columns import Column
from vicinal.tables.reading.inference import counts_rows

# A column determines the target if it leaves at most this share of what guessing gets wrong.
LEFT_OF_CLASSES = 0.12
LEFT_OF_RANKS = 0.02
LEFT_OF_CLASSES_BY_A_SUM = 0.01
LEFT_OF_VARIANCE_BY_A_SUM = 0.001
LEAST_EVIDENCE = 15  # mistakes to be expected by chance. With fewer, one of many columns could be lucky
MOST_COLUMNS = 5  # if more than this each determine the target, the table is simply easy
MOST_TERMS = 6
SUM_ROWS = 5000
SUM_COLUMNS = 200
LEAST_INDIVIDUALS = 10


@dataclass(frozen=True)
class Suspicion:
    kind: str  # "column", "sum" or "ID"
    columns: list[str]
    unexplained: float  # the share of the target that they leave open
    individuals: Array | None = None  # for an ID, each row's

    def in_words(self, target: str) -> tuple[str, str]:
        """The finding, as the start of a sentence that gives the score without the columns, and the advice."""
        names = ", ".join(map(repr, self.columns))
        if self.kind == "ID":
            finding = f"{names} acts as an ID: rows that share it are alike in {target!r}. For new values of it"
            return finding, "If new rows will have new values, give it as --groups."
        advice = "Leave out with --ignore what will not be known when you predict."
        if len(self.columns) == 1:
            return f"{names} alone all but determines {target!r}. Without it", advice
        subject = "A sum of" if self.kind == "sum" else "Each of"
        return f"{subject} {names} all but determines {target!r}. Without them", advice


class Disagreement(NamedTuple):
    """How much the targets of rows that are next to each other in one column differ, as a share of chance."""

    overall: float
    equal_values: float
    next_values: float


class _Neighbours:
    """Judges one column at a time by its nearest neighbours, which are the next rows once it is sorted."""

    def __init__(self, training: Training) -> None:
        random = np.random.default_rng(0)
        self.class_count = len(training.classes or [])
        self.y = training.y if self.class_count else rankdata(training.y)
        self.groups = random.permutation(training.groups.max() + 1)[training.groups]
        self.order = np.lexsort((random.random(len(self.y)), self.groups))

    def disagreement(self, values: Array) -> Disagreement:
        values = np.where(np.isnan(values), np.inf, values)  # that a value is missing can give the target away too
        rows = self.order[np.argsort(values[self.order], kind="stable")]
        is_equal = values[rows[1:]] == values[rows[:-1]]
        is_related = self.groups[rows[1:]] == self.groups[rows[:-1]]
        rows = rows[np.r_[True, ~(is_equal & is_related)]]
        is_equal = values[rows[1:]] == values[rows[:-1]]
        is_fair = self.groups[rows[1:]] != self.groups[rows[:-1]]
        y = self.y[rows]
        if self.class_count:
            losses = y[1:] != y[:-1]
            chance = 1 - np.sum((np.bincount(y) / len(y)) ** 2)
        else:
            losses = np.diff(y) ** 2
            chance = 2 * y.var()

        def share(pairs: Array, excused: int = 0) -> float:
            expected = chance * pairs.sum()
            has_evidence = expected >= LEAST_EVIDENCE if self.class_count else pairs.sum() >= 2 * LEAST_EVIDENCE
            return max(losses[pairs].sum() - excused, 0) / expected if has_evidence and expected else np.nan

        # Where a value repeats, it can be looked up, whatever target the next value has.
        is_repeated = np.r_[is_equal, False] | np.r_[False, is_equal]
        is_step = ~is_equal & is_repeated[1:] & is_repeated[:-1]
        borders = min(max(self.class_count - 1, 0), int((~is_equal & ~is_step).sum()))
        return Disagreement(
            overall=share(is_fair & ~is_step, borders),
            equal_values=share(is_fair & is_equal),
            next_values=losses[~is_equal].mean() / chance if chance and not is_equal.all() else np.nan,
        )


def _individuals(training: Training, column: Column, values: Array, found: Disagreement, limit: float) -> Array | None:
    """Each row's individual, if equal values say much about the target and the values' order says little."""
    if column.kind not in ("number", "category") or np.isnan(values).mean() > 0.1 or (values % 1 > 0).any():
        return None
    distinct, individuals, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < LEAST_INDIVIDUALS or np.median(sizes) < 2 or sizes.max() > len(values) / 5:
        return None
    determines = found.overall <= limit
    is_unordered = found.next_values > 0.7 and found.equal_values < found.next_values - 0.4
    # Individuals may have been numbered class by class. Unlike a score, each then has a like run of rows.
    changes = np.count_nonzero(np.diff(training.as_written(individuals)))
    has_runs = changes < len(distinct) and sizes.std() < sizes.mean() / 2
    if column.kind == "category":
        return individuals if determines else None
    is_numbering = np.ptp(distinct[~np.isnan(distinct)]) < 5 * len(distinct)
    return individuals if (determines and (is_unordered or has_runs)) or (is_unordered and is_numbering) else None


def _fit(X: Array, target: Array) -> tuple[Array, float]:
    """The weights of centred columns, and the share of the target's variance that they leave."""
    centred = X - X.mean(axis=0)
    deviations = target - target.mean()
    weights = np.linalg.lstsq(centred, deviations)[0]
    return weights, np.sum((deviations - centred @ weights) ** 2) / (np.sum(deviations**2) or np.nan)


def _candidate_sums(matrix: Array, target: Array) -> Iterator[tuple[Array, Array]]:
    """The two, three and more columns that weigh most in a linear fit, with their signs."""
    filled = np.where(np.isnan(matrix), np.nanmedian(matrix, axis=0), matrix) / magnitudes(np.nan_to_num(matrix))
    standard = (filled - filled.mean(axis=0)) / np.where(filled.std(axis=0) > 0, filled.std(axis=0), 1)
    related = np.argsort(-np.abs(target @ standard), kind="stable")[: min(len(target) // 2, SUM_COLUMNS)]
    weights, _ = _fit(standard[:, related], target)
    heaviest = np.argsort(-np.abs(weights), kind="stable")
    for count in range(2, min(MOST_TERMS, len(related)) + 1):
        yield related[heaviest[:count]], np.sign(weights[heaviest[:count]])


def _find_sum(training: Training, numbers: dict[str, Array], neighbours: _Neighbours) -> Suspicion | None:
    """Any weighted sum may equal a number. Classes need a plain one, as a weighted sum separates many easy tables."""
    sample = neighbours.order[:SUM_ROWS]
    names = [name for name, values in numbers.items() if not np.isnan(values[sample]).all()]
    if len(names) < 2:
        return None
    matrix = np.column_stack([numbers[name][sample] for name in names])
    y = training.y[sample]
    targets = [y / magnitudes(y)]
    if training.classes:
        largest = np.argsort(-np.bincount(y), kind="stable")[:5]
        targets = [(y == label).astype(float) for label in largest]
    for target in targets:
        for terms, signs in _candidate_sums(matrix, target):
            columns = [names[term] for term in terms]
            is_complete = ~np.isnan(matrix[:, terms]).any(axis=1)
            if training.classes:
                sums = np.column_stack([numbers[name] for name in columns]) @ signs
                unexplained = neighbours.disagreement(sums).overall
            elif is_complete.sum() >= max(2 * LEAST_EVIDENCE, len(y) / 2):
                complete = matrix[is_complete][:, terms]
                _, unexplained = _fit(complete / magnitudes(complete), target[is_complete])
            else:
                continue
            if unexplained <= (LEFT_OF_CLASSES_BY_A_SUM if training.classes else LEFT_OF_VARIANCE_BY_A_SUM):
                return Suspicion("sum", sorted(columns), unexplained)
    return None


def _are_traits(training: Training, names: Collection[str], suspected_id: Suspicion) -> bool:
    """Whether each individual has one value in these columns, so that they tell no more than its ID."""
    assert suspected_id.individuals is not None
    firsts = np.unique(suspected_id.individuals, return_index=True)[1][suspected_id.individuals]
    columns = (values for column, values in training.feature_values() if column.name in names)
    return all(np.array_equal(values, values[firsts], equal_nan=True) for values in columns)


def suspect_leak(training: Training, time: tuple[Column, Array] | None) -> Suspicion | None:
    """The columns to try the models without. Only that shows whether the rest of the table says as much."""
    neighbours = _Neighbours(training)
    limit = LEFT_OF_CLASSES if training.classes else LEFT_OF_RANKS
    if time:  # along a smooth series, whatever has a trend seems to determine the target
        limit = np.fmin(limit, neighbours.disagreement(time[1]).overall / 2)
    determining = {}
    ids = []
    numbers = {}
    for column, values in training.feature_values():
        if column.kind == "number":
            numbers[column.name] = values
        found = neighbours.disagreement(values)
        if (time and column.name == time[0].name) or not (found.overall <= limit or found.equal_values < 0.6):
            continue
        written = training.as_written(values)
        if not training.classes and counts_rows(written[~np.isnan(written)]):  # steps that were chosen, not observed
            continue
        individuals = _individuals(training, column, values, found, limit)
        if individuals is not None:
            ids.append(Suspicion("ID", [column.name], found.equal_values, individuals))
        if found.overall <= limit:
            determining[column.name] = found.overall
    closest_id = min(ids, key=lambda each: each.unexplained, default=None)
    if closest_id and closest_id.columns[0] in determining and _are_traits(training, determining, closest_id):
        return closest_id
    if determining:
        is_easy = len(determining) > MOST_COLUMNS
        return None if is_easy else Suspicion("column", list(determining), min(determining.values()))
    return _find_sum(training, numbers, neighbours) or closest_id
