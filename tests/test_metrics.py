import pickle

import numpy as np
import pytest
from metric_cases import CASES, SETS, check_formula, check_metric_case, draw_case
from numpy.testing import assert_allclose, assert_array_equal
from oracle import check_nearest, check_radius
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances as their_distances
from sklearn.neighbors import VALID_METRICS, kneighbors_graph

from vicinal import Index, PackedBits, load, pairwise_distances, save

ALGORITHMS = ["brute", "kd_tree", "ball_tree"]


# Each of these needs kernels of its own for each algorithm, and compiling them is what takes the time.
SELDOM_USED = {*SETS, "canberra", "minkowski low", "minkowski high", "minkowski periodic"} - {"jaccard"}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case in SELDOM_USED)) for case in CASES]
)
def test_each_metric_matches_its_formula_and_every_algorithm_matches_it(case):
    for seed in range(50):
        check_metric_case(case, seed)


@pytest.mark.parametrize("case", sorted(SELDOM_USED))
def test_each_seldom_used_metric_matches_its_formula(case):
    for seed in range(30):
        check_formula(*draw_case(np.random.default_rng(seed), case, [np.float64]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "canberra", "seuclidean"])
def test_a_table_is_the_same_whole_by_halves_and_in_strips(random, metric):
    X = random.normal(size=(500, 70))
    whole = pairwise_distances(X, X.copy(), metric)
    assert_allclose(whole, cdist(X, X, metric, **({"V": X.var(0, ddof=1)} if metric[0] == "s" else {})), atol=1e-12)
    assert_array_equal(pairwise_distances(X, metric=metric, n_jobs=3), whole)
    assert_array_equal(pairwise_distances(X[:3], X, metric), whole[:3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_named_on_either_side_of_a_lopsided_table(dtype, value):
    good, bad = np.ones((1, 21), dtype), np.ones((500, 21), dtype)
    bad[-1, -1] = value
    for name, tables in ("Y", (good, bad)), ("X", (bad, good)):
        with pytest.raises(ValueError, match=f"{name} has .* in row 499, column 20"):
            pairwise_distances(*tables)


def test_y_is_checked_even_if_x_has_no_rows():
    assert pairwise_distances(np.empty((0, 20)), np.ones((3, 20))).shape == (0, 3)
    with pytest.raises(ValueError, match="Y has NaN in row 0"):
        pairwise_distances(np.empty((0, 20)), np.full((3, 20), np.nan))


@pytest.mark.parametrize("case", ["cosine", "inner_product", "minkowski weighted"])
def test_narrow_dtypes(case):
    for seed in range(30):
        check_metric_case(case, seed, [np.float16, np.int8])


@pytest.mark.slow
def test_filters_without_avx512(run_python):
    script = """
import metric_cases
for case in "manhattan", "chebyshev", "jaccard":
    metric_cases.CASES[case] = ["brute"]
    for seed in range(40):
        metric_cases.check_metric_case(case, seed)
print("done")"""
    assert run_python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", VICINAL_CHECK_BOUNDS="1") == "done\n"


@pytest.mark.filterwarnings("ignore:Data was converted")
@pytest.mark.parametrize(
    "metric", sorted({*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]} - {"pyfunc", "precomputed"})
)
def test_every_name_that_scikit_learn_takes(random, metric):
    X = random.random((40, 2 if metric == "haversine" else 30))
    X = X if metric == "haversine" else X * (X > 0.4)
    theirs = {"p": "euclidean", "infinity": "chebyshev", "sokalmichener": "rogerstanimoto"}.get(metric, metric)
    if metric == "mahalanobis":
        X = random.normal(size=(400, 30))
    assert_allclose(
        pairwise_distances(X, metric=metric),
        their_distances(X, X[:] if metric == "russellrao" else None, theirs),
        atol=1e-7,
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_large_p_does_not_overflow(algorithm):
    index = Index([[0, 0], [3000, 0], [9000, 0]], "minkowski", metric_params={"p": 200}, algorithm=algorithm)
    distances, rows = index.query([[8000, 500]], 1)
    assert (rows.item(), distances.item()) == (2, pytest.approx(1000))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_mahalanobis_from_v_vi_or_the_data_in_any_unit(random, algorithm):
    X = random.normal(size=(500, 4)) @ random.normal(size=(4, 4))
    V = np.cov(X.T)
    expected = np.sort(cdist(X[:9], X, "mahalanobis", VI=np.linalg.inv(V)))[:, :5]
    for rows, given in (X, {"V": V}), (X, {"VI": np.linalg.inv(V)}), (X, None), (X * [1e-9, 1, 1e9, 1], None):
        index = Index(rows, "mahalanobis", metric_params=given, algorithm=algorithm)
        assert_allclose(index.query(rows[:9], 5)[0], expected, rtol=1e-9)


def test_a_given_singular_covariance_gets_its_pseudo_inverse(random):
    X = np.column_stack([np.eye(3)[random.integers(3, size=200)], random.normal(size=200), np.full(200, 0.1)])
    Q, inverse = random.normal(size=(5, 5)), np.linalg.pinv(np.cov(X.T), rcond=1e-10)
    V = Index(X, "mahalanobis").metric_params["V"]
    for queries, given in (Q, {"V": V}), (Q, {"VI": inverse}), (X[:5], None):  # within the span, all inverses agree
        expected = cdist(queries, X, "mahalanobis", VI=inverse)
        assert_allclose(pairwise_distances(queries, X, "mahalanobis", given), expected, rtol=1e-9)


@pytest.mark.parametrize("count", [6, 200])
def test_an_estimated_singular_covariance_depends_on_no_unit(random, count, tmp_path):
    X = random.normal(size=(count, 9)) @ random.normal(size=(9, 12))
    Q = random.normal(size=(5, 12))
    spreads = X.std(axis=0, ddof=1)
    expected = np.sort(cdist(Q / spreads, X / spreads, "mahalanobis", VI=np.linalg.pinv(np.corrcoef(X.T), 1e-10)))
    units = 10 ** random.uniform(-9, 9, 12)
    X = np.insert(X * units, 4, 7, axis=1)
    Q = np.insert(Q * units, 4, 1e20, axis=1)
    index = Index(X, "mahalanobis")
    found = index.query(Q, 6)
    assert_allclose(found[0], expected[:, :6], rtol=1e-9)
    save(index, tmp_path / "index")
    rebuilt = Index(X, "mahalanobis", metric_params=index.metric_params)
    for again in load(tmp_path / "index"), pickle.loads(pickle.dumps(index)), rebuilt:
        assert_array_equal(again.query(Q, 6), found)


@pytest.mark.parametrize("width", [1, 3, 40])
def test_estimated_variances_have_the_bits_of_plain_arithmetic(random, width):
    def total(values):
        half = len(values) // 2
        sums = [first + last for first, last in zip(values[:half], values[-half:], strict=False)]
        return total(sums + values[half:-half]) if half else values[0]

    def variance(column):
        offsets = [value - column[0] for value in column]
        mean = total(offsets) / len(column)
        return total([(offset - mean) * (offset - mean) for offset in offsets]) / (len(column) - 1)

    X = random.normal(5, 3, (333, width))
    expected = list(map(variance, X.T.tolist()))
    assert_allclose(expected, X.var(axis=0, ddof=1), rtol=1e-14)
    for rows in X, np.asfortranarray(X):
        assert Index(rows, "seuclidean").metric_params["V"].tolist() == expected


def test_standardising_ignores_constant_columns(random):
    X = np.column_stack([random.normal(size=(50, 2)), np.full(50, 0.1)])
    assert_allclose(
        pairwise_distances(X + 1, X, "seuclidean"),
        cdist(X[:, :2] + 1, X[:, :2], "seuclidean", V=X[:, :2].var(axis=0, ddof=1)),
    )


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_degenerate_rows(form):
    X = form([[0.0, 0], [0, 0], [2, 0]])
    assert pairwise_distances(X, metric="cosine").tolist() == [[1, 1, 1], [1, 1, 1], [1, 1, 0]]
    assert pairwise_distances(X, metric="jaccard").tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
    assert Index(X, "cosine").count(None, 1).tolist() == [2, 2, 2]


def test_rows_with_nothing_in_common_come_last():
    for metric, blank in ("nan_euclidean", np.nan), ("bhattacharyya", 0):
        distances, rows = Index([[blank, 1], [5, blank]], metric).query([[5, blank]], 2)
        assert (distances.tolist(), rows.tolist()) == ([[0, np.inf]], [[1, 0]])


def test_hellinger_keeps_its_digits_between_nearly_equal_distributions():
    gap = 2.0**-40
    distance = pairwise_distances([[3 + 3 * gap, 3 - 3 * gap]], [[1, 1]], "hellinger").item()
    assert distance == pytest.approx(gap / np.sqrt(8), rel=1e-12, abs=0)


def test_haversine_across_the_date_line_and_at_the_antipode():
    across = pairwise_distances([[0, np.pi]], [[0, -np.pi + 2.0**-30]], "haversine").item()
    assert across == pytest.approx(2.0**-30 + 2 * np.sin(np.pi), rel=1e-12, abs=0)
    assert pairwise_distances([[0.3, 0]], [[-0.3 + 1e-9, np.pi]], "haversine").item() == pytest.approx(
        np.pi - 1e-9, rel=1e-14
    )


def test_packed_and_boolean_rows_mix(random):
    X, Q = random.random((2, 100, 43)) < 0.5
    packed = np.packbits(X, axis=1)
    packed[::2, -1] |= 7  # bits past the end do not count
    for stored in X, PackedBits(packed, 43):
        for queries in Q, Q.astype(int), PackedBits(np.packbits(Q, axis=1), 43):
            check_nearest(Index(stored, "hamming"), queries, 5, cdist(Q, X, "hamming"))


def test_published_hamming_distances(real_data):
    file = np.load(real_data("brief100k.npz"))
    distances, _ = Index(PackedBits(file["X"]), "hamming").query(PackedBits(file["X_test"]), 1)
    assert_array_equal(distances * 256, file["gt_dist"])


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "sqeuclidean", "manhattan", "jaccard"])
def test_dense_and_sparse_mix(random, metric):
    X, Q = random.normal(size=(2, 60, 20)) * (random.random((2, 60, 20)) < 0.3)
    expected = Index(X, metric).query(Q, 4)[0]
    for stored, queries in (
        (sparse.coo_matrix(X), Q),
        (X, sparse.csc_array(Q)),
        (sparse.lil_array(X), sparse.csr_matrix(Q)),
    ):
        assert_allclose(Index(stored, metric).query(queries, 4)[0], expected, rtol=1e-12)


def test_sparse_rows_that_are_vast_unsorted_or_repeated():
    X = sparse.csr_array(([1.0, 2, 2, 0, 5], [2**39, 7, 2**39, 9, 7], [0, 4, 5]), (2, 2**40))
    Q = sparse.csr_array(([3.0, 1], [2**39, 11], [0, 2]), (1, 2**40))
    assert Index(X, "manhattan").query(Q, 2)[0].tolist() == [[3, 9]]
    assert X.nnz == 5


def test_a_python_function_and_precomputed_distances(random):
    X, Q = random.normal(size=(2, 40, 3))
    table = cdist(Q, X, "cityblock")
    function = Index(X, lambda a, b, factor: factor * np.abs(a - b).sum(), metric_params={"factor": 2})
    check_nearest(function, Q, 3, 2 * table)
    precomputed = Index(cdist(X, X, "cityblock"), "precomputed")
    check_radius(precomputed, table, 2, table)
    check_nearest(precomputed, None, 3, cdist(X, X, "cityblock"))


def test_a_precomputed_sparse_graph(random):
    X = random.normal(size=(40, 3))
    index = Index(kneighbors_graph(X, 5, mode="distance"), "precomputed")
    assert_array_equal(index.query(None, 5)[1], Index(X).query(None, 5)[1])
    with pytest.raises(ValueError, match="has only 5"):
        index.query(None, 6)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[1, 2]], {"metric": "manhatan"}, "Did you mean 'manhattan'"),
        ([[1, 2]], {"metric_params": {"p": 3}}, "no parameter 'p'"),
        ([[1, 2]], {"metric": "minkowski", "metric_params": {"p": 0}}, "greater than 0"),
        ([[1, 2]], {"metric": "minkowski", "metric_params": {"w": [1, -1]}}, "non-negative"),
        ([[1, 2]], {"metric": "seuclidean", "metric_params": {"V": [1]}}, r"shape \(2,\)"),
        ([[1, 2]], {"metric": "mahalanobis", "metric_params": {"V": [[1, 2], [2, 1]]}}, "positive semi-definite"),
        ([[1e140], [0]], {"metric": "seuclidean", "metric_params": {"V": [1e-200]}}, "out of range"),
        ([[1e-200], [0]], {"metric": "seuclidean"}, "rescale"),
        ([[48.9, 2.4]], {"metric": "haversine"}, "radians"),
        ([[1, 2, 3]], {"metric": "haversine"}, "2 columns"),
        ([[1, -2]], {"metric": "bhattacharyya"}, "-2 in row 0, column 1.*negative"),
        ([[1, 2]], {"metric": "braycurtis", "algorithm": "ball_tree"}, "Use algorithm='brute'"),
        ([[1, 2]], {"metric": "canberra", "algorithm": "kd_tree"}, "'brute' or 'ball_tree'"),
        ([[1, 2]], {"metric": "minkowski", "metric_params": {"p": 0.5}, "algorithm": "kd_tree"}, "p < 1"),
        ([[1, 2]], {"metric": "precomputed"}, "square"),
        (sparse.eye_array(2), {"metric": "mahalanobis"}, "Use cosine"),
        (sparse.eye_array(2), {"algorithm": "kd_tree"}, "sparse"),
        (sparse.csr_array([[0, 0], [0, np.nan]]), {}, "NaN in row 1, column 1"),
        (PackedBits(np.ones((2, 2), np.uint8)), {}, "metrics on sets"),
    ],
)
def test_errors_say_what_would_work(rows, options, message):
    with pytest.raises(ValueError, match=message):
        Index(rows, **options)
