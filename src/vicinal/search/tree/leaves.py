"""What a tree's search does with the leaves that it cannot rule out."""

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import PARTIAL_SUMS, BlockPair, Pair
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.pointers import pointer
from vicinal.runtime.vectors import Vector, where
from vicinal.search.candidates import keep_within
from vicinal.search.collectors import Nodes
from vicinal.search.inbox import Inbox
from vicinal.search.points import Formula


@record
class LeafBlock:
    """A block of a leaf's points, some of which are near enough to a query."""

    pair: Pair
    reduced_distances: Vector
    rows: Vector
    near: Vector


class LeafContents:
    def reach(self, bound: float) -> float:
        """How far a point of the tree can be from the query's, if its row is within the bound."""
        raise NotImplementedError

    def measure(self, block: LeafBlock, query: int, inbox: Inbox) -> None:
        raise NotImplementedError

    def offer_nodes(self, nodes: Nodes, inbox: Inbox) -> int:
        return 0


@record
class RowsInLeaves(LeafContents):
    """The leaves hold the rows themselves, so a whole block is measured at once, and a node's bounds are distances."""

    metric: Metric

    def reach(self, bound: float) -> float:
        return bound

    def measure(self, block: LeafBlock, query: int, inbox: Inbox) -> None:
        pair = BlockPair(block.pair.x, block.pair.y, block.pair.width)
        is_in_fixed_order = pair.width <= PARTIAL_SUMS
        reduced = block.reduced_distances if is_in_fixed_order else self.metric.reduced_distance(pair)
        inbox.offer(self.metric.distance_given(reduced, pair), block.rows, block.near)

    def offer_nodes(self, nodes: Nodes, inbox: Inbox) -> int:
        return inbox.offer_nodes(nodes)


@record
class EmbeddingInLeaves(LeafContents):
    """The leaves only filter."""

    formula: Formula
    slack: float  # the most that rounding in the embedding has moved a row and a query apart
    queries: Array  # as they were given

    def reach(self, bound: float) -> float:
        return where(bound > -np.inf, self.formula.reach(bound) + self.slack, bound)

    def measure(self, block: LeafBlock, query: int, inbox: Inbox) -> None:
        found = inbox.free()
        count = found.put_where(0, block.reduced_distances, block.rows, block.near, True)
        self.formula.measure(pointer(self.queries, query), found, count)
        inbox.add(keep_within(found, found, count, inbox.bound()))
