"""Merging sorted lists of neighbours. One merge serves threads, shards and Dask alike."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.pointers import pointer
from vicinal.runtime.vectors import minimum
from vicinal.search.candidates import comes_after

Numbers = range | Array  # what the rows of a part are called in the whole, in rising order


def as_array(numbers: Numbers) -> Array:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def picked(values: Array, numbers: Numbers) -> Array:
    """A part's share of values that are given for every row, or for none."""
    chosen = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
    return values[chosen] if len(values) else values


def compact(numbers: Array) -> Numbers:
    has_no_gaps = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
    return range(int(numbers[0]), int(numbers[-1]) + 1) if has_no_gaps else numbers


def renumbered(rows: Array, numbers: Numbers) -> Array:
    """Entries that hold no row give any number."""
    return rows + numbers.start if isinstance(numbers, range) else numbers.take(rows, mode="clip")


@record
class Lists:
    """Neighbours in flat arrays: query i has `counts[i]` of them from `starts[i]` on."""

    starts: Array
    counts: Array
    distances: Array
    rows: Array


@kernel
def merge_into(held: Lists, capacities: Array, found: Lists, by_row: bool) -> None:
    """Both are sorted by distance, or else by row. The last neighbours drop out where there is no capacity."""
    for query in range(len(capacities)):
        distances = pointer(held.distances, held.starts[query])
        rows = pointer(held.rows, held.starts[query])
        new_distances = pointer(found.distances, found.starts[query])
        new_rows = pointer(found.rows, found.starts[query])
        old = held.counts[query] - 1
        new = found.counts[query] - 1
        held.counts[query] = minimum(old + new + 2, capacities[query])
        while new >= 0:  # from the far end, so that nothing is overwritten before it has moved
            place = old + new + 1
            distance = new_distances[new]
            row = new_rows[new]
            if old >= 0 and (rows[old] > row if by_row else comes_after(distances[old], rows[old], distance, row)):
                distance = distances[old]
                row = rows[old]
                old -= 1
            else:
                new -= 1
            if place < capacities[query]:
                distances[place] = distance
                rows[place] = row


@kernel
def _count_held(rows: Array, counts: Array) -> None:
    for query in range(len(rows)):
        held = rows.shape[1]
        while held and pointer(rows, query)[held - 1] < 0:
            held -= 1
        counts[query] = held


def held_counts(rows: Array) -> Array:
    """For a table whose lines are padded with the row −1."""
    counts = np.empty(len(rows), np.int64)
    _count_held(read_only(rows), counts)
    return counts


def table_as_lists(distances: Array, rows: Array, numbers: Numbers | None = None) -> Lists:
    """From tables in which the row −1 is padding."""
    count, width = rows.shape
    named = rows if numbers is None else renumbered(rows, numbers)
    return Lists(np.arange(0, count * width, width), held_counts(rows), distances.ravel(), named.ravel())


def merged_lists(parts: Sequence[Lists]) -> Lists:
    """All that the parts hold for each query, in new arrays without gaps."""
    counts = np.sum([part.counts for part in parts], axis=0)
    total = counts.sum()
    held = Lists(np.cumsum(counts) - counts, np.zeros_like(counts), np.empty(total), np.empty(total, np.int64))
    for part in parts:
        merge_into(held, counts, Lists(*(np.require(array, requirements="W") for array in cast(Any, part))), False)
    return held
