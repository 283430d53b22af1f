"""How codes and code systems are spelt, and which spellings are the same."""

import re

LOCAL = "local"
#: Their codes are serial numbers: no zero leads them, and a prefix or range of them means nothing.
CONCEPT_SYSTEMS = ("omop", "snomed", "rxnorm")
ICD_SYSTEMS = ("icd9", "icd10")
STANDARD_SYSTEMS = (*ICD_SYSTEMS, "hcpcs", "ndc", "snomed", "rxnorm", "loinc")

_SYSTEMS = {
    "icd9": r"0?9|icd0?9(cm|dx|proc|pcs|px|sg)?",
    "icd10": r"0|10|icd10(cm|dx|proc|pcs|px)?",
    "hcpcs": r"cpt4?|hcpcs|cpthcpcs|c[234h]|h[c3]",  # CPT is the first level of HCPCS
    "ndc": r"ndc(9|10|11)?|nd",
    "rxnorm": r"rxnorm|rxcui|rn",
    "loinc": r"loinc|lc",
    "snomed": r"snomed(ct)?(us)?|sct|sm",
}
_HYPHENATED_NDC = re.compile(r"(\d{4,5})-(\d{3,4})-(\d{1,2})")


def system_name(text: str) -> str:
    """One name for the many spellings of a code system: `ICD-9-CM` and `9` are `icd9`."""
    plain = re.sub(r"[\W_]", "", text.casefold().removesuffix(".0"))
    plain = re.sub(r"(?<=.{3})(diagnos[ie]s|procedures?)?(codes?)?$", "", plain)
    return next((name for name, pattern in _SYSTEMS.items() if re.fullmatch(pattern, plain)), plain)


def words(text: str) -> str:
    """Text in lower case, without dots, and with one space for each run of other punctuation. `*` and `?` stay."""
    return re.sub(r"(?:[^\w*?]|_)+", " ", text.casefold().replace(".", "")).strip()


def icd_revisions(code: str) -> set[str]:
    """The ICD revisions that have diagnoses beginning like `code`. V codes and some E codes exist in both."""
    shapes = {"icd9": r"(\d|v\d|e(0[0-3]|[89]))[\d*?]*", "icd10": r"[a-z]\d[\da-z*?]{0,6}"}
    return {system for system, shape in shapes.items() if re.fullmatch(shape, words(code))}


def without_brand(name: str) -> str:
    """A product's name without the brand that RxNorm puts in square brackets."""
    return re.sub(r"\[[^\]]*\]", " ", name)


def with_route(text: str, route: str) -> str:
    """The code or name of a local form, where its ingredient has other forms too."""
    return f"{text} ({route})"


def without_route(text: str, route: str | None) -> str:
    return text.removesuffix(f" ({route})")


def hyphenated_ndc(text: str) -> str | None:
    """The 11 digits of an NDC written as 4-4-2, 5-3-2, 5-4-1 or 5-4-2."""
    parts = _HYPHENATED_NDC.fullmatch(text)
    return parts[1].zfill(5) + parts[2].zfill(4) + parts[3].zfill(2) if parts and len(text) >= 12 else None
