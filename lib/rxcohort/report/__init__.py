"""The report: exact `results` become what is `shown`, which is put into words, tables and `charts`, on one `page`."""

from rxcohort.report.results import Results

__all__ = ["Results"]
