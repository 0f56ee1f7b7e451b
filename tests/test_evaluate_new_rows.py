"""The score that `evaluate` gives must hold on new rows: later ones, new individuals, and those without a leak."""

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

import vicinal
from vicinal.cli.verdict import verdict
from vicinal.tables.evaluation.splits import forward_splits
from vicinal.tables.features.training import prepare


@pytest.fixture(autouse=True)
def no_bayes_error(monkeypatch):
    """It takes most of the time."""
    monkeypatch.setattr("vicinal.tables.evaluation.least_error.LEAST_GROUPS", np.inf)


def score(found):
    return found.models[found.best].scores[found.measure].value


@pytest.fixture
def prices(random):
    """Three random walks, with steps of standard deviation 1."""
    days = np.datetime64("2024-01-01") + np.arange(100)
    walks = random.normal(size=(3, 100)).cumsum(axis=1)
    return pl.DataFrame({"day": np.tile(days, 3), "firm": np.repeat(list("abc"), 100), "price": walks.ravel()})


def test_later_rows_give_the_score_if_they_are_harder(prices):
    found = vicinal.evaluate(prices, "price")
    assert (found.forecast.column, found.forecast.start, found.held_out) == ("day", "2024-03-01", 120)
    assert found.forecast.random_score.value < 1.2 < 2 < score(found)
    assert "later rows, by 'day'" in verdict(found) and "'day'" in found.notes[0]
    assert score(vicinal.evaluate(prices.sample(fraction=1, shuffle=True, seed=0), "price")) == pytest.approx(
        score(found)
    )
    at_random = vicinal.evaluate(prices, "price", time=False)
    assert (at_random.forecast, score(at_random)) == (None, found.forecast.random_score.value)


@pytest.mark.parametrize(("name", "is_time"), [("Year", True), ("year_built", False), ("level", False)])
def test_years_are_times_unless_they_describe_the_subject(prices, name, is_time):
    years = prices.with_columns(day=1900 + pl.col("day").rank("dense")).rename({"day": name})
    assert bool(vicinal.evaluate(years, "price", keep=[name]).forecast) == is_time


def test_dates_that_do_not_matter_leave_the_folds_random(prices, random):
    x = random.normal(size=300)
    table = prices.with_columns(x=x, price=x + random.normal(size=300))
    assert vicinal.evaluate(table, "price").forecast is None
    assert vicinal.evaluate(table, "price", time="DAY", ignore=["day"]).held_out == 120
    with pytest.raises(ValueError, match="'firm' holds neither"):
        vicinal.evaluate(table, "price", time="firm")


def test_forecast_learns_from_no_later_row_and_splits_no_group(prices):
    training = prepare(prices.with_columns(shop=pl.int_range(300) % 7), "price", groups="shop", time="day")
    _, days = training.time
    pairs = forward_splits(training, days, 0).pairs
    assert len(pairs) == 2
    for train, test in pairs:
        assert days[train].max() < days[test].min()
        assert not set(training.groups[train]) & set(training.groups[test])


LEAKS = {
    "threshold": (lambda a, b, c: a > 0.3, "column", ["a"]),
    "curve": (lambda a, b, c: np.exp(b), "column", ["b"]),
    "sum": (lambda a, b, c: a + 2 * b - c, "sum", ["a", "b", "c"]),
    "threshold of a sum": (lambda a, b, c: a - c > 0, "sum", ["a", "c"]),
}


@pytest.mark.parametrize("form", LEAKS)
def test_leak_is_named_with_the_score_without_it(random, form):
    target, kind, columns = LEAKS[form]
    table = dict(zip("abcde", random.normal(size=(5, 200)), strict=True))
    table["y"] = target(table["a"], table["b"], table["c"])
    found = vicinal.evaluate(table, "y")
    assert (found.leak.kind, found.leak.columns) == (kind, columns)
    assert found.leak.score_without.value == score(vicinal.evaluate(table, "y", ignore=columns))
    assert repr(columns[0]) in verdict(found) and found.leak.summary in found.notes[-2 if found.classes else -1]


def test_a_gap_or_a_category_can_leak(random):
    left = random.random(200) < 0.3
    leaks = {"notice": np.where(left, random.normal(size=200), np.nan), "status": np.where(left, "gone", "here")}
    assert vicinal.evaluate({"x": random.normal(size=200), **leaks, "y": left}, "y").leak.columns == list(leaks)


@pytest.mark.parametrize("numbered", ["class by class", "at random"])
def test_number_that_acts_as_an_id(random, numbered):
    animals = np.arange(40).repeat(8)
    numbers = animals if numbered == "class by class" else random.permutation(40)[animals]
    table = {
        "animal": numbers,
        "size": random.normal(size=40)[animals] + random.normal(0, 0.05, 320),
        "y": animals // 20,
    }
    found = vicinal.evaluate(table, "y")
    assert (found.leak.kind, found.leak.columns) == ("ID", ["animal"])
    assert found.leak.score_without.value < 0.7 < 0.9 < score(found)
    assert vicinal.evaluate(table, "y", groups="animal").leak is None


def test_given_groups_are_not_chained_by_equal_rows(random):
    weights = np.c_[np.full(30, 40.0), random.uniform(50, 300, (30, 4))]  # all are born alike
    table = {"chick": np.arange(30).repeat(5), "weight": weights.ravel(), "y": np.arange(150) // 75}
    assert len(set(prepare(table, "y", groups="chick").groups)) == 30


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_easy_tables_are_not_told_that_they_leak(load):
    data = load()
    for y in data.target, data.target == 0:
        assert vicinal.evaluate(dict(zip(data.feature_names, data.data.T, strict=True), y=y), "y").leak is None


def test_life_table(random):
    age = np.tile(np.arange(100), 2)
    risk = np.exp(-age) / 100 + np.exp(age / 20 - 6) * np.repeat([1, 0.8], 100)
    found = vicinal.evaluate({"age": age, "sex": np.repeat(["m", "w"], 100), "risk": risk}, "risk")
    assert found.models[found.best].scores["r2"].value > 0.99
    assert (found.leak, found.forecast) == (None, None)
