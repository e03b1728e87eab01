"""Image files as OpenCV shows them: their pixels, or their size from the header alone."""

import io
import os
import re
import struct
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 1 << 30

_JPEG_START, _JPEG_SCAN_MARK, _JPEG_END = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_JPEG_SCAN, _JPEG_APP1 = 0xDA, 0xE1
# Noise that a decoder short of data would turn into pixels. The restart markers serve a cut that falls on one.
_JPEG_FILLER = b"".join(bytes(range(37, 255, 3)) + bytes([0xFF, 0xD0 + restart]) for restart in range(8))
_TWO_PIXEL_JPEG = cv2.imencode(".jpg", np.zeros((1, 2), np.uint8))[1].tobytes()
_ZERO_FILL = bytes(32)
_EXIF_PREFIX = b"Exif\0\0"
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_QUARTER_TURNS = (5, 6, 7, 8)
_MAX_SEGMENTS = 100_000
_MAX_EXIF_BYTES = 65_527  # what a JPEG segment holds
_BAD_HEADER = "the image's header is damaged or cut short"
# The "grayscale" flags hold the reduction alone; the "color" ones would add BGR.
_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


class ImageError(Exception):
    """A file gives no whole picture. The message is the cause, without the path."""


class ImageHeader(NamedTuple):
    """The size as displayed, and whether DALI is known to give OpenCV's picture."""

    width: int
    height: int
    plain: bool


class _Stored(NamedTuple):
    width: int
    height: int
    turned: bool | None  # whether a quarter turn swaps the sides; None where only decoding tells
    plain: bool
    exif: bytes = b""  # as JPEG segments; they overrule `turned`


def read_image(path: str, reduction: int = 1) -> np.ndarray:
    """Decode a file to (h, w, 3) uint8 RGB, EXIF applied. `reduction` (1, 2, 4 or 8) shrinks JPEG content only."""
    if reduction not in _REDUCTION_FLAGS:
        raise ValueError(f"reduction must be 1, 2, 4 or 8, not {reduction!r}")
    try:
        with open_binary(path) as file:
            _read_header(file)
            file.seek(0)
            data = file.read()
    except (OSError, ValueError) as error:
        raise _unreadable(error) from error
    is_jpeg = data.startswith(_JPEG_START)
    if is_jpeg and data.endswith(_ZERO_FILL):
        data = data.rstrip(b"\0")  # a broken download leaves zeros, which would decode as pixels
    flags = cv2.IMREAD_COLOR_RGB | (_REDUCTION_FLAGS[reduction] if is_jpeg else 0)
    image = _decode(data, flags)
    if image is None and is_jpeg and _holds_every_pixel(data):
        image = _decode(data + _JPEG_END, flags)
    elif image is not None and is_jpeg and _has_blank_corner(image) and not _holds_every_pixel(data[:-2]):
        image = None  # cut short, then given an end marker
    if image is None:
        raise ImageError("the image is cut short or damaged")
    return image


def probe_image(path: str) -> ImageHeader:
    """The size that `read_image` will give. Common formats cost a look at the header; rare ones are decoded."""
    try:
        with open_binary(path) as file:
            width, height, turned, plain, exif = _read_header(file)
    except (OSError, ValueError) as error:
        raise _unreadable(error) from error
    if turned is None:
        height, width = read_image(path).shape[:2]
    elif turned or (exif and _turns_sideways(exif)):
        width, height = height, width
    return ImageHeader(width, height, plain)


def open_binary(path: str) -> BinaryIO:
    """Open a file for reading. Unlike `open`, this does not wait for ever on a named pipe."""
    return open(path, "rb", io.DEFAULT_BUFFER_SIZE, opener=_open_without_waiting)


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _unreadable(error: Exception) -> ImageError:
    if isinstance(error, FileNotFoundError):
        return ImageError("the image is missing")
    return ImageError(f"the image cannot be read: {getattr(error, 'strerror', None) or error}")


def _decode(data: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _has_blank_corner(image: np.ndarray) -> bool:
    """libjpeg leaves what it has no data for mid-grey. EXIF may have turned that end to any corner."""
    height, width, _ = image.shape
    return [128] * 3 in image[:: max(height - 1, 1), :: max(width - 1, 1)].reshape(-1, 3).tolist()


def _holds_every_pixel(unended_jpeg: bytes) -> bool:
    """A whole picture does not depend on what follows it. Pillow decodes here, as OpenCV would warn on stderr."""
    from PIL.JpegImagePlugin import JpegImageFile

    streams = [io.BytesIO(unended_jpeg + filler + _JPEG_END) for filler in (b"", _JPEG_FILLER)]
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


def _read_header(file: BinaryIO) -> _Stored:
    """Identify the format by content and enforce the limits, before any memory is taken for pixels."""
    length = file.seek(0, os.SEEK_END)
    if length == 0:
        raise ImageError("the image file is empty")
    if length > MAX_IMAGE_BYTES:
        raise ImageError(f"the image file is over the limit of {MAX_IMAGE_BYTES >> 20:,} MiB")
    file.seek(0)
    head = file.read(32)
    try:
        if head.startswith(_JPEG_START):
            stored = _jpeg_header(file, length)
        elif head.startswith(b"\x89PNG\r\n\x1a\n"):
            stored = _png_header(file, head, length)
        elif head.startswith(b"RIFF") and head[8:12] == b"WEBP":
            stored = _webp_header(head)
        elif head.startswith(b"BM"):
            stored = _bmp_header(head)
        elif head.startswith((b"II*\0", b"MM\0*")):
            tags = _tiff_tags(file)
            stored = _Stored(tags[_WIDTH_TAG], tags[_HEIGHT_TAG], tags.get(_ORIENTATION_TAG) in _QUARTER_TURNS, False)
        elif head.startswith(b"P7\n"):
            stored = _pam_header(head + file.read(_MAX_EXIF_BYTES))
        else:
            stored = _rare_header(file)
    except (struct.error, KeyError) as error:
        raise ImageError(_BAD_HEADER) from error
    if stored.width <= 0 or stored.height <= 0:
        raise ImageError(_BAD_HEADER)
    if stored.width * stored.height > MAX_PIXELS:
        raise ImageError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    return stored


def _jpeg_header(file: BinaryIO, length: int) -> _Stored:
    position = 2
    exif: list[bytes] = []
    width = height = 0
    ordinary = False
    for _ in range(_MAX_SEGMENTS):
        file.seek(position)
        segment = file.read(10)
        lead, marker, size = struct.unpack_from(">BBH", segment)
        if lead != 0xFF or marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD7:
            position += 1  # padding or stray bytes, which libjpeg steps over too
            continue
        if marker == _JPEG_SCAN:
            file.seek(length - 2)
            ended = file.read(2) == _JPEG_END
            return _Stored(width, height, False, ordinary and ended, b"".join(exif))
        if marker in _JPEG_FRAMES and not width:
            bits, height, width, channels = struct.unpack_from(">BHHB", segment, 4)
            ordinary = marker in _JPEG_HUFFMAN_FRAMES and bits == 8 and channels in (1, 3)
        elif marker == _JPEG_APP1 and segment.startswith(b"Exif", 4):
            file.seek(position)
            exif.append(file.read(2 + size))
        position += 2 + size
    raise ImageError(_BAD_HEADER)


def _png_header(file: BinaryIO, head: bytes, length: int) -> _Stored:
    width, height, bits = struct.unpack_from(">IIB", head, 16)
    position, exif = 8, b""
    animated = False
    for _ in range(_MAX_SEGMENTS):
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IDAT":
            file.seek(max(position, length - _MAX_EXIF_BYTES))
            tail = file.read()
            late_exif = b"eXIf" in tail
            plain = bits <= 8 and b"IEND" in tail[-12:] and not (animated or late_exif)
            return _Stored(width, height, None if late_exif or animated else False, plain, exif)
        if kind == b"eXIf":
            body = _EXIF_PREFIX + file.read(min(size, _MAX_EXIF_BYTES))
            exif = struct.pack(">BBH", 0xFF, _JPEG_APP1, 2 + len(body)) + body
        animated |= kind == b"acTL"
        position += 12 + size
    raise ImageError(_BAD_HEADER)


def _webp_header(head: bytes) -> _Stored:
    if head[12:16] == b"VP8X":
        flags, width, height = struct.unpack_from("B3x3s3s", head, 20)
        has_exif, animated = flags & 0x08, flags & 0x02
        sides = int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
        return _Stored(*sides, None if has_exif else False, plain=not animated)
    if head[12:16] == b"VP8L":
        (packed,) = struct.unpack_from("<I", head, 21)
        return _Stored((packed & 0x3FFF) + 1, (packed >> 14 & 0x3FFF) + 1, False, plain=True)
    width, height = struct.unpack_from("<HH", head, 26)
    return _Stored(width & 0x3FFF, height & 0x3FFF, False, plain=True)


def _bmp_header(head: bytes) -> _Stored:
    is_os2 = head[14:18] == b"\x0c\0\0\0"
    width, height = struct.unpack_from("<HH" if is_os2 else "<ii", head, 18)
    return _Stored(width, abs(height), False, plain=True)  # a negative height means rows stored from the top


def _pam_header(start: bytes) -> _Stored:
    fields = dict(re.findall(rb"^(WIDTH|HEIGHT) +(\d{1,18})", start.partition(b"ENDHDR")[0], re.MULTILINE))
    return _Stored(int(fields[b"WIDTH"]), int(fields[b"HEIGHT"]), None, plain=False)


def _rare_header(file: BinaryIO) -> _Stored:
    from PIL import AvifImagePlugin, GifImagePlugin, Jpeg2KImagePlugin, PpmImagePlugin, SunImagePlugin, TiffImagePlugin

    # The plug-ins are called directly because Image.open has a pixel limit of its own, below ours.
    for plugin in (
        GifImagePlugin.GifImageFile,
        PpmImagePlugin.PpmImageFile,
        Jpeg2KImagePlugin.Jpeg2KImageFile,
        SunImagePlugin.SunImageFile,
        TiffImagePlugin.TiffImageFile,
        AvifImagePlugin.AvifImageFile,
    ):
        file.seek(0)
        try:
            return _Stored(*plugin(file).size, None, plain=False)
        except Exception:  # each plug-in has its own ways to say "not mine"
            continue
    raise ImageError("the file is not an image that OpenCV reads")


def _turns_sideways(exif: bytes) -> bool:
    """OpenCV has its own ways with damaged or repeated EXIF blocks, so it is asked, on a picture of two pixels."""
    picture = _decode(_TWO_PIXEL_JPEG[:2] + exif + _TWO_PIXEL_JPEG[2:], cv2.IMREAD_GRAYSCALE)
    return picture is not None and picture.shape == (2, 1)


def _tiff_tags(file: BinaryIO) -> dict[int, int]:
    """The first value of each tag in the first directory of a TIFF file, read as an integer."""
    file.seek(0)
    head = file.read(8)
    order = {b"II": "<", b"MM": ">"}[head[:2]]
    file.seek(struct.unpack_from(order + "I", head, 4)[0])
    (count,) = struct.unpack(order + "H", file.read(2))
    entries = struct.iter_unpack(order + "HH4x4s", file.read(12 * count))
    return {tag: struct.unpack_from(order + ("I" if kind == 4 else "H"), value)[0] for tag, kind, value in entries}
