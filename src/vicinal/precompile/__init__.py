"""Compiling kernels ahead of their first use."""
