"""The Python interface: a settings file, the warehouse that it names, and a Spark session."""

import logging
import os
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rxcohort.errors import UserError, did_you_mean
from rxcohort.session import run_properties, running_session, start_session
from rxcohort.settings import Settings, load_settings, parse_settings
from rxcohort.settings.section import is_uri

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from rxcohort.warehouse import Warehouse

log = logging.getLogger(__name__)

#: Each format's file suffix.
EXPORT_FORMATS = {"parquet": "parquet", "csv": "csv", "word2vec": "txt"}


class Project:
    """One settings file and its warehouse. Made by `rxcohort.open`."""

    def __init__(self, settings: Settings, spark: "SparkSession | None" = None) -> None:
        self.settings = settings
        self._spark = spark

    @property
    def spark(self) -> "SparkSession":
        """The session given to `open`, else the running one, else a local one, started on first use."""
        return self._spark or running_session() or start_session(self.settings.spark)

    def run(self, *stages: str) -> "Project":
        """Bring the named stages and all that they need up to date; by default, all that the settings call for."""
        warehouse = self._warehouse()
        from rxcohort.stages.plan import plan
        from rxcohort.stages.runner import run_steps

        steps = plan(self.settings)
        planned = list(dict.fromkeys(step.stage for step in steps))
        for stage in stages:
            if stage not in planned:
                raise UserError(f"The settings do not call for a stage {stage!r}. They have: {', '.join(planned)}.")
        with run_properties(warehouse.spark):
            run_steps(warehouse, steps, stages or {step.stage for step in steps if step.by_default})
        return self

    def table(self, name: str) -> "DataFrame":
        """A published table. It holds those studies and analyses that the settings name."""
        warehouse = self._warehouse()
        from pyspark.sql import DataFrame

        from rxcohort.stages.fingerprint import outdated_steps
        from rxcohort.stages.ingest import VIEWS
        from rxcohort.stages.plan import plan
        from rxcohort.stages.step import Workspace
        from rxcohort.tables.warehouse import RUNS

        steps = plan(self.settings)
        planned = {(step.name, step.scope) for step in steps}
        entries = [entry for entry in warehouse.entries() if not entry.scope or (entry.step, entry.scope) in planned]
        views = {table.name: view for table, view in VIEWS.items()}
        if name == RUNS.name and (runs := warehouse.read_if_present(name)) is not None:
            return runs
        if name in views and entries:
            return views[name](Workspace(warehouse, entries))
        outdated = outdated_steps(warehouse.spark, steps, {(e.step, e.scope): e.fingerprint for e in entries})
        if any((entry.step, entry.scope) in outdated for entry in entries if entry.table == name):
            log.warning("Warning: %s was published from other settings, data or code. Run again to update it.", name)
        if parts := [warehouse.read(entry.generation) for entry in entries if entry.table == name]:
            if len({dict(part.dtypes).get("person_id") for part in parts}) > 1:  # analyses of different sources
                parts = [part.withColumn("person_id", part["person_id"].cast("string")) for part in parts]
            return reduce(DataFrame.unionByName, parts)
        published = sorted({entry.table for entry in entries} | {*views, RUNS.name}) if entries else []
        hint = did_you_mean(name, published) or " Run the stage that writes it first."
        raise UserError(f"The warehouse {warehouse.location} has no table {name!r}.{hint}")

    def export(self, *names: str, to: str | os.PathLike[str], format: str = "parquet") -> list[Path]:
        """Write each table as one `parquet` or `csv` file in a folder; `embeddings` also as `word2vec` text."""
        if format not in EXPORT_FORMATS or (format == "word2vec" and set(names) != {"embeddings"}):
            raise UserError("Tables are exported as parquet or csv, and embeddings alone also as word2vec.")
        tables = {local_folder(to) / f"{name}.{EXPORT_FORMATS[format]}": self.table(name) for name in names}
        from rxcohort.embedding.word2vec import write_word2vec
        from rxcohort.export import export_table

        for path, rows in tables.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if format == "word2vec":
                    write_word2vec(rows.orderBy("role", "code_id").toPandas(), path)
                else:
                    export_table(rows, path)
            except OSError as error:
                raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None
        return list(tables)

    def _warehouse(self) -> "Warehouse":
        spark = self.spark
        from rxcohort.warehouse import Warehouse

        return Warehouse(spark, self.settings.warehouse)


def local_folder(folder: str | os.PathLike[str]) -> Path:
    if is_uri(str(folder)):
        raise UserError(f"{folder} must be a local or mounted folder, not a URI.")
    return Path(folder).expanduser()


def open(conf: str | os.PathLike[str] | Mapping[str, Any], spark: "SparkSession | None" = None) -> Project:
    """Open a settings file, or the same settings as a dictionary, whose paths start from the working directory."""
    settings = parse_settings(conf, Path()) if isinstance(conf, Mapping) else load_settings(Path(conf))
    return Project(settings, spark)
