"""Keeping each shard on the worker that built it."""

from typing import Any

import distributed
from distributed.stealing import fast_tasks

SHARD_TASK = "vicinal-shard"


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


def current_client() -> Any:
    try:
        return distributed.default_client()
    except ValueError:
        return None


def keep_shards_in_place() -> None:
    if client := current_client():
        client.register_plugin(_QueriesGoToShards())
