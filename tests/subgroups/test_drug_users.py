import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.worlds import sample
from rxcohort.errors import UserError
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.simulator import Scenario
from rxcohort.subgroups.drug_users import Reader, count_users, design_of
from rxcohort.subgroups.users import People


@pytest.fixture(scope="module")
def world():
    return sample(Scenario(), 0, 0, 2_000)


def read(world, embeddings=None, **settings):
    settings = SubgroupSettings(drugs="bupropion", **settings)
    design = design_of(settings, world.codes)
    counts = count_users(world.timelines, design).to_pandas()
    reader = Reader.of(settings, design, world.codes, embeddings, counts)
    return reader, People.from_arrow(reader.read(world.timelines))


def new_users(world):
    """In plain Python: (person, index day, last day followed, events, history) of each."""
    names = world.codes["code"].tolist()
    for person in world.timelines.to_pylist():
        events = [(day, names[code]) for day, code in zip(person["days"], person["codes"], strict=True)]
        index = min((day for day, code in events if code == "bupropion"), default=-1)
        for first, last in zip(person["spell_starts"], person["spell_ends"], strict=True):
            if first + 365 <= index <= last:
                history = [(index - day, code) for day, code in events if day <= index and code != "bupropion"]
                yield person, index, last, events, history


def test_features_come_from_the_history_and_outcomes_from_after_it(world):
    features = {"low": ["major_depression", "dysthymia"], "cough": {"codes": "cough", "within_days": 30}}
    reader, people = read(world, features=features, outcomes={"fit": "seizure"})
    expected = []
    for person, index, last, events, history in new_users(world):
        onset = min((day for day, code in events if code == "seizure"), default=np.inf)
        followed = [onset <= last, (min(onset, last) - index) / 365.25] if onset > index else [np.nan] * 2
        age = pd.Timestamp(index, unit="D").year - person["birth_year"]
        low = any(code in features["low"] for _, code in history)
        cough = any(code == "cough" and lag <= 30 for lag, code in history)
        expected.append([age, person["sex"] == "F", low, cough, *followed])
    assert reader.variables == (["age", "female", "low", "cough"], [], ["fit"])
    assert_allclose(people.values, expected)
    assert reader.attrition["people"].iloc[-1] == len(expected)


def test_automatic_features_are_the_commonest_codes_of_the_year_before(world):
    reader, people = read(world, commonest=8)
    recent = [{code for lag, code in history if lag <= 365} for *_, history in new_users(world)]
    counts = pd.Series([code for codes in recent for code in codes]).value_counts()
    assert people.values[:, 2:].sum(axis=0).tolist() == counts[reader.variables.features[2:]].tolist()
    assert counts[reader.variables.features[2:]].tolist() == counts.iloc[:8].tolist()


def test_vectors_leave_out_codes_that_do_not_lead_to_the_drug(world):
    vectors = {"bupropion": [1, 0], "cough": [0.6, 0.8], "office_visit": [-0.6, 0.8]}
    embeddings = world.codes.set_index("code").loc[[*vectors]].reset_index()
    embeddings = embeddings.assign(role=["new_drug", "indication", "indication"], vector=[*vectors.values()])
    coughs = [any(code == "cough" for _, code in history) for *_, history in new_users(world)]
    assert_allclose(read(world, embeddings)[1].vectors, np.outer(coughs, [0.6, 0.8]), atol=1e-6)
    with pytest.raises(UserError, match="none of them has a new-drug vector"):
        read(world, embeddings[1:])
