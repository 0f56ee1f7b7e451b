"""From a metric's name and parameters to its definition."""

import difflib
from collections.abc import Callable
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from vicinal.metrics import boolean, spherical, unfiltered
from vicinal.metrics.base import Metric
from vicinal.metrics.linear import Mahalanobis, Weighted, whitener_of
from vicinal.metrics.norms import Chebyshev, Euclidean, Manhattan, Minkowski, SquaredEuclidean
from vicinal.metrics.pairs import padded
from vicinal.runtime.arrays import Array

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
    "tanimoto": "jaccard",
    "pearson": "correlation",
}
ESTIMATED = {"seuclidean": False, "mahalanobis": True}  # whether the estimate of V is a full matrix


def _parameter(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match the columns, but has shape {array.shape}")
    if not np.isfinite(array).all() or (array.ndim == 1 and (array < 0).any()):
        raise ValueError(f"{name} must be finite{' and non-negative' * (array.ndim == 1)}")
    return array


def _minkowski(width: int, centre: Callable[[], Array], p: Any = 2, w: Any = None) -> Metric:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number greater than 0, not {p!r}")
    norm = Minkowski.of(float(p), width)
    if w is None:
        return norm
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


# Each takes the width, a function that gives a typical row, and then its parameters.
METRICS: dict[str, Callable[..., Metric]] = {
    "euclidean": _plain(Euclidean),
    "sqeuclidean": _plain(SquaredEuclidean),
    "manhattan": _plain(Manhattan),
    "chebyshev": _plain(Chebyshev),
    "minkowski": _minkowski,
    "seuclidean": _seuclidean,
    "mahalanobis": _mahalanobis,
    "cosine": _plain(spherical.Cosine, spherical.rounding_for),
    "correlation": _plain(spherical.Correlation, spherical.rounding_for),
    "bhattacharyya": _plain(spherical.Bhattacharyya, spherical.rounding_for),
    "hellinger": _plain(spherical.Hellinger, spherical.rounding_for),
    "haversine": _haversine,
    "canberra": _plain(unfiltered.Canberra),
    "braycurtis": _plain(unfiltered.BrayCurtis),
    "nan_euclidean": _plain(unfiltered.NanEuclidean),
    "precomputed": _plain(unfiltered.Precomputed),
    "hamming": _plain(unfiltered.Hamming),
    "matching": _plain(boolean.Matching, float),
    "jaccard": _plain(boolean.Jaccard, float),
    "dice": _plain(boolean.Dice, float),
    "rogerstanimoto": _plain(boolean.RogersTanimoto, float),
    "russellrao": _plain(boolean.RussellRao, float),
    "sokalsneath": _plain(boolean.SokalSneath, float),
    "yule": _plain(boolean.Yule, float),
}
_PARAMETERS = {name: list(signature(make).parameters)[2:] for name, make in METRICS.items()}


def canonical_name(name: Any) -> str:
    known = ALIASES.get(name, name) if isinstance(name, str) else None
    if known in METRICS:
        return known
    close = difflib.get_close_matches(str(name).lower(), [*METRICS, *ALIASES], 1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Use a function of two rows, or one of: {', '.join(METRICS)}"
    raise ValueError(f"Unknown metric {name!r}. {advice}")


def needs_estimate(metric: Any, parameters: dict[str, Any]) -> bool:
    return isinstance(metric, str) and metric in ESTIMATED and all(parameters.get(name) is None for name in ("V", "VI"))


def define(name: str, parameters: dict[str, Any], width: int, centre: Callable[[], Array]) -> Metric:
    for parameter in parameters:
        if parameter not in _PARAMETERS[name]:
            raise ValueError(
                f"The metric {name!r} has no parameter {parameter!r}: it takes {', '.join(_PARAMETERS[name]) or 'none'}"
            )
    return METRICS[name](width, centre, **parameters)
