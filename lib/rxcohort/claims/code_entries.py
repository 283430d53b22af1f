"""One entry of a code list, and the search for it among the spellings of codes."""

import fnmatch
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from rxcohort.claims import icd
from rxcohort.claims.routes import route_named
from rxcohort.claims.spelling import STANDARD_SYSTEMS, hyphenated_ndc, icd_revisions, system_name, words
from rxcohort.claims.timelines import KINDS
from rxcohort.errors import UserError

ANY_ROUTE = "any route"
_RANGE = re.compile(r"(?!\d{3,}-\d$)([a-z]?\d[\da-z.]*)\*? ?[-\u2013] ?([a-z]?\d[\da-z.]*)\*?")  # 4548-4 is LOINC.
#: The data are not kept by routes as narrow as these.
_NARROW_ROUTES = "intravenous intramuscular subcutaneous infusion sublingual buccal enteral"
_AFTER_ALL = "\U0010ffff"
_HCPCS = r"[a-v]\d{4}|\d{4}[\dfmtu]"
#: How the codes of each kind are spelt, without dots. Any kind may have concept ids.
_SHAPES = {
    "drug": _HCPCS,
    "diagnosis": r"\d{3,5}|v\d{2,4}|e\d{3,4}|(?:[a-z]\d[\dab]|qa0)[^\Wio]{0,4}|ccs \d+|ccsr [a-z]{3}\d{3}",
    "procedure": rf"\d{{2,4}}|{_HCPCS}|(?=.*\d)[^\Wio]{{7}}",
}


@dataclass(frozen=True)
class Entry:
    """`!diagnosis:icd9:578*` is an exclusion with a kind, a system and a pattern."""

    text: str
    body: str
    """What follows the qualifiers, in lower case."""
    pattern: str
    span: tuple[str, str] | None = None
    is_excluded: bool = False
    kind: str = ""
    system: str = ""
    reach: str = ""
    """`class`, `only` or empty."""
    route: str = ""

    @property
    def revisions(self) -> set[str]:
        """The ICD revisions whose diagnoses are spelt like this entry. The place of its dot tells an E code's."""
        if dotted := re.match(r"e(\d\d\d?)\.", self.body):
            return {"icd9" if len(dotted[1]) == 3 else "icd10"}
        return icd_revisions(self.span[0] if self.span else self.pattern)

    @property
    def has_wildcard(self) -> bool:
        return bool({"*", "?"} & set(self.pattern))

    def is_well_formed(self, kinds: Collection[str]) -> bool:
        """Whether the entry could be a valid code, prefix or range of one of `kinds`, which merely never occurs."""
        if self.lacks_zeros:
            return False
        if self.system == "atc" or re.fullmatch(r"\d{3,}", self.pattern):
            return re.fullmatch(r"[\da-z]+", self.pattern) is not None
        if any(re.fullmatch(_SHAPES[kind], self.pattern) for kind in kinds if kind in _SHAPES):
            return True
        if re.fullmatch(r"\d{3,}-\d", self.body):  # LOINC
            return bool({"measurement", "observation"} & set(kinds))
        if "drug" in kinds and self.ndc_readings:
            return True
        if self.span:
            return icd.tabular_key(self.span[0][: len(self.span[1])]) <= icd.tabular_key(self.span[1])
        return self.has_wildcard and re.fullmatch(r"[a-z]?\d[\da-z*?]*(?<!x)", self.pattern) is not None

    @property
    def lacks_zeros(self) -> bool:
        """`38.49` is an ICD-9 procedure, or the diagnosis 038.49 as a spreadsheet saves it; it is never 384.9."""
        if self.kind not in ("", "diagnosis") or self.reach:
            return False
        return re.fullmatch(r"\d\d?\.\d+\*?", self.body) is not None

    @property
    def stated_system(self) -> str:
        """The system that the entry names, or the only ICD revision with diagnoses spelt like it; else empty."""
        return self.system or (min(self.revisions) if len(self.revisions) == 1 else "")

    @property
    def is_ndc(self) -> bool:
        return self.system == "ndc" or re.fullmatch(r"\d{11}", self.pattern) is not None

    @property
    def ndc_readings(self) -> list[str]:
        """The 11-digit NDC patterns that the entry could stand for, the likeliest first."""
        if product := re.fullmatch(r"(\d{4,5})-(\d{3,4})(?:-?[*%])?", self.body):
            return [f"{product[1]:0>5}{product[2]:0>4}??"] if len(self.body) > 8 else []
        if not re.fullmatch(r"\d{5,10}", digits := self.pattern) or self.system not in ("", "ndc"):
            return []
        others = {9: [f"{digits}??"], 10: [f"{digits[:5]}0{digits[5:]}", f"{digits[:9]}0{digits[9:]}"]}
        return [digits.zfill(11), *others.get(len(digits), ())]


def parse_entry(text: str, systems: Collection[str]) -> Entry:
    """Splits an entry into its qualifiers and its pattern. `systems` are the code systems of the data.

    Text before a colon that is no known qualifier is part of the code.
    """
    rest, qualifiers, spelt = text.strip().casefold().removeprefix("!").strip(), dict[str, str](), ""
    while ":" in rest:
        earlier = dict(qualifiers)
        head, tail = (part.strip() for part in rest.split(":", 1))
        if head in KINDS:
            qualifiers["kind"] = head
        elif head in ("class", "only"):
            qualifiers["reach"] = head
        elif route := route_named(head) or (words(head) == ANY_ROUTE and ANY_ROUTE):
            if head in _NARROW_ROUTES.split():
                raise UserError(f"{text!r}: {head} is not told apart from the rest of {route}. Write {route}: for all.")
            qualifiers["route"] = earlier.get("route", route) if route == ANY_ROUTE else route
        elif system_name(head) in (*systems, *STANDARD_SYSTEMS, "omop", "atc", "11"):
            qualifiers["system"], spelt = system_name(head), words(head).replace(" ", "")
        else:
            break
        if any(qualifiers[name] != value for name, value in earlier.items() if name != "route" or value != ANY_ROUTE):
            raise UserError(f"{text!r} has qualifiers that contradict each other.")
        rest = tail
    if re.match(r"icd.*(proc|pcs|px|sg)", spelt):
        qualifiers.setdefault("kind", "procedure")
    if spelt in ("ndc9", "11") or (qualifiers.get("kind"), qualifiers.get("system")) == ("drug", "icd9"):
        # Sentinel's lists give NDCs by their number of digits.
        qualifiers["system"], rest = "ndc", rest.zfill(9) + "??" if spelt != "11" and rest.isdigit() else rest
    rest = re.sub(r"^(\d{7,})\.0$", r"\1", rest)
    return Entry(text, rest, _pattern(rest), _span(rest), text.strip().startswith("!"), **qualifiers)


def _span(text: str) -> tuple[str, str] | None:
    """The ends of a range. Both must be whole: the 9 of `428.0-9` is no code."""
    if not (ends := _RANGE.fullmatch(text)) or ("." in ends[1] and "." not in ends[2] and len(ends[2]) < 3):
        return None
    if len(ends[2].split(".")[0]) < min(3, len(ends[1].split(".")[0])):
        return None
    return _pattern(ends[1]).rstrip("*"), _pattern(ends[2]).rstrip("*")


def _pattern(text: str) -> str:
    if re.match(
        r"[-\u2013\u2212~^<>=\u00ac\u2260]|.*!|ccs\W*\d+\.\d", text
    ):  # Such signs may mean "not", so they are never dropped.
        return text
    text = re.sub(r"^([a-z]\d[\dab]\.[\da-z]+)-$", r"\1*", text)
    if re.fullmatch(r"[a-z]?\d+\.\d*(x+|-\*?)|[a-z]\d[ab]\.\d*(x+|-\*?)", text):  # 410.x and I21.-, as in papers
        text = text.rstrip("x-*") + "*"
    elif re.fullmatch(r"\d+\.x\d", text):
        text = text.replace("x", "?")
    elif (code := re.fullmatch(r"([a-z]\d[\dab])\.?([\da-z]*x[\da-z]*)(\*?)", text)) and not _is_icd10(
        code[1] + code[2]
    ):
        text = code[1] + re.sub(r"\?+\*?$", "*", code[2].replace("x", "?") + code[3])  # ICD-10 also has real X's.
    return words(hyphenated_ndc(text) or re.sub(r"^([a-z]?\d[\da-z.]*)%$", r"\1*", text))


def _is_icd10(code: str) -> bool:
    return any(icd.is_official(kind, "icd10", code.upper()) for kind in ("diagnosis", "procedure"))


class Spellings:
    """Texts that each stand for some codes, sorted so that a prefix or a range is a slice."""

    def __init__(self, pairs: Iterable[tuple[str, int]], terms: Callable[[str], Iterable[str]] | None = None) -> None:
        """`terms` gives what finds a text, and is called once for each. By default that is the text's `words`."""
        ids: dict[str, list[int]] = {}
        for text, code in pairs:
            ids.setdefault(text, []).append(code)
        self._ids = list(ids.values())
        self._pairs = sorted(
            (term, n) for n, text in enumerate(ids) for term in (terms(text) if terms else [words(text)])
        )

    def find(self, pattern: str) -> set[int]:
        stem = re.split(r"[*?]", pattern)[0]
        if stem == pattern:
            return self._between(stem, stem + "\0", lambda text: True)
        return self._between(stem, stem + _AFTER_ALL, re.compile(fnmatch.translate(pattern)).match)

    def find_code(self, entry: Entry) -> set[int]:
        """A range includes both its ends and all that begins with them, in the order of ICD's tabular list."""
        found = self.find(entry.pattern)
        if found or not entry.span:
            return found
        low, high = map(icd.tabular_key, entry.span)

        def is_within(text: str) -> bool:
            return " " not in text and low <= icd.tabular_key(text) < high + _AFTER_ALL

        return self._between(low[0], high[0] + _AFTER_ALL, is_within)

    def _between(self, low: str, high: str, fits: Callable[[str], object]) -> set[int]:
        pairs = self._pairs[bisect_left(self._pairs, (low,)) : bisect_left(self._pairs, (high,))]
        return {code for text, n in pairs if fits(text) for code in self._ids[n]}
