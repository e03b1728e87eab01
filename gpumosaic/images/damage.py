"""Telling a cut JPEG from a whole one."""

import io
import math
import re
import struct
from contextlib import suppress

import numpy as np

from gpumosaic.images.jpeg import JPEG_END

SCAN_MARK = b"\xff\xda"
_START_OR_END = re.compile(b"\xff[\xd8\xd9]")  # a download that began anew has a second start
_READ_AHEAD = b"\xff\0" * 8  # libjpeg fills a buffer of 64 bits beyond the last code that it needs
# Noise that a decoder short of data would turn into pixels. The restart markers serve a cut that falls on one.
_JPEG_FILLER = b"".join(bytes(range(37, 255, 3)) + bytes([0xFF, 0xD0 + restart]) for restart in range(8))


def has_blank_corner(image: np.ndarray) -> bool:
    """libjpeg leaves what it has no data for mid-grey. EXIF may have turned that end to any corner."""
    height, width, _ = image.shape
    return [128] * 3 in image[:: max(height - 1, 1), :: max(width - 1, 1)].reshape(-1, 3).tolist()


def holds_every_pixel(jpeg: bytes) -> bool:
    """Pillow decodes here: OpenCV would warn on stderr, and some of its versions do not say that the data ran out."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        header = JpegImageFile(stream := io.BytesIO(jpeg))
        first_scan = jpeg.rfind(SCAN_MARK, 0, stream.tell())
        if end := _START_OR_END.search(jpeg, stream.tell()):
            jpeg = jpeg[: end.start()]
        if "progressive" in header.info:
            finished = _finished_coefficients(jpeg[first_scan:]) >= 64 * len(header.getbands())
            if end or not finished:
                return finished
        elif end and _reaches_last_row(jpeg, header.size):
            return True
        # A whole picture does not depend on what follows it.
        as_it_is, filled = (JpegImageFile(io.BytesIO(jpeg + more + JPEG_END)) for more in (b"", _JPEG_FILLER))
        return as_it_is.tobytes() == filled.tobytes()
    except (OSError, SyntaxError, ValueError, IndexError, struct.error):
        return False


def _reaches_last_row(jpeg: bytes, size: tuple[int, int]) -> bool:
    """A quick proof for a single scan: at an eighth of the size, the decoder waits for more only after the last row."""
    from PIL import Image

    picture = Image.new("RGBX", (math.ceil(size[0] / 8), math.ceil(size[1] / 8)), (0, 0, 0, 0))
    with suppress(ValueError):  # it always wants the end marker
        picture.frombytes(jpeg + _READ_AHEAD, "jpeg", ("RGB", "", 8, 1))
    return picture.getchannel("X").getpixel((-1, -1)) == 255


def _finished_coefficients(scans: bytes) -> int:
    """A progressive JPEG that stops between two scans decodes without complaint, but blurred."""
    finished = 0
    for scan in scans.split(SCAN_MARK)[1:]:
        channels = scan[2]
        first, last, precision = struct.unpack_from("BBB", scan, 3 + 2 * channels)
        if precision & 0x0F == 0:
            finished += channels * (last - first + 1)
    return finished
