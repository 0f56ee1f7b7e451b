"""Lists of (key, row) pairs, and sorting them with vectors. Rows are distinct, so there is exactly one order.

Long lists are partitioned with compressing stores, as in Bramas, "A Novel Hybrid Quicksort Algorithm Vectorized using
AVX-512 on Intel Skylake" (2017). Short ones are sorted by counting ranks.
"""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import inline, record, subroutine
from vicinal.runtime.memory import load_first, store, store_first, store_where
from vicinal.runtime.pointers import Floats, Int32s, pointer, scratch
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
VERY_FEW = 32
FEW = 64  # up to this many, counting ranks beats partitioning
SAMPLES = 8  # from which a pivot is picked
JITTER = 40503  # 2¹⁶ over the golden ratio: its multiples spread evenly
MOST_PENDING = 64
LARGEST_INT32 = 2**31 - 1


@record
class Candidates:
    keys: Floats
    rows: Int32s

    def after(self, count: int) -> Candidates:
        return Candidates(self.keys + count, self.rows + count)

    def put(self, at: int, key: float, row: int) -> None:
        self.keys[at] = key
        self.rows[at] = row

    def put_where(self, at: int, keys: Vector, rows: Vector, chosen: Vector, has_room: bool) -> int:
        """Write the chosen lanes from `at` on. Returns the position after them.

        If the list `has_room` for all lanes there, which is quicker, the entries after the chosen ones are lost.
        """
        store_where(self.keys + at, keys, chosen, has_room)
        return at + store_where(self.rows + at, rows, chosen, has_room)

    def read(self, at: int, count: int) -> tuple[Vector, Vector, Vector]:
        """The keys and rows from `at` on, and which of those lanes come before `count`."""
        left = count - at
        keys = load_first(self.keys + at, LANES, left)
        rows = load_first(self.rows + at, LANES, left)
        return keys, rows, lane_numbers(LANES) < left

    def copy(self, source: Candidates, count: int) -> None:
        for at in range(0, count, LANES):
            keys, rows, _ = source.read(at, count)
            store_first(self.keys + at, keys, count - at)
            store_first(self.rows + at, rows, count - at)


@record
class CandidateLists:
    """Memory for some lists of one capacity."""

    keys: Array
    rows: Array

    @staticmethod
    def empty(count: int, capacity: int) -> CandidateLists:
        return CandidateLists(np.empty((count, capacity)), np.empty((count, capacity), np.int32))

    def capacity(self) -> int:
        return self.keys.shape[1]

    def get(self, number: int) -> Candidates:
        return Candidates(pointer(self.keys, number), pointer(self.rows, number))


@inline
def comes_after(keys: Vector, rows: Vector, key: float, row: int) -> Vector:
    return (keys > key) | ((keys == key) & (rows > row))


@inline
def _place_by_rank(found: Candidates, count: int, keys: Vector, rows: Vector, lanes: Vector) -> None:
    """Place each entry by counting the smaller ones, on 32-bit stand-ins for the keys. No branch depends on them."""
    given = Candidates(scratch(np.float64, FEW), scratch(np.int32, FEW))
    store(given.keys, keys)
    store(given.rows, rows)
    rounded = reinterpret(convert(keys - found.keys[0], np.float32), np.int32)
    ordered = rounded ^ (rounded >> 31 & LARGEST_INT32)  # as integers, negative floats run backwards
    distinct = where(lanes < count, ordered & -FEW | lanes, LARGEST_INT32)
    stand_ins = scratch(np.int32, FEW)
    store(stand_ins, distinct)
    for entry in range(count):
        rank = count_bits(bits(distinct < stand_ins[entry]))
        found.put(rank, given.keys[entry], given.rows[entry])


@subroutine
def _sort_few(found: Candidates, count: int) -> None:
    """Sort roughly, in as few lanes as will do, and then mend the near-ties by insertion."""
    if count <= LANES:
        fewest_keys, fewest_rows, _ = found.read(0, count)
        _place_by_rank(found, count, fewest_keys, fewest_rows, lane_numbers(LANES))
    elif count <= VERY_FEW:
        few_keys = load_first(found.keys, VERY_FEW, count)
        few_rows = load_first(found.rows, VERY_FEW, count)
        _place_by_rank(found, count, few_keys, few_rows, lane_numbers(VERY_FEW))
    else:
        keys = load_first(found.keys, FEW, count)
        rows = load_first(found.rows, FEW, count)
        _place_by_rank(found, count, keys, rows, lane_numbers(FEW))
    for entry in range(1, count):
        key = found.keys[entry]
        row = found.rows[entry]
        if found.keys[entry - 1] >= key:
            at = entry
            while at and comes_after(found.keys[at - 1], found.rows[at - 1], key, row):
                found.put(at, found.keys[at - 1], found.rows[at - 1])
                at -= 1
            found.put(at, key, row)


@inline
def _partition(found: Candidates, spare: Candidates, count: int, aim: int) -> int:
    """Split the list in two near rank `aim`. Returns the size of the lower part; neither is empty."""
    stride = count // SAMPLES
    for sample in range(SAMPLES):
        fraction = (count + sample) * JITTER & 0xFFFF  # breaks up patterns
        at = sample * stride + (fraction * stride >> 16)
        spare.put(sample, found.keys[at], found.rows[at])
    _sort_few(spare, SAMPLES)
    pivot = minimum(aim // stride, SAMPLES - 2)
    key = spare.keys[pivot]
    row = spare.rows[pivot]
    lower = upper = 0
    for start in range(0, count, LANES):
        keys, rows, present = found.read(start, count)
        above = comes_after(keys, rows, key, row) & present
        lower = found.put_where(lower, keys, rows, above ^ present, start + LANES <= count)
        upper = spare.put_where(upper, keys, rows, above, start + LANES <= count)
    found.after(lower).copy(spare, upper)
    return lower


@subroutine
def partial_sort(found: Candidates, spare: Candidates, count: int, first: int, last: int) -> None:
    """Put the entries of ranks `first` to `last - 1` in their places, with lower ones before and higher ones after."""
    ends = scratch(np.int64, MOST_PENDING)
    ends[0] = count
    depth = start = 0
    while start < minimum(last, count):
        end = ends[depth]
        if end > first and end - start > FEW:
            aim = minimum(maximum((start + end) >> 1, first), last) - start
            depth = minimum(depth + 1, MOST_PENDING - 1)  # forgetting an end only repeats some work
            ends[depth] = start + _partition(found.after(start), spare, end - start, aim)
        else:
            if end > first:
                _sort_few(found.after(start), end - start)
            start = end
            depth -= 1


@inline
def bring_first(found: Candidates, count: int) -> None:
    """Swap the lowest entry with the first."""
    lowest = 0
    key = found.keys[0]
    row = found.rows[0]
    for entry in range(1, count):
        is_lower = comes_after(key, row, found.keys[entry], found.rows[entry])
        lowest = where(is_lower, entry, lowest)
        key = where(is_lower, found.keys[entry], key)
        row = where(is_lower, found.rows[entry], row)
    found.put(lowest, found.keys[0], found.rows[0])
    found.put(0, key, row)


@inline
def is_rising(found: Candidates, count: int) -> bool:
    entry = 1
    while entry < count and found.keys[entry - 1] < found.keys[entry]:
        entry += 1
    return entry >= count


@subroutine
def keep_within(target: Candidates, source: Candidates, count: int, limit: float) -> int:
    """Copy the entries whose key is at most `limit`, and count them. The target may lie earlier in the same list."""
    kept = 0
    for start in range(0, count, LANES):
        keys, rows, present = source.read(start, count)
        kept = target.put_where(kept, keys, rows, (keys <= limit) & present, start + LANES <= count)
    return kept
