import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_iris
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vicinal
from vicinal import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor, KNeighborsRegressorCV

LINE, SIDES = [[0], [1], [2], [3]], ["a", "a", "b", "b"]


@pytest.fixture
def data(random):
    X = random.normal(size=(120, 3))
    return X, (X[:, 0] + random.normal(size=120)).round().clip(-1, 1).astype(int)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("name", ["KNeighbors", "RadiusNeighbors"])
def test_the_same_predictions_as_scikit_learn(data, name, weights):
    (X, y), size = data, 4 if name == "KNeighbors" else 2.5
    both = np.column_stack([y, -y])
    for Q in X[:20] + 0.1, None:
        ours = getattr(vicinal, f"{name}Classifier")(size, weights=weights, ties="first").fit(X, both)
        theirs = getattr(sklearn.neighbors, f"{name}Classifier")(size, weights=weights).fit(X, both)
        assert_array_equal(ours.predict(Q), theirs.predict(Q))
        assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q))
        models = (
            getattr(library, f"{name}Regressor")(size, weights=weights) for library in (vicinal, sklearn.neighbors)
        )
        assert_allclose(*(model.fit(X, both * 1.0).predict(Q) for model in models), atol=1e-14)


@pytest.mark.parametrize("k", [2, 4])
def test_label_names_never_matter(random, k):
    X, y = random.normal(size=(4000, 2)), random.permutation(np.arange(4000) % 2)
    model = KNeighborsClassifier(k).fit(X, y)
    predicted = model.predict(None)
    assert 0.46 < predicted.mean() < 0.54
    assert_array_equal(KNeighborsClassifier(k).fit(X, 1 - y).predict(None), 1 - predicted)
    assert_array_equal(model.predict_proba(None).argmax(axis=1), predicted)


def test_predictions_on_a_grid_do_not_depend_on_the_algorithm(random):
    X, y = random.integers(0, 4, (3000, 4)), random.integers(5, size=3000)
    options = [("brute", 30), ("kd_tree", 1), ("kd_tree", 200), ("ball_tree", 30)]
    first, *others = (
        KNeighborsClassifier(algorithm=name, leaf_size=size).fit(X, y).predict(X + 0.5) for name, size in options
    )
    assert_array_equal(others, [first] * 3)


def test_sample_and_class_weights_scale_votes():
    model = KNeighborsClassifier(3, class_weight={"b": 2}).fit(LINE, SIDES, sample_weight=[1, 1, 3, 1])
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]
    balanced = KNeighborsClassifier(4, class_weight="balanced").fit(LINE, ["a", "b", "b", "b"])
    assert_allclose(balanced.predict_proba([[0]]), [[0.5, 0.5]])


@pytest.mark.parametrize(
    "model",
    [KNeighborsRegressor(3), vicinal.RadiusNeighborsRegressor(2.5), KNeighborsRegressor(3, metric="precomputed")],
)
def test_weight_zero_removes_a_row(data, model):
    (X, y), kept = data, np.arange(120) % 3 > 0
    X = vicinal.pairwise_distances(X) if model.metric == "precomputed" else X
    fewer = X[:, kept] if model.metric == "precomputed" else X
    on_all, own = model.fit(X, y, sample_weight=kept).predict(X), model.predict(None)
    assert kept[np.concatenate(model.explain(None).rows)].all()
    assert_array_equal(on_all, model.fit(fewer[kept], y[kept]).predict(fewer))
    assert_array_equal(own[kept], model.predict(None))
    assert_array_equal(own[~kept], on_all[~kept])


@pytest.mark.parametrize(
    ("weights", "votes"), [("triangular", [3 / 4, 1 / 2, 1 / 4]), ("gaussian", np.exp([-1 / 8, -1 / 2, -9 / 8]))]
)
def test_kernels_and_explanations(weights, votes):
    model = KNeighborsRegressor(3, weights=weights).fit(LINE, [10, 20, 30, 40])
    why = model.explain([[4]])
    assert (why.rows.tolist(), why.labels.tolist(), why.distances.tolist()) == (
        [[3, 2, 1]],
        [[40, 30, 20]],
        [[1, 2, 3]],
    )
    assert_allclose(why.shares[0], votes / np.sum(votes))
    assert_allclose(model.predict([[4]]), (why.shares * why.labels).sum())


def test_rows_with_no_column_in_common_have_no_vote():
    X = [[1, np.nan], [np.nan, 1], [np.nan, 2]]
    model = KNeighborsRegressor(2, metric="nan_euclidean", weights="distance").fit(X, [3, 6, 9])
    assert model.predict([[5, np.nan], [np.nan, np.nan]]).tolist() == [3, 6]
    assert KNeighborsClassifier(1, metric="nan_euclidean").fit(X, list("abb")).predict([[np.nan, np.nan]]) == ["b"]


def test_radius_regression_with_no_neighbour():
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(
            vicinal.RadiusNeighborsRegressor().fit(LINE, [1, 2, 3, 4]).predict([[9], [0]]), [np.nan, 1.5]
        )


def test_a_graph_that_includes_self_does_so_among_copies():
    X = np.ones((6, 2))
    for graph in (
        vicinal.kneighbors_graph(X, 2, include_self=True),
        vicinal.KNeighborsTransformer(mode="connectivity", n_neighbors=2).fit_transform(X),
    ):
        assert (graph.diagonal().tolist(), graph.nnz) == ([1] * 6, 12)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_outlier_ranks_first_beside_copies_in_any_unit(random, unit):
    cloud = np.vstack([random.normal(size=(200, 2)), np.zeros((50, 2)), [[8, 8]]])
    for X in cloud, cloud[200:]:
        scores = vicinal.LocalOutlierFactor().fit(X * unit).negative_outlier_factor_
        assert scores.argmin() == len(X) - 1
        assert_allclose(scores, vicinal.LocalOutlierFactor().fit(X).negative_outlier_factor_)


def test_outlier_factors_match_scikit_learns(data):
    models = [library.LocalOutlierFactor(7, novelty=True).fit(data[0]) for library in (vicinal, sklearn.neighbors)]
    assert_allclose(*(model.score_samples(data[0] * 2) for model in models))


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_trees(data, name):
    X = data[0]
    ours, theirs = (getattr(library, name)(X, metric="minkowski", p=3) for library in (vicinal, sklearn.neighbors))
    ours, Q, radii = (
        pickle.loads(pickle.dumps(ours)),
        X[:12] + 0.1,
        np.linspace(0, 2, 12),
    )
    assert_allclose(ours.query(Q, 3), theirs.query(Q, 3))
    assert_array_equal(ours.query_radius(Q, radii, count_only=True), theirs.query_radius(Q, radii, count_only=True))
    assert_allclose(
        *(np.concatenate(np.ravel(tree.query_radius(Q, 1, True, sort_results=True))) for tree in (ours, theirs))
    )
    assert_array_equal(ours.two_point_correlation(X, [0.5, 1]), theirs.two_point_correlation(X, [0.5, 1]))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_frames_and_other_containers(data, form):
    X, y = data[0], data[1].astype(str)
    assert_array_equal(
        KNeighborsClassifierCV(9).fit(form(X), pl.Series(y)).predict(form(X)),
        KNeighborsClassifierCV(9).fit(X, y).predict(X),
    )


def test_a_nan_in_a_later_block_of_radius_queries_gets_its_own_row_number(random):
    model, Q = (
        vicinal.RadiusNeighborsRegressor(1e-3).fit(random.random((20_000, 1)), np.ones(20_000)),
        np.full((9000, 1), 0.5),
    )
    Q[8765] = np.nan
    with pytest.raises(ValueError, match="NaN in row 8765,"):
        model.predict(Q)


def test_missing_targets_are_refused():
    with pytest.raises(ValueError, match="y contains NaN"):
        KNeighborsRegressor().fit(LINE, np.array([1, None, 2, 3]))


def test_packed_bits_have_as_many_features_as_bits(data):
    X, y = data[0] > 0, data[1]
    packed = KNeighborsClassifier(metric="jaccard").fit(vicinal.PackedBits(np.packbits(X, axis=1), 3), y)
    assert_array_equal(packed.predict(X), KNeighborsClassifier(metric="jaccard").fit(X, y).predict(X))


def test_an_infinitely_far_row_is_the_only_outlier():
    model = vicinal.LocalOutlierFactor(2, metric="bhattacharyya")
    assert model.fit_predict([[1, 0], [1, 0], [1, 0], [0, 1]]).tolist() == [1, 1, 1, -1]


def test_reordered_columns_are_refused(data):
    frame = pd.DataFrame(data[0], columns=list("abc"))
    with pytest.raises(ValueError, match="same order"):
        KNeighborsClassifier().fit(frame, data[1]).predict(frame[list("cba")])


def test_in_pipelines_searches_and_other_estimators(data):
    X, y = load_iris(return_X_y=True)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), KNeighborsClassifier()), {"kneighborsclassifier__n_neighbors": [1, 9]}, n_jobs=2
    )
    assert search.fit(X, y).best_score_ > 0.94
    X, y = data
    clusters = make_pipeline(
        vicinal.RadiusNeighborsTransformer(radius=0.7), DBSCAN(0.7, metric="precomputed")
    ).fit_predict(X)
    assert_array_equal(clusters, DBSCAN(0.7).fit_predict(X))
    options = {"n_neighbors": 10, "eigen_solver": "dense"}
    unrolled = make_pipeline(vicinal.KNeighborsTransformer(n_neighbors=10), Isomap(metric="precomputed", **options))
    assert_allclose(unrolled.fit_transform(X), Isomap(**options).fit_transform(X), atol=1e-8)
    tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250)
    assert np.isfinite(make_pipeline(vicinal.KNeighborsTransformer(n_neighbors=17), tsne).fit_transform(X)).all()


@pytest.mark.parametrize("model", [KNeighborsRegressor(200), KNeighborsClassifier(200)])
def test_prediction_memory_grows_with_neither_k_nor_classes(random, model):
    model.fit(random.random((5000, 1)), random.integers(2000, size=5000))
    Q = random.random((100_000, 1))
    model.predict(Q[:9])
    tracemalloc.start()
    model.predict(Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(Q) * 200 * 16 / 4


@pytest.mark.parametrize("group_size", [1, 7, 90])
def test_scores_for_every_k_equal_refitting(random, group_size):
    X, y = (
        random.integers(0, 5, (60 if group_size == 1 else 200, 3)),
        random.integers(3, size=60 if group_size == 1 else 200),
    )
    groups, options = (
        np.arange(len(y)) // group_size,
        {"weights": ["uniform", "distance", "gaussian"], "metrics": ["manhattan"]},
    )
    classifier = KNeighborsClassifierCV(4, class_weight={0: 1.5}, **options).fit(X, y, groups.astype(str))
    regressor = KNeighborsRegressorCV(4, **options).fit(X, y * 1.0, groups)
    for chosen, plain in (classifier, KNeighborsClassifier(class_weight={0: 1.5})), (regressor, KNeighborsRegressor()):
        for parameters, score in zip(chosen.cv_results_["params"], chosen.cv_results_["mean_test_score"], strict=True):
            predicted = cross_val_predict(plain.set_params(**parameters), X, y, groups=groups, cv=LeaveOneGroupOut())
            expected = np.mean(predicted == y) if chosen is classifier else 1 - np.mean((predicted - y) ** 2) / y.var()
            assert score == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"])
def test_other_scorers(data, scoring):
    X, y = data
    results, scorer = KNeighborsClassifierCV(5, scoring=scoring).fit(X, y).cv_results_, get_scorer(scoring)
    method = "predict" if scoring in ("balanced_accuracy", "f1_macro") else "predict_proba"
    predicted = cross_val_predict(KNeighborsClassifier(), X, y, cv=LeaveOneOut(), method=method)
    assert results["mean_test_score"][4] == pytest.approx(
        scorer._sign * scorer._score_func(y, predicted, **scorer._kwargs)
    )
    assert (results["standard_error"] > 0).all()


def test_standard_errors_and_the_rule_of_one(data):
    model = KNeighborsClassifierCV(500, one_standard_error=True).fit(*data)
    scores, errors = model.cv_results_["mean_test_score"], model.cv_results_["standard_error"]
    assert len(scores) == 119
    assert_allclose(errors, np.sqrt(scores * (1 - scores) / 119))
    assert model.n_neighbors_ == 1 + np.flatnonzero(scores >= scores.max() - errors[scores.argmax()])[-1]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_can_be_kept_from_predicting_each_other(random, form):
    X, y = form(np.tile(random.normal(size=(300, 2)), (2, 1))), np.tile(random.integers(2, size=300), 2)
    assert KNeighborsClassifierCV(1).fit(X, y).best_score_ == 1
    assert KNeighborsClassifierCV(1, group_duplicates=True).fit(X, y).best_score_ < 0.6


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (KNeighborsClassifier(weights="cubic"), {}, "weights must be one of"),
        (KNeighborsClassifier(ties="last"), {}, "ties must be one of"),
        (KNeighborsClassifier(0), {}, "n_neighbors must be"),
        (KNeighborsClassifier(class_weight={"c": 2}), {}, "not among the classes"),
        (KNeighborsClassifier(), {"sample_weight": [1, -1, 1, 1]}, "negative"),
        (KNeighborsClassifierCV(), {"groups": [1, 1, 1, 1]}, "at least two groups"),
        (KNeighborsClassifierCV(), {"groups": [1, 2]}, "each of the 4 rows"),
    ],
)
def test_bad_options(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(LINE, SIDES, **arguments)


@pytest.mark.parametrize("scoring", ["neg_mean_absolute_error", "neg_mean_squared_error", "r2"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
def test_numeric_scores_of_classes_in_small_dtypes(data, scoring, dtype):
    X, y = data[0], (50 * (data[1] + 1)).astype(dtype)
    small, wide = (KNeighborsClassifierCV(5, scoring=scoring).fit(X, labels) for labels in (y, y.astype(float)))
    assert_array_equal(small.cv_results_["mean_test_score"], wide.cv_results_["mean_test_score"])


def test_a_lone_row_leaves_a_score_without_a_standard_error(data):
    X, y = data[0], np.append(data[1][:-1], 7)
    model = KNeighborsClassifierCV(5, scoring="neg_log_loss", one_standard_error=True).fit(X, y)
    assert model.best_score_ == pytest.approx(-log_loss(y, model.predict_proba(None)))
    assert np.isnan(model.cv_results_["standard_error"]).all()


def test_bad_weights_are_named(data):
    with pytest.raises(ValueError, match="weights must be one of"):
        KNeighborsClassifier().fit(*data).set_params(weights="distanse").predict(data[0])
    with pytest.raises(ValueError, match="class_weight must be"):
        KNeighborsClassifier(class_weight=np.ones(3)).fit(*data)


def test_a_trees_sample_weight_changes_nothing_as_in_scikit_learn(data, random):
    X, weights = data[0], random.integers(3, size=120)
    ours, theirs = (library.KDTree(X, sample_weight=weights) for library in (vicinal, sklearn.neighbors))
    assert_allclose(ours.query(X, 4), theirs.query(X, 4))
    assert_array_equal(ours.query_radius(X, 1, count_only=True), theirs.query_radius(X, 1, count_only=True))
    assert_array_equal(ours.two_point_correlation(X, [0.5, 1]), theirs.two_point_correlation(X, [0.5, 1]))


@pytest.mark.parametrize("name", ["NearestNeighbors", "KNeighborsClassifier"])
def test_estimators_pass_for_scikit_learns(name):
    assert isinstance(getattr(vicinal, name)(), getattr(sklearn.neighbors, name))


def _imbalanced_learn():
    """It is not among the test extras, since it holds scikit-learn back from its latest release."""
    return pytest.importorskip("imblearn", reason="imbalanced-learn is not installed")


def test_smote_takes_our_neighbours(data):
    smote = _imbalanced_learn().over_sampling.SMOTE
    X, y = data[0], np.arange(len(data[0])) % 4 == 0
    searches = vicinal.NearestNeighbors(n_neighbors=6), 5
    assert_allclose(*(smote(k_neighbors=k, random_state=0).fit_resample(X, y)[0] for k in searches))


@pytest.mark.parametrize("name", ["CondensedNearestNeighbour", "OneSidedSelection", "NeighbourhoodCleaningRule"])
def test_imbalanced_learn_takes_our_estimators(random, name):
    under_sampling = _imbalanced_learn().under_sampling
    X, y = random.normal(size=(120, 2)), np.arange(120) % 4 == 0
    is_cleaning = name == "NeighbourhoodCleaningRule"
    options = (
        {"edited_nearest_neighbours": under_sampling.EditedNearestNeighbours()} if is_cleaning else {"random_state": 0}
    )
    for kind in ["KNeighborsClassifier"] + ["NearestNeighbors"] * is_cleaning:
        models = [getattr(library, kind)(n_neighbors=3 + (kind[0] == "N")) for library in (vicinal, sklearn.neighbors)]
        ours, theirs = (
            getattr(under_sampling, name)(n_neighbors=model, **options).fit_resample(X, y) for model in models
        )
        assert_array_equal(ours[0], theirs[0])


@pytest.mark.parametrize("include_self", [False, True])
def test_scikit_learns_graph_functions_take_our_estimators(random, include_self):
    from sklearn import neighbors

    X = random.normal(size=(50, 2))
    for graph, size in (neighbors.kneighbors_graph, 3), (neighbors.radius_neighbors_graph, 0.5):
        ours, theirs = (graph(rows, size, include_self=include_self) for rows in (vicinal.NearestNeighbors().fit(X), X))
        assert (ours != theirs).nnz == 0


def test_a_bagged_member_keeps_only_its_own_rows(random):
    import pickle

    from sklearn.ensemble import BaggingRegressor

    X = random.normal(size=(20_000, 10))
    bagged = BaggingRegressor(vicinal.KNeighborsRegressor(), max_samples=0.02, random_state=0).fit(X, X[:, 0])
    member, drawn = bagged.estimators_[0], np.unique(bagged.estimators_samples_[0])
    assert len(pickle.dumps(member)) < 0.04 * X.nbytes
    assert_array_equal(member.kneighbors(X[:9])[1], drawn[vicinal.Index(X[drawn]).query(X[:9], 5)[1]])
    assert_array_equal(member.explain(X[:9]).labels, X[member.explain(X[:9]).rows, 0])
    with pytest.raises(ValueError, match="were not kept"):
        member.predict(None)
