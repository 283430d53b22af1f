"""The parts of a refresh that need no JVM."""

from datetime import date

import pandas as pd
import pytest
from scipy.spatial.distance import cityblock

from rxcohort.claims.intake.totals import last_claim_day
from rxcohort.embedding.vocabulary import drift
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.study.looks import with_look


@pytest.mark.parametrize(
    ("people", "new_drugs", "is_due"),
    [([620, 410, 90], 0, False), ([600, 400, 150], 1, True), ([400, 600, 0], 0, True), ([1500, 1000, 0], 0, True)],
)
def test_a_run_is_due_when_the_use_of_codes_has_shifted_or_grown(people, new_drugs, is_due):
    codes = pd.DataFrame({"code_id": range(3), "kind": "drug", "people": people})
    found = drift(codes.head(2).assign(people=[600, 400]), codes, EmbeddingSettings()).iloc[0]
    now = codes["people"].where(codes["people"] > 100, 0)
    assert found["shift"] == pytest.approx(cityblock(now / now.sum(), [0.6, 0.4, 0]) / 2)
    assert (found["new_drugs"], found["run_is_due"]) == (new_drugs, is_due)


def test_a_mistyped_date_does_not_end_the_data():
    assert (
        last_claim_day(pd.DataFrame({"total": "day", "key": [9, 200, 10, 47_000], "count": [50_000, 3, 40, 900]})) == 10
    )


def test_a_look_is_new_only_if_the_source_and_the_estimates_changed():
    def estimates(events):
        counts = {
            f"{arm}_{count}": events for arm in ("target", "comparator") for count in ("people", "events", "days")
        }
        return pd.DataFrame(
            [{"method": "crude", "follow_up": "as_treated", "outcome": "bleed", "hazard_ratio": None, **counts}]
        )

    looks = pd.DataFrame(columns=["look"])
    for version, events, expected in [("a", 1, [1]), ("a", 2, [2]), ("b", 2, [2]), ("c", 3, [2, 3]), ("c", 4, [2, 4])]:
        looks = with_look(looks, estimates(events), date(2020, 1, 1), version)
        assert looks["target_events"].tolist() == expected
        assert looks["look"].tolist() == [1, 2][: len(expected)]
    assert with_look(looks, estimates(4).assign(hazard_ratio=1.1), date(2020, 1, 1), "d")["look"].tolist() == [1, 2, 3]
