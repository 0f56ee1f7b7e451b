"""The scan's filters, one for each space that has one."""

from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.norms import Chebyshev, Euclidean, Manhattan
from vicinal.metrics.products import InnerProduct
from vicinal.metrics.unfiltered import NanEuclidean
from vicinal.search.scan.filters.base import Filter
from vicinal.search.scan.filters.bits import BitCounts
from vicinal.search.scan.filters.differences import BytePeaks, ByteSums
from vicinal.search.scan.filters.missing import KnownSquares
from vicinal.search.scan.filters.products import ByteProducts, InnerProducts

_FILTERS: dict[type, type[Filter]] = {
    Euclidean: ByteProducts,
    InnerProduct: InnerProducts,
    Manhattan: ByteSums,
    Chebyshev: BytePeaks,
    Boolean: BitCounts,
    NanEuclidean: KnownSquares,
}


def filter_for(space: Metric) -> type[Filter] | None:
    return next((kind for served, kind in _FILTERS.items() if isinstance(space, served)), None)
