"""Fitting a metric to a table, and `pairwise_distances`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal.inputs import Bits, Dense, PackedBits, Sparse, as_table, is_sparse
from vicinal.metrics.base import Metric
from vicinal.metrics.boolean import Boolean
from vicinal.metrics.moments import Moments, estimated_parameters
from vicinal.metrics.names import ESTIMATED, canonical_name, define, needs_estimate
from vicinal.metrics.sparse import SPARSE_FORMS, SparseMetric
from vicinal.metrics.unfiltered import Function, Precomputed
from vicinal.runtime.arrays import Array
from vicinal.runtime.resources import require_memory
from vicinal.runtime.threads import LONGEST_TASK, check_n_jobs, ignore, run, single_threaded_blas, split, thread_count
from vicinal.search.exhaustive import Calling
from vicinal.search.pairwise import Blocks, mirror

MetricLike = str | Callable[..., float]
Parameters = dict[str, Any]
Named = tuple[Any, str]  # a table, and what errors call it
MOMENT_VALUES = 2**20  # in one block of an estimate
QUERY_VALUES = 2**16  # in a block that stays in the second-level cache
LOPSIDED, WORTH_TURNING = 64, 16  # times more rows, and columns, from which the sides are swapped
WORTH_MIRRORING = 64  # columns from which copying a distance is quicker than working it out again
HALVED_BLOCK = 96  # rows; small blocks follow the diagonal closely


def _checked(table: Any, name: str, numbers: range) -> Array:
    return np.asarray(Dense(Metric(), table.shape[1]).queries(table, name, numbers))


def moments_of(metric: str, table: Any, name: str, numbers: range) -> list[Moments]:
    """What an estimated metric needs to know of some rows."""
    blocks = split(table.shape[0], max(1024, MOMENT_VALUES // table.shape[1]), 1)
    parts = (Moments.of(_checked(table[block], name, numbers[block]), ESTIMATED[metric]) for block in blocks)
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
    if needs_estimate(metric, parameters) and not is_sparse(table):
        return parameters | estimated_parameters(moments_of(str(metric), table, name, range(table.shape[0])))
    return parameters


def storage_for(metric: MetricLike, parameters: Parameters, table: Any, name: str, numbers: range) -> Dense:
    """The metric's definition, together with the way that it stores this table."""
    width, sparse = table.shape[1], is_sparse(table)
    if callable(metric) or hasattr(metric, "pairwise"):
        function = Function(metric, parameters)
        return Sparse(function, width, False) if sparse else Dense(function, width)

    def centre() -> Array:
        return np.median(_checked(table[:15], name, numbers), axis=0)

    known = canonical_name(metric)
    binary = known == "hamming" and (isinstance(table, PackedBits) or table.dtype == bool)
    estimated = sparse and needs_estimate(known, parameters)
    definition = Metric() if estimated else define("matching" if binary else known, parameters, width, centre)
    if isinstance(definition, Precomputed):
        return Sparse(definition, width, True)
    if not sparse:
        return Bits(definition, width, binary) if isinstance(definition, Boolean) else Dense(definition, width)
    if type(definition) not in SPARSE_FORMS:
        raise ValueError(
            f"The metric {metric!r} does not take sparse {name}. Use cosine, euclidean, sqeuclidean, manhattan or "
            f"jaccard, or pass {name}.toarray()"
        )
    return Sparse(SPARSE_FORMS[type(definition)], width, False)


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
    queries, name = as_table(X, "X"), "X" if Y is None else "Y"
    table = queries if Y is None else as_table(Y, name)
    count, size = queries.shape[0], table.shape[0]
    if metric == "precomputed":
        if is_sparse(queries) or queries.shape[1] != size:
            raise ValueError(f"Precomputed X must be dense, with one column for each of the {size} rows of {name}")
        return np.asarray(Dense(Precomputed(), size).queries(queries, "X", range(count)))
    if queries.shape[1] != table.shape[1]:
        raise ValueError(f"X has {queries.shape[1]} columns, but Y has {table.shape[1]}")
    require_memory(8 * count * size, "distances", count * size, "Pass X in parts, or search with an Index")
    distances = np.empty((count, size))
    if size == 0:
        return distances
    storage = storage_for(metric, complete_parameters(metric, metric_params, table, name), table, name, range(size))
    lopsided = 0 < LOPSIDED * count < size and table.shape[1] >= WORTH_TURNING
    if lopsided and storage.metric.is_symmetric and isinstance(queries, np.ndarray):
        _tabulate(storage, (table, name), (queries, "X"), distances.T, n_jobs)  # arranging the long side costs more
    else:
        _tabulate(storage, (queries, "X"), (table, name), distances, n_jobs)
    return distances


def _tabulate(storage: Dense, down: Named, across: Named, distances: Array, n_jobs: int | None) -> None:
    (queries, name), (count, size), width = down, distances.shape, storage.width
    tabulator = _tabulator(storage.metric, storage.stored(*across, range(size), n_jobs), n_jobs)
    threads = 1 if tabulator.single_threaded else thread_count(n_jobs, count * tabulator.cost())
    largest = min(int(LONGEST_TASK / tabulator.cost()), max(128, QUERY_VALUES // width), 2**22 // min(width, 2**16))
    halved = queries is across[0] and storage.metric.is_symmetric and width >= WORTH_MIRRORING
    blocks = split(count, min(largest, HALVED_BLOCK) if halved else largest, threads)

    def fill(block: slice, _: Any) -> None:
        some, part = storage.queries(queries[block], name, range(count)[block]), distances[block]
        table = part if part.flags.c_contiguous else np.empty(part.shape)
        tabulator.fill_table(some, table, block.start if halved else 0)
        if table is not part:
            part[:] = table

    run(fill, blocks, threads, ignore)
    if halved:
        run(lambda block, _: mirror(distances, block.start, block.stop), blocks[::-1], threads, ignore)


def _tabulator(metric: Metric, points: Any, n_jobs: int | None) -> Any:
    if isinstance(metric, SparseMetric):
        from vicinal.search.sparse import InvertedIndex  # scipy.sparse is slow to import

        return InvertedIndex(metric, points)
    return Calling(metric, points) if isinstance(metric, Function) else Blocks(metric, points, n_jobs)
