"""What a plan can find, and how soon, before any data are seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rxcohort.stats.sequential import Events, Series, Spending
from rxcohort.study.surveillance.decision import ERROR_SCORES, ERROR_SHARES


def power_of(
    spending: Spending, hazard_ratios: Sequence[float], looks: int, target_share: float, systematic_error: float
) -> pd.DataFrame:
    """A row for each hazard ratio, if the planned events come in so many equal deliveries. The figures are exact."""
    worth = 4 * target_share * (1 - target_share)
    totals = np.rint(np.linspace(0, spending.planned_events / worth, looks + 1)).astype(int)
    errors, shares = (systematic_error * ERROR_SCORES, ERROR_SHARES) if systematic_error else (np.zeros(1), np.ones(1))
    null, others = Series(errors, shares), [Series(errors + np.log(ratio), shares) for ratio in hazard_ratios]
    signals, spent = np.zeros((len(others), looks)), 0.0
    for look, count in enumerate(np.diff(totals)):
        for series in null, *others:
            series.add(Events(np.array([target_share]), np.array([count])))
        critical = null.critical_count(spending.allowed(round(worth * totals[look + 1])) - spent)
        spent += null.stop_at(critical)
        signals[:, look] = [series.stop_at(critical) for series in others]
    power = signals.sum(axis=1).clip(0, 1)
    if_signal = signals / np.where(power > 0, power, np.nan)[:, None]
    return pd.DataFrame(
        {
            "hazard_ratio": hazard_ratios,
            "power": power,
            "events_to_signal": if_signal @ totals[1:],
            "looks_to_signal": if_signal @ np.arange(1, looks + 1),
            "events_to_end": signals @ totals[1:] + (1 - power) * totals[-1],
        }
    )
