"""Tight boxes, masks, oriented boxes and copy-paste, against painted pixels and answers worked out by hand."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from outlined import hull_row, paint_of, scene, with_outlines
from painted import plain_darknet, plain_yolo
from rendering import WARP_ERROR, dataset_of, label_columns, random_plan, render

import gpumosaic as gm
from gpumosaic.arrays import corners_of

WARP = {"degrees": 60, "shear": 8, "perspective": 0.001, "flipud": 0.5}
RECIPES = {
    "mosaic": plain_yolo((150, 130), translate=0.4),
    "warp": plain_yolo(144, **WARP),
    "cutmix": plain_yolo(144, mosaic=0, cutmix=1, translate=0.5),
    "darknet": plain_darknet((160, 132)),
    "detr": gm.Detr(152, photometric=0, zoom_out=0, multi_scale=False),
    "letterbox": gm.Letterbox((150, 124)),
}
PASTING = {
    "flip": plain_yolo(144, copy_paste=0.6, translate=0.3),
    "mixup": plain_yolo(144, copy_paste=0.8, copy_paste_mode="mixup", **WARP),
    "everything": plain_yolo(96, copy_paste=0.8, mixup=0.5, cutmix=0.8, mosaic=0.5, translate=0.4),
    "others": plain_yolo(96, copy_paste=0.8, copy_paste_mode="mixup", mixup=0.5, cutmix=0.8, mosaic=0, translate=0.4),
}


def grown(mask, pixels, beyond=0):
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8), borderValue=beyond).astype(bool)


def objects_of(renderer, recipe, task, seed):
    """For each row: its image, class, box in pixels, mask and the batch's columns at that row."""
    pictures, data = scene(seed, task)
    plan = random_plan(recipe, data, 10, seed)
    columns = label_columns(renderer, plan, data, strides=[1] if task == "segment" else [])
    masks = iter(columns.get((1, False), [None] * 1000))
    for place, (image, count) in enumerate(
        zip(render(renderer, plan, pictures, data=data), columns["counts"], strict=True)
    ):
        classes = columns["classes"][place, :count].tolist()
        for row, kind in enumerate(classes):
            box, mask = corners_of(columns["boxes"][place, row]) * np.tile(recipe.largest_size, 2), next(masks)
            if classes.count(kind) == 1:
                yield (
                    image,
                    kind,
                    box,
                    mask,
                    {name: columns[name][place, row] for name in columns.keys() & {"oriented_boxes"}},
                )


@pytest.mark.parametrize("name", RECIPES)
def test_masks_and_boxes_hug_what_is_visible(renderer, name):
    gaps, hits = [], []
    for image, kind, box, mask, _ in objects_of(renderer, RECIPES[name], "segment", 1):
        if (box[2:] - box[:2]).min() < 2:
            continue
        ys, xs = np.nonzero(mask)
        # A mask is half a pixel wider than its outline, and may miss a tip that passes between its points.
        gaps.append(np.abs(box - (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)).max())
        paint, inside = paint_of(image, kind), ~grown(~mask.astype(bool), 3, beyond=1)
        assert paint[inside].all()
        hits.append(not (paint & ~grown(mask, 2)).any())
    assert len(gaps) > 8
    assert max(gaps) < 3
    assert np.mean(hits) > 0.85  # a sliver of the same object on another tile may have lost its row


@pytest.mark.parametrize("name", RECIPES)
def test_oriented_boxes_hold_their_paint(renderer, name):
    size, found = np.array(RECIPES[name].largest_size), []
    for image, kind, box, _, columns in objects_of(renderer, RECIPES[name], "obb", 2):
        *centre, long, short = columns["oriented_boxes"][:4] * np.tile(size, 2)
        angle = columns["oriented_boxes"][4]
        assert long >= short and -np.pi / 4 - 1e-6 <= angle < 3 * np.pi / 4
        points = np.argwhere(paint_of(image, kind))[:, ::-1] + 0.5
        points = points[((points > box[:2] - 2) & (points < box[2:] + 2)).all(axis=1)]
        if len(points) > 150:
            along = (points - centre) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
            assert (np.abs(along).max(axis=0) < np.array([long, short]) / 2 + 2).all()
            found.append(np.ptp(along, axis=0).prod() / (long * short))
    assert len(found) > 5
    assert np.median(found) > 0.8


@pytest.mark.parametrize("name", ["flip", "mixup"])
def test_a_pasted_object_shows_where_its_mask_is(renderer, name):
    pictures, data = scene(3, "segment")
    plan = random_plan(PASTING[name], data, 12, 3)
    bare = replace(plan, pasted=plan.pasted[:0])
    changed = (render(renderer, plan, pictures, data=data) != render(renderer, bare, pictures, data=data)).any(axis=1)
    pasted, plain = (label_columns(renderer, each, data, strides=[1]) for each in (plan, bare))
    assert pasted["counts"].sum() > plain["counts"].sum() + 5
    unlabelled = 0
    for image, masks, before in zip(
        changed, np.split(pasted[1, False], pasted["counts"].cumsum()), plain["counts"], strict=False
    ):
        added = masks[before:].any(axis=0)
        unlabelled += (image & ~added).sum()
        assert not added.any() or image[~grown(~added, 2)].mean() > 0.9
    assert unlabelled < 0.01 * changed.sum()  # slivers that the filter drops


@pytest.mark.parametrize("task", ["segment", "obb", "pose"])
@pytest.mark.parametrize("name", [*RECIPES, "everything", "others"])
def test_kernel_agrees_on_labels(kernel, task, name):
    pictures, data = scene(4, task)
    plan, strides = (
        random_plan((RECIPES | PASTING)[name].suited_to(data), data, 12, 4),
        [1, 4] if task == "segment" else [],
    )
    found, wanted = (label_columns(each, plan, data, strides) for each in (kernel, "cpu"))
    for key in wanted:
        if isinstance(key, tuple):
            assert (found[key] != wanted[key]).mean() < 1e-4  # a point on an edge may go either way
        else:
            np.testing.assert_allclose(
                found[key], wanted[key], atol=2e-3 if key == "shape_views" else 1e-4, err_msg=key
            )
    if plan.stencilled:
        error = np.abs(render(kernel, plan, pictures, data=data).astype(int) - render("cpu", plan, pictures, data=data))
        assert (error > 2 + WARP_ERROR).mean() < 1e-4


def one_image(objects, task="segment", side=64):
    """`objects` are in pixels."""
    objects = [
        [(np.array(r[0]) / side, True) if isinstance(r, tuple) else np.array(r) / side for r in rings]
        for rings in objects
    ]
    rows = [hull_row(0, np.concatenate([r for r in rings if not isinstance(r, tuple)])) for rings in objects]
    return with_outlines(dataset_of([np.zeros((side, side, 3), np.uint8)], [rows]), objects, task)


def square(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def shown(renderer, data, window=(0, 0, 64, 64), strides=()):
    """One to one, through a window."""
    size = window[2] - window[0], window[3] - window[1]
    tiles = gm.plan.crops(np.zeros(1, int), data.sizes.T, window, (0, 0, *size))
    return label_columns(renderer, gm.plan.assemble(size, tiles), data, strides)


def test_a_cell_is_set_by_any_of_four_points_round_its_centre(renderer):
    # Centres lie at 2, 6, 10 and so on. This reaches the points beside those at 6 and 22, but no corner cell's.
    (mask,) = shown(renderer, one_image([[square(6.5, 6.5, 21.5, 21.5)]]), strides=[4])[4, False]
    wanted = np.zeros((16, 16), np.uint8)
    wanted[1:6, 2:5] = wanted[2:5, 1:6] = 1
    np.testing.assert_equal(mask, wanted)


def test_parts_unite_holes_stay_open_and_the_smaller_is_on_top(renderer):
    parts, ring = [square(2.2, 2.2, 19.8, 19.8), square(10.2, 10.2, 29.8, 29.8)], [square(32.2, 32.2, 61.8, 61.8)]
    ring += [(square(39.8, 39.8, 54.2, 54.2), True), square(44.2, 44.2, 49.8, 49.8)]
    found = shown(renderer, one_image([[square(12.2, 12.2, 15.8, 15.8)], parts, ring]), strides=[1])
    wanted = np.zeros((64, 64), np.int32)
    wanted[2:20, 2:20] = wanted[10:30, 10:30] = 2
    wanted[32:62, 32:62], wanted[40:54, 40:54], wanted[44:50, 44:50], wanted[12:16, 12:16] = 3, 0, 3, 1
    np.testing.assert_equal(found[1, True][0], wanted)
    assert found[1, False][1, 12:16, 12:16].all()


def test_a_cut_leaves_no_line_along_the_border(renderer):
    # A U with one long arm. The window shows only the tip of that arm, though the other lies beside the border too.
    shape = [[10, 60], [10, 5], [20, 5], [20, 50], [40, 50], [40, 35], [50, 35], [50, 60]]
    np.testing.assert_allclose(
        corners_of(shown(renderer, one_image([[shape]]), (0, 0, 64, 30))["boxes"][0, 0]) * (64, 30, 64, 30),
        [10, 5, 20, 30],
        atol=1e-3,
    )


def test_a_window_inside_an_object_is_all_object_and_one_in_its_bay_is_empty(renderer):
    triangle = one_image([[[[0, 0], [64, 0], [0, 64]]]])
    np.testing.assert_allclose(shown(renderer, triangle, (4, 4, 20, 20))["boxes"][0], [[0.5, 0.5, 1, 1]], atol=1e-5)
    assert shown(renderer, triangle, (40, 40, 60, 60))["counts"].tolist() == [0]


def test_a_cut_oriented_box_keeps_its_direction_and_an_evaluation_keeps_it_whole(renderer):
    along, across = np.array([1, -1]) / 2**0.5, np.array([1, 1]) / 2**0.5
    data = one_image([[[(56, 32) + 20 * a * along + 4 * b * across for a, b in square(-1, -1, 1, 1)]]], "obb")
    length = 20 + 8 * 2**0.5 + 4  # the image's edge at x = 64 cuts the two long sides 4 before and after 8 sqrt 2
    cut = [*((56, 32) + (length / 2 - 20) * along), length, 8]
    np.testing.assert_allclose(shown(renderer, data)["oriented_boxes"][0, 0, :4] * 64, cut, atol=1e-3)
    whole = label_columns(renderer, random_plan(gm.Letterbox(64), data, 1, 0), data)["oriented_boxes"][0, 0]
    np.testing.assert_allclose(whole[:4] * 64, [56, 32, 40, 8], atol=1e-3)
    assert np.tan(whole[4]) == pytest.approx(-1, abs=1e-4)


def test_copy_paste_takes_its_share_of_those_that_hide_least():
    # Mirrored about x = 32: the first lands on nothing, the second hides a fifth of the third, the third a fifth of
    # the second, and the fourth itself.
    data = one_image(
        [[square(0, 0, 10, 10)], [square(0, 20, 10, 30)], [square(46, 20, 56, 30)], [square(28, 50, 36, 60)]]
    )

    def pasted(share):
        plan = random_plan(plain_yolo(64, mosaic=0, copy_paste=share), data, 40, 0)
        return {tuple(plan.pasted["object"][plan.pasted["image"] == image]) for image in range(40)}

    assert [pasted(share) for share in (0.1, 0.3, 0.6, 1)] == [{()}, {(0,)}, {(0, 1), (0, 2)}, {(0, 1, 2)}]


def test_a_paste_takes_every_pixel_that_its_outline_touches(renderer):
    data, picture = one_image([[square(4.7, 20.7, 12.3, 30.3)]]), np.zeros((64, 64, 3), np.uint8)
    picture[:, :32] = 255
    plan = random_plan(plain_yolo(64, mosaic=0, copy_paste=1, translate=0, scale=0, fliplr=0), data, 1, 0)
    wanted = picture[..., 0].copy()
    wanted[20:31, 64 - 13 : 64 - 4] = 255
    np.testing.assert_array_equal(render(renderer, plan, [picture], data=data)[0, 0], wanted)
