"""The tables of a search for subgroups. Each analysis writes its own generation of each.

Everybody is assigned, profiled and checked. The search itself sees a sample, of about 50,000 people at most.
"""

from rxcohort.tables.table import PERSON_ID, Column, Table

_ANALYSIS = Column("analysis", "string", "The analysis's name in the settings.")
_PERSON = Column("person_id", PERSON_ID, "The source's id, or the row number in a table without ids.")
_FEATURE = Column("feature", "string", "The feature's name.")
_CLUSTER = Column("cluster", "int", "From 1, largest first. Without clear clusters or a set k, everybody is in 1.")
_K = Column("k", "int", "The number of clusters.")
_MEAN = Column("mean", "double", "The mean of the known values; for a yes-or-no feature, the share with it.")
_KNOWN = Column("people", "bigint", "People whose value is known.")
_SHAPE = (Column("nodes", "int", "Hidden nodes."), Column("sparsity", "double", "Their wanted mean activation."))
_METHOD = (
    Column("algorithm", "string", "`kmeans` or `hierarchical`."),
    Column("distance", "string", "`squared_euclidean` or `city_block`."),
)

SUBGROUP_USERS = Table(
    "subgroup_users",
    "One person to cluster. It is kept only while the stage runs.",
    ("person_id",),
    (
        _PERSON,
        Column("draw", "bigint", "Random bits that decide the sample and its order."),
        Column("values", "array<double>", "Features, measurements, events and years followed; NaN where missing."),
        Column("vector", "array<double>", "The health summary vector; empty if the features are clustered."),
    ),
)

SUBGROUP_ATTRITION = Table(
    "subgroup_attrition",
    "One rule for being clustered.",
    ("analysis", "step"),
    (
        _ANALYSIS,
        Column("step", "int", "The order of the rules, from 0."),
        Column("reason", "string", "The rule that the remaining people meet."),
        Column("people", "bigint", "People remaining."),
        Column("dropped", "bigint", "People who met the earlier rules but not this one."),
    ),
)

SUBGROUP_SUMMARY = Table(
    "subgroup_summary",
    "One analysis.",
    ("analysis",),
    (
        _ANALYSIS,
        Column("finding", "string", "The answer in a sentence."),
        Column("people", "bigint", "People assigned."),
        Column("sampled", "bigint", "People whom the search saw."),
        Column("missing", "string", "How missing values were handled."),
        Column("hopkins", "double", "Hopkins statistic of all the features: 0.5 is even, 1 is clumped."),
        Column("shuffled_hopkins", "double", "The same without subgroups. Only the difference is evidence."),
        *_SHAPE,
        Column("pca_components", "int", "Principal components larger than those of shuffled columns; at least 1."),
        Column("pca_variance", "double", "The share of the variance that they explain."),
        Column("pca_agreement", "double", "Spearman correlation of `importance` with `pca_importance`."),
        Column("expected_selected", "double", "The share of the expected features that the autoencoder selected."),
        Column("subset_agreement", "double", "The share of the subset that gets the same answer on its own."),
        Column(
            "clustered_on", "string", "`selected features`, `vectors`, or `all features` if under two were selected."
        ),
        *_METHOD,
        _K,
        Column("clear", "boolean", "Whether these clusters beat data without subgroups."),
        Column("stability", "double", "Mean adjusted Rand index of the resamples' clusters with the final ones."),
    ),
)

FEATURES = Table(
    "features",
    "One feature.",
    ("analysis", "feature"),
    (
        _ANALYSIS,
        _FEATURE,
        Column("binary", "boolean", "Whether it is yes (1) or no (0)."),
        _KNOWN,
        Column("missing", "bigint", "People assigned without a value."),
        _MEAN,
        Column("importance", "double", "Held-out squared error that permuting it adds to the reconstruction."),
        Column("shuffled_importance", "double", "The same for autoencoders trained on shuffled columns."),
        Column("selection_frequency", "double", "The share of the seeds in which the first clearly beats the second."),
        Column("by_permutation", "boolean", "Whether that rule selects it."),
        Column("mean_weight", "double", "The mean of its weights into the hidden nodes."),
        Column("largest_weight", "double", "The largest of them."),
        Column("by_weight", "boolean", "Whether that is above 0.5: the paper's rule."),
        Column("kept", "boolean", "Whether the settings force it in."),
        Column("selected", "boolean", "Whether it is kept, or the rule in the settings selects it."),
        Column("selected_in_subset", "boolean", "Whether that rule selects it within the subset; null outside it."),
        Column("expected", "boolean", "Whether it is on the expected list; null without a list."),
        Column("pca_importance", "double", "The share of its variance that the principal components explain."),
    ),
)

FEATURE_CORRELATIONS = Table(
    "feature_correlations",
    "One pair of features, in the sample.",
    ("analysis", "feature", "other"),
    (
        _ANALYSIS,
        _FEATURE,
        Column("other", "string", "The other feature."),
        Column("correlation", "double", "Pearson's, among those with both values."),
        Column("strong", "boolean", "Whether it is beyond 0.6 either way."),
    ),
)

AUTOENCODER_GRID = Table(
    "autoencoder_grid",
    "One autoencoder that was tried.",
    ("analysis", "nodes", "sparsity"),
    (
        _ANALYSIS,
        *_SHAPE,
        Column("rmse", "double", "Root mean squared error of the reconstruction of held-out people."),
        Column("chosen", "boolean", "Whether that is the least."),
    ),
)

_CRITERIA = {
    "silhouette": "Mean silhouette",
    "shuffled_silhouette": "Mean silhouette without subgroups",
    "calinski_harabasz": "Calinski-Harabasz index",
    "shuffled_calinski_harabasz": "Calinski-Harabasz index without subgroups",
    "gap": "Log of the dispersion within clusters without subgroups, less that in the data",
}
CLUSTER_CRITERIA = Table(
    "cluster_criteria",
    "One way of clustering, over the resamples. A criterion is null if a resample has too few distinct people.",
    ("analysis", "algorithm", "distance", "k"),
    (
        _ANALYSIS,
        *_METHOD,
        _K,
        *(Column(name, "double", f"{meaning}.") for name, meaning in _CRITERIA.items()),
        *(Column(f"{name}_sd", "double", f"Standard deviation of `{name}`.") for name in _CRITERIA),
        Column("clear", "boolean", "Whether the clusters beat data without subgroups."),
    ),
)

CLUSTER_SPLITS = Table(
    "cluster_splits",
    "The sampled people who pass from one of k - 1 clusters to one of k.",
    ("analysis", "k", "cluster", "parent"),
    (
        _ANALYSIS,
        _K,
        _CLUSTER,
        Column("label", "string", "The cluster in plain words."),
        Column("parent", "int", "Their cluster among k - 1."),
        Column("people", "bigint", "How many they are."),
    ),
)

CLUSTER_COMPOSITION = Table(
    "cluster_composition",
    "One feature among the sampled people of one of k clusters.",
    ("analysis", "k", "cluster", "feature"),
    (_ANALYSIS, _K, _CLUSTER, _FEATURE, _KNOWN, _MEAN),
)

SUBGROUPS = Table(
    "subgroups",
    "One of the final clusters.",
    ("analysis", "cluster"),
    (
        _ANALYSIS,
        _CLUSTER,
        Column("label", "string", "What sets it apart, in plain words."),
        Column("people", "bigint", "People in it."),
        Column("stability", "double", "Mean Jaccard index with its best match in a resample. Above 0.75 is stable."),
    ),
)

CLUSTER_PROFILES = Table(
    "cluster_profiles",
    "One feature in one of the final clusters.",
    ("analysis", "cluster", "feature"),
    (_ANALYSIS, _CLUSTER, _FEATURE, _KNOWN, _MEAN, Column("sd", "double", "Their standard deviation.")),
)

CLUSTER_CHECKS = Table(
    "cluster_checks",
    "One outcome or measurement, which the clustering did not see, in one of the final clusters.",
    ("analysis", "check", "cluster"),
    (
        _ANALYSIS,
        Column("check", "string", "The outcome or column."),
        _CLUSTER,
        Column("kind", "string", "`rate`, per 1,000 person-years, or `mean`."),
        Column("people", "bigint", "People counted."),
        Column("left_out", "bigint", "People without a value, or with the outcome on or before their index date."),
        Column("events", "double", "Events of a rate."),
        Column("years", "double", "Its person-years."),
        Column("estimate", "double", "The rate or mean."),
        Column("ci_low", "double", "Low end of its 95% interval: exact Poisson, Student's t, or Wilson's for a share."),
        Column("ci_high", "double", "High end."),
    ),
)

CLUSTERS = Table("clusters", "One person's cluster.", ("analysis", "person_id"), (_ANALYSIS, _PERSON, _CLUSTER))
