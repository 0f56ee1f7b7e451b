"""`GaussianBayesClassifier` against scipy, scikit-learn, the textbooks and awkward columns."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from vicinal import GaussianBayesClassifier, KNeighborsClassifier, load, save
from vicinal.bayes import covariance
from vicinal.runtime import resources
from vicinal.runtime.threads import single_threaded_blas

KINDS = "full", "shared", "diagonal"
each_kind = pytest.mark.parametrize("kind", KINDS)
each_shrinkage = pytest.mark.parametrize("shrinkage", [0, 0.2, "auto"])
WINE = load_wine(return_X_y=True)


def log_posteriors(X, y, *options, **named):
    return GaussianBayesClassifier(*options, **named).fit(X, y).predict_log_proba(X)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([GaussianBayesClassifier(kind) for kind in KINDS])
def test_estimator_checks(estimator, check):
    check(estimator)


@each_kind
def test_no_shrinkage_is_the_textbook_model(kind):
    X, y = WINE
    means = [X[y == label].mean(axis=0) for label in range(3)]
    own = np.array([np.cov(X[y == label].T, bias=True) for label in range(3)])
    pooled = np.average(own, axis=0, weights=np.bincount(y))
    covariances = {"full": own, "shared": [pooled] * 3, "diagonal": own * np.eye(13)}[kind]
    pairs = list(zip(means, covariances, strict=True))
    densities = np.transpose([multivariate_normal(*pair).logpdf(X) for pair in pairs])
    distances = np.hstack([cdist(X, [mean], "mahalanobis", VI=np.linalg.inv(matrix)) for mean, matrix in pairs])
    fitted = GaussianBayesClassifier(kind, [0.7, 0.2, 0.1], shrinkage=0).fit(X, y)
    for model in fitted, GaussianBayesClassifier.from_parameters(means, covariances, [0.7, 0.2, 0.1]):
        np.testing.assert_allclose(model.log_densities(X), densities, rtol=1e-8)
        np.testing.assert_allclose(model.mahalanobis(X), distances, rtol=1e-8)
        np.testing.assert_allclose(model.log_likelihood_ratio(X, 2, 0), densities[:, 2] - densities[:, 0], atol=1e-6)
        expected = log_softmax(densities + np.log([0.7, 0.2, 0.1]), axis=1)
        np.testing.assert_allclose(model.predict_log_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        ("full", QuadraticDiscriminantAnalysis()),
        ("shared", LinearDiscriminantAnalysis("lsqr")),
        ("diagonal", GaussianNB(var_smoothing=0)),
    ],
)
def test_many_rows_agree_with_scikit_learn_on_any_threads(kind, peer, random):
    y = random.integers(3, size=30_000)
    X = random.normal(size=(len(y), 12)) * (1 + y[:, None] / 4) + y[:, None] / 3
    one, two = (log_posteriors(X, y, kind, shrinkage=0, n_jobs=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    np.testing.assert_allclose(np.exp(one), peer.fit(X, y).predict_proba(X), atol=1e-3)


@pytest.mark.skipif(
    "openblas" not in np.show_config("dicts")["Build Dependencies"]["blas"]["name"], reason="no OpenBLAS"
)
def test_numpys_blas_is_found_and_held_to_one_thread():
    with single_threaded_blas():
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}


def test_vowel_errors(real_data):
    data = np.load(real_data("vowel.npz"))
    models = [*(GaussianBayesClassifier(kind, shrinkage=0) for kind in ("shared", "full")), KNeighborsClassifier(1)]
    errors = [np.sum(model.fit(data["X"], data["y"]).predict(data["X_test"]) != data["y_test"]) for model in models]
    assert errors == [257, 244, 202]


def test_duda_hart_stork_boundary():
    boundary = GaussianBayesClassifier.from_parameters([[3, 6], [3, -2]], [np.diag([0.5, 2]), 2 * np.eye(2)]).boundary()
    np.testing.assert_allclose(boundary.quadratic[[0, 1, 1], [1, 0, 1]], 0, atol=1e-15)
    parabola = -np.array([boundary.b, boundary.w[0], boundary.quadratic[0, 0]]) / boundary.w[1]
    np.testing.assert_allclose(parabola, [3.514, -1.125, 0.1875], atol=5e-4)


@each_kind
def test_boundary_is_where_the_expected_costs_meet(kind):
    X, y = WINE[0][WINE[1] > 0], np.array(["b", "a"])[WINE[1][WINE[1] > 0] - 1]
    model = GaussianBayesClassifier(kind, [0.2, 0.8], [[1, 7], [2, -1]]).fit(X, y)
    boundary = model.boundary("a", "b")
    assert (boundary.quadratic is None) == (kind == "shared")
    np.testing.assert_allclose(boundary(X), model.log_likelihood_ratio(X) + np.log(0.2 * 6 / (0.8 * 3)), atol=1e-8)
    np.testing.assert_allclose(model.boundary("b", "a")(X), -boundary(X), atol=1e-8)
    np.testing.assert_array_equal(model.predict(X), np.where(boundary(X) > 0, "a", "b"))


def test_costs_move_decisions_and_set_the_risk():
    plain, wary = (
        GaussianBayesClassifier.from_parameters([0, 2], 1, costs=costs, classes=["well", "ill"])
        for costs in (None, [[0, 1], [10, 0]])
    )
    ill = 1 / (1 + np.e)  # at 0.5
    assert (plain.predict([[0.5]]), wary.predict([[0.5]])) == ("well", "ill")
    np.testing.assert_allclose([plain.risk([[0.5]])[0], wary.risk([[0.5]])[0]], [ill, 1 - ill])
    np.testing.assert_allclose(wary.expected_costs([[0.5]]), [[10 * ill, 1 - ill]])


def test_a_class_of_prior_zero_is_never_chosen():
    model = GaussianBayesClassifier(priors=[0.5, 0, 0.5]).fit(*WINE)
    assert set(model.predict(WINE[0])) == {0, 2}


@each_kind
@each_shrinkage
def test_weights_are_repeats(kind, shrinkage, random):
    (X, y), repeats = WINE, random.integers(4, size=len(WINE[1]))
    weighted = GaussianBayesClassifier(kind, shrinkage=shrinkage).fit(X, y, repeats)
    repeated = GaussianBayesClassifier(kind, shrinkage=shrinkage).fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    np.testing.assert_allclose(weighted.predict_log_proba(X), repeated.predict_log_proba(X), atol=1e-8)


def test_small_equal_weights_change_nothing():
    X, y = WINE
    weighted = GaussianBayesClassifier().fit(X, y, np.full(len(y), 1 / len(y)))
    np.testing.assert_allclose(weighted.predict_log_proba(X), log_posteriors(X, y), atol=1e-8)


@each_kind
@each_shrinkage
@pytest.mark.parametrize("read", [load_breast_cancer, load_iris])
def test_units_and_constant_columns_change_nothing(read, kind, shrinkage, random):
    X, y = read(return_X_y=True)
    expected = log_posteriors(X, y, kind, shrinkage=shrinkage)
    assert np.mean(expected.argmax(axis=1) == y) > 0.92
    for changed in X * 0.01, X * 10 ** random.uniform(-60, 60, X.shape[1]), np.c_[X, np.full(len(X), 0.1)], X + 1e3:
        actual = log_posteriors(changed, y, kind, shrinkage=shrinkage)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize(("shrinkage", "tolerance"), [(0, 1e-6), ("auto", 0.05)])
def test_a_copied_column_adds_nothing(kind, shrinkage, tolerance):
    X, y = load_iris(return_X_y=True)
    plain, copied = (np.exp(log_posteriors(rows, y, kind, shrinkage=shrinkage)) for rows in (X, np.c_[X, 3 * X[:, 0]]))
    np.testing.assert_allclose(copied, plain, atol=tolerance)


@each_kind
@each_shrinkage
def test_a_column_that_is_constant_within_classes_separates_them(kind, shrinkage, random):
    y = np.arange(300) % 3
    X = np.c_[random.normal(size=(300, 4)), 0.1 * y]
    assert GaussianBayesClassifier(kind, shrinkage=shrinkage).fit(X[:150], y[:150]).score(X[150:], y[150:]) == 1


def test_a_huge_noise_column_leaves_naive_bayes_alone(random):
    X, y = WINE
    noisy = np.c_[X, 1e6 * random.normal(size=len(X))]
    assert GaussianBayesClassifier("diagonal").fit(noisy, y).score(noisy, y) > 0.97


@pytest.mark.parametrize(("variances", "expected"), [([1, 1], -19_998), ([1, 4], np.log(2) - 5e7 + 9998**2 / 8)])
def test_far_points_keep_their_log_posterior(variances, expected):
    model = GaussianBayesClassifier.from_parameters([0, 2], variances)
    np.testing.assert_allclose(model.predict_log_proba([[1e4]]), [[expected, 0]], rtol=1e-12)


@each_kind
def test_classes_smaller_than_the_width(kind, random):
    y = np.r_[np.arange(1020) % 2, 2]
    X = random.normal(size=(len(y), 60)) + 0.7 * y[:, None]
    model = GaussianBayesClassifier(kind).fit(X[-21:], y[-21:])  # ten rows, ten rows and one
    assert model.score(X[:1000], y[:1000]) > 0.9
    assert np.isfinite(GaussianBayesClassifier(kind, shrinkage=0).fit(X[-21:], y[-21:]).predict_log_proba(X)).all()


def test_shrinkage_follows_the_evidence(random):
    y = np.arange(2000) % 2
    X = random.normal(size=(2000, 10))
    assert GaussianBayesClassifier().fit(X, y).shrinkage_.min() > 0.9
    assert GaussianBayesClassifier().fit(X * (1 + y[:, None]), y).shrinkage_.max() < 0.1


@pytest.mark.parametrize("kind", ["full", "diagonal"])
def test_shrinkage_helps_on_digits(kind):
    X, y = load_digits(return_X_y=True)
    X, Q, y, truth = train_test_split(X, y, train_size=400, random_state=0)
    auto, none = (GaussianBayesClassifier(kind, shrinkage=amount).fit(X, y).score(Q, truth) for amount in ("auto", 0))
    assert auto > max(0.85, none)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": [1.2, -0.1, -0.1]}, "must not be negative"),
        ({"priors": [0.2, 0.2, 0.2]}, "must sum to 1, but sum to 0.6"),
        ({"priors": [0.5, 0.5]}, "each of the 3 classes"),
        ({"priors": [np.nan, 0.5, 0.5]}, "priors must not contain NaN"),
        ({"costs": [[0, 1], [1, 0]]}, r"costs must have shape \(3, 3\)"),
        ({"costs": [[0, 1], [1]]}, "costs must be a regular array"),
        ({"shrinkage": 1.5}, "shrinkage must be"),
        ({"covariance": "tied"}, "covariance must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianBayesClassifier(**options).fit(*WINE)


@pytest.mark.parametrize(
    ("means", "covariances", "message"),
    [
        (np.eye(2), [np.eye(2), [[1, 2], [2, 1]]], "class 1 is not positive definite"),
        (np.eye(2), [[0.1, 0.3], [0.3, 0.9]], "class 0 is not positive definite"),
        ([0, 1], [1, -1], "class 1 is not positive definite"),
        (np.eye(2), [[1, 0.5], [0, 1]], "not symmetric"),
        (np.eye(2), np.eye(3), r"shape \(2, 2, 2\)"),
        ([[0, 0]], np.eye(2), "at least two classes"),
    ],
)
def test_bad_parameters(means, covariances, message):
    with pytest.raises(ValueError, match=message):
        GaussianBayesClassifier.from_parameters(means, covariances)


def test_bad_data():
    X, y = WINE
    model = GaussianBayesClassifier().fit(X, y)
    for call, message in [
        (lambda: GaussianBayesClassifier().fit(X, ["a"] * len(X)), "only one class: 'a'"),
        (lambda: GaussianBayesClassifier().fit(X * 1e200, y), "column 0 is too large or small"),
        (lambda: GaussianBayesClassifier().fit(X * 1e-200, y), "column 0 is too large or small"),
        (lambda: model.predict([X[0], X[1] * 1e200]), "Row 1 of X is too far"),
        (lambda: GaussianBayesClassifier("shared").fit(X * np.arange(13), y).predict([[np.nan, *X[0, 1:]]]), "NaN"),
        (lambda: GaussianBayesClassifier().fit(X[:3], ["a", None, "b"]), "row 1 is None"),
        (lambda: model.boundary(0, 7), r"two of the classes \[0, 1, 2\]"),
        (lambda: model.log_likelihood_ratio(X), "two of the classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_priors_and_costs_labelled_in_another_order_are_refused():
    X, y = WINE
    shares = pd.Series(y).value_counts(normalize=True)
    with pytest.raises(ValueError, match=r"priors must be in the order of the classes, \[0, 1, 2\].* \[1, 0, 2\]"):
        GaussianBayesClassifier(priors=shares).fit(X, y)
    with pytest.raises(ValueError, match="costs must be in the order"):
        GaussianBayesClassifier(costs=pd.DataFrame(1 - np.eye(3), columns=[2, 1, 0])).fit(X, y)
    model = GaussianBayesClassifier(priors=shares.sort_index()).fit(X, y)
    np.testing.assert_allclose(model.priors_, np.bincount(y) / len(y))


def test_a_boundary_checks_its_columns(tmp_path):
    frame = pd.DataFrame(WINE[0][:, :2], columns=["a", "b"])
    save(GaussianBayesClassifier().fit(frame, WINE[1]).boundary(0, 1), tmp_path / "boundary")
    boundary = load(tmp_path / "boundary")
    np.testing.assert_array_equal(boundary(frame), boundary(frame.to_numpy()))
    for X, message in [(frame[["b", "a"]], r"columns \['b', 'a'\]"), (WINE[0], "2 columns"), ([[0, np.nan]], "NaN")]:
        with pytest.raises(ValueError, match=message):
            boundary(X)


@each_shrinkage
@pytest.mark.parametrize(
    ("kind", "sizes"), [("shared", [9, 12, 1]), ("full", [9, 12, 1]), ("full", [70, *[6] * 12])], ids=str
)
def test_factors_give_what_whole_matrices_give(kind, sizes, shrinkage, random, monkeypatch, tmp_path):
    y = np.arange(len(sizes)).repeat(sizes)
    X = random.normal(size=(len(y), 50)) + random.normal(size=(len(y), 3)) @ random.normal(size=(3, 50)) + y[:, None]
    X = np.c_[X * 10 ** random.uniform(-3, 3, 50), np.ones(len(y))]
    Q = X * random.normal(1, 0.1, X.shape)
    weights = random.integers(1, 3, len(y))
    whole = GaussianBayesClassifier(kind, shrinkage=shrinkage).fit(X, y, weights)
    monkeypatch.setattr(covariance, "SMALL_MATRICES", 0)
    save(GaussianBayesClassifier(kind, shrinkage=shrinkage).fit(X, y, weights), tmp_path / "model")
    factored = load(tmp_path / "model")
    assert len(pickle.dumps(factored)) < len(pickle.dumps(whole)) / 2
    np.testing.assert_allclose(factored.shrinkage_, whole.shrinkage_)
    np.testing.assert_allclose(factored.log_densities(Q), whole.log_densities(Q), rtol=1e-6)
    np.testing.assert_allclose(factored.predict_proba(Q), whole.predict_proba(Q), atol=1e-6)
    np.testing.assert_allclose(factored.boundary(0, 1)(Q), whole.boundary(0, 1)(Q), rtol=1e-5)
    units = np.outer(X.std(axis=0), X.std(axis=0)) + 1e-30
    np.testing.assert_allclose(factored.covariances_ / units, whole.covariances_ / units, atol=1e-9)


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


@pytest.mark.parametrize("kind", KINDS[:2])
def test_many_classes_take_no_matrix_each(kind, random, peak_megabytes):
    y = np.arange(1500) % 300
    X = random.normal(size=(1500, 200)) + random.normal(size=(300, 200))[y]
    model = pickle.loads(pickle.dumps(GaussianBayesClassifier(kind).fit(X[:1200], y[:1200])))
    assert model.score(X[1200:], y[1200:]) == 1
    if kind == "shared":
        assert model.covariances_.shape == (300, 200, 200)
        pooled = GaussianBayesClassifier(kind, shrinkage=0).fit(X, y, 1 + y % 3).covariances_[7]
        residuals = X - X.reshape(5, 300, 200).mean(axis=0)[y]
        np.testing.assert_allclose(pooled, np.cov(residuals.T, bias=True, fweights=1 + y % 3), atol=1e-12)
        again = GaussianBayesClassifier.from_parameters(model.means_, model.covariances_)
        np.testing.assert_allclose(again.log_densities(X[:5]), model.log_densities(X[:5]))
    assert peak_megabytes() < 30  # a matrix for each class takes 96


@pytest.mark.parametrize("kind", KINDS[:2])
def test_far_more_columns_than_rows(kind, random, peak_megabytes, monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**9)
    y = np.arange(60) % 2
    X = np.c_[random.normal(size=(60, 10_000)), y]
    model = GaussianBayesClassifier(kind).fit(X[:40], y[:40])
    assert model.score(X[40:], y[40:]) == 1
    assert "GaussianBayesClassifier" in model._repr_html_()
    with pytest.raises(MemoryError, match=r"matrices of 10,001 × 10,001 need \d"):
        model.covariances_  # noqa: B018
    if kind == "shared":
        np.testing.assert_array_equal(model.boundary()(X) < 0, y)
    assert peak_megabytes() < 50  # one matrix takes 800


def test_matrices_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"12 matrices of 2,000 × 2,000 need 0.4 GB.*diagonal"):
        GaussianBayesClassifier().fit(np.broadcast_to(0.0, (5000, 2000)), np.arange(5000) % 2)
