"""The commands. Spark and the numerical libraries are imported only by those that use them."""

import json
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from rxcohort import api
from rxcohort.api.planning import ALPHA, HAZARD_RATIOS, SPENDING
from rxcohort.locations import expand_home
from rxcohort.session import SHORT_JOB, spark_session

if TYPE_CHECKING:
    import pandas as pd

STAGES = {
    "ingest": "Read the claims into timelines.",
    "definitions": "Find the periods of each definition, and count them by year, age and sex.",
    "skipgrams": "Count which codes come before which new drugs.",
    "train": "Learn the embeddings, or import published ones.",
    "disproportionality": "Compute RRR and the Gamma-Poisson Shrinker for every code and new drug.",
    "evaluate": "Judge the embeddings against a list of known indications.",
    "sweep": "Judge embeddings over the paper's windows, periods and downsampling powers.",
    "study": "Run the cohort studies.",
    "screen": "Screen every drug against every outcome, and rank the signals.",
    "screen-checks": "Measure the screen against known harms, and on injected ones.",
    "subgroups": "Find subgroups of a drug's users.",
}

#: The statuses of `signals` for a new signal and for a held test. An error has 1, and a mistyped command 2.
NEW_SIGNAL, HELD = 3, 4

app = typer.Typer(
    help="Drug-safety cohort studies on claims data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They print local variables, which can hold person ids.
    rich_markup_mode=None,
)

Conf = Annotated[str, typer.Argument(help="The settings file: a path or a URI.")]
People = Annotated[int, typer.Option(min=1, help="How many people to simulate.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Another seed gives another world.")]
Codes = Annotated[int, typer.Option(min=1_000, max=100_000, help="How many codes the world has.")]
Layout = Annotated[str, typer.Option(help="tables or marketscan.")]
Out = Annotated[str, typer.Option(help="The folder to write to.")]
Drug = Annotated[str | None, typer.Argument(help="A drug to look up, by code or name.")]
Count = Annotated[int, typer.Option(min=1, help="How many to list for each code that is looked up.")]


@app.command()
def demo(people: People = 50_000, out: Out = "out/demo", seed: Seed = 0) -> None:
    """Simulate claims, run a study and a screen on them, and compare the answer with the planted truth."""
    folder = expand_home(out)
    with spark_session(SHORT_JOB if people <= 100_000 else {}):
        project = api.simulate(out, people, seed, demo=True)
        report = project.report()
        from rxcohort.cli.summary import print_demo

        print_demo(project, json.loads((folder / "truth.json").read_text()))
    print(f"\nThe settings are in {folder / 'conf.yaml'}. Open the report in a browser: {report}")


@app.command()
def simulate(
    out: Out, people: People = 30_000, seed: Seed = 0, codes: Codes = 3_000, layout: Layout = "tables"
) -> None:
    """Write simulated claims, with their truth and a ready settings file."""
    with spark_session({}):
        api.simulate(out, people, seed, codes=codes, layout=layout.lower())
    print(f"Wrote simulated claims. Next: rxcohort run {expand_home(out) / 'conf.yaml'}")


@app.command()
def check(conf: Conf) -> None:
    """Validate the settings, without starting Spark."""
    api.open(conf)
    print(f"{conf}: the settings are valid.")


@app.command()
def run(conf: Conf) -> None:
    """Run every stage that the settings call for and that is out of date."""
    _run(conf)


@app.command()
def refresh(
    conf: Conf,
    accept_shrinkage: Annotated[
        bool, typer.Option("--accept-shrinkage", help="Confirm that a table has really lost rows.")
    ] = False,
) -> None:
    """Take in what has changed at the source, at the cost of the change."""
    with _opened(conf) as project:
        from rxcohort.cli.summary import print_results

        print_results(project.refresh(accept_shrinkage), ())


@app.command()
def report(
    conf: Conf,
    exact: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Also write an edition with exact counts, not for sharing.")
    ] = None,
) -> None:
    """Bring everything up to date, and write report.html."""
    if exact is None:
        _run(conf, "report")
    else:
        with _opened(conf) as project:
            project.exact_report(exact)


@app.command()
def signals(conf: Conf) -> None:
    """Print each signal of surveillance once (status 3), and each test that is held (status 4), as lines of JSON."""
    with _opened(conf) as project:
        held, new = project.held_looks(), project.new_signals()  # Nothing may fail once a signal counts as given.
        for status, rows in ("signal", new), ("held", held):
            for row in rows[["study", "series", "outcome", "look", "data_through"]].to_dict("records"):
                print(json.dumps({"status": status} | row, default=str), flush=True)
    if len(new) or len(held):
        raise typer.Exit(NEW_SIGNAL if len(new) else HELD)


@app.command()
def power(
    events: Annotated[int, typer.Argument(help="The planned effective events of both arms.")],
    hazard_ratios: Annotated[list[float] | None, typer.Argument(help="The true ratios to try.")] = None,
    looks: Annotated[int, typer.Option(help="The deliveries over which the events come.")] = 12,
    ratio: Annotated[float, typer.Option(help="Comparators at risk for each target; 1 for pairs.")] = 1,
    alpha: Annotated[float, typer.Option(help="As under surveillance.")] = ALPHA,
    spending: Annotated[float, typer.Option(help="As under surveillance.")] = SPENDING,
    outcomes: Annotated[int, typer.Option(help="How many outcomes share the alpha.")] = 1,
    systematic_error: Annotated[float, typer.Option(help="The SD of the negative controls' true log ratios.")] = 0,
    events_per_year: Annotated[float | None, typer.Option(help="Also give the years to a signal.")] = None,
) -> None:
    """Give the power of a plan of surveillance, and its mean time to a signal, without data or Spark."""
    rows = api.power(
        events,
        hazard_ratios or HAZARD_RATIOS,
        looks=looks,
        ratio=ratio,
        alpha=alpha,
        spending=spending,
        outcomes=outcomes,
        systematic_error=systematic_error,
        events_per_year=events_per_year,
    )
    from rxcohort.cli.printing import print_table

    print_table("", rows.round(1).assign(hazard_ratio=rows["hazard_ratio"], power=rows["power"].map("{:.1%}".format)))


def _add_stage_command(stage: str, summary: str) -> None:
    @app.command(stage, help=summary)
    def command(conf: Conf) -> None:
        _run(conf, stage)


for _stage in STAGES.items():
    _add_stage_command(*_stage)


@app.command()
def codes(conf: Conf, text: Annotated[str, typer.Argument(help="A code, a name, or part of one.")]) -> None:
    """Look up how the data spell a drug, diagnosis or procedure."""
    with _opened(conf) as project:
        _show(project.codes(text))


@app.command()
def similar(
    conf: Conf,
    code: Annotated[str, typer.Argument(help="A code or a name.")],
    count: Count = 10,
    kind: Annotated[str | None, typer.Option(help="List only drug, diagnosis or procedure codes.")] = None,
) -> None:
    """Look up the codes that lead to the same drugs as a code does."""
    with _opened(conf) as project:
        _show(project.similar(code, count, kind))


@app.command()
def indications(conf: Conf, drug: Drug = None, count: Count = 10) -> None:
    """Look up what a drug is given for; without one, rank that for all."""
    if drug is None:
        _run(conf, "indications")
    else:
        with _opened(conf) as project:
            _show(project.indications(drug, count))


@app.command()
def comparators(
    conf: Conf,
    drug: Drug = None,
    count: Count = 10,
    check: Annotated[
        bool, typer.Option("--check", help="Also measure, with Spark, how well each would serve.")
    ] = False,
) -> None:
    """Look up a drug's comparators; without one, those of the settings' drugs."""
    if drug is None:
        _run(conf, "comparators")
    else:
        with _opened(conf) as project:
            _show(project.comparators(drug, count, check))


@app.command()
def write_study(
    conf: Conf,
    drug: Annotated[str | None, typer.Argument(help="A drug of the screen, by code or name.")] = None,
    outcome: Annotated[str | None, typer.Argument(help="One of its outcomes, by code or name.")] = None,
    rank: Annotated[int | None, typer.Option(help="A pair's rank, in place of the drug and the outcome.")] = None,
    comparator: Annotated[str | None, typer.Option(help="By default, the screen's leading one.")] = None,
    to: Annotated[str | None, typer.Option(help="The new file. By default it is named after the study.")] = None,
) -> None:
    """Write the settings of a study of one pair of the screen."""
    with _opened(conf) as project:
        location = project.write_study(drug, outcome, rank=rank, comparator=comparator, to=to)
    print(f"Wrote {location}. Have a clinician vet its negative controls. Then: rxcohort run {shlex.quote(location)}")


@app.command()
def export(
    conf: Conf,
    tables: Annotated[list[str], typer.Argument(help="The tables' names.")],
    to: Annotated[str, typer.Option(help="The folder to write to: a path or a URI.")],
    format: Annotated[str, typer.Option(help="parquet or csv; for embeddings, also word2vec.")] = "parquet",
) -> None:
    """Write published tables as one file each. They are neither blinded nor suppressed."""
    with _opened(conf) as project:
        print(*project.export(*tables, to=to, format=format.lower()), sep="\n")


@contextmanager
def _opened(conf: str) -> Iterator[api.Project]:
    """The project of a settings file. If it starts Spark, Spark is stopped afterwards."""
    project = api.open(conf)
    with closing(project._session):
        yield project


def _run(conf: str, *stages: str) -> None:
    with _opened(conf) as project:
        from rxcohort.cli.summary import print_results

        print_results(project.run(*stages), stages)


def _show(rows: "pd.DataFrame") -> None:
    from rxcohort.cli.printing import print_lookup

    print_lookup(rows)
