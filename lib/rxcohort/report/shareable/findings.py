"""All that may be shown of a project. Counts in different sections can be of nested sets, so one pass decides them."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.errors import UserError, did_you_mean
from rxcohort.report.privacy import Ledger, is_small
from rxcohort.report.results import Missing, Results
from rxcohort.report.shareable import sizes
from rxcohort.report.shareable.code_lists import outcome_codes
from rxcohort.report.shareable.codes import Codes
from rxcohort.report.shareable.counts import EVENTS, PEOPLE, Counts, Elsewhere, counts_of, keeps_everybody
from rxcohort.report.shareable.estimates import estimates, ratios
from rxcohort.report.shareable.study import Study, chain_of, drugs_topic, rules_of
from rxcohort.report.shareable.subgroups import Subgroups
from rxcohort.tables.claims import QUALITY
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.subgroups import SUBGROUP_SUMMARY


class _Counted(NamedTuple):
    """One outcome of one study, as shown."""

    drugs: tuple
    codes: set[str]
    counts: Counts
    study: str
    is_whole: bool
    """Whether it leaves out nobody for an earlier outcome, so that its people hold those of the study's others."""


class Findings:
    """`studies` and `subgroups` hold those with a current result."""

    def __init__(self, results: Results) -> None:
        self.settings, self.codes, self._results = results.settings, Codes(results), results
        self._ledger = Ledger()
        self._counted: list[_Counted] = []
        chains = {name: chain_of(results, name) for name in self.settings.studies if results.has(ESTIMATES, name)}
        shown = sizes.shown_steps(chains, self._ledger)
        self.subgroups = {
            name: self._subgroups(name) for name in self.settings.subgroups if results.has(SUBGROUP_SUMMARY, name)
        }
        self.studies: dict[str, Study] = {}
        self.studies |= {name: self._study(name, chains[name], shown[name]) for name in chains}

    def study(self, name: str | None) -> Study:
        name = the_one("study", name, [*self.settings.studies])
        if name not in self.studies:
            raise Missing(f"The study {name} has no result that is current against the settings. Run it first.")
        return self.studies[name]

    def analysis(self, name: str | None) -> Subgroups:
        name = the_one("analysis", name, [*self.settings.subgroups])
        if name not in self.subgroups:
            raise Missing(f"The subgroups {name} have no result that is current against the settings. Run them first.")
        return self.subgroups[name]

    @cached_property
    def quality(self) -> pd.DataFrame:
        both_arms = [study.attrition[PEOPLE].dropna().sum(axis=1) for study in self.studies.values()]
        clustered = [analysis.people for analysis in self.subgroups.values() if analysis.people]
        return sizes.quality(self._results.read(QUALITY), [*(n for totals in both_arms for n in totals), *clustered])

    def _subgroups(self, name: str) -> Subgroups:
        settings, people = self.settings.subgroups[name], self._results.read(SUBGROUP_SUMMARY, name)["people"].item()
        is_shown = self._ledger.admit((settings.table or drugs_topic(settings.drugs or []), people))
        return Subgroups(name, settings, people if is_shown else None, self._results)

    def _study(self, name: str, chain: sizes.Chain, is_shown: np.ndarray) -> Study:
        settings, rows = self.settings.studies[name], self._results.read(ESTIMATES, name)
        rules, tables = rules_of(settings, rows), []
        for outcome, codes in outcome_codes(self._results, name).items():
            own = rows[rows["outcome"] == outcome]
            is_whole = outcome in settings.recurrent or (own[PEOPLE].max() == chain.cohort).any()
            related = [earlier for earlier in self._counted if codes & earlier.codes]
            same = [earlier.counts for earlier in related if earlier.drugs == chain.drugs]
            nested = [each.counts for each in self._counted if each.study == name and (is_whole or each.is_whole)]
            tables.append(estimates(own, rules, Elsewhere(partial(self._clashes, chain.drugs, related), same, nested)))
            self._counted.append(_Counted(chain.drugs, codes, counts_of(tables[-1]), name, is_whole))
        nothing = ratios(rows[:0], rules).join(rows[["is_primary", *PEOPLE, *EVENTS]]).astype({"is_primary": bool})
        table = pd.concat(tables or [nothing], ignore_index=True)
        return Study(name, settings, table, rules, chain, is_shown, self._results, self.studies)

    def _clashes(self, drugs: tuple, related: list[_Counted], method: str, counts: np.ndarray) -> bool:
        """With a size of that drug's users, or a count shown for them under a `related` outcome."""
        for drug, count in zip(drugs, counts, strict=True):
            nested = [
                shown[earlier.drugs.index(drug)]
                for earlier in related
                if drug in earlier.drugs
                for (other, _), shown in earlier.counts.items()
                if other == method or keeps_everybody(other) or keeps_everybody(method)
            ]
            if self._ledger.clashes(drug, count) or is_small(np.subtract(nested, count)).any():
                return True
        return False


def the_one(what: str, name: str | None, known: list[str]) -> str:
    """`name` if it is known; or the only one known, if it is None."""
    if name is None and len(known) == 1:
        return known[0]
    if name is not None and name in known:
        return name
    if not known:
        raise Missing(f"The settings have no {what}.")
    if name is None:
        raise UserError(f"Say which {what}: {', '.join(known)}.")
    raise UserError(f"There is no {what} {name!r}.{did_you_mean(name, known)} The settings have: {', '.join(known)}.")
