import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.stats.coarsening import PRUNED, coarsen, shared_strata


@given(st.lists(st.integers(-9, 9), min_size=1), st.sets(st.integers(-9, 9)).map(sorted))
def test_bins_are_right_closed_as_in_pandas(values, edges):
    assert list(coarsen(values, edges)) == list(pd.cut(values, [-np.inf, *edges, np.inf], labels=False))


def test_arms_of_different_sex_share_no_stratum():
    arm = np.array([1, 1, 0, 0])
    assert (shared_strata(np.c_[arm, np.zeros(4)], arm) == PRUNED).all()


def test_strata_and_weighted_effect_agree_with_cem(shared_data):
    people = pd.read_csv(shared_data / "reference/LL.csv")
    covariates = people.drop(columns=["treated", "re78"]).to_numpy().T
    levels = [coarsen(values, np.linspace(values.min(), values.max(), 11)[1:-1]) for values in covariates]
    kept = people.assign(stratum=shared_strata(np.transpose(levels), people.treated)).query(f"stratum != {PRUNED}")
    assert kept.treated.value_counts().to_dict() == {1: 163, 0: 222}
    treated, controls = (kept[kept.treated == arm].groupby("stratum").re78 for arm in (1, 0))
    assert np.average(treated.mean() - controls.mean(), weights=treated.size()) == pytest.approx(550.9626, abs=5e-5)
