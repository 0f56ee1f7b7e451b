"""Keeping each shard on the worker that built it, and in that worker's memory."""

from typing import Any
from weakref import WeakValueDictionary

import distributed
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.stealing import fast_tasks
from tornado.ioloop import PeriodicCallback

from vicinal.dask.shards import Shard

SHARD_TASK = "vicinal-shard"
BUILD_COPIES = 4  # of a chunk, while its index is built: itself, the index and the workspace
PAUSE_CHECK_MS = 2000
_SPILLED = WeakValueDictionary[int, Shard]()


class _QueriesGoToShards(distributed.SchedulerPlugin):
    """Left alone, the scheduler evens out load by moving shards, unaware that each move means a rebuild.

    Annotations would not do: optimising an array's graph drops them, and work stealing overrides loose ones.
    """

    name = "vicinal-placement"
    idempotent = True

    def update_graph(self, scheduler: Any, *, tasks: Any, **_: Any) -> None:
        for task in filter(None, map(scheduler.tasks.get, tasks)):
            for shard in task.dependencies:
                if str(shard.key).startswith(SHARD_TASK) and shard.who_has:
                    task.worker_restrictions = {worker.address for worker in shard.who_has}
                    task.loose_restrictions = True  # so that the task survives its worker
                    fast_tasks.add(task.prefix.name)  # the tasks that are never stolen


class _ShardsStayInMemory(distributed.WorkerPlugin):
    """Left alone, a worker spills shards to disk, and then reads and rebuilds them for every query.

    Dask cannot pin a value. So this holds on to each shard, and what the worker spills is only a reference to it.
    A worker that cannot hold its shards would die, or pause for ever. There they are all left to Dask again.
    """

    name = "vicinal-pinning"
    idempotent = True

    def setup(self, worker: Any) -> None:
        self._worker = worker
        self._shards: dict[Any, Shard | None] = {}  # None for one that is not pinned
        self._was_paused = False
        self._pause_check = PeriodicCallback(self._unpin_if_stuck, PAUSE_CHECK_MS)
        self._pause_check.start()

    def teardown(self, worker: Any) -> None:
        self._pause_check.stop()

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if start == "memory":
            self._shards.pop(key, None)
        limit = self._worker.memory_manager.memory_limit
        if not (limit and finish == "memory" and str(key).startswith(SHARD_TASK)):
            return
        shard = self._worker.data[key]
        shard.is_pinned = True
        self._shards[key] = shard
        could_build_another = self._worker.monitor.get_process_memory() + BUILD_COPIES * shard.row_bytes < limit
        if None in self._shards.values() or not could_build_another:
            self._unpin_all()

    def _unpin_if_stuck(self) -> None:
        is_paused = self._worker.status == distributed.Status.paused
        if is_paused and self._was_paused:
            self._unpin_all()
        self._was_paused = is_paused

    def _unpin_all(self) -> None:
        for key, shard in self._shards.items():
            if shard is not None:
                self._shards[key] = None
                shard.is_pinned = False
                self._worker.data[key] = shard  # in place of any reference on disk


@dask_serialize.register(Shard)
def _spill(shard: Shard, context: Any = None) -> tuple[dict[str, int], list[bytes]]:
    if context or not shard.is_pinned:  # only a message to another process has a context
        raise NotImplementedError  # Dask then pickles it
    _SPILLED[id(shard)] = shard
    return {"shard": id(shard)}, []


@dask_deserialize.register(Shard)
def _unspill(header: dict[str, int], _frames: list[bytes]) -> Shard:
    return _SPILLED[header["shard"]]


def current_client() -> Any:
    try:
        return distributed.default_client()
    except ValueError:
        return None


def keep_shards_in_place() -> None:
    if client := current_client():
        client.register_plugin(_QueriesGoToShards())
        client.register_plugin(_ShardsStayInMemory())
