"""Refreshed timelines and counts against a rebuild."""

import shutil
from collections import Counter
from itertools import chain

import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rxcohort.claims.blobs import collect_lists, with_arrays
from rxcohort.claims.intake import changes as finding
from rxcohort.claims.intake.census import collect_census
from rxcohort.claims.timelines import person_hash
from rxcohort.embedding.history import Histories
from rxcohort.embedding.pair_counts import count_in_memory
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
from rxcohort.tables.refresh import CENSUS, CHANGES, INTAKE, TOTALS
from rxcohort.warehouse import Warehouse, amendments
from tests.refresh.claims import Claims

pytestmark = pytest.mark.slow

CHANGES_OF_SOURCE = [
    ["add_claims", "reverse_fills"],
    ["correct_claims", "change_people", "withdraw_a_file", "withdraw_a_file"],
    ["copy_again"],
    ["add_claims_for_everyone"],
]
SMALL_CHANGES = [
    ["add_an_unreadable_row", "add_one_claim", "add_claims_for_three"],
    ["restate_the_last_file"],
    ["withdraw_a_file", "withdraw_a_file"],
]
COUNTING = ["skipgrams", "disproportionality"]


def described(space):
    """What ingest wrote, with codes in the place of their ids."""
    codes = space.collect(CODES)
    names = (codes["kind"] + ":" + codes["code"]).tolist()
    people = {
        row.person_id: (
            *(row[name] for name in ("birth_year", "sex", "death_day", "spell_starts", "spell_ends", "source_rows")),
            sorted(zip(row.days, (names[code] for code in row.codes), row.supplies, row.care, strict=True)),
        )
        for row in with_arrays(space.read(TIMELINES)).collect()
    }
    in_use = codes[codes["people"] > 0].drop(columns="code_id").sort_values(["kind", "code"])
    tables = {table.name: space.collect(table).sort_values(table.names) for table in (QUALITY, REJECTED)}
    census = collect_census(space.read(CENSUS))
    tables |= {"census": census.sort_values(list(census)), "intake": space.collect(INTAKE).drop(columns="warehouse")}
    totals = space.collect(TOTALS).query("total != 'code'")
    assert space.count(TIMELINES) == len(people) == len(space.load(TIMELINES)) == space.read(TIMELINES).count()
    return {
        "timelines": people,
        "totals": totals.to_numpy().tolist(),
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
        recount = pa.Table.from_batches(count_in_memory([people], finder)).to_pandas()
        assert cells(stored) == cells(recount) and len(stored) == len(recount)


@pytest.fixture(autouse=True, scope="module")
def amendments_of_few_people():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(amendments, "MOST_SHARE", 0.3)
        yield


@pytest.fixture
def compared(monkeypatch):
    """For each comparison of digests, whether it was of everyone."""
    found, compare = [], finding.people_who_differ
    monkeypatch.setattr(finding, "people_who_differ", lambda *given: found.append(given[-1] is None) or compare(*given))
    return found


def test_each_kind_of_change_gives_the_timelines_and_counts_of_a_rebuild(spark, tmp_path):
    claims = Claims(tmp_path / "data", 0)
    seen = list(check_against_rebuild(spark, tmp_path, changes_of(claims, CHANGES_OF_SOURCE)))
    *some, nobody, everybody = (people for people, _ in seen)
    assert all(0 < people < claims.people / 2 for people in some) and (nobody, everybody) == (0, None)
    assert "," in seen[0][1] and "," not in seen[1][1], "amended, and then written anew"


def test_a_small_file_that_changes_leaves_other_people_unread_and_uncopied(spark, tmp_path, compared):
    sequence = changes_of(Claims(tmp_path / "data", 0), SMALL_CHANGES)
    changed, generations = zip(*check_against_rebuild(spark, tmp_path, sequence), strict=True)
    assert changed == (4, 2, 3) and compared == [False, False]
    assert len({generation.split(",")[0] for generation in generations}) == 1


def test_a_delta_table_gives_the_timelines_and_counts_of_a_rebuild(spark, tmp_path, compared):
    claims, table = Claims(tmp_path / "data", 0), f"delta.`{tmp_path}/data/events`"
    rows = spark.read.parquet(str(claims.folder / "events")).localCheckpoint()
    shutil.rmtree(claims.folder / "events")
    rows.repartition(10, "person_id").write.save(str(claims.folder / "events"), "delta")

    def run(*statements):
        return lambda: [spark.sql(statement.format(table)) for statement in statements]

    def lose_the_feed():
        shutil.rmtree(claims.folder / "events/_change_data")

    columns = "INSERT INTO {} (person_id, date, kind, code, days_supply)"
    sequence = [
        [run(f"{columns} VALUES (1, '2013-01-01', 'diagnosis', 'rare', 0), (2, 'soon', 'drug', 'c1', 30)")],
        [run("DELETE FROM {} WHERE code = 'rare' OR date = 'soon'", "DELETE FROM {} WHERE person_id = 5")],
        [run("ALTER TABLE {} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)", "OPTIMIZE {}")],
        [run("UPDATE {} SET days_supply = 7 WHERE person_id IN (3, 4)")],
        [run("UPDATE {} SET days_supply = 7 WHERE person_id = 6"), lose_the_feed],
    ]
    assert [people for people, _ in check_against_rebuild(spark, tmp_path, sequence, ["ingest"])] == [1, 2, 0, 2, 1]
    assert compared == [True, True]


@settings(max_examples=5, phases=[Phase.generate])
@given(
    st.lists(
        st.lists(st.sampled_from([*chain(*CHANGES_OF_SOURCE, *SMALL_CHANGES)]), min_size=1, max_size=2),
        min_size=2,
        max_size=4,
    ),
    st.integers(0, 1000),
)
def test_any_sequence_of_changes_gives_the_timelines_and_counts_of_a_rebuild(spark, tmp_path_factory, sequence, seed):
    folder = tmp_path_factory.mktemp("refresh")
    list(check_against_rebuild(spark, folder, changes_of(Claims(folder / "data", seed), sequence)))


def changes_of(claims, sequence):
    return [[getattr(claims, name) for name in names] for names in sequence]


def check_against_rebuild(spark, folder, sequence, stages=COUNTING):
    """After each refresh, yields how many people it packed again (None for all), and the timelines' generation."""
    given = {"source": {"path": "data"}, "embedding": {"min_people": 5}, "disproportionality": {"strata": "sex"}}
    conf = parse_settings({"warehouse": "refreshed", **given}, folder)
    refreshed, rebuilt = (Warehouse(spark, str(folder / name)) for name in ("refreshed", "rebuilt"))
    with run_properties(spark):
        run_steps(refreshed, plan(conf), stages)
        first = Workspace(refreshed, refreshed.entries())
        vocabulary = first.collect(VOCABULARY) if first.has(VOCABULARY) else None
        for changes in sequence:
            for change in changes:
                change()
            refresh(refreshed, conf, stages, accept_shrinkage=True)
            shutil.rmtree(rebuilt.location, ignore_errors=True)
            run_steps(rebuilt, plan(conf), ["ingest"])

            space = Workspace(refreshed, refreshed.entries())
            assert described(space) == described(Workspace(rebuilt, rebuilt.entries()))
            if vocabulary is not None:
                assert space.collect(VOCABULARY).equals(vocabulary)
                assert_counts_are_those_of_a_recount(space, conf)
            changed = space.collect(CHANGES)["person_id"].nunique() if space.has(CHANGES) else None
            yield changed, next(entry.generation for entry in refreshed.entries() if entry.table == TIMELINES.name)
