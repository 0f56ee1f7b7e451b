"""Data with many equal rows. Every copy ties, so no bound rules any out: search the distinct rows, and expand them."""

import math
from typing import Any

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.hashing import first_copies
from vicinal.runtime.jit import record
from vicinal.runtime.pointers import pointer
from vicinal.search.base import Block, Job, Search
from vicinal.search.candidates import Candidates, partial_sort
from vicinal.search.collectors import ALL, Collector
from vicinal.search.inbox import Inboxes, inbox_bytes
from vicinal.search.points import Points
from vicinal.search.selector import EVERY_ROW

MANY_COPIES = 8
FEWEST_ROWS = 2048
BATCH = 32  # distinct rows that wait to be expanded, if the collector has no reason to hurry


def has_many_copies(points: Points) -> bool:
    """Whether a row has many copies on average, judged by the pairs of equal rows in a sample."""
    count = len(points)
    if count < FEWEST_ROWS:
        return False
    sample = points[np.random.default_rng(0).choice(count, 3 * math.isqrt(count), replace=False)]
    sizes = np.bincount(first_copies(sample))
    return bool(sizes @ (sizes - 1) * count > MANY_COPIES * len(sample) ** 2)


@record
class Copies:
    """Rows in sets of equal ones. Sets are numbered in the order of their first rows."""

    sets: Array  # of each row
    starts: Array  # of each set among the members, and one past the last
    members: Array

    @staticmethod
    def of(firsts: Array) -> Copies:
        """From the first row that equals each row."""
        rows = np.arange(len(firsts))
        sets = (np.cumsum(firsts == rows, dtype=np.int32) - 1)[firsts]
        members = np.sort(sets.astype(np.int64) << 32 | rows).astype(np.int32)
        return Copies(sets, np.append(0, np.cumsum(np.bincount(sets))), members)

    def firsts(self) -> Array:
        return self.members[self.starts[:-1]].astype(np.int64)


@record
class _Expanding(Collector):
    """Collects distinct rows, and hands their copies on to another collector."""

    inboxes: Inboxes
    copies: Copies
    notes: Array
    rank: int

    def wanted(self) -> int:
        return self.rank

    def capacity(self) -> int:
        return BATCH if self.rank == ALL else self.rank

    def start(self, query: int) -> float:
        return self.inboxes.open(query, np.inf)

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        if self.rank < ALL:  # the nearest sets' copies leave no need for the others'
            partial_sort(found, spare, count, 0, count)
        singles = 0
        for entry in range(count):
            span = pointer(self.copies.starts, found.rows[entry])
            rows = pointer(self.copies.members, span[0])
            if span[1] - span[0] == 1:
                spare.put(singles, found.keys[entry], rows[0])
                singles += 1
            elif found.keys[entry] <= bound:
                note = pointer(self.notes, found.rows[entry])
                bound = self.inboxes.take_copies(query, found.keys[entry], rows, span[1] - span[0], note)
        return 0, self.inboxes.take(query, spare, self.inboxes.admit(query, spare, singles), True)

    def finish(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> float:
        self.take(query, found, spare, count, bound)
        return self.inboxes.close(query)


class Deduplicated(Search):
    def __init__(self, copies: Copies, distinct: Search) -> None:
        self.copies = copies
        self.distinct = distinct
        self.name = distinct.name
        self.metric = distinct.metric
        self.size = len(copies.sets)
        self.largest_block = distinct.largest_block
        self.single_threaded = distinct.single_threaded

    def rows(self, chosen: slice | Array) -> Any:
        return self.distinct.rows(self.copies.sets[chosen])

    def cost(self, collector: Collector) -> float:
        return self.distinct.cost(collector)

    def masked_work(self, job: Job) -> float:
        """A query may have to pass over many hidden copies."""
        share = job.selector.share()
        return job.count * (self.cost(job.collector) / share + (self.size - self.distinct.size) * (1 - share) / 16)

    def longest_step(self, collector: Collector) -> float:
        """A query may be handed every copy."""
        copies = self.size - self.distinct.size if collector.wanted() == ALL else 0
        return self.distinct.longest_step(collector) + copies

    def query_bytes(self, collector: Collector) -> int:
        return self.distinct.query_bytes(collector) + 2 * inbox_bytes(collector)

    def search_block(self, block: Block) -> float:
        collector = block.collector
        notes = np.zeros(self.distinct.size if collector.keeps_notes else 0)
        rank = min(ALL, collector.wanted() + block.selector.hides_any())  # the very nearest row may be hidden
        expanding = _Expanding(block.inboxes(), self.copies, notes, rank)
        numbers = np.arange(len(block.numbers))
        return self.distinct.search_block(Block(block.queries, numbers, expanding, EVERY_ROW, block.report))
