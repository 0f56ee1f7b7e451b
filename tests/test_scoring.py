"""Scores and their standard errors, for groups of rows and for targets of any size."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import sem
from sklearn.metrics import r2_score

import vicinal
import vicinal.dask
from vicinal.estimators.scoring import GroupedMean

each_unit = pytest.mark.parametrize("unit", [1e-200, 1e200])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def curve(random):
    X = random.normal(size=(120, 2))
    return X, np.sin(X[:, 0]) + random.normal(0, 0.5, 120)


def test_equal_groups_give_the_standard_error_of_their_means(random):
    values = random.normal(size=(12, 5))
    groups = 7 * np.arange(12).repeat(5)
    assert_allclose(GroupedMean(groups).with_error(values.ravel()), [values.mean(), sem(values.mean(axis=1))])
    assert_allclose(GroupedMean(np.arange(60)).with_error(values.ravel()), [values.mean(), sem(values.ravel())])


@each_unit
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "neg_median_absolute_error"])
def test_the_choice_of_k_is_the_same_in_any_unit(curve, scoring, unit):
    X, y = curve
    plain, scaled = (vicinal.KNeighborsRegressorCV(12, scoring=scoring).fit(X, y * factor) for factor in (1, unit))
    assert scaled.n_neighbors_ == plain.n_neighbors_ > 1
    for name in "mean_test_score", "standard_error":
        assert_allclose(scaled.cv_results_[name] / (unit if scoring else 1), plain.cv_results_[name])


@each_unit
def test_squares_out_of_range_are_refused(curve, unit):
    with pytest.raises(ValueError, match="squares the errors"):
        vicinal.KNeighborsRegressorCV(scoring="neg_mean_squared_error").fit(curve[0], curve[1] * unit)


@each_unit
def test_r2_is_the_same_in_any_unit(curve, unit):
    X, y = curve
    Y = np.c_[y, X[:, 1]]
    scaled = Y * [unit, 1]
    for model in vicinal.KNeighborsRegressor(), vicinal.KNeighborsRegressorCV():
        expected = r2_score(Y, model.fit(X, Y).predict(X))
        assert model.fit(X, scaled).score(X, scaled) == pytest.approx(expected)
    chunks = da.from_array(X, (60, 2))
    expected = r2_score(Y, vicinal.KNeighborsRegressor().fit(X, Y).predict(X))
    assert vicinal.dask.KNeighborsRegressor().fit(chunks, scaled).score(chunks, scaled) == pytest.approx(expected)
