"""Searching a kd-tree or a ball tree."""

from functools import cached_property

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, RoughPair, rows_in_blocks
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import Shortcuts, inline, kernel
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import Pointer, pointer, prefetch, scratch
from vicinal.runtime.threads import LONGEST_TASK, Report, map_blocks, run, split, thread_count
from vicinal.runtime.vectors import (
    bits,
    maximum,
    minimum,
    smallest_lane,
)
from vicinal.search.base import Search
from vicinal.search.collectors import Collector, Within
from vicinal.search.growing import grow
from vicinal.search.judges import Counting, InLeaves, Judge, OnRows, Visit, rank, tag, without
from vicinal.search.nodes import STEP, Balls, Boxes, Leaves, Shape
from vicinal.search.piles import Piles

SHAPES: dict[str, type[Boxes] | type[Balls]] = {"kd_tree": Boxes, "ball_tree": Balls}
STACK = 8 * BLOCK  # 8 steps of 4 levels reach any leaf
# Guesses at the k-th distance are widened after a miss and narrowed after a hit, so that about 1 in 20 falls short.
WIDEN, NARROW, WIDEST = 1.03, 0.9985, 100.0
FEWEST_FOR_GUESSING = 3  # neighbours
LARGEST_BLOCK = 2**19


@inline
def _plan(shape: Shape, depth: int, queries: Array, plan: Array) -> None:
    """Find each query's home node, and an order in which queries with nearby homes follow one another."""
    count, levels = len(queries), shape.routed_levels(depth)
    homes, order, starts = pointer(plan, 0), pointer(plan, 1), pointer(plan, 2)
    jumps = 0
    for query in range(count):
        homes[query], order[query], starts[query] = 1, query, 0
    for first in range(0, count, 64):  # many descend side by side, so that their cache misses overlap
        for _ in range(levels):
            for query in range(first, minimum(first + 64, count)):
                homes[query] = shape.child(homes[query], pointer(queries, query))
    for query in range(1, count):
        jumps += homes[query] >> STEP != homes[query - 1] >> STEP
    if 4 * jumps > count:
        shift, position = 0, 0
        while 1 << levels >> shift > count:
            shift += 1
        starts = starts + -(1 << levels >> shift)
        for query in range(count):
            starts[homes[query] >> shift] += 1
        for bucket in range(1 << levels >> shift, 2 << levels >> shift):
            starts[bucket], position = position, position + starts[bucket]
        for query in range(count):
            order[starts[homes[query] >> shift]] = query
            starts[homes[query] >> shift] += 1


@inline
def _answer(
    judge: Judge,
    shape: Shape,
    leaves: Leaves,
    collector: Collector,
    piles: Piles,
    query: int,
    slot: int,
    point: Pointer,
    home: int,
    guess: float,
) -> tuple[int, float]:
    """Search outwards from a home leaf, or down from the root, nearest node first, and no farther than `guess`.

    Returns the blocks looked at, and a distance to base the next guess on: negative if this guess was too short.
    """
    width, pile, spare, stack = leaves.blocks.shape[1], piles.get(0), piles.get(1), scratch(np.int32, STACK)
    steps, bound = maximum((leaves.depth + STEP - 1) // STEP, 1), minimum(collector.first_bound(slot), guess)
    cutoff, count, work = judge.cutoff(bound), 0, 0
    crowded = collector.needed() * (2 if guess < np.inf else 1)  # a good guess leaves one sort to do, at the end
    visit = Visit(shape, leaves, collector, slot, point)
    # `step` counts up from the leaves; groups above `opened` are ancestors of the home that are yet to be bounded.
    node, step, opened = (
        (home, 0, -1) if shape.routed_levels(leaves.depth) else (1 << leaves.depth >> STEP * steps, steps, steps)
    )
    while True:
        if step == 0:
            first, last = leaves.first_block(node, leaves.depth), leaves.first_block(node + 1, leaves.depth)
            for block in range(first, last):
                pair, rows = (
                    RoughPair(pointer(leaves.blocks, block), point, width),
                    load(pointer(leaves.rows, block * BLOCK), BLOCK),
                )
                proxies = judge.space.proxy(pair)
                near = (proxies <= cutoff) & (rows > -1)
                if bits(near):
                    count += judge.measure(query, pair, proxies, rows, near, collector, pile.after(count), bound)
            work += last - first
            count, bound, crowded = collector.settle_if_crowded(slot, pile, spare, count, bound, crowded)
            cutoff = judge.cutoff(bound)
            group = node >> STEP
        else:
            group, step, work = node, step - 1, work + 1
            tagged = tag(shape.bounds(judge.space, group, point, width))
            store(stack + step * BLOCK, judge.take_whole(visit, group, leaves.depth - STEP * step, tagged, cutoff))
        while step < steps:
            if step > opened:
                opened, work = step, work + 1
                tagged = without(tag(shape.bounds(judge.space, group, point, width)), node & (BLOCK - 1))
                tagged = judge.take_whole(visit, group, leaves.depth - STEP * step, tagged, cutoff)
            else:
                tagged = load(stack + step * BLOCK, BLOCK)
            if bits(tagged <= rank(cutoff)):
                lane = smallest_lane(tagged) & (BLOCK - 1)
                store(stack + step * BLOCK, without(tagged, lane))
                node = group * BLOCK + lane
                break
            node, group, step = group, group >> STEP, step + 1
        else:
            if count < collector.needed() and guess < np.inf:
                return work, -1.0
            collector.finish(slot, pile, spare, count)
            return work, pile.keys[collector.needed() - 1] if collector.needed() >= FEWEST_FOR_GUESSING else np.inf


@kernel
def _search(
    judge: Judge,
    shape: Shape,
    leaves: Leaves,
    queries: Array,
    plan: Array,
    position: int,
    collector: Collector,
    piles: Piles,
    done: int,
    budget: int,
) -> tuple[int, int]:
    """Go on with the queries until the budget of blocks is spent. Returns how many are done, and the blocks used.

    Queries that are the stored rows from `position` on fill the collector by row number; otherwise `position` is -1.
    """
    if done == 0:
        _plan(shape, leaves.depth, queries, plan)
    count, homes, order, work = len(queries), pointer(plan, 0), pointer(plan, 1), 0
    usual, factor, failed = np.inf, 1.3, False  # the last few queries lay nearby, so their k-th distance is a guide
    while done < count and work < budget:
        query, upcoming = order[done], order[minimum(done + 4, count - 1)]
        prefetch(pointer(queries, upcoming))
        prefetch(homes + upcoming)
        slot = query if position < 0 else pointer(leaves.rows, position)[query]
        guess = np.inf if failed else usual * factor
        used, reached = _answer(
            judge, shape, leaves, collector, piles, query, slot, pointer(queries, query), homes[query], guess
        )
        work, failed = work + used, reached < 0
        if failed:
            factor = minimum(factor * WIDEN, WIDEST)
        else:
            factor = maximum(factor * NARROW, 1.0)
            usual = reached if usual == np.inf else (usual + reached) / 2
            done += 1
    return done, work


def block_cost(width: int) -> float:
    """About the nanoseconds that looking at one block takes."""
    return 5 + 1.8 * width


class Tree(Search):
    def __init__(self, name: str, metric: Metric, points: Array, leaf_size: int | None, n_jobs: int | None) -> None:
        """`points` is kept only if `metric` has an embedding: otherwise the leaves are the one copy."""
        self.name, self.metric, self.size = name, metric, len(points)
        self._points, self._error = None if metric.space is metric else points, 0.0
        if metric.moves_rows:
            parts = map_blocks(lambda block: metric.embed(points[block]), len(points), 16 * points.shape[1], n_jobs)
            points, self._error = np.concatenate([part for part, _ in parts]), max(error for _, error in parts)
        elif points.dtype == np.uint8:
            points = points.astype(np.float32)  # boxes need infinities
        self._shape, self._leaves = grow(metric.space, SHAPES[name], read_only(points), leaf_size or 32, n_jobs)
        self._plain, self._counting = InLeaves(metric, metric, 0.0), Counting(metric, metric, 0.0)
        self._kernel = Shortcuts(_search)
        self._leaf_rows = ((len(self._leaves.blocks) >> self._leaves.depth) + 1) * BLOCK
        self.block_cost = block_cost(points.shape[1])
        self._query_blocks = min(len(self._leaves.blocks), 4 + 1.7 ** min(points.shape[1], 40))

    @cached_property
    def _positions(self) -> Array:
        positions = np.empty(self.size, np.int32)
        positions[self._leaves.rows[: self.size]] = np.arange(self.size, dtype=np.int32)
        return positions

    def _at(self, positions: Array) -> Array:
        if self._points is not None:
            return self._points[self._leaves.rows[positions]]
        return rows_in_blocks(self._leaves.blocks, positions)

    def rows(self, chosen: slice | Array) -> Array:
        return self._at(self._positions[chosen])

    def cost(self, collector: Collector) -> float:
        return self._query_blocks * self.block_cost + 25 * collector.capacity()

    def largest_block(self, collector: Collector, workspace: int) -> int:
        return min(LARGEST_BLOCK, workspace // (12 + 32 * self._leaves.blocks.shape[1]))

    def search_block(self, queries: Array, collector: Collector, report: Report, position: int = -1) -> float:
        judge: Judge = self._counting if isinstance(collector, Within) else self._plain
        if self._points is not None:
            embedded, error = self.metric.embed(queries)
            judge, queries = (
                OnRows(self.metric, self.metric.space, self._error + error, self._points, queries),
                embedded,
            )
        count, done, work, budget = len(queries), 0, 0, int(LONGEST_TASK / 4 / self.block_cost)
        plan, piles = np.empty((3, count), np.int32), Piles.empty(2, collector.room(self._leaf_rows))
        while done < count:
            before = done
            arguments = judge, self._shape, self._leaves, queries, plan, position, collector, piles, done, budget
            done, used = self._kernel.call(type(collector), count == 1, *arguments)
            report(done - before)
            work += used
        return work * self.block_cost

    def search_stored(self, collector: Collector, n_jobs: int | None, report: Report) -> None:
        """The leaves already hold the queries in the best order."""

        def search_leaves(block: slice, report: Report) -> None:
            self.search_block(
                self.as_queries(self._at(np.arange(block.start, block.stop))), collector, report, block.start
            )

        threads = thread_count(n_jobs, self.size * self.cost(collector))
        run(search_leaves, split(self.size, self.largest_block(collector, 2**22), threads), threads, report)
