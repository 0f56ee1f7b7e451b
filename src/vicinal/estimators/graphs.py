"""Unsupervised neighbours, and graphs of them."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from vicinal.estimators.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin, as_graph, passes_for
from vicinal.estimators.options import check_choice, documented, keep_arguments
from vicinal.index.parameters import MetricLike, Parameters

MODES = "connectivity", "distance"


@passes_for(neighbors.NearestNeighbors)
@documented()
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin):
    """Finds the k nearest rows, or those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    {shared}

    Examples
    --------
    >>> from vicinal import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [2], [3]]).kneighbors(return_distance=False).ravel()
    array([1, 2, 1])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def _needs_distances(self) -> bool:
        return False

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the rows of X. `y` is ignored."""
        self._fit_index(self._checked(X, reset=True))
        return self


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Index the rows of X. `y` is ignored."""
        check_choice("mode", self.mode, MODES)
        self._fit_index(self._checked(X, reset=True))
        self._n_features_out = self.n_samples_fit_
        return self


@documented()
class KNeighborsTransformer(_Transformer, KNeighborsMixin):
    """Turns rows into a sparse graph of their k nearest training rows, for estimators with ``metric="precomputed"``.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
    n_neighbors : int, default=5
        In "distance" mode one more is found, since a training row is its own first neighbour.
    {shared}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def transform(self, X: ArrayLike) -> Any:
        """A CSR matrix with a row for each query and a column for each training row."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """The graph of X, in which each row is its own first neighbour."""
        return self.fit(X)._graph_with_self(self.n_neighbors + (self.mode == "distance"), self.mode)


@documented()
class RadiusNeighborsTransformer(_Transformer, RadiusNeighborsMixin):
    """Turns rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
    radius : float, default=1.0
    {shared}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: Parameters | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_arguments(locals())

    def transform(self, X: ArrayLike) -> Any:
        """A CSR matrix with a row for each query and a column for each training row."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


def _fitted(X: Any, n_jobs: int | None, **options: Any) -> Any:
    if not isinstance(X, NeighborsBase):
        return NearestNeighbors(n_jobs=n_jobs, **options).fit(X)
    for name, value in options.items():
        if value != getattr(X, name):
            raise ValueError(
                f"Got {value} for {name}, while the estimator has {getattr(X, name)} for the same parameter."
            )
    return X


def _includes_self(include_self: bool | str, mode: str) -> bool:
    return mode == "connectivity" if include_self == "auto" else bool(include_self)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Parameters | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph that joins each row to its k nearest.

    Parameters
    ----------
    X : array-like, sparse array or fitted NearestNeighbors
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
    metric, p, metric_params, n_jobs
        As for `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether each row is its own first neighbour. "auto" means only in "connectivity" mode.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
    """
    fitted = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    if _includes_self(include_self, mode):
        return fitted._graph_with_self(n_neighbors, mode)
    return fitted.kneighbors_graph(None, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Parameters | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph that joins each row to those within a radius. Parameters are as for `kneighbors_graph`."""
    fitted = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    found = fitted._index.query_radius(fitted._index.data if _includes_self(include_self, mode) else None, radius)
    return as_graph(found.offsets, found.distances, found.rows, len(found), mode)
