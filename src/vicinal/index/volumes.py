"""The ball of a metric that is a norm after a linear map: its volume, and random points on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaln

from vicinal.index.parameters import Parameters
from vicinal.metrics.linear import whitener_of
from vicinal.metrics.names import METRICS, canonical_name
from vicinal.runtime.arrays import Array

POWERS = {name: entry.power for name, entry in METRICS.items() if entry.power}


def check_has_volume(metric: Any, *others: str) -> None:
    """`others` are metrics whose volumes the caller knows."""
    names = [*POWERS, *others]
    if not isinstance(metric, str) or canonical_name(metric) not in names:
        raise ValueError(
            f"The metric {metric!r} has no ball volume, so it gives no density. Use one of: {', '.join(names)}"
        )


def _power(name: str, parameters: Parameters) -> float:
    return float(parameters.get("p", POWERS[name]))


def _matrix(parameters: Parameters) -> tuple[Array, str]:
    given = "V" if parameters.get("VI") is None else "VI"
    return np.atleast_2d(np.asarray(parameters[given], np.float64)), given


def _whitener(parameters: Parameters) -> Array:
    return whitener_of(*_matrix(parameters), parameters.get("standardize", False))


def _column_scales(name: str, parameters: Parameters, width: int) -> Array:
    """0 for a column that the metric ignores."""
    if name == "seuclidean":
        variances = np.asarray(parameters["V"], np.float64)
        return np.where(variances > 0, variances, np.inf) ** -0.5
    weights = np.ones(width) if parameters.get("w") is None else np.asarray(parameters["w"], np.float64)
    return np.where(weights > 0, weights ** (1 / _power(name, parameters)), 0)


def _stretches(name: str, parameters: Parameters, width: int) -> Array:
    """Factors whose product is how much the metric magnifies volumes: one for each direction that it sees."""
    if name == "mahalanobis":
        columns = _whitener(parameters).T
        # Largest first, or QR would lose the columns in small units.
        columns = columns[np.argsort(-np.abs(columns).max(axis=1, initial=0))]
        return np.abs(np.diag(np.linalg.qr(columns, "r")))
    scales = _column_scales(name, parameters, width)
    return scales[scales > 0]


@dataclass(frozen=True)
class Ball:
    """A ball of radius r has the volume exp(log_unit_volume) · r^exponent, in the directions that the metric sees."""

    log_unit_volume: float
    exponent: float

    @staticmethod
    def of(metric: str, parameters: Parameters, width: int) -> Ball:
        if np.any(parameters.get("boxsize")):
            raise ValueError("A ball's volume is not known in a periodic box, so boxsize gives no density")
        name = canonical_name(metric)
        p = _power(name, parameters)
        stretches = _stretches(name, parameters, width)
        dimensions = len(stretches)
        unit = dimensions * (np.log(2) + gammaln(1 + 1 / p)) - gammaln(1 + dimensions / p)
        return Ball(float(unit - np.log(stretches).sum()), dimensions / (2 if name == "sqeuclidean" else 1))

    def log_volumes(self, radii: Array) -> Array:
        return self.log_unit_volume + self.exponent * np.log(radii)


def _in_plain_ball(p: float, shape: tuple[int, int], random: np.random.RandomState) -> tuple[Array, Array]:
    """Independent values of density exp(−|x|^p) point as a ball's points do, whatever their length.

    Barthe, Guédon, Mendelson and Naor, "A Probabilistic Approach to the Geometry of the l_p^n-Ball" (2005).
    """
    if p == 2:
        values = random.standard_normal(shape) / np.sqrt(2)
    else:
        values = random.uniform(-1, 1, shape) * random.gamma(1 + 1 / p, size=shape) ** (1 / p)
    largest = np.abs(values).max(axis=1, keepdims=True)
    lengths = largest[:, 0] * np.linalg.norm(values / largest, p, axis=1)
    quantiles = gammainc(shape[1] / p, lengths**p) if p == 2 else random.uniform(size=shape[0])
    return values / lengths[:, None], quantiles


def random_directions(
    metric: str, parameters: Parameters, width: int, count: int, random: np.random.RandomState
) -> tuple[Array, Array]:
    """Offsets at distance 1, towards points drawn evenly from the ball, and a uniform random number for each."""
    name = canonical_name(metric)
    if name == "mahalanobis":
        whitener = _whitener(parameters)
        directions, quantiles = _in_plain_ball(2, (count, len(whitener)), random)
        return directions @ _unwhitener(whitener, *_matrix(parameters)).T, quantiles
    scales = _column_scales(name, parameters, width)
    is_seen = scales > 0
    directions, quantiles = _in_plain_ball(_power(name, parameters), (count, int(is_seen.sum())), random)
    offsets = np.zeros((count, width))
    offsets[:, is_seen] = directions / scales[is_seen]
    return offsets, quantiles


def _unwhitener(whitener: Array, matrix: Array, given: str) -> Array:
    """A right inverse, which is as accurate in any units."""
    if given == "V":
        return np.asarray(matrix @ whitener.T)
    gains = np.linalg.norm(whitener, axis=0)
    gains[gains == 0] = 1
    return np.asarray(np.linalg.pinv(whitener / gains) / gains[:, None])
