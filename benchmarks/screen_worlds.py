"""Worlds of hundreds of drugs and dozens of harms, in which to measure a screen. They share no code with the simulator.

    world = make("chronic", seed=1, people=200_000)
    score(ranking, world.truth)

`chronic` has older people, long coverage, large classes and full coding. `acute` has younger people, short coverage,
small classes, many short courses and sparse coding. Nobody dies, and no claim has a setting.
"""

from collections.abc import Iterator
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.screen_catalogue import ROUTINE_PROCEDURES, SHAPES, Catalogue
from benchmarks.screen_population import Population
from benchmarks.screen_truth import plant, score, truth_of
from benchmarks.worlds import timelines_of
from rxcohort.claims import icd
from rxcohort.days import day_number
from rxcohort.tables.claims import HIERARCHY

__all__ = ["SHAPES", "ScreenWorld", "make", "score"]

_FIRST_YEAR = 2016
_FIRST_DAY = day_number(date(_FIRST_YEAR, 1, 1))
_PEOPLE_AT_ONCE = 100_000


def make(name: str, seed: int, people: int, harms: bool = True) -> "ScreenWorld":
    """Without `harms`, the catalogue, the traps and the protective effects stay, and no drug raises any rate."""
    return ScreenWorld(name, seed, people, harms)


class ScreenWorld:
    """The claims are drawn when they are first asked for. `write` draws them in parts, so it takes any population."""

    def __init__(self, name: str, seed: int, people: int, harms: bool) -> None:
        self.seed, self.people, self.catalogue = seed, people, Catalogue(SHAPES[name], seed, people)
        effects = plant(self.catalogue, seed, people)
        self.effects = effects if harms else [each._replace(ratio=min(each.ratio, 1)) for each in effects]
        self.truth = truth_of(self.catalogue, self.effects)

    @property
    def timelines(self) -> pa.RecordBatch:
        return self._packed[0]

    @property
    def codes(self) -> pd.DataFrame:
        return self._packed[1]

    @cached_property
    def hierarchy(self) -> pd.DataFrame:
        diagnoses = self.codes[self.codes["kind"] == "diagnosis"]
        pairs = zip(diagnoses["code_id"], diagnoses["code"], strict=True)
        rows = [(code_id, *ancestor) for code_id, code in pairs for ancestor in icd.ancestors("icd10", code)]
        return pd.DataFrame(rows, columns=HIERARCHY.names).astype({"code_id": np.int32})

    def tables(self) -> tuple[pd.DataFrame, ...]:
        """Persons, coverage and events, as `timelines_of` takes them."""
        return tuple(pd.concat(parts, ignore_index=True) for parts in zip(*self._parts(), strict=True))

    def write(self, folder: Path | str) -> Path:
        """Writes the `tables` layout and truth.csv, and returns the conf.yaml. The folder must not hold the tables."""
        folder = Path(folder)
        for name in "persons", "coverage", "events":
            (folder / f"{name}.parquet").mkdir(parents=True)
        for part, (persons, coverage, events) in enumerate(self._parts()):
            ids = {"person_id": persons.index.to_numpy()}
            is_drug, is_diagnosis = ((events["kind"] == kind).to_numpy() for kind in ("drug", "diagnosis"))
            tables = {
                "persons": ids | {"birth_year": persons["birth_year"], "sex": persons["sex"]},
                "coverage": ids | {"start_date": _dates(coverage["start"]), "end_date": _dates(coverage["end"])},
                "events": {
                    "person_id": events["person"].astype(np.int64),
                    "date": _dates(events["day"]),
                    "kind": events["kind"],
                    "system": pd.Categorical.from_codes(is_diagnosis.astype(np.int8), ["local", "icd10"]),
                    "code": events["code"],
                    "days_supply": pa.array(events["days_supply"].to_numpy(np.int32), mask=~is_drug),
                },
            }
            for name, columns in tables.items():
                file = folder / f"{name}.parquet" / f"part-{part:05d}.parquet"
                pq.write_table(pa.table(columns), file, store_schema=False)
        self.truth.drop(columns="leaves").to_csv(folder / "truth.csv", index=False)
        (folder / "conf.yaml").write_text(
            "# Simulated claims. They describe no real person and no real effect of any drug.\n"
            "warehouse: warehouse\nsource: {layout: tables, path: .}\n"
        )
        return folder / "conf.yaml"

    @cached_property
    def _packed(self) -> tuple[pa.RecordBatch, pd.DataFrame]:
        timelines, codes = timelines_of(*self.tables())
        codes = codes.astype({"code": str, "name": str})
        is_diagnosis = codes["kind"] == "diagnosis"
        codes.loc[is_diagnosis, "system"] = "icd10"
        codes.loc[is_diagnosis, "name"] = [icd.name_of("diagnosis", "icd10", c) for c in codes["code"][is_diagnosis]]
        return timelines, codes

    def _parts(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]]:
        catalogue = self.catalogue
        procedures = [f"px{number:03d}" for number in range(ROUTINE_PROCEDURES + len(catalogue.conditions))]
        names = {"diagnosis": catalogue.leaves, "drug": catalogue.drug_names, "procedure": procedures}
        kinds = pd.Categorical([kind for kind, each in names.items() for _ in each])
        codes = pd.Categorical([code for each in names.values() for code in each])
        for first in range(0, self.people, _PEOPLE_AT_ONCE):
            ids = pd.RangeIndex(first, min(first + _PEOPLE_AT_ONCE, self.people))
            drawn = Population(catalogue, self.effects, np.random.default_rng([self.seed, 2, first]), len(ids))
            born, sex = _FIRST_YEAR + drawn.enter // 365 - drawn.age, np.where(drawn.is_female, "F", "M")
            events = drawn.events()
            numbers = events["code"].to_numpy()
            yield (
                pd.DataFrame({"birth_year": born, "sex": sex}, ids),
                pd.DataFrame({"start": drawn.enter, "end": drawn.leave}, ids) + _FIRST_DAY,
                events.assign(
                    person=events["person"] + first,
                    day=events["day"].astype(np.int32) + _FIRST_DAY,
                    kind=kinds[numbers],
                    code=codes[numbers],
                ),
            )


def _dates(days: pd.Series) -> pa.Array:
    return pa.array(days.to_numpy(np.int32)).cast(pa.date32())
