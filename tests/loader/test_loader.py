"""The loader's contract: batches, epochs and arguments."""

import math
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace

import cv2
import numpy as np
import pytest
from painted import assert_painted, assert_same, host_rows, plain_darknet, plain_yolo, run

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.datasets.shapes import write_shapes


def small(data, recipe=None, batch_size=8, **options):
    return gm.Loader(data, recipe or gm.Darknet(32), batch_size, **{"device": "cpu", **options})


def test_a_batch_has_the_documented_form(tmp_path, device):
    loader = gm.Loader(write_shapes(tmp_path, count=6), gm.Darknet(size=(96, 64)), batch_size=4, seed=0, device=device)
    batches = list(loader)
    assert len(batches) == len(loader) == 2
    for batch in batches:
        most = batch.host_counts.max()
        found = {name: to_host(getattr(batch, name)) for name in ("images", "boxes", "classes", "counts", "indices")}
        assert {name: (array.shape, array.dtype.name) for name, array in found.items()} == {
            "images": ((4, 3, 64, 96), "float32"),
            "boxes": ((4, most, 4), "float32"),
            "classes": ((4, most), "int32"),
            "counts": ((4,), "int32"),
            "indices": ((4,), "int64"),
        }
        assert 0 <= found["images"].min() < found["images"].max() <= 1
        assert isinstance(batch.images, np.ndarray) == (device == "cpu")
    assert (loader.stats.batches, loader.stats.images) == (2, 8)
    assert 0 < loader.stats.waited <= loader.stats.elapsed


@pytest.mark.parametrize("recipe", [plain_darknet(), plain_darknet(24), plain_yolo(), gm.Letterbox((64, 40))])
@pytest.mark.parametrize("window", [8, None])
def test_labels_are_right_from_files_to_batch(painted, device, recipe, window):
    steps = run(small(painted, recipe, device=device, dtype="uint8", window=window), 14)
    assert sum(assert_painted(*row[1:4]) for rows in steps for row in rows) > 50


def test_each_epoch_shows_every_image_in_a_new_order(painted):
    loader = small(painted)
    first, second = ([index for batch in loader for index in batch.indices.tolist()] for _ in range(2))
    assert sorted(first[:45]) == sorted(second[:45]) == list(range(45))
    assert len(first) == 48
    assert first != second


def test_a_dataset_smaller_than_a_batch_still_fills_it(painted, device):
    (batch,) = small(painted.subset([4]), batch_size=5, device=device)
    assert len({row[1].tobytes() for row in host_rows(batch)}) == 5


def test_letterbox_gives_each_image_once_in_order(painted, device):
    loader = small(painted, gm.Letterbox(32), device=device)
    for _ in range(2):
        batches = [to_host(batch.indices).tolist() for batch in loader]
        assert batches == [list(range(first, min(first + 8, 45))) for first in range(0, 45, 8)]


def test_iter_alone_changes_nothing_and_a_break_ends_the_epoch(painted):
    wanted, loader = run(small(painted), 13), small(painted)
    iter(loader), iter(loader)
    assert_same(run(loader, 2), wanted[:2])
    assert_same(run(loader, 6), wanted[6:12])
    assert_same(run(loader, 1), wanted[12:])


def test_set_epoch_goes_to_the_start_of_any_epoch(painted, device):
    wanted, loader = run(small(painted, device=device), 14), small(painted, device=device)
    for epoch in (2, 0, 0, 1):
        loader.set_epoch(epoch)
        assert_same(run(loader, 2), wanted[6 * epoch :][:2])


def test_an_overtaken_loop_says_so(painted):
    loader = small(painted)
    old = iter(loader)
    next(old), next(iter(loader))
    with pytest.raises(RuntimeError, match="cannot go on"):
        next(old)


def test_seeds_differ(painted):
    assert not np.array_equal(*(next(iter(small(painted, seed=seed))).images for seed in (0, 1)))


def test_yolo_closes_mosaic_and_mixing_for_the_last_epochs(painted):
    loader = small(painted, plain_yolo(mixup=0.5, cutmix=0.5, epochs=3, close_mosaic=1))
    for closed in (False, False, True):
        rows = [row for batch in loader for row in host_rows(batch)]
        own = [np.isin(tracks, painted.track_ids[4 * index :][:4]).all() for index, *_, tracks in rows]
        assert all(own) if closed else np.mean(own) < 0.3


def test_a_new_recipe_takes_over_at_the_next_batch(painted, device):
    before = gm.Yolo(32, mixup=0.5)
    after = replace(before, mosaic=0, mixup=0)
    loader = small(painted, before, device=device)
    loop = iter(loader)
    next(loop)
    loader.set_recipe(after)
    assert_same([host_rows(batch) for batch in loop], run(small(painted, after, device=device), 6)[1:])
    with pytest.raises(ValueError, match="new loader"):
        loader.set_recipe(gm.Yolo(64))


def test_one_channel_is_luma_with_exposure_only(tmp_path, device):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((40, 40, 3), (30, 100, 200), np.uint8))
    data = gm.Dataset.from_records([(tmp_path / "a.png", [[0.5, 0.5, 0.5, 0.5]], [0])])
    (steady,) = small(data, gm.Darknet(16, channels=1, exposure=1), device=device, dtype="uint8")
    assert_same(to_host(steady.images), np.full((8, 1, 16, 16), round(0.299 * 200 + 0.587 * 100 + 0.114 * 30)))
    (varied,) = small(data, gm.Darknet(16, channels=1), device=device, dtype="uint8")
    assert 81 <= to_host(varied.images).min() < 110 < 135 < to_host(varied.images).max() <= 183


def test_boxes_beyond_the_cfgs_classes_are_dropped_aloud(painted):
    with pytest.warns(UserWarning, match="classes=20"):
        loader = small(painted, gm.Darknet(32, classes=20))
    assert max(batch.classes.max() for batch in loader) == 19
    assert {problem.path for problem in loader.problems} == {s.path for s in painted if s.classes.max() >= 20}


def test_a_pickled_loader_goes_on_where_it_was(painted):
    loader = small(painted)
    list(loader)
    assert_same(run(pickle.loads(pickle.dumps(loader)), 2), run(loader, 2))


@pytest.mark.parametrize(
    "wrong",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"seed": -1},
        {"device": "gpu"},
        {"dtype": "int8"},
        {"layout": "hwc"},
        {"threads": 0},
        {"window": 0},
        {"cache": "lots"},
        {"cache": 8},
        {"mean": (123.7, 116.3, 103.5)},
        {"mean": (0.5, 0.5)},
        {"std": 0},
        {"dtype": "uint8", "mean": 0.5},
        {"rank": 2, "world_size": 2},
        {"recipe": gm.Darknet},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_at_once(painted, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must be"):
        small(painted, **wrong)


@pytest.mark.parametrize(
    ("recipe", "wrong"),
    [
        (gm.Darknet, {"size": 0}),
        (gm.Darknet, {"size": (64, 64, 3)}),
        (gm.Darknet, {"mosaic": 0.5}),
        (gm.Darknet, {"jitter": float("nan")}),
        (gm.Darknet, {"saturation": 0}),
        (gm.Yolo, {"scale": (2, 1)}),
        (gm.Yolo, {"mixup": "0.1"}),
        (gm.Letterbox, {"size": 100_000}),
    ],
)
def test_a_wrong_setting_is_named(recipe, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must be"):
        recipe(**wrong)


def test_the_package_imports_no_gpu_library_and_no_framework():
    code = "from gpumosaic import *; import sys; print({'cupy', 'nvidia.dali', 'torch', 'jax'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_evaluation_opens_val_or_must_be_told(tmp_path):
    yaml = write_shapes(tmp_path, count=8)
    assert [len(small(yaml, recipe).data) for recipe in (gm.Yolo(), gm.Letterbox(), gm.Stretch())] == [8, 2, 2]
    assert [len(small(yaml, gm.Letterbox(), split="train").data), len(small(yaml, split="val").data)] == [8, 2]
    yaml.write_text(yaml.read_text().replace("val: images/val", ""))
    with pytest.raises(gm.DatasetError, match="pass split="):
        small(yaml, gm.Letterbox())
    with pytest.raises(ValueError, match="open already"):
        small(gm.open_dataset(yaml), split="val")


def test_a_setting_that_could_not_act_is_refused(painted):
    with pytest.raises(ValueError, match="epochs must be given"):
        gm.Yolo(close_mosaic=2)
    with pytest.raises(ValueError, match="mosaic must be False"):
        gm.Darknet(mixup=True)
    with pytest.raises(ValueError, match="mosaic=0"):
        gm.Yolo(rect=True)


def test_boxes_that_the_filter_always_drops_are_counted_and_its_limits_are_fields(painted):
    rows = [[0.5, 0.5, 0.4, 0.4], [0.2, 0.2, 0.001, 0.001], [0.5, 0.9, 0.9, 0.005]]
    data = gm.Dataset.from_records([(painted.paths[0], rows, [0, 1, 2])])
    with pytest.warns(gm.DatasetWarning, match="2 of 3 boxes .* min_side=2 and max_aspect=100"):
        small(data, gm.Yolo(640))
    with warnings.catch_warnings(action="error"):
        batch = next(iter(small(data, gm.Yolo(640, min_side=0, max_aspect=math.inf))))
    assert set(batch.classes.ravel()) >= {0, 1, 2}


def test_rectangular_batches_are_as_large_as_their_images_need(painted, device):
    aspects, seen = painted.sizes[:, 1] / painted.sizes[:, 0], []
    for batch in small(painted, gm.Letterbox(128, rect=True), batch_size=6, device=device, dtype="uint8"):
        sizes = batch.source_sizes * 128 / batch.source_sizes.max(axis=1, keepdims=True)
        assert batch.size == tuple(np.ceil(sizes.max(axis=0) / 32) * 32) == batch.images.shape[:1:-1]
        assert sum(assert_painted(*row[1:4]) for row in host_rows(batch)) > 5
        seen += batch.host_indices.tolist()
    assert aspects[seen].tolist() == sorted(aspects)


def test_rectangular_training_shuffles_its_batches_and_sees_every_image(painted, device):
    loader = small(painted, plain_yolo(128, mosaic=0, rect=True), batch_size=6, device=device, dtype="uint8")
    first, second = run(loader, 8), run(loader, 8)
    assert {row[0] for rows in first for row in rows} == set(range(45))
    assert [rows[0][0] for rows in first] != [rows[0][0] for rows in second]
    assert len({rows[0][1].shape for rows in first}) > 2
    assert sum(assert_painted(*row[1:4], margin=4) for rows in first for row in rows) > 100


def test_a_further_column_of_the_dataset_follows_its_boxes(painted, device):
    data = replace(painted, extra_columns={"pair": np.column_stack([painted.classes, painted.track_ids]).astype("f8")})
    batch = next(iter(small(data, device=device)))
    wanted = np.dstack([to_host(batch.classes), to_host(batch.track_ids)]).clip(min=0)
    np.testing.assert_equal(to_host(batch.extra_columns["pair"]), wanted)
