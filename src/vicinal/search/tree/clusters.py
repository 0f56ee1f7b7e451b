"""DBSCAN's three steps in a kd-tree, leaf against leaf.

Each step passes over the points and nodes that can no longer change its result. So where rows are dense, the work
follows the number of leaves and not that of pairs, as it follows the cells in de Berg, Gunawan and Roeloffzen, "Faster
DBSCAN and HDBSCAN in Low-Dimensional Euclidean Spaces" (2017).
"""

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.metrics.pairs import BLOCK, RoughPair, TwoBoxesPair
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.atomics import atomic_load, atomic_store
from vicinal.runtime.jit import inline, kernel, record, subroutine
from vicinal.runtime.memory import load
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK, Report, ignore, run, split, thread_count
from vicinal.runtime.vectors import Vector, bits, count_bits, lowest_bit, maximum, minimum
from vicinal.search import costs
from vicinal.search.base import as_queries
from vicinal.search.candidates import LARGEST_INT32, Candidates
from vicinal.search.collectors import NO_WEIGHTS
from vicinal.search.linking import OUTSIDE, Forest
from vicinal.search.points import Formula, Points, formula_for
from vicinal.search.tree.join import ALL_LANES, box_of, lanes_between, read_point
from vicinal.search.tree.nodes import STEP, Tree
from vicinal.search.tree.search import TreeSearch
from vicinal.search.tree.traversal import LARGEST_CUTOFF, SMALLEST_CUTOFF, STACK

TASK_LEAVES = 1024
# What is known of a node, unless it is one of its members: then they all lie in one set.
MIXED, EMPTY = -1, -2
NO_LABEL = LARGEST_INT32


@record
class _Ball:
    """A radius in a tree."""

    tree: Tree
    formula: Formula
    rows: Array  # as queries
    radius: float
    slack: float  # the most that rounding in the embedding has moved two rows apart
    is_own_space: bool  # a reduced distance then settles all pairs but those at the very edge


@record
class _Probe:
    """One thread's means of telling which points are within the radius of the one that it has read."""

    ball: _Ball
    point: Pointer
    surely: float  # reduced distances
    cutoff: float

    def blocks(self, leaf: int) -> tuple[int, int]:
        leaves = self.ball.tree.leaves
        return leaves.first_block(leaf, leaves.depth), leaves.first_block(leaf + 1, leaves.depth)

    def lanes(self, block: int) -> tuple[int, int]:
        """Those that may be within the radius, and those that surely are."""
        tree = self.ball.tree
        reduced = tree.space.reduced_distance(RoughPair(pointer(tree.leaves.blocks, block), self.point, tree.width()))
        return bits(reduced <= self.cutoff), bits(reduced <= self.surely)

    def is_within(self, position: int, other: int) -> bool:
        numbers = pointer(self.ball.tree.leaves.rows, 0)
        found = Candidates(scratch(np.float64, 1), scratch(np.int32, 1))
        found.rows[0] = numbers[other]
        self.ball.formula.measure(pointer(self.ball.rows, numbers[position]), found, 1)
        return found.keys[0] <= self.ball.radius


@inline
def _of_block(values: Array, block: int) -> Vector:
    return load(pointer(values, block * BLOCK), BLOCK)


class _Step:
    """What is done with the pairs of a home leaf's points and those of other leaves. Arrays go by position."""

    def open_lanes(self, block: int) -> int:
        """The home points that still look for others."""
        raise NotImplementedError

    def useful_lanes(self, position: int, block: int) -> int:
        """The points that would change something for a home point, if they were within the radius."""
        raise NotImplementedError

    def is_useful(self, position: int, other: int) -> bool:
        return True

    def meet(self, position: int, other: int) -> None:
        raise NotImplementedError

    def meet_all(self, position: int, block: int, lanes: int) -> None:
        while lanes:
            self.meet(position, block * BLOCK + lowest_bit(lanes))
            lanes &= lanes - 1

    def start(self, probe: _Probe, home: int) -> tuple[int, bool]:
        """Returns the blocks looked at, and whether to go on to other leaves."""
        return _pair_leaves(self, probe, home, home), self.is_open(probe, home)

    def is_open(self, probe: _Probe, home: int) -> bool:
        first, last = probe.blocks(home)
        lanes = 0
        for block in range(first, last):
            lanes |= self.open_lanes(block)
        return lanes != 0

    def first_lane(self, own_lane: int) -> int:
        """Of a group's nodes, given the lane that home's ancestor has or would have in it."""
        return 0

    def is_settled(self, home: int, node: int) -> bool:
        """Whether no pair between two nodes can change anything."""
        return False

    def note_settled(self, home: int, node: int) -> None:
        """All the nodes below it are."""


@record
class _Weighing(_Step):
    totals: Array
    weights: Array
    enough: float
    count: int

    def open_lanes(self, block: int) -> int:
        return bits(_of_block(self.totals, block) < self.enough)

    def useful_lanes(self, position: int, block: int) -> int:
        is_open = pointer(self.totals, position)[0] < self.enough
        return lanes_between(0, self.count - block * BLOCK) if is_open else 0

    def is_useful(self, position: int, other: int) -> bool:
        return pointer(self.totals, position)[0] < self.enough

    def meet(self, position: int, other: int) -> None:
        pointer(self.totals, position)[0] += pointer(self.weights, other)[0] if len(self.weights) else 1.0

    def meet_all(self, position: int, block: int, lanes: int) -> None:
        total = 0.0 if len(self.weights) else np.float64(count_bits(lanes))
        while lanes and len(self.weights):
            total += pointer(self.weights, block * BLOCK)[lowest_bit(lanes)]
            lanes &= lanes - 1
        pointer(self.totals, position)[0] += total


@record
class _Linking(_Step):
    """In two passes: first `inside` each leaf, which leaves many of them in one set, and then with later leaves."""

    forest: Forest
    notes: Array  # for each node
    inside: bool

    def note(self, node: int) -> int:
        return atomic_load(pointer(self.notes, node))

    def open_lanes(self, block: int) -> int:
        return bits(_of_block(self.forest.parents, block) > OUTSIDE)

    def useful_lanes(self, position: int, block: int) -> int:
        parents = _of_block(self.forest.parents, block)  # one that is out of date is still of the same set
        root = self.forest.root(position)
        return bits((parents > OUTSIDE) & ((parents < root) | (parents > root)))

    def is_useful(self, position: int, other: int) -> bool:
        return self.forest.root(position) != self.forest.root(other)

    def meet(self, position: int, other: int) -> None:
        self.forest.join(self.forest.root(position), self.forest.root(other))

    def start(self, probe: _Probe, home: int) -> tuple[int, bool]:
        work = _pair_leaves(self, probe, home, home) if self.inside else 0
        if self.note(home) == MIXED:
            atomic_store(pointer(self.notes, home), self.common_root(probe, home))
        return work, not self.inside and self.note(home) != EMPTY

    def common_root(self, probe: _Probe, leaf: int) -> int:
        first, last = probe.blocks(leaf)
        found = EMPTY
        for position in range(first * BLOCK, last * BLOCK):
            if self.forest.parent(position) != OUTSIDE:
                root = self.forest.root(position)
                if found != EMPTY and root != found:
                    return MIXED
                found = root
        return found

    def is_open(self, probe: _Probe, home: int) -> bool:
        return True

    def first_lane(self, own_lane: int) -> int:
        return own_lane

    def is_settled(self, home: int, node: int) -> bool:
        own = self.note(home)
        other = self.note(node)
        if own < 0 or other < 0:
            return other == EMPTY
        return self.forest.root(own) == self.forest.root(other)

    def note_settled(self, home: int, node: int) -> None:
        if self.note(home) != MIXED:
            atomic_store(pointer(self.notes, node), self.note(home))


@record
class _Attaching(_Step):
    core_labels: Array  # `NO_LABEL` for other points
    least: Array  # label within the radius so far. No label is below those of the points that look for none

    def open_lanes(self, block: int) -> int:
        return bits(_of_block(self.least, block) > 0)

    def useful_lanes(self, position: int, block: int) -> int:
        return bits(_of_block(self.core_labels, block) < pointer(self.least, position)[0])

    def is_useful(self, position: int, other: int) -> bool:
        return pointer(self.core_labels, other)[0] < pointer(self.least, position)[0]

    def meet(self, position: int, other: int) -> None:
        least = pointer(self.least, position)
        least[0] = minimum(least[0], pointer(self.core_labels, other)[0])


@subroutine
def _pair_leaves(step: _Step, probe: _Probe, home: int, leaf: int) -> int:
    """Returns the blocks looked at."""
    tree = probe.ball.tree
    first, last = probe.blocks(leaf)
    first_own, last_own = probe.blocks(home)
    work = 0
    for own in range(first_own, last_own):
        near = step.open_lanes(own)
        if near:
            pair = TwoBoxesPair(pointer(tree.leaves.blocks, own), box_of(tree, leaf), tree.width(), 0)
            near &= bits(tree.space.reduced_distance(pair) <= probe.cutoff)
        work += 1 + count_bits(near) * (last - first)
        while near and not step.is_settled(home, leaf):
            position = own * BLOCK + lowest_bit(near)
            near &= near - 1
            read_point(tree.leaves, position, probe.point)
            for block in range(first, last):
                useful = step.useful_lanes(position, block)
                if useful:
                    _meet_block(step, probe, position, block, useful)
    return work


@inline
def _meet_block(step: _Step, probe: _Probe, position: int, block: int, useful: int) -> None:
    maybe, surely = probe.lanes(block)
    step.meet_all(position, block, surely & useful)
    doubtful = (maybe ^ surely) & useful
    while doubtful:
        other = block * BLOCK + lowest_bit(doubtful)
        doubtful &= doubtful - 1
        if step.is_useful(position, other) and probe.is_within(position, other):
            step.meet(position, other)


@inline
def _pair_with_others(step: _Step, probe: _Probe, home: int) -> int:
    """Descend to the other leaves near a home leaf, the nearest in the tree's order first. Returns the blocks used."""
    tree = probe.ball.tree
    steps = maximum((tree.leaves.depth + STEP - 1) // STEP, 1)
    groups = scratch(np.int64, STACK)
    heights = scratch(np.int64, STACK)  # in steps above the leaves
    for height in range(steps):  # home's own groups, the lowest on top
        groups[steps - 1 - height] = home >> STEP * (height + 1)
        heights[steps - 1 - height] = height
    pending = steps
    work = 0
    while pending and step.is_open(probe, home):
        pending -= 1
        group = groups[pending]
        height = heights[pending]
        own_lane = (home >> STEP * height) - group * BLOCK
        pair = TwoBoxesPair(tree.shape.block(group), box_of(tree, home), tree.width(), tree.width())
        near = bits(tree.space.reduced_distance(pair) <= probe.cutoff)
        near &= lanes_between(step.first_lane(own_lane), BLOCK) & ~lanes_between(own_lane, own_lane + 1)
        is_all_settled = near == ALL_LANES
        work += 1
        while near:
            node = group * BLOCK + lowest_bit(near)
            near &= near - 1
            if step.is_settled(home, node):
                continue
            is_all_settled = False
            if height:
                groups[pending] = node
                heights[pending] = height - 1
                pending += 1
            else:
                work += _pair_leaves(step, probe, home, node)
        if is_all_settled:
            step.note_settled(home, group)  # a group has the number of its parent
    return work


@kernel
def _take_step(step: _Step, ball: _Ball, point: Array, home: int, stop: int, budget: int) -> int:
    """Go on until the budget of blocks is spent. Returns the next leaf."""
    space = ball.tree.space
    reach = (ball.formula.reach(ball.radius) + ball.slack) * (1 + ROUNDING)
    cutoff = minimum(space.to_reduced(reach) + SMALLEST_CUTOFF, LARGEST_CUTOFF)
    surely = space.to_reduced(ball.radius * (1 - ROUNDING)) - SMALLEST_CUTOFF if ball.is_own_space else -1.0
    probe = _Probe(ball, pointer(point, 0), minimum(surely, cutoff), cutoff)
    work = 0
    while home < stop and work < budget:
        blocks, goes_on = step.start(probe, home)
        work += blocks + (_pair_with_others(step, probe, home) if goes_on else 0)
        home += 1
    return home


class StepsInTree:
    """Arguments and results go by row."""

    def __init__(self, search: TreeSearch, rows: Array, radius: float, n_jobs: int | None) -> None:
        tree = search.tree
        queries = read_only(np.ascontiguousarray(rows) if rows.dtype == np.float64 else as_queries(rows))
        formula = formula_for(search.metric, Points(queries))
        self._ball = _Ball(tree, formula, queries, radius, 2 * search.error, search.points is None)
        self._rows = tree.leaves.rows[: search.size].astype(np.int64)
        block_cost = costs.tree_block(tree.width())
        self._budget = int(LONGEST_TASK / 4 / (block_cost + BLOCK * costs.row_pair(search.metric, rows.shape[1])))
        self._threads = thread_count(n_jobs, search.size * 3 * block_cost)

    def weigh(self, weights: Array, enough: float) -> Array:
        totals = np.zeros(len(self._ball.tree.leaves.rows))
        totals[len(self._rows) :] = np.inf
        self._take(_Weighing(totals, weights.take(self._rows) if len(weights) else NO_WEIGHTS, enough, len(self._rows)))
        return self._by_row(totals)

    def link(self, is_core: Array) -> Array:
        forest = Forest.of(self._by_position(is_core, False))
        notes = np.full(2 << self._ball.tree.leaves.depth, MIXED, np.int32)
        self._take(_Linking(forest, notes, True))
        self._take(_Linking(forest, notes, False))
        return self._by_row(forest.roots())

    def attach(self, labels: Array, may_border: Array) -> Array:
        core_labels = self._by_position(np.where(labels == OUTSIDE, NO_LABEL, labels).astype(np.int32), NO_LABEL)
        least = self._by_position(may_border, False) * np.int32(NO_LABEL)
        self._take(_Attaching(core_labels, least))
        least = self._by_row(least)
        return np.where(may_border & (least != NO_LABEL), least, labels)

    def _by_position(self, values: Array, padding: int) -> Array:
        ordered = np.full(len(self._ball.tree.leaves.rows), padding, values.dtype)
        ordered[: len(self._rows)] = values.take(self._rows)
        return ordered

    def _by_row(self, values: Array) -> Array:
        ordered = np.empty(len(self._rows), values.dtype)
        ordered[self._rows] = values[: len(self._rows)]
        return ordered

    def _take(self, step: _Step) -> None:
        first_leaf = 2**self._ball.tree.leaves.depth

        def take_some(leaves: slice, report: Report) -> None:
            point = np.empty(self._ball.tree.width())
            home = first_leaf + leaves.start
            while home < first_leaf + leaves.stop:
                home = _take_step(step, self._ball, point, home, first_leaf + leaves.stop, self._budget)
                report(0)

        largest = min(TASK_LEAVES, first_leaf // 8) if self._threads > 1 else first_leaf
        run(take_some, split(first_leaf, largest, self._threads), self._threads, ignore)
