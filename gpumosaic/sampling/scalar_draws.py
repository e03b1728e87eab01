"""Draws for compiled loops, which cannot know beforehand how many they need."""

import numpy as np

from gpumosaic.machine.compiled import compiled
from gpumosaic.sampling.randomness import GOLDEN, mix

_mix = compiled()(mix)


@compiled()
def uniform(seed: int, counter: int) -> float:
    """In [0, 1): the `counter`th number of a `seed` that was drawn from Cells."""
    bits = _mix(_mix(np.uint64(seed) + GOLDEN) + np.uint64(counter) * GOLDEN)
    return np.float64(bits >> np.uint64(11)) * 2.0**-53
