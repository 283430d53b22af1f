"""The rows of the tables that hold cautions."""

from collections.abc import Sequence

import pandas as pd


def numbered(cautions: Sequence[str]) -> pd.DataFrame:
    """One row for each sentence, with its place in the order."""
    return pd.DataFrame({"position": range(len(cautions)), "caution": cautions})
