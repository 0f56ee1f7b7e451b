"""Declaring and checking an estimator's options."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, validate_data

from vicinal.index.validation import refuse_rounded_integers, unwrapped
from vicinal.metrics.names import entry_for
from vicinal.runtime.arrays import Array

SHARED_PARAMETERS = """algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes only the speed.
    leaf_size : int, default=30
        Changes only the speed.
    metric : str or callable, default="minkowski"
        One of the names in docs/metrics.md, or a function of two rows.
    p : float, default=2
        The Minkowski metric's power.
    metric_params : dict, optional
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.
    device : str, default="cpu"
        As for `Index`."""


def documented(**parts: str) -> Any:
    """Fill `{shared}` and other named parts into a class's docstring."""

    def fill(estimator: type) -> type:
        for name, text in {"shared": SHARED_PARAMETERS, **parts}.items():
            estimator.__doc__ = (estimator.__doc__ or "").replace(f"{{{name}}}", text)
        return estimator

    return fill


def keep_arguments(arguments: dict[str, Any]) -> None:
    """Given a constructor's `locals()`, store its arguments under their names, as scikit-learn expects."""
    vars(arguments["self"]).update({name: value for name, value in arguments.items() if name != "self"})


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def validated(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    given = unwrapped(X, "X")
    checked = validate_data(estimator, given, unwrapped(y, "y"), **options)
    refuse_rounded_integers(given, checked[0] if isinstance(checked, tuple) else checked, "X")
    return checked


def checked_sample_weight(sample_weight: ArrayLike | None, count: int, may_be_negative: bool = False) -> Array | None:
    if sample_weight is None:
        return None
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, dtype=np.float64, ensure_2d=False, copy=True, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), not {weights.shape}")
    if weights.min() < 0 and not may_be_negative:
        raise ValueError(f"sample_weight must not be negative, but holds {weights.min()}")
    if not weights.any():
        raise ValueError("sample_weight must contain at least one non-zero weight")
    return np.asarray(weights)


def require_true_distance(metric: Any, estimator: Any) -> None:
    entry = entry_for(metric)
    if entry is not None and entry.example().can_be_negative:
        raise ValueError(
            f"{type(estimator).__name__} needs a true distance here, and {metric!r} is none: it can be negative, and a "
            "row need not be its own nearest. Use cosine, or NearestNeighbors, or uniform weights"
        )
