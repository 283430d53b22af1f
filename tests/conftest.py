import os
from pathlib import Path

import pytest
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
