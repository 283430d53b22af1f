"""One simulated population through every stage on Spark, and then what users do next."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from scipy.stats import spearmanr
from statsmodels.duration.hazard_regression import PHReg

import rxcohort
from rxcohort.cli import main
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.settings import parse_settings
from rxcohort.study import adjustment_steps
from rxcohort.study.adjustments import METHODS
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.study.match_check import pair_correlations
from rxcohort.tables.effects import ESTIMATES

EXPORTED = ["cohort", "scores", "pairs", "estimates"]


@pytest.fixture(scope="module")
def project(simulated):
    return rxcohort.open(simulated / "conf.yaml")


@pytest.fixture(scope="module")
def tables(project):
    return {name: ordered(project.table(name).toPandas()) for name in EXPORTED}


@pytest.fixture
def changed(simulated, tmp_path):
    """Opens a copy of the warehouse under other settings."""
    shutil.copytree(simulated / "warehouse", tmp_path / "warehouse")
    settings = yaml.safe_load((simulated / "conf.yaml").read_text())

    def changed(study=None, **changes):
        studies = {"bupropion": settings["studies"]["bupropion"] | (study or {})}
        values = settings | {"warehouse": tmp_path / "warehouse", "report": tmp_path / "report", "studies": studies}
        return rxcohort.Project(parse_settings(values | changes, simulated))

    return changed


def ordered(rows):
    keys = [name for name in ("method", "follow_up", "outcome", "person_id", "comparator_id") if name in rows]
    return rows.sort_values(keys, ignore_index=True)


def test_the_warehouse_holds_what_the_study_gives_in_memory(project, tables):
    timelines = pa.Table.from_batches(project.table("timelines")._collect_as_arrow())
    names = "codes", "embeddings", "code_groups", "hierarchy"
    codes, embeddings, *groups = (project.table(name).orderBy("code_id").toPandas() for name in names)
    study = InMemoryStudy(
        timelines, codes, project.settings.studies["bupropion"], embeddings, project.settings.seed, *groups
    )
    pd.testing.assert_frame_equal(study.table(ESTIMATES), tables["estimates"].drop(columns="study"), check_dtype=False)


@pytest.mark.slow
def test_a_cohort_over_the_bound_stays_on_spark_and_gives_the_same(spark, changed, monkeypatch):
    def run(name):
        spark.sparkContext.setJobGroup(name, "")
        usual = changed().settings.studies["bupropion"].model_dump(exclude_defaults=True)
        project = changed(studies={name: usual | {"washout_days": 300, "scan": False}}).run("study")
        jobs = len(spark.sparkContext.statusTracker().getJobIdsForGroup(name))
        return jobs, {name: ordered(project.table(name).drop("study").toPandas()) for name in EXPORTED}

    jobs, small = run("small")
    assert jobs == 0
    monkeypatch.setattr("rxcohort.stages.study_store.MOST_LOCAL_BYTES", 10**5)
    monkeypatch.setattr("rxcohort.stages.runner.Run._task", lambda _, step: step.build)
    monkeypatch.setattr("rxcohort.warehouse.Warehouse.load", None)
    jobs, large = run("large")
    assert jobs > 10
    for name in EXPORTED:
        pd.testing.assert_frame_equal(small[name], large[name], rtol=1e-6)


@pytest.mark.parametrize("most_local_people", [100_000, 10])
@pytest.mark.slow
def test_studies_that_differ_in_follow_up_share_the_rest(changed, monkeypatch, most_local_people):
    fits, fit_propensity = [], adjustment_steps.fit_propensity
    monkeypatch.setattr(adjustment_steps, "fit_propensity", lambda *given: fits.append(1) or fit_propensity(*given))
    monkeypatch.setattr("rxcohort.stages.study_store.MOST_LOCAL_PEOPLE", most_local_people)
    short = {"target": "sertraline", "comparator": "escitalopram", "outcomes": {"seizure": "seizure"}}
    changed(studies={"short": short, "long": short | {"grace_days": 90}}).run("study")
    project = changed(studies={"short": short | {"grace_days": 0}, "long": short | {"grace_days": 90}}).run("study")
    assert len(fits) == 1
    for name in "cohort", "scores", "pairs", "balance", "matching":
        rows = project.table(name).toPandas()
        ours, theirs = (rows[rows["study"] == study].drop(columns="study") for study in ("short", "long"))
        assert len(ours) and sorted(ours.to_csv(index=False).split()) == sorted(theirs.to_csv(index=False).split())
    days = project.table("estimates").where("is_primary").toPandas().set_index("study")["target_days"]
    assert days["short"] < days["long"]


@pytest.mark.parametrize("most_local_people", [100_000, 10])
@pytest.mark.slow
def test_the_clusters_of_a_search_are_strata(changed, monkeypatch, most_local_people):
    monkeypatch.setattr("rxcohort.stages.study_store.MOST_LOCAL_PEOPLE", most_local_people)
    drugs = {"target": "bupropion", "comparator": "escitalopram"}
    study = drugs | {"outcomes": {"seizure": "seizure"}, "effects_by": ["reasons"]}
    search = {"drugs": [*drugs.values()], "k": 2, "resamples": 5, "max_k": 3}
    project = changed(studies={"s": study}, subgroups={"reasons": search}).run("study")
    strata = project.table("stratum_estimates").toPandas().sort_values("stratum")
    people = (
        project.table("scores")
        .where("treated and embedding_caliper_weight > 0")
        .join(project.table("clusters"), "person_id")
    )
    matched = people.groupBy("cluster").count().orderBy("cluster").toPandas()["count"]
    assert strata["by"].tolist() == ["reasons"] * 2 and strata["interaction_p"].notna().all()
    # Those who had a seizure before are matched, but not analysed.
    assert (strata["target_people"].to_numpy() / matched).between(0.8, 1).all()


def test_with_too_few_people_to_embed_the_other_methods_still_run(changed, caplog):
    too_few = {"embedding": {"min_people": 10**6}, "comparators": None, "subgroups": {}, "evaluation": None}
    project = changed({"method": "propensity", "scan": False}, **too_few).run()
    assert "the methods that need embeddings were left out" in caplog.text
    estimates = project.table("estimates").toPandas()
    assert set(estimates["method"]) == {"crude", "propensity", "overlap"}
    assert project.table("scores").where("embedding_set IS NOT NULL").isEmpty(), "the old vectors were used"
    assert "has no current result" not in Path(project.settings.report, "report.html").read_text()
    studies_run = project.table("runs").where("stage = 'study'").count()
    project.refresh()
    assert project.table("runs").where("stage = 'study'").count() == studies_run
    for stage, study in ("train", {"method": "propensity"}), ("study", {"method": "embedding"}):
        with pytest.raises(rxcohort.UserError, match="vocabulary is empty"):
            changed(study, **too_few).run(stage)
    assert changed({"method": "propensity"}).run("study").table("matching").count() == 3


def test_the_crude_estimate_can_be_rebuilt_from_the_exported_tables(project, tables, tmp_path):
    project.export("events", "coverage", to=tmp_path)
    events, coverage = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("events", "coverage"))
    people = tables["cohort"].merge(coverage).query("start_date <= index_date <= end_date")
    people = people.join(events.query("code == 'seizure'").groupby("person_id")["date"].min(), on="person_id")
    onset, end = (
        (pd.to_datetime(people[n]) - pd.to_datetime(people["index_date"])).dt.days for n in ("date", "end_date")
    )
    kept = ~(onset <= 0)
    oracle = PHReg(
        np.fmin(onset, end)[kept], (people[["arm"]] == "target")[kept] * 1.0, (onset <= end)[kept], ties="efron"
    )
    crude = tables["estimates"].query("method == 'crude' and outcome == 'seizure' and follow_up != 'as_treated'")
    assert crude["hazard_ratio"].item() == pytest.approx(np.exp(oracle.fit().params[0]), rel=1e-6)
    last_step = project.table("attrition").where("outcome = 'seizure' and reason != 'Matched'").toPandas()
    assert last_step["people"].sum() == kept.sum()


def test_pairs_share_a_bin_use_nobody_twice_and_are_counted(project, tables):
    pairs, scores = tables["pairs"], tables["scores"].set_index("person_id")
    targets, comparators = scores.loc[pairs["target_id"]], scores.loc[pairs["comparator_id"]]
    assert targets["treated"].all() and not comparators["treated"].any()
    assert targets["bin"].tolist() == comparators["bin"].tolist()
    assert not pairs.duplicated(["method", "comparator_id"]).any()
    most = pairs.groupby(["method", "target_id"]).size().groupby("method").max()
    assert most.to_dict() == {"embedding": 1, "embedding_caliper": 10, "propensity": 1}
    counted = project.table("matching").toPandas().set_index("method")["matched_targets"]
    assert counted.to_dict() == {name: (scores.query("treated")[f"{name}_weight"] > 0).sum() for name in most.index}
    assert counted["propensity"] == (pairs["method"] == "propensity").sum()
    checks = project.table("match_check").toPandas().set_index("method")
    assert checks["pairs"].to_dict() == pairs.groupby("method").size().to_dict()


def test_the_match_check_is_spearmans_correlation_within_pairs(project, tables):
    members, weights = project.table("members"), SparkRows(project.table("member_weights"))
    by_fills = SimpleNamespace(logits=lambda batch, _: batch["fills"].to_numpy() * 1.0)
    by_fills.terms = SimpleNamespace(covariates=SimpleNamespace(indicators=len))
    checks = pair_correlations(SparkRows(members), weights, [*METHODS], {"fills": by_fills}, 1000, 0).set_index(
        "method"
    )
    fills = members.select("person_id", "fills").toPandas().set_index("person_id")["fills"]
    for method, rows in tables["pairs"].groupby("method"):
        expected = spearmanr(fills[rows["target_id"]], fills[rows["comparator_id"]]).statistic
        assert checks["correlation"][method] == pytest.approx(expected)


def test_the_scan_gives_the_named_outcomes_estimate(project, tables):
    scanned = project.table("scan").where("outcome = 'seizure'").first()
    named = tables["estimates"].query("is_primary and outcome == 'seizure'").iloc[0]
    assert scanned.calibrated_p == pytest.approx(named["calibrated_p"])
    assert scanned.rank >= 1


def test_a_drugs_comparators_are_its_fellow_antidepressants(project, tables):
    comparators = project.table("comparators").orderBy("rank").toPandas()
    assert comparators["rank"].tolist() == list(range(1, 11))
    assert len({"sertraline", "fluoxetine", "escitalopram", "venlafaxine"} & set(comparators["comparator"])) >= 3
    assert comparators["propensity_auc"].notna().tolist() == [True] * 3 + [False] * 7
    assert comparators["propensity_auc"][:3].between(0.5, 1).all()


def test_nothing_after_the_index_date_nor_row_order_nor_partitions_changes_a_match(
    spark, simulated, project, tables, changed, tmp_path
):
    (vectors,) = project.export("embeddings", to=tmp_path, format="word2vec")
    fixed = changed(embedding={"vectors": vectors}, comparators=None).run("study")
    before = {name: ordered(fixed.table(name).toPandas()) for name in ("cohort", "profiles", "scores", "pairs")}

    events = pd.read_parquet(simulated / "events.parquet")
    later = events["date"] > events.merge(tables["cohort"], how="left")["index_date"].fillna(events["date"].max())
    random = np.random.default_rng(0)
    altered = events[later].copy()
    altered[["kind", "code"]] = random.permutation(altered[["kind", "code"]])
    altered.iloc[::50, altered.columns.get_loc("code")] = "a_new_code"
    source = tmp_path / "source"
    for name in "persons.parquet", "coverage.parquet":
        shutil.copytree(simulated / name, source / name)
    pd.concat([events[~later], altered]).sample(frac=1, random_state=0).to_parquet(
        source / "events.parquet", index=False
    )
    with rxcohort.session.run_properties(
        spark, {"spark.sql.shuffle.partitions": "7", "spark.sql.adaptive.enabled": "false"}
    ):
        moved = {"path": source, "moved_from": simulated}
        after = changed(embedding={"vectors": vectors}, source=moved, comparators=None).run("study")
    for name, expected in before.items():
        pd.testing.assert_frame_equal(ordered(after.table(name).toPandas()), expected, check_exact=True)
    assert not ordered(after.table("estimates").toPandas()).equals(tables["estimates"])


def test_a_bin_too_large_for_one_task_is_split_and_says_so(changed, monkeypatch):
    monkeypatch.setattr("rxcohort.study.bins.MAX_BLOCK_PEOPLE", 40)
    monkeypatch.setattr("rxcohort.study.bins.CHUNK_PEOPLE", 300)
    split = changed({"caliper": 0.25, "sample_per_arm": 400}).run("study")
    assert split.table("matching").first().split_bins > 0
    scores = split.table("scores").toPandas()
    assert scores.groupby("chunk").size().max() < 400
    assert scores.groupby("embedding_set")["chunk"].nunique().max() == 1
    assert scores["propensity"].mean() == pytest.approx(scores["treated"].mean(), abs=0.03)


@pytest.mark.parametrize(
    ("study", "changes", "message"),
    [
        ({"target": "buproprion"}, {}, "target: no drug matches 'buproprion'. Did you mean bupropion"),
        ({"outcomes": {"fits": "seizuer"}}, {}, "outcomes.fits: .* Did you mean seizure"),
        ({"min_age": 200}, {}, "An arm is empty: 0 target and 0 comparator"),
        ({}, {"embedding": {"min_people": 10**6}}, "^skipgrams: .*min_people"),
    ],
)
def test_a_mistake_is_one_message_and_harms_nothing(changed, tables, study, changes, message):
    project = changed(study, **changes)
    with pytest.raises(rxcohort.UserError, match=message) as caught:
        project.run("study")
    assert "\n" not in str(caught.value)
    pd.testing.assert_frame_equal(ordered(project.table("estimates").toPandas()), tables["estimates"])


def test_a_missing_column_is_one_message_and_harms_nothing(simulated, changed, tables, tmp_path):
    for name in "persons", "coverage", "events":
        rows = pd.read_parquet(simulated / f"{name}.parquet").head(9)
        rows.drop(columns="end_date", errors="ignore").to_csv(tmp_path / f"{name}.csv", index=False)
    project = changed(source={"path": tmp_path})
    with pytest.raises(rxcohort.UserError, match=r"^ingest: [^\n]*coverage.csv[^\n]*end_date[^\n]*$"):
        project.run()
    assert project.table("cohort").count() == len(tables["cohort"])


def test_a_failed_estimate_is_withheld_from_the_terminal_but_exported(simulated, tables, capsys, tmp_path):
    crude = (
        tables["estimates"].query("method == 'crude' and outcome == 'seizure' and follow_up == 'as_treated'").iloc[0]
    )
    assert crude["verdict"] == "fail"
    main(["study", str(simulated / "conf.yaml")])
    printed = capsys.readouterr().out
    assert "withheld" in printed and f"{crude.ci_low:.2f}-{crude.ci_high:.2f}" not in printed
    main(["export", str(simulated / "conf.yaml"), "estimates", "embeddings", "--to", str(tmp_path), "--format", "csv"])
    exported = ordered(pd.read_csv(tmp_path / "estimates.csv"))
    np.testing.assert_allclose(exported["hazard_ratio"], tables["estimates"]["hazard_ratio"])
    assert pd.read_csv(tmp_path / "embeddings.csv")["vector"].str.startswith("[").all()


@pytest.mark.slow
def test_the_papers_own_choices_run(simulated, changed):
    paper = yaml.safe_load((Path(__file__).parents[1] / "conf/paper.yaml").read_text())
    project = changed(embedding=paper["embedding"], studies=paper["studies"]).run("study")
    assert project.table("estimates").where("is_primary").first().method == "embedding"
    assert project.table("attrition").where("reason = 'Never filled the other drug'").first().dropped > 0
    assert "calendar year (1 at a time)" in project.table("matching").first().binned_by
