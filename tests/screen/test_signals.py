"""A small world in which each trap has an outcome of its own, screened without a JVM."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

from benchmarks.kernel_embedding import embed_for_studies
from benchmarks.worlds import timelines_of
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.errors import UserError
from rxcohort.screen import comparison, planning, within_person
from rxcohort.screen.in_memory import screen_in_memory
from rxcohort.screen.outcomes import outcome_groups
from rxcohort.screen.pipeline import prepare
from rxcohort.settings.screen import ScreenSettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.study.store import MemoryStore
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.screen import SCREEN, SCREEN_COMPARISONS, SCREEN_DRUGS, SCREEN_ESTIMATES

PEOPLE, DAYS, COURSE = 8000, 1500, 240
#: Three alternatives, the companion of the first, a drug of another kind, and one that few take.
VECTORS = {"a": [1, 0], "b": [1, 0.2], "c": [1, 0.3], "partner": [1, 0.1], "lone": [-1, 1], "rare": [1, 0.05]}


@pytest.fixture(scope="module")
def world():
    random, everybody = np.random.default_rng(0), np.arange(PEOPLE)
    drug, start = random.choice(["a", "b", "c", "lone"], PEOPLE), random.integers(600, 1100, PEOPLE)
    on = {name: drug == name for name in VECTORS}
    parts = []

    def add(who, days, code, kind="diagnosis"):
        who = np.flatnonzero(who) if who.dtype == bool else who
        parts.append(pd.DataFrame({"person": who, "day": days, "kind": kind, "code": code, "days_supply": COURSE - 30}))

    def outcome(name, always=1.0, treated=1.0):
        """Rates relative to 4% a year: at all times, and further while on the drug."""
        rate, extra = always * np.full(PEOPLE, 0.04 / 365), treated * np.ones(PEOPLE)
        who, days = (
            everybody.repeat(counts := random.poisson(rate * DAYS * 4)),
            random.integers(DAYS, size=counts.sum()),
        )
        is_treated = (days > start[who]) & (days <= start[who] + COURSE)
        is_kept = random.random(len(who)) < np.where(is_treated, extra[who], 1) / 4
        add(who[is_kept], days[is_kept], name)

    def around_the_start(name, shares, first, last):
        outcome(name)
        who = np.flatnonzero(random.random(PEOPLE) < shares)
        add(who, start[who] + random.integers(first, last, len(who)), name)

    add(everybody, start, drug, "drug")
    adds = on["a"] & (random.random(PEOPLE) < 0.6)
    add(adds, start[adds] + 20, "partner", "drug")
    add(everybody[:30], 1400, "rare", "drug")
    add(everybody, start - 100, np.where(on["lone"], "gout", "asthma"))
    for number in range(45):
        outcome(f"null{number}")
    outcome("harm", treated=np.where(on["a"], 3.5, 1))
    outcome("lone_harm", treated=np.where(on["lone"], 3.5, 1))
    outcome("prevented", always=3, treated=np.where(on["b"], 0.1, 1))
    outcome("channelled", always=np.where(on["a"], 3.5, 1))
    outcome("of_partner", always=2, treated=np.where(adds, 4, 1))
    around_the_start("late_reason", 0.3 * on["a"], -40, 100)
    around_the_start("first_signs", 0.2 * on["a"], 5, 50)
    persons = pd.DataFrame({"birth_year": random.integers(1910, 1940, PEOPLE), "sex": "F"})
    timelines, codes = timelines_of(persons, pd.DataFrame({"start": 0, "end": DAYS}, everybody), pd.concat(parts))
    drugs = codes.query("kind == 'drug'").assign(role="new_drug")
    drugs["vector"] = [np.float32(VECTORS[code]) for code in drugs["code"]]
    return timelines, codes, pd.concat([embed_for_studies(timelines, codes)[0], drugs], ignore_index=True)


def screen(world, **settings):
    timelines, codes, embeddings = world
    return screen_in_memory(timelines, codes, {EMBEDDINGS: embeddings}, ScreenSettings(**settings))


def parts(timelines, codes, embeddings, **settings):
    store = MemoryStore({TIMELINES: LocalRows(timelines), EMBEDDINGS: embeddings})
    prepared = prepare(ScreenSettings(**settings), codes, 0, store)
    return prepared.run(store.rows(TIMELINES), [*prepared.plan.tasks()]).collect().to_pandas()


@pytest.fixture(scope="module")
def store(world):
    return screen(world, drugs=["a", "c", "lone", "rare"])


def test_only_the_harm_is_a_signal_and_each_trap_keeps_its_row_with_a_label(store):
    found = store.collect(SCREEN).set_index(["drug", "outcome"])
    assert found.index[found["signal"]].tolist() == [("a", "harm")] and found["rank"]["a", "harm"] == 1
    harm = found.loc["a", "harm"]
    assert harm["ci_low"] < 3.5 < harm["ci_high"] and 2 < harm["self_controlled_ratio"] < 4
    labels = {"late_reason": "reason_for_the_drug", "first_signs": "early_symptom", "channelled": "cohort_only"}
    labels["of_partner"] = "companion"
    assert found.loc["a"]["label"][[*labels]].to_dict() == labels
    assert found["label"]["c", "prevented"] in ("comparator_effect", "cohort_only")
    alone = found.loc["lone", "lone_harm"]
    assert (alone["label"], alone["rank"], alone["q"]) == ("no_comparator", 2, 1) and np.isnan(alone["hazard_ratio"])


def test_every_drug_and_candidate_that_is_not_used_has_its_reason(store):
    tried = store.collect(SCREEN_COMPARISONS).query("drug == 'a'").set_index("comparator")["reason"]
    assert tried.index.tolist() == ["partner", "b", "c", "lone"] and tried[["b", "c"]].isna().all()
    assert "taken together" in tried["partner"] and "gout" in tried["lone"]
    drugs = store.collect(SCREEN_DRUGS).set_index("drug")
    assert drugs["comparators"][["a", "lone"]].tolist() == [2, 0] and pd.isna(drugs["reason"]["a"])
    assert "no sound comparator" in drugs["reason"]["lone"] and "fewer than 200 starts" in drugs["reason"]["rare"]


def test_a_comparison_equals_its_study(world, store):
    rows = store.collect(SCREEN_ESTIMATES).query("drug == 'a' and comparator == 'c'").set_index("outcome")
    settings = ScreenSettings().study("a", "c", outcomes={name: [name] for name in rows.index})
    study = InMemoryStudy(*world[:2], settings, world[2]).table(ESTIMATES).query("is_primary").set_index("outcome")
    columns = ["target_people", "comparator_events", "hazard_ratio", "ci_low", "ci_high"]
    assert len(rows) > 15
    np.testing.assert_allclose(rows[columns].astype(float), study.loc[rows.index, columns].astype(float), rtol=1e-9)


def test_the_self_controlled_ratio_maximises_a_likelihood_written_out_by_person(world, monkeypatch):
    timelines, codes, _ = world
    ids, cases = codes.set_index("code")["code_id"], []
    for person in timelines.select(["codes", "days"]).to_pylist():
        first = dict(reversed([*zip(person["codes"], person["days"], strict=True)]))
        if ids["a"] in first and (day := first.get(ids["harm"], 0)) >= 365:
            lag = day - first[ids["a"]]
            cases += [lag > 0] if 0 < lag <= COURSE else [False] if lag < -60 or lag > COURSE + 30 else []
    odds = COURSE / (DAYS - 364 - 61 - COURSE - 30)
    best = minimize_scalar(lambda b: len(cases) * np.log1p(odds * np.exp(b)) - sum(cases) * b + b**2 / 18).x
    monkeypatch.setattr(within_person, "_TRENDS", 1e-9)
    found = parts(timelines, codes.assign(last_day=DAYS), world[2], drugs="a", comparators="rare")
    assert np.isclose(found["log_ratio"], best, atol=1e-5).sum() == 1


def own_ratios(kind):
    """Of a drug without effects that people take until their coverage ends, for an outcome that rises or kills."""
    random, everybody = np.random.default_rng(1), np.arange(60_000)
    start, end = random.integers(900, 1500, len(everybody)), np.full(len(everybody), 2500)
    days = 2500 + np.log(random.random(6000)) * 365 / 0.25 if kind == "rises" else random.uniform(0, 2500, 6000)
    cases, days = everybody[:6000][days > 0], days[days > 0].astype(int)
    end[cases] = np.where((kind == "kills") & (random.random(len(cases)) < 0.7), days + 5, 2500)
    users = everybody[start <= end]
    fills = pd.DataFrame({"person": users, "day": start[users], "kind": "drug", "code": "a", "days_supply": 365})
    events = [fills.assign(day=fills["day"] + lag) for lag in (0, 365, 730, 1095, 1460)]
    events = pd.concat(
        [*events, pd.DataFrame({"person": cases, "day": days, "kind": "diagnosis", "code": kind, "days_supply": 0})]
    )
    persons, coverage = (
        pd.DataFrame({"birth_year": 1920, "sex": "F"}, everybody),
        pd.DataFrame({"start": 0, "end": end}),
    )
    timelines, codes = timelines_of(persons, coverage, events[events["day"] <= end[events["person"]]])
    vectors = codes.query("kind == 'drug'").assign(role="new_drug", vector=[np.float32([1, 0])])
    return parts(timelines, codes, vectors).iloc[0]


@pytest.mark.parametrize("kind", ["rises", "kills"])
def test_neither_a_trend_nor_death_raises_the_self_controlled_ratio(kind):
    found = own_ratios(kind)
    assert found["log_ratio"] < 0.45 and found["log_ratio"] < 3 * found["standard_error"]


def test_all_drugs_includes_those_that_act_locally():
    codes = pd.DataFrame(
        {"name": ["latanoprost", "metformin"], "route": ["ophthalmic", "oral"], "acts_locally": [True, False]}
    )
    codes = codes.assign(kind="drug", code=codes["name"], system="local", code_id=[0, 1], people=500)
    assert planning._drug_ids("screen.drugs", ["*"], codes).tolist() == [0, 1]


def test_a_smaller_screen_has_the_same_estimates_however_its_tasks_are_cut(world, store, monkeypatch):
    monkeypatch.setattr(planning, "MOST_EVENTS", 0.62 * len(world[0]["days"].flatten()))  # Room for two drugs of four.
    small = screen(world, drugs="a", comparators=["b", "c"], outcomes=["harm", "null1"]).collect(SCREEN)
    whole = store.collect(SCREEN).merge(small[["drug", "outcome"]])
    assert small["outcome"].tolist() == ["harm", "null1"]
    np.testing.assert_allclose(small[["hazard_ratio", "p"]], whole[["hazard_ratio", "p"]])


def test_a_large_drug_is_sampled(world):
    found = screen(world, drugs="a", comparators="b", most_starts=1000)
    assert 800 < found.collect(SCREEN_COMPARISONS)["target_people"].item() < 1100


def test_a_comparison_that_breaks_costs_no_other_and_its_text_is_not_kept(world, monkeypatch):
    estimate = comparison.estimate

    def break_for_b(study, *others):
        if study.settings.comparator == ["drug:local:b"]:
            raise FloatingPointError("person 17")
        return estimate(study, *others)

    monkeypatch.setattr(comparison, "estimate", break_for_b)
    found = screen(world, drugs="a", comparators=["b", "c"])
    assert found.collect(SCREEN_COMPARISONS)["reason"].fillna("").tolist() == [
        "It failed with a FloatingPointError.",
        "",
    ]
    assert found.collect(SCREEN).loc[0, ["outcome", "comparator"]].tolist() == ["harm", "c"]


def test_a_drug_whose_self_controlled_part_breaks_says_so_and_keeps_its_comparisons(world, monkeypatch):
    monkeypatch.setattr(within_person.Cases, "of", None)
    found = screen(world, drugs="a", comparators="b")
    assert "no self-controlled estimates" in found.collect(SCREEN_DRUGS).set_index("drug")["reason"]["a"]
    rows = found.collect(SCREEN).set_index("outcome")
    assert rows["hazard_ratio"]["harm"] > 2 and not rows["signal"].any()


def test_a_screen_with_nothing_to_screen_says_why(world):
    with pytest.raises(UserError, match="200 starts"):
        screen(world, drugs="rare")


def test_across_the_change_of_icd_only_groups_that_span_it_are_outcomes():
    codes = pd.DataFrame({"code": ["4280", "4281", "I509", "I501"], "system": ["icd9"] * 2 + ["icd10"] * 2})
    codes = codes.assign(code_id=range(4), kind="diagnosis", name=codes["code"], people=100, group="icd10:I50")
    above = [(0, "icd9:428"), (1, "icd9:428"), *((code_id, "icd10:I50") for code_id in range(4))]
    hierarchy = pd.DataFrame(above, columns=["code_id", "ancestor"]).assign(level="category", name=None)
    assert outcome_groups(codes, hierarchy, None).query("is_ranked or calibrates")["outcome"].tolist() == ["icd10:I50"]
    recent = codes[2:].assign(code_id=[0, 1], group=None)
    assert outcome_groups(recent, hierarchy[2:4], None)["outcome"].tolist() == ["I501", "I509", "icd10:I50"]


def test_a_drug_whose_only_candidate_is_too_rare_is_screened_on_its_own_users(world):
    found = screen(world, drugs="lone", comparators="rare")
    assert found.collect(SCREEN_DRUGS)["reason"].tolist() == ["No other drug has enough starts."]
    assert found.collect(SCREEN).loc[0, ["outcome", "label"]].tolist() == ["lone_harm", "no_comparator"]
