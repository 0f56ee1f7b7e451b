"""Estimating the Bayes error from labelled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_X_y
from threadpoolctl import threadpool_limits

from vicinal.bayes.decision import rival_classes
from vicinal.bayes.model_selection import FOLDS, SELECTION_ROWS, Candidate, Outcomes, Rows, select_models
from vicinal.estimators.ballots import weighed
from vicinal.estimators.groups import canonical_order, group_numbers
from vicinal.estimators.voters import Voters
from vicinal.estimators.votes import average
from vicinal.index import Index
from vicinal.index.validation import unwrapped
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import check_n_jobs, single_threaded_blas

MOST_REPEATS = 3
REPEATED_ROWS = 8_000  # smaller tables are cross-validated several times
LEAST_REPEATED_ROWS = 1_000  # with fewer, the luck of the sample swamps that of the folds
FALLS_TO_COME = 1.2  # it would be 1 if the excess error went as 1/rows; flexible models learn more slowly
STEEP_FALL = 0.01
LEAST_EVIDENCE = 8.0  # in log likelihood: the winning blend gains up to about 4 on labels that are pure noise
WIDEST_GAP = 1e9  # between a column's values, in units of their spread: centring then leaves seven digits
ROWS_PER_CELL = 10
MOST_ROWS = 200_000
MOST_POSTERIORS = 10**7  # rows × classes
BYTES_A_POSTERIOR = 150  # for all the candidates' answers, or for a blend and its workspace
LEAST_GROUPS = 2 * FOLDS
FEW_ROWS = 300
FEW_IN_A_CLASS = 20
Z = 1.96
Z_OF_THE_WINNER = 2.3  # the best of many models has had some luck with these rows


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


def _wilson(error: float, count: float, z: float) -> tuple[float, float]:
    """An interval for a share of `count` trials, which has a width even at 0."""
    middle = error + z**2 / (2 * count)
    reach = z * np.sqrt(error * (1 - error) / count + (z / (2 * count)) ** 2)
    return (middle - reach) / (1 + z**2 / count), (middle + reach) / (1 + z**2 / count)


def _cross_validated(rows: Rows, members: list[Candidate]) -> tuple[Outcomes, Array]:
    """The blend's outcomes, and how much each row's risk fell over the last doubling of the training rows."""
    repeats = np.clip(REPEATED_ROWS // (len(rows.X) * len(members)), 1, MOST_REPEATS)
    if len(rows.X) < LEAST_REPEATED_ROWS:
        repeats = 1
    # Fresh folds, so that luck in those that selected the members does not flatter them.
    splits = [rows.with_new_folds() for _ in range(repeats)]
    outcomes = Outcomes(*np.mean([split.outcomes(members) for split in splits], axis=0))
    halved_risks = np.mean([split.outcomes(members, halved=True).risks for split in splits], axis=0)
    return outcomes, halved_risks - outcomes.risks


def _extrapolated(rows: Rows, outcomes: Outcomes, fall: float) -> float:
    """The error that the blend would have with unlimited rows, given its `fall` over their last doubling."""
    mistakes = outcomes.mistakes
    risks = outcomes.risks
    best_member_risk = float(outcomes.best_member_risks.mean())
    # Its own risks are less noisy than its mistakes, and are believed as far as the mistakes bear them out.
    slack = Z * rows.standard_error(mistakes - risks)
    error = float(np.clip(risks.mean(), mistakes.mean() - slack, mistakes.mean() + slack))
    estimate = max(error - FALLS_TO_COME * fall, error / 2)
    # A model of the right form knows its limit without calibration. If it agrees, it is a second measurement.
    agrees = abs(best_member_risk - estimate) < Z * rows.standard_error(mistakes)
    return (estimate + best_member_risk) / 2 if agrees else estimate


def _nearest_neighbor_error(rows: Rows) -> float:
    index = Index(rows.X, "seuclidean", n_jobs=rows.n_jobs)
    mistakes = 0.0
    for poll in Voters(index, [rows.labels]).nearest(None, 1, rows.groups):
        found, weights, labels = next(weighed(poll.ballots, "uniform"))
        is_wrong = labels != rows.labels[poll.queries].repeat(found.lengths)
        mistakes += average(found, weights, is_wrong.astype(np.float64)).sum()
    return mistakes / len(rows.labels)


def _cover_hart(nearest: float, classes: int) -> tuple[float, float]:
    chance = 1 - 1 / classes
    return min(nearest, chance * (1 - max(0, 1 - nearest / chance) ** 0.5)), nearest


def _cautions(rows: Rows, classes: Array, evidence: Array, gains: Array) -> tuple[str, ...]:
    distinct = len(np.unique(rows.groups))
    fall = gains.mean()
    is_falling = fall > max(STEEP_FALL, Z * rows.standard_error(gains))
    sizes = [len(np.unique(rows.groups[rows.labels == label])) for label in range(len(classes))]
    reasons = {
        f"there are only {distinct} independent rows or groups": distinct < FEW_ROWS,
        f"class {classes.tolist()[np.argmin(sizes)]!r} has only {min(sizes)} independent rows or groups": (
            min(sizes) < FEW_IN_A_CLASS
        ),
        f"the error is still falling as rows are added, by {100 * fall:.1f} points over the last doubling": is_falling,
        "no model found a clear link between the columns and the classes, and a pattern that all miss looks the same": (
            evidence.mean() * rows.effective_size < LEAST_EVIDENCE
        ),
    }
    return tuple(f"Do not trust the estimate: {reason}." for reason, applies in reasons.items() if applies)


def _repeats_are_chance(X: Array, labels: Array, random: np.random.Generator) -> bool:
    """Whether equal rows are separate observations of a few coarse columns, rather than copies.

    Holding them out together would then ask for cases never seen, while a real classifier would have seen them all.
    """
    cells = group_numbers(X, None, True)
    firsts = np.unique(cells, return_index=True)[1][cells]
    if np.isin(firsts, firsts[labels != labels[firsts]]).mean() < 0.05:  # copies agree on their label
        return False
    return bool(group_numbers(random.permuted(X, axis=0), None, True).max() < len(X) / ROWS_PER_CELL)


def _close_gaps(column: Array) -> None:
    """Move far values, such as a 1e20 that stands for "missing", nearer. Order is kept, and so the Bayes error is."""
    values = np.unique(column)
    if len(values) < 3:
        return
    middle = (len(values) - 1) // 2
    with np.errstate(over="ignore"):
        gaps = np.diff(values)
        widest = WIDEST_GAP * np.sort(np.abs(values - values[middle]))[middle]
    if gaps.max() > widest:
        column[:] = np.append(0, np.minimum(gaps, widest).cumsum())[np.searchsorted(values, column)]


def _read(X: Any, y: Any, groups: Any, random_state: Any, n_jobs: int | None) -> tuple[Rows, Array]:
    check_n_jobs(n_jobs)
    X, y = check_X_y(unwrapped(X, "X"), unwrapped(y, "y"), dtype=np.float64)
    classes, labels = rival_classes(y)
    random = np.random.default_rng(random_state)
    given_groups = None if groups is None else group_numbers(X, groups, False)
    by_value = canonical_order(X, labels, given_groups)  # so that the order of the rows decides nothing
    X = X[by_value]
    labels = labels[by_value]
    groups = None if given_groups is None else given_groups[by_value]
    groups = group_numbers(X, groups, not _repeats_are_chance(X, labels, random))
    if groups.max() + 1 < LEAST_GROUPS:
        raise ValueError(
            f"The estimate needs at least {LEAST_GROUPS} distinct rows or groups to hold some out, "
            f"but there are only {groups.max() + 1}. Equal rows count as one, and join their groups"
        )
    most_rows = np.clip(MOST_POSTERIORS // len(classes), SELECTION_ROWS, MOST_ROWS)
    order = random.permutation(len(X))[:most_rows]
    posteriors = len(order) * len(classes)
    advice = f"y has {len(classes):,} classes: merge the rare ones"
    require_memory(BYTES_A_POSTERIOR * posteriors, "posteriors", posteriors, advice)
    X = X[order]
    labels = labels[order]
    groups = groups[order]
    for column in X.T:
        _close_gaps(column)
    X /= np.where(X.any(axis=0), np.abs(X).max(axis=0), 1)  # so that no square overflows or vanishes
    return Rows(X, labels, groups, len(classes), random, n_jobs), classes


def estimate_bayes_error(
    X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, random_state: Any = 0, *, n_jobs: int | None = None
) -> BayesErrorEstimate:
    """Estimate the least error rate that any classifier could have on these columns.

    Many models are cross-validated, and the best are blended. The estimate is the blend's held-out error, less
    what more rows would gain, which is judged from fitting it to half as many. Only the upper end of the interval is
    free of assumptions: no method can rule out a pattern that its models fail to find.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite numbers, in any units. Of more than 200,000 rows, or ten million rows × classes, a random sample is used.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,), optional
        Rows of one group are held out together. So are equal rows, unless the columns are so coarse that chance
        explains them: their labels differ, and with each column shuffled there are still ten rows to a distinct one.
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
    # The models are small: threads inside them cost more than they gain, and would change the last bits.
    with single_threaded_blas(), threadpool_limits(1, "openmp"):
        members = select_models(rows)
        outcomes, gains = _cross_validated(rows, members)
    held_out = float(outcomes.mistakes.mean())
    spread = rows.standard_error(outcomes.mistakes)
    trials = min(len(rows.X), held_out * (1 - held_out) / spread**2) if spread else rows.effective_size
    fall = max(0.0, float(gains.mean()))
    estimate = _extrapolated(rows, outcomes, fall)
    nearest = _nearest_neighbor_error(rows)
    return BayesErrorEstimate(
        estimate=estimate,
        low=float(max(0, _wilson(estimate, trials, Z)[0] - fall / 8)),
        high=float(max(estimate, _wilson(held_out, trials, Z_OF_THE_WINNER)[1])),
        best_model=" + ".join(f"{name} ({feature_set})" for name, feature_set in members),
        held_out_error=held_out,
        nearest_neighbor_error=nearest,
        cover_hart=_cover_hart(nearest, len(classes)),
        cautions=_cautions(rows, classes, outcomes.evidence, gains),
    )
