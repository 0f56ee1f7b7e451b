"""A metric's parameters, and estimating those that are left out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vicinal.index.validation import exact_values, is_sparse
from vicinal.metrics.base import Metric
from vicinal.metrics.moments import Moments, estimated_parameters
from vicinal.metrics.names import METRICS, needs_estimate
from vicinal.runtime.threads import single_threaded_blas, split

MetricLike = str | Callable[..., float]
Parameters = dict[str, Any]
MOMENT_VALUES = 2**20  # in one block of an estimate


def moments_of(metric: str, table: Any, name: str, numbers: range) -> list[Moments]:
    """What an estimated metric needs to know of some rows."""
    is_matrix = METRICS[metric].estimates == "covariance"
    blocks = split(table.shape[0], max(1024, MOMENT_VALUES // table.shape[1]), 1)
    parts = (Moments.of(exact_values(table[block], Metric(), name, numbers[block]), is_matrix) for block in blocks)
    with single_threaded_blas():
        return [sum(parts, next(parts))] if blocks else []


def check_parameters(parameters: Any) -> None:
    if not isinstance(parameters, Mapping | None):
        raise ValueError(f"metric_params must be a dict or None, not {parameters!r}")


def complete_parameters(metric: MetricLike, parameters: Parameters | None, table: Any, name: str = "X") -> Parameters:
    """A copy of a metric's parameters, with V estimated from the table if it is needed and absent."""
    check_parameters(parameters)
    parameters = {
        key: np.array(value) if isinstance(value, np.ndarray | list) and not callable(metric) else value
        for key, value in (parameters or {}).items()
    }
    if needs_estimate(metric, parameters) and table.shape[0] and not is_sparse(table):
        return parameters | estimated_parameters(moments_of(str(metric), table, name, range(table.shape[0])))
    return parameters
