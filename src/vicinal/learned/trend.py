"""The trend: a sum of one curve for each column, which adjusts a vote for how the query differs from its neighbours.

It is linear in some *terms*: a straight line for each column, and a ramp for each segment. The slopes have Gaussian
priors whose variances are estimated from the data, so a curve bends, or rises at all, only as far as the rows demand.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import chdtrc
from sklearn.utils.extmath import randomized_svd

from vicinal.learned import kernels
from vicinal.learned.cases import Cases
from vicinal.learned.segments import Segments, are_flags
from vicinal.runtime.arrays import Array

# Too many terms give way to those that are clearly related to the target, and to principal components.
MOST_TERMS = 768
MOST_SLOPES = 2**14
FEW_COLUMNS = 32
FALSE_DISCOVERIES = 0.1  # the chance that any term is kept if none is related
FIRST_VARIANCES = np.array([2.0, 0.3])  # of lines and of ramps, summed over the variables
HEARSAY = 0.3  # how many slopes' worth of evidence those count for
POOLING = 4.0  # how many slopes' worth of evidence it takes to move a variable's variance off the common one
UPDATES = 2  # of the variances, in each round


def standard_steps(segments: Segments, positions: Array, steps: Array) -> Array:
    """Scaled so that each column's coordinate has a standard deviation of 1. A flag's two values are 1 apart."""
    coordinates = segments.coordinates(positions, steps)
    spreads = np.where(are_flags(positions), np.ptp(coordinates, axis=0), coordinates.std(axis=0, dtype=np.float64))
    return steps / np.where(spreads > 0, spreads, 1)[segments.columns]


def _telling_terms(table: Array, cases: Cases, most: int) -> Array:
    """Those that pass a score test against the target, by Benjamini and Hochberg's rule."""
    if cases.classes:
        entries = cases.weights, (cases.y, cases.cells)
        sums = sparse.csr_array(entries, (cases.classes, len(table)), np.float32) @ table
        sizes = np.bincount(cases.y, cases.weights, cases.classes)
        explained = np.sum(sums**2 / np.maximum(sizes, 1e-30)[:, None], axis=0) - sums.sum(axis=0) ** 2 / sizes.sum()
    else:
        explained = (np.bincount(cases.cells, cases.weights * cases.y).astype(np.float32) @ table) ** 2
        explained /= cases.weights.sum()
    variances = np.einsum("ij,ij->j", table, table) / len(table)
    p_values = chdtrc(max(cases.classes - 1, 1), np.maximum(explained, 0) / np.maximum(variances, 1e-30))
    order = np.argsort(p_values, kind="stable")
    passes = p_values[order] <= FALSE_DISCOVERIES * np.arange(1, len(order) + 1) / len(order)
    return order[: min(np.flatnonzero(passes).max(initial=-1) + 1, most)]


class Terms:
    """The terms' values for some cells, centred, and the priors of their slopes."""

    def __init__(self, segments: Segments, cases: Cases, variables: Array) -> None:
        positions = cases.positions
        self._columns = segments.columns
        self._line_steps = standard_steps(segments, positions, segments.widths)
        self._bent = np.flatnonzero(segments.counts[self._columns] > 1)
        width = len(segments.counts)
        table = np.empty((len(positions), width + len(self._bent)), np.float32)
        table[:, :width] = segments.coordinates(positions, self._line_steps)
        ramps = table[:, width:]
        np.subtract(positions[:, self._columns[self._bent]], segments.ranks[self._bent].astype(np.float32), out=ramps)
        ramps.clip(0, 1, out=ramps)
        self._centre = table.mean(axis=0, dtype=np.float64).astype(np.float32)
        table -= self._centre
        self.lines = table[:, :width].copy()
        variable_count = variables.max() + 1
        blocks = np.r_[variables, variable_count + variables[self._columns[self._bent]]]
        self._axes = None
        most = min(MOST_TERMS, MOST_SLOPES // (cases.classes or 1))
        if table.shape[1] > most or width > max(len(positions), FEW_COLUMNS):
            telling = _telling_terms(table, cases, most // 4)
            components = min(most // 4, len(positions) // 4 + 1)
            self._axes = np.zeros((table.shape[1], len(telling)), np.float32)
            self._axes[telling, np.arange(len(telling))] = 1
            self._axes = np.hstack([self._axes, randomized_svd(table, components, n_iter=2, random_state=0)[2].T])
            table = table @ self._axes
            # The lines' variance now serves the telling terms, and the ramps' serves the components.
            variable_count = max(len(telling), 1)
            blocks = np.r_[np.arange(len(telling)), np.full(table.shape[1] - len(telling), variable_count)]
        self.count = table.shape[1]
        self.table = kernels.padded(table, kernels.LANES, np.float32)
        # The slopes of a block, which is a variable's lines or its ramps, share a variance.
        names, self._blocks = np.unique(blocks, return_inverse=True)
        self._kinds = names // variable_count
        self._first_variances = FIRST_VARIANCES / [variable_count, variables.max() + 1]
        self._common_variances = self._first_variances
        self._variances = self._common_variances[self._kinds]

    @property
    def precisions(self) -> Array:
        return 1 / self._variances[self._blocks]

    def trends(self, slopes: Array) -> Array:
        return self.table[:, : self.count] @ slopes.astype(np.float32)

    def by_slopes(self, by_trends: Array) -> Array:
        return self.table[:, : self.count].T @ by_trends.astype(np.float32)

    def line_rises(self, slopes: Array) -> Array:
        """From slopes of the lines, the rise in each segment."""
        return slopes[self._columns] * self._line_steps[:, None]

    def rises(self, slopes: Array) -> tuple[Array, Array]:
        """From slopes of all terms, the rise in each segment, and the trend at the start of all columns."""
        slopes = slopes if self._axes is None else self._axes @ slopes
        rises = self.line_rises(slopes)
        rises[self._bent] += slopes[self.lines.shape[1] :]
        return rises, -(self._centre @ slopes)

    def _posterior_root(self, curvature: Array) -> Array:
        """R such that R·Rᵀ is the slopes' posterior covariance."""
        guard = 1e-12 * np.diag(curvature)  # against rounding, where the fit is exact and terms repeat each other
        return dtrtri(cholesky(curvature + np.diag(self.precisions + guard), check_finite=False))[0]

    def update_priors(self, curvature: Array, pull: Array) -> tuple[Array, float]:
        """MacKay's evidence updates, for a loss whose least lies where curvature·slopes = pull.

        Returns the posterior's root, and how many slopes of each output the rows determine.
        """
        outputs = max(pull.shape[1] - 1, 1)  # the classes' scores are free but for a common term
        for _ in range(UPDATES):
            root = self._posterior_root(curvature)
            slopes = root @ (root.T @ pull)
            determined = np.maximum(1 - np.sum(root**2, axis=1) * self.precisions, 0)
            counts = outputs * np.bincount(self._blocks, determined)
            squares = np.bincount(self._blocks, np.sum(slopes**2, axis=1))
            relative = squares * self._common_variances[self._kinds] / self._variances
            totals = np.bincount(self._kinds, relative, 2) + HEARSAY * self._first_variances
            self._common_variances = totals / (np.bincount(self._kinds, counts, 2) + HEARSAY)
            self._variances = (squares + POOLING * self._common_variances[self._kinds]) / (counts + POOLING)
        return self._posterior_root(curvature), float(determined.sum())
