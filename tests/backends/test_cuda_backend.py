"""The CUDA back end from files to batches. Tests that take `cuda` run on the host GPU and on a real one."""

import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from painted import assert_same, endless, host_rows, plain_darknet, run
from PIL import Image

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.cuda import dali, decoder
from gpumosaic.cli.self_test import self_test
from gpumosaic.datasets.shapes import write_shapes


@pytest.fixture
def dali_calls(monkeypatch):
    """The pipeline and the file names of each call to DALI."""
    calls, start = [], dali.DaliPipeline.start

    def recording(pipeline, paths):
        calls.append((pipeline, [Path(path).name for path in paths]))
        start(pipeline, paths)

    monkeypatch.setattr(dali.DaliPipeline, "start", recording)
    return calls


def write_odd_images(folder):
    smooth = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (61, 44))
    picture = Image.fromarray(smooth)
    for name, image, options in [
        ("plain.jpg", picture, {}),
        ("progressive.jpg", picture, {"progressive": True}),
        ("grey.jpg", picture.convert("L"), {}),
        ("cmyk.jpg", picture.convert("CMYK"), {}),
        ("palette.png", picture.convert("P"), {}),
        ("bits.png", picture.convert("1"), {}),
        ("grey alpha.png", picture.convert("LA"), {}),
        ("ünï 画.bmp", picture, {}),
        ("palette.bmp", picture.convert("P"), {}),
        ("really png.jpg", picture, {"format": "PNG"}),
        ("plain.webp", picture, {}),
        ("plain.gif", picture, {}),
        *[
            (f"alpha.{kind}", Image.merge("RGBA", [*picture.split(), picture.convert("L")]), {})
            for kind in ("png", "tif", "webp", "bmp")
        ],
    ]:
        image.save(folder / name, **options)
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for kind in ("jpg", "png", "webp"):
            picture.save(folder / f"turned {orientation}.{kind}", exif=exif)
    cv2.imwrite(str(folder / "deep.png"), smooth.astype(np.uint16) * 256 + 200)
    (folder / "unended.jpg").write_bytes((folder / "plain.jpg").read_bytes()[:-2])
    return gm.Dataset.from_records([(path, [[0.5, 0.5, 0.5, 0.5]], [0]) for path in sorted(folder.iterdir())])


def differences_from_cpu(data, cuda, **options):
    loaders = [gm.Loader(data, gm.Letterbox(61), 64, device=name, dtype="uint8", **options) for name in (cuda, "cpu")]
    for _ in range(2):
        (found,), (wanted,) = loaders
    assert not loaders[0].problems
    errors = np.abs(to_host(found.images).astype(int) - wanted.images).mean(axis=(1, 2, 3))
    return {Path(path).name: error for path, error in zip(data.paths, errors, strict=True)}


def test_whatever_opencv_reads_gives_the_same_picture(tmp_path, cuda):
    data = write_odd_images(tmp_path)
    assert not data.problems
    # nvJPEG's inverse DCT and chroma upsampling are not libjpeg's; the other formats are exact.
    errors = differences_from_cpu(data, cuda)
    assert {name: error for name, error in errors.items() if error > (1.5 if name.endswith("jpg") else 0)} == {}


def test_a_file_that_dali_refuses_is_found_decoded_on_the_cpu_and_remembered(tmp_path, cuda, dali_calls):
    data = write_odd_images(tmp_path)
    data = replace(data, plain=data.plain | np.char.endswith(data.paths, ".gif"))
    assert differences_from_cpu(data, cuda)["plain.gif"] == 0
    last = max(place for place, (_, names) in enumerate(dali_calls) if "plain.gif" in names)
    assert dali_calls[last][1] == ["plain.gif"]
    assert len({pipeline for pipeline, _ in dali_calls}) <= 4
    assert sum("plain.jpg" in names for _, names in dali_calls[last:]) >= 2


def test_a_header_that_dali_cannot_parse_does_not_crash_a_large_batch(tmp_path, cuda):
    jpeg = cv2.imencode(".jpg", np.full((16, 16, 3), 90, np.uint8))[1].tobytes()
    (tmp_path / "good.jpg").write_bytes(jpeg)
    (tmp_path / "stray.jpg").write_bytes(jpeg[:20] + bytes(3) + jpeg[20:])  # between two segments; libjpeg skips them
    pair = gm.Dataset.from_records([(tmp_path / name, [[0.5] * 4], [0]) for name in ("good.jpg", "stray.jpg")])
    for place in range(0, 64, 7):
        data = replace(pair.subset(np.eye(64, dtype=int)[place]), plain=np.ones(64, bool))
        (batch,) = gm.Loader(data, gm.Letterbox(16), 64, device=cuda, dtype="uint8", threads=4)
        assert_same(to_host(batch.images), np.full((64, 3, 16, 16), 90))


def test_a_dali_that_fails_on_everything_is_no_silent_fallback(painted, host_gpu, monkeypatch):
    def refuse(pipeline):
        raise RuntimeError("nvImageCodec failure")

    monkeypatch.setattr(dali.DaliPipeline, "take", refuse)
    with pytest.raises(gm.DeviceError, match="DALI fails on good files"):
        list(gm.Loader(painted, gm.Letterbox(16), 8, device="cuda"))


def test_decode_calls_are_limited_by_bytes(painted, cuda, dali_calls, monkeypatch):
    wanted = run(gm.Loader(painted, plain_darknet(), 8, device=cuda), 4)
    dali_calls.clear()
    monkeypatch.setattr(decoder, "CALL_BYTES", 30_000)
    assert_same(run(gm.Loader(painted, plain_darknet(), 8, device=cuda), 4), wanted)
    sizes = [[3 * painted.sizes[int(name[:3])].prod() for name in names] for _, names in dali_calls]
    assert all(len(call) == 1 or sum(call) <= 30_000 for call in sizes)
    assert {1, 2} <= set(map(len, sizes))


def test_dali_sees_a_full_batch_first_whatever_the_batch_size(painted, host_gpu, monkeypatch):
    """The size of its first batch fixes the JPEG hardware's share."""
    sizes, table = [], dali._path_table
    monkeypatch.setattr(dali, "_path_table", lambda paths: sizes.append(len(paths)) or table(paths))
    next(iter(gm.Loader(painted, gm.Letterbox(16), 2, device="cuda")))
    assert sizes[:2] == [64, 2]


def test_the_self_test_passes_on_jpegs(cuda):
    assert [passed for *_, passed in self_test(cuda)] == [True] * 3


def test_a_step_is_one_launch_and_never_waits_for_the_device(painted, host_gpu):
    with gm.Loader(painted, gm.Darknet(32, random=1, resize_step=8), 4, device="cuda") as loader:
        loop = endless(loader)
        shapes = {next(loop).images.shape for _ in range(40)}
        assert threading.current_thread().name not in host_gpu.waits
    assert host_gpu.streams[0].launched == ["render"] * 40
    assert len(shapes) > 1
    assert sum("OUTPUT" in code for code in host_gpu.compiled) == 1


@pytest.mark.parametrize("recipe", [plain_darknet(32, mosaic=False), plain_darknet(32, blur=1)])
def test_sources_outlive_renders_that_are_still_queued(painted, host_gpu, recipe):
    wanted = run(gm.Loader(painted, recipe, 4, device="cuda", window=None), 30)
    stream = host_gpu.cuda.Stream()
    stream.stalled = True
    with gm.Loader(painted, recipe, 4, device="cuda", window=None, stream=stream) as loader:
        loop = endless(loader)
        batches = [next(loop) for _ in range(30)]
        assert stream.queue
        assert stream.launched == ["render"] * 30
    assert_same(list(map(host_rows, batches)), wanted)


def test_the_current_stream_is_the_default_consumer(painted, host_gpu):
    with host_gpu.cuda.Stream() as stream:
        next(iter(gm.Loader(painted, gm.Darknet(16), 4, device="cuda")))
    assert (stream.launched, host_gpu.streams[0].launched) == (["render"], [])


@pytest.mark.gpu
def test_deterministic_decoding_does_not_depend_on_the_batch(tmp_path):
    data = gm.open_dataset(write_shapes(tmp_path, count=64))
    loaders = (
        gm.Loader(data, gm.Letterbox(640), size, device="cuda", deterministic=True, dtype="uint8") for size in (64, 3)
    )
    assert_same(*(np.concatenate([batch.images.get() for batch in loader]) for loader in loaders))
