"""Weights that let those who stay on treatment stand for those like them who stopped or switched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, special

from rxcohort.claims.timelines import list_array, list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import hash_ids, is_sampled
from rxcohort.cohorts.updated_history import HISTORY_COLUMNS, UpdatedHistory, updated_history
from rxcohort.definitions.events import NEVER
from rxcohort.stats.elastic_net import fit_logistic
from rxcohort.stats.hashing import uniform
from rxcohort.tables.censoring import STAYING
from rxcohort.tables.study import ARMS

#: The days that share a weight. Each member has at most `MOST_INTERVALS` weights, none above `MOST_WEIGHT`.
INTERVAL, MOST_INTERVALS, MOST_WEIGHT = 30, 60, 20.0
#: A model is fitted on about so many intervals in which people left, and as many in which they stayed, at most.
SAMPLE_INTERVALS = 20_000
#: Those are drawn from about so many people of an arm, at most.
_SAMPLE_PEOPLE = 500_000
#: Each way of leaving has a model of its own in each arm.
_WAYS = ("stopped", "switch")
#: Time is a term for each of the first 12 intervals, since refills fall due in some of them, and then for every 6.
_BANDS = np.minimum(np.arange(MOST_INTERVALS), (np.arange(MOST_INTERVALS) + 65) // 6)
_FOLDS = 5
#: The fewest intervals of each kind that give a model, and with an indicator that give a term.
_FEWEST = 10
_ENDS = ("as_treated_days", "as_treated_end", "intention_to_treat_days")
_SAMPLE = {"way": "int", "treated": "boolean", "left": "boolean", "number": "int", "draw": "double", "fold": "int"}


class Intervals(NamedTuple):
    """One entry for each person and interval, in that order. Staying through number k decides weight k."""

    people: np.ndarray
    numbers: np.ndarray
    ends: np.ndarray
    """The last day of each, from the index date."""
    known_by: np.ndarray
    """The last day of the history that may explain leaving in it. It precedes the days of the weight."""

    def at(self, chosen: np.ndarray) -> "Intervals":
        return Intervals(*(column[chosen] for column in self))


class Leaving(NamedTuple):
    """The chance of leaving treatment in one way, in an interval of one arm."""

    by_band: np.ndarray
    """The logit of somebody without any indicator, for each band of time."""
    columns: np.ndarray
    coefficients: np.ndarray
    usual: np.ndarray
    """The arm's mean chance of staying, for each band of time. It stabilises the weights."""

    def log_factors(self, history: UpdatedHistory, intervals: Intervals) -> np.ndarray:
        bands = _BANDS[intervals.numbers]
        risks = history.sums(intervals.people, intervals.known_by, self.columns, self.coefficients)
        return np.log(self.usual[bands]) - special.log_expit(-self.by_band[bands] - risks)


Models = dict[tuple[int, bool], Leaving]


def weigh_staying(
    members: Rows, follow_up: Rows, design: Design, sizes: Sequence[int], seed: int
) -> tuple[Rows, pd.DataFrame]:
    """The rows of `staying` and of `censoring_weights`. `sizes` are the numbers of comparators and targets."""
    ends = follow_up.select("person_id", *_ENDS)
    people = members.select("person_id", "treated", *HISTORY_COLUMNS).join(ends)
    models = _fit_models(members.select("person_id", "treated").join(ends), people, design, sizes, seed)

    def weigh(batch: pa.RecordBatch) -> Columns:
        offsets, weights = _weights(batch, design, models)
        return {"person_id": batch["person_id"], "staying": list_array(offsets, weights.astype(np.float32))}

    def total(batch: pa.RecordBatch) -> Columns:
        offsets, weights = _weights(batch, design, models)
        rows = pd.DataFrame({"weight": weights, "intervals": 1, "truncated": weights == MOST_WEIGHT})
        arms = rows.groupby(values(batch, "treated")[owners_of(offsets)])
        return arms.sum().assign(largest=arms["weight"].max().round(2)).reset_index(names="treated")

    columns = {"treated": "boolean", "largest": "double", "weight": "double"}
    totals = people.map(total, columns | {"intervals": "bigint", "truncated": "bigint"}).sum_by("treated", "largest")
    arms = totals.groupby(np.array(ARMS)[totals["treated"].astype(int)])
    sums = arms[["weight", "intervals", "truncated"]].sum()
    summary = {
        "mean": sums["weight"] / sums["intervals"],
        "largest": arms["largest"].max(),
        "share_truncated": sums["truncated"] / sums["intervals"],
    }
    return people.map(weigh, STAYING), pd.DataFrame(summary).reset_index(names="arm")


def _intervals(counts: np.ndarray, way: int, design: Design) -> Intervals:
    """The first `counts` intervals of each person, but for those in which nobody can leave yet."""
    offsets = np.append(0, np.cumsum(counts))
    people = owners_of(offsets)
    numbers = np.arange(len(people)) - offsets[people] + 1
    ends = numbers * INTERVAL + _overhang(way, design)
    intervals = Intervals(people, numbers, ends, ends - _delay(way, design))
    return intervals.at(intervals.known_by > 0)


def _delay(way: int, design: Design) -> int:
    """The days from the choice to leave to the end of follow-up: a stop shows only when its grace has passed."""
    return design.settings.grace_days if _WAYS[way] == "stopped" else 0


def _overhang(way: int, design: Design) -> int:
    """A weight makes up for those who leave by the middle of its days, as far as their choice precedes those days."""
    return min(_delay(way, design), INTERVAL // 2)


def _observed(people: pa.RecordBatch, way: int, design: Design) -> tuple[Intervals, np.ndarray]:
    """The intervals that people began on treatment and were observed beyond, and whether they left in that way."""
    days, reasons, observed_days = (values(people, name) for name in _ENDS)
    counts = np.clip(-((_overhang(way, design) - days) // INTERVAL), 1, MOST_INTERVALS - 1)
    intervals = _intervals(counts, way, design)
    endings = np.where(days[intervals.people] <= intervals.ends, reasons[intervals.people], -1)
    left = endings == END_REASONS.index(_WAYS[way])
    # The chance of staying is that of not switching, times that of not stopping among those who do not switch.
    is_seen = (observed_days[intervals.people] > intervals.ends) & (left | (endings != END_REASONS.index("switch")))
    return intervals.at(is_seen), left[is_seen]


def _fit_models(ends: Rows, people: Rows, design: Design, sizes: Sequence[int], seed: int) -> Models:
    def thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.filter(is_sampled(batch, _SAMPLE_PEOPLE / np.array(sizes)[values(batch, "treated") * 1], seed))

    def count(batch: pa.RecordBatch) -> Columns:
        rows, _ = _candidates(thinned(batch), design, seed)
        return rows.value_counts(["way", "treated", "left"]).rename("count").reset_index()

    keys = {name: _SAMPLE[name] for name in ("way", "treated", "left")}
    totals, counts = ends.map(count, keys | {"count": "bigint"}).sum_by(*keys), np.zeros((len(_WAYS), 2, 2))
    counts[_cells(totals)] = totals["count"]
    shares = SAMPLE_INTERVALS / counts.clip(SAMPLE_INTERVALS)

    def draw(batch: pa.RecordBatch) -> Columns:
        rows, intervals = _candidates(batch := thinned(batch), design, seed)
        is_drawn = rows["draw"].to_numpy() < shares[_cells(rows)]
        rows, intervals = rows[is_drawn], intervals.at(is_drawn)
        order, last_days = np.lexsort([intervals.known_by, intervals.people]), np.full(len(batch), -NEVER)
        np.maximum.at(last_days, intervals.people, intervals.known_by)
        seen = updated_history(batch, design, last_days).indicators(intervals.people[order], intervals.known_by[order])
        return {**dict(rows.iloc[order].items()), "indicators": list_array(seen.indptr, seen.indices)}

    sample = people.map(draw, _SAMPLE | {"indicators": "array<int>"}).collect().sort_by("draw")
    ways, treated = values(sample, "way"), values(sample, "treated")
    return {
        (way, bool(arm)): _fit(sample.filter((ways == way) & (treated == arm)), shares[way, arm])
        for way, arm in np.argwhere(counts.min(axis=2) >= _FEWEST).tolist()
    }


def _candidates(people: pa.RecordBatch, design: Design, seed: int) -> tuple[pd.DataFrame, Intervals]:
    """Every interval that a model could learn from, with the columns of `_SAMPLE`."""
    parts, lefts = zip(*(_observed(people, way, design) for way in range(len(_WAYS))), strict=True)
    intervals = Intervals(*map(np.concatenate, zip(*parts, strict=True)))
    ways = np.repeat(np.arange(len(_WAYS)), [*map(len, lefts)])
    bits = hash_ids(people["person_id"], seed, "staying")[intervals.people]
    rows = {
        "way": ways,
        "treated": values(people, "treated")[intervals.people],
        "left": np.concatenate(lefts),
        "number": intervals.numbers,
        "draw": uniform(bits, ways * MOST_INTERVALS + intervals.numbers),
        "fold": bits % _FOLDS,  # By person, whose intervals share most of their history.
    }
    return pd.DataFrame(rows), intervals


def _cells(rows: pd.DataFrame) -> tuple[np.ndarray, ...]:
    return tuple(rows[name].to_numpy(int) for name in ("way", "treated", "left"))


def _fit(sample: pa.RecordBatch, shares: np.ndarray) -> Leaving:
    """A pooled logistic model. `shares` are the sampled shares of the intervals of staying and of leaving."""
    left, bands, band_count = values(sample, "left"), _BANDS[values(sample, "number")], _BANDS[-1] + 1
    columns, positions, counts = np.unique(list_values(sample["indicators"]), return_inverse=True, return_counts=True)
    seen = sparse.csr_array(
        (np.ones(len(positions), np.float32), positions, list_offsets(sample["indicators"])),
        (len(sample), len(columns)),
    )
    is_common = counts >= max(_FEWEST, len(sample) / 1000)
    time = sparse.csr_array(np.eye(band_count, dtype=np.float32))[bands]
    features = sparse.hstack([time, seen[:, is_common]], format="csc")
    fit = fit_logistic(features, left, values(sample, "fold"))
    intercept, coefficients = fit.intercept - np.log(shares[1] / shares[0]), fit.coefficients[band_count:]
    by_band, weights = intercept + fit.coefficients[:band_count], 1 / shares[left * 1]
    staying = special.expit(-intercept - features @ fit.coefficients)
    # One interval without any indicator is added to each band, since the sample may have none in a late one.
    usual = (time.T @ (weights * staying) + special.expit(-by_band)) / (time.T @ weights + 1)
    return Leaving(by_band, columns[is_common][coefficients != 0], coefficients[coefficients != 0], usual)


def _weights(people: pa.RecordBatch, design: Design, models: Models) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the items of each person's list of weights."""
    days, treated = values(people, "as_treated_days"), values(people, "treated")
    counts = np.clip(-(-days // INTERVAL), 1, MOST_INTERVALS)
    history, logs = updated_history(people, design, days), np.zeros((len(people), MOST_INTERVALS))
    for (way, arm), model in models.items():
        intervals = _intervals(np.where(treated == arm, counts - 1, 0), way, design)
        logs[intervals.people, intervals.numbers] += model.log_factors(history, intervals)
    logs = logs.cumsum(axis=1)[np.arange(MOST_INTERVALS) < counts[:, None]]
    return np.append(0, np.cumsum(counts)), np.exp(logs.clip(max=MOST_WEIGHT)).clip(max=MOST_WEIGHT)
