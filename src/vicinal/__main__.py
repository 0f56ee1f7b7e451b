"""`python -m vicinal` is the `vicinal` command."""

from vicinal.cli import app

app(prog_name="vicinal")
