"""Pixels, as OpenCV shows them."""

from typing import NamedTuple

import cv2
import numpy as np

from gpumosaic.images.damage import SCAN_MARK, has_blank_corner, holds_every_pixel
from gpumosaic.images.headers import ImageError, open_binary, read_header, unreadable
from gpumosaic.images.jpeg import JPEG_END, JPEG_START

FULL_DEPTH = 16
_TWO_PIXEL_JPEG = cv2.imencode(".jpg", np.zeros((1, 2), np.uint8))[1].tobytes()
_ZERO_FILL = bytes(32)
_WORKING_BYTES = 8  # a pixel, which a progressive JPEG's coefficients take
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


def read_image(
    path: str, reduction: int = 1, known_whole: set[tuple[str, int]] | None = None, depth: int = FULL_DEPTH
) -> np.ndarray:
    """Decode a file to (h, w, 3) uint8 RGB, EXIF applied. `reduction` (1, 2, 4 or 8) shrinks JPEG content only.

    `known_whole` collects the path and length of JPEGs that looked cut and proved whole: each is examined once.
    `depth` is how many bits a 16-bit file uses; a value that needs more is white.
    """
    if reduction not in _REDUCTION_FLAGS:
        raise ValueError(f"reduction must be 1, 2, 4 or 8, not {reduction!r}")
    try:
        with open_binary(path) as file:
            stored = read_header(file)
            file.seek(0)
            data = file.read()
    except (OSError, ValueError) as error:
        raise unreadable(error) from error
    if data.startswith(JPEG_START):
        image = _decode_jpeg(path, data, reduction, set() if known_whole is None else known_whole)
    else:
        image = _decode(data, cv2.IMREAD_COLOR | (0 if depth == FULL_DEPTH else cv2.IMREAD_ANYDEPTH))
    if image is None:
        # OpenCV fails alike on damage and when a codec gets no working memory. The latter raises MemoryError here.
        np.empty((stored.height, stored.width, _WORKING_BYTES), np.uint8)
        raise ImageError("the image is cut short or damaged")
    if image.dtype != np.uint8:
        image = (image >> (depth - 8)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def _decode_jpeg(path: str, data: bytes, reduction: int, known_whole: set[tuple[str, int]]) -> np.ndarray | None:
    if data.endswith(_ZERO_FILL):
        data = data.rstrip(b"\0")  # a broken download leaves zeros, which would decode as pixels
    ended = data.endswith(JPEG_END) or data.rfind(JPEG_END) > data.rfind(SCAN_MARK)  # other data may follow it
    flags = cv2.IMREAD_COLOR | _REDUCTION_FLAGS[reduction]
    image = _decode(data if ended else data + JPEG_END, flags)
    if image is not None and (not ended or has_blank_corner(image)) and (path, len(data)) not in known_whole:
        if not holds_every_pixel(data):
            return None
        known_whole.add((path, len(data)))
    return image


def probe_image(path: str) -> ImageHeader:
    """The size that `read_image` will give. Common formats cost a look at the header; rare ones are decoded."""
    try:
        with open_binary(path) as file:
            width, height, turned, exif, plain = read_header(file)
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
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(error.err) from error
        return None


def _turns_sideways(exif: bytes) -> bool:
    """OpenCV has its own ways with damaged or repeated EXIF blocks, so it is asked, on a picture of two pixels."""
    picture = _decode(_TWO_PIXEL_JPEG[:2] + exif + _TWO_PIXEL_JPEG[2:], cv2.IMREAD_GRAYSCALE)
    return picture is not None and picture.shape == (2, 1)
