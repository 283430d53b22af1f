"""Simulated claims with a known truth: `build_world` draws the medicine, `draw_population` the people."""

from rxcohort.claims.simulator.catalogue import COMPARATOR, HARM, NULLS, TARGET, TRAITS
from rxcohort.claims.simulator.files import simulate
from rxcohort.claims.simulator.population import SETTINGS, Population, draw_population, to_tables
from rxcohort.claims.simulator.world import Scenario, World, build_world

__all__ = [
    "COMPARATOR",
    "HARM",
    "NULLS",
    "SETTINGS",
    "TARGET",
    "TRAITS",
    "Population",
    "Scenario",
    "World",
    "build_world",
    "draw_population",
    "simulate",
    "to_tables",
]
