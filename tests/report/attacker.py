"""Works out what follows from published counts. It knows nothing of how they were chosen."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def derivable_small_counts(people, published, asked):
    """The sets among `asked` that hold 1 to 10 people, and whose size follows from those of the `published` sets.

    `people` counts each kind of person, and a set is a mask over the kinds.
    """
    small = [mask for mask in asked if 1 <= people @ mask <= 10]
    if not small or not len(published):
        return []
    known = np.array(published, float)
    possible = _possible_kinds(known, known @ people)
    # Among the kinds that can exist, a size is fixed just when its set is a linear combination of the published ones.
    sets = np.array(small, float)[:, possible]
    unexplained = sets - sets @ np.linalg.pinv(known[:, possible], 1e-9) @ known[:, possible]
    return [mask for mask, rest in zip(small, unexplained, strict=True) if np.abs(rest).max() < 1e-6]


def _possible_kinds(known, sizes):
    """By a linear programme: the kinds of which some population that agrees with the sizes has anybody."""
    kinds = known.shape[1]
    identity, little = sparse.identity(kinds), 1 / (4 * kinds)
    solution = linprog(
        np.r_[np.zeros(kinds), -np.ones(kinds)],
        A_ub=sparse.hstack([-identity, identity]),
        b_ub=np.zeros(kinds),
        A_eq=np.hstack([known, np.zeros_like(known)]),
        b_eq=sizes,
        bounds=[(0, None)] * kinds + [(0, little)] * kinds,
    )
    return solution.x[kinds:] > little / 100
