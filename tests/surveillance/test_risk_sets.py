"""Who could have had an event in the case's place."""

import numpy as np
import pytest

from benchmarks.surveillance import CASES, one_series
from rxcohort.stats.risk_sets import AtRisk
from rxcohort.study.surveillance.counting import Look, chances_of_new_events


@pytest.mark.parametrize("seed", range(20))
def test_a_chance_is_the_share_of_targets_among_those_found_one_by_one(seed):
    rng, size = np.random.default_rng(seed), 80
    pools, treated, index_days, last_days, days_seen = rng.integers(
        [[0], [0], [-20], [-1], [-1]], [[3], [2], [20], [25], [25]], (5, size)
    )
    first_day, look = seed % 3, Look(3, [25, 5, 33])
    cases = np.flatnonzero((last_days >= first_day) & (rng.random(size) < 0.5))

    def share(case):
        day = last_days[case]

        def place(person):
            return (
                pools[person],
                day <= days_seen[person],
                sum(index_days[person] + day > end for end in (-5, 5, 25, 33)),
            )

        return np.mean([treated[p] for p in range(size) if last_days[p] >= day and place(p) == place(case)])

    people = AtRisk(pools, treated == 1, index_days, np.full(size, first_day), last_days)
    assert chances_of_new_events(people, days_seen, cases, look) == pytest.approx([*map(share, cases)])


@pytest.mark.slow
def test_late_claims_and_unequal_follow_up_leave_the_count_of_targets_as_expected():
    rows = [one_series(CASES["null"], seed) for seed in range(150)]
    targets, expected = (sum(row[name] for row in rows) for name in ("target_events", "expected_target_events"))
    assert abs(targets - expected) < 3 * np.sqrt(sum(row["events"] for row in rows) / 4)
    assert sum(row["signal"] for row in rows) <= 15 < sum(row["plain_signal"] for row in rows)
