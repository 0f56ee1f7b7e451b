"""Piles of (key, row) pairs, and sorting them with vectors. Rows are distinct, so there is exactly one order."""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load_first, store, store_first, store_where
from vicinal.runtime.pointers import Pointer, pointer, scratch
from vicinal.runtime.vectors import (
    Vector,
    bits,
    convert,
    count_bits,
    lane_numbers,
    maximum,
    minimum,
    reinterpret,
    where,
)

LANES = 16
VERY_FEW, FEW = 32, 64  # up to `FEW`, counting ranks beats partitioning
SAMPLES = 8
MOST_PENDING = 64
LARGEST_INT32 = 2**31 - 1


@record
class Pile:
    keys: Pointer
    rows: Pointer

    def after(self, count: int) -> "Pile":
        return Pile(self.keys + count, self.rows + count)

    def put(self, at: int, key: float, row: int) -> None:
        self.keys[at] = key
        self.rows[at] = row

    def put_where(self, at: int, keys: Vector, rows: Vector, chosen: Vector) -> int:
        """Write the chosen lanes from `at` on. Returns the position after them."""
        store_where(self.keys + at, keys, chosen)
        return at + store_where(self.rows + at, rows, chosen)

    def read(self, at: int, count: int) -> tuple[Vector, Vector, Vector]:
        """The keys and rows from `at` on, and which of those lanes come before `count`."""
        left = count - at
        return (
            load_first(self.keys + at, LANES, left),
            load_first(self.rows + at, LANES, left),
            lane_numbers(LANES) < left,
        )

    def copy(self, source: "Pile", count: int) -> None:
        for at in range(0, count, LANES):
            keys, rows, _ = source.read(at, count)
            store_first(self.keys + at, keys, count - at)
            store_first(self.rows + at, rows, count - at)


@record
class Piles:
    """Memory for some piles of one capacity."""

    keys: Array
    rows: Array

    @staticmethod
    def empty(count: int, capacity: int) -> "Piles":
        return Piles(np.empty((count, capacity)), np.empty((count, capacity), np.int32))

    def get(self, number: int) -> Pile:
        return Pile(pointer(self.keys, number), pointer(self.rows, number))


@inline
def _comes_after(keys: Vector, rows: Vector, key: float, row: int) -> Vector:
    return (keys > key) | ((keys == key) & (rows > row))


@inline
def _place_by_rank(pile: Pile, spare: Pile, count: int, keys: Vector, rows: Vector, lanes: Vector) -> None:
    """Place each entry by counting the smaller ones, on 32-bit stand-ins for the keys. No branch depends on them."""
    stand_ins = scratch(np.int32, FEW)
    store_first(spare.keys, keys, count)
    store_first(spare.rows, rows, count)
    rough = reinterpret(convert(keys - pile.keys[0], np.float32), np.int32)
    rough = (rough ^ (rough >> 31 & LARGEST_INT32)) & -FEW | lanes  # ordered as integers, and distinct
    rough = where(lanes < count, rough, LARGEST_INT32)
    store(stand_ins, rough)
    for entry in range(count):
        pile.put(count_bits(bits(rough < stand_ins[entry])), spare.keys[entry], spare.rows[entry])


@subroutine
def _sort_few(pile: Pile, spare: Pile, count: int) -> None:
    """Sort roughly, in as few lanes as will do, and then mend the near-ties."""
    if count <= VERY_FEW:
        keys, rows = load_first(pile.keys, VERY_FEW, count), load_first(pile.rows, VERY_FEW, count)
        _place_by_rank(pile, spare, count, keys, rows, lane_numbers(VERY_FEW))
    else:
        _place_by_rank(
            pile, spare, count, load_first(pile.keys, FEW, count), load_first(pile.rows, FEW, count), lane_numbers(FEW)
        )
    for entry in range(1, count):
        key, row, at = pile.keys[entry], pile.rows[entry], entry
        if pile.keys[at - 1] >= key:
            while at and _comes_after(pile.keys[at - 1], pile.rows[at - 1], key, row):
                pile.put(at, pile.keys[at - 1], pile.rows[at - 1])
                at -= 1
            pile.put(at, key, row)


@inline
def _partition(pile: Pile, spare: Pile, count: int, aim: int) -> int:
    """Split the pile in two near rank `aim`. Returns the size of the lower part; neither is empty."""
    stride = count // SAMPLES
    for sample in range(SAMPLES):
        at = sample * stride + (((count + sample) * 40503 & 0xFFFF) * stride >> 16)  # jitter breaks up patterns
        spare.put(sample, pile.keys[at], pile.rows[at])
    _sort_few(spare, spare.after(SAMPLES), SAMPLES)
    pivot = minimum(aim // stride, SAMPLES - 2)
    key, row, lower, upper = spare.keys[pivot], spare.rows[pivot], 0, 0
    for start in range(0, count, LANES):
        keys, rows, present = pile.read(start, count)
        above = _comes_after(keys, rows, key, row) & present
        lower = pile.put_where(lower, keys, rows, above ^ present)
        upper = spare.put_where(upper, keys, rows, above)
    pile.after(lower).copy(spare, upper)
    return lower


@subroutine
def arrange(pile: Pile, spare: Pile, count: int, first: int, last: int) -> None:
    """Put the entries of ranks `first` to `last - 1` in their places, with lower ones before and higher ones after."""
    ends, depth, start = scratch(np.int64, MOST_PENDING), 0, 0
    ends[0] = count
    while start < minimum(last, count):
        end = ends[depth]
        if end > first and end - start > FEW:
            aim = minimum(maximum((start + end) >> 1, first), last) - start
            depth = minimum(depth + 1, MOST_PENDING - 1)  # forgetting an end only repeats some work
            ends[depth] = start + _partition(pile.after(start), spare, end - start, aim)
        else:
            if end > first:
                _sort_few(pile.after(start), spare, end - start)
            start, depth = end, depth - 1


@inline
def bring_first(pile: Pile, count: int) -> None:
    """Copy the lowest entry over the first."""
    key, row = pile.keys[0], pile.rows[0]
    for entry in range(1, count):
        lower = _comes_after(key, row, pile.keys[entry], pile.rows[entry])
        key, row = where(lower, pile.keys[entry], key), where(lower, pile.rows[entry], row)
    pile.put(0, key, row)


@inline
def is_rising(pile: Pile, count: int) -> bool:
    entry = 1
    while entry < count and pile.keys[entry - 1] < pile.keys[entry]:
        entry += 1
    return entry >= count


@subroutine
def keep_within(target: Pile, source: Pile, count: int, limit: float) -> int:
    """Copy the entries whose key is at most `limit`, and count them. The target may lie earlier in the same pile."""
    kept = 0
    for start in range(0, count, LANES):
        keys, rows, present = source.read(start, count)
        kept = target.put_where(kept, keys, rows, (keys <= limit) & present)
    return kept
