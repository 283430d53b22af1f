import os
import sys
from functools import cache

import boto3
import pytest
from uv import find_uv_bin

import rxcohort
from tests.platforms.support import ROOT, free_port, output, started


@pytest.fixture(scope="session")
def read_local(spark, simulated):
    project = rxcohort.open(simulated / "conf.yaml", spark)
    return cache(lambda name: project.table(name).toPandas())


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output([find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT])
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    """The variables that lead every AWS client to a new S3 server on loopback, with the empty bucket `study`."""
    port, folder = free_port(), tmp_path_factory.mktemp("s3")
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        server = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
        with started(server, os.environ, folder / "log", port):
            boto3.Session().client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"]).create_bucket(Bucket="study")
            yield variables
