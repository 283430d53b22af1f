"""Random numbers that depend on keys alone, and so not on the order in which work is done."""

import numpy as np


def mix(keys: np.ndarray, salts: np.ndarray | int) -> np.ndarray:
    """64 random bits for each pair of integers: SplitMix64's output number `salt` from the state `key`."""
    steps = np.array(salts, ndmin=1).astype(np.uint64) + np.uint64(1)
    bits = keys.astype(np.uint64) + steps * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def uniform(keys: np.ndarray, salts: np.ndarray | int) -> np.ndarray:
    """A number in [0, 1) for each pair of integers."""
    return (mix(keys, salts) >> np.uint64(11)) * 2.0**-53
