"""Printing for people. A table's text always goes through `_plain`, so that it is neither markup nor a control code."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from vicinal.cli.sections import Section, columns_section, notes_sections, sections
from vicinal.cli.verdict import headline, verdict
from vicinal.tables.evaluation.findings import Evaluation
from vicinal.tables.models.model import TableModel
from vicinal.tables.writing import printable


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _show(console: Console, section: Section) -> None:
    console.print("", _plain(section.title, "bold"), sep="\n")
    if section.rows:
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for name in section.header:
            table.add_column(_plain(name), overflow="fold")
        for row in section.rows:
            table.add_row(*map(_plain, row))
        console.print(table)
    for remark in section.remarks:
        console.print(Padding(_plain(remark), (0, 0, 0, 2), expand=False))


def show_evaluation(evaluation: Evaluation) -> None:
    console = Console()
    console.print(_plain(headline(evaluation), "bold"))
    for section in sections(evaluation, brief=True):
        _show(console, section)
    console.print("", _plain(verdict(evaluation), "bold"), sep="\n")


def show_model(model: TableModel, path: Path) -> None:
    console = Console()
    kind = f"{len(model.classes)} classes" if model.classes else "a number"
    console.print(_plain(f"{model.description} for {model.target} ({kind})", "bold"))
    for section in columns_section(model.columns), *notes_sections(model.notes):
        _show(console, section)
    console.print("", _plain(f"Saved to {path}"), sep="\n")


def working(activity: str) -> AbstractContextManager[Any]:
    """A spinner, if standard error is a terminal."""
    return Console(stderr=True).status(activity)
