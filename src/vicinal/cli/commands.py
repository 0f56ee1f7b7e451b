"""The commands. Their imports are lazy, so that `--help` is quick."""

import atexit
import gc
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer
lazy from sklearn.datasets import load_breast_cancer
lazy from tqdm import tqdm

import vicinal
from vicinal.cli import options as shared
from vicinal.cli.guards import check_output, plain_messages
lazy from vicinal.cli.compiling import compile_and_report
lazy from vicinal.cli.report import html_report
lazy from vicinal.cli.terminal import show_evaluation, show_model, working
lazy from vicinal.runtime.files import replacing
lazy from vicinal.tables.writing import write_table, write_text

app = Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vicinal {vicinal.__version__}")
        raise Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"]})
def main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Exact nearest neighbours and Bayes decisions, for tables."""
    # The libraries make a million lasting objects. Searching them for cycles would take a quarter of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _evaluate(table: Any, target: str, report: Path | None, as_json: bool = False, **options: Any) -> None:
    with replacing(report) if report else nullcontext() as draft:
        evaluation = vicinal.evaluate(table, target, progress=sys.stderr.isatty(), **options)
        if draft:
            draft.write_text(html_report(evaluation), "utf-8", "replace")
    if as_json:
        print(json.dumps(evaluation.to_dict(), indent=2))
    else:
        show_evaluation(evaluation)


def _emit(frames: Iterable[Any], output: Path | None) -> None:
    def counted() -> Iterable[Any]:
        hidden = not sys.stderr.isatty() or (output is None and sys.stdout.isatty())
        with tqdm(unit=" rows", unit_scale=True, leave=False, disable=hidden) as bar:
            for frame in frames:
                bar.update(frame.height)
                yield frame

    if output:
        write_table(counted(), output)
    else:
        write_text(counted(), sys.stdout.buffer)


@app.command()
@plain_messages()
@shared.reads_tables
def evaluate(
    table: shared.TableFile,
    target: shared.Target,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    report: shared.Report = None,
    time_column: Annotated[
        str | None, Option("--time", metavar="COLUMN", help="Predict later rows from earlier ones, by this column.")
    ] = None,
    no_time: Annotated[bool, Option("--no-time", help="Use random folds, even if later rows are harder.")] = False,
    prior: shared.Prior = None,
    cost: shared.Cost = None,
    task: shared.Task = "auto",
    groups: shared.Groups = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides the splits.")] = 0,
    device: shared.Device = "cpu",
    **reading: Any,
) -> None:
    """Find out how well a column can be predicted."""
    check_output(report, table)
    if time_column and no_time:
        raise ValueError("Give either --time or --no-time")
    columns = {"task": task, "groups": groups, "ignore": ignore or [], "keep": keep or []}
    decisions = {"priors": shared.parse_priors(prior), "costs": shared.parse_costs(cost)}
    splits = {"time": time_column or not no_time, "random_state": seed}
    _evaluate(vicinal.Table(table, **reading), target, report, as_json, **columns, **decisions, **splits, device=device)


@app.command()
@plain_messages()
@shared.reads_tables
def fit(
    table: shared.TableFile,
    target: shared.Target,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to save the model in.")],
    model: Annotated[
        str | None, Option(metavar="NAME", help="Any that 'evaluate' lists, such as knn or linear. [default: learned]")
    ] = None,
    k: Annotated[int | None, Option("-k", "--k", metavar="N", min=1, help="Neighbours of plain k-NN.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Of plain k-NN.")] = None,
    weights: Annotated[
        Literal["uniform", "distance", "gaussian", "triangular"] | None, Option(help="Of plain k-NN.")
    ] = None,
    prior: shared.Prior = None,
    cost: shared.Cost = None,
    task: shared.Task = "auto",
    groups: shared.Groups = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    device: shared.Device = "cpu",
    **reading: Any,
) -> None:
    """Fit a model to a table, and save it."""
    check_output(output, table)
    settings = {"model": model, "k": k, "metric": metric, "weights": weights, "device": device}
    decisions = {"priors": shared.parse_priors(prior), "costs": shared.parse_costs(cost)}
    columns = {"task": task, "groups": groups, "ignore": ignore or [], "keep": keep or []}
    options: dict[str, Any] = {**settings, **decisions, **columns}
    with replacing(output) as draft, working("Fitting"):
        fitted = vicinal.fit_table(vicinal.Table(table, **reading), target, **options)
        vicinal.save(fitted, draft)
    show_model(fitted, output)


@app.command()
@plain_messages()
@shared.reads_tables
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from 'vicinal fit'.")],
    table: shared.TableFile,
    output: shared.Output = None,
    explain: Annotated[bool, Option("--explain", help="Name each row's nearest training rows.")] = False,
    interval: Annotated[
        float | None, Option(metavar="SHARE", help="Add intervals that hold this share of true numbers, such as 0.9.")
    ] = None,
    device: shared.Device = "cpu",
    **reading: Any,
) -> None:
    """Add a saved model's predictions to a table."""
    check_output(output, model, table, is_table=True)
    fitted = vicinal.load(model, device=device)
    if not isinstance(fitted, vicinal.TableModel):
        raise ValueError(f"{model} holds a {type(fitted).__name__}, not a model from 'vicinal fit'")
    if device != "cpu" and not hasattr(fitted.estimator, "device"):
        raise ValueError(f"Only a k-NN model can use --device, but {model} holds another kind. Fit it with --device")
    _emit(fitted.predict_batches(vicinal.Table(table, **reading), explain=explain, interval=interval), output)


@app.command()
@plain_messages()
@shared.reads_tables
def search(
    data: Annotated[Path, Argument(metavar="DATA", help="A table or a .npy file.")],
    queries: Annotated[Path | None, Argument(metavar="[QUERIES]", help="By default, each row of DATA.")] = None,
    k: Annotated[int | None, Option("-k", "--k", metavar="N", min=1, help="Find this many neighbours.")] = None,
    radius: Annotated[float | None, Option(metavar="R", help="Find all within this distance.")] = None,
    output: shared.Output = None,
    metric: Annotated[str, Option(metavar="NAME", help="Such as manhattan or cosine.")] = "euclidean",
    scale: Annotated[
        bool | None, Option(help="Standardise a table's numbers. [default: for Euclidean and like metrics]")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Search only among such rows. May be repeated.")
    ] = None,
    memory_limit: Annotated[str | None, Option(metavar="SIZE", help="For the index, such as 1GB.")] = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    device: shared.Device = "cpu",
    **reading: Any,
) -> None:
    """List the nearest rows of a table or a .npy file."""
    check_output(output, data, queries, is_table=True)
    if (k is None) == (radius is None):
        raise ValueError("Give either -k or --radius")
    paths = [data, queries] if queries else [data]
    sources = [path if path.suffix.lower() == ".npy" else vicinal.Table(path, **reading) for path in paths]
    columns = {"scale": scale, "ignore": ignore or [], "keep": keep or [], "where": shared.parse_matches(where)}
    options: dict[str, Any] = {**columns, "metric": metric, "memory_limit": memory_limit, "device": device}
    _emit(vicinal.search_batches(*sources, k=k, radius=radius, **options), output)


@app.command()
@plain_messages()
def demo(report: shared.Report = None) -> None:
    """Evaluate real data on breast tumours, and write a report."""
    check_output(report)
    start = time.perf_counter()
    tumours = load_breast_cancer()
    columns = dict(zip(tumours.feature_names.tolist(), tumours.data.T, strict=True))
    table = vicinal.Table(columns | {"diagnosis": tumours.target_names[tumours.target]})
    table.name = "Wisconsin breast tumours (Wolberg, Street and Mangasarian)"
    report = report or Path(tempfile.mkdtemp(prefix="vicinal-demo-"), "report.html")
    _evaluate(table, "diagnosis", report)
    print(f"\nDone in {time.perf_counter() - start:.1f} s.")
    print(f"Report: {report.resolve().as_uri()}")


@app.command("compile")
@plain_messages()
def compile_ahead(
    metrics: Annotated[
        list[str] | None, Argument(metavar="[METRIC]...", help="Such as chebyshev. By default, the common jobs.")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(metavar="NAME", help="Of the rows. May be repeated. [default: float64 and float32]")
    ] = None,
    all_tiers: Annotated[bool, Option("--all-tiers", help="For every kind of processor, not only this one.")] = False,
) -> None:
    """Compile kernels ahead of time, and say what is ready."""
    compile_and_report(metrics or [], dtype or [], all_tiers)
