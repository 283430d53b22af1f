"""What the stages that train read of the claims, apart from skip-grams."""

import pandas as pd

from rxcohort.claims.code_counts import count_codes
from rxcohort.embedding.code_sets import sample_code_sets
from rxcohort.embedding.companions import Companions
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stages.step import Workspace
from rxcohort.tables.claims import CODES, TIMELINES


def codes_in_training(settings: EmbeddingSettings, workspace: Workspace) -> pd.DataFrame:
    """The `codes` table, with `people` counting only those who have the code within the training dates."""
    codes = workspace.collect(CODES)
    if settings.first_date or settings.last_date:
        codes["people"] = count_codes(workspace.read(TIMELINES), len(codes), settings.days)["people"]
    return codes


def companions_of(settings: EmbeddingSettings, workspace: Workspace) -> Companions:
    code_sets = sample_code_sets(workspace.read(TIMELINES), codes_in_training(settings, workspace), settings.days)
    return Companions.of(code_sets, settings.size)
