"""Exact nearest neighbours and Bayes decisions.

Names load on first use, so that `Index` does not import scikit-learn and `vicinal --help` does not import Numba.
They are listed once, in `__init__.pyi`, which type checkers read too.
"""

import lazy_loader

from vicinal.runtime import resources as _resources

__version__ = "0.3.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _resources.without_garbage_collection()(_load)  # which takes a third of the time to import Numba
