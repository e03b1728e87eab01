"""A JPEG's header, and whether the file is of the ordinary kind that GPU decoders get right."""

import struct
from typing import BinaryIO, NamedTuple

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
APP1 = 0xE1
MAX_SEGMENTS = 100_000

_BASELINE, _HUFFMAN, _SCAN, _QUANTISATION, _ADOBE = 0xC0, 0xC4, 0xDA, 0xDB, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {_HUFFMAN, 0xC8, 0xCC}
_TABLE_BYTES = 65  # of quantisation, at 8 bits
# Each component's id and sampling: grey, 4:4:4, 4:2:2 and 4:2:0. Other ids may mean RGB.
_ORDINARY_COMPONENTS = {(b"\1", b"\x11"), *((b"\1\2\3", bytes([luma, 0x11, 0x11])) for luma in (0x11, 0x21, 0x22))}
_LEAST_SIDE = 32  # nvJPEG upsamples the chroma of tiny pictures otherwise than libjpeg


class JpegHeader(NamedTuple):
    width: int
    height: int
    exif: list[bytes]  # whole segments
    ordinary: bool  # one baseline scan of YCbCr or grey, with nothing odd before it and an end marker after it


def read_jpeg_header(file: BinaryIO, length: int) -> JpegHeader:
    """Raises struct.error for one that is cut short."""
    position = 2
    exif: list[bytes] = []
    width = height = channels = 0
    ordinary, has_huffman_tables = True, False
    for _ in range(MAX_SEGMENTS):
        file.seek(position)
        head = file.read(19)
        lead, marker, size = struct.unpack_from(">BBH", head)
        if lead != 0xFF or marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD7:
            position, ordinary = position + 1, False  # padding or stray bytes, which libjpeg steps over
            continue
        if marker == _SCAN:
            file.seek(length - 2)
            whole = has_huffman_tables and head[4:5] == bytes([channels]) and file.read(2) == JPEG_END
            return JpegHeader(width, height, exif, ordinary and whole and min(width, height) >= _LEAST_SIDE)
        if marker in _FRAMES and not width:
            bits, height, width, channels = struct.unpack_from(">BHHB", head, 4)
            components = head[10 : 10 + 3 * channels]
            ordinary &= (marker, bits) == (_BASELINE, 8) and (components[::3], components[1::3]) in _ORDINARY_COMPONENTS
        elif marker == _QUANTISATION:
            ordinary &= size % _TABLE_BYTES == 2
        elif marker == _HUFFMAN:
            has_huffman_tables = True
        elif marker == _ADOBE and head.startswith(b"Adobe", 4):
            ordinary &= head[15:16] == b"\1"  # YCbCr
        elif marker == APP1 and head.startswith(b"Exif", 4):
            file.seek(position)
            exif.append(file.read(2 + size))
        position += 2 + size
    raise struct.error("no scan")
