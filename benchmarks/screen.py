"""How well the screen finds planted harms, beside three simpler screens.

python -m benchmarks.screen WORLD SEED... [--people 200000] [--no-harms]
"""

import argparse

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.kernel_embedding import embed
from benchmarks.screen_peers import gps
from benchmarks.screen_worlds import ScreenWorld, make, score
from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import users_of, values
from rxcohort.cohorts.design import plain_design
from rxcohort.cohorts.follow_up import follow
from rxcohort.cohorts.new_users import ALL_TIME, enrol
from rxcohort.screen.in_memory import screen_in_memory
from rxcohort.screen.outcomes import as_outcomes
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stats.shares import count_errors
from rxcohort.study.store import MemoryStore
from rxcohort.tables.claims import HIERARCHY
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS
from rxcohort.tables.screen import SCREEN, SCREEN_COMPARISONS, SCREEN_OUTCOMES


def crude_comparison(world: ScreenWorld, store: MemoryStore) -> pd.DataFrame:
    """As-treated rates of first diagnoses against those of the screen's nearest sound comparator, by their z-score."""
    outcomes, parts = as_outcomes(store.collect(SCREEN_OUTCOMES), len(world.codes)), []
    ids = world.codes.query("kind == 'drug'").set_index("code")["code_id"]
    for pair in store.collect(SCREEN_COMPARISONS).query("reason.isna()").drop_duplicates("drug").itertuples():
        design = plain_design(world.codes, [ids[pair.drug]], [ids[pair.comparator]])
        members = enrol(users_of(world.timelines, design.drugs), design, ALL_TIME)
        events, days = _events_and_days(
            follow(members, design, outcomes), values(members, "treated"), len(outcomes.names)
        )
        log_ratio = np.log((events[1] + 0.5) / days[1].clip(1) / ((events[0] + 0.5) / days[0].clip(1)))
        z = log_ratio / count_errors(log_ratio, events[1] + 0.5, events[0] + 0.5)
        parts.append(pd.DataFrame({"drug": pair.drug, "outcome": outcomes.names, "z": z})[events.sum(axis=0) >= 10])
    return _by_z(pd.concat(parts))


def _events_and_days(followed: pa.RecordBatch, treated: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each is [arm, outcome]."""
    owners, onsets = owners_of(list_offsets(followed["onsets"])), list_values(followed["onsets"])
    days, cells = values(followed, "as_treated_days"), treated[owners] * count + list_values(followed["outcomes"])
    lost = np.bincount(cells, (days[owners] - onsets.clip(0)).clip(0), 2 * count).reshape(2, -1)
    events = np.bincount(cells, (onsets > 0) & (onsets <= days[owners]), 2 * count).reshape(2, -1)
    return events, np.bincount(treated, days, 2)[:, None] - lost


def self_controlled_alone(ranked: pd.DataFrame) -> pd.DataFrame:
    """The screen's own calibrated self-controlled ratios, by their z-score."""
    spread = np.log(ranked["self_controlled_high"] / ranked["self_controlled_low"]) / 3.92
    return _by_z(ranked[["drug", "outcome"]].assign(z=np.log(ranked["self_controlled_ratio"]) / spread))


def _by_z(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(rank=rows["z"].rank(ascending=False, method="first"))


def measure(world: ScreenWorld, has_harms: bool) -> dict[str, float]:
    embeddings, groups = embed(world.timelines, world.codes)
    known = {EMBEDDINGS: embeddings, CODE_GROUPS: groups, HIERARCHY: world.hierarchy}
    store = screen_in_memory(world.timelines, world.codes, known, ScreenSettings())
    ranked = store.collect(SCREEN)
    found = {
        "tests": len(ranked),
        "harms": (world.truth["kind"] == "harm").sum(),
        **score(ranked, world.truth)._asdict(),
    }
    if not has_harms:
        return found | {"least_q": ranked["q"].min()}
    peers = {
        "gps": gps(world.timelines, world.codes, world.hierarchy),
        "crude_comparison": crude_comparison(world, store),
        "self_controlled": self_controlled_alone(ranked),
    }
    return found | {name: score(ranking, world.truth).average_precision for name, ranking in peers.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", choices=["chronic", "acute"])
    parser.add_argument("seeds", type=int, nargs="+", help="seed 1 was used for tuning")
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--no-harms", dest="has_harms", action="store_false")
    options = parser.parse_args()
    for seed in options.seeds:
        found = measure(make(options.world, seed, options.people, options.has_harms), options.has_harms)
        print(options.world, seed, *(f"{name}={value:.6g}" for name, value in found.items()), flush=True)
