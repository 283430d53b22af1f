"""Makes the settings file of the study that looks more closely at one drug and one outcome of a screen."""

import logging
import re
import textwrap
from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import yaml

from rxcohort.claims.code_lists import require_every_system
from rxcohort.claims.spelling import words
from rxcohort.errors import UserError
from rxcohort.screen.naming import find_comparator, find_drug, find_outcome, outcome_entries
from rxcohort.screen.signals import EARLY_SYMPTOM, REASON
from rxcohort.settings import Settings
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.diagnostics import UNVETTED
from rxcohort.tables.claims import CODES, HIERARCHY
from rxcohort.tables.screen import SCREEN, SCREEN_COMPARISONS, SCREEN_DRUGS, SCREEN_ESTIMATES, SCREEN_OUTCOMES
from rxcohort.tables.table import Table

log = logging.getLogger(__name__)

MOST_CONTROLS = 30
CAVEAT = (
    "A screen of these same data suggested this study, so it confirms nothing independently, and a ratio that was "
    "chosen for being high is likely to be too high."
)
#: The sections that say what to run. The others say how the claims and the embeddings are made, and are copied.
_NOT_COPIED = {"studies", "screen", "subgroups", "definitions", "comparators", "evaluation", "sweep", "report", "about"}
#: A diagnosis that more of the cohort had before the start may be what both drugs are for, and is no control.
_EARLIER_SHARE = 0.2
_WIDTH = 116


class ScreenTables(Protocol):
    """A screen's tables, beside the `codes` and `hierarchy` that it was made from."""

    def has(self, table: Table) -> bool: ...

    def collect(self, table: Table) -> pd.DataFrame: ...

    def select(self, table: Table, **values: object) -> pd.DataFrame:
        """The rows that have these values."""


class StudyFile(NamedTuple):
    name: str
    """The study's, which is also fit to name a file."""
    text: str


def study_file(
    tables: ScreenTables,
    settings: Settings,
    drug: str | None = None,
    outcome: str | None = None,
    rank: int | None = None,
    comparator: str | None = None,
) -> StudyFile:
    """A whole settings file for the pair with this `rank`, or else this `drug` and `outcome`."""
    assert settings.screen
    codes, drugs, outcomes = map(tables.collect, (CODES, SCREEN_DRUGS, SCREEN_OUTCOMES))
    drug, outcome = _pair(tables, drug, outcome, rank)
    target, event = find_drug(drug, drugs, codes), find_outcome(outcome, outcomes, codes)
    tests = tables.select(SCREEN, drug=target["drug"]).set_index("outcome")
    tried = tables.select(SCREEN_COMPARISONS, drug=target["drug"]).sort_values("rank").set_index("comparator")
    sound = tried.index[tried["reason"].isna()]
    if comparator is None and sound.empty:
        raise UserError(
            f"The screen compared {target['drug_name']} with no drug. {target['reason']} Name a comparator."
        )
    if comparator is None:
        comparator = next(each for each in (tests["comparator"].get(event["outcome"]), sound[0]) if pd.notna(each))
    other = find_comparator(comparator, drugs, codes)
    if other["entry"] == target["entry"]:
        raise UserError(f"{target['drug_name']} cannot be its own comparator.")
    if not (entries := outcome_entries(event, codes)):
        raise UserError(f"No code list tells the diagnoses of {event['outcome']} from others that are spelt alike.")

    controls = {}
    # A list of outcomes holds those that the drugs are suspected of.
    if settings.screen.outcomes is None and len(sound):
        measured = other["drug"] if other["drug"] in sound else sound[0]
        estimates = tables.select(SCREEN_ESTIMATES, drug=target["drug"], comparator=measured)
        quiet = quiet_outcomes(outcomes, tests, estimates, _related_codes(event, tables))
        controls = dict(islice(_as_controls(quiet, codes), MOST_CONTROLS))

    name = _name(settings, target["drug_name"], other["drug_name"], event["outcome"])
    labels = {"target": target["drug_name"], "comparator": other["drug_name"]}
    study = settings.screen.study(target["entry"], other["entry"], labels=labels)
    about = [settings.about, CAVEAT, "No clinician has vetted its negative controls." * bool(controls)]
    common = settings.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=_NOT_COPIED)
    common |= {"report": f"{settings.report}/{name}", "about": " ".join(filter(None, about))}
    cautions = [*_cautions(target, other, tried), *_blindness(entries, codes, event["outcome"])]
    for caution in cautions:
        log.warning("Warning: %s", caution)

    lines = _comment(f"{target['drug_name']} against {other['drug_name']}: {event['outcome_name']}.")
    lines += [line for text in (_standing(tests, event), CAVEAT, *cautions) for line in _comment(text)]
    lines += [*_yaml(common), "studies:", f"  {_scalar(name)}:"]
    own = study.model_dump(mode="json", exclude_unset=True) | {"self_controlled": True}
    lines += [f"    {line}" for line in (*_yaml(own), *_outcome_lines(event, entries, controls))]
    return StudyFile(name, "\n".join(lines) + "\n")


def quiet_outcomes(
    outcomes: pd.DataFrame, tests: pd.DataFrame, estimates: pd.DataFrame, related: set[int]
) -> pd.DataFrame:
    """The disjoint groups of `screen_outcomes` that may serve as one comparison's negative controls, commonest first.

    They are ordered by the events of both arms together, and an excess in one design alone leaves none out. Controls
    that were chosen for a ratio near 1 would hide the very error that they are to measure.
    """
    unfit = tests.index[tests["signal"].astype(bool) | tests["label"].isin([REASON, EARLY_SYMPTOM])]
    rows = outcomes[outcomes["calibrates"] & ~outcomes["outcome"].isin(unfit)]
    people = estimates["target_people"] + estimates["comparator_people"]
    estimates = estimates[people >= (1 - _EARLIER_SHARE) * people.max()]
    events = estimates[["outcome"]].assign(events=estimates["target_events"] + estimates["comparator_events"])
    rows = rows[rows["code_ids"].map(related.isdisjoint).astype(bool)].merge(events)
    return rows.sort_values(["events", "outcome"], ascending=[False, True])


def _pair(tables: ScreenTables, drug: str | None, outcome: str | None, rank: int | None) -> tuple[str, str]:
    if rank is None and drug is not None and outcome is not None:
        return drug, outcome
    if not isinstance(rank, int | np.integer) or drug is not None or outcome is not None:
        raise UserError("Give a drug and an outcome, or else the rank of a pair as a whole number.")
    if not 0 < rank < 2**31 or (found := tables.select(SCREEN, rank=int(rank))).empty:
        raise UserError(f"No pair of the screen has the rank {rank}.")
    return found["drug"].item(), found["outcome"].item()


def _related_codes(outcome: pd.Series, tables: ScreenTables) -> set[int]:
    """The outcome's diagnoses and the rest of their ICD blocks, which a harm could reach under another name."""
    own = set(outcome["code_ids"])
    if not tables.has(HIERARCHY):
        return own
    blocks = tables.collect(HIERARCHY).query("level == 'block'")
    return own | set(blocks["code_id"][blocks["ancestor"].isin(blocks["ancestor"][blocks["code_id"].isin(own)])])


def _as_controls(quiet: pd.DataFrame, codes: pd.DataFrame) -> Iterator[tuple[str, dict[str, str]]]:
    for _, row in quiet.iterrows():
        if (entries := outcome_entries(row, codes)) and not any(_blindness(entries, codes, "")):
            yield UNVETTED + _title(row), entries


def _blindness(entries: Mapping[str, str], codes: pd.DataFrame, label: str) -> Iterator[str]:
    """Why a study that spans all the data would refuse a list, if it would."""
    try:
        require_every_system([*entries], codes, -(2**31), 2**31, label)
    except UserError as error:
        yield f"The study may be refused, and the screen's own estimate is in doubt: {error}"


def _cautions(target: pd.Series, other: pd.Series, tried: pd.DataFrame) -> Iterator[str]:
    if other["drug"] not in tried.index:
        yield "The screen did not try this comparator. Read the study's diagnostics first."
    elif pd.notna(tried["reason"][other["drug"]]):
        yield "The screen rejected this comparator; `screen_comparisons` says why."
    elif min(target["sampled"], other["sampled"]) < 1:
        yield "The screen used a sample of the new users. The study uses them all, so its estimate will differ."


def _standing(tests: pd.DataFrame, outcome: pd.Series) -> str:
    if outcome["outcome"] not in tests.index:
        return "The screen did not test this pair."
    test = tests.loc[outcome["outcome"]]
    finding = "a signal" if test["signal"] else f"labelled {test['label']}" if pd.notna(test["label"]) else "no signal"
    return f"In the screen this pair has rank {test['rank']:,}, and is {finding}."


def _name(settings: Settings, target: str, comparator: str, outcome: str) -> str:
    """A study of the same name in the same warehouse would be replaced, so this is none of the settings' own."""
    parts = (re.sub(r"\W+", "_", text.lower()).strip("_")[:24] for text in (target, "vs", comparator, outcome))
    name = "-".join(parts)
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(each for each in names if each not in settings.studies)


def _title(outcome: pd.Series) -> str:
    code, name = outcome["outcome"], outcome["outcome_name"][:200]  # YAML limits the length of a key.
    return code if words(code) == words(name) else f"{name} ({code})"


def _outcome_lines(outcome: pd.Series, entries: dict[str, str], controls: dict[str, dict[str, str]]) -> Iterator[str]:
    yield "outcomes:"
    yield from _code_list(_title(outcome), entries)
    if controls:
        yield from _comment(
            "A clinician must vet these negative controls. They are the commonest outcomes that the screen took for no "
            "harm of the drug, no reason for it and no early symptom. Delete any that either drug may cause, prevent "
            "or be given for, before you see their ratios; then take `unvetted` out of the other names, and `about`. "
            "Until then no estimate can pass."
        )
        yield "negative_controls:"
        for name, each in controls.items():
            yield from _code_list(name, each)
    if len(controls) < MIN_NEGATIVE_CONTROLS:
        yield from _comment(
            f"Calibration takes {MIN_NEGATIVE_CONTROLS} negative controls, and the screen has too few to propose. "
            "After a first run, the table `control_candidates` has some."
        )


def _code_list(name: str, entries: dict[str, str]) -> Iterator[str]:
    key = _scalar(name)
    if len(entries) == 1:
        yield f"  {key}: [{_scalar(*entries)}]"
        return
    yield f"  {key}:"
    for entry, meaning in entries.items():
        yield f"    - {_scalar(entry)}  # {_on_one_line(meaning)}"


def _scalar(text: str) -> str:
    """Text as YAML, on one line."""
    is_plain = re.fullmatch(r"[a-z][\w-]*", text, re.ASCII) and yaml.safe_load(text) == text
    return text if is_plain else yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).strip()


def _yaml(values: Mapping[str, Any]) -> list[str]:
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=_WIDTH).splitlines()


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_on_one_line(text), _WIDTH - 4)]


def _on_one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
