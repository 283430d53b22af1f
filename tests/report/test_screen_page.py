"""What a screen displays, from a small made-up excerpt."""

import shlex
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from rxcohort.report.screen import shown
from rxcohort.report.screen.page import page
from rxcohort.report.screen.summary import as_text, summarise
from rxcohort.report.small_counts import SmallCounts
from rxcohort.screen.signals import EARLY_SYMPTOM
from rxcohort.settings import parse_settings

SMALL = SmallCounts(11)
ODD = "-</script><img src=x onerror=alert(1)>'$(id) a/b%&+"
UNBALANCED = "The arms stay unbalanced in rare_disease."


def excerpt(leading=40, second=30, own_low=2.0):
    """Alpha's first outcome is a signal, with so many events in its two comparators. Its second is labelled."""
    codes = ["I21", ODD, *(f"K{n}" for n in range(150))]
    outcomes = pd.DataFrame({"outcome": codes, "outcome_name": ["Infarct", ODD * 3, *codes[2:]], "level": "code"})
    ratios = {"hazard_ratio": 2.5, "ci_low": 1.61, "ci_high": 3.88, "target_events": 97, "comparator_events": 40}
    pairs = outcomes.assign(drug="a", drug_name="alpha", comparator="b", rank=outcomes.index + 1, q=0.0123, **ratios)
    pairs = pairs.assign(self_controlled_ratio=3.0, self_controlled_low=2.0, self_controlled_high=4.5)
    pairs = pairs.assign(signal=pairs["rank"] == 1, label=pairs["rank"].map({2: EARLY_SYMPTOM, 3: "a_new_label"}))
    pairs.loc[0, ["comparator_events", "self_controlled_low"]] = leading, own_low
    people = {"target_people": 1001, "comparator_people": 907}
    estimates = pd.concat([pairs.assign(comparator=each, bias=0.1, **people) for each in "bc"], ignore_index=True)
    estimates.loc[len(pairs), "comparator_events"] = second
    # A drug without a comparator has only its self-controlled ratio.
    alone = pairs[:1].assign(drug="d", drug_name="delta", rank=999, signal=False, comparator=None)
    pairs = pd.concat([pairs, alone.assign(**dict.fromkeys(ratios, np.nan))], ignore_index=True)
    comparisons = pd.DataFrame({"drug": [*"aad"], "comparator": [*"bca"], "reason": [None, None, UNBALANCED]})
    comparisons = comparisons.assign(similarity=0.7, co_use=0.002, equipoise=0.9991, largest_smd=0.08, **people)
    reasons = [None, *["It is only a comparator."] * 2, f"It has no sound comparator. Of the nearest: {UNBALANCED}"]
    drugs = pd.DataFrame({"drug": [*"abcde"], "drug_name": ["alpha", "beta", ODD, "delta", "raremab"], "sampled": 1.0})
    drugs = drugs.assign(starts=[1234, 1000, 1000, 1000, 3], reason=[*reasons, "It has fewer than 200 starts."])
    drugs[shown.TOTALS] = [[400, 1, 2], [0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 0]]
    return shown.Excerpt(pairs, estimates, comparisons, drugs, outcomes.assign(tested=2, signals=0, labelled=0))


def html_of(found, **settings):
    settings = parse_settings({"warehouse": "warehouse", "source": {"path": "data"}, **settings}, "/project")
    return page(found, settings, "digest", datetime(2027, 1, 1))


@pytest.mark.parametrize("few", [0, 1, 10])
def test_few_events_hide_all_that_would_tell_them(few):
    found = excerpt(leading=few)
    pair = shown.pairs(found.pairs, SMALL).iloc[0]
    assert [*pair[["hazard_ratio", "self_controlled", "q"]]] == ["≈2 (above 1†)", "≈3 (above 1†)", "†"]
    assert pair["lower_limit"] == 0
    other = excerpt(leading=5)
    for rows in other.pairs, other.estimates:
        rows.loc[0, ["ci_low", "ci_high", "q", "target_events"]] = 1.2, 9.0, 0.04, 33
    assert html_of(found) == html_of(other) != html_of(excerpt(leading=11))


def test_few_events_of_one_comparator_hide_the_limits_of_all():
    found = excerpt(second=3)
    rows = shown.estimates(found.estimates, SMALL).set_index("outcome")[["hazard_ratio", "events"]]
    assert rows.loc["I21"].to_numpy().tolist() == [["≈2 (above 1†)", "†"]] * 2
    assert rows.loc["K0"].to_numpy().tolist() == [["2.50 (1.61 to 3.88)", "90 / 45"]] * 2
    assert shown.pairs(found.pairs, SMALL)["hazard_ratio"][0] == "2.50 (1.61 to 3.88)"


def test_a_wide_self_controlled_interval_is_hidden():
    pair = shown.pairs(excerpt(own_low=0.9).pairs, SMALL).iloc[0]
    assert [*pair[["self_controlled", "q"]]] == ["≈3 (includes 1†)", "†"]


def test_counts_and_shares_are_coarse_and_rare_codes_have_no_name():
    found = excerpt()
    checks = shown.comparisons(found.comparisons, found.drugs, SMALL).iloc[0]
    assert [*checks[["co_use", "equipoise", "people"]]] == ["<2%", "100%", "1,005 / 900"]
    empty = pd.DataFrame({"reason": ["An arm is empty: 3 target and 0 comparator users are eligible."]})
    assert shown.reasons(empty).item() == "An arm is empty."
    text = as_text(summarise(found.pairs[:1], found.drugs, SMALL))
    assert "Screened 1 of 5 drugs" in text and "2.50 (1.61 to 3.88)" in text and "The arms stay unbalanced." in text
    assert not [word for word in ("rare_disease", "raremab", "1234", "1,234") if word in html_of(found) + text]
    assert "2.50 (1.61" not in html_of(found, min_cell_count=50)


def test_a_screen_without_pairs_has_a_page_and_a_summary():
    found = excerpt()
    found = found._replace(**{name: getattr(found, name)[:0] for name in ("pairs", "estimates", "outcomes")})
    found.drugs[shown.TOTALS] = 0
    assert "0 are signals" in html_of(found) and "†" not in as_text(summarise(found.pairs, found.drugs, SMALL))


@pytest.fixture
def opened(visit, tmp_path):
    (file := tmp_path / "screen.html").write_text(html_of(excerpt(), about=ODD))
    return visit(file)


def go(opened, link, heading):
    opened.get_by_role("link", name=link, exact=True).first.click()
    opened.locator("main h2", has_text=heading).wait_for()


@pytest.mark.slow
def test_the_keyboard_leads_from_a_signal_to_its_command_and_its_drug(opened):
    assert opened.locator(".pair").count() == 1
    opened.get_by_role("searchbox").focus()
    for key in "Tab", "Enter":
        opened.keyboard.press(key)
    assert opened.locator("pre").inner_text() == "rxcohort write-study CONF a I21"
    assert opened.locator(".pair tbody tr").first.inner_text().split("\t")[:4] == [
        "beta leading", "2.50 (1.61 to 3.88)", "1.11", "90 / 45",
    ]  # fmt: skip
    for key in "Tab", "Tab", "Tab", "Enter":
        opened.keyboard.press(key)
    opened.locator("main h2:focus", has_text="alpha").wait_for()
    assert (
        "This page has 152 of these 400 pairs" in opened.inner_text("main") and opened.locator(".pair").count() == 100
    )
    opened.get_by_role("button", name="Show more").press("Enter")
    assert opened.locator(".pair").count() == 152 and opened.locator("summary:focus .rank").inner_text() == "101"
    opened.get_by_role("searchbox").fill("ALPHA k14")
    assert opened.locator(".pair").count() == 11


@pytest.mark.slow
def test_every_view_fits_a_phone_and_names_stay_text(opened):
    def fits():
        return opened.evaluate("document.documentElement.scrollWidth <= innerWidth")

    opened.set_viewport_size({"width": 360, "height": 700})
    go(opened, "Labelled", "Labelled pairs")
    assert "A new label" in opened.locator(".pair").last.inner_text()
    opened.get_by_role("combobox").select_option(label="Early symptom")
    opened.locator("summary").click()
    assert shlex.split(opened.locator("pre").inner_text())[3:] == ["--", "a", ODD] and fits()
    assert shown.LABELS[EARLY_SYMPTOM][1] in opened.locator(".pair").inner_text()
    go(opened, "This outcome's other drugs", ODD)
    assert opened.locator(".pair").count() == 1 and fits()
    go(opened, "Not screened", "not screened")
    assert "1 more" in opened.inner_text("main") and fits()
    go(opened, "delta", "delta")
    opened.locator("summary").click()
    assert "--comparator" in opened.locator("pre").inner_text() and "no comparator" in opened.inner_text("summary")
    for link, heading in ("Drugs", "were screened"), ("Outcomes", "were tested"):
        go(opened, link, heading)
        assert fits()
    assert opened.locator("img").count() == 0
