"""Matches the members who are new to a series among themselves."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.errors import UserError
from rxcohort.study import bins, matching
from rxcohort.study.adjustment_steps import metric_of
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.store import Store, Study
from rxcohort.tables.study import PROFILES, without_study
from rxcohort.tables.surveillance import SURVEILLANCE_MEMBERS

#: An exact test counts each event once, so a study that weighs its people is matched fully for it.
_FULL_MATCHING = "embedding_caliper"


def with_newcomers(earlier: Rows, study: Study, store: Store, series: str, look: int) -> Rows:
    """The `earlier` rows of `surveillance_members`, and those of the cohort's other members.

    If no two of the others could be matched, they wait for the next look.
    """
    settings, profiles = study.settings, store.rows(PROFILES)
    known = profiles.look_up(earlier, "look", "known_since")
    newcomers = known.map(lambda batch: batch.filter(batch["known_since"].is_null()), profiles.schema)
    if not (arrived := count_people(newcomers)):
        return earlier
    _refuse_new_ids(count_people(earlier), count_people(profiles) - arrived, arrived)
    metric, exact = metric_of(study, store), list(settings.exact)
    cells = bins.count_cells(newcomers, metric.caliper)
    try:
        coarsening = bins.choose_coarsening(cells, settings.min_pair_share, exact)
    except UserError:
        return earlier
    methods = [CRUDE, settings.method if METHODS[settings.method].is_matching else _FULL_MATCHING]
    weighed = matching.weigh_members(
        newcomers, bins.lay_out_bins(cells, coarsening, exact), metric, methods, study.seed
    )
    declared = without_study(SURVEILLANCE_MEMBERS)
    return earlier.union(weighed.map_groups(["chunk"], lambda chunk: _enrol(chunk, series, look), declared))


def count_people(people: Rows) -> int:
    counts = people.select("person_id").map(
        lambda batch: {"all": [0], "people": [len(batch)]}, {"all": "int", "people": "bigint"}
    )
    return int(counts.sum_by("all")["people"].sum())


def _refuse_new_ids(earlier: int, stayed: int, arrived: int) -> None:
    if min(earlier - stayed, arrived) > earlier / 2 > 0:
        raise UserError(
            "surveillance: most people of the series have left the cohort, and as many others have come. If this "
            "delivery gives people new ids, their events would be counted twice. Restore the ids, or name a new "
            "`series`."
        )


def _enrol(chunk: pa.RecordBatch, series: str, look: int) -> Columns:
    treated, sets, size = values(chunk, "treated"), list_matrix(chunk["sets"])[:, -1], len(chunk)
    numbers = pd.factorize(sets)[0]
    return {
        **{name: chunk[name] for name in ("person_id", "treated", "chunk")},
        "series": pa.repeat(series, size),
        "look": np.full(size, look),
        "matched_set": sets,
        "set_targets": np.bincount(numbers, treated)[numbers].astype(int),
        "set_size": np.bincount(numbers)[numbers],
        "days_seen": np.full(size, -1),
        **dict.fromkeys(["counted", "counted_at", "chances"], [[]] * size),
    }
