"""What the plots draw, read back from their axes."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import load_iris

import vicinal
from vicinal import GaussianBayesClassifier, KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressorCV

X, y = load_iris(return_X_y=True)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_drawn_boundary_is_the_parabola(ax):
    model = GaussianBayesClassifier.from_parameters([[3, 6], [3, -2]], [np.diag([0.5, 2]), 2 * np.eye(2)])
    assert vicinal.plot.decision_regions(model, ax=ax) is ax
    upper_region, line = (drawn.get_paths()[0] for drawn in ax.collections[:2])
    across, up = line.vertices.T
    np.testing.assert_allclose(up, 3.514 - 1.125 * across + 0.1875 * across**2, atol=0.05)
    assert list(Path.contains_points(upper_region, [[3, 6], [3, -2]])) == [True, False]


def test_regions_of_any_classifier_with_named_columns(ax):
    table, names = load_iris(as_frame=True).data.iloc[:, :2], np.array(["a", "b", "c"])[y]
    vicinal.plot.decision_regions(KNeighborsClassifier().fit(table, names), table, names, resolution=40, ax=ax)
    assert legend(ax) == ["a", "b", "c"]
    assert [ax.get_xlabel(), ax.get_ylabel()] == list(table.columns)
    assert sum(len(drawn.get_offsets()) == 50 for drawn in ax.collections) == 3


def test_the_shaded_area_is_the_bayes_error(ax):
    vicinal.plot.class_densities(GaussianBayesClassifier.from_parameters([0, 2], 1), ax=ax)
    outlines = [drawn.get_paths()[0].vertices.T for drawn in ax.collections]
    assert sum(abs(np.trapezoid(up, across)) for across, up in outlines) == pytest.approx(norm.sf(1), abs=1e-4)
    assert ax.get_legend().get_title().get_text() == "shaded error: 15.9%"
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(1, abs=0.01)


def test_error_against_k(ax):
    model = KNeighborsClassifierCV(9, weights=["uniform", "distance"]).fit(X, y)
    vicinal.plot.error_against_k(model, bayes_error=0.02, ax=ax)
    errors = [np.mean(KNeighborsClassifier(k).fit(X, y).predict(None) != y) for k in range(1, 10)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[1:10, errors])
    chosen = f"chosen: k = {model.n_neighbors_}"
    assert legend(ax) == ["euclidean, uniform", "euclidean, distance", chosen, "Bayes error: 2.0%"]


def test_other_scores_are_drawn_as_they_are(ax):
    model = KNeighborsRegressorCV(5).fit(X, y)
    vicinal.plot.error_against_k(model, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.cv_results_["mean_test_score"])
    assert ax.get_ylabel() == "leave-one-out r2"


def test_bad_input():
    wide, flat = GaussianBayesClassifier().fit(X, y), KNeighborsClassifier().fit(X[:, :2], y)
    table = load_iris(as_frame=True).data
    for draw, arguments, message in [
        ("decision_regions", [wide], "this one has 4"),
        ("decision_regions", [flat], "Pass X"),
        ("decision_regions", [flat, X], "X must have 2 columns"),
        ("decision_regions", [flat, X[:, :2], y[:5]], "one label for each row"),
        ("decision_regions", [clone(flat).fit(table.iloc[:, :2], y), table.iloc[:, [1, 0]]], "was fitted with"),
        ("decision_regions", [clone(flat).fit(X[:, :2], np.c_[y, y]), X[:, :2]], "a classifier of one output"),
        ("decision_regions", [KNeighborsRegressorCV(2).fit(X[:, :2], y), X[:, :2]], "a classifier of one output"),
        ("class_densities", [clone(wide).fit(X[:, :1], y), X], "X must have 1 column, but has 4"),
        ("class_densities", [flat], "has no class densities"),
        ("error_against_k", [flat], "needs a KNeighborsClassifierCV"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(vicinal.plot, draw)(*arguments)
