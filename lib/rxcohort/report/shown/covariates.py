"""Table 1 and the balance of covariates, before adjustment and after it."""

from calendar import month_name

import numpy as np
import pandas as pd

from rxcohort.cohorts.code_groups import CONDITION, GROUP, LEARNED
from rxcohort.cohorts.covariates import NEW, WINDOWS
from rxcohort.report.shown import SHOWN_ARMS
from rxcohort.report.small_counts import SmallCounts, nearest, share_to_unit, to_unit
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
_MEANS = [f"{side}_mean" for side in SHOWN_ARMS]
_FINEST_SHARE, _FINEST_SMD = 0.001, 0.01
_LEADING_CODES, _LARGEST_BEFORE, _LARGEST_AFTER = 5, 11, 5
_TIED_SHARE, _TIED_RATIO = 0.05, 10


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


def described(rows: pd.DataFrame, people: np.ndarray, small: SmallCounts) -> pd.DataFrame:
    """Each arm's rounded mean and the `smd`, with their units, by the stored name of the covariate.

    `people` has the size of each arm. A covariate `is_common` unless few of both arms have it.
    """
    rows = rows.set_index("covariate")
    means, is_measure = rows[_MEANS].to_numpy(float), rows.index.isin([*_MEASURES])
    table = pd.DataFrame(index=rows.index)
    for side, mean, size in zip(SHOWN_ARMS, means.T, people, strict=True):
        table[side], table[f"{side}_unit"] = _shown_means(mean, rows.index, size, small)
    having = np.abs(means) * people + 1e-6
    is_thin = (having < small.threshold) | ((people - having + 2e-6 < small.threshold) & ~is_measure[:, None])
    # With the other arm's share, a fine SMD would tell the count of a thin arm.
    # Its unit comes from the shares as they are shown, or it would itself tell that count.
    shown, half = table[[*SHOWN_ARMS]].to_numpy(), table[[f"{side}_unit" for side in SHOWN_ARMS]].to_numpy() / 2
    shares = np.clip(np.nan_to_num(shown), half, 1 - half).clip(0, 1)
    units = small.unit(np.sqrt((shares * (1 - shares)).mean(axis=1))[:, None] * people)
    table["smd_unit"] = np.maximum(np.where(is_thin & (not small.is_exact), units, 0).max(axis=1), _FINEST_SMD)
    table["smd"] = nearest(rows["smd"], table["smd_unit"])
    return table.assign(is_common=(having >= small.threshold).any(axis=1))


def _shown_means(means: np.ndarray, names: pd.Index, people: int, small: SmallCounts) -> tuple[np.ndarray, np.ndarray]:
    """One arm's shares and means, and the unit of each."""
    is_measure = names.isin([*_MEASURES])
    finest = np.select([names.str.startswith("year") & is_measure, np.abs(means) >= 10, is_measure], [1, 0.1, 0.01], 0)
    unit = np.maximum(small.unit(people), np.maximum(finest, _FINEST_SHARE))
    if small.is_exact:
        return nearest(means, unit), unit
    return np.where(is_measure, to_unit(means, unit), share_to_unit(means, unit)), unit


def before_and_after(rows: pd.DataFrame, method: str, people: np.ndarray, small: SmallCounts) -> pd.DataFrame:
    """The covariates, `described` before adjustment and after it. `people` is [before or after, arm].

    A code that few of both arms have is left out, since its name would tell that somebody has it.
    """
    crude, adjusted = (rows[rows["method"] == name] for name in (CRUDE, method))
    before, after = described(crude, people[0], small), described(adjusted, people[1], small)
    table = named(before.index).assign(excluded=crude["excluded"].to_numpy(bool))
    is_shown = before.pop("is_common") | table["kind"].isin(["mean", "share"])
    return table.join(before.add_prefix("before_")).join(after.drop(columns="is_common").add_prefix("after_"))[is_shown]


def balance(rows: pd.DataFrame, method: str, people: np.ndarray, small: SmallCounts) -> pd.DataFrame:
    """`before_and_after`, and whether each `is_among_largest` at either time, which rounding must not decide."""
    table = before_and_after(rows, method, people, small).assign(is_among_largest=False)
    for name, among, most in (CRUDE, table, _LARGEST_BEFORE), (method, table[~table["excluded"]], _LARGEST_AFTER):
        sizes = rows[rows["method"] == name].set_index("covariate")["smd"].astype(float).abs()[among.index].dropna()
        # A code comes in several windows.
        ranked = table.loc[sizes.sort_values(ascending=False, kind="stable").index]
        table.loc[ranked.drop_duplicates(["covariate", "code"]).index[:most], "is_among_largest"] = True
    return table


def table_one(
    rows: pd.DataFrame, balance: pd.DataFrame, method: str, people: np.ndarray, small: SmallCounts
) -> pd.DataFrame:
    """The rows of `table_one`, and the single codes of `balance` that differ most, which a group may have displaced."""
    crude = balance[(balance["method"] == CRUDE) & balance["covariate"].str.endswith(", ever")]
    codes = crude[~crude["covariate"].str.startswith((f"{GROUP} ", _NAMED))]
    leading = codes["covariate"][codes["smd"].astype(float).abs().nlargest(_LEADING_CODES).index]
    added = balance[balance["covariate"].isin(leading) & ~balance["covariate"].isin(rows["covariate"])]
    rows = pd.concat([part for part in (rows.sort_values("position"), added) if len(part)])
    table = before_and_after(rows, method, people, small)
    unmatched = rows[rows["method"] == method].set_index("covariate")["unmatched_target_mean"].reindex(table.index)
    means, unit = _shown_means(unmatched.to_numpy(float), table.index, people[0, 0] - people[1, 0], small)
    table = table.assign(unmatched_target=means, unmatched_target_unit=np.where(unmatched.notna(), unit, np.nan))
    is_history = ~table["kind"].isin(["mean", "share", CONDITION])
    history = table[is_history].sort_values("before_smd", key=lambda smd: -smd.abs(), kind="stable")
    return pd.concat([table[~is_history], history]).drop(columns="window").reset_index(drop=True)


def tied_to_an_arm(balance: pd.DataFrame, people: np.ndarray, small: SmallCounts) -> list[str]:
    """The codes that many of one arm, and hardly any of the other, first have in the month up to the index date."""
    rows = balance[(balance["method"] == CRUDE) & balance["covariate"].str.endswith(NEW) & ~balance["excluded"]]
    shares = rows[_MEANS].to_numpy(float)
    is_many = (shares >= _TIED_SHARE) & (shares * people >= small.threshold)
    names = rows["covariate"][is_many.any(axis=1) & (shares.min(axis=1) * _TIED_RATIO < shares.max(axis=1))]
    codes = named(pd.Index(names[~names.str.startswith(GROUP)]))
    return [row.covariate + f" ({row.code})" * bool(row.code) for row in codes.itertuples()]
