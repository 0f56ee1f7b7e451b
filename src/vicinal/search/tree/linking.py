"""Linking the rows of a kd-tree that lie within a radius of each other, leaf against leaf.

Nodes that are known to lie in one set are passed over. So where rows are dense, the work follows the number of leaves
and not that of pairs, as it follows the cells in de Berg, Gunawan and Roeloffzen, "Faster DBSCAN and HDBSCAN in
Low-Dimensional Euclidean Spaces" (2017).
"""

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.metrics.pairs import BLOCK, RoughPair, TwoBoxesPair
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.atomics import atomic_load, atomic_store
from vicinal.runtime.jit import kernel, record, subroutine
from vicinal.runtime.memory import load
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.threads import LONGEST_TASK, Report, ignore, run, split, thread_count
from vicinal.runtime.vectors import bits, count_bits, lowest_bit, maximum, minimum
from vicinal.search import costs
from vicinal.search.base import as_queries
from vicinal.search.candidates import Candidates
from vicinal.search.linking import OUTSIDE, Forest
from vicinal.search.points import Formula, Points, formula_for
from vicinal.search.tree.join import ALL_LANES, box_of, lanes_between, read_point
from vicinal.search.tree.nodes import STEP, Tree
from vicinal.search.tree.search import TreeSearch
from vicinal.search.tree.traversal import LARGEST_CUTOFF, SMALLEST_CUTOFF, STACK

TASK_LEAVES = 1024
# What is known of a node, unless it is one of its members: then they all lie in one set.
MIXED, EMPTY = -1, -2


@record
class _Linker:
    tree: Tree
    forest: Forest  # of positions in the leaves
    notes: Array  # for each node
    formula: Formula
    rows: Array  # as queries
    radius: float
    slack: float  # the most that rounding in the embedding has moved two rows apart
    is_own_space: bool  # a reduced distance then settles all pairs but those at the very edge

    def note(self, node: int) -> int:
        return atomic_load(pointer(self.notes, node))

    def members(self, block: int) -> int:
        return bits(load(pointer(self.forest.parents, block * BLOCK), BLOCK) > OUTSIDE)

    def blocks(self, leaf: int) -> tuple[int, int]:
        leaves = self.tree.leaves
        return leaves.first_block(leaf, leaves.depth), leaves.first_block(leaf + 1, leaves.depth)

    def take_note(self, leaf: int) -> None:
        first, last = self.blocks(leaf)
        found = EMPTY
        for position in range(first * BLOCK, last * BLOCK):
            if pointer(self.forest.parents, position)[0] != OUTSIDE:
                root = self.forest.root(position)
                if found != EMPTY and root != found:
                    return
                found = root
        atomic_store(pointer(self.notes, leaf), found)

    def is_settled(self, home: int, node: int) -> bool:
        """Whether no pair between two nodes can join any sets."""
        own = self.note(home)
        other = self.note(node)
        if own == MIXED or other < 0:
            return other == EMPTY
        return self.forest.root(own) == self.forest.root(other)

    def is_within(self, position: int, other: int) -> bool:
        numbers = pointer(self.tree.leaves.rows, 0)
        found = Candidates(scratch(np.float64, 1), scratch(np.int32, 1))
        found.rows[0] = numbers[other]
        self.formula.measure(pointer(self.rows, numbers[position]), found, 1)
        return found.keys[0] <= self.radius


@record
class _Task:
    """One thread's."""

    linker: _Linker
    point: Pointer
    surely: float  # reduced distances
    cutoff: float

    def link_point(self, position: int, first: int, last: int) -> bool:
        """With the members of some blocks. Returns whether that joined any sets."""
        linker = self.linker
        tree = linker.tree
        root = linker.forest.root(position)
        is_read = has_joined = False
        for block in range(first, last):
            parents = load(pointer(linker.forest.parents, block * BLOCK), BLOCK)  # a stale one is still of the set
            lanes = bits((parents > OUTSIDE) & ((parents < root) | (parents > root)))
            if not lanes:
                continue
            if not is_read:
                read_point(tree.leaves, position, self.point)
                is_read = True
            reduced = tree.space.reduced_distance(
                RoughPair(pointer(tree.leaves.blocks, block), self.point, tree.width())
            )
            lanes &= bits(reduced <= self.cutoff)
            sure = bits(reduced <= self.surely)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                other = linker.forest.root(block * BLOCK + lane)
                if other != root and (sure >> lane & 1 or linker.is_within(position, block * BLOCK + lane)):
                    root = linker.forest.join(root, other)
                    has_joined = True
        return has_joined

    def link_around(self, home: int) -> int:
        """Link a leaf with the later leaves near it. Returns the blocks looked at."""
        linker = self.linker
        tree = linker.tree
        steps = maximum((tree.leaves.depth + STEP - 1) // STEP, 1)
        groups = scratch(np.int64, STACK)
        heights = scratch(np.int64, STACK)  # in steps above the leaves
        groups[0] = 1 if tree.leaves.depth == STEP * steps else 0
        heights[0] = steps - 1
        pending = 1
        work = 0
        while pending:
            pending -= 1
            group = groups[pending]
            height = heights[pending]
            pair = TwoBoxesPair(tree.shape.block(group), box_of(tree, home), tree.width(), tree.width())
            near = bits(tree.space.reduced_distance(pair) <= self.cutoff)
            near &= lanes_between((home >> STEP * height) - group * BLOCK + (height == 0), BLOCK)
            is_all_settled = near == ALL_LANES
            work += 1
            while near:
                node = group * BLOCK + lowest_bit(near)
                near &= near - 1
                if linker.is_settled(home, node):
                    continue
                is_all_settled = False
                if height:
                    groups[pending] = node
                    heights[pending] = height - 1
                    pending += 1
                else:
                    work += _link_leaves(self, home, node)
            if is_all_settled and linker.note(home) != MIXED:
                atomic_store(pointer(linker.notes, group), linker.note(home))  # a group has its parent's number
        return work


@subroutine
def _link_leaves(task: _Task, home: int, leaf: int) -> int:
    """Returns the blocks looked at."""
    linker = task.linker
    tree = linker.tree
    one_link_will_do = linker.note(home) != MIXED and linker.note(leaf) != MIXED
    first, last = linker.blocks(leaf)
    first_own, last_own = linker.blocks(home)
    work = 0
    for own in range(first_own, last_own):
        pair = TwoBoxesPair(pointer(tree.leaves.blocks, own), box_of(tree, leaf), tree.width(), 0)
        near = bits(tree.space.reduced_distance(pair) <= task.cutoff) & linker.members(own)
        work += 1 + count_bits(near) * (last - first)
        while near:
            position = own * BLOCK + lowest_bit(near)
            near &= near - 1
            if task.link_point(position, own if leaf == home else first, last) and one_link_will_do:
                return work
    return work


@kernel
def _link(linker: _Linker, point: Array, home: int, stop: int, inside: bool, budget: int) -> int:
    """Link each leaf `inside` itself, or else with others, until the budget is spent. Returns the next leaf."""
    space = linker.tree.space
    reach = (linker.formula.reach(linker.radius) + linker.slack) * (1 + ROUNDING)
    cutoff = minimum(space.to_reduced(reach) + SMALLEST_CUTOFF, LARGEST_CUTOFF)
    surely = space.to_reduced(linker.radius * (1 - ROUNDING)) - SMALLEST_CUTOFF if linker.is_own_space else -1.0
    task = _Task(linker, pointer(point, 0), surely, cutoff)
    work = 0
    while home < stop and work < budget:
        if inside:
            work += _link_leaves(task, home, home)
        if linker.note(home) == MIXED:
            linker.take_note(home)
        if not inside and linker.note(home) != EMPTY:
            work += task.link_around(home)
        home += 1
    return home


def link_in_tree(search: TreeSearch, rows: Array, is_member: Array, radius: float, n_jobs: int | None) -> Array:
    """For each of the tree's `rows`, a number that those of its set share, or `OUTSIDE`."""
    tree = search.tree
    numbers = tree.leaves.rows
    forest = Forest.of(is_member.take(numbers) & (numbers >= 0))
    queries = read_only(rows if rows.dtype == np.float64 else as_queries(rows))
    first_leaf = 2**tree.leaves.depth
    linker = _Linker(
        tree=tree,
        forest=forest,
        notes=np.full(2 * first_leaf, MIXED, np.int32),
        formula=formula_for(search.metric, Points(queries)),
        rows=queries,
        radius=radius,
        slack=2 * search.error,
        is_own_space=search.points is None,
    )
    block_cost = costs.tree_block(tree.width())
    budget = int(LONGEST_TASK / 4 / (block_cost + BLOCK * costs.row_pair(search.metric, rows.shape[1])))
    threads = thread_count(n_jobs, search.size * 3 * block_cost)
    for inside in True, False:

        def link(leaves: slice, report: Report, inside: bool = inside) -> None:
            home = first_leaf + leaves.start
            while home < first_leaf + leaves.stop:
                home = _link(linker, np.empty(tree.width()), home, first_leaf + leaves.stop, inside, budget)
                report(0)

        run(link, split(first_leaf, min(TASK_LEAVES, first_leaf // 16), threads), threads, ignore)
    sets = np.empty(search.size, np.int32)
    sets[numbers[: search.size]] = forest.roots()[: search.size]
    return sets
