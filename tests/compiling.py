"""Compiles the scan's filters for an instruction tier without running them, which the processor may be unable to."""

import numba
import numpy as np

from vicinal.metrics.boolean import Jaccard
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.target import TIER
from vicinal.search.scan.cells import QueryCodes
from vicinal.search.scan.filters.base import score
from vicinal.search.scan.filters.bits import BitCounts
from vicinal.search.scan.filters.differences import BytePeaks, ByteSums
from vicinal.search.scan.filters.products import ByteProducts


@kernel
def _score_a_tile(filter, codes, queries, keys):
    score(filter, 1, codes.codes(0), 0, 64, codes.codes(0), pointer(queries, 0), pointer(keys, 0))


def compile_the_filters():
    for filter in ByteProducts(1.0, 127, 256.0), ByteSums(1.0), BytePeaks(1.0), BitCounts(Jaccard(8.0)):
        arguments = filter, QueryCodes.empty(1, 1), np.zeros(1, np.int64), np.zeros(1, np.float32)
        _score_a_tile.compile(tuple(map(numba.typeof, arguments)))
    return TIER.name
