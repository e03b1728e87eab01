"""The steps of gpumosaic/plan/effects.py, by OpenCV."""

import cv2
import numpy as np

from gpumosaic.backends.cpu.noise import add_noise
from gpumosaic.plan.effects import Step


def apply_step(step: Step, values: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """`values` is this picture's row. The picture may be changed in place."""
    height, width, _ = picture.shape
    match step.kind:
        case "table":
            return cv2.LUT(picture, values.astype(np.uint8), dst=picture)
        case "grey":
            return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, dst=picture)
        case "convolve":
            side = int(values[0])
            weights = values[1 : 1 + side * side].reshape(side, side)
            if weights.min() == weights.max():
                return cv2.blur(picture, (side, side))
            return cv2.filter2D(picture, -1, weights)
        case "median":
            return cv2.medianBlur(picture, int(values[0]))
        case "clahe":
            lab, grid = cv2.cvtColor(picture, cv2.COLOR_RGB2Lab), int(values[1])
            lightness = cv2.createCLAHE(float(values[0]), (grid, grid)).apply(cv2.extractChannel(lab, 0))
            return cv2.cvtColor(cv2.insertChannel(lightness, lab, 0), cv2.COLOR_Lab2RGB, dst=picture)
        case "noise":
            add_noise(picture, (0, 0, width, height), width, int(values[1]), float(values[0]))
            return picture
        case "call":
            assert step.function
            return step.function(picture, int(values[0])).copy()  # the user may keep it, and later steps write
