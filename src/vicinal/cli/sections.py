"""An evaluation in words and rows, the same for the terminal and the report."""

import math
from dataclasses import dataclass, field

from vicinal.tables.evaluation.evaluate import Evaluation
from vicinal.tables.evaluation.scores import Interval
from vicinal.tables.reading.columns import Column

MODEL_NAMES = {
    "baseline": "Baseline",
    "knn": "k-NN",
    "gaussian": "Gaussian, full covariance",
    "gaussian-shared": "Gaussian, shared covariance",
    "gaussian-diagonal": "Gaussian, diagonal covariance",
    "linear": "Linear regression",
}
SCORE_NAMES = {"accuracy": "accuracy", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


@dataclass
class Section:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def _number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _score(name: str, score: Interval) -> str:
    values = score.value, score.low, score.high
    if name in ("accuracy", "recall"):
        return "{:.1f}% ({:.1f} to {:.1f})".format(*(100 * value for value in values))
    if name == "r2":
        return "{:.3f} ({:.3f} to {:.3f})".format(*values)
    return "{} ({} to {})".format(*map(_number, values))


def _first_rows(section: Section, most: float) -> Section:
    if len(section.rows) > most:
        section.remarks.append(f"And {len(section.rows) - most:,} more: --json gives them all.")
        del section.rows[int(most) :]
    return section


def _treatment(column: Column) -> str:
    if not column.used:
        action = f"left out: {column.kind}"
    else:
        action = "category" if column.kind == "category" else f"{column.kind}, scaled"
    return f"{action}; {column.note}" if column.note else action


def columns_section(columns: list[Column], notes: list[str]) -> Section:
    """Columns that were treated alike share a row."""
    alike: dict[str, list[str]] = {}
    for column in sorted(columns, key=lambda column: not column.used):
        alike.setdefault(_treatment(column), []).append(column.name)
    rows = [[", ".join(names), treatment] for treatment, names in alike.items()]
    return Section("Columns", ["column", "what was done"], rows, list(notes))


def verdict(evaluation: Evaluation) -> str:
    measure = "accuracy" if evaluation.classes else "rmse"
    best, baseline = (evaluation.models[name].scores[measure] for name in (evaluation.best, "baseline"))
    trivial = "always naming the commonest class" if evaluation.classes else "always predicting the mean"
    if evaluation.best == "baseline":
        return f"No model beats {trivial}, which has {SCORE_NAMES[measure]} {_score(measure, baseline)}."
    clear = best.low > baseline.value if evaluation.classes else best.high < baseline.value
    against = f"{baseline.value:.1%}" if evaluation.classes else _number(baseline.value)
    return (
        f"Best: {MODEL_NAMES[evaluation.best]}, with {SCORE_NAMES[measure]} {_score(measure, best)}, "
        f"against {against} for {trivial}.{'' if clear else ' That difference may be chance.'}"
    )


def headline(evaluation: Evaluation) -> str:
    kind = f"{len(evaluation.classes)} classes" if evaluation.classes else "a number"
    return f"{evaluation.source}: predicting {evaluation.target} ({kind}) from {evaluation.rows:,} rows"


def models_section(evaluation: Evaluation) -> Section:
    measures = list(evaluation.models["knn"].scores)
    rows = [
        [MODEL_NAMES[name], *(_score(measure, result.scores[measure]) for measure in measures)]
        for name, result in evaluation.models.items()
    ]
    remarks = [
        f"On {evaluation.held_out:,} held-out rows, with 95% intervals. k-NN was tuned without the rows it predicted.",
        f"Tuned on all rows, as 'vicinal fit' does: {evaluation.choice}.",
    ]
    return Section("Models", ["model", *map(SCORE_NAMES.__getitem__, measures)], rows, remarks)


def recall_section(evaluation: Evaluation, names: list[str], most: float) -> Section:
    recalls = [evaluation.models[name].recall for name in names]
    rows = [
        [label, f"{count:,}", *(_score("recall", each[label]) if label in each else "not held out" for each in recalls)]
        for label, count in (evaluation.classes or {}).items()
    ]
    return _first_rows(
        Section("Recall of each class", ["class", "rows", *map(MODEL_NAMES.__getitem__, names)], rows), most
    )


def bayes_section(evaluation: Evaluation) -> Section:
    if (found := evaluation.bayes_error) is None:
        return Section("Bayes error", remarks=["There are too few unrelated rows to estimate it."])
    finding = (
        f"With these columns, the least error that any classifier could have is about {found.estimate:.1%} "
        f"({found.low:.1%} to {found.high:.1%}). Only the upper end is free of assumptions."
    )
    return Section("Bayes error", remarks=[finding, *found.cautions])


def suspects_section(evaluation: Evaluation, most: float) -> Section:
    header = ["row", "ID", "given", "neighbours say", "evidence"]
    rows = [
        [str(each.row), each.id or "", _number(each.given), _number(each.suggested), each.evidence]
        for each in evaluation.suspects
    ]
    if not any(each.id for each in evaluation.suspects):
        for row in header, *rows:
            del row[1]
    remark = "Rows count from 1, below the header. Some may be true exceptions." if rows else "None stands out."
    return _first_rows(Section("Probably mislabelled", header, rows, [remark]), most)


def sections(evaluation: Evaluation, brief: bool) -> list[Section]:
    """If `brief`, what suits a terminal: shorter lists, and the recall of only k-NN and the best model."""
    found = [columns_section(evaluation.columns, evaluation.notes), models_section(evaluation)]
    if evaluation.classes:
        names = [
            name for name in evaluation.models if name != "baseline" and (not brief or name in ("knn", evaluation.best))
        ]
        found += [recall_section(evaluation, names, 30 if brief else math.inf), bayes_section(evaluation)]
    return [*found, suspects_section(evaluation, 10 if brief else 200)]
