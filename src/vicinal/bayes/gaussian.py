"""The Bayes classifier for normally distributed classes."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite

from vicinal.bayes.class_moments import TrainingSet
from vicinal.bayes.covariance import fit_normals
from vicinal.bayes.decision import DECISION_PARAMETERS, BayesClassifier, log_of, rival_classes
from vicinal.bayes.low_rank import LowRankNormals
from vicinal.bayes.normals import checked_parameters, for_each_class, given_normals, require_matrices
from vicinal.estimators.options import check_choice, checked_sample_weight, documented, keep_arguments, validated
from vicinal.index.validation import unwrapped
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import check_n_jobs, single_threaded_blas

BOUNDARY_MATRICES = 8  # the quadratic term, and the workspace for making it


@dataclass(frozen=True, eq=False)
class Boundary:
    """The surface xᵀ·quadratic·x + w·x + b = 0 between two classes. The left side is positive for the first.

    Calling it with rows gives the left side for each.

    Attributes
    ----------
    w : ndarray of shape (n_features,)
    b : float
    quadratic : ndarray of shape (n_features, n_features), or None
        None if the two classes have one covariance, so that the surface is a plane.
    feature_names : ndarray of shape (n_features,), or None
        The columns that the model was fitted with, if they had names. A frame with others is refused.
    """

    w: Array
    b: float
    quadratic: Array | None
    feature_names: Array | None = field(default=None, repr=False)

    def __call__(self, X: ArrayLike) -> Array:
        given = list(getattr(X, "columns", []))
        fitted = given if self.feature_names is None else self.feature_names.tolist()
        if given != fitted and any(isinstance(name, str) for name in given):
            raise ValueError(f"X has the columns {given}, but the model was fitted with {fitted}")
        rows = np.asarray(unwrapped(X, "X"), np.float64)
        if rows.shape[-1:] != self.w.shape:
            raise ValueError(f"X must have {len(self.w)} columns, but has shape {rows.shape}")
        assert_all_finite(rows, input_name="X")
        values = rows @ self.w + self.b
        return values if self.quadratic is None else values + np.vecdot(rows @ self.quadratic, rows)


@documented(decision=DECISION_PARAMETERS)
class GaussianBayesClassifier(BayesClassifier):
    """Quadratic or linear discriminant analysis, or Gaussian naive Bayes.

    Predictions do not depend on the columns' units. Columns may be copied or constant, and classes may have fewer
    rows than there are columns.

    Parameters
    ----------
    covariance : {"full", "shared", "diagonal"}, default="full"
        A matrix for each class, one for all classes, or independent columns within each class.
    {decision}
    shrinkage : "auto" or float from 0 to 1, default="auto"
        How far the pooled covariance moves towards its diagonal, and each class's towards the pooled one. "auto"
        takes the amounts under which the data are likeliest. 0 gives the maximum-likelihood estimates.
    n_jobs : int, optional
        The most threads to use. By default, every core that this process may use.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
    costs_ : ndarray of shape (n_classes, n_classes), or None
    means_ : ndarray of shape (n_classes, n_features)
    covariances_ : ndarray of shape (n_classes, n_features, n_features)
        After shrinkage. For "diagonal" only the variances, of shape (n_classes, n_features). For "shared" a read-only
        view of one matrix. Where columns far outnumber the rows of a class, the matrices are made only when read.
    shrinkage_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from vicinal import GaussianBayesClassifier
    >>> model = GaussianBayesClassifier().fit([[0], [1], [2], [6], [7], [8]], list("aaabbb"))
    >>> model.predict([[3], [5]])
    array(['a', 'b'], dtype='<U1')
    """

    def __init__(
        self,
        covariance: str = "full",
        priors: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        shrinkage: float | str = "auto",
        *,
        n_jobs: int | None = None,
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate each class's mean and covariance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 is the same as a row given twice, and 0 the same as leaving it out.
        """
        check_choice("covariance", self.covariance, ("full", "shared", "diagonal"))
        check_n_jobs(self.n_jobs)
        amount: Any = self.shrinkage
        is_auto = isinstance(amount, str) and amount == "auto"
        if not (is_auto or (isinstance(amount, Real) and 0 <= float(amount) <= 1)):
            raise ValueError(f"shrinkage must be 'auto' or a number from 0 to 1, not {amount!r}")
        # A NaN shows in the moments, which saves a pass over the rows.
        rows, targets = validated(self, X, y, dtype=[np.float64, np.float32], ensure_all_finite=False)
        weights = checked_sample_weight(sample_weight, len(rows))
        if weights is not None and not weights.all():
            rows, targets, weights = rows[weights > 0], targets[weights > 0], weights[weights > 0]
        classes, labels = rival_classes(targets)
        with single_threaded_blas():
            fit = fit_normals(TrainingSet(rows, labels, weights), self.covariance, amount, self.n_jobs)
        self._normals = fit.normals
        self._covariances = fit.covariances
        self.means_ = fit.normals.means
        self.shrinkage_ = np.resize(fit.amounts, len(classes))
        self._set_classes(classes, fit.class_weights)
        return self

    def __getattr__(self, name: str) -> Any:
        # Not a property: a notebook reads all of those to show a model, and this one can take gigabytes to make.
        if name != "covariances_" or "_normals" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        matrices = self._normals.covariances if isinstance(self._normals, LowRankNormals) else self._covariances
        assert matrices is not None
        return for_each_class(matrices, len(self.means_))

    @classmethod
    def from_parameters(
        cls,
        means: ArrayLike,
        covariances: ArrayLike,
        priors: ArrayLike | None = None,
        *,
        costs: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """The classifier for known distributions, ready to predict.

        Parameters
        ----------
        means : array-like of shape (n_classes, n_features)
            In one dimension, the means and variances may be plain numbers.
        covariances : array-like of shape (n_classes, n_features, n_features) or (n_features, n_features)
            Positive definite: one for each class, or one for all.
        priors, costs : array-like, optional
            As for the constructor. By default the priors are equal.
        classes : array-like of shape (n_classes,), optional
            The labels. By default 0, 1, 2 and so on.

        Examples
        --------
        >>> from vicinal import GaussianBayesClassifier
        >>> GaussianBayesClassifier.from_parameters([0, 2], [1, 1]).predict_proba([[1]])
        array([[0.5, 0.5]])
        """
        centres, matrices = checked_parameters(means, covariances)
        count = len(centres)
        labels = np.arange(count) if classes is None else np.array(classes)
        if labels.shape != (count,) or len(np.unique(labels)) != count:
            raise ValueError(f"classes must be {count} different labels, one for each mean, not {classes!r}")
        model = cls("shared" if len(matrices) == 1 else "full", priors, costs, 0)
        model._normals = given_normals(centres, matrices)
        model._covariances = matrices
        model.means_ = centres
        model.shrinkage_ = np.zeros(count)
        model.n_features_in_ = centres.shape[1]
        model._set_classes(labels, np.ones(count))
        return model

    def _log_densities(self, X: Array) -> Array:
        return self._normals.log_densities(X, self.n_jobs)

    def _scores(self, X: Array) -> Array:
        return self._normals.scores(X, self.n_jobs)

    def mahalanobis(self, X: ArrayLike) -> Array:
        """The Mahalanobis distance, not squared, to each class's mean under that class's covariance."""
        rows = self._queries(X)  # first, so that an unfitted model says so
        return np.sqrt(self._normals.squared_distances(rows, self.n_jobs))

    def boundary(self, a: Any = None, b: Any = None) -> Boundary:
        """Where the choice between classes `a` and `b` changes, under the priors and the costs of confusing the two.

        With two classes, `a` and `b` default to `classes_` in order.

        Examples
        --------
        >>> from vicinal import GaussianBayesClassifier
        >>> GaussianBayesClassifier.from_parameters([0, 2], [1, 1]).boundary(0, 1)
        Boundary(w=array([-2.]), b=2.0, quadratic=None)
        """
        pair = self._pair(a, b)
        stakes = self.priors_[pair]
        if self.costs_ is not None:
            stakes = stakes * (self.costs_[pair, pair[::-1]] - self.costs_[pair, pair])
        if stakes.min() <= 0:
            raise ValueError("There is no boundary: a prior is 0, or a mistake costs no more than the right decision")
        mean_a, mean_b = self.means_[pair]
        height_a, height_b = self._normals.log_peaks[pair] + log_of(stakes)
        names = getattr(self, "feature_names_in_", None)
        # In terms of the differences, so that nothing large cancels when the covariances are equal.
        slope = self._normals.times_precision(pair[0], (mean_a - mean_b)[None])[0]
        offset = float(height_a - height_b - slope @ (mean_a + mean_b) / 2)
        if self._normals.is_shared:
            return Boundary(slope, offset, None, names)
        require_matrices(BOUNDARY_MATRICES, len(slope), "log_likelihood_ratio gives the same values without them")
        precision_a, precision_b = (self._normals.times_precision(place, np.eye(len(slope))) for place in pair)
        quadratic = (precision_b - precision_a) / 2
        offset += float(mean_b @ quadratic @ mean_b)
        return Boundary(slope - 2 * quadratic @ mean_b, offset, quadratic if quadratic.any() else None, names)
