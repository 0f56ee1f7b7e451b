import csv
import io
import json
import re
import signal
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import vicinal
from vicinal.cli import app

MARKUP = "<script>[bold]$x_$\x1b[2J"


def run(command, status=0):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def flowers(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    y = np.arange(60) % 2
    frame = pl.DataFrame({"length": random.normal(9 + 6 * y).round(2), "kind": np.array(["rose", "tulip"])[y]})
    frame.write_csv("flowers.csv")
    vicinal.save(vicinal.fit_table(frame, "kind"), "flowers.model")
    return frame


def test_evaluate_prints_json_and_nothing_else():
    found = json.loads(run("evaluate flowers.csv --target Kind --json").stdout)
    assert found == json.loads(json.dumps(vicinal.evaluate("flowers.csv", "kind").to_dict()))
    assert found["models"]["knn"]["accuracy"]["value"] == 1


@pytest.mark.parametrize(("target", "pictures"), [("kind", 4), ("length", 4)])
def test_text_stays_text_in_terminal_and_report(flowers, random, target, pictures):
    flowers.with_columns(pl.col("kind").replace("rose", MARKUP), pl.Series(MARKUP, random.random(60))).write_csv(
        "odd.csv"
    )
    printed = run(f"evaluate odd.csv --target {target} --report page.html").stdout
    assert "<script>[bold]$x_$\\x1b[2J" in printed
    page = Path("page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|\x1b|https?:", page)
    assert page.count('src="data:image/svg+xml') == page.count("src=") == pictures
    assert ("Confusion matrix" in page) == (target == "kind")


def test_evaluate_takes_time_priors_and_costs(flowers):
    flowers.with_columns(batch=pl.int_range(60) // 6).write_csv("dated.csv")
    command = "evaluate dated.csv -t kind --time batch --prior rose=0.8 --prior tulip=0.2 --cost tulip:rose=3"
    found = json.loads(run(f"{command} --json --report page.html").stdout)
    assert (found["forecast"]["column"], found["forecast"]["start"], found["held_out"]) == ("batch", "6", 24)
    assert found["models"]["baseline"]["cost"]["value"] == pytest.approx(0.2 * 3)
    assert "not for later values of &#39;batch&#39;" in Path("page.html").read_text("utf-8")


def test_fit_then_predict(flowers):
    command = (
        "fit flowers.csv -t kind -o m -k 3 --metric manhattan --prior rose=0.9 --prior tulip=0.1 --cost tulip:rose=4"
    )
    assert "k=3, manhattan" in run(command).stdout
    assert vicinal.load("m").costs.tolist() == [[0, 1], [4, 0]]
    printed = pl.read_csv(run("predict m flowers.csv --explain").stdout_bytes)
    assert printed["prediction"].to_list() == flowers["kind"].to_list()
    assert printed.columns[:6] == [
        "length",
        "kind",
        "prediction",
        "probability_rose",
        "probability_tulip",
        "neighbor_1",
    ]
    for name in "out.csv", "out.tsv", "out.parquet":
        assert run(f"predict m flowers.csv -o {name}").output == ""
        assert vicinal.Table(name).read()["prediction"].to_list() == flowers["kind"].to_list()


def test_default_model_gives_intervals():
    assert "Learned neighbours" in run("fit flowers.csv -t length -o m").stdout
    printed = pl.read_csv(run("predict m flowers.csv --interval 0.9").stdout_bytes)
    assert 0.85 < printed["length"].is_between(printed["prediction_low"], printed["prediction_high"]).mean() < 1


def test_formulas_are_disarmed_and_other_cells_untouched():
    cells = ["=1+1", "@SUM(A1)", "-2+3", " +cmd", "-1.50", "007", 'say "hi", twice']
    pl.DataFrame({"length": 9.5, "=note": cells}).write_csv("new.csv")
    rows = list(csv.reader(io.StringIO(run("predict flowers.model new.csv").stdout)))
    assert [row[1] for row in rows] == ["'=note", *(f"'{cell}" for cell in cells[:4]), *cells[4:]]


def test_warnings_go_to_standard_error(flowers):
    flowers.with_columns(pl.col("length") * 12).write_csv("new.csv")
    result = run("predict flowers.model new.csv")
    assert result.stderr.startswith("Warning: Column 'length' is about 12.0 times larger")
    assert len(result.stdout.splitlines()) == 61


def test_each_warning_is_printed_once(monkeypatch):
    def fit_and_warn(self, *arguments, fit=vicinal.GaussianBayesClassifier.fit, **options):
        warnings.simplefilter("always")
        warnings.warn("from every fold", stacklevel=1)
        return fit(self, *arguments, **options)

    monkeypatch.setattr(vicinal.GaussianBayesClassifier, "fit", fit_and_warn)
    assert run("evaluate flowers.csv -t kind").stderr.splitlines().count("Warning: from every fold") == 1


def test_search_maps_arrays(random, monkeypatch):
    np.save("data.npy", X := random.normal(size=(200, 4)))
    np.save("queries.npy", X[:5] + 1)
    given, build = [], vicinal.Index
    monkeypatch.setattr(
        "vicinal.tables.search.Index", lambda X, *rest, **options: given.append(X) or build(X, *rest, **options)
    )
    found = pl.read_csv(run("search data.npy queries.npy -k 2 --metric manhattan --memory-limit 1GB").stdout_bytes)
    distances, rows = build(X, "manhattan").query(X[:5] + 1, 2)
    assert (found["row"].to_list(), found["distance"].to_list()) == (rows.ravel().tolist(), distances.ravel().tolist())
    assert given[0].mode == "r"
    assert run("search data.npy queries.npy --radius 0").stdout == "query,rank,row,distance\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate absent.csv -t kind --report new.html", "absent.csv: No such file"),
        ("evaluate . -t kind", "folder"),
        ("evaluate flowers.csv -t colour --report new.html", "no column 'colour'"),
        ("evaluate empty.csv -t kind", "empty"),
        ("evaluate broken.parquet -t kind", "broken.parquet"),
        ("evaluate broken.xlsx -t kind", "not a readable workbook"),
        ("evaluate flowers.model -t kind", "flowers.model"),
        ("evaluate flowers.csv -t kind --report flowers.csv", "also an input"),
        ("evaluate flowers.csv -t kind --report nowhere/page.html", "Cannot write nowhere"),
        ("evaluate flowers.csv -t kind --encoding klingon", "Unknown encoding"),
        ("evaluate flowers.csv -t kind --device abacus", "abacus"),
        ("evaluate flowers.csv -t kind --time length --no-time", "either --time or --no-time"),
        ("evaluate flowers.csv -t length --prior equal", "need classes"),
        ("evaluate flowers.csv -t kind --first-row 9 --last-row 3", "cannot be above the first"),
        ("fit roses.csv -t kind -o flowers.model", "only one class"),
        ("fit flowers.csv -t kind -o link.csv", "also an input"),
        ("fit flowers.csv -t kind -o roses.csv", "would replace the data"),
        ("evaluate flowers.csv -t kind --report roses.csv", "would replace the data"),
        ("demo --report roses.csv", "would replace the data"),
        ("fit flowers.csv -t kind -o .", "Cannot write"),
        ("fit flowers.csv -t kind -o new --prior rose", "CLASS=SHARE"),
        ("fit flowers.csv -t kind -o new --cost rose=2", "TRUE:PREDICTED=COST"),
        ("predict flowers.csv flowers.csv", "Cannot load flowers.csv"),
        ("predict flowers.model flowers.csv --interval 90", "such as 0.9"),
        ("predict flowers.model flowers.csv --interval 0.9", "model of a number"),
        ("predict index flowers.csv", "not a model from 'vicinal fit'"),
        ("predict flowers.model flowers.csv -o flowers.model", "also an input"),
        ("predict flowers.model flowers.csv -o new.xlsx", ".csv, .tsv or .parquet"),
        ("predict flowers.model other.csv -o roses.csv", "no column 'length'"),
        ("predict flowers.model late.csv -o roses.csv", "row 302 of the file"),
        ("search flowers.csv", "either -k or --radius"),
        ("search flowers.csv -k 60 -o new.csv", "k is 60"),
        ("search broken.npy -k 1", "broken.npy is not a .npy file"),
        ("search flowers.csv broken.npy -k 1", "both be tables"),
    ],
)
def test_mistake_gives_one_line_and_changes_no_file(flowers, monkeypatch, command, message):
    monkeypatch.setattr("vicinal.tables.reading.formats.BLOCK_BYTES", 500)
    flowers.filter(kind="rose").write_csv("roses.csv")
    texts = {"empty.csv": "", "other.csv": "a,b\n1,2\n", "late.csv": "length,b\n" + "9,2\n" * 300 + "9,2,3\n"}
    for name, text in (texts | dict.fromkeys(["broken.parquet", "broken.xlsx", "broken.npy"], "junk")).items():
        Path(name).write_text(text)
    Path("link.csv").hardlink_to("flowers.csv")
    vicinal.save(vicinal.Index([[0.0]]), "index")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (line,) = run(command, status=1).output.splitlines()
    assert line.startswith("Error: ") and message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["old.csv", "old.parquet"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupted_write_leaves_the_old_file_and_no_other(flowers, monkeypatch, request, name, number):
    inherited = signal.signal(number, signal.default_int_handler)  # a background job ignores Ctrl-C, and nohup SIGHUP
    request.addfinalizer(lambda: signal.signal(number, inherited))

    def interrupted(*_, **__):
        yield flowers
        signal.raise_signal(number)

    monkeypatch.setattr(vicinal.TableModel, "predict_batches", interrupted)
    Path(name).write_text("old")
    run(f"predict flowers.model flowers.csv -o {name}", status=128 + number)
    assert {path.name for path in Path().iterdir()} == {"flowers.csv", "flowers.model", name}
    assert Path(name).read_text() == "old"


def test_options_for_reading_reach_the_table():
    Path("bare.txt").write_bytes("1.000:01/02/2024:ж\n1.003:01/02/2024:нет\n".encode("cp1251"))
    reading = "--separator : --encoding cp1251 --header-row 0 --decimal , --dates dmy --missing нет"
    found = pl.read_csv(run(f"search bare.txt -k 1 --no-scale --metric manhattan {reading}").stdout_bytes)
    assert found["distance"].to_list() == [3 + 2] * 2


def test_demo(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    printed = run("demo").stdout
    assert re.search(r"accuracy 9\d\.\d%", printed) and "Done in" in printed
    (report,) = tmp_path.glob("vicinal-demo-*/report.html")
    assert report.resolve().as_uri() in printed
    assert "malignant" in report.read_text("utf-8")


def test_help_imports_nothing_heavy(run_python):
    script = (
        "import sys; from vicinal.cli import app; app(['fit', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    words = set(run_python(script, PYTHONPATH=str(Path(vicinal.__file__).parent.parent)).split())
    assert "--target" in words
    assert not words & {"numpy", "numba", "polars", "sklearn", "matplotlib", "rich"}
