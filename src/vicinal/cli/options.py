"""The options that commands share."""

from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

TableFile = Annotated[Path, Argument(metavar="TABLE", help="A CSV, TSV, Parquet or xlsx file.")]
Target = Annotated[str, Option("--target", "-t", metavar="COLUMN", help="The column to predict.")]
Task = Annotated[Literal["auto", "classes", "number"], Option(help="What the target holds.")]
Groups = Annotated[str | None, Option(metavar="COLUMN", help="Keep rows that share its value on one side of a split.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. May be repeated.")]
Keep = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Use it even if it looks like an ID. May be repeated.")
]
Prior = Annotated[
    list[str] | None,
    Option(metavar="CLASS=SHARE", help="Its share of the rows to come. One for each class, or just 'equal'."),
]
Cost = Annotated[list[str] | None, Option(metavar="TRUE:PREDICTED=COST", help="Of one kind of mistake; others cost 1.")]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="Where to search: cpu, cuda or torch:cpu.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with plots.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .parquet file. [default: print CSV]")
]

# The options of `vicinal.Table`.
READING = {
    "separator": Annotated[str | None, Option(metavar="CHARACTER", help="Between cells, or 'tab'.")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="Of a text file, such as cp1251.")],
    "header_row": Annotated[
        int | None, Option(metavar="N", min=0, help="The row of column names, from 1; 0 for none.")
    ],
    "first_row": Annotated[int | None, Option(metavar="N", min=1, help="The first row of data, as the file counts.")],
    "last_row": Annotated[int | None, Option(metavar="N", min=1, help="The last row of data, as the file counts.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")],
    "decimal": Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")],
    "dates": Annotated[Literal["dmy", "mdy"] | None, Option(help="The order of day and month.")],
    "earliest_year": Annotated[int | None, Option(metavar="YEAR", help="The earliest that two digits may stand for.")],
    "missing": Annotated[list[str] | None, Option(metavar="TEXT", help="What marks a missing value. May be repeated.")],
}


def reads_tables(command: Any) -> Any:
    """Shows Typer the options for reading in place of the command's `**reading`."""
    *own, _ = signature(command).parameters.values()
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in READING.items()]
    command.__signature__ = Signature([*own, *added])
    return command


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
    form = "TRUE:PREDICTED=COST"
    costs = {}
    for text in texts or []:
        pair, cost = parse_number(text, "--cost", form)
        true, colon, predicted = pair.partition(":")
        if not colon:
            raise ValueError(f"--cost takes {form}, not {text!r}")
        costs[true, predicted] = cost
    return costs


def parse_matches(texts: list[str] | None) -> dict[str, list[str]]:
    matches: dict[str, list[str]] = {}
    for text in texts or []:
        column, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"--where takes COLUMN=VALUE, not {text!r}")
        matches.setdefault(column, []).append(value)
    return matches
