"""Flat arrays of neighbours, as the lists, sets and matrices that SciPy returns."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.search.radius import Found

RECORD = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)
LISTED_BYTES = 40  # of an int in a list
PAIR_BYTES = 200  # of a tuple in a set or dict


@contextmanager
def _making_objects(count: int, item_bytes: int) -> Iterator[None]:
    """The cycle collector would go over the new containers again and again, though they hold only numbers."""
    require_memory(count * item_bytes, "neighbours", count, "Lower the radius, or ask for an array or a count")
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def as_lists(found: Found) -> list[list[int]]:
    offsets, _, rows = found
    view = rows.data
    with _making_objects(len(rows), LISTED_BYTES):
        return [view[start:stop].tolist() for start, stop in pairwise(offsets.tolist())]


def as_set(pairs: Array) -> set[tuple[int, int]]:
    with _making_objects(len(pairs), PAIR_BYTES):
        return set(zip(*pairs.T.tolist(), strict=True))


def _queries(offsets: Array) -> Array:
    return np.arange(len(offsets) - 1).repeat(np.diff(offsets))


def _records(found: Found, _shape: tuple[int, int]) -> Array:
    offsets, distances, rows = found
    records = np.empty(len(rows), RECORD)
    records["i"] = _queries(offsets)
    records["j"] = rows
    records["v"] = distances
    return records


def _dictionary(found: Found, _shape: tuple[int, int]) -> dict[tuple[int, int], float]:
    offsets, distances, rows = found
    with _making_objects(len(rows), PAIR_BYTES):
        pairs = zip(_queries(offsets).tolist(), rows.tolist(), strict=True)
        return dict(zip(pairs, distances.tolist(), strict=True))


def _sparse(name: str) -> Callable[[Found, tuple[int, int]], Any]:
    def convert(found: Found, shape: tuple[int, int]) -> Any:
        from scipy import sparse  # slow to import

        offsets, distances, rows = found
        kind = sparse.coo_array if name.endswith("array") else sparse.coo_matrix
        matrix = kind((distances, (_queries(offsets), rows)), shape)
        matrix.has_canonical_format = True
        if name.startswith("coo"):
            return matrix
        with _making_objects(len(rows), PAIR_BYTES):
            return matrix.todok()

    return convert


MATRICES: dict[str, Callable[[Found, tuple[int, int]], Any]] = {
    "ndarray": _records,
    "dict": _dictionary,
    **{name: _sparse(name) for name in ("coo_array", "coo_matrix", "dok_array", "dok_matrix")},
}
