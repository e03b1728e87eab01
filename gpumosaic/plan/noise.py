"""The definition of the gaussian noise, which both renderers follow.

A pixel's number is hashed with the image's seed, and ten bits of the hash for each channel pick from a table.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

NOISE_BITS = 10


@cache
def noise_table() -> np.ndarray:
    """Evenly spaced quantiles of the normal law, scaled to a deviation of exactly 1."""
    count = 1 << NOISE_BITS
    quantiles = np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])
    return (quantiles / quantiles.std()).astype(np.float32)
