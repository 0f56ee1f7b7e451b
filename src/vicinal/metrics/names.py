"""The registry of metrics: their names and properties, and the way from parameters to a definition."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from vicinal.metrics import boolean, spherical, unfiltered
from vicinal.metrics.base import LARGEST_VALUE, Metric
from vicinal.metrics.linear import Mahalanobis, Weighted, whitener_of
from vicinal.metrics.norms import Chebyshev, Euclidean, Manhattan, Minkowski, SquaredEuclidean
from vicinal.metrics.pairs import padded
from vicinal.metrics.periodic import Periodic
from vicinal.metrics.products import InnerProduct
from vicinal.runtime.arrays import Array

SIMILAR = 0.8  # less alike, and a name is more likely another metric than a slip


@dataclass(frozen=True)
class Entry:
    define: Callable[..., Metric]  # takes the width, a function that gives a typical row, and then the parameters
    aliases: tuple[str, ...] = ()
    power: float | None = None  # of the norm whose ball it has, after a linear map, and unless a parameter p says
    estimates: str | None = None  # what V is, if that can come from the rows: "variances" or "covariance"
    scanned_in_balls: bool = False  # scikit-learn prunes it as if it obeyed the triangle inequality

    @cached_property
    def parameters(self) -> list[str]:
        return list(signature(self.define).parameters)[2:]

    @property
    def depends_on_units(self) -> bool:
        """Whether it adds up gaps in the columns' own units, so that they are best standardised first."""
        return self.power is not None and self.estimates is None

    def example(self) -> Metric:
        """Its definition with default parameters, for asking what it can do."""
        if self.estimates == "covariance":  # whitening would look for BLAS, which is too slow for an import
            return Mahalanobis.of(np.eye(2), np.zeros(2))
        parameters = {"V": np.ones(2)} if self.estimates else {}
        return self.define(2, lambda: np.zeros(2), **parameters)


def _parameter(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match the columns, but has shape {array.shape}")
    if not np.isfinite(array).all() or (array.ndim == 1 and (array < 0).any()):
        raise ValueError(f"{name} must be finite{' and non-negative' * (array.ndim == 1)}")
    return array


def _in_box(norm: Metric, width: int, boxsize: Any) -> Metric:
    if boxsize is None:
        return norm
    sizes = _parameter("boxsize", np.full(width, boxsize) if np.ndim(boxsize) == 0 else boxsize, (width,))
    if sizes.max() > LARGEST_VALUE:
        raise ValueError(f"boxsize must be at most {LARGEST_VALUE:g}")
    return Periodic(norm, padded(np.where(sizes > 0, sizes, np.inf))) if sizes.any() else norm


def _norm(kind: Callable[[], Metric]) -> Callable[..., Metric]:
    return lambda width, centre, boxsize=None: _in_box(kind(), width, boxsize)


def _minkowski(width: int, centre: Callable[[], Array], p: Any = 2, w: Any = None, boxsize: Any = None) -> Metric:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number greater than 0, not {p!r}")
    norm = Minkowski.of(float(p), width)
    if w is None:
        return _in_box(norm, width, boxsize)
    if boxsize is not None:
        raise ValueError("Give minkowski either w or boxsize. For both, scale the columns and the box yourself")
    weights = _parameter("w", w, (width,))
    return Weighted(norm, padded(np.where(weights > 0, weights ** (1 / float(p)), 0)), centre())


def _seuclidean(width: int, centre: Callable[[], Array], V: Any) -> Metric:
    variances = _parameter("V", V, (width,))
    return Weighted(Euclidean(), padded(1 / np.sqrt(np.where(variances > 0, variances, np.inf))), centre())


def _mahalanobis(
    width: int, centre: Callable[[], Array], V: Any = None, VI: Any = None, standardize: bool = False
) -> Metric:
    if V is not None and VI is not None:
        raise ValueError("Give mahalanobis either V or VI, not both")
    name, matrix = ("V", V) if VI is None else ("VI", VI)
    return Mahalanobis.of(
        whitener_of(_parameter(name, np.atleast_2d(matrix), (width, width)), name, standardize), centre()
    )


def _haversine(width: int, centre: Callable[[], Array]) -> Metric:
    if width != 2:
        raise ValueError(f"haversine takes 2 columns, latitude and longitude in radians, not {width}")
    return spherical.Haversine()


def _plain(kind: Any, argument: Callable[[int], float] | None = None) -> Callable[..., Metric]:
    return lambda width, centre: kind(argument(width)) if argument else kind()


METRICS = {
    "euclidean": Entry(_norm(Euclidean), ("l2",), power=2),
    "sqeuclidean": Entry(_norm(SquaredEuclidean), power=2),
    "manhattan": Entry(_norm(Manhattan), ("l1", "cityblock"), power=1),
    "chebyshev": Entry(_norm(Chebyshev), ("infinity",), power=np.inf),
    "minkowski": Entry(_minkowski, ("p",), power=2),
    "seuclidean": Entry(_seuclidean, power=2, estimates="variances"),
    "mahalanobis": Entry(_mahalanobis, power=2, estimates="covariance"),
    "cosine": Entry(_plain(spherical.Cosine, spherical.rounding_for)),
    "correlation": Entry(_plain(spherical.Correlation, spherical.rounding_for), ("pearson",)),
    "inner_product": Entry(_plain(InnerProduct), ("ip", "dot")),
    "bhattacharyya": Entry(_plain(spherical.Bhattacharyya, spherical.rounding_for)),
    "hellinger": Entry(_plain(spherical.Hellinger, spherical.rounding_for)),
    "haversine": Entry(_haversine),
    "canberra": Entry(_plain(unfiltered.Canberra)),
    "braycurtis": Entry(_plain(unfiltered.BrayCurtis), scanned_in_balls=True),
    "nan_euclidean": Entry(_plain(unfiltered.NanEuclidean)),
    "precomputed": Entry(_plain(unfiltered.Precomputed)),
    "hamming": Entry(_plain(unfiltered.Hamming)),
    "matching": Entry(_plain(boolean.Matching, float)),
    "jaccard": Entry(_plain(boolean.Jaccard, float), ("tanimoto",)),
    "dice": Entry(_plain(boolean.Dice, float), scanned_in_balls=True),
    "rogerstanimoto": Entry(_plain(boolean.RogersTanimoto, float), ("sokalmichener",)),
    "russellrao": Entry(_plain(boolean.RussellRao, float), scanned_in_balls=True),
    "sokalsneath": Entry(_plain(boolean.SokalSneath, float)),
    "yule": Entry(_plain(boolean.Yule, float)),
}
ALIASES = {alias: name for name, entry in METRICS.items() for alias in entry.aliases}


def canonical_name(name: Any) -> str:
    known = ALIASES.get(name, name) if isinstance(name, str) else None
    if known in METRICS:
        return known
    close = difflib.get_close_matches(str(name).lower(), [*METRICS, *ALIASES], 1, SIMILAR)
    advice = f"Did you mean {close[0]!r}?" if close else f"Use a function of two rows, or one of: {', '.join(METRICS)}"
    raise ValueError(f"Unknown metric {name!r}. {advice}")


def entry_for(metric: Any) -> Entry | None:
    """None for a function, or for a name that is unknown."""
    return METRICS.get(ALIASES.get(metric, metric)) if isinstance(metric, str) else None


def needs_estimate(metric: Any, parameters: dict[str, Any]) -> bool:
    entry = entry_for(metric)
    return bool(entry and entry.estimates) and all(parameters.get(name) is None for name in ("V", "VI"))


def define(name: str, parameters: dict[str, Any], width: int, centre: Callable[[], Array]) -> Metric:
    entry = METRICS[name]
    for parameter in parameters:
        if parameter not in entry.parameters:
            taken = ", ".join(entry.parameters) or "none"
            raise ValueError(f"The metric {name!r} has no parameter {parameter!r}: it takes {taken}")
    return entry.define(width, centre, **parameters)
