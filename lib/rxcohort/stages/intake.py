"""One reading of the source, into the tables of the ingest stage."""

import logging
from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.intake import changes, quality
from rxcohort.claims.intake.census import add_counts, collect_census, count_rows
from rxcohort.claims.intake.losses import short_tables, source_cautions
from rxcohort.claims.intake.packing_plan import PackingPlan
from rxcohort.claims.intake.records import FAR_FUTURE, NO_END
from rxcohort.claims.intake.shuffle import count_changes, count_timelines, ends_of_codes, pack_timelines
from rxcohort.claims.intake.source import Source
from rxcohort.claims.intake.span import find_span
from rxcohort.claims.intake.totals import last_claim_day, moved, with_counts
from rxcohort.session import raise_if_interrupted
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.fingerprint import digest
from rxcohort.stages.step import Workspace
from rxcohort.tables.claims import CODES, HIERARCHY, QUALITY, REJECTED, STAGED, TIMELINES
from rxcohort.tables.refresh import CENSUS, CHANGED_PEOPLE, CHANGES, INTAKE, MEANINGS, TOTALS, UNUSABLE
from rxcohort.tables.table import Table
from rxcohort.warehouse.amendments import exchanged

log = logging.getLogger(__name__)


class Intake:
    """Counts the rows, then packs them."""

    _plan: PackingPlan

    def __init__(self, settings: SourceSettings, space: Workspace) -> None:
        self._space, self._source = space, Source(space.spark, settings)
        self._inventory = self._source.inventory
        #: The rows that have come and gone since the last intake; None if they are not known.
        self._added: DataFrame | None = None
        self._removed: DataFrame | None = None
        #: The buckets in which rows may have come or gone; empty if they are not known.
        self._buckets: set[int] = set()

    @cached_property
    def _rows(self) -> DataFrame:
        return stack(self._source.rows.values())

    def _rows_about(self, people: DataFrame | None) -> DataFrame:
        """At least the rows of `people`; by default, of everyone."""
        is_staged = STAGED.name in self._space.written
        return self._rows if people is None or is_staged else self._source.rows_about(people)

    def count_all(self, known_codes: pd.DataFrame | None) -> None:
        if self._source.is_slow_to_read:
            self._space.write(STAGED, self._rows)
            self._rows = self._space.read(STAGED)
        self._space.write(CENSUS, count_rows(self._rows))
        self._plan = PackingPlan.of(self._source, collect_census(self._space.read(CENSUS)), known_codes)

    def count_changed(self, known_codes: pd.DataFrame, earlier_files: Collection[str]) -> bool:
        """Count only new rows, or if any have gone, the buckets that have changed. False if that cannot be done."""
        space, source = self._space, self._source
        try:
            change = self._inventory.since(earlier_files)
            if change is None or (source.is_slow_to_read and not change.only_adds):
                return False
            added, removed = (
                stack(source.rows_of(parts)) if parts else None for parts in (change.added, change.removed)
            )
            counted = space.read(CENSUS)
            if change.only_adds and added is not None:
                counted = add_counts(counted.unionByName(count_rows(added)), "bucket")
            else:
                recounted = map(count_rows, source.rows_of(self._inventory.parts_in(change.buckets)))
                counted = stack([counted.where(~F.col("bucket").isin(*change.buckets)), *recounted])
            space.write(CENSUS, counted)
        except Exception as error:  # Such as a column that only other files have, or a change feed that was vacuumed.
            raise_if_interrupted(error)
            log.info("ingest: the changes cannot be read apart, so the whole source is compared")
            return False
        self._plan = PackingPlan.of(source, collect_census(space.read(CENSUS)), known_codes)
        if not self._changed_meanings().any():  # Otherwise rows that stayed are read differently too.
            self._added, self._removed, self._buckets = added, removed, change.buckets
        return True

    def _changed_meanings(self) -> pd.Series:
        """Whether each earlier spelling that is still in use now stands for something else."""
        both = self._space.collect(MEANINGS).merge(self._plan.meanings(), on="key", suffixes=("", "_now"))
        return both["meaning"] != both["meaning_now"]

    def pack_everyone(self) -> None:
        space = self._space
        space.write(TIMELINES, pack_timelines(self._rows, self._plan))
        everyone = space.read(TIMELINES)
        if quality.has_unusable_ids(self._account_for(everyone)):
            space.write(UNUSABLE, everyone.where(~quality.is_usable()))
            space.write(TIMELINES, everyone.where(quality.is_usable()))

    def pack_changed(self, known_codes: pd.DataFrame, earlier_end: int | None) -> bool:
        """Pack only the people whose timelines change. Returns False if everyone must be packed instead."""
        space, plan = self._space, self._plan
        held = [table for table in (TIMELINES, UNUSABLE) if space.has(table)]
        everyone, has_moved = stack(map(space.read, held)), plan.last_day != earlier_end
        # In the far future, the end of the data also decides which coverage is open-ended.
        is_far = has_moved and max(plan.last_day or 0, earlier_end or 0) >= FAR_FUTURE
        if is_far or dict(everyone.dtypes)["person_id"] != plan.id_type or not plan.keeps_ingredients(known_codes):
            return False
        people = self._changed_people(everyone)
        if has_moved:
            people = people.unionByName(changes.people_still_covered(everyone))
        is_few = self._are_few(people.distinct())
        log.info("ingest: the records of %s people have changed", f"{space.count(CHANGED_PEOPLE):,}")
        if is_few:
            self._exchange(everyone, held)
        space.discard(CHANGED_PEOPLE)
        return is_few

    def _changed_people(self, everyone: DataFrame) -> DataFrame:
        space, plan, suspects = self._space, self._plan, None
        if self._added is not None:
            return changes.people_in(self._added, self._removed, plan)
        if self._buckets:
            rejected = quality.without_packing_rejects(space.read(REJECTED))
            if self._are_few(changes.people_who_may_differ(self._rows, plan, everyone, rejected, self._buckets)):
                suspects = space.read(CHANGED_PEOPLE)
        return changes.people_who_differ(self._rows_about(suspects), plan, everyone, suspects)

    def _are_few(self, people: DataFrame) -> bool:
        """Write `people` as the changed ones, and tell whether they are few enough to treat apart."""
        self._space.write(CHANGED_PEOPLE, people)
        return self._space.count(CHANGED_PEOPLE) <= min(changes.MOST_CHANGED, self._space.count(TIMELINES) / 2)

    def _exchange(self, everyone: DataFrame, held: list[Table]) -> None:
        """Give the changed people new timelines. `held` are the tables that `everyone` is in."""
        space, meanings = self._space, self._changed_meanings()
        # A code whose spelling has gone is no longer the sort of claim that the earlier totals took it for.
        totals = None if meanings.any() or len(meanings) < space.count(MEANINGS) else space.collect(TOTALS)
        if not (changed := space.count(CHANGED_PEOPLE)):
            space.keep(*held)
            space.write(CHANGES, everyone.limit(0).withColumn("sign", F.lit(1)))
            self._account_for(everyone, totals)
            return
        people, share = space.read(CHANGED_PEOPLE), changed / space.count(TIMELINES)
        space.write(CHANGES, changes.repack(self._rows_about(people), self._plan, everyone, people, share))
        both, is_usable = space.read(CHANGES), quality.is_usable()
        old, new = (both.where(F.col("sign") == sign).drop("sign") for sign in (-1, 1))
        old_totals, new_totals = count_changes(both, self._claims)
        space.amend(TIMELINES, old.where(is_usable), new.where(is_usable), changed)
        if UNUSABLE in held:
            space.write(UNUSABLE, exchanged(space.read(UNUSABLE), old, new.where(~is_usable)))
        elif quality.has_unusable_ids(new_totals):
            space.write(UNUSABLE, new.where(~is_usable))
        everyone = stack(space.read(table) for table in (TIMELINES, UNUSABLE) if table.name in space.written)
        if totals is not None:
            totals = moved(totals, old_totals, new_totals, partial(ends_of_codes, everyone))
        self._account_for(everyone, totals)

    def _account_for(self, everyone: DataFrame, totals: pd.DataFrame | None = None) -> pd.DataFrame:
        """Write the tables that describe the timelines and the source. Returns the totals, counted unless given."""
        space, source, plan = self._space, self._source, self._plan
        totals = count_timelines(everyone, self._claims) if totals is None else totals
        counts = quality.quality_table(plan.census, totals, source.labels, source.layout)
        if plan.id_type == "string":
            quality.refuse_misspelt_ids(everyone, source.labels)
        quality.refuse_lost_tables(counts, source.layout.tables)
        span = find_span(totals, source.settings)
        space.write(CODES, with_counts(plan.codes, totals))
        space.write(HIERARCHY, plan.hierarchy)
        space.write(QUALITY, quality.with_cuts(counts, totals, span))
        rejected = self._rejected_on_reading()
        if quality.rejects_on_packing(totals):
            rejected.append(quality.rejected_on_packing(everyone, space.read(CODES), source.labels))
        space.write(REJECTED, stack(rejected) if rejected else pd.DataFrame(columns=REJECTED.names))
        space.discard(STAGED)

        # If files came or went meanwhile, nobody knows which of them the census has counted.
        is_steady = Source(space.spark, source.settings).inventory.lines == self._inventory.lines
        state = {
            "source_version": digest(self._inventory.lines),
            "source_path": source.settings.path,
            "warehouse": space.location,
            "last_claim_day": min(last_claim_day(totals), NO_END if span.last_day is None else span.last_day),
            "first_day": span.first_day,
            "last_day": span.last_day,
            "cautions": [
                *span.cautions,
                *short_tables(plan.census, source.labels, span),
                *source_cautions(counts),
                *source.layout.cautions(),
            ],
            "coverage_end_day": plan.last_day,
            "files": self._inventory.lines if is_steady else [],
        }
        space.write(INTAKE, pd.DataFrame([state]))
        space.write(MEANINGS, plan.meanings())
        space.write(TOTALS, totals)
        return totals

    @property
    def _claims(self) -> np.ndarray:
        return self._plan.codes["claim"].to_numpy(int)

    def _rejected_on_reading(self) -> list[DataFrame]:
        """Reads again only new rows, or the tables that have rejected rows."""
        source, faults = self._source, self._plan.census.dropna(subset="reason")
        if faults.empty:
            return []
        if self._added is not None and self._removed is None:
            earlier = quality.without_packing_rejects(self._space.read(REJECTED))
            return [earlier, quality.rejected_on_reading(self._added, faults, source.labels)]
        rows = self._rows if source.is_slow_to_read else stack(source.rows[n] for n in faults["source"].unique())
        return [quality.rejected_on_reading(rows, faults, source.labels)]
