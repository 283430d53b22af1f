"""All that may be shown of one study."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, product

import numpy as np
import pandas as pd

from rxcohort.claims import icd
from rxcohort.report.privacy import LEAST
from rxcohort.report.results import Missing, Results
from rxcohort.report.shareable import SHOWN_ARMS, covariates, curves, sizes
from rxcohort.report.shareable.estimates import LIMITS, diagnostics, ratios
from rxcohort.settings.definitions.form import entry_lists
from rxcohort.settings.study import StudySettings
from rxcohort.stats.calibration import fit_null
from rxcohort.study.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.looks import last_at_each_delivery
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.report import TALLIES
from rxcohort.tables.table import Table

_MOST_NAMES, _EXAMPLES = 3, 4


def drugs_topic(entries: list[str]) -> frozenset[str]:
    return frozenset(entry.casefold() for entry in entries)


def chain_of(results: Results, name: str) -> tuple[list[str], sizes.Chain]:
    """The rules that all of a study's outcomes share, and its exact counts after each."""
    settings, rows = results.settings.studies[name], results.read(tables.ATTRITION, name)
    steps = rows[rows["outcome"].isna()].pivot(index=["step", "reason"], columns="arm", values="people")[[*SHOWN_ARMS]]
    last, matched = "Weighted by overlap", steps.to_numpy()[-1]
    if settings.method != "overlap":
        counts = results.read(tables.MATCHING, name).set_index("method").loc[settings.method]
        last, matched = "Matched", counts[[f"matched_{side}s" for side in SHOWN_ARMS]].to_numpy(np.int64)
    drugs = drugs_topic(settings.drugs("target")), drugs_topic(settings.drugs("comparator"))
    return [*steps.index.get_level_values("reason"), last], sizes.Chain(drugs, np.vstack([steps, matched]))


def outcome_codes(results: Results, name: str) -> dict[str, set[str]]:
    """Each outcome's codes, spelt `kind system code`."""
    rows = results.read(tables.CODE_MATCHES, name).dropna(subset="code")
    rows = rows[~rows["entry"].str.startswith("!")]
    spelt = rows["kind"] + " " + rows["system"] + " " + rows["code"]
    outcomes = results.settings.studies[name].outcomes
    return {outcome: set(spelt[(rows["list"] + ".").str.startswith(f"outcomes.{outcome}.")]) for outcome in outcomes}


def _with_name(group: str) -> str:
    """A scanned group such as `icd10:I50`, followed by its name if it is an ICD category that has one."""
    system, _, code = group.partition(":")
    return f"{group} {name}" if system == "icd10" and (name := icd.name_of("diagnosis", system, code)) else group


@dataclass
class Study:
    name: str
    settings: StudySettings
    attrition: pd.DataFrame
    estimates: pd.DataFrame
    """Of the outcomes that are no negative controls."""
    _arms: covariates.Arms
    _results: Results
    _studies: "dict[str, Study]" = field(repr=False)
    """All on the page, in order."""

    @cached_property
    def drugs(self) -> dict[str, str]:
        """What to call each arm. An entry goes by its drug's name if it matches just one."""
        rows, called = self._read(tables.CODE_MATCHES), {}
        for side in SHOWN_ARMS:
            labels = [each.label for each in entry_lists(self.settings.arm(side))]
            listed = rows[rows["list"].isin(labels) & rows["code"].notna() & ~rows["entry"].str.startswith("!")]
            found = listed.groupby("entry")["name"].unique()
            names = [*dict.fromkeys(n[0] if len(n) == 1 and n[0] else entry.rstrip("*") for entry, n in found.items())]
            called[side] = " or ".join(names[:_MOST_NAMES]) + " or others" * (len(names) > _MOST_NAMES)
        if len(set(called.values()) - {""}) < len(SHOWN_ARMS):  # They are imported, or are one drug at two doses.
            return {side: f"{name} as {side}" if name else f"the {side}" for side, name in called.items()}
        return called

    @property
    def primary(self) -> pd.DataFrame:
        return self.estimates[self.estimates["is_primary"]]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        rows, exact = self._read(effects.DIAGNOSTICS), self._read(effects.ESTIMATES)
        return diagnostics(rows, exact, self.estimates, self._arms.people[0].sum())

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
        return rows[["look", "data_through"]].join(ratios(rows, self.settings.unblind))

    @cached_property
    def code_lists(self) -> pd.DataFrame:
        """Each list's entries, how many codes they match, the commonest of those, and the entries that match none."""
        rows = self._read(tables.CODE_MATCHES).sort_values("people", ascending=False, kind="stable")
        described = [
            {
                "list": name,
                "entries": ", ".join(sorted(set(found["entry"]))),
                "codes_matched": len(held.dropna(subset="code").drop_duplicates(["kind", "system", "code"])),
                "entries_absent": int(found["code"].isna().sum()),
                "absent": ", ".join(sorted(found["entry"][found["code"].isna()])),
                "commonest": "; ".join(held["name"][held["people"] >= LEAST].unique()[:_EXAMPLES]),
            }
            for name, found in rows.groupby("list")
            for held in [found[~found["entry"].str.startswith("!")]]
        ]
        order = pd.DataFrame(described, columns=["list"])["list"].map(
            lambda name: (name not in SHOWN_ARMS, name.startswith("neg"), name != "target")
        )
        return pd.DataFrame(described).loc[order.sort_values(kind="stable").index]

    @cached_property
    def table_one(self) -> pd.DataFrame:
        return covariates.table_one(self._read(tables.TABLE_ONE), self._arms, self._outcome_codes, [*self._rivals()])

    @cached_property
    def balance(self) -> pd.DataFrame:
        return covariates.balance(self._read(tables.BALANCE), self._arms, self._outcome_codes)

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
        """The primary analysis's curves and its people at risk; both empty if its rates are not shown."""
        estimate = self.primary.set_index("outcome").loc[outcome]
        if pd.isna(estimate["target_rate"]):
            return pd.DataFrame(), pd.DataFrame()
        steps, exits = self._of_primary(self._read(effects.SURVIVAL)), self._tallies("exits")
        steps, exits = steps[steps["outcome"] == outcome], exits[exits["label"] == outcome]
        points = curves.incidence(steps, exits, pd.notna(estimate["target_people"]))
        return points, curves.at_risk(exits, points["day"].max())

    @cached_property
    def negative_controls(self) -> pd.DataFrame:
        """Their primary estimates. They are a diagnostic, and so are never withheld."""
        if not self.settings.negative_controls:
            raise Missing(f"The study {self.name} has no `negative_controls`. Ten or more calibrate its estimates.")
        rows = ratios(self._controls, unblind=True)[["outcome", "few", "hazard_ratio", *LIMITS[:2], "side"]]
        return rows.assign(hazard_ratio=rows["hazard_ratio"].mask(rows["few"]))

    def null_limits(self, errors: np.ndarray) -> np.ndarray | None:
        """[low or high, error]: the hazard ratios beyond which a calibrated p-value is under 0.05, if there is one."""
        controls = self._controls.dropna(subset="hazard_ratio")
        if len(controls) < MIN_NEGATIVE_CONTROLS:
            return None
        null = fit_null(np.log(controls["hazard_ratio"]), controls["standard_error"])
        return np.exp(-np.array(null.interval(np.zeros_like(errors), errors)[:0:-1]))

    @cached_property
    def scan(self) -> pd.DataFrame:
        """The tested groups that are not withheld, signals first. Of those with few events, only the signals."""
        if not self.settings.scan:
            raise Missing(f"The study {self.name} has no outcome scan. Set its `scan: true`.")
        rows = self._read(effects.SCAN).dropna(subset="rank")
        table = ratios(rows, self.settings.unblind).assign(signal=rows["signal"].astype(bool))
        # A place in the ranking, or a q-value, would tell the width of a hidden interval.
        table["q"] = rows["q"].map(lambda q: float(f"{q:.2g}")).mask(table["few"])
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
        return set().union(*(codes for name in self._studies for codes in outcome_codes(self._results, name).values()))

    def _rivals(self) -> Iterator[covariates.Rival]:
        """The matched of every other study of either drug, and the cohorts of the earlier ones."""
        names = [*self._studies]
        for other, side, other_side in product(self._studies.values(), SHOWN_ARMS, SHOWN_ARMS):
            is_same_drug = drugs_topic(self.settings.drugs(side)) == drugs_topic(other.settings.drugs(other_side))
            if is_same_drug and other is not self:
                is_claimed = names.index(other.name) < names.index(self.name), other.settings.method != "overlap"
                for time in compress(range(2), is_claimed):
                    rows = other._read(tables.TABLE_ONE)
                    cells = covariates.cells_of(rows, other._arms, time, SHOWN_ARMS.index(other_side))
                    yield covariates.Rival(SHOWN_ARMS.index(side), cells)

    def _of_primary(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["method"] == self.settings.method) & (rows["follow_up"] == self.settings.follow_up)]

    def _tallies(self, figure: str) -> pd.DataFrame:
        rows = self._read(TALLIES)
        return rows[rows["figure"] == figure]

    def _read(self, table: Table) -> pd.DataFrame:
        return self._results.read(table, self.name)
