"""Contenders. Each builds on X and returns a function of (Q, k), or None where it does not apply."""

import os
from functools import partial

import numpy as np
from scipy.spatial import KDTree

import vicinal
from benchmarks.harness import OURS


def ours(**options):
    return lambda X: vicinal.Index(X, **options).query


def faiss_flat(X):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index.search


def faiss_panorama(X):
    """It prunes on leading principal components, so it only stands a chance on wide rows that have some."""
    import faiss

    width = X.shape[1]
    spectrum = np.linalg.svd(X[:256] - X[:256].mean(axis=0), compute_uv=False) ** 2 if width >= 128 else np.ones(width)
    if spectrum[:16].sum() < 0.35 * spectrum.sum() or width < 128:
        return None
    index = faiss.IndexPreTransform(faiss.PCAMatrix(width, width), faiss.IndexFlatL2Panorama(width, 8, 1024))
    index.train(X[:10_000])
    index.add(X)
    return index.search


def scikit_learn(**options):
    def build(X):
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_jobs=-1, **options).fit(X).kneighbors

    return build


def intelex(X):
    from sklearnex.neighbors import NearestNeighbors

    return NearestNeighbors(algorithm="brute", n_jobs=-1).fit(X).kneighbors


SCANS = {
    OURS: ours(algorithm="brute"),
    "faiss": faiss_flat,
    "faiss Panorama": faiss_panorama,
    "intelex": intelex,
    "scikit-learn": scikit_learn(algorithm="brute"),
}


def pykdtree(X):
    from pykdtree.kdtree import KDTree

    return KDTree(X).query


def napf(X):
    from napf import KDT

    tree = KDT(X, nthread=os.cpu_count())
    return lambda Q, k: tree.knn_search(Q, k, os.cpu_count())


def scipy_tree(X):
    return partial(KDTree(X, balanced_tree=False).query, workers=-1)


def pynear(X):
    from pynear import VPTreeL2Index

    tree = VPTreeL2Index()
    tree.set(X)
    return tree.searchKNN_arrays if hasattr(tree, "searchKNN_arrays") else tree.searchKNN


KD_TREES = {
    OURS: ours(algorithm="kd_tree"),
    "pykdtree": pykdtree,
    "napf": napf,
    "scipy": scipy_tree,
    "scikit-learn": scikit_learn(algorithm="kd_tree"),
}
BALL_TREES = {OURS: ours(algorithm="ball_tree"), "scikit-learn": scikit_learn(algorithm="ball_tree"), "pynear": pynear}
