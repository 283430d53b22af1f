"""Time the greedy Mahalanobis match of one 50-dimensional bin against R MatchIt and scikit-learn.

    python -m benchmarks.matching            # Rscript on PATH, with MatchIt

Everything runs on one thread, and the timings include the covariance. The two slow peers run once.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances_chunked
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.results import store_times
from rxcohort.stats.matching import Caliper, greedy_match, whiten, whitener

TARGETS, CONTROLS, DIMENSIONS = 6_700, 22_980, 50


def pooled_covariance(targets: np.ndarray, controls: np.ndarray) -> np.ndarray:
    residuals = np.vstack([targets - targets.mean(axis=0), controls - controls.mean(axis=0)])
    return residuals.T @ residuals / (len(residuals) - 2)


def whitened(targets: np.ndarray, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    whitening = whitener(pooled_covariance(targets, controls))
    return whiten(targets, whitening), whiten(controls, whitening)


def take_in_turn(distance_rows) -> np.ndarray:
    chosen, taken = [], np.zeros(CONTROLS)
    for distances in distance_rows:
        chosen.append((distances + taken).argmin())
        taken[chosen[-1]] = np.inf
    return np.array(chosen)


def ours(targets: np.ndarray, controls: np.ndarray) -> np.ndarray:
    return greedy_match(*whitened(targets, controls))[1]


def exact_loop(targets: np.ndarray, controls: np.ndarray) -> np.ndarray:
    targets, controls = whitened(targets, controls)
    return take_in_turn(cdist(target[None], controls, "sqeuclidean")[0] for target in targets)


def scikit_learn_mahalanobis(targets: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """The search alone: each target's nearest control, taken or not."""
    inverse = np.linalg.inv(pooled_covariance(targets, controls))
    search = NearestNeighbors(n_neighbors=1, metric="mahalanobis", metric_params={"VI": inverse}).fit(controls)
    return search.kneighbors(targets, return_distance=False)[:, 0]


def scikit_learn_whitened(targets: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """The fastest that scikit-learn allows: whiten by hand, then take Euclidean distances in chunks."""
    chunks = pairwise_distances_chunked(*whitened(targets, controls), working_memory=16, squared=True)
    return take_in_turn(row for chunk in chunks for row in chunk)


def matchit(targets: np.ndarray, controls: np.ndarray) -> tuple[float, np.ndarray]:
    """Timed inside R, without its start or the files."""
    with tempfile.TemporaryDirectory() as folder:
        np.vstack([targets, controls]).tofile(Path(folder, "vectors"))
        script = Path(__file__).with_suffix(".R").resolve()
        subprocess.run(["Rscript", script, str(len(targets)), str(len(controls))], cwd=folder, check=True)
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:]


def timed(function: Callable, *arguments: object, repeats: int = 1, **options: object) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main() -> None:
    random = np.random.default_rng(0)
    mixing = random.normal(size=(DIMENSIONS, DIMENSIONS))
    arms = [random.normal(shift, size=(count, DIMENSIONS)) @ mixing for shift, count in ((0.1, TARGETS), (0, CONTROLS))]
    our_seconds, our_controls = timed(ours, *arms, repeats=3)
    with_replacement = greedy_match(*whitened(*arms), replace=True)[1]

    def show(name: str, seconds: float, controls: np.ndarray, expected: np.ndarray = our_controls) -> None:
        print(f"{name:<36}{seconds:>9.2f}{seconds / our_seconds:>8.1f}{(controls == expected).sum():>12,}", flush=True)
        if name != "rxcohort":
            store_times("matching", "matching one bin", our_seconds, {name: seconds})

    print(f"{TARGETS:,} targets x {CONTROLS:,} controls x {DIMENSIONS} dimensions")
    print(f"{'tool':<36}{'seconds':>9}{'ratio':>8}{'same pairs':>12}")
    show("rxcohort", our_seconds, our_controls)
    show("scikit-learn, whitened by hand", *timed(scikit_learn_whitened, *arms, repeats=3))
    show("exact greedy loop (SciPy)", *timed(exact_loop, *arms))
    show("scikit-learn Mahalanobis search", *timed(scikit_learn_mahalanobis, *arms), with_replacement)
    show("R MatchIt", *matchit(*arms))

    targets, controls = whitened(*arms)
    scores = random.normal(0.7, size=TARGETS), random.normal(size=CONTROLS)
    weights = np.r_[1e4, np.ones(DIMENSIONS - 1)]
    cases = {
        "plain": (targets, controls, None),
        "caliper of 0.2 SD": (targets, controls, Caliper(*scores, 0.2)),
        "arms swapped": (controls, targets, None),
        "half of the rows identical": (targets * (scores[0] > 0.7)[:, None], controls * (scores[1] > 0)[:, None], None),
        "one coordinate weighted 10,000": (targets * weights, controls * weights, None),
        "one coordinate, 1 million a side": (*random.normal(size=(2, 10**6, 1)), None),
    }
    print(f"\n{'rxcohort, already whitened':<36}{'seconds':>9}")
    for name, (targets, controls, caliper) in cases.items():
        print(f"{name:<36}{timed(greedy_match, targets, controls, caliper=caliper, repeats=2)[0]:>9.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
