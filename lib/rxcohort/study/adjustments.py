"""The methods that make the arms alike. Each is a function that weighs the people of a bin, and a row of `METHODS`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rxcohort.stats.matching import Caliper, greedy_match

# What the primary method's distance is made of, relative to the spread of the whitened choice vectors: the spread
# of the whitened summary vectors, and a difference of one caliper. Without the last, the nearest comparator tends to
# lie at the side of the caliper where comparators are commoner.
SUMMARY_WEIGHT, CALIPER_WEIGHT = 0.25, 0.25
#: Full matching gives a person at most this many partners. More would add little precision.
MOST_PARTNERS = 10


class Block(NamedTuple):
    """The people of one bin, or of a random part of a large one, in random order. Earlier people win ties."""

    treated: np.ndarray
    logits: np.ndarray
    summaries: np.ndarray
    """The whitened health summary vectors."""
    choices: np.ndarray
    """The whitened choice vectors."""
    caliper: float
    """The largest difference in logits within a pair."""
    ratio: int | None
    """The most comparators matched to one target, if the settings say."""
    target_share: float
    """The share of targets in the whole cohort."""
    stratum_shares: np.ndarray
    """The share of targets in each person's stratum of the score."""


class Weighting(NamedTuple):
    """What a method makes of each person of a `Block`."""

    sets: np.ndarray
    """The position of the target of the person's matched set, or the person's own if they are in none."""
    weights: np.ndarray
    """The person's weight in the analysis. 0 leaves them out."""


class Method(NamedTuple):
    weigh: Callable[[Block], Weighting]
    is_matching: bool = False
    """Whether it forms matched sets, which `pairs`, `matching` and `match_check` then describe."""
    needs_embeddings: bool = False
    is_balanced: bool = False
    """Whether its weights are then tilted to make the arms equal in what most decides the choice of drug."""
    is_always_run: bool = True
    """Whether every study gives its estimates, or only a study whose `method` it is."""


def weigh_equally(block: Block) -> Weighting:
    return _unmatched(np.ones(len(block.treated)))


def weigh_by_overlap(block: Block) -> Weighting:
    """Weighs each person by their probability of being in the other arm."""
    return _unmatched(expit(np.where(block.treated, -block.logits, block.logits)))


def weigh_to_targets(block: Block) -> Weighting:
    """Weighs each comparator by their odds of being a target."""
    return _unmatched(np.where(block.treated, 1, np.exp(block.logits)))


def weigh_to_everybody(block: Block) -> Weighting:
    """Weighs each person by their arm's share over their probability of being in it."""
    return _to_everybody(block, expit(block.logits))


def weigh_by_strata(block: Block) -> Weighting:
    """Gives each arm the cohort's spread over the strata of the score. A stratum with one arm only is left out."""
    return _to_everybody(block, block.stratum_shares)


def match_on_propensity(block: Block) -> Weighting:
    return _match_targets(block, block.logits[:, None])


def match_on_summaries(block: Block) -> Weighting:
    """The paper's method: the nearest health summary vector, with no caliper."""
    return _match_targets(block._replace(caliper=np.inf), block.summaries)


def match_fully(block: Block) -> Weighting:
    """Pairs the nearest within the caliper, by both vectors and the logit. Those left over then join a pair.

    With a `ratio`, only comparators join. A person weighs twice the share of their set that is of the other arm.
    """
    treated, scaled_logits = block.treated, (block.logits - block.logits[0]) * CALIPER_WEIGHT / block.caliper
    points = np.column_stack([block.choices, scaled_logits, SUMMARY_WEIGHT * block.summaries])
    targets, comparators = np.flatnonzero(treated), np.flatnonzero(~treated)
    # Where comparators are too few, the targets most like one of them choose first.
    targets, nearest = _nearest(block, points, targets, comparators, replace=True)
    targets = targets[np.argsort(np.square(points[targets] - points[nearest]).sum(axis=1), kind="stable")]
    targets, comparators = _nearest(block, points, targets, comparators)
    sets, is_free = np.arange(len(treated)), np.ones(len(treated), bool)
    sets[comparators], is_free[targets], is_free[comparators] = targets, False, False

    points = points[:, : block.choices.shape[1] + 1]
    if block.ratio is None:
        hosts, joining = _nearest(block, points, comparators, np.flatnonzero(is_free & treated), MOST_PARTNERS - 1)
        sets[joining], targets = sets[hosts], targets[~np.isin(targets, sets[hosts])]
    more = (block.ratio or MOST_PARTNERS) - 1
    hosts, joining = _nearest(block, points, targets, np.flatnonzero(is_free & ~treated), more)
    sets[joining] = hosts
    shares = np.bincount(sets, treated)[sets] / np.bincount(sets)[sets]
    return Weighting(sets, 2 * np.where(treated, 1 - shares, shares))


#: The unadjusted method, which every other is judged against.
CRUDE = "crude"
#: In the order in which they are shown.
METHODS = {
    CRUDE: Method(weigh_equally),
    "propensity": Method(match_on_propensity, is_matching=True),
    "embedding": Method(match_on_summaries, is_matching=True, needs_embeddings=True),
    "embedding_caliper": Method(match_fully, is_matching=True, needs_embeddings=True, is_balanced=True),
    "overlap": Method(weigh_by_overlap),
    "att": Method(weigh_to_targets, is_always_run=False),
    "ate": Method(weigh_to_everybody, is_always_run=False),
    "stratified": Method(weigh_by_strata, is_always_run=False),
}


def _unmatched(weights: np.ndarray) -> Weighting:
    return Weighting(np.arange(len(weights)), weights)


def _to_everybody(block: Block, chances: np.ndarray) -> Weighting:
    own = np.where(block.treated, chances / block.target_share, (1 - chances) / (1 - block.target_share))
    return _unmatched(np.divide(1, own, out=np.zeros(len(own)), where=(chances > 0) & (chances < 1)))


def _nearest(
    block: Block, points: np.ndarray, choosers: np.ndarray, pool: np.ndarray, rounds: int = 1, replace: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the two people of each pair. In each round the `choosers` take from the `pool` in turn."""
    caliper = Caliper(block.logits[choosers], block.logits[pool], block.caliper) if block.caliper < np.inf else None
    pairs = greedy_match(points[choosers], points[pool], caliper=caliper, ratio=rounds, replace=replace)
    return choosers[pairs[0]], pool[pairs[1]]


def _match_targets(block: Block, points: np.ndarray) -> Weighting:
    """Matched sets of one target each, whose comparators share that target's weight."""
    arms = np.flatnonzero(block.treated), np.flatnonzero(~block.treated)
    targets, comparators = _nearest(block, points, *arms, block.ratio or 1)
    sets, weights = np.arange(len(block.treated)), np.zeros(len(block.treated))
    sets[comparators] = targets
    weights[targets] = 1
    weights[comparators] = 1 / np.bincount(targets)[targets]
    return Weighting(sets, weights)
