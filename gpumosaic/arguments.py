"""Checks of the values that users pass, each failing with one sentence."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_SIDE = 8192


class ArgumentError(ValueError):
    """A wrong value for the argument called `name`."""

    def __init__(self, name: str, wanted: str, value: object) -> None:
        super().__init__(name, wanted, value)
        self.name = name

    def __str__(self) -> str:
        return "{} must be {}, not {!r}.".format(*self.args)


def _span(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        raise ArgumentError(name, f"a number {_span(low, high)}", value)
    return float(value)


def whole(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ArgumentError(name, f"a whole number {_span(low, high)}", value)
    return int(value)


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
