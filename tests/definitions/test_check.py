"""What `check` says of malformed definitions."""

import json

import pytest

import rxcohort
from rxcohort.errors import UserError
from rxcohort.settings.definitions.wording import in_words

STUDY = {"target": "t", "comparator": "c"}
NEAR = {"codes": "t", "with": {"codes": "x", "window": [0, 30]}}


def check(definitions=None, **study):
    given = {"definitions": definitions, "studies": {"s": STUDY | study}}
    return rxcohort.open({"warehouse": "w", "source": {"path": "data"}, **given}).settings


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({}, "say what to look for"),
        ({"death": False}, "say what to look for"),
        ({"min_count": 2}, "say what to look for"),
        ({"codes": "x", "death": True}, "`codes` and `death` cannot stand together"),
        ({"any": []}, "at least 1 item"),
        ({"any": [{"codes": "x"}], "setting": "inpatient"}, "`setting` must stand beside `codes`"),
        ({"codes": "x", "days_apart": [30, 365]}, "needs a `min_count`"),
        ({"codes": "x", "min_count": 2, "days_apart": [365, 30]}, "first day is after the second"),
        ({"codes": "x", "min_count": 0}, "min_count: Input should be greater"),
        ({"codes": "x", "value": {"min": 9, "max": 8}}, "`min` is above `max`"),
        ({"codes": "x", "value": {}}, "give `min`, `max` or both"),
        ({"codes": "x", "value": 8}, "value: should be a group"),
        ({"codes": "x", "within_days": 9, "window": [-9, 0]}, "not both"),
        ({"codes": "x", "ongoing": True}, "`ongoing` needs"),
        ({"codes": "x", "setting": "home"}, "'inpatient', 'outpatient' or 'emergency'"),
        ({"codes": "x", "min_count": 3, "days_apart": 30, "within_days": 59}, "nobody can meet"),
        ({"any": [{"codes": "x", "within_days": 9}], "within_days": 30}, "keep one"),
        ({"not": "x", "within_days": 9}, "cannot stand beside `not`"),
        ({"defintion": "x"}, "did you mean definition"),
        ({"code": "x"}, "did you mean codes"),
        ([{"codes": "x"}, {"death": True}], "put it under `any` or `all`"),
        ({"definition": "it"}, "defined in terms of itself"),
        ({"any": ["x", {"definition": "ti"}]}, "there is no definition 'ti'"),
        ({"atlas": "none.json"}, "Cannot read"),
        ({"any": [{"not": "x"}, "y"], "min_count": 2}, "needs something that has a date"),
    ],
)
def test_a_malformed_definition_is_refused(definition, message):
    with pytest.raises(UserError, match=message):
        check({"it": definition})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"require": {"r": {"codes": "x", "window": [-9, 1]}}}, "require.r: its window ends after the index date"),
        ({"exclude": {"r": {"not": {"codes": "x", "window": [1, 9]}}}}, "ends after the index date"),
        ({"target": NEAR}, "target: it depends on what happens after the index date"),
        ({"comparator": {"definition": "near"}}, "comparator: it depends on what happens after"),
        ({"outcomes": {"o": {"not": "x"}}}, "outcomes.o needs something that has a date"),
        ({"outcomes": {"o": {"codes": "x", "within_days": 9}}}, "a window needs a day to count from"),
        (
            {"target": {"codes": "t", "min_cont": 2}},
            r"studies.s.target.min_cont: unknown setting; did you mean min_count\?",
        ),
        (
            {"target": {"codes": "t", "with": {"codes": "x", "gap_days": 60, "ongoing": True, "within_days": 0}}},
            "after",
        ),
        ({"censor": {"c": NEAR}}, "censor.c: it depends on later days"),
        ({"target": {"death": True}}, "death is no treatment"),
        ({"require": {"r": "near"}}, r"write \{definition: near\}"),
        ({"require": {"r": {"codes": "x", "min_age": 18}}}, r"write age: \{min"),
        ({"washout": 1}, "did you mean washout_days"),
        *(({name: 1}, f"{name}: unknown setting$") for name in ("include", "include_covariates", "max_ratio")),
    ],
)
def test_a_definition_that_does_not_suit_its_place_is_refused(study, message):
    with pytest.raises(UserError, match=message):
        check({"near": NEAR}, **study)


def test_a_study_cannot_test_the_size_of_an_era(tmp_path):
    entry = {"CriteriaList": [{"DrugEra": {"OccurrenceCount": {"Op": "gte", "Value": 2}}}]}
    (tmp_path / "it.json").write_text(json.dumps({"PrimaryCriteria": entry}))
    with pytest.raises(UserError, match=r"exclude\.it: the end, length and size of an OMOP era"):
        check(exclude={"it": {"atlas": tmp_path / "it.json"}})


def test_names_cannot_multiply_without_bound():
    doubling = {f"d{n}": {"any": [{"definition": f"d{n + 1}"}] * 5} for n in range(15)} | {"d15": "x"}
    with pytest.raises(UserError, match="over 10,000 parts"):
        check(doubling)


def test_a_study_holds_the_definitions_that_it_names():
    def dumped(code):
        return check({"it": code}, outcomes={"o": {"Definition": "it"}}).studies["s"].model_dump(exclude_defaults=True)

    assert dumped("x") == {"target": ["t"], "comparator": ["c"], "outcomes": {"o": {"definition": {"codes": ["x"]}}}}
    assert dumped("x") != dumped("y")


def test_a_definition_is_read_aloud():
    either = [{"codes": "E11*", "setting": "inpatient"}, {"codes": "E11*", "min_count": 2, "days_apart": [30, 365]}]
    assert in_words(check({"it": {"any": either, "within_days": 730}}).definitions["it"]) == (
        "(E11* in inpatient care; or E11* on 2 or more days (30 to 365 days apart)) within 730 days"
    )
