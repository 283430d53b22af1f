"""Bias, error and coverage of each method over many simulated populations, and the outcome scan's error rate.

python -m benchmarks.simulation_study methods SCENARIO [POPULATIONS_OF_EACH_WORLD]
python -m benchmarks.simulation_study scan SCENARIO
"""

import sys
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks import study_worlds as plan
from benchmarks.kernel_embedding import embed
from benchmarks.worlds import sample_from
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.settings.study import StudySettings
from rxcohort.simulator import COMPARATOR, HARM, NULLS, TARGET, build_world, draw_population
from rxcohort.study.adjustments import METHODS
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.effects import ESTIMATES, SCAN
from rxcohort.tables.study import COHORT, FOLLOW_UP, MEMBER_WEIGHTS

DRUGS = {"target": TARGET, "comparator": COMPARATOR}
#: People, and populations of each world. A harm of 2 is barely detectable among hundreds of groups in the smaller.
SCAN_SIZES = {plan.PEOPLE: 4, 150_000: 2}


@cache
def embedded_world(scenario, seed):
    world = build_world(scenario, seed)
    training = sample_from(world, plan.EMBEDDING_SEED, plan.PEOPLE)
    return world, embed(training.timelines, training.codes, EmbeddingSettings(min_people=15))[0]


def replicates(scenario, settings, populations, world_seeds, people=plan.PEOPLE):
    """Each population's study, with the hidden truth of its members."""
    for world_seed in world_seeds:
        world, embeddings = embedded_world(scenario, world_seed)
        for seed in populations:
            # Nobody else can enter the cohort, so only the two drugs' users need their events drawn.
            users = np.flatnonzero(draw_population(world, seed, people, with_events=False).hidden["reason"] >= 0)
            sample = sample_from(world, seed, users)
            study = InMemoryStudy(sample.timelines, sample.codes, settings, embeddings)
            yield study, sample.hidden.set_index("person_id").loc[study.table(COHORT)["person_id"]]


def marginal_log_ratio(hazards, days, weights, ratio):
    """What Cox would find if each of these people were followed under both drugs, with no random error."""
    weeks = np.arange(1, days.max() + 1, 7)
    followed = weights * (days >= weeks[:, None])
    at_risk = [followed * np.exp(-factor * hazards * weeks[:, None]) for factor in (1, ratio)]
    people = [rows.sum(axis=1) for rows in at_risk]
    events = [rows @ (factor * hazards) for rows, factor in zip(at_risk, (1, ratio), strict=True)]
    return brentq(lambda b: (events[1] - sum(events) / (1 + people[0] / people[1] / np.exp(b))).sum(), -5, 5)


def judge(study, hidden, ratio):
    scores, follow_up = study.table(MEMBER_WEIGHTS).set_index("person_id"), study.table(FOLLOW_UP)
    had_harm = follow_up["onsets"].map(lambda onsets: (onsets <= 0).any()).set_axis(scores.index)
    estimates = study.table(ESTIMATES).query("follow_up == 'as_treated'").set_index("method")
    for position, method in enumerate(METHODS):
        sets, given = scores["sets"].str[position], scores["weights"].str[position]
        weights = (given * ~had_harm.groupby(sets).transform("any")).to_numpy()
        rows = weights > 0
        days = follow_up["as_treated_days"].to_numpy()
        truth = marginal_log_ratio(hidden["harm_hazard"].to_numpy()[rows], days[rows], weights[rows], ratio)
        found = estimates.loc[method]
        row = {
            "method": method,
            "targets": found["target_people"],
            "error": np.log(found["hazard_ratio"]) - truth,
            "covered": found["ci_low"] <= np.exp(truth) <= found["ci_high"],
        }
        if METHODS[method].is_matching:
            pairs = sets[~scores["treated"] & (given > 0)]
            sides = (hidden.loc[ids, plan.CONFOUNDERS].reset_index(drop=True) * 1.0 for ids in (pairs, pairs.index))
            row["correlation"] = pd.DataFrame.corrwith(*sides).mean()
        yield row


def compare_methods(scenario, populations=plan.POPULATION_SEEDS, world_seeds=plan.WORLD_SEEDS):
    studies = replicates(scenario, StudySettings(**DRUGS, outcomes={HARM: HARM}), populations, world_seeds)
    rows = pd.DataFrame(row for study, hidden in studies for row in judge(study, hidden, scenario.hazard_ratio))
    return rows.groupby("method", sort=False).agg(
        replicates=("error", "count"),
        targets=("targets", "mean"),
        bias=("error", "mean"),
        bias_error=("error", "sem"),
        rmse=("error", lambda errors: np.sqrt(np.square(errors).mean())),
        coverage=("covered", "mean"),
        correlation=("correlation", "mean"),
    )


def judge_scan(scenario, people, populations, world_seeds=plan.WORLD_SEEDS):
    settings = StudySettings(**DRUGS, negative_controls={name: name for name in NULLS}, scan=True)
    rows = []
    for study, _ in replicates(scenario, settings, populations, world_seeds, people):
        ranked = study.table(SCAN).set_index("outcome")
        signals = ranked.index[ranked["signal"]]
        false = [name for name in signals if name != HARM or scenario.hazard_ratio == 1]
        rows.append(
            {
                "groups_tested": ranked["rank"].count(),
                "harm_first": ranked["rank"][HARM] == 1,
                "harm_is_signal": HARM in signals,
                "false_discovery_rate": len(false) / max(len(signals), 1),
            }
        )
    return pd.DataFrame(rows).mean().rename(f"{len(rows)} of {people:,} people")


def judge_scans(scenario):
    return pd.DataFrame(judge_scan(scenario, size, plan.POPULATION_SEEDS[:count]) for size, count in SCAN_SIZES.items())


if __name__ == "__main__":
    part, name, *count = sys.argv[1:]
    scenario = (plan.SCENARIOS | {"no_harm": plan.NO_HARM})[name]
    populations = plan.POPULATION_SEEDS[: int(count[0]) if count else None]
    table = judge_scans(scenario) if part == "scan" else compare_methods(scenario, populations)
    print(f"\n{name}\n{table.round(3).to_string()}")
