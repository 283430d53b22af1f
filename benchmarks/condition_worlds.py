"""Worlds of hidden conditions, in several shapes, in which each code's condition and each drug's reasons are known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.kernel_embedding import companions_of
from rxcohort.claims.code_counts import people_by_code
from rxcohort.claims.timelines import list_array
from rxcohort.embedding.code_groups import WHOLE_GROUP

DAYS = 1_460


@dataclass(frozen=True)
class Shape:
    conditions: int = 100
    conditions_a_person: float = 3
    codes_a_condition: int = 8
    skew: float = 1
    """Within a condition, a code's frequency is its rank to minus this power."""
    acute: bool = False
    """Whether a condition's claims fall within three weeks, or go on from its onset."""
    stray_codes: int = 300
    scattered_codes: int = 0
    """One more disease, which 8% have, is spread over so many codes. Each patient has one to three."""
    scattered_drug: float = 0
    """The share of its patients who take its drug. One in fifty of the others does too."""


class Drawn(NamedTuple):
    timelines: pa.RecordBatch
    codes: pd.DataFrame
    """With each code's `condition`: -1 for drugs and stray codes, and the highest for the scattered disease."""
    indications: pd.DataFrame


def draw(shape: Shape, people: int, seed: int) -> Drawn:
    rng, count, width = np.random.default_rng(seed), shape.conditions, shape.codes_a_condition
    sizes = [2 * count + 1, count * width, shape.scattered_codes, shape.stray_codes]
    _, first_own, first_scattered, first_stray, total = np.cumsum([0, *sizes])
    use = rng.gamma(3, 1 / 3, people)

    def repeated(means: np.ndarray) -> np.ndarray:
        return np.arange(len(means)).repeat(rng.poisson(means))

    def zipf(among: int, power: float, draws: int) -> np.ndarray:
        weights = np.arange(1.0, among + 1) ** -power
        return rng.choice(among, draws, p=weights / weights.sum())

    def anytime(who: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
        return who, rng.integers(0, DAYS, len(who)), codes

    patients = repeated(shape.conditions_a_person * use**0.5)
    conditions, onsets = zipf(count, 0.5, len(patients)), rng.integers(0, DAYS, len(patients))
    lengths = np.full(len(patients), 21) if shape.acute else DAYS - onsets
    visits, fills, strays = repeated(1 + 3 * use[patients]), repeated(np.ones(len(patients))), repeated(12 * use)
    menus = rng.integers(1, first_own, (count, 3))
    own = first_own + width * conditions[visits] + zipf(width, shape.skew, len(visits))
    drugs = menus[conditions[fills], zipf(3, 1, len(fills))]
    events = [
        (patients[visits], onsets[visits] + rng.integers(0, lengths[visits]), own),
        (patients[fills], onsets[fills] + rng.integers(0, lengths[fills]), drugs),
        anytime(strays, first_stray + zipf(shape.stray_codes, 1.3, len(strays))),
        anytime(noise := repeated(2 * use), rng.integers(1, first_scattered, len(noise))),
    ]
    if shape.scattered_codes:
        is_ill = rng.random(people) < 0.08
        coded = np.flatnonzero(is_ill).repeat(rng.choice([1, 2, 3], is_ill.sum(), p=[0.45, 0.35, 0.2]))
        takers = np.flatnonzero(rng.random(people) < np.where(is_ill, shape.scattered_drug, 0.02))
        events += [anytime(coded, rng.integers(first_scattered, first_stray, len(coded))), anytime(takers, 0 * takers)]

    codes = pd.DataFrame({"code_id": range(total), "kind": np.repeat(["drug", *["diagnosis"] * 2, "procedure"], sizes)})
    names = codes["code_id"].map("c{:05}".format)
    truth = np.repeat([-1, *range(count), count, -1], [sizes[0], *[width] * count, *sizes[2:]])
    codes = codes.assign(system="local", code=names, name=names, condition=truth)
    pairs = {
        (drug, first_own + width * row + code) for row in range(count) for drug in menus[row] for code in range(width)
    }
    indications = pd.DataFrame(names.to_numpy()[sorted(pairs)], columns=["drug", "diagnosis"])
    return Drawn(*packed(*map(np.concatenate, zip(*events, strict=True)), codes, people), indications)


def packed(
    owners: np.ndarray, days: np.ndarray, ids: np.ndarray, codes: pd.DataFrame, people: int
) -> tuple[pa.RecordBatch, pd.DataFrame]:
    """The timelines of people who are covered throughout, and `codes` with their `people`."""
    events = np.unique(owners << 40 | days << 24 | ids)
    offsets, each = np.searchsorted(events >> 40, np.arange(people + 1)), np.arange(people + 1)
    columns = {
        "days": list_array(offsets, (events >> 24 & 0xFFFF).astype(np.int32)),
        "codes": list_array(offsets, (events & 0xFFFFFF).astype(np.int32)),
        "spell_starts": list_array(each, np.zeros(people, np.int32)),
        "spell_ends": list_array(each, np.full(people, 2 * DAYS, np.int32)),
        "birth_year": np.full(people, 1930, np.int32),
        "sex": np.full(people, "U"),
    }
    return pa.RecordBatch.from_pydict(columns), codes.assign(people=people_by_code(owners, ids, len(codes)))


def group_accuracy(groups: pd.DataFrame, codes: pd.DataFrame) -> tuple[int, float, float]:
    """The number of whole groups, their purity and their recall. Drugs, which serve several conditions, are left out.

    Purity is the share of grouped codes that have their group's commonest condition. Recall is the share of the
    conditions' codes that are in their condition's largest group.
    """
    rows = groups[groups["level"] == WHOLE_GROUP].merge(codes.loc[codes["kind"] != "drug", ["code_id", "condition"]])
    counts = rows[rows["condition"] >= 0].value_counts(["group", "condition"])
    pure, recalled = (counts.groupby(by).max().sum() for by in ("group", "condition"))
    return rows["group"].nunique(), pure / len(rows), recalled / (codes["condition"] >= 0).sum()


def main() -> None:
    """Print how much of a disease that is spread over 300 codes its largest group holds, for twelve seeds."""
    for people, drug in (10_000, 0), (10_000, 0.5), (20_000, 0):
        for seed in *range(6), *range(100, 106):
            timelines, codes, _ = draw(
                Shape(30, stray_codes=1000, scattered_codes=300, scattered_drug=drug), people, seed
            )
            rows = companions_of(timelines, codes).groups.query(f"level == {WHOLE_GROUP}").merge(codes)
            found = (rows["condition"] == 30).groupby(rows["group"]).agg(["sum", "size"]).nlargest(1, "sum")
            print(f"{people:,} people, drug {drug}: {found['sum'].item()} of its codes among {found['size'].item()}")


if __name__ == "__main__":
    main()
