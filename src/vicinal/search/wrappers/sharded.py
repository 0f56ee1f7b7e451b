"""Searching rows that lie in several searches, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import ignore, split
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


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


def search_shards(shards: Sequence[Shard], job: Job) -> None:
    """The queries are reported as done in step with the rows."""
    if not shards:
        return NoRows().search(job)
    if len(shards) == 1 and shards[0].keeps_numbers:
        return shards[0].answer(job)
    report = job.report
    job = replace(job, report=ignore)
    sizes = [0, *accumulate(len(shard.numbers) for shard in shards)]
    first = int(shards[0].keeps_numbers)  # that one needs no merging
    if first:
        shards[0].answer(job)
    else:
        NoRows().search(job)
    query_bytes = _bytes_of(job.collector) // max(job.count, 1) + 64
    for batch in split(job.count, job.workspace // (4 * query_bytes), 1):
        count = batch.stop - batch.start
        report(count * sizes[first] // sizes[-1])
        for place in range(first, len(shards)):
            part = job.collector.blank(batch, shards[place].numbers)
            shards[place].answer(replace(job.some(batch), collector=part, workspace=job.workspace // 2))
            job.collector.merge(batch, part, shards[place].numbers)
            report(count * sizes[place + 1] // sizes[-1] - count * sizes[place] // sizes[-1])
