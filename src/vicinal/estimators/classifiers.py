"""Classifiers that vote."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from vicinal.estimators.ballots import Weighed, Weights, weighed
from vicinal.estimators.base import passes_for
from vicinal.estimators.labels import numbered_classes
from vicinal.estimators.options import check_choice, documented, keep_arguments
from vicinal.estimators.supervised import WEIGHTS_PARAMETER, ByCount, ByRadius, Supervised
from vicinal.estimators.votes import vote, vote_of_all
from vicinal.index.parameters import MetricLike, Parameters
from vicinal.runtime.arrays import Array

VOTE_PARAMETERS = """class_weight : dict, list of dicts or "balanced", optional
        Scales the votes of each class. With several outputs, the factors multiply.
    ties : {"nearest", "first"}, default="nearest"
        A split vote goes to the class with the nearest members, whose probability is raised by one unit in the last
        place; or, as in scikit-learn, to the class that sorts first."""


class _Classifier(ClassifierMixin, Supervised):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array-like or sparse array of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Scales each row's vote. A row of weight 0 is never a neighbour.
        """
        check_choice("ties", self.ties, ("nearest", "first"))
        X, y, weights = self._read_training_data(X, y, sample_weight)
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Change its shape with ravel()"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            y = y.ravel()
        self.outputs_2d_ = y.ndim == 2
        self._classes, self._labels = zip(*map(numbered_classes, np.atleast_2d(y.T)), strict=True)
        self.classes_ = list(self._classes) if self.outputs_2d_ else self._classes[0]
        kept = self._fit_rows(X, weights)
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights[weights > 0] *= self._class_factors(weights > 0)
        self._labels = tuple(labels[kept] for labels in self._labels)
        self._row_weights = None if weights is None else weights[kept]
        self._enrol(self._labels)
        return self

    def _class_factors(self, kept: Array) -> Array:
        given, factors = self.class_weight, np.ones(kept.sum())
        per_output = given if isinstance(given, list) else [given] * len(self._classes)
        known = all(isinstance(one, dict) or (isinstance(one, str) and one == "balanced") for one in per_output)
        if not known or len(per_output) != len(self._classes):
            raise ValueError(
                f'class_weight must be "balanced" or a dict, or a list with one for each output, not {given!r}'
            )
        for weights, classes, labels in zip(per_output, self._classes, self._labels, strict=True):
            if isinstance(weights, dict):
                # A fold may lack a class, so a label that is not there is suspect only if a class has no weight either.
                if (unknown := weights.keys() - set(classes)) and set(classes) - weights.keys():
                    raise ValueError(f"class_weight names {unknown}, which are not among the classes {classes}")
                by_class = np.array([weights.get(name, 1) for name in classes], np.float64)
                if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.any()):
                    raise ValueError("class_weight must be finite, not negative, and not all zero")
            else:
                counts = np.bincount(labels[kept])
                by_class = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            factors *= by_class[labels[kept]]
        return factors

    def _targets_of(self, rows: Array) -> Array:
        columns = [classes[labels[rows]] for classes, labels in zip(self._classes, self._labels, strict=True)]
        return np.stack(columns, axis=-1) if self.outputs_2d_ else columns[0]

    def _fill_in(self, output: int, shares: Array, winners: Array, silent: Array, first: int) -> None:
        """Decide the queries for which nobody voted. They are numbered from `first`."""
        raise NotImplementedError

    def _decide(self, votes: Weighed, output: int, with_shares: bool, first: int = 0) -> tuple[Array, Array]:
        shares, winners = vote(*votes, len(self._classes[output]), self.ties == "nearest", with_shares)
        if winners.min() < 0:
            self._fill_in(output, shares, winners, winners < 0, first)
        return shares, winners

    def _gather(self, X: Any, with_shares: bool) -> Iterator[Array]:
        """For each output, the shares or else the winners of all queries."""
        queries = self._queries(X)
        blocks: list[list[Array]] = [[] for _ in self._labels]
        first = 0
        for ballots in self._ballots(queries):
            for output, votes in enumerate(weighed(ballots, self.weights)):
                shares, winners = self._decide(votes, output, with_shares, first)
                blocks[output].append(shares if with_shares else winners)
            first += len(winners)
        return map(np.concatenate, blocks)

    def _names(self, output: int) -> Array:
        """What each winner's number stands for."""
        return self._classes[output]

    def _named(self, all_winners: Iterable[Array]) -> Array:
        columns = [self._names(output)[winners] for output, winners in enumerate(all_winners)]
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def predict(self, X: ArrayLike | None) -> Array:
        """The class of each query. None stands for each training row, which is left out of its own vote."""
        return self._named(self._gather(X, with_shares=False))

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Each class's share of the vote, in the order of `classes_`. With several outputs, a list of such tables."""
        tables = list(self._gather(X, with_shares=True))
        return tables if self.outputs_2d_ else tables[0]


@passes_for(neighbors.KNeighborsClassifier)
@documented(weights=WEIGHTS_PARAMETER, votes=VOTE_PARAMETERS)
class KNeighborsClassifier(_Classifier, ByCount):
    """Classifies by a vote of the k nearest training rows.

    Rows that tie with the k-th share the remaining places equally. If all are infinitely far, every row votes.

    Parameters
    ----------
    n_neighbors : int, default=5
    {weights}
    {shared}
    {votes}

    Examples
    --------
    >>> from vicinal import KNeighborsClassifier
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"]).predict([[1.1]])
    array(['a'], dtype='<U1')
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        ties: str = "nearest",
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def _fill_in(self, output: int, shares: Array, winners: Array, silent: Array, first: int) -> None:
        self._require_a_vote()
        class_weights = np.bincount(self._labels[output], self._row_weights, len(self._classes[output]))
        overall, winners[silent] = vote_of_all(class_weights, self.ties == "nearest")
        shares[silent] = overall[:, : shares.shape[1]]


@passes_for(neighbors.RadiusNeighborsClassifier)
@documented(weights=WEIGHTS_PARAMETER, votes=VOTE_PARAMETERS)
class RadiusNeighborsClassifier(_Classifier, ByRadius):
    """Classifies by a vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
    {weights}
    outlier_label : label, list of labels or "most_frequent", optional
        For queries with no neighbour: one label, or one for each output. By default they raise an error.
    {shared}
    {votes}
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        outlier_label: Any = None,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        ties: str = "nearest",
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        super().fit(X, y, sample_weight)
        self.outlier_label_ = None if self.outlier_label is None else self._outlier_labels()
        return self

    def _outlier_labels(self) -> list[Any]:
        given, outputs = self.outlier_label, len(self._classes)
        if isinstance(given, str) and given == "most_frequent":
            return [
                classes[np.bincount(labels, self._row_weights).argmax()]
                for classes, labels in zip(self._classes, self._labels, strict=True)
            ]
        labels: list[Any] = [given] * outputs if np.isscalar(given) else list(given)
        if len(labels) != outputs:
            raise ValueError(f"The length of outlier_label: {given} is inconsistent with the output length: {outputs}")
        for classes, label in zip(self._classes, labels, strict=True):
            if np.ndim(label):
                raise TypeError(f"The outlier_label of classes {classes} is supposed to be a scalar, got {label}.")
            is_text = isinstance(label, str)
            if is_text != isinstance(classes[0], str) or (classes.dtype.kind in "iub" and label % 1 != 0):
                raise TypeError(f"The dtype of outlier_label {label} is inconsistent with classes {classes} in y.")
        return labels

    def _names(self, output: int) -> Array:
        """A winner of -1 picks the outlier label."""
        classes = self._classes[output]
        return classes if self.outlier_label_ is None else np.append(classes, self.outlier_label_[output])

    def _fill_in(self, output: int, shares: Array, winners: Array, silent: Array, first: int) -> None:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {first + np.flatnonzero(silent)}. "
                "Use a larger radius, or name their class with outlier_label"
            )
        is_label = self._classes[output] == self.outlier_label_[output]
        shares[silent] = is_label[: shares.shape[1]]
        if not is_label.any():
            label = self.outlier_label_[output]
            message = f"Outlier label {label} is not in training classes. Outliers get probability 0 for all"
            warnings.warn(message, stacklevel=2)
