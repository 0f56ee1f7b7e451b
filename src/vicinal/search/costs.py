"""What things cost, in rough nanoseconds on one core.

Work is counted and weighted by these, never timed, so the same calls always lead to the same choices. They decide only
speed. They were measured on AMD Zen 5, held to each instruction set; those for Arm and the portable path are guesses.
"""

import math
from typing import NamedTuple

from vicinal.metrics.base import Metric
from vicinal.runtime.target import INSTRUCTIONS


class Rates(NamedTuple):
    filter_word: float  # four bytes of a row against a query's, in the scan's filter
    filter_key: float  # from their sum to a key, and looking at it
    float64: float  # all vector arithmetic in float64, relative to AVX-512
    float32: float  # and multiply-adds in float32
    coarseness: float = 1  # of the filter's bytes, by how many rows they leave to measure


RATES = {
    "AVX-512 VNNI": Rates(0.008, 0.048, 1, 1),
    "AVX-512": Rates(0.02, 0.048, 1, 1, 4),
    "AVX-VNNI": Rates(0.018, 0.1, 1.5, 2),
    "AVX2": Rates(0.034, 0.1, 1.5, 2, 4),
    "NEON dot product": Rates(0.04, 0.25, 2.5, 4),
    "portable": Rates(0.25, 0.25, 3, 6),
}[INSTRUCTIONS]

FILTER_WORD = RATES.filter_word
FILTER_KEY = RATES.filter_key
SEGMENT_VISIT = 8.0  # by one query
CELL_VISIT = 30.0  # by one query, which is encoded for it: and one more for each word
CENTRE_WORD = 0.125 * RATES.float64  # measuring from a centre to a query
KEPT_NEIGHBOUR = 25.0  # sorting and writing it
LATE_ROW = 30.0  # noting a pair, and handing it to a row that has been searched already
PYTHON_CALL = 2000.0  # of a metric function
SHARD_CALL = 30_000.0  # searching one more shard, and merging its answer
SHARD_QUERY = 400.0  # the same for each query
DIRECT_CALL = 10_000.0  # beyond what a call on a tree takes
DIRECT_QUERY = 150.0
SCREEN_CALL = 15_000.0
LONE_ROW = 30.0  # handing one row to a collector
MASK_ROW = 0.2  # listing the rows that a mask keeps
SPARSE_ENTRY = 2.0  # adding one product to a row's sum
SPARSE_ROW = 0.125  # looking at that sum
SPARSE_QUERY = 1000.0
DEVICE_QUERY = 3000.0  # the host's part of a search on a GPU
MEMORY_BYTE = 0.05  # streaming from main memory


def row_pair(metric: Metric, width: int) -> float:
    """Measuring one row on its own."""
    return metric.effort * (4 + 0.06 * RATES.float64 * width)


def block_pair(metric: Metric, width: int) -> float:
    """Measuring one row of a block, for one of many queries."""
    return metric.effort * (0.4 + 0.035 * RATES.float64 * width)


def turning(width: int) -> float:
    """Moving one row into a block."""
    return 1 + 0.4 * width


def tree_block(width: int) -> float:
    """Bounding 16 nodes, or measuring a leaf's 16 rows."""
    return (5 + 1.8 * width) * RATES.float64**0.5


def tree_blocks(rows: int, dimension: float) -> float:
    """How many blocks a query looks at, for data of some intrinsic dimension."""
    return min(rows / 16, 4 + 1.5 ** min(dimension, 60))


def tree_build(rows: int, width: int) -> float:
    return 30_000 + rows * rows.bit_length() * (2 + width / 8)


def scan_row(words: float) -> float:
    """The filter's work on one row for one query."""
    return FILTER_WORD * words + FILTER_KEY


def scan_overhead(width: int) -> float:
    """What the scan spends on a query besides filtering, beyond what a tree does."""
    return 800 + 20 * width


def scan_query(rows: int, width: int) -> float:
    """Beyond what a direct search spends on the neighbours themselves. Bytes grow coarse for thousands of columns."""
    return 300 + 3 * width + RATES.coarseness * width**2 / 2000 + rows * scan_row(width / 4)


def scan_build(rows: int, width: int) -> float:
    return 300_000 + rows * (40 + 1.0 * RATES.float64 * width)


def scan_survivor(width: int) -> float:
    """Shortlisting, fetching and measuring the rows that it takes to find one neighbour."""
    return 100 + width / 4


def fetching(row_bytes: int) -> float:
    """One row from anywhere in main memory, with others on their way."""
    return 5 + MEMORY_BYTE * row_bytes


def unscreened(metric: Metric, rows: int, width: int, queries: int) -> float:
    """Measuring every row: one by one, or in tiles."""
    for_each_row = min(queries * row_pair(metric, width), turning(width) + queries * block_pair(metric, width))
    return rows * for_each_row + queries * DIRECT_QUERY


def screened(metric: Metric, rows: int, width: int, queries: int, wanted: int) -> float:
    """The same through the screen. A bound that tightens as the rows go by lets a logarithm of them pass."""
    for_each_row = 3 + 0.08 * width + -(-queries // 16) * (1 + 0.14 * RATES.float32 * width)
    passing = min(rows, 1.3 * wanted * math.log(3 + rows / wanted))
    for_each_query = DIRECT_QUERY + 2 * width + passing * (LONE_ROW + row_pair(metric, width))
    return SCREEN_CALL + rows * for_each_row + queries * for_each_query
