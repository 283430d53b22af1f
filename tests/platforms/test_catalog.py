"""Catalog tables as a source, and catalogs that are not there."""

from unittest.mock import MagicMock

import pytest
from pyspark.errors import AnalysisException

from rxcohort.claims.intake.files.catalog import table_state
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.errors import UserError
from rxcohort.warehouse import Warehouse


def describing(facts, history=None, files=()):
    """A stand-in for Spark, with one table. `history` is an error to raise, or else gives one version."""

    def sql(text):
        answer = MagicMock()
        if "HISTORY" in text and history:
            raise history
        answer.collect.return_value = facts.items()
        answer.select.return_value.collect.return_value = [(7, "noon")]
        return answer

    spark = MagicMock(sql=sql)
    spark.table.return_value.inputFiles.return_value = files
    spark.read.load.side_effect = AnalysisException("[INSUFFICIENT_PERMISSIONS]")
    return spark


def test_a_delta_table_is_known_by_its_last_commit():
    assert table_state(describing({"Type": "MANAGED", "Provider": "delta"}), "t") == [(7, "noon")]


@pytest.mark.parametrize(
    "spark",
    [
        describing({"Type": "MATERIALIZED_VIEW", "Provider": "delta"}),
        describing({"Type": "MANAGED", "Provider": "delta"}, AnalysisException("shared without history")),
        describing({"Type": "EXTERNAL", "Provider": "deltasharing"}, files=["delta-sharing:/t/1/20"]),
        describing({"Type": "EXTERNAL", "Provider": "parquet"}, files=["nowhere://closed/a.parquet"]),
        describing({"Type": "FOREIGN"}),
    ],
)
def test_a_table_whose_changes_cannot_be_seen_is_read_again(spark):
    assert table_state(spark, "t") != table_state(spark, "t")


def test_a_parquet_table_is_known_by_its_files(spark, tmp_path):
    spark.range(3).write.saveAsTable("default.fills", "parquet", path=str(tmp_path / "a b%20c"))
    try:
        (part,) = TableFinder("spark_catalog.default", spark).find(["FILLS"])
        assert (before := part.version(spark)) == part.version(spark)
        spark.range(1).write.insertInto("default.fills")
        assert part.version(spark) != before
    finally:
        spark.sql("DROP TABLE default.fills")


def test_names_with_hyphens_in_a_real_catalog(spark, tmp_path):
    spark._jvm.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    spark, catalog = spark.newSession(), "spark.sql.catalog.rwe-prod"
    spark.conf.set(catalog, "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog")
    spark.conf.set(f"{catalog}.url", "jdbc:derby:memory:rwe;create=true")
    spark.conf.set(f"{catalog}.driver", "org.apache.derby.jdbc.EmbeddedDriver")
    spark.sql("CREATE SCHEMA `rwe-prod`.`claims-2024`")
    spark.range(3).writeTo("`rwe-prod`.`claims-2024`.`all-fills`").create()

    here, elsewhere = TableFinder("rwe-prod.claims-2024", spark), TableFinder("spark_catalog.default", spark)
    (part,) = here.find(["all-fills", "`all-fills`", "ALL*"])
    assert elsewhere.find(["rwe-prod.`claims-2024`.all*"]) == [part]
    assert open_sheets(spark, [part], ())[0].frame.count() == 3
    assert part.version(spark) != part.version(spark)
    assert Warehouse(spark, "rwe-prod.claims-2024").entries() == []


@pytest.mark.parametrize("location", ["my.warehouse", "no-such.rxcohort", "spark_catalog.no-such"])
def test_a_schema_that_is_not_there_is_named(spark, location):
    with pytest.raises(UserError, match=f"There is no schema {location}"):
        Warehouse(spark, location).entries()
    with pytest.raises(UserError, match="neither a folder nor a schema"):
        TableFinder(location, spark).names()


def test_spark_tells_its_default_file_system_from_hadoops_properties(spark, tmp_path):
    hadoop = spark._jsparkSession.sharedState().hadoopConf()
    hadoop.set("fs.defaultFS", "viewfs://cluster")
    try:
        with pytest.raises(UserError, match="on viewfs://cluster"), Warehouse(spark, str(tmp_path / "w")).writing():
            pass
    finally:
        hadoop.set("fs.defaultFS", "file:///")
    assert not [*tmp_path.iterdir()]
