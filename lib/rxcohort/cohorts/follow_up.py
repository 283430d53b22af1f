"""When follow-up ends and when outcomes happen, in days from the index date. Follow-up includes its last day."""

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.outcomes import Outcomes, first_day_at_risk, outcome_events
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.treatment import first_after, on_days, stop_days, switches
from rxcohort.definitions.events import NEVER, last_end
from rxcohort.tables.study import FOLLOW_UP

#: Why follow-up ends. Of several on one day, the first counts.
END_REASONS = ("outcome", "death", "data_through", "end_of_coverage", "risk_window", "switch", "stopped", "censor")
_AS_TREATED_ONLY = ("switch", "stopped")


def follow(members: pa.RecordBatch, design: Design, outcomes: Outcomes) -> pa.RecordBatch:
    """Rows of `follow_up`."""
    settings, index_days = design.settings, values(members, "index_day")
    people, count, treated = design.people(members), len(members), values(members, "treated")
    fills = [people.find(each) for each in switches(design.arms)]
    censored = [first_after(people.find(censor), index_days) for censor in design.censors]
    ends = {
        "death": members["death_day"].fill_null(NEVER).to_numpy(),
        "data_through": design.last_day,
        "end_of_coverage": last_end(on_days(index_days), people.spells),
        "risk_window": index_days + (settings.risk_window_days or NEVER // 2),
        "switch": np.where(treated, *(first_after(each, index_days) for each in fills)),
        "stopped": np.choose(treated, [stop_days(arm, people, index_days, settings) for arm in design.arms]),
        "censor": np.min([np.full(count, NEVER), *censored], axis=0),
    }
    columns = {"person_id": members["person_id"]}
    for name, ignored in ("as_treated", ()), ("intention_to_treat", _AS_TREATED_ONLY):
        last_days = np.broadcast_arrays(*(NEVER if why in ignored else ends.get(why, NEVER) for why in END_REASONS))
        columns[f"{name}_days"] = (np.min(last_days, axis=0) - index_days).astype(np.int32)
        columns[f"{name}_end"] = np.argmin(last_days, axis=0).astype(np.int8)
    columns |= first_onsets(members, design, outcomes)
    return pa.RecordBatch.from_pydict({name: columns[name] for name in FOLLOW_UP.names})


def first_onsets(members: pa.RecordBatch, design: Design, outcomes: Outcomes) -> dict[str, pa.ListArray]:
    """The columns `outcomes`, `onsets` and `pauses` of `follow_up`, in the order of outcome and day.

    An outcome has its first event that is not older than `earlier_outcome_days`. A recurrent outcome has every
    distinct event from the first day at risk on. Each begins a pause in the risk, until another could count.
    """
    settings, events = design.settings, outcome_events(members, design, outcomes)
    series = events.owners * len(outcomes.names) + events.outcomes
    onsets = events.days - values(members, "index_day")[events.owners]
    free_days = outcomes.claim_free_days(settings)[events.outcomes]
    oldest = -NEVER if settings.earlier_outcome_days is None else -settings.earlier_outcome_days
    order = np.flatnonzero((free_days > 0) | (onsets >= oldest))
    order = order[np.argsort(series[order], kind="stable")]
    series, onsets, free_days = series[order], onsets[order], free_days[order]
    is_first = np.diff(series, prepend=-1) != 0
    is_distinct = is_first | (np.diff(onsets, prepend=0) > free_days)
    kept = np.where(free_days > 0, is_distinct & (onsets >= first_day_at_risk(settings)), is_first)
    offsets = np.searchsorted(events.owners[order[kept]], np.arange(len(members) + 1))
    lasts = np.flatnonzero(np.roll(is_distinct, -1) & (free_days > 0))
    firsts, ends = np.flatnonzero(is_distinct & (free_days > 0)), onsets[lasts] + free_days[lasts]
    is_felt = ends >= first_day_at_risk(settings)
    pauses = np.column_stack([events.outcomes[order[firsts]], onsets[firsts], ends])[is_felt].astype(np.int32)
    edges = np.searchsorted(events.owners[order[firsts[is_felt]]], np.arange(len(members) + 1))
    return {
        "pauses": list_array(edges * pauses.shape[1], pauses.ravel()),
        "outcomes": list_array(offsets, events.outcomes[order[kept]].astype(np.int32)),
        "onsets": list_array(offsets, onsets[kept]),
    }


def follow_members(members: Rows, design: Design, outcomes: Outcomes) -> Rows:
    """The rows of `follow_up`."""
    needed = [name for name in members.schema.names if name != "indicators"]
    return members.select(*needed).map(lambda batch: follow(batch, design, outcomes), FOLLOW_UP)
