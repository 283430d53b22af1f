import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.cohorts.covariates import Covariates
from rxcohort.cohorts.history import History
from rxcohort.cohorts.propensity import Sample, fit_propensity
from rxcohort.cohorts.summary_vectors import CodeVectors, require_embedded_systems, summary_vectors
from rxcohort.errors import UserError
from rxcohort.stats.coarsening import coarsen
from rxcohort.study import bins
from rxcohort.study.adjustments import METHODS, MOST_PARTNERS, Block
from rxcohort.tables.study import BALANCE, SCORES
from tests.study.support import CODES, EMBEDDINGS, C, T, person, study, whole_sample

MATCHING_METHODS = [name for name, method in METHODS.items() if method.is_matching]


def weighed(targets, comparators, caliper=0.5, ratio=1):
    """People with these logits, which are their vectors too, and their set and weight under each method."""
    logits = np.array([*targets, *comparators], float)
    block = Block(
        np.arange(len(logits)) < len(targets),
        logits,
        logits[:, None],
        logits[:, None],
        caliper,
        ratio,
        0.5,
        0 * logits + 0.5,
    )
    people = pd.DataFrame({"treated": block.treated, "logit": logits})
    for name, method in METHODS.items():
        people[f"{name}_set"], people[f"{name}_weight"] = method.weigh(block)
    return people


def cells(*rows):
    """Rows of (treated, count, changes)."""
    usual = {"sex": "F", "exact": 0, "has_vector": True, "age_band": 40, "stratum": 0, "year": 2010, "drugs": 0}
    return pd.DataFrame([{**usual, "treated": treated, "count": count, **changes} for treated, count, changes in rows])


def test_a_candidate_outside_the_caliper_is_matched_only_by_the_papers_method():
    matched = weighed([0], [1], caliper=0.5)
    assert [matched[f"{method}_weight"].sum() for method in MATCHING_METHODS] == [0, 2, 0]


@pytest.mark.parametrize("method", MATCHING_METHODS)
def test_nobody_is_used_twice_and_id_zero_is_somebody(method):
    matched = weighed([0, 0, 0], [0, 0])
    assert matched[f"{method}_set"].tolist() == [0, 1, 2, 0, 1]
    assert matched[f"{method}_weight"].tolist() == [1, 1, 0, 1, 1]


@pytest.mark.parametrize("method", MATCHING_METHODS)
def test_with_a_ratio_a_sets_comparators_weigh_as_much_as_its_target(method):
    matched = weighed([0, 0.1], np.linspace(0, 0.1, 10), ratio=3)
    comparators = matched[~matched["treated"] & (matched[f"{method}_weight"] > 0)].groupby(f"{method}_set")
    assert comparators.size().tolist() == [3, 3]
    np.testing.assert_allclose(comparators[f"{method}_weight"].sum(), matched[f"{method}_weight"][:2])


logits = st.lists(st.integers(-8, 8).map(lambda n: n / 4), min_size=1, max_size=25)


@given(logits, logits)
def test_full_matching_makes_even_sets_round_one_person_within_the_caliper(targets, comparators):
    people = weighed(targets, comparators, ratio=None).rename(
        columns=lambda name: name.removeprefix("embedding_caliper_")
    )
    for _, rows in people.query("weight > 0").groupby("set"):
        one, others = sorted((arm for _, arm in rows.groupby("treated")), key=len)
        assert len(one) == 1 and len(others) <= MOST_PARTNERS
        assert (others["logit"] - one["logit"].item()).abs().max() <= 0.5
        assert others["weight"].sum() == pytest.approx(one["weight"].item())
    left_out = people.query("weight == 0")
    gaps = np.subtract.outer(*(left_out["logit"][left_out["treated"] == arm].to_numpy() for arm in (True, False)))
    assert (np.abs(gaps) > 0.5).all()


def test_full_matching_keeps_the_targets_that_pairs_would_lose():
    assert weighed([0, 0, 0], [0], ratio=None)["embedding_caliper_weight"].tolist() == [0.5, 0.5, 0.5, 1.5]


def test_twice_as_many_targets_are_no_worse_balanced_than_before():
    random = np.random.default_rng(0)
    matched = weighed(random.normal(0.5, size=1000), random.normal(size=500), caliper=0.2)
    for method in MATCHING_METHODS:
        means = matched[matched[f"{method}_weight"] > 0].groupby("treated")["logit"].mean()
        before = matched.groupby("treated")["logit"].mean()
        assert abs(means[True] - means[False]) < before[True] - before[False] + 0.1  # 0.1: sampling noise


def test_overlap_weights_are_the_chance_of_the_other_arm():
    matched = weighed([np.log(3)], [np.log(3)])
    np.testing.assert_allclose(matched["overlap_weight"], [0.25, 0.75])


def test_pairs_agree_on_exact_criteria_and_people_without_history_have_their_own_bin():
    people = [person((400, drug), *history) for drug in "tc" for history in ([], [(9, "ulcer")], [(9, "rash")])]
    scores = study(*people, exact={"ulcer": "ulcer"}).table(SCORES)
    assert scores["embedding_set"].tolist() == [0, 1, 2, 0, 1, 2]
    assert scores["bin"][:3].str.replace("sex F, age 41-55, 1971, ", "").tolist() == [
        "without ulcer, no usable history",
        "with ulcer",
        "without ulcer",
    ]


def test_year_is_coarsened_first_and_only_as_far_as_needed():
    found = cells((True, 10, {"year": 2010}), (False, 7, {"year": 2010}), (False, 3, {"year": 2014}))
    assert bins.choose_coarsening(found, 0.7, []).year_width == 1
    assert bins.choose_coarsening(found, 0.8, []) == (5, (), bins.AGE_EDGES)
    by_age = cells((True, 10, {"age_band": 25}), (False, 10, {}))
    assert bins.choose_coarsening(by_age, 0.8, []) == (0, (), (15, 40, 70))


def test_bins_are_coarsened_when_their_arms_are_a_caliper_apart():
    found = cells(
        *(
            (treated, 10, {"year": 2010 + late, "stratum": int(treated == late)})
            for treated in (True, False)
            for late in (0, 1)
        )
    )
    assert bins.choose_coarsening(found, 0.8, []).year_width == 2


def test_a_copied_column_in_the_embeddings_changes_no_pair():
    random = np.random.default_rng(0)
    codes = ["aspirin", "xray", "ulcer", "cough", "rash"]
    people = [
        person((400, drug), *zip(random.integers(0, 400, 3), random.choice(codes, 3), strict=True))
        for drug in "tcc" * 30
    ]
    vectors = random.normal(size=(len(CODES), 3))
    plain, copied = (
        study(*people, embeddings=EMBEDDINGS.assign(vector=list(each))) for each in (vectors, vectors[:, [0, 1, 2, 2]])
    )
    pd.testing.assert_frame_equal(plain.table(SCORES).filter(like="_set"), copied.table(SCORES).filter(like="_set"))


@given(st.lists(st.integers(0, 6), min_size=2, max_size=40))
def test_drug_bins_are_pooled_quintiles_with_tied_edges_merged(counts):
    found = cells(*((treated, 1, {"drugs": count}) for count in counts for treated in (True, False)))
    expected = {np.sort(counts)[-(-fifth * len(counts) // 5) - 1] for fifth in range(1, 5)} - {max(counts)}
    assert bins.choose_coarsening(found, 0, []).drug_edges == tuple(sorted(expected))


def test_bins_and_their_weighted_effect_agree_with_cem(shared_data):
    people = pd.read_csv(shared_data / "reference/LL.csv")

    def edges(name):
        return np.linspace(people[name].min(), people[name].max(), 11)[1:-1]

    # LaLonde's variables take the places of a study's: two banded ones, the year, and yes-or-no criteria.
    criteria = people[["black", "married", "nodegree", "hispanic", "u74", "u75"]].assign(
        **{f"re75 bit {bit}": coarsen(people["re75"], edges("re75")) >> bit & 1 for bit in range(4)}
    )
    found = people.assign(sex="M", has_vector=True, age_band=people["age"], drugs=people["education"], count=1)
    found = found.assign(year=coarsen(people["re74"], edges("re74")), exact=criteria @ 2 ** np.arange(10))
    coarsening = bins.Coarsening(1, *(tuple(edges(name).astype(int)) for name in ("education", "age")))
    placed = found.assign(bin=coarsening.labels(coarsening.levels(found), list(criteria)))
    kept = placed[placed.groupby("bin")["treated"].transform("nunique") == 2]
    assert kept["treated"].value_counts().to_dict() == {1: 163, 0: 222}
    treated, controls = (kept[kept["treated"] == arm].groupby("bin")["re78"] for arm in (1, 0))
    assert np.average(treated.mean() - controls.mean(), weights=treated.size()) == pytest.approx(550.9626, abs=5e-5)


def test_arms_of_different_sex_name_the_separating_variable():
    with pytest.raises(UserError, match=r"separated by sex\.$"):
        study(T, T, person((400, "c"), sex="M")).table(SCORES)


def test_a_code_in_every_target_and_no_comparator_stops_the_study_until_it_is_excluded():
    people = [person((400, "t"), (399, "xray"))] * 20 + [C] * 20
    with pytest.raises(UserError, match=r"procedure local xray, ever \(1.00\)"):
        study(*people).table(SCORES)
    run = study(*people, exclude_covariates="xray")
    assert run.table(SCORES)["embedding_caliper_weight"].sum() == pytest.approx(40)
    shown = run.table(BALANCE).query("excluded and method == 'propensity'")
    assert shown["covariate"].str.contains("xray").tolist() == [True] * 4 and (shown["smd"] == np.inf).all()


def test_sampling_one_arm_does_not_shift_the_scores():
    def arm(drug, with_ulcer, without):
        return [person((400, drug), (9, "ulcer"))] * with_ulcer + [person((400, drug), (9, "rash"))] * without

    sample = whole_sample(study(*arm("t", 300, 200), *arm("c", 200, 300)))
    a_tenth_of_comparators = np.where(sample["treated"], 1, 0.1)
    sample = sample.set_column(sample.schema.get_field_index("sampled"), "sampled", a_tenth_of_comparators)
    sample = Sample.of(sample, Covariates.of(study().study.design))
    odds = np.exp(fit_propensity(sample, CODES).logits(sample.members, sample.indicators))
    np.testing.assert_allclose([odds.min(), odds.max()], [200 / 3000, 300 / 2000], rtol=0.1)


@given(st.lists(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3)), max_size=6), min_size=1, max_size=4))
def test_summary_vectors_are_decayed_means(people):
    embedded = CodeVectors(np.array([0, 1, -1, 2]), np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32))
    rows = [(owner, code, lag) for owner, found in enumerate(people) for lag, code in sorted(found, reverse=True)]
    history = History(len(people), *np.array(rows, np.int32).reshape(-1, 3).T, np.zeros(len(rows)))
    for found, vector, has_vector in zip(people, *summary_vectors(history, embedded, 365), strict=True):
        usable = [
            (0.5 ** (lag / 365), embedded.vectors[embedded.row_of_code[code]]) for lag, code in found if code != 2
        ]
        expected = sum(weight * row for weight, row in usable) / (sum(weight for weight, _ in usable) or 1)
        assert has_vector == bool(usable)
        np.testing.assert_allclose(vector, expected, atol=1e-5)


def test_a_study_across_a_change_of_coding_needs_embeddings_of_both_systems():
    codes = pd.DataFrame({"system": ["icd9", "icd10"], "first_day": [0, 100], "last_day": [99, 200]})
    codes, only_icd9 = codes.assign(kind="diagnosis", people=50), CodeVectors(np.array([0, -1]), np.eye(1))
    require_embedded_systems(codes, only_icd9, (0, 99))
    for index_days in (0, 100), (150, 200):
        with pytest.raises(UserError, match="icd10"):
            require_embedded_systems(codes, only_icd9, index_days)
