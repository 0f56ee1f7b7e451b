"""scikit-learn's own checks and tests, run against these classes."""

import pytest
import sklearn.neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

import vicinal
from vicinal.estimators import reexports

NAMES = sorted(set(vicinal.__all__) & {name + ending for name in dir(sklearn.neighbors) for ending in ("", "CV")})
ESTIMATORS = [
    getattr(vicinal, name)()
    for name in NAMES
    if hasattr(getattr(vicinal, name), "fit") and name not in ("RadiusNeighborsClassifier", *reexports.__all__)
] + [vicinal.LocalOutlierFactor(novelty=True), vicinal.DBSCAN(), vicinal.KNNImputer()]
# The check of class weights asks about points far from all others, which by default raise an error.
ESTIMATORS.append(vicinal.RadiusNeighborsClassifier(outlier_label="most_frequent"))


def weights_are_not_repeats(estimator):
    if isinstance(estimator, vicinal.DBSCAN | vicinal.KernelDensity):
        return {}
    reason = "a weight scales one neighbour's vote, while copies would crowd out other neighbours"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=weights_are_not_repeats)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("modules", ["test_neighbors", "test_lof test_graph test_neighbors_pipeline"])
def test_its_own_neighbours_tests(run_their_tests, modules):
    run_their_tests(*(f"sklearn.neighbors.tests.{module}" for module in modules.split()))


def test_its_own_tests_of_density_clusters_and_imputing(run_their_tests):
    run_their_tests(
        "sklearn.neighbors.tests.test_kde", "sklearn.cluster.tests.test_dbscan", "sklearn.impute.tests.test_knn"
    )


def test_every_name_of_its_neighbours_package_is_here():
    assert set(sklearn.neighbors.__all__) <= set(vicinal.__all__)
    assert all(getattr(vicinal, name) is getattr(sklearn.neighbors, name) for name in reexports.__all__)
    assert set(vicinal.VALID_METRICS["kd_tree"]) >= set(sklearn.neighbors.VALID_METRICS["kd_tree"])
    assert (
        {"l2", "cosine", "precomputed"}
        <= set(vicinal.VALID_METRICS_SPARSE["brute"])
        < set(vicinal.VALID_METRICS["brute"])
    )
