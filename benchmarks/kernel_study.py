"""The steps of a study on one batch of timelines, through the product's own kernels but without Spark."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts import new_users
from rxcohort.cohorts.design import resolve_design
from rxcohort.cohorts.follow_up import follow
from rxcohort.cohorts.outcomes import resolve_outcomes
from rxcohort.cohorts.profiles import fit_profiler
from rxcohort.cohorts.summary_vectors import code_vectors
from rxcohort.settings.study import StudySettings
from rxcohort.study import analyses, balance, bins, effects, matching, scan


@dataclass
class KernelStudy:
    timelines: pa.RecordBatch
    codes: pd.DataFrame
    settings: StudySettings
    embeddings: pd.DataFrame | None = None

    @cached_property
    def design(self):
        return resolve_design(self.settings, self.codes)

    @cached_property
    def outcomes(self):
        return resolve_outcomes(self.settings, self.codes)

    @cached_property
    def enrolment(self):
        return new_users.enrolment(new_users.tally(self.timelines, self.design), self.design)

    @cached_property
    def members(self):
        return new_users.enrol(self.timelines, self.design, self.enrolment.period)

    @cached_property
    def follow_up(self):
        return follow(self.members, self.design, self.outcomes).to_pandas()

    @cached_property
    def profiles(self):
        embedded = code_vectors(self.embeddings, self.design.is_covariate)
        return fit_profiler(as_sample(self.members), self.design, embedded, self.codes)(self.members)

    @cached_property
    def scores(self):
        sample, exact = as_sample(self.profiles), list(self.settings.exact)
        people, metric = sample.to_pandas(), matching.fit_metric(sample, self.settings)
        people = people.assign(count=1, stratum=people["logit"] // metric.caliper)
        people["bin"] = bins.choose_coarsening(people, self.settings.min_pair_share, exact).labels(people, exact)
        matched = pd.concat(matching.match_block(block, metric) for _, block in people.groupby("bin"))
        return matched.set_index("person_id", drop=False).loc[self.members["person_id"].to_pandas()].rename_axis(None)

    @cached_property
    def balance(self):
        people = self.members
        for name in self.scores.filter(like="_weight"):
            people = people.append_column(name, pa.array(self.scores[name]))
        return balance.balance_table(
            balance.sum_covariates(people, len(self.codes)).to_pandas(), self.design, self.codes
        )

    def in_one_chunk(self, tally, *_):
        return tally(self.follow_up.merge(self.scores, on="person_id"))

    @cached_property
    def effects(self):
        batches = analyses.analyse(self.in_one_chunk, analyses.plan_analyses(self.outcomes, self.settings))
        return effects.summarise(batches, self.outcomes)[0]

    @cached_property
    def scan(self):
        primary = (self.effects[effects.WAY] == (self.settings.method, self.settings.follow_up)).all(axis=1)
        earlier = scan.earlier_imbalance(self.in_one_chunk, len(self.outcomes.names))
        return scan.rank_signals(self.effects[primary], earlier).set_index("outcome")


def as_sample(people):
    """Everybody, in an order that depends on their ids alone."""
    draws = np.array([zlib.crc32(str(person).encode()) for person in people["person_id"].to_pylist()])
    drawn = people.append_column("draw", pa.array(draws)).append_column("sampled", pa.array(np.ones(len(draws))))
    return drawn.take(np.argsort(draws))
