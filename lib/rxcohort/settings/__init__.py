"""The settings: their schema, and reading them from a file."""

from rxcohort.settings.load import load_settings, parse_settings
from rxcohort.settings.root import Settings

__all__ = ["Settings", "load_settings", "parse_settings"]
