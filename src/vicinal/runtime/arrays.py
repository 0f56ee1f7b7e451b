"""Making arrays as kernels want them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vicinal.runtime.pointers import CACHE_LINE
from vicinal.runtime.threads import IN_PLACE, map_blocks

type Array = NDArray[Any]


def aligned_empty(count: int, dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = count * np.dtype(dtype).itemsize
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE :][:size].view(dtype)


def read_only(array: Array) -> Array:
    """A view that cannot be written. Kernels then compile once for arrays that users own and arrays that they map."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def frozen(held: Any) -> Any:
    """A record whose arrays are all read-only, as they are in a mapped file."""
    if isinstance(held, tuple):
        return type(held)(*map(frozen, held))
    return read_only(held) if isinstance(held, np.ndarray) else held


def for_kernels(rows: Array) -> Array:
    """Stored rows as kernels take them. Numba has no float16, so its bits go as uint16, which `widen` reads."""
    return rows.view(np.uint16) if rows.dtype == np.float16 else rows


def own_copy(rows: Any, n_jobs: int | None) -> Any:
    if not isinstance(rows, np.ndarray):
        return rows.copy()
    copy = np.empty_like(rows)
    map_blocks(lambda block: np.copyto(copy[block], rows[block]), len(rows), rows[:1].nbytes, n_jobs, IN_PLACE)
    return read_only(copy)
