import math
from collections import Counter, defaultdict
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rxcohort.embedding.pair_counts import count_in_memory, merge_counts, partial_counts, repacked
from rxcohort.embedding.skipgrams import ONE, Skipgrams
from rxcohort.embedding.vocabulary import choose_vocabulary
from rxcohort.errors import UserError
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.hashing import mix, uniform
from tests.embedding.people import (
    COUGH,
    DRUG_A,
    DRUG_B,
    FEVER,
    RASH,
    SCAN,
    SWAB,
    Person,
    cells,
    codes_table,
    populations,
    starts,
    to_batch,
)

CODES = codes_table()


def finder(**settings):
    chosen = EmbeddingSettings(**{"min_people": 50, **settings})
    return Skipgrams(CODES, choose_vocabulary(CODES, chosen), chosen)


def pairs(people, hashes=None, **settings):
    found = Counter()
    for (_, code, label), n in cells(count_in_memory([to_batch(people, hashes)], finder(**settings))).items():
        found[code, label] += n / ONE
    return found


def naive_pairs(people, weeks, period, power, first, last):
    found = Counter()
    for day, drug, history in (start for person in people for start in starts(person)):
        periods = defaultdict(list)
        for when, code in history:
            if code != SWAB and first <= when and day <= last:
                periods[(day - when) // period].append((day - when, code, 1 / CODES["people"][code] ** power))
        for events in periods.values():
            for gap, code, weight in events:
                inside = math.erfc(gap / (7 * weeks) / math.sqrt(2))
                found[code, drug] += inside * weight / sum(weight for *_, weight in events)
    return found


def assert_close(found, expected, tolerance):
    for pair in {*found, *expected}:
        assert found[pair] == pytest.approx(expected[pair], abs=tolerance), pair


def test_worked_examples():
    assert pairs([Person([(220, COUGH), (500, DRUG_A)])]) == {(COUGH, DRUG_A): pytest.approx(0.317, abs=5e-4)}
    shared = pairs([Person([(220, COUGH), (220, FEVER), (500, DRUG_A)])])
    assert shared == pytest.approx({(COUGH, DRUG_A): 0.212, (FEVER, DRUG_A): 0.106}, abs=5e-4)


def test_only_diagnoses_of_the_day_itself_are_history():
    events = [(500, DRUG_A), (500, DRUG_B), (500, COUGH), (500, SCAN), (501, FEVER), (530, DRUG_A)]
    assert pairs([Person(events)]) == {(COUGH, DRUG_A): 1, (COUGH, DRUG_B): 1}


@given(
    populations,
    st.sampled_from([4, 40]),
    st.sampled_from([1, 30, 61]),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([(0, 9000), (400, 9000), (0, 461)]),
)
def test_expected_counts_match_a_naive_count(people, weeks, period, power, span):
    first, last = (date(1970, 1, 1) + timedelta(day) for day in span)
    found = pairs(people, window_weeks=weeks, period_days=period, downsampling=power, first_date=first, last_date=last)
    assert_close(found, naive_pairs(people, weeks, period, power, *span), 30 / ONE)


def test_the_mean_of_many_draws_is_the_expected_count():
    history = [(100, RASH), (330, COUGH), (335, FEVER), (350, RASH), (650, SCAN), (690, RASH), (700, COUGH)]
    person, copies = Person([*history, (400, DRUG_B), (700, DRUG_A)]), 100_000
    expected = pairs([person])
    drawn = pairs([person] * copies, skipgrams="sampled")
    assert len(expected) == 8 and all(n == int(n) for n in drawn.values())
    assert_close(Counter({pair: n / copies for pair, n in drawn.items()}), expected, 4 * math.sqrt(0.5 / copies))


def test_a_draw_takes_one_event_a_period_and_one_window_a_start():
    person = Person([(300, COUGH), (500, FEVER), (700, RASH), (690, SCAN), (700, DRUG_A)])
    draws = [{code for code, _ in pairs([person], hashes=[key], skipgrams="sampled")} for key in range(100)]
    assert not any({RASH, SCAN} <= drawn for drawn in draws)
    assert any(COUGH in drawn for drawn in draws)
    assert all(FEVER in drawn for drawn in draws if COUGH in drawn)


@given(populations, st.sampled_from(["expected", "sampled"]), st.randoms(use_true_random=False))
def test_counts_do_not_depend_on_order_batches_or_memory(people, mode, random):
    find = finder(skipgrams=mode)
    whole = cells(count_in_memory([to_batch(people)], find))
    order = random.sample(range(len(people)), len(people))
    shuffled = to_batch([people[row] for row in order], order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rxcohort.embedding.pair_counts.MOST_BYTES", random.choice([3, 300, 30_000]))
        patch.setattr("rxcohort.embedding.packed_cells.CELLS_A_BLOB", 3)
        patch.setattr("rxcohort.claims.timelines.EVENTS_AT_ONCE", 3)
        patch.setattr("rxcohort.embedding.events.HISTORY_AT_ONCE", 3)
        assert cells(count_in_memory([shuffled[:2], shuffled[2:]], find)) == whole


@given(populations, populations, st.sampled_from(["expected", "sampled"]))
def test_subtracting_old_timelines_and_adding_new_ones_equals_a_recount(old, new, mode):
    find, ids = finder(skipgrams=mode), range(len(CODES))
    # The same people are on both sides, under the same hashes.
    changes = to_batch([*old, *old, *new], [*range(len(old))] * 2 + [*range(len(old), len(old) + len(new))])
    changes = changes.append_column("sign", pa.array([-1] * len(old) + [1] * (len(old) + len(new))))
    packed = [*repacked(count_in_memory([to_batch(old)], find), ids), *partial_counts([changes], find)]
    assert cells(merge_counts(packed, find.parts, ids)) == cells(count_in_memory([to_batch([*old, *new])], find))


@pytest.mark.parametrize(("sizes", "folds"), [([50], [0, 1, 1, 1, 1]), ([10, 50], [0, 1, 2, 3, 4])])
def test_all_of_a_person_is_in_one_fold(sizes, folds):
    person = Person([(400, COUGH), (400, DRUG_A), (900, DRUG_B)])
    for key, fold in zip(range(-5, 0), folds, strict=True):
        assert {part for part, *_ in cells(count_in_memory([to_batch([person], [key])], finder(size=sizes)))} == {fold}


def test_the_largest_count_of_one_person_leaves_room_for_billions():
    daily = Person([*((day, COUGH) for day in range(20_000)), (19_999, DRUG_A)], [(0, 20_000)])
    assert 2**11 < pairs([daily], window_weeks=520, period_days=1)[COUGH, DRUG_A] < 2**12


def test_the_vocabulary_needs_more_than_min_people():
    assert COUGH not in set(choose_vocabulary(CODES, EmbeddingSettings())["code_id"])
    with pytest.raises(UserError, match=r"is empty.*2,500.*embedding\.min_people"):
        choose_vocabulary(CODES, EmbeddingSettings(min_people=2500))
    with pytest.raises(UserError, match="has no drug"):
        choose_vocabulary(CODES, EmbeddingSettings(min_people=900))


def test_hashes_are_splitmix64_and_uniform():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert mix(np.array([1234567]), np.arange(3)).tolist() == published
    assert stats.kstest(uniform(np.arange(-5000, 5000), 0), "uniform").pvalue > 0.01
