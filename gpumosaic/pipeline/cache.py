"""Reading the `cache` argument."""

import re
from numbers import Integral
from typing import Any

from gpumosaic.arguments import ArgumentError

CACHE_SHARE = 0.25  # of the device's memory, for cache=True
BUDGET = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([KMGT])(I?))?B")
LEAST_BYTE_COUNT = 1024  # a smaller plain number was surely meant as gigabytes, or as True


def cache_budget(cache: Any, room: int) -> int:
    """Bytes, on a device that has `room` of them."""
    if isinstance(cache, bool):
        return int(room * CACHE_SHARE) * cache
    if isinstance(cache, Integral) and (cache == 0 or int(cache) >= LEAST_BYTE_COUNT):
        return int(cache)
    if isinstance(cache, str) and (match := BUDGET.fullmatch(cache.strip().upper())):
        power = "KMGT".index(match[2]) + 1 if match[2] else 0
        return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    raise ArgumentError("cache", "True, False or a size such as '8GiB'", cache)
