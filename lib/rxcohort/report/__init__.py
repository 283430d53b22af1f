"""The report: `results` are made `shareable`, drawn as `charts`, put into words, and laid out as a `page`."""

from typing import TYPE_CHECKING

from rxcohort.report.results import Results

if TYPE_CHECKING:
    from rxcohort.report.answers import Answer

__all__ = ["Results", "answer"]


def answer(results: Results, study: str) -> "Answer":
    """A study's question, verdict and estimates in words, blinded as on the page."""
    from rxcohort.report.answers import answer_of
    from rxcohort.report.shareable.findings import Findings

    return answer_of(Findings(results), study)
