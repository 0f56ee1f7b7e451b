"""Neighbours in one flat form, whether they are the k nearest or those within a radius."""

from dataclasses import dataclass

import numpy as np

from vicinal.runtime.arrays import Array


@dataclass
class Neighbors:
    """Query i has `lengths[i]` neighbours from `starts[i]` on, nearest first."""

    starts: Array
    lengths: Array
    distances: Array
    k: int | None = None  # set if they form a table with k columns

    @staticmethod
    def of_table(distances: Array) -> Neighbors:
        count, k = distances.shape
        return Neighbors(np.arange(0, count * k, k), np.full(count, k), distances.ravel(), k)

    @staticmethod
    def of_lengths(lengths: Array, distances: Array) -> Neighbors:
        return Neighbors(np.cumsum(lengths) - lengths, lengths, distances)

    @staticmethod
    def of_offsets(offsets: Array, distances: Array) -> Neighbors:
        return Neighbors(offsets[:-1], np.diff(offsets), distances)

    def owners(self) -> Array:
        """The query that each neighbour belongs to."""
        return np.arange(len(self.starts)).repeat(self.lengths)

    def per_query(self, values: Array) -> Array:
        """One value for each neighbour, as scikit-learn shapes them: a table, or an array of arrays."""
        if self.k is not None:
            return values.reshape(-1, self.k, *values.shape[1:])
        parts = map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True)
        return np.fromiter(map(values.__getitem__, parts), object, len(self.starts))
