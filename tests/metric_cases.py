"""Each metric's written formula in extended precision, and random cases for all of them."""

import numpy as np
from oracle import check_collectors, draw_data
from scipy import sparse
from scipy.spatial.distance import cdist

from vicinal import Index, pairwise_distances

TREES, BALLS, BRUTE = ("brute", "kd_tree", "ball_tree", "auto"), ("brute", "ball_tree", "auto"), ("brute", "auto")
SETS = {
    "jaccard": BALLS,
    "matching": BALLS,
    "rogerstanimoto": BALLS,
    "sokalsneath": BALLS,
    "dice": BRUTE,
    "russellrao": BRUTE,
    "yule": BRUTE,
}
# A case's name is a metric's, then any variant.
CASES = {
    **dict.fromkeys(
        ["sqeuclidean", "manhattan", "chebyshev", "seuclidean", "mahalanobis", "cosine", "correlation"], TREES
    ),
    **dict.fromkeys(
        [
            "bhattacharyya",
            "hellinger",
            "haversine",
            "minkowski low",
            "minkowski mid",
            "minkowski high",
            "minkowski weighted",
        ],
        TREES,
    ),
    **dict.fromkeys(["canberra", "hamming"], BALLS),
    **dict.fromkeys(["braycurtis", "nan_euclidean", "minkowski fractional", "inner_product"], BRUTE),
    **dict.fromkeys(
        [f"{name} sparse" for name in ("cosine", "euclidean", "manhattan", "jaccard", "inner_product")], BRUTE
    ),
    "euclidean periodic": TREES,
    "minkowski periodic": ("brute", "kd_tree"),
    **SETS,
}
POWERS = {"low": [1.5, 1.2], "mid": [3, 2.5, 4], "high": [7, 200, 33.3], "weighted": [3], "fractional": [0.5, 0.3]}
POWERS["periodic"] = [3]


def _shares(rows):
    sums = rows.sum(axis=-1, keepdims=True)
    return rows / np.where(sums > 0, sums, 1)


def _cosine(x, y):
    lengths = np.sqrt((x * x).sum(-1) * (y * y).sum(-1))
    return 1 - (x * y).sum(-1) / np.where(lengths > 0, lengths, 1)


def _centred(rows):
    rows = rows - rows[..., :1]
    return rows - rows.mean(axis=-1, keepdims=True)


def _minkowski(x, y, p, w=1):
    gaps = np.abs(x - y) * np.longdouble(w) ** (1 / np.longdouble(p))
    peak = gaps.max(axis=-1, keepdims=True)
    return peak[..., 0] * ((gaps / np.where(peak > 0, peak, 1)) ** p).sum(-1) ** (1 / np.longdouble(p))


def _haversine(x, y):
    east = np.sin((x[..., 1] - y[..., 1]) / 2) ** 2
    return 2 * np.arcsin(
        np.sqrt(np.sin((x[..., 0] - y[..., 0]) / 2) ** 2 + np.cos(x[..., 0]) * np.cos(y[..., 0]) * east)
    )


def _nan_euclidean(x, y):
    known = (~np.isnan(x - y)).sum(-1)
    return np.where(known > 0, np.sqrt(np.nansum((x - y) ** 2, -1) * x.shape[-1] / known), np.inf)


FORMULAS = {
    "euclidean": lambda x, y: np.sqrt(((x - y) ** 2).sum(-1)),
    "sqeuclidean": lambda x, y: ((x - y) ** 2).sum(-1),
    "manhattan": lambda x, y: np.abs(x - y).sum(-1),
    "chebyshev": lambda x, y: np.abs(x - y).max(-1),
    "minkowski": _minkowski,
    "seuclidean": lambda x, y, V: np.sqrt(((x - y) ** 2 / V).sum(-1)),
    "mahalanobis": lambda x, y, VI: np.sqrt((((x - y) @ VI) * (x - y)).sum(-1)),
    "cosine": _cosine,
    "correlation": lambda x, y: _cosine(_centred(x), _centred(y)),
    "bhattacharyya": lambda x, y: -np.log(np.sqrt(_shares(x) * _shares(y)).sum(-1)),
    "hellinger": lambda x, y: np.where(
        (x * y).any(-1), np.sqrt(((np.sqrt(_shares(x)) - np.sqrt(_shares(y))) ** 2).sum(-1) / 2), 1
    ),
    "haversine": _haversine,
    "canberra": lambda x, y: np.where(x == y, 0, np.abs(x - y) / (np.abs(x) + np.abs(y))).sum(-1),
    "braycurtis": lambda x, y: np.where((x == y).all(-1), 0, np.abs(x - y).sum(-1) / np.abs(x + y).sum(-1)),
    "hamming": lambda x, y: (x != y).mean(-1),
    "inner_product": lambda x, y: -(x * y).sum(-1),
    "nan_euclidean": _nan_euclidean,
}
ABSOLUTE = {"cosine": 1e-14, "correlation": 1e-14, "bhattacharyya": 1e-14, "hellinger": 1e-18, "haversine": 1e-18}


def by_formula(metric, Q, X, parameters):
    Q, X = (rows.toarray() if sparse.issparse(rows) else rows for rows in (Q, X))
    if metric in SETS:
        return np.nan_to_num(cdist(Q != 0, X != 0, "hamming" if metric == "matching" else metric))
    if "boxsize" in parameters:
        box, rest = parameters["boxsize"], {name: value for name, value in parameters.items() if name != "boxsize"}
        with np.errstate(all="ignore"):
            Q, X = (np.where((box > 0) & ((rows < 0) | (rows > box)), rows % box, rows) for rows in (Q, X))
        Q, X = Q.astype(np.longdouble)[:, None], X.astype(np.longdouble)
        shortest = np.minimum(np.abs(Q - X), np.minimum(box - Q + X, box - X + Q))
        return FORMULAS[metric](np.where(box > 0, shortest, Q - X), 0, **rest)
    with np.errstate(all="ignore"):
        return FORMULAS[metric](Q.astype(np.longdouble)[:, None], X.astype(np.longdouble), **parameters).astype(float)


def draw_case(random, case, dtypes):
    metric, _, variant = case.partition(" ")
    tables, parameters = draw_data(random, dtypes), {}
    width = tables[0].shape[1]
    if variant == "sparse":
        share = random.choice([0.003, 0.1, 0.6])
        tables = [rows.astype(np.float32) if rows.dtype == np.float16 else rows for rows in tables]  # SciPy lacks it
        tables = [sparse.csr_array(rows * (random.random(rows.shape) < share)) for rows in tables]
    elif metric in SETS:
        share = random.choice([0.02, 0.5, 0.95])
        tables = [random.random((len(rows), width * 3)) < share for rows in tables]
    elif metric in ("bhattacharyya", "hellinger"):
        tables = [np.abs(rows) * (np.abs(rows).astype(float) > 1e-140) for rows in tables]  # |−128| wraps in int8
    elif metric == "haversine":
        tables = [np.fmod(rows[:, [0, -1]], [1.57, 6.28]) for rows in tables]
    elif metric == "nan_euclidean":
        tables = [np.where(random.random(rows.shape) < 0.3, np.nan, rows.astype(float)) for rows in tables]
    elif metric == "minkowski":
        parameters = {"p": random.choice(POWERS[variant])}
        parameters |= {"w": random.integers(0, 5, width) / 2} if variant == "weighted" else {}
    elif metric == "seuclidean":
        parameters = {"V": 10.0 ** random.uniform(-6, 6, width)}
    elif metric == "mahalanobis":
        mixing = random.normal(size=(width, 3 * width))
        parameters = {"VI": mixing @ mixing.T / width}
    if variant == "periodic":
        parameters["boxsize"] = np.abs(tables[0]).max(axis=0) * random.choice([0, 0.4, 1, 1, 1.5], width)
    return metric, parameters, *tables


def check_formula(metric, parameters, X, Q):
    """Returns the table of `pairwise_distances`."""
    table = pairwise_distances(Q, X, metric, parameters)
    expected = by_formula(metric, Q[:3], X[:300], parameters)
    # Below 1e-300 or so, float64 itself runs out of digits.
    if metric == "inner_product":  # its terms can cancel
        sizes = -by_formula(metric, abs(Q[:3].astype(float)), abs(X[:300].astype(float)), parameters)
        assert (np.abs(table[:3, :300] - expected) <= 1e-12 * sizes + 1e-300).all()
    else:
        np.testing.assert_allclose(table[:3, :300], np.float64(expected), rtol=1e-12, atol=ABSOLUTE.get(metric, 1e-300))
    return table


def check_metric_case(case, seed, dtypes=(np.float64,)):
    """`pairwise_distances` against the formula, then a search against `pairwise_distances`, bit for bit."""
    random = np.random.default_rng(seed)
    metric, parameters, X, Q = draw_case(random, case, dtypes)
    table = check_formula(metric, parameters, X, Q)
    options = {"algorithm": str(random.choice(CASES[case])), "n_jobs": int(random.choice([1, 3]))}
    index = Index(X, metric, metric_params=parameters, **options)
    if X.shape[0] <= 700 and random.random() < 0.3:
        Q, table = None, pairwise_distances(X, None, metric, parameters)
        np.testing.assert_array_equal(table, pairwise_distances(X, X.copy(), metric, parameters).T)
    check_collectors(random, index, Q, table)
