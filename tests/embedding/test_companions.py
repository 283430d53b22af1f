import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from scipy import sparse

from benchmarks.condition_worlds import Shape, draw, group_accuracy
from benchmarks.kernel_embedding import companions_of, embed, embed_for_studies
from rxcohort.embedding import spectrum
from rxcohort.embedding.code_sets import CodeSets, threshold
from rxcohort.embedding.companions import Companions
from rxcohort.embedding.vectors import matrix
from rxcohort.settings.embedding import EmbeddingSettings
from tests.embedding.people import COUGH, FEVER, RASH, Person, codes_table, populations, to_batch


@given(populations)
def test_code_sets_are_the_distinct_codes_within_the_dates_in_any_order(people):
    code_sets = CodeSets(codes_table(), range(400, 2000))
    expected = [sorted({code for day, code in person.events if 400 <= day < 2000}) for person in people]
    rows = [*code_sets([to_batch([*people[::-1], Person([])], range(len(people), -1, -1))])]
    found = code_sets.matrix(pa.concat_batches(rows))
    assert found.tolil().rows.tolist() == [codes for codes in expected if len(codes) > 1]


def test_the_sample_is_bounded_and_keeps_the_people_of_rare_codes(monkeypatch):
    monkeypatch.setattr("rxcohort.embedding.code_sets.MOST_ENTRIES", 500)
    people = [to_batch([Person([(0, COUGH), (0, FEVER)])] * 5000 + [Person([(0, COUGH), (0, RASH)])] * 100)]
    code_sets = CodeSets(codes_table([0, 0, 0, 5100, 5000, 100, 0, 0]), range(9))
    below = threshold(pa.Table.from_batches(code_sets.tally(people)).to_pandas())
    sample = code_sets.matrix(pa.concat_batches([*code_sets(people, below)]))
    assert 480 < sample.nnz <= 500 and sample[:, RASH].nnz == 100


def test_the_spectrum_is_that_of_the_dense_residuals(monkeypatch):
    monkeypatch.setattr(spectrum, "PRIOR_PEOPLE", 0)
    rng = np.random.default_rng(0)
    has = rng.random((3000, 90)) < np.where((rng.random((3000, 3)) < 0.2).repeat(30, axis=1), 0.4, 0.05)
    has = has[has.sum(axis=1) > 1]
    pairs = has.T / (has.sum(axis=1) + has.sum(axis=1).mean()) @ has
    scales = np.diag(pairs) ** -0.5
    np.fill_diagonal(pairs, 0)
    residuals = (pairs - np.outer(pairs.sum(axis=0), pairs.sum(axis=0)) / pairs.sum()) * np.outer(scales, scales)
    np.fill_diagonal(residuals, 0)
    values, vectors = np.linalg.eigh(residuals)
    found = spectrum.spectrum_of(sparse.csr_matrix(has), 2)
    np.testing.assert_allclose(
        found.loadings @ found.loadings.T, vectors[:, -2:] * values[-2:] @ vectors[:, -2:].T, atol=1e-3
    )


@pytest.mark.parametrize(("conditions", "acute"), [(15, False), (60, True)])
def test_the_size_and_the_groups_follow_the_conditions(conditions, acute):
    world = draw(Shape(conditions, acute=acute, stray_codes=1000), 6000, 0)
    found = companions_of(world.timelines, world.codes)
    assert found.vectors.shape[1] == pytest.approx(conditions, abs=2)
    groups, purity, recall = group_accuracy(found.groups, world.codes)
    assert groups == conditions and purity > 0.95 and recall > 0.95


@pytest.mark.parametrize(
    ("people", "drug", "level", "least"), [(10_000, 0.5, 0, 200), (10_000, 0, 1, 200), (20_000, 0, 1, 270)]
)
def test_a_disease_spread_over_300_rare_codes_is_one_group(people, drug, level, least):
    world = draw(Shape(30, stray_codes=1000, scattered_codes=300, scattered_drug=drug), people, 100)
    groups = companions_of(world.timelines, world.codes).groups.query(f"level == {level}").merge(world.codes)
    members = groups[groups["group"] == groups["group"][groups["condition"] == 30].mode()[0]]
    assert (members["condition"] == 30).sum() > max(least, 0.97 * len(members)) and "drug" not in set(members["kind"])


def test_codes_that_only_the_sick_have_in_common_form_no_group():
    rng = np.random.default_rng(0)
    has = rng.random((5000, 1000)) < np.outer(rng.gamma(1.5, 1, 5000), 1 / np.arange(2, 1002))
    assert Companions.of(sparse.csr_matrix(has[has.sum(axis=1) > 1])).groups.empty


@pytest.mark.parametrize("rows", [np.zeros((0, 4)), [[1, 1, 0, 0]], [[1, 1, 1, 1]] * 50])
def test_tiny_data_give_finite_vectors_of_the_size_asked_for(rows):
    found = Companions.of(sparse.csr_matrix(np.array(rows, bool)), [3, 300])
    assert found.groups.empty and found.vectors.shape[1] == 300 and np.isfinite(found.vectors.to_numpy()).all()


@pytest.mark.slow
def test_no_seed_moves_what_a_study_uses():
    timelines, codes, _ = draw(Shape(15), 3000, 0)
    vectors, groups = embed_for_studies(timelines, codes)
    for seed in 1, 2:
        embeddings, same_groups = embed(timelines, codes, EmbeddingSettings(), seed)
        np.testing.assert_allclose(matrix(embeddings.query("role == 'indication'")), matrix(vectors), atol=1e-6)
        assert same_groups.equals(groups)
