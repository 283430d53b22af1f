import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score, roc_auc_score

from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.intake.references import read_reference
from rxcohort.embedding import evaluation
from rxcohort.embedding.history import Histories
from rxcohort.embedding.indications import rank_indications
from rxcohort.embedding.pair_counts import count_in_memory
from rxcohort.embedding.reference import COLUMNS, Reference, match_reference
from rxcohort.embedding.sweep import agreement, variations
from rxcohort.embedding.vectors import matrix, nearest, unit, vector_rows
from rxcohort.errors import UserError
from rxcohort.settings.embedding import EmbeddingSettings, SweepSettings
from rxcohort.stats.shrinker import START
from tests.embedding.people import (
    COUGH,
    DRUG_A,
    DRUG_B,
    DRUG_C,
    FEVER,
    RASH,
    Person,
    codes_table,
    margins_of,
    to_batch,
)


def coded(**codes):
    """A `codes` table from `kind_system=[codes]`."""
    rows = [(*key.split("_"), code) for key, listed in codes.items() for code in listed]
    table = pd.DataFrame(rows, columns=["kind", "system", "code"])
    return table.assign(name=table["code"], code_id=table.index)


def reference_from(path, codes):
    return match_reference(read_reference(None, [named_file(str(path))], COLUMNS), codes, path.name)


def named_pairs(reference, marks, codes):
    names = codes["code"]
    return {(names[reference.drugs[drug]], names[reference.diagnoses[row]]) for row, drug in np.argwhere(marks)}


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(["true", "false", "unjudged"])), min_size=1, max_size=30))
def test_areas_match_scikit_learn_with_ties(pairs):
    scores, states = (np.array([column]) for column in zip(*pairs, strict=True))
    is_true, judged = states == "true", states != "unjudged"
    expected = [np.nan, np.nan]
    if {"true", "false"} <= set(states[0]):
        expected = [area(is_true[judged], scores[judged]) for area in (roc_auc_score, average_precision_score)]
    np.testing.assert_allclose(evaluation.areas(scores, is_true, judged)[0], expected, atol=1e-12)


def test_neighbour_scores_match_a_naive_search():
    rng = np.random.default_rng(0)
    vectors = pd.DataFrame(unit(rng.normal(size=(60, 4))), range(100, 160))
    ids, is_true = np.arange(100, 160, 2), rng.random((30, 5)) < 0.3
    expected = []
    for row, drug in np.argwhere(is_true):
        others = (vectors.drop(ids[row]) @ vectors.loc[ids[row]]).nlargest(20).index
        expected.append(others.isin(ids[is_true[:, drug]]).mean())
    reference = Reference(ids, np.arange(5), is_true, np.ones_like(is_true), None)
    assert evaluation.neighbour_shares(vectors, reference) == pytest.approx(expected)


def test_medi_prefixes_ranges_salts_and_the_unjudged(tmp_path):
    codes = coded(
        drug_local=["metoprolol succinate", "metoprolol tartrate", "metformin"],
        drug_rxnorm=["1256"],
        diagnosis_icd9=["4019", "40591", "406", "25000", "2510", "5560", "V420", "0419"],
        diagnosis_icd10=["V420"],
        diagnosis_local=["250001234"],
    )
    (tmp_path / "medi.csv").write_text(
        "RXCUI_IN,DRUG_DESC,ICD9,INDICATION_DESCRIPTION,MENTIONEDBYRESOURCES,HIGHPRECISIONSUBSET,POSSIBLE_LABEL_USE\n"
        "6918,Metoprolol,401-405.99,,3,1,1\n6809,Metformin,250,,4,1,1\n6809,Metformin,401.9,,1,0,0\n"
        "6809,Metformin,251,,1,0,0\n1256,Azathioprine,55.6,,2,1,0\n1256,Azathioprine,V42.0|041.9,,2,1,0\n"
    )
    reference = reference_from(tmp_path / "medi.csv", codes)
    blockers = {(f"metoprolol {salt}", code) for salt in ("succinate", "tartrate") for code in ("4019", "40591")}
    assert named_pairs(reference, reference.is_true, codes) == blockers | {
        ("metformin", "25000"),
        ("1256", "V420"),
        ("1256", "0419"),
    }
    assert named_pairs(reference, ~reference.judged, codes) == {("metformin", "4019")}
    assert set(codes["system"][reference.diagnoses]) == {"icd9"} and reference.note is None


def test_a_plain_list_as_users_save_it(tmp_path):
    codes = coded(drug_local=["aspirin", "insulin"], diagnosis_icd9=["4019", "401", "25000", "25002"])
    (tmp_path / "list.csv").write_text("My list\n\nDrug;Diagnosis\nASPIRIN; 401.9\n;\ninsulin;250*\nunknown;401\n")
    reference = reference_from(tmp_path / "list.csv", codes)
    assert named_pairs(reference, reference.is_true, codes) == {
        ("aspirin", "4019"),
        ("insulin", "25000"),
        ("insulin", "25002"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("drug,reason\naspirin,4019\n", "columns drug and diagnosis"),
        ("a,b\n1,2\n", "columns drug and diagnosis"),
        ("drug,diagnosis\naspirin,I10\n", "1 name such a drug and 0"),
    ],
)
def test_an_unusable_list_is_refused(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(UserError, match=rf"list\.csv.*{message}"):
        reference_from(tmp_path / "list.csv", coded(drug_local=["aspirin"], diagnosis_icd9=["4019"]))


def test_medi_loads_as_published_against_the_papers_vocabulary(shared_data):
    codes = pd.read_csv(shared_data / "paper/vocabulary.csv.gz", dtype=str, keep_default_na=False)
    codes = codes.assign(
        code_id=codes.index, name=codes["code"], system=np.where(codes["kind"] == "diagnosis", "icd9", "local")
    )
    reference = reference_from(shared_data / "reference/medi-hps.csv.gz", codes)
    pairs = named_pairs(reference, reference.is_true, codes)
    assert {("metformin_hydrochloride", "250.00"), ("lisinopril", "401.9"), ("montelukast_sodium", "493.90")} <= pairs
    assert not {("lisinopril", "493.90"), ("atropine_sulfate", "950.9")} & pairs
    # The paper, which did not expand prefixes, had 649 drugs, 1,181 diagnoses and 10,912 pairs.
    assert len(reference.drugs) > 649 and len(reference.diagnoses) > 1181 and len(pairs) > 10_912
    assert "not comparable" in reference.note


@pytest.mark.parametrize(("target", "published"), [("olanzapine", -0.58), ("carbamazepine", -0.49)])
def test_similarity_against_comparability_is_the_papers_figure_5(shared_data, target, published):
    vectors = pd.read_csv(shared_data / "paper/new-drug-embeddings.tsv.gz", sep="\t", index_col=0).T
    embeddings = vector_rows("new_drug", np.arange(len(vectors)), vectors.to_numpy())
    similar = nearest(embeddings, [vectors.index.get_loc(target)], len(vectors))
    similar["code"] = vectors.index[similar["other_id"]]
    aucs = pd.read_csv(shared_data / "paper/comparability.csv").query("target == @target")
    both = similar.merge(aucs, left_on="code", right_on="comparator")
    assert spearmanr(both["similarity"], both["auc"]).statistic == pytest.approx(published, abs=0.005)


@pytest.fixture(scope="module")
def clinic():
    """Drug A follows a cough, and causes a rash; drug B follows a fever. Every vector is the same."""
    codes = codes_table().assign(group=["pills", "pills", *[None] * 6])
    people = [Person([(100, FEVER), (495, COUGH), (500, DRUG_A), (510, RASH)])] * 9
    people += [Person([(500, FEVER), (500, DRUG_B)])] * 9 + [Person([(490, RASH), (500, COUGH), (500, DRUG_A)])]
    history = count_in_memory([to_batch(people)], Histories(codes, range(9000), ()))
    embeddings = vector_rows("indication", np.arange(8), np.ones((8, 4))).merge(codes)
    return codes, history, margins_of(history, codes), embeddings


def test_indications_are_what_comes_just_before(clinic, monkeypatch):
    codes, history, margins, embeddings = clinic
    ranked = rank_indications(history, margins, embeddings, codes)
    assert ranked[["drug", "rank", "code", "observed"]].to_numpy().tolist() == [
        ["drug_a", 1, "cough", 10],
        ["drug_a", 2, "rash", 1],
        ["drug_b", 1, "fever", 9],
    ]
    assert ranked["score"][0] == pytest.approx(1 + 2.03 * np.log(12 / (10 * 10 / 19 + 2)))
    monkeypatch.setattr("rxcohort.embedding.history._CELLS_AT_ONCE", 1)
    pd.testing.assert_frame_equal(rank_indications(history[::-1], margins, embeddings, codes), ranked)
    assert rank_indications(history, margins, embeddings[embeddings["kind"] == "drug"], codes).empty


def test_evaluation_tables(clinic):
    codes, history, margins, embeddings = clinic
    is_true = np.array([[True, False, True], [False, True, False]])
    reference = Reference(
        np.array([COUGH, FEVER]), np.array([DRUG_A, DRUG_B, DRUG_C]), is_true, np.ones_like(is_true), None
    )
    scores = evaluation.score_pairs(embeddings, history, margins, START, reference)
    np.testing.assert_allclose(scores["rrr"], [[1.9, 0, 0], [0.95, 19 / 18, 0]])
    summary = evaluation.summarise(scores, reference, embeddings).set_index("score")
    assert summary["roc_auc"].to_dict() == pytest.approx(
        {name: roc_auc_score(is_true.ravel(), score.ravel()) for name, score in scores.items()}
    )
    assert summary["neighbour_any"].dropna().to_dict() == {"embedding": 0}
    detail = evaluation.detail(scores, reference, codes).query("score == 'rrr'").set_index(["level", "name"])["roc_auc"]
    assert detail["drug"].to_dict() == {"drug_a": 1, "drug_b": 1, "drug_c": 0.5}
    assert detail["diagnosis"].to_dict() == {"cough": 0.75, "fever": 1}
    assert detail["drug_group"].to_dict() == {"pills": 1}


def test_the_sweep_changes_one_setting_at_a_time():
    tried = [
        (each.window_weeks, each.period_days, each.downsampling)
        for each in variations(EmbeddingSettings(), SweepSettings())
    ]
    assert tried == [(40, 61, 0.5), (20, 61, 0.5), (40, 30, 0.5), (40, 122, 0.5), (40, 61, 0.4), (40, 61, 0.6)]


def test_agreement_is_the_correlation_of_cosines():
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, size=(8, 3))
    tables = [
        vector_rows("indication", np.arange(8), each).merge(codes_table())
        for each in (vectors, vectors + rng.normal(size=(8, 3)))
    ]
    cosines = [(matrix(rows) @ matrix(rows)[:3].T).ravel() for rows in tables]
    assert agreement(*tables) == pytest.approx(np.corrcoef(cosines)[0, 1], abs=1e-5)
