"""Says what the source has lost or left vague, in sentences for every study's answer. Needs no JVM."""

from collections.abc import Sequence

import pandas as pd

from rxcohort.claims.intake.quality import DOUBTS, REJECTED, UNMAPPED, UNUSED_ENTRY, is_loss
from rxcohort.claims.intake.span import Span
from rxcohort.days import date_of
from rxcohort.shares import share_of

#: A table is checked if it has this many codes of one kind. It is short if it lacks this many days at one end.
_LEAST_RECORDS, _SHORT_BY_DAYS = 50, 180


def short_tables(census: pd.DataFrame, labels: Sequence[str], span: Span) -> list[str]:
    """A sentence for each table whose codes of one kind begin much later, or end much earlier, than the claims do.

    Coverage is not cut to them, since another table may carry on where one stops.
    """
    events = census[census["reason"].isna() & census["kind"].notna()]
    ends = events.groupby(["source", "kind"]).agg(records=("records", "sum"))
    for name, sign in {"first_day": 1, "last_day": -1}.items():
        # A rare code that alone reaches further has a mistyped date.
        ordered = events.sort_values(name, ascending=sign > 0)
        records = ordered.groupby(["source", "kind"])["records"]
        is_past_strays = records.cumsum() > 0.01 * records.transform("sum")
        ends[name] = ordered[is_past_strays].groupby(["source", "kind"])[name].first()
    ends = ends[ends["records"] >= _LEAST_RECORDS]
    first = ends["first_day"].min() if span.first_day is None else span.first_day
    last = ends["last_day"].max() if span.last_day is None else span.last_day
    cautions = []
    for (source, kind), records, begins, stops in ends.itertuples():
        # With few codes, a long wait for the first is chance.
        slack = max(_SHORT_BY_DAYS, 20 * (stops - begins) / records)
        limits = [f"before {date_of(int(begins)):%Y-%m}"] * bool(begins - first > slack)
        limits += [f"after {date_of(int(stops)):%Y-%m}"] * bool(last - stops > slack)
        if limits:
            cautions.append(
                f"{labels[source]} has no {kind} codes {' or '.join(limits)}, though there are other claims then."
            )
    return cautions


def source_cautions(quality: pd.DataFrame) -> list[str]:
    """Sentences about the losses in the `quality` table. They give shares, since a count could be small."""
    cautions = []
    for source, rows in quality.groupby("source"):
        counts = rows.set_index("check")["rows"]
        reasons = counts[counts.index.str.startswith(REJECTED)].rename(lambda check: check.removeprefix(REJECTED))
        if len(lost := reasons[[is_loss(reason) for reason in reasons.index]].sort_values(ascending=False)):
            share = share_of(lost.sum(), counts["read"]).capitalize()
            cautions.append(f"{share} of the rows of {source} were left out: {'; '.join(lost.index[:3])}.")
        for check, count in counts[counts.index.isin(DOUBTS)].items():
            cautions.append(f"In {source}, {share_of(count, counts['read'])} of the rows have a {check}.")
        if unused := [check.removeprefix(UNUSED_ENTRY) for check in counts.index if check.startswith(UNUSED_ENTRY)]:
            cautions.append(f"No row of {source} falls under these entries of a map: {'; '.join(unused)}.")
    if quality["check"].str.startswith(UNMAPPED).any():
        cautions.append("Some fills have a code without a drug's name, and only that code can find them.")
    return cautions
