"""Each effect against OpenCV or torchvision, on each renderer."""

import cv2
import numpy as np
import pytest
from painted import assert_same, plain_yolo, run
from rendering import dataset_of, random_plan, render

import gpumosaic as gm
from gpumosaic.plan.output import OutputFormat

effects = gm.effects


def photograph(size=(83, 61)):
    random = np.random.default_rng(0)
    return cv2.add(
        cv2.resize(random.integers(0, 200, (5, 6, 3), np.uint8), size),
        random.integers(0, 50, (*size[::-1], 3), np.uint8),
    )


def applied(renderer, picture, *chosen, count=2):
    recipe = plain_yolo(picture.shape[1::-1], mosaic=0, scale=0, translate=0, fliplr=0, effects=chosen)
    return render(
        renderer,
        random_plan(recipe, dataset_of([picture], [[]]), count, 0),
        [picture],
        OutputFormat.of("uint8", "nhwc"),
    )


def line(*cells):
    weights = np.zeros((5, 5), np.float32)
    weights[cells] = 0.2
    return lambda picture: cv2.filter2D(picture, -1, weights)


REFERENCES = [
    (effects.Blur(1, 3), lambda p: cv2.blur(p, (3, 3)), 1),
    (effects.Blur(1, 31), lambda p: cv2.blur(p, (31, 31)), 1),
    (effects.MedianBlur(1, 3), lambda p: cv2.medianBlur(p, 3), 0),
    (effects.MedianBlur(1, 15), lambda p: cv2.medianBlur(p, 15), 0),
    (effects.MotionBlur(1, 5, degrees=0), line(2, slice(None)), 1),
    (effects.MotionBlur(1, 5, degrees=90), line(slice(None), 2), 1),
    (effects.Grey(1), lambda p: cv2.cvtColor(p, cv2.COLOR_RGB2GRAY)[..., None], 0),
    (effects.Gamma(1, 2.2), lambda p: 255 * (p / 255) ** 2.2, 0.501),
    (effects.BrightnessContrast(1, (0.2, 0.2), (0.5, 0.5)), lambda p: cv2.convertScaleAbs(p, alpha=1.5, beta=51), 1),
    (effects.Call(lambda p: 255 - p[..., ::-1]), lambda p: 255 - p[..., ::-1], 0),
]


@pytest.mark.parametrize(("effect", "reference", "rounding"), REFERENCES, ids=lambda value: type(value).__name__)
def test_an_effect_agrees_with_its_reference(renderer, effect, reference, rounding):
    for picture in (photograph(), photograph((3, 2))):
        assert np.abs(applied(renderer, picture, effect).astype(float) - reference(picture)).max() <= rounding


@pytest.mark.parametrize(("size", "limit", "grid"), [((160, 96), 2, 8), ((131, 96), 4, 8), ((83, 61), 40, 3)])
def test_clahe_agrees_with_opencvs_on_lightness(renderer, size, limit, grid):
    lab = cv2.cvtColor(picture := photograph(size), cv2.COLOR_RGB2Lab)
    lab[..., 0] = cv2.createCLAHE(limit, (grid, grid)).apply(lab[..., 0])
    wanted = cv2.cvtColor(lab, cv2.COLOR_Lab2RGB).astype(int)
    assert np.abs(wanted - picture).mean() > 10
    # OpenCV's way back from Lab is tabulated, and the kernel's is computed.
    assert np.abs(applied(renderer, picture, effects.Clahe(1, limit, grid)) - wanted).mean() < 1


def test_noise_has_its_deviation_and_differs_between_images(renderer):
    noise = applied(renderer, np.full((90, 90, 3), 128, np.uint8), effects.Noise(1, 12)) - 128.0
    assert (noise.mean(), noise.std()) == pytest.approx((0, 12), abs=0.2)
    assert abs(np.corrcoef(noise.reshape(2, -1))[0, 1]) < 0.03


def test_kernel_agrees_on_a_chain_that_each_image_draws_differently(kernel):
    chain = [effects.MotionBlur(), effects.Noise(), effects.MedianBlur(), effects.Call(lambda p: p // 2 + 60, 0.5)]
    chain += [effects.Blur(), effects.Gamma(), effects.BrightnessContrast(), effects.Grey(0.3)]
    found, wanted = (applied(each, photograph(), *chain, count=24).astype(int) for each in (kernel, "cpu"))
    assert np.abs(found - wanted).max() <= 3
    assert len(np.unique(wanted.sum(axis=(1, 2, 3)))) > 20


@pytest.mark.parametrize("recipe", [gm.Yolo, gm.Darknet, gm.Detr])
def test_only_the_images_that_drew_it_change_and_no_label(painted, device, recipe):
    calls = []

    def invert(picture, seed):
        calls.append(seed)
        return 255 - picture

    plain, changed = (
        [
            row
            for rows in run(gm.Loader(painted, recipe(32, effects=chosen), 20, device=device, dtype="uint8"), 10)
            for row in rows
        ]
        for chosen in ([], [effects.Call(invert, 0.25, seeded=True)])
    )
    inverted = [np.array_equal(255 - one[1], other[1]) for one, other in zip(plain, changed, strict=True)]
    assert np.mean(inverted) == pytest.approx(0.25, abs=0.1)
    assert_same(
        [
            (index, 255 - image if hit else image, *rest)
            for hit, (index, image, *rest) in zip(inverted, changed, strict=True)
        ],
        plain,
    )
    assert len(set(calls)) == len(calls)


def test_a_function_that_returns_something_else_is_named(painted, device):
    def halve(picture):
        return picture / 2

    with pytest.raises(
        ValueError, match=r"Call\(halve\) must return a uint8 array of shape \(16, 16, 3\), not float64"
    ):
        list(gm.Loader(painted, gm.Yolo(16, effects=[effects.Call(halve)]), 4, device=device))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: effects.Blur(p=2), "p must"),
        (lambda: effects.Blur(size=4), "size must be odd"),
        (lambda: effects.Gamma(gamma=(2, 1)), "gamma must"),
        (lambda: effects.Call(None), "function must"),
        (lambda: gm.Yolo(effects=[effects.Blur]), "effects must"),
        (lambda: gm.Letterbox(effects=[effects.Blur()]), "for training"),
    ],
)
def test_a_wrong_setting_is_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()
