"""Compiling, vectors and threads. Nothing here knows about neighbours."""
