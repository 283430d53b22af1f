import gzip

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

from rxcohort.claims.intake.files.listing import file_at
from rxcohort.embedding.vectors import matrix, vector_rows
from rxcohort.embedding.word2vec import match_vectors, read_word2vec, write_word2vec
from rxcohort.errors import UserError

CODES = pd.DataFrame(
    [
        ("drug", "local", "bupropion hydrochloride", "bupropion hydrochloride"),
        ("drug", "rxnorm", "6809", "Metformin"),
        ("drug", "local", "é 5%|x\u00a0y", "odd"),
        ("drug", "local", "a-b", "a-b"),
        ("drug", "local", "a b", "a b"),
        ("diagnosis", "icd9", "4019", "Hypertension"),
        ("procedure", "icd9", "4019", "Lymphatic procedure"),
        ("diagnosis", "icd9", "V420", "Kidney transplant"),
        ("diagnosis", "icd10", "V420", "Car driver injured"),
        ("diagnosis", "icd9", "3051", "Tobacco use"),
    ],
    columns=["kind", "system", "code", "name"],
).assign(code_id=range(10))


def imported(path, codes=CODES):
    return match_vectors(read_word2vec(file_at(str(path))), codes, path.name)


def test_gensim_loads_an_export_and_another_site_gets_it_back(tmp_path):
    rng = np.random.default_rng(0)
    roles = [
        vector_rows(role, np.arange(n), rng.normal(size=(n, 5))) for role, n in (("indication", 10), ("new_drug", 3))
    ]
    embeddings = pd.concat(roles).merge(CODES)
    write_word2vec(embeddings, tmp_path / "vectors.txt")
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "vectors.txt")
    assert len(loaded) == 13
    assert (loaded["new_drug|drug|local|bupropion%20hydrochloride"] == roles[1]["vector"][0]).all()
    back = imported(tmp_path / "vectors.txt", CODES.assign(code_id=CODES["code_id"] + 100))
    sent, got = (rows.sort_values(["role", "code_id"]) for rows in (embeddings, back))
    assert (sent["code_id"] + 100).tolist() == got["code_id"].tolist()
    np.testing.assert_allclose(matrix(got), matrix(sent), atol=1e-7)


def test_foreign_keys_match_unless_ambiguous(tmp_path):
    text = "Bupropion_Hydrochloride 3 4\r\nmetformin\t1 0\n\n305.1 1 1\n"
    text += "4019 1 1\nV42.0 1 1\ndiagnosis|ICD-10|V42.0 0 2\nx 1 1\n"
    (tmp_path / "vectors.txt.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    rows = imported(tmp_path / "vectors.txt.gz").set_index("code_id")
    assert sorted(rows.index) == [0, 1, 8, 9] and set(rows["role"]) == {"indication"}
    assert rows["vector"][0] == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has 0 vectors"),
        (b"3 2\n3051 1 2\n", "has 1 vectors, where it should have 3"),
        (b"2 2\n3051 1 2\nb 1\n", "line 3"),
        (b"3051 1 nan\n", "line 1"),
        (b"3051 0 0\n", "line 1"),
        (b"two words 1 2\n", "line 1"),
        (b"3051 1 2\n3051 2 1\n", "twice"),
        (b"1 2\n3051 \xff\xfe\x80\x00", "UTF-8"),
        (b"other 1 2\n", "none of the codes.*other"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(UserError, match=rf"vectors\.txt.*{message}"):
        imported(tmp_path / "vectors.txt")
