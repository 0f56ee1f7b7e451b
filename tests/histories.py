"""Random histories of adding, removing and asking, against a table of the rows that remain."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from oracle import DATA, check_collectors
from scipy import sparse

from vicinal import Index, PackedBits, pairwise_distances

KINDS = {
    "scan": ("euclidean", "brute", np.asarray),
    "kd_tree": ("euclidean", "kd_tree", np.asarray),
    "ball_tree": ("euclidean", "ball_tree", np.asarray),
    "auto": ("cosine", "auto", np.asarray),
    "sparse": ("cosine", "auto", lambda rows: sparse.csr_array(rows * (rows > np.median(rows) if rows.size else 0))),
    "bits": ("jaccard", "auto", lambda rows: PackedBits(np.packbits(rows % 1 > 0.5, axis=1), rows.shape[1])),
}


class Renumbered:
    """An index as if its remaining rows were numbered from 0, which is how the oracle knows them."""

    def __init__(self, index, numbers, issued):
        self.index, self.numbers, self.issued = index, numbers, issued

    algorithm = property(lambda self: self.index.algorithm)

    def _selection(self, where=None, exclude=None):
        mask = None if where is None else np.isin(np.arange(self.issued), self.numbers[where])
        return {"where": mask, "exclude": exclude and [self.numbers[rows] for rows in exclude]}

    def _places(self, rows):
        assert np.isin(rows, self.numbers).all()
        return np.searchsorted(self.numbers, rows)

    def query(self, Q, k, **selection):
        distances, rows = self.index.query(Q, k, **self._selection(**selection))
        return distances, self._places(rows)

    def count(self, Q, r, **selection):
        return self.index.count(Q, r, **self._selection(**selection))

    def query_radius(self, Q, r, k, **selection):
        found = self.index.query_radius(Q, r, k, **self._selection(**selection))
        return type(found)(found.offsets, found.distances, self._places(found.rows))

    def pairs(self, r):
        distances, pairs = self.index.pairs(r)
        return distances, self._places(pairs)


def check_history(kind, seed, reopen=lambda index: pickle.loads(pickle.dumps(index))):
    random, (metric, algorithm, form) = np.random.default_rng(seed), KINDS[kind]
    width = int(random.choice([2, 9, 70]))
    source = DATA[random.choice(["normal", "grid", "copies", "some copies", "drift"])](random, (12_000, width))
    issued = int(random.choice([0, 0, 50, 3000]))
    given = [form(source[:issued].astype(float))]
    index, numbers = Index(given[0], metric, algorithm=algorithm), np.arange(issued)
    for action in random.choice(["add", "remove", "ask", "reopen"], 25, p=[0.35, 0.25, 0.35, 0.05]):
        if action == "add":
            count = min(int(random.choice([0, 1, 1, 7, 100, 2500])), len(source) - issued)
            given.append(form(source[issued : issued + count].astype(float)))
            assert_array_equal(index.add(given[-1]), np.arange(issued, issued + count))
            numbers, issued = np.append(numbers, np.arange(issued, issued + count)), issued + count
        elif action == "remove":
            gone = random.random(len(numbers)) < random.choice([0.002, 0.1, 0.6, 1], p=[0.4, 0.3, 0.25, 0.05])
            index.remove(random.permutation(numbers[gone]))
            numbers = numbers[~gone]
        elif action == "reopen":
            index = reopen(index)
        elif len(numbers):
            X = _joined(given)[numbers]
            is_graph = len(numbers) < 400 and random.random() < 0.4
            Q = None if is_graph else form(source[random.integers(len(source), size=random.choice([1, 30]))] * 1.0)
            table = pairwise_distances(X if is_graph else Q, X, metric)
            check_collectors(random, Renumbered(index, numbers, issued), Q, table)
        assert len(index) == len(numbers)
    assert_array_equal(index.rows, numbers)


def _joined(parts):
    if isinstance(parts[0], PackedBits):
        return PackedBits(np.vstack([part.array for part in parts]), parts[0].shape[1])
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)
