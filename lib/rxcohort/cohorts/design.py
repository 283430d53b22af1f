"""A study's settings with its code lists resolved, in the form that the kernels take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.code_entries import parse_entry
from rxcohort.claims.code_lists import match_codes, require_every_system
from rxcohort.claims.starts import WASHOUT_DAYS
from rxcohort.claims.timelines import KINDS, code_kinds
from rxcohort.cohorts.history import Criterion
from rxcohort.days import day_number
from rxcohort.errors import UserError
from rxcohort.settings.study import CriterionSettings, StudySettings

#: Later than any day, yet safe to add days to in 32 bits.
NEVER = 2**30
#: The covariates that are no codes. `exclude_covariates` takes these names too.
TRAITS = ("sex", "age", "year", "fills", "diagnoses", "procedures")


class CodeList(NamedTuple):
    label: str
    entries: Sequence[str]
    kinds: Sequence[str] = KINDS
    default_kind: str = ""
    """The kind of the entries that do not state theirs."""

    def matches(self, codes: pd.DataFrame) -> pd.DataFrame:
        """One row for each `entry`, as written, and `code_id` that it matches."""
        systems = codes["system"].unique()
        written = {
            entry
            if not self.default_kind or parse_entry(entry, systems).kind
            else f"{self.default_kind}:{entry}": entry
            for entry in self.entries
        }
        found = match_codes(list(written), codes, self.kinds, self.label)
        return found.assign(entry=found["entry"].map(written))

    def mask(self, codes: pd.DataFrame) -> np.ndarray:
        """For each code id, whether the list holds it."""
        held = np.zeros(len(codes), bool)
        if self.entries:
            held[self.matches(codes)["code_id"]] = True
        return held


@dataclass(frozen=True)
class Design:
    settings: StudySettings
    kinds: np.ndarray
    """The kind of each code id."""
    arm_of_code: np.ndarray
    """For each code id: 0 for a comparator drug, 1 for a target drug, else -1."""
    is_covariate: np.ndarray
    """For each code id, whether scores, vectors and balance may use it."""
    require: dict[str, Criterion]
    exclude: dict[str, Criterion]
    exact: dict[str, Criterion]

    @property
    def drugs(self) -> np.ndarray:
        """The code ids of both arms."""
        return np.flatnonzero(self.arm_of_code >= 0)

    @property
    def last_day(self) -> int:
        """Later data are ignored."""
        return day_number(self.settings.data_through or date.max)


def resolve_design(settings: StudySettings, codes: pd.DataFrame) -> Design:
    lists = {code_list.label: code_list for code_list in code_lists(settings)}
    is_target, is_comparator = lists["target"].mask(codes), lists["comparator"].mask(codes)
    if shared := codes["name"][is_target & is_comparator].tolist():
        raise UserError(f"target and comparator both hold {', '.join(shared)}.")

    def criteria(group: str) -> dict[str, Criterion]:
        named: dict[str, CriterionSettings] = getattr(settings, group)
        return {n: Criterion(lists[f"{group}.{n}"].mask(codes), c.within_days, c.min_count) for n, c in named.items()}

    return Design(
        settings,
        kinds=code_kinds(codes),
        arm_of_code=np.select([is_target, is_comparator], [1, 0], -1).astype(np.int8),
        is_covariate=~lists["exclude_covariates"].mask(codes),
        require=criteria("require"),
        exclude=criteria("exclude"),
        exact=criteria("exact"),
    )


def plain_design(
    codes: pd.DataFrame, targets: Sequence[int], comparators: Sequence[int] = (), washout_days: int = WASHOUT_DAYS
) -> Design:
    """The new users of some drugs, given by code id, with every other setting at its default."""
    arm_of_code = np.full(len(codes), -1, np.int8)
    arm_of_code[list(comparators)], arm_of_code[list(targets)] = 0, 1
    settings = StudySettings.model_construct(target=[], comparator=[], washout_days=washout_days)
    return Design(settings, code_kinds(codes), arm_of_code, np.ones(len(codes), bool), {}, {}, {})


def code_lists(settings: StudySettings) -> Iterator[CodeList]:
    yield CodeList("target", settings.target, ["drug"])
    yield CodeList("comparator", settings.comparator, ["drug"])
    yield CodeList("exclude_covariates", [e for e in settings.exclude_covariates if e.lower() not in TRAITS])
    for group in ("require", "exclude", "exact", "outcomes", "negative_controls"):
        # ICD-9 spells diagnoses and procedures alike, and 578* is meant to find bleeds, not bladder repairs.
        kind = "diagnosis" if group in ("outcomes", "negative_controls") else ""
        yield from (CodeList(f"{group}.{name}", of.codes, KINDS, kind) for name, of in getattr(settings, group).items())
    yield from (CodeList(f"match_check.{name}", entries) for name, entries in settings.match_check.items())


def matched_codes(settings: StudySettings, codes: pd.DataFrame) -> pd.DataFrame:
    """One row for each code that each entry of each list matched, and one for each entry that matched none."""
    parts = [
        pd.DataFrame({"list": found.label, "entry": list(dict.fromkeys(found.entries))})
        .merge(found.matches(codes), how="left", on="entry")
        .merge(codes, how="left", on="code_id")
        for found in code_lists(settings)
        if found.entries
    ]
    return pd.concat(parts, ignore_index=True).fillna({"people": 0}).astype({"people": "int64"})


def require_systems(settings: StudySettings, codes: pd.DataFrame, index_days: tuple[int, int], last_day: int) -> None:
    """Refuse a list that would go blind when the coding changes, between the first index date and `last_day`."""
    first_index, last_index = index_days
    for group in ("require", "exclude", "exact"):
        for name, criterion in getattr(settings, group).items():
            look_back = settings.washout_days if criterion.within_days is None else criterion.within_days
            require_every_system(criterion.codes, codes, first_index - look_back, last_index, f"{group}.{name}")
    for group in ("outcomes", "negative_controls"):
        for name, outcome in getattr(settings, group).items():
            require_every_system(outcome.codes, codes, first_index, last_day, f"{group}.{name}")
