"""Decodes, memory, shrinking and the cache."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from painted import (
    assert_painted,
    assert_same,
    endless,
    host_rows,
    paint,
    plain_darknet,
    plain_yolo,
    run,
    write_painted,
)

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.sources import Sources
from gpumosaic.labels.table import Labels
from gpumosaic.pipeline.cache import cache_budget
from gpumosaic.pipeline.planner import Planner


def decodes_per_image(loader, steps):
    run(loader, 30)
    loader.set_epoch(0)
    loop, marks = endless(loader), []
    for count in (30, steps):
        for _ in range(count):
            next(loop)
        marks.append(loader.stats.decodes)
    return (marks[1] - marks[0]) / (steps * loader.batch_size)


@pytest.mark.parametrize(("window", "decodes"), [(8, 1), (None, 4)])
def test_a_mosaic_costs_one_decode(painted, window, decodes):
    data = painted.subset(np.arange(4000) % 45)
    loader = gm.Loader(data, gm.Darknet(16, mosaic_prob=1), 4, device="cpu", window=window)
    assert decodes_per_image(loader, 100) == pytest.approx(decodes, rel=0.05)


def test_a_full_cache_decodes_each_image_once_even_across_jumps(painted, device):
    loader = gm.Loader(painted, gm.Darknet(16), 4, device=device, cache=True)
    assert decodes_per_image(loader, 20) == 0
    assert loader.stats.decodes == 45
    assert loader.memory_held == loader.memory_bound


def test_a_budget_keeps_a_fixed_share(painted):
    data = painted.subset([0] * 1000)
    budget = 400 * 3 * int(data.sizes[0].prod())
    loader = gm.Loader(data, gm.Letterbox(128), 10, device="cpu", cache=budget, dtype="uint8")
    totals = []
    for _ in range(3):
        assert sum(map(len, loader)) == 1000
        totals.append(loader.stats.decodes)
    assert totals == [1000, 1600, 2200]


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 8 << 30), ("1.5 gb", 1_500_000_000), ("512MiB", 1 << 29), ("8G", 8 << 30), (True, 250), (False, 0)],
)
def test_budgets_are_read_as_written(text, size):
    assert cache_budget(text, room=1000) == size


@pytest.mark.parametrize("options", [{}, {"window": None}, {"cache": "100kB"}, {"window": 20, "prefetch": 1}], ids=str)
def test_memory_stays_within_the_bound(painted, device, options):
    loader = gm.Loader(painted.subset([0] * 5000), gm.Darknet(16, mosaic_prob=1), 16, device=device, **options)
    for epoch in (0, 3):
        loader.set_epoch(epoch)
        held = [loader.memory_held for _, _ in zip(range(50), loader, strict=False)]
        assert loader.memory_bound / 4 < max(held) <= loader.memory_bound


@pytest.mark.parametrize(("suffix", "size"), [(".png", (1603, 1210)), (".jpg", (1600, 1280))])
def test_a_large_source_is_shrunk_without_aliasing(tmp_path, device, suffix, size):
    grain = np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8)
    cv2.imwrite(str(tmp_path / f"big{suffix}"), grain)
    data = gm.Dataset.from_records([(tmp_path / f"big{suffix}", [[0.5, 0.5, 0.5, 0.5]], [0])])
    recipe, spread = plain_darknet(80, mosaic=False, jitter=0), {}
    for shrink in (True, False):
        loader = gm.Loader(data, recipe, 1, device=device, dtype="uint8", shrink=shrink, cache=True)
        spread[shrink] = to_host(next(iter(loader)).images).std()
        assert (loader.memory_held < 4 * 88 * 88) == shrink
    assert spread[True] < 6 < 30 < spread[False]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize(
    ("size", "output"), [((1000, 744), (160, 100)), ((808, 616), (100, 77)), ((503, 998), (160, 20))]
)
def test_shrinking_on_the_cpu_keeps_every_block_in_its_place(tmp_path, suffix, size, output):
    x, y = np.meshgrid(*map(np.arange, size))
    waves = 128 + 50 * np.sin(x * output[0] / size[0] / 3) + 50 * np.sin(y * output[1] / size[1] / 3)
    cv2.imwrite(
        str(tmp_path / f"a{suffix}"),
        np.rint(waves).astype(np.uint8),
        [cv2.IMWRITE_JPEG_QUALITY, 100] * (suffix == ".jpg"),
    )
    data = gm.Dataset.from_records([(tmp_path / f"a{suffix}", [[0.5] * 4], [0])])
    sources = Sources.of(data, data.sizes / output, grey=False)
    (across, down), pixels = sources.factors[0], sources.load(0)
    wanted = (
        waves[: size[1] // down * down, : size[0] // across * across]
        .reshape(size[1] // down, down, -1, across)
        .mean(axis=(1, 3))
    )
    assert pixels.shape[1::-1] == tuple(sources.sizes[0])
    # The waves rise by up to 16 levels a block, so this is a fifth of a block.
    assert np.abs(pixels[: len(wanted), : wanted.shape[1], 0] - wanted).max() < 3


def test_labels_stay_right_on_shrunk_sources(tmp_path, device):
    data = write_painted(tmp_path, 6, sides=(300, 900))
    for recipe in (plain_darknet(96), plain_darknet(96, letter_box=True), gm.Letterbox(96)):
        steps = run(gm.Loader(data, recipe, 6, device=device, dtype="uint8"), 3)
        assert sum(assert_painted(*row[1:4], margin=4) for rows in steps for row in rows) > 30


def test_shrinking_leaves_no_fringe_at_the_pictures_edge(tmp_path, device):
    picture, rows = paint(np.random.default_rng(0), 1001, 667)
    picture[:, -40:] = picture[-40:] = 255
    cv2.imwrite(str(tmp_path / "a.png"), picture)
    data = gm.Dataset.from_records([(tmp_path / "a.png", rows[:, 1:], [0] * 4)])
    (batch,) = gm.Loader(data, gm.Letterbox((150, 100)), 1, device=device, dtype="uint8")
    assert to_host(batch.images)[..., -1].min() == to_host(batch.images)[..., -1, :].min() == 255


def test_the_cache_is_given_back_when_memory_runs_out(painted, host_gpu, caplog):
    data = painted.subset([0] * 3000)
    wanted = run(gm.Loader(data, gm.Letterbox(64), 30, device="cuda", dtype="uint8"), 60)
    loader = gm.Loader(data, gm.Letterbox(64), 30, device="cuda", dtype="uint8", cache=True)
    host_gpu.memory_limit = loader.memory_bound // 3
    assert_same(run(loader, 60), wanted)
    assert caplog.text.count("cache is given back") == 1
    host_gpu.memory_limit = 0
    with pytest.raises(MemoryError):
        list(loader)


def test_planning_memory_follows_the_boxes_in_hand(painted):
    counts = np.r_[np.full(300, 4000), np.full(50_000, 2)]
    boxes, ids = np.full((counts.sum(), 4), 0.5, np.float32), np.zeros(counts.sum(), np.int32)
    data = replace(
        painted.subset(np.zeros(len(counts), int)),
        box_starts=np.r_[0, counts.cumsum()],
        boxes=boxes,
        classes=ids,
        track_ids=ids,
    )
    loader = gm.Loader(data, gm.Letterbox(16), 8, device="cpu")
    planner = Planner(loader.recipe, loader.sampler_now(), Labels.of(data), 1024)
    assert [len(planner.plan(step, np.zeros(len(data), bool)).steps) for step in (0, 100)] == [6, 128]


@pytest.mark.parametrize("recipe", [plain_yolo(64, mosaic=0, scale=(6, 6)), plain_darknet(64, mosaic=False, resize=9)])
def test_shrinking_keeps_the_pixels_that_the_recipe_zooms_in_on(tmp_path, recipe):
    data = write_painted(tmp_path, 2, sides=(380, 400))
    assert_same(*(run(gm.Loader(data, recipe, 4, device="cpu", shrink=shrink), 2) for shrink in (True, False)))


def test_a_recipe_that_zooms_further_gets_sharper_sources_in_mid_epoch(tmp_path, device):
    data, near = write_painted(tmp_path, 8, sides=(380, 400)), plain_yolo(64, scale=(6, 6))
    loader = gm.Loader(data, plain_yolo(64), 4, device=device, cache=True)
    next(loop := iter(loader))
    loader.set_recipe(near)
    assert_same(host_rows(next(loop)), run(gm.Loader(data, near, 4, device=device), 2)[1])


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_linear_shrinking_is_opencvs_resize(tmp_path, device, suffix):
    cv2.imwrite(path := str(tmp_path / f"a{suffix}"), np.random.default_rng(0).integers(0, 256, (300, 500), np.uint8))
    data = gm.Dataset.from_records([(path, [[0.5] * 4], [0])])
    (batch,) = gm.Loader(data, gm.Letterbox((85, 51)), 1, device=device, dtype="uint8", layout="nhwc", shrink="linear")
    assert np.abs(to_host(batch.images)[0].astype(int) - cv2.resize(cv2.imread(path), (85, 51))).max() <= 2
