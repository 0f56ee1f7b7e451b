"""Right answers, worked out directly in NumPy, and awkward data to ask about."""

from unittest.mock import patch

import numpy as np
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import vicinal
from vicinal.search.scan.search import Scan


def in_fixed_order(terms):
    """The documented order of summation: axis j into partial sum j mod 8, then those from first to last."""
    total = np.zeros(terms.shape[:-1])
    for first in range(min(8, terms.shape[-1])):
        total += np.cumsum(terms[..., first::8], axis=-1)[..., -1]
    return total


def euclidean(Q, X):
    X, table = np.asarray(X, float), []
    for query in np.asarray(Q, float):
        squares = in_fixed_order((X - query) ** 2)
        distances, tiny = np.sqrt(squares), squares < 2.0**-900
        distances[tiny] = np.sqrt(in_fixed_order(((X[tiny] - query) * 2.0**600) ** 2)) / 2.0**600
        table.append(distances)
    return np.array(table)


def ranked(table, is_seen):
    """Each query's distances and rows, by distance and then by row, and which it sees. Those come first."""
    rows = np.lexsort((table, ~is_seen))
    return np.take_along_axis(table, rows, axis=1), rows, np.take_along_axis(is_seen, rows, axis=1)


def seen(table, Q, where=None, exclude=None):
    is_seen = np.ones(table.shape, bool) & (True if where is None else where)
    if Q is None:
        np.fill_diagonal(is_seen, False)
    for query, rows in enumerate(() if exclude is None else exclude):
        is_seen[query, rows] = False
    return is_seen


def check_nearest(index, Q, k, table, **selection):
    distances, rows, _ = ranked(table, seen(table, Q, **selection))
    found = index.query(Q, k, **selection)
    assert_array_equal(found[1], rows[:, :k])
    assert_array_equal(found[0], distances[:, :k])


def check_radius(index, Q, r, table, k=None, **selection):
    distances, rows, is_seen = ranked(table, seen(table, Q, **selection))
    within = is_seen & (distances <= np.reshape(r, (-1, 1)))
    assert_array_equal(index.count(Q, r, **selection), within.sum(axis=1))
    within[:, k or table.shape[1] :] = False
    found = index.query_radius(Q, r, k, **selection)
    assert_array_equal(found.offsets, np.append(0, np.cumsum(within.sum(axis=1))))
    assert_array_equal(found.rows, rows[within])
    assert_array_equal(found.distances, distances[within])


def check_pairs(index, r, table):
    distances, pairs = index.pairs(r)
    assert_array_equal(pairs, np.argwhere(np.triu(table <= r, 1)))
    assert_array_equal(distances, table[*pairs.T])


def draw_selection(random, table):
    size = table.shape[1]
    selection = {}
    if random.random() < 0.25:
        selection["where"] = (
            random.random(size) if random.random() < 0.7 else table[0].argsort().argsort() / size
        ) >= (random.choice([0.05, 0.5, 0.98]))
    if random.random() < 0.2:
        nearest = np.argsort(table, axis=1)[:, :40]
        selection["exclude"] = [random.permutation(rows)[: random.integers(41)] for rows in nearest]
    return selection


def _shell(random, shape):
    """The last row is all but equally far from the others."""
    rows = random.normal(size=shape)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows *= 1 + random.normal(size=(shape[0], 1)) * 10.0 ** random.integers(-15, -2)
    rows[-1] = 0
    return rows


def _rounded_against(random, shape):
    """Every value is almost half a step from its 8-bit code, in a direction that the rows share: the worst case."""
    signs = random.choice([-1, 1], (1, shape[1])) * random.choice([-1, 1], (shape[0], 1))
    rows = signs * (random.integers(100, 102, shape) + random.choice([0.49, 0.51], (shape[0], 1)))
    rows[:, 0] = 126.9
    rows[::2] = 0  # pins the median
    return rows


DATA = {
    "normal": lambda random, shape: random.normal(size=shape),
    "offset": lambda random, shape: random.random(shape) + 10.0 ** random.integers(2, 13),
    "grid": lambda random, shape: random.integers(0, random.integers(2, 9), shape),
    "copies": lambda random, shape: random.normal(size=(7, shape[1]))[random.integers(7, size=shape[0])],
    "some copies": lambda random, shape: random.normal(size=shape) * (random.random((shape[0], 1)) < 0.7),
    "constant": lambda random, shape: np.full(shape, 3.5),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape),
    "mixed scales": lambda random, shape: random.normal(size=shape) * 10.0 ** random.integers(-9, 9, shape[1]),
    "row scales": lambda random, shape: random.normal(size=shape) * 10.0 ** random.integers(-300, 140, (shape[0], 1)),
    "one scale": lambda random, shape: (
        random.normal(size=shape) * 10.0 ** random.choice([-320, -200, -160, -30, 30, 140])
    ),
    "clumps": lambda random, shape: (
        random.normal(size=shape) + 1e5 * random.normal(size=(9, shape[1]))[random.integers(9, size=shape[0])]
    ),
    "drift": lambda random, shape: np.cumsum(random.normal(size=shape), axis=0),
    "shell": _shell,
    "rounded against": _rounded_against,
}


def draw_data(random, dtypes=(np.float64, np.float32, np.uint8)):
    """Rows and queries of a random kind, size and dtype."""
    count = int(random.choice([1, 2, 15, 17, 33, 200, 700, 2500, 6000]))
    width, queries = int(random.choice([1, 2, 3, 5, 8, 9, 16, 21, 70])), int(random.choice([1, 5, 40]))
    table = DATA[random.choice(list(DATA))](random, (count + queries, width)).astype(float)
    dtype = dtypes[random.integers(len(dtypes))]
    if dtype in (np.uint8, np.int8):
        table = np.abs(table * 20) % 256 + np.iinfo(dtype).min
    largest = 6e4 if dtype is np.float16 else 1e38
    table = np.clip(table, -largest, largest).astype(dtype) if dtype is not np.float64 else table
    X, Q = table[:count], table[count:]
    return X, [Q, Q, X[:queries], Q.astype(float) + 1e6 * (random.random() - 0.5)][random.integers(4)]


def check_collectors(random, index, Q, table):
    """One of the collectors, with a radius that some distances equal. Mostly the rows are arranged first."""
    if random.random() < 0.8:
        assert index.algorithm in ("brute", "kd_tree", "ball_tree")
    selection = draw_selection(random, table)
    most = seen(table, Q, **selection).sum(axis=1).min()
    if most and random.random() < 0.6:
        k = min(most, int(random.choice([1, 2, 10, 31, 33, 100, most])))
        return check_nearest(index, Q, k, table, **selection)
    radii = np.sort(table, axis=1)[:, random.integers(min(table.shape[1], random.choice([3, 50, 10_000])))]
    r, k = [radii, radii[0], 0][random.integers(3)], [None, None, 1, 20][random.integers(4)]
    check_radius(index, Q, r, table, k, **selection)
    if Q is None:
        check_pairs(index, radii[0], table)


def check_euclidean_case(seed, algorithms=("brute", "kd_tree", "ball_tree", "auto"), **drawing):
    from vicinal import Index

    random = np.random.default_rng(seed)
    X, Q = draw_data(random, **drawing)
    options = {"leaf_size": [None, 1, 40, 1000][random.integers(4)], "n_jobs": int(random.choice([1, 2, 5]))}
    index = Index(X, algorithm=str(random.choice(algorithms)), **options)
    if len(X) <= 700 and random.random() < 0.3:
        check_collectors(random, index, None, euclidean(X, X))
    else:
        check_collectors(random, index, Q, euclidean(Q, X))


def check_nearest_case(seed, algorithm, in_halves):
    """Compiles as little as will exercise an algorithm."""
    from vicinal import Index

    random = np.random.default_rng(seed)
    X, Q = draw_data(random, [np.float16 if in_halves else np.float32])
    index = Index(X, algorithm=algorithm)
    assert index.algorithm == algorithm
    check_nearest(index, Q, min(len(X), int(random.choice([1, 10, 100]))), euclidean(Q, X))


def check_graph_case(seed, metrics=("euclidean",)):
    """The scan that scores each pair once, on rows too few to repay it."""
    random = np.random.default_rng(seed)
    shape = int(random.choice([70, 600, 1100, 2100])), int(random.choice([3, 9]))
    X = DATA[list(DATA)[seed % len(DATA)]](random, shape).astype(float)
    metric = str(random.choice(metrics))
    table = vicinal.pairwise_distances(X, metric=metric)
    index = vicinal.Index(X, metric, algorithm="brute", n_jobs=int(random.choice([1, 3])))
    assert index.algorithm == "brute"
    with patch.object(Scan, "_waves_for", lambda _, job: (4 + seed % 3) * job.is_graph):
        check_collectors(random, index, None, table)


def check_screen_case(seed, metrics=("euclidean",), **drawing):
    """The float32 screen, kept on however few rows there are and however many pass."""
    random = np.random.default_rng(seed)
    X, Q = draw_data(random, **drawing)
    if seed % 10 == 0:
        X, Q = (np.tile(rows[:200], 40) for rows in (X, Q))
    metric = str(random.choice(metrics))
    with patch("vicinal.search.costs.screened", return_value=0), patch("vicinal.search.screen.FIRST_ROWS", 2**30):
        index = vicinal.Index(X, metric, n_jobs=int(random.choice([1, 3])))
        table = vicinal.pairwise_distances(Q, X, metric)
        check_nearest(index, Q, min(len(X), int(random.choice([1, 3, 20]))), table)
        check_radius(index, Q, np.sort(table)[:, min(len(X) - 1, 2)], table)


def check_wide_scan(metric):
    """Rows that drive the filters' narrow sums to their ends, over several runs of words."""
    random = np.random.default_rng(0)
    X = random.choice([0.0, 1.0], (700, 1100), p=[0.02, 0.98]) * (np.arange(700) % 3 > 0)[:, None]
    X[::7, :64] = random.normal(size=(100, 64)) > 0
    index = vicinal.Index(X, metric, algorithm="brute")
    assert index.algorithm == "brute"
    table = cdist(X[:40], X, metric)
    np.testing.assert_allclose(index.query(X[:40], 300)[0], np.sort(table)[:, :300], atol=1e-12)
    np.testing.assert_allclose(index.query(X[:40], 3)[0], np.sort(table)[:, :3], atol=1e-12)


def _box_table(Q, X, p, box):
    """For points in the box, or on an open axis."""
    low = np.minimum(Q[:, None], X)
    high = np.maximum(Q[:, None], X)
    gaps = np.minimum(high - low, (np.where(box > 0, box, np.inf) - high) + low)
    return np.sqrt(in_fixed_order(gaps**2)) if p == 2 else in_fixed_order(gaps)


def check_spatial_case(seed):
    random = np.random.default_rng(seed)
    width = random.choice([1, 2, 3, 4, 6])
    box = random.choice([0, 16.0], width) * (seed % 4 == 0)
    p = 1 if seed % 4 == 1 else 2
    grid = random.choice([1, 1 / 8, 2.0**-40])
    X, Q = (np.floor(16 * random.random((random.choice([1, 17, 300, 2200]), width)) ** 2 / grid) * grid for _ in "XQ")
    tree, other = (vicinal.spatial.KDTree(points, boxsize=box) for points in (X, Q))
    table = _box_table(Q, X, p, box)
    r = np.quantile(table, random.choice([0, 0.001, 0.02, 0.1]), method="lower")
    is_within = table <= r

    ranks = np.argsort(table, axis=1, kind="stable")[:, :5]
    distances, indices = tree.query(Q, 5, p=p, distance_upper_bound=r)
    expected = np.where(np.take_along_axis(table, ranks, 1) < r, ranks, len(X))
    assert_array_equal(indices[:, : len(X)], expected)
    assert_array_equal(np.isinf(distances), indices == len(X))

    lists = [np.flatnonzero(row).tolist() for row in is_within]
    assert tree.query_ball_point(Q, r, p).tolist() == other.query_ball_tree(tree, r, p) == lists
    assert [tree.query_ball_point(x, r, p) for x in Q[:10]] == lists[:10]

    entries = np.sort(other.sparse_distance_matrix(tree, r, p, "ndarray"), order=["i", "j"])
    assert_array_equal([entries["i"], entries["j"], entries["v"]], [*is_within.nonzero(), table[is_within]])
    matrix = other.sparse_distance_matrix(tree, r, p, "coo_matrix")
    assert_array_equal(matrix.toarray(), table * is_within)
    pairs = tree.query_pairs(r, p, output_type="ndarray")
    expected = np.argwhere(np.triu(_box_table(X, X, p, box) <= r, 1))
    assert_array_equal(pairs[np.lexsort(pairs.T[::-1])], expected)

    radii = np.append(random.choice(table.ravel(), random.choice([1, 7])), r)
    weights = random.integers(-2, 5, len(Q)), random.integers(-2, 5, len(X))
    assert other.count_neighbors(tree, r, p) == is_within.sum()
    assert other.count_neighbors(tree, radii, p).tolist() == [(table <= radius).sum() for radius in radii]
    expected = [weights[0] @ (table <= radius) @ weights[1] for radius in radii]
    assert other.count_neighbors(tree, radii, p, weights).tolist() == expected


def instruction_sets():
    """The environment that selects each instruction tier, and whether this machine can run it."""
    from vicinal.runtime.target import TIERS, host_features, settings_for

    features = set(host_features().split(","))
    return {tier.name: (settings_for(tier), all(f"+{name}" in features for name in tier.features)) for tier in TIERS}
