"""Random numbers that depend on a seed and an index alone, so that no division into blocks can change them."""

import numpy as np


def uniform(index: np.ndarray, *seed: int) -> np.ndarray:
    """One float64 in [0, 1) for each index: the SplitMix64 generator, read at those positions."""
    state = index.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53
