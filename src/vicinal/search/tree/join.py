"""All pairs within a radius from two kd-trees, leaf against leaf, in no order but that of the trees.

One descent finds the leaves near a whole leaf of queries, as in Brinkhoff, Kriegel and Seeger, "Efficient Processing of
Spatial Joins Using R-Trees" (1993). A first pass notes the pairs as bits, so they are counted before they are stored.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.metrics.pairs import BLOCK, BlockPair, RoughPair, TwoBoxesPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, kernel, record
from vicinal.runtime.memory import store
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import Report, ignore, run, split, thread_count
from vicinal.runtime.vectors import bits, count_bits, lowest_bit, maximum, minimum, widen
from vicinal.search import costs
from vicinal.search.collectors import NEIGHBOUR_BYTES
from vicinal.search.tree.nodes import STEP, Leaves, Tree
from vicinal.search.tree.traversal import LARGEST_CUTOFF, SMALLEST_CUTOFF, STACK

WIDEST = 4  # columns. With more, a leaf's box is near too many others
TASK_LEAVES = 4096
MOST_HITS = 2**17  # from one call, but for those of its last leaf
BUDGET = 2**22  # blocks that one call looks at
ALL_LANES = (1 << BLOCK) - 1
# A hit is a query's position in its tree, a block of the other tree, and a bit for each lane within the radius.
BLOCK_SHIFT = BLOCK
QUERY_SHIFT = 44  # leaves 28 bits for the block, and 19 for the position, counted from the call's first
MOST_QUERIES = 2**18


@inline
def lanes_between(start: int, stop: int) -> int:
    return (ALL_LANES << minimum(maximum(start, 0), BLOCK)) & (ALL_LANES >> minimum(maximum(BLOCK - stop, 0), BLOCK))


@inline
def read_point(leaves: Leaves, position: int, point: Pointer) -> None:
    lane = pointer(leaves.blocks, position >> STEP) + (position & (BLOCK - 1))
    for axis in range(leaves.blocks.shape[1]):
        point[axis] = widen(lane[axis * BLOCK])


@inline
def box_of(tree: Tree, node: int) -> Pointer:
    return tree.shape.block(node >> STEP) + (node & (BLOCK - 1))


@record
class _Trees:
    queries: Tree
    rows: Tree
    radius: float
    once: bool  # the trees are the same, and each query looks only at later positions

    def cutoff(self) -> float:
        return minimum(self.rows.space.to_reduced(self.radius * (1 + ROUNDING)) + SMALLEST_CUTOFF, LARGEST_CUTOFF)

    def lanes_within(self, block: int, point: Pointer) -> int:
        """Only near the radius itself does it take the distance."""
        space = self.rows.space
        pair = RoughPair(pointer(self.rows.leaves.blocks, block), point, self.rows.width())
        reduced = space.reduced_distance(pair)
        surely = bits(reduced <= space.to_reduced(self.radius * (1 - ROUNDING)) - SMALLEST_CUTOFF)
        if surely == bits(reduced <= self.cutoff()):
            return surely
        return bits(space.distance_given(reduced, pair) <= self.radius)

    def join_leaves(self, home: int, leaf: int, origin: int, hits: Pointer) -> tuple[int, int]:
        """Returns the number of hits, and of blocks looked at."""
        queries = self.queries.leaves
        rows = self.rows.leaves
        point = scratch(np.float64, WIDEST)
        first = rows.first_block(leaf, rows.depth)
        last = rows.first_block(leaf + 1, rows.depth)
        count = work = 0
        for own in range(queries.first_block(home, queries.depth), queries.first_block(home + 1, queries.depth)):
            pair = TwoBoxesPair(pointer(queries.blocks, own), box_of(self.rows, leaf), self.rows.width(), 0)
            near = bits(self.rows.space.reduced_distance(pair) <= self.cutoff())
            near &= lanes_between(0, queries.count - own * BLOCK)
            work += 1 + count_bits(near) * (last - first)
            while near:
                position = own * BLOCK + lowest_bit(near)
                near &= near - 1
                read_point(queries, position, point)
                start = position + 1 if self.once else 0
                for block in range(first, last):
                    lanes = self.lanes_within(block, point)
                    lanes &= lanes_between(start - block * BLOCK, rows.count - block * BLOCK)
                    hits[count] = (position - origin) << QUERY_SHIFT | block << BLOCK_SHIFT | lanes
                    count += lanes != 0
        return count, work

    def join_leaf(self, home: int, origin: int, hits: Pointer) -> tuple[int, int]:
        """Join a leaf of queries with every leaf near it."""
        tree = self.rows
        steps = maximum((tree.leaves.depth + STEP - 1) // STEP, 1)
        groups = scratch(np.int64, STACK)
        heights = scratch(np.int64, STACK)  # in steps above the leaves
        groups[0] = 1 if tree.leaves.depth == STEP * steps else 0
        heights[0] = steps - 1
        pending = 1
        count = work = 0
        while pending:
            pending -= 1
            group = groups[pending]
            height = heights[pending]
            pair = TwoBoxesPair(tree.shape.block(group), box_of(self.queries, home), tree.width(), tree.width())
            near = bits(tree.space.reduced_distance(pair) <= self.cutoff())
            if self.once:
                near &= lanes_between((home >> STEP * height) - group * BLOCK, BLOCK)
            while near:
                node = group * BLOCK + lowest_bit(near)
                near &= near - 1
                if height:
                    groups[pending] = node
                    heights[pending] = height - 1
                    pending += 1
                else:
                    found, blocks = self.join_leaves(home, node, origin, hits + count)
                    count += found
                    work += blocks
        return count, work


@kernel
def _find_hits(trees: _Trees, home: int, stop: int, hits: Array) -> tuple[int, int, int, int]:
    """Returns the position from which hits count their queries, the next leaf, and the numbers of hits and pairs."""
    leaves = trees.queries.leaves
    origin = leaves.first_block(home, leaves.depth) * BLOCK
    count = work = pairs = 0
    while home < stop and count < MOST_HITS and work < BUDGET:
        found, blocks = trees.join_leaf(home, origin, pointer(hits, count))
        count += found
        work += blocks
        home += 1
    for hit in range(count):
        pairs += count_bits(pointer(hits, hit)[0] & ALL_LANES)
    return origin, home, count, pairs


@record
class PairArrays:
    """Pair i lies at `i * stride` of each. The distances may be left out."""

    firsts: Array
    seconds: Array
    distances: Array
    stride: int


@kernel
def _write_pairs(trees: _Trees, origin: int, hits: Array, out: PairArrays, start: int) -> None:
    point = scratch(np.float64, WIDEST)
    measured = scratch(np.float64, BLOCK)
    at = start * out.stride
    for hit in hits:
        position = origin + (hit >> QUERY_SHIFT)
        block = (hit & ((1 << QUERY_SHIFT) - 1)) >> BLOCK_SHIFT
        lanes = hit & ALL_LANES
        query = pointer(trees.queries.leaves.rows, position)[0]
        rows = pointer(trees.rows.leaves.rows, block * BLOCK)
        if len(out.distances):
            read_point(trees.queries.leaves, position, point)
            pair = BlockPair(pointer(trees.rows.leaves.blocks, block), point, trees.rows.width())
            store(measured, trees.rows.space.distance(pair))
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            pointer(out.firsts, at)[0] = minimum(query, rows[lane]) if trees.once else query
            pointer(out.seconds, at)[0] = maximum(query, rows[lane]) if trees.once else rows[lane]
            if len(out.distances):
                pointer(out.distances, at)[0] = measured[lane]
            at += out.stride


class Join:
    """The pairs of a query and a row within a radius. If `once`, the trees are the same, and pairs have i < j."""

    def __init__(self, queries: Tree, rows: Tree, radius: float, once: bool, n_jobs: int | None) -> None:
        self._trees = _Trees(queries, rows, radius, once)
        self._n_jobs = n_jobs
        self._counts: list[int] = []
        leaves = 2**queries.leaves.depth
        self._leaf_size = len(queries.leaves.rows) // leaves + BLOCK
        threads = thread_count(n_jobs, queries.leaves.count * 3 * costs.tree_block(rows.width()))
        tasks = split(leaves, min(TASK_LEAVES, MOST_QUERIES // self._leaf_size), threads)
        self._parts = [part for parts in run(self._find, tasks, threads, ignore) for part in parts]
        self.count = sum(self._counts)

    def _find(self, leaves: slice, report: Report) -> list[tuple[int, Array, int]]:
        first_leaf = 2**self._trees.queries.leaves.depth
        hits = np.empty(MOST_HITS + self._leaf_size * len(self._trees.rows.leaves.blocks), np.int64)
        parts = []
        home = first_leaf + leaves.start
        while home < first_leaf + leaves.stop:
            origin, home, count, pairs = _find_hits(self._trees, home, first_leaf + leaves.stop, hits)
            parts.append((origin, hits[:count].copy(), pairs))
            self._counts.append(pairs)
            total = sum(self._counts)
            require_memory(total * NEIGHBOUR_BYTES, "pairs or more", total, "Lower the radius, or only count them")
            report(0)
        return parts

    def write(self, out: PairArrays) -> None:
        ends = np.cumsum([pairs for _, _, pairs in self._parts]).tolist()

        def write_part(number: int, _report: Report) -> None:
            origin, hits, pairs = self._parts[number]
            _write_pairs(self._trees, origin, hits, out, ends[number] - pairs)

        run(write_part, range(len(ends)), thread_count(self._n_jobs, 3 * self.count), ignore)
