"""Scoring a screen against known pairs, and injecting harms into it."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.worlds import timelines_of
from rxcohort.claims import icd
from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.intake.references import read_reference
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.definitions.events import NEVER
from rxcohort.embedding.vectors import vector_rows
from rxcohort.errors import UserError
from rxcohort.screen import injection
from rxcohort.screen.added_events import Courses
from rxcohort.screen.in_memory import screen_in_memory
from rxcohort.screen.injection import InjectedScreen, choose_pairs, inject
from rxcohort.screen.known import COLUMNS, score_known
from rxcohort.screen.outcomes import outcome_groups
from rxcohort.settings import Settings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stages.plan import plan, usual_stages
from rxcohort.study.store import MemoryStore
from rxcohort.tables.claims import HIERARCHY, TIMELINES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION, NEW_DRUG
from rxcohort.tables.screen import SCREEN, SCREEN_DRUGS, SCREEN_OUTCOMES
from rxcohort.tables.screen_checks import SCREEN_INJECTED, SCREEN_INJECTED_SUMMARY, SCREEN_KNOWN, SCREEN_KNOWN_SUMMARY

DIAGNOSES = ["icd10:I501", "icd10:I509", "icd10:I210", "icd10:K922", "icd10:V100XXA", "icd9:V100", "icd9:3849"]
RESULTS = [  # In the order of rank: the drug, the outcome and the hazard ratio. The first two are signals.
    ("aspirin", "K922", 3),
    ("aspirin", "I501", 3),
    ("warfarin", "I210", 1.6),
    ("warfarin", "K922", 1.4),
    ("aspirin", "icd10:I50", 1),
    ("aspirin", "I509", 0.9),
    ("digoxin", "I210", None),
]


def scored(*rows):
    pairs = [each.split(":") for each in DIAGNOSES] + [["local", d] for d in ("aspirin", "warfarin", "digoxin", "zinc")]
    codes = pd.DataFrame(pairs, columns=["system", "code"]).rename_axis("code_id").reset_index()
    codes = codes.assign(kind=np.where(codes["system"] == "local", "drug", "diagnosis"), name=codes["code"])
    codes = codes.assign(people=[100, 300, 100, 100, 1, 1, 1, *[500] * 4])
    above = [(n, *each) for n, code in enumerate(DIAGNOSES[:4]) for each in icd.ancestors(*code.split(":"))]
    store, drugs = MemoryStore(), ["aspirin", "warfarin", "digoxin"]
    results = pd.DataFrame(RESULTS, columns=["drug", "outcome", "hazard_ratio"]).eval("ci_low = hazard_ratio / 1.5")
    results = results.assign(ci_high=results["hazard_ratio"] * 1.5, rank=results.index + 1, label="")
    store.tables = {
        SCREEN.name: LocalRows(pa.Table.from_pandas(results.assign(signal=results["rank"] <= 2))),
        SCREEN_OUTCOMES.name: outcome_groups(codes, pd.DataFrame(above, columns=HIERARCHY.names), None),
        SCREEN_DRUGS.name: pd.DataFrame(
            {"drug": drugs, "entry": [f"drug:local:{d}" for d in drugs], "reason": [None, None, "No comparator."]}
        ),
    }
    score_known(pd.DataFrame(rows, columns=COLUMNS, dtype=object), codes, store)
    return store.collect(SCREEN_KNOWN), store.collect(SCREEN_KNOWN_SUMMARY).set_index("pairs")


def test_untested_harms_are_missed_and_every_row_is_accounted_for():
    pairs, summary = scored(
        ("Aspirin", "K92.2", "YES"),
        ("warfarin", "k922", "1"),
        ("warfarin", "I21.0", "false"),
        ("aspirin", "I50", "No"),
        ("digoxin", "I21.0", "y"),
        ("unobtainium", "I21.0", "yes"),
        ("zinc", "I21.0", "no"),
        ("aspirin", "I21.0", "no"),
        ("aspirin", "hiccups", "no"),
        ("ASPIRIN", "K922", "true"),
        ("aspirin", "I50.9", "yes"),
        ("aspirin", "I509", "no"),
        ("aspirin", "I50.1", "maybe"),
        (None, None, None),
    )
    begins = ["No comp", "Unknown drug", "screen.drugs", "It has too few", "Unknown outcome", "An earlier row"]
    begins += ["Another row"] * 2 + ["It needs"] * 2
    assert pairs["row"].tolist() == [*range(1, 15)] and pairs["reason"][:4].isna().all()
    assert [reason[: len(start)] for reason, start in zip(pairs["reason"][4:], begins, strict=True)] == begins
    assert pairs["rank"][:5].tolist() == [1, 4, 3, 5, 7]
    assert summary.loc["tested"].tolist() == pytest.approx([2, 2, 1 / 2, 0, 3 / 4, (1 + 2 / 3) / 2, 1 / 2])
    precision = (1 + 2 / 3 + 3 / 5 + 4 / 9) / 4
    assert summary.loc["all"].tolist() == pytest.approx([4, 5, 1 / 4, 0, (5 + 4 + 3 + 1.5) / 20, precision, 1 / 2])


@pytest.mark.parametrize("harm", ["yes", "no"])
@pytest.mark.parametrize("outcome", ["I50", "icd10:I50", "HEART FAILURE", "I50*", "I50.1, I50.9", "I50; I51.4"])
def test_an_outcome_is_scored_by_the_row_that_is_most_like_it_and_not_by_its_best(outcome, harm):
    pairs, _ = scored(("aspirin", outcome, harm))
    assert pairs.loc[0, ["outcome", "overlap", "rank", "signal"]].tolist() == ["icd10:I50", 1, 5, False]


def test_cells_that_are_no_single_drug_or_outcome():
    cells = ("aspirin; warfarin", "I50; K92.2"), ("aspirin", "V10"), ("aspirin", "38.49"), ("aspirin", "I50*; !I50.9")
    pairs, _ = scored(*((*each, "no") for each in cells))
    assert pairs["row"].tolist() == [1, 1, 2, 3, 4] and pairs["drug"][:2].tolist() == ["aspirin", "warfarin"]
    assert pairs["overlap"][0] == 0.8 and pairs["outcome"][2:].tolist()[-1] == "I501"
    assert pairs["reason"][2:4].str.startswith("Unknown outcome").all()
    with pytest.raises(UserError, match="no row with a drug"):
        scored(("aspirin", "I50", "perhaps"))


def test_the_list_is_read_as_users_save_it_and_a_broken_row_is_kept(tmp_path):
    text = "Our controls\n\nHarm;DRUG;Outcome;note\nYes;aspirin;K92.2;\n;;;\n0;warfarin;I21.0;a;b\n0; aspirin ;I50;\n"
    (tmp_path / "known.csv").write_text(text, "utf-8-sig")
    book = openpyxl.Workbook()
    for row in ["Ours"], ["Drug", "Outcome", "Harm"], ["aspirin", "K92.2", True], [], ["aspirin", "I50", False]:
        book.active.append(row)
    book.save(tmp_path / "known.xlsx")
    for name, ranks in ("known.csv", [1, 0, 5]), ("known.xlsx", [1, 5]):
        listed = read_reference(None, [named_file(str(tmp_path / name))], COLUMNS, keep_broken=True)
        pairs, _ = scored(*listed.to_numpy())
        assert pairs["rank"].fillna(0).tolist() == ranks and pairs["harm"].dropna().tolist() == [True, False]


def test_the_checks_are_a_stage_that_the_screen_does_not_depend_on():
    def steps(**screen):
        given = {"warehouse": "w", "source": {"layout": "tables", "path": "."}, "screen": screen}
        return {step.name: step for step in plan(Settings.model_validate(given))}

    plain, checked = steps(), steps(known="known.csv", inject=2)
    assert checked["screen"].settings == plain["screen"].settings
    assert usual_stages([*checked.values()]) - usual_stages([*plain.values()]) == {"screen-checks"}


def test_added_events_multiply_the_rate_in_each_period_and_at_each_level_of_risk():
    random, people = np.random.default_rng(0), 100_000
    traits, days = random.normal(size=(people, 2)), random.integers(0, 500, people)
    hazards = 3e-4 * np.exp(0.7 * traits[:, 0])
    waits = random.exponential(1 / hazards)  # The rate is three times as high in the first 30 days.
    real = 1000 + np.ceil(np.where(waits < 90, waits / 3, waits - 60)).astype(int)
    real[:5000] = 900
    courses = Courses(np.arange(people), np.full(people, 1000), days, traits)
    added = courses.added_days(real, random.random(people), np.array([1, 1.5, 4]))
    is_added = added != NEVER
    assert not is_added[0].any() and not is_added[:, :5000].any()
    assert ((added > 1000) & (added <= np.minimum(real, 1000 + days)))[is_added].all()

    def rate(first_days, who, first, last):
        onsets, ends = first_days[who] - 1000, np.minimum(days[who], last)
        return ((onsets > first) & (onsets <= ends)).sum() / (np.minimum(onsets, ends) - first).clip(0).sum()

    for who in np.abs(traits[:, 0] + 0.5) < 0.5, np.abs(traits[:, 0] - 1) < 0.5:
        for period in (0, 30), (30, 500):
            ratios = [rate(np.minimum(real, each), who, *period) / rate(real, who, *period) for each in added]
            assert ratios == pytest.approx([1, 1.5, 4], rel=0.1)


def test_pairs_are_chosen_without_regard_to_their_ratio_or_to_the_order_of_rows(monkeypatch):
    monkeypatch.setattr(injection, "MOST_DRUGS", 2)
    monkeypatch.setattr(injection, "OUTCOMES_A_DRUG", 3)
    groups = pd.DataFrame({"outcome": [*"abcdefgh"], "outcome_name": "", "calibrates": [False, True] * 4})
    rows = pd.DataFrame({"drug": [*"wxyz"]}).merge(groups, how="cross").assign(hazard_ratio=1.0, target_events=15)
    rows = rows.assign(comparator_events=np.where(rows["outcome"] == "b", 4, 5))

    def chosen(rows, known=None, seed=0):
        batches = LocalRows(pa.Table.from_pandas(rows))
        return [*choose_pairs(batches, groups, known, seed)[["drug", "outcome"]].sum(axis=1)]

    first = chosen(rows)
    assert len(first) == 6 and {pair[1] for pair in first} == {*"dfh"}
    assert chosen(rows[::-1].assign(hazard_ratio=np.arange(32.0))) == first
    assert any(chosen(rows, seed=seed) != first for seed in (1, 2, 3))
    known = pd.DataFrame({"drug": [*"wxy"], "outcome": [*"abc"], "harm": [False, False, True], "is_scored": True})
    assert chosen(rows, known) == ["wa"]
    assert first[0] not in chosen(rows, known[2:].assign(drug=first[0][0], outcome=first[0][1]))


@pytest.fixture(scope="module")
def world():
    """Two drugs that are given at random, on days 700 and 1,100, and 24 diagnoses that they do not affect."""
    random, count = np.random.default_rng(1), 8_000
    persons = pd.DataFrame({"birth_year": random.integers(1900, 1950, count), "sex": random.choice([*"FM"], count)})
    drugs = pd.DataFrame({"person": persons.index, "code": random.choice(["alpha", "beta"], count), "kind": "drug"})
    fills = [drugs.assign(day=day) for day in (700, 1100)]
    sick = np.repeat(persons.index, random.poisson(np.where(persons["birth_year"] < 1925, 4, 2)))
    names = [f"ailment {letter}" for letter in "abcdefghijklmnopqrstuvwx"]
    claims = {"person": sick, "day": random.integers(0, 1400, len(sick)), "code": random.choice(names, len(sick))}
    events = pd.concat([*fills, pd.DataFrame(claims).assign(kind="diagnosis")]).assign(days_supply=180)
    timelines, codes = timelines_of(persons, pd.DataFrame({"start": 0, "end": 1400}, persons.index), events)
    ids = codes["code_id"].to_numpy()
    roles = (INDICATION, ids), (NEW_DRUG, ids[codes["kind"] == "drug"])
    vectors = pd.concat([vector_rows(role, own, random.normal(size=(len(own), 12))) for role, own in roles])
    settings = ScreenSettings(inject=[1.5, 4])
    known = {EMBEDDINGS: vectors.merge(codes[["code_id", "kind", "system", "code", "name", "people"]])}
    return settings, codes, screen_in_memory(timelines, codes, known, settings)


@pytest.mark.slow
def test_injected_harms_are_found_and_reach_neither_the_real_tables_nor_other_pairs(world):
    settings, codes, store = world
    before = dict(store.tables)
    inject(settings, codes, 0, store)
    assert all(store.tables[name] is rows for name, rows in before.items())
    assert store.tables.keys() - before.keys() == {SCREEN_INJECTED.name, SCREEN_INJECTED_SUMMARY.name}
    columns = ["target_events", "hazard_ratio", "ci_low", "ci_high", "signal", "label"]
    untouched = store.collect(SCREEN_INJECTED).query("injected_ratio == 1").reset_index()
    real = untouched[["drug", "outcome"]].merge(store.collect(SCREEN))
    pd.testing.assert_frame_equal(untouched[columns], real[columns], check_dtype=False)
    summary = store.collect(SCREEN_INJECTED_SUMMARY)
    assert summary["pairs"].tolist() == [40] * 3 and summary["signalled"][0] == 0 and summary["signalled"][2] > 0.9
    assert summary["bias"].abs().max() < 0.08 and summary["coverage"].min() >= 0.85


@pytest.mark.slow
def test_a_direct_count_in_the_timelines_gives_the_injected_ratio(world):
    settings, codes, store = world
    pairs = store.collect(SCREEN).query("drug == 'alpha'")[["drug", "outcome"]]
    screen, people = InjectedScreen.of(pairs, settings, codes, 0, store), store.rows(TIMELINES).collect()

    def events_of(batch):
        rows = screen.with_harms(batch, screen.copies["drug_id"][0]).select(["person_id", "days", "codes"]).to_pandas()
        rows = rows.explode(["days", "codes"]).astype(int)
        return rows.sort_values("person_id", kind="stable", ignore_index=True)

    events = events_of(people)
    assert events.equals(events.sort_values([*events], ignore_index=True))
    assert events.equals(events_of(people.take(np.arange(len(people))[::-1])))
    users = events["person_id"][events["codes"] == codes.query("code == 'alpha'")["code_id"].item()]
    added = events[events["codes"] >= len(codes)]
    assert added["person_id"].isin(users).all() and set(added["days"]) <= {*range(701, 911), *range(1101, 1311)}
    counts = []
    for copy in screen.copies.itertuples():
        own = events[events["codes"].isin([*screen.groups["code_ids"][copy.real_id], copy.code_id])]
        first_days = own.groupby("person_id")["days"].min().reindex(users.unique(), fill_value=NEVER)
        for start in 700, 1100:
            onsets = first_days - start
            counts.append((copy.injected_ratio, start, onsets.between(1, 210).sum(), onsets.clip(0, 210).sum()))
    totals = pd.DataFrame(counts, columns=["ratio", "start", "cases", "days"]).groupby(["ratio", "start"]).sum()
    rates = (totals["cases"] / totals["days"]).unstack()
    assert rates.div(rates.loc[1]).T.stack().tolist() == pytest.approx([1, 1.5, 4] * 2, rel=0.05)
