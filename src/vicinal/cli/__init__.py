"""The `vicinal` command."""

from vicinal.cli.commands import app

__all__ = ["app"]
