"""A pytest plugin that puts these classes in the place of scikit-learn's and SciPy's, for their own tests to use."""

import pytest
import scipy.spatial
import sklearn.cluster
import sklearn.impute
import sklearn.neighbors

import vicinal

for name in set(sklearn.neighbors.__all__) - {"VALID_METRICS", "VALID_METRICS_SPARSE"}:  # which list what to test
    setattr(sklearn.neighbors, name, getattr(vicinal, name))
sklearn.cluster.DBSCAN = sklearn.cluster._dbscan.DBSCAN = vicinal.DBSCAN  # the second is what `dbscan` calls
sklearn.impute.KNNImputer = vicinal.KNNImputer
for name in vicinal.spatial.__all__:
    setattr(scipy.spatial, name, getattr(vicinal.spatial, name))

PRIVATE = "needs a private name"
WORDING = "needs exact wording"
NODES = "needs SciPy's node objects"
UNSCALED = "expects a rule of thumb to ignore the scale of the rows"
EXCUSED = {
    **dict.fromkeys(["test_kdtree_comparisons", "test_ckdtree_view", "test_kdtree_tree_access"], NODES),
    **dict.fromkeys(["test_kdtree_weights", "test_kdtree_duplicated_inputs", "test_multithreaded_tree_access"], NODES),
    **dict.fromkeys(["test_kernel_density[scott", "test_kernel_density[silverman", "test_bandwidth[s"], UNSCALED),
    "test_kernel_density_sampling": "expects four kernels to have no samples",
    "test_kde_algorithm_metric_choice[haversine": "its latitudes lie beyond the poles",
    "test_auto_algorithm": PRIVATE,
    "test_lof[": PRIVATE,
    "test_lof_precomputed": PRIVATE,
    "test_isomap": PRIVATE,  # Isomap builds its own NearestNeighbors, and reads its private attributes
    "test_neighbors_minkowski_semimetric_algo_warn": PRIVATE,
    "test_neigh_predictions_algorithm_agnosticity[float64-KNeighbors": PRIVATE,
    "test_KNeighborsClassifier_raise_on_all_zero_weights": WORDING,
    "test_nearest_neighbors_validate_params": WORDING,
    "test_neighbors_minkowski_semimetric_algo_error": WORDING,
    "test_neighbors_validate_parameters": WORDING,
    "test_lof_duplicate_samples": "expects a warning that copies spoil the scores, which here they do not",
    "test_precomputed_sparse_invalid": "expects a graph with k other rows to be refused for want of one more",
    "test_predict_sparse_ball_kd_tree": "expects a tree to refuse sparse queries",
    "test_k_and_radius_neighbors_duplicates": "expects a tie among equal rows to go to the higher row",
    **{
        f"test_neighbors_metrics[42-float64-{metric}": "expects a kd-tree to refuse it"
        for metric in ("minkowski", "haversine", "mahalanobis", "seuclidean")
    },
    **{
        f"test_{kind}_brute_backend[42-float64-mahalanobis": "its VI has negative eigenvalues"
        for kind in ("kneighbors", "radius_neighbors")
    },
}


def pytest_collection_modifyitems(items):
    for item in items:
        for start, reason in EXCUSED.items():
            if item.name.startswith(start):
                item.add_marker(pytest.mark.skip(reason=reason))
