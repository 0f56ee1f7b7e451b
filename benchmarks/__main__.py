"""Run suites, each in a process of its own, and write their tables to this processor's file in benchmarks/results."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_info

import vicinal
from benchmarks.harness import MISSING, Options, Table
from benchmarks.pages import write_section, write_summary
from vicinal.runtime.target import HAS_AVX512, INSTRUCTIONS

MODULES = {
    "scan": ["scan", "footprint"],
    "trees": ["kd_tree", "ball_tree", "radius", "auto", "tree_details"],
    "spatial": ["spatial"],
    "changes": ["changes"],
    "metrics": ["dense_metrics", "set_metrics", "sparse_metrics", "pairwise"],
    "estimators": ["estimators", "choosing_k"],
    "density": ["kernel_density", "dbscan", "imputer"],
    "bayes": ["bayes_error", "gaussian_models"],
    "bayes_models": ["bayes_models"],
    "learned": ["learned", "learned_held_back", "learned_speed"],
    "wide": ["wide"],
    "cliffs": ["cliffs", "few_queries", "graph"],
    "commands": ["commands"],
    "startup": ["install", "startup", "tiers"],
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


def environment(held_to_avx2):
    """Gives peers their best BLAS kernels: OpenBLAS falls back to old ones on processors that it does not know."""
    settings = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    if held_to_avx2 or INSTRUCTIONS in ("AVX2", "AVX-VNNI"):
        return settings | (AVX2 if held_to_avx2 else {"OPENBLAS_CORETYPE": "Haswell"})
    return settings | ({"OPENBLAS_CORETYPE": "SkylakeX"} if HAS_AVX512 else {})


def run_here(suite, arguments):
    tables = getattr(import_module(f"benchmarks.{SUITES[suite]}"), suite)(Options(arguments.data, arguments.match))
    tables = [table for table in tables if table and getattr(table, "rows", True)]
    print(*(table.verdict() for table in tables if isinstance(table, Table)), sep="\n")
    if arguments.match:
        return
    pools = {f"{pool['internal_api']} {pool['architecture']}" for pool in threadpool_info() if "architecture" in pool}
    missing = f" Missing: {', '.join(sorted(MISSING))}." if MISSING else ""
    conditions = f"Vicinal {vicinal.__version__}, on {os.cpu_count()} cores; BLAS: {', '.join(sorted(pools))}.{missing}"
    write_section(suite, "\n\n".join([*map(str, tables), conditions]), SUITES)
    write_summary()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--match", default="", help="only workloads that mention this (a|b: either); writes nothing")
    parser.add_argument("--avx2", action="store_true", help="hold all contenders to AVX2")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if arguments.here:
            return run_here(suite, arguments)
        command = [sys.executable, "-m", "benchmarks", suite, "--here", "--match", arguments.match]
        command += ["--data", arguments.data] if arguments.data else []
        subprocess.run(command, env=environment(arguments.avx2), check=True)


main()
