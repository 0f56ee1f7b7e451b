"""`KernelDensity`."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state

from vicinal.estimators.density.bandwidths import RULES, choose_bandwidth
from vicinal.estimators.density.kernels import Kernel, log_tolerance, profile_of
from vicinal.estimators.options import check_choice, check_count, checked_sample_weight, keep_arguments, validated
from vicinal.estimators.trees import BallTree, KDTree, build_index, metric_options
from vicinal.index.kernel_sums import KernelSums
from vicinal.index.parameters import Parameters, check_parameters, complete_parameters
from vicinal.index.volumes import check_has_volume
from vicinal.runtime.arrays import Array


class KernelDensity(BaseEstimator):
    """A probability density that is the mean of one kernel around each training row.

    Parameters
    ----------
    bandwidth : float or {"scott", "silverman", "auto"}, default=1.0
        The rules of thumb are scaled to the spread of the rows and of the kernel. "auto" maximises the leave-one-out
        likelihood, and leaves a row's copies out with it.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Changes only the speed.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}, default="gaussian"
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis" or "haversine".
        The density integrates to 1 under each; under haversine, over the unit sphere.
    atol, rtol : float, default=0
        The density is off by at most ``atol + rtol * density``. With neither, its logarithm is right to 1e-10.
    breadth_first : bool, default=True
        Has no effect.
    leaf_size : int, default=40
        Changes only the speed.
    metric_params : dict, optional
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.

    Attributes
    ----------
    bandwidth_ : float
    tree_ : KDTree or BallTree
        Holds the rows and their weights.

    Examples
    --------
    >>> import numpy as np
    >>> from vicinal import KernelDensity
    >>> np.exp(KernelDensity(kernel="linear", bandwidth=2).fit([[0], [1]]).score_samples([[0], [3]]))
    array([0.375, 0.   ])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Index the rows, and choose the bandwidth. A weight of 2 counts as two rows would. `y` is ignored."""
        check_parameters(self.metric_params)
        log_tolerance(self.atol, self.rtol)
        metric, parameters = metric_options(self.metric, 2, self.metric_params or {})
        check_has_volume(metric, "haversine")
        rows = validated(self, X, ensure_all_finite=False)
        weights = checked_sample_weight(sample_weight, len(rows))
        if weights is not None and not weights.all():
            parameters = complete_parameters(metric, parameters, rows[weights > 0])
        options = {"metric_params": parameters, "leaf_size": self.leaf_size, "n_jobs": self.n_jobs}
        index = build_index(rows, metric, self.algorithm, **options)
        kernel = Kernel.among(self.kernel, index)
        bandwidth = self.bandwidth
        if isinstance(bandwidth, str):
            check_choice("bandwidth", bandwidth, RULES)
            bandwidth = choose_bandwidth(bandwidth, kernel, index, weights)
        self.bandwidth_ = profile_of(self.kernel, bandwidth).bandwidth
        self.tree_ = (BallTree if self.algorithm == "ball_tree" else KDTree)._around(index, weights)
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """The logarithm of the density at each row."""
        check_is_fitted(self)
        queries = validated(self, X, reset=False, ensure_all_finite=False)
        index = self.tree_._index
        index.n_jobs = self.n_jobs  # which `set_params` may change without a new fit
        weights = self._relative_weights()
        log_total = math.log(len(index) if weights is None else weights.sum())
        log_atol = log_tolerance(self.atol, self.rtol) + log_total
        sums = KernelSums(index._job(queries), weights)
        return Kernel.among(self.kernel, index).log_sums(sums, self.bandwidth_, log_atol, self.rtol) - log_total

    def _relative_weights(self) -> Array | None:
        """Their sum cannot overflow."""
        weights = self.tree_.sample_weight
        return None if weights is None else weights / weights.max()

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The log-likelihood of all the rows together. `y` is ignored."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows from the density, under any kernel and metric."""
        check_is_fitted(self)
        check_count("n_samples", n_samples, 0)
        random = check_random_state(random_state)
        index = self.tree_._index
        weights = self._relative_weights()
        shares = random.uniform(size=n_samples)
        if weights is None:
            chosen = (shares * len(index)).astype(np.int64)
        else:
            ends = np.cumsum(weights)
            chosen = np.searchsorted(ends, shares * ends[-1], "right")
        distinct, places = np.unique(chosen, return_inverse=True)
        rows = np.asarray(index._current(0).rows(distinct), np.float64)[places]
        return Kernel.among(self.kernel, index).scatter(rows, self.bandwidth_, random)
