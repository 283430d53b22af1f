"""Whether the search for subgroups finds what was planted, under default settings and without a JVM.

    python -m benchmarks.subgroups_recovery planted noise reasons

The method was tuned on seed 0 alone.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score

from benchmarks.kernel_embedding import embed
from benchmarks.planted_groups import independent_noise, planted_groups
from benchmarks.worlds import sample
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.simulator import TARGET, TRAITS, Scenario
from rxcohort.subgroups.drug_users import Reader, count_users, design_of
from rxcohort.subgroups.search import Clustering, Selection, find_clusters, select_features
from rxcohort.subgroups.users import People, Variables

SEEDS = range(100, 105)
#: What `simulate` sets for 30,000 people.
DEMO = EmbeddingSettings(min_people=15)


def search(people: People, variables: Variables, settings: SubgroupSettings, seed: int) -> tuple[Selection, Clustering]:
    selection = select_features(people, variables, settings, seed)
    return selection, find_clusters(people, variables, selection.space, settings, seed)


def as_sample(features: pd.DataFrame) -> tuple[People, Variables]:
    return People(features.to_numpy(float), np.empty((len(features), 0))), Variables(list(features), [], [])


def planted(seed: int) -> None:
    features, groups, informative = planted_groups(seed)
    people, variables = as_sample(features)
    selection, clustering = search(people, variables, SubgroupSettings(table="planted"), seed)
    selected = set(selection.features.query("selected")["feature"])
    print(
        f"{len(selected & set(informative))} of 12 informative and {len(selected - set(informative))} of 20 idle "
        f"features, k = {clustering.summary['k']}, "
        f"adjusted Rand index {adjusted_rand_score(groups, clustering.model.assign(people)):.3f}"
    )


def noise(seed: int) -> None:
    for features in independent_noise(seed), independent_noise(seed, people=163):
        selection, clustering = search(*as_sample(features), SubgroupSettings(table="noise"), seed)
        print(
            f"{len(features):,} people, {selection.features['selected'].sum()} selected, k = {clustering.summary['k']}"
        )


def reasons(seed: int) -> None:
    """Among those given the drug for smoking or depression: the share whose reason is their cluster's commonest."""
    world = sample(Scenario(), seed, seed, 30_000)
    for cluster_on in "vectors", "features":
        settings = SubgroupSettings(drugs=[TARGET], cluster_on=cluster_on)
        embeddings = embed(world.timelines, world.codes, DEMO)[0] if settings.uses_vectors else None
        design = design_of(settings, world.codes)
        counts = count_users(world.timelines, design).to_pandas()
        reader = Reader.of(settings, design, world.codes, embeddings, counts)
        rows = reader.read(world.timelines)
        people = People.from_arrow(rows)
        clustering = search(people, reader.variables, settings, seed)[1]
        hidden = world.hidden.set_index("person_id").loc[rows["person_id"].to_numpy()]
        reason = np.take(TRAITS, hidden["reason"])
        asked = np.isin(reason, ["smoker", "depressed"])
        labels = clustering.subgroups["label"].to_numpy()[clustering.model.assign(people)]
        table = pd.crosstab(labels[asked], reason[asked])
        print(f"{cluster_on}: k = {clustering.summary['k']}, {table.max(axis=1).sum() / asked.sum():.1%} right")
        if settings.uses_vectors:
            print(table.rename_axis(index=None, columns=None).to_string())
    told = cross_val_score(LogisticRegression(max_iter=1_000), people.values[asked], reason[asked]).mean()
    print(f"one cluster: {table.sum().max() / asked.sum():.1%}; logistic regression, told the reasons: {told:.1%}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (planted, noise, reasons)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=checks)
    for name in parser.parse_args().checks:
        for seed in SEEDS:
            print(f"{name}, seed {seed}")
            checks[name](seed)
