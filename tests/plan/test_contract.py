"""Both renderers agree on any valid plan, and an invalid one is refused by the name of its field."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from rendering import box_rows, dataset_of, render

import gpumosaic as gm
from gpumosaic.plan.rules import check
from gpumosaic.sampling.randomness import Cells

COUNT = 6


def sources(random):
    sizes = [(1, 1), (9, 4), (60, 41), (33, 70)]
    pictures = [cv2.resize(random.integers(40, 216, (4, 4, 3), np.uint8), size) for size in sizes]
    return pictures, dataset_of(pictures, [[[0, 0.5, 0.5, 0.5, 0.6]]] * len(sizes))


def any_plan(random, data):
    """Layers with any warp, weight and rectangle; tiles in strips, with any map, clamp, colour and noise."""
    size, (depth, across) = random.integers(20, 70, 2), random.integers(1, 4, 2)
    shape, filtered = (depth, across, COUNT), random.random() < 0.3

    def sometimes(values, otherwise=0, share=0.5):
        return np.where(random.random(np.shape(values)) < share, values, otherwise)

    edges = np.sort(random.uniform(-20, 90, (depth, across + 1, COUNT)), axis=1)
    low = random.integers(-6, 20, (2, *shape))
    tiles = gm.plan.tiles(
        sometimes(random.integers(len(data), size=shape), gm.plan.NO_SOURCE, 0.85),
        rect=(edges[:, :-1], random.uniform(-20, 15, shape), edges[:, 1:], random.uniform(20, 90, shape)),
        to_source=(
            *random.choice([-1, 1], (2, *shape)) * random.uniform(0.3, 2.5, (2, *shape)),
            *random.uniform(-10, 50, (2, *shape)),
        ),
        clamp=(*low, *low + random.integers(1, 80, (2, *shape))),
        colour=(sometimes(random.uniform(-1, 1, shape)), *sometimes(random.uniform(0.5, 1.3, (2, *shape)), 1)),
        noise=sometimes(random.uniform(0, 20, shape), share=0.3),
    )
    per_layer = depth, COUNT
    slanted = (random.random(per_layer) < 0.5) * (not filtered and random.random() < 0.7)
    (a, e), (c, f) = (
        random.choice([-1, 1], (2, *per_layer)) * random.uniform(0.7, 1.5, (2, *per_layer)),
        random.uniform(0, 50, (2, *per_layer)),
    )
    (b, d), (g, h) = (
        random.uniform(-0.6, 0.6, (2, *per_layer)) * slanted,
        sometimes(random.uniform(-0.004, 0.004, (2, *per_layer))) * slanted,
    )
    weight, rect = (
        sometimes(random.random(per_layer), random.integers(2, size=per_layer)),
        np.sort(random.integers(0, size[:, None, None] + 1, (2, 2, *per_layer)), axis=0),
    )
    weight[0], rect[0, :, 0], rect[1, :, 0] = 1, 0, size[:, None]
    gains = {
        name: random.uniform(0.7, 1.3, shape) for name in ("brightness", "contrast", "saturation", "late_contrast")
    }
    return gm.plan.assemble(
        size,
        tiles,
        to_layer=(a, b, c, d, e, f, g, h, 1),
        weight=weight,
        fill=random.integers(256, size=per_layer),
        rect=rect.reshape(4, *per_layer),
        colour=(sometimes(random.uniform(-1, 1, COUNT)), 1, sometimes(random.uniform(0.5, 1.2, COUNT), 1)),
        bgr=random.integers(2, size=COUNT),
        seed=random.integers(2**32, size=COUNT),
        filtered=filtered,
        tones=gm.plan.tones(shape, **gains, channels=random.integers(3, size=(3, *shape)))
        if random.random() < 0.3
        else None,
    )


@pytest.mark.parametrize("seed", range(3))
def test_kernel_agrees_on_random_valid_plans(kernel, seed):
    random = np.random.default_rng(seed)
    pictures, data = sources(random)
    for _ in range(20):
        check(plan := any_plan(random, data), COUNT, len(data))
        error = np.abs(render(kernel, plan, pictures).astype(int) - render("cpu", plan, pictures))
        # The CPU rounds to 8 bits after each step, of which tones have five; a pixel on a seam may go either way.
        assert error.mean(axis=(1, 2, 3)).max() < 1
        assert (error > 5).mean() < 1e-3
        for found, wanted in zip(box_rows(kernel, plan, data), box_rows("cpu", plan, data), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_box_does_not_depend_on_the_images_that_it_is_planned_with():
    random = np.random.default_rng(0)
    _, data = sources(random)
    for plan in (any_plan(random, data) for _ in range(30)):
        alone = [box_rows("cpu", plan.part(image, image + 1), data)[0] for image in range(COUNT)]
        np.testing.assert_equal(box_rows("cpu", plan, data), alone)


def two_by_two():
    source = np.zeros((2, 2, 3), int)
    left = np.array([0, 16])[:, None]
    return gm.plan.assemble((32, 24), gm.plan.crops(source, (8, 8), (0, 0, 8, 8), (left, 0, left + 16, 24)))


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [
        ("images.size", (), (0, 24)),
        ("images.colour", (), (0, np.nan, 1)),
        ("images.colour", (), (0, -1, 1)),
        ("layers.weight", (1,), 1.5),
        ("layers.weight", (0,), 0.5),
        ("layers.fill", (0,), 300),
        ("layers.rect", (0,), (0, 0, 16, 24)),
        ("layers.rect", (1,), (0, 0, 40, 24)),
        ("layers.rect", (1,), (0.5, 0, 16, 24)),
        ("layers.to_layer", (1,), 0),
        ("layers.to_layer", (1,), np.inf),
        ("tiles.source", (0, 0), 1),
        ("tiles.source", (0, 0), -2),
        ("tiles.rect", (0, 0), (0, 0, 20, 24)),
        ("tiles.rect", (0, 0), (16, 0, 0, 24)),
        ("tiles.to_source", (0, 1), (0, 1, 0, 0)),
        ("tiles.clamp", (0, 1), (4, 0, 4, 8)),
        ("tiles.clamp", (0, 1), (0.5, 0, 4, 8)),
        ("tiles.noise", (1, 1), -1),
        ("tiles.blur", (1, 1), 4),
        ("tiles.box_clip", (1, 1), np.nan),
    ],
)
def test_an_invalid_value_is_named_with_its_image(field, place, value):
    check(plan := two_by_two(), 3, 1)
    records, name = field.split(".")
    getattr(plan, records)[name][(2, *place)] = value
    with pytest.raises(gm.plan.PlanError, match=f"^{field} must .* image 2 "):
        check(replace(plan), 3, 1)


def test_an_invalid_structure_is_named():
    plan, absent, blurred = two_by_two(), two_by_two(), two_by_two()
    absent.tiles["source"], blurred.tiles["blur"] = gm.plan.NO_SOURCE, 3
    for wrong, words in [
        (absent, "tiles.rect must be empty"),
        (blurred, "tiles.blur_frame must"),
        (plan.part(0, 2), "tiles must have the shape"),
        (replace(plan, layers=plan.layers[:, :1]), "layers must"),
        (replace(plan, stencilled=(0,)), "stencilled must"),
        (plan.tiles, "must return a Plan"),
    ]:
        with pytest.raises(gm.plan.PlanError, match=words):
            check(wrong, 3, 1)
    with pytest.raises(ValueError, match=r"^colour must be 3 "):
        gm.plan.assemble((32, 24), plan.tiles, colour=(0, 1))


def test_defaults_show_the_source_as_it_is_and_the_fill_beyond_it(renderer):
    picture = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    tiles = gm.plan.crops(np.zeros(2, int), (12, 8), (-4, 2, 10, 10), (0, 0, 14, 8), mirror=np.array([False, True]))
    wanted = np.pad(picture[2:, :10], [(0, 2), (4, 0), (0, 0)], constant_values=7).transpose(2, 0, 1)
    np.testing.assert_equal(
        render(renderer, gm.plan.assemble((14, 8), tiles, fill=7), [picture]), [wanted, wanted[..., ::-1]]
    )


def test_draws_along_a_long_axis_are_all_different():
    cells = Cells(0, 1, np.zeros(1, int), np.zeros(1, int))
    assert len(np.unique(cells.bits("x", 300, 2, 700))) == 300 * 2 * 700
    np.testing.assert_equal(cells.bits("x", 2, 700)[:, :9], cells.bits("x", 2, 9))
