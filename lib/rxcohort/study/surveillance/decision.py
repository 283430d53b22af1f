"""Decides one look at one outcome, from the events of all the looks so far."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, Null, fit_null
from rxcohort.stats.sequential import Events, Series, Spending

#: Systematic error is integrated over its quantiles at these normal scores.
ERROR_SCORES = np.linspace(-4, 4.5, 86)
ERROR_SHARES = softmax(-(ERROR_SCORES**2) / 2)


class Tested(NamedTuple):
    """What the earlier looks at an outcome have done."""

    critical_counts: Sequence[int | None]
    alpha_spent: float


def systematic_error(controls: Sequence[tuple[Events, int]]) -> Null | None:
    """From each negative control's events and the number of them among targets, if enough controls have had any.

    A control's log ratio is Peto's, which exists when one arm has no event, as is usual at the first looks.
    """
    scores = [(targets - events.expected, events.variance) for events, targets in controls if events.total]
    if len(scores) < MIN_NEGATIVE_CONTROLS:
        return None
    excess, variances = np.transpose(scores)
    return fit_null(excess / variances, variances**-0.5)


def decide(
    looks: Sequence[Events], targets: int, earlier: Tested, spending: Spending, error: Null | None, is_sound: bool
) -> dict[str, Any]:
    """The columns of `surveillance` at the last of `looks`, each of which holds the events that were new to it.

    A look that is not sound tests nothing, and leaves its alpha to the next.
    """
    series = Series(error.quantiles(ndtr(ERROR_SCORES)), ERROR_SHARES) if error else Series()
    for events, count in zip(looks, [*earlier.critical_counts, None], strict=True):
        series.add(events)
        series.stop_at(count)
    events = Events.of_all(looks)
    critical = series.critical_count(spending.allowed(events.total) - earlier.alpha_spent) if is_sound else None
    signal, is_last = critical is not None and targets >= critical, is_sound and events.total >= spending.planned_events
    return {
        "status": "signal" if signal else "ended" if is_last else "continue",
        "signal": signal,
        "events": events.total,
        "target_events": targets,
        "expected_target_events": events.expected,
        "hazard_ratio": np.exp(events.log_ratio(targets)),
        "llr": events.llr(targets),
        # Halfway between two counts, so that no statistic can equal it.
        "critical_value": np.nan if critical is None else (events.llr(critical - 1) + events.llr(critical)) / 2,
        "critical_events": critical,
        "planned_events": spending.planned_events,
        "alpha": spending.alpha,
        "alpha_spent": earlier.alpha_spent + series.stop_at(critical),
        "calibrated": error is not None,
    }
