"""Refreshed timelines and counts against a rebuild."""

import shutil
from collections import Counter
from itertools import chain

import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rxcohort.claims.blobs import collect_lists, with_arrays
from rxcohort.claims.timelines import person_hash
from rxcohort.embedding.history import Histories
from rxcohort.embedding.pair_counts import partial_counts
from rxcohort.embedding.skipgrams import Skipgrams
from rxcohort.session import run_properties
from rxcohort.settings import parse_settings
from rxcohort.stages.plan import plan
from rxcohort.stages.refresh import refresh
from rxcohort.stages.runner import run_steps
from rxcohort.stages.step import Workspace
from rxcohort.tables.claims import CODES, QUALITY, REJECTED, TIMELINES
from rxcohort.tables.embedding import SKIPGRAMS, VOCABULARY
from rxcohort.tables.evaluation import HISTORY_COUNTS
from rxcohort.tables.refresh import CHANGES
from rxcohort.warehouse import Warehouse
from tests.refresh.claims import Claims

pytestmark = pytest.mark.slow

CHANGES_OF_SOURCE = [
    ["add_claims", "reverse_fills"],
    ["correct_claims", "change_people", "withdraw_a_file", "withdraw_a_file"],
    ["copy_again"],
    ["add_claims_for_everyone"],
]
COUNTING = ["skipgrams", "disproportionality"]


def described(space):
    """What ingest wrote, with codes in the place of their ids."""
    codes = space.collect(CODES)
    names = (codes["kind"] + ":" + codes["code"]).tolist()
    people = {
        row.person_id: (
            *(row[name] for name in ("birth_year", "sex", "death_day", "spell_starts", "spell_ends")),
            sorted(zip(row.days, (names[code] for code in row.codes), row.supplies, row.care, strict=True)),
        )
        for row in with_arrays(space.read(TIMELINES)).collect()
    }
    in_use = codes[codes["people"] > 0].drop(columns="code_id").sort_values(["kind", "code"])
    tables = {table.name: space.collect(table).sort_values(table.names) for table in (QUALITY, REJECTED)}
    return {
        "timelines": people,
        **{name: rows.to_csv(index=False, float_format="%.0f") for name, rows in {**tables, "codes": in_use}.items()},
    }


def cells(rows):
    found = Counter()
    for row in rows.itertuples():
        found.update({(row.part, row.code_id, label): n for label, n in zip(row.labels, row.counts, strict=True)})
    return dict(found)


def assert_counts_are_those_of_a_recount(space, conf):
    codes, skipgrams = space.collect(CODES), collect_lists(space.read(SKIPGRAMS)).to_pandas()
    people = collect_lists(space.read(TIMELINES).withColumn("hash", person_hash(conf.seed, "skipgrams")))
    for finder, stored in (
        (
            Skipgrams(codes, space.collect(VOCABULARY), conf.embedding),
            skipgrams.eval("part = fold"),
        ),
        (Histories(codes, conf.embedding.days, ["sex"]), collect_lists(space.read(HISTORY_COUNTS)).to_pandas()),
    ):
        recount = pa.Table.from_batches(partial_counts([people], finder)).to_pandas()
        assert cells(stored) == cells(recount) and len(stored) == len(recount)


def test_each_kind_of_change_gives_the_timelines_and_counts_of_a_rebuild(spark, tmp_path):
    check_against_rebuild(spark, tmp_path, CHANGES_OF_SOURCE, 0)


@settings(max_examples=5, phases=[Phase.generate])
@given(
    st.lists(st.lists(st.sampled_from([*chain(*CHANGES_OF_SOURCE)]), min_size=1, max_size=2), min_size=2, max_size=4),
    st.integers(0, 1000),
)
def test_any_sequence_of_changes_gives_the_timelines_and_counts_of_a_rebuild(spark, tmp_path_factory, sequence, seed):
    check_against_rebuild(spark, tmp_path_factory.mktemp("refresh"), sequence, seed)


def check_against_rebuild(spark, folder, sequence, seed):
    claims = Claims(folder / "data", seed)
    given = {"source": {"path": "data"}, "embedding": {"min_people": 5}, "disproportionality": {"strata": "sex"}}
    conf = parse_settings({"warehouse": "refreshed", **given}, folder)
    refreshed, rebuilt = (Warehouse(spark, str(folder / name)) for name in ("refreshed", "rebuilt"))
    with run_properties(spark):
        run_steps(refreshed, plan(conf), COUNTING)
        vocabulary = Workspace(refreshed, refreshed.entries()).collect(VOCABULARY)
        for changes in sequence:
            for change in changes:
                getattr(claims, change)()
            refresh(refreshed, conf, COUNTING, accept_shrinkage=True)
            shutil.rmtree(rebuilt.location, ignore_errors=True)
            run_steps(rebuilt, plan(conf), ["ingest"])

            space = Workspace(refreshed, refreshed.entries())
            assert described(space) == described(Workspace(rebuilt, rebuilt.entries()))
            assert space.collect(VOCABULARY).equals(vocabulary)
            assert_counts_are_those_of_a_recount(space, conf)
            if sequence == CHANGES_OF_SOURCE and "add_claims_for_everyone" not in changes:
                assert space.collect(CHANGES)["person_id"].nunique() < (
                    1 if changes == ["copy_again"] else claims.people / 2
                )
