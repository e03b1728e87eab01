import struct
import zlib

import cv2
import numpy as np
import pytest

from gpumosaic.images.png import _paeth, decode_ordinary_png


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def random_png(random, kind=2, before=b"", between=b"", after=b"", methods=5, more_rows=0):
    """Random bytes under random filters are a valid picture."""
    width, height = random.integers(1, 40, 2).tolist()
    rows = random.integers(256, size=(height + more_rows, 1 + width * {0: 1, 2: 3, 6: 4}[kind]), dtype=np.uint8)
    rows[:, 0] = (np.arange(len(rows)) + methods - 1) % methods
    packed, header = zlib.compress(rows.tobytes()), struct.pack(">IIBBBBB", width, height, 8, kind, 0, 0, 0)
    pixels = chunk(b"IDAT", packed[:5]) + between + chunk(b"IDAT", packed[5:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND")


def by_opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize("kind", [0, 2, 6])
def test_pixels_are_opencvs(kind):
    random = np.random.default_rng(kind)
    colour = chunk(b"gAMA", struct.pack(">I", 20000)) + chunk(b"sBIT", bytes([5] * {0: 1, 2: 3, 6: 4}[kind]))
    for turn in range(40):
        data = random_png(random, kind, before=colour * (turn % 2), after=chunk(b"tEXt", b"a\0b"))
        np.testing.assert_array_equal(decode_ordinary_png(data), by_opencv(data), strict=True)


def test_paeth_is_the_standards_in_ties_too():
    for left, above, corner in np.ndindex(12, 12, 12):
        nearest = min(left, above, corner, key=lambda value: abs(left + above - corner - value))
        assert _paeth.py_func(left, above, corner) == nearest


@pytest.mark.parametrize(
    "oddity",
    [
        {"before": chunk(b"eXIf", b"II")},
        {"after": chunk(b"eXIf", b"II")},
        {"before": chunk(b"acTL", bytes(8))},
        {"between": chunk(b"tEXt", b"a\0b")},
        {"methods": 6},
        {"more_rows": -1},
        {"more_rows": 1},
    ],
)
def test_an_odd_file_is_left_to_opencv(oddity):
    assert decode_ordinary_png(random_png(np.random.default_rng(0), **oddity)) is None


def test_a_cut_or_changed_file_is_left_to_opencv():
    data = random_png(np.random.default_rng(1))
    for place in range(8, len(data), 7):
        assert decode_ordinary_png(data[:place]) is None
        assert decode_ordinary_png(data[:place] + bytes([data[place] ^ 16]) + data[place + 1 :]) is None
