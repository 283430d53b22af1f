"""The command line."""

from rxcohort.cli.entry import CommandFailed, main

__all__ = ["CommandFailed", "main"]
