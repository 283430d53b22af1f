"""Proposes negative controls. It pools the arms, so that no candidate is chosen for having a ratio near 1."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_lists import diagnosis_groups
from rxcohort.claims.spelling import ICD_SYSTEMS
from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.settings.definitions import form

MOST_CANDIDATES, LEAST_CASES = 50, 20
#: The last day, counted from the index date, of each period in which first diagnoses are counted.
_PERIODS = {"long_before": -366, "before": -31, "at_start": 0, "cases": 365}
#: A candidate's counts keep the usual proportions to within this factor, or within two standard errors.
_TOLERANCE = 1.25


def control_candidates(members: Rows, design: Design, outcomes: Outcomes, codes: pd.DataFrame) -> pd.DataFrame:
    """The rows of `control_candidates`: common groups whose first diagnoses take no notice of the start of treatment.

    A reason for the drugs clusters just before the start, and an effect of them follows it.
    """
    numbers, names = pd.factorize(diagnosis_groups(codes), sort=True)
    edges, last_day = [*_PERIODS.values()], design.last_day

    def tally(batch: pa.RecordBatch) -> Columns:
        owners, groups, days = (
            owners_of(list_offsets(batch["codes"])),
            numbers[list_values(batch["codes"])],
            list_values(batch["days"]),
        )
        events = np.flatnonzero((groups >= 0) & (days <= last_day))
        firsts = events[~pd.Series(owners[events] * len(names) + groups[events]).duplicated().to_numpy()]
        periods = np.searchsorted(edges, days[firsts] - values(batch, "index_day")[owners[firsts]])
        return pd.DataFrame({"group": groups[firsts], "period": periods}).value_counts().rename("people").reset_index()

    declared = {"group": "int", "period": "int", "people": "bigint"}
    rows = members.select("index_day", "days", "codes").map(tally, declared).sum_by("group", "period")
    counts = rows.pivot(index="group", columns="period", values="people").reindex(columns=range(len(edges)))
    counts = counts.set_axis([*_PERIODS], axis=1).fillna(0).query("cases >= @LEAST_CASES")
    is_steady = counts["cases"] > 0
    lengths = dict(zip([*_PERIODS][1:], np.diff(edges), strict=True))
    for period in "at_start", "cases":
        excess = np.log((counts[period] + 0.5) / (counts["before"] + 0.5))
        error = np.sqrt(1 / (counts[period] + 0.5) + 1 / (counts["before"] + 0.5))
        # Chronic illnesses are mostly first seen early, and accidents at an even rate.
        low, high = sorted([excess.median(), np.log(lengths[period] / lengths["before"])])
        is_steady &= (excess - excess.clip(low, high)).abs() <= np.maximum(np.log(_TOLERANCE), 2 * error)
    named = [design.bindings.code_ids[each] for each in form.nodes(outcomes.finders, form.Codes)]
    is_steady &= ~counts.index.isin(numbers[np.concatenate([np.empty(0, int), *named])])
    chosen = counts[is_steady].sort_values("cases", ascending=False, kind="stable")[:MOST_CANDIDATES]
    entries = [_entry(names[number], codes[numbers == number]) for number in chosen.index]
    found = {"name": names[chosen.index], "entry": entries, "cases": chosen["cases"].to_numpy(int)}
    return pd.DataFrame(found).assign(rank=range(1, len(chosen) + 1))


def _entry(group: str, codes: pd.DataFrame) -> str:
    """How a code list asks for a diagnosis group."""
    system, _, category = group.partition(":")
    if system in ICD_SYSTEMS:
        return f"class:{category}" if codes["system"].nunique() > 1 else f"{group}*"
    return f"class:{group}" if codes["name"].ne(group).any() else group
