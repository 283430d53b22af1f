"""Decides one look at one outcome, from the events of all the looks so far."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, Mixture, Null
from rxcohort.stats.sequential import Events, Series, Spending

#: Systematic error is integrated over its quantiles at these normal scores.
ERROR_SCORES = np.linspace(-4, 4.5, 86)
ERROR_SHARES = softmax(-(ERROR_SCORES**2) / 2)
#: Before any event, the mean and the SD of systematic error are normal and half-normal, each with this scale.
#: It is the error at which a study fails its diagnostics.
PRIOR_ERROR = 0.25
_ERROR_SDS = np.linspace(0.005, 0.995, 100)


class Tested(NamedTuple):
    """What the earlier looks at an outcome have done."""

    critical_counts: Sequence[int | None]
    alpha_spent: float


def systematic_error(controls: Sequence[tuple[Events, int]]) -> Null | None:
    """From each negative control's events and the number of them among targets, if the study has enough controls.

    At the first looks they have few events or none. Flat priors would then allow for no error at all, or for so much
    that no harm could signal. The likelihood is Peto's, which exists when one arm has no event.
    """
    if len(controls) < MIN_NEGATIVE_CONTROLS:
        return None
    excess, information = np.transpose([(targets - events.expected, events.variance) for events, targets in controls])
    spreads = _ERROR_SDS[:, None] ** 2
    inflation = 1 + spreads * information
    precisions = (information / inflation).sum(axis=1) + PRIOR_ERROR**-2
    means = (excess / inflation).sum(axis=1) / precisions
    fits = (spreads * excess**2 / inflation - np.log(inflation)).sum(axis=1) + precisions * means**2
    shares = softmax((fits - np.log(precisions) - (_ERROR_SDS / PRIOR_ERROR) ** 2) / 2)
    return Null(shares @ means, shares @ _ERROR_SDS, Mixture(shares, means, _ERROR_SDS**2 + 1 / precisions))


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
    critical = series.critical_count(spending.allowed(events.effective) - earlier.alpha_spent) if is_sound else None
    signal = critical is not None and targets >= critical
    is_last = is_sound and events.effective >= spending.planned_events
    return {
        "status": "signal" if signal else "ended" if is_last else "continue",
        "signal": signal,
        "events": events.total,
        "effective_events": events.effective,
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
