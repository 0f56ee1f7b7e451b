"""A k-distance for rows with k or more copies, whose own is 0 and would make them infinitely dense.

Such rows form *point masses*, and all others are *scattered*. A mass amid scattered rows takes their density, so that
they stay inliers. A mass with only a few scattered rows about it is dense, so that those are outliers.
"""

import numpy as np

from vicinal.estimators.neighbor_means import Population
from vicinal.index import Index
from vicinal.runtime.arrays import Array

AMID = 3.0  # the highest outlier factor, among the scattered rows alone, of a place that counts as amid them
FEW = 3  # times k: so few scattered rows are no population of their own,
OUTNUMBERED = 10  # if the mass has this many times more
ALONE = 1e-300  # the k-distance of a mass with nothing else in sight, to which any other row is an outlier
OFF_GRID = 0.99  # of the way to the next mass: nearer than this, a row is not just a rarer value of a coarse column


def _k_distances(population: Population, rows: Array, k: int) -> Array:
    return population.nearest(population.job(None).some(rows), k).distances[:, -1].copy()


def point_mass_k_distances(index: Index, crowded: Array, nearest: Array, k: int) -> Array:
    """For the `crowded` rows, whose k-distance is 0. `nearest` holds the first neighbour of each."""
    masses, places, sizes = np.unique(np.minimum(crowded, nearest), return_inverse=True, return_counts=True)
    is_mass = np.zeros(len(index), bool)
    is_mass[masses] = True
    is_scattered = np.ones(len(index), bool)
    is_scattered[crowded] = False
    scattered = Population(index, is_scattered)
    next_mass = _k_distances(Population(index, is_mass), masses, 1)
    next_mass[next_mass == 0] = np.inf  # where a distance of 0 does not make rows equal, masses can touch
    around = scattered.nearest(scattered.job(None).some(masses), k)
    distances = around.distances
    known = np.full(len(index), np.nan)

    def their_k_distances(gaps: Array, rows: Array) -> Array:
        unknown = np.unique(rows[(gaps < np.inf) & np.isnan(known[rows])])
        known[unknown] = _k_distances(scattered, unknown, k)
        return np.where(gaps < np.inf, known[rows], np.inf)

    with np.errstate(divide="ignore"):
        reaches = around.mean(lambda gaps, rows: np.maximum(gaps, their_k_distances(gaps, rows)))
        typical = 1 / around.mean(lambda gaps, rows: 1 / their_k_distances(gaps, rows))
    are_few = len(index) - len(crowded) <= np.minimum(sizes / OUTNUMBERED, FEW * k)
    is_amid = (reaches < np.inf) & (reaches <= AMID * typical) & ~are_few
    # A mass of m rows is m/c times as dense as c stray rows beside it.
    is_stray = (distances > 0) & (distances < OFF_GRID * next_mass[:, None])
    gaps = np.where(is_stray, distances, np.inf).min(axis=1)
    apart = np.minimum(gaps * np.maximum(is_stray.sum(axis=1), 1) / sizes, typical)
    k_distances = np.minimum(np.where(is_amid, reaches, apart), next_mass)
    return np.where(k_distances < np.inf, k_distances, ALONE)[places]
