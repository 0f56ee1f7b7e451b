import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import parametrize_with_checks

import vicinal
from vicinal import LearnedNeighborsClassifier as Classifier
from vicinal import LearnedNeighborsRegressor as Regressor
from vicinal.learned import fitting
from vicinal.learned.cases import Cases, Electorate
from vicinal.learned.likelihood import Likelihood
from vicinal.learned.segments import Segments

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BOTH = pytest.mark.parametrize("kind", [Classifier, Regressor])


@parametrize_with_checks([Classifier(), Regressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def mixed_table(random, kind, count=300):
    """A number, a coarse number, a category and a constant. Many rows tie, and some are equal."""
    X = np.c_[random.normal(size=count).round(1), random.integers(4, size=count)]
    X = np.c_[X, np.eye(3)[random.integers(3, size=count)], np.ones(count)]
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(0, 0.5, count)
    return X, y if kind is Regressor else np.digitize(y, [-0.5, 1])


def answers(model, Q):
    return model.predict_proba(Q) if isinstance(model, Classifier) else model.predict(Q)


@BOTH
def test_gradient_agrees_with_differences(random, kind):
    X = random.normal(size=(200, 3))
    y = X[:, 0] * X[:, 1] if kind is Regressor else random.integers(3, size=200)
    segments = Segments.of(X)
    cases, _ = Cases.of(segments.positions(X), y, random.uniform(0.5, 2, 200), None, 3 * (kind is Classifier))
    likelihood = Likelihood(segments, cases)
    first = fitting._first_parameters(likelihood, random)
    at = first.like(first.flat() + random.normal(0, 0.1, len(first.flat())))
    at.blend[2:] *= kind is Classifier
    points = likelihood.points(at)
    everyone = np.arange(200)
    batch = likelihood.batch(
        everyone, likelihood.electorate.left_out(vicinal.Index(points, "manhattan"), points, everyone)
    )
    gradient = likelihood.loss(at, batch, batch.neighbours.voters)[1]
    for name, part in at._asdict().items():
        step = 1e-4 * np.sign(getattr(gradient, name))
        above, below = (
            likelihood.loss(at._replace(**{name: part + sign * step}), batch, batch.neighbours.voters)[0]
            for sign in (1, -1)
        )
        assert (above - below) / 2 == pytest.approx(np.vdot(step, getattr(gradient, name)), rel=0.01), name


@pytest.mark.parametrize("group_count", [2, 40, 400])
def test_left_out_neighbours_are_the_nearest_rows_of_other_groups(random, group_count):
    points = random.random((150, 2), np.float32)[random.integers(150, size=400)]
    y, weights, groups = random.normal(size=400), random.uniform(1, 2, 400), np.arange(400) % group_count
    cases, numbers = Cases.of(points, y, weights, groups, 0)
    electorate = Electorate(cases)
    found = electorate.left_out(vicinal.Index(cases.positions, "manhattan"), cases.positions, numbers)
    distances = cdist(points, points, "cityblock")
    counted = weights * (groups != groups[:, None]) * (distances <= found.distances[:, -1:] + 1e-12)
    assert (found.masses > 0).all()
    assert_allclose(found.masses.sum(axis=1), counted.sum(axis=1))
    assert_allclose(np.sum(found.masses * electorate.means[found.voters, 0], axis=1), counted @ y, atol=1e-9)


@BOTH
def test_explanation_reproduces_the_prediction(random, kind):
    X, y = mixed_table(random, kind)
    weights = random.integers(3, size=300)
    model = Regressor() if kind is Regressor else Classifier(priors=[0.2, 0.3, 0.5])
    Q = np.r_[X[:20], mixed_table(random, kind, 20)[0] * 1.5]
    why = model.fit(X, y, weights).explain(Q)
    distances = cdist(model.transform(Q), model.transform(X), "cityblock")
    for query, expected in enumerate(answers(model, Q)):
        rows, shares = why.rows[query], why.shares[query]
        assert_array_equal(why.labels[query], y[rows])
        assert_allclose(why.distances[query], distances[query, rows])
        assert set(rows) == set(np.flatnonzero((weights > 0) & (distances[query] <= distances[query, rows].max())))
        assert shares.min() > 0 and shares.sum() < 1
        targets = y[rows] if kind is Regressor else np.eye(3)[y[rows]]
        vote = shares @ targets + (1 - shares.sum()) * why.background
        if kind is Regressor:
            assert vote + why.adjustments[query] == pytest.approx(expected, abs=1e-12)
        else:
            assert_allclose(softmax(why.sharpness * np.log(vote) + why.adjustments[query]), expected, 1e-7)


@BOTH
@pytest.mark.parametrize("has_groups", [False, True])
def test_row_order_threads_and_batches_change_no_bit(random, kind, has_groups):
    X, y = mixed_table(random, kind)
    weights, groups, order = random.random(300), random.integers(50, size=300), random.permutation(300)
    first = kind().fit(X, y, weights, groups if has_groups else None)
    second = kind(n_jobs=1).fit(X[order], y[order], weights[order], groups[order] if has_groups else None)
    assert_array_equal(answers(first, X), answers(second, X))
    assert_array_equal(answers(first, X)[7:8], answers(first, X[7:8]))
    assert_array_equal(first.feature_importances_, second.feature_importances_)


@BOTH
def test_units_do_not_matter(random, kind):
    X, y = mixed_table(random, kind)
    other = X * [1e200, 1e-200, 3, 7, 0.1, 2] + [0, 0, 5, -2, 100, 0]
    factor = 1e250 if kind is Regressor else 1
    assert_allclose(answers(kind().fit(other, y * factor), other) / factor, answers(kind().fit(X, y), X), atol=1e-9)


@BOTH
def test_saved_and_pickled_models_answer_the_same(random, kind, tmp_path):
    X, y = mixed_table(random, kind)
    model = kind().fit(X, y, random.integers(3, size=300))
    vicinal.save([model, model.explain(X[:2])], tmp_path / "model")
    loaded, why = vicinal.load(tmp_path / "model")
    for again in loaded, pickle.loads(pickle.dumps(model)):
        assert_array_equal(answers(again, X), answers(model, X))
        assert_array_equal(again.explain(X[:2]).shares[1], why.shares[1])


def test_finds_the_columns_that_matter(random):
    X = random.normal(size=(1500, 12))
    y = X[:, 3] * X[:, 8] > 0  # neither says anything alone
    model = Classifier().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.93
    assert model.feature_importances_[[3, 8]].min() > 0.4
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert len(model.get_feature_names_out()) == model.transform(X).shape[1]


def test_importances_are_shares_of_the_variance(random):
    X = random.normal(size=(600, 3))
    model = Regressor().fit(X, X @ [3, 1, 0] + random.normal(0, 0.1, 600))
    assert_allclose(model.feature_importances_, [0.9, 0.1, 0], atol=0.03)


def test_probabilities_are_calibrated_and_never_zero(random):
    X = random.normal(size=(3000, 5))
    truth = expit(2 * X[:, 0] + np.sin(2 * X[:, 1]))
    shares = Classifier().fit(X[:1500], random.random(1500) < truth[:1500]).predict_proba(X[1500:])
    assert np.abs(shares[:, 1] - truth[1500:]).mean() < 0.045
    assert Classifier().fit(X, X[:, 0] > 0).predict_proba(100 * X).min() > 1e-10


@pytest.mark.parametrize("shape", [(300, 10), (60, 1500)])
def test_noise_is_not_learned(random, shape):
    model = Classifier().fit(random.normal(size=shape), np.arange(shape[0]) % 2)
    assert -np.log(model.predict_proba(random.normal(size=(300, shape[1])))).mean() < 0.75  # ln 2 is 0.69


def test_priors_and_costs(random):
    y = random.random(1500) < 0.2
    X = random.normal(2 * y)[:, None]
    assert Classifier().fit(X, y).predict_proba([[1]])[0, 1] == pytest.approx(0.2, abs=0.07)
    assert Classifier(priors=[0.5, 0.5]).fit(X, y).predict_proba([[1]])[0, 1] == pytest.approx(0.5, abs=0.1)
    assert Classifier(costs=[[0, 1], [20, 0]]).fit(X, y).predict([[1], [-2]]).tolist() == [True, False]


def test_groups_keep_near_copies_from_flattering_the_model(random):
    people = np.arange(100).repeat(4)
    X = random.normal(size=(100, 4))[people] + random.normal(0, 0.01, (400, 4))
    Q = random.normal(size=(500, 4))
    assert np.abs(Classifier().fit(X, people % 2, groups=people).predict_proba(Q) - 0.5).mean() < 0.1
    low, high = Regressor().fit(X, random.normal(size=100)[people], groups=people).predict_interval(Q).T
    assert np.median(high - low) == pytest.approx(2 * 1.645, rel=0.2)


def test_equal_rows_of_coarse_columns_vote_for_each_other(random):
    X = random.integers(2, size=(400, 2))
    y = X[:, 0] ^ X[:, 1] ^ (np.arange(400) % 10 == 0)
    shares = Classifier().fit(X, y).predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert_allclose(shares[:, 1], [0.1, 0.9, 0.9, 0.1], atol=0.07)


def test_intervals_cover_and_widen_with_the_noise(random):
    X = random.random((4000, 3))
    y = np.sin(6 * X[:, 0]) + random.normal(0, 0.05 + 0.5 * X[:, 1])
    model = Regressor().fit(X[:1500], y[:1500])
    X, y = X[1500:], y[1500:]
    for coverage in 0.5, 0.9:
        low, high = model.predict_interval(X, coverage).T
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.035)
    assert np.mean((high - low)[X[:, 1] > 0.8]) > 2.5 * np.mean((high - low)[X[:, 1] < 0.2])
    assert Regressor().fit(X[:5], y[:5]).predict_interval(X[:1]).tolist() == [[-np.inf, np.inf]]


def test_a_wild_value_or_a_sample_of_the_rows_costs_little(monkeypatch):
    X, y = make_friedman1(1500, noise=0.5, random_state=0)
    X[0, 0] = 1e300
    X[1, 1] = -1e12
    assert Regressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95
    monkeypatch.setattr(fitting, "MOST_CASES", 500)
    assert Regressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95


def test_degenerate_tables(random):
    X = random.normal(size=(50, 2))
    assert_array_equal(Regressor().fit(X, np.full(50, 0.1)).predict_interval(X[:1]), [[0.1, 0.1]])
    assert_allclose(Regressor().fit(X, X @ [2, -1]).predict(X / 2), X @ [1, -0.5], atol=1e-3)
    assert Regressor().fit(np.ones((50, 2)), X[:, 0]).predict(X[:1]) == pytest.approx(X[:, 0].mean(), abs=0.01)
    assert Classifier().fit([[0], [1]], ["a", "b"]).predict([[0], [1]]).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: Classifier().fit(X, y, groups=np.zeros(20)), "at least two"),
        (lambda X, y: Classifier().fit(X, y, groups=[1, 2]), "one label for each"),
        (lambda X, y: Classifier(priors=[1]).fit(X, y), "one entry for each"),
        (lambda X, y: Regressor(n_jobs=0).fit(X, y), "n_jobs"),
        (lambda X, y: Regressor().fit(X, y, -y), "negative"),
        (lambda X, y: Regressor().fit(X, y).predict_interval(X, 90), "such as 0.9"),
    ],
)
def test_bad_input(random, call, message):
    with pytest.raises(ValueError, match=message):
        call(random.normal(size=(20, 2)), np.arange(20) % 2)
