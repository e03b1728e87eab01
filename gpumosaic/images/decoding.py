"""Pixels, as OpenCV shows them."""

from typing import NamedTuple

import cv2
import numpy as np

from gpumosaic.images.damage import has_blank_corner, holds_every_pixel
from gpumosaic.images.headers import JPEG_END, JPEG_START, ImageError, open_binary, read_header, unreadable

_TWO_PIXEL_JPEG = cv2.imencode(".jpg", np.zeros((1, 2), np.uint8))[1].tobytes()
_ZERO_FILL = bytes(32)
# The "grayscale" flags hold the reduction alone; the "color" ones would add BGR.
_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


class ImageHeader(NamedTuple):
    """The size as displayed, and whether DALI is known to give OpenCV's picture."""

    width: int
    height: int
    plain: bool


def read_image(path: str, reduction: int = 1) -> np.ndarray:
    """Decode a file to (h, w, 3) uint8 RGB, EXIF applied. `reduction` (1, 2, 4 or 8) shrinks JPEG content only."""
    if reduction not in _REDUCTION_FLAGS:
        raise ValueError(f"reduction must be 1, 2, 4 or 8, not {reduction!r}")
    try:
        with open_binary(path) as file:
            read_header(file)
            file.seek(0)
            data = file.read()
    except (OSError, ValueError) as error:
        raise unreadable(error) from error
    is_jpeg = data.startswith(JPEG_START)
    if is_jpeg and data.endswith(_ZERO_FILL):
        data = data.rstrip(b"\0")  # a broken download leaves zeros, which would decode as pixels
    flags = cv2.IMREAD_COLOR_RGB | (_REDUCTION_FLAGS[reduction] if is_jpeg else 0)
    image = _decode(data, flags)
    if image is None and is_jpeg and holds_every_pixel(data):
        image = _decode(data + JPEG_END, flags)
    elif image is not None and is_jpeg and has_blank_corner(image) and not holds_every_pixel(data[:-2]):
        image = None  # cut short, then given an end marker
    if image is None:
        raise ImageError("the image is cut short or damaged")
    return image


def probe_image(path: str) -> ImageHeader:
    """The size that `read_image` will give. Common formats cost a look at the header; rare ones are decoded."""
    try:
        with open_binary(path) as file:
            width, height, turned, plain, exif = read_header(file)
    except (OSError, ValueError) as error:
        raise unreadable(error) from error
    if turned is None:
        height, width = read_image(path).shape[:2]
    elif turned or (exif and _turns_sideways(exif)):
        width, height = height, width
    return ImageHeader(width, height, plain)


def _decode(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _turns_sideways(exif: bytes) -> bool:
    """OpenCV has its own ways with damaged or repeated EXIF blocks, so it is asked, on a picture of two pixels."""
    picture = _decode(_TWO_PIXEL_JPEG[:2] + exif + _TWO_PIXEL_JPEG[2:], cv2.IMREAD_GRAYSCALE)
    return picture is not None and picture.shape == (2, 1)
