"""A batch of people as their timelines show them. Needs no JVM."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.timelines import PRINCIPAL_SHIFT, USUAL_SUPPLY, Care, list_offsets, list_values, owners_of
from rxcohort.definitions.bindings import Bindings
from rxcohort.definitions.events import NEVER, Events, within
from rxcohort.definitions.imported_people import ImportedPeople
from rxcohort.definitions.people import People
from rxcohort.settings.definitions import form


class Unseen(NamedTuple):
    """The events that do not count on a person's last day."""

    code_ids: np.ndarray
    concept_ids: np.ndarray
    partners: Mapping[form.Codes, np.ndarray] = {}
    """The combinations among `code_ids` that a list sees all the same, because it holds their other ingredient."""


class TimelinePeople(People):
    """People as timelines. The batch needs only the columns of `timelines` and `imported_rows` that are looked at."""

    def __init__(
        self,
        batch: pa.RecordBatch,
        bindings: Bindings,
        last_days: np.ndarray | None = None,
        unseen: Unseen | None = None,
    ) -> None:
        super().__init__(last_days)
        self._batch, self._bindings, self._unseen = batch, bindings, unseen

    @cached_property
    def imported(self) -> ImportedPeople:
        return ImportedPeople(
            self._batch["rows"], self._bindings, self._last_days, self._unseen and self._unseen.concept_ids
        )

    @cached_property
    def birth_years(self) -> np.ndarray:  # type: ignore[override]
        return self._batch["birth_year"].to_numpy(zero_copy_only=False).astype(float)

    @cached_property
    def sexes(self) -> np.ndarray:  # type: ignore[override]
        return pc.index_in(self._batch["sex"], pa.array(form.SEXES)).fill_null(0).to_numpy()

    @cached_property
    def spells(self) -> Events:  # type: ignore[override]
        starts, ends = self._batch["spell_starts"], self._batch["spell_ends"]
        return Events.of(owners_of(list_offsets(starts)), list_values(starts), list_values(ends))

    def fills_by_drug(self, wanted: form.Codes) -> dict[tuple[int, ...], Events]:
        """The events of a list of exposures, by the code ids of their ingredients, or else by their own."""
        positions, drugs = self._positions[wanted], dict[tuple[int, ...], int]()
        ids, id_of_fill = np.unique(self._flat("codes")[positions], return_inverse=True)
        numbers = [drugs.setdefault(self._bindings.ingredients.get(id_, (id_,)), len(drugs)) for id_ in ids.tolist()]
        drug_of_fill = np.array(numbers, int)[id_of_fill]
        return {drug: self._so_far(self._coded(wanted, positions[drug_of_fill == n])) for drug, n in drugs.items()}

    def _read(self, source: form.Finder) -> Events:
        if isinstance(source, form.Imported):
            found = self.imported.find(source.events)
            return Events.of(found.person, found.start, found.end)
        if isinstance(source, form.Codes):
            return self._coded(source, self._positions[source])
        deaths = self._batch["death_day"].fill_null(NEVER).to_numpy()
        return Events.of(np.arange(len(deaths)), deaths, deaths).at(deaths < NEVER)

    def _coded(self, wanted: form.Codes, positions: np.ndarray) -> Events:
        if wanted.settings or wanted.principal:
            positions = positions[care_of(self._flat("care")[positions]) & care_bits(wanted) != 0]
        if wanted.needs_details:
            positions = positions[self._fit(wanted, positions)]
        people, days = np.searchsorted(self._offsets, positions, "right") - 1, self._flat("days")[positions]
        supplies = self._flat("supplies")[positions]
        if wanted.role == "exposure":  # A drug that is given as a procedure has no supply.
            supplies = np.where(supplies > 0, supplies, USUAL_SUPPLY)
        ends = np.where(supplies > 0, days + supplies - 1, np.maximum(days, self._ends(positions)))
        events = Events.of(people, days, ends)
        if self._unseen is None or self._last_days is None:
            return events
        unseen = np.setdiff1d(self._unseen.code_ids, self._unseen.partners.get(wanted, []))
        return events.at((days != self._last_days[people]) | ~np.isin(self._flat("codes")[positions], unseen))

    def _fit(self, wanted: form.Codes, positions: np.ndarray) -> np.ndarray:
        """Whether each event has the dose that is asked for, and one measurement with the value, unit and result."""
        limits, (events, details) = dict(wanted.limits), self._details
        fits, counts = np.ones(len(positions), bool), np.ones(len(events), bool)
        if value := limits.pop("value", None):
            counts &= within(details.field("value").to_numpy(zero_copy_only=False), value)
        for name, texts in {"unit": wanted.units, "result": wanted.results}.items():
            if texts:
                counts &= pc.is_in(pc.utf8_lower(details.field(name)), pa.array(texts)).to_numpy(zero_copy_only=False)
        if value or wanted.units or wanted.results:
            fits &= np.isin(positions, events[counts])
        for name, limit in limits.items():
            fits &= within(self.doses(name, positions), limit)
        return fits

    def doses(self, name: str, positions: np.ndarray) -> np.ndarray:
        """The `quantity`, `days_supply`, `strength_mg` or `daily_mg` of some events; NaN where it is unknown."""
        if name == "strength_mg":
            return self._bindings.strengths[self._flat("codes")[positions]]
        if name == "daily_mg":
            strength, quantity, supply = (self.doses(n, positions) for n in ("strength_mg", "quantity", "days_supply"))
            return np.round(strength * quantity / supply, 6)
        if name == "days_supply":
            amounts = self._flat("supplies")[positions]
        else:
            events, details = self._details
            amounts = np.bincount(events, details.field("quantity").fill_null(0), self._offsets[-1])[positions]
        return np.where(amounts > 0, amounts, np.nan)

    def _ends(self, positions: np.ndarray) -> np.ndarray | int:
        has_details = "details" in self._batch.schema.names and len(self._details[0])
        return self._recorded_ends[positions] if has_details else -NEVER

    @cached_property
    def _recorded_ends(self) -> np.ndarray:
        (events, details), ends = self._details, np.full(self._offsets[-1], -NEVER, np.int32)
        np.maximum.at(ends, events, details.field("end_day").fill_null(-NEVER).to_numpy())
        return ends

    @cached_property
    def _details(self) -> tuple[np.ndarray, pa.StructArray]:
        return detailed_events(self._batch)

    @cached_property
    def _positions(self) -> dict[form.Codes, np.ndarray]:
        """The positions of each list's events, from one pass over the batch."""
        lists_of_code, codes = self._bindings.lists_of_code, self._flat("codes")
        listed = np.flatnonzero((np.diff(lists_of_code.indptr) > 0).take(codes, mode="clip"))
        found = lists_of_code[codes[listed]].tocsc()
        return dict(zip(self._bindings.code_ids, np.split(listed[found.indices], found.indptr[1:-1]), strict=True))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return list_offsets(self._batch["codes"])

    def _flat(self, name: str) -> np.ndarray:
        return self._batch[name].flatten().to_numpy()


def detailed_events(batch: pa.RecordBatch) -> tuple[np.ndarray, pa.StructArray]:
    """The rows of `details`, and the position of each one's event among all the batch's events."""
    details, firsts = batch["details"].flatten(), list_offsets(batch["codes"])
    return firsts[owners_of(list_offsets(batch["details"]))] + details.field("event").to_numpy(), details


def care_of(stored: np.ndarray) -> np.ndarray:
    """An event without any bit of `care`, as a fill may be, was in an unknown setting."""
    return np.where(stored == 0, Care.UNKNOWN, stored)


def care_bits(wanted: form.Codes) -> int:
    """The bits of `care` of which an event needs one."""
    bits = sum({Care[setting.upper()] for setting in wanted.settings} or Care)
    return bits << PRINCIPAL_SHIFT if wanted.principal else bits
