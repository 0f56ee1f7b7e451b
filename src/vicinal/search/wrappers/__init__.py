"""Searches that are made of other searches."""
