import os
from pathlib import Path

import pytest
import yaml
from hypothesis import settings

# No deadline: the first example pays for Numba's compilation.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    from rxcohort.session import SHORT_JOB, spark_session

    with spark_session(SHORT_JOB) as session:
        yield session


@pytest.fixture(scope="session")
def shared_data():
    if "RXCOHORT_DATA" not in os.environ:
        pytest.skip("set RXCOHORT_DATA to the folder of public test data")
    return Path(os.environ["RXCOHORT_DATA"]).resolve()


@pytest.fixture(scope="session")
def simulated(spark, tmp_path_factory):
    """The folder of a small demo that has been run. Tests only read it; to change it, they copy its warehouse."""
    from rxcohort.cli import main
    from rxcohort.simulator import simulate

    conf = simulate(spark, 12_000, 3, tmp_path_factory.mktemp("simulated"))
    settings = yaml.safe_load(conf.read_text())
    settings["studies"]["bupropion"] |= {"scan": True, "match_check": {"smoking": "tobacco_use_disorder"}}
    brief = {"nodes": 4, "sparsity": 0.1, "max_k": 5, "resamples": 5}
    settings["subgroups"] = {"reasons": {"drugs": "bupropion", "outcomes": {"seizure": "seizure"}, **brief}}
    conf.write_text(yaml.safe_dump(settings | {"report": "report"}))
    main(["run", str(conf)])
    return conf.parent
