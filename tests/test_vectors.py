"""Vector functions against NumPy's."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from vicinal.runtime.elementary import exp
from vicinal.runtime.jit import kernel
from vicinal.runtime.memory import load, store
from vicinal.runtime.pointers import pointer
from vicinal.runtime.vectors import widen


@kernel
def _exp(values, results):
    for start in range(0, len(values), 16):
        store(pointer(results, start), exp(load(pointer(values, start), 16)))


@kernel
def _widen(values, results):
    for start in range(0, len(values), 16):
        store(pointer(results, start), widen(load(pointer(values, start), 16)))


def test_exp(random):
    values, results = np.r_[random.uniform(-708, 709, 4092), 0, -750, -1e300, -np.inf], np.empty(4096)
    _exp(values, results)
    assert_allclose(results, np.exp(values), rtol=1e-14)


def test_every_finite_float16_widens_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    _widen(halves.view(np.uint16), results := np.empty(len(halves)))
    assert_array_equal(results, halves)
