"""The Python interface. Spark and the numerical libraries are imported only by the calls that use them."""

from rxcohort.api.analyses import Study, Subgroups
from rxcohort.api.planning import power
from rxcohort.api.project import Project, open, simulate
from rxcohort.api.screens import Screen

__all__ = ["Project", "Screen", "Study", "Subgroups", "open", "power", "simulate"]
