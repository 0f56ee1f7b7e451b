"""A scan's codes, or a tree, saved beside an index's rows so that a mapped index needs no building.

They add nothing to what the rows say. A release with another layout raises `LAYOUT`, and passes over older ones.
A mapped file's checksum is not read, so whatever kernels use as an address is checked here.
"""

from typing import Any

import numpy as np

from vicinal.index import Index
from vicinal.index.formats import RowFormat
from vicinal.index.plan import Plan
from vicinal.metrics.pairs import BLOCK
from vicinal.persistence.states import Saved
from vicinal.runtime.arrays import Array, frozen
from vicinal.search.base import Search
from vicinal.search.points import Points
from vicinal.search.scan.cells import Cells
from vicinal.search.scan.filters import filter_for
from vicinal.search.scan.filters.base import KEY_LANES, ROW_TERMS, SEGMENT_ROWS
from vicinal.search.scan.search import Scan
from vicinal.search.tree.build import node_dtype
from vicinal.search.tree.nodes import STEP, Boxes, Leaves, Tree, group_count
from vicinal.search.tree.search import SHAPES, TreeSearch

LAYOUT = 1
FEWEST_BYTES = 2**20  # of rows. Fewer are arranged in a millisecond or so


def arrangement_of(index: Index, state: Saved) -> Saved | None:
    """It is made anew from the state, so it holds no trace of a removed row."""
    rows = state["X"]
    if not isinstance(rows, np.ndarray) or rows.nbytes < FEWEST_BYTES or rows.itemsize < 4 or index.memory_limit:
        return None
    plan = index._contents.plan
    # An embedding that has parameters may come out otherwise on another machine.
    if type(plan.format) is not RowFormat or (plan.metric.moves_rows and index.metric_params):
        return None
    if callable(index.metric) or filter_for(plan.metric.space) is None:
        return None
    search = Plan(plan.format, plan.algorithm, plan.leaf_size, "cpu").build(Points(rows), index.n_jobs)
    if isinstance(search, Scan):
        parts = {"filter": _fields(search.filter), "centre": search.centre, "cells": _fields(search.cells)}
    elif isinstance(search, TreeSearch):
        parts = {"shape": _fields(search.tree.shape), "leaves": _fields(search.tree.leaves)}
    else:
        return None
    return {"layout": LAYOUT, "algorithm": search.name, "error": search.error, **parts}


def _fields(held: Any) -> Saved:
    return dict(held._asdict())


def search_from(saved: Saved | None, plan: Plan, points: Points) -> Search | None:
    if saved is None or saved["layout"] != LAYOUT:
        return None
    sample = plan.metric.embed(np.ones_like(points[:1]))[0]
    restore = _scan if saved["algorithm"] == "brute" else _tree
    return restore(saved, plan, points, sample)


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("its arrangement does not fit its rows, so it is damaged. Load it without mmap")


def _require_form(array: Array, dtype: Any, *shape: int) -> None:
    _require(array.dtype == dtype and array.shape == shape and array.flags.aligned)


def _require_below(numbers: Array, limit: int) -> None:
    _require(numbers.view(f"u{numbers.itemsize}").max() < limit)  # as unsigned, negative numbers are large


def _scan(saved: Saved, plan: Plan, points: Points, sample: Array) -> Scan:
    kind: Any = filter_for(plan.metric.space)
    width = sample.shape[1]
    filter = kind(**saved["filter"])
    _require(list(map(type, filter)) == list(map(type, kind.fit(plan.metric.space, sample, sample[0]))))
    cells = frozen(Cells(**saved["cells"]))
    segments = len(cells.owners)
    positions = len(cells.rows)
    _require_form(saved["centre"], np.float64, width)
    _require_form(cells.centres, np.float64, len(cells.radii), width + 1)
    _require_form(cells.radii, np.float64, len(cells.centres))
    _require_form(cells.owners, np.int64, segments)
    _require_form(cells.starts, np.int64, segments + 1)
    _require_form(cells.inner, np.float64, segments)
    _require_form(cells.outer, np.float64, segments)
    _require_form(cells.rows, np.int32, positions)
    _require_form(cells.words, np.int32, positions * filter.words(width))
    _require_form(cells.terms, np.float32, positions * ROW_TERMS)
    _require_below(cells.owners, len(cells.centres))
    _require_below(cells.rows, len(points))
    _require(cells.starts[0] == 0 and cells.starts[-1] == positions)
    _require(np.isin(np.diff(cells.starts), np.arange(KEY_LANES, SEGMENT_ROWS + 1, KEY_LANES)).all())
    return Scan(plan.metric, points, filter, cells, np.array(saved["centre"]), float(saved["error"]))


def _tree(saved: Saved, plan: Plan, points: Points, sample: Array) -> TreeSearch:
    count = len(points)
    width = sample.shape[1]
    blocks = -(-count // BLOCK)
    leaves = frozen(Leaves(**saved["leaves"] | {"count": count}))
    _require(0 <= leaves.depth < blocks.bit_length())
    _require_form(leaves.blocks, sample.dtype, blocks, width, BLOCK)
    _require_form(leaves.rows, np.int32, blocks * BLOCK)
    _require_below(leaves.rows[:count], count)
    _require((leaves.rows[count:] == -1).all())

    kind = SHAPES[saved["algorithm"]]
    shape = frozen(kind(**saved["shape"]))
    dtype = node_dtype(sample.dtype)
    groups = group_count(leaves.depth)
    # The lanes of group 0 that hold no node must be out of every query's reach.
    is_unused = (np.arange(BLOCK) >> leaves.depth % STEP != 1) & (leaves.depth % STEP > 0 or leaves.depth == 0)
    if isinstance(shape, Boxes):
        _require_form(shape.corners, dtype, groups, 2 * width, BLOCK)
        _require_form(shape.splits, dtype, 2**leaves.depth)
        _require_form(shape.axes, np.int32, 2**leaves.depth)
        _require_below(shape.axes, width)
        _require((shape.corners[0][:, is_unused] == np.inf).all())
    else:
        _require_form(shape.centres, dtype, groups, width, BLOCK)
        _require_form(shape.radii, np.float64, groups, BLOCK)
        _require((shape.radii[0, is_unused] == -np.inf).all() and not shape.centres[0][:, is_unused].any())
    metric = plan.metric
    tree = Tree(metric.space, shape, leaves)
    return TreeSearch(metric, tree, None if metric.space is metric else points, float(saved["error"]))
