"""Plants the effects of drugs in a world for screens, lists them, and scores a ranking against that list.

A harm is planted only where an oracle, who knows the outcome and the days at risk and meets no confounding, expects a z
of at least 5 at 200,000 people (or in a smaller population, at its own size). The oracle compares first diagnoses in
new users' first courses with those on the rest of the class, or for a drug without alternatives with as much unexposed
time. The counts come from a pilot population in which no drug has an effect. No screen has a say.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.screen_catalogue import FULL_PEOPLE, Catalogue
from benchmarks.screen_population import Effect, Population
from rxcohort.claims import icd

_LEAST_Z = 5
_PILOT = 20_000
_HARMS, _PROTECTIONS, _CONTRAINDICATIONS = 40, 12, 15


class Score(NamedTuple):
    average_precision: float
    false_share: float
    """The share of the signals that are false, or 0 if there are none. Each harm counts as one signal."""
    harms_signalled: int
    false_signals: int


def score(ranking: pd.DataFrame, truth: pd.DataFrame) -> Score:
    """Scores rows of `drug`, `outcome`, `rank` and perhaps `signal`. Rows without a rank are left out.

    A row is true if its outcome shares a leaf with a harm of its drug. A harm counts at its best row, and its other
    rows are skipped. One row finds one harm at most. Average precision is NaN in a world without harms.
    """
    harms = truth[truth["kind"] == "harm"]
    harms_of: dict[tuple[str, str], list[int]] = {}
    for number, (drug, leaves) in enumerate(zip(harms["drug"], harms["leaves"], strict=True)):
        for outcome in {*leaves, *(each.code for leaf in leaves for each in icd.ancestors("icd10", leaf))}:
            harms_of.setdefault((drug, outcome), []).append(number)

    def are_true(rows: pd.DataFrame) -> np.ndarray:
        found, marks = set(), []
        for pair in zip(rows["drug"].tolist(), rows["outcome"].tolist(), strict=True):
            if pair not in harms_of:
                marks.append(False)
            elif new := [harm for harm in harms_of[pair] if harm not in found]:
                found.add(new[0])
                marks.append(True)
        return np.array(marks, bool)

    ranked = ranking.dropna(subset="rank").sort_values("rank", kind="stable")
    places = np.flatnonzero(are_true(ranked)) + 1
    precision = (np.arange(1, len(places) + 1) / places).sum() / len(harms) if len(harms) else np.nan
    signals = are_true(ranked[ranked["signal"].isin([True])] if "signal" in ranked else ranked[:0])
    false = int((~signals).sum())
    return Score(float(precision), false / max(len(signals), 1), int(signals.sum()), false)


def plant(catalogue: Catalogue, seed: int, people: int) -> list[Effect]:
    """Harms, protective effects, and diagnoses that stop a drug which has no effect on them.

    A disease is affected by one drug, or by two of one class. A drug that a diagnosis stops has no other effect, and
    nor has one that treats a side effect, so no effect runs through another that the truth would leave out.
    """
    rng = np.random.default_rng([seed, 1])
    diseases = catalogue.illnesses + catalogue.outcomes
    targets = [(at, each) for at, d in enumerate(diseases) for each in (d.leaves, *d.leaves[:, None])]
    disease_of = np.array([at for at, _ in targets])
    is_category, is_illness = np.array([len(each) > 1 for _, each in targets]), disease_of < len(catalogue.illnesses)
    years, rates = _pilot(catalogue, [each for _, each in targets], rng, people)

    classmates, is_acute = [np.zeros(0, int)] * catalogue.drugs, np.zeros(catalogue.drugs, bool)
    for drugs in reversed([each for d in catalogue.conditions + catalogue.illnesses for each in d.treatments]):
        is_acute[[*drugs.drugs, *(drugs.companion or ())[:1]]] = drugs.supply > 0
        for drug in drugs.drugs:
            classmates[drug] = drugs.drugs[drugs.drugs != drug]
    reference = np.array([years[others].sum() if len(others) else years[at] for at, others in enumerate(classmates)])

    is_open = ~np.outer(is_acute, is_illness)
    for early in catalogue.early_symptoms:
        is_open[:, [diseases[at] is early.outcome for at in disease_of]] = False
    effects: list[Effect] = []

    def powered(ratio: float, least_z: float) -> np.ndarray:
        variances = np.outer(1 / (ratio * years) + 1 / reference, 1 / rates)
        return is_open & (abs(np.log(ratio)) >= least_z * np.sqrt(variances))

    def add(pairs: np.ndarray, ratio: float, stops: float, is_shared: bool = False) -> None:
        if not pairs.any():
            return
        # Between an even chance for each pair, which favours the commonest drugs, and one for each drug.
        weights = np.sqrt(pairs.sum(axis=1))
        drug = rng.choice(len(pairs), p=weights / weights.sum())
        target = rng.choice(np.flatnonzero(pairs[drug]))
        disease, others = diseases[disease_of[target]], classmates[drug]
        shares = others[pairs[others, target]][: int(is_shared and len(others) > 2)]
        for each in drug, *shares:
            earlier = any(effect.drug == each for effect in effects)
            stopping = 0 if earlier or is_acute[each] else stops
            effects.append(Effect(int(each), disease, targets[target][1], ratio, stopping))
            is_open[each] &= not (earlier or stopping)
        is_open[:, disease_of == disease_of[target]] = False
        for drugs in disease.treatments:
            is_open[[*drugs.drugs, *(drugs.companion or ())[:1]]] = False

    harms = catalogue.scaled(_HARMS, 4)
    for attempt in range(10 * harms):
        if len(effects) >= harms:
            break
        # Side effects come first, while the drugs that treat them are still without effects.
        is_side_effect = attempt < harms / 7
        sort = is_illness & is_category if is_side_effect else ~is_illness & (is_category == (rng.random() < 0.5))
        ratio = round(2 * 2 ** rng.random(), 2)
        add(powered(ratio, _LEAST_Z) & sort, ratio, 0.5 * (rng.random() < 0.4), rng.random() < 0.25)
    for _ in range(catalogue.scaled(_PROTECTIONS, 2)):
        ratio = round(rng.uniform(0.3, 0.6), 2)
        add(powered(ratio, 3) & ~is_illness & is_category, ratio, 0)
    for _ in range(catalogue.scaled(_CONTRAINDICATIONS, 2)):
        is_open[[effect.drug for effect in effects]] = False
        add(powered(2, 2) & np.outer(~is_acute, ~is_illness & is_category), 1, 0.7)
    return effects


def _pilot(
    catalogue: Catalogue, targets: list[np.ndarray], rng: np.random.Generator, people: int
) -> tuple[np.ndarray, np.ndarray]:
    """The years of new users' first courses of each drug, and the yearly rate of each target's first diagnosis."""
    pilot, years = Population(catalogue, [], rng, min(people, _PILOT)), np.zeros(catalogue.drugs)
    for drug in range(catalogue.drugs):
        courses = pilot.courses(drug)
        courses = courses.where(np.argsort(courses.start))
        first = courses.where(np.unique(courses.who, return_index=True)[1])
        days = (np.minimum(first.end, pilot.leave[first.who]) - first.start).clip(0)
        years[drug] = days[first.start >= pilot.enter[first.who] + 365].sum() / 365
    events = pilot.events()
    person, rows = events["person"].to_numpy(), events.groupby("code").indices
    cases = [len({who for leaf in leaves for who in person[rows.get(leaf, [])].tolist()}) for leaves in targets]
    rates = np.array(cases) / ((pilot.leave - pilot.enter).sum() / 365)
    return (years * min(people, FULL_PEOPLE) / pilot.people).clip(1e-9), rates.clip(1e-9)


def truth_of(catalogue: Catalogue, effects: list[Effect]) -> pd.DataFrame:
    """Every effect of a drug on a diagnosis, and the traps, whose `ratio` is 1. `leaves` are the outcome's codes."""
    rows = []

    def add(drugs: np.ndarray | list[int], leaves: np.ndarray, kind: str, effect: Effect | None = None) -> None:
        codes = [catalogue.leaves[leaf] for leaf in leaves]
        details = (effect.ratio, effect.stops > 0, bool(effect.disease.treatments)) if effect else (1.0, False, False)
        for category in sorted({code[:3] for code in codes}):
            own = tuple(code for code in codes if code[:3] == category)
            outcome = (own[0], "leaf") if len(own) == 1 else (f"icd10:{category}", "category")
            rows.extend((catalogue.drug_names[drug], *outcome, kind, *details, own) for drug in drugs)

    for effect in effects:
        if effect.ratio != 1:
            add([effect.drug], effect.leaves, "harm" if effect.ratio > 1 else "protective", effect)
    for early in catalogue.early_symptoms:
        add(early.mistaken_for.treatments[0].drugs, early.outcome.leaves, "early_symptom")
        add(early.mistaken_for.treatments[0].drugs, np.array([early.symptom]), "reason")
    for disease in catalogue.conditions + catalogue.illnesses:
        for drugs in disease.treatments:
            add([*drugs.drugs, *(drugs.companion or ())[:1]], disease.leaves, "reason")
            if drugs.channel:
                factor, position, _ = drugs.channel
                raised = [each for each in catalogue.illnesses + catalogue.outcomes if factor in each.causes]
                for each in catalogue.conditions[factor], *raised:
                    add([drugs.drugs[position]], each.leaves, "channelling")
    columns = ["drug", "outcome", "level", "kind", "ratio", "stops_drug", "is_treated", "leaves"]
    return pd.DataFrame(rows, columns=columns).drop_duplicates(["drug", "outcome", "kind"], ignore_index=True)
