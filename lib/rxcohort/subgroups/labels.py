"""Names clusters in plain words, such as "women over 60 with fracture, without steroid"."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rxcohort.subgroups.scaling import is_yes_or_no

#: A cluster is said to be so, or not so, if this share of it is.
_MOST = 0.8
#: A yes-or-no feature sets a cluster apart if its share differs from the others' by this (Cohen's h); a continuous one
#: if its mean does, in standard deviations.
_LEAST_EFFECT = 0.35
_TERMS = 3
_AGE_STEP = 5


def label_clusters(values: np.ndarray, names: Sequence[str], clusters: np.ndarray) -> list[str]:
    """A label for each cluster, numbered from 0. Alike labels grow until they differ or nothing is left to say."""
    if not clusters.any():
        return ["everybody"]
    people = pd.DataFrame(values, columns=[name.replace("_", " ") for name in names])
    yes_or_no = is_yes_or_no(values)
    described = [_describe(people[clusters == n], people[clusters != n], yes_or_no) for n in range(clusters.max() + 1)]
    labels = [_phrase(who, terms[:_TERMS]) for who, terms in described]
    for length in range(_TERMS + 1, len(names) + 1):
        pairs = zip(labels, described, strict=True)
        labels = [_phrase(who, terms[:length]) if labels.count(label) > 1 else label for label, (who, terms) in pairs]
    return labels


def _describe(inside: pd.DataFrame, outside: pd.DataFrame, yes_or_no: np.ndarray) -> tuple[str, list[tuple[str, str]]]:
    """Who they are, and (preposition, feature) for all that sets them apart: what they have, then what they lack."""
    means, others = inside.mean().to_numpy(), outside.mean().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        by_share = 2 * (np.arcsin(np.sqrt(means)) - np.arcsin(np.sqrt(others)))
        by_mean = (means - others) / np.sqrt((inside.var(ddof=0) + outside.var(ddof=0)).to_numpy() / 2)
    effects = np.nan_to_num(np.where(yes_or_no, by_share, by_mean))
    noun, age, terms = "people", "", []
    for column in np.lexsort((-np.abs(effects), yes_or_no & (effects < 0))):
        name, mean, is_higher = inside.columns[column], means[column], effects[column] > 0
        if abs(effects[column]) < _LEAST_EFFECT:
            continue
        if yes_or_no[column] and name.lower() in ("female", "male"):
            is_women = is_higher == (name.lower() == "female")
            if (mean if is_higher else 1 - mean) >= _MOST:
                noun = "women" if is_women else "men"
        elif not yes_or_no[column] and name.lower() == "age":
            age = _age_bound(inside.iloc[:, column], is_higher)
        elif not yes_or_no[column]:
            terms.append(("with", f"{'high' if is_higher else 'low'} {name}"))
        elif is_higher:
            terms.append(("with" if mean >= _MOST else "often with", name))
        elif 1 - mean >= _MOST:
            terms.append(("without", name))
    return noun + age, terms


def _age_bound(ages: pd.Series, is_older: bool) -> str:
    """A round age that `_MOST` of them are beyond."""
    if is_older:
        return f" over {(np.ceil(ages.quantile(1 - _MOST) / _AGE_STEP) - 1) * _AGE_STEP:.0f}"
    return f" under {(ages.quantile(_MOST) // _AGE_STEP + 1) * _AGE_STEP:.0f}"


def _phrase(who: str, terms: Sequence[tuple[str, str]]) -> str:
    parts = []
    for preposition, joiner in ("with", "and"), ("often with", "or"), ("without", "or"):
        if names := [name for word, name in terms if word == preposition]:
            listed = f"{', '.join(names[:-1])} {joiner} {names[-1]}" if len(names) > 1 else names[0]
            parts.append(f"{preposition} {listed}")
    return f"{who} {', '.join(parts)}".strip() if parts or who != "people" else "other people"
