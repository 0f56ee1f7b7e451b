"""Flat arrays of neighbours, as the lists, sets and matrices that SciPy returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
lazy from scipy import sparse

from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory, without_garbage_collection
from vicinal.search.radius import Found
from vicinal.search.tree.join import Join, PairArrays

RECORD = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)
LISTED_BYTES = 40  # of an int in a list
PAIR_BYTES = 200  # of a tuple in a set or dict
CACHED_INTS = 2**17
NO_DISTANCES = np.empty(0)
Shape = tuple[int, int]


class ListedPairs:
    """A radius search's answer, which is read as a `Join` is."""

    def __init__(self, found: Found) -> None:
        self._offsets, self._distances, self._rows = found
        self.count = len(self._rows)

    def write(self, out: PairArrays) -> None:
        out.firsts[:: out.stride] = np.arange(len(self._offsets) - 1).repeat(np.diff(self._offsets))
        out.seconds[:: out.stride] = self._rows
        if len(out.distances):
            out.distances[:: out.stride] = self._distances


Pairs = Join | ListedPairs


def _making_objects(count: int, item_bytes: int) -> AbstractContextManager[None]:
    require_memory(count * item_bytes, "neighbours", count, "Lower the radius, or ask for an array or a count")
    return without_garbage_collection()


def _shared_ints(rows: Array, size: int) -> Array:
    """Where few rows come up often, one Python int for each is quicker and smaller than one for each entry."""
    return np.arange(size).astype(object).take(rows) if size <= min(rows.size // 4, CACHED_INTS) else rows


def as_lists(found: Found, size: int) -> list[list[int]]:
    offsets, _, rows = found
    with _making_objects(len(rows), LISTED_BYTES):
        rows = _shared_ints(rows, size)
        return [rows[start:stop].tolist() for start, stop in pairwise(offsets.tolist())]


def _array(pairs: Pairs, _shape: Shape) -> Array:
    flat = np.empty(2 * pairs.count, np.intp)
    pairs.write(PairArrays(flat, flat[1:], NO_DISTANCES, 2))
    return flat.reshape(-1, 2)


def _set(pairs: Pairs, shape: Shape) -> set[tuple[int, int]]:
    with _making_objects(pairs.count, PAIR_BYTES):
        return set(zip(*_shared_ints(_array(pairs, shape).T, max(shape)).tolist(), strict=True))


def _entries(pairs: Pairs) -> tuple[Array, Array]:
    positions = np.empty((2, pairs.count), np.int32)
    distances = np.empty(pairs.count)
    pairs.write(PairArrays(positions[0], positions[1], distances, 1))
    return positions, distances


def _records(pairs: Pairs, _shape: Shape) -> Array:
    flat = np.empty(3 * pairs.count, np.intp)
    pairs.write(PairArrays(flat, flat[1:], flat[2:].view(np.float64), 3))
    return flat.view(RECORD)


def _dictionary(pairs: Pairs, shape: Shape) -> dict[tuple[int, int], float]:
    with _making_objects(pairs.count, PAIR_BYTES):
        positions, distances = _entries(pairs)
        keys = zip(*_shared_ints(positions, max(shape)).tolist(), strict=True)
        return dict(zip(keys, distances.tolist(), strict=True))


def _coo(kind: str, pairs: Pairs, shape: Shape) -> Any:
    positions, distances = _entries(pairs)
    return getattr(sparse, kind)((distances, tuple(positions)), shape)


def _dok(kind: str, pairs: Pairs, shape: Shape) -> Any:
    with _making_objects(pairs.count, PAIR_BYTES):
        matrix = _coo(kind, pairs, shape)
        matrix.has_canonical_format = True  # no entry repeats, and a dictionary needs no order
        return matrix.todok()


Outputs = dict[str, Callable[[Pairs, Shape], Any]]
PAIR_OUTPUTS: Outputs = {"set": _set, "ndarray": _array}
MATRIX_OUTPUTS: Outputs = {
    "dok_matrix": partial(_dok, "coo_matrix"),
    "dok_array": partial(_dok, "coo_array"),
    "coo_matrix": partial(_coo, "coo_matrix"),
    "coo_array": partial(_coo, "coo_array"),
    "dict": _dictionary,
    "ndarray": _records,
}
