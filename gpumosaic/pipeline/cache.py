"""Which images are kept for the whole run."""

from typing import Any

import numpy as np

from gpumosaic.arguments import byte_count

CACHE_SHARE = 0.25  # of the device's memory, for cache=True


def cache_budget(cache: Any, room: int) -> int:
    """Bytes, on a device that has `room` of them."""
    if isinstance(cache, bool | np.bool_):
        return int(room * CACHE_SHARE) if cache else 0
    return byte_count("cache", cache)


def cached_images(stored_bytes: np.ndarray, by_use: np.ndarray, budget: int) -> np.ndarray:
    """A mask of the commonest images that fit. Under a permutation any fixed subset will do, and LRU never hits."""
    cached = np.zeros(len(stored_bytes), bool)
    cached[by_use[: stored_bytes[by_use].cumsum().searchsorted(budget, side="right")]] = True
    return cached
