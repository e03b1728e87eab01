"""gm.Yolo's draws and box filters, against answers worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from painted import plain_yolo
from rendering import box_rows, dataset_of

import gpumosaic as gm
from gpumosaic.labels.table import Labels
from gpumosaic.sampling.randomness import Cells

MANY = 20_000


def cells(count, step=0):
    return Cells(3, 1, np.full(count, step), np.arange(count))


def planned(recipe, count=MANY, rows=(), source=(200, 100), **draws):
    data = dataset_of([np.zeros((*source[::-1], 3), np.uint8)], [rows])
    sources = np.zeros((recipe.selection.slots, count), int)
    return recipe.lay_out(replace(recipe.draw(cells(count)), **draws), sources, Labels.of(data)), data


def to_output(plan):
    return np.linalg.inv(plan.layers["to_layer"][:, 0].reshape(-1, 3, 3).astype(float))


def assert_uniform(values, low, high):
    """Each decile of 20,000 draws is within 1.5% of the range of its place: over four standard deviations."""
    deciles = np.percentile(values, range(0, 101, 10))
    np.testing.assert_allclose(deciles, np.linspace(low, high, 11), atol=0.015 * (high - low))


def test_the_colour_change_is_uniform_and_one_for_each_image():
    plan, _ = planned(gm.Yolo(100))
    hue, saturation, value = plan.images["colour"].T
    assert_uniform(hue, -0.015, 0.015)
    assert_uniform(saturation, 0.3, 1.7)
    assert_uniform(value, 0.6, 1.4)
    assert np.abs(np.corrcoef([hue, saturation, value]) - np.eye(3)).max() < 0.03
    assert (plan.tiles["colour"] == (0, 1, 1)).all()


@pytest.mark.parametrize(("scale", "zooms"), [(0.5, (0.5, 1.5)), ((2, 3), (2, 3))])
def test_the_canvas_is_zoomed_and_moved_by_uniform_draws(scale, zooms):
    matrix = to_output(planned(gm.Yolo((100, 60), scale=scale, fliplr=0))[0])
    assert_uniform(matrix[:, 0, 0], *zooms)
    np.testing.assert_allclose(matrix[:, 0, 0], matrix[:, 1, 1], rtol=1e-5)
    x, y, _ = (matrix @ (100, 60, 1)).T  # the middle of the canvas
    assert_uniform(x, 40, 60)
    assert_uniform(y, 24, 36)
    assert abs(np.corrcoef(x, y)[0, 1]) < 0.03


def test_turn_shear_and_tilt_are_uniform():
    still = {"scale": 0, "fliplr": 0, "translate": 0}
    turned = to_output(planned(gm.Yolo(100, degrees=30, **still))[0])
    assert_uniform(np.degrees(np.arctan2(turned[:, 0, 1], turned[:, 0, 0])), -30, 30)
    sheared = to_output(planned(gm.Yolo(100, shear=20, **still))[0])
    tilted = to_output(planned(gm.Yolo(100, perspective=0.001, **still))[0])
    for axis in (0, 1):
        assert_uniform(np.degrees(np.arctan(sheared[:, axis, 1 - axis])), -20, 20)
        assert_uniform(tilted[:, 2, axis], -0.001, 0.001)


def test_tiles_meet_at_a_centre_in_the_middle_half_of_the_canvas():
    rects = planned(gm.Yolo(1000))[0].tiles["rect"][:, 0]
    x, y = rects[:, 0, 2:].T
    assert_uniform(x, 500, 1500)
    assert_uniform(y, 500, 1500)
    # The source is shown as 1000 x 500, and cut at the canvas's edge.
    left, right = np.maximum(x - 1000, 0), np.minimum(x + 1000, 2000)
    wanted = [[left, y - 500, x, y], [x, y - 500, right, y], [left, y, x, y + 500], [x, y, right, y + 500]]
    np.testing.assert_equal(rects, np.transpose(wanted, (2, 0, 1)))


def test_each_coin_has_its_probability():
    plan, _ = planned(gm.Yolo(100, mosaic=0.7, fliplr=0.4, flipud=0.2, bgr=0.1, mixup=0.3))
    matrix, mosaic, mixed = to_output(plan), plan.tiles["source"][:, 0, 1] >= 0, plan.layers["weight"][:, 1] > 0
    coins = [mosaic, matrix[:, 0, 0] < 0, matrix[:, 1, 1] < 0, plan.images["bgr"], mixed]
    assert np.mean(coins, axis=1) == pytest.approx([0.7, 0.4, 0.2, 0.1, 0.3], abs=0.015)


def kept(boxes_px, zoom=1, middle=(500, 500), **settings):
    """Which of these x, y, w, h on a source of 1000 x 1000 survive one warp."""
    rows = [[k, (x + w / 2) / 1000, (y + h / 2) / 1000, w / 1000, h / 1000] for k, (x, y, w, h) in enumerate(boxes_px)]
    recipe = plain_yolo(1000, mosaic=0, fliplr=0, **settings)
    warp = {"zoom": np.full((1, 1), zoom), "middle": np.reshape(middle, (2, 1, 1))}
    return box_rows("cpu", *planned(recipe, 1, rows, (1000, 1000), **warp))[0][:, 0].tolist()


def test_a_box_needs_sides_over_two_output_pixels():
    boxes = [(500, 500, 3.8, 50), (500, 500, 4.2, 50), (500, 500, 50, 3.8), (500, 500, 50, 4.2)]
    assert kept(boxes, zoom=0.5) == [1, 3]


def test_a_box_must_be_under_a_hundred_times_as_long_as_it_is_wide():
    assert kept([(0, 500, 495, 5), (0, 500, 505, 5), (500, 0, 5, 495), (500, 0, 5, 505)]) == [0, 2]


@pytest.mark.parametrize(("zoom", "edge"), [(1, 300), (2, 400)])
def test_a_tenth_of_a_box_must_stay_in_view_whatever_the_zoom(zoom, edge):
    boxes = [(edge - 91, 450, 100, 100), (edge - 89, 450, 100, 100)]  # the picture begins at x = edge
    assert kept(boxes, zoom, middle=(200, 500)) == [1]


def test_the_draws_of_state_format_1_stay():
    """Users' checkpoints resume with these values, which may never be changed."""
    recipe = gm.Yolo(
        640, degrees=10, shear=5, perspective=0.001, flipud=0.5, bgr=0.5, mosaic=0.5, mixup=0.5, cutmix=0.5
    )
    draws = recipe.draw(cells(4, step=7))
    for name, wanted in PINNED.items():
        rows = np.reshape(getattr(draws, name), (-1, 4))
        assert np.arange(1, len(rows) + 1) @ rows == pytest.approx(wanted, rel=1e-5), name


# For each of four images, a weighted sum of all that a field holds for it.
PINNED = {
    "weight": [1.0, 4.0, 4.0, 1.925431],
    "mosaic": [6.0, 6.0, 3.0, 6.0],
    "centre": [12931.0, 13828.0, 12209.0, 14324.0],
    "perspective": [0.0005764242, -0.003147204, -0.007721879, 0.01419241],
    "angle": [0.2490066, -0.007352658, -0.008827195, -0.6772781],
    "zoom": [6.322941, 5.535967, 4.755571, 6.848776],
    "shear": [-0.5019938, 0.6172537, 0.4903891, -0.5705024],
    "middle": [7375.76, 6916.219, 6101.231, 7156.646],
    "cut_rects": [38340.0, 34438.0, 35662.0, 32263.0],
    "colour": [4.032788, 3.934199, 4.688493, 4.10072],
    "flip": [0.0, 2.0, 0.0, 1.0],
    "bgr": [0.0, 0.0, 1.0, 1.0],
}
