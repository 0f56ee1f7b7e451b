"""The smoothing kernels, as probability distributions in the space of a metric."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.integrate import cumulative_trapezoid, quad
from scipy.special import gammaln, xlogy

from vicinal.estimators.options import check_choice
from vicinal.index import Index
from vicinal.index.kernel_sums import KernelSums
from vicinal.index.volumes import Ball, check_has_volume, random_directions
from vicinal.metrics.spherical import Haversine
from vicinal.runtime.arrays import Array
from vicinal.search.kernel_sums import KERNEL_NAMES, Profile

BANDWIDTHS = 1e-300, 1e300
GRID = 2**16  # radii at which the distribution of samples is tabulated


def _log_cosine_mass(exponent: float) -> float:
    """The integral of Taylor's series about the edge, term by term."""
    powers = np.arange(1, 30, 2)
    terms = np.exp(powers * math.log(math.pi / 2) + gammaln(exponent + 1) - gammaln(exponent + 1 + powers))
    return math.log(terms[::2].sum() - terms[1::2].sum())


@dataclass(frozen=True)
class Shape:
    """A kernel at bandwidth 1, where the volume within a radius u is u^exponent."""

    log_height: Any  # of u, inside its reach
    log_mass: Any  # of the exponent: the kernel's integral
    reach: Any = lambda exponent: 1.0  # beyond which less than 1e-17 of that lies
    is_bounded: bool = True


SHAPES = {
    "gaussian": Shape(
        lambda u: -u * u / 2, lambda e: e / 2 * math.log(2) + gammaln(e / 2 + 1), lambda e: math.sqrt(e) + 9, False
    ),
    "exponential": Shape(lambda u: -u, lambda e: gammaln(e + 1), lambda e: e + 9 * math.sqrt(e) + 40, False),
    "tophat": Shape(np.zeros_like, lambda e: 0.0),
    "epanechnikov": Shape(lambda u: np.log1p(-u * u), lambda e: -math.log(e / 2 + 1)),
    "linear": Shape(lambda u: np.log1p(-u), lambda e: -math.log(e + 1)),
    "cosine": Shape(lambda u: np.log(np.cos(u * math.pi / 2)), _log_cosine_mass),
}


def profile_of(kernel: str, bandwidth: Any) -> Profile:
    if not isinstance(bandwidth, Real) or not BANDWIDTHS[0] <= float(bandwidth) <= BANDWIDTHS[1]:
        raise ValueError(f"The bandwidth must be a positive number, from 1e-300 to 1e300, not {bandwidth!r}")
    return Profile(KERNEL_NAMES.index(kernel), float(bandwidth))


def _at_quantiles(points: Array, log_densities: Array, quantiles: Array) -> Array:
    cumulative = cumulative_trapezoid(np.exp(log_densities - log_densities.max()), points, initial=0)
    return np.asarray(np.interp(quantiles * cumulative[-1], cumulative, points))


class Kernel:
    """A kernel among the rows of an index whose metric is a norm."""

    def __init__(self, name: str, index: Index) -> None:
        self.name = name
        self.shape = SHAPES[name]
        self._index = index
        self._ball = self._ball_of(index)
        if not self._ball.exponent:
            raise ValueError(f"The metric {index.metric!r} sees no direction in these rows, so it gives no density")
        self._power = 2 if index.metric == "sqeuclidean" else 1  # of a length, that the distance is
        self.dimensions = self._ball.exponent * self._power

    @staticmethod
    def among(name: str, index: Index) -> Kernel:
        check_choice("kernel", name, KERNEL_NAMES)
        check_has_volume(index.metric, "haversine")
        return _SphericalKernel(name, index) if index.metric == "haversine" else Kernel(name, index)

    def _ball_of(self, index: Index) -> Ball:
        return Ball.of(str(index.metric), index.metric_params, index.shape[1])

    def log_mass(self, bandwidth: float) -> float:
        """Of the kernel's integral, where its height at the centre is 1."""
        return float(self._ball.log_volumes(np.array(bandwidth)) + self.shape.log_mass(self._ball.exponent))

    def log_sums(self, sums: KernelSums, bandwidth: float, log_atol: float = -np.inf, rtol: float = 0) -> Array:
        """Of Σ weight × the density of the kernel around each row."""
        profile = profile_of(self.name, bandwidth)
        log_mass = self.log_mass(profile.bandwidth)
        return sums.logarithms(profile, log_atol + log_mass, float(rtol)) - log_mass

    def spread(self) -> float:
        """The root mean square of the distance from its centre, at bandwidth 1."""
        exponent = self._ball.exponent
        ratio = math.exp(self.shape.log_mass(exponent + 2) - self.shape.log_mass(exponent))
        return math.sqrt(ratio * exponent / (exponent + 2))

    def narrowed(self, spread: float, factor: float) -> float:
        """The bandwidth at which the kernel is `factor` times as long as rows of some spread."""
        return float(spread * factor**self._power / self.spread())

    def centre(self, rows: Array, weights: Array | None) -> Array:
        return np.asarray(rows[0] + np.average(rows - rows[0], axis=0, weights=weights))

    def scatter(self, rows: Array, bandwidth: float, random: np.random.RandomState) -> Array:
        """Draw one point from the kernel around each row."""
        index = self._index
        count, width = rows.shape
        directions, quantiles = random_directions(str(index.metric), index.metric_params, width, count, random)
        lengths = np.linspace(0, self.shape.reach(self._ball.exponent) ** (1 / self._power), GRID)
        with np.errstate(divide="ignore"):
            log_densities = self.shape.log_height(lengths**self._power) + xlogy(self.dimensions - 1, lengths)
        lengths = _at_quantiles(lengths, log_densities, quantiles) * bandwidth ** (1 / self._power)
        return np.asarray(rows + directions * lengths[:, None])


class _SphericalKernel(Kernel):
    """Its density is for each steradian. The circle at distance r is 2π·sin r long, and the last is at π."""

    def _ball_of(self, index: Index) -> Ball:
        return Ball(math.log(math.pi), 2)  # while it is small

    def _reach(self, bandwidth: float) -> float:
        return float(min(self.shape.reach(2) * bandwidth, math.pi))

    def log_mass(self, bandwidth: float) -> float:
        reach = self._reach(bandwidth)

        def ring(share: float) -> float:
            distance = share * reach
            return math.exp(self.shape.log_height(distance / bandwidth)) * math.sin(distance) / reach

        return math.log(2 * math.pi * quad(ring, 0, 1, epsabs=0, epsrel=1e-13)[0]) + 2 * math.log(reach)

    def centre(self, rows: Array, weights: Array | None) -> Array:
        return _on_globe(np.average(Haversine().embed(rows)[0], axis=0, weights=weights))

    def scatter(self, rows: Array, bandwidth: float, random: np.random.RandomState) -> Array:
        points = Haversine().embed(rows)[0]
        headings = random.standard_normal(points.shape)
        headings -= points * np.vecdot(points, headings)[:, None]
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        angles = np.linspace(0, self._reach(bandwidth), GRID)
        with np.errstate(divide="ignore"):
            log_densities = self.shape.log_height(angles / bandwidth) + np.log(np.sin(angles))
        angles = _at_quantiles(angles, log_densities, random.uniform(size=len(rows)))[:, None]
        return _on_globe(points * np.cos(angles) + headings * np.sin(angles))


def _on_globe(points: Array) -> Array:
    """The latitude and longitude of directions in space."""
    x, y, z = points.T
    return np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=-1)


def log_tolerance(atol: Any, rtol: Any) -> float:
    """Checks both, and gives the logarithm of `atol`."""
    for name, value in ("atol", atol), ("rtol", rtol):
        if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
            raise ValueError(f"{name} must be zero or positive, not {value!r}")
    return math.log(atol) if atol else -np.inf
