"""Telling a cut JPEG from a whole one."""

import io
import struct

import numpy as np

from gpumosaic.images.headers import JPEG_END

_JPEG_SCAN_MARK = b"\xff\xda"
# Noise that a decoder short of data would turn into pixels. The restart markers serve a cut that falls on one.
_JPEG_FILLER = b"".join(bytes(range(37, 255, 3)) + bytes([0xFF, 0xD0 + restart]) for restart in range(8))


def has_blank_corner(image: np.ndarray) -> bool:
    """libjpeg leaves what it has no data for mid-grey. EXIF may have turned that end to any corner."""
    height, width, _ = image.shape
    return [128] * 3 in image[:: max(height - 1, 1), :: max(width - 1, 1)].reshape(-1, 3).tolist()


def holds_every_pixel(unended_jpeg: bytes) -> bool:
    """A whole picture does not depend on what follows it. Pillow decodes here, as OpenCV would warn on stderr."""
    from PIL.JpegImagePlugin import JpegImageFile

    streams = [io.BytesIO(unended_jpeg + filler + JPEG_END) for filler in (b"", _JPEG_FILLER)]
    try:
        ended, filled = map(JpegImageFile, streams)
        if "progressive" in ended.info:
            first_scan = unended_jpeg.rfind(_JPEG_SCAN_MARK, 0, streams[0].tell())
            if _finished_coefficients(unended_jpeg[first_scan:]) < 64 * len(ended.getbands()):
                return False
        return ended.tobytes() == filled.tobytes()
    except (OSError, SyntaxError, ValueError, IndexError, struct.error):
        return False


def _finished_coefficients(scans: bytes) -> int:
    """A progressive JPEG that stops between two scans decodes without complaint, but blurred."""
    finished = 0
    for scan in scans.split(_JPEG_SCAN_MARK)[1:]:
        channels = scan[2]
        first, last, precision = struct.unpack_from("BBB", scan, 3 + 2 * channels)
        if precision & 0x0F == 0:
            finished += channels * (last - first + 1)
    return finished
