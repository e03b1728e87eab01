"""Pixels, as OpenCV shows them."""

import io
from typing import Any, NamedTuple

import cv2
import numpy as np

from gpumosaic.errors import is_out_of_memory
from gpumosaic.images.damage import SCAN_MARK, has_blank_corner, holds_every_pixel
from gpumosaic.images.headers import FULL_DEPTH, PNG_START, ImageError, Stored, open_binary, read_header, unreadable
from gpumosaic.images.jpeg import APP1, JPEG_END, JPEG_START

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
    """What a look at a file tells. The size is as displayed."""

    width: int
    height: int
    plain: bool  # DALI is known to give OpenCV's picture
    deep: bool = False  # its values have 16 bits


def read_image(
    path: str, reduction: int = 1, known_whole: set[tuple[str, int]] | None = None, depth: int = FULL_DEPTH
) -> np.ndarray:
    """Decode a file to (h, w, 3) uint8 RGB, EXIF applied. `reduction` (1, 2, 4 or 8) shrinks JPEG content only.

    `known_whole` collects the path and length of JPEGs that looked cut and proved whole: each is examined once.
    `depth` is how many bits a 16-bit file uses; a value that needs more is white.
    """
    if reduction not in _REDUCTION_FLAGS:
        raise ValueError(f"reduction must be 1, 2, 4 or 8, not {reduction!r}")
    image = _read_bgr(path, reduction, set() if known_whole is None else known_whole, unscaled=depth != FULL_DEPTH)
    if image.itemsize > 1:
        image = (image >> (depth - 8)).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def _read_bgr(path: str, reduction: int, known_whole: set[tuple[str, int]], unscaled: bool) -> np.ndarray:
    """8-bit values, or with `unscaled` those of a 16-bit file as they are."""
    try:
        with open_binary(path) as file:
            stored = read_header(file)
            file.seek(0)
            data = file.read()
    except (OSError, ValueError) as error:
        raise unreadable(error) from error
    if data.startswith(JPEG_START):
        image = _decode_jpeg(path, data, stored.exif, reduction, known_whole)
    elif stored.pillow:
        image = _decode_with_pillow(stored.pillow, data)
    elif unscaled and stored.deep is not False:
        _require_interleaved(stored)
        image = _decode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    elif data.startswith(PNG_START):
        image = _decode_png(data)
    else:
        image = _decode(data, cv2.IMREAD_COLOR)
    if image is None:
        # OpenCV fails alike on damage and when a codec gets no working memory. The latter raises MemoryError here.
        np.empty((stored.height, stored.width, _WORKING_BYTES), np.uint8)
        raise ImageError("the image is cut short or damaged")
    return image


def _require_interleaved(stored: Stored) -> None:
    if not stored.interleaved:
        raise ImageError("a depth cannot be applied to a TIFF with separate colour planes, or with grey and alpha")


def _decode_jpeg(
    path: str, data: bytes, exif: bytes, reduction: int, known_whole: set[tuple[str, int]]
) -> np.ndarray | None:
    if data.endswith(_ZERO_FILL):
        data = data.rstrip(b"\0")  # a broken download leaves zeros, which would decode as pixels
    ended = data.endswith(JPEG_END) or data.rfind(JPEG_END) > data.rfind(SCAN_MARK)  # other data may follow it
    flags = cv2.IMREAD_COLOR | _REDUCTION_FLAGS[reduction]
    image = _decode(_exif_first(data if ended else data + JPEG_END, exif), flags)
    if image is not None and (not ended or has_blank_corner(image)) and (path, len(data)) not in known_whole:
        if not holds_every_pixel(data):
            return None
        known_whole.add((path, len(data)))
    return image


def _exif_first(jpeg: bytes, exif: bytes) -> bytes:
    """Some versions of OpenCV do not turn a picture whose EXIF block follows another of its kind, such as XMP."""
    if not exif or jpeg.startswith(exif, jpeg.find(bytes([0xFF, APP1]))):
        return jpeg
    return jpeg[:2] + exif + jpeg[2:]


def _decode_png(data: bytes) -> np.ndarray | None:
    from gpumosaic.images.png import decode_ordinary_png  # Numba is slow to import

    image = decode_ordinary_png(data)
    return _decode(data, cv2.IMREAD_COLOR) if image is None else image


def _decode_with_pillow(plugin: Any, data: bytes) -> np.ndarray | None:
    try:
        return cv2.cvtColor(np.asarray(plugin(io.BytesIO(data)).convert("RGB")), cv2.COLOR_RGB2BGR)
    except Exception as error:  # each plug-in has its own ways to say "damaged"
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from error
        return None


def probe_image(path: str, depth: int = FULL_DEPTH) -> ImageHeader:
    """The size that `read_image` will give. Common formats cost a look at the header; rare ones are decoded."""
    try:
        with open_binary(path) as file:
            stored = read_header(file)
    except (OSError, ValueError) as error:
        raise unreadable(error) from error
    if stored.turned is None:
        image = _read_bgr(path, 1, set(), unscaled=True)
        return ImageHeader(image.shape[1], image.shape[0], stored.plain, image.itemsize > 1)
    if stored.deep and depth != FULL_DEPTH:
        _require_interleaved(stored)
    if stored.turned or (stored.exif and _turns_sideways(stored.exif)):
        return ImageHeader(stored.height, stored.width, stored.plain, bool(stored.deep))
    return ImageHeader(stored.width, stored.height, stored.plain, bool(stored.deep))


def _decode(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from error
        return None


def _turns_sideways(exif: bytes) -> bool:
    """OpenCV has its own ways with damaged or repeated EXIF blocks, so it is asked, on a picture of two pixels."""
    picture = _decode(_TWO_PIXEL_JPEG[:2] + exif + _TWO_PIXEL_JPEG[2:], cv2.IMREAD_GRAYSCALE)
    return picture is not None and picture.shape == (2, 1)
