"""A world in which an ulcer raises the risk of a bleed and makes people leave treatment, most in the target arm."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_array, list_offsets, list_values, owners_of
from rxcohort.cohorts.censoring_weights import INTERVAL
from tests.study.support import KINDS, SCHEMA

INDEX_DAY, DAYS = 400, 360


def stopping_world(people, seed, supply=30, lateness=8, switching=False, risky_days=DAYS):
    """Timelines in which the true hazard ratio is 1. Aspirin is collected with each refill, and a cough is noise."""
    random, ids = np.random.default_rng(seed), np.arange(people)
    treated, code = ids % 2, {name: number for number, name in enumerate(KINDS)}
    ulcers = np.ceil(random.exponential(500, people)).astype(int)
    by_chance, after_ulcer = (np.ceil(random.exponential(mean, people)).astype(int) for mean in (4000, 500))
    bleeds = np.minimum(by_chance, np.where(after_ulcer <= risky_days, ulcers + after_ulcer, DAYS + 1))
    events = [(ids, ulcers, code["ulcer"]), (ids, bleeds, code["bleed"])]
    events += [(ids, random.integers(-DAYS, DAYS, people), code["cough"]) for _ in range(3)]
    who, days = ids, np.zeros(people, int)
    while len(who):
        events += [(who, days, np.where(treated[who], code["t"], code["c"])), (who, days, code["aspirin"])]
        is_new = (days <= ulcers[who]) & (ulcers[who] < days + supply)
        leaves = random.random(len(who)) < np.where(is_new, np.where(treated[who], 0.7, 0.1), 0.05)
        if switching:
            events += [(who[leaves], days[leaves] + supply, np.where(treated[who[leaves]], code["c"], code["t"]))]
        days = days + supply + random.integers(-lateness // 2, lateness + 1, len(who))
        who, days = who[~leaves & (days <= DAYS)], days[~leaves & (days <= DAYS)]
    events = np.unique(np.hstack([np.broadcast_arrays(*each) for each in events]), axis=1)
    owners, days, codes = events[:, events[1] <= DAYS]
    offsets, each = np.searchsorted(owners, np.arange(people + 1)), np.arange(people + 1)
    lists = {
        "days": days + INDEX_DAY,
        "codes": codes,
        "supplies": np.where(codes <= code["aspirin"], supply, 0),
        "care": codes * 0 + 8,
    }
    columns = {
        "person_id": ids,
        "birth_year": random.integers(1900, 1950, people),
        "sex": random.choice(["F", "M"], people),
        "death_day": pa.nulls(people),
        "spell_starts": list_array(each, ids * 0),
        "spell_ends": list_array(each, ids * 0 + INDEX_DAY + DAYS),
        **{name: list_array(offsets, items) for name, items in lists.items()},
    }
    return pa.table(columns).cast(SCHEMA).to_batches()[0]


def log_hazard_ratio(follow_up, treated, staying=None):
    """A Cox model of the first outcome, with Breslow's ties and weights by interval, and its robust standard error."""
    follow_up, day = pd.DataFrame(follow_up), np.arange(1, DAYS + 1)
    onsets = np.array([each[0] if len(each) else DAYS + 1 for each in follow_up["onsets"]])[:, None]
    weights = (day <= np.minimum(onsets, follow_up["as_treated_days"].to_numpy()[:, None])).astype(np.float32)
    if staying is not None:
        offsets, table = list_offsets(staying), np.zeros((len(staying), DAYS // INTERVAL), np.float32)
        table[owners_of(offsets), np.arange(offsets[-1]) - offsets[owners_of(offsets)]] = list_values(staying)
        weights *= table.repeat(INTERVAL, axis=1)
    events, arms = weights * (onsets == day), np.array([~treated, treated], np.float32)
    at_risk, cases, beta = (arms @ weights).astype(float), (arms @ events).astype(float), 0.0
    for _ in range(10):
        total = at_risk[0] + at_risk[1] * np.exp(beta)
        share = 1 - at_risk[0] / total
        information = cases.sum(axis=0) @ (share * (1 - share))
        beta += (cases[1].sum() - cases.sum(axis=0) @ share) / information
    scores = [
        events[treated == arm] @ (arm - share)
        - weights[treated == arm] @ ((arm - share) * np.exp(beta * arm) * cases.sum(axis=0) / total)
        for arm in (0, 1)
    ]
    return beta, np.linalg.norm(np.concatenate(scores)) / information
