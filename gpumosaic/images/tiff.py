"""The directories of a TIFF file, which EXIF blocks use too."""

import struct
from typing import BinaryIO, NamedTuple

TIFF_STARTS = (b"II*\0", b"MM\0*")
BIG_TIFF_STARTS = (b"II+\0", b"MM\0+")
ORIENTATION_TAG, SHORT = 274, 3

_SUBFILE, _WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC = 254, 256, 257, 258, 262
_SAMPLES, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 277, 284, 338, 339
_INTEGERS = {1: "B", SHORT: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
_GREYS, _ALPHAS, _QUARTER_TURNS = (0, 1), (1, 2), (5, 6, 7, 8)
_FLOATS, _SEPARATE_PLANES = 3, 2
_PREVIEW_OR_MASK = 0b101
_MOST_CHANNELS = 4
_MOST_ENTRIES = 0xFFFF


class Entry(NamedTuple):
    tag: int
    kind: int
    length: int  # in values
    value: bytes  # the values where they fit, or else their offset


class Directory(NamedTuple):
    order: str  # of bytes, as struct writes it
    entries: list[Entry]
    following: int  # the offset of the next directory, or 0


class TiffHeader(NamedTuple):
    width: int
    height: int
    turned: bool
    bits: int  # of each value
    floats: bool
    interleaved: bool  # one grey channel, or colours that lie together
    banded: bool  # it has bands that are no colours of one picture


def read_directory(file: BinaryIO, offset: int | None = None) -> Directory:
    """By default the first. Raises struct.error for one that is cut short."""
    file.seek(0)
    head = file.read(16)
    order = "<" if head.startswith(b"II") else ">"
    first, pointer, counter, entry = (8, "Q", "Q", "HHQ8s") if head[:4] in BIG_TIFF_STARTS else (4, "I", "H", "HHI4s")
    _seek(file, struct.unpack_from(order + pointer, head, first)[0] if offset is None else offset)
    count = min(_read_number(file, order + counter), _MOST_ENTRIES)
    size = struct.calcsize(order + entry)
    entries = [Entry(*struct.unpack(order + entry, file.read(size))) for _ in range(count)]
    following = file.read(struct.calcsize(pointer))
    return Directory(order, entries, int.from_bytes(following, "little" if order == "<" else "big"))


def read_tiff_header(file: BinaryIO) -> TiffHeader:
    """Raises struct.error or KeyError for one that is damaged."""
    directory = read_directory(file)
    tags = _first_values(file, directory)
    samples, grey = tags.get(_SAMPLES, 1), tags.get(_PHOTOMETRIC) in _GREYS
    if samples == 1:
        banded = grey and _has_second_page(file, directory.following, tags)
    elif grey:
        banded = samples > 2 or tags.get(_EXTRA_SAMPLES) not in _ALPHAS
    else:
        banded = samples > _MOST_CHANNELS
    return TiffHeader(
        tags[_WIDTH],
        tags[_HEIGHT],
        turned=tags.get(ORIENTATION_TAG) in _QUARTER_TURNS,
        bits=tags.get(_BITS, 1),
        floats=tags.get(_SAMPLE_FORMAT) == _FLOATS,
        interleaved=samples == 1 or not (grey or tags.get(_PLANAR) == _SEPARATE_PLANES),
        banded=banded,
    )


def _has_second_page(file: BinaryIO, offset: int, first: dict[int, int]) -> bool:
    """Previews, the levels of a pyramid and masks are no pages, and nor is a stray offset."""
    try:
        tags = _first_values(file, read_directory(file, offset)) if offset else {}
    except struct.error:
        return False
    same_size = all(tags.get(side) == first[side] for side in (_WIDTH, _HEIGHT))
    return same_size and not tags.get(_SUBFILE, 0) & _PREVIEW_OR_MASK


def _first_values(file: BinaryIO, directory: Directory) -> dict[int, int]:
    """The first value of each integer tag that lies within its entry, and of the two that describe each channel."""
    values = {}
    for tag, kind, length, value in directory.entries:
        if kind not in _INTEGERS:
            continue
        code = directory.order + _INTEGERS[kind]
        if length * struct.calcsize(code) <= len(value):
            values[tag] = struct.unpack_from(code, value)[0]
        elif tag in (_BITS, _SAMPLE_FORMAT):
            _seek(file, int.from_bytes(value, "little" if directory.order == "<" else "big"))
            values[tag] = _read_number(file, code)
    return values


def _read_number(file: BinaryIO, code: str) -> int:
    return struct.unpack(code, file.read(struct.calcsize(code)))[0]


def _seek(file: BinaryIO, offset: int) -> None:
    if offset >> 32:  # far beyond the largest image file, and perhaps beyond what the system can seek to
        raise struct.error("an offset is outside the file")
    file.seek(offset)
