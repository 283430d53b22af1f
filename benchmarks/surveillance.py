"""False signals and power of surveillance.

python -m benchmarks.surveillance series [SERIES [CASE ...]]
python -m benchmarks.surveillance controls [SERIES]
python -m benchmarks.surveillance claims REPLICATES [WORLD ...]

`series` gives made-up matched sets to the product's risk sets and decisions, and `controls` made-up events to its
calibration. `claims` runs the whole study at each delivery of a world of the validity suite.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

import rxcohort
from benchmarks.simulation_study import study_of
from benchmarks.study_worlds import FIRST_SEED, WORLDS
from rxcohort.days import date_of
from rxcohort.stats.risk_sets import AtRisk
from rxcohort.stats.sequential import Events, Spending
from rxcohort.study.surveillance.counting import Look, chances_of_new_events
from rxcohort.study.surveillance.decision import Tested, decide, systematic_error
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.study import COHORT
from rxcohort.tables.surveillance import SURVEILLANCE_MEMBERS

PLAN, LOOKS, HARM = Spending(200, 0.05, 0.5), 24, 1.5
#: The targets and comparators of a matched set, and the share of such sets.
SETS = {(1, 1): 0.55, (1, 2): 0.17, (1, 3): 0.1, (1, 6): 0.05, (2, 1): 0.1, (3, 1): 0.03}


class Case(NamedTuple):
    hazard_ratio: float
    people: int
    """Enough for the planned events to come by one of the last looks."""
    hazard: float
    drift: float
    """Within a delivery, the density of targets' starts rises by this power, and that of comparators' falls."""


CASES = {
    "null": Case(1, 11_000, 8e-4, 0.1),
    "harm": Case(HARM, 9_600, 8e-4, 0.1),
    "small-null": Case(1, 4_400, 2.6e-3, 1),
    "small-harm": Case(HARM, 3_700, 2.6e-3, 1),
}


def one_series(case: Case, seed: int) -> dict:
    """The last look of a series, and whether a plain test at each look would have signalled.

    Sets with more targets are at higher risk, and so are the first weeks. Targets start later within each delivery,
    and stop sooner. Claims are a month late on average, and one in ten half a year.
    """
    rng = np.random.default_rng(seed)
    dates = 180 + np.cumsum([0, *rng.integers(7, 90, LOOKS - 1)])
    shapes, shares = np.array([*SETS]), np.array([*SETS.values()])
    kinds = rng.choice(len(shapes), int(case.people / (shares @ shapes.sum(axis=1))), p=shares)
    waves = np.searchsorted(dates, rng.integers(0, dates[-1], len(kinds)))
    sets, treated = np.divmod(np.repeat(np.arange(2 * len(kinds)), shapes[kinds, ::-1].ravel()), 2)
    kind, wave, treated, size = kinds[sets], waves[sets], treated == 1, len(sets)
    opens = np.append(0, dates)[wave]
    places = rng.beta(1 + case.drift * treated, 1 + case.drift * ~treated)
    index_days = opens + 1 + ((dates[wave] - opens) * places).astype(int)
    stops = 30 + rng.exponential(np.where(treated, 200, 300)).astype(int)
    risks = (shapes[:, 0] / shapes[:, 1])[kind] ** 0.5 * rng.gamma(4, 1 / 4, len(kinds))[sets]
    hazards = case.hazard * risks * np.where(treated, case.hazard_ratio, 1)
    onsets = np.ceil((rng.exponential(size=size) / hazards) ** (1 / 0.7)).clip(max=1e6).astype(int)
    arrivals = index_days + onsets + rng.exponential(np.where(rng.random(size) < 0.1, 180, 15))

    days_seen, is_counted, looks, counts, targets = np.full(size, -1), np.zeros(size, bool), [], [], 0
    row, is_plain_signal = {"alpha_spent": 0.0}, False
    for number, date in enumerate(dates):
        followed = np.where(wave <= number, np.minimum(stops, date - index_days), -1)
        ends = np.where(is_counted, -1, np.where(arrivals <= date, onsets, 10**6))
        cases = np.flatnonzero((ends >= 1) & (ends <= followed))
        at_risk = AtRisk(wave * len(shapes) + kind, treated, index_days, np.ones(size, int), np.minimum(followed, ends))
        chances = chances_of_new_events(at_risk, days_seen, cases, Look(number + 1, dates[: number + 1]))
        days_seen, is_counted[cases], is_informative = followed, True, chances % 1 > 0
        looks.append(Events(*np.unique(chances[is_informative], return_counts=True)))
        targets += int(treated[cases[is_informative]].sum())
        row = decide(looks, targets, Tested(counts, row["alpha_spent"]), PLAN, None, True)
        counts.append(row["critical_events"])
        is_plain_signal |= 2 * row["llr"] > norm.isf(PLAN.alpha) ** 2
        if row["status"] != "continue":
            break
    share = row["events"] / is_counted.sum()
    return row | {"look": number + 1, "plain_signal": is_plain_signal, "informative_share": share}


def judge_series(name: str, count: int) -> pd.Series:
    case = CASES[name]
    rows = pd.DataFrame(one_series(case, FIRST_SEED + seed) for seed in range(count))
    plan = rxcohort.power(PLAN.planned_events, case.hazard_ratio, looks=LOOKS)
    figures = {
        "signals": rows["signal"].mean(),
        "error": rows["signal"].sem(),
        "planned": plan["power"].item(),
        "events_to_signal": rows["effective_events"][rows["signal"]].mean(),
        "planned_to_signal": plan["events_to_signal"].item(),
        "unfinished": (rows["status"] == "continue").mean(),
    }
    return pd.Series(figures | rows[["look", "plain_signal", "informative_share"]].mean().to_dict(), name=name)


def one_biased_series(seed: int, hazard_ratio: float, bias: float, control_events: int, controls: int = 20) -> bool:
    """Whether an outcome signals in four looks, if each systematic error has `bias` as its mean and its SD.

    A control has `control_events` by the last look, on average. With none, the study has no controls.
    """
    rng, size, looks = np.random.default_rng(seed), PLAN.planned_events // 4, 4
    errors = rng.normal(bias, bias, 1 + controls * bool(control_events))
    events = rng.poisson(control_events / looks, (looks, len(errors) - 1))
    targets = rng.binomial(events, expit(errors[1:])).cumsum(axis=0)
    own_targets = rng.binomial(size, expit(errors[0] + np.log(hazard_ratio)), looks).cumsum()
    new, counts, row = Events(np.array([0.5]), np.array([size])), [], {"alpha_spent": 0.0}
    for look, own in enumerate(own_targets, 1):
        totals = [new._replace(counts=np.array([total])) for total in events[:look].sum(axis=0)]
        error = systematic_error([*zip(totals, targets[look - 1], strict=True)])
        row = decide([new] * look, own, Tested(counts, row["alpha_spent"]), PLAN, error, True)
        counts.append(row["critical_events"])
        if row["signal"]:
            break
    return row["signal"]


def one_world(name: str, seed: int, looks: int = 6) -> pd.Series:
    """The controls are tested too, without calibration, under a plan that is too long to end or signal early."""
    world = WORLDS[name]
    sample, controls = world.make(seed, world.people), world.settings["negative_controls"]
    settings = {"outcomes": world.settings["outcomes"] | controls, "negative_controls": {}, "claims_lag_days": 0}
    settings["surveillance"] = {"events": 100_000, "alpha": 0.0001, "spending": 5}
    whole, study = study_of(sample, world.study(**settings)), None
    days = np.quantile(whole.table(COHORT)["index_date"].to_numpy("datetime64[D]").astype(int), [0.25, 1])
    for day in [*np.linspace(*days, looks - 1).astype(int), int(sample.codes["last_day"].max())]:
        study, earlier = whole.variant(world.study(data_through=date_of(int(day)), **settings)), study
        rows = study.look(date_of(int(day)), earlier)
    last = rows.groupby("outcome").tail(1).set_index("outcome")
    primary = study.table(ESTIMATES).query("is_primary").set_index("outcome")
    (harm,), nulls = world.settings["outcomes"], [*controls]
    chances = np.concatenate(study.table(SURVEILLANCE_MEMBERS)["chances"])
    information = (chances * (1 - chances))[chances % 1 > 0].mean()
    scores = (last["target_events"] - last["expected_target_events"]) / np.sqrt(information * last["events"])
    return pd.Series(
        {
            "information": information,
            "null_mean_square": np.square(scores[nulls]).mean(),
            "null_log_ratio": np.log(last["hazard_ratio"][nulls]).mean(),
            "primary_null_log_ratio": np.log(primary["hazard_ratio"][nulls]).mean(),
            "ratio": last["hazard_ratio"][harm],
            "primary_ratio": primary["hazard_ratio"][harm],
            "events_tested": last["events"][nulls].sum() / primary.filter(like="_events").loc[nulls].sum().sum(),
        }
    )


if __name__ == "__main__":
    command, *rest = sys.argv[1:]
    count = int(rest[0]) if rest else 2_000
    if command == "series":
        for name in rest[1:] or CASES:
            print(judge_series(name, count).round(4).to_string(name=True), flush=True)
    if command == "controls":
        for case in (1, 0.15, 0), (1, 0.15, 1), (1, 0.15, 200), (2, 0, 10):
            signals = pd.Series([one_biased_series(FIRST_SEED + seed, *case) for seed in range(count)])
            print(f"ratio, bias, events of a control: {case}, signals: {signals.mean():.3f} ({signals.sem():.3f})")
    for name in rest[1:] or ["slow_onset", "icd_revision", "same_day_drug"] if command == "claims" else ():
        found = pd.DataFrame(one_world(name, FIRST_SEED + seed) for seed in range(count))
        print(name, found.agg(["mean", "sem"]).round(3).to_string(), sep="\n", flush=True)
