from dataclasses import replace

import numpy as np
import pytest
from painted import assert_painted, run
from PIL import Image
from rendering import box_rows, dataset_of, random_plan, render

import gpumosaic as gm
from gpumosaic.arrays import corners_of, to_host
from gpumosaic.plan.output import OutputFormat

STILL = {"photometric": 0, "zoom_out": 0, "iou_crop": 0, "flip": 0, "multi_scale": False}
NHWC = OutputFormat.of("uint8", "nhwc")


def planned(rows=(), count=4000, **settings):
    data = dataset_of([np.zeros((300, 400, 3), np.uint8)], [rows])
    return random_plan(gm.Detr(200, **STILL | settings), data, count, 0), data


def windows(plan):
    """(4, n): the part of the source's plane that each output shows."""
    scale, shift = np.split(plan.tiles["to_source"][:, 0, 0].T, 2)
    return np.rint(np.vstack([shift, shift + 200 * scale]))


def test_zoom_out_puts_the_image_anywhere_on_a_canvas_up_to_four_times_as_large():
    x0, y0, x1, y1 = windows(planned(zoom_out=0.5)[0])
    grown = x1 - x0 > 400
    assert grown.mean() == pytest.approx(0.5, abs=0.03)
    assert np.percentile((x1 - x0)[grown] / 400, [0, 50, 100]) == pytest.approx([1, 2.5, 4], abs=0.1)
    assert np.abs((x1 - x0) / 400 - (y1 - y0) / 300).max() < 0.01
    assert np.percentile(-x0[grown] / (x1 - x0 - 400)[grown], [0, 50, 100]) == pytest.approx([0, 0.5, 1], abs=0.04)


def test_a_crop_holds_a_centre_and_drops_the_boxes_whose_centre_it_lacks():
    centres = np.array([[100, 100], [300, 200]])
    plan, data = planned([[0, 0.25, 1 / 3, 0.4, 0.5], [1, 0.75, 2 / 3, 0.4, 0.5]], iou_crop=1)
    window = windows(plan)
    sides = window[2:] - window[:2]
    cropped = sides[0] < 400
    assert 0.7 < cropped.mean() < 6 / 7
    assert (sides[:, cropped].min(axis=1) >= (120, 90)).all()
    assert (np.abs(np.log2(sides[0] / sides[1])) <= 1).all()
    holds = ((window[:2].T[:, None] < centres) & (centres < window[2:].T[:, None])).all(axis=2)
    on_edge = (window.T[:, None] == np.tile(centres, 2)).any(axis=(1, 2))  # float32 may put it either side
    assert (holds.any(axis=1) | on_edge).all()
    kept = np.array([np.isin([0, 1], rows[:, 0]) for rows in box_rows("cpu", plan, data)])
    np.testing.assert_equal(kept[~on_edge], holds[~on_edge])
    assert (windows(planned(iou_crop=1)[0]).T == (0, 0, 400, 300)).all()  # without boxes


def test_each_colour_step_has_its_own_coin_and_range():
    plan, _ = planned(photometric=0.5)
    tones, hue = plan.tones.ravel(), plan.tiles["colour"][..., 0].ravel()
    changes = [tones["brightness"] - 1, tones["contrast"] * tones["late_contrast"] - 1, tones["saturation"] - 1, hue]
    assert np.abs(changes).max(axis=1) == pytest.approx([0.125, 0.5, 0.5, 0.05], rel=0.01)
    assert np.mean(np.array(changes) != 0, axis=1) == pytest.approx([0.5] * 4, abs=0.03)
    assert (tones["channels"] != (0, 1, 2)).any(axis=1).mean() == pytest.approx(5 / 12, abs=0.03)


def test_tones_are_torchvisions(renderer):
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    picture = np.random.default_rng(0).integers(0, 220, (24, 32, 3), np.uint8)
    plan = random_plan(gm.Stretch((32, 24)), dataset_of([picture], [[]]), 1, 0)
    plan.tiles["colour"] = 0.04, 1, 1
    tones = gm.plan.tones((1,), brightness=1.1, contrast=1.4, saturation=0.6, channels=(2, 0, 1))
    wanted = functional.adjust_contrast(functional.adjust_brightness(functional.to_image(picture) / 255, 1.1), 1.4)
    wanted = functional.adjust_hue(functional.adjust_saturation(wanted, 0.6), 0.04)[[2, 0, 1]].numpy() * 255
    assert (
        np.abs(render(renderer, replace(plan, tones=tones), [picture])[0] - wanted).max() < 3
    )  # four roundings, which later gains magnify


def test_stretch_filters_where_it_shrinks(renderer):
    grain = np.random.default_rng(0).integers(0, 256, (40, 160, 3), np.uint8)
    (found,) = render(renderer, random_plan(gm.Stretch(40), dataset_of([grain], [[]]), 1, 0), [grain], NHWC)
    assert (
        np.abs(found.astype(int) - np.array(Image.fromarray(grain).resize((40, 40), Image.Resampling.BOX))).max() <= 1
    )


def test_sizes_vary_by_batch_until_the_stop_epoch_and_labels_hold(painted, device):
    loader = gm.Loader(painted, gm.Detr(128, photometric=0, stop_epoch=2), 3, device=device, dtype="uint8")
    before, after = run(loader, 30), run(loader, 15)
    assert {rows[0][1].shape[1:] for rows in before} == {(96, 96), (128, 128), (160, 160)}
    assert {(row[1].shape[1:], len(row[3])) for rows in after for row in rows} == {((128, 128), 4)}
    assert sum(assert_painted(*row[1:4], margin=7) for rows in before for row in rows) > 50


def test_stretched_boxes_map_back(painted, device):
    (batch,) = gm.Loader(painted, gm.Stretch((48, 20)), 45, device=device)
    found = batch.to_source(to_host(batch.boxes))
    np.testing.assert_allclose(
        found, corners_of(painted.boxes).reshape(45, 4, 4) * np.tile(painted.sizes, 2)[:, None], atol=1e-3
    )
