"""The report: `results` are made `shareable`, drawn as `charts`, put into words, and laid out as a `page`."""

from rxcohort.report.results import Results

__all__ = ["Results"]
