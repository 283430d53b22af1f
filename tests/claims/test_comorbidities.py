import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rxcohort.claims.comorbidities import Comorbidities


def table(system, codes, kind="diagnosis"):
    return pd.DataFrame({"kind": kind, "system": system, "code": codes.split()}).rename_axis("code_id").reset_index()


def scores_of_one_with_all(codes):
    scores = Comorbidities.of(codes).scores(sparse.csr_array(np.ones((1, len(codes)), np.int8)))
    return [round(float(scores[name][0]), 1) for name in ("charlson", "elixhauser", "frailty")]


@pytest.mark.parametrize(
    ("icd9", "icd10", "expected"),
    [
        ("4280 42822 40291", "I509 I5022 I110", [1, 7, 0]),  # One condition counts once.
        ("41071 4280 496 5853", "I214 I509 J449 N183", [5, 15, 1.4]),
        ("25000", "E119", [1, 0, 0]),
        ("25000 25060", "E119 E1140", [2, 0, 0]),
        ("5715", "K7460", [1, 11, 0]),
        ("5715 5723", "K7460 K766", [3, 11, 0]),
        ("1749", "C50919", [2, 4, 0]),
        ("1749 1985", "C50919 C7951", [6, 12, 0]),
        ("20280 1985", "C8580 C7951", [6, 21, 0]),  # Metastasis replaces a lymphoma only in Charlson's index.
        ("17391 4019", "C4491 I10", [0, 0, 0]),
        ("27801 311 30400", "E6601 F329 F1120", [0, -14, 0.5]),
        ("042", "B20", [6, 0, 0]),
        ("2900 E8889 5990 78830", "F0390 W19XXXA N390 R32", [1, 0, 9.7]),
    ],
)
def test_worked_examples_in_both_revisions(icd9, icd10, expected):
    assert scores_of_one_with_all(table("icd9", icd9)) == expected
    assert scores_of_one_with_all(table("icd10", icd10)) == expected


def test_all_of_icd10_reaches_the_published_maxima():
    codes = " ".join(f"{letter}{number:03}" for letter in "ABCDEFGHIJKLMNPQRSTUWXYZ" for number in range(1000))
    # van Walraven's weights come to 89 and -19, and metastasis replaces the 4 of a solid tumour.
    assert scores_of_one_with_all(table("icd10", codes)) == [29, 89 - 19 - 4, 173.2]


def test_each_person_is_scored_by_code_id_in_any_order_of_the_table():
    codes = table("icd10", "I509 R55 Z0000 C787").iloc[::-1]
    has = sparse.csr_array(np.array([[1, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool))
    scores = pickle.loads(pickle.dumps(Comorbidities.of(codes))).scores(has)
    assert {name: values.tolist() for name, values in scores.items()} == {
        "charlson": [1, 0, 6],
        "elixhauser": [7, 0, 12],
        "frailty": [0, 0, np.float32(1.8)],
    }
    assert {values.dtype for values in scores.values()} == {np.dtype(np.float32)}


def test_table_one_joins_forms_and_names_each_code_once_for_each_condition():
    conditions = Comorbidities.of(table("icd10", "E119 E1122 I110 R55 K766")).conditions
    assert conditions.to_numpy().tolist() == [
        [2, "Hypertension"],
        [2, "Heart failure"],
        [0, "Diabetes"],
        [1, "Diabetes"],
        [1, "Diabetes with chronic complications"],
        [4, "Liver disease"],
    ]


@pytest.mark.parametrize(
    "codes",
    [
        table("omop", "4280 316139"),
        table("local", "I509"),
        table("icd9", "4280", kind="procedure"),
        table("icd10", "V420"),  # A kidney transplant in ICD-9, and a car crash in ICD-10.
        table("icd9", ""),
    ],
)
def test_codes_that_only_look_alike_score_nothing(codes):
    assert scores_of_one_with_all(codes) == [0, 0, 0]
    conditions = Comorbidities.of(codes).conditions
    assert conditions.empty
    assert list(conditions) == ["code_id", "name"]
