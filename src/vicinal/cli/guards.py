"""What stands between a command and a user's mistakes."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from typer import Exit

lazy from vicinal.tables.writing import printable

DATA_ENDINGS = ".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", ".npy"
ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


def check_output(output: Path | None, *inputs: Path | None, is_table: bool = False) -> None:
    """Refuse a bad output before any work is done."""
    if output is None:
        return
    if output.exists() and any(each and each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(f"Cannot write {output}: it is also an input")
    if not output.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: its folder does not exist")
    if not is_table and output.exists() and output.suffix.lower() in DATA_ENDINGS:
        raise ValueError(f"Cannot write {output}: a model or a report would replace the data in it")


def _say(kind: str, message: Any) -> None:
    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "Out of memory"


@contextmanager
def plain_messages() -> Iterator[None]:
    """Warnings and a user's mistakes come out as one line each."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a table's letters
    # Leaving by an exception removes a half-written file, as Ctrl-C does.
    endings = [each for each in ENDING_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]  # as under nohup
    handlers = {each: signal.signal(each, lambda number, _: sys.exit(128 + number)) for each in endings}
    try:
        with warnings.catch_warnings():
            say_once = cache(_say)  # every fold and model may raise the same warning
            warnings.showwarning = lambda message, *_, **__: say_once("Warning", str(message))
            yield
    except BrokenPipeError:
        raise  # the reader has had enough, and Typer ends quietly
    except (OSError, ValueError, MemoryError, ImportError) as error:
        _say("Error", _describe(error))
        raise Exit(1) from error
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
