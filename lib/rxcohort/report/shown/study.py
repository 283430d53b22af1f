"""All that is shown of one study: what ran, and its effects. `cohort` has who was compared."""

from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.claims import icd
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.days import date_of
from rxcohort.report.results import Missing, Results
from rxcohort.report.shown import SHOWN_ARMS, code_lists, curves, estimates
from rxcohort.report.shown.cohort import Cohort
from rxcohort.report.shown.estimates import KEY, LIMITS, Rules, ratios
from rxcohort.report.shown.exact import ExactStudy
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import METHODS
from rxcohort.study.calibration import fit_controls, usable
from rxcohort.study.looks import last_at_each_delivery
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.refresh import INTAKE
from rxcohort.tables.self_controlled import SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_SERIES

_MOST_NAMES = 3


class Study:
    def __init__(self, name: str, settings: StudySettings, results: Results) -> None:
        self.name, self.settings, self.small = name, settings, results.small_counts
        self._exact = ExactStudy(name, settings, results)
        self.is_of_format_2, self.is_matched = self._exact.is_of_format_2, self._exact.is_matched
        self.cohort = Cohort(self._exact)

    # What ran

    @cached_property
    def drugs(self) -> dict[str, str]:
        """What to call each arm: its label, or else its entries. An entry that matches one drug goes by its name."""
        called = {}
        for side in SHOWN_ARMS:
            found = self._exact.arm_matches(side).groupby("entry")["name"].unique()
            names = [*dict.fromkeys(n[0] if len(n) == 1 and n[0] else entry.rstrip("*") for entry, n in found.items())]
            called[side] = " or ".join(names[:_MOST_NAMES]) + " or others" * (len(names) > _MOST_NAMES)
        if len(set(called.values()) - {""}) < len(SHOWN_ARMS):  # They are imported, or are one drug at two doses.
            called = {side: f"{name} as {side}" if name else f"the {side}" for side, name in called.items()}
        return called | {str(side): label for side, label in self.settings.labels.items()}

    def arm_codes(self, side: str) -> set[str]:
        return set(self._exact.arm_matches(side)["code"])

    @property
    def is_from_earlier_run(self) -> bool:
        """Whether it is a registered study that was published before the latest change of data or code."""
        return self.settings.data_through is not None and self.name in self._exact.results.carried

    @property
    def is_balanced(self) -> bool:
        """Whether the primary method is the full match with balanced weights, which was a plain match in format 2."""
        return METHODS[self.settings.method].is_balanced and not self.is_of_format_2

    @property
    def binned_by(self) -> str:
        return self._exact.read(tables.MATCHING)["binned_by"].iloc[0]

    @property
    def last_claims(self) -> date | None:
        """The last day of the claims that the estimates used."""
        return (
            max(self._exact.read(effects.LOOKS)["data_through"], default=None)
            if self._exact.has(effects.LOOKS)
            else None
        )

    @property
    def span_of_claims(self) -> list[date]:
        """The first and the last day that coverage was cut to, if it was."""
        if self.is_from_earlier_run or not self._exact.results.has(INTAKE):
            return []
        days = self._exact.results.read(INTAKE).loc[0, ["first_day", "last_day"]]
        return [date_of(int(day)) for day in days] if days.notna().all() else []

    @property
    def index_months(self) -> list[str]:
        """The first and the last month with an index date, such as `2015-10`."""
        months = self._exact.tallies("entry")["x"]
        return [str(np.datetime64(int(month), "M")) for month in months.agg(["min", "max"]).dropna()]

    @property
    def cautions(self) -> list[str]:
        """The sentences of the table `cautions`, which a study of format 2 lacks."""
        return self._exact.read(tables.CAUTIONS)["caution"].tolist() if self._exact.has(tables.CAUTIONS) else []

    @cached_property
    def code_lists(self) -> pd.DataFrame:
        return code_lists.described(self._exact.read(tables.CODE_MATCHES), self.small)

    @cached_property
    def matched_codes(self) -> pd.DataFrame:
        return code_lists.matched(self._exact.read(tables.CODE_MATCHES), self.small)

    # What happened

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The outcomes' estimates by every method and follow-up, without the negative controls."""
        rows = self._exact.estimates
        parts = [estimates.estimates(rows[rows["outcome"] == name], self._rules) for name in self.settings.outcomes]
        return pd.concat(parts, ignore_index=True) if parts else rows[[*KEY, "is_primary"]].astype({"is_primary": bool})

    @property
    def primary(self) -> pd.DataFrame:
        return self.estimates[self.estimates["is_primary"]]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        rows, exact = self._exact.read(effects.DIAGNOSTICS), self.estimates[KEY].merge(self._exact.estimates)
        people = self._exact.enrolled[-1].sum()
        return estimates.diagnostics(rows, exact, people, self.cohort.nameable(rows["detail"].dropna()), self.small)

    def primary_diagnostics(self, outcome: str) -> pd.DataFrame:
        rows = self._exact.of_primary(self.diagnostics)
        return rows[rows["outcome"] == outcome]

    def incidence(self, outcome: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The primary analysis's curves and its people at risk; both empty if its events are hidden, or recur."""
        if outcome not in self._with_events or outcome in self.settings.recurrent:
            return pd.DataFrame(), pd.DataFrame()
        points = curves.incidence(self._exact.survival[self._exact.survival["outcome"] == outcome], self.small)
        return points, curves.at_risk(self._exact.exits(outcome), max(points["day"], default=0), self.small)

    @cached_property
    def follow_up(self) -> pd.DataFrame:
        """Each arm's quartiles of days, and the people whose primary follow-up ended for each reason."""
        ends, rows = self._exact.of_primary(self._exact.read(effects.CENSORING)), []
        for outcome in self._with_events:
            for side in SHOWN_ARMS:
                exits, own = self._exact.exits(outcome), ends[(ends["outcome"] == outcome) & (ends["arm"] == side)]
                people = own.set_index("reason")["people"].reindex(END_REASONS, fill_value=0)
                rows.append([outcome, side, *curves.quartiles(exits[exits["arm"] == side], self.small), *people])
        table = pd.DataFrame(
            rows, columns=["outcome", "arm", "q1_days", "median_days", "q3_days", *map(_ended, END_REASONS)]
        )
        return table.assign(**self.small.counts(table[[*map(_ended, END_REASONS)]]))

    @cached_property
    def risks(self) -> pd.DataFrame:
        steps = self._exact.survival
        parts = [
            estimates.risks(rows, self._exact.estimate(outcome), steps[steps["outcome"] == outcome], self._rules)
            for outcome, rows in self._exact.read(effects.RISKS).groupby("outcome")
        ]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["outcome"])

    @cached_property
    def stratum_estimates(self) -> pd.DataFrame:
        rows = self._exact.read(effects.STRATUM_ESTIMATES)
        rows = rows.sort_values("by", key=lambda by: by.map(self.settings.effects_by.index), kind="stable")
        return estimates.strata(rows, self._rules)

    @cached_property
    def period_estimates(self) -> pd.DataFrame:
        rows = self._exact.read(effects.PERIOD_ESTIMATES)
        return estimates.periods(rows.sort_values(["outcome", "first_day"]), self._rules)

    @cached_property
    def variant_estimates(self) -> pd.DataFrame:
        rows = self._exact.read(effects.VARIANT_ESTIMATES)
        rows = rows.sort_values("variant", key=lambda names: names.map([*self.settings.variants].index), kind="stable")
        # An outcome that only a variant has may be another definition of one that fails.
        own = set(rows["outcome"]) - set(self.settings.outcomes) if self._rules.failed else set()
        return rows[["variant"]].join(ratios(rows, self._rules._replace(failed={*self._rules.failed, *own})))

    @cached_property
    def self_controlled(self) -> pd.DataFrame:
        return estimates.case_series(
            self._exact.read(SELF_CONTROLLED), self._exact.read(SELF_CONTROLLED_CONTRASTS), self._rules
        )

    @cached_property
    def surveillance(self) -> pd.DataFrame:
        """The looks of the series that the present settings belong to."""
        if not self.settings.surveillance:
            raise Missing(f"The study {self.name} has no plan of `surveillance`.")
        rows, series = self._exact.read(SURVEILLANCE), self._exact.read(SURVEILLANCE_SERIES)
        return estimates.surveillance(rows[rows["series"].isin(series["series"][series["is_current"]])], self._rules)

    def other_series(self, outcome: str) -> dict[str, bool]:
        """Whether each series of another design or plan has signalled for an outcome."""
        if not self._exact.has(SURVEILLANCE):
            return {}
        rows, own = self._exact.read(SURVEILLANCE), self.rows_of("surveillance", outcome).get("series", [])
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
        contrast = self._exact.read(SELF_CONTROLLED_CONTRASTS).set_index("outcome").loc[outcome]
        return estimates.designs_agree(self._exact.estimate(outcome, follow_up="as_treated"), contrast)

    @cached_property
    def looks(self) -> pd.DataFrame:
        """The primary estimates of each look at other data; empty unless there are several."""
        rows = last_at_each_delivery(self._exact.read(effects.LOOKS)) if self._exact.has(effects.LOOKS) else None
        if rows is None or rows["look"].nunique() < 2:
            return pd.DataFrame(columns=["outcome"])
        rows = rows.query("is_primary and not negative_control").sort_values(["outcome", "look"])
        return rows[["look", "data_through"]].join(ratios(rows, self._rules))

    # Other outcomes

    @cached_property
    def negative_controls(self) -> pd.DataFrame:
        """The negative controls' primary estimates. They are a diagnostic, and so are never withheld."""
        if not self.settings.negative_controls:
            raise Missing(f"The study {self.name} has no `negative_controls`. Ten or more calibrate its estimates.")
        rows = ratios(self._exact.controls, Rules(self.small, unblind=True))
        return rows[["outcome", "few", "hazard_ratio", *LIMITS[:2], "side"]]

    @property
    def estimable_controls(self) -> int:
        return len(usable(self._exact.controls))

    @property
    def control_candidates(self) -> list[str]:
        """The names of diagnosis groups that could be negative controls, the commonest first."""
        if not self._exact.has(tables.CONTROL_CANDIDATES):
            return []
        rows = self._exact.read(tables.CONTROL_CANDIDATES).sort_values("rank")
        return [*map(_with_name, rows["name"][rows["cases"] >= self.small.threshold])]

    def null_limits(self, errors: np.ndarray) -> np.ndarray | None:
        """[low or high, error]: the hazard ratios beyond which a calibrated p-value is under 0.05, if there is one."""
        if not (null := fit_controls(self._exact.controls)):
            return None
        return np.exp(-np.array(null.interval(np.zeros_like(errors), errors)[:0:-1]))

    @cached_property
    def scan(self) -> pd.DataFrame:
        if not self.settings.scan:
            raise Missing(f"The study {self.name} has no outcome scan. Set its `scan: true`.")
        table = estimates.scan(self._exact.read(effects.SCAN), self._rules)
        return table.assign(outcome=table["outcome"].map(_with_name))

    @cached_property
    def _rules(self) -> Rules:
        primary = self._exact.of_primary(self._exact.estimates)
        failed = primary["outcome"][primary["outcome"].isin([*self.settings.outcomes]) & (primary["verdict"] == "fail")]
        return Rules(self.small, self.settings.unblind, set(failed))

    @property
    def _with_events(self) -> list[str]:
        """The outcomes whose primary analysis may show its events by arm."""
        return [row.outcome for row in self.primary.itertuples() if not row.withheld and not row.few]


def _ended(reason: str) -> str:
    return f"ended_by_{reason}"


def _with_name(group: str) -> str:
    """A scanned group such as `icd10:I50`, followed by its name if it is an ICD category that has one."""
    system, _, code = group.partition(":")
    return f"{group} {name}" if system == "icd10" and (name := icd.name_of("diagnosis", system, code)) else group
