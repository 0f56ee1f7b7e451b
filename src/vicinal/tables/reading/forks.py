"""Noticing that Polars cannot work. Its threads do not survive `fork`, and a child would wait for them for ever."""

import multiprocessing
import os
import threading
from functools import cache

import polars as pl

PATIENCE = 2  # seconds, for work that takes a millisecond
_IMPORTING_PROCESS = os.getpid()


def _use_every_thread_pool() -> None:
    frame = pl.read_csv(b"a,b\n1,2\n3,4\n")
    frame.filter(frame["a"] > 1).lazy().group_by("a").len().collect()


@cache
def _trial(process: int) -> threading.Thread:
    """Polars does not say whether the parent had started its threads, so each child has to try."""
    thread = threading.Thread(target=_use_every_thread_pool, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return thread


def require_working_polars() -> None:
    may_be_forked = os.getpid() != _IMPORTING_PROCESS or multiprocessing.parent_process() is not None
    if may_be_forked and _trial(os.getpid()).is_alive():
        raise RuntimeError(
            "Tables cannot be used in this process: it was forked after its parent had used Polars, whose threads do "
            "not survive a fork. Start workers with multiprocessing.get_context('spawn'), or let the parent only "
            "vicinal.load the model, and neither fit nor predict"
        )
