"""Tiny hand-written cohorts. Days count from 1970-01-01; `t` is the target drug and `c` the comparator."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import Care
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.study import MEMBERS

KINDS = {"t": "drug", "c": "drug", "aspirin": "drug", "xray": "procedure"}
KINDS |= dict.fromkeys(["bleed", "ulcer", "cough", "rash"], "diagnosis")
CODES = pd.DataFrame({"kind": KINDS.values(), "system": "local", "code": KINDS.keys(), "name": KINDS.keys()})
CODES = CODES.assign(code_id=CODES.index, people=1, first_day=0, last_day=5000)
EMBEDDINGS = CODES.assign(role="indication", vector=list(np.eye(len(CODES), dtype=np.float32)))
INTS, SHORTS = pa.list_(pa.int32()), pa.list_(pa.int16())
SCHEMA = pa.schema(
    {"person_id": pa.int64(), "birth_year": pa.int32(), "sex": pa.string(), "death_day": pa.int32()}
    | dict.fromkeys(["spell_starts", "spell_ends", "days", "codes"], INTS)
    | dict.fromkeys(["supplies", "care"], SHORTS)
)


def person(*events, spells=((0, 2000),), sex="F", born=1930, dies=None):
    """Events are (day, code), with a fill's supply or a claim's care bits as an optional third."""
    ordered = sorted({(day, list(KINDS).index(code)): (code, extra) for day, code, *extra in events}.items())
    details = [(KINDS[code] == "drug", extra) for _, (code, extra) in ordered]
    return {
        "birth_year": born,
        "sex": sex,
        "death_day": dies,
        "spell_starts": [start for start, _ in spells],
        "spell_ends": [end for _, end in spells],
        "days": [day for (day, _), _ in ordered],
        "codes": [code for (_, code), _ in ordered],
        "supplies": [(extra or [30])[0] if is_drug else 0 for is_drug, extra in details],
        "care": [Care.UNKNOWN if is_drug else (extra or [Care.UNKNOWN])[0] for is_drug, extra in details],
    }


def batch(people):
    """Ids are positions."""
    return pa.RecordBatch.from_pylist([{"person_id": number, **row} for number, row in enumerate(people)], SCHEMA)


def study(*people, embeddings=EMBEDDINGS, code_groups=None, **settings):
    settings = {"target": "t", "comparator": "c", "outcomes": {"bleed": "bleed"}, "common_period": False} | settings
    return InMemoryStudy(batch(people), CODES, StudySettings(**settings), embeddings, code_groups=code_groups)


def members(run):
    return run.rows(MEMBERS).collect()


def whole_sample(run):
    return sample_arms(run.rows(MEMBERS), (1, 1), 1, 0)


def member_ids(run):
    return members(run)["person_id"].to_pylist()


T, C = person((400, "t")), person((400, "c"))
