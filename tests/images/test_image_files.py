import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from dataset_files import JPEG, SIZE, encode, noise
from PIL import Image, ImageOps

from gpumosaic.images.damage import holds_every_pixel
from gpumosaic.images.decoding import probe_image, read_image
from gpumosaic.images.headers import ImageError


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "picture.jpg").write_bytes(content)
        return str(tmp_path / "picture.jpg")

    return save


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def jpeg_with(*segments):
    return JPEG[:2] + b"".join(b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body for body in segments) + JPEG[2:]


def assert_probe_agrees(path):
    assert probe_image(path)[:2] == read_image(path).shape[1::-1]


@pytest.mark.parametrize(
    ("format", "mode", "options", "plain"),
    [
        ("JPEG", "RGB", {}, True),
        ("JPEG", "RGB", {"progressive": True}, False),
        ("JPEG", "L", {}, True),
        ("JPEG", "CMYK", {}, False),
        ("PNG", "RGB", {}, False),
        ("PNG", "RGBA", {}, False),
        ("PNG", "P", {}, False),
        ("PNG", "LA", {}, False),
        ("BMP", "RGB", {}, False),
        ("BMP", "P", {}, False),
        ("WEBP", "RGB", {}, False),
        ("WEBP", "RGB", {"lossless": True}, False),
        ("WEBP", "RGBA", {}, False),
        ("TIFF", "RGB", {}, False),
        ("TIFF", "L", {"compression": "tiff_lzw"}, False),
        ("TIFF", "RGB", {"big_tiff": True}, False),
        ("GIF", "P", {}, False),
        ("PPM", "RGB", {}, False),
        ("JPEG2000", "RGB", {}, False),
        ("AVIF", "RGB", {}, False),
    ],
)
def test_every_format_gives_rgb_whatever_the_suffix(save, format, mode, options, plain):
    picture = Image.new("RGB", SIZE, (204, 102, 51)).convert(mode)
    path = save(encode(picture, format, **options))
    image = read_image(path)
    assert (image.shape, image.dtype, image.flags.c_contiguous) == ((40, 50, 3), np.uint8, True)
    np.testing.assert_allclose(image, np.asarray(picture.convert("RGB"), int), atol=4)
    assert probe_image(path) == (*SIZE, plain, False)


def test_sixteen_bits_are_scaled(save):
    path = save(cv2.imencode(".png", np.full((4, 6, 3), (0x1000, 0x8000, 0xFF00), np.uint16))[1].tobytes())
    np.testing.assert_allclose(read_image(path)[0, 0], [255, 128, 16], atol=1)
    assert not probe_image(path).plain


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_probed_size_is_the_decoded_size_in_every_orientation(save, format, orientation):
    assert_probe_agrees(save(encode(noise(), format, exif=exif(orientation))))


@pytest.mark.parametrize("orientation", range(10))
def test_jpeg_is_turned_as_viewers_turn_it(save, orientation):
    path = save(encode(noise(), exif=exif(orientation), subsampling=0))
    with Image.open(path) as picture:
        np.testing.assert_allclose(read_image(path), np.asarray(ImageOps.exif_transpose(picture), int), atol=2)


TURNED = exif(6).tobytes()
XMP = b"http://ns.adobe.com/xap/1.0/\0<x/>"
PNG = encode(noise(), "PNG")


@pytest.mark.parametrize(
    "content",
    [
        jpeg_with(XMP, TURNED),
        jpeg_with(TURNED, XMP),
        jpeg_with(TURNED, exif(1).tobytes()),
        jpeg_with(exif(1).tobytes(), TURNED),
        jpeg_with(Image.Exif().tobytes(), TURNED),
        jpeg_with(TURNED[:-6]),
        jpeg_with(b"Exif\0\0"),
        jpeg_with(b"Exif\0\xff" + TURNED[6:]),
        jpeg_with(b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x06\0\0\0\0"),
        JPEG[:2] + b"\xff\xff" + JPEG[2:],
        PNG[:-12] + png_chunk(b"eXIf", TURNED[6:]) + PNG[-12:],
    ],
    ids=lambda _: "",
)
def test_probed_size_is_the_decoded_size_with_odd_metadata(save, content):
    assert_probe_agrees(save(content))


def test_damaged_exif_never_parts_the_probed_size_from_the_decoded(save):
    random = np.random.default_rng(0)
    tags = exif(6)
    tags[271], tags[282] = "A camera maker", 72.0
    for _ in range(300):
        block = bytearray(tags.tobytes())
        block[random.integers(6, len(block))] = random.integers(256)
        assert_probe_agrees(save(jpeg_with(bytes(block))))


@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_reduction_shrinks_only_jpeg_content(save, reduction):
    picture = Image.new("RGB", (64, 32), (200, 100, 50))
    image = read_image(save(encode(picture, exif=exif(6))), reduction)
    assert image.shape == (64 // reduction, 32 // reduction, 3)
    np.testing.assert_allclose(image[0, 0], [200, 100, 50], atol=3)
    assert read_image(save(encode(picture, "PNG")), reduction).shape == (32, 64, 3)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}]


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_jpeg_without_its_end_marker_loads_quietly(save, capfd, options):
    content = encode(noise(), **options)
    whole = read_image(save(content))
    path = save(content[:-2])
    np.testing.assert_array_equal(read_image(path), whole)
    assert not probe_image(path).plain
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("reduction", [1, 8])
def test_jpeg_cut_anywhere_is_refused(save, options, reduction):
    content = encode(noise((32, 24)), **options)
    for length in range(1, len(content) - 16):  # the very last bytes hold only the padding of the last block
        with pytest.raises(ImageError):
            read_image(save(content[:length]), reduction)


def test_zeros_may_follow_a_jpeg_but_not_replace_its_end(save):
    assert read_image(save(JPEG + bytes(4096))).shape == (40, 50, 3)
    with pytest.raises(ImageError, match="cut short"):
        read_image(save(JPEG[:-400] + bytes(4096)))


@pytest.mark.parametrize("format", ["PNG", "BMP", "WEBP", "TIFF", "GIF"])
def test_half_a_file_is_refused(save, format):
    content = encode(noise(), format)
    with pytest.raises(ImageError):
        read_image(save(content[: len(content) // 2]))


@pytest.mark.parametrize("function", [read_image, probe_image])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (JPEG[:30], "header"),
        (PNG[:16] + struct.pack(">II", 30_000, 30_000) + PNG[24:], "limit"),
        (JPEG.replace(struct.pack(">BHH", 8, 40, 50), struct.pack(">BHH", 8, 30_000, 30_000)), "limit"),
        (b"P6 30000 30000 255 " + bytes(99), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_gives_its_cause(save, function, content, cause):
    with pytest.raises(ImageError, match=cause):
        function(save(content))


def test_missing_file_folder_and_pipe_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    for path, cause in [("gone.jpg", "missing"), (".", "cannot be read"), ("pipe.jpg", "cannot be read")]:
        with pytest.raises(ImageError, match=cause):
            read_image(str(tmp_path / path))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF"])
def test_damaged_header_gives_a_size_or_an_image_error(save, format):
    random = np.random.default_rng(1)
    for _ in range(100):
        content = bytearray(encode(noise((9, 7)), format))
        content[random.integers(60)] = random.integers(256)
        try:
            header = probe_image(save(bytes(content)))
        except ImageError:
            continue
        assert header.width > 0 and header.height > 0


def without(jpeg, marker):
    start = jpeg.index(bytes([0xFF, marker]))
    return jpeg[:start] + jpeg[start + 2 + int.from_bytes(jpeg[start + 2 : start + 4]) :]


def test_only_ordinary_jpegs_are_plain(save):
    picture = noise()
    ordinary = [encode(picture, subsampling=kind, optimize=True, restart_marker_rows=1) for kind in range(3)]
    ordinary += [encode(picture.convert("L")), jpeg_with(XMP, TURNED), jpeg_with(Image.Exif().tobytes())]
    odd = {
        "RGB": encode(picture, keep_rgb=True),
        "RGB by its ids": without(encode(picture, keep_rgb=True), 0xEE),
        "grey sampled 2x2": encode(picture.convert("L"), subsampling=2),
        "tables of 16 bits": encode(picture, qtables=[[300] * 64] * 2),
        "no Huffman tables": without(without(encode(picture.convert("L")), 0xC4), 0xC4),
        "tiny": encode(noise((40, 3))),
        "two EXIF blocks": jpeg_with(TURNED, TURNED),
        "cut EXIF": jpeg_with(TURNED[:-6]),
        "stray byte": JPEG[:20] + b"\0" + JPEG[20:],
        "trailing data": JPEG + b"more",
    }
    assert all(probe_image(save(content)).plain for content in ordinary)
    assert [name for name, content in odd.items() if probe_image(save(content)).plain] == []


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_grey_corner_is_told_from_a_cut_that_was_given_an_end_marker(save, options):
    picture = noise((96, 96))
    picture.paste((128, 128, 128), (0, 48, 96, 96))
    content, known = encode(picture, **options), set()
    read_image(path := save(content), known_whole=known)
    assert known == {(path, len(content))}
    scan = content.index(b"\xff\xda")
    for length in range(scan + 16, scan + 36):
        with pytest.raises(ImageError, match="cut short"):
            read_image(save(content[:length] + b"\xff\xd9"))


def test_trailing_data_may_hold_any_bytes(save):
    for tail in (b"\xff\xda" + bytes(range(1, 99)), JPEG, JPEG[:-200]):
        np.testing.assert_array_equal(read_image(save(JPEG + tail)), read_image(save(JPEG)))


def test_a_whole_baseline_jpeg_is_proved_so_without_a_second_full_decode(monkeypatch):
    monkeypatch.setattr(Image.Image, "tobytes", lambda _: pytest.fail("it was decoded in full"))
    assert holds_every_pixel(JPEG)


def tiff(values, **tags):
    """An uncompressed file of (h, w, channels) values, grey unless a tag says otherwise."""
    height, width, channels = values.shape
    numbers = {"photometric": 262, "planar": 284, "extra": 338, "format": 339}
    fields = {256: width, 257: height, 258: 8 * values.itemsize, 262: 1, 273: 8, 277: channels, 279: values.nbytes}
    fields |= {numbers[name]: value for name, value in tags.items()}
    entries = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in sorted(fields.items()))
    head = struct.pack("<4sI", b"II*\0", 8 + values.nbytes)
    return head + values.tobytes() + struct.pack("<H", len(fields)) + entries + bytes(4)


GREY = noise().convert("L")


@pytest.mark.parametrize("function", [read_image, probe_image])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(GREY.convert("F"), "TIFF"), "32-bit floats"),
        (encode(GREY.convert("F"), "TIFF", big_tiff=True), "32-bit floats"),
        (tiff(np.zeros((4, 6, 3), np.float16), photometric=2, format=3), "floats"),
        (encode(GREY.convert("I"), "TIFF"), "32-bit integers"),
        (encode(GREY, "TIFF", save_all=True, append_images=[GREY]), "bands"),
        (tiff(np.zeros((4, 6, 2), np.uint8), extra=0), "bands"),
        (tiff(np.zeros((4, 6, 4), np.uint16)), "bands"),
        (tiff(np.zeros((4, 6, 5), np.uint8), photometric=2), "bands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tiff_that_is_no_plain_picture_says_what_it_is(save, function, content, cause):
    with pytest.raises(ImageError, match=cause):
        function(save(content))


def test_alpha_and_a_thumbnail_are_no_bands(save):
    thumbnail = GREY.resize((10, 8))
    for content in encode(GREY.convert("LA"), "TIFF"), encode(GREY, "TIFF", save_all=True, append_images=[thumbnail]):
        np.testing.assert_array_equal(read_image(save(content))[:, :, 0], GREY)


@pytest.mark.parametrize(("suffix", "channels"), [(".png", 1), (".png", 3), (".tif", 1), (".tif", 3), (".pgm", 1)])
def test_depth_scales_sixteen_bit_files_and_no_others(save, suffix, channels):
    values = np.array([[0, 0x0800, 0x0FFF, 0x1000]], np.uint16)[:, :, None].repeat(channels, axis=2)
    path = save(cv2.imencode(suffix, values)[1].tobytes())
    assert probe_image(path).deep and read_image(path, depth=12)[0].T.tolist() == [[0, 128, 255, 255]] * 3
    path = save(cv2.imencode(suffix, (values >> 5).astype(np.uint8))[1].tobytes())
    assert not probe_image(path).deep and read_image(path, depth=12)[0, :, 0].tolist() == [0, 64, 127, 128]


@pytest.mark.parametrize("function", [read_image, probe_image])
def test_depth_is_refused_where_opencv_would_garble_the_values(save, function):
    with pytest.raises(ImageError, match="separate colour planes"):
        function(save(tiff(np.zeros((4, 6, 3), np.uint16), photometric=2, planar=2)), depth=12)
