"""Ordinary PNGs in half of OpenCV's time, most of which goes to its zlib."""

import struct

import cv2
import numpy as np
from isal import isal_zlib

from gpumosaic.machine.compiled import compiled, inlined

FIRST_CHUNK = 8
NONE, SUB, UP, AVERAGE, PAETH = range(5)
# By colour type: the channels, and their way to BGR.
KINDS = {0: (1, cv2.COLOR_GRAY2BGR), 2: (3, cv2.COLOR_RGB2BGR), 6: (4, cv2.COLOR_RGBA2BGR)}
# These leave OpenCV's pixels as they are.
HARMLESS = frozenset(b"tEXt zTXt iTXt tIME pHYs gAMA cHRM sRGB iCCP sBIT bKGD".split())


def decode_ordinary_png(data: bytes) -> np.ndarray | None:
    """BGR, of a whole file with 8 bits and no palette, interlacing, EXIF or animation. OpenCV gets the rest."""
    try:
        width, height, bits, kind, *methods = struct.unpack_from(">IIBBBBB", data, FIRST_CHUNK + 8)
        if bits != 8 or kind not in KINDS or any(methods) or not (packed := _pixel_stream(data)):
            return None
        channels, to_bgr = KINDS[kind]
        size, inflater = height * (1 + width * channels), isal_zlib.decompressobj()
        filtered = inflater.decompress(packed, size + 1)
    except (struct.error, isal_zlib.error):  # type: ignore[misc]  # its stubs have the error as an instance
        return None
    if len(filtered) != size or not inflater.eof:
        return None
    rows = np.frombuffer(filtered, np.uint8).reshape(height, -1)
    if rows[:, 0].max() > PAETH:
        return None
    pixels = np.zeros((height + 1, width + 1, channels), np.uint8)  # the filters see zeros above and to the left
    _unfilter(rows, pixels.reshape(height + 1, -1), (0,) * channels)
    return cv2.cvtColor(pixels[1:, 1:], to_bgr)


def _pixel_stream(data: bytes) -> bytes | None:
    parts: list[memoryview] = []
    view, position, last = memoryview(data), FIRST_CHUNK, b""
    while True:
        size, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + size
        if struct.unpack_from(">I", data, end)[0] != isal_zlib.crc32(view[position + 4 : end]):
            return None
        if kind == b"IEND":
            return b"".join(parts)
        if kind == b"IDAT" and (last == kind or not parts):
            parts.append(view[position + 8 : end])
        elif kind not in (HARMLESS if last else [b"IHDR"]):
            return None
        position, last = end + 4, kind


@inlined
def _paeth(left: int, above: int, corner: int) -> int:
    """Of the three, the nearest to left + above - corner, in a form that compiles without branches."""
    low, high, threshold = min(left, above), max(left, above), 3 * corner - left - above
    return high if threshold <= low else (low if high <= threshold else corner)


@compiled()
def _unfilter(rows: np.ndarray, pixels: np.ndarray, channels: tuple[int, ...]) -> None:
    """The number of channels comes as a tuple's length, which Numba compiles in."""
    step = len(channels)
    for y in range(len(rows)):
        method, given = rows[y, 0], rows[y, 1:]
        row, left, above, corner = pixels[y + 1, step:], pixels[y + 1], pixels[y, step:], pixels[y]
        if method == NONE:
            for x in range(len(given)):
                row[x] = given[x]
        elif method == SUB:
            for x in range(len(given)):
                row[x] = given[x] + left[x]
        elif method == UP:
            for x in range(len(given)):
                row[x] = given[x] + above[x]
        elif method == AVERAGE:
            for x in range(len(given)):
                row[x] = given[x] + ((left[x] + above[x]) >> 1)
        else:
            for x in range(len(given)):
                row[x] = given[x] + _paeth(np.int64(left[x]), np.int64(above[x]), np.int64(corner[x]))
