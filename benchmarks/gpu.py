"""The filter on a GPU: the exactness tests on the device, then a race against PyTorch."""

import subprocess
import sys
from functools import partial

import numpy as np

import vicinal
from benchmarks.harness import OURS, Table, race

QUERY_TILE, ROW_TILE = 2500, 250_000


def cdist_and_topk(X, Q, k, device):
    """From host arrays to host arrays, as Vicinal is timed."""
    import torch

    rows, found = torch.from_numpy(X).to(device), []
    for queries in torch.from_numpy(Q).to(device).split(QUERY_TILE):
        tiles = [torch.cdist(queries, tile).topk(k, largest=False) for tile in rows.split(ROW_TILE)]
        best = torch.cat([tile.values for tile in tiles], dim=1).topk(k, largest=False)
        numbers = torch.cat([tile.indices + number * ROW_TILE for number, tile in enumerate(tiles)], dim=1)
        found.append((best.values, numbers.gather(1, best.indices)))
    return tuple(torch.cat(side).cpu().numpy() for side in zip(*found, strict=True))


def _build_and_query(X, Q, k, device):
    return vicinal.Index(X, device=device, copy=False).query(Q, k)


def gpu(options):
    try:
        import torch
    except ImportError:
        return ["Not measured: PyTorch is not installed."]
    if not torch.cuda.is_available():
        return ["Not measured: this machine has no GPU."]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"], check=True, stdout=sys.stderr)
    table = Table(f"{torch.cuda.get_device_name()}, end to end", "≥ 2×")
    for width in 128, 768:
        X, Q = (
            np.random.default_rng(count).standard_normal((count, width), np.float32) for count in (1_000_000, 10_000)
        )
        np.testing.assert_array_equal(_build_and_query(X, Q[:500], 10, "cuda"), _build_and_query(X, Q[:500], 10, "cpu"))
        calls = {
            name: partial(call, X, Q, 10, "cuda")
            for name, call in ((OURS, _build_and_query), ("cdist + topk", cdist_and_topk))
        }
        table.add(f"Gaussian, 1,000,000 × {width} float32, 10,000 queries, k=10", race(calls))
    return [table]
