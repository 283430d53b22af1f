"""Draws any range of people from a world, without Spark, as flat arrays or as Arrow tables."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rxcohort.errors import UserError
from rxcohort.simulator import diabetes, kernel
from rxcohort.simulator.catalogue import TRAITS
from rxcohort.simulator.world import World

SETTINGS = (None, "outpatient", "emergency", "inpatient")
MOST_AT_ONCE = 2 ** (63 - kernel.PERSON_SHIFT)
STRAY_SUPPLY = 30

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Population:
    """Columns of equal length, sorted by person. Days count from 1970-01-01, and a span includes both its ends.

    persons: person_id, birth_year, female, death_day (-1 if not seen to die)
    coverage: person_id, start_day, end_day; one or two rows a person, with short gaps not yet bridged
    events: person_id, day, code (a row of `World.codes`), days_supply (0 unless a drug), setting (an index into
        SETTINGS), principal; one row for each distinct (person, day, code), in that order
    hidden: person_id, each of TRAITS, sickness, harm_hazard (a day, off the target drug), and reason (the index in
        TRAITS of what the first study drug was given for, or -1)
    """

    persons: Columns
    coverage: Columns
    events: Columns
    hidden: Columns


def draw_population(world: World, seed: int, people: int | range | np.ndarray, with_events: bool = True) -> Population:
    """The people with some ascending ids, or from 0 up to a number. Each depends on the world, seed and id alone."""
    span = people if isinstance(people, range | np.ndarray) else range(people)
    if len(span) > MOST_AT_ONCE:
        raise UserError(f"At most {MOST_AT_ONCE:,} people can be drawn at once; draw several ranges of ids.")
    ids = np.array(span, np.int64)
    lives = np.zeros(len(ids), kernel.PERSON)
    packed = kernel.live_all(world.rules, _person_seeds(seed, ids), lives, with_events)
    if world.diabetes_rules and with_events:
        packed = diabetes.add_events(world.diabetes_rules, _person_seeds([seed, 1], ids), lives, packed)
    persons = {
        "person_id": ids,
        "birth_year": (world.years.start - lives["age"]).astype(np.int32),
        "female": lives["female"] == 1,
        "death_day": np.where(lives["dies"] <= lives["leaves"], world.first_day + lives["dies"], -1).astype(np.int32),
    }
    hidden = {
        "person_id": ids,
        **{trait: lives["traits"] >> bit & 1 == 1 for bit, trait in enumerate(TRAITS)},
        "sickness": lives["sickness"].copy(),
        "harm_hazard": lives["harm_hazard"].copy(),
        "reason": lives["study_reason"].astype(np.int8),
    }
    return Population(persons, _coverage(world, ids, lives), _events(world, ids, packed), hidden)


def to_tables(world: World, population: Population) -> dict[str, pa.Table]:
    """`persons`, `coverage` and `events` in the `tables` layout, and `hidden`."""
    persons, coverage, events, hidden = population.persons, population.coverage, population.events, population.hidden
    columns = {
        "persons": {
            "person_id": persons["person_id"],
            "birth_year": persons["birth_year"],
            "sex": pa.array(["M", "F"]).take(persons["female"].astype(np.int8)),
            "death_date": pa.array(persons["death_day"], pa.date32(), mask=persons["death_day"] < 0),
        },
        "coverage": {
            "person_id": coverage["person_id"],
            "start_date": pa.array(coverage["start_day"], pa.date32()),
            "end_date": pa.array(coverage["end_day"], pa.date32()),
        },
        "events": {
            "person_id": events["person_id"],
            "date": pa.array(events["day"], pa.date32()),
            "kind": pa.array(world.codes["kind"], pa.string()).take(events["code"]),
            "code": pa.array(world.codes["code"], pa.string()).take(events["code"]),
            "days_supply": pa.array(events["days_supply"], mask=events["days_supply"] == 0),
            "setting": pa.array(SETTINGS).take(events["setting"]),
            "principal": events["principal"],
        },
        "hidden": hidden | {"reason": pa.array([None, *TRAITS]).take(hidden["reason"] + 1)},
    }
    if world.diabetes_rules:
        columns["events"]["system"] = pa.array(world.codes["system"], pa.string()).take(events["code"])
    return {name: pa.table(table) for name, table in columns.items()}


def _person_seeds(seed: int | list[int], ids: np.ndarray) -> np.ndarray:
    """A keyed permutation of the 32-bit numbers, so that no two people of a population share a random stream."""
    seeds = ids.astype(np.uint32)
    for key in np.random.SeedSequence(seed).generate_state(3):
        seeds = (seeds ^ key) * np.uint32(0x9E3779B1)
        seeds ^= seeds >> 15
    return seeds


def _coverage(world: World, ids: np.ndarray, lives: np.ndarray) -> Columns:
    last = np.minimum(lives["leaves"], lives["dies"])
    starts = np.column_stack([lives["enters"], lives["gap_end"] + 1])
    ends = np.column_stack([np.minimum(lives["gap_start"] - 1, last), last])
    real = starts <= ends
    return {
        "person_id": ids.repeat(real.sum(axis=1)),
        "start_day": (world.first_day + starts[real]).astype(np.int32),
        "end_day": (world.first_day + ends[real]).astype(np.int32),
    }


def _events(world: World, ids: np.ndarray, packed: np.ndarray) -> Columns:
    packed = np.sort(packed)
    packed = packed[np.diff(packed >> kernel.CODE_SHIFT, append=-1) != 0]

    def bits(low: int, high: int) -> np.ndarray:
        return (packed >> low).astype(np.int32) & (1 << high - low) - 1

    code = bits(kernel.CODE_SHIFT, kernel.DAY_SHIFT)
    drug, diagnosis = ((world.codes["kind"] == kind).to_numpy().take(code) for kind in ("drug", "diagnosis"))
    supply = bits(kernel.SUPPLY_SHIFT, kernel.CODE_SHIFT)
    return {
        "person_id": ids[packed >> kernel.PERSON_SHIFT],
        "day": world.first_day + bits(kernel.DAY_SHIFT, kernel.PERSON_SHIFT),
        "code": code,
        # The kernel records background care as claims, whatever its kind.
        "days_supply": np.where(drug & (supply == 0), STRAY_SUPPLY, supply),
        "setting": bits(kernel.SETTING_SHIFT, kernel.SUPPLY_SHIFT).astype(np.int8) * ~drug,
        "principal": diagnosis & (bits(0, kernel.SETTING_SHIFT) == 1),
    }
