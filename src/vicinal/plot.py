"""Pictures of decisions and their errors.

Each function draws on `ax`, or else on a new pyplot figure, and returns the axes.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted
lazy from matplotlib import pyplot  # chooses a backend, which a caller with its own axes may not want

from vicinal.estimators.options import check_count
from vicinal.runtime.arrays import Array

__all__ = ["class_densities", "decision_regions", "error_against_k"]
INK = "0.2"


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return pyplot.subplots(layout="constrained")[1]


def _colours(count: int) -> Array:
    return colormaps["tab10"](np.arange(count)) if count <= 10 else colormaps["turbo"](np.linspace(0.05, 0.95, count))


def _checked_rows(model: Any, X: Any, width: int) -> Array | None:
    """The rows to show, if any, once they and the model are known to suit a plot of `width` columns."""
    check_is_fitted(model)
    if not hasattr(model, "classes_") or np.ndim(model.classes_[0]):
        raise ValueError(f"This plot needs a classifier of one output, not {model!r:.60}")
    if model.n_features_in_ != width:
        raise ValueError(f"This plot needs a model of {width} column(s), but this one has {model.n_features_in_}")
    if X is None:
        return None
    rows = check_array(np.reshape(X, (-1, 1)) if width == np.ndim(X) == 1 else X, input_name="X")
    if rows.shape[1] != width:
        raise ValueError(f"X must have {width} column{'s' * (width > 1)}, but has {rows.shape[1]}")
    given, fitted = list(getattr(X, "columns", [])), list(getattr(model, "feature_names_in_", []))
    if given and fitted and given != fitted:
        raise ValueError(f"X has the columns {given}, but the model was fitted with {fitted}")
    return np.asarray(rows)


def _as_fitted(model: Any, points: Array) -> Any:
    """A model that was fitted to named columns expects them."""
    if not hasattr(model, "feature_names_in_"):
        return points
    for library, keyword in ("pandas", "columns"), ("polars", "schema"):
        if find_spec(library):
            return import_module(library).DataFrame(points, **{keyword: list(model.feature_names_in_)})
    return points


def _limits(model: Any, rows: Array | None) -> Array:
    """The least and the greatest value to show of each column."""
    if rows is not None:
        low, high = rows.min(axis=0), rows.max(axis=0)
        margin = np.where(high > low, 0.06 * (high - low), 1)
        return np.transpose([low - margin, high + margin])
    if not hasattr(model, "covariances_"):
        raise ValueError("Pass X to say what range to show: only a Gaussian model has a range of its own")
    spreads = model.covariances_
    reach = 4 * np.sqrt(spreads if spreads.ndim == 2 else np.diagonal(spreads, 0, 1, 2))
    return np.transpose([(model.means_ - reach).min(axis=0), (model.means_ + reach).max(axis=0)])


def decision_regions(
    model: Any, X: ArrayLike | None = None, y: ArrayLike | None = None, *, resolution: int = 400, ax: Axes | None = None
) -> Axes:
    """Colour the plane by a classifier's decision, and draw the boundaries.

    Parameters
    ----------
    model : classifier
        Any that is fitted to two columns.
    X : array-like of shape (n_samples, 2), optional
        Rows to draw, which set the range. A Gaussian model can do without.
    y : array-like of shape (n_samples,), optional
        Their classes.
    resolution : int, default=400
        Grid points along each axis.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import vicinal
    >>> model = vicinal.GaussianBayesClassifier.from_parameters([[0, 0], [2, 1]], [[1, 0], [0, 1]])
    >>> ax = vicinal.plot.decision_regions(model)
    """
    rows = _checked_rows(model, X, 2)
    check_count("resolution", resolution, 2)
    if y is not None and (rows is None or np.shape(y) != (len(rows),)):
        raise ValueError(f"y must have one label for each row of X, but has shape {np.shape(y)}")
    across, up = np.meshgrid(*(np.linspace(low, high, resolution) for low, high in _limits(model, rows)))
    decisions = model.predict(_as_fitted(model, np.c_[across.ravel(), up.ravel()])).reshape(across.shape)
    ax, keys = _axes(ax), []
    dots: dict[str, Any] = {"s": 16 if rows is None or len(rows) < 1000 else 5, "edgecolors": "white", "lw": 0.3}
    if rows is not None:
        unnamed = np.full(len(rows), True) if y is None else ~np.isin(y, model.classes_)
        ax.scatter(*rows[unnamed].T, color=INK, zorder=3, **dots)
    for label, colour in zip(model.classes_, _colours(len(model.classes_)), strict=True):
        region = (decisions == label).astype(float)
        ax.contourf(across, up, region, [0.5, 1.5], colors=[colour], alpha=0.2)
        if 0 < region.mean() < 1:
            ax.contour(across, up, region, [0.5], colors=INK, linewidths=0.8)
        if rows is not None and y is not None:
            ax.scatter(*rows[np.asarray(y) == label].T, color=colour, zorder=3, **dots)
        keys.append(Line2D([], [], color=colour, marker="o", linestyle="", label=str(label)))
    names = getattr(model, "feature_names_in_", ["column 0", "column 1"])
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + len(keys) // 18)
    return ax


def class_densities(model: Any, X: ArrayLike | None = None, *, resolution: int = 2000, ax: Axes | None = None) -> Axes:
    """Draw each class's density times its prior, and shade the area that is the model's error within the range drawn.

    Parameters
    ----------
    model : GaussianBayesClassifier or KNeighborsBayesClassifier
        Fitted to one column.
    X : array-like of shape (n_samples,) or (n_samples, 1), optional
        Values that set the range. A Gaussian model can do without.
    resolution : int, default=2000
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import vicinal
    >>> ax = vicinal.plot.class_densities(vicinal.GaussianBayesClassifier.from_parameters([0, 2], [1, 1]))
    """
    if not hasattr(model, "log_densities"):
        raise ValueError(f"{type(model).__name__} has no class densities. Use one of the Bayes classifiers")
    rows = _checked_rows(model, X, 1)
    check_count("resolution", resolution, 2)
    low, high = _limits(model, rows)[0]
    x = np.linspace(low, high, resolution)
    points = _as_fitted(model, x[:, None])
    heights, decisions = np.exp(model.log_densities(points)) * model.priors_, model.predict(points)
    ax, floor = _axes(ax), np.zeros(resolution)
    for label, height, colour in zip(model.classes_, heights.T, _colours(len(model.classes_)), strict=True):
        ax.plot(x, height, color=colour, label=str(label))
        missed = np.where(decisions == label, 0, height)  # stacked, so that the whole shaded area is the error
        ax.fill_between(x, floor, floor + missed, color=colour, alpha=0.35, linewidth=0)
        floor = floor + missed
    for change in np.flatnonzero(decisions[1:] != decisions[:-1]):
        ax.axvline(x[change : change + 2].mean(), color=INK, linestyle="--", linewidth=0.8)
    name = getattr(model, "feature_names_in_", ["x"])[0]
    ax.set(xlabel=name, ylabel="prior × density", xlim=x[[0, -1]], ylim=(0, None))
    ax.legend(title=f"shaded error: {np.trapezoid(floor, x):.1%}", frameon=False)
    return ax


def error_against_k(model: Any, *, bayes_error: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the leave-one-out error for each k, with a band of one standard error, and mark the choice.

    Parameters
    ----------
    model : KNeighborsClassifierCV or KNeighborsRegressorCV
        Fitted. If it scores by anything but accuracy, that score is drawn instead.
    bayes_error : float, optional
        Drawn as a level line.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import vicinal
    >>> from sklearn.datasets import load_iris
    >>> ax = vicinal.plot.error_against_k(vicinal.KNeighborsClassifierCV().fit(*load_iris(return_X_y=True)))
    """
    if not hasattr(model, "max_neighbors"):
        raise ValueError(f"This plot needs a KNeighborsClassifierCV or KNeighborsRegressorCV, not {model!r:.60}")
    check_is_fitted(model)
    results, scoring = model.cv_results_, model.scoring or model._default_scoring
    is_error = scoring == "accuracy"
    if bayes_error is not None and not is_error:
        raise ValueError(f"bayes_error compares with accuracy, but the model scores by {scoring!r}")
    ks, spreads = results["param_n_neighbors"], results["standard_error"]
    values = 1 - results["mean_test_score"] if is_error else results["mean_test_score"]
    ax, curves = _axes(ax), np.split(np.arange(len(ks)), np.flatnonzero(ks == 1)[1:])
    for curve, colour in zip(curves, _colours(len(curves)), strict=True):
        options = results["param_metric"][curve[0]], results["param_weights"][curve[0]]
        label = ", ".join(getattr(option, "__name__", str(option)) for option in options)
        ax.plot(ks[curve], values[curve], color=colour, label=label)
        band = values[curve] - spreads[curve], values[curve] + spreads[curve]
        ax.fill_between(ks[curve], *band, color=colour, alpha=0.15, linewidth=0)
    ax.plot(model.n_neighbors_, values[model.best_index_], "o", color=INK, label=f"chosen: k = {model.n_neighbors_}")
    if bayes_error is not None:
        ax.axhline(bayes_error, color=INK, linestyle="--", linewidth=0.8, label=f"Bayes error: {bayes_error:.1%}")
    measure = "error" if is_error else scoring if isinstance(scoring, str) else "score"
    ax.set(xlabel="neighbours, k", ylabel=f"leave-one-out {measure}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_error:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax
