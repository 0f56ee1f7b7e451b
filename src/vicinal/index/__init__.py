"""The `Index`, and all that stands between a user's rows and a search."""

from vicinal.index.index import Index
from vicinal.index.results import Neighborhoods

__all__ = ["Index", "Neighborhoods"]
