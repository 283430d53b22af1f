"""The worlds in which a screen is measured, and its score."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.screen_peers import gps
from benchmarks.screen_worlds import SHAPES, make, score


def on_drug(events: pd.DataFrame, drug: str, leaves: tuple[str, ...]) -> tuple[int, int]:
    """Diagnoses without the same code in the 60 days before, on the days that fills cover; and those days."""
    fills, claims = (events[events["code"].isin(codes)].sort_values(["person", "day"]) for codes in ([drug], leaves))
    new = claims[~(claims.groupby(["person", "code"], observed=True)["day"].diff() <= 60)]
    starts, onsets = (rows["person"].to_numpy(int) * 10**5 + rows["day"].to_numpy() for rows in (fills, new))
    ends = np.minimum(starts + fills["days_supply"].to_numpy() - 1, np.append(starts[1:], 10**12))
    last = np.searchsorted(starts, onsets) - 1
    return ((last >= 0) & (onsets <= ends[last])).sum(), (ends - starts).sum()


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_the_planted_ratios_are_in_the_claims_and_the_switch_takes_them_out(name):
    harmful, harmless = (make(name, 3, 20_000, harms) for harms in (True, False))
    harms = harmful.truth[harmful.truth["kind"] == "harm"]
    assert len(harms) >= 8
    assert harms["ratio"].between(2, 4).all()
    assert harmless.truth["ratio"].max() == 1
    (cases, days), (null_cases, null_days) = (
        np.array([on_drug(events, harm.drug, harm.leaves) for harm in harms.itertuples()]).T
        for events in (harmful.tables()[2], harmless.tables()[2])
    )
    expected = null_cases / null_days * days
    assert (cases > 1.3 * expected).all()
    assert cases.sum() / (expected * harms["ratio"]).sum() == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_the_files_hold_the_timelines_and_the_truth_names_their_codes(tmp_path):
    world = make("chronic", 1, 10_000)
    world.write(tmp_path)
    written = pd.read_parquet(tmp_path / "events.parquet").drop_duplicates(["person_id", "date", "code"])
    assert len(written) == len(world.timelines["days"].flatten())
    harms = world.truth[world.truth["kind"] == "harm"]
    assert {*harms["drug"], *harms["outcome"]} <= {*world.codes["code"], *world.hierarchy["ancestor"]}
    assert score(harms.assign(rank=range(len(harms))), world.truth).average_precision == 1
    ranking = gps(world.timelines, world.codes, world.hierarchy)
    assert score(ranking, world.truth).average_precision > 10 * len(harms) / len(ranking)


def test_a_harm_counts_once_at_its_best_row():
    truth = pd.DataFrame(
        [
            ("a", "harm", ("I210", "I211")),
            ("b", "harm", ("K250",)),
            ("c", "harm", ("N170",)),  # Never ranked.
            ("a", "protective", ("E110",)),
        ],
        columns=["drug", "kind", "leaves"],
    )
    ranking = pd.DataFrame(
        [
            ("a", "I211", 1, True),  # Within a harmed category.
            ("a", "icd10:I21", 2, True),  # The same harm again.
            ("b", "K251", 3, True),  # Beside the harmed leaf.
            ("a", "E110", 4, False),
            ("b", "icd10:K25", 5, True),  # Above the harmed leaf.
            ("b", "I210", 6, False),  # Another drug's harm.
            ("c", "N170", None, False),
        ],
        columns=["drug", "outcome", "rank", "signal"],
    )
    assert score(ranking[::-1], truth) == pytest.approx(((1 + 2 / 4) / 3, 1 / 3, 2, 1))
    assert score(ranking.drop(columns="signal"), truth).false_share == 0
    assert score(ranking, truth[truth["kind"] != "harm"]).false_signals == 4
