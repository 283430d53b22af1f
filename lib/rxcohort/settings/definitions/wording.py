"""Puts a definition into words, for the methods of a report."""

from collections.abc import Iterator

from rxcohort.settings.definitions.language import LIMITED, MOST_DAYS, Dates, Definition, Limits

_SHOWN_ENTRIES = 3
_MEASURES = dict(zip(LIMITED, ["value", "quantity", "days' supply", "strength in mg", "daily dose in mg"], strict=True))


def in_words(definition: Definition, name: str = "") -> str:
    """A phrase that stands for the definition. Its own `codes` are called `name`, if one is given."""
    return " ".join(filter(None, [_subject(definition, name), *_narrowing(definition)]))


def _subject(definition: Definition, name: str) -> str:
    if entries := definition.codes:
        return name or ", ".join(entries[:_SHOWN_ENTRIES]) + " or others" * (len(entries) > _SHOWN_ENTRIES)
    if definition.not_:
        return f"the absence of {in_words(definition.not_, name)}"
    if definition.definition:
        return (
            f"({in_words(inner, name)})" if len((inner := definition.definition).given) > 1 else in_words(inner, name)
        )
    if parts := definition.any or definition.all:
        return _grouped(parts, "; or " if definition.any else "; and ")
    if definition.atlas or definition.table:
        return "entry into an ATLAS cohort" if definition.atlas else "a date from a supplied table"
    return "death" if definition.death else "being"


def _narrowing(definition: Definition) -> Iterator[str]:
    if definition.setting:
        yield f"in {' or '.join(definition.setting)} care"
    yield "as the principal code" * definition.principal
    for setting, measure in _MEASURES.items():
        if limits := getattr(definition, setting):
            yield f"with a {measure} of {_between(limits)}"
    yield f"in {' or '.join(definition.unit)}" * bool(definition.unit)
    yield f"with the result {' or '.join(definition.result)}" * bool(definition.result)
    yield f"on {definition.min_count} or more days" * (definition.min_count > 1)
    if definition.days_apart:
        least, most = definition.days_apart
        yield f"(at least {least:,} days apart)" if most == MOST_DAYS else f"({least:,} to {most:,} days apart)"
    yield "for the first time" * definition.first
    if definition.age:
        yield f"at an age of {_between(definition.age)}"
    if definition.sex:
        yield "female" if definition.sex == "F" else "male"
    if definition.dates:
        yield f"on a date of {_between(definition.dates)}"
    for word, parts in {"with": definition.with_, "without": definition.without}.items():
        if parts:
            yield f"{word} {_grouped(parts, '; and ' if word == 'with' else '; or ')}"
    yield f"lasting {definition.lasts_days} days" * bool(definition.lasts_days)
    yield f"joined across gaps of {definition.gap_days} days" * (definition.gap_days is not None)
    yield "begun or ongoing" * definition.ongoing
    yield f"within {definition.within_days} days" * (definition.within_days is not None)
    if definition.window:
        yield "from day {} to day {}".format(*definition.window)


def _grouped(parts: list[Definition], joint: str) -> str:
    return f"({joint.join(map(in_words, parts))})"


def _between(limits: Limits | Dates) -> str:
    low, high = (f"{limit:g}" if isinstance(limit, float) else limit for limit in (limits.min, limits.max))
    return f"at most {high}" if low is None else f"at least {low}" if high is None else f"{low} to {high}"
