"""Finding equal rows."""

import numpy as np

from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import inline, kernel
from vicinal.runtime.memory import load_first
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.vectors import bits, convert, lane_numbers, reinterpret, sum_lanes

GOLDEN = -0x61C8864680B583EB  # an odd multiplier whose bits are well mixed


@inline
def _hash(row: Pointer, size: int) -> int:
    total, salts = 0, convert(lane_numbers(8), np.int64) * 0x3C6EF372FE94F82A + GOLDEN
    for start in range(0, size, 64):
        words = reinterpret(load_first(row + start, 64, size - start), np.int64)
        words = (words ^ words >> 32) * salts
        total = (total + sum_lanes(words ^ words >> 29)) * GOLDEN
    return total >> 31


@inline
def _equal(a: Pointer, b: Pointer, size: int) -> bool:
    same = -1
    for start in range(0, size, 64):
        same &= bits(load_first(a + start, 64, size - start) == load_first(b + start, 64, size - start))
    return same == -1


@kernel
def _find_firsts(rows: Array, table: Array, firsts: Array) -> None:
    size, mask = rows.shape[1], len(table) - 1
    for row in range(len(rows)):
        slot = _hash(pointer(rows, row), size) & mask
        while table[slot] >= 0 and not _equal(pointer(rows, row), pointer(rows, table[slot]), size):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]


def first_copies(rows: Array) -> Array:
    """For each row, the number of the first row with the same bytes."""
    firsts, table = np.empty(len(rows), np.int32), np.full(2 << len(rows).bit_length(), -1, np.int32)
    _find_firsts(read_only(np.ascontiguousarray(rows).view(np.uint8)), table, firsts)
    return firsts
