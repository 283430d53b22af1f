"""Draws a world: its conditions, their codes and drugs, side effects and outcome risks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rxcohort.errors import UserError
from rxcohort.simulator import catalogue, diabetes, kernel
from rxcohort.simulator.catalogue import COMPARATOR, HARM, NULLS, TARGET, TRAITS, Condition, Risk

FEWEST_CODES, MOST_CODES = 1_000, 100_000
MOST_CODES_IN_TWO_REVISIONS = 90_000  # With each diagnosis twice, they still fit into the bits of a packed event.
KIND_SHARES = {"drug": 0.10, "diagnosis": 0.43, "procedure": 0.47}
MENU_SLOTS, SIDE_EFFECT_SLOTS, BACKGROUND_SLOTS = 128, 32, 2**20


@dataclass(frozen=True)
class Scenario:
    """What kind of world to draw."""

    codes: int = 3_000
    side_effects: bool = True
    well_recorded: bool = False  # every trait is coded on the day a study drug is started
    hazard_ratio: float = 2.0
    harm_causes_switch: bool = False
    diabetes_share: float = 0.0  # of the people, who then start an SGLT2 or a DPP-4 inhibitor

    def __post_init__(self) -> None:
        most = MOST_CODES_IN_TWO_REVISIONS if self.diabetes_share else MOST_CODES
        if not FEWEST_CODES <= self.codes <= most:
            raise UserError(f"codes must be from {FEWEST_CODES:,} to {most:,}, not {self.codes:,}.")
        if not 0 < self.hazard_ratio <= 100:
            raise UserError(f"hazard_ratio must be above 0 and at most 100, not {self.hazard_ratio}.")
        if not 0 <= self.diabetes_share <= 1:
            raise UserError(f"diabetes_share must be from 0 to 1, not {self.diabetes_share}.")


@dataclass(frozen=True, eq=False)
class World:
    """`codes` has a row (kind, system, code) for each code index; `indications` a row for each true pair."""

    scenario: Scenario
    codes: pd.DataFrame
    indications: pd.DataFrame
    rules: kernel.Rules
    diabetes_rules: diabetes.Rules | None = None

    @property
    def years(self) -> range:
        first = diabetes.FIRST_YEAR if self.diabetes_rules else kernel.FIRST_YEAR
        return range(first, first + round(kernel.DAYS / 365.25))

    @property
    def first_day(self) -> int:
        """The first day of the data, counted from 1970-01-01."""
        return int(np.datetime64(f"{self.years.start}-01-01").astype(int))

    def index(self, code: str) -> int:
        return pd.Index(self.codes["code"]).get_loc(code)

    @property
    def hazard_ratios(self) -> dict[str, float]:
        """The true ratio of target against comparator, as treated, for each outcome."""
        return {HARM: float(self.scenario.hazard_ratio)} | dict.fromkeys(NULLS, 1.0)


def build_world(scenario: Scenario, seed: int) -> World:
    """The world of a seed. Scenarios with the same number of codes share everything that they do not name."""
    if seed < 0:
        raise UserError(f"seed must be 0 or more, not {seed}.")
    rng = np.random.default_rng(seed)
    traits = [replace(trait, coded=1.0) if scenario.well_recorded else trait for trait in catalogue.TRAIT_CONDITIONS]
    named = [*traits, *catalogue.CONDITIONS]
    kinds = _named_codes(named)
    tail = {
        kind: [f"{kind}_{number:05}" for number in range(round(share * scenario.codes) - [*kinds.values()].count(kind))]
        for kind, share in KIND_SHARES.items()
    }
    kinds |= {code: kind for kind, codes in tail.items() for code in codes}
    index = {code: position for position, code in enumerate(kinds)}
    conditions = [*named, *_draw_conditions(rng, tail)]
    risks = [condition.risk for condition in conditions]
    risks += [replace(risk, base=risk.base / 365) for risk in [catalogue.HARM_RISK, *_draw_null_risks(rng)]]

    systems = [0] * len(traits) + [1 + row % (kernel.BODY_SYSTEMS - 1) for row in range(len(conditions) - len(traits))]
    records = [
        (index[condition.diagnoses.split()[0]], system, condition.chronic, condition.treated, condition.coded)
        for condition, system in zip(conditions, systems, strict=True)
    ]
    # Noise never emits the codes of the study or of a trait, so that the planted truth stays exact.
    reserved = {TARGET, COMPARATOR, HARM, *NULLS, *(code for trait in traits for code in trait.diagnoses.split())}
    free = {kind: [index[code] for code in kinds if kinds[code] == kind and code not in reserved] for kind in tail}
    side_effects = _draw_side_effects(rng, index, free)
    target_odds = catalogue.TARGET_ODDS * _by_traits(catalogue.TARGET_LEANING)
    rules = kernel.Rules(
        conditions=np.array(records, kernel.CONDITION),
        menus=np.array([_condition_menus(condition, index) for condition in conditions]),
        by_demography=np.stack([_by_demography(risk) for risk in risks], axis=-1),
        by_traits=np.stack([_by_traits(risk.traits) for risk in risks], axis=-1),
        target_share=target_odds / (1 + target_odds),
        side_effects=side_effects if scenario.side_effects else np.full_like(side_effects, -1),
        background=_draw_background(rng, index, free),
        trait_count=len(TRAITS),
        depression=TRAITS.index("depressed"),
        well_recorded=scenario.well_recorded,
        hazard_ratio=float(scenario.hazard_ratio),
        harm_causes_switch=scenario.harm_causes_switch,
    )
    pairs = {(drug, code) for each in conditions for drug in each.drugs.split() for code in each.diagnoses.split()}
    codes = pd.DataFrame({"kind": kinds.values(), "system": "local", "code": kinds.keys()})
    indications = pd.DataFrame(sorted(pairs), columns=["drug", "diagnosis"])
    if not scenario.diabetes_share:
        return World(scenario, codes, indications, rules)
    codes, diabetes_rules = diabetes.build(codes, scenario.diabetes_share, rng)
    renamed = dict(zip(kinds, codes["code"], strict=False))
    return World(scenario, codes, indications.apply(lambda column: column.map(renamed)), rules, diabetes_rules)


def _named_codes(conditions: Sequence[Condition]) -> dict[str, str]:
    """The kind of each named code, starting with the codes whose indices the kernel knows."""
    lists = [("drug", f"{TARGET} {COMPARATOR}"), ("diagnosis", " ".join([HARM, *NULLS]))]
    lists += [("diagnosis", f"{catalogue.ROUTINE_DIAGNOSES} {catalogue.SIDE_EFFECTS}")]
    lists += [("procedure", catalogue.ROUTINE_PROCEDURES)]
    for each in conditions:
        lists += [("drug", each.drugs), ("diagnosis", f"{each.diagnoses} {each.symptoms}")]
        lists += [("procedure", each.procedures)]
    return {code: kind for kind, codes in lists for code in codes.split()}


def _draw_conditions(rng: np.random.Generator, tail: Mapping[str, list[str]]) -> list[Condition]:
    """The long tail. Conditions take the body systems in turn, and mostly share drugs and procedures within one."""
    count = len(tail["diagnosis"]) // 9
    diagnoses = rng.permutation(tail["diagnosis"])
    own, symptoms = diagnoses[: 4 * count].reshape(count, 4), diagnoses[4 * count : 5 * count]
    drugs, procedures = rng.permutation(tail["drug"]), rng.permutation(tail["procedure"])
    systems = kernel.BODY_SYSTEMS - 1

    def shared(pool: np.ndarray, row: int, most: int) -> list[str]:
        near = pool[row % systems :: systems]
        pools = [near if len(near) and rng.random() < 0.8 else pool for _ in range(rng.integers(1, most + 1))]
        return [codes[rng.integers(len(codes))] for codes in pools]

    def listed(codes: Sequence[str]) -> str:
        return " ".join(rng.permutation(list(dict.fromkeys(codes))))

    conditions = []
    for row, odds in enumerate(4 * rng.permutation(_zipf(count, 0.7))):
        traits = {trait: rng.lognormal(0.3, 0.5) for trait in TRAITS if rng.random() < 0.15}
        condition = Condition(
            risk=Risk(odds, rng.lognormal(0.1, 0.2), rng.lognormal(0, 0.5), traits),
            diagnoses=" ".join(own[row, : rng.integers(1, 5)]),
            symptoms=listed(shared(symptoms, row, 3)),
            procedures=listed([*procedures[row::count][:4], *shared(procedures, row, 3)]),
            drugs=listed([*drugs[row::count], *shared(drugs, row, 3)]),
            chronic=rng.random() < 0.45,
            treated=rng.uniform(0.3, 0.9),
            coded=rng.uniform(0.5, 1.0),
        )
        conditions.append(condition)
    return conditions


def _draw_null_risks(rng: np.random.Generator) -> list[Risk]:
    """The traits lower one null in nine, leave another alone, and raise the rest to different degrees."""
    risks = []
    for direction in rng.permutation(np.resize([-0.6, 0, 1, 1, 1, 1, 1, 1, 1], len(NULLS))):
        ratios = np.exp(direction * rng.random(len(TRAITS)) * [1.2, 0.7, 0.7, 0.4, 0.15, 0.15])
        base = rng.uniform(0.012, 0.03) / ratios.prod() ** 0.35
        risks.append(
            Risk(base, rng.lognormal(0.03, 0.08), rng.lognormal(0, 0.2), dict(zip(TRAITS, ratios, strict=True)))
        )
    return risks


def _draw_side_effects(rng: np.random.Generator, index: Mapping[str, int], free: Mapping[str, list[int]]) -> np.ndarray:
    """A menu for each drug: a common complaint, and two diagnoses of any sort, other drugs' indications included."""
    common, diagnoses = [index[code] for code in catalogue.SIDE_EFFECTS.split()], np.array(free["diagnosis"])
    menus = np.full((len(index), SIDE_EFFECT_SLOTS), -1, np.int32)
    for drug in free["drug"]:
        effects = [rng.choice(common), *rng.choice(diagnoses, 2), -1]
        menus[drug] = _menu(effects, [*rng.uniform(0.03, 0.14, 3), 0.75], SIDE_EFFECT_SLOTS)
    # The study drugs share theirs, so that the harm is the only outcome on which they differ.
    menus[[index[TARGET], index[COMPARATOR]]] = _menu([*common[:3], -1], [0.1, 0.06, 0.04, 0.8], SIDE_EFFECT_SLOTS)
    return menus


def _draw_background(rng: np.random.Generator, index: Mapping[str, int], free: Mapping[str, list[int]]) -> np.ndarray:
    """Routine care, stray diagnoses and procedures, and drugs given for no recorded reason."""
    parts = [
        ([index[code] for code in catalogue.ROUTINE_PROCEDURES.split()], 0.28, 1.0),
        ([index[code] for code in catalogue.ROUTINE_DIAGNOSES.split()], 0.14, 1.0),
        (rng.permutation(free["procedure"]).tolist(), 0.30, 0.9),
        (rng.permutation(free["diagnosis"]).tolist(), 0.25, 0.9),
        (rng.permutation(free["drug"]).tolist(), 0.03, 0.5),
    ]
    weights = np.concatenate([share * _zipf(len(codes), power) for codes, share, power in parts])
    return _menu([code for codes, _, _ in parts for code in codes], weights.tolist(), BACKGROUND_SLOTS)


def _condition_menus(condition: Condition, index: Mapping[str, int]) -> list[np.ndarray]:
    def menu(*parts: tuple[str, float]) -> np.ndarray:
        lists = [([index[code] for code in codes.split()] or [-1], share) for codes, share in parts]
        weights = [weight for codes, share in lists for weight in share * _zipf(len(codes), 1.0)]
        return _menu([code for codes, _ in lists for code in codes], weights, MENU_SLOTS)

    return [
        menu((condition.diagnoses, 0.78), (condition.symptoms, 0.22)),
        menu((condition.procedures, 0.6), ("office_visit", 0.2), ("", 0.2)),
        menu((condition.drugs, 1.0)),
    ]


def _menu(codes: Sequence[int], weights: Sequence[float], slots: int) -> np.ndarray:
    edges = np.cumsum(weights) / np.sum(weights)
    return np.array(codes, np.int32)[np.searchsorted(edges, (np.arange(slots) + 0.5) / slots)]


def _zipf(count: int, power: float) -> np.ndarray:
    weights = np.arange(1, count + 1) ** -power
    return weights / weights.sum()


def _by_demography(risk: Risk) -> np.ndarray:
    decades = (np.arange(kernel.OLDEST + 1) - 50) / 10
    return risk.base * np.outer(risk.per_decade**decades, [1, risk.female])


def _by_traits(ratios: Mapping[str, float]) -> np.ndarray:
    present = np.arange(2 ** len(TRAITS))[:, None] >> np.arange(len(TRAITS)) & 1
    return np.where(present, [ratios.get(trait, 1.0) for trait in TRAITS], 1.0).prod(axis=1)
