"""Each figure of the report as a function, under the same blinding and the same rule for small counts.

The first argument is a project, a study or a search for subgroups. A `study`, `outcome`, `analysis` or `drug` may be
left out when there is only one. A figure displays itself in a notebook, and has `save(path)` and `data`.
"""

from typing import Protocol

from rxcohort.report import Results
from rxcohort.report.charts import clusters, codes, cohort, design, effects
from rxcohort.report.charts.figure import Figure
from rxcohort.report.shown.findings import Findings, the_one
from rxcohort.report.shown.study import Study


class Source(Protocol):
    def _results(self) -> Results: ...


def time_windows(project: Source, study: str | None = None) -> Figure:
    """The days that each rule, covariate and follow-up of the design looks at."""
    return design.design(_findings(project).study(study))


def attrition(project: Source, study: str | None = None) -> Figure:
    """The people left after each rule."""
    return cohort.attrition(_findings(project).study(study))


def propensity_overlap(project: Source, study: str | None = None) -> Figure:
    """Each arm's preference scores before adjustment."""
    return cohort.propensity_overlap(_findings(project).study(study))


def balance(project: Source, study: str | None = None) -> Figure:
    """The covariates' standardised differences before and after the primary method."""
    return cohort.balance(_findings(project).study(study))


def balance_of_all(project: Source, study: str | None = None) -> Figure:
    """Every covariate's absolute standardised difference after the primary method, against that before it."""
    return cohort.balance_of_all(_findings(project).study(study))


def patient_map(project: Source, study: str | None = None) -> Figure:
    """Each arm's density on a UMAP map of the health summary vectors."""
    return cohort.patient_map(_findings(project).study(study))


def match_check(project: Source, study: str | None = None) -> Figure:
    """The correlation within pairs of each `match_check` condition, by method."""
    return cohort.match_check(_findings(project).study(study))


def kaplan_meier(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """Each arm's cumulative incidence in the primary analysis."""
    return effects.kaplan_meier(*_outcome(project, study, outcome))


def forest(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """The hazard ratio by each method and follow-up."""
    return effects.forest(*_outcome(project, study, outcome))


def strata_and_variants(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """The hazard ratio within each stratum and period, and under each of `variants`."""
    return effects.strata_and_variants(*_outcome(project, study, outcome))


def risks(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """Each arm's risk by each of `risk_at_days`."""
    return effects.risks(*_outcome(project, study, outcome))


def self_controlled(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """The case series' rate ratios, beside the cohort's as-treated hazard ratio."""
    return effects.self_controlled(*_outcome(project, study, outcome))


def surveillance(project: Source, study: str | None = None, outcome: str | None = None) -> Figure:
    """The sequential test's statistic and critical value at each look."""
    return effects.surveillance(*_outcome(project, study, outcome))


def calibration(project: Source, study: str | None = None) -> Figure:
    """The negative controls' estimates, and the systematic error that they show."""
    return effects.calibration(_findings(project).study(study))


def scan(project: Source, study: str | None = None) -> Figure:
    """Every diagnosis group as an outcome."""
    return effects.scan(_findings(project).study(study))


def code_map(project: Source) -> Figure:
    """The UMAP map of codes, to search, zoom and browse by neighbours."""
    return codes.code_map(_findings(project).codes)


def group_similarity(project: Source) -> Figure:
    """The mean similarity between groups of drugs and of diagnoses."""
    return codes.group_similarity(_findings(project).codes)


def auc_by_group(project: Source) -> Figure:
    """How well the embeddings agree with the reference list, by group."""
    return codes.auc_by_group(_findings(project).codes)


def drug_diagnosis_heat_map(project: Source) -> Figure:
    """The similarity of the studied drugs, and those like them, with their nearest diagnoses."""
    return codes.drug_diagnosis_heat_map(_findings(project).codes)


def comparability(project: Source, drug: str | None = None) -> Figure:
    """The similarity of a drug's proposed comparators against their propensity AUC. `drug` is a code or a name."""
    shown = _findings(project).codes
    rows = shown.comparators
    names = {text.casefold(): row.drug_name for row in rows.itertuples() for text in (row.drug, row.drug_name)}
    name = drug and names.get(drug.casefold(), drug)
    return codes.comparability(shown, the_one("drug", name, rows["drug_name"].unique().tolist()))


def feature_weights(project: Source, analysis: str | None = None) -> Figure:
    """What each feature is worth to the autoencoder."""
    return clusters.feature_weights(_findings(project).analysis(analysis))


def cluster_criteria(project: Source, analysis: str | None = None) -> Figure:
    """Calinski-Harabasz, gap and silhouette by the number of clusters."""
    return clusters.cluster_criteria(_findings(project).analysis(analysis))


def cluster_composition(project: Source, analysis: str | None = None) -> Figure:
    """The features of each cluster, as the number of clusters grows."""
    return clusters.cluster_composition(_findings(project).analysis(analysis))


def _findings(project: Source) -> Findings:
    return Findings(project._results())


def _outcome(project: Source, study: str | None, outcome: str | None) -> tuple[Study, str]:
    found = _findings(project).study(study)
    return found, the_one("outcome", outcome, [*found.settings.outcomes])
