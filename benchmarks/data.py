"""Data to search: generated, or read from the folder that `--data` names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


def _clumps(random, count, width, clumps, spread):
    return random.normal(size=(clumps, width))[random.integers(clumps, size=count)] * spread + random.normal(
        size=(count, width)
    )


def _surface(random, count, width):
    """A wavy sheet: two dimensions, curved through all the others."""
    sheet = random.random((count, 2))
    return np.column_stack([sheet, np.sin(sheet @ random.normal(0, 4, (2, width - 2))) / 4])


GENERATORS = {
    "Gaussian": lambda random, count, width: random.standard_normal((count, width), np.float32),
    "uniform": lambda random, count, width: random.random((count, width)),
    "bytes": lambda random, count, width: random.integers(256, size=(count, width), dtype=np.uint8),
    "clustered": lambda random, count, width: _clumps(random, count, width, 100, 3),
    "far clumps": lambda random, count, width: _clumps(random, count, width, 10, 1000),
    "heavy tails": lambda random, count, width: random.standard_t(3, (count, width)),
    "mixed scales": lambda random, count, width: random.normal(size=(count, width)) * np.geomspace(1, 1e6, width),
    "outliers": lambda random, count, width: (
        random.normal(size=(count, width)) * np.where(random.random((count, 1)) < 1e-3, 1e9, 1)
    ),
    "lognormal": lambda random, count, width: random.lognormal(0, 3, (count, width)),
    "factors": lambda random, count, width: random.normal(size=(count, width)) * random.lognormal(0, 1, (count, 1)),
    "one-hot": lambda random, count, width: np.eye(width)[random.integers(width, size=(count, 3))].sum(axis=1),
    "walk": lambda random, count, width: random.permutation(random.normal(size=(count, width)).cumsum(axis=0)),
    "surface": _surface,
    "globe": lambda random, count, _: np.fmod(_clumps(random, count, 2, 300, 15) / 30, [1.5, 3.1]),
    "plane": lambda random, count, width: random.random((count, 2)) @ random.normal(size=(2, width)),
}


def _standardised(file):
    spread = file["X"].std(axis=0)
    return (file["X"] - file["X"].mean(axis=0)) / np.where(spread > 0, spread, 1)


def _lidar(file):
    return file["X"] * file["scale"] + file["offset"]


FILES = {
    "Fashion-MNIST": ("fashion_mnist", lambda file: file["X"]),
    "SIFT": ("sift10k", lambda file: np.concatenate([file["X"], file["X_test"]])),
    "sentences": ("sentences", lambda file: file["X"]),
    "covtype": ("covtype15k", lambda file: file["X"]),
    "covtype, standardised": ("covtype15k", _standardised),
    "LiDAR, scan order": ("lidar_lonestar", _lidar),
    "LiDAR, shuffled": ("lidar_lonestar", lambda file: np.random.default_rng(0).permutation(_lidar(file))),
    "bunny": ("bunny", lambda file: file["X"]),
    "diamonds": ("diamonds", _standardised),
    "letter": ("letter", lambda file: file["X"]),
    "BRIEF": ("brief100k", lambda file: file["X"]),
    "Morgan": ("morgan2048", lambda file: file["X"]),
}


@dataclass(frozen=True)
class Workload:
    source: str
    rows: int = 0  # of generated data
    width: int = 0
    k: int = 10
    dtype: str = "float32"
    queries: int = 2000
    far: bool = False  # move the queries well outside the data

    def load(self, folder: Path | None):
        """The rows and the queries. Raises FileNotFoundError where real data is missing."""
        if self.source in GENERATORS:
            table = GENERATORS[self.source](np.random.default_rng(1), self.rows + self.queries, self.width)
            X, Q = table[: self.rows], table[self.rows :]
        else:
            name, read = FILES[self.source]
            table = read(np.load((folder or Path()) / f"{name}.npz"))
            held_out = np.linspace(0, len(table) - 1, min(self.queries, len(table) // 2)).astype(int)
            X, Q = np.delete(table, held_out, axis=0), table[held_out]
        if self.far:
            Q = Q + 2 * np.ptp(X, axis=0) * np.random.default_rng(2).choice([-1, 1], Q.shape)
        return np.ascontiguousarray(X, self.dtype), np.ascontiguousarray(Q, self.dtype)

    def describe(self, X, Q) -> str:
        far = " far" if self.far else ""
        return f"{self.source}, {len(X):,} × {X.shape[1]} {self.dtype}, {len(Q):,}{far} queries, k={self.k}"
