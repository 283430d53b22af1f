"""The methods paragraphs, written from the settings."""

from collections.abc import Mapping

from rxcohort.claims.intake.records import LONGEST_BRIDGED_GAP
from rxcohort.cohorts.censoring_weights import INTERVAL, MOST_WEIGHT
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.treatment import longest_gap
from rxcohort.report.shown.study import Study
from rxcohort.report.shown.subgroups import Subgroups
from rxcohort.report.words import listed
from rxcohort.settings import Settings
from rxcohort.settings.definitions.language import Definition
from rxcohort.settings.definitions.wording import in_words
from rxcohort.settings.study import StudySettings, Variant
from rxcohort.stats.balance import TOLERATED_SMD
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.adjustments import MOST_PARTNERS
from rxcohort.study.diagnostics import (
    MAX_DETECTABLE_RATIO,
    MAX_RARE_CODE_BIAS,
    MAX_SYSTEMATIC_ERROR,
    MIN_EQUIPOISE,
    RARE_CODE_ERRORS,
    SLIGHT_SYSTEMATIC_ERROR,
)
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

_MEANINGS = {
    "balance": f"The largest absolute SMD of any covariate. It fails if one is significantly above {TOLERATED_SMD:g}.",
    "equipoise": f"The share with a preference score of 0.3 to 0.7. It must reach {MIN_EQUIPOISE:.0%}.",
    "minimum_detectable_ratio": f"At 80% power. From {MAX_DETECTABLE_RATIO:g} on, the events are too few to judge by.",
    "systematic_error": (
        "The expected absolute error of a log ratio, from the negative controls. It fails if it is clearly above "
        f"{MAX_SYSTEMATIC_ERROR:g}, and passes if it is clearly under that and not clearly above "
        f"{SLIGHT_SYSTEMATIC_ERROR:g}, on vetted controls."
    ),
    "rare_codes": (
        f"The bias in the log ratio that rare codes leave together. It fails if it is beyond {MAX_RARE_CODE_BIAS:g}, "
        f"and {RARE_CODE_ERRORS} standard errors from 0."
    ),
}


def study_methods(study: Study) -> list[str]:
    paragraphs = [_cohort(study), _score(study), _adjustment(study)]
    if study.settings.outcomes:
        paragraphs += [_follow_up(study), _analysis(study), _further_analyses(study.settings), _plan(study.settings)]
    return [*filter(None, paragraphs)]


def diagnostic_meaning(study: Study, diagnostic: str) -> str:
    """What a diagnostic is, and what it takes to pass."""
    return "As published, under the limits of that time." if study.is_of_format_2 else _MEANINGS[diagnostic]


def possible_ends(settings: StudySettings, outcome: str) -> list[str]:
    """The `END_REASONS` that can end the primary follow-up."""
    applies = dict.fromkeys(["switch", "stopped"], settings.follow_up == "as_treated") | {
        "outcome": outcome not in settings.recurrent,
        "data_through": bool(settings.data_through or settings.claims_lag_days),
        "risk_window": bool(settings.risk_window_days),
        "censor": bool(settings.censor),
    }
    return [reason for reason in END_REASONS if applies.get(reason, True)]


def embedding_methods(settings: Settings) -> str:
    embedding = settings.embedding
    if embedding.vectors:
        return "The indication vectors were imported, not learned from these claims."
    dates = f" from {embedding.first_date}" * bool(embedding.first_date) + f" to {embedding.last_date}" * bool(
        embedding.last_date
    )
    return (
        f"Vectors were learned from the claims{dates} by predicting each newly started drug from the codes "
        f"before it (Melamed, 2020). They cover the codes of more than {embedding.min_people:,} people. Pairs were "
        f"{'sampled' if embedding.skipgrams == 'sampled' else 'counted in expectation'} in a half-normal window with "
        f"an SD of {embedding.window_weeks:g} weeks, one event to each {embedding.period_days} days."
        + " The indication vectors rest on the eigenvectors of the Pearson residuals of codes in the same person."
        * any(embedding.companion_weight)
    )


def subgroup_methods(analysis: Subgroups) -> str:
    settings, summary = analysis.settings, analysis.summary
    who = f"New users of {listed(settings.drugs, 'or')}" if settings.drugs else "The people of a ready table"
    on = "health summary vectors" if summary["clustered_on"] == "vectors" else summary["clustered_on"]
    algorithm = "k-means" if settings.algorithm == "kmeans" else "hierarchical clustering"
    return (
        f"{who} were clustered on {on} by {algorithm} with {settings.distance.replace('_', ' ')} distance, after "
        f"Khalid and Prieto-Alhambra (2019). A sparse autoencoder ranked the features. Each number of clusters up to "
        f"{settings.max_k} was judged on {settings.resamples} resamples, against shuffled data. The Hopkins statistic "
        f"is {summary['hopkins']:.2f}, and {summary['shuffled_hopkins']:.2f} after shuffling."
    )


def _cohort(study: Study) -> str:
    settings = study.settings
    rules = {
        f"on or after {settings.first_index_date}": settings.first_index_date,
        f"on or before {settings.last_index_date}": settings.last_index_date,
        "within the period in which both drugs had new users": settings.common_period,
    }
    dates = [rule for rule, applies in rules.items() if applies]
    limits = {f"at least {settings.min_age}": settings.min_age, f"at most {settings.max_age}": settings.max_age}
    ages = [rule for rule, age in limits.items() if age is not None]
    systems = sorted(set(study.matched_codes["system"]))
    washout = f" after {settings.drug_free_days} days without a fill or supply of either" * bool(
        settings.drug_free_days
    )
    return _joined(
        f"This is a new-user, active-comparator cohort study of {study.drugs['target']} against "
        f"{study.drugs['comparator']}. A person's first fill of either drug{washout} set their arm and index date, "
        f"and had to follow {settings.washout_days} days of coverage, in which gaps of up to {LONGEST_BRIDGED_GAP} "
        "days were bridged. Those who filled both on that day were left out.",
        settings.monotherapy and "They had to start a single drug of their arm, and not in a combination.",
        *(
            f"The {side} arm began with {in_words(arm, 'a fill')}."
            for side, arm in {"target": settings.target, "comparator": settings.comparator}.items()
            if isinstance(arm, Definition)
        ),
        dates and f"The index date had to be {listed(dates)}.",
        ages and f"People were aged {listed(ages)}.",
        settings.require and f"They needed a history of {_criteria(settings.require, 'and')}.",
        settings.exclude and f"Those with a history of {_criteria(settings.exclude, 'or')} were excluded.",
        settings.later_use_of_other_drug == "exclude" and "Those who ever filled the other drug were excluded.",
        settings.data_through and f"Data after {settings.data_through} were ignored.",
        settings.claims_lag_days and f"The last {settings.claims_lag_days} days of claims were ignored as incomplete.",
        study.span_of_claims and "Coverage was cut to the span of the claims, {} to {}.".format(*study.span_of_claims),
        study.last_claims and f"The claims used ran to {study.last_claims}.",
        study.index_months and "Index dates ran from {} to {}.".format(*study.index_months),
        "Age was the index year less the birth year.",
        systems and f"The code lists found codes of these systems: {listed(systems)}.",
    )


def _score(study: Study) -> str:
    settings = study.settings
    model = "an elastic-net" if study.is_of_format_2 else "a relaxed elastic-net"
    if study.is_of_format_2:
        terms, same_day = "use of care, and each code", "Of the index date itself, only diagnoses counted."
    else:
        terms = (
            "use of care, the Charlson, Elixhauser and frailty scores where the codes allow them, and each code and "
            "group of codes (its ancestors in the hierarchy, usual conditions, and any learned groups)"
        )
        seen = (
            "only the fills of other drugs" if settings.index_day_at_risk else "all but the fills of the study's drugs"
        )
        same_day = f"Of the index date itself, {seen} counted, here and in the criteria."
    return _joined(
        f"The propensity score came from {model} logistic regression, tuned by cross-validation on up to "
        f"{settings.sample_per_arm:,} people an arm. Its terms were sex, age, year, {terms} in the month, the year and "
        f"all the time up to the index date. {same_day}",
        settings.covariates and f"The score always held {_criteria(settings.covariates, 'and')}, without a penalty.",
        settings.recurrent and "How often a person had had each recurrent outcome was in the score, without a penalty.",
        settings.exclude_covariates
        and f"These were kept out of scores and vectors, and their balance was not judged: "
        f"{listed(settings.exclude_covariates)}.",
    )


def _adjustment(study: Study) -> str:
    settings = study.settings
    weights = {
        "overlap": "each person was weighted by their probability of being in the other arm",
        "att": "each comparator was weighted by their odds of being a target, and each target by 1",
        "ate": "each person was weighted by their arm's share over their probability of being in that arm",
        "stratified": f"each arm was weighted to the cohort's spread over {settings.score_strata} equal strata of the "
        "score, leaving out any stratum with one arm only",
    }
    return _joined(
        settings.trim
        and f"Those with a preference score under {settings.trim:g} or over {1 - settings.trim:g} were trimmed from "
        "every analysis but the crude one.",
        _matching(study) if study.is_matched else f"In the primary analysis {weights[settings.method]}.",
    )


def _matching(study: Study) -> str:
    settings = study.settings
    caliper = f"within a caliper of {settings.caliper:g} SD of the logit of the propensity score"
    summary = f"the indication embeddings of the history, weighted with a half-life of {settings.half_life_days:g} days"
    nearness = {
        "propensity": f"on the propensity score, {caliper}",
        "embedding": f"by the Mahalanobis distance between their summary vectors ({summary})",
        "embedding_caliper": f"{caliper}. The distance joined the choice vector (the embeddings of the history that "
        f"most sets the arms apart), the summary vector ({summary}) and the logit",
    }[settings.method]
    exact = f"Matching was exact within bins of: {study.binned_by}."
    if not study.is_balanced:
        return (
            f"In the primary analysis people were matched 1:{settings.ratio or 1}, greedily and without replacement, "
            f"{nearness}. {exact}" + " A target's comparators shared its weight." * ((settings.ratio or 1) > 1)
        )
    joining = f"People of either arm who were left over then joined a near pair, up to {MOST_PARTNERS} to a partner."
    if settings.ratio:
        joining = f"Comparators who were left over then joined a near pair, up to {settings.ratio} to a target."
    return _joined(
        f"In the primary analysis people were paired, greedily and without replacement, {nearness}.",
        settings.ratio != 1 and joining,
        exact,
        "Each person was weighted by the share of their set that was of the other arm, and the weights were then "
        "tilted to balance the logit, the choice vector, the traits and the leading terms of the score.",
    )


def _follow_up(study: Study) -> str:
    settings = study.settings
    start = "on the index date" if settings.index_day_at_risk else "the day after the index date"
    start = f"after a lag of {settings.lag_days} days from the index date" if settings.lag_days else start
    ends = ["the outcome", "death", "the end of coverage"]
    ends += [f"{settings.risk_window_days} days after the index date"] * bool(settings.risk_window_days)
    ends += [in_words(each, name) for name, each in settings.censor.items()]
    narrowed = {name: each for name, each in settings.outcomes.items() if each.given != {"codes"}}
    return _joined(
        f"Follow-up began {start} and ended at the first of {listed(ends)}. As-treated follow-up also ended at a "
        f"switch of drug, or {settings.grace_days} days after the supply ran out; a refill within "
        f"{longest_gap(settings)} days continued the treatment.",
        settings.stockpiling and "The supply of an early refill was stockpiled, and began when the last ran out.",
        f"The primary follow-up was {settings.follow_up.replace('_', ' ')}.",
        settings.censoring_weights
        and "As-treated follow-up had censoring weights: the inverse of the chance of staying on treatment, given the "
        f"history as updated every {INTERVAL} days, and at most {MOST_WEIGHT:g}.",
        *(f"The outcome {name} was {in_words(each, 'one of its codes')}." for name, each in narrowed.items()),
        _earlier_outcomes(study),
        *(
            f"Those left for {name} differed beyond chance, so for that outcome alone the weights were tilted again, "
            f"to balance the logit and these: {'; '.join(covariates)}."
            for name, covariates in study.cohort.rebalanced_on.items()
        ),
        *(
            f"The outcome {name} was recurrent: each event after {days} days without a claim for it counted, and none "
            "ended follow-up or left anybody out. Those days after each claim were not at risk."
            for name, days in settings.recurrent.items()
        ),
    )


def _earlier_outcomes(study: Study) -> str:
    settings = study.settings
    if study.is_of_format_2:
        return (
            "People who had an outcome by the index date were left out of its estimate, with any matched set of theirs."
        )
    when = "before the index date" if settings.index_day_at_risk else "on or before the index date"
    when += f", back to {settings.earlier_outcome_days} days," * (settings.earlier_outcome_days is not None)
    return (
        f"A person who had an outcome {when} was left out of its estimate. The rest of any matched set stayed, and the "
        "comparators' weights were rescaled within slices of the score."
        + " One who had it during the lag was never at risk of it. Balance was judged before the lag."
        * bool(settings.lag_days)
    )


def _analysis(study: Study) -> str:
    settings = study.settings
    return _joined(
        "Hazard ratios are from Cox models with Efron's ties. The variance is robust, and clustered on any matched "
        "sets, except for a crude, unweighted ratio of first events.",
        not study.is_of_format_2 and "With under ten events in an arm, it is at least the model-based one.",
        not study.is_of_format_2
        and "A test for a trend in the ratio over time checked that hazards were proportional.",
        settings.negative_controls
        and f"Negative control outcomes ({len(settings.negative_controls)} named) measured systematic error, and "
        f"calibrated an estimate where {MIN_NEGATIVE_CONTROLS} or more were estimable (Schuemie and others, 2014).",
        settings.scan
        and f"Each diagnosis group was scanned as an outcome, at a false-discovery rate of {FALSE_DISCOVERY_RATE:.0%}.",
        "The settings unblind estimates that fail their diagnostics."
        if settings.unblind
        else "An estimate that failed a diagnostic was withheld, as was all of an outcome whose primary one did.",
    )


def _further_analyses(settings: StudySettings) -> str:
    def days(given: list[int]) -> str:
        return listed([f"{day:,}" for day in sorted({*given})])

    variants = [f"{name} ({_changes(variant)})" for name, variant in settings.variants.items()]
    return _joined(
        settings.risk_at_days and f"Risks were estimated by {days(settings.risk_at_days)} days, with death competing.",
        settings.split_at_days and f"Ratios by period split the follow-up after {days(settings.split_at_days)} days.",
        settings.effects_by
        and f"The primary analysis was repeated within the strata of {listed(settings.effects_by)}, with the whole "
        "cohort's weights rescaled, a check of balance in each, and Cochran's test of interaction.",
        variants and f"Each of these variants had its own diagnostics and calibration: {'; '.join(variants)}.",
        settings.self_controlled
        and "A self-controlled case series compared, within each user of either drug, the rate of first events on the "
        "drug with the rate off it, allowing for age, calendar time and season. Treatment ended as in as-treated "
        "follow-up, but for switches. The target's rate ratio over the comparator's was set "
        "beside the cohort's as-treated hazard ratio.",
    )


def _changes(variant: Variant) -> str:
    """The settings that a variant replaces, by their names in the settings file."""

    def spelt(value: object) -> str:
        match value:
            case Definition():
                return in_words(value)
            case dict() if value:
                return listed([f"{name} as {in_words(each)}" for name, each in value.items()])
            case list() if value:
                return listed(value, "or")
            case bool():
                return str(value).lower()
        return "none" if value in (None, [], {}) else str(value)

    return ", ".join(f"{name}: {spelt(value)}" for name, value in variant if name in variant.model_fields_set)


def _plan(settings: StudySettings) -> str:
    if not (plan := settings.surveillance):
        return ""
    planned = plan.planned_events(settings.outcomes)
    ends = [f"{events:,} effective events of {name}" for name, events in planned.items()]
    is_calibrated = len(settings.negative_controls) >= MIN_NEGATIVE_CONTROLS
    return (
        f"A sequential test for harm (binomial MaxSPRT) looked at each delivery of data, up to {listed(ends)}. Its "
        f"one-sided alpha of {plan.alpha:g} was shared equally by the outcomes, and spent as the share of the planned "
        f"events to the power {plan.spending:g}. Each look's new users were matched among themselves and kept their "
        "matches, and an event that had been counted stayed counted. An event with a chance p of being a target's "
        "made 4p(1 - p) effective events. Critical values were exact, and "
        + ("allowed for the negative controls' systematic error." if is_calibrated else "were not calibrated.")
    )


def _criteria(criteria: Mapping[str, Definition], joiner: str) -> str:
    return listed([in_words(each, name) for name, each in criteria.items()], joiner)


def _joined(*sentences: object) -> str:
    return " ".join(str(sentence) for sentence in sentences if sentence)
