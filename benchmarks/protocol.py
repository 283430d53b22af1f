"""Times the whole protocol in `conf/` against a plain study of the same people, both added to a trained warehouse.

python -m benchmarks.protocol [--people 2000000] [--keep FOLDER]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import yaml

import rxcohort
from rxcohort.session import spark_session
from rxcohort.simulator import Scenario, simulate

PROTOCOL = Path(__file__).parents[1] / "conf/sglt2_dpp4.yaml"
_EXTRAS = ("risk_at_days", "effects_by", "variants", "self_controlled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=2_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which claims and warehouse are kept for the next time")
    # As text, or a code such as 703.0 would become a number.
    options, conf = parser.parse_args(), yaml.load(PROTOCOL.read_text(), yaml.BaseLoader)
    (whole,) = conf["studies"].values()
    plain = {name: value for name, value in whole.items() if name not in _EXTRAS}
    plain["outcomes"] = dict([*whole["outcomes"].items()][:1])
    with tempfile.TemporaryDirectory() as scratch, spark_session({}) as spark:
        folder = Path(options.keep or scratch, str(options.people)).resolve()
        if not folder.exists():
            simulate(spark, options.people, 0, folder, Scenario(diabetes_share=0.1))
        source = yaml.safe_load((folder / "conf.yaml").read_text())["source"] | {"path": folder}
        # Studies use no vector that the epochs train.
        settings = {"source": source, "definitions": conf["definitions"], "embedding": {"max_epochs": 1}}
        rxcohort.open(settings | {"warehouse": folder / "warehouse"}, spark).run("train")
        seconds = {}
        # The plain study goes second, so that it is the one to gain from a warm JVM.
        for name, study in {"whole": whole, "plain": plain}.items():
            warehouse = shutil.copytree(folder / "warehouse", Path(scratch, name))
            began = time.perf_counter()
            project = rxcohort.open(settings | {"warehouse": warehouse, "studies": {name: study}}, spark).run("study")
            seconds[name] = time.perf_counter() - began
            print(f"{name}: {seconds[name]:.0f} s, {project.table('cohort').count():,} members", flush=True)
        print(f"The protocol costs {seconds['whole'] / seconds['plain']:.1f} plain studies.")


if __name__ == "__main__":
    main()
