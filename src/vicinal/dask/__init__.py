"""Search over Dask arrays and frames, on the current `distributed.Client` or else on Dask's local scheduler."""

from importlib.util import find_spec

if find_spec("distributed") is None:
    raise ImportError("vicinal.dask needs Dask: install Vicinal with its `dask` extra")

from vicinal.dask.estimators import KNeighborsClassifier, KNeighborsRegressor
from vicinal.dask.index import Index

__all__ = ["Index", "KNeighborsClassifier", "KNeighborsRegressor"]
