"""Processes that compile side by side. This file must not import Numba, which reads its settings on import."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import active_children, get_context, parent_process

import joblib

from vicinal.runtime.resources import available_bytes

MOST_PROCESSES = 8  # more would mostly wait for each other's kernels
PROCESS_BYTES = 10**9


def _end_with_parent() -> None:
    """Or a worker would wait for ever for its next task, once the parent has been killed."""
    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start(settings: dict[str, str]) -> None:
    os.environ.update(settings)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and without a traceback
    sys.stderr = io.StringIO()  # the advice to compile ahead has been taken. Errors go to the parent
    threading.Thread(target=_end_with_parent, daemon=True).start()


def in_processes[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], settings: dict[str, str]
) -> list[Result]:
    """Apply `work` to each task, in new processes that have the settings in their environment."""
    count = max(1, min(joblib.cpu_count(), MOST_PROCESSES, available_bytes() // PROCESS_BYTES))
    others = set(active_children())
    with ProcessPoolExecutor(count, get_context("spawn"), _start, (settings,)) as pool:
        try:
            return list(pool.map(work, tasks))
        except BrokenExecutor:
            raise OSError("A compiling process was killed, perhaps for lack of memory") from None
        except BaseException:
            for worker in set(active_children()) - others:  # or the pool would wait for their tasks
                worker.terminate()
            raise
