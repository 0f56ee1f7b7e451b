"""An evaluation as one page that needs no other file."""

import base64
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from vicinal.cli.charts import charts
from vicinal.cli.sections import sections
from vicinal.cli.verdict import headline, short, verdict
from vicinal.tables.evaluation.findings import Evaluation
from vicinal.tables.models.catalogue import MODELS
from vicinal.tables.writing import printable

MOST_CLASSES = 30  # in the confusion matrix


def _confusion(evaluation: Evaluation) -> dict[str, Any] | None:
    if evaluation.confusion is None or evaluation.classes is None:
        return None
    counts = evaluation.confusion
    names = list(evaluation.classes)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return {
        "model": MODELS[evaluation.best].title,
        "names": [short(names[position]) for position in shown],
        "rows": [list(zip(counts[row, shown].tolist(), shares[row, shown].tolist(), strict=True)) for row in shown],
        "is_cut": len(shown) < len(names),
    }


def html_report(evaluation: Evaluation) -> str:
    """The page that `vicinal evaluate --report` writes.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    str
    """
    environment = Environment(
        loader=PackageLoader("vicinal.cli", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        target=evaluation.target,
        headline=headline(evaluation),
        verdict=verdict(evaluation),
        charts=[(caption, base64.b64encode(svg).decode()) for caption, svg in charts(evaluation)],
        confusion=_confusion(evaluation),
        sections=sections(evaluation, brief=False),
    )
