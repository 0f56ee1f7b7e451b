"""Searching rows that lie in several searches, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import ignore, map_blocks, split
from vicinal.search.base import Job, NoRows, Search
from vicinal.search.merging import Numbers


@dataclass(frozen=True)
class Shard:
    search: Search
    numbers: Numbers
    live: Array | None = None  # which rows have not been removed, if any has

    @property
    def keeps_numbers(self) -> bool:
        """Whether its rows are numbered from 0, without gaps."""
        return isinstance(self.numbers, range) and self.numbers.start == 0

    def answer(self, job: Job) -> None:
        """Fill the job's collector with the shard's own row numbers."""
        selector = job.selector.for_rows(self.numbers)
        if self.live is not None:
            selector = selector.only(self.live)
        self.search.search(replace(job, selector=selector))

    def answer_first(self, job: Job) -> None:
        """Fill the job's collector with the true row numbers, if it can renumber them or they are the shard's own."""
        self.answer(job)
        if not self.keeps_numbers:
            map_blocks(partial(job.collector.renumber, numbers=self.numbers), job.count, _query_bytes(job), job.n_jobs)


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


def _query_bytes(job: Job) -> int:
    return _bytes_of(job.collector) // max(job.count, 1) + 64


def search_shards(shards: Sequence[Shard], job: Job) -> None:
    """The queries are reported as done in step with the rows."""
    if not shards:
        return NoRows().search(job)
    first = int(shards[0].keeps_numbers or job.collector.can_renumber)  # that one needs no merging
    if len(shards) == first:
        return shards[0].answer_first(job)
    report = job.report
    job = replace(job, report=ignore)
    sizes = [0, *accumulate(len(shard.numbers) for shard in shards)]
    if first:
        shards[0].answer_first(job)
    else:
        NoRows().search(job)
    for batch in split(job.count, job.workspace // (4 * _query_bytes(job)), 1):
        count = batch.stop - batch.start
        report(count * sizes[first] // sizes[-1])
        for place in range(first, len(shards)):
            part = job.collector.sequel(batch, shards[place].numbers)
            shards[place].answer(replace(job.some(batch), collector=part, workspace=job.workspace // 2))
            job.collector.merge(batch, part, shards[place].numbers)
            report(count * sizes[place + 1] // sizes[-1] - count * sizes[place] // sizes[-1])
