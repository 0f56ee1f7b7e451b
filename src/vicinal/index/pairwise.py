"""`pairwise_distances`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.index.formats import RowFormat, row_format_for
from vicinal.index.parameters import MetricLike, Parameters, complete_parameters
from vicinal.index.validation import as_table, column_names, exact_values, in_order_of, is_sparse
from vicinal.metrics.base import Metric
from vicinal.metrics.sparse import SparseMetric
from vicinal.metrics.unfiltered import Function, Precomputed
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import LONGEST_TASK, check_n_jobs, ignore, run, split, thread_count
from vicinal.search.blocks import Blocks, mirror
from vicinal.search.direct import CallableSearch
from vicinal.search.points import Points
lazy from vicinal.search.sparse import InvertedIndex

Named = tuple[Any, str]  # a table, and what errors call it
QUERY_VALUES = 2**16  # in a block that stays in the second-level cache
LOPSIDED = 64  # times more rows, from which the sides are swapped
WORTH_TURNING = 16  # columns, below which they never are
WORTH_MIRRORING = 64  # columns from which copying a distance is quicker than working it out again
HALVED_BLOCK = 96  # rows; small blocks follow the diagonal closely


def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: MetricLike = "euclidean",
    metric_params: Parameters | None = None,
    *,
    n_jobs: int | None = None,
) -> Array:
    """The distance from each row of X to each row of Y: the very values that ``Index(Y).query(X, k)`` reports.

    Parameters
    ----------
    X : array-like, sparse array or PackedBits of shape (n_x, n_columns)
    Y : the same of shape (n_y, n_columns), optional
        By default X. Parameters that a metric estimates are estimated from Y.
    metric, metric_params, n_jobs
        As for `Index`.

    Returns
    -------
    float64 ndarray of shape (n_x, n_y)

    Examples
    --------
    >>> import vicinal
    >>> vicinal.pairwise_distances([[0, 0], [3, 4]], metric="manhattan")
    array([[0., 7.],
           [7., 0.]])
    """
    check_n_jobs(n_jobs)
    name = "X" if Y is None else "Y"
    names = None if metric == "precomputed" else column_names(Y)
    queries = as_table(X if names is None else in_order_of(names, X, "X"), "X")
    table = queries if Y is None else as_table(Y, name)
    count = queries.shape[0]
    size = table.shape[0]
    if metric == "precomputed":
        if is_sparse(queries) or queries.shape[1] != size:
            raise ValueError(f"Precomputed X must be dense, with one column for each of the {size} rows of {name}")
        return exact_values(queries, Precomputed(), "X", range(count))
    if queries.shape[1] != table.shape[1]:
        raise ValueError(f"X has {queries.shape[1]} columns, but Y has {table.shape[1]}")
    require_memory(8 * count * size, "distances", count * size, "Pass X in parts, or search with an Index")
    distances = np.empty((count, size))
    if size == 0:
        return distances
    row_format = row_format_for(metric, complete_parameters(metric, metric_params, table, name), table, name)
    lopsided = 0 < LOPSIDED * count < size and table.shape[1] >= WORTH_TURNING
    if lopsided and row_format.metric.is_symmetric and isinstance(queries, np.ndarray):
        _tabulate(row_format, (table, name), (queries, "X"), distances.T, n_jobs)  # arranging the long side costs more
    else:
        _tabulate(row_format, (queries, "X"), (table, name), distances, n_jobs)
    return distances


def _tabulate(row_format: RowFormat, down: Named, across: Named, distances: Array, n_jobs: int | None) -> None:
    queries, name = down
    count, size = distances.shape
    width = row_format.width
    tabulator = _tabulator(row_format.metric, row_format.stored(*across, range(size), n_jobs), n_jobs)
    threads = 1 if tabulator.single_threaded else thread_count(n_jobs, count * tabulator.cost())
    largest = min(int(LONGEST_TASK / tabulator.cost()), max(128, QUERY_VALUES // width), 2**22 // min(width, 2**16))
    halved = queries is across[0] and row_format.metric.is_symmetric and width >= WORTH_MIRRORING
    blocks = split(count, min(largest, HALVED_BLOCK) if halved else largest, threads)

    def fill(block: slice, _: Any) -> None:
        some = row_format.queries(queries[block], name, range(count)[block])
        part = distances[block]
        table = part if part.flags.c_contiguous else np.empty(part.shape)
        tabulator.fill_table(some, table, block.start if halved else 0)
        if table is not part:
            part[:] = table

    run(fill, blocks, threads, ignore)
    if halved:
        run(lambda block, _: mirror(distances, block.start, block.stop), blocks[::-1], threads, ignore)


def _tabulator(metric: Metric, points: Any, n_jobs: int | None) -> Any:
    if isinstance(metric, SparseMetric):
        return InvertedIndex(metric, points)
    return CallableSearch(metric, Points(points)) if isinstance(metric, Function) else Blocks(metric, points, n_jobs)
