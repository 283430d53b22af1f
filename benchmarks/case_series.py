"""The self-controlled case series: its speed beside R gnm, the driver's memory, and its coverage.

    python -m benchmarks.case_series gnm memory coverage     # Rscript on PATH, with gnm

Beside gnm, both fit the same terms to the same cases on one thread, and times are processor time.
"""

import argparse
import multiprocessing
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.linalg import qr
from threadpoolctl import threadpool_limits

from benchmarks.case_series_world import World
from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.self_controlled import fitting
from rxcohort.self_controlled.cases import cases_by_outcome, spans_of
from rxcohort.self_controlled.estimates import estimate
from rxcohort.self_controlled.model import PRIORS, TERMS, TREATED, WINDOWS, Model
from rxcohort.session import SHORT_JOB, spark_session
from rxcohort.stats.case_series import CaseSeries, Spans, cut, fit
from rxcohort.tables.study import ARMS

BLOCK = 200_000


def against_gnm(people: int = 300_000) -> None:
    """Our time includes counting, cutting and the diagnostics. gnm is given the pieces and their covariates."""
    world = World(people=people)
    users, outcomes = world.observe(world.timelines(0))
    estimate(LocalRows(users.table[:2000]), outcomes, 0)  # Loads what the first call needs.
    start = time.process_time()
    ours = estimate(users, outcomes, 0).by_arm
    seconds = time.process_time() - start

    ((_, cases),) = cases_by_outcome(users.collect())
    ((_, sample),) = fitting.sample_cases(users, {0: min(1, fitting.SAMPLED_CASES / len(cases))}, 0)
    series = Model.of(sample).series(cases)
    # Without priors, three terms are redundant.
    triangle, order = qr(series.likelihood(np.zeros(TERMS)).information, mode="r", pivoting=True)
    kept = np.sort(order[np.abs(np.diag(triangle)) > 1e-7])
    arrays = series.pieces._asdict() | {"covariates": series.covariates[:, kept][series.rows]}
    with tempfile.TemporaryDirectory() as folder:
        for name in "events", "days", "case", "covariates":
            arrays[name].astype(np.float64).tofile(Path(folder, name))
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R").resolve()], cwd=folder, check=True)
        theirs, *results = np.fromfile(Path(folder, "result"))
    print(f"{len(cases):,} cases, {len(series.rows):,} pieces, {len(kept)} terms")
    print(f"rxcohort {seconds:.2f} s, gnm {theirs:.1f} s: {theirs / seconds:.0f} times as long")
    print("Log rate ratios of comparator and target, and their standard errors")
    print("rxcohort", np.round([*np.log(ours["rate_ratio"]), *ours["standard_error"]], 5))
    print("gnm     ", np.round(results, 5))


def memory(blocks: tuple[int, ...] = (1, 20)) -> None:
    """Each size runs on Spark in a new process. A larger table holds the same people again, under new ids."""
    world = World(people=BLOCK, controls=2)
    users = world.observe(world.timelines(0))[0].table
    print(f"{'users':>12}{'cases':>12}{'jobs':>6}{'Python MB':>11}{'seconds':>9}", flush=True)
    for count in blocks:
        with tempfile.TemporaryDirectory() as folder:
            for block in range(count):
                ids = pa.array(users["person_id"].to_numpy() + block * BLOCK)
                pq.write_table(users.set_column(0, "person_id", ids), Path(folder, f"{block}.parquet"))
            # A process that is spawned would inherit this one's peak.
            process = multiprocessing.get_context("forkserver").Process(target=_on_spark, args=[world, folder])
            process.start()
            process.join()


def _on_spark(world: World, folder: str) -> None:
    jobs = []

    class Counted(SparkRows):
        def map(self, function, into):
            jobs.append(into)
            return super().map(function, into)

    with spark_session(SHORT_JOB | {"spark.driver.memory": "1g"}) as spark:
        users, start = Counted(spark.read.parquet(folder)), time.perf_counter()
        estimate(users, world.resolved_outcomes, 0)
        seconds, peak_kb = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        passes, counts = len(jobs), fitting.count_cases(users, len(world.outcomes)).query("arm == 0")
    sizes = f"{counts['users'].max():>12,}{counts['either_cases'].sum():>12,}"
    print(f"{sizes}{passes:>6}{peak_kb / 1024:>11,.0f}{seconds:>9.0f}", flush=True)


def replicates(world: World, count: int) -> pd.DataFrame:
    """The error of five estimates in each replicate, whether their intervals cover the truth, and our verdicts."""
    truths = np.log([world.comparator_ratio, world.target_ratio, world.target_ratio / world.comparator_ratio])
    rows = []
    for seed in range(count):
        users, outcomes = world.observe(world.timelines(seed))
        ours = pd.concat(estimate(users, outcomes, 0))
        errors = np.log(ours["rate_ratio"]) - truths
        rows += zip([*ARMS, "contrast"], errors, ours["standard_error"], ours["verdict"], strict=True)
        for name, (log_ratio, error), truth in (
            ("without trends", _without_trends(users.collect()), truths[1]),
            ("between people", _between_people(users.collect()), truths[2]),
        ):
            rows.append((name, log_ratio - truth, error, None))
    table = pd.DataFrame(rows, columns=["estimate", "error", "standard_error", "verdict"])
    return table.assign(covers=table["error"].abs() < 1.96 * table["standard_error"])


def _without_trends(users: pa.RecordBatch) -> tuple[float, float]:
    """The target's effect in a case series that knows nothing of age, calendar time and season."""
    ((_, cases),) = cases_by_outcome(users)
    series = Model.of(cases).series(cases)
    found = fit(CaseSeries(series.pieces, series.covariates[:, :WINDOWS], series.rows), PRIORS[:WINDOWS])
    return found.contrast(np.eye(WINDOWS)[TREATED[1]])


def _between_people(users: pa.RecordBatch) -> tuple[float, float]:
    """The rate on the target over the rate on the comparator, among all users."""
    events = owners_of(list_offsets(users["onsets"])), list_values(users["onsets"])
    episodes = [Spans(case, first + 1, last) for case, first, last in (spans_of(users, arm) for arm in ARMS)]
    pieces = cut(spans_of(users, "observed"), episodes, events, np.empty(0, int))
    counts, days = (np.bincount(pieces.windows, each)[1:3] for each in (pieces.events, pieces.days))
    with np.errstate(divide="ignore"):
        return np.diff(np.log(counts / days)).item(), np.sqrt((1 / counts).sum())


def coverage(count: int = 400) -> None:
    for people in 1500, 10_000:
        table = replicates(World(people=people), count).assign(fails=lambda rows: rows["verdict"] == "fail")
        given = table[np.isfinite(table["error"])].groupby("estimate")
        print(f"\n{people:,} people, {count} replicates, of which some may give no estimate")
        print(given[["error", "standard_error", "covers", "fails"]].mean().round(3).assign(given=given.size()))


if __name__ == "__main__":
    parts = {"gnm": against_gnm, "memory": memory, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    with threadpool_limits(1):
        for part in parser.parse_args().parts:
            parts[part]()
