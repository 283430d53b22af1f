"""Simulated worlds as timelines, without a JVM, for studies that need hundreds of replicates."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.issues import PersonRecords
from rxcohort.claims.intake.packing import pack
from rxcohort.claims.intake.totals import totals, with_counts
from rxcohort.claims.spelling import LOCAL
from rxcohort.claims.timelines import Care
from rxcohort.simulator import SETTINGS, Population, Scenario, World, build_world, draw_population


class Sample(NamedTuple):
    """What `ingest` would make of a simulated population, and the truth behind it."""

    timelines: pa.RecordBatch
    codes: pd.DataFrame
    hidden: pd.DataFrame
    """One row for each row of `timelines`: the simulator's hidden traits."""
    indications: pd.DataFrame
    hazard_ratios: dict[str, float]


def sample(scenario: Scenario, world_seed: int, people_seed: int, people: int) -> Sample:
    return sample_from(build_world(scenario, world_seed), people_seed, people)


def sample_from(world: World, people_seed: int, people: int | np.ndarray) -> Sample:
    """`people` is a number, or ascending ids. `codes` has all the world's codes, so its replicates share their ids."""
    population = draw_population(world, people_seed, people)
    codes = world.codes.sort_values(["kind", "code"])
    timelines, codes = _packed(population, codes)
    return Sample(timelines, codes, pd.DataFrame(population.hidden), world.indications, world.hazard_ratios)


def timelines_of(
    persons: pd.DataFrame, coverage: pd.DataFrame, events: pd.DataFrame
) -> tuple[pa.RecordBatch, pd.DataFrame]:
    """`timelines` and `codes` of people with one spell each. A person's id is their row, and days count from 1970."""
    ids, none = np.arange(len(persons)), np.zeros(len(events), int)
    numbers, names = pd.factorize(events["code"])
    codes = pd.DataFrame({"kind": events["kind"].to_numpy()[np.unique(numbers, return_index=True)[1]], "code": names})
    is_drug = (codes["kind"] == "drug").to_numpy()[numbers]
    tables = {
        "persons": {"birth_year": persons["birth_year"], "female": persons["sex"] == "F", "death_day": ids * 0 - 1},
        "coverage": {"start_day": coverage["start"], "end_day": coverage["end"]},
        "events": {"person_id": events["person"], "day": events["day"], "code": numbers}
        | {"days_supply": events["days_supply"] * is_drug, "setting": none, "principal": none},
    }
    arrays = {name: {"person_id": ids} | {k: np.asarray(v) for k, v in each.items()} for name, each in tables.items()}
    return _packed(SimpleNamespace(**arrays), codes.sort_values(["kind", "code"]))


def _packed(population: Population, codes: pd.DataFrame) -> tuple[pa.RecordBatch, pd.DataFrame]:
    """`codes` are in the order of their ids, under the numbers that the population's events have."""
    timelines = pack(pa.array(population.persons["person_id"]), _records(population, codes.index.argsort()), 0)
    empty = [[]] * len(codes)
    codes = codes.reset_index(drop=True).rename_axis("code_id").reset_index()
    codes = codes.assign(
        system=codes.get("system", LOCAL),
        name=codes["code"],
        group=None,
        classes=empty,
        translations=empty,
        ingredients=empty,
    )
    return timelines, with_counts(codes, totals([timelines], np.zeros(len(codes), int)))


def _records(population: Population, code_ids: np.ndarray) -> PersonRecords:
    persons, coverage, events = population.persons, population.coverage, population.events
    settings = np.array([Care[name.upper()] if name else 0 for name in SETTINGS])
    fields = [
        {
            bits.ROLE: bits.PERSON,
            bits.BIRTH_YEAR: persons["birth_year"],
            bits.IS_FEMALE: persons["female"],
            bits.IS_MALE: ~persons["female"],
            bits.DAY: np.where(persons["death_day"] < 0, 0, persons["death_day"] - bits.DAY_ZERO),
        },
        {
            bits.ROLE: bits.COVERAGE,
            bits.DAY: coverage["start_day"] - bits.DAY_ZERO,
            bits.END_DAY: coverage["end_day"] - bits.DAY_ZERO,
        },
        {
            bits.DAY: events["day"] - bits.DAY_ZERO,
            bits.CODE: code_ids[events["code"]],
            bits.SUPPLY: events["days_supply"],
            bits.SETTING: settings[events["setting"]],
            bits.PRINCIPAL: events["principal"],
        },
    ]
    records = [sum(field.write(np.asarray(values, np.int64)) for field, values in each.items()) for each in fields]
    people = [np.searchsorted(persons["person_id"], table["person_id"]) for table in (persons, coverage, events)]
    return PersonRecords(np.concatenate(people), np.concatenate(records) + bits.LEADS_ROW.write(1))
