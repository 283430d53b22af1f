"""The report. `shown` blinds and rounds the exact `results`, and the page's words, tables and charts use only that."""

from rxcohort.report.results import Results

__all__ = ["Results"]
