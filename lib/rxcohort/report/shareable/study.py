"""All that may be shown of one study."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from rxcohort.claims import icd
from rxcohort.claims.comorbidities import Comorbidities
from rxcohort.cohorts.code_groups import CONDITION, GROUP
from rxcohort.cohorts.covariates import NEW
from rxcohort.report.privacy import LEAST
from rxcohort.report.results import Missing, Results
from rxcohort.report.shareable import SHOWN_ARMS, code_lists, covariates, curves, further, sizes
from rxcohort.report.shareable.counts import PEOPLE
from rxcohort.report.shareable.estimates import KEY, LIMITS, Rules, diagnostics, ratios, two_digits
from rxcohort.settings.definitions.form import entry_lists
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.calibration import fit_controls, usable
from rxcohort.study.looks import last_at_each_delivery
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.report import TALLIES
from rxcohort.tables.self_controlled import SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS
from rxcohort.tables.table import Table

_TIED_SHARE, _TIED_RATIO = 0.05, 10
_MOST_NAMES = 3


def drugs_topic(entries: list[str]) -> frozenset[str]:
    return frozenset(entry.casefold() for entry in entries)


def is_of_format_2(results: Results, name: str) -> bool:
    """Whether version 0.3 analysed a study, which has stood as it was since because it is registered."""
    return not results.has(tables.MEMBER_WEIGHTS, name)


def chain_of(results: Results, name: str) -> sizes.Chain:
    """A study's exact counts after each rule that its outcomes share, and those of its Table 1."""
    settings, rows = results.settings.studies[name], results.read(tables.ATTRITION, name)
    steps = rows[rows["outcome"].isna()].pivot(index="step", columns="arm", values="people")[[*SHOWN_ARMS]].to_numpy()
    described = [steps[-1], steps[-1]]
    if settings.outcomes and not is_of_format_2(results, name):
        first = results.read(effects.ESTIMATES, name).set_index("outcome").loc[next(iter(settings.outcomes))]
        first = first[first["follow_up"] == settings.follow_up]
        described = [first[PEOPLE][first["method"] == method].to_numpy()[0] for method in (CRUDE, settings.method)]
    elif METHODS[settings.method].is_matching:
        counts = results.read(tables.MATCHING, name).set_index("method").loc[settings.method]
        described[1] = counts[[f"matched_{side}s" for side in SHOWN_ARMS]].to_numpy()
    drugs = drugs_topic(settings.drugs("target")), drugs_topic(settings.drugs("comparator"))
    return sizes.Chain(drugs, np.vstack([steps, *described]).astype(np.int64))


def rules_of(settings: StudySettings, estimates: pd.DataFrame) -> Rules:
    failed = estimates["outcome"][estimates["is_primary"].astype(bool) & (estimates["verdict"] == "fail")]
    return Rules(settings.unblind, set(failed), settings.recurrent)


def _with_name(group: str) -> str:
    """A scanned group such as `icd10:I50`, followed by its name if it is an ICD category that has one."""
    system, _, code = group.partition(":")
    return f"{group} {name}" if system == "icd10" and (name := icd.name_of("diagnosis", system, code)) else group


@dataclass
class Study:
    name: str
    settings: StudySettings
    estimates: pd.DataFrame
    """Of the outcomes that are no negative controls."""
    _rules: Rules
    _chain: sizes.Chain
    _is_step_shown: np.ndarray
    _results: Results
    _studies: "dict[str, Study]" = field(repr=False)
    """All on the page, in order."""

    @cached_property
    def drugs(self) -> dict[str, str]:
        """What to call each arm: its label, or else its entries. One goes by its drug's name if it matches just one."""
        rows, called = self._read(tables.CODE_MATCHES), {}
        for side in SHOWN_ARMS:
            labels = [each.label for each in entry_lists(self.settings.arm(side))]
            listed = rows[rows["list"].isin(labels) & rows["code"].notna() & ~rows["entry"].str.startswith("!")]
            found = listed.groupby("entry")["name"].unique()
            names = [*dict.fromkeys(n[0] if len(n) == 1 and n[0] else entry.rstrip("*") for entry, n in found.items())]
            called[side] = " or ".join(names[:_MOST_NAMES]) + " or others" * (len(names) > _MOST_NAMES)
        if len(set(called.values()) - {""}) < len(SHOWN_ARMS):  # They are imported, or are one drug at two doses.
            called = {side: f"{name} as {side}" if name else f"the {side}" for side, name in called.items()}
        return called | {str(side): label for side, label in self.settings.labels.items()}

    @property
    def is_of_format_2(self) -> bool:
        return is_of_format_2(self._results, self.name)

    @property
    def is_matched(self) -> bool:
        return METHODS[self.settings.method].is_matching

    @property
    def is_balanced(self) -> bool:
        """Whether the primary method is the full match with balanced weights, which was a plain match in format 2."""
        return METHODS[self.settings.method].is_balanced and not self.is_of_format_2

    @property
    def described_outcome(self) -> str | None:
        """The outcome whose people Table 1 and the balance describe; None if they describe the cohort."""
        return None if self.is_of_format_2 else next(iter(self.settings.outcomes), None)

    @property
    def described_people(self) -> pd.DataFrame:
        """The people of Table 1, before and after adjustment. Without an outcome, no table counts the weighted."""
        is_counted = [True, bool(self.described_outcome) or self.is_matched or self.is_of_format_2]
        return pd.DataFrame(self._arms.people, columns=PEOPLE).where(
            pd.Series(self._arms.is_shown & is_counted), axis=0
        )

    @cached_property
    def attrition(self) -> pd.DataFrame:
        """A row has a line of `reason` for each of its rules, and the `step` of the last."""
        rules = self._read(tables.ATTRITION).sort_values("step").drop_duplicates(["outcome", "step"])
        counts = pd.DataFrame(self._chain.remaining, columns=PEOPLE).where(pd.Series(self._is_step_shown), axis=0)
        common = counts[:-2].assign(outcome=None, reason=rules["reason"][rules["outcome"].isna()].to_numpy())
        if self.is_matched and not self.settings.outcomes:
            common = pd.concat([common, counts[-1:].assign(outcome=None, reason="Matched")], ignore_index=True)
        own = []
        for outcome in self.settings.outcomes:
            reasons = rules["reason"][rules["outcome"] == outcome].tolist()
            if self.is_of_format_2:
                reasons.append("Matched, in a set in which nobody had it" if self.is_matched else "Weighted")
            own.append(self._analysed(outcome).assign(outcome=outcome, reason=reasons))
        return sizes.attrition(common, own)

    def share_of_targets(self, outcome: str) -> float:
        """Roughly, the share of the eligible targets whom an outcome's primary estimate analyses."""
        shown = [*self.attrition["target_people"].dropna()]
        return sizes.share_kept(self._exact(outcome)["target_people"], self._chain.cohort[0], shown)

    @property
    def primary(self) -> pd.DataFrame:
        return self.estimates[self.estimates["is_primary"]]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        rows, exact = self._read(effects.DIAGNOSTICS), self._read(effects.ESTIMATES)
        worst = covariates.nameable(self._read(tables.BALANCE), self._arms, set(rows["detail"].dropna()))
        return diagnostics(rows, exact, self.estimates, self._chain.cohort.sum(), worst)

    @property
    def estimable_controls(self) -> int:
        return len(usable(self._controls))

    @cached_property
    def control_candidates(self) -> list[str]:
        """The names of diagnosis groups that could be negative controls, the commonest first."""
        if not self._results.has(tables.CONTROL_CANDIDATES, self.name):
            return []
        return [*map(_with_name, self._read(tables.CONTROL_CANDIDATES).sort_values("rank")["name"])]

    @cached_property
    def _risks(self) -> pd.DataFrame:
        rows, steps = self._read(effects.RISKS), self._of_primary(self._read(effects.SURVIVAL))
        parts = [
            further.risks(own, primary, self._exact(outcome)[PEOPLE].to_numpy(int), steps[steps["outcome"] == outcome])
            for outcome, own in rows.groupby("outcome")
            for primary in [self.primary.set_index("outcome").loc[outcome]]
        ]
        return pd.concat(parts, ignore_index=True)

    @property
    def risks(self) -> pd.DataFrame:
        return self._risks.drop(columns="counts")

    @cached_property
    def stratum_estimates(self) -> pd.DataFrame:
        rows = self._read(effects.STRATUM_ESTIMATES)
        rows = rows.sort_values("by", key=lambda by: by.map(self.settings.effects_by.index), kind="stable")
        return further.strata(rows, self._rules)

    @cached_property
    def period_estimates(self) -> pd.DataFrame:
        return further.periods(self._read(effects.PERIOD_ESTIMATES).sort_values(["outcome", "first_day"]), self._rules)

    @cached_property
    def variant_estimates(self) -> pd.DataFrame:
        rows = self._read(effects.VARIANT_ESTIMATES)
        rows = rows.sort_values("variant", key=lambda names: names.map([*self.settings.variants].index), kind="stable")
        return further.variants(rows, self._rules)

    @cached_property
    def self_controlled(self) -> pd.DataFrame:
        return further.case_series(self._read(SELF_CONTROLLED), self._read(SELF_CONTROLLED_CONTRASTS), self._rules)

    def rows_of(self, table: str, outcome: str) -> pd.DataFrame:
        """One outcome's rows of `risks` or another further analysis; none if the study lacks that analysis."""
        if (table, self.name) not in self._results.readers:
            return pd.DataFrame()
        rows = getattr(self, table)
        return rows[rows["outcome"] == outcome]

    def agreement(self, outcome: str) -> str:
        """Whether the as-treated estimate and the case series `agree`, `disagree` or are `not_comparable`."""
        contrast = self._read(SELF_CONTROLLED_CONTRASTS).set_index("outcome").loc[outcome]
        return further.designs_agree(self._exact(outcome, "as_treated"), contrast)

    @cached_property
    def last_claims(self) -> object:
        """The last day of the claims that the estimates used; None if there are no estimates."""
        return (
            max(self._read(effects.LOOKS)["data_through"], default=None)
            if self._results.has(effects.LOOKS, self.name)
            else None
        )

    @cached_property
    def code_systems(self) -> list[str]:
        return sorted(set(self._read(tables.CODE_MATCHES)["system"].dropna()))

    @property
    def is_from_earlier_run(self) -> bool:
        """Whether it is a registered study that was published before the latest change of data or code."""
        return self.settings.data_through is not None and self.name in self._results.carried

    @cached_property
    def cautions(self) -> list[str]:
        """A study of format 2 that a refresh has kept has none."""
        return self._read(tables.CAUTIONS)["caution"].tolist() if self._results.has(tables.CAUTIONS, self.name) else []

    @cached_property
    def looks(self) -> pd.DataFrame:
        """The primary estimates of each look at other data, without counts; empty unless there are several."""
        if not self._results.has(effects.LOOKS, self.name):
            return pd.DataFrame()
        if (rows := last_at_each_delivery(self._read(effects.LOOKS)))["look"].nunique() < 2:
            return pd.DataFrame()
        rows = rows.query("is_primary and not negative_control").sort_values(["outcome", "look"])
        return rows[["look", "data_through"]].join(ratios(rows, self._rules))

    @cached_property
    def code_lists(self) -> pd.DataFrame:
        return code_lists.described(self._read(tables.CODE_MATCHES))

    @cached_property
    def table_one(self) -> pd.DataFrame:
        rivals = [*self._rivals(), *self._overlapping()]
        return covariates.table_one(self._read(tables.TABLE_ONE), self._arms, self._outcome_codes, rivals)

    @cached_property
    def balance(self) -> pd.DataFrame:
        return covariates.balance(self._read(tables.BALANCE), self._arms, self._outcome_codes)

    @cached_property
    def tied_to_an_arm(self) -> list[str]:
        """The codes that many of one arm, and hardly any of the other, first have in the month up to the index date."""
        rows = self._read(tables.BALANCE)
        rows = rows[(rows["method"] == CRUDE) & rows["covariate"].str.endswith(NEW) & ~rows["excluded"]]
        shares = rows[[f"{side}_mean" for side in SHOWN_ARMS]].to_numpy(float)
        is_many = (shares >= _TIED_SHARE) & (shares * self._arms.people[0] >= LEAST)
        names = rows["covariate"][is_many.any(axis=1) & (shares.min(axis=1) * _TIED_RATIO < shares.max(axis=1))]
        return names[~names.str.startswith(GROUP)].str.removesuffix(f", {NEW}").tolist()

    @cached_property
    def binned_by(self) -> str:
        return self._read(tables.MATCHING)["binned_by"].iloc[0]

    @cached_property
    def preference(self) -> pd.DataFrame:
        return curves.preference(self._tallies("preference"))

    @cached_property
    def patient_map(self) -> pd.DataFrame:
        return curves.patient_map(self._tallies("map"))

    @cached_property
    def match_check(self) -> pd.DataFrame:
        if not self.settings.match_check:
            raise Missing(f"The study {self.name} has no match check. Name a condition under its `match_check`.")
        rows = self._read(tables.MATCH_CHECK)
        return rows[["condition", "method"]].assign(
            correlation=rows["correlation"].round(2).where(rows["pairs"] >= LEAST)
        )

    def incidence(self, outcome: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The primary analysis's curves and its people at risk; both empty if its rates are not shown, or it recurs."""
        estimate = self.primary.set_index("outcome").loc[outcome]
        if pd.isna(estimate["target_rate"]) or outcome in self.settings.recurrent:
            return pd.DataFrame(), pd.DataFrame()
        steps, exits = self._of_primary(self._read(effects.SURVIVAL)), self._tallies("exits")
        steps, exits = steps[steps["outcome"] == outcome], exits[exits["label"] == outcome]
        risk_days = self._risks.query("outcome == @outcome and counts")["days"] if self.settings.risk_at_days else []
        points = curves.incidence(steps, exits, pd.notna(estimate["target_people"]), risk_days)
        return points, curves.at_risk(exits, points["day"].max())

    @cached_property
    def negative_controls(self) -> pd.DataFrame:
        """Their primary estimates. They are a diagnostic, and so are never withheld."""
        if not self.settings.negative_controls:
            raise Missing(f"The study {self.name} has no `negative_controls`. Ten or more calibrate its estimates.")
        rows = ratios(self._controls, Rules(unblind=True))[["outcome", "few", "hazard_ratio", *LIMITS[:2], "side"]]
        return rows.assign(hazard_ratio=rows["hazard_ratio"].mask(rows["few"]))

    def null_limits(self, errors: np.ndarray) -> np.ndarray | None:
        """[low or high, error]: the hazard ratios beyond which a calibrated p-value is under 0.05, if there is one."""
        if not (null := fit_controls(self._controls)):
            return None
        return np.exp(-np.array(null.interval(np.zeros_like(errors), errors)[:0:-1]))

    @cached_property
    def scan(self) -> pd.DataFrame:
        """The tested groups that are not withheld, signals first. Of those with few events, only the signals."""
        if not self.settings.scan:
            raise Missing(f"The study {self.name} has no outcome scan. Set its `scan: true`.")
        rows = self._read(effects.SCAN).dropna(subset="rank")
        table = ratios(rows, Rules(self.settings.unblind))
        table = table.assign(signal=rows["signal"].astype(bool), likely_reason=rows["likely_reason"].astype("boolean"))
        # A place in the ranking, or a q-value, would tell the width of a hidden interval.
        table["q"] = two_digits(rows["q"]).mask(table["few"])
        table = table.assign(rank=rows["rank"].mask(table["few"]))[
            ~table["withheld"] & (table["signal"] | ~table["few"])
        ]
        table = table.sort_values(["signal", "rank", "outcome"], ascending=[False, True, True])
        table["outcome"] = table["outcome"].map(_with_name)
        return table.drop(columns=["rank", "withheld", "method", "follow_up"])

    @property
    def _controls(self) -> pd.DataFrame:
        return self._of_primary(self._read(effects.ESTIMATES)).query("negative_control")

    @cached_property
    def _outcome_codes(self) -> set[str]:
        return set().union(
            *(codes for name in self._studies for codes in code_lists.outcome_codes(self._results, name).values())
        )

    def _rivals(self) -> Iterator[covariates.Rival]:
        """The matched of every other study of either drug, and the cohorts of the earlier ones."""
        names = [*self._studies]
        for other, side, other_side in product(self._studies.values(), SHOWN_ARMS, SHOWN_ARMS):
            is_same_drug = drugs_topic(self.settings.drugs(side)) == drugs_topic(other.settings.drugs(other_side))
            if is_same_drug and other is not self:
                for time in (0, 1) if names.index(other.name) < names.index(self.name) else (1,):
                    rows = other._read(tables.TABLE_ONE)
                    cells = covariates.cells_of(rows, other._arms, time, SHOWN_ARMS.index(other_side))
                    yield covariates.Rival(SHOWN_ARMS.index(side), cells)

    def _overlapping(self) -> Iterator[covariates.Rival]:
        """Counts that may differ by a few people from those rows of Table 1 that share a code with them.

        They are those with a named covariate, and those with an earlier outcome if Table 1 is of the whole cohort.
        """
        rows, matches = self._read(tables.TABLE_ONE), self._read(tables.CODE_MATCHES)
        for arm, column in enumerate(PEOPLE):
            cells, cohort = covariates.cells_of(rows, self._arms, 0, arm), self._chain.cohort[arm]
            counts = {f"covariates.{n}": cells[0].get(f"covariate named {n}, ever") for n in self.settings.covariates}
            if self._arms.people[0, arm] == cohort:
                crude = self.estimates[self.estimates["method"] == CRUDE].dropna(subset=column)
                counts |= {
                    f"outcomes.{n}": cohort - left for n, left in zip(crude["outcome"], crude[column], strict=True)
                }
            for place, count in counts.items():
                codes = code_lists.listed(matches, place)
                conditions = Comorbidities.of(codes.assign(code_id=0)).conditions["name"]
                related = covariates.is_of(
                    cells.index, code_lists.spelt(codes) | {f"{GROUP} {CONDITION} {n}" for n in conditions}
                )
                yield covariates.Rival(arm, cells[related].assign(having=count or 0)[["having", 1]])

    @cached_property
    def _arms(self) -> covariates.Arms:
        is_paired = self.is_matched and not self.is_balanced
        is_shown = self._is_step_shown[-2:]
        if self.described_outcome:
            is_shown = self._analysed(self.described_outcome).notna().all(axis=1).to_numpy()
        return covariates.Arms(self._chain.remaining[-2:], is_shown, self.settings.method, is_paired)

    def _analysed(self, outcome: str) -> pd.DataFrame:
        """Each arm's people in an outcome's crude analysis and in its primary one; NaN if hidden."""
        rows = self.estimates[self.estimates["outcome"] == outcome].drop_duplicates("method").set_index("method")
        return rows.loc[[CRUDE, self.settings.method], PEOPLE].astype(float)

    def _exact(self, outcome: str, follow_up: str | None = None) -> pd.Series:
        """An outcome's row of `estimates` under the primary method, and by default the primary follow-up."""
        return self._exact_estimates.loc[outcome, self.settings.method, follow_up or self.settings.follow_up]

    @cached_property
    def _exact_estimates(self) -> pd.DataFrame:
        return self._read(effects.ESTIMATES).set_index(KEY)

    def _of_primary(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["method"] == self.settings.method) & (rows["follow_up"] == self.settings.follow_up)]

    def _tallies(self, figure: str) -> pd.DataFrame:
        rows = self._read(TALLIES)
        return rows[rows["figure"] == figure]

    def _read(self, table: Table) -> pd.DataFrame:
        return self._results.read(table, self.name)
