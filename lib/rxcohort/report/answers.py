"""A study's answer in plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from rxcohort.report import words
from rxcohort.report.shown import SHOWN_ARMS
from rxcohort.report.shown.findings import Findings
from rxcohort.report.shown.study import Study
from rxcohort.report.templating import render
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.diagnostics import UNVETTED, unvetted

_VERDICTS = {
    "pass": "Credible: all diagnostics pass",
    "not_evaluated": "Not yet credible: no diagnostic fails, but not all pass",
    "fail": "Not credible: diagnostics fail",
}
_ADVICE = {
    ("balance", "fail"): (
        "Balance fails: the arms still differ{worst}. Add what differs under `covariates` or `exact`, or choose a "
        "closer comparator."
    ),
    ("equipoise", "fail"): (
        "Equipoise fails: the two drugs go to different people. Try another comparator, or `require` the indication "
        "that they share."
    ),
    # Only a study of format 2 has this verdict.
    ("minimum_detectable_ratio", "fail"): (
        "The minimum detectable ratio fails: there are too few events. Try longer follow-up or a wider outcome."
    ),
    ("systematic_error", "fail"): (
        "Systematic error fails: the negative controls show bias that adjustment did not remove. Try a closer "
        "comparator, or `require` the indication that the drugs share."
    ),
    ("rare_codes", "fail"): (
        "Rare codes fail: taken together, they differ between the arms and foretell the outcome. Name the disease that "
        "they stand for under `covariates`."
    ),
}
_DOUBTS = {
    "balance": "the cohort is too small to show that the arms are alike",
    "equipoise": "equipoise is unknown",
    "minimum_detectable_ratio": "there are too few events",
    "systematic_error": "the negative controls show some bias or cannot rule out a large one",
}
_EITHER_DRUG = "people who could have been given either drug, and most about those for whom the choice was even"
_POPULATIONS = {"overlap": _EITHER_DRUG, "att": "new users of {target}"}
_POPULATIONS |= dict.fromkeys(["ate", "stratified"], "the new users of both drugs together")
_DIRECTIONS = {"above 1": "higher", "below 1": "lower"}
_AGREEMENTS = {
    "agree": (
        "The self-controlled case series agrees with the cohort's as-treated estimate. "
        "A bias that the two designs share would not show."
    ),
    "disagree": (
        "The self-controlled case series disagrees with the cohort's as-treated estimate. At least one of them is "
        "biased, or the effect differs between the people whom they study."
    ),
    "not_comparable": (
        "The self-controlled case series can neither confirm nor contradict the cohort's as-treated estimate: one of "
        "them does not pass its diagnostics, they are too imprecise, or the cohort has a lag or recurrent events."
    ),
}
_ALPHA, _NAMED_CANDIDATES = 0.05, 8


class Finding(NamedTuple):
    """The answer about one outcome."""

    outcome: str
    question: str
    verdict: str
    """`pass`, `fail`, `not_evaluated`, or empty if there is no estimate to judge."""
    headline: str
    """Whether to believe it."""
    claim: str
    """What may be concluded, or why nothing may."""
    sentences: Sequence[str] = ()
    notes: Sequence[str] = ()
    """What qualifies the estimate, and what to try if a diagnostic fails."""
    checks: Sequence[tuple[str, str]] = ()
    """The name and the verdict of each diagnostic."""


@dataclass(repr=False)
class Answer:
    study: str
    findings: list[Finding]
    warnings: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        parts = [[f.question, f"{f.headline}.", f.claim, " ".join(f.sentences), *f.notes] for f in self.findings]
        return "\n\n".join([*("\n".join(filter(None, part)) for part in parts), *self.warnings])

    @property
    def html(self) -> str:
        return render("notebook_answer.html", answer=self)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def answer_of(findings: Findings, name: str) -> Answer:
    if name in findings.settings.studies and name not in findings.studies:
        settings = findings.settings.studies[name]
        question = " against ".join(words.shorten(", ".join(settings.drugs(side)), 80) for side in SHOWN_ARMS)
        why = "It failed, or has not been run since its settings or data changed. Earlier results are not shown."
        return Answer(name, [Finding("", question, "", f"The study {name} has no current result", why)])
    study = findings.study(name)
    if study.primary.empty:
        question = f"Can new users of {study.drugs['target']} be compared with those of {study.drugs['comparator']}?"
        why = "The study builds and balances its cohort, but estimates no effect."
        return Answer(name, [Finding("", question, "", "No outcome is named", why)], _warnings(study))
    return Answer(name, [_finding(study, row) for row in study.primary.itertuples()], _warnings(study))


def _finding(study: Study, row: Any) -> Finding:
    target, comparator = study.drugs.values()
    question = f"Does the hazard of {row.outcome} differ between new users of {target} and of {comparator}?"
    checks, headline = study.primary_diagnostics(row.outcome), _VERDICTS[row.verdict]
    verdicts = [(words.DIAGNOSTICS[check.diagnostic], check.verdict) for check in checks.itertuples()]
    looks = study.rows_of("surveillance", row.outcome)
    advice = [
        _ADVICE[check.diagnostic, check.verdict].format(worst=f', most in "{check.detail}"' * bool(check.detail))
        for check in checks[checks["verdict"] == "fail"].itertuples()
    ]
    if row.withheld:
        why = "The estimate is withheld, so that the design can be mended without knowing the result."
        claim, *rest = [*_sequential_test(study, row, looks), why] if len(looks) else [why]
        return Finding(
            row.outcome, question, row.verdict, headline, claim, (), [" ".join(rest)] * bool(rest) + advice, verdicts
        )
    claim, *plan = _sequential_test(study, row, looks) if len(looks) else [_claim(study, row, checks)]
    sentences = [_estimate(study, row), *plan, _counts(study, row), _population(study, row)]
    notes = [*advice, *_risk_difference(study, row), *_qualifications(study, row)]
    return Finding(row.outcome, question, row.verdict, headline, claim, sentences, notes, verdicts)


def _claim(study: Study, row: Any, checks: pd.DataFrame) -> str:
    """What a study may conclude from its interval."""
    if row.verdict == "fail":
        return (
            "No direction is claimed. This estimate is shown only because the settings unblind it. Do not rely on it."
        )
    if _is_planned(study, row.outcome):
        return "No direction is claimed, since the sequential test has had no look yet."
    if pd.isna(row.hazard_ratio):
        return "No direction is claimed."
    if row.verdict == "pass" and row.calibrated_side in _DIRECTIONS and not _is_repeated(study):
        return f"This points to a {_DIRECTIONS[row.calibrated_side]} hazard with {study.drugs['target']}."
    prefix = words.preferred(row)
    doubts = dict(_DOUBTS)
    if not prefix:
        doubts["systematic_error"] = "the bias that is left has not been measured"
    elif unvetted(study.settings.negative_controls):
        doubts["systematic_error"] = "the negative controls have not been vetted"
    reasons = ["the interval includes 1"] * (getattr(row, f"{prefix}side") == "includes 1")
    reasons += ["the data have been looked at repeatedly without a sequential test"] * _is_repeated(study)
    reasons += [doubts[name] for name in checks["diagnostic"][checks["verdict"] == "not_evaluated"]]
    return f"No direction is claimed, since {words.listed(reasons or [doubts['systematic_error']])}."


def _is_repeated(study: Study) -> bool:
    return bool(len(study.looks))


def _is_planned(study: Study, outcome: str) -> bool:
    plan = study.settings.surveillance
    return plan is not None and outcome in plan.planned_events([outcome])


def _sequential_test(study: Study, row: Any, looks: pd.DataFrame) -> Iterator[str]:
    """What the last look of an outcome's series concludes, and then how far its plan has come."""
    *_, last = looks.itertuples()
    when, target = f"at look {last.look}, on data through {last.data_through}", study.drugs["target"]
    if last.status == "signal" and last.verdict == row.verdict == "pass" and last.calibrated:
        yield f"The sequential test signalled {when}. This points to a higher hazard with {target}."
    elif last.status == "signal":
        yield (
            f"The sequential test signalled a higher hazard with {target} {when}. That calls for a review, but is no "
            "finding: not all diagnostics pass, so bias may explain it."
        )
    elif last.status == "ended":
        yield f"The sequential test ended without a signal {when}. That does not rule out a small harm."
    else:
        idle = " That look tested nothing, since its diagnostics fail." * (last.verdict == "fail")
        yield f"The sequential test has not signalled {when}, and continues.{idle}"
    yield (
        f"At that look the test had {_about(study, last.effective_events)} of its {last.planned_events:,} planned "
        f"effective events. Its one-sided alpha is {last.alpha:g} for all the looks together."
    )
    if others := study.other_series(row.outcome):
        signalled = [name for name, has_signal in others.items() if has_signal]
        yield (
            f"This is series {last.series}; its alpha does not cover the series under other settings"
            + (f", of which {words.listed(signalled)} signalled." if signalled else ".")
        )


def _estimate(study: Study, row: Any) -> str:
    """The sentence that gives the answer's one hazard ratio."""
    if pd.isna(row.hazard_ratio):
        return "The hazard ratio is not estimable, as happens when an arm has no events."
    (target, comparator), prefix = study.drugs.values(), words.preferred(row)
    basis = "calibrated on the negative controls" if prefix else "not calibrated"
    basis += "; not corrected for repeated looks" * _is_repeated(study)
    value = getattr(row, f"{prefix}hazard_ratio")
    times = f"roughly {words.exactly(value)}" if row.few else words.ratio(value)
    return (
        f"With {target}, the hazard of {row.outcome} was {times} times that with {comparator} "
        f"({_limits(row, prefix)}; {basis})."
    )


def _population(study: Study, row: Any) -> str:
    target, share = study.drugs["target"], study.cohort.share_of_targets(row.outcome)
    matched = _EITHER_DRUG if study.is_balanced else "the new users of {target} for whom a match was found"
    who = (matched if study.is_matched else _POPULATIONS[row.method]).format(target=target)
    trimmed = ", but for those trimmed for an extreme score" * bool(study.settings.trim)
    amount = "all or nearly all" if share >= 0.995 else "under 1%" if share < 0.01 else f"about {share:.0%}"
    drawn = f" It draws on {amount} of the eligible new users of {target}." * bool(pd.notna(share))
    return f"The estimate is about {who}{trimmed}.{drawn}"


def _counts(study: Study, row: Any) -> str:
    if row.few:
        return (
            f"An arm has a count under {study.small.threshold}, so the events and limits that would tell it are hidden."
        )
    arms = [
        f"{_about(study, getattr(row, f'{side}_events'))} events among {_about(study, getattr(row, f'{side}_people'))} "
        f"people with {drug}"
        for side, drug in study.drugs.items()
    ]
    analysis = f"{words.METHODS[row.method]}, {words.FOLLOW_UPS[row.follow_up]}".lower()
    repeats = "; one person can have several events" * (row.outcome in study.settings.recurrent)
    return f"Before weighting there were {' and '.join(arms)} ({analysis}{repeats})."


def _about(study: Study, count: float) -> str:
    if pd.isna(count):
        return f"under {study.small.threshold}"
    return "about " * (not study.small.is_exact) + study.small.text(count)


def _risk_difference(study: Study, row: Any) -> Iterator[str]:
    """A sentence on the risk difference, by the last of `risk_at_days` for which it can be shown."""
    if (risks := study.rows_of("risks", row.outcome)).empty:
        return
    if (known := risks.dropna(subset=["difference", "ci_low"])).empty:
        yield "No risk difference is given: it is not estimable, or would tell a small count."
        return
    risk = known.iloc[-1]
    difference, low, high = (words.rate(1000 * risk[name]) for name in ("difference", "ci_low", "ci_high"))
    yield (
        f"By day {risk['days']:,} the risk difference was {difference} per 1,000 people, {study.drugs['target']} less "
        f"{study.drugs['comparator']} (95% CI {low} to {high}; not calibrated)."
    )


def _qualifications(study: Study, row: Any) -> Iterator[str]:
    if row.proportionality_p < _ALPHA:
        where = "See the ratios by period." if study.settings.split_at_days else "`split_at_days` gives it by period."
        yield (
            f"The hazards are not proportional (p = {row.proportionality_p:g}): the ratio changes during follow-up, "
            f"and the one given is an average. {where}"
        )
    if study.settings.self_controlled:
        yield _AGREEMENTS[study.agreement(row.outcome)]


def bias_analysis(row: Any) -> str:
    """A sentence on the bias analysis, for an outcome's section. It is kept out of the answer, which has one ratio."""
    if pd.isna(row.bias_adjusted_ratio):
        return ""
    return (
        "A bias analysis, which is not the answer: if what the claims miss confounds this outcome as it does the "
        "negative controls, in proportion to the bias that adjustment removed, the ratio would be "
        f"{words.ratio(row.bias_adjusted_ratio)} ({_limits(row, 'bias_adjusted_')})."
    )


def _limits(row: Any, prefix: str) -> str:
    if row.few:
        side = getattr(row, f"{prefix}side")
        return f"its 95% CI {side if side.startswith('includes') else f'lies {side}'}"
    return f"95% CI {words.ratio(getattr(row, f'{prefix}ci_low'))} to {words.ratio(getattr(row, f'{prefix}ci_high'))}"


def _lack_of_controls(study: Study) -> Iterator[str]:
    if not study.settings.outcomes or (estimable := study.estimable_controls) >= MIN_NEGATIVE_CONTROLS:
        return
    named = len(study.settings.negative_controls)
    has = (
        f"Of this study's {named} negative controls, {estimable} have enough events"
        if named
        else "This study has no negative controls"
    )
    candidates = "; ".join(study.control_candidates[:_NAMED_CANDIDATES])
    yield (
        f"{has}. It takes {MIN_NEGATIVE_CONTROLS} to measure the bias that adjustment leaves, so no estimate is "
        "calibrated and none can pass."
        + f" Candidates from these claims, which a clinician must vet first: {candidates}. The table "
        "control_candidates has the entry for each." * bool(candidates)
    )


def _warnings(study: Study) -> list[str]:
    warnings = [*_lack_of_controls(study)]
    if proposed := unvetted(study.settings.negative_controls):
        warnings.append(
            f"No estimate can pass while a negative control is unvetted, as {len(proposed)} here are: one that a drug "
            "affects would bend the calibration. Once a clinician has vetted them, take "
            f"`{UNVETTED.strip()}` out of their names."
        )
    if tied := study.cohort.tied_to_an_arm:
        warnings.append(
            "These begin at or just before the index date in one arm, and hardly ever in the other: "
            f"{'; '.join(tied[:5])}. They are adjusted for, which is right if they are reasons or companions of the "
            "treatment. One that follows from the choice of drug can bias the estimate, and belongs under "
            "`exclude_covariates`."
        )
    untested = [name for name in study.settings.outcomes if not _is_planned(study, name)]
    if untested and _is_repeated(study):
        warnings.append(
            f"This is a repeated look: look {max(study.looks['look'])} at this question. "
            "Each look is another chance of a false alarm, so no direction is claimed for "
            f"{words.listed(untested)}. To get a claim that holds however often the data are refreshed, plan a "
            "sequential test under `surveillance`, with the number of `events` at which it ends."
        )
    if study.is_from_earlier_run:
        warnings.append(
            "This registered study stands as it was published. The claims, the embeddings or rxcohort have changed "
            "since; to repeat it on the present ones, give it another name."
        )
    if study.settings.later_use_of_other_drug == "exclude":
        warnings.append("People who later used the other drug were excluded. That selects on the future, and can bias.")
    return warnings + study.cautions
