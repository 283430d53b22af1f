"""All that is shown of who a study compared, and of how alike its arms are."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.report.results import Missing
from rxcohort.report.shown import PEOPLE, SHOWN_ARMS, covariates, curves
from rxcohort.report.shown.exact import ExactStudy
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.claims import CODES


class Cohort:
    def __init__(self, exact: ExactStudy) -> None:
        self._exact, self._settings, self._small = exact, exact.settings, exact.results.small_counts

    @cached_property
    def attrition(self) -> pd.DataFrame:
        """Each arm's people after each rule, and the people `dropped` by it. The shared rules have no `outcome`."""
        rules = self._exact.read(tables.ATTRITION).sort_values("step").drop_duplicates(["outcome", "step"])
        shared = [*zip(rules["reason"][rules["outcome"].isna()], self._exact.enrolled, strict=True)]
        if len(everybody := self._exact.tallies("everybody")):
            shared.insert(0, ("Everybody in the data", everybody["people"].to_numpy()))
        if self._exact.is_matched and not self._settings.outcomes:
            shared.append(("Matched", self._described[1]))
        parts = [self._steps(shared, None)]
        for outcome in self._settings.outcomes:
            reasons = rules["reason"][rules["outcome"] == outcome].tolist()
            if self._exact.is_of_format_2:
                reasons.append("Matched, in a set in which nobody had it" if self._exact.is_matched else "Weighted")
            parts.append(
                self._steps([*shared, *zip(reasons, self._exact.analysed(outcome), strict=True)], outcome)[-2:]
            )
        return pd.concat(parts, ignore_index=True)

    def share_of_targets(self, outcome: str) -> float:
        """The share of the eligible targets whom an outcome's primary estimate analyses, from rounded counts."""
        kept, eligible = self._small.rounded([self._exact.analysed(outcome)[1, 0], self._exact.enrolled[-1, 0]])
        return kept / eligible

    @property
    def described_outcome(self) -> str | None:
        """The outcome whose people Table 1 and the balance describe; None if they describe the cohort."""
        return None if self._exact.is_of_format_2 else next(iter(self._settings.outcomes), None)

    def whom_balance_describes(self, outcome: str) -> str:
        """Balance is measured at the index date, so after a lag it is not that of the people analysed."""
        if self._settings.lag_days:
            return f"those who entered the analysis of {outcome}, before the lag"
        return f"those analysed for {outcome}"

    @property
    def rebalanced_on(self) -> dict[str, list[str]]:
        """The covariates on which each outcome was balanced again. A covariate that few people have is not named."""
        if not self._exact.has(tables.BALANCE_CHECKS):
            return {}
        found = {}
        for row in self._exact.read(tables.BALANCE_CHECKS).dropna(subset="rebalanced_on").itertuples():
            # A name may itself hold the separator.
            names = [
                name for name in self._balance["covariate"].unique() if f"; {name}; " in f"; {row.rebalanced_on}; "
            ]
            labels = self.nameable(names)["label"]
            has_others = len("; ".join(labels.index)) < len(row.rebalanced_on)
            found[row.outcome] = [*labels] + ["codes too rare to name"] * has_others
        return found

    @property
    def described_people(self) -> pd.Series:
        """The people of each column of Table 1."""
        names = [f"{time}_{side}" for time in ("before", "after") for side in SHOWN_ARMS]
        unmatched = self._described[0, 0] - self._described[1, 0]
        return pd.Series(self._small.rounded([*self._described.ravel(), unmatched]), [*names, "unmatched_target"])

    @cached_property
    def table_one(self) -> pd.DataFrame:
        rows = self._exact.read(tables.TABLE_ONE)
        return covariates.table_one(rows, self._balance, self._settings.method, self._described, self._small)

    @property
    def balance(self) -> pd.DataFrame:
        return self._covariates.reset_index(drop=True)

    @cached_property
    def subset_balance(self) -> pd.DataFrame:
        """The covariates of Table 1 after adjustment, for each later outcome and each stratum of the first."""
        rows, parts = (
            self._exact.read(tables.SUBSET_BALANCE).sort_values("position").fillna({"by": "", "stratum": ""}),
            [],
        )
        rows = rows[rows["covariate"].isin(self._covariates.index)]
        for (outcome, by, stratum), own in rows.groupby(["outcome", "by", "stratum"]):
            people = self._exact.analysed(outcome)[1]
            if by:
                within = self._exact.read(effects.STRATUM_ESTIMATES).set_index(["outcome", "by", "stratum"])
                people = within.loc[(outcome, by, stratum), PEOPLE].to_numpy(int)
            if people.min() >= self._small.threshold:
                table = covariates.described(own, people, self._small).drop(columns="is_common")
                names = self._covariates.loc[table.index, ["covariate", "kind", "code", "excluded"]]
                parts.append(names.assign(outcome=outcome, by=by, stratum=stratum).join(table))
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    @property
    def tied_to_an_arm(self) -> list[str]:
        return covariates.tied_to_an_arm(self._balance, self._described[0], self._small)

    @cached_property
    def preference(self) -> pd.DataFrame:
        return curves.preference(self._exact.tallies("preference"), self._small)

    @property
    def propensity_auc(self) -> float:
        """The AUC of the propensity score in the whole cohort, including the people whom it was fitted on."""
        is_shown = self._exact.enrolled[-1].min() >= self._small.threshold
        return curves.area_under_curve(self._exact.tallies("preference")) if is_shown else np.nan

    @cached_property
    def patient_map(self) -> pd.DataFrame:
        cells = curves.patient_map(self._exact.tallies("map"), self._small)
        if cells["label"].any():
            codes = self._exact.results.read(CODES)
            cells["label"] = cells["label"].where(
                cells["label"].isin(codes["name"][codes["people"] >= self._small.threshold]), ""
            )
        return cells

    @cached_property
    def match_check(self) -> pd.DataFrame:
        if not self._settings.match_check:
            raise Missing(f"The study {self._exact.name} has no match check. Name a condition under its `match_check`.")
        rows = self._exact.read(tables.MATCH_CHECK)
        correlation = rows["correlation"].round(2).where(rows["pairs"] >= self._small.threshold)
        return rows[["condition", "method"]].assign(correlation=correlation)

    def nameable(self, names: Collection[str]) -> pd.DataFrame:
        """Of some covariates' stored names, those that may be shown: each one's `label`, and the unit of its SMD."""
        rows = self._balance[self._balance["covariate"].isin(names)]
        named = covariates.before_and_after(rows, self._settings.method, self._described, self._small)
        label = named["covariate"] + (", " + named["window"]).where(named["window"] != "", "")
        unit = np.maximum(named["before_smd_unit"], named["after_smd_unit"].fillna(0))
        return pd.DataFrame({"label": label, "smd_unit": unit})

    @cached_property
    def _described(self) -> np.ndarray:
        """[before or after adjustment, arm]: the people of Table 1."""
        if self.described_outcome:
            return self._exact.analysed(self.described_outcome)
        if not self._exact.is_matched:
            return self._exact.enrolled[[-1, -1]]
        matched = self._exact.read(tables.MATCHING).set_index("method").loc[self._settings.method]
        return np.array([self._exact.enrolled[-1], matched[[f"matched_{side}s" for side in SHOWN_ARMS]]], int)

    def _steps(self, rules: list[tuple[str, np.ndarray]], outcome: str | None) -> pd.DataFrame:
        reasons, people = zip(*rules, strict=True)
        left = pd.DataFrame(np.array(people), columns=PEOPLE)
        dropped = -left.diff().set_axis([f"{side}_dropped" for side in SHOWN_ARMS], axis=1)
        names = pd.DataFrame({"outcome": outcome, "step": range(len(rules)), "reason": reasons})
        return names.join(self._small.counts(left.join(dropped)))

    @cached_property
    def _covariates(self) -> pd.DataFrame:
        return covariates.balance(self._balance, self._settings.method, self._described, self._small)

    @cached_property
    def _balance(self) -> pd.DataFrame:
        return self._exact.read(tables.BALANCE)
