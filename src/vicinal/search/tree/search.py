"""Searching a tree with a block of queries. Those that lie near each other follow one another, and share a guess."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK, rows_in_blocks
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import bound, inline, kernel, record
from vicinal.runtime.pointers import Pointer, pointer, prefetch, scratch
from vicinal.runtime.threads import LONGEST_TASK, Report, ignore, map_blocks, run, split
from vicinal.runtime.vectors import maximum, minimum
from vicinal.search import costs
from vicinal.search.base import FIRST_QUERY, Block, Job, Search, as_queries
from vicinal.search.candidates import CandidateLists
from vicinal.search.collectors import ALL, Collector, Nearest
from vicinal.search.inbox import Inbox, inbox_size
from vicinal.search.points import Points, formula_for
from vicinal.search.selector import EVERY_ROW, Selector
from vicinal.search.tree.build import build_tree
from vicinal.search.tree.leaves import EmbeddingInLeaves, LeafContents, RowsInLeaves
from vicinal.search.tree.nodes import STEP, Balls, Boxes, Tree, group_count
from vicinal.search.tree.traversal import Visit, traverse

SHAPES: dict[str, type[Boxes | Balls]] = {"kd_tree": Boxes, "ball_tree": Balls}
LEAF_SIZE = 32
SIDE_BY_SIDE = 64  # queries that descend together, so that their cache misses overlap
PROBES = 16
AHEAD = 4  # queries that are on their way from memory
GRAPH_WORKSPACE = 2**22  # stored rows are in a good order already, so small blocks will do
# Guesses at the last bound are widened after a miss and narrowed after a hit, so that about 1 in 20 falls short.
FIRST_MARGIN = 1.3
WIDEN = 1.03
NARROW = 0.9985
WIDEST = 100.0
FEWEST_FOR_GUESSING = 3  # neighbours
HOMES, ORDER, BUCKETS = range(3)
NO_NOTES = np.empty(0)


@record
class _Batch:
    points: Array  # the queries, in the tree's space
    numbers: Array
    plan: Array  # for each query its home leaf; the order in which to take them; and space for sorting
    lists: CandidateLists


@inline
def _sort_by_home(homes: Pointer, count: int, levels: int, buckets: Pointer, order: Pointer) -> None:
    """A counting sort by the homes' ancestors, on a level that has no more nodes than there are queries."""
    level = levels
    while 1 << level > count:
        level -= 1
    first_node = 1 << level
    for query in range(count):
        buckets[(homes[query] >> (levels - level)) - first_node] += 1
    position = 0
    for bucket in range(first_node):
        size = buckets[bucket]
        buckets[bucket] = position
        position += size
    for query in range(count):
        bucket = (homes[query] >> (levels - level)) - first_node
        order[buckets[bucket]] = query
        buckets[bucket] += 1


@inline
def _plan(tree: Tree, batch: _Batch) -> None:
    """Find each query's home leaf, and an order in which queries with nearby homes follow one another."""
    count = len(batch.points)
    levels = tree.shape.routed_levels(tree.leaves.depth)
    homes = pointer(batch.plan, HOMES)
    order = pointer(batch.plan, ORDER)
    buckets = pointer(batch.plan, BUCKETS)
    for query in range(count):
        homes[query] = 1
        order[query] = query
        buckets[query] = 0
    for first in range(0, count, SIDE_BY_SIDE):
        for _ in range(levels):
            for query in range(first, minimum(first + SIDE_BY_SIDE, count)):
                homes[query] = tree.shape.child(homes[query], pointer(batch.points, query))
    jumps = 0
    for query in range(1, count):
        jumps += homes[query] >> STEP != homes[query - 1] >> STEP
    if 4 * jumps > count:
        _sort_by_home(homes, count, levels, buckets, order)


@kernel
def _search(
    tree: Tree,
    contents: LeafContents,
    selector: Selector,
    notes: Array,
    collector: Collector,
    batch: _Batch,
    budget: int,
    done: int,
) -> tuple[int, int]:
    """Go on with the queries until the budget of blocks is spent. Returns how many are done, and the blocks used."""
    if done == 0:
        _plan(tree, batch)
    count = len(batch.points)
    homes = pointer(batch.plan, HOMES)
    order = pointer(batch.plan, ORDER)
    counts = scratch(np.int64, 2)
    limits = scratch(np.float64, 2)
    is_guessing = FEWEST_FOR_GUESSING <= collector.wanted() < ALL
    usual_bound = np.inf  # of the last few queries
    margin = FIRST_MARGIN
    fell_short = False
    work = 0
    while done < count and work < budget:
        upcoming = order[minimum(done + AHEAD, count - 1)]
        prefetch(pointer(batch.points, upcoming))
        prefetch(homes + upcoming)
        prefetch(pointer(batch.numbers, upcoming))
        query = order[done]
        number = pointer(batch.numbers, query)[0]
        guess = np.inf if fell_short else usual_bound * margin
        inbox = Inbox(collector, selector, number, batch.lists.get(0), batch.lists.get(1), counts, limits)
        inbox.open(guess)
        work += traverse(Visit(tree, contents, inbox, query, pointer(batch.points, query), notes), homes[query])
        last_bound = inbox.close()
        fell_short = last_bound > guess
        done += not fell_short
        if fell_short:
            margin = minimum(margin * WIDEN, WIDEST)
        elif is_guessing:
            margin = maximum(margin * NARROW, 1.0)
            usual_bound = last_bound if usual_bound == np.inf else (usual_bound + last_bound) / 2
    return done, work


class TreeSearch(Search):
    largest_block = 2**19

    def __init__(self, metric: Metric, tree: Tree, points: Points | None, error: float) -> None:
        """`points` are the rows, if the tree holds only their embedding, which rounding has moved by `error`."""
        self.metric = metric
        self.tree = tree
        self.points = points
        self.error = error
        self.name = next(name for name, kind in SHAPES.items() if isinstance(tree.shape, kind))
        self.size = tree.leaves.count
        self._formula = None if points is None else formula_for(metric, points)
        self._contents = RowsInLeaves(metric)
        self._leaf_rows = ((len(tree.leaves.blocks) >> tree.leaves.depth) + 1) * BLOCK
        self._block_cost = costs.tree_block(tree.width())
        worst_block = self._block_cost + BLOCK * (0 if points is None else costs.row_pair(metric, points.width))
        self._budget = int(LONGEST_TASK / 4 / worst_block) + 1

    @staticmethod
    def build(name: str, metric: Metric, points: Points, leaf_size: int | None, n_jobs: int | None) -> TreeSearch:
        """`points` is kept only if `metric` has a space other than itself: otherwise the leaves are the one copy."""
        if metric.moves_rows:
            parts = map_blocks(lambda block: metric.embed(points[block]), len(points), 16 * points.width, n_jobs)
            embedded = np.concatenate([part for part, _ in parts])
            error = max(error for _, error in parts)
        else:
            embedded = points[:]
            error = 0.0
        tree = build_tree(metric.space, SHAPES[name], embedded, leaf_size or LEAF_SIZE, n_jobs)
        return TreeSearch(metric, tree, None if metric.space is metric else points, error)

    @cached_property
    def _positions(self) -> Array:
        positions = np.zeros(self.size, np.int32)
        positions[self.tree.leaves.rows[: self.size]] = np.arange(self.size, dtype=np.int32)
        return positions

    def _at(self, positions: Array) -> Array:
        if self.points is not None:
            return self.points[self.tree.leaves.rows[positions]]
        rows = rows_in_blocks(self.tree.leaves.blocks, positions)
        return rows.view(np.float16) if rows.dtype == np.uint16 else rows

    def in_own_order(self, span: slice) -> tuple[Array, Array]:
        """Some rows as they lie in the leaves, and their numbers."""
        return self._at(np.arange(span.start, span.stop)), self.tree.leaves.rows[span].astype(np.int64)

    def rows(self, chosen: slice | Array) -> Array:
        return self._at(self._positions[chosen]) if self.points is None else self.points[chosen]

    def cost(self, collector: Collector) -> float:
        blocks = costs.tree_blocks(self.size, 1.3 * self.tree.width())
        return blocks * self._block_cost + costs.KEPT_NEIGHBOUR * collector.capacity()

    def masked_work(self, job: Job) -> float:
        """A mask may hide everything near the queries, which only a trial shows."""
        if job.collector.wanted() == ALL:
            return super().masked_work(job)
        if job.count < 8 * PROBES:
            return super().masked_work(job) / job.selector.share()
        queries = job.read(np.arange(PROBES) * job.count // PROBES)
        nearest = Nearest.empty(PROBES, job.collector.wanted())
        return self.search_block(Block(queries, np.arange(PROBES), nearest, job.selector, ignore)) * job.count / PROBES

    def query_bytes(self, collector: Collector) -> int:
        return 20 + 32 * self.tree.width()

    def _kernel_for(self, block: Block, points: Array, error: float) -> partial[tuple[int, int]]:
        collector = block.collector
        notes = np.zeros(BLOCK * group_count(self.tree.leaves.depth)) if collector.keeps_notes else NO_NOTES
        if self._formula is None:
            contents: LeafContents = self._contents
        else:
            contents = EmbeddingInLeaves(self._formula, self.error + error, block.queries)
        lists = CandidateLists.empty(2, inbox_size(collector, self._leaf_rows))
        batch = _Batch(points, block.numbers, np.empty((3, len(points)), np.int32), lists)
        return partial(_search, self.tree, contents, block.selector, notes, collector, batch)

    def prepared(self, point: Array, collector: Collector) -> Callable[[], Any]:
        """A call that searches for whatever one query `point` then holds, in a tree that holds the rows themselves."""
        block = Block(point, FIRST_QUERY, collector, EVERY_ROW, ignore)
        return bound(_search, *self._kernel_for(block, point, 0).args, ALL, 0)

    def search_block(self, block: Block) -> float:
        search = self._kernel_for(block, *self.metric.embed(block.queries))
        count = len(block.numbers)
        done = work = 0
        while done < count:
            before = done
            done, blocks = search(self._budget, done)
            block.report(done - before)
            work += blocks
        return work * self._block_cost

    def search(self, job: Job) -> None:
        if not job.is_graph:
            return super().search(job)

        def search_leaves(span: slice, report: Report) -> None:
            rows, numbers = self.in_own_order(span)
            self.search_block(Block(as_queries(rows), numbers, job.collector, job.selector, report))

        threads = self.threads(job)
        largest = self.block_size(job.collector, min(GRAPH_WORKSPACE, job.workspace // threads))
        run(search_leaves, split(self.size, largest, threads), threads, job.report)
