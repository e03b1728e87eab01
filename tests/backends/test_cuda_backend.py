"""The CUDA back end from files to batches. Tests that take `cuda` run on the host GPU and on a real one."""

import logging
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from painted import assert_same, endless, host_rows, plain_darknet, run, write_painted
from PIL import Image

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.cuda import dali, dali_route
from gpumosaic.cli.self_test import self_test
from gpumosaic.datasets.shapes import write_shapes
from gpumosaic.machine import installation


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
        ("rgb.jpg", picture, {"keep_rgb": True}),
        ("grey 2x2.jpg", picture.convert("L"), {"subsampling": 2}),
        ("wide tables.jpg", picture, {"qtables": [[300] * 64] * 2}),
        ("444.jpg", picture, {"subsampling": 0}),
        ("422.jpg", picture, {"subsampling": 1}),
        ("least.jpg", picture.resize((33, 32)), {}),
        ("tiny.jpg", picture.resize((3, 3)), {}),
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


def test_whatever_opencv_reads_gives_the_same_picture(tmp_path, cuda, dali_calls):
    data = write_odd_images(tmp_path)
    assert not data.problems
    # nvJPEG's inverse DCT is not libjpeg's, and the renderers round otherwise where they scale.
    errors = differences_from_cpu(data, cuda)
    assert {name: error for name, error in errors.items() if error > (1 if name.endswith("jpg") else 0)} == {}
    assert {name for _, names in dali_calls for name in names} == {
        *(f"{name}.jpg" for name in ("plain", "grey", "444", "422", "least")),
        *(f"turned {orientation}.jpg" for orientation in range(2, 9)),
    }


def test_a_file_that_dali_refuses_is_found_decoded_on_the_cpu_and_remembered(jpegs, host_gpu, dali_calls, monkeypatch):
    take = dali.DaliPipeline.take

    def refusing(pipeline):
        images, files = take(pipeline)
        if (Path(jpegs.paths[7]).stat().st_size,) in files.shape():
            raise RuntimeError("nvImageCodec failure")
        return images, files

    monkeypatch.setattr(dali.DaliPipeline, "take", refusing)
    assert max(differences_from_cpu(jpegs, "cuda").values()) < 1
    last = max(place for place, (_, names) in enumerate(dali_calls) if "007.jpg" in names)
    assert dali_calls[last][1] == ["007.jpg"]
    assert any(len(names) > 1 for _, names in dali_calls[last:])


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_jpeg_that_was_cut_is_left_out_as_on_the_cpu(tmp_path, cuda, ending):
    data = write_painted(tmp_path, 70, ".jpg")
    for path in map(Path, data.paths[3::20]):
        path.write_bytes(path.read_bytes()[:-300] + ending)
    with gm.Loader(data, gm.Letterbox(16), 64, device=cuda) as loader:
        assert [i for batch in loader for i in batch.host_indices] == [i for i in range(70) if i % 20 != 3]
        assert {problem.cause for problem in loader.problems} == {"the image is cut short or damaged"}


def test_without_dali_the_same_kernels_are_fed_and_the_log_says_so(jpegs, cuda, dali_calls, monkeypatch, caplog):
    monkeypatch.setattr(installation, "has_dali", lambda: False)
    assert max(differences_from_cpu(jpegs, cuda).values()) < 0.1
    assert (dali_calls, caplog.record_tuples) == ([], [("gpumosaic", logging.WARNING, installation.WITHOUT_DALI)])


def test_a_call_of_the_opencv_route_is_one_upload_and_one_ingest(painted, host_gpu):
    with gm.Loader(painted, gm.Letterbox(16), 45, device="cuda", cache=True) as loader:
        list(loader)
    assert host_gpu.streams[1].launched == ["ingest", "write_frames"]


def test_a_header_that_dali_cannot_parse_does_not_crash_a_large_batch(tmp_path, cuda):
    jpeg = cv2.imencode(".jpg", np.full((16, 16, 3), 90, np.uint8))[1].tobytes()
    (tmp_path / "good.jpg").write_bytes(jpeg)
    (tmp_path / "stray.jpg").write_bytes(jpeg[:20] + bytes(3) + jpeg[20:])  # between two segments; libjpeg skips them
    pair = gm.Dataset.from_records([(tmp_path / name, [[0.5] * 4], [0]) for name in ("good.jpg", "stray.jpg")])
    for place in range(0, 64, 7):
        data = replace(pair.subset(np.eye(64, dtype=int)[place]), plain=np.ones(64, bool))
        (batch,) = gm.Loader(data, gm.Letterbox(16), 64, device=cuda, dtype="uint8", threads=4)
        assert_same(to_host(batch.images), np.full((64, 3, 16, 16), 90))


def test_a_dali_that_fails_on_everything_is_no_silent_fallback(jpegs, host_gpu, monkeypatch):
    def refuse(pipeline):
        raise RuntimeError("nvImageCodec failure")

    monkeypatch.setattr(dali.DaliPipeline, "take", refuse)
    with pytest.raises(gm.DeviceError, match="DALI fails on good files"):
        list(gm.Loader(jpegs, gm.Letterbox(16), 8, device="cuda"))


def test_decode_calls_are_limited_by_bytes(jpegs, cuda, dali_calls, monkeypatch):
    wanted = run(gm.Loader(jpegs, plain_darknet(), 8, device=cuda), 4)
    dali_calls.clear()
    monkeypatch.setattr(dali_route, "CALL_BYTES", 30_000)
    assert_same(run(gm.Loader(jpegs, plain_darknet(), 8, device=cuda), 4), wanted)
    sizes = [[3 * jpegs.sizes[int(name[:3])].prod() for name in names] for _, names in dali_calls]
    assert all(len(call) == 1 or sum(call) <= 30_000 for call in sizes)
    assert {1, 2} <= set(map(len, sizes))


@pytest.mark.parametrize("batch_size", [3, 200])
def test_every_call_has_the_size_that_the_decoder_wants(jpegs, host_gpu, monkeypatch, batch_size):
    """Also a pipeline's first, whose size fixes the JPEG hardware's share."""
    sizes, table = [], dali._path_table
    monkeypatch.setattr(dali, "_path_table", lambda paths: sizes.append(len(paths)) or table(paths))
    run(gm.Loader(jpegs.subset(np.arange(5000) % 45), gm.Letterbox(16), batch_size, device="cuda"), 600 // batch_size)
    assert set(sizes) == {64}


def test_the_self_test_passes_on_jpegs(cuda):
    assert [passed for *_, passed in self_test(cuda)] == [True] * 4


STEP = ["copy_labels", "render"]


def test_a_step_is_four_calls_and_never_waits_for_the_device(painted, host_gpu):
    with gm.Loader(painted, gm.Darknet(32, random=1, resize_step=8), 4, device="cuda") as loader:
        loop, me = endless(loader), threading.current_thread().name
        shapes = {next(loop).images.shape for _ in range(40)}
        assert me not in host_gpu.waits
        assert [kind for thread, kind in host_gpu.calls if thread == me] == ["wait_event", *STEP, "record"] * 40
    assert len(shapes) > 1
    assert sum("OUTPUT" in code for code in host_gpu.compiled) == 1


def test_with_a_full_cache_the_background_makes_no_call_for_a_step(painted, host_gpu):
    def calls_for_two_chunks(batch_size):
        with gm.Loader(painted, gm.Yolo(4), batch_size, device="cuda", cache=True, prefetch=1) as loader:
            list(loader)
            loader.set_epoch(5)
            with loader.paused():
                host_gpu.calls.clear()
            next(iter(loader))
            while sum(kind == "record" for thread, kind in host_gpu.calls if thread == "gpumosaic-feed") < 2:
                time.sleep(0.01)
            with loader.paused():
                return Counter(kind for thread, kind in host_gpu.calls if thread == "gpumosaic-feed")

    assert calls_for_two_chunks(16) == calls_for_two_chunks(128)


def test_a_paused_loader_keeps_off_the_device_and_goes_on_unchanged(jpegs, host_gpu, dali_calls):
    data = jpegs.subset(np.arange(2000) % 45)
    wanted = run(gm.Loader(data, gm.Yolo(16), 32, device="cuda"), 6)
    with gm.Loader(data, gm.Yolo(16), 32, device="cuda", prefetch=20) as loader:
        loop = iter(loader)
        found = [host_rows(next(loop))]
        with loader.paused():
            before = len(host_gpu.calls), len(dali_calls)
            time.sleep(0.3)
            assert (len(host_gpu.calls), len(dali_calls)) == before
            with pytest.raises(RuntimeError, match="paused"):
                next(iter(loader))
        loader.set_epoch(0)
        assert_same(found + run(loader, 6)[1:], wanted)


def test_when_memory_runs_out_torchs_idle_cache_is_asked_for_first(painted, host_gpu, monkeypatch):
    cuda = SimpleNamespace(is_initialized=lambda: True, current_stream=lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr("gpumosaic.backends.cuda.device.loaded_torch", lambda: SimpleNamespace(cuda=cuda))
    host_gpu.memory_limit, cuda.empty_cache = 0, lambda: setattr(host_gpu, "memory_limit", 1 << 30)
    assert len(list(gm.Loader(painted, gm.Yolo(16), 15, device="cuda"))) == 3
    host_gpu.memory_limit, cuda.empty_cache = 0, lambda: None
    with pytest.raises(MemoryError, match=r"^gpumosaic ran out of memory: [^.\n]*\.$"):
        list(gm.Loader(painted, gm.Yolo(16), 15, device="cuda"))


def test_a_call_that_runs_out_of_memory_after_decoding_is_made_again(jpegs, host_gpu, monkeypatch):
    wanted, scan = run(gm.Loader(jpegs, gm.Yolo(32), 8, device="cuda"), 6), dali_route.whole_jpegs

    def starved_once(*_):
        monkeypatch.setattr(dali_route, "whole_jpegs", scan)
        raise MemoryError

    monkeypatch.setattr(dali_route, "whole_jpegs", starved_once)
    assert_same(run(gm.Loader(jpegs, gm.Yolo(32), 8, device="cuda"), 6), wanted)


def test_a_prepared_step_holds_all_that_it_reads_when_the_pipeline_is_reset(painted, host_gpu):
    loader = gm.Loader(painted, plain_darknet(16, gaussian_noise=20), 8, device="cuda", dtype="uint8")
    stages = loader.feed().stages
    with stages.backend.working():
        step = next(stages.prepared(0, loader.recipe, loader.sampler_now()))[0]
        wanted = step.batch().images.get()
        stages.reset()
    np.testing.assert_equal(step.batch().images.get(), wanted)


@pytest.mark.gpu
def test_a_child_forked_after_a_loader_was_made_can_use_the_gpu(tmp_path):
    script = """
import os, sys, gpumosaic as gm
loader = gm.Loader(sys.argv[1], gm.Yolo(64), 4)
assert (loader.device, len(loader)) == ("cuda:0", 2)
if not os.fork():
    sys.exit(sum(len(batch.images.get()) for batch in loader))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script, write_shapes(tmp_path, count=8)], text=True) == "8\n"


@pytest.mark.parametrize("recipe", [plain_darknet(32, mosaic=False), plain_darknet(32, blur=1)])
def test_sources_outlive_renders_that_are_still_queued(painted, host_gpu, recipe):
    wanted = run(gm.Loader(painted, recipe, 4, device="cuda", window=None), 150)
    stream = host_gpu.cuda.Stream()
    stream.stalled = True
    with gm.Loader(painted, recipe, 4, device="cuda", window=None, stream=stream) as loader:
        loop = endless(loader)
        batches = [next(loop) for _ in range(150)]
        assert stream.queue
        assert stream.launched == STEP * 150
    assert_same(list(map(host_rows, batches)), wanted)


def test_the_current_stream_is_the_default_consumer(painted, host_gpu):
    with host_gpu.cuda.Stream() as stream:
        next(iter(gm.Loader(painted, gm.Darknet(16), 4, device="cuda")))
    assert (stream.launched, host_gpu.streams[0].launched) == (STEP, [])


@pytest.mark.gpu
def test_deterministic_decoding_does_not_depend_on_the_batch(tmp_path):
    data = gm.open_dataset(write_shapes(tmp_path, count=64))
    loaders = (
        gm.Loader(data, gm.Letterbox(640), size, device="cuda", deterministic=True, dtype="uint8") for size in (64, 3)
    )
    assert_same(*(np.concatenate([batch.images.get() for batch in loader]) for loader in loaders))
