"""The diseases, drugs and codes of a world for screens. The codes are real, but what they mean is drawn by lot."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from rxcohort.claims import icd

#: A smaller population has a smaller catalogue, and a larger one has the same.
FULL_PEOPLE = 200_000
TRAITS = 6
ROUTINE_PROCEDURES = 120


class Shape(NamedTuple):
    """What sets one world apart from another. Rates are for a person and a year."""

    conditions: int
    """Chronic conditions that are treated."""
    illnesses: int
    """Acute illnesses that are treated."""
    outcomes: int
    """Categories of diagnoses that no drug is meant for."""
    class_sizes: tuple[int, ...]
    years: float
    """About the mean length of coverage."""
    age: float
    conditions_each: float
    illness_rate: float
    outcome_rate: float
    procedure_rate: float
    visit_rate: float
    """Of visits at which a chronic condition is coded."""
    coded: float
    """The share of starts whose reason is coded by that day."""
    long_supply: float
    """The share of chronic courses that are filled for 90 days at a time."""
    persistence: float
    """The median days of a chronic course."""
    care_spread: float
    """The standard deviation of the log of a person's use of care."""


SHAPES = {
    "chronic": Shape(36, 12, 300, (1, 2, 3, 4, 5, 6, 7, 9), 4.0, 60, 4.5, 0.9, 3.0, 2.5, 1.5, 0.85, 0.45, 330, 0.45),
    "acute": Shape(40, 50, 230, (1, 2, 2, 2, 3, 3, 4), 2.5, 42, 3.6, 3.5, 5.0, 6.0, 0.7, 0.55, 0.05, 180, 0.7),
}


@dataclass
class DrugClass:
    """Alternatives for one purpose. The choice among them is a multinomial logit."""

    drugs: np.ndarray
    popularity: np.ndarray
    """The log odds of each drug."""
    slopes: np.ndarray
    """[trait, drug]: how the log odds move with each of a person's traits, then with age, frailty and the date."""
    supply: int
    """The days of a short course, or 0 for chronic use."""
    persistence: np.ndarray
    channel: tuple[int, int, float] | None = None
    """A risk factor, the position of the drug that it favours, and the log of the odds ratio."""
    companion: tuple[int, np.ndarray] | None = None
    """A drug that is often added, and the drugs that it is added to."""


@dataclass
class Disease:
    """A chronic condition, whose `frequency` is a share of people; or a disease of episodes, for which it is a rate."""

    leaves: np.ndarray
    shares: np.ndarray
    frequency: float
    slopes: np.ndarray
    """How the log of the frequency moves with each trait, then with age, frailty, sex and the use of care."""
    recorded: float = 1.0
    """The share of those with a condition whose claims can show it."""
    causes: dict[int, float] = field(default_factory=dict)
    """The factor by which each of some conditions multiplies the rate, from its onset."""
    treatments: list[DrugClass] = field(default_factory=list)
    """The first line, and perhaps a second."""


class EarlySymptom(NamedTuple):
    """Some episodes of `outcome` are first taken for `mistaken_for`, and treated as that."""

    outcome: Disease
    mistaken_for: Disease
    share: float
    favoured: int | None
    """The position of a drug that such patients get more often than others do."""
    symptom: int
    """A leaf that is sometimes coded on that day."""


class Catalogue:
    """Codes are numbered with the leaves first, then drugs, then procedures. `conditions` begins with risk factors."""

    def __init__(self, shape: Shape, seed: int, people: int) -> None:
        self.shape, self.scale = shape, min(1, people / FULL_PEOPLE) ** 0.6
        self._rng = rng = np.random.default_rng([seed, 0])
        self._unused = [_categories()[at] for at in rng.permutation(len(_categories()))]
        self.leaves: list[str] = []
        self.drugs = 0
        self.risk_factors = self.scaled(8, 2)
        self.conditions = [self._disease(share, 0.35) for share in rng.uniform(0.12, 0.3, self.risk_factors)]
        treated = self._diseases(self.scaled(shape.conditions, 4), shape.conditions_each * self.scale**0.3, 0.35)
        self.conditions += treated
        self.illnesses = self._diseases(self.scaled(shape.illnesses, 3), shape.illness_rate, 0.2)
        self.outcomes = self._diseases(self.scaled(shape.outcomes, 30), shape.outcome_rate, 0.2)
        for at, condition in enumerate(self.conditions):
            condition.recorded = rng.choice([0.4, 0.7, 1.0]) * shape.coded**0.5 if at < self.risk_factors else 0.97
            if rng.random() < 0.4:
                other = self._disease(0, 0)
                condition.leaves = np.append(condition.leaves, other.leaves)
                condition.shares = np.append(0.7 * condition.shares, 0.3 * other.shares)
        for disease in self.illnesses + self.outcomes:
            causes = rng.integers(self.risk_factors, len(self.conditions), rng.poisson(1.0)).tolist()
            causes += [int(rng.integers(self.risk_factors))] * (rng.random() < 0.35)
            disease.causes = {cause: rng.uniform(1.5, 4) for cause in causes}
        self._treat(treated, is_acute=False)
        self._treat(self.illnesses, is_acute=True)
        self.early_symptoms = self._early_symptoms(treated + self.illnesses)
        self.drug_names = np.array([f"rx{number:03d}" for number in rng.permutation(self.drugs)], object)

    def scaled(self, count: int, least: int) -> int:
        return max(least, round(count * self.scale))

    def _diseases(self, count: int, total: float, spread: float) -> list[Disease]:
        weights = 1 / (np.arange(count) + 2 + count / 20)
        return [self._disease(frequency, spread) for frequency in total * weights / weights.sum()]

    def _disease(self, frequency: float, spread: float) -> Disease:
        rng, category = self._rng, self._unused.pop()
        chosen = rng.permutation(category)[: rng.integers(3, 8)].tolist()
        leaves = len(self.leaves) + np.arange(len(chosen))
        self.leaves += chosen
        traits = rng.normal(spread, spread, TRAITS) * (rng.random(TRAITS) < 0.35)
        others = rng.normal([0.25, 0.25, 0, 0.8], [0.25, 0.12, 0.2, 0.2])
        return Disease(leaves, rng.dirichlet(np.ones(len(leaves))), frequency, np.append(traits, others))

    def _treat(self, diseases: list[Disease], is_acute: bool) -> None:
        rng, first = self._rng, self.drugs
        for disease in diseases:
            for _ in range(1 + (rng.random() < (0.15 if is_acute else 0.35))):
                earlier, size = self.drugs, rng.choice(self.shape.class_sizes)
                drugs = self._new_drugs(min(size, 4) if disease.treatments else size)
                if not disease.treatments and earlier > first and rng.random() < 0.2:
                    drugs = np.append(drugs, rng.integers(first, earlier))  # A drug with a second indication.
                disease.treatments.append(self._class_of(drugs, is_acute))

    def _class_of(self, drugs: np.ndarray, is_acute: bool) -> DrugClass:
        rng, size = self._rng, len(drugs)
        spreads = np.array([0.15] * TRAITS + [0.25, 0.12, 0.35])
        made = DrugClass(
            drugs,
            rng.normal(0, 0.8, size),
            rng.normal(0, spreads[:, None], (len(spreads), size)),
            int(rng.choice([5, 7, 10, 14, 30])) if is_acute else 0,
            self.shape.persistence * rng.lognormal(rng.normal(0, 0.3), 0.2, size),
        )
        if size > 1 and rng.random() < 0.4:
            made.channel = int(rng.integers(self.risk_factors)), int(rng.integers(size)), rng.uniform(1, 2)
        if rng.random() < 0.2:
            made.companion = int(self._new_drugs(1)[0]), drugs if rng.random() < 0.5 else rng.choice(drugs, 1)
        return made

    def _new_drugs(self, count: int) -> np.ndarray:
        self.drugs += int(count)
        return np.arange(self.drugs - count, self.drugs)

    def _early_symptoms(self, treated: list[Disease]) -> list[EarlySymptom]:
        """Those who have the other disease are about 1 to 4% of a class's starts."""
        rng, count, found = self._rng, self.scaled(14, 2), []
        outcomes = rng.choice(np.arange(len(self.outcomes) // 5, len(self.outcomes)), count, replace=False)
        for outcome, at in zip(outcomes, rng.choice(len(treated), count, replace=False), strict=True):
            disease, drugs = treated[at], treated[at].treatments[0]
            starts = disease.frequency / (2 if drugs.supply else 10)
            share = min(0.5, rng.uniform(0.01, 0.04) * starts / self.outcomes[outcome].frequency)
            favoured = int(rng.integers(len(drugs.drugs))) if rng.random() < 0.5 else None
            symptom = int(self._disease(0, 0).leaves[0])
            found.append(EarlySymptom(self.outcomes[outcome], disease, share, favoured, symptom))
        return found


@cache
def _categories() -> list[list[str]]:
    """The four-character codes of each category of ICD-10-CM's diseases and symptoms that has at least three."""
    stems = (f"{letter}{number:02d}" for letter in "ABCDEFGHIJKLMNR" for number in range(100))
    found = ([code for digit in range(10) if icd.name_of("diagnosis", "icd10", code := f"{s}{digit}")] for s in stems)
    return [leaves for leaves in found if len(leaves) >= 3]
