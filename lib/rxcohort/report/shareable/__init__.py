"""Turns exact tables into ones that are safe to share. The page, its figures and its CSV files see only these.

A hidden value is null. Values that come by arm are in the order of `SIDES`.
"""

SIDES = ("target", "comparator")
