"""The HSV change as one compiled loop, in under half the time of OpenCV's two conversions."""

import numpy as np

from gpumosaic.machine.compiled import compiled, inlined

F = np.float32  # a bare literal would make the arithmetic double, and the vectors half as wide


@inlined
def _level(value: np.float32, chroma: np.float32, distance: np.float32) -> np.int32:
    return np.int32(value + F(0.5) - chroma * min(max(distance, F(0)), F(1)))


@compiled(fastmath=True)
def change_hsv(picture: np.ndarray, x0: int, y0: int, x1: int, y1: int, colour: tuple[float, float, float]) -> None:
    """Change a rectangle of a contiguous (h, w, 3) uint8 picture in place."""
    turn, saturation_gain, value_gain = F(colour[0] % 1 * 6), F(colour[1]), F(colour[2])
    rows = picture.reshape(len(picture), -1)
    for y in range(y0, y1):
        row = rows[y, 3 * x0 : 3 * x1]
        for x in range(len(row) // 3):
            red, green, blue = F(row[3 * x]), F(row[3 * x + 1]), F(row[3 * x + 2])
            value = max(red, max(green, blue))
            chroma = value - min(red, min(green, blue))
            rise = green - blue if value == red else blue - red if value == green else red - green
            primary = F(0) if value == red else F(2) if value == green else F(4)
            hue = primary + rise / max(chroma, F(1)) + turn  # in sixths of the circle
            hue = hue + F(6) if hue < F(0) else hue - F(6) if hue >= F(6) else hue
            saturation = min(chroma * saturation_gain / max(value, F(1)), F(1))
            value = min(value * value_gain, F(255))
            chroma = value * saturation
            row[3 * x] = _level(value, chroma, F(2) - abs(hue - F(3)))
            row[3 * x + 1] = _level(value, chroma, abs(hue - F(2)) - F(1))
            row[3 * x + 2] = _level(value, chroma, abs(hue - F(4)) - F(1))
