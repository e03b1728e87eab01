"""The kernels against the CPU renderer, and both against values worked out by hand."""

import colorsys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from painted import plain_darknet, plain_yolo
from rendering import WARP_ERROR, dataset_of, device_of, ingested, random_plan, render

import gpumosaic as gm
from gpumosaic.plan.output import OutputFormat

RECIPES = {
    "darknet": gm.Darknet((67, 45), resize=1.5),
    "letter_box": gm.Darknet((48, 72), letter_box=True, mosaic_prob=1),
    "wild crops": gm.Darknet(40, jitter=1, resize=3),
    "mixup": gm.Darknet((52, 41), mosaic=False, mixup=True, blur=1, gaussian_noise=12),
    "blur and noise": gm.Darknet((101, 88), blur=6, gaussian_noise=20),
    "tiny blurred": gm.Darknet((60, 1), blur=1),
    "yolo": gm.Yolo(64, flipud=0.5, bgr=0.5),
    "yolo layers": gm.Yolo((70, 50), mosaic=0.5, mixup=0.5, cutmix=1),
    "yolo turned": gm.Yolo(61, degrees=180, shear=15, mixup=0.5),
    "yolo horizon": gm.Yolo(64, degrees=20, perspective=0.02),
    "letterbox": gm.Letterbox((66, 47)),
    "detr": gm.Detr((50, 38), multi_scale=False),
    "stretch": gm.Stretch((21, 75)),
}


def photographs(seed=0):
    random = np.random.default_rng(seed)
    sizes = [(1, 1), (7, 3), (101, 64), (53, 90), (130, 131), (64, 64)]
    pictures = [cv2.resize(random.integers(0, 256, (9, 9, 3), np.uint8), size) for size in sizes]
    return pictures, dataset_of(pictures, [[[0, *random.uniform(0.3, 0.7, 2), 0.3, 0.45]] for _ in sizes])


@pytest.mark.parametrize("name", RECIPES)
def test_kernel_agrees_with_the_cpu_renderer(kernel, name):
    pictures, data = photographs()
    plan = random_plan(RECIPES[name], data, 24, 1)
    error = np.abs(render(kernel, plan, pictures, OutputFormat.of()) * 255 - render("cpu", plan, pictures))
    # The CPU rounds to 8 bits after each step, and a gain of 1.5 on saturation and on value magnifies that.
    assert error.mean(axis=(1, 2, 3)).max() < 0.7 + WARP_ERROR / 16
    # A pixel whose centre lies on a seam may go to either tile.
    assert (error > 4 + WARP_ERROR).mean() < 1e-4


@pytest.mark.parametrize("width", [32, 33])
@pytest.mark.parametrize(("layout", "channels"), [("nchw", 3), ("nhwc", 3), ("nchw", 1), ("nhwc", 1)])
@pytest.mark.parametrize(
    ("dtype", "normalised"), [("uint8", 0), ("float32", 0), ("float32", 1), ("float16", 0), ("float16", 1)]
)
def test_every_output_form_holds_the_source(renderer, width, layout, channels, dtype, normalised):
    picture = np.random.default_rng(0).integers(0, 256, (21, width, 3), np.uint8)
    picture[0, :2] = [[0], [255]]
    mean, std = np.array([0.485, 0.456, 0.406])[:channels], np.array([0.229, 0.224, 0.225])[:channels]
    output = OutputFormat.of(dtype, layout, channels, *((mean, std) if normalised else ()))
    plan = random_plan(gm.Letterbox((width, 21)), dataset_of([picture], [[]]), 2, 0)
    images = render(renderer, plan, [picture], output)
    wanted = picture[..., :channels] / (1 if dtype == "uint8" else 255)
    wanted = (wanted - mean) / std if normalised else wanted
    wanted = wanted if layout == "nhwc" else wanted.transpose(2, 0, 1)
    assert images.dtype == dtype
    np.testing.assert_allclose(images, np.stack([wanted] * 2), atol=1e-6, rtol=1e-3 if dtype == "float16" else 0)
    assert normalised or (images.min(), images.max()) == (0, wanted.max())


@pytest.mark.parametrize(
    "colour", [(0.1, 1, 1), (-0.1, 1.5, 0.7), (0.5, 0.4, 1.5), (-0.999, 3, 1), (1e-9, 0, 2), (-1e-9, 1, 0)]
)
def test_colour_change_is_the_hexcone_models(renderer, colour):
    picture = np.random.default_rng(1).integers(0, 256, (16, 40, 3), np.uint8)
    picture[0, :6] = [(0, 0, 0), (255, 255, 255), (90, 90, 90), (255, 0, 0), (255, 0, 1), (0, 200, 200)]
    plan = random_plan(gm.Letterbox((40, 16)), dataset_of([picture], [[]]), 2, 0)
    plan.tiles["colour"][0], plan.images["colour"][1] = colour, colour
    hsv = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in picture.reshape(-1, 3) / 255])
    changed = [((h + colour[0]) % 1, min(s * colour[1], 1), min(v * colour[2], 1)) for h, s, v in hsv]
    wanted = np.array([colorsys.hsv_to_rgb(*pixel) for pixel in changed]).reshape(picture.shape) * 255
    assert np.abs(render(renderer, plan, [picture], OutputFormat.of("uint8", "nhwc")) - wanted).max() < 0.51


def test_noise_is_normal_symmetric_and_independent(renderer):
    grey = np.full((50, 50, 3), 128, np.uint8)
    recipe = plain_darknet(160, mosaic=False, gaussian_noise=20)
    plan = random_plan(recipe, dataset_of([grey], [[]]), 12, 0)
    noise = render(renderer, plan, [grey]) - 128.0
    drew = plan.tiles["noise"].ravel() > 0
    assert not noise[~drew].any()
    noise = noise[drew]
    assert abs(noise.mean()) < 0.15
    assert noise.std() == pytest.approx(20, abs=0.15)
    assert (np.abs(noise) > 40).mean() == pytest.approx(0.043, abs=0.004)
    for axis in range(4):  # images, channels, rows, columns
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 0.01 * 400


def test_yolo_mixup_blends_about_evenly_and_bgr_swaps_channels(renderer):
    pictures = [np.full((32, 32, 3), colour, np.uint8) for colour in ((200, 0, 0), (0, 200, 0))]
    recipe = plain_yolo(32, mosaic=0, mixup=1, scale=0, translate=0, bgr=1)
    plan = random_plan(recipe, dataset_of(pictures, [[], []]), 600, 0)
    plan.tiles["source"][:, :, 0] = [0, 1]
    blue, green, red = render(renderer, plan, pictures)[:, :, 16, 16].T / 200
    assert not blue.any()
    np.testing.assert_allclose(red + green, 1, atol=0.006)
    assert (red.mean(), red.std()) == pytest.approx((0.5, (1 / 260) ** 0.5), abs=0.008)  # Beta(32, 32)


@pytest.mark.parametrize(
    ("size", "factors"), [((7, 5), (1, 1)), ((300, 70), (2, 2)), ((131, 101), (3, 5)), ((9, 4), (9, 4))]
)
def test_ingest_averages_blocks_and_finds_the_mean(kernel, size, factors):
    (width, height), (across, down) = size, factors
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    blocks = picture[: height // down * down, : width // across * across].reshape(height // down, down, -1, across, 3)
    wanted = np.floor(blocks.mean(axis=(1, 3)) + 0.5)
    wanted = np.pad(wanted, [(0, int(height % down > 0)), (0, int(width % across > 0)), (0, 0)], mode="edge")
    stored = ingested(device_of(kernel), picture, factors).get()
    assert stored[:8].view(np.int32).tolist() == list(wanted.shape[1::-1])
    framed = np.full((len(wanted) + 3, wanted.shape[1] + 3, 3), np.floor(wanted.mean(axis=(0, 1)) + 0.5))
    framed[1:-2, 1:-2] = wanted
    np.testing.assert_equal(stored[16:].reshape(-1, 4)[: framed.size // 3, :3], framed.reshape(-1, 3))


@pytest.mark.parametrize(("size", "kept"), [((131, 101), (40, 31)), ((300, 7), (299, 1)), ((64, 48), (32, 24))])
def test_ingest_samples_as_opencv_resizes(kernel, size, kept):
    picture = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    stored = ingested(device_of(kernel), picture, (0, 0), kept=kept).get()[16:].reshape(-1, 4)
    found = stored[: (kept[0] + 3) * (kept[1] + 3)].reshape(kept[1] + 3, -1, 4)[1:-2, 1:-2, :3]
    assert np.abs(found.astype(int) - cv2.resize(picture, kept)).max() <= 1  # OpenCV's weights have 11 bits


def test_a_launcher_refuses_what_its_kernel_would_misread(kernel):
    pictures, data = photographs()
    plan = random_plan(gm.Yolo(16), data, 4, 0)
    for wrong in (replace(plan, layers=plan.layers[::-1]), replace(plan, images=plan.images[:2])):
        with pytest.raises(TypeError, match="must be contiguous"):
            render(kernel, wrong, pictures)
