"""Vicinal beside its peers. Run `make bench`."""
