"""Norms of linearly transformed differences: weighted, standardised and Mahalanobis distances."""

import numpy as np

from vicinal.metrics.base import LARGEST_VALUE, Invalid, Metric
from vicinal.metrics.norms import MAGNIFY, TINY_SQUARE, Euclidean
from vicinal.metrics.pairs import Change, ChangedPair, Pair, Terms, padded
from vicinal.runtime.arrays import Array
from vicinal.runtime.jit import record
from vicinal.runtime.pointers import Pointer, pointer
from vicinal.runtime.threads import single_threaded_blas
from vicinal.runtime.vectors import Vector, bits, sqrt, where

NEGLIGIBLE_EIGENVALUE = 1e-12  # of a correlation matrix, relative to the largest
NEGATIVE_EIGENVALUE = -1e-6  # rounding in a float32 matrix reaches almost this far


@record
class _ScaleGaps(Change, Terms):
    scales: Pointer

    def apply(self, x: Vector, y: Vector, pair: Pair, axis: int) -> tuple[Vector, float]:
        return (x - y) * pair.pick(self.scales, axis), 0.0

    def term(self, x: Vector, y: Vector, pair: Pair, axis: int) -> Vector:
        return self.apply(x, y, pair, axis)[0]


def _too_large(rows: Array, centre: Array, scales: Array) -> Invalid | None:
    largest = max(float(rows.max()) - centre.min(), centre.max() - float(rows.min()))
    with np.errstate(over="ignore"):
        if largest * scales.sum() <= LARGEST_VALUE:
            return None
        return np.abs(rows - centre) * scales > LARGEST_VALUE / len(
            centre
        ), "the metric's parameters scale it out of range"


@record
class Weighted(Metric):
    """A norm of differences that are scaled axis by axis."""

    norm: Metric
    scales: Array
    centre: Array  # keeps the embedding's rounding small
    is_symmetric = True

    def reduced_distance(self, pair: Pair) -> Vector:
        return self.norm.distance(ChangedPair(pair, _ScaleGaps(pointer(self.scales, 0))))

    def reach(self, distance: float) -> float:
        return self.norm.reach(distance)

    @property
    def effort(self) -> float:
        return 1.3 * self.norm.effort

    @property
    def space(self) -> Metric:
        return self if self.norm.space is self.norm and not self.norm.fits_boxes else self.norm.space

    def embed(self, rows: Array) -> tuple[Array, float]:
        embedded = (rows - self.centre) * self.scales[: len(self.centre)]
        return embedded, 2.0**-51 * len(self.centre) * max(embedded.max(), -embedded.min())

    def invalid_values(self, rows: Array) -> Invalid | None:
        return _too_large(rows, self.centre, self.scales[: len(self.centre)])


@record
class Mahalanobis(Metric):
    whitener: Array  # W, such that the distance is |W·(x − y)|
    gains: Array  # the length of each of its columns
    centre: Array
    is_symmetric = True

    @staticmethod
    def of(whitener: Array, centre: Array) -> Mahalanobis:
        whitener = whitener if len(whitener) else np.zeros((1, len(centre)))
        return Mahalanobis(padded(whitener), np.hypot.reduce(np.abs(whitener), axis=0), centre)

    def squares(self, pair: Pair, factor: float) -> Vector:
        along = pair.total(_ScaleGaps(pointer(self.whitener, 0))) * factor
        total = along * along
        for direction in range(1, len(self.whitener)):
            along = pair.total(_ScaleGaps(pointer(self.whitener, direction))) * factor
            total = total + along * along
        return total

    def reduced_distance(self, pair: Pair) -> Vector:
        total = self.squares(pair, 1.0)
        if bits(total < TINY_SQUARE):
            return where(total < TINY_SQUARE, sqrt(self.squares(pair, MAGNIFY)) * (1 / MAGNIFY), sqrt(total))
        return sqrt(total)

    @property
    def effort(self) -> float:
        return len(self.whitener)

    @property
    def space(self) -> Metric:
        return Euclidean()

    def embed(self, rows: Array) -> tuple[Array, float]:
        """The error also covers the cancellation in `distance`, which has the same bound."""
        offsets, width = rows - self.centre, len(self.centre)
        return offsets @ self.whitener[:, :width].T, 2.0**-51 * (width + 16) * (np.abs(offsets) @ self.gains).max()

    def invalid_values(self, rows: Array) -> Invalid | None:
        return _too_large(rows, self.centre, self.gains)


def _spectrum(matrix: Array, name: str) -> tuple[Array, Array, Array]:
    """Scales s, eigenvalues λ and eigenvectors U, with matrix = s·UλUᵀ·s. Scaling makes units irrelevant."""
    matrix = (matrix + matrix.T) / 2
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    # Scaling blows up a diagonal entry that is mere rounding, as in a pseudo-inverse: then do without.
    for scales in np.where(sizes > 0, sizes, 1), np.ones(len(matrix)):
        values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
        if values[0] >= NEGATIVE_EIGENVALUE * values[-1]:
            return scales, np.where(values > NEGLIGIBLE_EIGENVALUE * values[-1], values, 0), vectors
    raise ValueError(
        f"{name} must be positive semi-definite, but has the eigenvalue {values[0]:.3g}. "
        "Pass a covariance matrix as V, or nothing to estimate one from the data"
    )


@single_threaded_blas()
def is_singular(covariance: Array) -> bool:
    """Whether the columns that vary depend on each other, or so nearly that rounding could decide it."""
    varying = np.flatnonzero(np.diag(covariance))
    sizes = np.sqrt(np.diag(covariance)[varying])
    values = np.linalg.eigvalsh(covariance[np.ix_(varying, varying)] / sizes / sizes[:, None])
    return bool(len(values) and values[0] <= 2 * NEGLIGIBLE_EIGENVALUE * values[-1])


@single_threaded_blas()
def whitener_of(matrix: Array, name: str, standardize: bool = False) -> Array:
    """W with WᵀW = VI, or with WᵀW the pseudo-inverse of V.

    A pseudo-inverse drops what lies at right angles to V's span, and angles depend on the columns' units. With
    `standardize` they are taken between standardised columns, so that they do not.
    """
    scales, values, vectors = _spectrum(matrix, name)
    kept = values > 0
    if name == "VI":
        return (vectors[:, kept] * np.sqrt(values[kept])).T * scales
    whitener = (vectors[:, kept] / np.sqrt(values[kept])).T / scales
    if standardize:
        return whitener * (np.diag(matrix) > 0)  # a constant column has no unit in which to measure rounding
    outside = np.linalg.qr(vectors[:, ~kept] / scales[:, None])[0]
    return whitener - whitener @ outside @ outside.T
