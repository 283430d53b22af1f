"""One entry of a code list, and the search for it among the spellings of codes."""

import fnmatch
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rxcohort.claims.spelling import STANDARD_SYSTEMS, hyphenated_ndc, icd_revisions, system_name, words
from rxcohort.claims.timelines import KINDS

_RANGE = re.compile(r"([a-z]?\d[\da-z.]*)\*? ?[-\u2013] ?([a-z]?\d[\da-z.]*)\*?")
_AFTER_ALL = "\U0010ffff"


@dataclass(frozen=True)
class Entry:
    """`diagnosis:icd9:578*` has a kind, a system and a pattern. `reach` is `class`, `only` or empty."""

    text: str
    pattern: str
    span: tuple[str, str] | None = None
    kind: str = ""
    system: str = ""
    reach: str = ""

    @property
    def revisions(self) -> set[str]:
        """The ICD revisions whose diagnoses are spelt like this entry."""
        return icd_revisions(self.span[0] if self.span else self.pattern)

    @property
    def has_wildcard(self) -> bool:
        return bool({"*", "?"} & set(self.pattern))

    @property
    def is_code_shaped(self) -> bool:
        """Whether it could be a sound code, prefix or range that merely never occurs."""
        if self.span:
            return self.span[0][: len(self.span[1])] <= self.span[1]
        return re.fullmatch(r"[a-z]?\d[\da-z*?]*(?<!x)|(?=.*\d)[\da-z]{7}|ccs \d+", self.pattern) is not None

    @property
    def lacks_zeros(self) -> bool:
        """`38.49` is an ICD-9 procedure, or the diagnosis 038.49 as a spreadsheet saves it; it is never 384.9."""
        if self.kind in ("drug", "procedure") or self.reach:
            return False
        return re.fullmatch(r"(.*:)?\s*\d\d?\.\d+\*?\s*", self.text) is not None

    @property
    def stated_system(self) -> str:
        """The system that it names, or that alone has diagnoses spelt so; else empty."""
        return self.system or (min(self.revisions) if len(self.revisions) == 1 else "")


def parse_entry(text: str, systems: Collection[str]) -> Entry:
    """`systems` are those of the data. Other text before a colon is part of the code."""
    rest, qualifiers = text.strip().casefold(), {}
    while ":" in rest:
        head, tail = (part.strip() for part in rest.split(":", 1))
        if head in KINDS:
            qualifiers["kind"] = head
        elif head in ("class", "only"):
            qualifiers["reach"] = head
        elif system_name(head) in (*systems, *STANDARD_SYSTEMS):
            qualifiers["system"] = system_name(head)
        else:
            break
        rest = tail
    ends = _RANGE.fullmatch(rest)
    span = (_pattern(ends[1]).rstrip("*"), _pattern(ends[2]).rstrip("*")) if ends else None
    return Entry(text, _pattern(rest), span, **qualifiers)


def _pattern(text: str) -> str:
    if re.fullmatch(r"[a-z]?\d+\.\d*(x+|-\*?)", text):  # 410.x and I21.-, as papers write a prefix
        text = text.rstrip("x-*") + "*"
    elif re.fullmatch(r"\d+\.x\d", text):
        text = text.replace("x", "?")
    return words(hyphenated_ndc(text) or re.sub(r"^([a-z]?\d[\da-z.]*)%$", r"\1*", text))


class Spellings:
    """Texts that each stand for a code, sorted so that a prefix or a range is a slice."""

    def __init__(self, pairs: Iterable[tuple[str, int]]) -> None:
        self._pairs = sorted(pairs)

    def find(self, pattern: str) -> set[int]:
        stem = re.split(r"[*?]", pattern)[0]
        if stem == pattern:
            return {code for _, code in self._slice(stem, stem + "\0")}
        fits = re.compile(fnmatch.translate(pattern)).match
        return {code for text, code in self._slice(stem, stem + _AFTER_ALL) if fits(text)}

    def find_code(self, entry: Entry) -> set[int]:
        """A range includes both its ends and all that begins with them."""
        found = self.find(entry.pattern)
        if found or not entry.span:
            return found
        return {code for text, code in self._slice(entry.span[0], entry.span[1] + _AFTER_ALL) if " " not in text}

    def _slice(self, low: str, high: str) -> list[tuple[str, int]]:
        return self._pairs[bisect_left(self._pairs, (low,)) : bisect_left(self._pairs, (high,))]
