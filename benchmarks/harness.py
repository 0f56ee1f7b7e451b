"""Timing contenders side by side, and tables of the results."""

import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

OURS = "Vicinal"
ROUNDS = 3
PAUSE = 0.12  # lets the last library's idle OpenMP threads stop spinning
MISSING: set[str] = set()


def _best_of_a_burst(call):
    time.sleep(PAUSE)
    seconds = []
    while sum(seconds) < 0.08:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def race(calls):
    """The best seconds of each call, over interleaved rounds. A peer far behind another sits out the later rounds."""
    best = dict.fromkeys(calls, np.inf)
    for number in range(ROUNDS):
        fastest_peer = min((seconds for name, seconds in best.items() if name != OURS), default=np.inf)
        for name, call in calls.items():
            if number == 0 or name == OURS or best[name] < min(1.5 * fastest_peer, 2):
                best[name] = min(best[name], _best_of_a_burst(call))
    return best


def available(builders, *arguments):
    """What each builder makes of the arguments, less the peers that are not installed or do not apply."""
    built = {}
    for name, build in builders.items():
        try:
            built[name] = build(*arguments)
        except ImportError:
            MISSING.add(name)
    return {name: result for name, result in built.items() if result is not None}


def check_distances(distances, X, Q, metric="euclidean", **parameters):
    """Compare some queries' distances with scipy's, over all rows."""
    some = np.linspace(0, len(Q) - 1, 8).astype(int)
    blocks = [cdist(Q[some], X[start : start + 50_000], metric, **parameters) for start in range(0, len(X), 50_000)]
    expected = np.sort(np.hstack(blocks), axis=1)[:, : distances.shape[1]]
    np.testing.assert_allclose(distances[some], expected, rtol=1e-9, atol=1e-13)


def duration(seconds):
    value, unit = next(
        (seconds / size, unit)
        for size, unit in [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]
        if seconds >= size or unit == "µs"
    )
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def markdown(header, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])


@dataclass
class Table:
    """Ratios to the fastest peer of each row."""

    title: str
    target: str
    rows: list = field(default_factory=list)
    ratios: list = field(default_factory=list)

    def add(self, label, seconds):
        peers = {name: value for name, value in seconds.items() if name != OURS}
        if peers:
            peer = min(peers, key=peers.get)
            self.ratios.append(peers[peer] / seconds[OURS])
            self.rows.append(
                [label, duration(seconds[OURS]), f"{duration(peers[peer])} {peer}", f"{self.ratios[-1]:.1f}×"]
            )
            print(*self.rows[-1], sep="  ", flush=True)

    def summary(self):
        return f"geometric mean {statistics.geometric_mean(self.ratios):.1f}×, least {min(self.ratios):.1f}×"

    def verdict(self):
        return f"{self.title}: {self.summary()} (target: {self.target})"

    def __str__(self):
        table = markdown(["workload", OURS, "fastest peer", "ratio"], self.rows)
        return f"### {self.title}\n\nLead: **{self.summary()}**.\n\n{table}"


@dataclass
class Figures:
    """Measurements that have a target but no peer."""

    title: str
    rows: list = field(default_factory=list)

    def add(self, label, target, measured):
        self.rows.append([label, measured])
        print(label, measured, f"(target: {target})", sep="  ", flush=True)

    def __str__(self):
        return f"### {self.title}\n\n{markdown(['measure', 'measured'], self.rows)}"


@dataclass
class Options:
    data: Path | None
    match: str

    def wants(self, label):
        return any(part in label for part in self.match.split("|"))

    def each(self, workloads, title=""):
        """Yield (workload, label, X, Q) for the workloads that are asked for and whose data is there."""
        for workload in workloads:
            if self.wants(title + repr(workload)):
                try:
                    X, Q = workload.load(self.data)
                except FileNotFoundError:
                    MISSING.add(f"the data set {workload.source}")
                else:
                    yield workload, workload.describe(X, Q), X, Q
