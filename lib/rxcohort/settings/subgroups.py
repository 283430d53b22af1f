"""Settings of one search for subgroups of a drug's users."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.compiler import condition_of, events_of
from rxcohort.settings.definitions.language import Days
from rxcohort.settings.section import ANY_CASE, ONE_OR_MORE, CodeList, Location, Section, Text
from rxcohort.settings.study import Named

MOST_FEATURES = 200
#: The features that every user in the claims has.
DEMOGRAPHICS = ("age", "female")

Names = Annotated[list[Text], ONE_OR_MORE]
ClusterCount = Annotated[int, Field(ge=2, le=50)]

_ONLY_WITH = {
    "drugs": {"washout_days", "features", "commonest", "outcomes", "cluster_on", "half_life_days"},
    "table": {"person_id", "ignore", "external", "rates"},
}


class SubgroupSettings(Section):
    drugs: CodeList | None = None
    """The drugs whose new users are searched."""
    washout_days: Days = 365
    """Days of the same coverage spell that must precede the first fill of any of them."""
    features: Named = Field({}, max_length=MOST_FEATURES - len(DEMOGRAPHICS))
    """Named criteria on the history of the index date. Each is a feature, beside `age` and `female`."""
    commonest: int = Field(30, ge=1, le=MOST_FEATURES - len(DEMOGRAPHICS))
    """Without `features`: how many of the commonest codes of the year before become features."""
    outcomes: Named = {}
    """Named outcomes whose rates are compared between the clusters."""
    cluster_on: Annotated[Literal["features", "vectors"], ANY_CASE] | None = None
    """The selected `features`, or the health summary `vectors`. By default the features, if any are named."""
    half_life_days: PositiveFloat = 90
    """The age at which an event has half the weight in the health summary vectors."""

    table: Location | None = None
    """In place of `drugs`: a file or folder with one row a person. Its columns are the features."""
    person_id: Text | None = None
    """The table's column of ids. By default one with a usual name, such as `person_id` or `id`; else the row number."""
    ignore: Names = []
    """Columns to leave out."""
    external: Names = []
    """Columns that are no features, but whose means are compared between the clusters."""
    rates: dict[Text, Text] = {}
    """Columns of events, each with its column of years followed, whose rates are compared between the clusters."""
    missing: Annotated[Literal["mean", "drop"], ANY_CASE] = "mean"
    """A missing feature counts as its `mean`. `drop` leaves the person out, as the paper does."""

    nodes: Annotated[list[Annotated[int, Field(ge=1, le=100)]], ONE_OR_MORE] = Field(
        list(range(2, 20)), min_length=1, max_length=40
    )
    """The sizes of the autoencoder's hidden layer to try."""
    sparsity: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], ONE_OR_MORE] = Field(
        [0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.995], min_length=1, max_length=25
    )
    """The mean activations of a hidden node to try."""
    selection: Annotated[Literal["permutation", "paper"], ANY_CASE] = "permutation"
    """`paper` trains without hiding values, and selects the features with a weight above 0.5 at any node."""
    keep: Names = []
    """Features that are selected whatever the autoencoder finds."""
    expected: Names = []
    """Features that experts would expect, to compare the selection with."""
    subset: Names = []
    """Features among which the selection is repeated, to see whether it holds. By default a random half."""

    algorithm: Annotated[Literal["kmeans", "hierarchical"], ANY_CASE] = "kmeans"
    """What makes the final clusters. The criteria are computed for both."""
    distance: Annotated[Literal["squared_euclidean", "city_block"], ANY_CASE] = "squared_euclidean"
    """The distance of the final clusters. The criteria are computed for both."""
    k: ClusterCount | None = None
    """The number of clusters. By default the criteria choose it, and may find none."""
    max_k: ClusterCount = 20
    """The most clusters to try."""
    resamples: int = Field(100, ge=5, le=1_000)
    """How many resamples are clustered for each k."""
    resample_size: int = Field(1_000, ge=100, le=4_000)
    """The number of people in each resample."""

    @property
    def uses_vectors(self) -> bool:
        return self.cluster_on == "vectors" if self.cluster_on else bool(self.drugs and not self.features)

    def every_form(self) -> tuple:
        return (*self.forms().values(),)

    def forms(self) -> dict[str, form.Finder | form.Condition]:
        """The features and outcomes, compiled, by the setting that gives each."""
        features = {f"features.{name}": condition_of(each, f"features.{name}") for name, each in self.features.items()}
        return features | {
            f"outcomes.{n}": events_of(each, f"outcomes.{n}", "outcome") for n, each in self.outcomes.items()
        }

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.drugs is None) == (self.table is None):
            raise ValueError("set either drugs or table")
        absent = "drugs" if self.table else "table"
        changed = set(self.model_dump(exclude_defaults=True))
        problems = [f"{name} needs {absent}" for name in sorted(_ONLY_WITH[absent] & changed)]
        problems += [f"features.{name} is always there" for name in self.features if name.lower() in DEMOGRAPHICS]
        if {"features", "commonest"} <= changed:
            problems.append("set either features or commonest")
        if self.k and self.k > self.max_k:
            problems.append(f"k is above max_k, which is {self.max_k}")
        if len(self.subset) == 1:
            problems.append("subset needs two features or more")
        if problems:
            raise ValueError("; ".join(problems))
        return self
