"""Time, shuffle and memory of every step on a simulated population of 30,000 codes, against the floor.

    python -m benchmarks.scale 200000 [--shape long_histories] [--through cli 0.3.0] [--further usual one_bin]

Each command is a new process with a new JVM: the floor, a first `run`, a `run` with nothing to do, a
look-up, an export, and each further analysis.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks import results
from benchmarks.floor import TABLES
from benchmarks.metered import event_log_properties, meter
from benchmarks.released import released_environment
from rxcohort.simulator import COMPARATOR, TARGET

SEED, CODES, HEAP = 9300, 30_000, "3g"
#: In the shape `long_histories`, the claims of this many simulated people become one person's.
LIVES_A_PERSON = 10
FLOOR, FIRST_RUN, NOTHING_TO_DO = "floor", "first run", "nothing to do"
HELP, CHECK, LOOK_UP, EXPORT = "--help", "check", "a look-up", "an export"
RELEASED = "0.3.0"

_COMMON = {"target": "drug_00*", "comparator": "drug_01*", "washout_days": 90}
#: Further studies, as changes to the simulator's own.
STUDIES = {
    "usual": {"target": "sertraline", "comparator": COMPARATOR},
    "rare_drug": {"target": "drug_00010", "comparator": COMPARATOR},
    "common_drug": _COMMON,
    "one_bin": _COMMON | {"min_pair_share": 1},
}
#: Further analyses of other kinds, as sections of the settings.
OTHERS = {"subgroups": {"users": {"drugs": TARGET}}, "screen": {"drugs": [TARGET, COMPARATOR, "drug_0001*"]}}
_CLI = [sys.executable, "-m", "rxcohort"]
#: The ways to run a settings file.
RUN = {
    "cli": [*_CLI, "run"],
    "submit": ["spark-submit", "--driver-memory", HEAP, Path(__file__).parents[1] / "jobs/run.py"],
    "python": [sys.executable, "-c", "import sys, rxcohort; rxcohort.open(sys.argv[1]).run()"],
    RELEASED: [*_CLI, "run"],
}


def simulate(people: int, shape: str, source: Path) -> None:
    lives = LIVES_A_PERSON if shape == "long_histories" else 1
    options = {"--people": people * lives, "--seed": SEED, "--codes": CODES, "--out": source}
    arguments = [f"{name}={value}" for name, value in options.items()]
    subprocess.run([*_CLI, "simulate", *arguments], check=True)
    for table in TABLES if lives > 1 else ():
        for path in _parts(source, table):
            rows = pq.read_table(path)
            if table == "persons":  # The first of each ten, who does not die.
                rows = rows.filter(rows["person_id"].to_numpy() % lives == 0).drop_columns("death_date")
            rows = rows.set_column(0, "person_id", pc.divide(rows["person_id"], lives)).replace_schema_metadata()
            pq.write_table(rows, path)
            path.with_name(f".{path.name}.crc").unlink()


def measure(source: Path, through: str, further: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The steps of each `command`."""
    conf, event_logs = source / "measured.yaml", source.with_name("event_logs")
    settings = yaml.safe_load((source / "conf.yaml").read_text())
    del settings["about"]  # The release has no such setting.
    settings["spark"] = {"spark.driver.memory": HEAP, **event_log_properties(event_logs)}
    shutil.rmtree(source / settings["warehouse"], ignore_errors=True)

    environment = released_environment(source.parent) if through == RELEASED else None

    def run(name: str, command: Sequence[str | Path] = RUN[through], *more: str | Path) -> pd.DataFrame:
        conf.write_text(yaml.safe_dump(settings))
        return meter([*command, conf, *more], event_logs, environment).assign(command=name)

    if through == "cli":
        yield run(FLOOR, [sys.executable, "-m", "benchmarks.floor"])
        yield run(HELP, [*_CLI, "--help"])
        yield run(CHECK, [*_CLI, "check"])
    yield run(FIRST_RUN)
    yield run(NOTHING_TO_DO)
    if through in ("cli", RELEASED):
        yield run(LOOK_UP, [*_CLI, "similar"], TARGET)
        yield run(EXPORT, [*_CLI, "export"], "estimates", "--to", source / f"exported by {through}")
    for name in further:
        if name in STUDIES:
            settings["studies"][name] = settings["studies"][TARGET] | STUDIES[name]
        elif (name, through) == ("screen", RELEASED):
            continue
        else:
            settings[name] = OTHERS[name]
        yield run(name)


def _parts(source: Path, table: str) -> list[Path]:
    return list((source / f"{table}.parquet").glob("*.parquet"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int)
    parser.add_argument("--shape", choices=["usual", "long_histories"], default="usual")
    parser.add_argument("--through", nargs="+", choices=RUN, default=["cli"])
    parser.add_argument("--further", nargs="*", choices=[*STUDIES, *OTHERS], default=["usual"])
    parser.add_argument("--keep", type=Path, help="a folder in which simulated claims are kept for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(options.keep or scratch, f"{options.people}_{options.shape}").resolve()
        if not source.exists():
            simulate(options.people, options.shape, source)
        events = sum(pq.read_metadata(path).num_rows for path in _parts(source, "events"))
        for through in options.through:
            case = {"people": options.people, "shape": options.shape, "through": through}
            for steps in measure(source, through, options.further):
                print(steps.to_string(index=False), flush=True)
                results.store("scale", steps.assign(**case, events=events), [*case, "command"])


if __name__ == "__main__":
    main()
