"""Definitions of every kind on Eunomia, through the command and in a study."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort.cli import main
from rxcohort.stages.refresh import refresh
from rxcohort.warehouse import Warehouse


def cohort(domain, concept, prior_days=0):
    item = {"concept": {"CONCEPT_ID": concept}, "includeDescendants": True}
    entry = {"CriteriaList": [{domain: {"CodesetId": 0}}], "ObservationWindow": {"PriorDays": prior_days}}
    return json.dumps({"ConceptSets": [{"id": 0, "expression": {"items": [item]}}], "PrimaryCriteria": entry})


@pytest.fixture(scope="module")
def project(spark, shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("definitions")
    (folder / "bleed.json").write_text(cohort("ConditionOccurrence", 192671))
    (folder / "celecoxib.json").write_text(cohort("DrugExposure", 1118084))
    bleeds = pd.read_csv(shared_data / "eunomia/condition_occurrence.csv.gz").query("CONDITION_CONCEPT_ID == 192671")
    own = pd.DataFrame(
        {"Person ID": [*bleeds["PERSON_ID"], 10**9], "Date": [*bleeds["CONDITION_START_DATE"], "2001-01-01"]}
    )
    (folder / "mine").mkdir()
    own.to_csv(folder / "mine/cases.csv", sep=";", index=False)
    ways = {"coded": "192671", "atlas": {"atlas": "bleed.json"}, "mine": {"table": "mine"}}
    study = {"comparator": "1124300", "method": "overlap", "common_period": False, "follow_up": "intention_to_treat"}
    settings = {
        "warehouse": "warehouse",
        "source": {"layout": "omop", "path": str(shared_data / "eunomia")},
        "embedding": {"min_people": 1_000_000},
        "definitions": ways | {"adult": {"age": {"min": 18}}},
        "studies": {
            "s": study
            | {
                "target": {"atlas": "celecoxib.json"},
                "require": {"adult": {"definition": "adult"}},
                "exclude": {"used": ["1118084", "1124300"], "used_in_atlas": {"atlas": "celecoxib.json"}},
                "covariates": {"ulcer 2": {"codes": "4027663"}},
                "outcomes": {name: {"definition": name} for name in ways},
            }
        },
    }
    (folder / "conf.yaml").write_text(yaml.safe_dump(settings))
    return folder, rxcohort.open(folder / "conf.yaml", spark)


def test_a_list_a_cohort_and_a_table_give_the_same_periods(project, capsys):
    folder, project = project
    main(["definitions", str(folder / "conf.yaml")])
    printed = capsys.readouterr().out
    assert (
        "atlas, by year" in printed
        and "of people whom the source lacks" in printed
        and "adult is met or not" in printed
    )
    periods = project.table("periods").toPandas()
    coded, atlas, mine = (
        {*zip(p["person_id"], p["start_date"], strict=True)} for _, p in periods.groupby("definition")
    )
    assert len(coded) == 479 and coded == atlas == mine
    assert project.definitions().groupby("definition")["people"].sum().tolist() == [479] * 3


def test_each_gives_the_published_counts_as_an_outcome(project):
    _, project = project
    crude = project.run("study").table("estimates").where("method = 'crude'").toPandas()
    crude = crude.query("follow_up == 'intention_to_treat'")
    counts = crude[["target_people", "comparator_people", "target_events", "comparator_events"]]
    assert counts.to_numpy().tolist() == [[1800, 830, 355, 124]] * 3
    page = project.study("s").report(project.settings.report + "-of-s")
    assert "The score always held ulcer 2" in (text := Path(page).read_text()) and "entry into an ATLAS cohort" in text


@pytest.mark.slow
def test_atlas_cohorts_alone_refuse_a_shrunk_delivery_and_unreadable_dates(spark, shared_data, tmp_path):
    source = shutil.copytree(shared_data / "eunomia", tmp_path / "data", copy_function=shutil.copyfile)
    (tmp_path / "bleed.json").write_text(cohort("ConditionOccurrence", 192671))
    conf = {
        "source": {"layout": "omop", "path": source},
        "definitions": {"bleed": {"atlas": str(tmp_path / "bleed.json")}},
    }
    settings = rxcohort.open(conf | {"warehouse": tmp_path / "wh"}).settings
    refresh(warehouse := Warehouse(spark, settings.warehouse), settings, ["definitions"])
    rows = pd.read_csv(file := source / "condition_occurrence.csv.gz", dtype=str)
    rows[:30_000].to_csv(file, index=False)
    with pytest.raises(rxcohort.UserError, match=f"condition_occurrence has 30,000 rows, and had {len(rows):,}"):
        refresh(warehouse, settings, ["definitions"])
    rows.assign(CONDITION_START_DATE="soon").to_csv(file, index=False)
    with pytest.raises(rxcohort.UserError, match="479 of the rows that ATLAS cohorts read"):
        refresh(warehouse, settings, ["definitions"])


def test_the_users_table_is_not_written_into_and_may_not_shrink(project):
    folder, project = project
    with pytest.raises(rxcohort.UserError, match="a folder that the source reads"):
        project.export("periods", to=folder / "mine", format="csv")
    file = folder / "mine/cases.csv"
    file.write_text("\n".join(file.read_text().splitlines()[:200]))
    with pytest.raises(rxcohort.UserError, match="mine has 199 rows, and had 480"):
        project.run("study")
