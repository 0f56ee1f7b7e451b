"""What `evaluate` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vicinal.bayes.estimate import BayesErrorEstimate
from vicinal.runtime.arrays import Array
from vicinal.tables.evaluation.comparison import Result
from vicinal.tables.evaluation.scores import Interval
from vicinal.tables.evaluation.suspects import Suspect
from vicinal.tables.models.tuning import Choice
from vicinal.tables.reading.columns import Column


@dataclass(frozen=True)
class Forecast:
    """Says that the scores are those of later rows, predicted from earlier ones.

    Attributes
    ----------
    column : str
        The one that orders the rows.
    start : str
        Its value in the earliest held-out row.
    random_score : Interval
        The best score under random folds.
    """

    column: str
    start: str
    random_score: Interval


@dataclass(frozen=True)
class Leak:
    """Columns that may not be known, or not mean the same, when a prediction is needed.

    Attributes
    ----------
    kind : {"column", "sum", "ID"}
        Each column all but determines the target, or their sum does, or the column names individuals.
    columns : list of str
    score_without : Interval
        The best score without them. For an ID, it is that on new individuals.
    summary : str
        The same, in a sentence.
    """

    kind: str
    columns: list[str]
    score_without: Interval
    summary: str


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes
    ----------
    source, target : str
    rows, held_out : int
        How many rows have a target, and how many of them were predicted by models that had not seen them.
    classes : dict or None
        The number of rows of each class. None for a numeric target.
    columns : list of Column
        What was done to each.
    notes : list of str
    choice : Choice
        The `k`, `metric` and `weights` that `fit_table` would choose for k-NN.
    models : dict of Result
        By the names that `fit_table` takes.
    measure : {"accuracy", "cost", "rmse"}
        The score that decides between them.
    best : str
        The model with the best held-out score.
    forecast : Forecast or None
        None if the folds were random.
    leak : Leak or None
    confusion : ndarray or None
        Of the best model: a row for each true class, and a column for each predicted one.
    bayes_error : BayesErrorEstimate or None
        None for a numeric target, or for a reason that is in the notes.
    suspects : list of Suspect
        Rows that are probably mislabelled.
    importances : dict of float
        Each used column's share in the learned model's predictions, the greatest first.
    features, learned_space, targets, truth : ndarray
        The scaled rows, the same in the learned model's space, their targets, and the targets of the held-out rows.
    """

    source: str
    target: str
    rows: int
    held_out: int
    classes: dict[str, int] | None
    columns: list[Column] = field(repr=False)
    notes: list[str]
    choice: Choice = field(repr=False)
    models: dict[str, Result] = field(repr=False)
    measure: str
    best: str
    forecast: Forecast | None = field(repr=False)
    leak: Leak | None = field(repr=False)
    confusion: Array | None = field(repr=False)
    bayes_error: BayesErrorEstimate | None = field(repr=False)
    suspects: list[Suspect] = field(repr=False)
    importances: dict[str, float] = field(repr=False)
    features: Array = field(repr=False)
    learned_space: Array = field(repr=False)
    targets: Array = field(repr=False)
    truth: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""

        def plain(intervals: dict[str, Interval]) -> dict[str, Any]:
            return {name: asdict(interval) for name, interval in intervals.items()}

        as_they_are = "target", "rows", "held_out", "classes", "notes", "measure", "best", "importances"
        return {
            **{name: getattr(self, name) for name in as_they_are},
            "columns": [
                {"name": each.name, "kind": each.kind, "used": each.used, "note": each.note} for each in self.columns
            ],
            "choice": {name: getattr(self.choice, name) for name in ("k", "metric", "weights")},
            "models": {
                name: plain(result.scores) | ({"recall": plain(result.recall)} if self.classes else {})
                for name, result in self.models.items()
            },
            "forecast": self.forecast and asdict(self.forecast),
            "leak": self.leak and asdict(self.leak),
            "confusion": None if self.confusion is None else self.confusion.tolist(),
            "bayes_error": self.bayes_error and asdict(self.bayes_error),
            "suspects": list(map(asdict, self.suspects)),
        }
