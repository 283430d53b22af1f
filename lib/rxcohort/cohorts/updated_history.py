"""What is known of each member on any day of follow-up, as indicators that hold over spans of days."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from rxcohort.claims.timelines import DRUG, PRODUCT, list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.traits import included_traits
from rxcohort.definitions.events import NEVER, key

#: The columns of `members` that the history is read from.
HISTORY_COLUMNS = ("index_day", "sex", "age", "year", "days", "codes")
#: Each code has an indicator for each of these numbers of latest days, then for the time since the index date, and
#: then for the `_BASELINE_DAYS` up to it.
_LATELY = (30, 90)
_BASELINE_DAYS = 365
#: A fill is recent news only after so many days without its drug.
_NEW_DRUG_DAYS = 180
#: Each trait has so many indicators, and those of the codes follow.
_LEVELS = 100
_TRAITS = ("sex", "age", "year")


class UpdatedHistory(NamedTuple):
    """One entry a span, in days from the index date, with both ends. Those of a person and column do not overlap."""

    people: np.ndarray
    columns: np.ndarray
    firsts: np.ndarray
    lasts: np.ndarray

    def indicators(self, people: np.ndarray, days: np.ndarray) -> sparse.csr_array:
        """[person and day, column], for pairs that are in the order of person and day."""
        firsts, stops = self._rows(people, days)
        offsets = np.append(0, np.cumsum(stops - firsts))
        spans = owners_of(offsets)
        cells = firsts[spans] + np.arange(len(spans)) - offsets[spans], self.columns[spans]
        return sparse.csr_array((np.ones(len(spans), bool), cells), (len(people), self.columns.max(initial=0) + 1))

    def sums(self, people: np.ndarray, days: np.ndarray, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Some ascending `columns` of the `indicators` times their coefficients, without making that matrix."""
        used = UpdatedHistory(*np.array(self)[:, np.isin(self.columns, columns)])
        terms = coefficients[np.searchsorted(columns, used.columns)]
        rises, falls = (np.bincount(rows, terms, len(people) + 1) for rows in used._rows(people, days))
        return np.cumsum(rises - falls)[:-1]

    def _rows(self, people: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = key(people, days)
        return keys.searchsorted(key(self.people, self.firsts)), keys.searchsorted(
            key(self.people, self.lasts), "right"
        )


def updated_history(members: pa.RecordBatch, design: Design, last_days: np.ndarray) -> UpdatedHistory:
    """The traits and the codes, but for the study's drugs, up to each member's last day from the index date."""
    people, codes = owners_of(list_offsets(members["codes"])), list_values(members["codes"])
    days = list_values(members["days"]) - values(members, "index_day")[people]
    hidden, is_used = design.hidden_on_index_day.code_ids, design.is_covariate & (design.kinds != PRODUCT)
    is_used[design.drugs] = is_used[hidden[design.kinds[hidden] == DRUG]] = False
    kept = np.flatnonzero(is_used[codes] & (days >= -_BASELINE_DAYS) & (days <= last_days[people]))
    kept = kept[np.argsort(key(people[kept], codes[kept]), kind="stable")]
    people, codes, days = people[kept], codes[kept], days[kept]
    series = key(people, codes)
    previous = np.where(np.diff(series, prepend=-1) == 0, np.roll(days, 1), -NEVER)
    # People collect their refills together, so a missed refill of another drug would give the answer away.
    is_news = (design.kinds[codes] != DRUG) | (days - previous > _NEW_DRUG_DAYS)
    news = np.flatnonzero(is_news)
    following = np.where(np.diff(series[news], append=-1) == 0, np.roll(days[news], -1), NEVER)
    after = news[days[news] > 0]
    after, before = after[np.diff(series[after], prepend=-1) != 0], np.flatnonzero((previous == -NEVER) & (days <= 0))
    windows = [(news, np.minimum(days[news] + length, following) - 1) for length in _LATELY]
    windows += [(after, NEVER), (before, NEVER)]
    first_code = _LEVELS * len(_TRAITS)
    spans = [
        (people[events], first_code + len(windows) * codes[events] + number, days[events], lasts)
        for number, (events, lasts) in enumerate(windows)
    ]
    levels = values(members, "sex") == "F", values(members, "age") // 10, values(members, "year")
    for number, (trait, level) in enumerate(zip(_TRAITS, levels, strict=True)):
        if trait in included_traits(design.settings):
            spans.append((np.arange(len(members)), _LEVELS * number + level.astype(int) % _LEVELS, 0, NEVER))
    return UpdatedHistory(*np.hstack([np.array(np.broadcast_arrays(*each), np.int32) for each in spans]))
