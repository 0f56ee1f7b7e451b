"""Cross-validating the panel of models, with whole groups held out, and picking the ones to blend."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vicinal.bayes.blending import best_members, blend
from vicinal.bayes.panel import Split, models
from vicinal.estimators.groups import deal_folds
from vicinal.runtime.pointers import Array

Member = tuple[str, str]  # the names of a model and of a view
FOLDS = 5
HEAT_FOLDS = 2  # every model is tried on these, and only the finalists on the rest
BEST_ALONE, BEST_PARTNERS = 4, 2
CONTEST_ROWS = 8_000  # the models compete on this many; the winners then learn from all


class Outcomes(NamedTuple):
    """How a blend did on each row when that was held out."""

    mistakes: Array
    risks: Array  # the chance of a mistake by the blend's own posteriors
    leaders_risks: Array  # the same for its leading member, uncalibrated
    evidence: Array  # the log likelihood of the row's label, less that under the classes' shares alone


@dataclass
class Rows:
    """Labelled rows in random order, so that any leading part is a fair sample, dealt out to folds."""

    X: Array
    labels: Array
    groups: Array
    classes: int
    random: np.random.Generator
    n_jobs: int | None

    def __post_init__(self) -> None:
        self.folds = deal_folds(self.groups, self.labels, FOLDS, self.random)

    def dealt_again(self, count: int | None = None) -> "Rows":
        return replace(self, X=self.X[:count], labels=self.labels[:count], groups=self.groups[:count])

    def held_out(self, members: list[Member], folds: range, halved: bool = False, quick: bool = False) -> Array:
        """Each member's log posteriors for the rows of these folds, from the other folds or from half of them."""
        panel, logs = models(self.n_jobs), np.zeros((len(members), len(self.X), self.classes))
        if halved:
            panel = {name: model._replace(most_rows=model.most_rows // 2) for name, model in panel.items()}
        for fold in folds:
            folds_later = (self.folds - fold) % FOLDS
            training, queries = folds_later > (FOLDS // 2 if halved else 0), folds_later == 0
            if training.any() and queries.any():
                seed = int(self.random.integers(2**31))
                split = Split(self.X[training], self.labels[training], self.X[queries], self.classes, seed)
                logs[:, queries] = [split.log_posteriors(panel[name], view, quick) for name, view in members]
        return logs

    def outcomes(self, members: list[Member], halved: bool = False) -> Outcomes:
        logs = self.held_out(members, range(FOLDS), halved)
        posteriors = blend(list(logs), self.labels).posteriors
        shares = np.bincount(self.labels) / len(self.labels)
        return Outcomes(
            mistakes=posteriors.argmax(axis=1) != self.labels,
            risks=1 - posteriors.max(axis=1),
            leaders_risks=-np.expm1(logs[0].max(axis=1)),
            evidence=np.log(posteriors[np.arange(len(posteriors)), self.labels] / shares[self.labels]),
        )

    def standard_error(self, values: Array) -> float:
        """Of the mean of one value a row, when the rows of a group rise and fall together."""
        return float(np.linalg.norm(np.bincount(self.groups, values - values.mean())) / len(values))

    @property
    def worth(self) -> float:
        """How many independent rows these are worth, if the rows of each group say the same."""
        return float(len(self.groups) ** 2 / np.sum(np.bincount(self.groups) ** 2.0))


def _finalists(logs: Array, labels: Array) -> list[int]:
    """The best models, which are often much alike, and the ones that add most to the leader."""

    def ranked(places: list[int], partners: list[Array]) -> list[int]:
        losses = [-blend([logs[place], *partners], labels).log_likelihood for place in places]
        return [places[at] for at in np.unique(losses, return_index=True)[1]]  # equal ones are one model

    alone = ranked(list(range(len(logs))), [])
    return alone[:BEST_ALONE] + ranked(alone[BEST_ALONE:], [logs[alone[0]]])[:BEST_PARTNERS]


def contest(all_rows: Rows) -> list[Member]:
    """The members of the blend that best predicts held-out rows."""
    rows = all_rows.dealt_again(CONTEST_ROWS)
    members = [(name, view) for name, model in models(None).items() for view in model.views]
    logs, seen = rows.held_out(members, range(HEAT_FOLDS), quick=True), rows.folds < HEAT_FOLDS
    finalists = _finalists(logs[:, seen], rows.labels[seen])
    members = [members[place] for place in finalists]
    logs = logs[finalists] + rows.held_out(members, range(HEAT_FOLDS, FOLDS), quick=True)
    return [members[place] for place in best_members(list(logs), rows.labels, len(rows.X) / rows.worth)]
