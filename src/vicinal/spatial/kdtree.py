"""SciPy's signatures, shapes and boundary rules."""

import math
import operator
import os
from collections.abc import Collection
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from vicinal.index import Index, answers
from vicinal.index.plan import ALWAYS_A_TREE
from vicinal.index.validation import as_radii, checked_k, unwrapped
from vicinal.metrics.norms import Euclidean
from vicinal.runtime.arrays import Array, read_only
from vicinal.search.base import Job
from vicinal.search.collectors import NO_ROW, Count
from vicinal.search.radius import search_radius
from vicinal.search.selector import EVERY_ROW
from vicinal.search.tree.build import build_tree
from vicinal.search.tree.join import WIDEST, Join
from vicinal.search.tree.nodes import Boxes
from vicinal.spatial.outputs import MATRIX_OUTPUTS, PAIR_OUTPUTS, ListedPairs, Pairs, as_lists

ROUNDING = 1e-12  # the most by which `eps` widens a radius
LOPSIDED = 16  # rows for each query, beyond which a leaf of queries spans too many leaves of rows


def _real_array(values: Any, name: str) -> Array:
    array = values if type(values) is np.ndarray else np.asarray(unwrapped(values, name))
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real: KDTree does not work with complex data")
    return array


def _box_sizes(boxsize: ArrayLike, data: Array) -> Array:
    if np.ndim(boxsize) > 1 or np.size(boxsize) not in (1, data.shape[1]):
        raise ValueError(f"boxsize must be one number, or one for each of the {data.shape[1]} axes, not {boxsize!r}")
    sizes = np.full(data.shape[1], boxsize, np.float64)
    for row, axis in np.argwhere((sizes > 0) & ((data < 0) | (data >= sizes)))[:1]:
        raise ValueError(
            f"data has {data[row, axis]} in row {row}, column {axis}, which is outside the periodic box "
            f"[0, {sizes[axis]}). Wrap the points into it first"
        )
    return sizes


def _n_jobs(workers: int | None) -> int | None:
    if workers is not None and operator.index(workers) < 1:
        if workers != -1:
            raise ValueError(f"workers must be None, -1 or a positive integer, not {workers}")
        if os.cpu_count() is None:
            raise NotImplementedError("Cannot determine the number of processors: give workers as a number")
    return workers


def _ranks(k: Any) -> Array:
    ranks = np.asarray(k)
    if ranks.ndim != 1 or ranks.dtype.kind not in "iu" or not len(ranks) or ranks.min() < 1:
        raise ValueError(f"k must be an integer or a sequence of integers, from 1 up, not {k!r}")
    return ranks


def _weights(weights: Any, count: int) -> Array:
    checked = np.array(weights, np.float64)
    if checked.shape != (count,) or not np.isfinite(checked).all():
        raise ValueError(f"weights must be {count} finite numbers, one for each point, not {weights!r:.60}")
    return checked


def _radii(r: Any, shape: tuple[int, ...], eps: float) -> Array:
    """Programs give `eps` so as not to lose points that rounding has put just outside a ball."""
    radii = as_radii(np.broadcast_to(r, shape).ravel() if np.ndim(r) else r, math.prod(shape))
    return radii * (1 + min(eps, ROUNDING)) if eps > 0 else radii


def _one_radius(r: Any, eps: float) -> float:
    if np.size(r) != 1:
        raise ValueError(f"The radius must be one number, not {r!r:.60}")
    return float(_radii(np.squeeze(r), (), eps)[0])


def _check_output_type(output_type: str, known: Collection[str]) -> None:
    if output_type not in known:
        raise ValueError(f"output_type must be one of {', '.join(map(repr, known))}, not {output_type!r}")


class cKDTree:
    """The same as `vicinal.spatial.KDTree`, but that leafsize is 16 by default and one neighbour is a Python int."""

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 16,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        points = _real_array(data, "data")
        if points.ndim != 2:
            raise ValueError(f"data must have the shape (n, m) of n points on m axes, not {points.shape}")
        if leafsize < 1:
            raise ValueError(f"leafsize must be at least 1, not {leafsize}")
        self._leafsize = int(leafsize)
        self._data = read_only(points.astype(np.float64, order="C", copy=bool(copy_data)))
        self._boxsize = None if boxsize is None else read_only(_box_sizes(boxsize, self._data))
        self._indexes = {2.0: self._new_index(points, 2.0)}

    def _new_index(self, points: Array, p: float) -> Index:
        algorithm = "kd_tree" if self.m <= ALWAYS_A_TREE else "auto"
        return Index(points, "minkowski", algorithm=algorithm, metric_params={"p": p, "boxsize": self.boxsize})

    def _index(self, p: float) -> Index:
        if p not in self._indexes:
            if not p >= 1:
                raise ValueError(f"p must be between 1 and infinity, not {p}")
            index = self._new_index(self._points, p)
            self._indexes = {2.0: self._indexes[2.0], p: index}  # so that a loop over p holds only two
            return index
        return self._indexes[p]

    @property
    def _points(self) -> Array:
        """As they were when the tree was built, whatever has become of `data`."""
        return self._indexes[2.0].data

    def _in_tree_order(self) -> tuple[Array, Array | slice]:
        """The points in an order that is quick to search for, and their indices."""
        tree = self._indexes[2.0]._contents.only_tree
        return tree.in_own_order(slice(0, self.n)) if tree else (self._points, slice(None))

    def __getstate__(self) -> dict[str, Any]:
        """With any attributes that a subclass or its user has added."""
        rebuilt = "_leafsize", "_data", "_boxsize", "_indexes", "_bounds", "_order"
        added = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return added | {"data": self._points, "leafsize": self.leafsize, "boxsize": self.boxsize}

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = dict(state)
        cKDTree.__init__(self, added.pop("data"), added.pop("leafsize"), boxsize=added.pop("boxsize"))
        vars(self).update(added)

    @property
    def data(self) -> Array:
        """The points, in float64."""
        return self._data

    @property
    def n(self) -> int:
        """The number of points."""
        return len(self._data)

    @property
    def m(self) -> int:
        """The number of axes."""
        return int(self._data.shape[1])

    @property
    def leafsize(self) -> int:
        return self._leafsize

    @property
    def boxsize(self) -> Any:
        """The period of each axis, or None."""
        return self._boxsize

    @property
    def mins(self) -> Array:
        """The least value on each axis."""
        return self._bounds[0]

    @property
    def maxes(self) -> Array:
        """The greatest value on each axis."""
        return self._bounds[1]

    @property
    def indices(self) -> Array:
        """The points in the order of a kd-tree's leaves, so that near ones come together."""
        return self._order[0]

    @property
    def size(self) -> int:
        """The number of nodes in that tree."""
        return self._order[1]

    @property
    def tree(self) -> NoReturn:
        raise AttributeError("Vicinal's KDTree has no node objects. To walk a tree's nodes, use SciPy's")

    @cached_property
    def _bounds(self) -> Array:
        points = self._points if self.n else np.zeros((1, self.m))
        return read_only(np.array([points.min(axis=0), points.max(axis=0)], np.float64))

    @cached_property
    def _order(self) -> tuple[Array, int]:
        if not self.n:
            return np.empty(0, np.intp), 1
        leaves = build_tree(Euclidean(), Boxes, self._points, self.leafsize, None).leaves
        return read_only(leaves.rows[: self.n].astype(np.intp)), 2 ** (leaves.depth + 1) - 1

    def _job(self, points: Array, p: float, workers: int | None) -> Job:
        if points.shape[-1:] != (self.m,) and (points.ndim or self.m > 1):
            raise ValueError(f"x must consist of vectors of length {self.m}, but has shape {points.shape}")
        job = self._index(p)._job(points.reshape(-1, self.m))
        job.n_jobs = workers
        return job

    def _index_of(self, other: Any, p: float) -> Index:
        """The other tree's points, in this one's box, as in SciPy. It may be one of SciPy's trees."""
        if not hasattr(other, "query_ball_tree"):
            raise TypeError(f"other must be a KDTree, not {type(other).__name__}")
        if other.m != self.m:
            raise ValueError(f"The trees must have the same number of axes, but have {self.m} and {other.m}")
        if isinstance(other, cKDTree) and np.array_equal(other.boxsize, self.boxsize):
            return other._index(p)
        return self._new_index(getattr(other, "_points", other.data), p)

    def _job_in(self, index: Index) -> Job:
        """The queries are this tree's points."""
        if index not in self._indexes.values():
            return index._job(self._points)
        job = index._job(None)
        job.selector = EVERY_ROW
        return job

    def _pairs_with(self, index: Index, radius: float, once: bool) -> Pairs:
        own = index if index in self._indexes.values() else self._indexes[2.0]
        queries = own._contents.only_tree
        rows = index._contents.only_tree
        if queries and rows and self.m <= WIDEST and rows.size <= LOPSIDED * queries.size:
            return Join(queries.tree, rows.tree, radius, once, None)
        job = self._job_in(index)
        radii = np.full(self.n, radius)
        return ListedPairs(answers.later_rows(job, radii)[1] if once else search_radius(job, radii, True))

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: float = np.inf,
        workers: int | None = None,
    ) -> tuple[Any, Any]:
        """Find the nearest points, ordered by distance and then by index.

        Parameters
        ----------
        x : array-like of shape (..., m)
        k : int or sequence of int, default=1
            How many neighbours, or which: [2] gives only the second nearest.
        eps : float, default=0.0
            Has no effect: the answer is exact.
        p : float, default=2.0
            The Minkowski norm, from 1 to infinity.
        distance_upper_bound : float, default=inf
            Only points that are nearer than this count.
        workers : int, optional
            The most threads to use. By default, and for -1, all cores.

        Returns
        -------
        distances, indices : ndarray of shape (..., k)
            The last axis is dropped if k is the integer 1. A missing neighbour has an infinite distance and index `n`.
        """
        points = _real_array(x, "x")
        workers = _n_jobs(workers)
        if not distance_upper_bound >= 0:
            raise ValueError(f"distance_upper_bound must be zero or positive, not {distance_upper_bound}")
        is_bounded = distance_upper_bound < np.inf
        radius = math.nextafter(distance_upper_bound, -1) if is_bounded else np.inf
        ranks = None if type(k) is int or np.isscalar(k) else _ranks(k)
        most = checked_k(k if ranks is None else int(ranks.max()), None, False)
        single = self._index(p)._contents.single()
        found = single and single.nearest(points, most, radius)
        distances, indices = found or answers.padded_nearest(self._job(points, p, workers), most, radius)
        if is_bounded or most > self.n:
            indices[indices == NO_ROW] = self.n
        shape = points.shape[:-1]
        if ranks is not None:
            distances = distances[:, ranks - 1]
            indices = indices[:, ranks - 1]
        if ranks is not None or most > 1:
            shape += distances.shape[1:]
        if not shape:
            return distances.item(), self._int(indices.item())
        return distances.reshape(shape), indices.reshape(shape)

    _int: Any = int

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0.0,
        workers: int | None = None,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """Find the points within distance r, inclusive.

        Parameters
        ----------
        x : array-like of shape (..., m)
        r : float or array-like that broadcasts to shape (...)
        p, workers
            As for `query`.
        eps : float, default=0.0
            If positive, it widens r by a relative 1e-12 at most: enough for rounding. Nothing is approximated.
        return_sorted : bool, optional
            Has no effect: indices always rise.
        return_length : bool, default=False
            Only count them.

        Returns
        -------
        list of int, or object ndarray of shape (...)
            A list for one point, and otherwise an array of lists. With `return_length`, their lengths.
        """
        points = _real_array(x, "x")
        workers = _n_jobs(workers)
        single = None if eps else self._index(p)._contents.single()
        if single and (rows := single.within(points, r)) is not None:
            return np.intp(len(rows)) if return_length else rows
        job = self._job(points, p, workers)
        shape = points.shape[:-1]
        radii = _radii(r, shape, eps)
        if return_length:
            counted = Count.empty(radii)
            job.fill(counted)
            return counted.totals.reshape(shape)[()]
        lists = as_lists(search_radius(job, radii, True), self.n)
        return np.fromiter(lists, object, job.count).reshape(shape) if shape else lists[0]

    def query_ball_tree(self, other: cKDTree, r: float, p: float = 2.0, eps: float = 0.0) -> list[list[int]]:
        """For each point of this tree, the rising indices of the other's points within distance r, inclusive."""
        job = self._job_in(self._index_of(other, p))
        return as_lists(search_radius(job, np.full(self.n, _one_radius(r, eps)), True), other.n)

    def query_pairs(self, r: float, p: float = 2.0, eps: float = 0.0, output_type: str = "set") -> Any:
        """Find the pairs (i, j) of points within distance r, inclusive, with i < j.

        Parameters
        ----------
        r : float
        p, eps
            As for `query_ball_point`.
        output_type : {"set", "ndarray"}, default="set"
            The array has shape (n_pairs, 2), is not sorted, and is many times quicker to make.
        """
        _check_output_type(output_type, PAIR_OUTPUTS)
        pairs = self._pairs_with(self._index(p), _one_radius(r, eps), True)
        return PAIR_OUTPUTS[output_type](pairs, (self.n, self.n))

    def count_neighbors(
        self, other: cKDTree, r: ArrayLike, p: float = 2.0, weights: Any = None, cumulative: bool = True
    ) -> Any:
        """Count the pairs of a point from each tree within distance r, inclusive. Many radii take one pass.

        Parameters
        ----------
        other : KDTree
            It may be this tree. Each pair then counts twice, and each point counts with itself.
        r : float or array-like of shape (n_radii,)
        p : float, default=2.0
        weights : tuple of two array-likes or Nones, optional
            Those of this tree's points and of the other's: a pair counts as their product. If the trees are the same,
            one array will do.
        cumulative : bool, default=True
            If False, count only the pairs beyond the radius before. The radii must then not fall.

        Returns
        -------
        number or ndarray of shape (n_radii,)
            Integers, unless there are weights.
        """
        index = self._index_of(other, p)
        if np.ndim(r) > 1:
            raise ValueError(f"r must be a number or have one dimension, but has shape {np.shape(r)}")
        radii = as_radii(r, np.size(r))
        if not isinstance(weights, tuple):
            if weights is not None and other is not self:
                raise ValueError("For two different trees, weights must be a tuple: those of this one, and the other's")
            weights = weights, weights
        if not cumulative and (radii[1:] < radii[:-1]).any():
            raise ValueError("r must be non-decreasing if cumulative is False")
        count = answers.pairs_within if cumulative else answers.histogram
        points, order = self._in_tree_order()
        own_weights = None if weights[0] is None else _weights(weights[0], self.n)[order]
        counts = count(
            index._job(points), radii, own_weights, None if weights[1] is None else _weights(weights[1], other.n)
        )
        return counts if np.ndim(r) else counts.item()

    def sparse_distance_matrix(
        self, other: cKDTree, max_distance: float, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        """The distances up to `max_distance`, inclusive, from this tree's points to the other's.

        Parameters
        ----------
        other : KDTree
        max_distance : float
        p : float, default=2.0
        output_type : {"dok_matrix", "dok_array", "coo_matrix", "coo_array", "dict", "ndarray"}, default="dok_matrix"
            The ndarray has the fields i, j and v. It and the COO forms are not sorted, and are many times quicker to
            make.
        """
        _check_output_type(output_type, MATRIX_OUTPUTS)
        pairs = self._pairs_with(self._index_of(other, p), _one_radius(max_distance, 0), False)
        return MATRIX_OUTPUTS[output_type](pairs, (self.n, other.n))


class KDTree(cKDTree):
    """A kd-tree with SciPy's interface. For scikit-learn's, whose answers have other shapes, see `vicinal.KDTree`.

    Parameters
    ----------
    data : array-like of shape (n, m)
        The tree holds a copy, so changing them later changes no answer.
    leafsize, compact_nodes, balanced_tree
        Have no effect on a search.
    copy_data : bool, default=False
        Whether the attribute `data` must be a copy too.
    boxsize : float or array-like of shape (m,), optional
        The period of each axis, or 0 for an open one. The points must lie in [0, boxsize); queries may lie anywhere.

    Attributes
    ----------
    data : float64 ndarray of shape (n, m)
    n, m, leafsize : int
    boxsize : ndarray of shape (m,), or None

    Examples
    --------
    >>> from vicinal.spatial import KDTree
    >>> tree = KDTree([[0, 0], [3, 4], [9, 0]], boxsize=10)
    >>> tree.query([0, 0], k=2)
    (array([0., 1.]), array([0, 2]))
    >>> tree.query_pairs(1)
    {(0, 2)}
    """

    _int = np.intp

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        super().__init__(data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize)
