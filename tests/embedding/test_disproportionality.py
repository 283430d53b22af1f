from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from rxcohort.embedding.disproportionality import bin_cells, disproportionality, prior_of
from rxcohort.embedding.history import RECENT, STRATA, Histories, Margins
from rxcohort.embedding.pair_counts import count_in_memory
from rxcohort.stats.shrinker import START, Prior, fit_prior, negative_log_likelihood, posterior
from tests.embedding.people import (
    COUGH,
    DRUG_A,
    DRUG_B,
    as_batch,
    codes_table,
    margins_of,
    populations,
    starts,
    to_batch,
)

CODES = codes_table()


def naive_tables(people, strata, first_day, days_back):
    """{(drug, code): (observed, expected)} from two-by-two tables within each stratum."""
    reports = []
    for person in people:
        for day, drug, history in starts(person):
            year = (date(1970, 1, 1) + timedelta(day)).year
            levels = {"age": (year - person.birth_year) // 10, "sex": person.sex, "year": year}
            codes = {code for when, code in history if when >= max(first_day, day - days_back)}
            if day >= first_day:
                reports.append(([levels[name] for name in strata], drug, codes))
    observed, tables = Counter((drug, code) for _, drug, codes in reports for code in codes), {}
    for drug, code in observed:
        expected = 0
        for stratum in {tuple(stratum) for stratum, *_ in reports}:
            inside = [report for report in reports if tuple(report[0]) == stratum]
            expected += sum(code in each[2] for each in inside) * sum(drug == each[1] for each in inside) / len(inside)
        tables[drug, code] = pytest.approx((observed[drug, code], expected))
    return tables


@given(populations, st.sets(st.sampled_from(["age", "sex", "year"])), st.sampled_from([0, 400]))
def test_counts_match_naive_two_by_two_tables(people, strata, first_day):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rxcohort.embedding.events.HISTORY_AT_ONCE", 10)
        rows = count_in_memory([to_batch(people)], Histories(CODES, range(first_day, 9000), strata))
    margins = margins_of(rows, CODES)
    table = [row for batch in disproportionality(rows, margins, START, CODES) for row in batch.to_pylist()]
    found = {(row["drug_id"], row["code_id"]): (row["observed"], row["expected"]) for row in table}
    assert found == naive_tables(people, strata, first_day, 9000)
    for row in table:
        assert (row["drug"], row["code"]) == tuple(CODES["code"][[row["drug_id"], row["code_id"]]])
        assert row["rrr"] == row["observed"] / row["expected"] and row["eb05"] < row["ebgm"] < row["eb95"]
    recent = {
        (cells.drugs[column], cells.codes[row]): (cells.observed[row, column], cells.expected[row, column])
        for cells in margins.cells(rows, RECENT)
        for row, column in np.argwhere(cells.observed)
    }
    assert recent == naive_tables(people, strata, first_day, 30)


@pytest.mark.parametrize("scale", [1, 100_000])
def test_large_margins_do_not_overflow(scale):
    counts = scale * np.array([[10**6, 60_000, 940_000], [60_000, 5_000, 55_000]])
    rows = pd.DataFrame(
        {"part": 0, "code_id": [-STRATA, COUGH], "labels": [[-STRATA, DRUG_A, DRUG_B]] * 2, "counts": list(counts)}
    )
    (table,) = disproportionality([as_batch(rows)], Margins.of(as_batch(rows), CODES), START, CODES)
    assert table["expected"][0].as_py() == pytest.approx(3600 * scale)
    assert table["ebgm"][0].as_py() == pytest.approx(5000 / 3600, rel=1e-3)


def test_the_reference_values_of_openebgm(shared_data):
    reports = pd.read_csv(shared_data / "reference/caers.csv.gz", dtype=str, keep_default_na=False)
    cells = reports.groupby(["var1", "var2"])["id"].nunique()
    row, column = (
        reports.groupby(name)["id"].nunique()[cells.index.get_level_values(name)] for name in cells.index.names
    )
    observed, expected = cells.to_numpy(), row.to_numpy() * column.to_numpy() / reports["id"].nunique()
    prior = fit_prior(observed, expected)
    assert len(cells) == 17_189
    assert negative_log_likelihood(prior, observed, expected) == pytest.approx(4162.456, abs=0.002)
    assert prior == pytest.approx((3.256, 0.400, 2.024, 1.906, 0.0653), rel=0.01)
    cell = [cells.index.get_loc(("REUMOFAN PLUS", "WEIGHT INCREASED"))]
    assert (observed[cell].item(), expected[cell].item()) == pytest.approx((16, 0.406436), abs=1e-6)
    ratio = posterior(prior, observed[cell], expected[cell])
    found = np.concatenate([ratio.geometric_mean(), ratio.quantile(0.05), ratio.quantile(0.95)])
    assert found == pytest.approx([23.26, 15.68, 33.48], abs=0.02)


def test_binned_cells_recover_a_planted_prior():
    rng, codes, drugs = np.random.default_rng(0), 2000, 50
    ratios = np.where(
        rng.random((codes, drugs)) < 0.1, rng.gamma(2, 3, (codes, drugs)), rng.gamma(9, 0.1, (codes, drugs))
    )
    totals, shares = rng.integers(20, 2000, codes), rng.dirichlet(np.full(drugs, 3))
    observed = rng.poisson(ratios * np.outer(totals, shares))
    counts = list(np.column_stack([totals, observed]))
    rows = pd.DataFrame(
        {"part": 0, "code_id": range(codes), "labels": [[-STRATA, *range(drugs)]] * codes, "counts": counts}
    )
    margins = Margins(range(-STRATA, codes), np.array([0]), np.arange(drugs), shares[None])
    binned = prior_of(pa.Table.from_batches(bin_cells([as_batch(rows)], margins)).to_pandas())
    exact = fit_prior(observed[observed > 0], np.outer(totals, shares)[observed > 0])
    assert binned == pytest.approx(exact, rel=0.01)
    assert binned == pytest.approx((2, 1 / 3, 9, 10, 0.1), rel=0.1)


positive = st.floats(-2, 3).map(lambda power: 10**power)


@given(positive, positive, positive, positive, st.floats(0.001, 0.999), st.sampled_from([1, 2, 9, 400]), positive)
def test_quantiles_invert_the_posterior_by_scipy(shape_1, rate_1, shape_2, rate_2, weight, observed, expected):
    shapes, rates = np.array([shape_1, shape_2]), np.array([rate_1, rate_2])
    logs = np.log([weight, 1 - weight]) + stats.nbinom.logpmf(observed, shapes, rates / (rates + expected))
    weights = np.exp(logs - np.logaddexp(*logs))
    ratio = posterior(Prior(shape_1, rate_1, shape_2, rate_2, weight), np.array([observed]), np.array([expected]))
    for level in (0.05, 0.95):
        below = weights @ stats.gamma.cdf(ratio.quantile(level), shapes + observed, scale=1 / (rates + expected))
        assert below == pytest.approx(level, abs=1e-5)


def test_ebgm_is_the_posterior_geometric_mean_by_integration():
    def density(ratio):
        prior = stats.gamma.pdf(ratio, 0.2, scale=10) / 3 + 2 * stats.gamma.pdf(ratio, 2, scale=1 / 4) / 3
        return prior * stats.poisson.pmf(3, 1.2 * ratio)

    mean_log = (
        integrate.quad(lambda ratio: np.log(ratio) * density(ratio), 0, 60)[0] / integrate.quad(density, 0, 60)[0]
    )
    assert posterior(START, np.array([3]), np.array([1.2])).geometric_mean() == pytest.approx(np.exp(mean_log))


@pytest.mark.parametrize("outlier", [[], [(100_000, 10)]])
def test_cells_without_spread_and_an_extreme_cell(outlier):
    observed, expected = np.array([(n, n) for n in range(5, 55, 5)] + outlier, float).T
    prior = fit_prior(observed, expected)
    ratio = posterior(prior, observed, expected)
    assert 0 < prior.weight < 1
    assert ratio.geometric_mean() == pytest.approx(observed / expected, rel=0.05)
    assert np.isfinite([ratio.quantile(0.05), ratio.quantile(0.95)]).all()
