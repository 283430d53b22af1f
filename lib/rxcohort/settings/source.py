"""Settings for reading the claims. Every layout is a mapping of this kind, from source columns to our own."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from rxcohort.settings.section import (
    ANY_CASE,
    Day,
    Encoding,
    Location,
    OneOrMore,
    Section,
    TableName,
    TablesLocation,
    Text,
)


class MappingSection(Section):
    """Column names match in any letter case and spacing. `#` stands for a number, and a final `?` for "if present"."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class Value(MappingSection):
    """A column, a column whose values are translated, or a constant. A plain word is short for `column`."""

    column: Text | None = None
    """The column to read."""
    map: dict[Text, Text] = {}
    """What each of its values stands for. `11*` is every value that begins so."""
    value: Text | None = None
    """The value where there is no column, or `map` has no entry."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class Join(MappingSection):
    table: OneOrMore[TableName]
    """A table whose columns may be used as if they were the first table's."""
    by: OneOrMore[Text]
    """The columns that the two share."""


class TableMapping(MappingSection):
    table: OneOrMore[TableName]
    """Files, folders or catalog tables under `path`, with or without extension. `*` matches several."""
    person_id: Text = "person_id"
    """The column of person ids."""
    join: Join | None = None
    """A table that holds further columns, such as the date."""
    where: dict[Text, OneOrMore[Text]] = {}
    """Keep only rows in which these columns have one of these values."""


class PersonMapping(TableMapping):
    table: OneOrMore[TableName] = ["persons"]
    """Where the people are. A person may have several rows, in several tables."""
    birth_year: Text = "birth_year"
    """The column of years of birth."""
    birth_date: Text | None = None
    """A column of dates of birth, in place of `birth_year`."""
    age: Text | None = None
    """A column of ages, to subtract from a `birth_year` that names the year in which they held."""
    sex: Value = Value(column="sex")
    """`F`, `female` or 2; `M`, `male` or 1. All else is unknown."""
    death_date: Text = "death_date?"
    """The column of dates of death. A month or a year stands for its last day."""


class CoverageMapping(TableMapping):
    table: OneOrMore[TableName] = ["coverage"]
    """Where the periods of medical and pharmacy cover are."""
    start_date: Text = "start_date"
    """The column of first days."""
    end_date: Text = "end_date"
    """The column of last days."""


class CodeMapping(MappingSection):
    code: OneOrMore[Text] = ["code"]
    """The columns of codes."""
    kind: Value = Value(column="kind")
    """`drug`, `diagnosis`, `procedure`, `measurement`, `observation`, `visit`, or the column that says which."""
    system: Value = Value(column="system?")
    """`icd9`, `icd10`, `icd` (by date), `hcpcs`, `ndc`, `rxnorm`, `snomed`, `loinc`, or the column that says which."""
    name: Text | None = None
    """The column that describes the code. Never assumed, since a column called `name` may hold people's."""
    principal: Value = Value(column="principal?")
    """`yes`, or the column that says whether the code is in the principal position."""
    date: Text | None = None
    """The column that dates these codes, if not the row's own."""
    end_date: Text | None = None
    """The column of last days: of a stay, a condition, or a fill, which ends then if its supply has not run out."""
    route: Value = Value(column="route?")
    """`oral`, `injection`, `topical` and so on, or the column that says how a drug is given."""
    quantity: Text | None = None
    """The column of amounts dispensed. A negative one is a reversal."""
    value: Text | None = None
    """The column of measured values."""
    unit: Text = "unit?"
    """The column with the unit of each `value`."""
    result: Text | None = None
    """The column of results that are no numbers, such as `positive`, if they are not in `value`."""


class EventMapping(TableMapping, CodeMapping):
    table: OneOrMore[TableName] = ["events"]
    """Where the events are."""
    date: Text = "date"
    """The column of dates."""
    days_supply: Text = "days_supply?"
    """The column of days' supply. A negative one is a reversal."""
    quantity: Text = "quantity?"
    """The column of amounts dispensed. A negative one is a reversal."""
    value: Text = "value?"
    """The column of measured values."""
    setting: OneOrMore[Value] = [Value(column="setting?")]
    """`inpatient`, `outpatient`, `emergency`, `inpatient and emergency`, or the columns that say which."""
    also: OneOrMore[CodeMapping] = []
    """Further codes in the same row, of another kind, system or position."""


class NameMapping(MappingSection):
    table: OneOrMore[TableName]
    """A table with one row a code."""
    kind: Annotated[Literal["drug", "diagnosis", "procedure", "measurement", "observation"], ANY_CASE] = "drug"
    """What it names. A drug has the ingredients in its name; other codes are only labelled."""
    system: Text | None = None
    """The system of its codes, if the source has several. Drugs of `hcpcs` are also found among the procedures."""
    code: Text = "code"
    """The column of codes."""
    name: Text = "name"
    """The column of names."""
    classes: OneOrMore[Text] = ["class?"]
    """Columns of classes that code lists may name. The first is the code's group."""
    route: Text = "route?"
    """The column that says how a drug is given."""
    form: Text = "form?"
    """The column of dose forms."""
    strength: Text = "strength?"
    """The column of strengths."""


class SourceSettings(Section):
    layout: Annotated[Literal["tables", "omop", "marketscan", "synpuf", "meds", "sentinel", "pcornet"], ANY_CASE] = (
        "tables"
    )
    """How the claims are laid out."""
    path: TablesLocation
    """The folder, cloud URI or `catalog.schema` that holds them. Write `./a.b` for a folder named so."""
    moved_from: TablesLocation | None = Field(None, exclude=True)
    """The earlier `path` of the same database. A warehouse with studies refuses any other source than its own."""
    persons: OneOrMore[PersonMapping] | None = None
    """Where the people are, in place of the layout's own mapping."""
    coverage: OneOrMore[CoverageMapping] | None = None
    """Where their coverage is, in place of the layout's own mapping."""
    events: OneOrMore[EventMapping] | None = None
    """Where their events are, in place of the layout's own mapping."""
    derive_coverage: bool = False
    """Take each person as covered from their first event to their last, for a source without coverage."""
    first_date: Day | None = None
    """The first day of both its pharmacy and its medical claims. By default it is found. Coverage is cut to it."""
    last_date: Day | None = None
    """The last day of both its pharmacy and its medical claims. By default it is found. Coverage is cut to it."""
    icd: bool = False
    """Diagnoses without a system are ICD-9 until 30 September 2015, and ICD-10 after."""
    dates: Annotated[Literal["day_first", "month_first", "sas"], ANY_CASE] | None = None
    """How to read dates such as 01/02/2015, or (`sas`) numbers of days since 1960."""
    encoding: Encoding = "utf-8"
    """The encoding of the source's text files, such as `windows-1252` or `utf-16`."""
    names: OneOrMore[NameMapping] | None = None
    """Tables that name codes."""
    redbook: Location | None = None
    """The RED BOOK, which names NDCs. For `marketscan`, by default the table `redbook*` under `path`."""
    ccs: OneOrMore[Location] | None = None
    """AHRQ's CCS or CCSR files, whose groups then replace the built-in ones, in the outcome scan too."""
    gem: OneOrMore[Location] | None = None
    """CMS's General Equivalence Mappings, which let a list of ICD-9 diagnoses find ICD-10 ones, and the reverse."""
    prefixes: dict[Text, Text] = {}
    """For `meds`: further code prefixes, each with its `kind` or `kind:system`."""
    max_unreadable: float = Field(0.05, ge=0, le=1)
    """The share of a table's rows that may be unreadable before ingest stops."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.derive_coverage and self.coverage:
            raise ValueError("set either coverage or derive_coverage, not both")
        if self.first_date and self.last_date and self.first_date > self.last_date:
            raise ValueError("first_date is after last_date")
        return self
