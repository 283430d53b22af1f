"""Counts each person's first event of an outcome once, with the chance that it had of being a target's.

A pool is the people who joined at one look in matched sets of one make-up, such as one target and two comparators.
Matching gives them the same weight within each arm, so their events compare without weights. A case's risk set is
those of the pool whose event, on that day of their follow-up, would have come to light at the same look.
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
from rxcohort.tables.study import FOLLOW_UP, MEMBERS, without_study
from rxcohort.tables.surveillance import SURVEILLANCE_MEMBERS
from rxcohort.tables.table import PERSON_ID

#: Chances are totalled in so many steps, which keeps exact those of a risk set of up to ten people.
CHANCE_STEPS = 10_080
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
    names, days = outcome_names(settings), f"{settings.follow_up}_days"
    numbers = np.array([names.index(name) for name in (*settings.outcomes, *settings.negative_controls)])
    first_day = first_day_at_risk(settings) + settings.lag_days
    present = store.rows(FOLLOW_UP).join(store.rows(MEMBERS).select("person_id", "treated", "index_day"))
    columns = {"person_id": PERSON_ID, "is_target": "boolean", "index_day": "int", "last_day": "int"}
    present = present.map(
        lambda batch: (
            {name: batch[name] for name in batch.schema.names}
            | {"is_target": batch["treated"], "last_day": batch[days]}
        ),
        columns | {"outcomes": "array<int>", "onsets": "array<int>"},
    )
    return people.left_join(present).map_groups(
        ["look", "chunk"],
        lambda chunk: _count_chunk(chunk, numbers, first_day, look),
        without_study(SURVEILLANCE_MEMBERS),
    )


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


def _count_chunk(chunk: pa.RecordBatch, numbers: np.ndarray, first_day: int, look: Look) -> Columns:
    treated, days_seen, size = values(chunk, "treated"), values(chunk, "days_seen"), len(chunk)
    set_sizes = values(chunk, "set_size")
    # Whom corrected claims have taken out of the cohort, or moved to the other arm, is followed no further.
    is_followed = (values(chunk, "is_target") == treated) & (set_sizes > 1)
    last_days = np.where(is_followed, chunk["last_day"].fill_null(-1), -1)
    pools = pd.factorize(set_sizes.astype(np.int64) << 32 | values(chunk, "set_targets"))[0]
    people = AtRisk(pools, treated, chunk["index_day"].fill_null(0).to_numpy(), np.full(size, first_day), last_days)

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
        new = {"person": cases, "counted": numbers[position], "counted_at": look.number, "chances": chances}
        parts.append(pd.DataFrame(new))
    events = pd.concat(parts).sort_values(["person", "counted"])
    offsets = np.searchsorted(events["person"], np.arange(size + 1))
    return {
        **{name: chunk[name] for name in chunk.schema.names},
        **{name: list_array(offsets, events[name].to_numpy()) for name in lists},
        "days_seen": np.maximum(days_seen, last_days),
    }
