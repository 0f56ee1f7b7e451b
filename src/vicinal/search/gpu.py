"""The scan's filter on a PyTorch device. Survivors return to the same shortlists, and are measured on the CPU.

The device multiplies bytes into int32, which is exact whatever TF32 or autocast settings are in force, and does all
else in float64. One pass over the products takes the maximum of each group of rows. Rows are grouped so that their
steps and lengths nearly agree, so that maximum bounds the whole group, and few groups need a second look.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from vicinal.metrics.base import ROUNDING, Metric
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import Array, pointer
from vicinal.runtime.threads import Report, ignore, map_blocks, run, split, thread_count
from vicinal.runtime.vectors import minimum
from vicinal.search.base import Search
from vicinal.search.collectors import Collector
from vicinal.search.filters.base import AXES, SEGMENT_ROWS
from vicinal.search.filters.products import UNDERFLOW, ByteProducts, quantise
from vicinal.search.piles import Pile
from vicinal.search.shortlists import CUTOFF, Shortlists

GROUP = 64
STEP, SQUARE, ERROR = range(3)
GO_ON, TIGHTEN, FINISH = range(3)
FEWEST_QUERIES = 32  # CUDA's integer product wants more than 16 rows
LARGEST_BLOCK = 2**14
GROUPS_AT_ONCE = 2**17  # in the second look
GROWTH = 4  # the bounds are renewed each time the rows seen have grown by this factor


def find_device(name: Any) -> Any:
    """The PyTorch device that a `device` option names."""
    if not (isinstance(name, str) and (name == "torch:cpu" or re.fullmatch(r"cuda(:\d+)?", name))):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "torch:cpu", not {name!r}')
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"device={name!r} needs PyTorch: install Vicinal with its `gpu` extra") from error
    device = torch.device(name.removeprefix("torch:"))
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f'There is no device {name!r}: PyTorch sees {count} CUDA devices. Use device="cpu"')
    return device


def _free_bytes(device: Any) -> int:
    import torch

    return int(torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else 2**29


@kernel
def _encode(sieve: ByteProducts, points: Array, centre: Array, words: Array, terms: Array) -> None:
    for row in range(len(points)):
        own = pointer(terms, row)
        own[STEP], own[SQUARE], own[ERROR], _ = quantise(
            pointer(points, row), pointer(centre, 0), len(centre), sieve.zoom, sieve.levels, 0, pointer(words, row)
        )


@kernel
def _begin(lists: Shortlists) -> None:
    lists.begin()


@kernel
def _absorb(lists: Shortlists, offsets: Array, keys: Array, rows: Array, then: int) -> None:
    """Shortlist each query's survivors, and `then` go on, tighten the bounds, or finish."""
    for query in range(len(lists.queries)):
        for start in range(offsets[query], offsets[query + 1], SEGMENT_ROWS):
            count = minimum(offsets[query + 1] - start, SEGMENT_ROWS)
            lists.shared.get(0).copy(Pile(pointer(keys, start), pointer(rows, start)), count)
            lists.enlist(query, count)
        if then == TIGHTEN:
            lists.tighten(query, 0)
        elif then == FINISH:
            lists.finish(query)


def _lower_bounds(scaled_products: Any, squares: tuple[Any, Any], error: Any, query_terms: Any) -> Any:
    """Of squared distances, by the formula of docs/exactness.md. The rows' squared lengths lie between `squares`."""
    step, square, query_error = query_terms.unsqueeze(2).unbind(1)
    inner = scaled_products * step + error * (square.sqrt() + query_error) + squares[1].sqrt() * query_error
    return (squares[0] * (1 - 4 * ROUNDING) + (square * (1 - 4 * ROUNDING) - UNDERFLOW)).sub_(inner, alpha=2)


def _grouping(terms: Array) -> Array:
    """An order in which each run of `GROUP` rows is alike, and the runs are shuffled. The last row pads it."""
    by_step, groups = np.argsort(terms[:, STEP]), -(-len(terms) // GROUP)
    bands = np.split(by_step, range(0, len(terms), GROUP * math.isqrt(groups))[1:])
    order = np.concatenate([band[np.argsort(terms[band, SQUARE])] for band in bands])
    padded = np.pad(order, (0, groups * GROUP - len(order)), mode="edge").reshape(groups, GROUP)
    return np.concatenate([np.random.default_rng(0).permutation(padded[:-1]), padded[-1:]]).ravel()


class DeviceScan(Search):
    name, single_threaded = "brute", True

    def __init__(self, metric: Metric, points: Array, device: Any, n_jobs: int | None) -> None:
        import torch

        self.metric, self._points, self.size, self._device, self._n_jobs = metric, points, len(points), device, n_jobs
        sample = metric.embed(points[np.random.default_rng(0).integers(self.size, size=255)])[0]
        self._centre = np.median(sample, axis=0)
        self._sieve = ByteProducts.fit(metric.space, sample, self._centre)
        codes, terms, self._error = self._encoded(points)
        order = torch.from_numpy(_grouping(terms))
        free = _free_bytes(device)
        # What does not fit stays on the host, and streams through a tile at a time.
        home = device if 2 * (codes.nbytes + terms.nbytes) + 16 * self.size < free // 2 else "cpu"
        self._rows, self._tile_bytes = order.to(home), min(2**30, free // 8)
        self._codes, self._terms = (torch.from_numpy(part).to(home)[self._rows] for part in (codes, terms))

    def _encoded(self, rows: Array) -> tuple[Array, Array, float]:
        width = len(self._centre)
        words, terms = np.empty((len(rows), -(-width // AXES) * AXES // 4), np.int32), np.empty((len(rows), 3))

        def encode(block: slice) -> float:
            embedded, error = self.metric.embed(rows[block])
            _encode(
                self._sieve, np.require(embedded, requirements=["C", "W"]), self._centre, words[block], terms[block]
            )
            return error

        return words.view(np.int8), terms, max(map_blocks(encode, len(rows), 16 * width, self._n_jobs))

    def rows(self, chosen: slice | Array) -> Array:
        return self._points[chosen]

    def largest_block(self, collector: Collector, workspace: int) -> int:
        width = self._points.shape[1]
        return min(LARGEST_BLOCK, workspace // (12 * sum(Shortlists.sizes(collector, self._points)) + 4 * width))

    def _survivors(
        self, span: slice, query_codes: Any, query_terms: Any, cutoffs: Any
    ) -> Iterator[tuple[Array, Array, Array]]:
        """The (query, key, row) of the pairs in a tile that pass, in the order of the queries."""
        import torch

        codes, terms, rows = (part[span].to(self._device) for part in (self._codes, self._terms, self._rows))
        products = torch._int_mm(query_codes, codes.T)[: len(cutoffs)].view(len(cutoffs), -1, GROUP)
        steps, squares, errors = terms.view(-1, GROUP, 3).unbind(2)
        peaks = products.amax(2)
        scaled = torch.maximum(peaks * steps.amax(1), peaks * steps.amin(1))
        hopeful = _lower_bounds(scaled, (squares.amin(1), squares.amax(1)), errors.amax(1), query_terms) <= cutoffs
        for some in hopeful.nonzero().split(GROUPS_AT_ONCE):
            query, group = some.unbind(1)
            keys = _lower_bounds(
                products[query, group] * steps[group], (squares[group],) * 2, errors[group], query_terms[query]
            )
            pair, lane = (keys <= cutoffs[query]).nonzero().unbind(1)
            real = group[pair] * GROUP + lane < self.size - span.start
            pair, lane = pair[real], lane[real]
            yield (
                query[pair].cpu().numpy(),
                keys[pair, lane].cpu().numpy(),
                rows[group[pair] * GROUP + lane].int().cpu().numpy(),
            )

    def search_block(self, queries: Array, collector: Collector, report: Report) -> None:
        import torch

        count, (codes, terms, error) = len(queries), self._encoded(queries)
        codes = np.pad(codes, ((0, -count % FEWEST_QUERIES), (0, 0)))
        query_codes, query_terms = (torch.from_numpy(part).to(self._device) for part in (codes, terms))
        threads, shares = thread_count(self._n_jobs, 3000 * count), {}
        for block in split(count, count, threads):
            own = collector.part(block), self._points, queries[block], self._error + error
            shares[block.start] = Shortlists.empty(self.metric, self._sieve, *own)
            _begin(shares[block.start])

        def absorb(owners: Array, keys: Array, rows: Array, then: int) -> None:
            offsets = np.searchsorted(owners, np.arange(count + 1))
            run(lambda first, _: _absorb(shares[first], offsets[first:], keys, rows, then), [*shares], threads, ignore)

        nothing = np.empty(0, np.int64), np.empty(0), np.empty(0, np.int32)
        widest, seen, renewal = self._tile_bytes // (4 * len(codes) + codes.shape[1]), 0, 2 * collector.needed()
        while seen < self.size:
            span = slice(seen, seen + max(GROUP, min(widest, renewal - seen if renewal else widest) & -GROUP))
            cutoffs = torch.from_numpy(np.concatenate([lists.limits[:, [CUTOFF]] for lists in shares.values()])).to(
                self._device
            )
            for survivors in self._survivors(span, query_codes, query_terms, cutoffs):
                absorb(*survivors, GO_ON)
            report(count * min(span.stop, self.size) // self.size - count * seen // self.size)
            seen = span.stop
            if 0 < renewal < seen + GROUP:
                absorb(*nothing, TIGHTEN)
                renewal = GROWTH * seen
        absorb(*nothing, FINISH)
