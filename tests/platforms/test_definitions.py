"""The job definitions and the container files, checked offline."""

import json
import re
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
import typer
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from databricks.bundles.jobs import Job

from rxcohort.cli.commands import app
from rxcohort.settings import load_settings
from tests.platforms.support import ROOT

BUNDLE = yaml.safe_load((ROOT / "conf/databricks/databricks.yml").read_text())
COMPOSE = ROOT / "docker/compose.yaml"


@pytest.mark.parametrize("definition", BUNDLE["resources"]["jobs"].values(), ids=lambda job: job["name"])
def test_databricks_accepts_the_job_and_it_names_a_real_command(definition):
    job = Job.from_dict(definition)
    for task in job.tasks:
        wheel = task.python_wheel_task
        assert task.job_cluster_key in {cluster.job_cluster_key for cluster in job.job_clusters}
        assert entry_points(group="console_scripts")[wheel.entry_point].dist.name == wheel.package_name
        assert wheel.parameters[0] in typer.main.get_command(app).commands


def test_the_bundle_asks_for_a_cli_that_takes_its_wheel_and_has_the_sizes_of_the_docs():
    assert BUNDLE["bundle"]["databricks_cli_version"] == ">= 0.267.0"
    sizes = re.findall(r"^\| \d+ million \| (\d+) \|", (ROOT / "docs/clusters.md").read_text(), re.MULTILINE)
    assert re.findall(r"(\d+) for", BUNDLE["variables"]["workers"]["description"]) == sizes


def test_the_emr_step_names_its_python_by_the_properties_that_outrank_the_environment():
    (step,) = json.loads((ROOT / "conf/emr/step.json").read_text())["Steps"]
    wanted = {f"spark.pyspark.{name}=./environment/bin/python" for name in ("python", "driver.python")}
    assert wanted <= set(step["HadoopJarStep"]["Args"])


def test_the_event_pattern_names_both_emr_steps_and_the_one_that_gives_signals_is_tried_once():
    steps, pattern = (json.loads((ROOT / f"conf/emr/{name}.json").read_text()) for name in ("refresh", "signal-event"))
    assert [step["Name"] for step in steps["Steps"]] == pattern["detail"]["name"]
    *options, job, _ = steps["Steps"][-1]["HadoopJarStep"]["Args"]
    assert '["signals"' in (ROOT / "jobs" / job.rpartition("/")[2]).read_text()
    assert "spark.yarn.maxAppAttempts=1" in options


def test_a_failed_refresh_is_mailed_as_a_signal_is():
    refresh, signals = BUNDLE["resources"]["jobs"]["weekly_refresh"]["tasks"]
    assert refresh["email_notifications"] == signals["email_notifications"]


def test_databricks_would_notice_a_misspelt_field():
    with pytest.raises(ValueError, match="python_wheel_tusk"):
        Job.from_dict(json.loads(json.dumps(BUNDLE["resources"]["jobs"]["full_run"]).replace("l_task", "l_tusk")))


@pytest.mark.parametrize(
    "file, service, operation",
    [
        ("step", "emr", "AddJobFlowSteps"),
        ("refresh", "emr", "AddJobFlowSteps"),
        ("serverless", "emr-serverless", "StartJobRun"),
    ],
)
def test_the_aws_client_accepts_the_request(file, service, operation):
    model = ServiceModel(Loader().load_service_model(service, "service-2")).operation_model(operation)
    request = json.loads((ROOT / f"conf/emr/{file}.json").read_text())
    made_by_the_client = dict.fromkeys(model.idempotent_members, "token")
    assert ParamValidator().validate(request | made_by_the_client, model.input_shape).generate_report() == ""


@pytest.mark.parametrize("platform", ["databricks", "emr"])
def test_the_settings_of_the_jobs_are_valid(platform):
    assert load_settings(ROOT / "conf" / platform / "study.yaml").studies


def test_the_compose_file_follows_its_schema_and_publishes_on_loopback_alone():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec", COMPOSE]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    assert [port for service in services for port in service.get("ports", [])] == ["127.0.0.1:8888:8888"]


def test_all_that_the_image_copies_is_sent_to_the_engine():
    lines = (ROOT / "docker/Dockerfile.dockerignore").read_text().splitlines()
    sent = {path for line in lines if line.startswith("!") for path in ROOT.glob(line[1:])}
    copies = [line.split() for line in (ROOT / "docker/Dockerfile").read_text().splitlines() if line.startswith("COPY")]
    sources = [word for copy in copies if "--from=build" not in copy for word in copy[1:-1] if word[:2] != "--"]
    assert sources and not [source for source in sources if ROOT / source not in sent | {path.parent for path in sent}]
