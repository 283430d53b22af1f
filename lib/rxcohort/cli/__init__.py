"""The command line."""

from rxcohort.cli.commands import main

__all__ = ["main"]
