"""Measures how well each drug of a shortlist would serve as a comparator in a study."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse
from scipy.special import expit

from rxcohort.claims.blobs import map_lists, to_lists
from rxcohort.claims.starts import WASHOUT_DAYS, find_starts
from rxcohort.claims.timelines import TIMELINE_COLUMNS, UNSCANNED, Timelines, code_kinds, owners_of
from rxcohort.cohorts.batches import bounded, map_batches, sum_by, users_of
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS, Covariates
from rxcohort.cohorts.design import Design, plain_design
from rxcohort.cohorts.new_users import enrol
from rxcohort.cohorts.propensity import Sample, choose_terms, equipoise_range, fit_model
from rxcohort.cohorts.sampling import is_sampled, sample_of
from rxcohort.days import year_of
from rxcohort.tables.study import MEMBERS

_SAMPLE_PER_ARM, _MIN_PER_ARM = 5_000, 20
_PAIR = ["drug_id", "comparator_id"]
_STARTS = -1


def tally_use(batch: pa.RecordBatch, kinds: np.ndarray, pairs: np.ndarray) -> pa.RecordBatch:
    """Starts of each listed drug by day (`other` is -1); and for each pair, the drug's new users who fill the other."""
    timelines = Timelines.from_arrow(batch)
    is_fill = np.isin(timelines.codes, pairs)
    is_start = is_fill & find_starts(timelines, kinds, WASHOUT_DAYS)
    owners, shape = owners_of(timelines.offsets), (timelines.people, len(kinds))
    started, filled = (
        sparse.csc_array((np.ones(rows.sum(), bool), (owners[rows], timelines.codes[rows])), shape)
        for rows in (is_start, is_fill)
    )
    both = started[:, pairs[:, 0]].multiply(filled[:, pairs[:, 1]]).sum(axis=0)
    starts = pd.DataFrame({"drug": timelines.codes[is_start], "other": _STARTS, "day": timelines.days[is_start]})
    co_users = pd.DataFrame({"drug": pairs[:, 0], "other": pairs[:, 1], "day": 0, "people": both})
    counts = pd.concat([starts.value_counts().rename("people").reset_index(), co_users])
    return pa.RecordBatch.from_pandas(counts.astype("int64"), preserve_index=False)


def describe_use(pairs: pd.DataFrame, counts: pd.DataFrame) -> pd.DataFrame:
    """Add what the summed `tally_use` says of each pair, and the period in which both had starts."""
    starts = counts[counts["other"] == _STARTS]
    by_year = starts.groupby(["drug", year_of(starts["day"].to_numpy())])["people"].sum().unstack(fill_value=0)
    days = starts.groupby("drug")["day"].agg(["min", "max"])
    ours, theirs = (by_year.reindex(pairs[side], fill_value=0).to_numpy() for side in _PAIR)
    our_days, their_days = (days.reindex(pairs[side], fill_value=0).to_numpy() for side in _PAIR)
    co_users = counts[counts["other"] != _STARTS].set_index(["drug", "other"])["people"]
    with np.errstate(invalid="ignore"):
        return pairs.assign(
            drug_users=ours.sum(axis=1),
            new_users=theirs.sum(axis=1),
            calendar_overlap=np.minimum(ours.T / ours.sum(axis=1), theirs.T / theirs.sum(axis=1)).sum(axis=0),
            co_use=co_users.reindex(pd.MultiIndex.from_frame(pairs[_PAIR])).to_numpy() / ours.sum(axis=1),
            first_day=np.maximum(our_days[:, 0], their_days[:, 0]),
            last_day=np.minimum(our_days[:, 1], their_days[:, 1]),
        )


def separability(sample: pd.DataFrame, design: Design) -> tuple[float, float]:
    """The held-out AUC and share in equipoise of a propensity model, from members with a random `draw`."""
    from sklearn.metrics import roc_auc_score

    sample = sample.sort_values("draw")
    treated = sample["treated"].to_numpy()
    if min(treated.sum(), (~treated).sum()) < _MIN_PER_ARM:
        return np.nan, np.nan
    members = to_lists(pa.RecordBatch.from_pandas(sample, preserve_index=False))
    described = Sample.of(members, Covariates.of(design))
    _, logits = fit_model(described, choose_terms(described), treated)
    return roc_auc_score(treated, logits), pd.Series(expit(logits)).between(*equipoise_range(treated.mean())).mean()


def propose_comparators(
    timelines: DataFrame, codes: pd.DataFrame, pairs: pd.DataFrame, checked: int, seed: int
) -> pd.DataFrame:
    """The rows of `comparators`, for a `shortlist`, with a propensity model for the ranks up to `checked`."""
    ids, kinds, people = pairs[_PAIR].to_numpy(), code_kinds(codes), timelines.select(*TIMELINE_COLUMNS)
    schema = "drug bigint, other bigint, day bigint, people bigint"
    tallies = map_batches(people, lambda batch: tally_use(batch, kinds, ids), schema, np.unique(ids))
    pairs = describe_use(pairs, sum_by(tallies, "drug", "other", "day"))
    return pairs.join(_separabilities(timelines, codes, pairs[pairs["rank"] <= checked], seed).set_index("pair"))


def _separabilities(timelines: DataFrame, codes: pd.DataFrame, pairs: pd.DataFrame, seed: int) -> pd.DataFrame:
    columns: Sequence[str] = ["treated", *COVARIATE_COLUMNS]
    drugs = np.unique(pairs[_PAIR])
    studies = [
        (
            pair.Index,
            plain_design(codes, [pair.drug_id], [pair.comparator_id]),
            (pair.first_day, pair.last_day),
            _SAMPLE_PER_ARM / np.maximum([pair.new_users, pair.drug_users], _SAMPLE_PER_ARM),
        )
        for pair in pairs.itertuples()
    ]

    def enrol_all(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in bounded(users_of(each, drugs) for each in batches):
            for number, design, period, shares in studies:
                # Enrolling is the cost, so it is spared for those who would be sampled in neither arm.
                members = enrol(batch.filter(is_sampled(batch, shares.max(), seed)), design, period)
                sample = sample_of(members.select(["person_id", *columns]), shares, seed)
                pair = pa.array(np.full(len(sample), number))
                yield pa.RecordBatch.from_arrays([*sample.columns, pair], [*sample.schema.names, "pair"])

    types = {column.name: column.stored_type for column in MEMBERS.columns}
    schema = ", ".join([*(f"{name} {types[name]}" for name in columns), "draw bigint, sampled double, pair bigint"])
    samples = map_lists(timelines.drop(*UNSCANNED), enrol_all, schema)
    any_pair = plain_design(codes, [])

    def judge(sample: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame([(sample["pair"].iloc[0], *separability(sample, any_pair))])

    return (
        samples.groupBy("pair").applyInPandas(judge, "pair bigint, propensity_auc double, equipoise double").toPandas()
    )
