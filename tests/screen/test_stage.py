"""The screen on Spark, in a copy of the small demo's warehouse."""

import shutil

import pandas as pd
import pyarrow as pa
import pytest
import yaml

import rxcohort
from rxcohort.cli import main
from rxcohort.screen import pipeline
from rxcohort.screen.in_memory import screen_in_memory
from rxcohort.tables.claims import HIERARCHY
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS
from rxcohort.tables.screen import SCREEN

SETTINGS = {"drugs": ["bupropion", "sertraline"], "min_starts": 100}


def copy_of(simulated, folder):
    shutil.copytree(simulated / "warehouse", folder / "warehouse")
    source = yaml.safe_load((simulated / "conf.yaml").read_text())
    settings = {name: source[name] for name in ("embedding", "seed") if name in source}
    settings |= {"source": source["source"] | {"path": str(simulated)}, "warehouse": "warehouse", "screen": SETTINGS}
    (folder / "conf.yaml").write_text(yaml.safe_dump(settings))
    return folder / "conf.yaml"


@pytest.fixture(scope="module")
def project(simulated, tmp_path_factory):
    main(["screen", str(conf := copy_of(simulated, tmp_path_factory.mktemp("screen")))])
    return rxcohort.open(conf)


def ranked(project):
    return project.table("screen").toPandas().sort_values("rank", ignore_index=True)


def test_spark_gives_what_memory_does(project):
    found = ranked(project)
    assert found["signal"].any() and set(found["drug"]) == {"bupropion", "sertraline"}
    assert found["rank"].tolist() == [*range(1, len(found) + 1)]
    timelines = pa.Table.from_batches(project.table("timelines")._collect_as_arrow())
    known = {each: project.table(each.name).toPandas() for each in (EMBEDDINGS, CODE_GROUPS, HIERARCHY)}
    codes, settings = project.table("codes").orderBy("code_id").toPandas(), project.settings
    in_memory = screen_in_memory(timelines, codes, known, settings.screen, settings.seed).collect(SCREEN)
    pd.testing.assert_frame_equal(found, in_memory, check_dtype=False, atol=1e-5)


@pytest.mark.slow
def test_a_killed_screen_resumes_with_the_rounds_that_it_lacks(project, simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "EVENTS_A_ROUND", 1)
    other = rxcohort.open(copy_of(simulated, tmp_path))

    def die_in_the_second_round(message, number, count):
        if "round" in message and number == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(pipeline.log, "info", die_in_the_second_round)
    with pytest.raises(KeyboardInterrupt):
        other.run("screen")
    assert not [name for name in other.tables() if name.startswith("screen")]
    rounds = []
    monkeypatch.setattr(
        pipeline.log, "info", lambda message, number, count: rounds.extend([number] * ("round" in message))
    )
    other.run("screen")
    assert rounds == [2]
    pd.testing.assert_frame_equal(ranked(other), ranked(project), atol=1e-5)
    other.run("screen")
    assert not [*(tmp_path / "warehouse").glob("screen_parts*")]
