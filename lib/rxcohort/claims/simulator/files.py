"""Writes a simulated population of any size through Spark, with its truth and settings that analyse it."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rxcohort.claims.simulator import marketscan
from rxcohort.claims.simulator.catalogue import COMPARATOR, HARM, NULLS, TARGET
from rxcohort.claims.simulator.population import draw_population, to_tables
from rxcohort.claims.simulator.world import Scenario, World, build_world
from rxcohort.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

MOST_PEOPLE = 1_000_000_000
PEOPLE_PER_BATCH = 2_500
TABLES = ("persons", "coverage", "events", "hidden")
NOTICE = "These data were simulated by rxcohort. They describe no real person and no real effect of any drug."


def simulate(
    spark: "SparkSession", people: int, seed: int, out: Path, scenario: Scenario | None = None, layout: str = "tables"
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
    _clear(out)
    # The truth goes first, so that an interrupted run can be repeated, and the settings last, so that it is not used.
    (out / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
    for table in TABLES if layout == "tables" else ("hidden",):
        draw = partial(_draw_table, world, seed, table)
        _spread(spark, people, draw).write.parquet(f"file:{out.resolve() / table}.parquet")
    if layout == "marketscan":
        _write_marketscan(spark, world, seed, people, out.resolve() / layout)
    world.indications.to_csv(out / "indications.csv", index=False)
    settings = yaml.safe_dump(_settings(people, seed, layout), sort_keys=False, default_flow_style=None)
    (out / "conf.yaml").write_text(f"# {NOTICE}\n{settings}")
    return out / "conf.yaml"


def _clear(out: Path) -> None:
    """Make `out` a folder without an earlier simulation's files, or refuse if it holds anyone else's like them."""
    if re.match(r"\w{2,}:/", str(out)):
        raise UserError(f"The simulator writes to a folder, local or mounted, and not to a URI such as {out}.")
    ours = [
        out / "conf.yaml",
        out / "indications.csv",
        out / "marketscan",
        *(out / f"{table}.parquet" for table in TABLES),
    ]
    if not _holds_simulation(out):
        alike = [path for table in TABLES for pattern in (table, f"{table}.*") for path in out.glob(pattern)]
        if taken := sorted({path.name for path in [*ours, *alike, out / "truth.json"] if path.exists()}):
            raise UserError(
                f"{out} holds files that are not from a simulation: {', '.join(taken)}. Use another folder."
            )
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path in ours:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write a simulation to {out}: {error.strerror}.") from error


def _holds_simulation(out: Path) -> bool:
    try:
        return json.loads((out / "truth.json").read_bytes())["notice"] == NOTICE
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _write_marketscan(spark: "SparkSession", world: World, seed: int, people: int, folder: Path) -> None:
    for letter in marketscan.LETTERS:
        draw, written = partial(_draw_marketscan, world, seed, letter), folder / f"_{letter}"
        _spread(spark, people, draw).write.partitionBy("table").parquet(f"file:{written}")
        for name in marketscan.table_names(letter):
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


def _settings(people: int, seed: int, layout: str) -> dict[str, object]:
    return {
        "warehouse": "warehouse",
        "report": "report",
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
            }
        },
    }
