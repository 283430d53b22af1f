"""The rule for small counts, by itself."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.report.small_counts import EXACT, SmallCounts, limits_to_unit, share_to_unit, to_unit

RULE = SmallCounts(11)
rules = st.integers(5, 60).map(SmallCounts)


def test_counts_are_rounded_and_small_ones_are_gaps():
    shown = RULE.counts(pd.DataFrame({"people": [0, 1, 10, 11, 22, 23, 49, 2247]}))["people"]
    assert [*map(RULE.text, shown)] == ["<11", "<11", "<11", "15", "15", "30", "45", "2,250"]
    assert EXACT.rounded([0, 1, 49]).tolist() == [0, 1, 49] and not EXACT.is_small([0, 0.5, 1]).any()


@given(rules, st.lists(st.integers(0, 500), min_size=2))
def test_no_shown_count_and_no_difference_of_two_is_small(rule, counts):
    shown = rule.rounded(counts)
    assert not rule.is_small(np.abs(np.subtract.outer(shown, [0, *shown]))).any()
    assert np.nan_to_num(np.abs(shown - counts)).max() <= rule.step / 2
    assert np.isnan(shown).tolist() == [count < rule.threshold for count in counts]


@pytest.mark.parametrize("threshold", [5, 6, 7, 10, 11, 15, 20])
def test_a_whole_and_both_its_parts_never_tell_a_small_part(threshold):
    rule, parts = SmallCounts(threshold), np.array([*product(range(200), repeat=2)])
    shown = pd.DataFrame(np.nan_to_num(rule.rounded(np.column_stack([parts, parts.sum(axis=1)]))))
    possible = pd.Series(parts[:, 0]).groupby([shown[0], shown[1], shown[2]]).transform("nunique")
    assert (possible[rule.is_small(parts[:, 0]) & (parts[:, 1] < 150)] > 1).all()


@given(rules, st.integers(1, 100_000), st.integers(0, 60))
def test_a_share_is_true_to_its_unit_and_the_same_for_any_small_count(rule, people, having):
    having, unit = min(having, people), rule.unit(people)
    if people < rule.threshold:
        assert np.isnan([unit, share_to_unit(having / people, unit)]).all()
        return
    assert unit * people >= rule.threshold * 0.999 and (
        people < 100 * rule.step or unit * people < 2.6 * rule.threshold
    )
    shown, lacking = share_to_unit([having / people, 1 - having / people], unit)
    assert having / people < unit if np.isnan(shown) else abs(shown - having / people) < unit
    if having < rule.threshold and unit <= 0.5:
        assert np.isnan(shown) and lacking == 1


def test_rates_and_their_limits():
    unit = 1000 * RULE.unit([1200, 7400])
    assert to_unit([40.8, 1.2], unit).tolist()[0] == 40 and np.isnan(to_unit(1.2, unit[1]))
    assert np.ravel(limits_to_unit([30.2], [54.0], unit[:1])).tolist() == [30, 60]
    assert to_unit([0, 0.123456], EXACT.unit([7, 7])).tolist() == [0, 0.123456]


@given(rules, st.integers(0, 500))
def test_a_running_count_is_read_off_where_its_rounding_tells_no_more(rule, total):
    breakpoints = rule.breakpoints(total)
    assert (np.diff(breakpoints, prepend=0) >= rule.threshold).all() and (len(breakpoints) > 0) == (
        total >= rule.threshold
    )
    assert (np.nan_to_num(rule.rounded(breakpoints - 1)) < rule.rounded(breakpoints)).all()
    assert EXACT.breakpoints(total).tolist() == [*range(1, total + 1)]
