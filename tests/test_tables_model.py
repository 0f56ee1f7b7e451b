import datetime
import os

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import vicinal

pytestmark = pytest.mark.filterwarnings("error::vicinal.TableWarning")
MODELS = "learned", "knn", "gaussian", "gaussian-shared", "gaussian-diagonal", "baseline"


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    buys = random.random(400) < 0.3
    return pl.DataFrame(
        {
            "id": [f"P{row}" for row in range(400)],
            "income": random.lognormal(10 + 0.6 * buys, 0.4).round(2),
            "age": random.normal(40 + 8 * buys, 9).round(1),
            "home": np.where(random.random(400) < 0.3 + 0.4 * buys, "owner", "tenant"),
            "buys": np.where(buys, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def model(people):
    return vicinal.fit_table(people, "buys")


@pytest.mark.parametrize("kind", MODELS)
def test_saved_model_predicts_the_same(people, tmp_path, kind):
    fitted = vicinal.fit_table(people, "buys", model=kind, priors="equal", costs={("yes", "no"): 2})
    vicinal.save(fitted, tmp_path / "model")
    found = vicinal.load(tmp_path / "model").predict(people)
    assert_frame_equal(found, fitted.predict(people), check_exact=True)
    assert found.columns == [*people.columns, "prediction", "probability_no", "probability_yes"]
    assert (found["prediction"] == "yes").to_list() == (
        2 * found["probability_yes"] > found["probability_no"]
    ).to_list()


@pytest.mark.parametrize(("target", "priors"), [("buys", None), ("buys", "equal"), ("age", None)])
def test_agrees_with_scikit_learn(people, target, priors):
    from sklearn.neighbors import NearestNeighbors

    train, test = people[:300].select("income", "home", target), people[300:]
    fitted = vicinal.fit_table(train, target, k=7, metric="euclidean", weights="uniform", priors=priors)
    X, Q = (np.c_[each["income"] / train["income"].std(ddof=0), each["home"].to_dummies()] for each in (train, test))
    theirs = train[target].to_numpy()[NearestNeighbors(n_neighbors=7).fit(X).kneighbors(Q)[1]]
    if target == "age":
        np.testing.assert_allclose(fitted.predict(test)["prediction"], theirs.mean(axis=1))
    else:
        yes, no = (
            (theirs == name).sum(axis=1) / ((train[target] == name).sum() if priors else 1) for name in ("yes", "no")
        )
        expected = (1 - fitted.smoothing) * yes / (yes + no) + fitted.smoothing / 2
        np.testing.assert_allclose(fitted.predict(test)["probability_yes"], expected, atol=1e-11)
        assert 0.02 < fitted.smoothing < 0.3


def test_linear_model_and_mean_can_be_fitted_and_saved(people, tmp_path):
    design = np.c_[people["income"], people["home"].to_dummies()]
    expected = {
        "linear": design @ np.linalg.lstsq(design, people["age"].to_numpy())[0],
        "baseline": people["age"].mean(),
    }
    for name, predictions in expected.items():
        vicinal.save(vicinal.fit_table(people, "age", model=name, ignore=["buys"]), tmp_path / "model")
        np.testing.assert_allclose(vicinal.load(tmp_path / "model").predict(people)["prediction"], predictions, 1e-4)


@pytest.mark.parametrize("options", [{}, {"k": 40, "weights": "distance"}, {"model": "gaussian-shared"}])
def test_fit_says_when_a_class_is_never_predicted(random, options):
    table = dict(zip("abc", random.normal(size=(3, 300)), strict=True)) | {"y": ["bad"] * 15 + ["good"] * 285}
    (note,) = vicinal.fit_table(table, "y", **options).notes
    assert "never predicts 'bad'" in note and "--cost bad:good=10" in note
    assert vicinal.fit_table(table, "y", priors="equal", **options).notes == []


@pytest.mark.parametrize("kind", ["learned", "knn", "gaussian"])
def test_row_order_changes_no_prediction(people, kind):
    coarse = people.with_columns(pl.col("income") // 5000, pl.col("age") // 5)
    first, second = (
        vicinal.fit_table(table, "buys", model=kind)
        for table in (coarse, coarse.sample(fraction=1, shuffle=True, seed=1))
    )
    assert (first.description, first.notes, first.far) == (second.description, second.notes, second.far)
    assert_frame_equal(first.predict(coarse), second.predict(coarse), check_exact=True)


def test_intervals_and_shares(people, model):
    fitted = vicinal.fit_table(people[:250], "age")
    found = fitted.predict(people[250:], interval=0.8, explain=True)
    assert found["age"].is_between(found["prediction_low"], found["prediction_high"]).mean() == pytest.approx(
        0.8, abs=0.08
    )
    why = fitted.estimator.explain(
        fitted.scaling.apply(
            np.c_[
                people[250:251].select(
                    pl.col("buys") == "no",
                    pl.col("buys").alias("b") == "yes",
                    pl.col("home") == "owner",
                    pl.col("home").alias("h") == "tenant",
                    "income",
                )
            ]
        )
    )
    assert found.select("neighbor_2", "neighbor_2_share").row(0) == (f"P{why.rows[0][1]}", why.shares[0][1])
    for other in model, vicinal.fit_table(people, "age", k=5):
        with pytest.raises(ValueError, match="Only a learned model of a number"):
            other.predict(people, interval=0.9)


def test_case_spaces_and_order_do_not_matter(people, model):
    messy = people.select(pl.col("home").str.to_titlecase().alias(" HOME") + " ", "age", Income="income")
    assert_frame_equal(model.predict(messy)[:, -3:], model.predict(people)[:, -3:], check_exact=True)


def test_batches_keep_every_row_in_order(people, model, tmp_path, monkeypatch):
    people.write_csv(tmp_path / "new.csv")
    monkeypatch.setattr("vicinal.tables.reading.formats.BLOCK_BYTES", 2000)
    monkeypatch.setattr("vicinal.tables.reading.non_data_rows.SAMPLE_ROWS", 10)
    batches = list(model.predict_batches(tmp_path / "new.csv"))
    assert len(batches) > 3
    assert_frame_equal(pl.concat(batches).drop("income", "age"), model.predict(people).drop("income", "age"))


def test_new_file_may_write_numbers_another_way(people, model, tmp_path):
    (tmp_path / "new.csv").write_text(people.write_csv(separator=";").replace(".", ","))
    assert_frame_equal(model.predict(tmp_path / "new.csv")[:, -3:], model.predict(people)[:, -3:])


def test_explanation_names_ids_or_rows(people, model):
    found = model.predict(people[5:7], explain=True)
    assert found.select("neighbor_1", "neighbor_1_distance").rows() == [("P5", 0), ("P6", 0)]
    assert found["neighbor_1_buys"].to_list() == found["buys"].to_list()
    unlabelled_first = people.drop("id").with_columns(buys=pl.when(pl.int_range(400) > 1).then("buys"))
    assert vicinal.fit_table(unlabelled_first, "buys").predict(people[5:7], explain=True)["neighbor_1"].to_list() == [
        6,
        7,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("income") * 12, "'income' is about 12.0 times larger"),
        (pl.col("income") / 12, "'income' is about 12.0 times smaller"),
        (pl.col("age") * -1, "'age' lies mostly outside its training range"),
        (pl.col("home").replace("owner", "squatter"), "'home' has categories not seen.*'squatter'"),
        (pl.lit("old").alias("age"), "'age' holds no number in 400 rows, such as 'old'"),
        (pl.col("age") > 40, "'age' holds no number in 400 rows, such as '(true|false)'"),
        (pl.date(2024, 1, 31).alias("age"), "'age' holds no number in 400 rows, such as '2024-01-31'"),
        (pl.lit(1e300).alias("age"), "Far from all.*400 rows"),
        (pl.when(pl.col("id") != "P9").then("age"), "'age' is blank in 1 row, against none.*median stands in"),
        (pl.when(pl.col("id") != "P9").then("home"), "'home' is blank in 1 row"),
        (pl.lit(None, pl.Float64).alias("age"), "'age' is empty"),
        (pl.when(pl.col("id") == "P9").then(400).otherwise("age").alias("age"), r"Far from all.*1 row \(row 10\)"),
    ],
)
def test_warnings(people, model, change, message):
    with pytest.warns(vicinal.TableWarning) as caught:
        assert model.predict(people.with_columns(change)).height == 400
    assert pl.Series([str(each.message) for each in caught]).str.contains(message).any()


def test_dates_written_in_other_ways(tmp_path, monkeypatch):
    days = {"day": [f"2024-{month:02}-15" for month in range(1, 13)], "half": ["first"] * 6 + ["second"] * 6}
    # Only the first batch shows that the month comes first. The last row is a spreadsheet's 4 November 2024.
    (tmp_path / "new.csv").write_text("day\n02/25/2024\n02/11/2024\n45600\n")
    monkeypatch.setattr("vicinal.tables.reading.formats.BLOCK_BYTES", 5)
    assert vicinal.fit_table(days, "half").predict(tmp_path / "new.csv")["prediction"].to_list() == [
        "first",
        "first",
        "second",
    ]


def test_dates_match_the_serial_numbers_of_training():
    fitted = vicinal.fit_table(
        {"day": [45_300, 45_310, 45_600, 45_610], "half": ["first"] * 2 + ["second"] * 2}, "half"
    )
    found = fitted.predict({"day": ["2024-01-09", "14/11/2024"]}, explain=True)
    assert found.select("prediction", "neighbor_1", "neighbor_1_distance").rows() == [("first", 1, 0), ("second", 4, 0)]


@pytest.mark.parametrize(
    ("name", "values"), [("day", np.datetime64("2024-01-01") + np.arange(30)), ("year", range(1990, 2020))]
)
def test_dates_beyond_the_training_range(name, values):
    table = pl.DataFrame({name: values, "y": np.arange(30.0) ** 2})
    with pytest.warns(
        vicinal.TableWarning, match="beyond the training range, (2024-01-01 to 2024-01-28|1990 to 2017), in 2 rows"
    ):
        vicinal.fit_table(table[:28], "y").predict(table)


def test_blanks_are_not_counted_if_training_had_as_many(people):
    gappy = people.with_columns(age=pl.when(pl.col("age") > 35).then("age"))
    fitted = vicinal.fit_table(gappy, "buys")
    fitted.predict(gappy)
    with pytest.warns(vicinal.TableWarning, match=r"'age' is blank in 3\d\d rows, against 2\d.\d% in training"):
        fitted.predict(people.with_columns(age=pl.when(pl.col("age") > 50).then("age")))


def test_two_digit_years_are_placed_as_in_training():
    fitted = vicinal.fit_table(
        {"born": ["1925-03-01", "1926-03-01", "1990-03-01", "1991-03-01"], "age": [99, 98, 34, 33]}, "age", k=1
    )
    assert fitted.predict({"born": ["01-Mar-25"]})["prediction"].to_list() == [99]


FLAGS = [["FALSE", "TRUE"], [0, 1], [False, True], ["no", "Yes"]]


@pytest.mark.parametrize("trained", FLAGS)
def test_flags_match_in_any_spelling(trained):
    fitted = vicinal.fit_table({"member": trained * 5, "y": ["out", "in"] * 5}, "y")
    for flags in FLAGS:
        assert fitted.predict({"member": flags})["prediction"].to_list() == ["out", "in"]


@pytest.mark.parametrize("first", [4_000_000_000_000_001, 4_000_000_000_000_000_001])
def test_long_numbers_as_classes(random, first):
    x = random.normal(size=40)
    assert vicinal.fit_table({"x": x, "y": first + (x > 0)}, "y").classes == [str(first), str(first + 1)]


def test_write_table_never_replaces_its_input(people, model, tmp_path):
    people.write_csv(path := tmp_path / "new.csv")
    (link := tmp_path / "link.csv").symlink_to(path)
    before = path.read_bytes()
    found = vicinal.search_batches(people.drop("id"), path, k=1)
    for frames in model.predict(path), model.predict_batches(vicinal.Table(link)), vicinal.Table(path).read(), found:
        with pytest.raises(ValueError, match="also an input"):
            vicinal.write_table(frames, path)
    assert path.read_bytes() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_worker_answers_or_fails_with_the_remedy(model, tmp_path, run_python):
    vicinal.save(model, tmp_path / "model")
    script = f"""
import multiprocessing, vicinal
from vicinal.tables.reading import forks
model = vicinal.load({str(tmp_path / "model")!r})
def work():
    return model.predict(dict(income=[30_000], age=[40], home=["owner"])).height
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(work).get(200))
        except RuntimeError as error:
            print(error)
    work()
    forks.PATIENCE = 0.2
"""
    after_loading, after_use = run_python(script, PYTHONWARNINGS="ignore").splitlines()
    assert after_loading == "1"
    assert "get_context('spawn')" in after_use


def test_durations_are_seconds():
    short, long = datetime.timedelta(hours=5), datetime.timedelta(hours=9)
    fitted = vicinal.fit_table({"wait": [short, short, long, long], "stay": [long, long, short, short]}, "stay")
    assert fitted.predict({"wait": [long]}).row(0)[:2] == (long, "18000")


def test_leading_zeros_survive_a_spreadsheet():
    table = {"postcode": ["01234", "00417"] * 5, "zone": ["01", "02"] * 5}
    fitted = vicinal.fit_table(table, "zone", priors={1: 0.5, "02": 0.5})
    assert fitted.predict({"postcode": [417, 1234]})["prediction"].to_list() == ["02", "01"]


def test_write_table_takes_one_frame(people, model, tmp_path):
    vicinal.write_table(found := model.predict(people), tmp_path / "found.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "found.parquet"), found)


def test_input_columns_are_never_replaced(people, model):
    found = model.predict(people.with_columns(prediction=1))
    assert found["prediction"].to_list() == [1] * 400
    assert set(found["prediction_2"]) == {"no", "yes"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"yes": 0.5}}, "'no' has none"),
        ({"priors": {"yes": 0.5, "no": 0.6}}, "sum to 1"),
        ({"costs": {("maybe", "no"): 2}}, "no class 'maybe'"),
        ({"costs": {("yes", "no"): -2}}, "zero or positive"),
        ({"k": 500}, "k is 500"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"model": "gaussian", "k": 3}, "belong to the model 'knn'"),
        ({"model": "linear"}, "'linear' needs a number, but 'buys' holds classes"),
        ({"model": "forest"}, "'gaussian-shared'"),
        ({"task": "number"}, "holds 'no' in row 1"),
        ({"ignore": ["buys"]}, "cannot also be ignored"),
    ],
)
def test_bad_options(people, options, message):
    with pytest.raises(ValueError, match=message):
        vicinal.fit_table(people, "buys", **options)


def search(*sources, **options):
    return pl.concat(vicinal.search_batches(*sources, **options))


@pytest.mark.parametrize("own_rows", [False, True])
def test_search_of_arrays_is_brute_force(random, monkeypatch, own_rows):
    monkeypatch.setattr("vicinal.search.radius.BLOCK_NEIGHBOURS", 50)
    X, Q = random.normal(size=(60, 3)), None if own_rows else random.normal(size=(20, 3))
    distances = cdist(X, X) + np.diag([np.inf] * 60) if own_rows else cdist(Q, X)
    assert search(X, Q, k=3)["row"].to_list() == distances.argsort()[:, :3].ravel().tolist()
    expected = [
        (query, rank + 1, row)
        for query, own in enumerate(distances)
        for rank, row in enumerate(own.argsort()[: (own <= 1).sum()])
    ]
    assert search(X, Q, radius=1).drop("distance").rows() == expected


def test_search_of_tables():
    data = {"id": list("abcde"), "x": [0, 3, 90, 40, 70], "y": [0, 0.5, 0, 1, 1], "z": [4] * 5}
    query = {"Y": [0.0], "X": [3], "z": [0], "ID": ["q"]}
    with pytest.warns(vicinal.TableWarning, match="Left out: 'id'"):
        scaled, raw = search(data, query, k=1), search(data, query, k=1, scale=False)
    assert scaled.select("query", "row", "query_id", "row_id").rows() == [(1, 1, "q", "a")]
    assert raw.select("row", "distance").rows() == [(2, np.hypot(0.5, 4))]


def test_search_reads_queries_as_it_read_the_data(tmp_path):
    (tmp_path / "data.csv").write_text("size;region\n1.000,5;NA\n2.000,5;EU\n2.000,5;NA\n")
    (tmp_path / "new.csv").write_text("size;region\n2.000;NA\n")
    found = search(vicinal.Table(tmp_path / "data.csv", missing=[""]), tmp_path / "new.csv", k=1, scale=False)
    assert found.select("row", "distance").rows() == [(3, 0.5)]


def test_search_says_what_it_filled_in():
    with pytest.warns(vicinal.TableWarning, match="'x': -999 read as missing; 1 missing, filled with the median"):
        found = search({"x": [1.5, 2.5, 9.5, -999]}, k=1)
    assert found.select("row", "distance").row(3) == (2, 0)


@pytest.mark.parametrize(("alias", "name"), [("infinity", "chebyshev"), ("p", "minkowski"), ("l1", "manhattan")])
def test_an_alias_searches_as_its_metric_does(random, alias, name):
    table = {"small": random.random(30), "large": 1000 * random.random(30)}
    assert search(table, k=2, metric=alias).equals(search(table, k=2, metric=name))


def test_searching_only_some_rows():
    table = {"x": [0.5, 1.25, 2.5, 3.75, 9.5], "Colour": ["red", "Blue", "red", "blue", "green"]}
    options = {"k": 1, "ignore": ["colour"]}
    assert search(table, where={"colour": "BLUE"}, **options)["row"].to_list() == [2, 4, 2, 2, 4]
    assert search(table, where={"colour": ["red", "green"]}, **options)["row"].to_list() == [3, 1, 1, 3, 3]
    with pytest.raises(ValueError, match="no row has 'pink' in column 'Colour'"):
        search(table, where={"colour": "pink"}, **options)
