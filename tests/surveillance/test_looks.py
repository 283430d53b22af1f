"""Series of looks at hand-written deliveries, in memory."""

import pandas as pd
import pytest

from rxcohort.days import date_of
from rxcohort.errors import UserError
from rxcohort.settings.study import StudySettings
from rxcohort.study.surveillance.series import design_of
from rxcohort.tables.surveillance import SURVEILLANCE_MEMBERS, SURVEILLANCE_SERIES
from tests.study.support import person, study

USUAL = {"follow_up": "intention_to_treat", "method": "propensity", "surveillance": {"events": 100}}


def users(drug, count, *events, start=400):
    return [person((start, drug), *events)] * count


def bleeding(drug, days, start=400):
    return [person((start, drug), (day, "bleed")) for day in days]


class Deliveries:
    def __init__(self):
        self.last = None

    def look(self, people, day, version=None, **settings):
        present = study(*people, embeddings=None, data_through=date_of(day), **USUAL | settings)
        rows = present.look(date_of(day), self.last, str(hash(str(people))) if version is None else version)
        self.last = present
        return rows

    def state(self, table):
        return self.last.table(table)


#: Ten pairs. A target bleeds on day 10, when all are at risk, and a comparator on day 20.
FIRST = [*bleeding("t", [410]), *users("t", 9), *bleeding("c", [420]), *users("c", 9)]


@pytest.fixture
def series():
    deliveries = Deliveries()
    deliveries.first = deliveries.look(FIRST, 500)
    return deliveries


def counts(rows):
    return rows[["look", "events", "target_events"]].to_numpy().tolist()


def test_each_event_has_the_chance_of_its_risk_set(series):
    assert counts(series.first) == [[1, 2, 1]]
    assert series.first["expected_target_events"].item() == pytest.approx(10 / 20 + 9 / 19, abs=1e-4)
    assert series.first[["series", "status", "signal"]].to_numpy().tolist() == [["1", "continue", False]]


def test_earlier_people_keep_their_matches_and_new_ones_are_matched_among_themselves(series):
    before = series.state(SURVEILLANCE_MEMBERS)
    rows = series.look([*FIRST, *bleeding("t", [560], 550), *users("t", 2, start=550), *users("c", 6, start=550)], 600)
    after = series.state(SURVEILLANCE_MEMBERS)
    assert after["matched_set"][:20].equals(before["matched_set"])
    assert set(after["matched_set"][after["set_size"] > 1].iloc[20:]) == {20, 21, 22}
    assert rows["expected_target_events"].diff().iloc[-1] == pytest.approx(0.5)
    pd.testing.assert_frame_equal(rows[:1], series.first)


def test_newcomers_of_one_arm_wait_for_partners(series):
    waiting = [*FIRST, *bleeding("t", [560], 550)]
    series.look(waiting, 600)
    assert counts(series.look([*waiting, *users("c", 1, start=550)], 700))[1:] == [[2, 2, 1], [3, 3, 2]]


def test_a_late_claim_counts_once_and_no_correction_or_withdrawal_changes_that(series):
    late = [FIRST[0], *bleeding("t", [405]), *FIRST[2:]]
    series.look(late, 500)
    series.look([*bleeding("t", [450, 550]), *FIRST[2:]], 600)
    series.look(users("t", 10) + users("c", 10), 700)
    rows = series.look(late, 800)
    assert counts(rows) == [[1, 2, 1], *([look, 3, 2] for look in range(2, 6))]
    assert rows["alpha_spent"][1:].nunique() == 1


def test_whom_a_late_claim_takes_out_of_the_cohort_keeps_their_event_and_has_no_other(series):
    earlier_fill = person((100, "t"), (400, "t"), (410, "bleed"))
    other_arm = person((390, "c"), (400, "t"), (550, "bleed"))
    assert counts(series.look([earlier_fill, other_arm, *FIRST[2:]], 600))[1] == [2, 2, 1]


def test_the_same_data_add_no_look_even_if_other_code_finds_more_in_them(series):
    series.look(FIRST, 500, "copied again")
    rows = series.look([FIRST[0], *bleeding("t", [405]), *FIRST[2:]], 500, "copied again")
    pd.testing.assert_frame_equal(rows, series.first)


def test_a_recurrent_outcome_counts_each_persons_first_event():
    people = [person((400, "t"), (300, "bleed"), (410, "bleed"), (480, "bleed")), *FIRST[1:-1], *bleeding("c", [300])]
    assert counts(Deliveries().look(people, 500, recurrent={"bleed": 10})) == [[1, 2, 1]]


def test_events_before_or_after_the_time_at_risk_do_not_count():
    people = [*bleeding("t", [300, 400, 403, 410, 470]), *users("t", 5), *bleeding("c", [300, 400]), *users("c", 8)]
    rows = Deliveries().look(people, 500, follow_up="as_treated", lag_days=5)
    assert counts(rows) == [[1, 1, 1]]
    assert rows["expected_target_events"].item() == pytest.approx(7 / 15, abs=0.01)


def test_an_event_that_only_one_arm_could_have_had_is_uninformative():
    people = [*bleeding("t", [480]), *users("t", 9), *[person((400, "c"), spells=((0, 450),))] * 10]
    assert Deliveries().look(people, 500)[["events", "uninformative_events"]].to_numpy().tolist() == [[0, 1]]


HARMED = [*bleeding("t", range(401, 421)), *users("t", 30), *users("c", 40), *users("c", 10, (450, "rash"))]


def test_outcomes_share_alpha_and_each_stops_by_itself():
    series, settings = Deliveries(), {"outcomes": {name: name for name in ("rash", "bleed", "cough", "ulcer")}}
    settings["surveillance"] = {"events": {"bleed": 100, "rash": 10, "cough": 10}}
    series.look(HARMED, 500, **settings)
    rows = series.look(HARMED, 600, **settings)
    assert rows[["outcome", "look", "status"]].to_numpy().tolist() == [
        ["bleed", 1, "signal"],
        ["cough", 1, "continue"],
        ["cough", 2, "continue"],
        ["rash", 1, "ended"],
    ]
    assert rows["alpha"].tolist() == pytest.approx([0.05 / 3] * 4)


def test_ten_controls_calibrate_a_look_before_any_has_had_an_event():
    controls = {f"control {number}": "cough" for number in range(10)}
    plain, calibrated = (Deliveries().look(HARMED, 500, negative_controls=each).iloc[0] for each in ({}, controls))
    assert (plain["calibrated"], calibrated["calibrated"]) == (False, True)
    assert calibrated["critical_events"] > plain["critical_events"]


def test_a_failed_diagnostic_holds_the_test_until_it_passes(monkeypatch):
    series, plan = Deliveries(), {"events": 10}
    with monkeypatch.context() as patched:
        patched.setattr("rxcohort.study.diagnostics.MIN_EQUIPOISE", 2)
        series.look(HARMED, 500, surveillance=plan, unblind=True)
    rows = series.look(HARMED, 600, surveillance=plan)
    assert [*zip(rows["status"], rows["verdict"] == "fail", rows["alpha_spent"] > 0, strict=True)] == [
        ("continue", True, False),
        ("signal", False, True),
    ]


def test_another_design_starts_a_series_and_the_first_can_go_on(series, caplog):
    series.look(FIRST, 500, lag_days=15)
    assert "starts the series 2, since these settings have changed: lag_days." in caplog.text
    rows = series.look(FIRST, 600, labels={"target": "new"}, scan=True)
    assert [*zip(rows["series"], rows["look"], rows["events"], strict=True)] == [("1", 1, 2), ("1", 2, 2), ("2", 1, 1)]
    assert series.state(SURVEILLANCE_SERIES)["is_current"].tolist() == [True, False]
    assert series.state(SURVEILLANCE_MEMBERS)["series"].value_counts().tolist() == [20, 20]


def test_a_named_series_refuses_another_plan(series):
    series.look(FIRST, 500, surveillance={"events": 50, "series": "amended"})
    with pytest.raises(UserError, match="amended is bound to its settings, and these have changed: surveillance"):
        series.look(FIRST, 600, surveillance={"events": 60, "series": "amended"})


def test_the_order_of_outcomes_and_entries_is_no_part_of_a_design():
    series, outcomes = Deliveries(), {"bleed": ["bleed", "ulcer"], "rash": "rash"}
    series.look(FIRST, 500, outcomes=outcomes)
    rows = series.look(FIRST, 600, outcomes={"rash": "rash", "bleed": ["ulcer", "bleed"]})
    assert rows["events"].tolist() == [2, 2, 0, 0]
    usual = {"target": "t", "comparator": "c", "claims_lag_days": 0, "surveillance": {"events": 1}}
    tables = [StudySettings(**usual, outcomes={"o": {"table": f"{month}/o.csv"}}) for month in ("may", "june")]
    assert design_of(tables[0]) == design_of(tables[1])


def test_a_delivery_with_new_ids_is_refused(series):
    with pytest.raises(UserError, match="counted twice"):
        series.look([person((400, "aspirin"))] * 20 + FIRST, 600)


def test_a_study_that_weighs_is_matched_fully_and_compared_within_sets_of_one_make_up():
    series = Deliveries()
    rows = series.look([*bleeding("t", [410]), *users("t", 3), *users("c", 12)], 500, method="overlap")
    people = series.state(SURVEILLANCE_MEMBERS)
    assert (people["set_size"] > 1).all()
    assert rows["expected_target_events"].item() == pytest.approx(1 / people["set_size"][0])


@pytest.mark.parametrize(("given", "lag"), [({}, 90), ({"Claims_Lag_Days": 0}, 0), ({"data_through": "2020-01-01"}, 0)])
def test_a_plan_leaves_out_the_last_claims_unless_told_otherwise(given, lag):
    plan = {"target": "t", "comparator": "c", "outcomes": {"bleed": "bleed"}, "surveillance": {"events": 800}}
    assert StudySettings(**plan | given).claims_lag_days == lag


@pytest.mark.parametrize(
    "settings, problem",
    [
        ({"outcomes": {}}, "surveillance needs `outcomes`"),
        ({"surveillance": {"events": {"bled": 10}}}, "bled is no outcome. Did you mean bleed"),
        ({"follow_up": "as_treated", "censoring_weights": True}, "cannot use censoring_weights"),
    ],
)
def test_a_plan_that_cannot_be_kept_is_refused(settings, problem):
    with pytest.raises(ValueError, match=problem):
        study(**USUAL | settings)
