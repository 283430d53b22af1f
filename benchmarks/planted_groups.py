"""People with 32 yes-or-no features, as in the paper's study, of which twelve reflect five hidden groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

PEOPLE, FEATURES, INFORMATIVE = 37_996, 32, 12
GROUP_SHARES = (0.32, 0.25, 0.2, 0.14, 0.09)
#: Any two groups differ in what is typical of them on at least this many features.
LEAST_DIFFERENCE = 6


class Planted(NamedTuple):
    features: pd.DataFrame
    groups: np.ndarray
    informative: list[str]


def independent_noise(seed: int, people: int = PEOPLE) -> pd.DataFrame:
    random = np.random.default_rng([seed, 0])
    present = random.random((people, FEATURES)) < random.uniform(0.02, 0.6, FEATURES)
    return pd.DataFrame(present.astype(float), columns=[f"x{column:02}" for column in range(FEATURES)])


def planted_groups(seed: int, people: int = PEOPLE) -> Planted:
    """A feature is present in 85-97% of a group that it is typical of, and in 2-10% of the others."""
    random, features = np.random.default_rng([seed, 1]), independent_noise(seed, people)
    while True:
        typical = random.random((len(GROUP_SHARES), INFORMATIVE)) < 0.4
        if pdist(typical, "cityblock").min() >= LEAST_DIFFERENCE and np.ptp(typical.astype(int), axis=0).all():
            break
    chances = np.where(typical, random.uniform(0.85, 0.97, typical.shape), random.uniform(0.02, 0.1, typical.shape))
    informative = sorted(random.choice(features.columns, INFORMATIVE, replace=False))
    groups = random.choice(len(GROUP_SHARES), people, p=GROUP_SHARES)
    features[informative] = (random.random((people, INFORMATIVE)) < chances[groups]).astype(float)
    return Planted(features, groups, informative)
