"""The one line that tells a person why a job pauses."""

import atexit
import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
lazy from multiprocessing import current_process, parent_process

lazy from filelock import FileLock, Timeout

COMPILING = "Vicinal is compiling for this job, which takes some seconds"


def _is_watched() -> bool:
    is_notebook = "ipykernel" in sys.modules or "JPY_PARENT_PID" in os.environ  # a notebook's workers have the latter
    return sys.stderr is not None and (is_notebook or sys.stderr.isatty())


def _is_first_to_tell(folder: Path) -> bool:
    """Among a program and its worker processes. The first holds a lock for as long as it lives."""
    program = parent_process() or current_process()
    lock = folder / f"notice-{program.pid}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    held = ExitStack()
    try:
        held.enter_context(FileLock(lock, timeout=0, thread_local=False))
    except Timeout:
        return False
    held.enter_context(suppress(OSError))
    held.callback(lock.unlink)
    atexit.register(held.close)
    return True


@cache
def announce_compiling(folder: Path) -> None:
    """In a terminal or a notebook. Logs and pipes get nothing."""
    if not _is_watched():
        return
    try:
        if _is_first_to_tell(folder):
            print(f"{COMPILING}, once. `vicinal compile` can do so ahead of time.", file=sys.stderr)
    except OSError:
        print(f"{COMPILING}, each time: it cannot write to {folder}. Set NUMBA_CACHE_DIR.", file=sys.stderr)
