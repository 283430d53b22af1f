"""The shift of each chance for the imbalance that matching has left."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from rxcohort.cohorts.batches import as_lists
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.study.surveillance.pools import Pools, fit_imbalance, shifted


def people(size=30_000, has_left=False):
    """Three looks with pools of two make-ups, in which the first covariate still favours the target."""
    rng = np.random.default_rng(0)
    sizes, risky = rng.choice([2, 4], size), rng.random(size) < 0.3
    treated = rng.random(size) < expit(0.4 * risky - np.log(sizes - 1))
    terms = np.column_stack([risky, risky, rng.normal(size=size), np.full(size, 0.1)]).astype(np.float32)
    columns = {"person_id": np.arange(size), "look": rng.integers(0, 3, size), "chunk": np.zeros(size, int)}
    columns |= {"set_size": sizes, "set_targets": np.ones(size, int), "treated": treated, "terms": as_lists(terms)}
    return pa.RecordBatch.from_pydict(columns | {"is_target": pa.array(treated, mask=np.full(size, has_left))}), risky


def test_shifted_chances_add_up_to_the_targets_among_those_at_high_risk():
    rows, risky = people()
    treated, pools = rows["treated"].to_numpy(zero_copy_only=False), Pools.of(rows)
    shares = (np.bincount(pools.numbers, treated) / np.bincount(pools.numbers))[pools.numbers]
    chances = shifted(shares, pools.leanings(fit_imbalance(LocalRows(rows))))
    assert treated[risky].mean() - shares[risky].mean() > 0.05
    assert chances[risky].mean() == pytest.approx(treated[risky].mean(), abs=0.001)
    assert chances.mean() == pytest.approx(treated.mean())


def test_no_shift_makes_an_event_informative_or_takes_that_away():
    assert shifted(np.array([0, 1, 0.5, 0.5]), np.array([9, -9, 9, -9])) == pytest.approx([0, 1, 0.975, 0.025])


def test_a_series_that_everybody_has_left_has_no_imbalance():
    rows, _ = people(20, has_left=True)
    assert not Pools.of(rows).leanings(fit_imbalance(LocalRows(rows))).any()
