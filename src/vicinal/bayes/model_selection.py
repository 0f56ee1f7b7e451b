"""Cross-validating the candidate models, with whole groups held out, and selecting the ones to blend."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vicinal.bayes.blending import best_members, blend
from vicinal.bayes.candidate_models import Split, candidate_models
from vicinal.estimators.groups import deal_folds
from vicinal.estimators.scoring import GroupedMean
from vicinal.runtime.arrays import Array

Candidate = tuple[str, str]  # the names of a model and of a feature set
FOLDS = 5
SCREENING_FOLDS = 2  # every candidate is tried on these, and only the shortlist on the rest
BEST_ALONE = 4
BEST_PARTNERS = 2
SELECTION_ROWS = 8_000  # candidates are compared on this many; those selected then learn from all


class Outcomes(NamedTuple):
    """How a blend did on each row when that was held out."""

    mistakes: Array
    risks: Array  # the chance of a mistake by the blend's own posteriors
    best_member_risks: Array  # the same for its best member, uncalibrated
    evidence: Array  # the log likelihood of the row's label, less that under the classes' shares alone


@dataclass
class Rows:
    """Labelled rows in random order, so that any leading part is a fair sample, split into folds."""

    X: Array
    labels: Array
    groups: Array
    classes: int
    random: np.random.Generator
    n_jobs: int | None

    def __post_init__(self) -> None:
        self.folds = deal_folds(self.groups, self.labels, FOLDS, self.random)

    def with_new_folds(self, count: int | None = None) -> Rows:
        return replace(self, X=self.X[:count], labels=self.labels[:count], groups=self.groups[:count])

    def held_out(self, candidates: list[Candidate], folds: range, halved: bool = False, quick: bool = False) -> Array:
        """Each candidate's log posteriors for the rows of these folds, from the other folds or from half of them.

        With many classes they are the largest thing held, hence single precision.
        """
        models = candidate_models(self.n_jobs)
        if halved:
            models = {name: model._replace(most_rows=model.most_rows // 2) for name, model in models.items()}
        unused_folds = FOLDS // 2 if halved else 0
        wanted = np.isin(self.folds, folds)
        logs = np.zeros((len(candidates), wanted.sum(), self.classes), np.float32)
        for fold in folds:
            folds_later = (self.folds - fold) % FOLDS
            training = folds_later > unused_folds
            queries = folds_later == 0
            if not (training.any() and queries.any()):
                continue
            seed = int(self.random.integers(2**31))
            split = Split(self.X[training], self.labels[training], self.X[queries], self.classes, seed)
            for place, (name, feature_set) in enumerate(candidates):
                logs[place, queries[wanted]] = split.log_posteriors(models[name], feature_set, quick)
        return logs

    def outcomes(self, members: list[Candidate], halved: bool = False) -> Outcomes:
        logs = self.held_out(members, range(FOLDS), halved)
        posteriors = blend(list(logs), self.labels).posteriors
        own_posteriors = posteriors[np.arange(len(posteriors)), self.labels]
        shares = np.bincount(self.labels) / len(self.labels)
        return Outcomes(
            mistakes=posteriors.argmax(axis=1) != self.labels,
            risks=1 - posteriors.max(axis=1),
            best_member_risks=-np.expm1(logs[0].max(axis=1), dtype=np.float64),
            evidence=np.log(own_posteriors / shares[self.labels]),
        )

    def standard_error(self, values: Array) -> float:
        """Of the mean of one value a row."""
        return GroupedMean(self.groups).with_error(values)[1]

    @property
    def effective_size(self) -> float:
        """How many independent rows these are worth, if the rows of each group say the same."""
        return float(len(self.groups) ** 2 / np.sum(np.bincount(self.groups) ** 2.0))


def _shortlist(logs: Array, labels: Array) -> list[int]:
    """The best candidates, which are often much alike, and the ones that add most to the very best."""

    def ranked(places: list[int], partners: list[Array]) -> list[int]:
        losses = [-blend([logs[place], *partners], labels).log_likelihood for place in places]
        order = np.unique(losses, return_index=True)[1]  # candidates of equal loss are one model
        return [places[at] for at in order]

    alone = ranked(list(range(len(logs))), [])
    as_partners = ranked(alone[BEST_ALONE:], [logs[alone[0]]])
    return alone[:BEST_ALONE] + as_partners[:BEST_PARTNERS]


def select_models(all_rows: Rows) -> list[Candidate]:
    """The members of the blend that best predicts held-out rows."""
    rows = all_rows.with_new_folds(SELECTION_ROWS)
    models = candidate_models(None)
    candidates = [(name, feature_set) for name, model in models.items() for feature_set in model.feature_sets]
    screening_logs = rows.held_out(candidates, range(SCREENING_FOLDS), quick=True)
    screened = rows.folds < SCREENING_FOLDS
    places = _shortlist(screening_logs, rows.labels[screened])
    shortlist = [candidates[place] for place in places]
    logs = np.empty((len(shortlist), len(rows.X), rows.classes), np.float32)
    logs[:, screened] = screening_logs[places]
    del screening_logs
    logs[:, ~screened] = rows.held_out(shortlist, range(SCREENING_FOLDS, FOLDS), quick=True)
    repeats = len(rows.X) / rows.effective_size
    return [shortlist[place] for place in best_members(list(logs), rows.labels, repeats)]
