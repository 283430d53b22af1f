"""A record is one fact about a person in 63 bits, so that the shuffle moves little more than ids."""

from datetime import date
from enum import IntEnum
from typing import Any, NamedTuple

from rxcohort.days import day_number


class Bits(NamedTuple):
    shift: int
    width: int

    @property
    def limit(self) -> int:
        return 1 << self.width

    @property
    def mask(self) -> int:
        return self.limit - 1 << self.shift

    def read(self, records: Any) -> Any:
        return records >> self.shift & self.limit - 1

    def write(self, values: Any) -> Any:
        """Shifts `values`, a 64-bit array or a Spark column, into this field. A record is the sum of its fields."""
        return values * (1 << self.shift)


LEADS_ROW = Bits(0, 1)  # A row with many codes gives many records; this bit is set on the one that counts as the row.
SOURCE = Bits(1, 7)
SETTING = Bits(8, 3)  # Bits of `Care`; 0 if unknown.
PRINCIPAL = Bits(11, 1)
SUPPLY = Bits(12, 9)  # 0 for a reversal that does not say what supply it takes back.
REVERSAL = Bits(21, 1)
CODE = Bits(22, 21)
DAY = Bits(43, 18)  # The day of an event, of the start of coverage, or of death (0 if none).
ROLE = Bits(61, 2)
END_DAY = Bits(21, 22)
BIRTH_YEAR = Bits(21, 12)  # 0 if unknown.
IS_FEMALE = Bits(33, 1)
IS_MALE = Bits(34, 1)
#: A round number that `CODE` can hold.
MOST_CODES = 2_000_000

EVENT, COVERAGE, PERSON = range(3)


#: Records count days from here, so that none is negative.
DAY_ZERO = day_number(date(1799, 12, 31))
LAST_DAY = day_number(date(2499, 12, 31))
#: From here on, an end of coverage may be a placeholder for "still covered", such as 2078-12-31 or 9999-12-31.
FAR_FUTURE = day_number(date(2050, 1, 1))
NO_END = day_number(date(9999, 12, 31))
ICD10_BEGINS = day_number(date(2015, 10, 1))

LONGEST_SUPPLY = 365
#: A reversal comes at most this many days after its fill.
LATEST_REVERSAL = 90
LONGEST_BRIDGED_GAP = 45


class Issue(IntEnum):
    """A data-quality issue that shows once a person's rows are together. The first five reject a row."""

    UNKNOWN_PERSON = 0
    NO_BIRTH_YEAR = 1
    REVERSED = 2
    REVERSAL = 3
    LONE_REVERSAL = 4
    DUPLICATE = 5
    OUTSIDE_COVERAGE = 6
    AFTER_DEATH = 7
    OPEN_ENDED = 8
    CUT_AT_DEATH = 9
    NO_COVERAGE = 10
    UNKNOWN_SEX = 11
    CONFLICTING_SEX = 12
    CONFLICTING_BIRTH_YEAR = 13
    CONFLICTING_DEATH = 14
    DEATH_BEFORE_BIRTH = 15

    @property
    def rejects(self) -> bool:
        return self <= Issue.LONE_REVERSAL


WORDING = {
    Issue.UNKNOWN_PERSON: "unknown person",
    Issue.NO_BIRTH_YEAR: "person without a birth year",
    Issue.REVERSED: "reversed fill",
    Issue.REVERSAL: "reversal of a fill",
    Issue.LONE_REVERSAL: "reversal without a fill to cancel",
    Issue.DUPLICATE: "duplicate events, merged",
    Issue.OUTSIDE_COVERAGE: "events outside coverage",
    Issue.AFTER_DEATH: "events after death",
    Issue.OPEN_ENDED: "open-ended coverage, ended with the data",
    Issue.CUT_AT_DEATH: "coverage after death, cut",
    Issue.NO_COVERAGE: "people without coverage",
    Issue.UNKNOWN_SEX: "people of unknown sex",
    Issue.CONFLICTING_SEX: "people with conflicting sex, set to unknown",
    Issue.CONFLICTING_BIRTH_YEAR: "people with conflicting birth years, earliest taken",
    Issue.CONFLICTING_DEATH: "people with conflicting death dates, earliest taken",
    Issue.DEATH_BEFORE_BIRTH: "death before birth, ignored",
}
