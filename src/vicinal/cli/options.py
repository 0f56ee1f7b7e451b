"""The options that commands share, and the guards around every command."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import vicinal

TableFile = Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV, Parquet or xlsx file.")]
Target = Annotated[str, Option("--target", "-t", metavar="COLUMN", help="The column to predict.")]
Task = Annotated[Literal["auto", "classes", "number"], Option(help="What the target holds.")]
Groups = Annotated[str | None, Option(metavar="COLUMN", help="Keep rows that share its value on one side of a split.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. May be repeated.")]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Use it even if it looks like an ID. May be repeated.")
]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="Where to search: cpu, cuda or torch:cpu.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with plots.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .parquet file. [default: print CSV]")
]

Separator = Annotated[str | None, Option(metavar="CHARACTER", help="Between cells, or 'tab'.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of a text file, such as cp1251.")]
HeaderRow = Annotated[int | None, Option(metavar="N", min=0, help="The row of column names, from 1; 0 for none.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")]
Dates = Annotated[Literal["dmy", "mdy"] | None, Option(help="The order of day and month.")]
Missing = Annotated[list[str] | None, Option(metavar="TEXT", help="What marks a missing value. May be repeated.")]
READING = "separator", "encoding", "header_row", "sheet", "decimal", "dates", "missing"


def open_table(path: Path, arguments: dict[str, Any]) -> "vicinal.Table":
    """Given a command's `locals()`, the table with that command's options for reading."""
    return vicinal.Table(
        path, **{name: arguments[name] or None for name in READING} | {"header_row": arguments["header_row"]}
    )


def parse_number(text: str, option: str, form: str) -> tuple[str, float]:
    """Split NAME=NUMBER."""
    name, _, number = text.rpartition("=")
    try:
        if name:
            return name, float(number)
    except ValueError:
        pass
    raise ValueError(f"{option} takes {form}, not {text!r}")


def parse_priors(texts: list[str] | None) -> dict[str, float] | str | None:
    return "equal" if texts == ["equal"] else dict(parse_number(text, "--prior", "CLASS=SHARE") for text in texts or [])


def parse_costs(texts: list[str] | None) -> dict[tuple[str, str], float]:
    form, costs = "TRUE:PREDICTED=COST", {}
    for text in texts or []:
        pair, cost = parse_number(text, "--cost", form)
        true, colon, predicted = pair.partition(":")
        if not colon:
            raise ValueError(f"--cost takes {form}, not {text!r}")
        costs[true, predicted] = cost
    return costs


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse a bad output before any work is done."""
    if output is None:
        return
    if output.exists() and any(each and each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(f"Cannot write {output}: it is also an input")
    if not output.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: its folder does not exist")


def say(kind: str, message: Any) -> None:
    from vicinal.tables.writing import printable

    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Warnings and a user's mistakes come out as one line each."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a table's letters
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("Warning", message)
            yield
    except BrokenPipeError:
        raise  # the reader has had enough, and Typer ends quietly
    except (OSError, ValueError, MemoryError, ImportError) as error:
        about_file = isinstance(error, OSError) and error.filename
        say("Error", f"{error.filename}: {error.strerror}" if about_file else str(error) or "Out of memory")  # type: ignore[union-attr]
        raise typer.Exit(1) from error
