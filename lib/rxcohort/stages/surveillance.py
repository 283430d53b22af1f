"""The surveillance stage: a look at each study that has a plan, its new signals, and its held tests."""

from collections.abc import Collection
from functools import partial

import pandas as pd

from rxcohort.errors import UserError
from rxcohort.settings import Settings
from rxcohort.settings.study import StudySettings
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.study_store import StudyStore
from rxcohort.study.store import Study
from rxcohort.study.surveillance.look import STATE, take_look
from rxcohort.tables.claims import CODES
from rxcohort.tables.effects import LOOKS
from rxcohort.tables.study import MEMBER_WEIGHTS
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_MEMBERS, SURVEILLANCE_SERIES
from rxcohort.warehouse import Warehouse

STAGE = "surveillance"


def steps(settings: Settings) -> list[Step]:
    return [
        Step(STAGE, STAGE, partial(_look, name, study, settings.seed), ("estimates",), study.surveillance, scope=name)
        for name, study in settings.studies.items()
        if study.surveillance
    ]


def _look(name: str, settings: StudySettings, seed: int, space: Workspace) -> None:
    if not space.has(MEMBER_WEIGHTS):
        raise UserError("An earlier version of rxcohort registered this study. Run it under another name.")
    space.keep(*filter(space.has, STATE))
    # A registered study rests on an earlier delivery than `intake` names, and `looks` knows which.
    delivery = space.collect(LOOKS).iloc[-1][["source_version", "data_through"]]
    store = StudyStore(space, name, also_joined=[SURVEILLANCE_MEMBERS])
    take_look(Study(settings, space.collect(CODES), seed), store, *delivery)


def announce_signals(warehouse: Warehouse, studies: Collection[str]) -> pd.DataFrame:
    """The rows of `surveillance` with a signal that no earlier call has returned."""
    new, generations = [], {}
    with warehouse.writing() as published:
        for entry in published:
            if entry.table != SURVEILLANCE_SERIES.name or entry.scope not in studies:
                continue
            space = Workspace(warehouse, published, entry.scope)
            series, looks = space.collect(SURVEILLANCE_SERIES), space.collect(SURVEILLANCE)
            announced = looks["series"].map(series.set_index("series")["announced_look"])
            if len(signals := looks[looks["signal"] & (looks["look"] > announced)]):
                last_looks = series["series"].map(looks.groupby("series")["look"].max())
                generations[entry] = warehouse.write(SURVEILLANCE_SERIES, series.assign(announced_look=last_looks))
                new += signals.to_dict("records")
        if new:
            warehouse.publish(each._replace(generation=generations.get(each, each.generation)) for each in published)
    return pd.DataFrame(new, columns=SURVEILLANCE.names)


def held_looks(warehouse: Warehouse, studies: Collection[str]) -> pd.DataFrame:
    """The rows of `surveillance` that are an outcome's last in a current series, and that tested nothing."""
    published, held = warehouse.entries(), []
    for study in sorted({entry.scope for entry in published if entry.table == SURVEILLANCE.name} & {*studies}):
        space = Workspace(warehouse, published, study)
        current = space.collect(SURVEILLANCE_SERIES).query("is_current")[["series"]]
        last = space.collect(SURVEILLANCE).merge(current).groupby("outcome").tail(1)
        held += last.query("verdict == 'fail'").to_dict("records")
    return pd.DataFrame(held, columns=SURVEILLANCE.names)
