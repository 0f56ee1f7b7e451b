"""Counting the rows within each of many radii, in one pass."""

import numpy as np

from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import changed, record
from vicinal.runtime.memory import store
from vicinal.runtime.pointers import pointer, scratch
from vicinal.runtime.vectors import lowest_bit, maximum, minimum, reinterpret
from vicinal.search.candidates import LANES, Candidates
from vicinal.search.collectors import BATCH, Nodes, Summing
from vicinal.search.merging import Numbers, picked

MOST_CELLS = 4096


@record
class Bins:
    """Bin i ends at `edges[i]`, inclusive. Floats sort as their bits do, so a table on the leading bits finds it."""

    edges: Array  # they rise, and infinity follows them
    table: Array  # for each cell, the bin of its lowest value
    first_cell: int
    shift: int  # from a distance's bits to its cell

    @staticmethod
    def of(radii: Array) -> Bins:
        edges = np.append(radii + 0.0, np.inf)  # which makes −0 positive
        patterns = edges[edges > 0].view(np.int64)
        lowest = int(patterns[0])
        highest = int(patterns[max(len(patterns) - 2, 0)])
        shift = ((highest - lowest) // MOST_CELLS).bit_length()
        cells = np.arange((lowest >> shift) - 1, (highest >> shift) + 1)
        table = np.searchsorted(edges, (cells << shift).view(np.float64))
        table[0] = 0  # that cell stands for all lower ones
        return Bins(edges, table.astype(np.int32), int(cells[0]), shift)

    def find(self, distance: float) -> np.int64:
        cell = maximum(reinterpret(distance, np.int64) >> self.shift, self.first_cell) - self.first_cell
        found = np.int64(pointer(self.table, 0)[minimum(cell, len(self.table) - 1)])
        while distance > pointer(self.edges, 0)[found]:
            found += 1
        return found


@record
class Histogram(Summing):
    """For each query and bin, the weight of the rows in it. Without `weights`, their number."""

    radii: Array
    totals: Array
    bins: Bins
    weights: Array

    @staticmethod
    def empty(queries: int, bins: Bins, weights: Array) -> Histogram:
        return Histogram(np.full(queries, bins.edges[-2]), np.empty((queries, len(bins.edges) - 1)), bins, weights)

    @property
    def keeps_notes(self) -> bool:
        return len(self.weights) > 0

    def capacity(self) -> int:
        return BATCH

    def take(self, query: int, found: Candidates, spare: Candidates, count: int, bound: float) -> tuple[int, float]:
        totals = pointer(self.totals, query)
        for entry in range(count):
            weight = pointer(self.weights, found.rows[entry])[0] if len(self.weights) else 1.0
            totals[self.bins.find(found.keys[entry])] += weight
        return 0, bound

    def take_nodes(self, query: int, nodes: Nodes) -> int:
        nearest = scratch(np.float64, LANES)
        farthest = scratch(np.float64, LANES)
        store(nearest, nodes.nearest())
        store(farthest, nodes.farthest())
        taken = 0
        lanes = nodes.lanes()
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            first_bin = self.bins.find(nearest[lane])
            if farthest[lane] <= minimum(self.bins.edges[first_bin], self.radii[query]):
                pointer(self.totals, query)[first_bin] += nodes.weight(lane, self.weights)
                taken |= 1 << lane
        return taken

    def blank(self, queries: slice, numbers: Numbers) -> Histogram:
        return changed(Summing.blank(self, queries, numbers), weights=picked(self.weights, numbers))
