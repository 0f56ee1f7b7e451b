"""What kernels are compiled for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` narrow it."""

import os

from numba.core.registry import cpu_target

MACHINE: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = set(MACHINE[2].split(","))

HAS_AVX2 = "+avx2" in _FEATURES
HAS_AVX512 = {"+avx512f", "+avx512bw", "+avx512dq", "+avx512vl"} <= _FEATURES
HAS_VNNI = HAS_AVX512 and "+avx512vnni" in _FEATURES
REGISTER_BYTES = 64 if HAS_AVX512 else 32 if HAS_AVX2 else 16
INSTRUCTIONS = "AVX-512 VNNI" if HAS_VNNI else "AVX-512" if HAS_AVX512 else "AVX2" if HAS_AVX2 else "portable"

# Makes every access through a pointer raise IndexError outside its array. Several times slower.
CHECK_BOUNDS = os.environ.get("VICINAL_CHECK_BOUNDS") == "1"
