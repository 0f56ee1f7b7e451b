"""Exact nearest neighbours and Bayes decisions.

Names load on first use, so that `Index` does not import scikit-learn and `vicinal --help` does not import Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vicinal.estimators.classifiers import KNeighborsClassifier as KNeighborsClassifier
    from vicinal.index import Index as Index

__version__ = "0.1.0"

_MODULES = {
    "index": ["Index", "Neighborhoods"],
    "inputs": ["PackedBits"],
    "measure": ["pairwise_distances"],
    "estimators.classifiers": ["KNeighborsClassifier"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vicinal' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"vicinal.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
