"""The volume of a metric's ball."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from vicinal.index.parameters import Parameters
from vicinal.metrics.linear import whitener_of
from vicinal.metrics.names import METRICS, canonical_name
from vicinal.runtime.arrays import Array

POWERS = {name: entry.power for name, entry in METRICS.items() if entry.power}


def check_has_volume(metric: Any) -> None:
    if callable(metric) or canonical_name(metric) not in POWERS:
        raise ValueError(
            f"The metric {metric!r} has no ball volume, so it gives no density. Use one of: {', '.join(POWERS)}"
        )


def _stretches(name: str, parameters: Parameters, width: int, p: float) -> Array:
    """Factors whose product is how much the metric magnifies volumes: one for each direction that it sees."""
    if name == "mahalanobis":
        given = "V" if parameters.get("VI") is None else "VI"
        columns = whitener_of(np.atleast_2d(np.asarray(parameters[given], np.float64)), given).T
        # Largest first, or QR would lose the columns in small units.
        columns = columns[np.argsort(-np.abs(columns).max(axis=1, initial=0))]
        return np.abs(np.diag(np.linalg.qr(columns, "r")))
    if name == "seuclidean":
        variances = np.asarray(parameters["V"], np.float64)
        return variances[variances > 0] ** -0.5
    weights = np.ones(width) if parameters.get("w") is None else np.asarray(parameters["w"], np.float64)
    return weights[weights > 0] ** (1 / p)


@dataclass(frozen=True)
class Ball:
    """A ball of radius r has the volume exp(log_unit_volume) · r^exponent, in the directions that the metric sees."""

    log_unit_volume: float
    exponent: float

    @staticmethod
    def of(metric: str, parameters: Parameters, width: int) -> "Ball":
        if np.any(parameters.get("boxsize")):
            raise ValueError("A ball's volume is not known in a periodic box, so boxsize gives no density")
        name = canonical_name(metric)
        p = float(parameters.get("p", POWERS[name]))
        stretches = _stretches(name, parameters, width, p)
        dimensions = len(stretches)
        unit = dimensions * (np.log(2) + gammaln(1 + 1 / p)) - gammaln(1 + dimensions / p)
        return Ball(float(unit - np.log(stretches).sum()), dimensions / (2 if name == "sqeuclidean" else 1))

    def log_volumes(self, radii: Array) -> Array:
        return self.log_unit_volume + self.exponent * np.log(radii)
