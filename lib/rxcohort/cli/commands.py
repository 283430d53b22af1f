"""The commands. Spark and the numerical libraries are imported only by those that use them."""

import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from rxcohort import api
from rxcohort.errors import UserError
from rxcohort.session import SHORT_JOB, spark_session

STAGES = {
    "ingest": "Read the claims into timelines.",
    "skipgrams": "Count which codes come before which new drugs.",
    "train": "Learn the embeddings, or import published ones.",
    "disproportionality": "Compute RRR and the Gamma-Poisson Shrinker for every code and new drug.",
    "indications": "Rank what each drug is given for.",
    "evaluate": "Judge the embeddings against a list of known indications.",
    "sweep": "Judge embeddings over the paper's windows, periods and downsampling powers.",
    "comparators": "Propose comparator drugs.",
    "study": "Run the cohort studies.",
    "subgroups": "Find subgroups of a drug's users.",
}

_CODES = 3_000

app = typer.Typer(
    help="Drug-safety cohort studies on claims data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They print local variables, which can hold person ids.
    rich_markup_mode=None,
)

Conf = Annotated[Path, typer.Argument(help="The settings file.")]
People = Annotated[int, typer.Option(min=1, help="How many people to simulate.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Another seed gives another world.")]
Codes = Annotated[int, typer.Option(min=1_000, max=100_000, help="How many codes the world has.")]
Layout = Annotated[str, typer.Option(help="tables or marketscan.")]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]


def main(arguments: Sequence[str] | None = None) -> None:
    """Return on success; a scheduler may take any exit, even with status 0, for a failure."""
    log = logging.getLogger("rxcohort")
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
    try:
        app(arguments, prog_name="rxcohort")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except SystemExit as finished:
        if finished.code:
            raise


@app.command()
def demo(people: People = 30_000, out: Out = Path("out/demo"), seed: Seed = 0) -> None:
    """Simulate claims, run a whole study on them, and compare its answer with the planted truth."""
    with spark_session(SHORT_JOB if people <= 100_000 else {}):
        conf = _simulate(people, seed, out)
        from rxcohort.cli.summary import print_demo

        print_demo(api.open(conf).run(), json.loads((conf.parent / "truth.json").read_text()))
    print(f"\nThe settings are in {conf}; the results, in {conf.parent / 'warehouse'}.")


@app.command()
def simulate(
    out: Out, people: People = 30_000, seed: Seed = 0, codes: Codes = _CODES, layout: Layout = "tables"
) -> None:
    """Write simulated claims, with their truth and a ready settings file."""
    print(f"Wrote simulated claims. Next: rxcohort run {_simulate(people, seed, out, codes, layout.lower())}")


@app.command()
def check(conf: Conf) -> None:
    """Validate the settings, without starting Spark."""
    api.open(conf)
    print(f"{conf}: the settings are valid.")


@app.command()
def run(conf: Conf) -> None:
    """Run every stage that the settings call for and that is out of date."""
    _run(conf)


def _add_stage_command(stage: str, summary: str) -> None:
    @app.command(stage, help=summary)
    def command(conf: Conf) -> None:
        _run(conf, stage)


for _stage in STAGES.items():
    _add_stage_command(*_stage)


@app.command()
def export(
    conf: Conf,
    tables: Annotated[list[str], typer.Argument(help="The tables' names.")],
    to: Out,
    format: Annotated[str, typer.Option(help="parquet or csv; for embeddings, also word2vec.")] = "parquet",
) -> None:
    """Write published tables as one file each. They are neither blinded nor suppressed."""
    project = api.open(conf)
    with spark_session(project.settings.spark):
        print(*project.export(*tables, to=to, format=format.lower()), sep="\n")


def _run(conf: Path, *stages: str) -> None:
    project = api.open(conf)
    with spark_session(project.settings.spark):
        from rxcohort.cli.summary import print_results

        print_results(project.run(*stages), stages)


def _simulate(people: int, seed: int, out: Path, codes: int = _CODES, layout: str = "tables") -> Path:
    with spark_session({}) as spark:
        from rxcohort.claims import simulator
        from rxcohort.stages.progress import progress

        with progress(spark, f"simulate {people:,} people"):
            return simulator.simulate(
                spark, people, seed, api.local_folder(out), simulator.Scenario(codes=codes), layout
            )
