"""A long run of the property tests, on each instruction set that this machine has, with bounds checked."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from density_cases import check_cluster_case, check_density_case, check_imputer_case, check_metric_clusters
from histories import KINDS, check_history
from metric_cases import CASES, check_metric_case
from oracle import check_euclidean_case, check_graph_case, check_screen_case, check_spatial_case, instruction_sets

DTYPES = np.float64, np.float32, np.uint8, np.float16, np.int8


def soak(first, last):
    """Half the cases are Euclidean. Compiling takes longer than the cases, so other metrics get one dtype a run."""
    names = list(CASES)
    for seed in range(first, last):
        number = seed // 2 % len(names)
        try:
            if seed % 2:
                check_metric_case(names[number], seed, [DTYPES[(number + first) % len(DTYPES)]])
            elif seed % 200 == 0:
                check_history(list(KINDS)[seed // 200 % len(KINDS)], seed)
            elif seed % 50 == 0:
                check_spatial_case(seed // 50)
            elif seed % 250 == 2:
                check_graph_case(seed // 250, ["euclidean", "cityblock", "cosine", "ip", "jaccard"])
            elif seed % 100 == 6:
                check_cluster_case(seed // 100, dtypes=DTYPES[:2])
            elif seed % 200 == 14:
                check_metric_clusters(names[seed // 200 % len(names)], seed)
            elif seed % 100 == 18:
                check_density_case(seed // 100, dtypes=DTYPES[:2])
            elif seed % 100 == 22:
                check_imputer_case(seed // 100)
            elif seed % 8 == 4:
                check_screen_case(seed // 8, ["euclidean", "cosine", "ip"], dtypes=DTYPES)
            else:
                check_euclidean_case(seed, dtypes=DTYPES)
        except Exception as error:
            error.add_note(f"Seed {seed}, {names[number] if seed % 2 else 'euclidean'}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="?", default=100_000)
    parser.add_argument("--first", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.first is not None:
        return soak(arguments.first, arguments.first + arguments.cases)
    sets = {name: settings for name, (settings, can_run) in instruction_sets().items() if can_run}
    share = -(-arguments.cases // len(sets)) // 5 * 5 + 6  # one more than a multiple of 5, so that the dtypes rotate

    def start(number, name):
        command = [sys.executable, __file__, str(share), "--first", str(1000 + number * share)]
        subprocess.run(command, env={**os.environ, **sets[name], "VICINAL_CHECK_BOUNDS": "1"}, check=True)
        print(f"{name}: {share:,} cases, no mismatch")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(start, range(len(sets)), sets))


if __name__ == "__main__":
    main()
