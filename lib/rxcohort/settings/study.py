"""Settings of one cohort study."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_serializer, model_validator

from rxcohort.settings.conflicts import conflicts
from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.compiler import condition_of, events_of
from rxcohort.settings.definitions.language import Arm, Days, Defined, Definition
from rxcohort.settings.section import ANY_CASE, ONE_OR_MORE, CodeList, Day, Section, Text
from rxcohort.settings.surveillance import SurveillancePlan

Method = Literal["embedding_caliper", "embedding", "propensity", "overlap", "att", "ate", "stratified"]
Named = dict[Text, Defined]
#: The settings whose definitions are met or not on the index date, and the settings that give later events.
CRITERIA, EVENTS = ("require", "exclude", "exact", "covariates"), ("outcomes", "negative_controls", "censor")
_WATCHED_LAG_DAYS = 90
#: The covariates of a recurrent outcome: for what is counted and a look-back in days, the least numbers of it.
_EARLIER_EVENTS = {
    ("days", 30): (2, 3, 5),
    ("days", 90): (1, 2, 3, 4, 6, 9),
    ("days", 365): (2, 3, 4, 6, 8, 12, 18, 27, 40),
    ("events", 365): (1, 2, 3, 4, 6),
    ("events", None): (2, 4, 8, 16, 32),
}


class Protocol(Section):
    """The settings of a study that its variants may override."""

    target: Arm
    """The drugs under study: a code list, or a definition that does not look ahead."""
    comparator: Arm
    """The drugs that they are compared with."""
    washout_days: Days = 365
    """Days of the same coverage spell that must precede the first fill."""
    drug_free_days: Annotated[Days, Field(ge=1)] | None = None
    """A finite washout: a start needs only this many days without either drug. By default it is the first on record."""
    monotherapy: bool = False
    """Keep only those who start a single drug of their arm, and not in a combination."""
    common_period: bool = True
    """Keep only index dates within the period in which both arms had starts."""
    first_index_date: Day | None = None
    """The earliest index date."""
    last_index_date: Day | None = None
    """The latest index date."""
    data_through: Day | None = None
    """Everything after this day is ignored, and the study stays as published until its own settings change."""
    claims_lag_days: Days = 0
    """Ignore this many last days of claims, which have not all arrived. With `surveillance` the default is 90."""
    min_age: NonNegativeInt | None = None
    """The lowest age, as index year minus birth year."""
    max_age: NonNegativeInt | None = None
    """The highest age."""
    require: Named = {}
    """Named criteria that a person's history must all meet."""
    exclude: Named = {}
    """Named criteria of which a person's history must meet none."""
    later_use_of_other_drug: Annotated[Literal["censor", "exclude"], ANY_CASE] = "censor"
    """`exclude` is the paper's rule. It selects on the future, which can bias the estimate badly."""

    covariates: Named = Field({}, max_length=500)
    """Named criteria that are always in the propensity score, without a penalty, and in Table 1."""
    exclude_covariates: Annotated[list[Text], ONE_OR_MORE] = []
    """Codes, or `sex`, `age`, or another [trait](methods.md#covariates), to keep out of scores and vectors."""
    sample_per_arm: int = Field(50_000, ge=100, le=100_000)
    """The most people of an arm that the propensity model is fitted on. Everyone is scored."""
    half_life_days: PositiveFloat = 365
    """The age at which an event has half the weight in the health summary vector."""

    method: Annotated[Method, ANY_CASE] = "embedding_caliper"
    """The primary method. The first four are always computed, and the last three only as the primary one."""
    ratio: int | None = Field(None, ge=1, le=100)
    """The most comparators for one target. By default `embedding_caliper` matches fully, and the others one to one."""
    score_strata: int = Field(10, ge=2, le=100)
    """The equal strata of the propensity score that `stratified` uses."""
    trim: float = Field(0, ge=0, lt=0.5)
    """The adjusted methods leave out those whose preference score is this near to 0 or to 1."""
    caliper: PositiveFloat = 0.2
    """The largest difference within a pair, in standard deviations of the logit of the propensity score."""
    exact: Named = Field({}, max_length=10)
    """Named criteria on which pairs must agree."""
    min_pair_share: float = Field(0.95, ge=0, le=1)
    """Bins are coarsened until they allow this share of the pairs possible without them. 0 keeps the paper's bins."""

    outcomes: Named = {}
    """Named outcomes."""
    negative_controls: Named = {}
    """Named outcomes that neither drug is believed to affect. Ten or more calibrate the estimates."""
    earlier_outcome_days: Days | None = None
    """An outcome at most this long before the index date leaves a person out of its estimate. By default any does."""
    recurrent: dict[Text, Annotated[Days, Field(ge=1)]] = {}
    """Outcomes that count each time, with the days without a claim that separate two events."""
    follow_up: Annotated[Literal["as_treated", "intention_to_treat"], ANY_CASE] = "as_treated"
    """The primary follow-up. The other is computed too."""
    grace_days: Days = 30
    """Days after the supply runs out for which a person still counts as treated."""
    gap_days: Days | None = None
    """The longest gap between one supply and the next fill that does not end treatment. By default, `grace_days`."""
    stockpiling: bool = False
    """The supply of an early refill begins when the last one runs out."""
    lag_days: Days = 0
    """This many days after the index date are not at risk."""
    index_day_at_risk: bool = False
    """An outcome on the index date is an event. Of that day, criteria and covariates then see only the drugs."""
    censoring_weights: bool = False
    """Weigh as-treated follow-up by the inverse of the chance of staying on treatment, given the updated history."""
    risk_window_days: Annotated[Days, Field(ge=1)] | None = None
    """Follow-up ends this many days after the index date at the latest."""
    censor: Named = {}
    """Named events, of which the first after the index date ends follow-up."""


class Variant(Protocol):
    """Any of a study's settings above `labels`. A setting with nothing after it goes back to its default."""

    target: Arm = None  # type: ignore[assignment]
    comparator: Arm = None  # type: ignore[assignment]

    @model_serializer
    def _as_given(self) -> dict[str, Any]:
        """A variant that sets something back to its default differs from one that leaves it alone."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set)}

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, values: Any) -> Any:
        typed = Protocol._as_typed(values)  # type: ignore[operator]
        emptied = [str(name).lower() for name in values if values[name] is None] if isinstance(values, dict) else []
        return typed | {n: cls.model_fields[n].default for n in emptied if n in cls.model_fields} if emptied else typed


class StudySettings(Protocol):
    labels: dict[Literal["target", "comparator"], Text] = {}
    """What to call the arms in answers and reports."""
    match_check: dict[Text, CodeList] = {}
    """Named conditions whose predicted probability is correlated within pairs."""
    variants: dict[Text, Variant] = Field({}, max_length=50)
    """Named sensitivity analyses. Each replaces some of the settings above `labels`, and shares the other work."""
    risk_at_days: Annotated[list[Annotated[Days, Field(ge=1)]], ONE_OR_MORE, Field(max_length=20)] = []
    """The days after the index date by which to give each arm's risk, with death competing."""
    split_at_days: Annotated[list[Annotated[Days, Field(ge=1)]], ONE_OR_MORE, Field(max_length=20)] = []
    """Also give a hazard ratio for each period that ends on one of these days, and for the time after the last."""
    effects_by: Annotated[list[Text], ONE_OR_MORE, Field(max_length=20)] = []
    """Also estimate within the strata of `sex`, `age`, a name under `covariates`, or a name under `subgroups`."""
    self_controlled: bool = False
    """Also run a self-controlled case series of each arm's drugs."""
    scan: bool = False
    """Also estimate every diagnosis group as an outcome."""
    surveillance: SurveillancePlan | None = None
    """Also test for harm at each delivery of data, with one chance of a false signal for all the looks together."""
    unblind: bool = False
    """Show estimates that failed their diagnostics in the report and in what `run` prints."""

    @model_validator(mode="before")
    @classmethod
    def _with_usual_lag(cls, values: Any) -> Any:
        """Gives surveillance a claims lag. Without one, an arm whose claims come sooner would seem to be harmed."""
        typed = cls._as_typed(values)  # type: ignore[operator]
        is_watched = isinstance(typed, dict) and typed.get("surveillance") and not typed.get("data_through")
        return {"claims_lag_days": _WATCHED_LAG_DAYS} | typed if is_watched else typed

    def arm(self, side: str) -> form.Finder:
        """The events of `target` or `comparator`."""
        given = getattr(self, side)
        events = events_of(
            Definition.model_construct(codes=given) if isinstance(given, list) else given, side, "exposure"
        )
        if form.looks_ahead(events):
            raise ValueError(f"{side}: it depends on what happens after the index date, which would bias the estimate")
        if form.Death() in form.sources(events):
            raise ValueError(f"{side}: death is no treatment")
        return events

    def criteria(self, group: str) -> dict[str, form.Condition]:
        """One of `CRITERIA`, compiled."""
        return {name: condition_of(each, f"{group}.{name}") for name, each in getattr(self, group).items()}

    def events(self, group: str) -> dict[str, form.Finder]:
        """One of `EVENTS`, compiled."""
        role = "any" if group == "censor" else "outcome"
        return {name: events_of(each, f"{group}.{name}", role) for name, each in getattr(self, group).items()}

    def earlier_events(self) -> dict[str, form.Condition]:
        """Covariates for how often a person has had each recurrent outcome, which predicts it better than all else."""
        covariates: dict[str, form.Condition] = {}
        last = form.Bound("start", False, "start", -self.index_day_at_risk)
        for name in (name for name in self.outcomes if name in self.recurrent):
            claims = form.Ended(events_of(self.outcomes[name], f"outcomes.{name}", "outcome"), (form.After("start"),))
            for (unit, days), counts in _EARLIER_EVENTS.items():
                counted = form.Merged(claims, self.recurrent[name] if unit == "events" else 0)
                bounds = (last, form.Bound("start", True, "start", -days)) if days else (last,)
                for count in counts:
                    label = f"{name}: {count} or more {unit}" + f" in {days} days" * bool(days)
                    covariates[label] = form.Count(counted, bounds, form.Range(count))
        return covariates

    def forms(self, settings: Sequence[str] = ("target", "comparator", *CRITERIA, *EVENTS)) -> dict[str, Any]:
        """The definitions under some settings, by default all, compiled and by their place."""
        compiled: dict[str, form.Finder | form.Condition] = {}
        for group in settings:
            if group in (*CRITERIA, *EVENTS):
                named = self.criteria(group) if group in CRITERIA else self.events(group)
                compiled |= {f"{group}.{name}": each for name, each in named.items()}
            else:
                compiled[group] = self.arm(group)
        for place, each in compiled.items():
            if form.uses_whole_eras(each):
                raise ValueError(f"{place}: the end, length and size of an OMOP era depend on later claims")
            if place.startswith("censor.") and form.looks_ahead(each):
                raise ValueError(f"{place}: it depends on later days, and so would censor people for their future")
        return compiled

    def variant(self, name: str | None = None) -> Self:
        """The settings of one of `variants`, or of none of them: a primary analysis and nothing else."""
        changes = (
            {} if name is None else {n: getattr(self.variants[name], n) for n in self.variants[name].model_fields_set}
        )
        return self.model_construct(**{n: getattr(self, n) for n in Protocol.model_fields} | changes)

    def every_form(self) -> tuple:
        """The compiled definitions of the study and of its variants."""
        return tuple(each for name in (None, *self.variants) for each in self.variant(name).forms().values())

    def drugs(self, side: str) -> list[str]:
        """The entries of the code lists of `target` or `comparator`; for an imported arm, what it is called."""
        return [entry for each in form.entry_lists(self.arm(side)) for entry in each.entries] or [f"the {side}"]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if problems := conflicts(self):
            raise ValueError("; ".join(problems))
        return self
