"""Counts each person's first event of an outcome once, with the chance that it had of being a target's.

A case's risk set is those of their pool whose event, on that day of their follow-up, would have come to light at the
same look.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_array, list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.outcomes import first_day_at_risk
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.definitions.events import NEVER
from rxcohort.settings.study import StudySettings
from rxcohort.stats.risk_sets import AtRisk, target_chances
from rxcohort.study.store import Store
from rxcohort.study.surveillance.pools import Pools, fit_imbalance, map_pools, shifted, with_present
from rxcohort.tables.study import without_study
from rxcohort.tables.surveillance import SURVEILLANCE_MEMBERS

#: Chances are totalled in so many steps, which bounds what the driver holds.
CHANCE_STEPS = 10_000
#: The time before the first look is cut so many days before it, since the latest claims are the least complete.
_DAYS_BEFORE = 30 * 2 ** np.arange(6)


class Look(NamedTuple):
    number: int
    last_days: Sequence[int]
    """The last day of claims of each look of the series, this one too."""

    @property
    def period_ends(self) -> np.ndarray:
        return np.unique([*(self.last_days[0] - _DAYS_BEFORE), *self.last_days])


def outcome_names(settings: StudySettings) -> list[str]:
    """The outcomes and controls by their numbers in a series, which do not depend on their order in the settings."""
    return sorted([*settings.outcomes, *settings.negative_controls])


def chances_of_new_events(people: AtRisk, days_seen: np.ndarray, cases: np.ndarray, look: Look) -> np.ndarray:
    """The chance that each of the `cases` was a target. Those whose event an earlier look counted must have no days.

    Days that an earlier look has seen can only give late claims, so they are compared apart from the new days.
    """
    chances, is_late = np.empty(len(cases)), people.last_days[cases] <= days_seen[cases]
    new = people._replace(first_days=np.maximum(people.first_days, days_seen + 1))
    seen = people._replace(last_days=np.minimum(people.last_days, days_seen))
    chances[~is_late] = target_chances(new, cases[~is_late], look.period_ends)
    chances[is_late] = target_chances(seen, cases[is_late], look.period_ends)
    return chances


def count_events(people: Rows, settings: StudySettings, store: Store, look: Look) -> Rows:
    """The same rows of `surveillance_members`, with the events that no earlier look has counted."""
    names, first_day = outcome_names(settings), first_day_at_risk(settings) + settings.lag_days
    numbers = np.array([names.index(name) for name in (*settings.outcomes, *settings.negative_controls)])
    people = with_present(people, store, settings.follow_up)
    imbalance, declared = fit_imbalance(people), without_study(SURVEILLANCE_MEMBERS)
    return map_pools(people, lambda pools: _count(pools, imbalance, numbers, first_day, look), declared)


def tally_events(people: Rows) -> pd.DataFrame:
    """The `events` and `target_events` by `outcome`, the `look` that counted them, and `step` of their chance."""
    keys = ["outcome", "look", "step"]

    def tally(batch: pa.RecordBatch) -> Columns:
        chances = list_values(batch["chances"])
        steps = np.where(chances % 1 == 0, 0, np.rint(chances * CHANCE_STEPS).clip(1, CHANCE_STEPS - 1)).astype(int)
        targets = values(batch, "treated")[owners_of(list_offsets(batch["chances"]))].astype(int)
        events = {"outcome": list_values(batch["counted"]), "look": list_values(batch["counted_at"]), "step": steps}
        return pd.DataFrame(events).assign(events=1, target_events=targets).groupby(keys, as_index=False).sum()

    columns = dict.fromkeys(keys, "int") | dict.fromkeys(["events", "target_events"], "bigint")
    return people.map(tally, columns).sum_by(*keys)


def _count(pools: Pools, imbalance: np.ndarray, numbers: np.ndarray, first_day: int, look: Look) -> Columns:
    chunk, size, leanings = pools.people, len(pools.people), pools.leanings(imbalance)
    days_seen, last_days = values(chunk, "days_seen"), np.where(pools.is_followed, chunk["last_day"].fill_null(-1), -1)
    index_days = chunk["index_day"].fill_null(0).to_numpy()
    people = AtRisk(pools.numbers, values(chunk, "treated"), index_days, np.full(size, first_day), last_days)

    outcomes, onsets = (chunk[name].fill_null([]) for name in ("outcomes", "onsets"))
    found = pd.DataFrame({"person": owners_of(list_offsets(onsets)), "onset": list_values(onsets)})
    found = found.groupby([list_values(outcomes), "person"])["onset"].min()  # Of a recurrent outcome too.
    lists = {name: list_values(chunk[name]) for name in ("counted", "counted_at", "chances")}
    parts = [pd.DataFrame({"person": owners_of(list_offsets(chunk["counted"])), **lists})]
    for position in found.index.unique(0).intersection(range(len(numbers))):  # The others are scanned groups.
        ends = found[position].reindex(range(size), fill_value=NEVER).to_numpy(copy=True)
        ends[parts[0]["person"][parts[0]["counted"] == numbers[position]]] = -1
        cases = np.flatnonzero((first_day <= ends) & (ends <= last_days))
        chances = chances_of_new_events(people._replace(last_days=np.minimum(last_days, ends)), days_seen, cases, look)
        chances = shifted(chances, leanings[cases])
        new = {"person": cases, "counted": numbers[position], "counted_at": look.number, "chances": chances}
        parts.append(pd.DataFrame(new))
    events = pd.concat(parts).sort_values(["person", "counted"])
    offsets = np.searchsorted(events["person"], np.arange(size + 1))
    return {
        **{name: chunk[name] for name in chunk.schema.names},
        **{name: list_array(offsets, events[name].to_numpy()) for name in lists},
        "days_seen": np.maximum(days_seen, last_days),
    }
