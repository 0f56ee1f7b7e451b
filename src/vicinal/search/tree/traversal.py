"""One query's way through a tree.

It is the branch and bound of Friedman, Bentley and Finkel (1977), nearest node first. In a kd-tree it starts at the
query's own leaf and works outwards, as in Bentley, "K-d Trees for Semidynamic Point Sets" (1990). A node's bound is
worked out afresh from its box, not updated on the way down as by Arya and Mount (1993), so no rounding builds up.
"""

import numpy as np

from vicinal.metrics.base import ROUNDING
from vicinal.metrics.pairs import BLOCK, RoughPair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.vectors import (
    Vector,
    bits,
    convert,
    count_bits,
    full,
    lane_numbers,
    maximum,
    minimum,
    reinterpret,
    smallest_lane,
    where,
)
from vicinal.search.candidates import LARGEST_INT32
from vicinal.search.collectors import Nodes
from vicinal.search.inbox import Inbox
from vicinal.search.tree.leaves import LeafBlock, LeafContents
from vicinal.search.tree.nodes import STEP, Tree

MOST_STEPS = 8  # of four levels each: enough to reach any leaf
STACK = MOST_STEPS * BLOCK
SMALLEST_CUTOFF = 2.0**-900  # above any reduced distance that underflow has blurred
LARGEST_CUTOFF = 2.0**1023
BLURRED = 2.0**-450  # the same as a distance
MANY_NODES = 6  # of a group's 16; with fewer in reach, hardly any can be taken whole
NO_LANE = -1


@inline
def _tag(bounds: Vector) -> Vector:
    """Bounds as integers that end in their lane's number, so that one minimum finds the nearest node."""
    upper_halves = convert(reinterpret(bounds, np.int64) >> 32, np.int32)
    return upper_halves & -BLOCK | lane_numbers(BLOCK)


@inline
def _highest_tag(cutoff: float) -> int:
    """No bound that is within the cutoff has a higher one."""
    return reinterpret(cutoff, np.int64) >> 32 | (BLOCK - 1)


@inline
def _without(tags: Vector, lane: int) -> Vector:
    return where(lane_numbers(BLOCK) == lane, LARGEST_INT32, tags)


@record
class Visit:
    tree: Tree
    contents: LeafContents
    inbox: Inbox
    query: int  # in its block
    point: Pointer
    notes: Array

    def cutoff(self) -> float:
        """The reduced distance beyond which nothing in the tree matters."""
        reach = self.contents.reach(self.inbox.bound()) * (1 + ROUNDING)
        cutoff = minimum(self.tree.space.to_reduced(reach) + SMALLEST_CUTOFF, LARGEST_CUTOFF)
        return where(reach < 0, -1.0, cutoff)

    def search_leaf(self, node: int, cutoff: float) -> int:
        """Returns the blocks looked at."""
        leaves = self.tree.leaves
        first = leaves.first_block(node, leaves.depth)
        last = leaves.first_block(node + 1, leaves.depth)
        for block in range(first, last):
            pair = RoughPair(pointer(leaves.blocks, block), self.point, self.tree.width())
            rows = load(pointer(leaves.rows, block * BLOCK), BLOCK)
            reduced = self.tree.space.reduced_distance(pair)
            near = (reduced <= cutoff) & (rows > -1)
            if bits(near):
                self.contents.measure(LeafBlock(pair, reduced, rows, near), self.query, self.inbox)
        self.inbox.settle_if_crowded(False)
        return last - first

    def bound_group(self, group: int, step: int, done_lane: int, cutoff: float) -> Vector:
        """The tags of those of a group's nodes that are left to open."""
        bounds = self.tree.shape.nearest(self.tree.space, group, self.point, self.tree.width())
        tags = _without(_tag(bounds), done_lane)
        in_reach = bits(tags <= _highest_tag(cutoff))
        if count_bits(in_reach) < MANY_NODES:
            return tags
        level = self.tree.leaves.depth - STEP * step
        taken = self.contents.offer_nodes(_Group(self, group, level, bounds, in_reach), self.inbox)
        is_taken = (full(np.int32(taken), BLOCK) >> lane_numbers(BLOCK) & 1) == 1
        return where(is_taken, LARGEST_INT32, tags)


@record
class _Group(Nodes):
    visit: Visit
    group: int
    level: int
    bounds: Vector
    in_reach: int

    def lanes(self) -> int:
        return self.in_reach

    def nearest(self) -> Vector:
        return self.visit.tree.space.from_reduced(self.bounds) * (1 - ROUNDING) - BLURRED

    def farthest(self) -> Vector:
        tree = self.visit.tree
        distances = tree.shape.farthest(tree.space, self.group, self.visit.point, tree.width())
        return distances * (1 + ROUNDING) + SMALLEST_CUTOFF

    def size(self, lane: int) -> int:
        return self.visit.tree.leaves.size(self.group * BLOCK + lane, self.level)

    def rows(self, lane: int) -> Pointer:
        leaves = self.visit.tree.leaves
        return pointer(leaves.rows, leaves.first_block(self.group * BLOCK + lane, self.level) * BLOCK)

    def note(self, lane: int) -> Pointer:
        return pointer(self.visit.notes, self.group * BLOCK + lane)


@inline
def traverse(visit: Visit, home: int) -> int:
    """Search outwards from a home leaf or, if the tree finds none, down from the root. Returns the blocks looked at."""
    depth = visit.tree.leaves.depth
    steps = maximum((depth + STEP - 1) // STEP, 1)
    stack = scratch(np.int32, STACK)  # for each step up from the leaves, the tags of the group that is open there
    if visit.tree.shape.routed_levels(depth):
        node = home
        step = 0
        highest_open = -1
    else:
        node = 1 if depth == STEP * steps else 0  # its children are the topmost group
        step = highest_open = steps
    cutoff = visit.cutoff()
    work = 0
    while True:
        if step == 0:
            work += visit.search_leaf(node, cutoff)
            cutoff = visit.cutoff()
            group = node >> STEP
            is_new = highest_open < 0
            done_lane = node & (BLOCK - 1)
        else:
            group = node
            step -= 1
            is_new = True
            done_lane = NO_LANE
        while True:  # climb until a group has a node in reach
            if is_new:
                tags = visit.bound_group(group, step, done_lane, cutoff)
                highest_open = maximum(highest_open, step)
                work += 1
            else:
                tags = load(stack + step * BLOCK, BLOCK)
            if bits(tags <= _highest_tag(cutoff)):
                break
            step += 1
            if step == steps:
                return work
            is_new = step > highest_open
            done_lane = group & (BLOCK - 1)
            group >>= STEP
        lane = smallest_lane(tags) & (BLOCK - 1)
        store(stack + step * BLOCK, _without(tags, lane))
        node = group * BLOCK + lane
