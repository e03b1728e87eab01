"""Checks of the values that users pass, each failing with one sentence."""

import math
import re
from collections.abc import Callable, Collection
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any

import numpy as np

MAX_SIDE = 8192
BYTE_COUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([KMGT])(I?)B?|B)")
LEAST_BYTE_COUNT = 1024  # a smaller plain number was surely meant as gigabytes, or as True


class ArgumentError(ValueError):
    """A wrong value for the argument called `name`."""

    def __init__(self, name: str, wanted: str, value: object) -> None:
        super().__init__(name, wanted, value)
        self.name = name

    def __str__(self) -> str:
        return "{} must be {}, not {!r}.".format(*self.args)


def _limits(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        raise ArgumentError(name, f"a number {_limits(low, high)}", value)
    return float(value)


def whole(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ArgumentError(name, f"a whole number {_limits(low, high)}", value)
    return int(value)


def span(name: str, value: Any, low: float = 0, high: float = math.inf) -> tuple[float, float]:
    """One number, or (least, most)."""
    ends = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(ends) != 2 or number(name, ends[0], low, high) > number(name, ends[1], low, high):
        raise ArgumentError(name, "a number or (least, most)", value)
    return float(ends[0]), float(ends[1])


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise ArgumentError(name, "on or off (True or False, 1 or 0)", value)
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise ArgumentError(name, " or ".join(map(repr, choices)), value)
    return value


def width_and_height(size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= int(side) <= MAX_SIDE for side in sides):
        raise ArgumentError("size", f"a whole number from 1 to {MAX_SIDE}, or (width, height)", size)
    return int(sides[0]), int(sides[1])


def byte_count(name: str, value: Any) -> int:
    """A number of bytes, or a text such as "8GiB", "500 MB" or "8G"."""
    if isinstance(value, Real) and (value == 0 or LEAST_BYTE_COUNT <= float(value) < math.inf):
        return int(float(value))
    if isinstance(value, str) and (match := BYTE_COUNT.fullmatch(value.strip().upper())):
        power = "KMGT".index(match[2]) + 1 if match[2] else 0
        # A bare letter is binary, as in Docker and SLURM.
        return int(float(match[1]) * (1000 if not match[3] and match[0].endswith("B") else 1024) ** power)
    raise ArgumentError(name, "True, False or a size such as '8GiB'", value)


def optional(check: Callable[..., Any], **limits: Any) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else check(name, value, **limits)


# A recipe's field of one of these types is checked, and converted, by the function beside the type.
Share = Annotated[float, partial(number, high=1)]
Amount = Annotated[float, number]
Switch = Annotated[bool, switch]
Count = Annotated[int, partial(whole, low=1, high=2**20)]
OptionalCount = Annotated[int | None, optional(whole, low=1, high=2**31 - 1)]
OptionalEpoch = Annotated[int | None, optional(whole, high=2**31 - 1)]
