"""Searching: an algorithm measures rows, a selector hides some from a query, and a collector keeps what it wants."""
