"""The built-in layouts. Each is a set of mappings, which the user's own may replace."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.marketscan import marketscan
from rxcohort.claims.intake.layouts.meds import meds
from rxcohort.claims.intake.layouts.omop import omop
from rxcohort.claims.intake.layouts.pcornet import pcornet
from rxcohort.claims.intake.layouts.sentinel import sentinel
from rxcohort.claims.intake.layouts.synpuf import synpuf
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable
from rxcohort.claims.intake.references import red_book
from rxcohort.errors import UserError
from rxcohort.session import LazySession
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping, SourceSettings


def tables(settings: SourceSettings, finder: TableFinder) -> Layout:
    mapped = [MappedTable("persons", PersonMapping()), MappedTable("events", EventMapping(end_date="end_date?"))]
    return Layout([*mapped, *([MappedTable("coverage", CoverageMapping())] if finder.has("coverage") else [])])


def layout_of(settings: SourceSettings, finder: TableFinder, spark: LazySession) -> Layout:
    if not finder.names():
        raise UserError(f"source.path: {settings.path} is no folder or schema with tables in it.")
    built_in: dict[str, Callable[[SourceSettings, TableFinder], Layout]] = {
        "tables": tables,
        "omop": partial(omop, spark=spark),
        "marketscan": marketscan,
        "synpuf": synpuf,
        "meds": meds,
        "sentinel": sentinel,
        "pcornet": partial(pcornet, spark=spark),
    }
    layout = built_in[settings.layout](settings, finder)
    roles = {
        "persons": (PersonMapping, settings.persons),
        "coverage": (CoverageMapping, [] if settings.derive_coverage else settings.coverage),
        "events": (EventMapping, settings.events),
    }
    mapped: list[tuple[str, MappedTable]] = []
    for role, (sort, own) in roles.items():
        if own is None:
            mapped += [(role, table) for table in layout.tables if isinstance(table.mapping, sort)]
        else:
            labels = (", ".join(name.split("/")[-1] for name in each.table) for each in own)
            mapped += [
                (role, MappedTable(label, each, is_users_own=True)) for label, each in zip(labels, own, strict=True)
            ]
    if not settings.derive_coverage and "coverage" not in dict(mapped):
        finder.find([name for _, table in mapped for name in table.mapping.table])
        raise UserError(
            f"{settings.path} has no coverage table, so new users cannot be told from new members. Add one, or set "
            "source.derive_coverage to true to take each person as covered from their first event to their last."
        )
    # One table may serve several roles, and each has its own counts.
    uses = Counter(label for label, _ in {(table.label, role) for role, table in mapped})
    return replace(
        layout,
        tables=[
            replace(table, label=f"{table.label} ({role})") if uses[table.label] > 1 else table
            for role, table in mapped
        ],
        names=[*layout.names, *([red_book(settings.redbook)] if settings.redbook else []), *(settings.names or ())],
    )
