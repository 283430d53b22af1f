"""Bias, error and coverage of each method in each world of the validity suite, and how often a pass is wrong.

python -m benchmarks.simulation_study run FILE REPLICATES [WORLD[:PEOPLE] ...]
python -m benchmarks.simulation_study summarise FILE
python -m benchmarks.simulation_study scan REPLICATES [WORLD ...]

`run` adds to the CSV file the replicates that it lacks.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks.kernel_embedding import embed_for_studies
from benchmarks.study_worlds import FIRST_SEED, WORLDS, World
from benchmarks.worlds import Sample
from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.effects import DIAGNOSTICS, ESTIMATES, SCAN
from rxcohort.tables.study import ADJUSTMENTS, FOLLOW_UP, MEMBER_WEIGHTS, PAIRS

_RATIOS = {"": "hazard_ratio", "calibrated_": "calibrated_hazard_ratio", "bias_adjusted_": "bias_adjusted_ratio"}


def study_of(sample: Sample, settings: StudySettings, seed: int = 0) -> InMemoryStudy:
    """The study, with embeddings that are trained on its own claims."""
    embeddings, groups = embed_for_studies(sample.timelines, sample.codes)
    return InMemoryStudy(sample.timelines, sample.codes, settings, embeddings, seed, groups)


def marginal_log_ratio(hazards: np.ndarray, days: np.ndarray, weights: np.ndarray, ratio: float) -> float:
    """What Cox would find if each of these people were followed under both drugs, with no random error."""
    if ratio == 1:
        return 0
    steps = np.linspace(1, days.max(), 40)[:, None]
    at_risk = [weights * (days >= steps) * np.exp(-factor * hazards * steps) for factor in (1, ratio)]
    people = [rows.sum(axis=1).clip(1e-12) for rows in at_risk]
    events = [rows @ (factor * hazards) for rows, factor in zip(at_risk, (1, ratio), strict=True)]
    return brentq(lambda b: (events[1] - sum(events) / (1 + people[0] / people[1] / np.exp(b))).sum(), -5, 5)


def judge(study: InMemoryStudy, sample: Sample, world: World) -> Iterator[dict]:
    """A row for each method: its errors against the marginal ratio among the people whom it weighs."""
    settings, hidden = study.study.settings, sample.hidden.set_index("person_id")
    (harm,) = settings.outcomes
    members, pairs = study.rows(MEMBER_WEIGHTS).join(study.rows(FOLLOW_UP)).collect(), study.table(PAIRS)
    hazards, days = (
        hidden["harm_hazard"][values(members, "person_id")].to_numpy(),
        values(members, f"{settings.follow_up}_days"),
    )
    weights = dict(zip(study.table(ADJUSTMENTS)["method"], list_matrix(members["weights"]).T, strict=True))
    checks = study.table(DIAGNOSTICS).query("outcome == @harm and follow_up == @settings.follow_up")
    for method, rows in study.table(ESTIMATES).query("follow_up == @settings.follow_up").groupby("method"):
        found, controls = rows[~rows["negative_control"]].iloc[0], rows[rows["negative_control"]]
        truth = marginal_log_ratio(hazards, days, weights[method], sample.hazard_ratios[harm])
        own = pairs[pairs["method"] == method]
        sides = (
            hidden.loc[own[side], world.confounders].reset_index(drop=True) * 1.0
            for side in ("target_id", "comparator_id")
        )
        row = {
            "method": method,
            "targets": found["target_people"],
            "standard_error": found["standard_error"],
            "verdict": found["verdict"],
            "null_error": np.log(controls["hazard_ratio"]).mean(),
            "correlation": pd.DataFrame.corrwith(*sides).mean() if len(own) else np.nan,
            **dict(checks.loc[checks["method"] == method, ["diagnostic", "verdict"]].to_numpy()),
        }
        for prefix, name in _RATIOS.items():
            row[f"{prefix}error"] = np.log(found[name]) - truth
            is_covered = found[f"{prefix}ci_low"] <= np.exp(truth) <= found[f"{prefix}ci_high"]
            row[f"{prefix}covered"] = float(is_covered) if pd.notna(found[name]) else np.nan
        yield row


def replicate(name: str, seed: int) -> pd.DataFrame:
    """`name` is a world's, with a number of people after a colon if not its usual one."""
    world, _, people = name.partition(":")
    sample = WORLDS[world].make(seed, int(people or WORLDS[world].people))
    rows = judge(study_of(sample, WORLDS[world].study()), sample, WORLDS[world])
    return pd.DataFrame(rows).assign(world=name, seed=seed)


def run(file: Path, replicates: int, names: list[str], first_seed: int = FIRST_SEED) -> None:
    """The worlds take turns, so that a run that is cut short has as many replicates of each."""
    done = set(pd.read_csv(file)[["world", "seed"]].itertuples(index=False, name=None)) if file.exists() else set()
    for seed in range(first_seed, first_seed + replicates):
        for name in (name for name in names if (name, seed) not in done):
            replicate(name, seed).round(5).to_csv(file, mode="a", header=not file.exists(), index=False)


def _rms(errors: pd.Series) -> float:
    return np.sqrt(np.square(errors).mean())


def compare_methods(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(["world", "method"], sort=False).agg(
        replicates=("error", "count"),
        targets=("targets", "mean"),
        bias=("error", "mean"),
        bias_error=("error", "sem"),
        null_bias=("null_error", "mean"),
        rmse=("error", _rms),
        standard_error=("standard_error", "mean"),
        coverage=("covered", "mean"),
        correlation=("correlation", "mean"),
    )


def judge_answers(rows: pd.DataFrame) -> pd.DataFrame:
    """Of the primary method. An answer's interval is the calibrated one."""
    rows = rows[rows["method"] == StudySettings.model_fields["method"].default]
    passes = rows["verdict"] == "pass"
    rows = rows.assign(
        passes=passes,
        fails=rows["verdict"] == "fail",
        passed_wrongly=1 - rows["calibrated_covered"].where(passes),
        uncalibrated_wrongly=1 - rows["covered"].where(passes),
        has_bias_analysis=rows["bias_adjusted_error"].notna(),
        # Where the bias analysis is not shown, the reader is left with the calibrated ratio.
        best_error=rows["bias_adjusted_error"].fillna(rows["calibrated_error"]),
    )
    means = [
        "passes",
        "fails",
        "passed_wrongly",
        "uncalibrated_wrongly",
        "calibrated_covered",
        "has_bias_analysis",
        "bias_adjusted_covered",
    ]
    by_world = pd.concat([rows, rows.assign(world="all")]).groupby("world", sort=False)
    return by_world[means].mean().join(by_world[["error", "calibrated_error", "best_error"]].agg(_rms))


def judge_scan(name: str, has_controls: bool, replicates: int) -> pd.Series:
    """The scan in a world where only the outcome differs by drug. The harm is found by its name among the groups."""
    world, rows = WORLDS[name], []
    for seed in range(FIRST_SEED, FIRST_SEED + replicates):
        sample, (harm,) = world.make(seed, world.people), world.settings["outcomes"]
        settings = world.study(scan=True, **{} if has_controls else {"negative_controls": {}})
        ranked = study_of(sample, settings).table(SCAN).set_index("outcome")
        others = ranked.drop(harm if sample.hazard_ratios[harm] != 1 else []).query("signal")
        row = {"tested": ranked["rank"].count(), "first": ranked["rank"][harm] == 1, "signal": ranked["signal"][harm]}
        rows.append(row | {"false": len(others), "false_unflagged": (~others["likely_reason"].astype(bool)).sum()})
    return pd.DataFrame(rows).mean().rename(f"{name}, {'with' if has_controls else 'no'} controls")


if __name__ == "__main__":
    command, first, *rest = sys.argv[1:]
    if command == "scan":
        cases = product(rest or ["earlier_outcome", "late_reason", "simulator_poorly_coded"], (True, False))
        print(pd.DataFrame(judge_scan(*case, int(first)) for case in cases).round(2).to_string())
        sys.exit()
    if command == "run":
        run(Path(first), int(rest[0]), rest[1:] or [*WORLDS])
    for summarise in compare_methods, judge_answers:
        print(summarise(pd.read_csv(first)).round(3).to_string())
