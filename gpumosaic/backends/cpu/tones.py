"""Changing the colours of a rectangle of a picture, in place."""

import cv2
import numpy as np

from gpumosaic.backends.cpu.warp import Rect, Source
from gpumosaic.plan.records import SAME_COLOUR

LUMA = np.array([0.299, 0.587, 0.114])


def recolour(picture: np.ndarray, area: Rect, colour: np.ndarray) -> None:
    if (change := tuple(colour.tolist())) != SAME_COLOUR:
        from gpumosaic.backends.cpu.hsv import change_hsv  # Numba is slow to import, and evaluation never needs it

        change_hsv(picture, *area, change)


def tone(picture: np.ndarray, area: Rect, record: np.void, colour: np.ndarray, source: Source) -> None:
    brightness, contrast, saturation, late_contrast = record.item()[:4]
    channels = record["channels"].tolist()
    pixels = picture[area[1] : area[3], area[0] : area[2]]
    mean = min(LUMA @ source.mean * brightness, 255) if (contrast, late_contrast) != (1, 1) else 0
    _stretch(pixels, 0, brightness)
    _stretch(pixels, mean, contrast)
    if saturation != 1:
        cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) * LUMA, dst=pixels)
    recolour(picture, area, colour)
    _stretch(pixels, mean, late_contrast)
    if channels != [0, 1, 2]:
        planes = cv2.split(pixels)
        cv2.merge([planes[channel] for channel in channels], dst=pixels)


def _stretch(pixels: np.ndarray, grey: float, gain: float) -> None:
    if gain != 1:
        cv2.addWeighted(pixels, gain, pixels, 0, grey * (1 - gain), dst=pixels)
