"""How many keypoints an object has, and which of them a mirror exchanges."""

import re
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.limits import MAX_KEYPOINTS

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def as_kpt_shape(value: object) -> tuple[int, int]:
    match _whole_numbers(value):
        case (keypoints, 2 | 3 as values) if 1 <= keypoints <= MAX_KEYPOINTS:
            return keypoints, values
    raise ArgumentError("kpt_shape", f"[keypoints, 2] or [keypoints, 3], with 1 to {MAX_KEYPOINTS:,} keypoints", value)


def as_flip_idx(value: object, keypoints: int | None = None) -> tuple[int, ...]:
    """Mirroring twice must change nothing, so keypoints swap in pairs or stay."""
    order = _whole_numbers(value)
    count = len(order) if keypoints is None else keypoints
    if not order or sorted(order) != list(range(count)) or any(order[order[k]] != k for k in range(count)):
        numbers = "the keypoints' numbers" if keypoints is None else f"the numbers 0..{keypoints - 1}"
        raise ArgumentError("flip_idx", f"{numbers}, each in its own place or swapped with its mirror image", value)
    return order


def flip_idx_of(names: Sequence[str]) -> tuple[int, ...] | None:
    """Pair left_eye with right_eye, or LWrist with RWrist. None unless the names tell the whole symmetry."""
    words = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    place_of = {name: place for place, name in enumerate(words)}
    mirrored = [tuple(_OTHER_SIDE.get(word, word) for word in name) for name in words]
    if len(place_of) < len(words) or mirrored == words or not set(mirrored) <= place_of.keys():
        return None
    return tuple(place_of[name] for name in mirrored)


def _whole_numbers(value: object) -> tuple[int, ...]:
    """Empty for anything but a sequence of whole numbers."""
    if isinstance(value, Sequence | np.ndarray) and all(isinstance(item, Integral) for item in value):
        return tuple(map(int, value))
    return ()
