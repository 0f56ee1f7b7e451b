"""Run suites, each in a process of its own, and write their tables to the performance page."""

import argparse
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
MODULES = {
    "scan": ["scan", "scan_avx2", "footprint"],
    "trees": ["kd_tree", "ball_tree", "radius", "auto", "tree_details"],
    "spatial": ["spatial"],
    "metrics": ["dense_metrics", "set_metrics", "sparse_metrics", "pairwise"],
    "estimators": ["estimators", "choosing_k"],
    "bayes": ["bayes_error", "gaussian_models"],
    "bayes_models": ["bayes_models"],
    "wide": ["wide"],
    "commands": ["commands"],
    "large": ["mapped", "growth", "cluster"],
    "gpu": ["gpu"],
}
SUITES = {suite: module for module, suites in MODULES.items() for suite in suites}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def environment(suite):
    """Gives peers their best BLAS kernels: OpenBLAS falls back to old ones on processors that it does not know."""
    from vicinal.runtime.target import HAS_AVX512

    settings = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    if suite.endswith("avx2"):
        return settings | AVX2
    return settings | ({"OPENBLAS_CORETYPE": "SkylakeX"} if HAS_AVX512 else {})


def run_here(suite, arguments):
    from threadpoolctl import threadpool_info

    from benchmarks.harness import MISSING, Options
    from vicinal.runtime.target import INSTRUCTIONS, MACHINE

    tables = getattr(import_module(f"benchmarks.{SUITES[suite]}"), suite)(Options(arguments.data, arguments.match))
    blas = sorted(
        {f"{pool['internal_api']} {pool['architecture']}" for pool in threadpool_info() if "architecture" in pool}
    )
    missing = f" Missing: {', '.join(sorted(MISSING))}." if MISSING else ""
    conditions = f"Run on {os.cpu_count()} cores ({MACHINE[1]}, {INSTRUCTIONS}); BLAS: {', '.join(blas)}.{missing}"
    print("\n\n".join(filter(None, [*map(str, tables), conditions])))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--match", default="", help="only workloads that mention this (a|b: either); writes nothing")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if arguments.here:
            return run_here(suite, arguments)
        command = [sys.executable, "-m", "benchmarks", suite, "--here", "--match", arguments.match]
        command += ["--data", arguments.data] if arguments.data else []
        tables = subprocess.run(
            command, env=environment(suite), check=True, stdout=subprocess.PIPE, encoding="utf-8"
        ).stdout
        if not arguments.match:
            section = f"(?s)(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)"
            PAGE.write_text(re.sub(section, lambda _, new=tables: new, PAGE.read_text("utf-8"), count=1), "utf-8")


main()
