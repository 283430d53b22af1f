"""Each limit is documented as the code has it, allows what reaches it, and refuses what is over."""

import pkgutil
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rxcohort.claims.intake import census, parts
from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.intake.numbering import number
from rxcohort.claims.intake.packing import pack
from rxcohort.claims.intake.source import Source
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import resolve_outcomes
from rxcohort.embedding.shortlist import shortlist
from rxcohort.embedding.vectors import vector_rows
from rxcohort.embedding.word2vec import read_word2vec
from rxcohort.errors import UserError
from rxcohort.session import explained_crashes, tasks_may_be_capped
from rxcohort.settings import load_settings
from rxcohort.settings.source import SourceSettings
from rxcohort.settings.study import StudySettings
from rxcohort.study import bins
from tests.claims.support import Ingested, cleaned, write
from tests.study.support import CODES as STUDY_CODES

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text()
#: The constant behind each row of the page that has a figure.
CONSTANTS = {
    "tables mapped in a source": "claims.intake.records:SOURCE.limit",
    "spellings of codes": "claims.intake.census:MOST_SPELLINGS",
    "codes": "claims.intake.records:MOST_CODES",
    "records of one person": "claims.intake.parts:MOST_PERSON_RECORDS",
    "megabytes of a workbook of claims": "claims.intake.files.workbook:MOST_BYTES",
    "megabytes of a settings or code-list file": "settings.code_files:MOST_BYTES",
    "values in the settings": "settings.load:MOST_VALUES",
    "levels of nesting in the settings": "settings.load:MOST_LEVELS",
    "parts of a definition or study": "settings.definitions.names:MOST_PARTS",
    "names in a chain of definitions": "settings.definitions.names:MOST_NAMES",
    "concepts in the ATLAS concept sets of a run": "definitions.concept_sets:MOST_CONCEPTS",
    "people of a cohort that the driver works on itself": "stages.study_store:MOST_LOCAL_PEOPLE",
    "megabytes of such a cohort": "stages.study_store:MOST_LOCAL_BYTES",
    "codes x drugs for each training worker": "embedding.shard:MOST_CELLS_A_WORKER",
    "numbers in a file of vectors": "embedding.word2vec:MOST_NUMBERS",
    "drugs under `comparators`": "embedding.shortlist:MAX_DRUGS",
    "codes that a look-up of `similar` or `comparators` matches": "api.lookup:MOST_MATCHES",
    "diagnosis groups in a scan": "cohorts.outcomes:MAX_SCANNED_GROUPS",
    "drugs in a screen": "screen.planning:MOST_DRUGS",
    "outcomes in a screen": "screen.outcomes:MOST_OUTCOMES",
    "tested pairs in a screen": "screen.signals:MOST_TESTS",
    "a screen's comparisons of one drug": "screen.planning:MOST_EVENTS",
    "cells that a study's bins are made of": "study.bins:MOST_CELLS",
    "features in a search for subgroups": "settings.subgroups:MOST_FEATURES",
    "people in a simulation": "simulator.files:MOST_PEOPLE",
    "gathering for packing": "claims.intake.shuffle:TASK_RECORDS",
    "packing": "claims.intake.parts:RECORDS_AT_ONCE",
    "totals, and finding contexts": "claims.timelines:EVENTS_AT_ONCE",
    "counting pairs": "embedding.pair_counts:MOST_BYTES",
    "a study's scans": "cohorts.batches:BATCH_BYTES",
    "matching": "study.bins:MAX_BLOCK_PEOPLE",
    "estimating": "study.bins:CHUNK_PEOPLE",
    "codes whose companions are counted": "embedding.code_sets:MOST_CODES",
    "pairs of a person and a code in the sample of companions": "embedding.code_sets:MOST_ENTRIES",
    "people in the search for subgroups": "subgroups.users:SAMPLE_PEOPLE",
    "analyses whose totals by day are held together": "study.analyses:_ANALYSES_AT_ONCE",
    "changed ids that a refresh broadcasts": "claims.intake.changes:MOST_CHANGED",
}


def enforced_figure(name):
    value = pkgutil.resolve_name(f"rxcohort.{name}")
    return value / 2**20 if name.endswith("BYTES") else value


def test_the_page_states_the_constants():
    stated = re.findall(r"^\| ([^|]+) \| ([\d,]+) \|", PAGE, re.MULTILINE)
    enforced = {what: enforced_figure(name) for what, name in CONSTANTS.items()}
    assert {what: int(figure.replace(",", "")) for what, figure in stated} == enforced


def test_a_record_holds_every_code_and_year_that_the_page_allows():
    first, last = np.array([bits.DAY_ZERO + 1, bits.LAST_DAY], "datetime64[D]").astype("datetime64[Y]")
    assert f"years {first} to {last}" in PAGE
    assert bits.CODE.limit >= bits.MOST_CODES and bits.DAY.limit > bits.LAST_DAY - bits.DAY_ZERO


def source_of(folder, codes):
    events = "".join(f"1,2015-01-01,{code}\n" for code in codes)
    write(folder, persons="id,born,sex\n1,1960,F\n", events=f"id,day,code,name\n{events}")
    columns = {"person_id": "id", "date": "day", "code": "code", "name": "name"}
    return {
        "path": str(folder),
        "derive_coverage": True,
        "persons": {"table": "persons", "person_id": "id", "birth_year": "born"},
        "events": [{"table": "events", "kind": "diagnosis", **columns}],
    }


def test_too_many_spellings_or_codes_are_refused(spark, tmp_path, monkeypatch):
    source = source_of(tmp_path / "source", ["a,first", "a,second", "b,third"])
    monkeypatch.setattr(census, "MOST_SPELLINGS", 3)
    with pytest.raises(UserError, match="more than 3 spellings"):
        Ingested(spark, tmp_path / "warehouse", **source)
    monkeypatch.setattr(census, "MOST_SPELLINGS", 4)  # The table of persons has a row of the census too.
    monkeypatch.setattr(bits, "MOST_CODES", 2)
    assert len(Ingested(spark, tmp_path / "warehouse", **source)["census"]) == 4
    monkeypatch.setattr(bits, "MOST_CODES", 1)
    with pytest.raises(UserError, match=r"more than 1 codes\. Check"):
        Ingested(spark, tmp_path / "other", **source)


def test_ingredients_count_as_codes(monkeypatch):
    combination = cleaned(("drug", None, "aspirin / codeine"))
    monkeypatch.setattr(bits, "MOST_CODES", 3)
    assert len(number(combination).codes) == 3
    monkeypatch.setattr(bits, "MOST_CODES", 2)
    with pytest.raises(UserError, match="more than 2 codes"):
        number(combination)


def test_too_many_tables_are_refused(tmp_path):
    def mapped(tables):
        source = source_of(tmp_path, [])
        source["events"] = [source["events"][0] | {"table": f"events{n}"} for n in range(tables - 1)]
        write(tmp_path, **{each["table"]: "id,day,code,name\n" for each in source["events"]})
        return Source(None, SourceSettings.model_validate(source, context={"folder": tmp_path}))

    assert len(mapped(128).labels) == 128
    with pytest.raises(UserError, match="At most 128 tables"):
        mapped(129)


def records_of(ids):
    """Each id's first record is the person, and each later one an event on a day of its own."""
    order = pd.Series(ids).groupby(ids).cumcount().to_numpy()
    person = bits.ROLE.write(bits.PERSON) + bits.BIRTH_YEAR.write(1960)
    records = np.where(order, bits.DAY.write(70_000 + order), person)
    return pa.table({"person_id": ids, "record": records, "hash": np.arange(len(ids))}).to_batches(7)


def packed(batches):
    return list(parts.pack_in_parts(batches, partial(pack, last_day=None)))


@pytest.mark.parametrize("kind", [int, str])
def test_packing_in_parts_gives_the_same_timelines(monkeypatch, kind):
    batches = records_of(np.random.default_rng(0).integers(30, size=300).astype(kind))
    whole = packed(batches)
    monkeypatch.setattr(parts, "RECORDS_AT_ONCE", 25)
    in_parts = packed(batches)
    assert len(whole) == 1 and len(in_parts) > 10
    assert pa.Table.from_batches(in_parts).to_pylist() == whole[0].to_pylist()


def test_the_limit_is_on_one_person_and_not_on_the_task(monkeypatch):
    monkeypatch.setattr(parts, "MOST_PERSON_RECORDS", 20)
    ids = np.tile(np.arange(10), 20)
    assert sum(map(len, packed(records_of(ids)))) == 10
    with pytest.raises(UserError, match="One person id has more than 20 records"):
        packed(records_of(np.append(ids, 3)))


def test_a_huge_id_is_refused_before_all_its_records_are_held(monkeypatch):
    monkeypatch.setattr(parts, "MOST_PERSON_RECORDS", 20)
    batches = iter(records_of(np.zeros(700, int)))
    with pytest.raises(UserError, match="One person id"):
        packed(batches)
    assert len(list(batches)) > 90


@pytest.mark.parametrize("text", ["3 2\n", "a 1 2\nb 3 4\nc 5 6\n"])
def test_too_many_vectors_are_refused_at_the_header_or_on_reading(tmp_path, monkeypatch, text):
    def read(text):
        (tmp_path / "vectors.txt").write_text(text)
        return read_word2vec(named_file(str(tmp_path / "vectors.txt")).files[0])

    monkeypatch.setattr("rxcohort.embedding.word2vec.MOST_NUMBERS", 4)
    assert read("2 2\na 1 2\nb 3 4\n").size == 4
    with pytest.raises(UserError, match="more than 4 numbers"):
        read(text)


def test_settings_of_too_many_values_are_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("rxcohort.settings.load.MOST_VALUES", 10)
    (tmp_path / "conf.yaml").write_text("seed: [" + "a, " * 1_000 + "never closed")
    with pytest.raises(UserError, match="values, counting"):
        load_settings(tmp_path / "conf.yaml")


def test_too_many_drugs_for_comparators_are_refused():
    ids = np.arange(201)
    embeddings = vector_rows("new_drug", ids, np.random.default_rng(0).random((201, 2))).assign(code="x", name="x")
    drugs = pd.DataFrame({"entry": "*", "code_id": ids})
    assert shortlist(embeddings, drugs[:200])["drug_id"].nunique() == 200
    with pytest.raises(UserError, match="201 drugs; the limit is 200"):
        shortlist(embeddings, drugs)


def test_a_scan_of_too_many_groups_is_refused(monkeypatch):
    settings = StudySettings(target=["t"], comparator=["c"], scan=True)
    monkeypatch.setattr("rxcohort.cohorts.outcomes.MAX_SCANNED_GROUPS", 4)
    assert len(resolve_outcomes(settings, STUDY_CODES).names) == 4
    monkeypatch.setattr("rxcohort.cohorts.outcomes.MAX_SCANNED_GROUPS", 3)
    with pytest.raises(UserError, match="4 groups and it takes 1 to 3"):
        resolve_outcomes(settings, STUDY_CODES)


def test_too_many_cells_to_bin_are_refused(monkeypatch):
    profiles = LocalRows(pa.table({name: [0, 1, 2] for name in (*bins.CELL, "treated", "logit")}))
    monkeypatch.setattr(bins, "MOST_CELLS", 3)
    assert len(bins.count_cells(profiles, 1)) == 3
    monkeypatch.setattr(bins, "MOST_CELLS", 2)
    with pytest.raises(UserError, match="more than 2 kinds of people"):
        bins.count_cells(profiles, 1)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "Python ran out"),
        (RuntimeError("Traceback\npyarrow.lib.ArrowMemoryError: malloc of size 64 failed"), "Python ran out"),
        (RuntimeError("[UDF_PYSPARK_USER_CODE_ERROR.MEMORY_LIMIT_SERVERLESS] Execution failed."), "dedicated cluster"),
        (RuntimeError("Total size of results is bigger than spark.driver.maxResultSize"), "Raise spark.driver.max"),
        (RuntimeError("java.lang.OutOfMemoryError"), "Spark ran out"),
    ],
)
def test_a_shortage_of_memory_is_named(error, cause):
    with pytest.raises(UserError, match=cause), explained_crashes():
        raise error


def test_a_cap_on_the_python_of_executors_is_seen():
    def session(properties):
        return SimpleNamespace(conf=properties)

    assert tasks_may_be_capped(session({"spark.executor.pyspark.memory": "1g"}))
    assert not tasks_may_be_capped(session({}))
