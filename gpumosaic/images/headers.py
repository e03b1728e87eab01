"""An image file's size and plainness, without decoding."""

import io
import os
import re
import struct
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from gpumosaic.images.jpeg import APP1, JPEG_START, MAX_SEGMENTS, read_jpeg_header
from gpumosaic.images.tiff import BIG_TIFF_STARTS, ORIENTATION_TAG, SHORT, TIFF_STARTS, read_directory, read_tiff_header

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 1 << 30
PNG_START = b"\x89PNG\r\n\x1a\n"
FULL_DEPTH = 16  # bits, the most that a value may have

_EXIF_PREFIX = b"Exif\0\0"
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 9: 4, 10: 8}
_MAX_EXIF_BYTES = 65_527  # what a JPEG segment holds
_BAD_HEADER = "the image's header is damaged or cut short"


class ImageError(Exception):
    """A file gives no whole picture. The message is the cause, without the path."""


class AccessError(ImageError):
    """The file's content was not reached, so a later try may succeed."""


class Stored(NamedTuple):
    width: int
    height: int
    turned: bool | None  # whether a quarter turn swaps the sides; None where only decoding tells
    exif: bytes = b""  # as JPEG segments; they overrule `turned`
    plain: bool = False  # DALI is known to give OpenCV's picture
    deep: bool | None = False  # whether its values have 16 bits; None where only decoding tells
    interleaved: bool = True  # otherwise OpenCV gives 16-bit values right only when it scales them itself
    pillow: "type[ImageFile] | None" = None  # the decoder of a format that some versions of OpenCV lack


def open_binary(path: str) -> BinaryIO:
    """Open a file for reading. Unlike `open`, this does not wait for ever on a named pipe."""
    try:
        return open(path, "rb", io.DEFAULT_BUFFER_SIZE, opener=_open_without_waiting)
    except BlockingIOError:  # a file server holds a lease on it, and gives that up to a reader who waits
        return Path(path).open("rb")


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def unreadable(error: Exception) -> ImageError:
    if isinstance(error, FileNotFoundError):
        return AccessError("the image is missing")
    return AccessError(f"the image cannot be read: {getattr(error, 'strerror', None) or error}")


def read_header(file: BinaryIO) -> Stored:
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
        elif head.startswith(PNG_START):
            stored = _png_header(file, head, length)
        elif head.startswith(b"RIFF") and head[8:12] == b"WEBP":
            stored = _webp_header(head)
        elif head.startswith(b"BM"):
            stored = _bmp_header(head)
        elif head.startswith(TIFF_STARTS + BIG_TIFF_STARTS):
            stored = _tiff_header(file)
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


def _jpeg_header(file: BinaryIO, length: int) -> Stored:
    width, height, exif, ordinary = read_jpeg_header(file, length)
    return Stored(width, height, False, b"".join(exif), ordinary and len(exif) < 2 and all(map(_is_sound, exif)))


def _is_sound(exif_segment: bytes) -> bool:
    """Decoders read a damaged block each in its own way, and may then turn the picture differently."""
    prefix, body = exif_segment[4:10], exif_segment[10:]
    if prefix != _EXIF_PREFIX or not body.startswith(TIFF_STARTS):
        return False
    try:
        order, entries, _ = read_directory(io.BytesIO(body))
    except struct.error:
        return False
    turns = [(kind, count) for tag, kind, count, _ in entries if tag == ORIENTATION_TAG]
    for _, kind, count, value in entries:
        size = count * _TYPE_BYTES.get(kind, len(body))
        if not count or (size > 4 and struct.unpack(order + "I", value)[0] + size > len(body)):
            return False
    return turns in ([], [(SHORT, 1)])


def _png_header(file: BinaryIO, head: bytes, length: int) -> Stored:
    width, height, bits = struct.unpack_from(">IIB", head, 16)
    position, exif = 8, b""
    animated = False
    for _ in range(MAX_SEGMENTS):
        file.seek(position)
        size, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IDAT":
            file.seek(max(position, length - _MAX_EXIF_BYTES))
            tail = file.read()
            late_exif = b"eXIf" in tail
            return Stored(width, height, None if late_exif or animated else False, exif, deep=bits == FULL_DEPTH)
        if kind == b"eXIf":
            body = _EXIF_PREFIX + file.read(min(size, _MAX_EXIF_BYTES))
            exif = struct.pack(">BBH", 0xFF, APP1, 2 + len(body)) + body
        animated |= kind == b"acTL"
        position += 12 + size
    raise ImageError(_BAD_HEADER)


def _webp_header(head: bytes) -> Stored:
    if head[12:16] == b"VP8X":
        flags, width, height = struct.unpack_from("B3x3s3s", head, 20)
        has_exif = flags & 0x08
        sides = int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
        return Stored(*sides, None if has_exif else False)
    if head[12:16] == b"VP8L":
        (packed,) = struct.unpack_from("<I", head, 21)
        return Stored((packed & 0x3FFF) + 1, (packed >> 14 & 0x3FFF) + 1, False)
    width, height = struct.unpack_from("<HH", head, 26)
    return Stored(width & 0x3FFF, height & 0x3FFF, False)


def _bmp_header(head: bytes) -> Stored:
    is_os2 = head[14:18] == b"\x0c\0\0\0"
    width, height = struct.unpack_from("<HH" if is_os2 else "<ii", head, 18)
    return Stored(width, abs(height), False)  # a negative height means rows stored from the top


def _tiff_header(file: BinaryIO) -> Stored:
    tiff = read_tiff_header(file)
    if tiff.floats or tiff.bits > FULL_DEPTH:
        kind = "floats" if tiff.floats else "integers"
        raise ImageError(
            f"the image holds {tiff.bits}-bit {kind}, and only integers of up to {FULL_DEPTH} bits are read"
        )
    if tiff.banded:
        raise ImageError("the image has several bands or pages, and only one grey or RGB picture is read")
    return Stored(tiff.width, tiff.height, tiff.turned, deep=tiff.bits == FULL_DEPTH, interleaved=tiff.interleaved)


def _pam_header(start: bytes) -> Stored:
    fields = dict(re.findall(rb"^(WIDTH|HEIGHT) +(\d{1,18})", start.partition(b"ENDHDR")[0], re.MULTILINE))
    return Stored(int(fields[b"WIDTH"]), int(fields[b"HEIGHT"]), None, deep=None)


def _rare_header(file: BinaryIO) -> Stored:
    from PIL import Image

    # The plug-ins are called directly because Image.open has a pixel limit of its own, below ours.
    Image.init()
    for name in filter(Image.OPEN.__contains__, ("GIF", "PPM", "JPEG2000", "SUN", "AVIF")):  # AVIF is in Pillow 11.3
        plugin: Any = Image.OPEN[name][0]
        file.seek(0)
        try:
            width, height = plugin(file).size
        except MemoryError:
            raise
        except Exception:  # each plug-in has its own ways to say "not mine"
            continue
        if name in ("GIF", "AVIF"):
            return Stored(width, height, None, pillow=plugin)
        return Stored(width, height, None, deep=None)
    raise ImageError("the file is not an image that OpenCV reads")
