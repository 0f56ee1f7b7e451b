"""An evaluation in words and rows, the same for the terminal and the report."""

import math
from dataclasses import dataclass, field

from vicinal.cli.verdict import short
from vicinal.tables.evaluation.findings import Evaluation
from vicinal.tables.evaluation.scores import SCORE_NAMES, format_interval, format_number, format_score
from vicinal.tables.models.catalogue import MODELS
from vicinal.tables.reading.columns import Column

MOST_NAMES = 40  # of columns that were treated alike
LEAST_IMPORTANCE = 0.005


@dataclass
class Section:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def _target(value: float | str) -> str:
    return short(value) if isinstance(value, str) else format_number(value)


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


def _names(names: list[str]) -> str:
    rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + rest


def columns_section(columns: list[Column]) -> Section:
    """Columns that were treated alike share a row."""
    alike: dict[str, list[str]] = {}
    for column in sorted(columns, key=lambda column: not column.used):
        alike.setdefault(_treatment(column), []).append(column.name)
    rows = [[_names(names), treatment] for treatment, names in alike.items()]
    return Section("Columns", ["column", "what was done"], rows)


def notes_sections(notes: list[str]) -> list[Section]:
    return [Section("Notes", remarks=list(notes))] if notes else []


def models_section(evaluation: Evaluation, brief: bool) -> Section:
    """If `brief`, lesser scores go without their intervals, so that the table fits a terminal."""
    measures = list(evaluation.models["baseline"].scores)
    bare = set(measures) - {evaluation.measure, "r2"} if brief else set()
    rows = []
    for name, result in evaluation.models.items():
        cells = [
            format_score(measure, score.value) if measure in bare else format_interval(measure, score)
            for measure, score in result.scores.items()
        ]
        rows.append([MODELS[name].title.removesuffix(" covariance" if brief else ""), *cells])
    which = "later" if evaluation.forecast else "held-out"
    remarks = [
        f"On {evaluation.held_out:,} {which} rows, with 95% intervals. No model had seen the rows it predicted.",
        f"k-NN, tuned on all rows: {evaluation.choice}.",
        f"'vicinal fit --model {evaluation.best}' fits the best.",
    ]
    return Section("Models", ["model", *(SCORE_NAMES[measure] for measure in measures)], rows, remarks)


def importances_section(evaluation: Evaluation, most: float) -> Section:
    shown = {name: share for name, share in evaluation.importances.items() if share >= LEAST_IMPORTANCE}
    rows = [[short(name), f"{share:.0%}"] for name, share in shown.items()]
    remark = "Each one's share in what moves the learned model's predictions. Columns that say the same split theirs."
    if rest := len(evaluation.importances) - len(shown):
        remark += f" Under {LEAST_IMPORTANCE:.1%}: {rest:,} more."
    return _first_rows(Section("Columns that matter", ["column", "importance"], rows, [remark]), most)


def recall_section(evaluation: Evaluation, names: list[str], most: float) -> Section:
    recalls = [evaluation.models[name].recall for name in names]
    rows = []
    for label, count in (evaluation.classes or {}).items():
        cells = [format_interval("recall", each[label]) if label in each else "not held out" for each in recalls]
        rows.append([short(label), f"{count:,}", *cells])
    header = ["class", "rows", *(MODELS[name].title for name in names)]
    return _first_rows(Section("Recall of each class", header, rows), most)


def bayes_sections(evaluation: Evaluation) -> list[Section]:
    found = evaluation.bayes_error
    if found is None:
        return []
    finding = (
        f"With these columns, the least error that any classifier could have is about {found.estimate:.1%} "
        f"({found.low:.1%} to {found.high:.1%})."
    )
    paragraph = " ".join([finding, *found.cautions, "Only the upper end is free of assumptions."])
    return [Section("Bayes error", remarks=[paragraph])]


def suspects_section(evaluation: Evaluation, most: float) -> Section:
    header = ["row", "ID", "given", "neighbours say", "evidence"]
    rows = [
        [str(each.row), each.id or "", _target(each.given), _target(each.suggested), each.evidence]
        for each in evaluation.suspects
    ]
    if not any(each.id for each in evaluation.suspects):
        for row in header, *rows:
            del row[1]
    remark = "Rows count from 1, below the header. Some may be true exceptions." if rows else "None stands out."
    return _first_rows(Section("Probably mislabelled", header, rows, [remark]), most)


def sections(evaluation: Evaluation, brief: bool) -> list[Section]:
    """If `brief`, what suits a terminal: shorter lists, and the recall of only the learned and the best model."""
    columns = _first_rows(columns_section(evaluation.columns), 60 if brief else 500)
    found = [columns, *notes_sections(evaluation.notes), models_section(evaluation, brief)]
    if evaluation.best != "baseline":  # or else the shares are those of noise
        found.append(importances_section(evaluation, 10 if brief else 50))
    if evaluation.classes:
        names = [
            name
            for name in evaluation.models
            if name != "baseline" and (not brief or name in ("learned", evaluation.best))
        ]
        found += [recall_section(evaluation, names, 30 if brief else math.inf), *bayes_sections(evaluation)]
    return [*found, suspects_section(evaluation, 10 if brief else 200)]
