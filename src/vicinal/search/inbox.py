"""The way from an algorithm to a collector: rows pass the selector, and wait until there are enough to hand over.

A tree, whose queries take nanoseconds, has an `Inbox` compiled into it. All other algorithms call `Inboxes`, which is
compiled once for each collector.
"""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.interfaces import implement, interface
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.pointers import Floats, Int32s, Pointer, pointer
from vicinal.runtime.vectors import Vector, full, minimum, smallest_lane
from vicinal.search.candidates import LANES, CandidateLists, Candidates, keep_within
from vicinal.search.collectors import ALL, Collector, Nodes
from vicinal.search.selector import Selector

HELD, CROWDED = range(2)  # the rows that wait, and how many of them are worth handing over
BOUND, GUESS = range(2)
STEP = 64  # rows that are best handed over together


def inbox_size(collector: Collector, step: int) -> int:
    """How many rows can wait, if up to `step` arrive between calls of `settle_if_crowded`."""
    return 2 * collector.capacity() + step + 1


@record
class Inbox:
    """One query's."""

    collector: Collector
    selector: Selector
    query: int
    found: Candidates
    spare: Candidates
    counts: Pointer
    limits: Pointer

    def open(self, guess: float) -> None:
        """Rows beyond a guess at the last bound are not wanted for now."""
        self.limits[BOUND] = self.collector.start(self.query)
        self.limits[GUESS] = guess
        self.counts[HELD] = 0
        first_batch = minimum(self.collector.wanted(), self.collector.capacity())
        self.counts[CROWDED] = 2 * first_batch if guess < np.inf else first_batch  # a good guess leaves only one sort

    def bound(self) -> float:
        return minimum(self.limits[BOUND], self.limits[GUESS])

    def free(self) -> Candidates:
        """Where to write rows, before `add` is told how many."""
        return self.found.after(self.counts[HELD])

    def add(self, count: int) -> int:
        """Returns how many of them the query may see."""
        admitted = self.selector.admit(self.query, self.free(), count)
        self.counts[HELD] += admitted
        return admitted

    def offer(self, distances: Vector, rows: Vector, chosen: Vector) -> None:
        """Add those of the chosen lanes that are within the bound. All lanes must hold real rows' distances."""
        bound = self.bound()
        if self.collector.wanted() == 1 and not self.selector.hides_any():
            bound = minimum(smallest_lane(distances), bound)
        chosen = self.selector.outside_span(self.query, rows, chosen & (distances <= bound))
        count = self.free().put_where(0, distances, rows, chosen, True)
        if self.selector.goes_row_by_row():
            self.add(count)
        else:
            self.counts[HELD] += count

    def offer_nodes(self, nodes: Nodes) -> int:
        """Returns one bit for each node that is dealt with."""
        return 0 if self.selector.hides_any() else self.collector.take_nodes(self.query, nodes)

    def settle_if_crowded(self, at_once: bool) -> None:
        if at_once or self.counts[HELD] >= self.counts[CROWDED]:
            left, bound = self.collector.take(self.query, self.found, self.spare, self.counts[HELD], self.limits[BOUND])
            self.limits[BOUND] = bound
            self.counts[HELD] = left
            self.counts[CROWDED] = left + 1 + (minimum(self.collector.wanted(), self.collector.capacity()) >> 1)

    def close(self) -> float:
        """Returns the last bound. If that is beyond the guess, the query must be searched again."""
        return self.collector.finish(self.query, self.found, self.spare, self.counts[HELD], self.limits[BOUND])


@interface
class Inboxes:
    """Those of a block of queries, numbered from 0. All but `admit` return the query's bound."""

    frame: int

    def open(self, number: int, guess: float) -> float:
        raise NotImplementedError

    def admit(self, number: int, found: Candidates, count: int) -> int:
        """Drop the rows that the query may not see, which is best done before measuring them. Counts the rest."""
        raise NotImplementedError

    def take(self, number: int, found: Candidates, count: int, at_once: bool) -> float:
        """Rows that are admitted and measured. The bound is tightened `at_once`, or else when that is worth while."""
        raise NotImplementedError

    def take_copies(self, number: int, distance: float, rows: Int32s, count: int, note: Floats) -> float:
        """Rows at one distance, in rising order."""
        raise NotImplementedError

    def close(self, number: int) -> float:
        raise NotImplementedError


@record
class _Copies(Nodes):
    distance: float
    members: Pointer
    count: int
    own_note: Pointer

    def lanes(self) -> int:
        return 1

    def nearest(self) -> Vector:
        return full(self.distance, LANES)

    def farthest(self) -> Vector:
        return full(self.distance, LANES)

    def size(self, lane: int) -> int:
        return self.count

    def rows(self, lane: int) -> Pointer:
        return self.members

    def note(self, lane: int) -> Pointer:
        return self.own_note


@record
class _Inboxes:
    collector: Collector
    selector: Selector
    queries: Array
    lists: CandidateLists  # the last is the spare
    counts: Array
    limits: Array

    def get(self, number: int) -> Inbox:
        query = pointer(self.queries, number)[0]
        spare = self.lists.get(len(self.queries))
        counts = pointer(self.counts, number)
        limits = pointer(self.limits, number)
        return Inbox(self.collector, self.selector, query, self.lists.get(number), spare, counts, limits)

    def open(self, number: int, guess: float) -> float:
        inbox = self.get(number)
        inbox.open(guess)
        return inbox.bound()

    def admit(self, number: int, found: Candidates, count: int) -> int:
        return self.selector.admit(pointer(self.queries, number)[0], found, count)

    def take(self, number: int, found: Candidates, count: int, at_once: bool) -> float:
        inbox = self.get(number)
        done = 0
        while done < count:
            step = minimum(count - done, self.lists.capacity() - inbox.counts[HELD])
            inbox.counts[HELD] += keep_within(inbox.free(), found.after(done), step, inbox.bound())
            done += step
            inbox.settle_if_crowded(at_once and done == count)
        return inbox.bound()

    def take_copies(self, number: int, distance: float, rows: Int32s, count: int, note: Floats) -> float:
        inbox = self.get(number)
        if inbox.offer_nodes(_Copies(distance, rows, count, note)):
            return inbox.bound()
        useful = self.collector.most_ties()
        done = 0
        while done < count and useful > 0 and distance <= inbox.bound():
            step = minimum(minimum(count - done, self.lists.capacity() - inbox.counts[HELD]), useful + 1)
            for entry in range(step):
                inbox.free().put(entry, distance, rows[done + entry])
            useful -= inbox.add(step)
            done += step
            inbox.settle_if_crowded(False)
        return inbox.bound()

    def close(self, number: int) -> float:
        return self.get(number).close()


def _size_for(collector: Collector) -> int:
    """Once a bound is tight, rows arrive a few at a time. Small inboxes then keep a block's queries in the cache."""
    return inbox_size(collector, STEP if collector.wanted() == ALL else LANES)


def inboxes_for(collector: Collector, selector: Selector, queries: Array) -> Inboxes:
    count = len(queries)
    lists = CandidateLists.empty(count + 1, _size_for(collector))
    state = np.empty((count, 2), np.int64), np.empty((count, 2))
    return implement(Inboxes, _Inboxes(collector, selector, queries, lists, *state))


def inbox_bytes(collector: Collector) -> int:
    return 12 * _size_for(collector) + 40


@kernel
def open_all(inboxes: Inboxes, bounds: Array) -> None:
    for number in range(len(bounds)):
        bounds[number] = inboxes.open(number, np.inf)


@kernel
def close_all(inboxes: Inboxes, count: int) -> None:
    for number in range(count):
        inboxes.close(number)
