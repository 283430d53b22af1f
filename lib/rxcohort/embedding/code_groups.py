"""Pools codes that stand for one thing, with no hierarchy given.

The vectors propose groups, and the people decide: a code belongs to a group if its people have the group's other codes
about as often as the members' people do, and far more often than chance gives.

Everywhere, `code_sets` is people x code ids, and `groups` holds each code's group, or -1 for none.
"""

import numpy as np
import pandas as pd
from numba import njit
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from rxcohort.claims.timelines import runs_of
from rxcohort.embedding.spectrum import Spectrum, spectrum_of
from rxcohort.embedding.vectors import unit
from rxcohort.tables.arrow import matrix
from rxcohort.tables.embedding import INDICATION

MOST_PROPOSALS = 2_000
LEAST_SIMILARITY = 0.6
FAINT_DIRECTIONS = 32
#: The last search starts from all the codes left that less than this share of the people have.
FAINT_SHARE = 0.003
#: It keeps this share of them each round, until they meet so many times as often as by chance.
KEPT_A_ROUND, CORE_RATIO = 0.9, 6
#: Codes are moved for at most so many rounds, while more than this share of the grouped ones change place.
ROUNDS, LEAST_MOVES = 8, 0.02
#: A code is judged by at most so many of its people.
MOST_WITNESSES = 150
#: A group needs so many people with two of its codes, and its codes must go together with this odds ratio.
LEAST_SHARED, LEAST_ODDS_RATIO = 10, 4
#: Two groups stay apart if that gains this many times what sorting their codes in two could gain by chance.
SPLIT_GAIN = 3
#: A code is one of its group's rare ones if it has less than this share of the group's people.
RARE_SHARE = 0.05
RARE_CODES, WHOLE_GROUP = range(2)
_SEEDS_AT_ONCE, _WITNESSES_AT_ONCE = 200, 200_000
#: The offsets and columns of a sparse matrix.
_Lists = tuple[np.ndarray, np.ndarray]


def code_groups(code_sets: sparse.csr_matrix, spectrum: Spectrum) -> pd.DataFrame:
    """The `code_groups` table."""
    people = code_sets.getnnz(axis=0)
    witnesses = _witnesses(code_sets, people > 1)
    groups = _settled(code_sets, witnesses, _proposed(spectrum, people > 1))

    def with_more(proposed: np.ndarray) -> np.ndarray:
        """Add groups of the codes that have none."""
        left = sparse.diags(groups < 0, dtype=np.float32) @ witnesses
        found = _settled(code_sets, left, _numbered(proposed))
        return np.where(found < 0, groups, found + groups.max(initial=-1) + 1)

    # A disease that is spread over many rare codes is faint beside the others, so it is sought once they are gone.
    is_left = (people > 1) & (groups < 0)
    groups = with_more(_proposed(spectrum_of(code_sets, FAINT_DIRECTIONS, is_left), is_left))
    # One that is too faint for any eigenvector is what remains of all the rare codes when the unrelated drop out.
    groups = with_more(_core(code_sets, (people > 1) & (groups < 0) & (people < FAINT_SHARE * code_sets.shape[0])))
    groups = _settled(code_sets, witnesses, _merged(code_sets, groups))
    tables = [
        pd.DataFrame({"code_id": np.flatnonzero(each >= 0), "level": level, "group": each[each >= 0]})
        for level, each in {RARE_CODES: _rare_codes(code_sets, groups), WHOLE_GROUP: groups}.items()
    ]
    return pd.concat(tables, ignore_index=True).astype(np.int32)


def groups_of_vectors(embeddings: pd.DataFrame) -> pd.DataFrame:
    """The `code_groups` of imported vectors. No claims are consulted, so a study depends on the vectors alone."""
    rows = embeddings[embeddings["role"] == INDICATION].sort_values(["kind", "system", "code"])
    if rows.empty:
        return pd.DataFrame(columns=["code_id", "level", "group"], dtype=np.int32)
    vectors = matrix(rows) - matrix(rows).mean(axis=0)
    groups = _proposed(Spectrum(vectors, vectors.shape[1]), np.ones(len(rows), bool))
    return rows[["code_id"]].assign(level=WHOLE_GROUP, group=groups)[groups >= 0].astype(np.int32)


def _witnesses(code_sets: sparse.csr_matrix, among: np.ndarray) -> sparse.csr_matrix:
    """Code ids x people: the first people of each code `among` them. People come in a random order."""
    people = code_sets.T.tocsr()
    sizes = np.minimum(np.diff(people.indptr), MOST_WITNESSES) * among
    offsets = np.append(0, sizes.cumsum())
    kept = np.arange(offsets[-1]) + (people.indptr - offsets)[:-1].repeat(sizes)
    return sparse.csr_matrix((np.ones(len(kept), np.float32), people.indices[kept], offsets), people.shape)


def _proposed(spectrum: Spectrum, among: np.ndarray) -> np.ndarray:
    """Propose groups: in turn, the strongest code that is left gathers the codes whose vectors are like its own."""
    loadings = spectrum.loadings[:, : spectrum.rank]
    lengths = np.linalg.norm(loadings, axis=1) * among
    ids = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    groups, count = np.full(len(loadings), -1), 0
    while len(ids) and count < MOST_PROPOSALS:
        vectors, is_left = unit(loadings[ids]), np.ones(len(ids), bool)
        for seed, similarity in enumerate(vectors[:_SEEDS_AT_ONCE] @ vectors.T):
            if is_left[seed]:
                around = np.flatnonzero(is_left & (similarity > LEAST_SIMILARITY / 3))
                centre = unit(loadings[ids[around[similarity[around] > LEAST_SIMILARITY]]].sum(axis=0))
                near = np.append(around[vectors[around] @ centre > LEAST_SIMILARITY], seed)
                groups[ids[near]], is_left[near], count = count, False, count + 1
        ids = ids[is_left]
    return _numbered(groups)


def _core(code_sets: sparse.csr_matrix, among: np.ndarray) -> np.ndarray:
    """One group of the codes `among` them that go together most, found by shedding the others a few at a time."""
    ids, sizes = np.flatnonzero(among), np.diff(code_sets.indptr)
    has, groups = code_sets[:, ids].astype(float), np.full(len(among), -1)
    exposures, is_kept = (sizes - 1) @ has, np.ones(len(ids), bool)
    while (count := is_kept.sum()) >= LEAST_SHARED:
        held = has @ is_kept
        shared = np.where(is_kept, (held > 1) @ has, (held > 0) @ has)
        expected = exposures * np.count_nonzero(held) / sizes.sum()
        if shared[is_kept].sum() > CORE_RATIO * expected[is_kept].sum():
            groups[ids[is_kept]] = 0
            break
        best = np.argsort((expected - shared) / np.sqrt(expected), kind="stable")[: int(KEPT_A_ROUND * count)]
        is_kept = np.isin(range(len(ids)), best)
    return groups


def _settled(
    code_sets: sparse.csr_matrix,
    witnesses: sparse.csr_matrix,
    groups: np.ndarray,
) -> np.ndarray:
    for _ in range(ROUNDS):
        if (groups < 0).all():
            break
        before, groups = groups, _likeliest(code_sets, witnesses, groups)
        has_settled = np.sum(groups != before) <= LEAST_MOVES * np.sum(groups >= 0)
        groups = _numbered(groups)
        if has_settled:
            break
    return groups


def _likeliest(code_sets: sparse.csr_matrix, witnesses: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """Move each code to its likeliest group, or to none."""
    held, sizes, people = _held(code_sets, groups), np.diff(code_sets.indptr), np.diff(witnesses.indptr)
    with_one, members = held.getnnz(axis=0), np.flatnonzero(groups >= 0)
    with_two = np.bincount(held.indices[held.data > 1], minlength=held.shape[1])
    # People with many codes have more of every group by chance.
    exposure = witnesses @ (sizes - 1.0) / np.maximum(people, 1) / sizes.mean()

    def by_chance(codes: np.ndarray, with_others: np.ndarray) -> np.ndarray:
        return 1 - (1 - np.clip(with_others / len(sizes), 1e-9, 1 - 1e-9)) ** exposure[codes]

    own = groups[members]
    shared = _with_another(_lists(witnesses), _lists(held), held.data, groups)[members]
    chances = by_chance(members, with_one[own] - (people[members] - shared))
    total = np.bincount(own, people[members])
    observed, expected = (np.bincount(own, each) for each in (shared, people[members] * chances))
    ratios = (observed + 0.5) / (total - observed + 0.5) * (total - expected + 0.5) / (expected + 0.5)
    is_sound = (with_two >= LEAST_SHARED) & (ratios >= LEAST_ODDS_RATIO)
    log_priors = np.where(is_sound, np.log(np.bincount(own) / len(groups)), -np.inf)

    def supported(codes: np.ndarray, group: np.ndarray, shared: np.ndarray, chances: np.ndarray) -> list[np.ndarray]:
        """The codes and groups whose log odds of belonging together are positive, with those log odds."""
        ratio = ratios[group]
        log_odds = shared * np.log(ratio) - people[codes] * np.log1p(chances * (ratio - 1)) + log_priors[group]
        return [each[log_odds > 0] for each in (codes, group, log_odds)]

    # With no more shared people than this, no code could outweigh the prior.
    least_shared = -log_priors / np.log(np.maximum(ratios, 1.001))
    found = [supported(members, own, shared, chances)]
    for run in runs_of(witnesses.indptr, _WITNESSES_AT_ONCE):
        codes, group, shared = _other_groups(_lists(witnesses), _lists(held), groups, least_shared, run.start, run.stop)
        found.append(supported(codes, group, shared, by_chance(codes, with_one[group])))
    codes, group, gains = map(np.concatenate, zip(*found, strict=True))
    best = np.lexsort((-gains, codes))
    best = best[np.diff(codes[best], prepend=-1) > 0]
    moved = np.full(len(groups), -1)
    moved[codes[best]] = group[best]
    return moved


def _merged(code_sets: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """Join groups that go together strongly, and whose pairs of codes are no better explained by keeping them apart."""
    if (groups < 0).all():
        return groups
    held, sizes = _held(code_sets, groups), np.diff(code_sets.indptr).astype(float)
    entries, codes = np.asarray(held.sum(axis=0), float).ravel(), np.bincount(groups + 1)[1:]
    observed = (held.T @ held).toarray() - np.diag(entries)
    expected = np.outer(entries, entries) * (sizes @ (sizes - 1)) / sizes.sum() ** 2
    one, other = np.nonzero(np.triu(observed > np.maximum(LEAST_ODDS_RATIO * expected, LEAST_SHARED), 1))
    # The pairs within each of two groups, and between them.
    seen, chance = (np.array([m[one, one] / 2, m[other, other] / 2, m[one, other]]) for m in (observed, expected))
    gain = special.rel_entr(seen, chance).sum(axis=0) - special.rel_entr(seen.sum(axis=0), chance.sum(axis=0))
    both = codes[one] + codes[other]
    is_joined = gain < -SPLIT_GAIN * (special.rel_entr(codes[one], both) + special.rel_entr(codes[other], both))
    links = sparse.coo_matrix((np.ones(is_joined.sum()), (one[is_joined], other[is_joined])), observed.shape)
    return np.append(connected_components(links, directed=False)[1], -1)[groups]


def _rare_codes(code_sets: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """The groups without their common codes, where the rest still have most of the people.

    A common code, such as a drug with other uses too, would blur what many rare codes say exactly.
    """
    people = _people(code_sets, groups)
    rare = np.where(code_sets.getnnz(axis=0) < RARE_SHARE * people, groups, -1)
    left = _people(code_sets, rare)
    return _numbered(np.where((left > people / 2) & (left < people), rare, -1))


def _people(code_sets: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
    """For each code, how many people have any code of its group."""
    return np.append(_held(code_sets, groups).getnnz(axis=0), 0)[groups]


def _held(code_sets: sparse.csr_matrix, groups: np.ndarray) -> sparse.csr_matrix:
    """People x groups: how many codes each has of each."""
    shape = code_sets.shape[0], groups.max(initial=-1) + 1
    return sparse.csr_matrix(_count_by_group(code_sets.indptr, code_sets.indices, groups, shape[1]), shape)


def _lists(rows: sparse.csr_matrix) -> _Lists:
    return rows.indptr, rows.indices.astype(np.int32, copy=False).view(np.uint32)


@njit(cache=True, nogil=True)
def _with_another(witnesses: _Lists, held: _Lists, counts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each code in a group, how many of its witnesses have two of that group's codes or more."""
    (offsets, people), (held_offsets, held_groups) = witnesses, held
    shared = np.zeros(len(groups), np.float32)
    for code in np.flatnonzero(groups >= 0):
        found, own = 0, np.uint32(groups[code])
        for person in people[offsets[code] : offsets[code + 1]]:
            for entry in range(np.uint64(held_offsets[person]), np.uint64(held_offsets[person + 1])):
                found += (held_groups[entry] == own) & (counts[entry] > 1)
        shared[code] = found
    return shared


@njit(cache=True, nogil=True)
def _other_groups(
    witnesses: _Lists, held: _Lists, groups: np.ndarray, least_shared: np.ndarray, first: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Among codes `first:stop`, each code and other group that over `least_shared` witnesses have, and their number."""
    (offsets, people), (held_offsets, held_groups) = witnesses, held
    most = 0
    for person in people[offsets[first] : offsets[stop]]:
        most += held_offsets[person + 1] - held_offsets[person]
    codes, others, shared = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most, np.float32)
    size, totals = 0, np.zeros(len(least_shared), np.int32)
    for code in range(first, stop):
        if offsets[code] == offsets[code + 1]:
            continue
        for person in people[offsets[code] : offsets[code + 1]]:
            for entry in range(np.uint64(held_offsets[person]), np.uint64(held_offsets[person + 1])):
                totals[held_groups[entry]] += 1
        for group, total in enumerate(totals):
            if total > max(least_shared[group], 0) and group != groups[code]:
                codes[size], others[size], shared[size] = code, group, total
                size += 1
        totals[:] = 0
    return codes[:size], others[:size], shared[:size]


@njit(cache=True, nogil=True)
def _count_by_group(offsets: np.ndarray, codes: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    counts, columns, ends = np.zeros(len(codes), np.float32), np.empty_like(codes), np.zeros_like(offsets)
    places = np.full(count, -1)
    size = 0
    for person in range(len(offsets) - 1):
        for code in codes[offsets[person] : offsets[person + 1]]:
            group = groups[code]
            if group >= 0:
                if places[group] < ends[person]:
                    places[group], columns[size] = size, group
                    size += 1
                counts[places[group]] += 1
        ends[person + 1] = size
    return counts[:size], columns[:size], ends


def _numbered(groups: np.ndarray) -> np.ndarray:
    """The groups of more than one code, numbered from 0."""
    is_kept = np.bincount(groups + 1)[1:] > 1
    return np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)[groups]
