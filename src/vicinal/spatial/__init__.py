"""`scipy.spatial.KDTree` and `cKDTree`, answered by an `Index`. docs/scipy.md lists what differs."""

from vicinal.spatial.kdtree import KDTree, cKDTree

__all__ = ["KDTree", "cKDTree"]
