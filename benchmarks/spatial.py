"""`vicinal.spatial.KDTree` beside SciPy's and its rivals."""

from functools import partial

import numpy as np
import scipy.spatial
from scipy.spatial.transform import Rotation

import vicinal.spatial
from benchmarks.data import Workload
from benchmarks.harness import OURS, Table, available, race
from benchmarks.peers import napf, pykdtree

TREES = {OURS: vicinal.spatial.KDTree, "scipy": scipy.spatial.KDTree}
cloud = partial(Workload, dtype="float64", queries=100_000)
OPEN = [
    cloud("uniform", 1_000, 2, k=1, queries=1_000),
    cloud("uniform", 1_000, 3, queries=10_000),
    cloud("clustered", 50_000, 2, k=5),
    cloud("uniform", 1_000_000, 3, k=1),
    cloud("uniform", 5_000_000, 3, queries=500_000),
    cloud("Gaussian", 100_000, 7, queries=5_000),
    cloud("bunny", k=1),
    cloud("LiDAR, shuffled", k=20),
]
PERIODIC = [
    cloud("uniform", 1_000, 3, queries=1_000),
    cloud("uniform", 100_000, 2, k=1),
    cloud("uniform", 5_000_000, 3, k=32),
]
BALLS = [  # the radius is the median distance to the k-th neighbour
    cloud("uniform", 1_000, 3, k=30, queries=1_000),
    cloud("uniform", 100_000, 2, k=3),
    cloud("uniform", 30_000, 3, k=300, queries=30_000),
    cloud("uniform", 1_000_000, 3, k=10),
    cloud("bunny", k=30),
    cloud("LiDAR, scan order", k=10),
]
ATOMS = [cloud("uniform", rows, 3, k=k) for rows, k in [(1_000, 50), (100_000, 50), (5_000_000, 10)]]


def _radius(X, Q, k):
    return float(np.median(vicinal.Index(X).query(Q[:500], k)[0][:, -1])) * (1 + 1e-7)


def _batch_queries(options):
    table = Table("Batch `query`", "geometric mean ≥ 4×, none below 2×")
    for workloads, boxsize in (OPEN, None), (PERIODIC, 1):
        for workload, label, X, Q in options.each(workloads, "query"):
            searches = {name: partial(tree(X, boxsize=boxsize).query, workers=-1) for name, tree in TREES.items()}
            np.testing.assert_allclose(*(search(Q[:500], workload.k)[0] for search in searches.values()), atol=1e-12)
            searches |= {} if boxsize else available({"pykdtree": pykdtree, "napf": napf}, X)
            seconds = race({name: partial(search, Q, workload.k) for name, search in searches.items()})
            table.add(label + ", periodic" * bool(boxsize), seconds)
    return [table]


def _ball_jobs(options):
    arrays = Table("Pairs and counts, as arrays", "≥ 4× SciPy")
    objects = Table("Pairs, as Python objects", "none: making the objects takes most of the time")
    lists = Table("Balls, as lists", "≥ 2× SciPy")
    jobs = {
        "`query_pairs`": (arrays, lambda tree, other, r: tree.query_pairs(r, output_type="ndarray")),
        "`sparse_distance_matrix`": (
            arrays,
            lambda tree, other, r: other.sparse_distance_matrix(tree, r, output_type="coo_matrix"),
        ),
        "`count_neighbors`": (arrays, lambda tree, other, r: tree.count_neighbors(tree, r)),
        "`count_neighbors`, 200 radii": (
            arrays,
            lambda tree, other, r: other.count_neighbors(tree, np.linspace(0, 2 * r, 200)),
        ),
        "`query_pairs`, a set": (objects, lambda tree, other, r: tree.query_pairs(r)),
        "`sparse_distance_matrix`, DOK": (objects, lambda tree, other, r: other.sparse_distance_matrix(tree, r)),
        "`query_ball_point`": (lists, lambda tree, other, r: tree.query_ball_point(other.data, r, workers=-1)),
        "`query_ball_tree`": (lists, lambda tree, other, r: other.query_ball_tree(tree, r)),
    }
    for title, (table, job) in jobs.items():
        for workload, label, X, Q in options.each(BALLS[::4] if table is objects else BALLS, title):
            r = _radius(X, Q, workload.k)
            trees = {name: (tree(X), tree(Q)) for name, tree in TREES.items()}
            assert len({other.count_neighbors(tree, r) for tree, other in trees.values()}) == 1
            seconds = race({name: partial(job, *pair, r) for name, pair in trees.items()})
            table.add(f"{title}: {label.replace('k=', 'about ')} each", seconds)
    return [arrays, lists, objects]


def _vesin(X, r):
    from vesin import NeighborList

    return partial(NeighborList(cutoff=r, full_list=False).compute, X, np.eye(3), True, "P")


def _periodic_pairs(options):
    table = Table("Periodic pairs, build included", "≥ 1× vesin")
    for workload, label, X, Q in options.each(ATOMS, "vesin"):
        r = _radius(X, Q, workload.k)
        calls = available({"vesin": _vesin}, X, r)
        calls[OURS] = lambda X=X, r=r: [vicinal.spatial.KDTree(X, boxsize=1).query_pairs(r, output_type="ndarray")]
        assert len({len(call()[0]) for call in calls.values()}) == 1
        table.add(f"{label.rsplit(', ', 2)[0]}, about {workload.k} each", race(calls))
    return [table]


def _one_by_one(search, points, argument):
    for point in points:
        search(point, argument)


def _single_points(options):
    table = Table("1,000 calls with one point each", "≥ 1× SciPy")
    for _, label, X, Q in options.each([cloud("uniform", rows, 3, queries=1_000) for rows in (1_000, 10**6)], "single"):
        trees = {name: tree(X) for name, tree in TREES.items()}
        for method, name, argument in ("query", "k=1", 1), ("query_ball_point", "about 10 each", _radius(X, Q, 10)):
            calls = {peer: partial(_one_by_one, getattr(tree, method), Q, argument) for peer, tree in trees.items()}
            table.add(f"`{method}`: {label.rsplit(', ', 2)[0]}, {name}", race(calls))
    return [table]


def _align(tree, target, moving):
    """Iterative closest points, with Kabsch's rotation."""
    for _ in range(20):
        matched = target[tree(target).query(moving, workers=-1)[1]]
        centred = moving - moving.mean(axis=0)
        left, _, right = np.linalg.svd(centred.T @ matched)
        moving = centred @ (left @ right) + matched.mean(axis=0)
    return moving


def _alignment(options):
    table = Table("Aligning by ICP, with a tree built in each of 20 steps", "≥ 3× SciPy")
    for _, label, X, _ in options.each([cloud("bunny", queries=1)], "ICP"):
        moving = Rotation.from_euler("xz", [10, 15], degrees=True).apply(X) + 0.01
        calls = {name: partial(_align, tree, X, moving) for name, tree in TREES.items()}
        np.testing.assert_allclose(*(call() for call in calls.values()), atol=1e-9)
        table.add(label.rsplit(", ", 2)[0], race(calls))
    return [table]


def spatial(options):
    parts = _batch_queries, _ball_jobs, _periodic_pairs, _single_points, _alignment
    return [table for part in parts for table in part(options)]
