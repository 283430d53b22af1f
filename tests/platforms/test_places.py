"""What each platform allows as a warehouse, an export and a report. Spark is a stand-in, so none needs a JVM."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, NonCallableMagicMock, patch

import pytest
from pyarrow import fs
from pyspark.errors import AnalysisException

import rxcohort
from rxcohort.claims.intake.source import Source
from rxcohort.embedding.horovod import pin_gpu
from rxcohort.errors import UserError
from rxcohort.platforms import require_safe_output, safe_warehouse
from rxcohort.session import LazySession
from rxcohort.settings.source import SourceSettings
from rxcohort.warehouse import Warehouse, locks
from rxcohort.warehouse.stores import Folder, Schema


def session(master, default="file:///", shares_disk=True, mode="client"):
    """Its tasks run in this process, where they find no file unless it `shares_disk`."""

    def run(task, _):
        with patch("os.access", lambda path, _: shares_disk and Path(path).exists()):
            rows = [row for batch in task([None]) for row in batch.to_pylist()]
        return SimpleNamespace(collect=lambda: rows)

    spark = NonCallableMagicMock()
    spark.conf.get = {"spark.master": master, "spark.submit.deployMode": mode}.get
    spark.sql.return_value.collect.return_value = [{"value": default}]
    spark.range.return_value.mapInArrow = run
    spark.read.load.side_effect = AnalysisException("[PATH_NOT_FOUND]")
    return spark


def require_safe_warehouse(spark, location):
    with safe_warehouse(LazySession(spark), location):
        pass


@pytest.fixture
def databricks(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    return session("local[*]", "dbfs:///")


@pytest.mark.parametrize(
    "spark, message",
    [
        (session("spark://master:7077", shares_disk=False), "executors lack"),
        (session("yarn", "hdfs://primary:8020"), "takes a path to be on hdfs://primary:8020"),
        (session("local[*]", "hdfs://primary:8020"), "takes a path to be on hdfs://primary:8020"),
        (session("yarn", mode="cluster"), "ends with this job"),
        (session("custom:emr-serverless"), "ends with this job"),
    ],
)
def test_a_path_that_is_not_one_lasting_place_is_refused_and_nothing_is_written(tmp_path, spark, message):
    with pytest.raises(UserError, match=message):
        rxcohort.open({"warehouse": tmp_path / "a/warehouse", "source": {"path": tmp_path}}, spark).run("ingest")
    assert not [*tmp_path.iterdir()]
    require_safe_warehouse(spark, "s3://bucket/warehouse")


def test_a_folder_that_a_cluster_mounts_is_a_warehouse_with_a_file_lock(tmp_path):
    spark = session("spark://master:7077")
    with Warehouse(spark, str(tmp_path / "warehouse")).writing():
        assert [path.name for path in tmp_path.rglob("*")] == ["warehouse", ".lock"]


def test_a_source_that_only_the_driver_has_is_refused(tmp_path):
    for name in "persons", "coverage", "events":
        (tmp_path / f"{name}.csv").write_text("person_id\n1\n")
    with pytest.raises(UserError, match=r"executors cannot see .*coverage\.csv"):
        _ = Source(session("yarn", shares_disk=False), SourceSettings(path=tmp_path)).rows


@pytest.mark.parametrize(
    "place", ["/tmp/rx", "/mnt/rx", "/dbfs/rx", "dbfs:/rx", "/Workspace/Users/a/rx", "/Volume/c/s/v"]
)
def test_on_databricks_people_stay_in_unity_catalog(databricks, place):
    project = rxcohort.open({"warehouse": place, "source": {"path": "/Volumes/c/s/v/claims"}}, databricks)
    with pytest.raises(UserError, match="outside Unity Catalog"):
        require_safe_warehouse(databricks, project.settings.warehouse)
    with pytest.raises(UserError, match="outside Unity Catalog"):
        project.export("cohort", to=place)


@pytest.mark.parametrize("place", ["rwe-prod.rx", "/Volumes/c/s/v/rx", "dbfs:/Volumes/c/s/v/rx", "s3://bucket/rx"])
def test_on_databricks_a_schema_a_volume_or_a_bucket_is_a_warehouse(databricks, place):
    require_safe_warehouse(databricks, place)


def test_on_databricks_a_report_may_be_anywhere_that_lasts(databricks, tmp_path):
    for place in "/Workspace/Users/a/report", "/dbfs/report", "/Volumes/c/s/v":
        require_safe_output(LazySession(databricks), place, has_people=False)
    with pytest.raises(UserError, match="ends with the cluster"):
        rxcohort.open({"warehouse": "main.rx", "source": {"path": tmp_path}, "report": tmp_path}, databricks).run()


def test_off_databricks_dbfs_is_not_taken_for_a_local_folder():
    with pytest.raises(UserError, match="only on Databricks"):
        require_safe_output(LazySession(session("local")), "dbfs:/Volumes/c/s/v", has_people=False)


def test_a_volume_is_held_by_a_lease_and_written_by_spark(databricks, tmp_path, monkeypatch):
    mounted = lambda location: (fs.LocalFileSystem(), f"{tmp_path}{location}")  # noqa: E731
    monkeypatch.setattr("rxcohort.warehouse.stores.file_system", mounted)
    with Warehouse(databricks, "/Volumes/c/s/v/rx").writing():
        (mark,) = (tmp_path / "Volumes/c/s/v/rx").iterdir()
        assert mark.name.startswith("rxcohort_lease_")
    databricks.read.load.assert_called_with("dbfs:/Volumes/c/s/v/rx/manifest", "delta")


def test_spark_reads_and_writes_a_path_where_python_cleans_it():
    spark, rows = MagicMock(), MagicMock()
    store = Folder(lambda: spark, "/work/rx")
    store.read("a"), store.write("a", rows)
    assert spark.read.load.call_args.args[0] == rows.write.save.call_args.args[0] == "file:/work/rx/a"


def test_every_statement_quotes_the_schema():
    spark, rows = MagicMock(), MagicMock()
    store = Schema(lambda: spark, "rwe-prod.`r``x`")
    store.exists(), store.names(), store.read("a"), store.drop("a"), store.add_marker("a"), store.remove_marker("a")
    store.write("a", rows), store.write("a", rows, "overwrite")
    texts = [call.args[0] for call in (*spark.mock_calls, *rows.mock_calls) if call.args]
    assert len(texts) == 9 and all("`rwe-prod`.`r``x`" in text for text in texts)


def test_a_dead_runs_lease_that_is_another_principals_is_explained(monkeypatch):
    monkeypatch.setattr(locks, "SILENCE_SECONDS", 0)
    store = MagicMock(location="main.rx")
    store.names.return_value = ["rxcohort_lease_a_1"]
    store.remove_marker.side_effect = AnalysisException(
        "PERMISSION_DENIED: User does not have MANAGE\nat com.databricks"
    )
    with pytest.raises(UserError, match=r"view rxcohort_lease_a_1 in main\.rx.*MANAGE$"), locks.lease(store):
        pass
    store.add_marker.assert_not_called()


@pytest.mark.parametrize(
    "gpus, given, own", [("abcd", ["2"], ["c"]), ("c", ["2"], ["c"]), ("abcd", None, []), ("", ["0"], [])]
)
def test_a_rank_takes_only_the_gpu_that_spark_gave_it(gpus, given, own):
    tensorflow, resources = MagicMock(), {"gpu": SimpleNamespace(addresses=given)} if given else {}
    tensorflow.config.list_physical_devices.return_value = list(gpus)
    with patch.dict("sys.modules", tensorflow=tensorflow):
        pin_gpu(SimpleNamespace(resources=lambda: resources))
    tensorflow.config.set_visible_devices.assert_called_once_with(own, "GPU")
