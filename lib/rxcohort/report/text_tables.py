"""The page's tables, with every cell as the text that a manuscript would print."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from rxcohort.report import methods, words
from rxcohort.report.shown import PEOPLE, SHOWN_ARMS
from rxcohort.report.shown.findings import Findings
from rxcohort.report.shown.study import Study
from rxcohort.report.shown.subgroups import Subgroups
from rxcohort.report.words import HIDDEN, VERDICTS, in_units, interval, number
from rxcohort.stats.balance import TOLERATED_SMD

_RATIOS = ["Hazard ratio (95% CI)", "Calibrated"]
_LEADING_GROUPS, _MOST_SIGNALS, _SUBSET_ROWS = 10, 50, 3


class Row(NamedTuple):
    cells: Sequence[str]
    """A row of one cell is a heading."""
    is_primary: bool = False


@dataclass
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    prose: Collection[int] = (0,)
    """The columns that hold words, and so may wrap."""

    def __post_init__(self) -> None:
        """A column that is empty throughout is left out, and † is explained where it stands."""
        full = [row.cells for row in self.rows if len(row.cells) > 1]
        kept = [n for n in range(len(self.header)) if any(cells[n] for cells in full)]
        self.prose = [place for place, n in enumerate(kept) if n in self.prose]
        self.header = [self.header[n] for n in kept]
        self.rows = [r._replace(cells=[r.cells[n] for n in kept]) if len(r.cells) > 1 else r for r in self.rows]
        if any(HIDDEN in cell for cells in full for cell in cells):
            self.note += f" {HIDDEN} Hidden, since it would tell a small count."


def table_one(study: Study) -> TextTable:
    table, people, (target, comparator) = study.cohort.table_one, study.cohort.described_people, study.drugs.values()
    has_unmatched = table["unmatched_target_unit"].notna().any()
    after = "matched" if study.is_matched else "weighted"
    header = [
        "",
        target,
        comparator,
        "SMD",
        f"{target}, {after}",
        f"{comparator}, {after}",
        "SMD",
        f"{target}, unmatched",
    ]

    def cells(first: str, of_column: Callable[[str], str], of_time: Callable[[str], str]) -> Row:
        halves = [
            [*(of_column(f"{time}_{side}") for side in SHOWN_ARMS), of_time(time)] for time in ("before", "after")
        ]
        return Row([first, *halves[0], *halves[1], of_column("unmatched_target") if has_unmatched else ""])

    def of_covariate(row: Any) -> Row:
        return cells(
            words.covariate(row) + ", mean" * (row.kind == "mean"),
            lambda name: in_units(getattr(row, name), getattr(row, f"{name}_unit"), row.kind != "mean"),
            lambda time: words.smd(getattr(row, f"{time}_smd"), getattr(row, f"{time}_smd_unit")),
        )

    has_lag = bool(study.settings.lag_days and study.cohort.described_outcome)
    rows = [
        cells("People" + " left after the lag" * has_lag, lambda name: study.small.text(people[name]), lambda _: "")
    ]
    if not study.small.is_exact and len(shares := table[table["kind"] != "mean"]):
        units = shares.iloc[0].filter(like="_unit").rename(lambda name: name.removesuffix("_unit"))
        rows.append(
            cells("Shares are to the nearest", lambda name: in_units(units[name], units[name], True), lambda _: "")
        )
    sections = {"mean": "", "share": "", "condition": "Usual conditions"}
    history = "The commonest codes of the history" if study.is_of_format_2 else "The other history that differs most"
    for section, own in table.groupby(table["kind"].map(lambda kind: sections.get(kind, history)), sort=False):
        rows += [Row([section])] * bool(section) + [*map(of_covariate, own.itertuples())]
    who = "the cohort" + ", before anybody is left out for an earlier outcome" * bool(study.settings.outcomes)
    if study.cohort.described_outcome:
        who = study.cohort.whom_balance_describes(study.cohort.described_outcome)
        who += ", but counts only those left after it, who are analysed" * has_lag
    note = (
        f"It describes {who}. Shares and means after adjustment use its weights; counts of people do not. SMD is the "
        f"standardised mean difference. {study.small.note}"
        + " A mean is rounded no finer than a share, and an SMD with ≈ is coarse." * (not study.small.is_exact)
        + " * Excluded from the scores by the settings." * bool(table["excluded"].any())
    )
    return TextTable("Table 1. Characteristics at the index date", header, rows, note)


def subset_balance(study: Study) -> TextTable:
    rows, cohort = [], study.cohort
    for _, own in cohort.subset_balance.groupby(["outcome", "by", "stratum"]) if len(cohort.subset_balance) else ():
        first = next(own.itertuples())
        rows.append(
            Row([words.stratum(first) if first.by else f"Among {cohort.whom_balance_describes(first.outcome)}"])
        )
        for row in own.loc[own["smd"].abs().nlargest(_SUBSET_ROWS).index].itertuples():
            means = (in_units(getattr(row, s), getattr(row, f"{s}_unit"), row.kind != "mean") for s in SHOWN_ARMS)
            rows.append(Row([words.covariate(row), *means, words.smd(row.smd, row.smd_unit)]))
    note = (
        f"The {_SUBSET_ROWS} rows of Table 1 that differ most after adjustment in each; {TOLERATED_SMD:g} is the usual "
        "limit, which a small stratum can exceed by chance. Its verdict judges every covariate."
    )
    return TextTable("Balance within strata and for other outcomes", ["", *study.drugs.values(), "SMD"], rows, note)


def diagnostics(study: Study, outcome: str) -> TextTable:
    rows = []
    for check in study.primary_diagnostics(outcome).itertuples():
        value = words.percent(check.value, 0) if check.diagnostic == "equipoise" else words.exactly(check.value)
        value = words.smd_range(check.value, check.smd_unit) if check.diagnostic == "balance" else value
        meaning = methods.diagnostic_meaning(study, check.diagnostic)
        meaning += f' The largest is that of "{check.detail}".' * bool(check.detail)
        name = words.DIAGNOSTICS[check.diagnostic]
        rows.append(Row([name, VERDICTS[check.verdict], value * bool(pd.notna(check.value)), meaning]))
    return TextTable(f"Diagnostics: {outcome}", ["", "Verdict", "Value", "Meaning"], rows, prose=(0, 3))


def events(study: Study, outcome: str) -> TextTable:
    """The events, rates and follow-up of the primary analysis, and why follow-up ended."""
    (estimate,), text = study.rows_of("primary", outcome).itertuples(), study.small.text
    arms = [*study.rows_of("follow_up", outcome).itertuples()]

    def row(name: str, of_arm: Callable[[str], str]) -> Row:
        return Row([name, *map(of_arm, SHOWN_ARMS)])

    rows = [row("People", lambda side: text(getattr(estimate, f"{side}_people")))]
    rows.append(row("Events", lambda side: _events(study, estimate, side)))
    note = study.small.note + " One person can have several events." * (outcome in study.settings.recurrent)
    if arms:
        days = (f"{number(arm.median_days)} ({number(arm.q1_days)} to {number(arm.q3_days)})" for arm in arms)
        rows += [
            row("Person-years", lambda side: text(getattr(estimate, f"{side}_years"))),
            row("Rate per 1,000 person-years (95% CI)", lambda side: words.of_arm(estimate, f"{side}_rate")),
            Row(["Median last day at risk (quartiles)", *days]),
            Row(["Follow-up ended by"]),
        ]
        for reason in methods.possible_ends(study.settings, outcome):
            rows.append(Row([words.END_REASONS[reason], *(text(getattr(arm, f"ended_by_{reason}")) for arm in arms)]))
        units = estimate.target_rate_unit, estimate.comparator_rate_unit
        limits = estimate.rate_difference, estimate.rate_difference_low, estimate.rate_difference_high
        note = (
            f"The rate difference is {words.with_limits(*limits)}, not calibrated. Rates use the weights of the "
            f"analysis; the other rows do not. {note}{_rounding(study, 'rates', units)}"
        )
    if pd.notna(estimate.e_value):
        nearer = f", and that of its limit nearer to 1 is {estimate.e_value_ci:.2f}" * bool(
            pd.notna(estimate.e_value_ci)
        )
        note += f" The E-value of the uncalibrated ratio is {estimate.e_value:.2f}{nearer}."
    return TextTable(f"Events and follow-up: {outcome}", ["", *study.drugs.values()], rows, note)


def by_method(study: Study, outcome: str) -> TextTable:
    rows, checks = [], study.rows_of("diagnostics", outcome).query("verdict == 'fail'")
    for follow_up, own in study.rows_of("estimates", outcome).groupby("follow_up", sort=False):
        rows.append(Row([words.FOLLOW_UPS[follow_up]]))
        for row in own.itertuples():
            failed = checks["diagnostic"][(checks["method"] == row.method) & (checks["follow_up"] == follow_up)]
            why = ", ".join(failed.map(words.DIAGNOSTICS)).lower()
            rows.append(Row([words.METHODS[row.method], *_estimate(study, row), why], row.is_primary))
    note = f"{_by_arm(study)} The crude estimate is expected to fail. Weights keep its people, so their "
    note += "events are then withheld too, unless they are the primary method."
    return TextTable(f"Estimates by method: {outcome}", ["", *_ESTIMATE, "What fails"], rows, note, (0, 6))


def risks(study: Study, outcome: str) -> TextTable:
    rows, units = [], 1000 * study.small.unit(study.rows_of("primary", outcome)[PEOPLE].iloc[0])
    for row in study.rows_of("risks", outcome).itertuples():
        cells = [words.of_arm(row, f"{side}_risk", 1000) for side in SHOWN_ARMS]
        cells.append(words.with_limits(1000 * row.difference, 1000 * row.ci_low, 1000 * row.ci_high))
        needed = row.number_needed_to_harm
        verb = "" if pd.isna(needed) else f"{words.exactly(abs(needed))} to {'harm' if needed > 0 else 'treat'}"
        rows.append(Row([number(row.days), *([HIDDEN] * 3 if row.few else cells), verb]))
    note = (
        "In the primary analysis, with death competing, and not calibrated. The number needed is given where the "
        f"interval of the difference excludes 0.{_rounding(study, 'risks', units)}"
    )
    header = ["By day", *study.drugs.values(), "Difference", "Number needed"]
    return TextTable(f"Risks per 1,000 people (95% CI): {outcome}", header, rows, note)


def strata_and_variants(study: Study, outcome: str) -> TextTable:
    strata, periods, variants = (study.rows_of(f"{n}_estimates", outcome) for n in ("stratum", "period", "variant"))
    rows = [Row(["Strata"])] * bool(len(strata))
    for row, is_repeat in zip(strata.itertuples(), strata.duplicated("by") if len(strata) else (), strict=True):
        test = "" if is_repeat or pd.isna(row.interaction_p) else words.exactly(row.interaction_p)
        rows.append(Row([words.stratum(row), *_estimate(study, row), test]))
    for heading, own, label in ("Periods", periods, words.period), ("Variants", variants, lambda row: row.variant):
        rows += [Row([heading])] * bool(len(own)) + [
            Row([label(r), *_estimate(study, r), ""]) for r in own.itertuples()
        ]
    note = (
        _by_arm(study)
        + " The test of interaction is left out if one of its strata is withheld or has few events." * bool(len(strata))
        + " A later period is about those who have come through the earlier ones." * bool(len(periods))
        + " The methods say what each variant changes." * bool(len(variants))
    )
    return TextTable(f"Strata, periods and variants: {outcome}", ["", *_ESTIMATE, "Interaction p"], rows, note)


def self_controlled(study: Study, outcome: str) -> TextTable:
    rows = [
        Row([name, *_ratios(row, "rate_ratio"), VERDICTS[row.verdict], words.case_series_reasons(row.reason)])
        for row in study.rows_of("self_controlled", outcome).itertuples()
        for name in [study.drugs.get(row.arm, "The first over the second")]
    ]
    note = "The rate of first events on a drug over the rate off it, within its users."
    header = ["", "Rate ratio (95% CI)", "Calibrated", "Verdict", "Why"]
    return TextTable(f"Self-controlled case series: {outcome}", header, rows, note, (0, 4))


def surveillance(study: Study, outcome: str) -> TextTable:
    looks, rows = study.rows_of("surveillance", outcome), []
    for row in looks.itertuples():
        critical = "none" if pd.isna(row.critical_value) else number(row.critical_value, 2)
        test = ["withheld", ""] if row.withheld else [HIDDEN] * 2 if row.few else [number(row.llr, 2), critical]
        cells = [str(row.look), str(row.data_through), study.small.text(row.events), *test, VERDICTS[row.verdict]]
        rows.append(Row([*cells, words.STATUSES[row.status]], row.status == "signal"))
    header = ["Look", "Data through", "Events", "Log-likelihood ratio", "Critical value", "Verdict", "Result"]
    note = (
        "Events are those of both arms so far. The test keeps the matches of earlier looks, so its events differ from "
        f"the estimate's. A look whose diagnostics fail tests nothing. {study.small.note}"
    )
    return TextTable(f"Sequential test: {outcome}", header, rows, note)


def looks(study: Study, outcome: str) -> TextTable:
    rows = [
        Row([str(row.look), str(row.data_through), *_estimate(study, row)])
        for row in study.rows_of("looks", outcome).itertuples()
    ]
    note = f"{_by_arm(study)} The more looks, the likelier that an interval excludes 1 by chance."
    return TextTable(f"The estimate at each look: {outcome}", ["Look", "Data through", *_ESTIMATE], rows, note)


def scan(study: Study) -> TextTable:
    groups = study.scan.reset_index(drop=True)
    leading = groups[(groups.index < _LEADING_GROUPS) | groups["signal"]].head(_MOST_SIGNALS)
    rows = [
        Row([str(row.rank), row.outcome, *_ratios(row), words.exactly(row.q), *map(_yes, flags), VERDICTS[row.verdict]])
        for row in leading.itertuples()
        for flags in [(row.signal, row.likely_reason)]
    ]
    header = ["Rank", "Group", *_RATIOS, "q", "Signal", "Likely a reason", "Verdict"]
    note = "Raised hazards rank first. These are the first groups that are not withheld, and then any other signals."
    return TextTable("Leading diagnosis groups", header, rows, note, (1,))


def code_lists(study: Study) -> TextTable:
    rows = [
        Row([row.list, words.shorten(row.entries, 200), number(row.codes_matched), row.commonest, absent])
        for row in study.code_lists.itertuples()
        if not row.list.startswith("negative_controls.")
        for absent in [f"{row.entries_absent:,}: {words.shorten(row.absent, 200)}" if row.entries_absent else "none"]
    ]
    header = ["List", "Entries", "Codes found", "The commonest", "Entries not in these data"]
    return TextTable("Code lists", header, rows, prose=(0, 1, 3, 4))


def matched_codes(study: Study, most: int) -> TextTable:
    """The codes that each list matched, up to `most` of them."""
    rows = []
    for name, own in study.matched_codes.groupby("list", sort=False):
        rows.append(Row([name + f": the first {most:,} of {len(own):,}" * (len(own) > most)]))
        rows += [Row([r.entry, r.system, r.code, r.name, study.small.text(r.people)]) for r in own[:most].itertuples()]
    note = f"People are those in the whole source. An entry that starts with ! takes its codes out. {study.small.note}"
    return TextTable("Matched codes", ["Entry", "System", "Code", "Name", "People"], rows, note, range(4))


def quality(findings: Findings) -> TextTable:
    rows = []
    for source, own in findings.quality.groupby("source"):
        rows += [Row([source]), *(Row([row.check, findings.small.text(row.rows)]) for row in own.itertuples())]
    note = (
        "The rows read are those kept plus those rejected. Other lines remark on rows that were kept, and count people "
        f"or events where they say so. {findings.small.note}"
    )
    return TextTable("Rows of each source table", ["", "Rows"], rows, note)


def evaluation(findings: Findings) -> TextTable:
    scores = findings.codes.evaluation
    rows = [
        Row([words.SCORES.get(row.score, row.score), number(row.roc_auc, 3), number(row.average_precision, 3)])
        for row in scores.itertuples()
    ]
    header = ["Score of a drug and a diagnosis", "ROC AUC", "Average precision"]
    return TextTable("Scores against the reference list", header, rows, " ".join(scores["note"].dropna().unique()))


def comparators(findings: Findings, drug: str) -> TextTable:
    candidates = findings.codes.comparators.query("drug_name == @drug")
    studies = [study for study in findings.studies.values() if study.arm_codes("target") & set(candidates["drug"])]
    rows = []
    for row in candidates.itertuples():
        auc = number(row.propensity_auc, 2) * bool(pd.notna(row.propensity_auc))
        cells = [row.comparator_name, number(row.similarity, 2), findings.small.text(row.new_users_about), auc]
        rows.append(Row(cells, any(row.comparator in study.arm_codes("comparator") for study in studies)))
    rows += [Row(["As studied, by the study's own propensity score"])] * bool(studies)
    rows += [
        Row([f"{s.drugs['comparator']} (study {s.name})", "", "", number(s.cohort.propensity_auc, 2)], True)
        for s in studies
    ]
    note = "A candidate's AUC is held out, and a study's is not, so a study's runs somewhat higher." * bool(studies)
    return TextTable(f"Candidates for {drug}", ["", "Similarity", "New users", "AUC"], rows, note)


def clusters(findings: Findings, analysis: Subgroups) -> TextTable:
    rows = [
        Row([str(row.cluster), row.label, findings.small.text(row.people), number(row.stability, 2) * has_stability])
        for row in analysis.clusters.itertuples()
        for has_stability in [bool(pd.notna(row.stability))]
    ]
    note = "Stability is a cluster's mean Jaccard index with its best match in a resample. Above 0.75 is stable. "
    return TextTable("Clusters", ["Cluster", "Who", "People", "Stability"], rows, note + findings.small.note, (1,))


def cluster_checks(analysis: Subgroups) -> TextTable:
    rows = []
    for (check, kind), own in analysis.checks.groupby(["check", "kind"]):
        rows.append(Row([f"{check}, {'per 1,000 person-years' if kind == 'rate' else 'mean'}"]))
        for row in own.itertuples():
            gap = HIDDEN if pd.isna(row.unit) else f"<{words.rate(row.unit)}"
            value = gap if pd.isna(row.estimate) else words.with_limits(row.estimate, row.ci_low, row.ci_high)
            rows.append(Row([f"Cluster {row.cluster}", value]))
    return TextTable("Checks on what was not clustered", ["", "Estimate (95% CI)"], rows)


_ESTIMATE = ["People", "Events", *_RATIOS, "Verdict"]


def _estimate(study: Study, row: Any) -> list[str]:
    """The cells under `_ESTIMATE`."""
    people = " / ".join(study.small.text(getattr(row, f"{side}_people")) for side in SHOWN_ARMS)
    people = "withheld" if row.withheld and hasattr(row, "first_day") else people
    counts = [_events(study, row, side) for side in SHOWN_ARMS]
    events = counts[0] if counts[0] in ("withheld", HIDDEN) else " / ".join(counts)
    return [people, events, *_ratios(row), VERDICTS[row.verdict]]


def _ratios(row: Any, name: str = "hazard_ratio") -> list[str]:
    return [interval(row, "", name), interval(row, "calibrated_", name)]


def _events(study: Study, row: Any, side: str) -> str:
    if getattr(row, "events_withheld", row.withheld):
        return "withheld"
    return HIDDEN if row.few else study.small.text(getattr(row, f"{side}_events"))


def _by_arm(study: Study) -> str:
    return f"People and events are those of {' and then '.join(study.drugs.values())}, unweighted. {study.small.note}"


def _rounding(study: Study, what: str, units: Iterable[float]) -> str:
    steps = " and ".join(dict.fromkeys(map(words.rate, units)))
    return f" The arms' {what} are rounded to the nearest {steps}, and their limits outwards." * (
        not study.small.is_exact
    )


def _yes(flag: Any) -> str:
    return "" if pd.isna(flag) else "yes" if flag else "no"
