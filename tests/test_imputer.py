"""Imputed values, against a table of distances and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn.impute
from density_cases import check_imputer_case
from metric_cases import check_metric_case
from numpy.testing import assert_allclose, assert_array_equal

import vicinal
from vicinal import KNNImputer


def with_gaps(random, X, share=0.2):
    return np.where(random.random(X.shape) < share, np.nan, X)


def test_awkward_data():
    for seed in range(50):
        check_imputer_case(seed)


def test_the_filter_loses_no_neighbour():
    for seed in range(25):
        check_metric_case("nan_euclidean", seed)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_values_are_scikit_learns(random, weights):
    X = with_gaps(random, random.normal(size=(1500, 40)))
    X[X[:, 0] > 0, 1] = np.nan  # so that a row's nearest often lack the same column
    expected = sklearn.impute.KNNImputer(weights=weights).fit_transform(X)
    assert_allclose(KNNImputer(weights=weights).fit_transform(X), expected, atol=1e-12)


def test_tied_donors_share_the_places(random):
    X = np.array([[0, 10], [1, 0], [-1, 4], [1, 8], [5, 99]])
    assert KNNImputer(n_neighbors=2).fit(X).transform([[0, np.nan]])[0, 1] == (10 + 4) / 2
    X = with_gaps(random, random.integers(3, size=(3000, 4)))
    order = random.permutation(len(X))
    assert_allclose(KNNImputer().fit_transform(X[order]), KNNImputer().fit_transform(X)[order], atol=1e-12)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("marker", [np.nan, 0])
def test_frames_indicators_and_files(random, tmp_path, keep, marker):
    X = random.normal(size=(40, 4)).astype(np.float32)
    X[::3, 1] = X[:, 2] = marker
    frame = pd.DataFrame(X, columns=list("abcd"))
    options = {"missing_values": marker, "add_indicator": True, "keep_empty_features": keep}
    vicinal.save(KNNImputer(**options).set_output(transform="pandas").fit(frame), tmp_path / "model")
    filled = vicinal.load(tmp_path / "model").transform(frame)
    assert list(filled) == [*("abcd" if keep else "abd"), "missingindicator_b", "missingindicator_c"]
    assert_allclose(filled.to_numpy(), sklearn.impute.KNNImputer(**options).fit_transform(X), atol=1e-6, strict=True)


def test_filling_in_place_leaves_the_donors_alone(random):
    X = with_gaps(random, random.normal(size=(200, 3)))
    expected = KNNImputer().fit_transform(X)
    assert KNNImputer(copy=False).fit_transform(X) is X
    assert_array_equal(X, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_neighbors": 0}, "n_neighbors"), ({"metric": "l2"}, "metric"), ({"missing_values": "?"}, "missing_values")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**options).fit(np.ones((4, 2)))
