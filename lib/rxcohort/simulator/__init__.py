"""Simulated claims with a known truth: `build_world` draws diseases and drugs, `draw_population` people."""

from rxcohort.simulator.catalogue import COMPARATOR, HARM, NULLS, TARGET, TRAITS
from rxcohort.simulator.files import simulate
from rxcohort.simulator.population import SETTINGS, Population, draw_population, to_tables
from rxcohort.simulator.world import Scenario, World, build_world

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
