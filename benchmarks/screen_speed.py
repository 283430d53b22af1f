"""Times `rxcohort screen`: some drugs against the last release's studies, or all drugs against the floor.

python -m benchmarks.screen_speed PEOPLE [--drugs 70] [--keep FOLDER]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import rxcohort
from benchmarks.metered import event_log_properties, meter
from benchmarks.released import released_environment
from benchmarks.study_against_release import MEASURE, PREPARE, SEED
from rxcohort.session import spark_session
from rxcohort.simulator import simulate
from rxcohort.tables.screen import SCREEN_COMPARISONS, SCREEN_DRUGS


def released_study_seconds(folder: Path) -> float:
    """A further study in a warm JVM."""
    for program in PREPARE, MEASURE:
        command = [sys.executable, "-c", program, "release_warehouse"]
        printed = subprocess.check_output(command, env=released_environment(folder), cwd=folder, text=True)
    return np.mean([seconds for case, seconds, _ in map(json.loads, printed.splitlines()) if case == "further study"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int)
    parser.add_argument("--drugs", type=int, help="screen so many, at random, and time the release")
    parser.add_argument("--keep", type=Path, help="a folder in which claims and warehouse are kept for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, logs = Path(options.keep or scratch, str(options.people)).resolve(), Path(scratch, "event_logs")
        if not folder.exists():
            with spark_session({}) as spark:
                simulate(spark, options.people, SEED, folder)
        source, conf = yaml.safe_load((folder / "conf.yaml").read_text())["source"], folder / "screen.yaml"
        settings = {"source": source, "warehouse": "warehouse", "spark": event_log_properties(logs)}

        def measured(*command: str, **more: object) -> dict[str, dict]:
            conf.write_text(yaml.safe_dump(settings | more))
            return meter([sys.executable, "-m", *command, conf], logs).set_index("step").to_dict("index")

        measured("rxcohort", "train")
        drugs = rxcohort.open(conf).codes("drug:*").query("listed")["code"].sort_values().drop_duplicates()
        chosen = drugs.sample(options.drugs, random_state=0).tolist() if options.drugs else ["*"]
        screen = measured("rxcohort", "screen", screen={"drugs": chosen})["screen"]
        results = rxcohort.open(conf)._results()
        tried, screened = results.read(SCREEN_COMPARISONS).query("co_use < 0.3"), results.read(SCREEN_DRUGS)
        print(screen, f"{len(tried)} comparisons, {tried['reason'].isna().sum()} of them sound")
        print(f"{(screened['starts'] * screened['sampled']).mean():,.0f} starts a drug are used")
        if options.drugs:
            study = released_study_seconds(folder)
            print(f"0.3.0: {study:.1f} s a study. The screen is {study * len(tried) / screen['seconds']:.1f}x as fast.")
        else:
            floor = measured("benchmarks.floor")["floor"]["seconds"]
            print(f"The floor takes {floor:.0f} s, and the screen {screen['seconds'] / floor:.1f} floors.")


if __name__ == "__main__":
    main()
