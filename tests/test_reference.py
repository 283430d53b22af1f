from pathlib import Path

import pytest

from rxcohort.settings import load_settings
from scripts.write_reference import pages


def test_the_generated_pages_are_current():
    assert [page.name for page, text in pages().items() if page.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize(
    "conf", sorted((Path(__file__).parents[1] / "conf").glob("*.yaml")), ids=lambda path: path.name
)
def test_the_example_settings_are_valid(conf):
    assert load_settings(conf).source.path
