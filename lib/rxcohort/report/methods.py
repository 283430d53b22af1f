"""The methods paragraphs, written from the settings."""

from collections.abc import Mapping

from rxcohort.report.shareable.study import Study
from rxcohort.report.shareable.subgroups import Subgroups
from rxcohort.report.words import listed
from rxcohort.settings import Settings
from rxcohort.settings.definitions.language import Definition
from rxcohort.settings.definitions.reading_aloud import in_words
from rxcohort.settings.study import StudySettings


def study_methods(study: Study) -> list[str]:
    return [_cohort(study), _adjustment(study), _analysis(study.settings)]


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
    return _joined(
        f"This is a new-user, active-comparator cohort study of {study.drugs['target']} against "
        f"{study.drugs['comparator']}. A person's first fill of either drug set their arm and index date, and had to "
        f"follow {settings.washout_days} days of continuous coverage.",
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
    )


def _adjustment(study: Study) -> str:
    settings = study.settings
    caliper = f"within a caliper of {settings.caliper:g} SD of the logit of the propensity score"
    vectors = f"indication embeddings of their history, weighted with a half-life of {settings.half_life_days:g} days"
    nearness = {
        "propensity": f"on the propensity score, {caliper}",
        "embedding": f"by the Mahalanobis distance between the {vectors}",
        "embedding_caliper": f"on the {vectors}, {caliper}",
    }
    if settings.method in nearness:
        primary = (
            f"In the primary analysis people were matched 1:{settings.ratio}, greedily and without replacement, "
            f"{nearness[settings.method]}. Matching was exact within bins of: {study.binned_by}."
        )
    else:
        primary = "In the primary analysis each person was weighted by their probability of being in the other arm."
    return _joined(
        "The propensity score came from an elastic-net logistic regression, tuned by cross-validation, on sex, age, "
        "year, use of care, and each code in the month, the year and all the time before the index date.",
        settings.covariates and f"It always held {_criteria(settings.covariates, 'and')}.",
        settings.exclude_covariates
        and f"These were kept out of scores and vectors, and their balance was not judged: "
        f"{listed(settings.exclude_covariates)}.",
        primary,
    )


def _analysis(settings: StudySettings) -> str:
    if not settings.outcomes:
        return ""
    ends = ["the outcome", "death", "the end of coverage"]
    ends += [f"{settings.risk_window_days} days"] * bool(settings.risk_window_days)
    ends += [in_words(each, name) for name, each in settings.censor.items()]
    narrowed = {name: each for name, each in settings.outcomes.items() if each.given != {"codes"}}
    return _joined(
        f"Follow-up began the day after the index date and ended at the first of {listed(ends)}. As-treated follow-up "
        f"also ended at a switch of drug, or {settings.grace_days} days after the supply ran out. The primary "
        f"follow-up was {settings.follow_up.replace('_', ' ')}.",
        *(f"The outcome {name} was {in_words(each, 'one of its codes')}." for name, each in narrowed.items()),
        "People who had an outcome by the index date were left out of its estimate, with their matched set. Hazard "
        "ratios are from Cox models with Efron's ties, and with robust variance unless crude.",
        settings.negative_controls
        and f"Negative control outcomes ({len(settings.negative_controls)} named) measured systematic error, and "
        "calibrated an estimate where ten or more were estimable (Schuemie and others, 2014).",
        settings.scan and "Every diagnosis group was scanned as an outcome, at a false-discovery rate of 5%.",
        "The settings unblind estimates that fail their diagnostics."
        if settings.unblind
        else "An estimate that failed a diagnostic was withheld.",
    )


def _criteria(criteria: Mapping[str, Definition], joiner: str) -> str:
    return listed([in_words(each, name) for name, each in criteria.items()], joiner)


def _joined(*sentences: object) -> str:
    return " ".join(str(sentence) for sentence in sentences if sentence)
