import numpy as np
import pandas as pd
import pytest

from rxcohort.errors import UserError
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import METHODS, Method, Weighting
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.study import BALANCE, FOLLOW_UP, MEMBER_WEIGHTS, MEMBERS, PROFILES, SCORES
from tests.study.support import person, study


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    return [
        person((400, drug), (9, random.choice(["ulcer", "rash"])), (random.integers(390, 600), "bleed"), sex=sex)
        for drug in "tc" * 40
        for sex in "FM"
    ]


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        ({"grace_days": 90}, [MEMBERS, PROFILES, MEMBER_WEIGHTS]),
        ({"outcomes": {"rash": "rash"}}, [MEMBERS, PROFILES, MEMBER_WEIGHTS]),
        ({"method": "att"}, [MEMBERS, FOLLOW_UP, PROFILES, MEMBER_WEIGHTS]),
        ({"ratio": 2}, [MEMBERS, FOLLOW_UP, PROFILES]),
        ({"exclude": {"ulcer": "ulcer"}}, []),
    ],
)
def test_a_variant_equals_its_own_study_and_shares_what_it_does_not_change(people, change, shared):
    first, alone = study(*people), study(*people, **change)
    first.table(ESTIMATES)
    variant = first.variant(alone.study.settings)
    pd.testing.assert_frame_equal(variant.table(ESTIMATES), alone.table(ESTIMATES))
    assert [t for t in (MEMBERS, FOLLOW_UP, PROFILES, MEMBER_WEIGHTS) if variant.rows(t) is first.rows(t)] == shared


def test_without_embeddings_the_other_methods_give_what_they_give_with_them(people):
    without = study(*people, method="propensity", embeddings=None)
    expected = study(*people, method="propensity").table(ESTIMATES).query("not method.str.startswith('embedding')")
    pd.testing.assert_frame_equal(without.table(ESTIMATES), expected.reset_index(drop=True))
    assert without.table(SCORES).filter(like="embedding").isna().all(axis=None)
    with pytest.raises(UserError, match="embedding_caliper needs embeddings"):
        study(*people, embeddings=None).table(ESTIMATES)


def test_a_new_method_is_a_function_and_a_row(people, monkeypatch):
    def weigh_for_the_treated(block):
        return Weighting(np.arange(len(block.treated)), np.where(block.treated, 1, np.exp(block.logits)))

    columns = list(study(*people).table(SCORES))
    monkeypatch.setitem(METHODS, "odds", Method(weigh_for_the_treated))
    run = study(*people)
    assert run.table(ESTIMATES).query("method == 'odds'")["hazard_ratio"].notna().tolist() == [True, True]
    assert "odds" in set(run.table(BALANCE)["method"]) and list(run.table(SCORES)) == columns


def test_a_claims_lag_is_refused_and_not_ignored(people):
    with pytest.raises(UserError, match="claims_lag_days"):
        study(*people).variant(StudySettings(target="t", comparator="c", claims_lag_days=30))
