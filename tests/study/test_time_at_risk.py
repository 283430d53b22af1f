"""The rules of entry, treatment and outcomes, each against a day-by-day reading."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rxcohort.cohorts.design import resolve_design
from rxcohort.cohorts.follow_up import END_REASONS, first_onsets
from rxcohort.cohorts.new_users import ALL_TIME, enrol, tally
from rxcohort.cohorts.outcomes import resolve_outcomes
from rxcohort.cohorts.treatment import episodes, stop_days
from rxcohort.settings.study import StudySettings
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.study import ENROLMENT, FOLLOW_UP, PROPENSITY_MODEL
from tests.study.support import CODES, SCHEMA, C, T, batch, member_ids, members, person, study


def design_of(codes=CODES, **settings):
    return resolve_design(StudySettings(**{"target": "t", "comparator": "c"} | settings), codes)


def on(day):
    return date(1970, 1, 1) + timedelta(day)


def fills_of(drugs, last_day=40):
    """Supplies by (day, drug)."""
    return st.dictionaries(st.tuples(st.integers(0, last_day), st.sampled_from(drugs)), st.integers(1, 7), max_size=8)


def filling(fills, **traits):
    return person(*((day, drug, supply) for (day, drug), supply in fills.items()), **traits)


@given(
    st.lists(st.tuples(fills_of("tc"), st.integers(0, 12), st.integers(13, 40)), min_size=1, max_size=12),
    st.integers(1, 6),
    st.integers(0, 3),
    st.integers(0, 15),
    st.integers(15, 40),
    st.sampled_from(["censor", "exclude"]),
)
def test_a_finite_washout_enters_each_person_at_their_first_fill_that_qualifies(
    records, free, washout, first, last, later
):
    washout += free
    dates = {"first_index_date": on(first), "last_index_date": on(last)}
    design = design_of(drug_free_days=free, washout_days=washout, later_use_of_other_drug=later, **dates)
    timelines = batch(
        [filling(fills, spells=[(start, gap - 1), (gap + 1, 38)][: 1 + (gap < 38)]) for fills, start, gap in records]
    )

    expected, prevalent = {}, 0
    for number, (fills, start, gap) in enumerate(records):
        covered = {*range(start, gap), *range(gap + 1, 39)}
        supplied = {day + n for (day, _), supply in fills.items() for n in range(supply)}
        days = [d for d, _ in sorted(fills) if covered >= {*range(d - washout, d + 1)} and first <= d <= last]
        index = next((day for day in days if not supplied & {*range(day - free, day)}), None)
        drugs = {drug for day, drug in fills if day == (days[0] if days and index is None else index)}
        prevalent += index is None and len(drugs) == 1
        if index is not None and len(drugs) == 1:
            is_kept = later == "censor" or drugs == {drug for day, drug in fills if day >= index}
            expected |= {number: (index, drugs == {"t"})} if is_kept else {}

    found = enrol(timelines, design, ALL_TIME).to_pylist()
    assert {row["person_id"]: (row["index_day"], row["treated"]) for row in found} == expected
    failed = tally(timelines, design).groupby("failed")["people"].sum()
    assert failed.get("", 0) == len(expected)
    assert failed.get(f"No fill or supply of either drug in the {free} days before", 0) == prevalent


def test_a_finite_washout_has_its_own_row_and_follow_up_ignores_earlier_fills():
    again = person((10, "c"), *((day, "t", 90) for day in range(20, 30)), (500, "t"), (520, "t"))
    prevalent = person(*((day, "t") for day in range(300, 900, 100)))
    run = study(again, prevalent, C, drug_free_days=180, stockpiling=True)
    assert members(run)["index_day"].to_pylist() == [500, 400]
    dropped = run.table(ENROLMENT).query("dropped > 0")
    assert dropped["reason"].tolist() == ["No fill or supply of either drug in the 180 days before"]
    row = run.table(FOLLOW_UP).iloc[0]
    assert (row["as_treated_days"], END_REASONS[row["as_treated_end"]]) == (90, "stopped")


def test_a_finite_washout_precedes_the_first_of_several_fills_and_follows_a_stated_length():
    twice = {
        side: {"codes": drug, "min_count": 2, "days_apart": [1, 60]}
        for side, drug in [("target", "t"), ("comparator", "c")]
    }
    people = [person((earlier, "c"), (500, "t"), (530, "t")) for earlier in (370, 371, 510)]
    run = study(*people, person((400, "c"), (430, "c")), drug_free_days=100, **twice)
    assert member_ids(run) == [0, 3]
    depots = [person((earlier, "t"), (500, "t")) for earlier in (220, 221)]
    assert member_ids(study(*depots, C, drug_free_days=100, target={"codes": "t", "lasts_days": 180})) == [0, 2]


@pytest.mark.slow
def test_earlier_fills_of_the_study_drugs_are_adjusted_for():
    random, people = np.random.default_rng(0), []
    for drug in "tc" * 300:
        earlier = [(50, drug)] * (random.random() < 0.3)
        people.append(person(*earlier, (500, drug), (500 + int(random.integers(1, 200)), "bleed")))
    run = study(*people, embeddings=None, drug_free_days=180, method="overlap")
    terms = run.table(PROPENSITY_MODEL).set_index("covariate")["coefficient"]
    assert terms["drug local t, ever"] > 1 and terms["drug local c, ever"] < -1
    assert run.table(ESTIMATES).query("is_primary")["hazard_ratio"].between(0.5, 2).all()


PRODUCTS = {"a10": "a", "a20": "a", "b10": "b", "am": "am", "m10": "m", "c10": "c"}
NAMES = [*"abmc", *PRODUCTS]
PHARMACY = pd.DataFrame({"kind": ["drug"] * 4 + ["product"] * 6, "system": "local", "code": NAMES, "name": NAMES})
PHARMACY = PHARMACY.assign(code_id=PHARMACY.index, people=1)
PHARMACY["ingredients"] = [[NAMES.index(drug) for drug in PRODUCTS.get(name, "")] for name in NAMES]


def dispensed(records):
    """A fill is an event of its product and of each ingredient."""

    def row(number, fills):
        events = {
            (day, NAMES.index(code)): supply
            for (day, name), supply in fills.items()
            for code in (name, *PRODUCTS[name])
        }
        days, codes = ([key[n] for key in sorted(events)] for n in (0, 1))
        lists = {
            "days": days,
            "codes": codes,
            "supplies": [events[key] for key in sorted(events)],
            "care": [8] * len(days),
        }
        return person() | {"person_id": number, **lists}

    return pa.RecordBatch.from_pylist([row(*each) for each in enumerate(records)], SCHEMA)


@given(st.lists(fills_of([*PRODUCTS], last_day=2), min_size=1, max_size=12))
def test_monotherapy_is_one_ingredient_on_the_index_date(records):
    design = design_of(PHARMACY, target=["a", "b"], washout_days=0, monotherapy=True)
    expected, others = [], 0
    for number, fills in enumerate(records):
        index = min((day for day, name in fills if name != "m10"), default=None)
        drugs = {drug for day, name in fills if day == index and name != "m10" for drug in PRODUCTS[name]}
        expected += [number] * (len(drugs) == 1)
        others += len(drugs) > 1 and "c" not in drugs
    assert enrol(dispensed(records), design, ALL_TIME)["person_id"].to_pylist() == expected
    counts = tally(dispensed(records), design)
    assert counts["people"][counts["failed"].str.contains("single drug")].sum() == others


def naive_episodes(fills, drugs, stockpiling, gap, grace):
    """Each episode's days, with its grace."""
    stock, found, idle = Counter(), [], np.inf
    for day in range(150):
        new = Counter()
        for (filled, name), supply in fills.items():
            if filled == day and set(PRODUCTS[name]) & set(drugs):
                new[PRODUCTS[name]] = max(new[PRODUCTS[name]], supply)
        stock = stock + new if stockpiling else stock | new
        if stock:
            found += [set()] * (idle > gap)
            found[-1] |= {*range(min(found[-1], default=day), day + grace + 2)}
        idle = 0 if stock else idle + 1
        stock -= Counter(stock.keys())
    return found


@given(
    st.lists(fills_of([*PRODUCTS], last_day=25), min_size=1, max_size=8),
    st.booleans(),
    st.none() | st.integers(0, 5),
    st.integers(0, 5),
    st.booleans(),
)
@example([{(0, "a10"): 5, (0, "a20"): 7, (2, "a20"): 3, (3, "b10"): 4, (4, "am"): 2}], True, 0, 0, False)
def test_episodes_agree_with_counting_the_tablets(records, stockpiling, gap, grace, is_combination):
    target, parts = ({"all": ["a", "b"]}, ["a", "b"]) if is_combination else (["a", "b"], ["ab"])
    design = design_of(PHARMACY, target=target, washout_days=0, stockpiling=stockpiling, gap_days=gap, grace_days=grace)
    rules = stockpiling, grace if gap is None else gap, grace
    naive = [[naive_episodes(fills, part, *rules) for part in parts] for fills in records]

    found = episodes(design.arms[1], design.people(dispensed(records)), design.settings)
    days = [(who, day) for who, first, last in zip(*found[:3], strict=True) for day in range(first, last + 1)]
    treated = [set.intersection(*(set().union(*part) for part in own)) for own in naive]
    assert days == [(who, day) for who, own in enumerate(treated) for day in sorted(own)]

    cohort = enrol(dispensed(records), design, ALL_TIME)
    cohort = cohort.filter(cohort["treated"])
    stops = stop_days(design.arms[1], design.people(cohort), cohort["index_day"].to_numpy(), design.settings)
    assert stops.tolist() == [min(max(part[0]) for part in naive[who]) for who in cohort["person_id"].to_pylist()]


claims = st.sets(st.tuples(st.integers(390, 410), st.sampled_from(["bleed", "ulcer"])), max_size=10)


@given(st.lists(claims, min_size=1, max_size=8), st.none() | st.integers(0, 6), st.integers(1, 4), st.booleans())
def test_onsets_agree_with_a_day_by_day_reading(records, window, free, index_day_at_risk):
    confirmed = {"codes": "bleed", "with": {"codes": "ulcer", "window": [0, 3]}}
    design = design_of(
        outcomes={"first": "bleed", "confirmed": confirmed, "each": "bleed", "each confirmed": confirmed},
        recurrent={"each": free, "each confirmed": free},
        earlier_outcome_days=window,
        index_day_at_risk=index_day_at_risk,
    )
    first_at_risk, expected = 400 if index_day_at_risk else 401, []
    for own in records:
        bleeds = [day for day in range(390, 411) if (day, "bleed") in own]
        proofs = {day: [n for n in range(day, day + 4) if (n, "ulcer") in own] for day in bleeds}
        known = [day for day in bleeds if any(day >= first_at_risk or proof < first_at_risk for proof in proofs[day])]
        onsets = [[day for day in days if window is None or day >= 400 - window][:1] for days in (bleeds, known)]
        for days in bleeds, [day for day in bleeds if proofs[day]]:
            onsets.append([day for day in days if day >= first_at_risk and not {*days} & {*range(day - free, day)}])
        expected.append([(outcome, day - 400) for outcome, days in enumerate(onsets) for day in days])

    cohort = enrol(batch([person((400, "t"), *own) for own in records]), design, ALL_TIME)
    found = first_onsets(cohort, design, resolve_outcomes(design.settings, CODES))
    pairs = zip(found["outcomes"].to_pylist(), found["onsets"].to_pylist(), strict=True)
    assert [[*zip(*pair, strict=True)] for pair in pairs] == expected
    for own, pauses in zip(records, found["pauses"].to_pylist(), strict=True):
        spans = [range(401 + onset, 401 + last) for outcome, onset, last in np.reshape(pauses, (-1, 3)) if outcome == 2]
        barred = {day + lag for day, code in own if code == "bleed" for lag in range(1, free + 1)}
        paused = [day for span in spans for day in span if day >= first_at_risk]
        assert paused == sorted(day for day in barred if day >= first_at_risk)


def test_the_window_for_earlier_outcomes_binds_a_scan_too(monkeypatch):
    monkeypatch.setattr(
        "rxcohort.cohorts.outcomes.diagnosis_groups", lambda codes: codes["code"].where(codes["code"] == "rash")
    )
    run = study(person((100, "rash"), (400, "t"), (420, "rash")), T, C, scan=True, earlier_outcome_days=299)
    assert run.table(FOLLOW_UP)["onsets"][0].tolist() == [20]
