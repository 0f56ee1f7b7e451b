"""Building a tree."""

import math
from functools import partial

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import BLOCK
from vicinal.runtime.arrays import Array, aligned_empty
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.threads import Report, ignore, run, thread_count
from vicinal.runtime.vectors import minimum
from vicinal.search.nodes import AXES, STEP, Balls, Boxes, Leaves, Shape
from vicinal.search.piles import Pile, Piles, arrange

TASK_ROWS = 2**18  # the most in a subtree that one kernel call finishes


@inline
def _fill_leaf(leaves: Leaves, points: Array, start: int, end: int, rows: Pointer, count: int) -> None:
    for entry in range((end - start) * BLOCK):
        point, lane = pointer(points, rows[minimum(entry, count - 1)]), entry & (BLOCK - 1)
        target = pointer(leaves.blocks, start + entry // BLOCK) + lane
        for axis in range(points.shape[1]):
            target[axis * BLOCK] = point[axis]


@kernel
def _grow(
    space: Metric,
    shape: Shape,
    leaves: Leaves,
    points: Array,
    root: int,
    top: int,
    bottom: int,
    keys: Array,
    spare: Piles,
    room: Array,
) -> None:
    """Enclose and split the nodes under `root`, from its level `top` down to `bottom`, depth first."""
    node, level = root, top
    while True:
        start, end = leaves.first_block(node, level), leaves.first_block(node + 1, level)
        pile, count = Pile(pointer(keys, 0), pointer(leaves.rows, start * BLOCK)), leaves.size(node, level)
        if (leaves.depth - level) % STEP == 0 and (level > 0 or leaves.depth == 0):
            shape.enclose(space, node, points, pile.rows, count, pointer(room, 0))
        if level == leaves.depth:
            _fill_leaf(leaves, points, start, end, pile.rows, count)
        else:
            middle = (leaves.first_block(2 * node + 1, level + 1) - start) * BLOCK
            shape.set_keys(space, node, points, pile, count)
            arrange(pile, spare.get(0), count, middle, middle + 1)
            shape.set_split(node, pile.keys[middle])
        if level < bottom:
            node, level = 2 * node, level + 1
        else:
            while level > top and node & 1:
                node, level = node >> 1, level - 1
            if level == top:
                return
            node += 1


def grow(
    space: Metric, kind: type[Boxes] | type[Balls], points: Array, leaf_size: int, n_jobs: int | None
) -> tuple[Shape, Leaves]:
    """Halve the rows until leaves hold at most `leaf_size` each, but at least one block."""
    count, width = points.shape
    blocks = -(-count // BLOCK)
    depth = max(0, min(math.ceil(math.log2(count / leaf_size)), blocks.bit_length() - 1))
    shape, rows = kind.empty(depth, width, points.dtype), np.arange(blocks * BLOCK, dtype=np.int32)
    rows[count:] = -1

    def grow_node(leaves: Leaves, top: int, bottom: int, node: int, _report: Report) -> None:
        size = ((blocks >> top) + 1) * BLOCK
        _grow(
            space,
            shape,
            leaves,
            points,
            node,
            top,
            bottom,
            np.empty(size),
            Piles.empty(1, size),
            np.empty(width + 2 * AXES),
        )

    threads = thread_count(n_jobs, count * depth * (1 + width / 8))
    tasks = max(
        threads, count * width // (4 * TASK_ROWS), 8 if count > TASK_ROWS // 8 else 1
    )  # small ones need little room
    shared_levels = min(depth, (tasks - 1).bit_length())
    leaves = Leaves(np.empty((0, width, BLOCK), points.dtype), rows, count, depth)
    for level in range(shared_levels):
        run(partial(grow_node, leaves, level, level), range(2**level, 2 ** (level + 1)), threads, ignore)
    leaves = Leaves(aligned_empty(len(rows) * width, points.dtype).reshape(blocks, width, BLOCK), rows, count, depth)
    run(
        partial(grow_node, leaves, shared_levels, depth),
        range(2**shared_levels, 2 ** (shared_levels + 1)),
        threads,
        ignore,
    )
    return shape, leaves
