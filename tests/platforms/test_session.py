import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyspark.errors import AnalysisException

from rxcohort.session import _unix_sockets, is_local, run_properties

NANOS, ZONE = "spark.sql.legacy.parquet.nanosAsLong", "spark.sql.session.timeZone"


class Serverless(dict):
    """Properties of which only the time zone may be read or set."""

    def get(self, name, default):
        if name != ZONE:
            raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")
        return super().get(name, default)

    set = dict.__setitem__


def test_a_borrowed_session_gets_its_properties_back_after_a_failure(spark):
    borrowed = spark.newSession()
    borrowed.conf.unset(NANOS)
    borrowed.conf.set(ZONE, "Asia/Tokyo")
    with pytest.raises(ZeroDivisionError), run_properties(borrowed):
        assert (borrowed.conf.get(NANOS), borrowed.conf.get(ZONE)) == ("true", "UTC")
        raise ZeroDivisionError
    assert (borrowed.conf.get(NANOS, None), borrowed.conf.get(ZONE)) == (None, "Asia/Tokyo")


def test_serverless_compute_may_refuse_what_is_not_essential():
    spark = SimpleNamespace(conf=Serverless({ZONE: "Asia/Tokyo"}))
    with run_properties(spark):
        assert spark.conf == {ZONE: "UTC"}
    assert spark.conf == {ZONE: "Asia/Tokyo"}
    with pytest.raises(AnalysisException), run_properties(spark, {"spark.other": "1"}):
        pass


@pytest.mark.parametrize("master", ["local", "local[*]", "local[2,3]", "local-cluster[2,1,1024]", "spark://local:7077"])
def test_which_masters_are_local(master):
    assert is_local(SimpleNamespace(conf={"spark.master": master})) == (master in ("local", "local[*]", "local[2,3]"))


def test_workers_sockets_lie_where_only_their_owner_can_reach_them(spark):
    assert spark.conf.get("spark.python.unix.domain.socket.enabled") == "true"
    assert Path(spark.conf.get("spark.python.unix.domain.socket.dir")).stat().st_mode & 0o077 == 0


def test_a_temporary_folder_too_deep_for_a_socket_leaves_spark_on_tcp(tmp_path, monkeypatch):
    (deep := tmp_path / ("x" * 60)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    assert _unix_sockets() == {}
