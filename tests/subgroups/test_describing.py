import numpy as np
import pytest
from scipy import stats

from rxcohort.errors import UserError
from rxcohort.subgroups.assignment import Model, Space, checks, prevalence, profiles, sum_people
from rxcohort.subgroups.clustering import Clusters
from rxcohort.subgroups.labels import label_clusters
from rxcohort.subgroups.scaling import Scale
from rxcohort.subgroups.users import People, Variables, refuse_unnamed_ids

NAN = np.nan


def test_labels_say_who_they_are_and_what_sets_them_apart():
    random, clusters = np.random.default_rng(0), np.repeat([0, 1, 2], 300)
    columns = {
        "age": random.integers(np.array([61, 30, 35])[clusters], np.array([80, 50, 85])[clusters]),
        "female": clusters < 2,
        "past_fracture": clusters == 0,
        "steroid": random.random(900) < np.array([0.25, 0.5, 0])[clusters],
        "asthma": random.random(900) < 0.5,
        "weight": random.normal(70, 5, 900) + 8 * (clusters == 2),
    }
    assert label_clusters(np.column_stack([*columns.values()]), list(columns), clusters) == [
        "women over 60 with past fracture and low weight",
        "women under 50 with low weight, often with steroid, without past fracture",
        "men with high weight, without past fracture or steroid",
    ]


def test_labels_that_would_be_alike_grow_until_they_differ():
    kinds = np.array([[1, 1, 1, 1], [1, 1, 1, 0], *[[0, 0, 0, 1], [0, 0, 0, 0]] * 5], float)
    labels = label_clusters(kinds, list("abcd"), np.array([0, 1, *[2] * 10]))
    assert labels[:2] == ["people with a, b, c and d", "people with a, b and c, without d"]
    assert label_clusters(kinds, list("abcd"), np.zeros(12, int)) == ["everybody"]


def test_profiles_and_checks_count_known_values_only():
    variables = Variables(["smoker", "bmi"], ["density", "died"], ["fall"])
    values = np.array(
        [
            [0, 20, 0.5, 0, 1, 2],
            [0, 24, 0.7, 0, 0, 3],
            [0, NAN, 0.9, 0, 2, 5],
            [0, 22, NAN, NAN, NAN, NAN],
            [1, 30, 0.6, 1, NAN, NAN],
        ]
    )
    model = Model(Space(Scale.fit(values[:, :2]), np.array([True, False])), Clusters(np.array([[-0.2], [0.8]]), False))
    sums = sum_people(People(values, np.empty((5, 0))), model)
    bmi = profiles(sums, variables).query("feature == 'bmi' and cluster == 1")
    assert bmi[["people", "mean", "sd"]].to_numpy().tolist() == [[3, 22, 2]]
    overall = prevalence(sums, variables).set_index("feature")[["binary", "missing", "mean"]]
    assert overall.to_dict("split")["data"] == [[False, 1, 24], [True, 0, 0.2]]

    found = checks(sums, variables).set_index(["check", "cluster"])[["left_out", "estimate", "ci_low", "ci_high"]]
    by_student = stats.ttest_1samp([0.5, 0.7, 0.9], 0).confidence_interval()
    assert found.loc["density", 1].tolist() == pytest.approx([1, 0.7, *by_student])
    assert found.loc["died", 1].tolist() == pytest.approx([1, 0, *stats.binomtest(0, 3).proportion_ci(method="wilson")])
    assert found.loc["fall", 1].tolist() == pytest.approx([1, 300, *stats.chi2.ppf([0.025, 0.975], [6, 8]) * 50])
    assert found.loc["density", 2].tolist() == pytest.approx([0, 0.6, NAN, NAN], nan_ok=True)
    assert found.loc["fall", 2].tolist() == pytest.approx([1, NAN, NAN, NAN], nan_ok=True)


def test_a_column_of_ids_is_not_taken_for_a_feature():
    rows = np.arange(40)
    sample = People(np.column_stack([rows % 30, rows / 4, 9_000 - rows]).astype(float), np.empty((40, 0)))
    refuse_unnamed_ids(sample, Variables(["age", "bmi"], ["cost"], []))
    with pytest.raises(UserError, match="'record' has a different whole number in each row"):
        refuse_unnamed_ids(sample, Variables(["age", "bmi", "record"], [], []))
