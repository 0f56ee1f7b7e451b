import json

import numpy as np
import pytest

import vicinal
from vicinal.tables.evaluation import evaluate as evaluation
from vicinal.tables.evaluation.scores import number_scores, proportion


def as_table(X, y, **others):
    return {**{f"x{number}": column for number, column in enumerate(X.T)}, "y": y, **others}


def accuracy(found, model="knn"):
    return found.models[model].scores["accuracy"]


def test_two_gaussians(random):
    y = np.arange(1000) % 2
    found = vicinal.evaluate(as_table(random.normal(size=(1000, 2)) + np.outer(y, [2, 0]), y), target="Y")
    for model in "knn", "gaussian", "gaussian-shared", "gaussian-diagonal":
        assert accuracy(found, model).low < 1 - 0.1587 < accuracy(found, model).high + 0.01
    assert accuracy(found, "baseline").value == pytest.approx(0.5, abs=0.01)
    assert found.bayes_error.low < 0.1587 < found.bayes_error.high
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
    options = {"task": "auto", "groups": None, "ignore": [], "keep": []}
    training = evaluation.prepare(as_table(random.normal(size=(200, 3)) + y[:, None], y), "y", **options)
    test = np.arange(200) < 50
    before = evaluation._predict_fold(training, test, "cpu")
    training.y[test], training.matrix[0, 0] = 0, 1e6
    for name, predictions in evaluation._predict_fold(training, test, "cpu").items():
        np.testing.assert_array_equal(predictions[1:], before[name][1:])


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
    assert (found.best, found.rows, found.classes, found.bayes_error) == ("knn", 499, None, None)
    assert found.models["knn"].scores["r2"].value > 0.75 > 0.1 > found.models["linear"].scores["r2"].value
    assert [each.row for each in found.suspects] == [8]


def test_time_series_gets_a_caution(random):
    days, y = np.datetime64("2024-01-01") + np.arange(40), random.normal(size=40).cumsum()
    (note,) = vicinal.evaluate({"day": days, "y": y}, "y").notes
    assert note.startswith("Rows are in order of 'day', but folds are random")
    assert vicinal.evaluate({"day": random.permutation(days), "y": y}, "y").notes == []


def test_large_table_holds_out_one_fold(random, monkeypatch):
    monkeypatch.setattr(evaluation, "ALL_FOLDS_ROWS", 100)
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
        ("winequality-white", "quality", 4898, 0.5, 0.6),  # 0.64 and more if its copies leak
    ],
)
def test_real_classes(real_data, name, target, rows, low, high):
    found = vicinal.evaluate(real_data(f"csv/{name}.csv"), target)
    assert found.rows == rows
    assert low <= accuracy(found).value <= high


def test_real_numbers(real_data):
    found = vicinal.evaluate(real_data("csv/AirQualityUCI.csv"), "CO(GT)")
    assert [column.kind for column in found.columns] == ["date", "time", *["number"] * 12]
    assert (found.rows, found.targets.min()) == (7674, 0.1)
    assert found.models["knn"].scores["r2"].value > 0.9
