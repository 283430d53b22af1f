"""Days as timelines count them: from 1970-01-01."""

from datetime import date, timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

_DAY_0 = date(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - _DAY_0).days


def date_of(day: int) -> date:
    return _DAY_0 + timedelta(day)


def year_of(days: "np.ndarray") -> "np.ndarray":
    return days.astype("datetime64[D]").astype("datetime64[Y]").astype("int32") + _DAY_0.year
