"""Saving indexes and models without pickle. docs/files.md describes the format."""
