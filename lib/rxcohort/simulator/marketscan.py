"""Lays a simulated population out as MarketScan would deliver it: a table for each database, letter and year."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.days import year_of
from rxcohort.simulator.diabetes import ICD10_BEGINS
from rxcohort.simulator.population import SETTINGS, Columns, Population
from rxcohort.simulator.world import World

LETTERS = "dosift"
MEDICARE_AGE = 65
_PLACES = np.array([{"inpatient": 21, "emergency": 23}.get(setting or "", 11) for setting in SETTINGS])


def table_names(world: World, letter: str) -> list[str]:
    return [
        f"{database}{letter}{year % 100:02}1" for database, year in itertools.product(("ccae", "mdcr"), world.years)
    ]


def red_book(world: World) -> pd.DataFrame:
    """Lists the first package of each drug. The second has to be found by its first nine digits."""
    drugs = world.codes.loc[world.codes["kind"] == "drug", "code"]
    return pd.DataFrame({"NDCNUM": [_ndc(code, 1) for code in drugs.index], "GENNME": drugs.to_numpy()})


def to_marketscan(world: World, population: Population, letter: str) -> pa.Table:
    """All rows of one letter, each with the name of its `table`. Stays are repeated in S and F, as in life."""
    if letter == "t":
        return _named(world, _enrolment(population), population, letter)
    events = population.events
    kinds = pd.Categorical(world.codes["kind"], ["drug", "diagnosis", "procedure"]).codes[events["code"]]
    is_inpatient = _PLACES[events["setting"]] == 21
    if letter == "d":
        fills = _rows(events, kinds == 0)
        ndcs = pa.array([_ndc(code, package) for code in range(len(world.codes)) for package in (1, 2)])
        columns = {"ENROLID": fills["person_id"], "SVCDATE": pa.array(fills["day"], pa.date32())}
        columns |= {"NDCNUM": ndcs.take(2 * fills["code"] + fills["day"] % 2), "DAYSUPP": fills["days_supply"]}
        return _named(world, columns, population, letter)
    chosen, diagnoses = {
        "o": ((kinds > 0) & ~is_inpatient, 4),
        "s": ((kinds > 0) & is_inpatient, 4),
        "i": ((kinds == 1) & is_inpatient, 15),
        "f": ((kinds == 1) & (_PLACES[events["setting"]] != 11), 9),
    }[letter]
    columns = _claims(world, _rows(events | {"kind": kinds}, chosen), diagnoses)
    if letter == "i":
        columns = {"ADMDATE": columns.pop("SVCDATE"), "PDX": columns["DX1"], **columns}
    return _named(world, columns, population, letter)


def _claims(world: World, events: Columns, diagnoses: int) -> dict[str, pa.Array]:
    """Lines of one person, day and place, each with one procedure and several diagnoses, the principal one first."""
    frame = pd.DataFrame(events).sort_values("principal", ascending=False, kind="stable")
    visit = ["person_id", "day", "setting"]
    rank, is_diagnosis = frame.groupby([*visit, "kind"]).cumcount(), frame["kind"] == 1
    frame["line"] = rank.where(~is_diagnosis, rank // diagnoses)
    lines = frame.groupby([*visit, "line"])
    codes = np.full((diagnoses + 1, lines.ngroups), -1)
    codes[np.where(is_diagnosis, rank % diagnoses, diagnoses), lines.ngroup()] = frame["code"]
    spelt = [pa.array(world.codes["code"], pa.string()).take(pa.array(column, mask=column < 0)) for column in codes]
    keys = lines.size().reset_index()
    return {
        "ENROLID": keys["person_id"].to_numpy(),
        "SVCDATE": pa.array(keys["day"].to_numpy(np.int32), pa.date32()),
        **{f"DX{place + 1}": column for place, column in enumerate(spelt[:-1])},
        "DXVER": pa.array(["9", "0"]).take((keys["day"].to_numpy() >= ICD10_BEGINS.astype(int)).astype(np.int8)),
        "PROC1": spelt[-1],
        "PROCTYP": pa.repeat("1", len(keys)),
        "STDPLAC": _PLACES[keys["setting"]],
    }


def _enrolment(population: Population) -> dict[str, pa.Array]:
    """A row for each month of each period."""
    first, last = (population.coverage[name].astype("datetime64[D]") for name in ("start_day", "end_day"))
    months = (last.astype("datetime64[M]") - first.astype("datetime64[M]")).astype(int) + 1
    period = np.repeat(np.arange(len(months)), months)
    month = first.astype("datetime64[M]")[period] + (np.arange(len(period)) - (np.cumsum(months) - months)[period])
    ids = population.coverage["person_id"][period]
    person = np.searchsorted(population.persons["person_id"], ids)
    return {
        "ENROLID": ids,
        "DTSTART": pa.array(np.maximum(first[period], month.astype("datetime64[D]"))),
        "DTEND": pa.array(np.minimum(last[period], (month + 1).astype("datetime64[D]") - 1)),
        "RX": pa.repeat("1", len(ids)),
        "DOBYR": population.persons["birth_year"][person],
        "SEX": pa.array(["1", "2"]).take(population.persons["female"][person].astype(np.int8)),
    }


def _named(world: World, columns: dict[str, pa.Array], population: Population, letter: str) -> pa.Table:
    date = next(columns[name] for name in ("SVCDATE", "ADMDATE", "DTSTART") if name in columns)
    year = year_of(date.to_numpy(zero_copy_only=False)).astype(int)
    born = population.persons["birth_year"][np.searchsorted(population.persons["person_id"], columns["ENROLID"])]
    position = (year - born >= MEDICARE_AGE) * len(world.years) + year - world.years.start
    return pa.table(columns | {"table": pa.array(table_names(world, letter)).take(position)})


def _rows(events: Columns, chosen: np.ndarray) -> Columns:
    return {name: values[chosen] for name, values in events.items()}


def _ndc(code: int, package: int) -> str:
    return f"{code:05}0001{package:02}"
