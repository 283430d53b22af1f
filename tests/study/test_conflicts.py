import re
from pathlib import Path

import pytest
import yaml

from rxcohort.errors import UserError
from rxcohort.settings import parse_settings

STUDY = {"target": "t", "comparator": "c", "outcomes": {"bleed": "bleed"}}


def parse(text):
    searches = {"both": {"drugs": ["T", "c"]}, "one": {"drugs": "t"}}
    settings = {"warehouse": "out/w", "source": {"layout": "tables", "path": "data"}, "subgroups": searches}
    return parse_settings(settings | {"studies": {"s": STUDY | yaml.safe_load(f"{{{text}}}")}}, Path()).studies["s"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("min_age: 50, max_age: 49", "min_age is above max_age"),
        ("first_index_date: 2015-01-02, last_index_date: 2015-01-01", "first_index_date is after last_index_date"),
        ("first_index_date: 2015-01-02, data_through: 2015-01-01", "first_index_date is after data_through"),
        ("drug_free_days: 366", "a fill in those days could go unseen"),
        ("require: {a: ulcer}, exclude: {b: [ulcer]}", "a is required and excluded"),
        ("negative_controls: {bleed: rash}", "bleed is an outcome and a negative control"),
        ("negative_controls: {other: bleed}", "bleed is an outcome and a negative control"),
        ("recurrent: {bled: 30}", "recurrent: bled is no outcome. Did you mean bleed"),
        ("outcomes: {}, risk_at_days: 30", "risk_at_days needs `outcomes`"),
        ("outcomes: {}, split_at_days: 30", "split_at_days needs `outcomes`"),
        ("outcomes: {}, effects_by: sex", "effects_by needs `outcomes`"),
        ("outcomes: {}, self_controlled: true", "self_controlled needs `outcomes`"),
        ("outcomes: {}, variants: {v: {lag_days: 1}}", "variants needs `outcomes`"),
        ("monotherapy: true, target: {all: [{codes: t}, {codes: u}]}", "monotherapy leaves nobody in the target arm"),
        ("drug_free_days: 90, comparator: {codes: c, first: true}", "`first` forbids in the comparator arm"),
        ("outcomes: {dead: {death: true}}, recurrent: {dead: 7}", "dead can happen only once"),
        ("outcomes: {new: {codes: rash, first: true}}, earlier_outcome_days: 365", "would keep old cases of new"),
        ("score_strata: 5", "score_strata is for `method: stratified`"),
        ("index_day_at_risk: true, lag_days: 1", "contradict each other"),
        ("censoring_weights: true, follow_up: intention_to_treat", "ends only as-treated follow-up"),
        ("risk_at_days: 30, recurrent: {bleed: 7}", "needs an outcome that is not recurrent"),
        ("lag_days: 30, risk_window_days: 30", "leaves no day of risk_window_days at risk"),
        ("risk_at_days: 30, lag_days: 30", "risk_at_days must lie after lag_days"),
        ("risk_at_days: 31, risk_window_days: 30", "risk_at_days must lie"),
        ("split_at_days: 30, lag_days: 30", "split_at_days must lie after lag_days"),
        ("split_at_days: 30, risk_window_days: 30", "split_at_days must lie"),
        ("effects_by: [sex, sex]", "an entry stands twice"),
        ("effects_by: sx", "sx is not sex, age, or a name under `covariates` or `subgroups`. Did you mean sex"),
        ("effects_by: one", "must list those of both arms"),
        ("effects_by: age, min_age: 65", "leaves nobody on one side"),
        ("effects_by: age, max_age: 64", "leaves nobody on one side"),
        ("variants: {v: {}}", "variants.v: it changes nothing"),
        ("variants: {v: }", "variants.v"),
        ("variants: {v: {data_through: 2015-01-01}}", "variants.v: data_through is the same for a study and all"),
        ("variants: {v: {claims_lag_days: 9}}", "variants.v: claims_lag_days is the same"),
        ("variants: {v: {outcomes: }}", "variants.v: it leaves no outcome to estimate"),
        ("variants: {v: {target: }}", "variants.v.target"),
        ("variants: {v: {grace_day: 9}}", "variants.v.grace_day: unknown setting; did you mean grace_days"),
        ("variants: {v: {grace_day: }}", "variants.v.grace_day: unknown setting"),
        ("variants: {v: {7: }}", "variants.v"),
        ("variants: {v: {effects_by: sex}}", "variants.v.effects_by"),
        ("index_day_at_risk: true, variants: {v: {lag_days: 9}}", "variants.v: index_day_at_risk and lag_days"),
        ("variants: {v: {score_strata: 5}}", "variants.v: score_strata is for"),
        ("variants: {v: {method: att, caliper: 0.1}}", "variants.v: caliper is for matching"),
        ("method: overlap, ratio: 2, variants: {v: {ratio: }}", "variants.v: ratio is for matching"),
        ("follow_up: intention_to_treat, variants: {v: {grace_days: 9}}", "variants.v: grace_days is for as-treated"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_reason(text, reason):
    with pytest.raises(UserError, match=f"(?i){re.escape(reason)}"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "min_age: 50, max_age: 50, drug_free_days: 365",
        "lag_days: 29, risk_window_days: 31, risk_at_days: [30, 31], split_at_days: 30",
        "effects_by: [sex, age, both, ulcer], covariates: {ulcer: ulcer}, min_age: 64, max_age: 65",
        "censoring_weights: true, variants: {v: {follow_up: intention_to_treat}}",
        "censoring_weights: true, variants: {v: {follow_up: intention_to_treat, censoring_weights: false}}",
        "method: stratified, score_strata: 5, variants: {v: {method: att}}",
        "risk_at_days: 30, variants: {v: {lag_days: 60}}",
    ],
)
def test_what_is_just_within_sense_is_accepted(text):
    assert parse(text)


def test_a_variant_s_setting_with_nothing_after_it_goes_back_to_its_default():
    study = parse("grace_days: 5, min_age: 18, lag_days: 3, variants: {v: {Grace_days: , min_age: }}")
    variant = study.variant("v")
    assert (variant.grace_days, variant.min_age, variant.lag_days) == (30, None, 3)
