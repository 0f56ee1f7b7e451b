"""Estimating the Bayes error from labelled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_X_y
from threadpoolctl import threadpool_limits

from vicinal.bayes.blending import Blend, best_members, blend
from vicinal.bayes.decision import numbered_classes
from vicinal.bayes.panel import Split, models
from vicinal.estimators.groups import group_numbers, nearest_outside_group
from vicinal.index import Index
from vicinal.runtime.pointers import Array
from vicinal.runtime.threads import check_n_jobs, single_threaded_blas

FOLDS = 5
HEAT_FOLDS = 2  # every model is tried on these, and only the finalists on the rest
FINALISTS = 6
CONTEST_ROWS = 8_000  # the models compete on this many; the winners then learn from all
MOST_ROWS = 200_000
LEAST_GROUPS = 2 * FOLDS
FEW_ROWS, FEW_IN_A_CLASS = 300, 20
Z = 1.96


@dataclass(frozen=True, eq=False)
class BayesErrorEstimate:
    """What `estimate_bayes_error` found. Errors are shares of the rows, from 0 to 1.

    Attributes
    ----------
    estimate : float
    low, high : float
        An interval meant to hold the Bayes error 95% of the time. `high` says that this error can be reached, and
        assumes nothing about the classes. `estimate` and `low` assume that the models can learn what separates them.
    best_model : str
        The model, or blend of models, that predicted held-out rows best.
    held_out_error : float
        Its error on rows that it was not fitted to.
    nearest_neighbor_error : float
        The error of the nearest row outside a row's own group, on standardised columns.
    cover_hart : tuple of two floats
        The bounds that follow from that error if rows are unlimited. With many columns both are often too high.
    cautions : tuple of str
        Plain statements of why the estimate is not to be trusted. Empty if no reason was found.
    """

    estimate: float
    low: float
    high: float
    best_model: str
    held_out_error: float
    nearest_neighbor_error: float
    cover_hart: tuple[float, float]
    cautions: tuple[str, ...]

    @property
    def trusted(self) -> bool:
        """Whether there are no `cautions`."""
        return not self.cautions

    def __str__(self) -> str:
        lines = [
            f"Bayes error: about {self.estimate:.1%} (from {self.low:.1%} to {self.high:.1%})",
            f"Best held-out error: {self.held_out_error:.1%}, by {self.best_model}",
            f"Cover-Hart bounds: {self.cover_hart[0]:.1%} to {self.cover_hart[1]:.1%}",
        ]
        return "\n".join([*lines, *self.cautions])


def fold_numbers(labels: Array, groups: Array, random: np.random.Generator) -> Array:
    """Deal whole groups out to the folds, class by class and largest first, so that the folds are alike."""
    _, firsts, places, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    folds = np.empty(len(sizes), np.int64)
    folds[np.lexsort((random.random(len(sizes)), -sizes, labels[firsts]))] = np.arange(len(sizes)) % FOLDS
    return folds[places]


@dataclass
class _Rows:
    """Labelled rows in random order, so that any leading part is a fair sample."""

    X: Array
    labels: Array
    groups: Array
    folds: Array
    seed: int
    n_jobs: int | None

    def first(self, count: int) -> "_Rows":
        columns = self.X, self.labels, self.groups, self.folds
        return _Rows(*(column[:count] for column in columns), self.seed, self.n_jobs)  # type: ignore[call-arg]

    def held_out(self, members: list[tuple[str, str]], folds: range, classes: int, halved: bool = False) -> Array:
        """Each member's log posteriors for the rows of these folds, from the other folds or from half of them."""
        logs = np.zeros((len(members), len(self.X), classes))
        for fold in folds:
            apart = (self.folds - fold) % FOLDS
            training, queries = np.flatnonzero(apart > (FOLDS // 2 if halved else 0)), np.flatnonzero(apart == 0)
            if len(queries) and len(training):
                split = Split(self.X, self.labels, classes, training, queries, self.seed + fold, self.n_jobs)
                logs[:, queries] = [split.log_posteriors(*member) for member in members]
        return logs

    def standard_error(self, values: Array) -> float:
        """Of the mean of one value a row, when the rows of a group rise and fall together."""
        return float(np.linalg.norm(np.bincount(self.groups, values - values.mean())) / len(values))

    @property
    def worth(self) -> float:
        """How many independent rows these are worth, if the rows of each group say the same."""
        return float(len(self.groups) ** 2 / np.sum(np.bincount(self.groups) ** 2.0))


def _contest(rows: _Rows, classes: int) -> tuple[list[tuple[str, str]], Array]:
    """The members of the best blend, and their held-out log posteriors."""
    members = [(name, view) for name, model in models(None).items() for view in model.views]
    logs, seen = rows.held_out(members, range(HEAT_FOLDS), classes), rows.folds < HEAT_FOLDS
    likelihoods = [blend([own[seen]], rows.labels[seen]).log_likelihoods.sum() for own in logs]
    # Equal scores are one model under two names.
    finalists = np.unique(np.negative(likelihoods), return_index=True)[1][:FINALISTS]
    members = [members[place] for place in finalists]
    logs = logs[finalists] + rows.held_out(members, range(HEAT_FOLDS, FOLDS), classes)
    winners = best_members(list(logs), rows.labels, len(rows.X) / rows.worth)
    return [members[place] for place in winners], logs[winners]


def _wilson(error: float, count: float) -> tuple[float, float]:
    """An interval for a share of `count` trials, which has a width even at 0."""
    middle, reach = error + Z**2 / (2 * count), Z * np.sqrt(error * (1 - error) / count + (Z / (2 * count)) ** 2)
    return (middle - reach) / (1 + Z**2 / count), (middle + reach) / (1 + Z**2 / count)


def _smoothed_error(rows: _Rows, model: Blend) -> float:
    """The model's error by its own posteriors, as far as the count of its mistakes bears them out."""
    mistakes = model.posteriors.argmax(axis=1) != rows.labels
    slack = 1.5 * rows.standard_error(mistakes - model.risks)
    return float(np.clip(model.risks.mean(), mistakes.mean() - slack, mistakes.mean() + slack))


def _nearest_neighbor_error(rows: _Rows) -> float:
    index = Index(rows.X, "seuclidean", n_jobs=rows.n_jobs)
    return float(np.mean(rows.labels[nearest_outside_group(index, rows.groups, 1)[1][:, 0]] != rows.labels))


def _cautions(rows: _Rows, classes: Array, fall: float, is_falling: bool) -> tuple[str, ...]:
    distinct = len(np.unique(rows.groups))
    sizes = [len(np.unique(rows.groups[rows.labels == label])) for label in range(len(classes))]
    reasons = {
        f"there are only {distinct} independent rows or groups": distinct < FEW_ROWS,
        f"class {classes.tolist()[np.argmin(sizes)]!r} has only {min(sizes)} independent rows or groups": (
            min(sizes) < FEW_IN_A_CLASS
        ),
        f"the error is still falling as rows are added, by {100 * fall:.1f} points over the last doubling": is_falling,
    }
    return tuple(f"Do not trust the estimate: {reason}." for reason, applies in reasons.items() if applies)


def _read(X: Any, y: Any, groups: Any, random_state: Any, n_jobs: int | None) -> tuple[_Rows, Array]:
    check_n_jobs(n_jobs)
    X, y = check_X_y(X, y, dtype=np.float64)
    classes, labels = numbered_classes(y)
    groups, random = group_numbers(X, groups, True), np.random.default_rng(random_state)
    if groups.max() + 1 < LEAST_GROUPS:
        raise ValueError(
            f"The estimate needs at least {LEAST_GROUPS} distinct rows or groups to hold some out, "
            f"but there are only {groups.max() + 1}. Equal rows count as one, and join their groups"
        )
    order = random.permutation(len(X))[:MOST_ROWS]
    X, labels, groups = X[order], labels[order], groups[order]
    X /= np.where(X.any(axis=0), np.abs(X).max(axis=0), 1)  # so that no square overflows or vanishes
    return _Rows(X, labels, groups, fold_numbers(labels, groups, random), int(random.integers(2**31)), n_jobs), classes


def estimate_bayes_error(
    X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, random_state: Any = 0, *, n_jobs: int | None = None
) -> BayesErrorEstimate:
    """Estimate the least error rate that any classifier could have on these columns.

    A panel of models is cross-validated, and the best are blended. The estimate is the blend's held-out error, less
    what more rows would gain, which is judged from fitting it to half as many. Only the upper end of the interval is
    free of assumptions: no method can rule out a pattern that its models fail to find.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers, in any units. Of more than 200,000 rows, a random sample is used.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,), optional
        Rows of one group are held out together. Equal rows always are.
    random_state : int, numpy.random.Generator or None, default=0
    n_jobs : int, optional
        The most threads for neighbour searches. It does not change the result.

    Returns
    -------
    BayesErrorEstimate

    Examples
    --------
    >>> import numpy as np
    >>> from vicinal import estimate_bayes_error
    >>> y = np.arange(1000) % 2
    >>> X = np.random.default_rng(0).normal(size=(1000, 2)) + [[2, 0]] * y[:, None]
    >>> found = estimate_bayes_error(X, y)
    >>> found.low < 0.1587 < found.high
    True
    """
    rows, classes = _read(X, y, groups, random_state, n_jobs)
    count = len(classes)
    # The models are small: threads inside them cost more than they gain, and would change the last bits.
    with single_threaded_blas(), threadpool_limits(1, "openmp"):
        members, logs = _contest(rows.first(CONTEST_ROWS), count)
        if len(rows.X) > CONTEST_ROWS:
            logs = rows.held_out(members, range(FOLDS), count)
        best = blend(list(logs), rows.labels)
        halved = blend(list(rows.held_out(members, range(FOLDS), count, halved=True)), rows.labels)
    mistakes = best.posteriors.argmax(axis=1) != rows.labels
    held_out, error, spread = float(mistakes.mean()), _smoothed_error(rows, best), rows.standard_error(mistakes)
    trials = min(len(mistakes), held_out * (1 - held_out) / spread**2) if spread else rows.worth
    # If the excess over the Bayes error goes as 1/rows, what the last doubling gained is what remains to be gained.
    fall = max(0.0, float(halved.risks.mean() - best.risks.mean()))
    estimate = max(error - fall, error / 2)
    low = max(0.0, _wilson(estimate, trials)[0] - fall / 2)
    nearest, chance = _nearest_neighbor_error(rows), 1 - 1 / count
    return BayesErrorEstimate(
        estimate,
        float(low),
        float(max(estimate, _wilson(held_out, trials)[1])),
        " + ".join(f"{name} ({view})" for name, view in members),
        held_out,
        nearest,
        (min(nearest, chance * (1 - max(0, 1 - nearest / chance) ** 0.5)), nearest),
        _cautions(rows, classes, fall, fall > max(0.01, Z * rows.standard_error(halved.risks - best.risks))),
    )
