"""Reads bounded parts of a published screen, whose tables can have tens of millions of rows, and writes its page."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from rxcohort.outputs import SHARED
from rxcohort.report.folder import Folder
from rxcohort.report.screen.page import SCREEN_PAGE, page
from rxcohort.report.screen.shown import Excerpt
from rxcohort.report.screen.summary import LEADING_SIGNALS, Summary, summarise
from rxcohort.report.small_counts import SmallCounts
from rxcohort.settings import Settings
from rxcohort.stages.code_version import code_version
from rxcohort.stages.fingerprint import digest, outdated_steps
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.screen import SCREEN, SCREEN_COMPARISONS, SCREEN_DRUGS, SCREEN_ESTIMATES
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)

STAGE = "screen"
#: The page has at most so many signals, labelled pairs and other pairs, each; and fewer if they have more estimates.
MOST_PAIRS, MOST_ESTIMATES = 10_000, 30_000


def screen_entries(warehouse: Warehouse, plan: Sequence[Step]) -> list[Entry]:
    """The tables of the screen that `plan` has; none unless they are current against it."""
    entries, steps = warehouse.entries(), {step.key for step in plan if step.stage == STAGE}
    current = steps - outdated_steps(plan, entries) if steps else steps
    return [entry for entry in entries if entry.key in current]


def write_screen_page(warehouse: Warehouse, settings: Settings, plan: Sequence[Step]) -> str | None:
    """Write the page unless it is up to date, and say where it is. Without a current screen, remove the page."""
    folder = Folder(settings.report)
    if not (entries := screen_entries(warehouse, plan)):
        folder.remove(SCREEN_PAGE)
        return None
    code = code_version(write_screen_page), version("rxcohort")
    made_from = digest([sorted(entries), settings.min_cell_count, settings.about, *code])
    if not folder.is_of(made_from, SCREEN_PAGE):
        scope = entries[0].scope
        text = page(excerpt(Workspace(warehouse, entries, scope)), settings, made_from, datetime.now(UTC), bool(scope))
        with folder.writing(SCREEN_PAGE, SHARED) as draft:
            draft.write_bytes(text.encode())
    log.info("Screen: %s/%s", folder.location, SCREEN_PAGE)
    return f"{folder.location}/{SCREEN_PAGE}"


def summary(space: Workspace, small: SmallCounts) -> Summary:
    signals = space.select(SCREEN, signal=True).sort_values("rank", ignore_index=True).head(LEADING_SIGNALS)
    return summarise(signals, _drugs(space), small)


def leading_pairs(space: Workspace, count: int, **values: object) -> pd.DataFrame:
    """The first rows of `screen` that have these values."""
    rows = _pairs(space)
    for name, value in values.items():
        rows = rows.where(rows[name] == F.lit(value))
    return rows.orderBy("rank").limit(count).toPandas()


def excerpt(space: Workspace) -> Excerpt:
    """The leading signals; and of the labelled pairs and the rest, the leading ones of each drug and each outcome."""
    rows, drugs, keys = _pairs(space), _drugs(space), ["drug", "outcome"]
    most = min(MOST_PAIRS, MOST_ESTIMATES // max(int(drugs["comparators"].max()), 1))
    # A label caps a pair's score, so that its rank no longer says how clear its excess is.
    clearest = F.greatest("ci_low", "self_controlled_low").desc()
    parts = [rows.where("signal").orderBy("rank").limit(most)]
    for is_labelled, order in (True, [clearest, "rank"]), (False, ["rank"]):
        own = rows.where(~rows["signal"] & (rows["label"].isNotNull() == is_labelled))
        place = F.least(*(F.row_number().over(Window.partitionBy(key).orderBy(*order)) for key in keys))
        parts.append(own.withColumn("place", place).orderBy("place", *order).limit(most).drop("place"))
    pairs = parts[0].unionByName(parts[1]).unionByName(parts[2]).toPandas().sort_values("rank", ignore_index=True)
    chosen = space.spark.createDataFrame(pairs[keys], "drug string, outcome string")
    estimates = space.read(SCREEN_ESTIMATES).join(F.broadcast(chosen), keys, "left_semi").toPandas()
    estimates = estimates.sort_values(list(SCREEN_ESTIMATES.key), ignore_index=True)
    outcomes = _totals(space, "outcome", "outcome_name", "level")
    return Excerpt(pairs, estimates, space.collect(SCREEN_COMPARISONS), drugs, outcomes)


def _pairs(space: Workspace) -> DataFrame:
    """The rows of `screen`, with only the labels that count."""
    return space.read(SCREEN).withColumn("label", F.when(_has_label(F.col), F.col("label")))


def _has_label(column: Callable[[str], Any]) -> Any:
    """Without a comparator, only a pair with an excess counts as labelled."""
    return (column("label") != "") & ((column("comparators") > 0) | (column("self_controlled_low") > 1))


def _drugs(space: Workspace) -> pd.DataFrame:
    drugs = space.collect(SCREEN_DRUGS)
    totals = _totals(space, "drug").set_index("drug").reindex(drugs["drug"], fill_value=0)
    return drugs.join(totals.astype(int), on="drug")


def _totals(space: Workspace, *keys: str) -> pd.DataFrame:
    return space.count_by(
        SCREEN,
        *keys,
        tested=lambda column: column("rank") > 0,
        signals=lambda column: column("signal"),
        labelled=lambda column: ~column("signal") & _has_label(column),
    )
