"""People as plain records, and as a batch of timelines."""

import pandas as pd
import pyarrow as pa

from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.study import USERS

KINDS = {"t": "drug", "t80": "drug", "c": "drug", "bleed": "diagnosis", "ulcer": "diagnosis", "lab": "measurement"}
KINDS["aspirin"] = "drug"
CODES = pd.DataFrame({"kind": KINDS.values(), "system": "local", "code": KINDS.keys(), "name": KINDS.keys()})
CODES = CODES.assign(code_id=CODES.index, people=1, first_day=0, last_day=5000, ingredients=[[]] * len(CODES))
CODES = CODES.assign(strength=["20 MG", "0.08 g", "5 MG/ML", None, None, None, None])
SCHEMA = pa.schema({name: arrow_type("bigint" if kind == "id" else kind) for name, kind, _ in USERS.columns})


def claim(day, code, supply=30, care=8, values=(), unit=None, quantity=None):
    supply = supply if KINDS[code] == "drug" else 0
    return {
        "day": day,
        "code": code,
        "supply": supply,
        "care": care,
        "values": values,
        "unit": unit,
        "quantity": quantity,
    }


def person(*claims, born=1930, sex="F", dies=None, spells=((0, 2000),)):
    distinct = {(each["day"], [*KINDS].index(each["code"])): each for each in claims}
    return {
        "claims": [distinct[key] for key in sorted(distinct)],
        "born": born,
        "sex": sex,
        "dies": dies,
        "spells": spells,
    }


def batch(people):
    def row(number, who):
        claims = who["claims"]
        details = [
            {"event": event, "value": value, "unit": each["unit"], "quantity": each["quantity"]}
            for event, each in enumerate(claims)
            for value in each["values"] or [None] * bool(each["quantity"])
        ]
        return {
            **{"person_id": number, "birth_year": who["born"], "sex": who["sex"], "death_day": who["dies"]},
            **dict(zip(["spell_starts", "spell_ends"], zip(*who["spells"], strict=True), strict=True)),
            **{
                name: [each[key] for each in claims]
                for name, key in {"days": "day", "supplies": "supply", "care": "care"}.items()
            },
            **{"codes": [[*KINDS].index(each["code"]) for each in claims], "details": details, "rows": []},
        }

    return pa.RecordBatch.from_pylist([row(*each) for each in enumerate(people)], SCHEMA)
