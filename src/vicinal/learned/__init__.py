"""Neighbour models that learn their distance and their kernel."""
