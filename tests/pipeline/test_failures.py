"""Files that go bad after the dataset was opened."""

import contextlib
import errno
import itertools
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from painted import assert_painted, assert_same, plain_darknet, plain_yolo, run, write_painted

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.cuda.dali import DaliPipeline
from gpumosaic.images import decoding

BAD = [3, 10, 11, 22]


@pytest.fixture
def damaged(tmp_path):
    data = write_painted(tmp_path, 30)
    gone, cut, text, resized = (Path(data.paths[index]) for index in BAD)
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    text.write_text("<html>404</html>")
    cv2.imwrite(str(resized), np.zeros((300, 200, 3), np.uint8))
    return data


@pytest.mark.parametrize("window", [8, None])
def test_another_image_takes_the_place_with_its_own_labels(damaged, device, window, caplog):
    loader = gm.Loader(damaged, plain_darknet(), 6, device=device, dtype="uint8", window=window)
    for _ in range(3):
        steps = run(loader, len(loader))
        rows = [row for step in steps for row in step]
        assert (len(steps), len(rows)) == (5, 30)
        assert {row[0] for row in rows} == set(range(30)) - set(BAD)
        assert sum(assert_painted(*row[1:4]) for row in rows) > 50
    paths = [damaged.paths[index] for index in BAD]
    assert sorted(problem.path for problem in loader.problems) == paths
    assert [caplog.text.count(path) for path in paths] == [1] * 4


@pytest.mark.parametrize("recipe", [plain_darknet(24), plain_yolo(24, cutmix=1), plain_darknet(24, contrastive=True)])
def test_replacements_do_not_depend_on_what_a_rank_knows(damaged, recipe):
    veteran = gm.Loader(damaged, recipe, 4, device="cpu")
    wanted = run(veteran, 24)[16:18]
    for rank in range(2):
        novice = gm.Loader(damaged, recipe, 2, device="cpu", rank=rank, world_size=2, threads=1, prefetch=1)
        novice.set_epoch(2)
        assert_same(run(novice, 2), [rows[2 * rank :][:2] for rows in wanted])


@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_letterbox_leaves_bad_images_out(damaged, device, batch_size):
    loader = gm.Loader(damaged, gm.Letterbox(16), batch_size, device=device)
    for _ in range(2):
        assert [i for batch in loader for i in to_host(batch.indices)] == [i for i in range(30) if i not in BAD]


def test_strict_raises_at_the_first_problem_every_time(damaged, device):
    loader = gm.Loader(damaged, gm.Letterbox(16), 2, device=device, strict=True)
    for _ in range(2):
        loader.set_epoch(0)
        with pytest.raises(gm.DatasetError, match=r"003\.png.*missing"):
            list(loader)


@pytest.mark.parametrize("count", [1, 2, 12, 90])
def test_the_loader_raises_when_the_disk_is_gone(tmp_path, device, count):
    data = write_painted(tmp_path, count)
    for path in data.paths:
        Path(path).unlink()
    loader = gm.Loader(data, gm.Darknet(16), 4, device=device)
    for _ in range(2):
        with pytest.raises(gm.DatasetError, match=r"could not be read.*missing"):
            list(loader)


def test_a_disk_that_goes_in_mid_run_raises_too(tmp_path, device):
    data = write_painted(tmp_path, 200, sides=(20, 24))
    loader = gm.Loader(data, gm.Darknet(16), 2, device=device)
    list(loader)
    for path in data.paths:
        Path(path).unlink()
    with pytest.raises(gm.DatasetError, match="could not be read"):
        run(loader, 500)  # a GPU holds several epochs of so small a dataset


def test_an_error_in_the_background_is_raised_in_the_loop(painted, monkeypatch):
    monkeypatch.setattr("gpumosaic.backends.cpu.backend.render_image", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(gm.Loader(painted, gm.Darknet(16), 4, device="cpu"))


def test_a_cluster_of_bad_files_does_not_end_an_evaluation(tmp_path):
    data = write_painted(tmp_path, 200, sides=(20, 24))
    for path in data.paths[:30]:
        Path(path).unlink()
    assert sum(map(len, gm.Loader(data, gm.Letterbox(16), 4, device="cpu"))) == 170


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError])
def test_batches_are_right_after_the_decoder_failed_in_mid_call(jpegs, host_gpu, monkeypatch, error):
    data = jpegs.subset(np.arange(900) % 45)
    wanted = run(gm.Loader(data, gm.Letterbox(16), 64, device="cuda"), 6)
    take, calls = DaliPipeline.take, itertools.count()

    def failing_once(pipeline):
        taken = take(pipeline)
        if next(calls) == 1:
            raise error
        return taken

    monkeypatch.setattr(DaliPipeline, "take", failing_once)
    loader = gm.Loader(data, gm.Letterbox(16), 64, device="cuda")
    with contextlib.nullcontext() if error is MemoryError else pytest.raises(error):  # room is made, and it goes on
        run(loader, 2)
    loader.set_epoch(0)
    assert_same(run(loader, 6), wanted)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("recipe", [gm.Yolo(16), gm.Letterbox(16)], ids=["training", "evaluation"])
def test_a_file_that_was_away_comes_back_and_damage_is_remembered(tmp_path, device, recipe, suffix, caplog):
    data = write_painted(tmp_path, 40, suffix)
    files = [Path(path) for path in data.paths[:6]]
    contents = [file.read_bytes() for file in files]
    files[0].write_bytes(b"damaged")
    for file in files[1:]:
        file.unlink()
    with gm.Loader(data, recipe, 8, device=device, cache=True) as loader:
        for _ in range(2):
            assert {i for batch in loader for i in batch.host_indices} == set(range(6, 40))
        for file, content in zip(files[1:], contents[1:], strict=True):
            file.write_bytes(content)
        assert {i for batch in loader for i in batch.host_indices} == set(range(1, 40))
        assert [problem.path for problem in loader.problems] == [data.paths[0]]
    lacking = [record.args[0] for record in caplog.records if "evaluation lacks" in record.msg]
    assert lacking == ([6, 6, 1] if isinstance(recipe, gm.Letterbox) else [])


@pytest.mark.parametrize("number", [errno.EMFILE, errno.EIO, errno.ESTALE])
def test_a_fault_of_one_moment_loses_nothing(painted, monkeypatch, number):
    failing, real = set(painted.paths[::3]), decoding.open_binary

    def flaky(path):
        if path in failing:
            failing.discard(path)
            raise OSError(number, os.strerror(number))
        return real(path)

    monkeypatch.setattr(decoding, "open_binary", flaky)
    loader = gm.Loader(painted, gm.Letterbox(16), 8, device="cpu", strict=True)
    assert (sum(map(len, loader)), failing) == (45, set())


def starved(*_, **__):
    """Raises OpenCV's own error for want of memory."""
    cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30))


@pytest.mark.parametrize("function", ["cvtColor", "warpAffine"])
def test_the_cache_is_given_back_when_opencv_lacks_memory(painted, monkeypatch, caplog, function):
    working = getattr(cv2, function)

    def starved_until_room_is_made(*args, **options):
        return (working if "given back" in caplog.text else starved)(*args, **options)

    monkeypatch.setattr(cv2, function, starved_until_room_is_made)
    loader = gm.Loader(painted, gm.Letterbox(16), 8, device="cpu", cache=True)
    assert (sum(map(len, loader)), list(loader.problems)) == (45, [])
    assert "given back" in caplog.text


@pytest.mark.parametrize("function", ["imdecode", "cvtColor", "warpAffine"])
def test_opencv_without_memory_does_not_call_a_file_damaged(jpegs, monkeypatch, function):
    monkeypatch.setattr(cv2, function, starved)
    with pytest.raises(MemoryError):
        list(loader := gm.Loader(jpegs, gm.Letterbox(16), 8, device="cpu"))
    assert not loader.problems


def test_the_limit_counts_files_however_often_they_are_listed(tmp_path):
    files = write_painted(tmp_path, 20, sides=(20, 24))
    Path(files.paths[0]).unlink()
    assert len(list(gm.Loader(files.subset(np.r_[np.zeros(500, int), 1:20]), gm.Yolo(16), 100, device="cpu"))) == 6
    for path in files.paths[1:15]:
        Path(path).unlink()
    with pytest.raises(gm.DatasetError, match="could not be read"):
        list(gm.Loader(files.subset(np.arange(1000) % 20), gm.Yolo(16), 16, device="cpu"))
