import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rxcohort.errors import UserError
from rxcohort.simulator import Scenario, build_world, draw_population, marketscan, to_tables
from rxcohort.simulator.diabetes_catalogue import NULLS, OUTCOMES, TARGETS

pytestmark = pytest.mark.slow  # The first of them compiles a kernel.


@pytest.fixture(scope="module")
def world():
    return build_world(Scenario(codes=1_000, diabetes_share=1), 0)


def test_any_split_gives_the_same_people(world):
    whole, *parts = (to_tables(world, draw_population(world, 1, ids)) for ids in (300, range(70), range(70, 300)))
    for name, table in whole.items():
        assert table.equals(pa.concat_tables([part[name] for part in parts]))


def test_diagnoses_change_revision_in_october_2015(world):
    population = draw_population(world, 1, 500)
    events = to_tables(world, population)["events"].to_pandas().query("kind == 'diagnosis'")
    spans = events.groupby("system")["date"].agg(["min", "max"]).astype(str)
    assert spans.to_numpy().tolist() == [["2015-10-01", "2018-12-31"], ["2012-01-01", "2015-09-30"]]
    claims = marketscan.to_marketscan(world, population, "o").to_pandas()
    assert claims.groupby("DX1")["DXVER"].agg(set)[["25000", "E119"]].tolist() == [{"9"}, {"0"}]
    assert set(claims["table"]) == set(marketscan.table_names(world, "o"))


def test_within_a_person_events_fall_on_treated_days_as_planted(world):
    population = draw_population(world, 2, 20_000)
    events = pd.DataFrame(population.events).assign(day=lambda rows: rows["day"] - world.first_day)

    def having(codes):
        return events[world.codes["code"].isin(codes.replace("/", " ").split()).to_numpy()[events["code"]]]

    covered, treated = np.zeros((2, 20_000, 2_557), bool)
    for person, first, last in zip(*population.coverage.values(), strict=True):
        covered[person, first - world.first_day : last - world.first_day + 1] = True
    for person, day, supply in having(TARGETS)[["person_id", "day", "days_supply"]].to_numpy():
        treated[person, day + 1 : day + supply + 31] = True
    share = (treated & covered).sum(axis=1) / covered.sum(axis=1)
    states = {None: np.ones(20_000, bool), "leg_arteries": np.isin(range(20_000), having("4439/I739")["person_id"])}

    planted = [(each.code, np.where(states[each.only_in], each.ratio, 1)) for each in OUTCOMES.values()]
    for codes, ratio in [*planted, (NULLS, 1)]:
        cases = having(codes)
        chance = (ratio * share / (ratio * share + 1 - share))[cases["person_id"]]
        observed = treated[cases["person_id"], cases["day"]].sum()
        assert chance.sum() > 100
        assert abs(observed - chance.sum()) < 3.5 * np.sqrt((chance * (1 - chance)).sum()), codes


@pytest.mark.parametrize("fields", [{"diabetes_share": 1.5}, {"diabetes_share": 0.1, "codes": 100_000}])
def test_impossible_scenarios_are_refused(fields):
    with pytest.raises(UserError, match="must be from"):
        Scenario(**fields)
