"""The rows of an index at one moment. A change makes new contents, so a query sees all of it or none.

Rows lie in shards that shrink from the oldest to the newest, as in Bentley and Saxe, "Decomposable Searching Problems"
(1980). A removed row is only masked, until its shard is made anew.
"""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vicinal.index.formats import RowFormat
from vicinal.index.mapping import MappedFile
from vicinal.index.plan import Deferred, Plan
from vicinal.index.single import SingleQueries
from vicinal.runtime.arrays import Array
from vicinal.search import costs
from vicinal.search.base import Job, Search
from vicinal.search.merging import Numbers, as_array, compact
from vicinal.search.points import Points
from vicinal.search.selector import EVERY_ROW
from vicinal.search.tree.search import TreeSearch
from vicinal.search.wrappers.sharded import Shard, search_shards

MOST_FRESH = 1024  # batches of added rows that wait for a query
SHRINKING = 4  # each shard is at least so many times smaller than the one before
SMALL_SHARD = 2**15  # values: copying so few costs less than searching one more shard
MOST_REMOVED = 1 / 8  # of a shard's rows


def _live_numbers(shard: Shard) -> Array:
    return as_array(shard.numbers) if shard.live is None else as_array(shard.numbers)[shard.live]


def _live_rows(shard: Shard) -> Any:
    return shard.search.rows(slice(None) if shard.live is None else np.flatnonzero(shard.live))


def _positions(shard: Shard, numbers: Array) -> Array:
    return (
        numbers - shard.numbers.start if isinstance(shard.numbers, range) else np.searchsorted(shard.numbers, numbers)
    )


@dataclass
class Contents:
    plan: Plan
    shards: tuple[Shard, ...]
    size: int  # rows that have not been removed
    issued: int  # row numbers
    fresh: tuple[Any, ...] = ()  # the last batches of rows, which are in no shard yet
    fixed: int = 0  # leading shards that are never merged, since their rows must not be copied
    table: Array | None = None  # all rows as they were given, if the fixed shards are no more than views of that
    file: MappedFile | None = None
    is_tidy: bool = True
    waste: float = field(default=0, init=False)  # nanoseconds that one fresh shard would have saved so far
    _single: SingleQueries | None = field(default=None, init=False)

    @cached_property
    def only_search(self) -> Search | None:
        """The search that holds every row under its own number, if there is one."""
        is_single = len(self.shards) == 1 and not self.fresh and self.size == self.issued
        return self.shards[0].search if is_single else None

    @property
    def only_tree(self) -> TreeSearch | None:
        """That search, if it is by now a tree whose leaves hold the rows themselves."""
        search = self.only_search.current if isinstance(self.only_search, Deferred) else self.only_search
        return search if isinstance(search, TreeSearch) and search.points is None else None

    def single(self) -> SingleQueries | None:
        if self._single is None and self.file is None and (tree := self.only_tree) is not None:
            takes_plain_values = type(self.plan.format) is RowFormat and tree.metric.takes_any_value
            self._single = SingleQueries(tree) if takes_plain_values else None
        return self._single

    @cached_property
    def numbers(self) -> Numbers:
        """Of the rows that have not been removed."""
        if self.size == self.issued:
            return range(self.size)
        return compact(np.concatenate([np.empty(0, np.int64), *map(_live_numbers, self.shards)]))

    def _by_shard(self, numbers: Array) -> list[tuple[int, Array]]:
        """For rising row numbers: each shard that may hold some, and those."""
        firsts = [shard.numbers[0] for shard in self.shards]
        cuts = [*np.searchsorted(numbers, firsts), len(numbers)]
        places = range(max(bisect_right(firsts, numbers[0]) - 1, 0), bisect_right(firsts, numbers[-1]))
        return [(place, numbers[cuts[place] : cuts[place + 1]]) for place in places if cuts[place] < cuts[place + 1]]

    def rows(self, chosen: slice | Array) -> Any:
        """Some of the rows, by their places in `numbers`, which must rise."""
        if self.table is not None:
            return self.plan.format.converted(self.table[chosen], None)
        if self.only_search is not None:
            return self.only_search.rows(chosen)
        numbers = self.numbers[chosen] if isinstance(chosen, slice) else as_array(self.numbers)[chosen]
        if not len(numbers):
            return self.plan.format.no_rows()
        parts = []
        for place, some in self._by_shard(as_array(numbers)):
            parts.append(self.shards[place].search.rows(_positions(self.shards[place], some)))
        return self.plan.format.joined(parts)

    # Changes:

    def added(self, rows: Any) -> Contents:
        """The rows are checked, and nobody else refers to them."""
        count = rows.shape[0]
        fresh = (*self.fresh, rows)
        grown = Contents(
            self.plan, self.shards, self.size + count, self.issued + count, fresh, self.fixed, None, self.file, False
        )
        return grown.without_fresh() if len(fresh) >= MOST_FRESH else grown

    def without_fresh(self) -> Contents:
        if not self.fresh:
            return self
        points = Points(self.plan.format.joined(self.fresh))
        shard = Shard(self.plan.deferred(points), range(self.issued - len(points), self.issued))
        return replace(self, shards=(*self.shards, shard), fresh=())

    def removed(self, numbers: Array, n_jobs: int | None) -> Contents:
        """The numbers are distinct, and rise."""
        before = self.without_fresh()
        shards = list(before.shards)
        found = [np.empty(0, np.int64)]
        for place, some in before._by_shard(numbers):
            shard = shards[place]
            some = some[some <= shard.numbers[-1]]
            positions = _positions(shard, some)
            live = np.ones(len(shard.numbers), bool) if shard.live is None else shard.live.copy()
            is_held = live[positions]
            if not isinstance(shard.numbers, range):
                is_held &= shard.numbers[positions] == some
            found.append(some[is_held])
            live[positions] = False
            shards[place] = replace(shard, live=live)
        if sum(map(len, found)) < len(numbers):
            raise ValueError(f"Row {np.setdiff1d(numbers, np.concatenate(found))[0]} has been removed already")
        after = replace(before, shards=tuple(shards), size=self.size - len(numbers), table=None, is_tidy=False)
        held = sum(len(shard.numbers) for shard in shards)
        return after.tidied(n_jobs) if 2 * after.size < held else after  # without waiting for a query to free memory

    def tidied(self, n_jobs: int | None) -> Contents:
        """With shards that shrink, and that have few removed rows."""
        whole = self.without_fresh()
        loose = whole.shards[self.fixed :]
        sizes = [len(shard.numbers) if shard.live is None else int(np.count_nonzero(shard.live)) for shard in loose]
        small = SMALL_SHARD // self.plan.format.width if self.plan.format.is_dense else 0
        for place, shard in enumerate(loose):
            newer = sum(sizes[place + 1 :])
            is_outgrown = newer and sizes[place] < max(SHRINKING * newer, small)
            if is_outgrown or sizes[place] < (1 - MOST_REMOVED) * len(shard.numbers):
                return whole.merged(self.fixed + place, n_jobs)
        return replace(whole, is_tidy=True)

    def merged(self, first: int, n_jobs: int | None) -> Contents:
        """With one shard in place of those from `first` on."""
        old = self.shards[first:]
        numbers = np.concatenate([_live_numbers(shard) for shard in old])
        new: tuple[Shard, ...] = ()
        if len(numbers):
            points = Points(self.plan.format.joined([_live_rows(shard) for shard in old], n_jobs))
            new = (Shard(self.plan.deferred(points), compact(numbers)),)
        return replace(self, shards=self.shards[:first] + new, is_tidy=True)

    def is_worth_merging(self, queries: int) -> bool:
        """Count what a job will lose to extra shards and removed rows. Merging is due once that has cost as much."""
        loose = self.shards[self.fixed :]
        if not loose or (len(loose) == 1 and loose[0].live is None):
            return False
        held = [len(shard.numbers) for shard in loose]
        live = self.size if not self.fixed else sum(held)
        lost = sum(map(self.plan.query_cost, held)) - self.plan.query_cost(live)
        self.waste += queries * lost + (len(loose) - 1) * (costs.SHARD_CALL + queries * costs.SHARD_QUERY)
        return self.waste > 2 * self.plan.build_cost(live)

    # Searching:

    @property
    def width(self) -> int:
        return self.plan.format.width

    def search(self, job: Job) -> None:
        if job.selector is EVERY_ROW and self.only_search is not None:
            return self.only_search.search(job)
        shards = self.shards
        if len(job.selector.visible):
            narrowed = [self._narrowed(shard, job) for shard in shards]
            shards = tuple(shard for shard in narrowed if len(shard.numbers))
            job = replace(job, selector=job.selector.unmasked())
        is_graph = job.is_graph and len(shards) == 1 and shards[0].search.size == job.count
        search_shards(shards, replace(job, is_graph=is_graph))

    def _narrowed(self, shard: Shard, job: Job) -> Shard:
        """The shard under the job's mask or, where that is cheaper, a shard of only the rows that the mask keeps."""
        selector = EVERY_ROW.only(job.selector.visible).for_rows(shard.numbers)
        if shard.live is not None:
            selector = selector.only(shard.live)
        if not self.plan.is_better_apart(shard.search, replace(job, selector=selector)):
            return replace(shard, live=selector.visible)
        kept = np.flatnonzero(selector.visible)
        numbers = kept + shard.numbers.start if isinstance(shard.numbers, range) else shard.numbers[kept]
        return Shard(self.plan.deferred(shard.search.some_points(kept)) if len(kept) else shard.search, numbers)
