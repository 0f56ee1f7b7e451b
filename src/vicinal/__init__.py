"""Exact nearest neighbours and Bayes decisions.

Names load on first use, so that `Index` does not import scikit-learn and `vicinal --help` does not import Numba.
They are listed once, in `__init__.pyi`, which type checkers read too.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
