"""Processes that compile side by side. This file must not import Numba, which reads its settings on import."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

import joblib

Task = TypeVar("Task")
Result = TypeVar("Result")

MOST_PROCESSES = 8  # more would mostly wait for each other's kernels


def _start(settings: dict[str, str]) -> None:
    os.environ.update(settings)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and without a traceback
    sys.stderr = io.StringIO()  # the advice to compile ahead has been taken. Errors go to the parent


def in_processes(work: Callable[[Task], Result], tasks: Sequence[Task], settings: dict[str, str]) -> list[Result]:
    """Apply `work` to each task, in new processes that have the settings in their environment."""
    count = min(joblib.cpu_count(), MOST_PROCESSES)
    with ProcessPoolExecutor(count, get_context("spawn"), _start, (settings,)) as pool:
        return list(pool.map(work, tasks))
