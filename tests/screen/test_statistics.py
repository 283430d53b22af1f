import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from statsmodels.stats.multitest import multipletests

from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.definitions.events import NEVER
from rxcohort.screen.signals import pool_comparators, ranking
from rxcohort.screen.starts import Fills
from rxcohort.screen.systematic_error import UNMEASURED, with_bias
from rxcohort.stats.shares import count_errors, share_ratios


def test_share_ratios_agree_with_a_binomial_model_and_its_likelihood_ratio_test():
    random = np.random.default_rng(0)
    groups, odds = np.repeat([0, 2], 2000), random.lognormal(-1, 1, 4000)
    ratios = np.where(groups, 0.6, 3.0) * odds
    is_at_risk = random.random(4000) < ratios / (1 + ratios)
    estimates, errors = share_ratios(groups, is_at_risk, odds, 3)
    for group in 0, 2:
        own = groups == group
        model = sm.GLM(is_at_risk[own] * 1.0, np.ones(2000), sm.families.Binomial(), offset=np.log(odds[own]))
        fit = model.fit()
        assert estimates[group] == pytest.approx(fit.params[0], rel=1e-3)
        assert (estimates / errors)[group] ** 2 == pytest.approx(2 * (fit.llf - model.loglike([0])), rel=2e-3)
    assert estimates[1] == 0 and errors[1] > 2


def test_a_few_events_in_a_short_window_are_not_overstated():
    is_at_risk = np.arange(30) < 3
    estimate, error = share_ratios(np.zeros(30, int), is_at_risk, np.full(30, 0.01), 1)
    exact = stats.binom.sf(2, 30, 0.01 / 1.01)
    assert exact / 3 < stats.norm.sf(estimate / error)[0] < 3 * exact


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0.05, 20))
def test_count_errors_give_the_g_test(ours, theirs, times):
    log_ratio = np.log(ours / theirs / times)
    expected = (ours + theirs) * np.array([times, 1]) / (1 + times)
    g = stats.power_divergence([ours, theirs], expected, lambda_="log-likelihood").statistic
    error = count_errors(np.array([log_ratio]), np.array([ours]), np.array([theirs]))
    assert (log_ratio / error[0]) ** 2 == pytest.approx(g, abs=1e-6, rel=1e-6)


@pytest.mark.filterwarnings("ignore")  # The oracle's model is saturated.
def test_pooling_is_one_comparison_with_all_the_comparators_time():
    events, years = np.array([10, 25, 4]), np.array([1000, 2000, 700])
    rows = pd.DataFrame({"comparator_id": [1, 2, 3], "comparator_count": events, "comparator_events": events})
    rows = rows.assign(log_ratio=np.log(30 / 800 / (events / years)), target_count=30, target_events=30)
    found = pool_comparators(rows.assign(drug_id=0, outcome_id=5, bias=0.0, bias_error=0.0)).loc[5]
    arms = np.c_[np.ones(2), [0, 1]]
    fit = sm.GLM([events.sum(), 30], arms, sm.families.Poisson(), exposure=[years.sum(), 800]).fit()
    expected = np.exp([fit.params[1], *fit.conf_int()[1]])
    np.testing.assert_allclose(found[["hazard_ratio", "ci_low", "ci_high"]].astype(float), expected, rtol=1e-6)
    assert (found["comparators"], found["comparator_id"]) == (3, 2)


def test_ranks_are_distinct_and_q_values_are_benjamini_and_hochbergs_over_all_drugs():
    random = np.random.default_rng(0)
    scores = np.r_[random.normal(size=200), random.normal(4, size=20), 2.5, 2.5].round(3)
    tests = pd.DataFrame({"score": scores, "drug_id": np.arange(222) % 7, "outcome_id": np.arange(222) // 7})
    tests["label"] = pd.Series("no_comparator", [205])
    rank = ranking(LocalRows(pa.Table.from_pandas(tests)))
    found = pd.concat([rank(tests[:50]), rank(tests[50:])])
    assert sorted(found["rank"]) == [*range(1, 223)] and found.sort_values("rank")["score"].is_monotonic_decreasing
    np.testing.assert_allclose(
        found["q"],
        multipletests(np.where(tests["label"].isna(), stats.norm.sf(scores), 1), method="fdr_bh")[1],
        rtol=1e-6,
    )


def test_true_effects_among_the_bulk_do_not_widen_its_null():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"log_ratio": np.r_[random.normal(0.3, 0.1, 200), [1.5] * 8], "standard_error": 0.1})
    found = with_bias(rows, rows).iloc[0]
    assert found["bias"] == pytest.approx(0.3, abs=0.02) and found["bias_error"] < 0.05
    assert with_bias(rows, rows[:9]).iloc[0][["bias", "bias_error"]].tolist() == [0, UNMEASURED]


@given(st.lists(st.sets(st.tuples(st.integers(-40, 60), st.integers(0, 3)), max_size=8), min_size=1, max_size=5))
def test_starts_and_co_use_agree_with_a_plain_search(people):
    people, drugs_of = [sorted(each) for each in people], {0: [0], 1: [1], 2: [0, 1], 3: []}
    lists = {name: [[event[n] for event in each] for each in people] for n, name in enumerate(["days", "codes"])}
    lists |= {"spell_starts": [[-40, 20]] * len(people), "spell_ends": [[5, 55]] * len(people)}
    batch = pa.RecordBatch.from_pydict({name: pa.array(each, pa.list_(pa.int32())) for name, each in lists.items()})
    fills = Fills.of(batch, sparse.csr_array(np.array([[1, 0], [0, 1], [1, 1], [0, 0]], bool)))

    days = [[[day for day, code in each if drug in drugs_of[code]] for drug in (0, 1)] for each in people]
    firsts = [(who, drug, min(own)) for who, both in enumerate(days) for drug, own in enumerate(both) if own]
    starts = [each for each in firsts if -30 <= each[2] <= 5 or 30 <= each[2] <= 55]
    assert [*zip(*fills.starts(batch, 10), strict=True)] == starts
    assert fills.first(np.arange(len(people)), 1).tolist() == [min(both[1], default=NEVER) for both in days]
    together = np.zeros((2, 2))
    for who, drug, day in starts:
        together[drug] += [any(day <= other <= day + 15 for other in own) for own in days[who]]
    np.testing.assert_array_equal(fills.soon_after(*fills.starts(batch, 10), 15).toarray(), together)
