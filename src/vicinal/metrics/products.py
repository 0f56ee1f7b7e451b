"""The inner product, negated so that the largest comes first. It is no true distance."""

from vicinal.metrics.base import Metric
from vicinal.metrics.pairs import Dot, Pair
from vicinal.runtime.jit import record
from vicinal.runtime.vectors import Vector


@record
class InnerProduct(Metric):
    is_one_sum = is_symmetric = can_be_negative = True

    def reduced_distance(self, pair: Pair) -> Vector:
        return 0.0 - pair.total(Dot())  # which is never −0
