"""The labels follow the pixels."""

from dataclasses import replace

import numpy as np
import pytest
from painted import COLOURS, assert_painted, host_rows, paint, plain_darknet, plain_yolo, run
from rendering import box_rows, dataset_of, random_plan, render

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.labels.table import Labels
from gpumosaic.sampling.randomness import Cells


def scene(random, count=6):
    pictures, rows = zip(*(paint(random, *random.integers(90, 260, size=2)) for _ in range(count)), strict=True)
    return pictures, dataset_of(pictures, rows)


def unboxed_paint(image, rows, margin):
    """Pixels that hold a class's colour but lie in no box of that class."""
    stray, size = np.zeros(image.shape[1:], bool), np.array(image.shape[:0:-1])
    for kind, colour in enumerate(COLOURS):
        found = (image == colour[:, None, None]).all(axis=0)
        for box in rows[rows[:, 0] == kind, 1:]:
            x0, y0 = np.floor((box[:2] - box[2:] / 2) * size - margin).clip(0).astype(int)
            x1, y1 = np.ceil((box[:2] + box[2:] / 2) * size + margin).astype(int)
            found[y0:y1, x0:x1] = False
        stray |= found
    return stray


def has_patch(mask):
    """Whether it is more than the thin line where two colours blend into a third."""
    return np.lib.stride_tricks.sliding_window_view(mask, (3, 3)).all(axis=(2, 3)).any()


@pytest.mark.parametrize("seed", range(12))
def test_darknet_boxes_cover_their_objects_and_nothing_else(renderer, seed):
    random = np.random.default_rng(seed)
    pictures, data = scene(random)
    recipe = plain_darknet(
        tuple(random.integers(60, 130, size=2)),
        jitter=random.uniform(0, 0.3),
        resize=random.choice([1, 0.7, 1.3]),
        letter_box=seed % 2,
    )
    plan = random_plan(recipe, data, 8, seed)
    results = list(zip(render(renderer, plan, pictures), box_rows(renderer, plan, data), strict=True))
    assert sum(assert_painted(image, rows[:, 1:], rows[:, 0].astype(int)) for image, rows in results) > 10
    assert not any(has_patch(unboxed_paint(image, rows, margin=1)) for image, rows in results)


@pytest.mark.parametrize("seed", range(8))
def test_upright_yolo_boxes_cover_their_objects(renderer, seed):
    random = np.random.default_rng(seed)
    pictures, data = scene(random)
    recipe = plain_yolo(tuple(random.integers(80, 150, size=2)), mosaic=0.7, flipud=0.5, cutmix=seed % 2)
    plan = random_plan(recipe, data, 16, seed)
    results = zip(render(renderer, plan, pictures), box_rows(renderer, plan, data), strict=True)
    assert sum(assert_painted(image, rows[:, 1:], rows[:, 0].astype(int)) for image, rows in results) > 20


@pytest.mark.parametrize("seed", range(8))
def test_slanted_yolo_boxes_hug_their_objects(renderer, seed):
    random = np.random.default_rng(seed)
    pictures, data = scene(random)
    size = random.integers(110, 170, size=2)
    recipe = plain_yolo(tuple(size), mosaic=0.7, degrees=180, shear=10, perspective=0.001, flipud=0.5)
    plan = random_plan(recipe, data, 12, seed)
    whole = 0
    for image, rows in zip(render(renderer, plan, pictures), box_rows(renderer, plan, data), strict=True):
        for kind, *box in rows:
            low, high = ((np.array(box[:2]) + sign * np.array(box[2:]) / 2) * size for sign in (-1, 1))
            if (low > 1).all() and (high < size - 1).all() and (high - low > 12).all():
                (x0, y0), (x1, y1) = np.rint([low, high]).astype(int)
                inside = (np.abs(image[:, y0:y1, x0:x1] - COLOURS[int(kind)][:, None, None]) < 50).all(axis=0)
                ys, xs = np.nonzero(inside)
                assert inside[len(inside) // 2, inside.shape[1] // 2]
                assert max(xs.min(), ys.min(), x1 - x0 - 1 - xs.max(), y1 - y0 - 1 - ys.max()) <= 3
                whole += 1
    assert whole > 5


def test_a_slanted_box_goes_when_only_its_hull_is_in_view():
    data = dataset_of([np.zeros((100, 100, 3), np.uint8)], [[[0, 0.5, 0.5, 1, 0.04]]])
    recipe = plain_yolo(100, mosaic=0, degrees=45, scale=0, fliplr=0)
    draws = recipe.draw(Cells(0, 1, np.zeros(2, int), np.arange(2)))
    # The same bar just beyond the top left corner: lying across the corner, then pointing into the picture.
    draws = replace(draws, angle=np.radians([[45, -45]]), middle=np.full((2, 1, 2), -8.0))
    plan = recipe.lay_out(draws, np.zeros((1, 2), int), Labels.of(data))
    assert [len(rows) for rows in box_rows("cpu", plan, data)] == [0, 1]


@pytest.mark.parametrize(
    "recipe",
    [
        gm.Darknet((97, 75), resize=1.5, mosaic_bound=False, min_visibility=0.3, max=5),
        gm.Darknet(80, mosaic=False, mixup=True),
        gm.Yolo(96, mixup=0.5, cutmix=0.9),
        gm.Yolo((90, 70), degrees=40, shear=8, perspective=0.001, cutmix=0.9),
        gm.Letterbox((64, 48)),
    ],
)
def test_device_boxes_equal_numpy_boxes(kernel, recipe):
    _, data = scene(np.random.default_rng(0))
    plan = random_plan(recipe, data, 64, 0)
    for found, wanted in zip(box_rows(kernel, plan, data), box_rows("cpu", plan, data), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_letterbox_by_hand():
    data = dataset_of([np.full((50, 200, 3), 7, np.uint8)], [[[3, 0.25, 0.5, 0.5, 0.4], [1, 0.5, 0.5, 1e-3, 1e-3]]])
    plan = random_plan(gm.Letterbox(100), data, 1, 0)
    wanted = [[3, 0.25, 0.495, 0.5, 0.1], [1, 0.5, 0.495, 1e-3, 2.5e-4]]
    np.testing.assert_allclose(box_rows("cpu", plan, data)[0], wanted, atol=1e-6)
    (image,) = render("cpu", plan, [np.full((50, 200, 3), 7, np.uint8)])
    assert (image == np.array([114] * 37 + [7] * 25 + [114] * 38)[:, None]).all()


def test_min_visibility_drops_exactly_the_boxes_that_are_mostly_cut_away():
    data = dataset_of(
        [np.zeros((100, 100, 3), np.uint8)], [[[k, x, 0.5, 0.2, 0.2] for k, x in enumerate((0.15, 0.25, 0.5))]]
    )

    def kept(share):
        recipe = plain_darknet(80, mosaic=False, jitter=0.2, flip=False, min_visibility=share)
        draws = recipe.draw(Cells(0, 1, np.zeros(1, int), np.zeros(1, int)))
        draws.jitter[:] = 0.5
        draws.jitter[0, 0] = 1  # cuts 20 pixels from the left: a quarter of box 0 remains, three quarters of box 1
        plan = recipe.lay_out(draws, np.zeros((1, 1), int), Labels.of(data))
        return box_rows("cpu", plan, data)[0][:, 0].tolist()

    assert [kept(share) for share in (0, 0.25, 0.3, 0.8, 1)] == [[0, 1, 2], [0, 1, 2], [1, 2], [2], [2]]


def test_a_cap_keeps_different_boxes_each_time(painted):
    capped, free = (
        gm.Loader(painted.subset([0]), plain_darknet(mosaic=False, jitter=0, max=cap), 32, device="cpu")
        for cap in (2, None)
    )
    (some,), (every,) = run(capped, 1), run(free, 1)
    assert {len(row[3]) for row in some} == {2}
    assert {kind for row in some for kind in row[3]} == set(every[0][3])


def test_padding_is_the_batchs_own_and_no_box_is_cut_off(painted, device):
    crowd = np.column_stack([np.random.default_rng(0).uniform(0.2, 0.8, (5000, 2)), np.full((5000, 2), 0.1)])
    paths = painted.paths
    records = [(paths[0], crowd, [0] * 5000), (paths[1], crowd[:2], [1, 2]), (paths[2], [], []), (paths[3], [], [])]
    data = gm.Dataset.from_records([*records, (paths[4], crowd[:3], [0, 1, 2])])
    batches = list(gm.Loader(data, gm.Letterbox(32), 2, device=device))
    assert [batch.boxes.shape for batch in batches] == [(2, 5000, 4), (2, 1, 4), (1, 3, 4)]
    assert [to_host(batch.counts).tolist() for batch in batches] == [[5000, 2], [0, 0], [3]]
    assert not to_host(batches[0].boxes)[1, 2:].any()
    assert (to_host(batches[0].classes)[1, 2:] == -1).all()


@pytest.mark.parametrize("mode", [{"mosaic": True}, {"mosaic": False, "mixup": True}])
def test_track_ids_survive_mosaic_and_mixup(painted, device, mode):
    batch = next(iter(gm.Loader(painted, plain_darknet(mosaic_prob=1, **mode), 8, device=device)))
    pairs = [set(zip(tracks, classes, strict=True)) for *_, classes, tracks in host_rows(batch)]
    assert set.union(*pairs) <= set(zip(painted.track_ids, painted.classes, strict=True))
    assert max(map(len, pairs)) > 4  # more than one source has
