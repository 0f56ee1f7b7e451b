"""Building a tree."""

import math
from functools import partial

import numpy as np

from vicinal.metrics.base import Metric
from vicinal.metrics.norms import Euclidean
from vicinal.metrics.pairs import BLOCK
from vicinal.runtime.arrays import Array, aligned_empty, for_kernels, frozen, read_only
from vicinal.runtime.jit import changed, inline, kernel
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.threads import Report, ignore, run, thread_count
from vicinal.runtime.vectors import minimum
from vicinal.search.candidates import CandidateLists, Candidates, partial_sort
from vicinal.search.tree.nodes import AXES, STEP, Balls, Boxes, Leaves, Tree

TASK_VALUES = 2**20  # the most in a subtree that one kernel call finishes
MANY_ROWS = 2**15  # from which smaller tasks save enough workspace to matter


@inline
def _fill_leaf(leaves: Leaves, points: Array, start: int, end: int, rows: Pointer, count: int) -> None:
    """The last row pads the last block."""
    for entry in range((end - start) * BLOCK):
        point = pointer(points, rows[minimum(entry, count - 1)])
        lane = pointer(leaves.blocks, start + entry // BLOCK) + (entry & (BLOCK - 1))
        for axis in range(points.shape[1]):
            lane[axis * BLOCK] = point[axis]


@kernel
def _build_nodes(
    tree: Tree, points: Array, root: int, top: int, bottom: int, lists: CandidateLists, spare_point: Array
) -> None:
    """Enclose and split the nodes under `root`, from its level `top` down to `bottom`, depth first."""
    space, shape, leaves = tree.space, tree.shape, tree.leaves
    node = root
    level = top
    while True:
        start = leaves.first_block(node, level)
        count = leaves.size(node, level)
        members = Candidates(lists.get(0).keys, pointer(leaves.rows, start * BLOCK))
        is_in_a_group = (leaves.depth - level) % STEP == 0 and (level > 0 or leaves.depth == 0)
        if is_in_a_group:
            shape.enclose(space, node, points, members.rows, count, pointer(spare_point, 0))
        if level == leaves.depth:
            _fill_leaf(leaves, points, start, leaves.first_block(node + 1, level), members.rows, count)
        else:
            middle = (leaves.first_block(2 * node + 1, level + 1) - start) * BLOCK
            shape.set_keys(space, node, points, members, count)
            partial_sort(members, lists.get(1), count, middle, middle + 1)
            shape.set_split(node, members.keys[middle])
        if level < bottom:
            node *= 2
            level += 1
        else:
            while level > top and node & 1:
                node >>= 1
                level -= 1
            if level == top:
                return
            node += 1


def _build_task(tree: Tree, points: Array, top: int, bottom: int, node: int, _report: Report) -> None:
    most_rows = (len(tree.leaves.rows) >> top) + 2 * BLOCK
    lists = CandidateLists.empty(2, most_rows)
    _build_nodes(tree, points, node, top, bottom, lists, np.empty(points.shape[1] + 2 * AXES))


def node_dtype(dtype: np.dtype) -> np.dtype:
    """Boxes need infinities, and centres fractions."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def build_tree(space: Metric, kind: type[Boxes | Balls], rows: Array, leaf_size: int, n_jobs: int | None) -> Tree:
    """Halve the rows until leaves hold at most `leaf_size` each, but at least one block."""
    points = read_only(for_kernels(rows))
    count, width = points.shape
    blocks = -(-count // BLOCK)
    depth = max(0, min(math.ceil(math.log2(count / leaf_size)), blocks.bit_length() - 1))
    order = np.arange(blocks * BLOCK, dtype=np.int32)
    order[count:] = -1
    leaves = Leaves(np.empty((0, width, BLOCK), points.dtype), order, count, depth)
    building_space = Euclidean() if kind is Boxes else space  # boxes use none, so one kernel builds them for all
    tree = Tree(building_space, kind.empty(depth, width, node_dtype(points.dtype)), leaves)

    threads = thread_count(n_jobs, count * depth * (1 + width / 8))
    tasks = max(threads, count * width // TASK_VALUES, 8 if count > MANY_ROWS else 1)
    shared_levels = min(depth, (tasks - 1).bit_length())
    for level in range(shared_levels):
        run(partial(_build_task, tree, points, level, level), range(2**level, 2 ** (level + 1)), threads, ignore)
    # Only now, so that the leaves and the large nodes' workspace never take memory together.
    filled = aligned_empty(len(order) * width, points.dtype).reshape(blocks, width, BLOCK)
    tree = changed(tree, leaves=changed(leaves, blocks=filled))
    subtrees = range(2**shared_levels, 2 ** (shared_levels + 1))
    run(partial(_build_task, tree, points, shared_levels, depth), subtrees, threads, ignore)
    return Tree(space, frozen(tree.shape), frozen(tree.leaves))
