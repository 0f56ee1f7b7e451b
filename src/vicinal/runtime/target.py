"""What kernels are compiled for: the best instruction tier that the processor has.

Processors of one tier run the same machine code, so kernels can be compiled ahead of time, on another machine.
`NUMBA_CPU_FEATURES` narrows the choice.
"""

import os
import platform
from typing import NamedTuple

import numba
from numba.core.codegen import get_host_cpu_features
from numpy._core._multiarray_umath import __cpu_features__


class Tier(NamedTuple):
    name: str
    instructions: str  # in words
    cpu: str  # LLVM's name for the baseline
    features: frozenset[str]  # by which a processor is recognised
    implied: frozenset[str] = frozenset()  # by the baseline. Only a virtual machine can lack them


_AVX2 = frozenset({"avx2", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_V3 = frozenset({"avx", "bmi", "bmi2", "f16c", "lzcnt", "movbe", "popcnt"})
_V4 = _V3 | {"avx512cd"}
_X86 = [
    Tier("avx512-vnni-popcount", "AVX-512 VNNI", "x86-64-v4", _AVX512 | {"avx512vnni", "avx512vpopcntdq"}, _V4),
    Tier("avx512-vnni", "AVX-512 VNNI", "x86-64-v4", _AVX512 | {"avx512vnni"}, _V4),
    Tier("avx512", "AVX-512", "x86-64-v4", _AVX512, _V4),
    Tier("avx-vnni", "AVX-VNNI", "x86-64-v3", _AVX2 | {"avxvnni"}, _V3),
    Tier("avx2", "AVX2", "x86-64-v3", _AVX2, _V3),
]
_ARM = [Tier("neon-dot", "NEON dot product", "generic", frozenset({"neon", "dotprod"}))]
_BY_MACHINE = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}
TIERS = [*_BY_MACHINE.get(platform.machine().lower(), []), Tier("portable", "portable", "generic", frozenset())]


def best_tier(features: str) -> Tier:
    """For a list such as "+avx2,-avx512f"."""
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    absent = {feature[1:] for feature in features.split(",") if feature.startswith("-")}
    return next(tier for tier in TIERS if tier.features <= present and not tier.implied & absent)


def host_features() -> str:
    """LLVM's list has no entry for Arm's dot product, so NumPy is asked about that."""
    return get_host_cpu_features() + ",+neon,+dotprod" * __cpu_features__.get("ASIMDDP", False)


def settings_for(tier: Tier) -> dict[str, str]:
    """The environment under which a new process compiles for a tier."""
    return {"NUMBA_CPU_NAME": tier.cpu, "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in sorted(tier.features))}


if numba.config.DISABLE_JIT:
    raise ImportError("Vicinal's kernels use vector types that exist only when compiled: unset NUMBA_DISABLE_JIT")

TIER = best_tier(host_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES)
INSTRUCTIONS = TIER.instructions
HAS_AVX2 = "avx2" in TIER.features
HAS_AVX512 = "avx512f" in TIER.features
HAS_VNNI = bool({"avx512vnni", "avxvnni"} & TIER.features)
HAS_ARM_DOT = "dotprod" in TIER.features
HAS_LANE_POPCOUNT = "avx512vpopcntdq" in TIER.features
REGISTER_BYTES = 64 if HAS_AVX512 else 32 if HAS_AVX2 else 16

# Makes every access through a pointer raise IndexError outside its array. Several times slower.
CHECK_BOUNDS = os.environ.get("VICINAL_CHECK_BOUNDS") == "1"
