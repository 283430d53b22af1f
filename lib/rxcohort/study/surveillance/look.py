"""Takes one look at a study that has its estimates. Runs on any `Store`."""

from collections.abc import Callable
from datetime import date
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from rxcohort.cohorts.rows import Rows
from rxcohort.days import day_number
from rxcohort.stats.sequential import Events, Spending
from rxcohort.study.store import Store, Study
from rxcohort.study.surveillance.counting import CHANCE_STEPS, Look, count_events, outcome_names, tally_events
from rxcohort.study.surveillance.decision import Tested, decide, systematic_error
from rxcohort.study.surveillance.enrolment import with_newcomers
from rxcohort.study.surveillance.series import with_current_series
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.study import MEMBERS, without_study
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_MEMBERS, SURVEILLANCE_SERIES
from rxcohort.tables.table import Table

#: A look reads these as the last one left them, and writes those that change.
STATE = (SURVEILLANCE, SURVEILLANCE_SERIES, SURVEILLANCE_MEMBERS)


def take_look(study: Study, store: Store, source_version: str, data_through: date) -> None:
    """There is no look at data that the series has seen, or that bring neither a later date nor an event."""
    settings, delivery = study.settings, f"{source_version} {data_through}"
    assert settings.surveillance
    known = with_current_series(_or_empty(store, SURVEILLANCE_SERIES), settings)
    ((series, last_delivery),) = known.loc[known["is_current"], ["series", "delivery"]].to_numpy()
    store.write(SURVEILLANCE_SERIES, known.assign(delivery=known["delivery"].mask(known["is_current"], delivery)))
    every_look = _or_empty(store, SURVEILLANCE)
    earlier = every_look[every_look["series"] == series]
    finished = set(earlier.loc[earlier["status"] != "continue", "outcome"])
    watched = [name for name in settings.surveillance.planned_events(settings.outcomes) if name not in finished]
    if delivery == last_delivery or not watched:
        return

    dates = [*earlier.drop_duplicates("look").sort_values("look")["data_through"], data_through]
    look = Look(len(dates), [*map(day_number, dates)])
    _update(store, series, lambda people: with_newcomers(people, study, store, series, look.number))
    _update(store, series, lambda people: count_events(people, settings, store, look))
    tally = tally_events(_people(store, series, is_own=True))
    if look.number > 1 and data_through <= max(dates[:-1]) and not (tally["look"] == look.number).any():
        return
    tally["outcome"] = tally["outcome"].map(dict(enumerate(outcome_names(settings))))
    rows = [
        row | {"series": series, "look": look.number, "data_through": data_through}
        for row in _test(study, store, watched, tally, earlier, look)
    ]
    every_look = pd.DataFrame([*every_look.to_dict("records"), *rows])
    store.write(SURVEILLANCE, every_look.astype({"critical_events": "Int64"}))


def _test(
    study: Study, store: Store, outcomes: list[str], tally: pd.DataFrame, earlier: pd.DataFrame, look: Look
) -> list[dict[str, Any]]:
    settings, plan = study.settings, study.settings.surveillance
    assert plan
    planned, informative = plan.planned_events(settings.outcomes), tally[tally["step"] > 0]
    controls = [informative[informative["outcome"] == name] for name in sorted(settings.negative_controls)]
    error = systematic_error([(_events(rows), rows["target_events"].sum()) for rows in controls])
    verdicts, decided = store.collect(ESTIMATES).query("is_primary").set_index("outcome")["verdict"], []
    for name in outcomes:
        rows, before = informative[informative["outcome"] == name], earlier[earlier["outcome"] == name]
        counts = [None if pd.isna(count) else int(count) for count in before["critical_events"]]
        decision = decide(
            [_events(rows[rows["look"] == number + 1]) for number in range(look.number)],
            int(rows["target_events"].sum()),
            Tested(counts, max(before["alpha_spent"], default=0.0)),
            Spending(planned[name], plan.alpha / len(planned), plan.spending),
            error,
            is_sound=verdicts[name] != "fail",
        )
        left_out = tally.loc[tally["outcome"] == name, "events"].sum() - decision["events"]
        decided.append(decision | {"outcome": name, "verdict": verdicts[name], "uninformative_events": left_out})
    return decided


def _events(tally: pd.DataFrame) -> Events:
    return Events(tally["step"].to_numpy(float) / CHANCE_STEPS, tally["events"].to_numpy(int))


def _or_empty(store: Store, table: Table) -> pd.DataFrame:
    names = without_study(table).names
    return store.collect(table)[names] if store.has(table) else pd.DataFrame(columns=names)


def _update(store: Store, series: str, change: Callable[[Rows], Rows]) -> None:
    changed = change(_people(store, series, is_own=True))
    store.write(SURVEILLANCE_MEMBERS, changed.union(_people(store, series, is_own=False)))


def _people(store: Store, series: str, is_own: bool) -> Rows:
    """The rows of `surveillance_members` of one series, or of all the others."""
    declared = without_study(SURVEILLANCE_MEMBERS)
    # Its ids are of the type that the cohort has now.
    nobody = store.rows(MEMBERS).select("person_id").map(lambda _: {name: [] for name in declared.names}, declared)
    if not store.has(SURVEILLANCE_MEMBERS):
        return nobody
    return store.rows(SURVEILLANCE_MEMBERS).map(
        lambda batch: batch.filter(pc.equal(pc.equal(batch["series"], series), is_own)), nobody.schema
    )
