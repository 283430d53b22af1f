import importlib.util
import os

import pytest

needs_horovod = pytest.mark.skipif(
    not os.environ.get("CI") and importlib.util.find_spec("horovod") is None,
    reason="build Horovod with scripts/build-horovod",
)
