"""Calibrates a drug's estimates on the bulk of its own outcomes, most of which it does not affect."""

import numpy as np
import pandas as pd

from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, fit_null

#: With too few outcomes to measure it, systematic error is taken to have this SD.
UNMEASURED = 0.2
#: An outcome this many standard deviations from the null may be a true effect, and is left out of a second fit.
_OUTLYING = 3.5


def with_bias(estimates: pd.DataFrame, controls: pd.DataFrame) -> pd.DataFrame:
    """Adds the `bias` that some `controls` predict, and its `bias_error`, from `log_ratio` and `standard_error`."""
    if len(controls) < MIN_NEGATIVE_CONTROLS:
        return estimates.assign(bias=0.0, bias_error=UNMEASURED)
    log_ratios, errors = controls[["log_ratio", "standard_error"]].to_numpy().T
    centred = log_ratios - np.median(log_ratios)
    spread = max(np.median(np.abs(centred) / errors) / 0.6745, 1)  # Unlike a fitted SD, it is blind to the outliers.
    is_usual = np.abs(centred) < _OUTLYING * spread * errors
    null = fit_null(log_ratios[is_usual], errors[is_usual])
    assert null.predictive
    shares, means, variances = null.predictive
    return estimates.assign(bias=null.mean, bias_error=np.sqrt(shares @ (variances + (means - null.mean) ** 2)))
