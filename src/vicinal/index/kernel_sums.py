"""From a job to the logarithm of each query's kernel sum, however small that is.

The nearest row is found first. No term exceeds what that row's would be at the largest weight, which sets the scale.
"""

import math
from dataclasses import replace

import numpy as np

from vicinal.index import answers
from vicinal.runtime.arrays import Array
from vicinal.search.base import Job
from vicinal.search.collectors import NO_WEIGHTS
from vicinal.search.kernel_sums import EXPONENTIAL, GAUSSIAN, TOPHAT, FixedPoint, KernelSum, Profile

NEGLIGIBLE = 1e-11  # the share of a sum that may be lost to rows that are left out, and as much again to fixed point
LIGHTEST = 1e-280  # weight, relative to the heaviest. Lighter rows count as absent
LARGEST_RTOL = 0.5


class KernelSums:
    """The queries of a job, ready for any kernel and bandwidth."""

    def __init__(self, job: Job, weights: Array | None) -> None:
        self._job = job
        self._fixed = FixedPoint.for_terms(job.source.size)
        self._weights = NO_WEIGHTS
        self._total_weight = float(job.source.size)
        self._log_heaviest = 0.0
        if weights is not None:
            if len(weights) != job.source.issued:
                raise ValueError(f"There are {len(weights)} weights for {job.source.issued} row numbers")
            self._log_heaviest = math.log(weights.max())
            relative = weights / weights.max()
            self._weights = np.where(relative >= LIGHTEST, relative, 0)
            self._total_weight = float(self._weights.sum())
        selector = job.selector if self._weights.all() else job.selector.only(self._weights > 0)
        distances, rows = answers.nearest(replace(job, selector=selector), 1)
        self.nearest = distances[:, 0]
        self._nearest_weights = np.ones(job.count) if weights is None else self._weights[rows[:, 0]]

    def logarithms(self, profile: Profile, log_atol: float = -np.inf, rtol: float = 0) -> Array:
        """Of Σ weight × kernel, for a kernel that is 1 at distance 0. The sum is right to atol + rtol × itself."""
        decays, shifts = _scales(profile, self.nearest)
        log_sums = np.full(self._job.count, -np.inf)
        log_atol -= self._log_heaviest
        rounding = self._job.source.size * self._fixed.step**2
        pending = np.flatnonzero(decays < np.inf)
        least_terms = np.log(self._nearest_weights / 2) - shifts
        while len(pending):
            log_units = -decays[pending] - shifts[pending]
            atols = np.exp(np.minimum(log_atol - log_units, 700))
            least_sums = np.exp(least_terms[pending] + shifts[pending])
            sums = self._sums(pending, profile, shifts[pending], NEGLIGIBLE * least_sums + atols / 2, log_atol, rtol)
            with np.errstate(divide="ignore"):
                log_sums[pending] = np.log(sums) + log_units
            # Where the near rows are light, a sum can be too small for the fixed point. It then sets a finer scale.
            is_coarse = (sums < min(rounding / NEGLIGIBLE, 1 / 16)) & (atols < 4 * rounding)
            pending = pending[is_coarse]
            shifts[pending] -= np.log(8 * (sums[is_coarse] + 4 * rounding))
        return np.maximum(log_sums, least_terms - decays) + self._log_heaviest  # even `atol` leaves no sum at 0

    def _sums(
        self, queries: Array, profile: Profile, shifts: Array, errors: Array, log_atol: float, rtol: float
    ) -> Array:
        """In units of each query's scale, as are the `errors` that they may have."""
        rounds_to_zero = self._fixed.step**2 / 2
        allowances = np.maximum(errors / self._total_weight, rounds_to_zero)
        collector = KernelSum(
            profile=profile,
            fixed=self._fixed,
            scales=np.column_stack([self.nearest[queries], shifts, allowances]),
            totals=np.empty((len(queries), 2), np.int64),
            weights=self._weights,
            total_weight=self._total_weight,
            rtol=min(rtol, LARGEST_RTOL) / 4,
            is_approximate=bool(rtol > 0 or log_atol > -np.inf),
        )
        self._job.some(slice(0, len(queries)) if len(queries) == self._job.count else queries).fill(collector)
        return self._fixed.values(collector.totals)


def _scales(profile: Profile, nearest: Array) -> tuple[Array, Array]:
    """How far the kernel has decayed at the nearest rows, and shifts that bring their heights to between ½ and 1."""
    zeros = np.zeros(len(nearest))
    with np.errstate(over="ignore"):
        if profile.kind == GAUSSIAN:
            return np.square(nearest / profile.bandwidth) / 2, zeros
        if profile.kind == EXPONENTIAL:
            return nearest / profile.bandwidth, zeros
    is_inside = nearest < profile.bandwidth
    to_edge = np.where(is_inside, profile.bandwidth - nearest, profile.bandwidth) / profile.bandwidth
    return np.where(is_inside, 0, np.inf), zeros if profile.kind == TOPHAT else -np.log(2 * to_edge)
