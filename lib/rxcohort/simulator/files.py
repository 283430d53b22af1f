"""Writes a simulated population of any size through Spark, with its truth and settings that analyse it."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rxcohort.errors import UserError
from rxcohort.outputs import RECEIPTS, OutputFolder
from rxcohort.simulator import marketscan
from rxcohort.simulator.catalogue import COMPARATOR, HARM, NULLS, TARGET
from rxcohort.simulator.population import draw_population, to_tables
from rxcohort.simulator.world import Scenario, World, build_world

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

MOST_PEOPLE = 1_000_000_000
PEOPLE_PER_BATCH = 2_500
TABLES = ("persons", "coverage", "events", "hidden")
NOTICE = "These data were simulated by rxcohort. They describe no real person and no real effect of any drug."


def simulate(
    spark: "SparkSession",
    people: int,
    seed: int,
    out: Path,
    scenario: Scenario | None = None,
    layout: str = "tables",
    is_demo: bool = False,
) -> Path:
    """Write the world and people of `seed` into a folder that every executor can reach; return its conf.yaml."""
    if not 1 <= people <= MOST_PEOPLE:
        raise UserError(f"people must be from 1 to {MOST_PEOPLE:,}, not {people:,}.")
    if layout not in ("tables", "marketscan"):
        raise UserError(f"layout must be tables or marketscan, not {layout!r}.")
    world = build_world(scenario or Scenario(), seed)
    truth = {
        "notice": NOTICE,
        "simulated": True,
        "seed": seed,
        "people": people,
        "scenario": asdict(world.scenario),
        "target": TARGET,
        "comparator": COMPARATOR,
        "hazard_ratios": world.hazard_ratios,
    }
    folder = _Folder(out)
    drafts = folder.clear()
    (drafts / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
    for table in TABLES if layout == "tables" else ("hidden",):
        draw = partial(_draw_table, world, seed, table)
        _spread(spark, people, draw).write.parquet(f"file:{drafts / table}.parquet")
    if layout == "marketscan":
        _write_marketscan(spark, world, seed, people, drafts / layout)
    world.indications.to_csv(drafts / "indications.csv", index=False)
    settings = yaml.safe_dump(_settings(people, seed, layout, is_demo), sort_keys=False, default_flow_style=None)
    (drafts / "conf.yaml").write_text(f"# {NOTICE}\n{settings}")
    # The settings go last, so that half a simulation is not used.
    for name in sorted(_files(drafts, drafts.iterdir()), key=lambda name: name == "conf.yaml"):
        folder.move_in(name, drafts / name)
    shutil.rmtree(drafts)
    return out / "conf.yaml"


class _Folder(OutputFolder):
    def __init__(self, out: Path) -> None:
        if re.match(r"\w{2,}:/", str(out)):
            raise UserError(f"The simulator writes to a folder, local or mounted, and not to a URI such as {out}.")
        self._out = out.resolve()
        super().__init__(str(self._out))
        # Version 0.3 left no receipts. It wrote its truth, its tables, its indications and at once its settings.
        self._unreceipted: tuple[float, float] | None = None
        with suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads((out / "truth.json").read_bytes())["notice"] == NOTICE and self.is_foreign("truth.json"):
                self._unreceipted = (out / "truth.json").stat().st_mtime, (out / "indications.csv").stat().st_mtime

    def clear(self) -> Path:
        """Delete an earlier simulation, unless other files are in the way, and return an empty folder for drafts."""
        patterns = ["conf.yaml", "indications.csv", "truth.json", "marketscan", *TABLES, *(f"{t}.*" for t in TABLES)]
        tops = [path for pattern in patterns for path in self._out.glob(pattern)]
        names, drafts = _files(self._out, tops), self._out / RECEIPTS / "simulation"
        self.require_own(name for name in names if "/." not in name)  # Readers pass over hidden files.
        for name in names:
            self.remove(name)
        with self._explained("conf.yaml"):
            for path in sorted((path for top in tops for path in (top, *top.rglob("*"))), reverse=True):
                if path.is_dir() and not any(path.iterdir()):
                    path.rmdir()
            shutil.rmtree(drafts, ignore_errors=True)
            drafts.mkdir(parents=True)
        return drafts

    def _has_proof(self, name: str) -> bool:
        if self._unreceipted is None:
            return super()._has_proof(name)
        first, last = self._unreceipted
        return first <= (self._out / name).stat().st_mtime <= last + (1 if name == "conf.yaml" else 0)


def _files(folder: Path, tops: Iterable[Path]) -> list[str]:
    """The files and links at or below `tops`, by their paths from `folder`."""
    paths = (path for top in tops for path in (top, *(() if top.is_symlink() else top.rglob("*"))))
    return [str(path.relative_to(folder)) for path in paths if path.is_symlink() or not path.is_dir()]


def _write_marketscan(spark: "SparkSession", world: World, seed: int, people: int, folder: Path) -> None:
    for letter in marketscan.LETTERS:
        draw, written = partial(_draw_marketscan, world, seed, letter), folder / f"_{letter}"
        _spread(spark, people, draw).write.partitionBy("table").parquet(f"file:{written}")
        for name in marketscan.table_names(world, letter):
            if (written / f"table={name}").exists():
                (written / f"table={name}").rename(folder / f"{name}.parquet")
            else:
                pq.write_table(draw(range(0)).drop_columns("table"), folder / f"{name}.parquet")
        shutil.rmtree(written)
    marketscan.red_book(world).to_csv(folder / "redbook.csv", index=False)


def _draw_table(world: World, seed: int, table: str, ids: range) -> pa.Table:
    return to_tables(world, draw_population(world, seed, ids, with_events=table == "events"))[table]


def _draw_marketscan(world: World, seed: int, letter: str, ids: range) -> pa.Table:
    return marketscan.to_marketscan(world, draw_population(world, seed, ids, with_events=letter != "t"), letter)


def _spread(spark: "SparkSession", people: int, draw: Callable[[range], pa.Table]) -> "DataFrame":
    """What `draw` gives for everyone, drawn on the executors."""
    from pyspark.sql.pandas.types import from_arrow_schema

    def draw_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for first in batch["id"].to_pylist():
                yield from draw(range(first, min(first + PEOPLE_PER_BATCH, people))).to_batches()

    # Drawing nobody also compiles the kernel once, before the local workers would each do so.
    schema = from_arrow_schema(draw(range(0)).schema)
    tasks = max(1, min(people // 15_000, 8), people // 500_000)
    return spark.range(0, people, PEOPLE_PER_BATCH, tasks).mapInArrow(draw_batches, schema)


def _settings(people: int, seed: int, layout: str, is_demo: bool) -> dict[str, object]:
    screen = {
        "drugs": [TARGET, COMPARATOR, "sertraline", "varenicline"],
        "min_starts": min(max(people // 200, 20), 200),
    }
    further = {"risk_at_days": [180, 365], "effects_by": ["sex"]} if is_demo else {}
    return {
        "warehouse": "warehouse",
        "report": "report",
        "about": "These data are simulated. The names of drugs and diseases are real, but no result is a medical fact.",
        "seed": seed,
        "source": {"layout": layout, "path": "." if layout == "tables" else layout},
        "embedding": {"min_people": min(max(people // 2_000, 5), 100)},
        "evaluation": {"indications": "indications.csv"},
        "comparators": {"drugs": [TARGET]},
        "studies": {
            TARGET: {
                "target": [TARGET],
                "comparator": [COMPARATOR],
                "outcomes": {HARM: [HARM]},
                "negative_controls": {null: [null] for null in NULLS},
                **further,
            }
        },
        **({"screen": screen} if is_demo else {}),
    }
