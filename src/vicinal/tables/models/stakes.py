"""The `Stakes` of a decision: how common each class will be, and what each mistake costs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vicinal.bayes.decision import checked_priors
from vicinal.estimators.options import check_choice
from vicinal.runtime.arrays import Array
from vicinal.tables.features.training import Training
from vicinal.tables.reading.names import name_key

Priors = Mapping[Any, float] | str | None
Costs = Mapping[tuple[Any, Any], float] | None


@dataclass(frozen=True)
class Stakes:
    """None stands for the table's own shares, and for mistakes that all cost 1."""

    priors: Array | None = None
    costs: Array | None = None

    def row_weights(self, y: Array) -> Array | None:
        """The weights under which these rows have the priors' shares."""
        return None if self.priors is None else self.priors[y] * len(y) / np.bincount(y)[y]


def _class_position(name: Any, classes: list[str]) -> int:
    """Whatever its letter case; and 1 or 1.0 also name the class "01"."""
    spellings = pl.Series([*classes, str(name)])
    for *keys, key in list(map(name_key, spellings)), spellings.cast(pl.Float64, strict=False):
        if key is not None and key in keys:
            return keys.index(key)
    raise ValueError(f"There is no class {name!r}, only {', '.join(map(repr, classes[:20]))}")


def _prior_list(priors: Mapping[Any, float] | str, classes: list[str]) -> Array:
    if isinstance(priors, str):
        check_choice("priors", priors, ("equal",))
        return np.full(len(classes), 1 / len(classes))
    given = {_class_position(name, classes): float(prior) for name, prior in priors.items()}
    absent = [name for position, name in enumerate(classes) if position not in given]
    if absent:
        raise ValueError(f"Each class needs a prior, but {absent[0]!r} has none")
    if 0 in given.values():
        raise ValueError("A prior must be above 0. To rule a class out, remove its rows")
    return checked_priors([given[position] for position in range(len(classes))], np.ones(len(classes)))


def _cost_matrix(costs: Mapping[tuple[Any, Any], float], classes: list[str]) -> Array:
    matrix = 1 - np.eye(len(classes))
    for (true, predicted), cost in costs.items():
        if not 0 <= cost < np.inf:
            raise ValueError(f"A cost must be zero or positive, and finite, not {cost!r}")
        matrix[_class_position(true, classes), _class_position(predicted, classes)] = cost
    return matrix


def read_stakes(training: Training, priors: Priors, costs: Costs) -> Stakes:
    if not (priors or costs):
        return Stakes()
    if training.classes is None:
        raise ValueError(f"Priors and costs need classes, but {training.target!r} is numeric")
    return Stakes(
        priors=_prior_list(priors, training.classes) if priors else None,
        costs=_cost_matrix(costs, training.classes) if costs else None,
    )
