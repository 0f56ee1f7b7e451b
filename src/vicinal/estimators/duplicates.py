"""A k-distance for rows with k or more copies, whose own is 0 and would make them infinitely dense.

Such rows form *point masses*, and all others are *scattered*. A mass amid scattered rows takes their density, so that
they stay inliers. A mass with only a few scattered rows about it is dense, so that those are outliers.
"""

from typing import Any

import numpy as np

from vicinal.index import Index
from vicinal.index.validation import is_sparse
from vicinal.runtime.arrays import Array

AMID = 3.0  # the highest outlier factor, among the scattered rows alone, of a place that counts as amid them
FEW = 3  # times k: so few scattered rows are no population of their own,
OUTNUMBERED = 10  # if the mass has this many times more
OFF_GRID = 0.99  # of the way to the next mass: nearer than this, a row is not just a rarer value of a coarse column


def point_mass_k_distances(index: Index, crowded: Array, nearest: Array, k: int) -> Array:
    """For the `crowded` rows, whose k-distance is 0. `nearest` holds the first neighbour of each."""
    masses, places, sizes = np.unique(np.minimum(crowded, nearest), return_inverse=True, return_counts=True)
    data = index.data
    scattered = _Subset(index, data, np.delete(np.arange(len(index)), crowded))
    next_mass = _Subset(index, data, masses).k_distances(masses, 1)
    next_mass[next_mass == 0] = np.inf  # where a distance of 0 does not make rows equal, masses can touch
    distances, neighbors = scattered.nearest(masses, k)
    distinct, inverse = np.unique(neighbors, return_inverse=True)
    their_k_distances = scattered.k_distances(distinct, k)[inverse]
    with np.errstate(divide="ignore", invalid="ignore"):
        reaches = np.maximum(distances, their_k_distances).mean(axis=1)
        typical = 1 / (1 / their_k_distances).mean(axis=1)
    are_few = len(index) - len(crowded) <= np.minimum(sizes / OUTNUMBERED, FEW * k)
    is_amid = (reaches < np.inf) & (reaches <= AMID * typical) & ~are_few
    # A mass of m rows is m/c times as dense as c stray rows beside it.
    is_stray = (distances > 0) & (distances < OFF_GRID * next_mass[:, None])
    gaps = np.where(is_stray, distances, np.inf).min(axis=1)
    apart = np.minimum(gaps * np.maximum(is_stray.sum(axis=1), 1) / sizes, typical)
    k_distances = np.minimum(np.where(is_amid, reaches, apart), next_mass)
    # With nothing else in sight, any other row is an outlier.
    return np.where(k_distances < np.inf, k_distances, np.finfo(np.float64).tiny)[places]


class _Subset:
    """Some of an index's rows, to be searched from any of its rows. A neighbour that is lacking is infinitely far."""

    def __init__(self, index: Index, data: Any, rows: Array) -> None:
        self._data = data
        self._rows = rows
        self._is_precomputed = index.metric == "precomputed"
        self._index = None
        if len(rows) and not (self._is_precomputed and is_sparse(data)):
            options: Any = {"metric_params": index.metric_params, "n_jobs": index.n_jobs, "device": index.device}
            self._index = Index(self._queries(rows), index.metric, **options)

    def _queries(self, rows: Array) -> Any:
        return self._data[rows][:, self._rows] if self._is_precomputed else self._data[rows]

    def nearest(self, queries: Array, k: int) -> tuple[Array, Array]:
        distances = np.full((len(queries), k), np.inf)
        neighbors = np.zeros((len(queries), k), np.int64)
        if self._index is not None:
            most = min(k, len(self._rows))
            distances[:, :most], places = self._index.query(self._queries(queries), most)
            neighbors[:, :most] = self._rows[places]
        elif len(self._rows):  # a sparse graph, whose rows may know any number of the subset
            graph = self._queries(queries).tocsr()
            owners = np.arange(len(queries)).repeat(np.diff(graph.indptr))
            order = np.lexsort((graph.data, owners))
            ranks = np.arange(graph.nnz) - graph.indptr[owners]
            kept = ranks < k
            distances[owners[kept], ranks[kept]] = graph.data[order[kept]]
            neighbors[owners[kept], ranks[kept]] = self._rows[graph.indices[order[kept]]]
        return distances, neighbors

    def k_distances(self, queries: Array, k: int) -> Array:
        """To the k-th row other than the query itself."""
        distances, neighbors = self.nearest(queries, k + 1)
        has_itself = ((neighbors == queries[:, None]) & (distances < np.inf))[:, :k].any(axis=1)
        return np.where(has_itself, distances[:, k], distances[:, k - 1])
