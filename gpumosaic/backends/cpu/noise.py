"""The noise of gpumosaic/plan/noise.py, on the CPU."""

import cv2
import numpy as np

from gpumosaic.backends.cpu.warp import Rect
from gpumosaic.plan.noise import NOISE_BITS, noise_table


def add_noise(pixels: np.ndarray, area: Rect, width: int, seed: int, deviation: float) -> None:
    """`pixels` are `area` of an output that is `width` wide."""
    x0, y0, x1, y1 = area
    bits = np.arange(y0, y1, dtype=np.uint32)[:, None] * np.uint32(width) + np.arange(x0, x1, dtype=np.uint32)
    bits *= np.uint32(0x9E3779B9)
    bits ^= np.uint32(seed)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits ^= bits >> shift
        bits *= np.uint32(factor)
    bits ^= bits >> 16
    levels = np.rint(noise_table() * deviation).astype(np.int16)
    mask = (1 << NOISE_BITS) - 1
    noise = cv2.merge([levels.take(bits >> (NOISE_BITS * channel) & mask) for channel in range(3)])
    cv2.add(pixels, noise, dst=pixels, dtype=cv2.CV_8U)
