"""A screen's rows as text that obeys the rule for small counts. All that displays a screen goes through it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.report.small_counts import SmallCounts, share_to_unit, to_unit
from rxcohort.report.words import HIDDEN, exactly
from rxcohort.screen import signals

HIDDEN_MEANS = (
    f"{HIDDEN} A count behind the ratio is small, or may be. So that it is not given away, the ratio has one digit, "
    "and its limits only their side of 1."
)
#: Each label in words, and what it means.
LABELS = {
    signals.REASON: (
        "Reason for the drug",
        "The diagnosis is already raised just before the drug is started, so it may be why the drug was given.",
    ),
    signals.EARLY_SYMPTOM: (
        "Early symptom",
        "The excess is tied to the start of treatment more than to its use. The drug may have been given for the first "
        "signs of the illness; but a true harm that strikes early looks the same.",
    ),
    signals.COMPANION: (
        "Companion drug",
        "The excess is confined to those who soon start another drug as well, which may be its cause.",
    ),
    signals.NO_SOUND_COMPARATOR: (
        "No comparator",
        "People have it more often on the drug than off it, and no sound comparator has the events to check that.",
    ),
    signals.COMPARATOR_EFFECT: (
        "Comparator effect",
        "The excess is against one comparator only, which may protect against the outcome.",
    ),
    signals.COHORT_ONLY: (
        "Cohort only",
        "The drug's users have it more often than the comparators' do, but not clearly more on the drug than off it. "
        "They may differ in a way that claims do not record; or the harm may outlast treatment.",
    ),
    signals.SELF_CONTROLLED_ONLY: (
        "Self-controlled only",
        "People have it more often on the drug than off it, but not clearly more than the comparators' users do. It "
        "may come with the illness that is treated; or the comparators may share the harm.",
    ),
}
_EVENTS, _PEOPLE = ["target_events", "comparator_events"], ["target_people", "comparator_people"]
#: The part of a reason that may name a rare covariate or quote a count.
_DETAIL = r"(?s)(?<!Of the nearest): .*|(?<=unbalanced) in .*"
_Z = 1.959964


class Excerpt(NamedTuple):
    """The exact rows that the driver has of a screen."""

    pairs: pd.DataFrame
    """Some rows of `screen`, by rank."""
    estimates: pd.DataFrame
    """The rows of `screen_estimates` that belong to `pairs`."""
    comparisons: pd.DataFrame
    drugs: pd.DataFrame
    """The rows of `screen_drugs`, each with the `TOTALS` of all its pairs."""
    outcomes: pd.DataFrame
    """The `outcome`, `outcome_name`, `level` and `TOTALS` of each outcome that was tested."""


TOTALS = ["tested", "signals", "labelled"]


def label_title(label: str) -> str:
    return LABELS[label][0] if label in LABELS else label.replace("_", " ").capitalize()


def pairs(rows: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Rows of `screen`. A pooled ratio has few events if its leading comparison has."""
    few = _has_few(rows[_EVENTS], small)
    own = rows[["self_controlled_ratio", "self_controlled_low", "self_controlled_high"]].astype(float)
    # The table lacks the cases on and off the drug. A log ratio's variance is about the sum of their inverses, or more.
    variance = (np.log(own.iloc[:, 2] / own.iloc[:, 1]) / (2 * _Z)) ** 2
    own_few = few | ((variance > 1 / small.threshold) & (not small.is_exact))
    q_values = ["<0.001" if q < 0.001 else f"{q:.2g}" for q in rows["q"]]
    return rows[["rank", "drug", "drug_name", "outcome", "outcome_name", "level", "signal", "label"]].assign(
        hazard_ratio=_intervals(rows[["hazard_ratio", "ci_low", "ci_high"]], few, "no comparator"),
        self_controlled=_intervals(own, own_few, "not estimable"),
        q=np.where(few | own_few, HIDDEN, q_values),
        comparator=rows["comparator"],
        # To sort by. An order that used the hidden limits would tell them.
        lower_limit=np.fmax(rows["ci_low"].astype(float).mask(few), own.iloc[:, 1].mask(own_few)).round(1).fillna(0),
    )


def estimates(rows: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """All the rows of `screen_estimates` that some pairs have.

    The comparisons of a pair share the drug's events, and add up to its pooled ratio. So if one has few events, the
    others' counts and limits would tell how few, and none are shown.
    """
    few = _has_few(rows[_EVENTS + _PEOPLE], small).groupby([rows["drug"], rows["outcome"]]).transform("any")
    few = few.astype(bool)
    return rows[["drug", "outcome", "comparator"]].assign(
        hazard_ratio=_intervals(rows[["hazard_ratio", "ci_low", "ci_high"]], few, "not estimable"),
        events=np.where(few, HIDDEN, _by_arm(rows[_EVENTS], small)),
        people=_by_arm(rows[_PEOPLE], small),
        bias=[f"{ratio:.2f}" for ratio in np.exp(rows["bias"].astype(float))],
    )


def comparisons(rows: pd.DataFrame, every_drug: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Rows of `screen_comparisons`. A share is of at least the fewer of the two drugs' starts."""
    starts = every_drug.set_index("drug").eval("starts * sampled")
    fewest = np.minimum(*(starts.reindex(rows[side]).to_numpy(float) for side in ("drug", "comparator")))
    analysed = rows[_PEOPLE].astype(float).sum(axis=1, min_count=2).to_numpy()
    co_use_unit, equipoise_unit = (np.maximum(small.unit(n), 0.01) for n in (fewest, np.fmin(fewest, analysed)))
    return rows[["drug", "comparator"]].assign(
        similarity=_decimals(rows["similarity"]),
        co_use=_percents(rows["co_use"], to_unit(rows["co_use"], co_use_unit), co_use_unit),
        equipoise=_percents(rows["equipoise"], share_to_unit(rows["equipoise"], equipoise_unit), equipoise_unit),
        largest_smd=_decimals(rows["largest_smd"]),
        people=np.where(np.isnan(analysed), "", _by_arm(rows[_PEOPLE], small)),
        reason=reasons(rows),
    )


def drugs(rows: pd.DataFrame, tried: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """An excerpt's `drugs`, less the rare ones that are in no comparison: to name one says that somebody has it."""
    is_compared = rows["drug"].isin(tried["drug"]) | rows["drug"].isin(tried["comparator"])
    rows = rows[is_compared | ~_has_few(rows[["starts"]], small)]
    return rows[["drug", "drug_name", *TOTALS]].assign(
        starts=[*map(small.text, small.rounded(rows["starts"]))], is_sampled=rows["sampled"] < 1, reason=reasons(rows)
    )


def reasons(rows: pd.DataFrame) -> pd.Series:
    """The `reason` of each drug or comparison without its details; empty if it has none."""
    return rows["reason"].astype(object).fillna("").astype(str).str.replace(_DETAIL, ".", regex=True)


def _has_few(counts: pd.DataFrame, small: SmallCounts) -> pd.Series:
    """Whether any count of a row is under the threshold. So is 0, since a gap must not be known to be 0."""
    return (counts.astype(float) < small.threshold).any(axis=1) & (not small.is_exact)


def _intervals(values: pd.DataFrame, few: pd.Series, absent: str) -> list[str]:
    def text(ratio: float, low: float, high: float, is_few: bool) -> str:
        if np.isnan(ratio):
            return absent
        side = "above 1" if low > 1 else "below 1" if high < 1 else "includes 1"
        if is_few:
            return f"≈{exactly(float(f'{ratio:.1g}'))} ({side}{HIDDEN})"
        return f"{_ratio(ratio)} ({_ratio(low)} to {_ratio(high)})"

    return [text(*row, is_few) for row, is_few in zip(values.to_numpy(float), few, strict=True)]  # type: ignore[call-arg]


def _ratio(value: float) -> str:
    return "<0.01" if value < 0.005 else f"{value:.2f}" if value < 10 else f"{float(f'{value:.2g}'):,.0f}"


def _by_arm(counts: pd.DataFrame, small: SmallCounts) -> list[str]:
    return [" / ".join(map(small.text, row)) for row in small.rounded(counts)]


def _decimals(values: pd.Series) -> list[str]:
    return ["" if pd.isna(value) else f"{value:.2f}" for value in values]


def _percents(exact: pd.Series, shown: np.ndarray, units: np.ndarray) -> list[str]:
    return [
        "" if pd.isna(value) else HIDDEN if not unit < 1 else f"<{unit:.0%}" if np.isnan(share) else f"{share:.0%}"
        for value, share, unit in zip(exact, shown, units, strict=True)
    ]
