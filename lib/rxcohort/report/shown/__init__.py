"""Turns exact tables into what is shown: blinded, and under the rule of `small_counts`.

A hidden value is null. Values that come by arm are in the order of `SHOWN_ARMS`.
"""

from rxcohort.tables.study import ARMS

#: The report shows the target first, where tables and kernels number it second.
SHOWN_ARMS = ARMS[::-1]
PEOPLE, EVENTS = ([f"{side}_{name}" for side in SHOWN_ARMS] for name in ("people", "events"))
