"""Table 1 and the balance of covariates, before adjustment and after it."""

from calendar import month_name
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.cohorts.code_groups import CONDITION, GROUP, LEARNED
from rxcohort.cohorts.covariates import WINDOWS
from rxcohort.report.privacy import LEAST, is_small, pool
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.study.adjustments import CRUDE

_MEASURES = {
    "age": "Age",
    "year": "Index year",
    "year: index day": "Index date",
    "fills": "Earlier fills",
    "diagnoses": "Earlier diagnoses",
    "procedures": "Earlier procedures",
    "recent_fills": "Fills in the last month",
    "recent_diagnoses": "Diagnoses in the last month",
    "recent_procedures": "Procedures in the last month",
    "stays": "Hospital stays in the last year",
    "emergency_visits": "Emergency visits in the last year",
    "charlson": "Charlson index",
    "elixhauser": "Elixhauser score",
    "frailty": "Hospital Frailty Risk Score",
}
_TRAITS = _MEASURES | {"sex: female": "Female", "sex: unknown": "Sex unknown"}
_TRAITS |= {f"year: month {number}": f"Index date in {month_name[number]}" for number in range(1, 13)}
_CODE = rf"(?s)^(?P<kind>\w+) (?P<system>\S+) (?P<text>.*), (?P<window>{'|'.join(WINDOWS)})$"
_GROUP_KINDS = {CONDITION: CONDITION, LEARNED: "learned group", "class": "class", "ccs": "CCS", "ccsr": "CCSR"}
_AGE_BAND, _NAMED = "age: ", "covariate named "
#: Where the counts are hidden, the last digit of an SMD must stand for at least this many people.
_PEOPLE_A_DIGIT = 3
#: Of so many people, a share can have any three decimals, and so tells nothing of how many they are.
_UNTOLD_PEOPLE = 1000
_TIMES = ("before", "after")


class Arms(NamedTuple):
    people: np.ndarray
    """[before or after adjustment, arm]"""
    is_shown: np.ndarray
    """[before or after adjustment]: whether the page shows both arms' sizes."""
    method: str
    is_paired: bool
    """Whether the method is a match that weighs everybody, or nearly everybody, alike."""


class Rival(NamedTuple):
    """Counts of one arm's users that are shown elsewhere. They may be part of a row's people, or hold them."""

    arm: int
    cells: pd.DataFrame
    """[covariate, having or lacking it]"""


def cells_of(rows: pd.DataFrame, arms: Arms, time: int, arm: int) -> pd.DataFrame:
    """The exact `cells` of one column of a `table_one`; none if its shares are weighted."""
    wide = _side_by_side(rows, arms.method)
    cells = pd.DataFrame(_cells(wide, arms)[:, time, arm], wide.index)
    return cells if time == 0 or _is_counted(wide, arms)[arm] else cells[:0]


def named(covariates: pd.Index) -> pd.DataFrame:
    """Each stored name as a readable `covariate`, with its `kind`, `code` and `window`."""
    names = covariates.to_series().astype(object)
    parts = names.mask(names.str.startswith(_NAMED), "").str.extract(_CODE)
    level = parts["system"].where(parts["kind"] == GROUP)
    text = parts["text"].mask(level == LEARNED, parts["text"].str.replace(r"(?s)^.*? (?=Codes like )", "", regex=True))
    code = text.str.extract(r"(?s)^(\S*\d\S*) .", expand=False).mask(level.isin([CONDITION, LEARNED, "class"]))
    name = text.mask(code.notna(), text.str.replace(r"^\S* ", "", regex=True))
    traits = names.str.replace(rf"(?s)^{_NAMED}(.*), ever$", r"\1", regex=True).str.replace(_AGE_BAND, "Aged ")
    traits = traits.mask(names.isin([*_TRAITS]), names.map(_TRAITS))
    kind = level.map(lambda each: _GROUP_KINDS.get(each, each)).where(level.notna(), parts["kind"])
    return pd.DataFrame(
        {
            "covariate": name.where(name.notna(), traits),
            "kind": kind.where(kind.notna(), np.where(names.isin([*_MEASURES]), "mean", "share")),
            "code": code.where(code.notna(), ""),
            "window": parts["window"].where(parts["window"].notna(), ""),
        }
    )


def nameable(rows: pd.DataFrame, arms: Arms, wanted: Collection[str]) -> pd.DataFrame:
    """The `label` of each `wanted` covariate that over 10 people have, and whether it `is_thin` in an arm."""
    wide = _side_by_side(rows[rows["covariate"].isin(wanted)], arms.method)
    cells, names = _cells(wide, arms), named(wide.index)
    label = names["covariate"] + (", " + names["window"]).where(names["window"] != "", "")
    table = pd.DataFrame({"label": label, "is_thin": is_small(cells).any(axis=(1, 2, 3))})
    return table[np.abs(cells[:, 0, :, 0]).sum(axis=1) >= LEAST - 1e-4]


def round_smd(smd: pd.Series, people_per_unit: pd.Series | np.ndarray) -> pd.Series:
    """To as many of two decimals as hide the counts behind it, if a difference of 1 stands for that many people."""
    coarse = smd.round(1).where(0.1 * people_per_unit >= _PEOPLE_A_DIGIT)
    return smd.round(2).where(0.01 * people_per_unit >= _PEOPLE_A_DIGIT, coarse)


def balance(rows: pd.DataFrame, arms: Arms, outcome_codes: Collection[str]) -> pd.DataFrame:
    """The SMDs of each covariate of `balance`. They are null or coarse where they would give a small count away."""
    wide = _side_by_side(rows, arms.method)
    # These counts are also parts of sums in Table 1, or differences in the attrition.
    is_linked = wide.index.str.startswith((_AGE_BAND, "sex: unknown")) | is_of(wide.index, outcome_codes)
    table = _protect(wide, arms, _is_safe(wide, arms) & ~is_linked[:, None])
    return table[["covariate", "kind", "code", "window", "excluded", "before_smd", "after_smd", "is_fine"]]


def table_one(rows: pd.DataFrame, arms: Arms, outcome_codes: Collection[str], rivals: Sequence[Rival]) -> pd.DataFrame:
    """The rows of `table_one`, with thin age bands joined. Shares are from 0 to 1."""
    wide = _side_by_side(rows.sort_values("position"), arms.method)
    wide = wide[(wide.index != "sex: unknown") & ~is_of(wide.index, outcome_codes)]
    cohort, is_band = _cells(wide, arms)[:, 0], wide.index.str.startswith(_AGE_BAND)
    is_near = pd.DataFrame(False, wide.index, _TIMES)
    for arm, cells in rivals:
        clashes = is_small(cohort[:, arm] - cells.reindex(wide.index).to_numpy()).any(axis=1)
        clashes |= is_band & is_small(cohort[:, arm]).any(axis=1)  # The other study may join other bands.
        is_near["before"] |= clashes
        if _is_counted(wide, arms)[arm] and arms.people[0, arm] == arms.people[1, arm]:  # The whole arm is kept.
            is_near["after"] |= clashes
    is_any_band_near = is_near[is_band].any().to_numpy()
    if is_band.any():
        first, last = np.flatnonzero(is_band)[[0, -1]]
        wide = pd.concat([wide[:first], _join_bands(wide[is_band], arms), wide[last + 1 :]])
    is_safe, is_band = _is_safe(wide, arms), wide.index.str.startswith(_AGE_BAND)
    is_safe &= ~is_near.reindex(wide.index, fill_value=False).to_numpy(bool)
    is_safe[is_band] = is_safe[is_band].all(axis=0) & ~is_any_band_near  # The bands add up to everybody.
    table = _protect(wide, arms, is_safe)
    table["unmatched_target"] = _unmatched(wide, arms, is_safe[:, 0] & is_safe[:, 1]).to_numpy()
    # A code of which nothing can be shown would still tell that a few of these people have it.
    is_blank = (table["window"] != "") & table[["before_smd", "after_smd"]].isna().all(axis=1)
    return table[~is_blank].drop(columns=["window", "is_fine"])


def _is_counted(wide: pd.DataFrame, arms: Arms) -> np.ndarray:
    """For each arm, whether its shares after adjustment are counts of people over a total, as weighted ones are not."""
    having = _cells(wide, arms)[~wide.index.isin([*_MEASURES]), 1, :, 0]
    return arms.is_paired | (np.abs(having - having.round()) < 1e-4).all(axis=0)


def _side_by_side(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    names = {"target_mean": "target", "comparator_mean": "comparator", "smd": "smd"}
    before, after = (rows[rows["method"] == name].set_index("covariate") for name in (CRUDE, method))
    halves = [
        half[[*names]].astype(float).rename(columns=names).add_prefix(f"{time}_")
        for time, half in zip(_TIMES, (before, after), strict=True)
    ]
    unmatched = after["unmatched_target_mean"].astype(float).rename("unmatched_target")
    return halves[0].join(halves[1]).join(unmatched).assign(excluded=before["excluded"])


def _cells(wide: pd.DataFrame, arms: Arms) -> np.ndarray:
    """[covariate, before or after, arm, having or lacking it]. A weighted share is taken as a count."""
    means = wide[[f"{time}_{side}" for time in _TIMES for side in SHOWN_ARMS]].fillna(0).to_numpy()
    having = means.reshape(-1, 2, 2) * arms.people
    return np.stack([having, np.where(wide.index.isin([*_MEASURES])[:, None, None], 0, arms.people - having)], axis=3)


def _is_safe(wide: pd.DataFrame, arms: Arms) -> np.ndarray:
    """[covariate, before or after]. The adjusted come first; the others must then not give those left out away."""
    cells, counted = _cells(wide, arms), _is_counted(wide, arms)
    is_thin = is_small(cells[..., 0]) | is_small(cells[..., 1])
    is_thin[:, 1] |= is_thin[:, 0] & ~counted  # The same few people are behind a weighted mean.
    is_safe = ~is_thin.any(axis=2) & (arms.is_shown | (arms.people.min(axis=1) >= _UNTOLD_PEOPLE))
    is_safe[:, 0] &= ~(is_safe[:, 1] & is_small((cells[:, 0] - cells[:, 1])[:, counted]).any(axis=(1, 2)))
    return is_safe


def _unmatched(wide: pd.DataFrame, arms: Arms, is_safe: np.ndarray) -> pd.Series:
    """The means of the unmatched targets, where they give away no small count of them or of the matched."""
    people, is_measure = arms.people[0, 0] - arms.people[1, 0], wide.index.isin([*_MEASURES])
    having = wide["unmatched_target"].to_numpy() * people
    cells = np.column_stack([having, np.where(is_measure, 0, people - having)])
    is_safe = is_safe & ~is_small(np.hstack([cells, _cells(wide, arms)[:, 0, 0] - cells])).any(axis=1)
    is_band = wide.index.str.startswith(_AGE_BAND)
    is_safe[is_band] = is_safe[is_band].all()
    return _round_means(wide["unmatched_target"]).where(is_safe & arms.is_shown.all() & (people >= LEAST))


def _join_bands(bands: pd.DataFrame, arms: Arms) -> pd.DataFrame:
    groups = pool(_cells(bands, arms)[..., 0].reshape(len(bands), -1))
    joined = bands.groupby(groups).sum(min_count=1).astype({"excluded": bool})
    spread = _spread(joined)
    for time in _TIMES:
        difference = joined[f"{time}_target"] - joined[f"{time}_comparator"]
        joined[f"{time}_smd"] = (difference / spread).mask(difference.abs() < 1e-9, 0)
    names = pd.Series(bands.index.str.removeprefix(_AGE_BAND)).groupby(groups).agg(_span)
    return joined.set_axis(_AGE_BAND + names.to_numpy())


def _span(bands: pd.Series) -> str:
    low, last = bands.iloc[0].rstrip("+").split("-")[0], bands.iloc[-1]
    return f"{low}+" if last.endswith("+") else f"{low}-{last.split('-')[-1]}"


def _spread(wide: pd.DataFrame) -> pd.Series:
    """The pooled SD before adjustment of a yes-or-no covariate."""
    shares = wide[[f"before_{side}" for side in SHOWN_ARMS]].clip(0, 1)
    return (shares * (1 - shares)).mean(axis=1) ** 0.5


def _protect(wide: pd.DataFrame, arms: Arms, is_safe: np.ndarray) -> pd.DataFrame:
    table, is_measure = named(wide.index).assign(excluded=wide["excluded"], is_fine=True), wide.index.isin([*_MEASURES])
    for at, time in enumerate(_TIMES):
        for side in SHOWN_ARMS:
            table[f"{time}_{side}"] = _round_means(wide[f"{time}_{side}"]).where(is_safe[:, at])
        smd, people_per_unit = wide[f"{time}_smd"], _spread(wide).mask(is_measure, 0.5) * arms.people[at].min()
        table[f"{time}_smd"] = smd.round(2).where(is_safe[:, at], round_smd(smd, people_per_unit)) + 0.0
        table["is_fine"] &= is_safe[:, at] | (0.01 * people_per_unit >= _PEOPLE_A_DIGIT)
    return table.reset_index(drop=True)


def _round_means(means: pd.Series) -> pd.Series:
    # The fraction of a mean year is a share of the people, if there are only two years.
    is_measure = means.index.isin([*_MEASURES])
    decimals = np.select([means.index == "year", is_measure & (means.abs() >= 10), is_measure], [0, 1, 2], 3)
    return (means * 10.0**decimals).round() / 10.0**decimals + 0.0


def is_of(covariates: pd.Index, codes: Collection[str]) -> np.ndarray:
    """Whether each covariate is of one of `codes`, which are spelt `kind system code`."""
    return np.array(covariates.str.startswith(tuple(code + end for code in codes for end in " ,")), bool)
