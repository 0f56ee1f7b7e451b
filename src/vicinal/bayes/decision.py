"""The Bayes rule: from class densities, priors and costs to posteriors and decisions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from vicinal.estimators.labels import numbered_classes
from vicinal.estimators.options import validated
from vicinal.runtime.arrays import Array

DECISION_PARAMETERS = """priors : array-like of shape (n_classes,), optional
        In the order of `classes_`, summing to 1. By default each class's share of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of deciding class j when the truth is class i. By default each mistake costs 1."""


def as_numbers(name: str, values: Any) -> Array:
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of numbers, not {values!r:.80}") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must not contain NaN or infinity")
    return numbers


def checked_priors(priors: ArrayLike | None, sizes: Array) -> Array:
    """The given priors, or else ones in proportion to the classes' sizes."""
    if priors is None:
        return sizes / sizes.sum()
    given = as_numbers("priors", priors)
    if given.shape != sizes.shape:
        raise ValueError(f"priors must have one entry for each of the {len(sizes)} classes, not shape {given.shape}")
    if given.min() < 0:
        raise ValueError(f"priors must not be negative, but one is {given.min():g}")
    if abs(given.sum() - 1) > 1e-6:
        raise ValueError(f"priors must sum to 1, but sum to {given.sum():.8g}")
    return given / given.sum()


def checked_costs(costs: ArrayLike | None, count: int) -> Array | None:
    given = None if costs is None else as_numbers("costs", costs)
    if given is not None and given.shape != (count, count):
        raise ValueError(
            f"costs must have shape ({count}, {count}), a row for each true class and a column for each decision, "
            f"but has shape {given.shape}"
        )
    return given


def _check_order(name: str, given: Any, classes: list[Any]) -> None:
    """Entries count by position, so pandas labels in another order would silently go to the wrong classes."""
    for labels in map(list, getattr(given, "axes", [])):
        if labels != classes and set(labels) == set(classes):
            raise ValueError(f"{name} must be in the order of the classes, {classes}, but is labelled {labels}")


def rival_classes(y: Array) -> tuple[Array, Array]:
    """Two or more classes, and each row's place among them."""
    classes, labels = numbered_classes(y)
    if len(classes) < 2:
        raise ValueError(f"A decision needs at least two classes, but y has only one class: {classes.tolist()[0]!r}")
    return classes, labels


def log_of(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def log_normalised(scores: Array) -> Array:
    """Shift each row of logarithms so that its probabilities sum to 1."""
    by_class = np.ascontiguousarray(scores.T)  # NumPy reduces short rows slowly
    shifted = by_class - by_class.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted.T


class BayesRule(ClassifierMixin):
    """Posteriors and decisions, from a subclass's scores."""

    def _scores(self, X: Array) -> Array:
        """The log densities, give or take a term that all classes share."""
        raise NotImplementedError

    def _with_priors(self, scores: Array) -> Array:
        return log_normalised(scores + log_of(self.priors_))

    def _set_classes(self, classes: Array, sizes: Array) -> None:
        _check_order("priors", self.priors, classes.tolist())
        _check_order("costs", self.costs, classes.tolist())
        self.priors_, self.costs_ = checked_priors(self.priors, sizes), checked_costs(self.costs, len(classes))
        self.classes_ = classes

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The log posteriors, which are not clipped however small they get."""
        return self._with_priors(self._scores(self._queries(X)))

    def predict_proba(self, X: ArrayLike) -> Array:
        """The posteriors, with a column for each of `classes_`. Costs do not change them."""
        return np.exp(self.predict_log_proba(X))

    def expected_costs(self, X: ArrayLike) -> Array:
        """The expected cost of each decision, with a column for each of `classes_`."""
        return self.predict_proba(X) @ (1 - np.eye(len(self.classes_)) if self.costs_ is None else self.costs_)

    def risk(self, X: ArrayLike) -> Array:
        """The expected cost of the best decision. Without `costs`, the probability that it is wrong."""
        return self.expected_costs(X).min(axis=1)

    def predict(self, X: ArrayLike) -> Array:
        """The class of least expected cost. A tie goes to the first in `classes_`."""
        check_is_fitted(self, "classes_")
        losses = -self.predict_log_proba(X) if self.costs_ is None else self.expected_costs(X)
        return self.classes_[losses.argmin(axis=1)]


class BayesClassifier(BayesRule, BaseEstimator):
    """Subclasses supply the class densities."""

    def _log_densities(self, X: Array) -> Array:
        raise NotImplementedError

    def _scores(self, X: Array) -> Array:
        return self._log_densities(X)

    def _queries(self, X: ArrayLike) -> Array:
        """Values are left for the densities to check, as they read them anyway."""
        check_is_fitted(self, "classes_")
        return np.asarray(validated(self, X, reset=False, dtype=[np.float64, np.float32], ensure_all_finite=False))

    def _pair(self, a: Any, b: Any) -> list[int]:
        """The places of two classes, which a model of only two need not name."""
        check_is_fitted(self, "classes_")
        classes = self.classes_.tolist()
        if a is None and b is None and len(classes) == 2:
            return [0, 1]
        if a not in classes or b not in classes or a == b:
            raise ValueError(f"a and b must be two of the classes {classes}, not {a!r} and {b!r}")
        return [classes.index(a), classes.index(b)]

    def log_densities(self, X: ArrayLike) -> Array:
        """ln p(x | class), with a column for each of `classes_`."""
        return self._log_densities(self._queries(X))

    def log_likelihood_ratio(self, X: ArrayLike, a: Any = None, b: Any = None) -> Array:
        """ln p(x | a) − ln p(x | b). With two classes, `a` and `b` default to `classes_` in order."""
        first, second = self._pair(a, b)
        scores = self._scores(self._queries(X))
        return scores[:, first] - scores[:, second]
