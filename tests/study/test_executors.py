"""The same study in this process and on Spark."""

from contextlib import contextmanager
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.worlds import sample
from rxcohort.claims.blobs import to_blobs
from rxcohort.claims.timelines import person_hash
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.sampling import hash_ids
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.settings.study import StudySettings
from rxcohort.simulator import COMPARATOR, HARM, NULLS, TARGET, Scenario
from rxcohort.study.pipeline import STEPS
from rxcohort.study.store import MemoryStore, Study
from rxcohort.study.strata import Clusters
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.effects import STRATUM_ESTIMATES, VARIANT_ESTIMATES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.study import CONTROL_CANDIDATES, MATCHING, MEMBER_WEIGHTS, USERS, without_study
from rxcohort.warehouse.stores import Folder

SETTINGS = {
    "target": TARGET,
    "comparator": COMPARATOR,
    "outcomes": {HARM: HARM, "admitted": {"codes": HARM, "setting": "inpatient"}},
    "exact": {"smoking": "tobacco_use_disorder"},
    "match_check": {"smoking": "tobacco_use_disorder"},
    "effects_by": ["sex", "search"],
    "sample_per_arm": 300,
}
WHOLE_PROTOCOL = SETTINGS | {
    "negative_controls": {name: name for name in NULLS},
    "covariates": {"smoker": "tobacco_use_disorder"},
    "effects_by": ["sex", "smoker", "search"],
    "recurrent": {"admitted": 7},
    "risk_at_days": [30, 180],
    "split_at_days": [60],
    "censoring_weights": True,
    "self_controlled": True,
    "scan": True,
    "variants": {"older": {"min_age": 40, "method": "att", "censoring_weights": False}, "lagged": {"lag_days": 10}},
}


class LocalStore(MemoryStore):
    """Has the result of one search for subgroups, which leaves some members out."""

    def clusters(self, search):
        return Clusters(self.tables["clusters"], pd.Series(["even", "odd"]))


class ParquetStore(LocalStore):
    """Gives Spark every table of people."""

    def __init__(self, spark, folder):
        super().__init__()
        self._spark, self._folder = spark, folder

    @contextmanager
    def scratch(self):
        other = ParquetStore(self._spark, self._folder / uuid4().hex)
        other.tables = dict(self.tables)
        yield other

    def write(self, table, rows):
        if isinstance(rows, Rows):
            assert isinstance(rows, SparkRows)
            without_study(table).check(dict(rows.frame.dtypes))
            rows.frame.write.parquet(path := str(self._folder / table.name))
            rows = SparkRows(self._spark.read.parquet(path))
        super().write(table, rows)


def flattened(rows):
    """The items of each column of lists, and the other columns."""
    lists = [name for name in rows if len(rows) and isinstance(rows[name].iloc[0], np.ndarray)]
    return [rows.drop(columns=lists), *(pd.DataFrame({name: np.concatenate(rows[name])}) for name in lists)]


@pytest.mark.slow
@pytest.mark.parametrize(("id_type", "has_embeddings"), [(pa.int64(), True), (pa.string(), False)])
def test_both_executors_give_every_table_alike(spark, tmp_path, monkeypatch, id_type, has_embeddings):
    monkeypatch.setattr("rxcohort.study.bins.MAX_BLOCK_PEOPLE", 40)
    monkeypatch.setattr("rxcohort.study.bins.CHUNK_PEOPLE", 300)
    # So that outcomes are balanced again.
    monkeypatch.setattr("rxcohort.study.balance.beyond_chance", lambda tests: 2)
    monkeypatch.setattr("rxcohort.study.rebalancing._EARLIER_SHARE", 0.001)
    timelines, codes, *_ = sample(Scenario(codes=1000), 1, 1, 8000)
    columns = {name: timelines[name] for name in USERS.names if name != "rows"}
    timelines = pa.RecordBatch.from_pydict(columns | {"person_id": timelines["person_id"].cast(id_type)})
    vectors = np.random.default_rng(0).normal(size=(len(codes), 8))
    embeddings = {EMBEDDINGS.name: codes.assign(role="indication", vector=list(vectors))} if has_embeddings else {}
    settings = StudySettings(**WHOLE_PROTOCOL if has_embeddings else SETTINGS | {"method": "propensity", "ratio": 2})
    clusters = pa.table({"person_id": timelines["person_id"], "cluster": np.arange(8000, dtype=np.int32) % 2})[:7000]

    local, store = LocalStore(), ParquetStore(spark, tmp_path)
    for name, rows in (TIMELINES.name, timelines), ("clusters", clusters.to_batches()[0]):
        pq.write_table(pa.Table.from_batches([to_blobs(rows)]), tmp_path / name)
        local.tables[name] = LocalRows(rows)
        store.tables[name] = SparkRows(spark.read.parquet(str(tmp_path / name)).repartition(3))
    for each in local, store:
        each.tables |= embeddings
        for step in STEPS:
            step.run(Study(settings, codes, 5), each)

    tables = [table for step in STEPS for table in step.writes]
    written = [*filter(local.has, tables)]
    assert (
        set(store.tables) == set(local.tables) == {TIMELINES.name, "clusters", *embeddings, *(t.name for t in written)}
    )
    if has_embeddings:
        assert [table for table in tables if not local.has(table)] == [CONTROL_CANDIDATES]
        assert local.collect(VARIANT_ESTIMATES)["hazard_ratio"].notna().any()
    assert local.collect(STRATUM_ESTIMATES).query("by == 'search'")["target_people"].all()
    assert local.collect(MATCHING)["split_bins"].all() and local.collect(MEMBER_WEIGHTS)["chunk"].nunique() > 2
    for table in written:
        for ours, sparks in zip(flattened(local.collect(table)), flattened(store.collect(table)), strict=True):
            pd.testing.assert_frame_equal(ours, sparks, rtol=1e-6, atol=1e-9, obj=table.name)


@pytest.mark.parametrize(
    "ids", [[0, -1, 7, 2**63 - 1, 1234567890], ["", "é", *("p0-"[n % 3] * n for n in range(1, 99))]]
)
def test_people_draw_the_bits_that_spark_gives_them(spark, ids):
    people = spark.createDataFrame([(id_,) for id_ in ids], ["person_id"])
    expected = [bits for (bits,) in people.select(person_hash(3, "match")).collect()]
    assert hash_ids(pa.array([ids[0], *ids])[1:], 3, "match").tolist() == expected


@pytest.mark.parametrize("people", [0, 3])
def test_rows_of_the_driver_pass_through_a_store_that_only_spark_reaches(spark, tmp_path, people):
    columns = {
        "person_id": [2**62 + 1, 2, 3],
        "death_day": pa.array([None, 4, None], pa.int32()),
        "index_date": pa.array([1, 2, 3], pa.int32()).cast(pa.date32()),
        "days": [b"abcd", b"", b"efgh"],
        "sets": [[2**62 + 1], [], [1, 2]],
        "vector": pa.array([[], [], []], pa.list_(pa.float32())),
        "embedding_set": pa.nulls(3, pa.int64()),
    }
    rows, store = pa.table(columns)[:people], Folder(lambda: spark, str(tmp_path))
    store.save("people", pa.Table.from_batches(rows.to_batches(2), rows.schema))
    assert store.load("people").sort_by("index_date").to_pylist() == rows.to_pylist()
    assert store.bytes("people") == (8 + 3 * 32 if people else 0)


def test_a_join_pairs_rows_by_id_and_not_by_place():
    left, right = pa.table({"person_id": [1, 2], "a": [[1], [2]]}), pa.table({"person_id": [2, 1], "b": [20, 10]})
    joined = LocalRows(left).join(LocalRows(right)).collect()
    assert joined.select(["person_id", "a", "b"]).to_pydict() == {"person_id": [1, 2], "a": [[1], [2]], "b": [10, 20]}
