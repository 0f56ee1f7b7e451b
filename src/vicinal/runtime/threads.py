"""Sharing work between Python threads. Kernels release the GIL, and this pool survives `fork`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Integral
from typing import Any

lazy import joblib
lazy from threadpoolctl import ThreadpoolController

Report = Callable[[int], Any]  # told how many more items are done; raises if the job has been abandoned

# Costs are rough nanoseconds on one core.
WORTH_A_THREAD = 100_000
LONGEST_TASK = 250_000_000  # Python sees Ctrl-C only between kernel calls
# Sizes of blocks. Temporary arrays should stay in a core's cache; without any, threads should seldom need the GIL.
IN_CACHE, IN_PLACE = 2**20, 2**24


class Lock:
    """A reentrant lock that is free in a forked child, whichever of the parent's threads held it."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: Any) -> None:
        self._locks[os.getpid()].release()


_BLAS_LOCK = Lock()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "vicinal")  # threads start only when none is idle


@cache
def _cores() -> int:
    return int(joblib.cpu_count())  # heeds affinity and cgroup quotas


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")


def thread_count(n_jobs: int | None, cost: float) -> int:
    """How many threads a job of this cost should use. Negative `n_jobs` counts back from all cores, as in joblib."""
    if cost < 2 * WORTH_A_THREAD:
        return 1
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
        n_jobs = min(_cores(), int(limit)) if limit.isdecimal() else _cores()
    elif n_jobs < 0:
        n_jobs += _cores() + 1
    return max(1, int(min(n_jobs, cost / WORTH_A_THREAD)))


def split(count: int, largest: int, threads: int) -> list[slice]:
    """Even slices of `range(count)`, none above `largest`, and equally many for each thread where that can be."""
    parts = min(count, -(-count // (max(1, largest) * threads)) * threads)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def ignore(_count: int) -> None:
    pass


def run[Task, Result](
    work: Callable[[Task, Report], Result], tasks: Sequence[Task], threads: int, report: Report
) -> list[Result]:
    """Do the tasks on `threads` threads, this one among them. An error or Ctrl-C stops them all."""
    if threads == 1 or len(tasks) <= 1:
        return [work(task, report) for task in tasks]
    pending, lock, abandoned = enumerate(tasks), threading.Lock(), threading.Event()
    results: list[Any] = [None] * len(tasks)
    errors: dict[int, Exception] = {}

    def checked_report(count: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        with lock:
            report(count)

    def drain() -> None:
        while not errors and not abandoned.is_set():
            with lock:
                number, task = next(pending, (-1, tasks[0]))
            if number < 0:
                return
            try:
                results[number] = work(task, checked_report)
            except Exception as error:
                errors[number] = error

    helpers = []
    try:
        with suppress(RuntimeError):  # once the main thread has ended, the pool takes no work: go on alone
            for _ in range(min(threads, len(tasks)) - 1):
                helpers.append(_pool().submit(drain))
        drain()
        wait([helper for helper in helpers if not helper.cancel()])
    finally:
        abandoned.set()
    if errors:
        raise errors[min(errors)]  # the one that a single thread would have met
    return results


def map_blocks[Result](
    work: Callable[[slice], Result], count: int, item_bytes: int, n_jobs: int | None, block_bytes: int = IN_CACHE
) -> list[Result]:
    """Apply `work` to slices of `range(count)`, for jobs that stream through memory."""
    threads = thread_count(n_jobs, count * item_bytes / 10)
    blocks = split(count, block_bytes // max(1, item_bytes), threads)
    return run(lambda block, _: work(block), blocks, threads, ignore)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The last bits of a BLAS result can depend on its thread count. The setting is global, hence the lock."""
    with _BLAS_LOCK, _blas().limit(limits=1, user_api="blas"):
        yield


@cache
def _blas() -> Any:
    return ThreadpoolController()
