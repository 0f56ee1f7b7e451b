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
from vicinal.runtime.arrays import Array, read_only
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, Report, ignore, map_blocks, run, split, thread_count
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
TILE_BYTES = 2**31  # of products
MOST_SURVIVORS = 2**21  # that wait on the device
Survivors = tuple[Any, Any, Any]  # tensors of queries, keys and rows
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


def _grouping(terms: Any) -> Any:
    """An order in which each run of `GROUP` rows is alike, and the runs are shuffled. The last row pads it."""
    import torch

    count, groups = len(terms), -(-len(terms) // GROUP)
    by_square = terms[:, SQUARE].argsort()
    bands = terms[by_square, STEP].argsort().argsort() // (GROUP * math.isqrt(groups))
    order = by_square[bands.argsort(stable=True)]
    padded = torch.cat([order, order[-1:].expand(groups * GROUP - count)]).view(groups, GROUP)
    return padded[torch.from_numpy(np.append(np.random.default_rng(0).permutation(groups - 1), groups - 1))].ravel()


def _stages(size: int, needed: int) -> Iterator[range]:
    """Runs of whole groups of rows, after each of which the bounds are renewed."""
    start, stop = 0, 2 * needed or size
    while start < size:
        stop = (min(stop, size) + GROUP - 1) & -GROUP
        yield range(start, stop)
        start, stop = stop, GROWTH * stop


class DeviceScan(Search):
    name, single_threaded = "brute", True

    def __init__(self, metric: Metric, points: Array, device: Any, n_jobs: int | None) -> None:

        self.metric, self._points, self.size, self._device, self._n_jobs = metric, points, len(points), device, n_jobs
        sample = metric.embed(points[np.random.default_rng(0).integers(self.size, size=255)])[0]
        self._centre = np.median(sample, axis=0).astype(np.float64)
        self._sieve = ByteProducts.fit(metric.space, sample, self._centre)
        self._code_bytes, free = -(-len(self._centre) // AXES) * AXES, _free_bytes(device)
        # What does not fit stays on the host, and streams through a tile at a time.
        home = device if self.size * (2 * self._code_bytes + 112) < free // 2 else "cpu"
        codes, terms, self._error = self._encoded(points, home)
        self._rows, self._tile_bytes = _grouping(terms), min(TILE_BYTES, free // 8)
        self._codes, self._terms = codes[self._rows], terms[self._rows]

    def _encoded(self, rows: Array, device: Any) -> tuple[Any, Any, float]:
        """Tensors of bytes and of terms, and the embedding's error. Blocks are sent while others are encoded."""
        import torch

        with torch.inference_mode(False):  # other threads are not in the caller's mode, and must write to this
            codes = torch.empty((len(rows), self._code_bytes), dtype=torch.int8, device=device)
        if codes.is_cuda:  # nor are they on the caller's stream, whose work may still be using this memory
            torch.cuda.current_stream(device).synchronize()
        terms = np.empty((len(rows), 3))

        def encode(block: slice) -> float:
            embedded, error = self.metric.embed(rows[block])
            words = np.empty((len(embedded), self._code_bytes // 4), np.int32)
            _encode(self._sieve, read_only(np.ascontiguousarray(embedded)), self._centre, words, terms[block])
            codes[block] = torch.from_numpy(words.view(np.int8))
            return error

        block_bytes = IN_CACHE if self.metric.moves_rows else IN_PLACE
        errors = map_blocks(encode, len(rows), 8 * self._code_bytes, self._n_jobs, block_bytes)
        return codes, torch.from_numpy(terms).to(device), max(errors)

    def rows(self, chosen: slice | Array) -> Array:
        return self._points[chosen]

    def largest_block(self, collector: Collector, workspace: int) -> int:
        width = self._points.shape[1]
        return min(LARGEST_BLOCK, workspace // (12 * sum(Shortlists.sizes(collector, self._points)) + 4 * width))

    def _survivors(self, span: slice, query_codes: Any, query_terms: Any, cutoffs: Any) -> Iterator[Survivors]:
        """The pairs that pass in a tile of rows."""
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
            real = torch.arange(GROUP, device=self._device) < self.size - span.start - GROUP * group[:, None]
            pair, lane = ((keys <= cutoffs[query]) & real).nonzero().unbind(1)
            yield query[pair].int(), keys[pair, lane], rows.view(-1, GROUP)[group[pair], lane].int()

    def search_block(self, queries: Array, collector: Collector, report: Report) -> None:
        import torch

        count, (codes, terms, error) = len(queries), self._encoded(queries, self._device)
        codes = torch.nn.functional.pad(codes, (0, 0, 0, -count % FEWEST_QUERIES))
        threads, shares = thread_count(self._n_jobs, 3000 * count), {}
        for block in split(count, count, threads):
            own = collector.part(block), self._points, queries[block], self._error + error
            shares[block.start] = Shortlists.empty(self.metric, self._sieve, *own)
            _begin(shares[block.start])

        def absorb(found: list[Survivors], then: int) -> Any:
            """Move survivors to the shortlists. Returns the cutoffs that follow."""
            owners, keys, rows = (torch.cat(column) for column in zip(*found, strict=True))
            owners, order = owners.sort(stable=True)
            offsets = torch.searchsorted(owners, torch.arange(count + 1, dtype=torch.int32, device=self._device))
            starts, bounds, numbers = (part.cpu().numpy() for part in (offsets, keys[order], rows[order]))
            run(
                lambda first, _: _absorb(shares[first], starts[first:], bounds, numbers, then),
                [*shares],
                threads,
                ignore,
            )
            found.clear()
            return current_cutoffs()

        def current_cutoffs() -> Any:
            return torch.from_numpy(np.concatenate([lists.limits[:, [CUTOFF]] for lists in shares.values()])).to(
                self._device
            )

        widest = max(GROUP, self._tile_bytes // (4 * len(codes) + self._code_bytes) & -GROUP)
        cutoffs, found = current_cutoffs(), list[Survivors]()
        for stage in _stages(self.size, collector.needed()):
            for start in stage[::widest]:
                span = slice(start, min(start + widest, stage.stop))
                for survivors in self._survivors(span, codes, terms, cutoffs):
                    if sum(len(owners) for owners, _, _ in found) > MOST_SURVIVORS:
                        cutoffs = absorb(found, GO_ON)
                    found.append(survivors)
                report(count * min(span.stop, self.size) // self.size - count * start // self.size)
            cutoffs = absorb(found, TIGHTEN if stage.stop < self.size else FINISH)
