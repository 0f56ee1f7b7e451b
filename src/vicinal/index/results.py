"""Answers whose length differs from query to query."""

from dataclasses import dataclass
from typing import Any

lazy from scipy.sparse import csr_array

from vicinal.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """What `Index.query_radius` found, in flat arrays.

    Attributes
    ----------
    offsets : ndarray of shape (n_queries + 1,)
        The neighbours of query i lie at ``offsets[i]:offsets[i + 1]``.
    distances, rows : ndarray of shape (offsets[-1],)
        Within each query, ordered by distance and then by row.
    n_rows : int
        How many row numbers the index had given out.

    Notes
    -----
    ``found[i]`` is the pair ``(distances, rows)`` of query i.
    """

    offsets: Array
    distances: Array
    rows: Array
    n_rows: int = 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> tuple[Array, Array]:
        query = range(len(self))[query]
        span = slice(self.offsets[query], self.offsets[query + 1])
        return self.distances[span], self.rows[span]

    def to_sparse(self) -> Any:
        """The distances as a CSR array, with a row for each query. A distance of 0 is a stored entry."""
        columns = max(self.n_rows, int(self.rows.max(initial=-1)) + 1)
        return csr_array((self.distances, self.rows, self.offsets), (len(self), columns), copy=True)
