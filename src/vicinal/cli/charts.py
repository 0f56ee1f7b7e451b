"""The report's pictures, as SVG."""

import copy
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import rankdata
from sklearn.linear_model import ridge_regression
from sklearn.utils.extmath import randomized_svd

from vicinal.bayes.estimate import BayesErrorEstimate
from vicinal.plot import error_against_k
from vicinal.tables.evaluation.findings import Evaluation
from vicinal.tables.evaluation.scores import SCORE_NAMES
from vicinal.tables.models.catalogue import MODELS
from vicinal.tables.writing import printable

MOST_DOTS = 1500
MOST_COLOURS = 10
ROWS_PER_COORDINATE = 5  # with fewer, some direction would part the classes by chance
# The browser draws the letters, so every script shows, and a dollar sign in a label starts no formula.
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def _label(text: str) -> str:
    return " " + printable(text)[:28]  # the space keeps a legend from hiding a name that starts with an underscore


def _sample(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:MOST_DOTS]


def _band(evaluation: Evaluation) -> BayesErrorEstimate | None:
    """The Bayes error, if it bounds the scores that are drawn."""
    return evaluation.bayes_error if evaluation.measure == "accuracy" and not evaluation.forecast else None


def _models(evaluation: Evaluation, ax: Axes) -> None:
    for name, result in evaluation.models.items():
        score = result.scores[evaluation.measure]
        label = MODELS[name].title.removesuffix(" covariance")
        colour = "C0" if name == evaluation.best else "0.45"
        ax.plot([score.low, score.high], [label, label], color=colour)
        ax.plot([score.value], [label], "o", color=colour)
    found = _band(evaluation)
    if found:
        ax.axvspan(1 - found.high, 1 - found.low, color="C2" if found.trusted else "0.5", alpha=0.15, linewidth=0)
    if evaluation.measure == "accuracy":
        ax.locator_params(axis="x", nbins=5)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(f"{SCORE_NAMES[evaluation.measure]} on {'later' if evaluation.forecast else 'held-out'} rows")
    ax.margins(y=0.15)
    ax.invert_yaxis()


def _choice_of_k(evaluation: Evaluation, ax: Axes) -> None:
    search = copy.copy(evaluation.choice.search)
    search.n_neighbors_ = evaluation.choice.k  # a tie may have gone another way
    search.best_index_ = evaluation.choice.position
    error_against_k(search, ax=ax)


def _plane(points: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Two coordinates: along which the outcomes change most, or failing those, along which the points vary most."""
    count, width = points.shape
    centred = np.c_[points - points.mean(axis=0), np.zeros(count)]  # a lone column still makes a plane
    axes = np.zeros((width + 1, 0))
    if count > ROWS_PER_COORDINATE * width and centred.any():
        penalty = np.sum(centred**2) / width / 10
        slopes = ridge_regression(centred, outcomes - outcomes.mean(axis=0), penalty).reshape(-1, width + 1).T
        leading = np.linalg.svd(centred @ slopes, full_matrices=False)[2][: 1 if outcomes.shape[1] <= 2 else 2]
        axes = np.linalg.qr(slopes @ leading.T)[0]
    principal = randomized_svd(centred - centred @ axes @ axes.T, 2, random_state=0)[2].T
    return centred @ np.c_[axes, principal][:, :2]


def _map_of_rows(evaluation: Evaluation, ax: Axes) -> None:
    rows = _sample(evaluation.rows)
    targets = evaluation.targets[rows]
    outcomes = targets[:, None] == np.unique(targets) if evaluation.classes else rankdata(targets)[:, None]
    across, up = _plane(evaluation.learned_space[rows], outcomes).T
    if not evaluation.classes:
        dots = ax.scatter(across, up, c=targets, s=10, linewidths=0)
        ax.figure.colorbar(dots, label=_label(evaluation.target))
    else:
        names = list(evaluation.classes)
        largest = np.argsort(-np.bincount(targets), kind="stable")[:MOST_COLOURS]
        others = ~np.isin(targets, largest)
        ax.scatter(across[others], up[others], s=10, linewidths=0, color="0.8")
        for position in np.sort(largest):
            own = targets == position
            ax.scatter(across[own], up[own], s=12, linewidths=0, alpha=0.7, label=_label(names[position]))
        ax.legend(fontsize="small", markerscale=1.5)
    ax.set(xlabel="first axis of the learned space", ylabel="second axis")


def _calibration(evaluation: Evaluation, ax: Axes) -> None:
    ax.plot([0, 1], [0, 1], color="0.3", linewidth=0.8)
    for name, colour in zip(dict.fromkeys(["learned", evaluation.best]), ["C0", "C1"], strict=False):
        claimed, shares = zip(*evaluation.models[name].calibration, strict=True)
        ax.plot(claimed, [share.value for share in shares], "o-", color=colour, markersize=4, label=MODELS[name].title)
        ax.vlines(claimed, [share.low for share in shares], [share.high for share in shares], color=colour, alpha=0.35)
    names = list(evaluation.classes or [])
    subject = _label(names[1]) if len(names) == 2 else " the likeliest class"
    ax.set(xlabel=f"probability of{subject}", ylabel="how often it came true")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, fontsize="small", loc="upper left")


def _predicted_against_true(evaluation: Evaluation, ax: Axes) -> None:
    rows = _sample(evaluation.held_out)
    ax.scatter(evaluation.truth[rows], evaluation.models[evaluation.best].predictions[rows], s=10, alpha=0.5, lw=0)
    ax.axline((evaluation.truth.mean(),) * 2, slope=1, color="0.3", linewidth=0.8)
    ax.set(xlabel=_label(evaluation.target), ylabel="prediction")


def _svg(draw: Callable[[Evaluation, Axes], None], evaluation: Evaluation) -> bytes:
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(5.4, 3.6), layout="constrained")
        file = io.BytesIO()
        draw(evaluation, figure.add_subplot())
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def charts(evaluation: Evaluation) -> Iterator[tuple[str, bytes]]:
    """Each picture, after its caption."""
    caption = ["The models, with 95% intervals."]
    found = _band(evaluation)
    if found:
        caption += ["The band is an estimate of the best that any classifier could reach.", *found.cautions]
    yield " ".join(caption), _svg(_models, evaluation)
    yield "Plain k-NN: the choice of k, the metric and the weights.", _svg(_choice_of_k, evaluation)
    yield "The rows in the learned space, seen from where the target shows best.", _svg(_map_of_rows, evaluation)
    if evaluation.classes:
        yield (
            "Calibration, with 95% intervals: on the diagonal, probabilities mean what they say.",
            _svg(_calibration, evaluation),
        )
    else:
        yield f"{MODELS[evaluation.best].title} on held-out rows.", _svg(_predicted_against_true, evaluation)
