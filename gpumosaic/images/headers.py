"""An image file's size and plainness, without decoding."""

import io
import os
import re
import struct
from typing import BinaryIO, NamedTuple

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 1 << 30

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_JPEG_SCAN, _JPEG_APP1 = 0xDA, 0xE1
_EXIF_PREFIX = b"Exif\0\0"
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_QUARTER_TURNS = (5, 6, 7, 8)
_MAX_SEGMENTS = 100_000
_MAX_EXIF_BYTES = 65_527  # what a JPEG segment holds
_BAD_HEADER = "the image's header is damaged or cut short"


class ImageError(Exception):
    """A file gives no whole picture. The message is the cause, without the path."""


class _Stored(NamedTuple):
    width: int
    height: int
    turned: bool | None  # whether a quarter turn swaps the sides; None where only decoding tells
    plain: bool
    exif: bytes = b""  # as JPEG segments; they overrule `turned`


def open_binary(path: str) -> BinaryIO:
    """Open a file for reading. Unlike `open`, this does not wait for ever on a named pipe."""
    return open(path, "rb", io.DEFAULT_BUFFER_SIZE, opener=_open_without_waiting)


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def unreadable(error: Exception) -> ImageError:
    if isinstance(error, FileNotFoundError):
        return ImageError("the image is missing")
    return ImageError(f"the image cannot be read: {getattr(error, 'strerror', None) or error}")


def read_header(file: BinaryIO) -> _Stored:
    """Identify the format by content and enforce the limits, before any memory is taken for pixels."""
    length = file.seek(0, os.SEEK_END)
    if length == 0:
        raise ImageError("the image file is empty")
    if length > MAX_IMAGE_BYTES:
        raise ImageError(f"the image file is over the limit of {MAX_IMAGE_BYTES >> 20:,} MiB")
    file.seek(0)
    head = file.read(32)
    try:
        if head.startswith(JPEG_START):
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
            ended = file.read(2) == JPEG_END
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


def _tiff_tags(file: BinaryIO) -> dict[int, int]:
    """The first value of each tag in the first directory of a TIFF file, read as an integer."""
    file.seek(0)
    head = file.read(8)
    order = {b"II": "<", b"MM": ">"}[head[:2]]
    file.seek(struct.unpack_from(order + "I", head, 4)[0])
    (count,) = struct.unpack(order + "H", file.read(2))
    entries = struct.iter_unpack(order + "HH4x4s", file.read(12 * count))
    return {tag: struct.unpack_from(order + ("I" if kind == 4 else "H"), value)[0] for tag, kind, value in entries}
