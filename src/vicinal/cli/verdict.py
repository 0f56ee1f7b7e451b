"""An evaluation in a few sentences."""

from collections.abc import Iterator

from vicinal.tables.evaluation.findings import Evaluation
from vicinal.tables.evaluation.scores import SCORE_NAMES, format_interval, format_score
from vicinal.tables.models.catalogue import MODELS

RARE = 0.5  # of the share that a class would have if all were equal
FAR_BETTER = 0.75  # of the best listed model's mistakes
TRIVIAL = {
    "accuracy": "always naming the commonest class",
    "cost": "always naming the cheapest class",
    "rmse": "always predicting the mean",
}


def short(label: str) -> str:
    return label if len(label) <= 80 else f"{label[:77]}..."


def headline(evaluation: Evaluation) -> str:
    kind = f"{len(evaluation.classes)} classes" if evaluation.classes else "a number"
    return f"{evaluation.source}: predicting {evaluation.target} ({kind}) from {evaluation.rows:,} rows"


def _about_best(evaluation: Evaluation) -> Iterator[str]:
    measure = evaluation.measure
    best = evaluation.models[evaluation.best].scores[measure]
    baseline = evaluation.models["baseline"].scores[measure].value
    score = f"{SCORE_NAMES[measure]} {format_interval(measure, best)}"
    if evaluation.best == "baseline":
        yield f"No model beats {TRIVIAL[measure]}, which has {score}."
        return
    against = f"{format_score(measure, baseline)} for {TRIVIAL[measure]}"
    yield f"Best: {MODELS[evaluation.best].title}, with {score}, against {against}."
    if best.low <= baseline <= best.high:
        yield "That difference may be chance."


def _about_rare_class(evaluation: Evaluation) -> Iterator[str]:
    """Accuracy says little where one class is much rarer than the others."""
    counts = evaluation.classes or {}
    recall = evaluation.models[evaluation.best].recall
    rarest = min(recall, key=counts.__getitem__)
    aucs = {name: result.scores["auc"] for name, result in evaluation.models.items() if "auc" in result.scores}
    if counts[rarest] > RARE * evaluation.rows / len(counts) or not aucs:
        return
    share = counts[rarest] / evaluation.rows
    yield f"Its recall of the rare class {short(rarest)!r} ({share:.1%} of rows) is {recall[rarest].value:.1%}."
    ranker = max(aucs, key=lambda name: aucs[name].value)
    yield f"The best AUC is {format_interval('auc', aucs[ranker])}, by {MODELS[ranker].title}."
    if recall[rarest].value < 0.5 and evaluation.measure != "cost":
        yield "To find more such rows, give --prior or --cost."


def _about_panel(evaluation: Evaluation) -> Iterator[str]:
    found = evaluation.bayes_error
    if found is None or evaluation.forecast or evaluation.measure != "accuracy":
        return
    accuracy = evaluation.models[evaluation.best].scores["accuracy"]
    reached = 1 - found.held_out_error
    if reached > max(accuracy.high, accuracy.value + 0.01) and 1 - reached < FAR_BETTER * (1 - accuracy.value):
        yield f"Other models do far better: in estimating the Bayes error, {found.best_model} reached {reached:.1%}."


def verdict(evaluation: Evaluation) -> str:
    sentences = list(_about_best(evaluation))
    if evaluation.classes:
        sentences += _about_rare_class(evaluation)
    sentences += _about_panel(evaluation)
    if evaluation.forecast:
        random_score = format_score(evaluation.measure, evaluation.forecast.random_score.value)
        sentences.append(f"That is on later rows, by {evaluation.forecast.column!r}; random folds give {random_score}.")
    if evaluation.leak:
        sentences.append(f"But {evaluation.leak.summary[0].lower()}{evaluation.leak.summary[1:]}")
    return " ".join(sentences)
