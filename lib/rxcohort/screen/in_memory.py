"""A screen of timelines that are in memory, with no Spark and no warehouse."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.screen.pipeline import prepare, run_screen
from rxcohort.settings.screen import ScreenSettings
from rxcohort.study.store import MemoryStore
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.table import Table


def screen_in_memory(
    timelines: pa.Table | pa.RecordBatch,
    codes: pd.DataFrame,
    known: Mapping[Table, pd.DataFrame],
    settings: ScreenSettings,
    seed: int = 0,
) -> MemoryStore:
    """A store with the screen's tables. `known` has `embeddings`, and any `code_groups` and `hierarchy`."""
    store = MemoryStore({TIMELINES: LocalRows(timelines), **known})
    run_screen(prepare(settings, codes, seed, store), store)
    return store
