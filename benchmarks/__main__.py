"""Runs the benchmark suite, or the named parts of it, and writes docs/performance.md from the stored results."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.page import page
from benchmarks.suite import PARTS

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--page-only", action="store_true", help="measure nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"no part is named {unknown[0]}; there are {', '.join(PARTS)}")
    failed = []
    for name in [] if options.page_only else options.parts or PARTS:
        for command in PARTS[name].commands:
            print(f"\npython -m benchmarks.{command}", flush=True)
            if subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], cwd=ROOT).returncode:
                failed.append(command)
    (ROOT / "docs/performance.md").write_text(page())
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
