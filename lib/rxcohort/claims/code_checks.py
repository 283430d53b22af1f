"""Refuses the entries of a code list that could mislead, and says what to write."""

import re
from dataclasses import replace

from rxcohort.claims import icd
from rxcohort.claims.code_entries import ANY_ROUTE, Entry
from rxcohort.claims.code_index import ANY_KIND, CodeIndex, Kinds
from rxcohort.claims.drug_names import ingredients
from rxcohort.claims.spelling import CONCEPT_SYSTEMS, ICD_SYSTEMS, LOCAL
from rxcohort.claims.timelines import KINDS
from rxcohort.errors import UserError, did_you_mean


def refuse_two_meanings(index: CodeIndex, entry: Entry, ids: set[int], kinds: Kinds) -> None:
    if "drug" in kinds.usual and any(index.ndcs(other) - ids for other in entry.ndc_readings[1:]):
        raise UserError(
            f"{entry.text!r} is no whole NDC, and could be completed in more than one way. Write its 11 digits or its "
            "hyphens, or end it with * if it is a product's first 9."
        )
    if all(index.system[id_] == "omop" for id_ in ids) and (entry.pattern.isdigit() or entry.system):
        return
    alike = {"observation": "diagnosis"}
    meanings = {"drug" if id_ in index.ingredients else alike.get(index.kind[id_], index.kind[id_]) for id_ in ids}
    if entry.kind and len(meanings) > 1:
        return
    if meanings == {"procedure"} or (meanings == {"diagnosis"} and len(entry.revisions) > 1):
        meanings = {index.system[id_] for id_ in ids & index.by_code.find_code(entry)}
    if len(meanings) > 1:
        choices = " or ".join(_qualified(entry, meaning) for meaning in sorted(meanings))
        raise UserError(f"{entry.text!r} has more than one meaning in the data. Write {choices}.")


def refuse_other_revision(index: CodeIndex, entry: Entry, ids: set[int], stated: set[str]) -> None:
    """Refuse an entry that both ICD revisions have, if it may be meant for the one that these data lack.

    `stated` are the systems that the list's other entries are sure to be of.
    """
    systems, stem = {index.system[id_] for id_ in ids}, _stem(entry)
    if entry.system or entry.reach or len(entry.revisions) < 2 or len(systems) != 1 or not systems < entry.revisions:
        return
    (other,) = entry.revisions - systems
    is_icd9_category = other == "icd9" and re.fullmatch(r"E\d{3}", stem) and (entry.span or entry.has_wildcard)
    if (other in stated or is_icd9_category) and _is_diagnosis(other, stem):
        choices = " or ".join(_qualified(entry, system) for system in ICD_SYSTEMS)
        raise UserError(f"{entry.text!r} has one meaning in ICD-9 and another in ICD-10. Write {choices}.")


def refuse_category(index: CodeIndex, entry: Entry, ids: set[int], listed: set[int]) -> None:
    """Refuse an ICD entry such as `410` if more people have its longer codes, which only `410*` would match.

    Real claims hold a few codes that are cut short, and a few that are too long.
    """
    if entry.reach or not entry.revisions or entry.span or not entry.pattern.isalnum() or len(entry.pattern) < 3:
        return
    if entry.kind not in ("", "diagnosis") or any(index.kind[id_] != "diagnosis" for id_ in ids):
        return
    systems = ({index.system[id_] for id_ in ids} or {*ICD_SYSTEMS, LOCAL}) - set(CONCEPT_SYSTEMS)
    longer = index.of_system(index.of_kinds(index.by_code.find(entry.pattern + "?*"), ["diagnosis"]), entry) - listed
    people = sum(index.people[id_] for id_ in longer if index.system[id_] in systems)
    if people > sum(index.people[id_] for id_ in ids):
        raise UserError(
            f"longer codes begin with {entry.text!r}. "
            f"Write {entry.text}* for them all, or {_qualified(entry, 'only')} for that very code."
        )


def may_be_absent(index: CodeIndex, entry: Entry, kinds: Kinds) -> bool:
    """Whether an entry that matches nothing is a sound code that the data merely lack."""
    wanted = [entry.kind] if entry.kind else kinds.allowed if entry.system else kinds.usual
    return entry.is_well_formed(wanted) and not _cause(index, entry, kinds)


def hint(index: CodeIndex, entry: Entry, kinds: Kinds) -> str:
    """Why an entry matches nothing, or what resembles it, in sentences led by a space."""
    if cause := _cause(index, entry, kinds):
        return f" {cause}"
    if entry.lacks_zeros:
        return " A diagnosis needs its leading zeros, and a procedure its qualifier, as in procedure:38.49."
    if "drug" in kinds.usual and len(ingredients(entry.body)) > 1:
        return " No product in the data holds all of its ingredients."
    if entry.is_well_formed(kinds.allowed):
        return ""
    if other := index.find(replace(entry, kind=""), Kinds(KINDS, KINDS)):
        return _other_kind(index, entry, other, kinds)
    texts = {text for name in ("name", "code") for id_, text in index.column(name) if index.kind[id_] in kinds.usual}
    first_words = {text.split()[0] for text in texts if " " in text.strip()}
    return did_you_mean(entry.body.strip("* "), sorted(texts | first_words))


def _cause(index: CodeIndex, entry: Entry, kinds: Kinds) -> str:
    """Why the data could hold what an entry means, and the entry still not find it."""
    is_pattern = bool(entry.span) or (entry.has_wildcard and entry.is_well_formed(KINDS))
    is_source_code = entry.system in (*ICD_SYSTEMS, "ndc") or re.search(r"^[a-z]\d|\d\.\d|^\d{11}$|\d-.*-", entry.body)
    if entry.kind and entry.kind not in kinds.allowed:
        return f"This list takes no {entry.kind}."
    if is_pattern and index.systems <= set(CONCEPT_SYSTEMS):
        return "The codes here are concept ids: list ids or names, not prefixes or ranges."
    if index.systems == {"omop"} and is_source_code and entry.system in ("", *ICD_SYSTEMS, "ndc"):
        return "The codes here are standard concept ids: list the concepts that it maps to."
    if entry.system == "omop" and "omop" not in index.systems and index.systems != {LOCAL}:
        return "These data have no OMOP concept ids."
    if entry.system not in ("", "omop") and entry.reach == "only" and index.systems == {"omop"}:
        return "With only:, give the concept id."
    if entry.pattern.startswith("ccsr ") and not index.by_class.find("ccsr *"):
        return "For CCSR, set source.ccs to AHRQ's file."
    if entry.route not in ("", ANY_ROUTE) and (forms := index.find(replace(entry, route=ANY_ROUTE), kinds)):
        routes = sorted({index.route.get(id_) or "unknown" for id_ in index.leaves(forms)})
        return f"Its routes in the data are: {', '.join(routes)}."
    if entry.system == "atc" and "atc" not in index.systems and not index.by_class.find("atc *"):
        return "These data have no ATC codes."
    is_diagnosis = "diagnosis" in kinds.usual and any(_is_diagnosis(name, _stem(entry)) for name in entry.revisions)
    if entry.kind or entry.system in ICD_SYSTEMS or is_diagnosis or kinds == ANY_KIND:
        return ""
    other = index.of_system(index.by_code.find_code(entry), entry) - index.find(replace(entry, reach=""), kinds)
    other = {
        id_ for id_ in other if not (is_pattern and index.kind[id_] == "drug") and index.kind[id_] not in kinds.usual
    }
    return _other_kind(index, entry, other, kinds).strip() if other else ""


def _stem(entry: Entry) -> str:
    """What an entry begins with before any wildcard or the end of a range, in upper case."""
    return re.split(r"[*?]", entry.span[0] if entry.span else entry.pattern)[0].upper()


def _is_diagnosis(system: str, stem: str) -> bool:
    """Whether an ICD revision has a diagnosis that begins with `stem`."""
    return any(icd.is_official("diagnosis", system, stem + ending) for ending in ("", "0", "00"))


def _other_kind(index: CodeIndex, entry: Entry, ids: set[int], kinds: Kinds) -> str:
    kind = min(index.kind[id_] for id_ in ids)
    advice = f"write {_qualified(entry, kind)} if that is meant" if kind in kinds.allowed else "this list takes none"
    return f" It is a {kind} in these data; {advice}."


def _qualified(entry: Entry, qualifier: str) -> str:
    return f"{'!' * entry.is_excluded}{qualifier}:{entry.text.removeprefix('!')}"
