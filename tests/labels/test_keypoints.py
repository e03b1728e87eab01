from dataclasses import replace

import numpy as np
import pytest
from outlined import DOTS, scene
from painted import plain_darknet, plain_yolo
from rendering import label_columns, random_plan, render

import gpumosaic as gm

RECIPES = [
    plain_yolo((170, 150), translate=0.4, scale=0.2),
    plain_yolo(160, degrees=180, shear=5, flipud=0.5, scale=0.2),
    plain_yolo(160, mosaic=0, cutmix=1, translate=0.5, scale=0.2),
    plain_darknet((200, 170), jitter=0.2),
    gm.Detr(180, photometric=0, zoom_out=0, multi_scale=False),
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_keypoints_lie_on_their_dots_and_left_stays_left(renderer, recipe):
    pictures, data = scene(0, "pose")
    plan = random_plan(recipe, data, 16, 0)
    columns, hits, swaps = label_columns(renderer, plan, data), [], []
    assert 0 <= columns["keypoints"][..., :2].min() <= columns["keypoints"][..., :2].max() <= 1
    for image, figures, count in zip(
        render(renderer, plan, pictures), columns["keypoints"], columns["counts"], strict=True
    ):
        assert not figures[count:].any()
        for figure in figures[:count]:
            points = figure[:, :2] * recipe.largest_size
            x, y = np.minimum(points, np.array(recipe.largest_size) - 1).astype(int).T
            dots = [
                next((k for k, dot in enumerate(DOTS) if np.abs(image[:, b, a] - dot).max() < 30), None)
                for a, b in zip(x, y, strict=True)
            ]
            hits += [dot is not None and v == (2, 1, 2)[dot] for dot, v in zip(dots, figure[:, 2], strict=True) if v]
            if figure[:, 2].all():
                (ax, ay), (bx, by) = points[1] - points[0], points[2] - points[0]
                assert ax * by - ay * bx < 0  # the same way round as in the source
                swaps.append(dots[1] == 2)
    assert len(hits) > 40
    assert np.mean(hits) > 0.98  # one within half a pixel of a seam is read from the other tile
    assert 0.1 < np.mean(swaps) < 0.9


def test_a_keypoint_that_is_cut_off_is_hidden_and_one_on_the_edge_is_not(renderer):
    _, data = scene(0, "pose", count=1)
    keypoints = np.tile(np.float32([[0.2, 0.5, 2], [0.7, 0.5, 1], [1, 1, 2]]), (4, 1, 1))
    data, (width, height) = replace(data, keypoints=keypoints), data.sizes[0]
    tiles = gm.plan.crops(np.zeros(1, int), data.sizes.T, (width / 2, 0, width, height), (0, 0, 50, 100))
    found = label_columns(renderer, gm.plan.assemble((50, 100), tiles), data)["keypoints"][0, 0]
    np.testing.assert_allclose(found, [[0, 0.5, 0], [0.4, 0.5, 1], [1, 1, 2]], atol=1e-5)


@pytest.mark.parametrize("recipe", RECIPES)
def test_without_flip_idx_nothing_is_mirrored(recipe):
    data = replace(scene(0, "pose")[1], flip_idx=None)
    assert label_columns("cpu", random_plan(recipe.suited_to(data), data, 16, 0), data)["keypoints"].any()
    with pytest.raises(gm.plan.PlanError, match="flip_idx"):
        label_columns("cpu", random_plan(recipe, data, 16, 0), data)
