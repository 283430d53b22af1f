"""Says what a definition cannot see in these data, and refuses one that would read as "no events" or mix units."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.code_lists import require_every_system
from rxcohort.claims.timelines import PRINCIPAL_SHIFT, Care, list_values
from rxcohort.definitions.bindings import Bindings
from rxcohort.definitions.timeline_people import care_bits, care_of, detailed_events
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form
from rxcohort.shares import LEAST, share_of

#: The columns of `count_records`. The last counts the events that agree on all the others.
RECORDED = {"code_id": "int", "care": "int", "has": "int", "unit": "string", "events": "bigint"}
#: The bits of `has`.
_HAS = {"value": 1, "result": 2, "quantity": 4, "days_supply": 8, "strength_mg": 16, "unit": 32, "daily_mg": 4 | 8 | 16}
#: Values in a rarer unit are taken for slips.
_STRAY_SHARE = 0.01


def restricted_lists(forms: tuple) -> list[form.Codes]:
    """The code lists whose events count only with a setting, position, value or dose."""
    return [each for each in form.nodes(forms, form.Codes) if each.settings or each.principal or each.needs_details]


def count_records(batch: pa.RecordBatch, lists: Sequence[form.Codes], bindings: Bindings) -> pd.DataFrame:
    """Counts events by what is recorded of them. Events of codes outside `lists` count under the code id -1."""
    codes, care = list_values(batch["codes"]), care_of(list_values(batch["care"]))
    is_listed = np.isin(codes, np.concatenate([bindings.code_ids[each] for each in lists]))
    has, units = (list_values(batch["supplies"]) > 0) * _HAS["days_supply"], np.full(len(codes), "", object)
    if len(bindings.strengths):
        has |= ~np.isnan(bindings.strengths[codes]) * _HAS["strength_mg"]
    events, details = detailed_events(batch)
    for name in "value", "result", "quantity", "unit":
        has[events[details.field(name).is_valid().to_numpy(zero_copy_only=False)]] |= _HAS[name]
    has_unit = details.field("unit").is_valid().to_numpy(zero_copy_only=False)
    units[events[has_unit]] = pc.utf8_lower(details.field("unit")).to_numpy(zero_copy_only=False)[has_unit]
    listed = pd.DataFrame({"code_id": codes, "care": care, "has": has})[is_listed].assign(unit=units[is_listed])
    others = pd.DataFrame({"code_id": -1, "care": np.flatnonzero(np.bincount(care)), "has": 0, "unit": "", "events": 1})
    return pd.concat([listed.value_counts().rename("events").reset_index(), others], ignore_index=True)


def check_records(
    lists: Sequence[form.Codes], counts: pd.DataFrame, bindings: Bindings, codes: pd.DataFrame
) -> list[str]:
    """Sentences about the events that lists miss for want of a setting, value or dose, from summed `count_records`."""
    cautions: list[str] = []
    for each in lists:
        own = counts[counts["code_id"].isin(bindings.code_ids[each])]
        if not (counts["care"] & care_bits(each)).any():
            raise UserError(
                f"No event has the `setting` and `principal` position that {each.label} needs. "
                "Map those columns in the source, or drop the restriction."
            )
        if len(own):
            cautions += [*_about_care(each, own, codes), *_about_details(each, own)]
    return cautions


def require_systems(
    definition: form.Finder | form.Condition, codes: pd.DataFrame, first_day: int, last_day: int
) -> None:
    """Refuse a definition that would go blind when the coding of diagnoses changes between two days."""
    counted = [count.events for count in form.nodes(definition, form.Count)]
    for finder in counted if isinstance(definition, form.Condition) else [definition, *counted]:
        # The parts of an `any` may each have their own revision.
        if lists := form.entry_lists(finder):
            entries = [entry for each in lists for entry in each.entries]
            require_every_system(entries, codes, first_day, last_day, lists[0].label)


def _about_care(wanted: form.Codes, own: pd.DataFrame, codes: pd.DataFrame) -> Iterator[str]:
    if wanted.settings and (is_blind := own["care"] & sum(Care) == Care.UNKNOWN).any():
        share = share_of(own["events"][is_blind].sum(), own["events"].sum())
        never = codes.loc[sorted(set(own["code_id"]) - set(own["code_id"][~is_blind]))]
        shown = ", ".join(never["code"][never["people"] >= LEAST][:5])
        yield (
            f"{wanted.label} needs a care setting, and {share} of its events have none and do not count."
            + f" These codes never have one: {shown}." * bool(shown)
        )
    if wanted.principal and (own["care"] < 1 << PRINCIPAL_SHIFT).all():
        yield f"{wanted.label} needs the principal position, which none of its events has."


def _about_details(wanted: form.Codes, own: pd.DataFrame) -> Iterator[str]:
    needed = [*dict(wanted.limits), *["unit"] * bool(wanted.units), *["result"] * bool(wanted.results)]
    for name in needed:
        lacking = own["events"][own["has"] & _HAS[name] != _HAS[name]].sum()
        if lacking == own["events"].sum():
            raise UserError(f"{wanted.label} needs `{name}`, which the source gives for none of its events.")
        if lacking:
            share = share_of(lacking, own["events"].sum())
            yield f"{wanted.label} needs `{name}`, and {share} of its events have none and do not count."
    by_unit = own[own["unit"] != ""].groupby("unit")["events"].sum()
    usual = ", ".join(by_unit.index[by_unit > _STRAY_SHARE * by_unit.sum()])
    if wanted.units and not by_unit.index.isin(wanted.units).any():
        raise UserError(f"{wanted.label}: none of its values is in that `unit`. The data have {usual}.")
    if wanted.units and (others := by_unit.drop([*wanted.units], errors="ignore").sum()):
        yield f"{wanted.label}: {share_of(others, by_unit.sum())} of its values are in other units, and do not count."
    if "value" in needed and not wanted.units and (by_unit > _STRAY_SHARE * by_unit.sum()).sum() > 1:
        raise UserError(f"{wanted.label}: its values are in several units ({usual}). Say under `unit` which count.")
