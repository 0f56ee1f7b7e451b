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
from vicinal.runtime.arrays import Array, for_kernels, read_only
from vicinal.runtime.jit import kernel
from vicinal.runtime.pointers import pointer
from vicinal.runtime.threads import IN_CACHE, IN_PLACE, ignore, map_blocks, run, split, thread_count
from vicinal.runtime.vectors import minimum
from vicinal.search import costs
from vicinal.search.base import Block, Search
from vicinal.search.candidates import Candidates
from vicinal.search.collectors import Collector
from vicinal.search.points import Points, formula_for
from vicinal.search.scan.filters.base import AXES, SEGMENT_ROWS
from vicinal.search.scan.filters.products import UNDERFLOW, ByteLimits, ByteProducts, quantise
from vicinal.search.scan.rerank import CUTOFF, Shortlists, shortlist_bytes

GROUP = 64
STEP, SQUARE, ERROR = range(3)
GO_ON, TIGHTEN, FINISH = range(3)
FEWEST_QUERIES = 32  # CUDA's integer product wants more than 16 rows
SECOND_LOOK_BYTES = 80 * GROUP  # for each group that needs one
MOST_GROUPS_AT_ONCE = 2**17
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

    if device.type != "cuda":
        return 2**29
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)  # PyTorch reuses these
    return int(torch.cuda.mem_get_info(device)[0] + cached)


@kernel
def _encode(filter: ByteProducts, points: Array, centre: Array, words: Array, terms: Array) -> None:
    limits = ByteLimits(filter.levels, np.inf, 0)
    for row in range(len(points)):
        own = pointer(terms, row)
        point = pointer(points, row)
        encoded = quantise(point, pointer(centre, 0), len(centre), filter.zoom, limits, pointer(words, row))
        own[STEP], own[SQUARE], own[ERROR], _ = encoded


@kernel
def _open(lists: Shortlists) -> None:
    lists.open()


@kernel
def _absorb(lists: Shortlists, offsets: Array, keys: Array, rows: Array, then: int) -> None:
    """Shortlist each query's survivors, and `then` go on, tighten the bounds, or finish."""
    for query in range(len(lists.queries)):
        for start in range(offsets[query], offsets[query + 1], SEGMENT_ROWS):
            count = minimum(offsets[query + 1] - start, SEGMENT_ROWS)
            lists.shared.get(0).copy(Candidates(pointer(keys, start), pointer(rows, start)), count)
            lists.enlist(query, count)
        if then == TIGHTEN:
            lists.tighten(query, 0)
        elif then == FINISH:
            lists.close(query)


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


def _stages(size: int, wanted: int) -> Iterator[range]:
    """Runs of whole groups of rows, after each of which the bounds are renewed."""
    start = 0
    stop = 2 * wanted
    while start < size:
        stop = (min(stop, size) + GROUP - 1) & -GROUP
        yield range(start, stop)
        start = stop
        stop *= GROWTH


class DeviceScan(Search):
    single_threaded = True
    largest_block = 2**14

    def __init__(self, metric: Metric, points: Points, device: Any, n_jobs: int | None) -> None:
        self.metric = metric
        self.size = len(points)
        self._points = points
        self._formula = formula_for(metric, points)
        self._device = device
        self._n_jobs = n_jobs
        sample = metric.embed(points[np.random.default_rng(0).integers(self.size, size=255)])[0]
        self._centre = np.median(sample.astype(np.float64), axis=0)
        self._filter = ByteProducts.fit(metric.space, sample, self._centre)
        self._code_bytes = -(-len(self._centre) // AXES) * AXES
        free = _free_bytes(device)
        self._tile_bytes = min(TILE_BYTES, free // 8)
        self._groups_at_once = min(MOST_GROUPS_AT_ONCE, max(1, free // 8 // SECOND_LOOK_BYTES))
        # What does not fit stays on the host, and streams through a tile at a time.
        fits = self.size * (2 * self._code_bytes + 112) < free // 2
        codes, terms, self._error = self._encoded(points, device if fits else "cpu")
        rows = _grouping(terms)
        self._stored = [codes[rows], terms[rows], rows]
        if device.type == "cuda" and not fits:  # the device reads pinned memory directly
            self._stored = [part.pin_memory() for part in self._stored]

    def _encoded(self, rows: Array | Points, device: Any) -> tuple[Any, Any, float]:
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
            _encode(
                self._filter, read_only(for_kernels(np.ascontiguousarray(embedded))), self._centre, words, terms[block]
            )
            codes[block] = torch.from_numpy(words.view(np.int8))
            return error

        block_bytes = IN_CACHE if self.metric.moves_rows else IN_PLACE
        errors = map_blocks(encode, len(rows), 8 * self._code_bytes, self._n_jobs, block_bytes)
        return codes, torch.from_numpy(terms).to(device), max(errors)

    def rows(self, chosen: slice | Array) -> Array:
        return self._points[chosen]

    def cost(self, collector: Collector) -> float:
        return costs.DEVICE_QUERY

    def query_bytes(self, collector: Collector) -> int:
        return shortlist_bytes(collector, self._points) + 4 * self._points.width

    def _survivors(self, span: slice, query_codes: Any, query_terms: Any, cutoffs: Any) -> Iterator[Survivors]:
        """The pairs that pass in a tile of rows."""
        import torch

        codes, terms, rows = (part[span].to(self._device, non_blocking=True) for part in self._stored)
        products = torch._int_mm(query_codes, codes.T)[: len(cutoffs)].view(len(cutoffs), -1, GROUP)
        steps, squares, errors = terms.view(-1, GROUP, 3).unbind(2)
        peaks = products.amax(2)
        scaled = torch.maximum(peaks * steps.amax(1), peaks * steps.amin(1))
        hopeful = _lower_bounds(scaled, (squares.amin(1), squares.amax(1)), errors.amax(1), query_terms) <= cutoffs
        for some in hopeful.nonzero().split(self._groups_at_once):
            query, group = some.unbind(1)
            keys = _lower_bounds(
                products[query, group] * steps[group], (squares[group],) * 2, errors[group], query_terms[query]
            )
            real = torch.arange(GROUP, device=self._device) < self.size - span.start - GROUP * group[:, None]
            pair, lane = ((keys <= cutoffs[query]) & real).nonzero().unbind(1)
            yield query[pair].int(), keys[pair, lane], rows.view(-1, GROUP)[group[pair], lane].int()

    def search_block(self, block: Block) -> float:
        import torch

        count = len(block.queries)
        codes, terms, error = self._encoded(block.queries, self._device)
        codes = torch.nn.functional.pad(codes, (0, 0, 0, -count % FEWEST_QUERIES))
        host = _Host(self._device, count, thread_count(self._n_jobs, count * costs.DEVICE_QUERY))
        for span in split(count, count, host.threads):
            lists = Shortlists.empty(self._filter, self._formula, self._points, block.some(span), self._error + error)
            host.add(span.start, lists)
        cutoffs = host.cutoffs()
        widest = max(GROUP, self._tile_bytes // (4 * len(codes) + self._code_bytes) & -GROUP)
        for stage in _stages(self.size, block.collector.wanted()):
            for start in stage[::widest]:
                span = slice(start, min(start + widest, stage.stop))
                for survivors in self._survivors(span, codes, terms, cutoffs):
                    if sum(len(owners) for owners, _, _ in host.waiting) > MOST_SURVIVORS:
                        cutoffs = host.absorb(GO_ON)
                    host.waiting.append(survivors)
                block.report(count * min(span.stop, self.size) // self.size - count * start // self.size)
            cutoffs = host.absorb(TIGHTEN if stage.stop < self.size else FINISH)
        return count * costs.DEVICE_QUERY


class _Host:
    """The shortlists of a block, in one part for each thread, and the survivors that wait on the device for them."""

    def __init__(self, device: Any, count: int, threads: int) -> None:
        self.threads = threads
        self.waiting: list[Survivors] = []
        self._device = device
        self._count = count
        self._parts: dict[int, Shortlists] = {}

    def add(self, first_query: int, lists: Shortlists) -> None:
        _open(lists)
        self._parts[first_query] = lists

    def cutoffs(self) -> Any:
        import torch

        cutoffs = np.concatenate([lists.limits[:, [CUTOFF]] for lists in self._parts.values()])
        return torch.from_numpy(cutoffs).to(self._device)

    def absorb(self, then: int) -> Any:
        """Move the survivors to the shortlists. Returns the cutoffs that follow."""
        import torch

        owners, keys, rows = (torch.cat(column) for column in zip(*self.waiting, strict=True))
        self.waiting.clear()
        owners, order = owners.sort(stable=True)
        offsets = torch.searchsorted(owners, torch.arange(self._count + 1, dtype=torch.int32, device=self._device))
        starts, bounds, numbers = (part.cpu().numpy() for part in (offsets, keys[order], rows[order]))

        def absorb_part(first: int, _report: Any) -> None:
            _absorb(self._parts[first], starts[first:], bounds, numbers, then)

        run(absorb_part, list(self._parts), self.threads, ignore)
        return self.cutoffs()
