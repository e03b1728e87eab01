"""The form in which images leave the loader."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpumosaic.arguments import ArgumentError, one_of

DTYPES = ("float32", "float16", "uint8")
LAYOUTS = ("nchw", "nhwc")


def _per_channel(name: str, value: Any, channels: int) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(value, np.float64), channels)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not (np.abs(values) <= 1).all():
        raise ArgumentError(name, f"one number or {channels}, for pixels that run from 0 to 1", value)
    return values


@dataclass(frozen=True)
class OutputFormat:
    """A stored value is level (0..255) x scale + bias, per channel."""

    dtype: str
    layout: str
    channels: int
    scale: tuple[float, ...]
    bias: tuple[float, ...]

    @classmethod
    def of(
        cls, dtype: str = "float32", layout: str = "nchw", channels: int = 3, mean: Any = None, std: Any = None
    ) -> Self:
        one_of("dtype", dtype, DTYPES)
        one_of("layout", layout, LAYOUTS)
        if dtype == "uint8":
            if mean is not None or std is not None:
                raise ArgumentError("dtype", "'float32' or 'float16' when mean or std is given", dtype)
            return cls(dtype, layout, channels, (1.0,) * channels, (0.0,) * channels)
        centre = _per_channel("mean", 0 if mean is None else mean, channels)
        spread = _per_channel("std", 1 if std is None else std, channels)
        if (spread <= 0).any():
            raise ArgumentError("std", "above 0", std)
        return cls(dtype, layout, channels, tuple((1 / (255 * spread)).tolist()), tuple((0 - centre / spread).tolist()))

    @property
    def normalises(self) -> bool:
        """Whether a mean or a std moves the values from their usual range."""
        return self.dtype != "uint8" and (any(self.bias) or set(self.scale) != {1 / 255})

    def shape(self, count: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
        width, height = size
        return (count, self.channels, height, width) if self.layout == "nchw" else (count, height, width, self.channels)
