"""All that is shown of one study."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.claims import icd
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.days import date_of
from rxcohort.report.results import Missing, Results
from rxcohort.report.shown import PEOPLE, SHOWN_ARMS, code_lists, covariates, curves, estimates
from rxcohort.report.shown.estimates import KEY, LIMITS, Rules, ratios
from rxcohort.report.small_counts import SmallCounts
from rxcohort.settings.definitions.form import entry_lists
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.calibration import fit_controls, usable
from rxcohort.study.estimation import primary_analysis
from rxcohort.study.looks import last_at_each_delivery
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.claims import CODES
from rxcohort.tables.refresh import INTAKE
from rxcohort.tables.report import TALLIES
from rxcohort.tables.self_controlled import SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_SERIES
from rxcohort.tables.table import Table

_MOST_NAMES = 3


@dataclass
class Study:
    name: str
    settings: StudySettings
    _results: Results

    @property
    def small(self) -> SmallCounts:
        return self._results.small_counts

    # What ran

    @cached_property
    def drugs(self) -> dict[str, str]:
        """What to call each arm: its label, or else its entries. One goes by its drug's name if it matches just one."""
        called = {}
        for side in SHOWN_ARMS:
            found = self._arm_matches(side).groupby("entry")["name"].unique()
            names = [*dict.fromkeys(n[0] if len(n) == 1 and n[0] else entry.rstrip("*") for entry, n in found.items())]
            called[side] = " or ".join(names[:_MOST_NAMES]) + " or others" * (len(names) > _MOST_NAMES)
        if len(set(called.values()) - {""}) < len(SHOWN_ARMS):  # They are imported, or are one drug at two doses.
            called = {side: f"{name} as {side}" if name else f"the {side}" for side, name in called.items()}
        return called | {str(side): label for side, label in self.settings.labels.items()}

    def arm_codes(self, side: str) -> set[str]:
        return set(self._arm_matches(side)["code"])

    @property
    def is_of_format_2(self) -> bool:
        """Whether version 0.3 analysed it. It has stood as it was since, because it is registered."""
        return not self._has(tables.MEMBER_WEIGHTS)

    @property
    def is_from_earlier_run(self) -> bool:
        """Whether it is a registered study that was published before the latest change of data or code."""
        return self.settings.data_through is not None and self.name in self._results.carried

    @property
    def is_matched(self) -> bool:
        return METHODS[self.settings.method].is_matching

    @property
    def is_balanced(self) -> bool:
        """Whether the primary method is the full match with balanced weights, which was a plain match in format 2."""
        return METHODS[self.settings.method].is_balanced and not self.is_of_format_2

    @property
    def binned_by(self) -> str:
        return self._read(tables.MATCHING)["binned_by"].iloc[0]

    @property
    def last_claims(self) -> date | None:
        """The last day of the claims that the estimates used."""
        return max(self._read(effects.LOOKS)["data_through"], default=None) if self._has(effects.LOOKS) else None

    @property
    def span_of_claims(self) -> list[date]:
        """The first and the last day that coverage was cut to, if it was."""
        if self.is_from_earlier_run or not self._results.has(INTAKE):
            return []
        days = self._results.read(INTAKE).loc[0, ["first_day", "last_day"]]
        return [date_of(int(day)) for day in days] if days.notna().all() else []

    @property
    def index_months(self) -> list[str]:
        """The first and the last month with an index date, such as `2015-10`."""
        months = self._tallies("entry")["x"]
        return [str(np.datetime64(int(month), "M")) for month in months.agg(["min", "max"]).dropna()]

    @property
    def cautions(self) -> list[str]:
        """A study of format 2 that a refresh has kept has none."""
        return self._read(tables.CAUTIONS)["caution"].tolist() if self._has(tables.CAUTIONS) else []

    @cached_property
    def code_lists(self) -> pd.DataFrame:
        return code_lists.described(self._read(tables.CODE_MATCHES), self.small)

    @cached_property
    def matched_codes(self) -> pd.DataFrame:
        return code_lists.matched(self._read(tables.CODE_MATCHES), self.small)

    # Who was compared

    @cached_property
    def attrition(self) -> pd.DataFrame:
        """Each arm's people after each rule, and those `dropped` by it. The shared rules have no `outcome`."""
        rules = self._read(tables.ATTRITION).sort_values("step").drop_duplicates(["outcome", "step"])
        shared = [*zip(rules["reason"][rules["outcome"].isna()], self._enrolled, strict=True)]
        if len(everybody := self._tallies("everybody")):
            shared.insert(0, ("Everybody in the data", everybody["people"].to_numpy()))
        if self.is_matched and not self.settings.outcomes:
            shared.append(("Matched", self._described[1]))
        parts = [self._steps(shared, None)]
        for outcome in self.settings.outcomes:
            reasons = rules["reason"][rules["outcome"] == outcome].tolist()
            if self.is_of_format_2:
                reasons.append("Matched, in a set in which nobody had it" if self.is_matched else "Weighted")
            parts.append(self._steps([*shared, *zip(reasons, self._analysed(outcome), strict=True)], outcome)[-2:])
        return pd.concat(parts, ignore_index=True)

    def share_of_targets(self, outcome: str) -> float:
        """The share of the eligible targets whom an outcome's primary estimate analyses, from rounded counts."""
        kept, eligible = self.small.rounded([self._analysed(outcome)[1, 0], self._enrolled[-1, 0]])
        return kept / eligible

    @property
    def described_outcome(self) -> str | None:
        """The outcome whose people Table 1 and the balance describe; None if they describe the cohort."""
        return None if self.is_of_format_2 else next(iter(self.settings.outcomes), None)

    def whom_balance_describes(self, outcome: str) -> str:
        """Balance is measured at the index date, so after a lag it is not that of the people analysed."""
        if self.settings.lag_days:
            return f"those who entered the analysis of {outcome}, before the lag"
        return f"those analysed for {outcome}"

    @property
    def rebalanced_on(self) -> dict[str, list[str]]:
        """For each outcome that was balanced again, the covariates. Those that few people have are not named."""
        if not self._has(tables.BALANCE_CHECKS):
            return {}
        found = {}
        for row in self._read(tables.BALANCE_CHECKS).dropna(subset="rebalanced_on").itertuples():
            # A name may itself hold the separator.
            names = [name for name in self._labels.index if f"; {name}; " in f"; {row.rebalanced_on}; "]
            has_others = len("; ".join(names)) < len(row.rebalanced_on)
            found[row.outcome] = [*self._labels[names]] + ["codes too rare to name"] * has_others
        return found

    @property
    def described_people(self) -> pd.Series:
        """The people of each column of Table 1."""
        names = [f"{time}_{side}" for time in ("before", "after") for side in SHOWN_ARMS]
        unmatched = self._described[0, 0] - self._described[1, 0]
        return pd.Series(self.small.rounded([*self._described.ravel(), unmatched]), [*names, "unmatched_target"])

    @cached_property
    def table_one(self) -> pd.DataFrame:
        rows = self._read(tables.TABLE_ONE)
        return covariates.table_one(rows, self._balance, self.settings.method, self._described, self.small)

    @property
    def balance(self) -> pd.DataFrame:
        return self._covariates.reset_index(drop=True)

    @cached_property
    def subset_balance(self) -> pd.DataFrame:
        """The covariates of Table 1 after adjustment, for each later outcome and each stratum of the first."""
        rows, parts = self._read(tables.SUBSET_BALANCE).sort_values("position").fillna({"by": "", "stratum": ""}), []
        rows = rows[rows["covariate"].isin(self._covariates.index)]
        for (outcome, by, stratum), own in rows.groupby(["outcome", "by", "stratum"]):
            people = self._analysed(outcome)[1]
            if by:
                within = self._read(effects.STRATUM_ESTIMATES).set_index(["outcome", "by", "stratum"])
                people = within.loc[(outcome, by, stratum), PEOPLE].to_numpy(int)
            if people.min() >= self.small.threshold:
                table = covariates.described(own, people, self.small).drop(columns="is_common")
                names = self._covariates.loc[table.index, ["covariate", "kind", "code", "excluded"]]
                parts.append(names.assign(outcome=outcome, by=by, stratum=stratum).join(table))
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    @property
    def tied_to_an_arm(self) -> list[str]:
        return covariates.tied_to_an_arm(self._balance, self._described[0], self.small)

    @cached_property
    def preference(self) -> pd.DataFrame:
        return curves.preference(self._tallies("preference"), self.small)

    @property
    def propensity_auc(self) -> float:
        """Of the study's own score, among the people whom it was fitted on and any others."""
        is_shown = self._enrolled[-1].min() >= self.small.threshold
        return curves.area_under_curve(self._tallies("preference")) if is_shown else np.nan

    @cached_property
    def patient_map(self) -> pd.DataFrame:
        cells = curves.patient_map(self._tallies("map"), self.small)
        if cells["label"].any():
            codes = self._results.read(CODES)
            cells["label"] = cells["label"].where(
                cells["label"].isin(codes["name"][codes["people"] >= self.small.threshold]), ""
            )
        return cells

    @cached_property
    def match_check(self) -> pd.DataFrame:
        if not self.settings.match_check:
            raise Missing(f"The study {self.name} has no match check. Name a condition under its `match_check`.")
        rows = self._read(tables.MATCH_CHECK)
        correlation = rows["correlation"].round(2).where(rows["pairs"] >= self.small.threshold)
        return rows[["condition", "method"]].assign(correlation=correlation)

    # What happened

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Of the outcomes that are no negative controls."""
        rows = self._estimates
        parts = [estimates.estimates(rows[rows["outcome"] == name], self._rules) for name in self.settings.outcomes]
        return pd.concat(parts, ignore_index=True) if parts else rows[[*KEY, "is_primary"]].astype({"is_primary": bool})

    @property
    def primary(self) -> pd.DataFrame:
        return self.estimates[self.estimates["is_primary"]]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        rows, named = self._read(effects.DIAGNOSTICS), self._covariates
        unit = np.maximum(named["before_smd_unit"], named["after_smd_unit"].fillna(0))
        exact = self.estimates[KEY].merge(self._estimates)
        worst = pd.DataFrame({"label": self._labels, "smd_unit": unit})
        return estimates.diagnostics(rows, exact, self._enrolled[-1].sum(), worst, self.small)

    def primary_diagnostics(self, outcome: str) -> pd.DataFrame:
        rows = self._of_primary(self.diagnostics)
        return rows[rows["outcome"] == outcome]

    def incidence(self, outcome: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The primary analysis's curves and its people at risk; both empty if its events are hidden, or recur."""
        if outcome not in self._with_events or outcome in self.settings.recurrent:
            return pd.DataFrame(), pd.DataFrame()
        points = curves.incidence(self._survival[self._survival["outcome"] == outcome], self.small)
        return points, curves.at_risk(self._exits(outcome), max(points["day"], default=0), self.small)

    @cached_property
    def follow_up(self) -> pd.DataFrame:
        """Each arm's quartiles of days, and the people whose primary follow-up ended for each reason."""
        ends, rows = self._of_primary(self._read(effects.CENSORING)), []
        for outcome in self._with_events:
            for side in SHOWN_ARMS:
                exits, own = self._exits(outcome), ends[(ends["outcome"] == outcome) & (ends["arm"] == side)]
                people = own.set_index("reason")["people"].reindex(END_REASONS, fill_value=0)
                rows.append([outcome, side, *curves.quartiles(exits[exits["arm"] == side], self.small), *people])
        table = pd.DataFrame(
            rows, columns=["outcome", "arm", "q1_days", "median_days", "q3_days", *map(_ended, END_REASONS)]
        )
        return table.assign(**self.small.counts(table[[*map(_ended, END_REASONS)]]))

    @cached_property
    def risks(self) -> pd.DataFrame:
        steps = self._survival
        parts = [
            estimates.risks(rows, self._exact(outcome), steps[steps["outcome"] == outcome], self._rules)
            for outcome, rows in self._read(effects.RISKS).groupby("outcome")
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["outcome"])

    @cached_property
    def stratum_estimates(self) -> pd.DataFrame:
        rows = self._read(effects.STRATUM_ESTIMATES)
        rows = rows.sort_values("by", key=lambda by: by.map(self.settings.effects_by.index), kind="stable")
        return estimates.strata(rows, self._rules)

    @cached_property
    def period_estimates(self) -> pd.DataFrame:
        rows = self._read(effects.PERIOD_ESTIMATES)
        return estimates.periods(rows.sort_values(["outcome", "first_day"]), self._rules)

    @cached_property
    def variant_estimates(self) -> pd.DataFrame:
        rows = self._read(effects.VARIANT_ESTIMATES)
        rows = rows.sort_values("variant", key=lambda names: names.map([*self.settings.variants].index), kind="stable")
        # An outcome that only a variant has may be another definition of one that fails.
        own = set(rows["outcome"]) - set(self.settings.outcomes) if self._rules.failed else set()
        return rows[["variant"]].join(ratios(rows, self._rules._replace(failed={*self._rules.failed, *own})))

    @cached_property
    def self_controlled(self) -> pd.DataFrame:
        return estimates.case_series(self._read(SELF_CONTROLLED), self._read(SELF_CONTROLLED_CONTRASTS), self._rules)

    @cached_property
    def surveillance(self) -> pd.DataFrame:
        """The looks of the series that the present settings belong to."""
        if not self.settings.surveillance:
            raise Missing(f"The study {self.name} has no plan of `surveillance`.")
        rows, series = self._read(SURVEILLANCE), self._read(SURVEILLANCE_SERIES)
        return estimates.surveillance(rows[rows["series"].isin(series["series"][series["is_current"]])], self._rules)

    def other_series(self, outcome: str) -> dict[str, bool]:
        """Whether each series of another design or plan has signalled for an outcome."""
        if not self._has(SURVEILLANCE):
            return {}
        rows, own = self._read(SURVEILLANCE), self.rows_of("surveillance", outcome).get("series", [])
        return (
            rows[(rows["outcome"] == outcome) & ~rows["series"].isin(own)].groupby("series")["signal"].any().to_dict()
        )

    def rows_of(self, table: str, outcome: str) -> pd.DataFrame:
        """One outcome's rows of `risks` or another table above; none if the study lacks that analysis."""
        try:
            rows = getattr(self, table)
        except Missing:
            return pd.DataFrame()
        return rows[rows["outcome"] == outcome]

    def agreement(self, outcome: str) -> str:
        """Whether the as-treated estimate and the case series `agree`, `disagree` or are `not_comparable`."""
        if self.settings.lag_days or outcome in self.settings.recurrent:  # The case series ignores both.
            return "not_comparable"
        contrast = self._read(SELF_CONTROLLED_CONTRASTS).set_index("outcome").loc[outcome]
        return estimates.designs_agree(self._exact(outcome, follow_up="as_treated"), contrast)

    @cached_property
    def looks(self) -> pd.DataFrame:
        """The primary estimates of each look at other data; empty unless there are several."""
        rows = last_at_each_delivery(self._read(effects.LOOKS)) if self._has(effects.LOOKS) else None
        if rows is None or rows["look"].nunique() < 2:
            return pd.DataFrame(columns=["outcome"])
        rows = rows.query("is_primary and not negative_control").sort_values(["outcome", "look"])
        return rows[["look", "data_through"]].join(ratios(rows, self._rules))

    # Other outcomes

    @cached_property
    def negative_controls(self) -> pd.DataFrame:
        """Their primary estimates. They are a diagnostic, and so are never withheld."""
        if not self.settings.negative_controls:
            raise Missing(f"The study {self.name} has no `negative_controls`. Ten or more calibrate its estimates.")
        rows = ratios(self._controls, Rules(self.small, unblind=True))
        return rows[["outcome", "few", "hazard_ratio", *LIMITS[:2], "side"]]

    @property
    def estimable_controls(self) -> int:
        return len(usable(self._controls))

    @property
    def control_candidates(self) -> list[str]:
        """The names of diagnosis groups that could be negative controls, the commonest first."""
        if not self._has(tables.CONTROL_CANDIDATES):
            return []
        rows = self._read(tables.CONTROL_CANDIDATES).sort_values("rank")
        return [*map(_with_name, rows["name"][rows["cases"] >= self.small.threshold])]

    def null_limits(self, errors: np.ndarray) -> np.ndarray | None:
        """[low or high, error]: the hazard ratios beyond which a calibrated p-value is under 0.05, if there is one."""
        if not (null := fit_controls(self._controls)):
            return None
        return np.exp(-np.array(null.interval(np.zeros_like(errors), errors)[:0:-1]))

    @cached_property
    def scan(self) -> pd.DataFrame:
        if not self.settings.scan:
            raise Missing(f"The study {self.name} has no outcome scan. Set its `scan: true`.")
        table = estimates.scan(self._read(effects.SCAN), self._rules)
        return table.assign(outcome=table["outcome"].map(_with_name))

    # Exact values

    @cached_property
    def _rules(self) -> Rules:
        primary = self._of_primary(self._estimates)
        failed = primary["outcome"][primary["outcome"].isin([*self.settings.outcomes]) & (primary["verdict"] == "fail")]
        return Rules(self.small, self.settings.unblind, set(failed))

    @property
    def _with_events(self) -> list[str]:
        """The outcomes whose primary analysis may show its events by arm."""
        return [row.outcome for row in self.primary.itertuples() if not row.withheld and not row.few]

    @cached_property
    def _enrolled(self) -> np.ndarray:
        """[step, arm]: the people left after each rule that the outcomes share."""
        rows = self._read(tables.ATTRITION)
        return (
            rows[rows["outcome"].isna()]
            .pivot(index="step", columns="arm", values="people")[[*SHOWN_ARMS]]
            .to_numpy(int)
        )

    def _analysed(self, outcome: str) -> np.ndarray:
        """[crude or primary, arm]: the people of an outcome's analyses."""
        return np.array([self._exact(outcome, method)[PEOPLE] for method in (CRUDE, self.settings.method)], int)

    @cached_property
    def _described(self) -> np.ndarray:
        """[before or after adjustment, arm]: the people of Table 1."""
        if self.described_outcome:
            return self._analysed(self.described_outcome)
        if not self.is_matched:
            return self._enrolled[[-1, -1]]
        matched = self._read(tables.MATCHING).set_index("method").loc[self.settings.method]
        return np.array([self._enrolled[-1], matched[[f"matched_{side}s" for side in SHOWN_ARMS]]], int)

    def _steps(self, rules: list[tuple[str, np.ndarray]], outcome: str | None) -> pd.DataFrame:
        reasons, people = zip(*rules, strict=True)
        left = pd.DataFrame(np.array(people), columns=PEOPLE)
        dropped = -left.diff().set_axis([f"{side}_dropped" for side in SHOWN_ARMS], axis=1)
        names = pd.DataFrame({"outcome": outcome, "step": range(len(rules)), "reason": reasons})
        return names.join(self.small.counts(left.join(dropped)))

    @cached_property
    def _covariates(self) -> pd.DataFrame:
        return covariates.balance(self._balance, self.settings.method, self._described, self.small)

    @cached_property
    def _labels(self) -> pd.Series:
        """By stored name, the covariates that may be named."""
        named = self._covariates
        return named["covariate"] + (", " + named["window"]).where(named["window"] != "", "")

    @cached_property
    def _balance(self) -> pd.DataFrame:
        return self._read(tables.BALANCE)

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self._read(effects.ESTIMATES)

    @cached_property
    def _survival(self) -> pd.DataFrame:
        return self._of_primary(self._read(effects.SURVIVAL))

    @property
    def _controls(self) -> pd.DataFrame:
        return self._of_primary(self._estimates).query("negative_control")

    def _exact(self, outcome: str, method: str | None = None, follow_up: str | None = None) -> pd.Series:
        """An outcome's row of `estimates`, by default under the primary method and follow-up."""
        key = outcome, method or self.settings.method, follow_up or self.settings.follow_up
        return self._estimates.set_index(KEY).loc[key]

    def _arm_matches(self, side: str) -> pd.DataFrame:
        rows, labels = self._read(tables.CODE_MATCHES), [each.label for each in entry_lists(self.settings.arm(side))]
        return rows[rows["list"].isin(labels) & rows["code"].notna() & ~rows["entry"].str.startswith("!")]

    def _of_primary(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["method"] == self.settings.method) & (rows["follow_up"] == self.settings.follow_up)]

    def _exits(self, outcome: str) -> pd.DataFrame:
        """The last days at risk of those analysed, who do not include those who left during a lag."""
        rows = self._tallies("exits")
        return rows[(rows["label"] == outcome) & primary_analysis(self.settings, 0, outcome).reaches(rows["x"])]

    def _tallies(self, figure: str) -> pd.DataFrame:
        return self._all_tallies[self._all_tallies["figure"] == figure]

    @cached_property
    def _all_tallies(self) -> pd.DataFrame:
        return self._read(TALLIES)

    def _has(self, table: Table) -> bool:
        return self._results.has(table, self.name)

    def _read(self, table: Table) -> pd.DataFrame:
        return self._results.read(table, self.name)


def _ended(reason: str) -> str:
    return f"ended_by_{reason}"


def _with_name(group: str) -> str:
    """A scanned group such as `icd10:I50`, followed by its name if it is an ICD category that has one."""
    system, _, code = group.partition(":")
    return f"{group} {name}" if system == "icd10" and (name := icd.name_of("diagnosis", system, code)) else group
