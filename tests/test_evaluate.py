import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import vicinal
from vicinal.cli.verdict import verdict
from vicinal.tables.evaluation.comparison import predict_split
from vicinal.tables.evaluation.scores import auc_terms, class_scores, log_losses, number_scores, proportion
from vicinal.tables.features.training import prepare
from vicinal.tables.models.stakes import Stakes


def as_table(X, y, **others):
    return {**{f"x{number}": column for number, column in enumerate(X.T)}, "y": y, **others}


def accuracy(found, model="knn"):
    return found.models[model].scores["accuracy"]


def test_two_gaussians(random):
    y = np.arange(1000) % 2
    found = vicinal.evaluate(as_table(random.normal(size=(1000, 2)) + np.outer(y, [2, 0]), y), target="Y")
    for model in "learned", "knn", "gaussian", "gaussian-shared", "gaussian-diagonal":
        assert accuracy(found, model).low < 1 - 0.1587 < accuracy(found, model).high + 0.01
    assert accuracy(found, "baseline").value == pytest.approx(0.5, abs=0.01)
    assert found.bayes_error.low < 0.1587 < found.bayes_error.high
    assert all(share.low - 0.03 < claim < share.high + 0.03 for claim, share in found.models["learned"].calibration)
    assert found.confusion.sum(axis=1).tolist() == [500, 500]
    assert found.confusion[1, 1] / 500 == found.models[found.best].recall["1"].value
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["classes"] == {"0": 500, "1": 500}


def test_neither_repeats_nor_row_numbers_leak(random):
    X, y = random.normal(size=(150, 4)).repeat(3, axis=0), np.arange(450) // 225
    found = vicinal.evaluate(as_table(X, y, line=np.arange(450)), "y")
    assert accuracy(found).value < 0.62
    assert found.bayes_error.high > 0.4
    assert found.columns[-1].kind == "row number"


@pytest.mark.parametrize(("name", "groups"), [("patient", "patient"), ("patient_id", None)])
def test_groups_stay_together(random, name, groups):
    patients = np.arange(80).repeat(5)
    X, y = random.normal(size=(80, 4))[patients] + random.normal(0, 0.01, (400, 4)), patients % 2
    found = vicinal.evaluate(as_table(X, y, **{name: patients}), "y", groups=groups)
    assert accuracy(found).value < 0.7
    assert accuracy(found).high - accuracy(found).low > 0.15  # as for 80 rows, not 400


def test_held_out_rows_play_no_part_in_any_choice(random):
    y = np.arange(200) % 2
    training = prepare(as_table(random.normal(size=(200, 3)) + y[:, None], y), "y")
    test, train = np.split(np.arange(200), [50])
    before = predict_split(training, train, test, Stakes(), "cpu")
    training.y[test] = 0
    training.matrix[0, 0] = 1e6
    for name, (predictions, *_) in predict_split(training, train, test, Stakes(), "cpu").items():
        np.testing.assert_array_equal(predictions[1:], before[name][0, 1:])


def test_equal_rows_of_coarse_columns_are_separate_cases(random):
    a, b = random.integers(2, size=(2, 400))
    y = a ^ b ^ (np.arange(400) % 10 == 0)
    found = vicinal.evaluate({"a": np.array(["p", "q"])[a], "b": b, "y": y}, "y")
    assert accuracy(found).value > 0.85
    assert found.bayes_error.low < 0.1 < found.bayes_error.high


def test_flipped_labels_are_found_and_a_small_class_is_not_listed(random):
    y = np.r_[np.arange(580) % 2, [2] * 20]
    X = random.normal(size=(600, 2)) + np.outer(y == 1, [8, 0])  # class 2 lies within class 0
    y[[10, 21, 333]] ^= 1
    found = vicinal.evaluate(as_table(X, y, id=[f"R{row}" for row in range(600)]), "y")
    assert {(each.row, each.id, each.suggested) for each in found.suspects} == {
        (11, "R10", "0"),
        (22, "R21", "1"),
        (334, "R333", "1"),
    }


def test_numeric_target(random):
    X = random.uniform(-2, 2, (500, 2))
    y = X[:, 0] ** 2 + random.normal(0, 0.1, 500)
    y[7], y[3] = 9, np.nan
    found = vicinal.evaluate(as_table(X, y), "y")
    assert (found.best, found.rows, found.classes, found.bayes_error) == ("learned", 499, None, None)
    assert found.models["knn"].scores["r2"].value > 0.75 > 0.1 > found.models["linear"].scores["r2"].value
    assert [each.row for each in found.suspects] == [8]
    assert found.importances["x0"] > 0.9
    np.testing.assert_array_equal(found.targets, np.delete(y, 3))


@pytest.mark.parametrize("task", ["classes", "number"])
def test_row_order_changes_no_finding(random, task):
    X = random.normal(size=(120, 3)).round()
    y = (X.sum(axis=1) + random.normal(size=120)).clip(-1, 1).round()
    shops = random.choice([f"shop {number}" for number in range(40)] + [""] * 10, 120)
    first, second = (
        vicinal.evaluate(as_table(X[rows], y[rows], shop=shops[rows]), "y", task=task, groups="shop").to_dict()
        for rows in (np.arange(120), random.permutation(120))
    )
    assert len(first.pop("suspects")) == len(second.pop("suspects"))
    assert first == second


@pytest.mark.parametrize("size", [1e200, 1e-200])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_targets_of_any_size(random, size):
    X = random.normal(size=(60, 2))
    y = X.sum(axis=1) + random.normal(size=60)
    y[5] = 40
    plain, scaled = (vicinal.evaluate(as_table(X, targets), "y") for targets in (y, size * y))
    assert [each.row for each in scaled.suspects] == [each.row for each in plain.suspects] == [6]
    for name, result in plain.models.items():
        assert scaled.models[name].scores["rmse"].high / size == pytest.approx(result.scores["rmse"].high)
        assert scaled.models[name].scores["r2"].value == pytest.approx(result.scores["r2"].value)


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_agree_with_scikit_learn(random, classes):
    y = random.choice(classes, 300, p=random.dirichlet([3] * classes))
    votes = 1 + random.integers(4, size=(300, classes)) + 2 * np.eye(classes)[y]  # with many ties
    shares = votes / votes.sum(axis=1, keepdims=True)
    predicted = shares.argmax(axis=1)
    found = class_scores(y, predicted, log_losses(y, shares), auc_terms(y, shares), np.arange(300), None, None)
    assert {name: score.value for name, score in found.items()} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "auc": metrics.roc_auc_score(np.eye(classes)[y], shares),
            "log_loss": metrics.log_loss(y, shares),
        }
    )


def test_intervals_for_rare_classes_cover(random):
    covered = np.zeros(2)
    for _ in range(200):
        y = (random.random(400) < 0.15).astype(int)
        chance = 1 / (1 + np.exp(0.5 - random.normal(y)))
        shares = np.c_[1 - chance, chance]
        found = class_scores(y, shares.argmax(axis=1), chance, auc_terms(y, shares), np.arange(400), None, None)
        # Unit normals that are 1 apart have an AUC of Φ(1/√2), and a recall of Φ(1/2) each.
        for at, (name, truth) in enumerate([("auc", 0.7602), ("balanced_accuracy", 0.6915)]):
            covered[at] += found[name].low < truth < found[name].high
    assert (covered > 178).all() and (covered < 199).all()


def test_rare_class(random):
    y = np.arange(400) % 16 == 0
    table = as_table(random.normal(size=(400, 1)) + 0.9 * y[:, None], np.where(y, "bad", "good"))
    plain = vicinal.evaluate(table, "y")
    reached = min(1 - accuracy(plain, name).value for name in plain.models)
    assert plain.bayes_error.low <= plain.bayes_error.estimate <= reached <= 1 / 16
    assert "recall of the rare class 'bad'" in verdict(plain) and "AUC is 0.7" in verdict(plain)

    equal = vicinal.evaluate(table, "y", priors="equal")
    assert accuracy(equal, "baseline").value == pytest.approx(0.5)
    assert accuracy(equal, equal.best).low < 0.674 < accuracy(equal, equal.best).high  # Φ(0.45)
    assert 0.15 < equal.bayes_error.estimate <= 1 - accuracy(equal, equal.best).value


def test_costs_pick_the_best_model(random, monkeypatch):
    monkeypatch.setattr("vicinal.tables.evaluation.least_error.LEAST_GROUPS", np.inf)
    y = np.arange(200) % 10 == 0
    table = as_table(random.normal(size=(200, 1)) + 2 * y[:, None], np.where(y, "bad", "good"))
    found = vicinal.evaluate(table, "y", costs={("bad", "good"): 20})
    (_, missed), (false_alarms, _) = found.confusion
    costs = {name: result.scores["cost"].value for name, result in found.models.items()}
    assert costs[found.best] == min(costs.values()) == pytest.approx((20 * missed + false_alarms) / 200)
    assert costs["baseline"] == pytest.approx(0.9)  # always "bad"


def test_verdict_says_when_other_models_do_far_better(random):
    X = random.uniform(-1, 1, (300, 12))
    y = (np.sin(9 * X[:, 0]) > 0) ^ (random.random(300) < 0.1)
    assert "Other models do far better" in verdict(vicinal.evaluate(as_table(X, y), "y"))


def test_models_that_would_not_fit_are_left_out(random):
    y = np.arange(40) % 2
    found = vicinal.evaluate(as_table(random.normal(size=(40, 600)) + y[:, None], y), "y")
    assert list(found.models) == ["baseline", "learned", "knn", "gaussian-diagonal"]
    assert (accuracy(found).value, found.bayes_error, found.leak) == (1, None, None)
    assert "too few for the covariances of 600 features" in found.notes[0]


@pytest.mark.slow
def test_many_classes_and_a_long_label_take_little_memory(random):
    table = {f"c{column}": random.integers(50, size=1200).astype(str).astype(object) + "v" for column in range(8)}
    labels = [f"k{row % 300}" for row in range(1200)]
    labels[0] = "long" * 100_000
    tracemalloc.start()
    found = vicinal.evaluate(table | {"y": labels}, "y")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2e8
    assert any("full covariance is left out" in note and "0.4 GB" in note for note in found.notes)


def test_large_table_holds_out_one_fold(random, monkeypatch):
    monkeypatch.setattr("vicinal.tables.evaluation.splits.ALL_FOLDS_ROWS", 100)
    monkeypatch.setattr("vicinal.tables.models.tuning.METRIC_ROWS", 50)
    y = np.arange(300) % 2
    found = vicinal.evaluate(as_table(random.normal(size=(300, 2)) + 6 * y[:, None], y), "y")
    assert (found.held_out, accuracy(found).value) == (60, 1)


def test_class_of_one_row_and_too_few_rows(random):
    found = vicinal.evaluate(as_table(random.normal(size=(12, 2)), ["a"] * 11 + ["b"]), "y")
    assert found.models["knn"].recall["b"].value == 0
    with pytest.raises(ValueError, match="at least 10 rows"):
        vicinal.evaluate(as_table(random.normal(size=(4, 2)), list("abab")), "y")


def test_intervals_cover(random):
    groups, hits, fits = np.arange(300) // 3, 0, 0
    for _ in range(300):
        found = proportion((random.random(100) < 0.8)[groups], groups)
        hits += found.low < 0.8 < found.high
        signal = random.normal(size=300)
        found = number_scores(signal + random.normal(size=300), signal, np.arange(300))["r2"]
        fits += found.low < 0.5 < found.high
    assert 270 < hits < 297
    assert 270 < fits < 297


@pytest.mark.parametrize(
    ("name", "target", "rows", "low", "high"),
    [
        ("penguins", "species", 344, 0.98, 1),
        ("penguins-raw", "species", 344, 0.98, 1),
        ("titanic", "survived", 891, 0.78, 0.85),
        # 0.64 and more if its copies leak
        pytest.param("winequality-white", "quality", 4898, 0.5, 0.6, marks=pytest.mark.slow),
    ],
)
def test_real_classes(real_data, name, target, rows, low, high):
    found = vicinal.evaluate(real_data(f"csv/{name}.csv"), target)
    assert (found.rows, found.leak, found.forecast) == (rows, None, None)
    assert low <= accuracy(found).value <= high


@pytest.mark.slow
def test_real_numbers(real_data):
    found = vicinal.evaluate(real_data("csv/AirQualityUCI.csv"), "CO(GT)")
    assert [column.kind for column in found.columns] == ["date", "time", *["number"] * 12]
    assert (found.rows, found.targets.min()) == (7674, 0.1)
    assert found.forecast.column == "Date"
    assert found.forecast.random_score.value < 0.45 < 0.6 < found.models[found.best].scores["rmse"].value
