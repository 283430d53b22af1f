"""Claims with real, long code names. The target doubles bleeding, and goes more often to people with diabetes."""

import numpy as np
import pandas as pd

from rxcohort.claims import icd
from rxcohort.claims.timelines import Care
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from tests.study.support import batch

TARGET = "dapagliflozin propanediol / metformin hydrochloride extended release"
COMPARATOR = "sitagliptin phosphate"
CONTROLS = ["L600", "H6120", "M2010", "L84", "B070", "H1030", "M6530", "L700", "J300", "H0011", "M7710", "B351"]
DIABETES, BLEED, RARE, ALMOST_CONFINED = "E113511", "K254", "K8590", "I130"
DIAGNOSES = [DIABETES, BLEED, RARE, ALMOST_CONFINED, "I25110", "S72001A", "E113512", *CONTROLS]
CODES = pd.DataFrame(
    [
        *(("drug", "name", name, name) for name in (TARGET, COMPARATOR)),
        *(("diagnosis", "icd10", code, icd.name_of("diagnosis", "icd10", code)) for code in DIAGNOSES),
    ],
    columns=["kind", "system", "code", "name"],
)
CODES = CODES.assign(
    code_id=CODES.index, people=[500, 500, 500, 500, 7] + [500] * 16, first_day=17_000, last_day=20_000
)
_START = 17_000
PROTOCOL = {
    "target": [TARGET],
    "comparator": [COMPARATOR],
    "method": "overlap",
    "outcomes": {"bleed": BLEED, "pancreatitis": RARE},
    "negative_controls": {code: code for code in CONTROLS},
    "exclude": {"hip fracture": {"codes": "S72001A", "within_days": 180}},
    "risk_at_days": [7, 180],
    "split_at_days": [90],
    "effects_by": ["sex"],
    "variants": {"long_grace": {"grace_days": 90}},
    "self_controlled": True,
    "scan": True,
}


def study(**settings):
    random = np.random.default_rng(1)
    embeddings = CODES.assign(role="indication", vector=list(random.normal(size=(len(CODES), 4)).astype(np.float32)))
    people = batch([_person(random, number) for number in range(6000)])
    return InMemoryStudy(people, CODES, StudySettings(**PROTOCOL | settings), embeddings)


def _person(random, number):
    has_diabetes = random.random() < 0.3
    is_target = random.random() < (0.6 if has_diabetes else 0.35)
    index = _START + random.integers(300, 1500)
    chances = {DIABETES: has_diabetes, "E113512": 0.1, "I25110": 0.2, "S72001A": 0.002}
    chances[ALMOST_CONFINED] = 0.08 if is_target else number < 6
    events = [(index - random.integers(1, 25), code) for code, chance in chances.items() if random.random() < chance]
    means = dict.fromkeys(CONTROLS, 3000) | {RARE: 130_000, BLEED: 7000 / (1 + is_target) / (1 + has_diabetes)}
    events += [(index + 1 + int(random.exponential(mean)), code) for code, mean in means.items()]
    end = min(index + random.integers(30, 1500), 20_000)
    events = [(day, CODES["code"].tolist().index(code)) for day, code in events if day <= end]
    days, codes = zip(*sorted([*events, (index, int(not is_target))]), strict=True)
    return {
        "birth_year": random.integers(1935, 1990),
        "sex": random.choice(["F", "M"]),
        "death_day": end if random.random() < 0.003 else None,
        "spell_starts": [_START],
        "spell_ends": [end],
        "days": days,
        "codes": codes,
        "supplies": [int(random.integers(30, 366)) * (code < 2) for code in codes],
        "care": [Care.UNKNOWN] * len(codes),
    }
